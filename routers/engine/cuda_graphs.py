"""Cached reading on a GPU. A pass is hundreds of small kernels, so each shape is captured once and replayed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from effort_router.routers.engine.attention import Piece, store
from effort_router.routers.engine.model import RouterModel


def _bucket(size: int) -> int:
    """Rounds up to 4 sizes per doubling, so that few graphs are needed and at most a fifth of a pass is padding."""
    step = 1 << max((size - 1).bit_length() - 3, 5)
    return -(-size // step) * step


class _FlashLayout:
    """Pieces in tensors of fixed size, attended by one FlashAttention call a layer."""

    def __init__(self, cache: Tensor, tokens: int, pieces: int, longest_piece: int, longest: int) -> None:
        self._cache = cache
        self._limits = longest_piece, longest
        sizes = [tokens] * 3 + [pieces + 1] * 2 + [pieces] * 2
        self._splits = np.cumsum(sizes)[:-1]
        self._inputs = torch.zeros(sum(sizes), dtype=torch.int32, device=cache.device)
        self.ids, self.positions, self._places, self._ends, self._starts, self._lengths, self.last = self._inputs.split(
            sizes
        )

    def fill(self, pieces: list[Piece]) -> None:
        inputs = np.zeros(len(self._inputs), dtype=np.int32)
        ids, positions, places, ends, starts, lengths, last = np.split(inputs, self._splits)
        places[:] = self._cache.shape[2] - 1
        end = 0
        for index, piece in enumerate(pieces):
            begin, end = end, end + len(piece.ids)
            ids[begin:end] = piece.ids
            positions[begin:end] = np.arange(piece.past, piece.positions.stop)
            places[begin:end] = piece.start + positions[begin:end]
            ends[index + 1 :], last[index] = end, end - 1
            starts[index], lengths[index] = piece.start, piece.positions.stop
        self._inputs.copy_(torch.from_numpy(inputs))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = store(self._cache[layer], self._places, key, value)
        # The one private part of torch that is used: the public wrapper takes `seqused_k` only from a later release.
        output = torch.ops.aten._flash_attention_forward(
            query[0].transpose(0, 1), keys, values, self._ends, self._starts, *self._limits,
            0.0, True, False, seqused_k=self._lengths,
        )[0]  # fmt: skip
        return output[None]


class GraphedPasses:
    """Gives the hidden state at each piece's last token. The result is valid until the next call."""

    def __init__(self, model: RouterModel, cache: Tensor, longest: int) -> None:
        self._model = model
        self._cache = cache
        self._longest = longest
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[int, int, int], tuple[_FlashLayout, torch.cuda.CUDAGraph, Tensor]] = {}

    def forget_weights(self) -> None:
        """The graphs read the weights where they lie."""

    def reads_in_background(self, pieces: list[Piece]) -> bool:
        return False

    def begin(self, pieces: list[Piece]) -> Callable[[], Tensor]:
        return partial(self._replay, pieces)

    def _replay(self, pieces: list[Piece]) -> Tensor:
        tokens = sum(len(piece.ids) for piece in pieces)
        count = 1 << (len(pieces) - 1).bit_length()
        decoding = tokens == len(pieces)
        shape = (count, count, 1) if decoding else (_bucket(tokens), count, min(_bucket(tokens), self._longest))
        with torch.cuda.device(self._cache.device):
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(_FlashLayout(self._cache, *shape, self._longest), pieces)
            layout, graph, hidden = self._graphs[shape]
            layout.fill(pieces)
            graph.replay()
        return hidden[: len(pieces)]

    def _capture(self, layout: _FlashLayout, pieces: list[Piece]) -> tuple[_FlashLayout, torch.cuda.CUDAGraph, Tensor]:
        layout.fill(pieces)
        self._model.hidden(layout)  # libraries set themselves up on a first run, which cannot be captured
        graph = torch.cuda.CUDAGraph()
        # The proxy loads a new router on one thread while the old one serves on another.
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            hidden = self._model.hidden(layout)[layout.last]
        return layout, graph, hidden
