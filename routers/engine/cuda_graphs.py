"""Cached reading on a GPU. A pass is hundreds of small kernels, so each shape is captured once and replayed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from effort_router.routers.engine.attention import Piece, store
from effort_router.routers.engine.layers import after_attention, heads_of, positioned
from effort_router.routers.engine.model import RouterModel

# FlashAttention gives 128 queries of one head to one multiprocessor, so a short pass over a long past would leave most
# of the GPU idle. Such a pass reads the past in bands, side by side, and merges them.
BANDED_TOKENS, BANDED_PIECES = 512, 4  # at most
BAND = 768


def _bucket(size: int) -> int:
    """Rounds up to 4 sizes per doubling, so that few graphs are needed and at most a fifth of a pass is padding."""
    step = 1 << max((size - 1).bit_length() - 3, 5)
    return -(-size // step) * step


def _before_attention(layer: Any, states: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return positioned(heads_of(layer, states), cos, sin)


def _merged(outputs: Tensor, log_sums: Tensor) -> Tensor:
    """Each band's output by its share of the softmax. A band with nothing to see reports +inf."""
    bands, tokens = outputs.shape[:2]
    shares = log_sums.nan_to_num(posinf=-torch.inf).T.view(bands, tokens, -1, 1).softmax(0)
    return (outputs * shares.to(outputs.dtype)).sum(0, keepdim=True)


class _FlashLayout:
    """Pieces in tensors of fixed size, attended by one FlashAttention call a layer."""

    def __init__(
        self, cache: Tensor, tokens: int, pieces: int, longest_piece: int, longest: int, merged: Callable[..., Tensor]
    ) -> None:
        self._cache = cache
        self._limits = longest_piece, longest
        self._merged = merged
        is_short = longest_piece > 1 and tokens <= BANDED_TOKENS and pieces <= BANDED_PIECES
        self._bands = -(-longest // BAND) if is_short else 1
        # Each piece appears once for each band, and so does one more that stands for the padding.
        sequences = self._bands * (pieces + 1) if self._bands > 1 else pieces
        sizes = [tokens, tokens, tokens, pieces, sequences + 1, sequences + 1, sequences]
        self._splits = np.cumsum(sizes)[:-1]
        self._inputs = torch.zeros(sum(sizes), dtype=torch.int32, device=cache.device)
        parts = self._inputs.split(sizes)
        self.ids, self.positions, self._places, self.last, self._ends, self._starts, self._lengths = parts

    def fill(self, pieces: list[Piece]) -> None:
        inputs = np.zeros(len(self._inputs), dtype=np.int32)
        ids, positions, places, last, ends, starts, lengths = np.split(inputs, self._splits)
        ends, starts, lengths = (each.reshape(self._bands, -1) for each in (ends[1:], starts[:-1], lengths))
        places[:] = self._cache.shape[2] - 1
        bands, end = np.arange(self._bands), 0
        for index, piece in enumerate(pieces):
            begin, end = end, end + len(piece.ids)
            ids[begin:end] = piece.ids
            positions[begin:end] = np.arange(piece.past, piece.positions.stop)
            places[begin:end] = piece.start + positions[begin:end]
            ends[:, index:], last[index] = end, end - 1
            starts[:, index] = piece.start
            # The causal edge follows the keys' end, so shortening them moves each query's window back by a band.
            lengths[:, index] = np.maximum(piece.positions.stop - BAND * bands, 0)
        if self._bands > 1:
            ends[:, -1] = len(ids)
            ends += len(ids) * bands[:, None]
        self._inputs.copy_(torch.from_numpy(inputs))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = store(self._cache[layer], self._places, key, value)
        queries = query.transpose(1, 2).expand(self._bands, -1, -1, -1)
        window = {"window_size_left": BAND - 1, "window_size_right": 0} if self._bands > 1 else {}
        # The one private part of torch that is used: the public wrapper takes `seqused_k` only from a later release.
        outputs, log_sums, *_ = torch.ops.aten._flash_attention_forward(
            queries.flatten(0, 1), keys, values, self._ends, self._starts, *self._limits,
            0.0, True, False, seqused_k=self._lengths, **window,
        )  # fmt: skip
        return self._merged(outputs.view(queries.shape), log_sums) if self._bands > 1 else outputs[None]


class GraphedPasses:
    """Gives the hidden state at each piece's last token. The result is valid until the next call.

    `compiled` fuses the small operations between the matrix products. All layers share that code.
    """

    def __init__(self, model: RouterModel, cache: Tensor, longest: int, compiled: bool) -> None:
        fused = torch.compile(dynamic=True, disable=not compiled)
        self._model = model
        self._cache = cache
        self._longest = longest
        self._before, self._merged, self._after = fused(_before_attention), fused(_merged), fused(after_attention)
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
        if tokens == len(pieces):  # each writes a token. A size of 1 would be compiled apart.
            shape = max(count, 2), max(count, 2), 1
        else:
            shape = _bucket(tokens), count, min(_bucket(tokens), self._longest)
        with torch.cuda.device(self._cache.device):
            if shape not in self._graphs:
                layout = _FlashLayout(self._cache, *shape, self._longest, self._merged)
                self._graphs[shape] = self._capture(layout, pieces)
            layout, graph, hidden = self._graphs[shape]
            layout.fill(pieces)
            graph.replay()
        return hidden[: len(pieces)]

    def _capture(self, layout: _FlashLayout, pieces: list[Piece]) -> tuple[_FlashLayout, torch.cuda.CUDAGraph, Tensor]:
        layout.fill(pieces)
        self._pass(layout)  # libraries set themselves up on a first run, which cannot be captured
        graph = torch.cuda.CUDAGraph()
        # The proxy loads a new router on one thread while the old one serves on another.
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            hidden = self._pass(layout)
        return layout, graph, hidden

    def _pass(self, layout: _FlashLayout) -> Tensor:
        body = self._model.lm.model
        states, rotation = self._model.embedded(layout)
        for number, layer in enumerate(body.layers):
            attended = layout.attend(number, *self._before(layer, states, *rotation))
            states = self._after(layer, states, attended)
        return body.norm(states[0, layout.last])
