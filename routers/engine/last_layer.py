"""Cached reading without CUDA graphs, which spares most of the last layer.

A decision needs that layer's output at one token. Of the others it needs only keys and values, which are a fifteenth of
the layer's work. A router of two layers is thus read for little more than the price of one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import rotate_half

from effort_router.routers.engine.attention import CachedPieces, Piece
from effort_router.routers.engine.cores import cores_for, map_on_cores
from effort_router.routers.engine.model import RouterModel

TOKENS_FOR_A_CORE = 64  # with fewer, most of a pass is fetching the weights, which each core would do again


class PlainPasses:
    """Gives the hidden state at each piece's last token. On a CPU, a batch is shared out among the cores."""

    def __init__(self, model: RouterModel, cache: Tensor) -> None:
        self._model = model
        self._cache = cache

    def __call__(self, pieces: list[Piece]) -> Tensor:
        cores, sizes = cores_for(self._cache.device), [len(piece.ids) for piece in pieces]
        if len(pieces) < cores or sum(sizes) < cores * TOKENS_FOR_A_CORE:
            return self._pass(pieces)
        shares = _even_shares(sizes, cores)
        parts = map_on_cores(self._pass, [[pieces[at] for at in share] for share in shares], cores)
        order = torch.tensor([at for share in shares for at in share])
        return torch.cat(list(parts))[order.argsort()]

    @torch.no_grad()
    def _pass(self, pieces: list[Piece]) -> Tensor:
        return last_hidden(self._model, CachedPieces(pieces, self._cache))


def _even_shares(sizes: list[int], count: int) -> list[list[int]]:
    """Indices into `sizes`. From the largest down, each goes to the share that has least."""
    shares: list[list[int]] = [[] for _ in range(count)]
    totals = [0] * count
    for at in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        lightest = totals.index(min(totals))
        shares[lightest].append(at)
        totals[lightest] += sizes[at]
    return shares


def last_hidden(model: RouterModel, pieces: CachedPieces) -> Tensor:
    """The same as `model.hidden(pieces)[pieces.last]`."""
    body = model.lm.model
    states, (cos, sin) = model.embedded(pieces)
    *earlier, layer = body.layers
    for each in earlier:
        states = each(states, position_embeddings=(cos, sin), layout=pieces)

    attention, normed, last = layer.self_attn, layer.input_layernorm(states), pieces.last
    query = _rotated(_heads(attention, "q", normed[:, last]), cos[:, last], sin[:, last])
    key = _rotated(_heads(attention, "k", normed), cos, sin)
    attended = pieces.attend_from_last(attention.layer_idx, query, key, _heads(attention, "v", normed))

    states = states[:, last] + attention.o_proj(attended.flatten(2))
    states = states + layer.mlp(layer.post_attention_layernorm(states))
    return body.norm(states)[0]


def _heads(attention: Any, kind: str, states: Tensor) -> Tensor:
    """Queries, keys or values as [1, heads, tokens, width]. Qwen3 normalises the first two."""
    heads = getattr(attention, f"{kind}_proj")(states).unflatten(-1, (-1, attention.head_dim))
    return getattr(attention, f"{kind}_norm", nn.Identity())(heads).transpose(1, 2)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return heads * cos[:, None] + rotate_half(heads) * sin[:, None]
