"""Causal attention as plain matrix products, for a CPU that multiplies bfloat16 but has no AMX.

There torch's own attention computes at the speed of float32. Its matrix products are several times as fast, but are
compiled for each shape, so queries are taken a tile at a time and keys in whole blocks.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

QUERIES, KEYS = 32, 128
FEWEST_QUERIES = 12  # with fewer, the padding costs more than is gained
_IS_AHEAD = torch.ones(QUERIES, QUERIES + KEYS, dtype=torch.bool).triu(1)


def tiles_pay(query: Tensor) -> bool:
    in_bfloat16 = query.is_cpu and query.dtype == torch.bfloat16
    return in_bfloat16 and query.shape[2] >= FEWEST_QUERIES and not torch.cpu.get_capabilities().get("amx_bf16")


def attend_in_tiles(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The queries are those of the last keys. Takes [1, heads, tokens, width] and gives [1, tokens, heads, width]."""
    _, heads, count, width = query.shape
    past, groups = key.shape[2] - count, key.shape[1]
    queries = _filled(query[0] * width**-0.5, _round_up(count, QUERIES))
    keys, values = (_filled(each[0], _round_up(past + queries.shape[1], KEYS)) for each in (key, value))

    outputs = []
    for number, tile in enumerate(queries.split(QUERIES, dim=1)):
        first = past + number * QUERIES
        seen = _round_up(first + QUERIES, KEYS)
        scores = tile.reshape(groups, -1, width) @ keys[:, :seen].mT
        scores.view(heads, QUERIES, seen)[:, :, first:].masked_fill_(_IS_AHEAD[:, : seen - first], -torch.inf)
        outputs.append((scores.softmax(-1) @ values[:, :seen]).view(heads, QUERIES, width))
    return torch.cat(outputs, dim=1)[None, :, :count].transpose(1, 2)


def _round_up(size: int, step: int) -> int:
    return size + -size % step


def _filled(heads: Tensor, tokens: int) -> Tensor:
    return pad(heads, (0, 0, 0, tokens - heads.shape[1]))
