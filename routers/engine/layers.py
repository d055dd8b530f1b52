"""A layer of Llama or Qwen as the parts before and after its attention, for passes that run them apart."""

from typing import Any

from torch import Tensor, nn
from transformers.models.llama.modeling_llama import rotate_half

EVERY_TOKEN = slice(None)


def before_attention(
    layer: Any, states: Tensor, cos: Tensor, sin: Tensor, asking: Tensor | slice = EVERY_TOKEN
) -> tuple[Tensor, Tensor, Tensor]:
    """The queries of the `asking` tokens, and every token's key and value, each as [1, heads, tokens, width]."""
    attention, normed = layer.self_attn, layer.input_layernorm(states)
    query = _rotated(_heads(attention, "q", normed[:, asking]), cos[:, asking], sin[:, asking])
    key = _rotated(_heads(attention, "k", normed), cos, sin)
    return query, key, _heads(attention, "v", normed)


def after_attention(layer: Any, states: Tensor, attended: Tensor) -> Tensor:
    """The layer's output. `attended` is [1, tokens, heads, width]."""
    states = states + layer.self_attn.o_proj(attended.flatten(2))
    return states + layer.mlp(layer.post_attention_layernorm(states))


def _heads(attention: Any, kind: str, states: Tensor) -> Tensor:
    heads = getattr(attention, f"{kind}_proj")(states).unflatten(-1, (-1, attention.head_dim))
    norm: nn.Module | None = getattr(attention, f"{kind}_norm", None)  # Qwen3 has one for queries and keys
    return (heads if norm is None else norm(heads)).transpose(1, 2)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return heads * cos[:, None] + rotate_half(heads) * sin[:, None]
