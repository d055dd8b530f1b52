"""Cached reading on a GPU. A pass is hundreds of small kernels, so each shape is captured once and replayed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from effort_router.routers.attention import Piece, store
from effort_router.routers.model import RouterModel

# FlashAttention gives 128 queries of one head to one multiprocessor, so a short pass over a long past would leave
# most of the GPU idle. Such a pass reads the past in bands, side by side, and merges them.
BANDED_UP_TO_TOKENS = 512
BAND = 768


def _bucket(size: int) -> int:
    """Rounds up to 4 sizes per doubling, so that few graphs are needed and little of a pass is padding."""
    step = 1 << max((size - 1).bit_length() - 3, 5)
    return -(-size // step) * step


def _merge_bands(outputs: Tensor, log_sums: Tensor) -> Tensor:
    """[bands, tokens, heads, width], each weighted by its share of the softmax. An empty band reports +inf."""
    shares = log_sums.nan_to_num(posinf=-torch.inf).softmax(0)
    return (outputs * shares[..., None]).sum(0).to(outputs.dtype)


class _FlashLayout:
    """Pieces in tensors of fixed size, attended by one FlashAttention call a layer."""

    def __init__(
        self, cache: Tensor, tokens: int, pieces: int, longest_piece: int, longest: int, merge: Callable[..., Tensor]
    ) -> None:
        self._cache = cache
        self._limits = longest_piece, longest
        self._merge = merge
        self._bands = -(-longest // BAND) if longest_piece > 1 and tokens <= BANDED_UP_TO_TOKENS else 1
        # In bands, each piece appears once per band, and so does a last piece that stands for the padding.
        sequences = self._bands * (pieces + 1) if self._bands > 1 else pieces
        sizes = [tokens, tokens, tokens, pieces, sequences + 1, sequences + 1, sequences]
        self._splits = np.cumsum(sizes)[:-1]
        self._inputs = torch.zeros(sum(sizes), dtype=torch.int32, device=cache.device)
        parts = self._inputs.split(sizes)
        self.ids, self.positions, self._places, self.last, self._ends, self._starts, self._lengths = parts

    def fill(self, pieces: list[Piece]) -> None:
        inputs = np.zeros(len(self._inputs), dtype=np.int32)
        ids, positions, places, last, ends, starts, lengths = np.split(inputs, self._splits)
        ends, starts, lengths = (x.reshape(self._bands, -1) for x in (ends[1:], starts[:-1], lengths))
        places[:] = self._cache.shape[2] - 1
        bands, end = np.arange(self._bands), 0
        for index, piece in enumerate(pieces):
            begin, end = end, end + len(piece.ids)
            ids[begin:end] = piece.ids
            positions[begin:end] = np.arange(piece.past, piece.positions.stop)
            places[begin:end] = piece.start + positions[begin:end]
            last[index] = end - 1
            ends[:, index:] = end
            starts[:, index] = piece.start
            # The causal edge follows the keys' end, so shortening them moves each query's window back a band.
            lengths[:, index] = np.maximum(piece.positions.stop - BAND * bands, 0)
        if self._bands > 1:
            ends[:, -1] = len(ids)
            ends += len(ids) * bands[:, None].astype(np.int32)
        self._inputs.copy_(torch.from_numpy(inputs))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = store(self._cache[layer], self._places, key, value)
        queries = query.transpose(1, 2).expand(self._bands, -1, -1, -1)
        window = {"window_size_left": BAND - 1, "window_size_right": 0} if self._bands > 1 else {}
        # The public wrapper of this operator takes `seqused_k` only in releases newer than our oldest torch.
        output, log_sums, *_ = torch.ops.aten._flash_attention_forward(
            queries.flatten(0, 1), keys, values, self._ends, self._starts, *self._limits,
            0.0, True, False, seqused_k=self._lengths, **window,
        )  # fmt: skip
        if self._bands > 1:
            output = self._merge(output.view(queries.shape), log_sums.T.unflatten(0, queries.shape[:2]))
        return output[None]


class GraphedPasses:
    """Gives the hidden state at each piece's last token. The result is valid until the next call."""

    def __init__(self, model: RouterModel, cache: Tensor, longest: int, compile: bool) -> None:
        self._model = model
        self._cache = cache
        self._longest = longest
        self._merge: Callable[..., Tensor] = torch.compile(_merge_bands, dynamic=True) if compile else _merge_bands
        if compile:
            for layer in model.lm.model.layers:
                layer.compile(dynamic=True)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[int, int, int], tuple[_FlashLayout, torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, pieces: list[Piece]) -> Tensor:
        tokens = sum(len(piece.ids) for piece in pieces)
        count = 1 << (len(pieces) - 1).bit_length()
        decoding = tokens == len(pieces)
        shape = (count, count, 1) if decoding else (_bucket(tokens), count, min(_bucket(tokens), self._longest))
        with torch.cuda.device(self._cache.device):
            if shape not in self._graphs:
                layout = _FlashLayout(self._cache, *shape, self._longest, self._merge)
                self._graphs[shape] = self._capture(layout, pieces)
            layout, graph, hidden = self._graphs[shape]
            layout.fill(pieces)
            graph.replay()
        return hidden[: len(pieces)]

    def _capture(self, layout: _FlashLayout, pieces: list[Piece]) -> tuple[_FlashLayout, torch.cuda.CUDAGraph, Tensor]:
        layout.fill(pieces)
        self._model.hidden(layout)  # libraries set themselves up on a first run, which cannot be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):
            hidden = self._model.hidden(layout)[layout.last]
        return layout, graph, hidden
