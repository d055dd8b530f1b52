"""The first layer's queries, keys and values depend on the token alone, so each token's are computed once.

That is a seventh of the matrix products of a router with two layers.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from effort_router.routers.engine.attention import padding_for
from effort_router.routers.engine.layers import EVERY_TOKEN, Heads, heads_of
from effort_router.routers.engine.model import RouterModel


class FirstLayerTable:
    """Rows are filled in the order that tokens are met, so a CPU's memory is taken up only by those."""

    def __init__(self, model: RouterModel) -> None:
        self._body = model.lm.model
        vocabulary = self._body.embed_tokens.num_embeddings
        self._met: set[int] = set()
        self._row_of = torch.zeros(vocabulary, dtype=torch.long, device=model.device)
        self._tables = Heads(*(each.new_empty(1, vocabulary, *each.shape[2:]) for each in self._computed([0])))

    def clear(self) -> None:
        self._met.clear()

    def meet(self, tokens: Iterable[int]) -> None:
        if not (new := sorted(set(tokens) - self._met)):
            return
        start, end = len(self._met), len(self._met) + len(new)
        for table, rows in zip(self._tables, self._computed(new), strict=True):
            table[:, start:end] = rows[:, : len(new)]
        self._row_of[new] = torch.arange(start, end, device=self._row_of.device)
        self._met.update(new)

    def heads_of(self, ids: Tensor, asking: Tensor | slice = EVERY_TOKEN) -> Heads:
        """Of tokens that have been met. Several threads may ask while another meets more."""
        rows, (query, key, value) = self._row_of[ids], self._tables
        return Heads(query.index_select(1, rows[asking]), key.index_select(1, rows), value.index_select(1, rows))

    def _computed(self, tokens: list[int]) -> Heads:
        embeddings = self._body.embed_tokens.weight
        padding = [0] * padding_for(len(tokens), embeddings.dtype)
        return heads_of(self._body.layers[0], embeddings[None, tokens + padding])
