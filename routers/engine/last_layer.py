"""Cached reading that spares most of the last layer.

A decision needs that layer's output at one token. Of the others it needs only keys and values, which are a fifteenth of
the layer's work. A router of two layers is thus read for little more than the price of one.
"""

from typing import Any

from torch import Tensor, nn
from transformers.models.llama.modeling_llama import rotate_half

from effort_router.routers.engine.attention import CachedPieces
from effort_router.routers.engine.model import RouterModel


def last_hidden(model: RouterModel, pieces: CachedPieces) -> Tensor:
    """The same as `model.hidden(pieces)[pieces.last]`."""
    body = model.lm.model
    states = body.embed_tokens(pieces.ids[None])
    cos, sin = body.rotary_emb(states, pieces.positions[None])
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
