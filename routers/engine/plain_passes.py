"""Cached reading without CUDA graphs, which spares part of the first layer and most of the last.

A decision needs the last layer's output at one token. Of the others it needs only keys and values, which are a
fifteenth of the layer's work. A router of two layers is thus read for about the price of one.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from effort_router.routers.engine.attention import CachedPieces, Piece
from effort_router.routers.engine.cores import cores_for, map_on_cores
from effort_router.routers.engine.first_layer import FirstLayerTable
from effort_router.routers.engine.layers import EVERY_TOKEN, Heads, after_attention, heads_of, positioned
from effort_router.routers.engine.model import RouterModel

TOKENS_FOR_A_CORE = 64  # with fewer, most of a pass is fetching the weights, which each core would do again


class PlainPasses:
    """On a CPU, a large batch is shared out among the cores, and is read while the caller goes on."""

    def __init__(self, model: RouterModel, cache: Tensor) -> None:
        self._model = model
        self._cache = cache
        # A GPU would take memory for the whole vocabulary at once.
        self._first_layer = FirstLayerTable(model) if cache.is_cpu else None

    def forget_weights(self) -> None:
        if self._first_layer:
            self._first_layer.clear()

    def reads_in_background(self, pieces: list[Piece]) -> bool:
        cores, tokens = cores_for(self._cache.device), sum(len(piece.ids) for piece in pieces)
        return 1 < cores <= len(pieces) and tokens >= cores * TOKENS_FOR_A_CORE

    def begin(self, pieces: list[Piece]) -> Callable[[], Tensor]:
        if self._first_layer:
            self._first_layer.meet(token for piece in pieces for token in piece.ids)
        if not self.reads_in_background(pieces):
            return partial(self._pass, pieces)
        cores = cores_for(self._cache.device)
        shares = _even_shares([len(piece.ids) for piece in pieces], cores)
        parts = map_on_cores(self._pass, [[pieces[at] for at in share] for share in shares], cores)
        order = torch.tensor([at for share in shares for at in share])
        return lambda: torch.cat(list(parts))[order.argsort()]

    @torch.inference_mode()
    def _pass(self, pieces: list[Piece]) -> Tensor:
        """The same as `model.hidden(layout)[layout.last]`."""
        body, layout = self._model.lm.model, CachedPieces(pieces, self._cache)
        states, rotation = self._model.embedded(layout)

        def heads(number: int, states: Tensor, asking: Tensor | slice = EVERY_TOKEN) -> Heads:
            if number == 0 and self._first_layer:
                return self._first_layer.heads_of(layout.ids, asking)
            return heads_of(body.layers[number], states, asking)

        *earlier, last = body.layers
        for number, layer in enumerate(earlier):
            attended = layout.attend(number, *positioned(heads(number, states), *rotation))
            states = after_attention(layer, states, attended)
        inputs = positioned(heads(len(earlier), states, layout.last), *rotation, layout.last)
        attended = layout.attend_from_last(len(earlier), *inputs)
        return body.norm(after_attention(last, states[:, layout.last], attended))[0]


def _even_shares(sizes: list[int], count: int) -> list[list[int]]:
    """Indices into `sizes`. From the largest down, each goes to the share that has least."""
    shares: list[list[int]] = [[] for _ in range(count)]
    totals = [0] * count
    for at in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        lightest = totals.index(min(totals))
        shares[lightest].append(at)
        totals[lightest] += sizes[at]
    return shares
