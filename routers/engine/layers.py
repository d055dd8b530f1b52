"""A layer of Llama or Qwen as the parts before and after its attention, for passes that run them apart."""

from typing import Any, NamedTuple

from torch import Tensor, nn

EVERY_TOKEN = slice(None)


class Heads(NamedTuple):
    """Each is [1, tokens, heads, width], and knows nothing yet of the tokens' positions."""

    query: Tensor
    key: Tensor
    value: Tensor


def heads_of(layer: Any, states: Tensor, asking: Tensor | slice = EVERY_TOKEN) -> Heads:
    """The queries of the `asking` tokens, and every token's key and value."""
    attention, normed = layer.self_attn, layer.input_layernorm(states)
    query = _projected(attention, "q", normed[:, asking])
    return Heads(query, _projected(attention, "k", normed), _projected(attention, "v", normed))


def positioned(
    heads: Heads, cos: Tensor, sin: Tensor, asking: Tensor | slice = EVERY_TOKEN
) -> tuple[Tensor, Tensor, Tensor]:
    """What a `Layout` attends with."""
    query, key, value = (each.transpose(1, 2) for each in heads)
    return _rotated(query, cos[:, asking], sin[:, asking]), _rotated(key, cos, sin), value


def after_attention(layer: Any, states: Tensor, attended: Tensor) -> Tensor:
    """The layer's output. `attended` is [1, tokens, heads, width]."""
    states = states + layer.self_attn.o_proj(attended.flatten(2))
    return states + layer.mlp(layer.post_attention_layernorm(states))


def _projected(attention: Any, kind: str, states: Tensor) -> Tensor:
    heads = getattr(attention, f"{kind}_proj")(states).unflatten(-1, (-1, attention.head_dim))
    norm: nn.Module | None = getattr(attention, f"{kind}_norm", None)  # Qwen3 has one for queries and keys
    return heads if norm is None else norm(heads)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Each number of a head's first half turns with its partner in the second."""
    rotated, half = heads * cos[:, None], heads.shape[-1] // 2
    sin = sin[:, None, :, :half]
    rotated[..., :half].addcmul_(heads[..., half:], sin, value=-1)
    rotated[..., half:].addcmul_(heads[..., :half], sin)
    return rotated
