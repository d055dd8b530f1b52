"""Attention over many sequences laid end to end with no padding, for training and for cached reading.

The model stays transformers' own. It hands each layer's queries, keys and values to a `Layout`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from effort_router.routers.engine.rows import Row
from effort_router.routers.engine.tiles import attend_in_tiles, tiles_pay
from effort_router.routers.learned.encoder import Ids

ATTENTION = "effort_router"
CPU_RUN_TOKENS, GPU_RUN_TOKENS = 128, 2048  # of branches that share an attention call
SIZE_STEP = 16
SPARE_PLACE = -1  # in the cache, for the keys and values of padding


class Layout(Protocol):
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Takes [1, heads, tokens, width] and gives [1, tokens, heads, width]."""


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, layout: Layout, **_: Any
) -> tuple[Tensor, None]:
    return layout.attend(module.layer_idx, query, key, value), None


AttentionInterface.register(ATTENTION, _attend)


def _sdpa(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """Causal where there is no mask."""
    if mask is not None and query.is_cuda:  # the GPU kernel that takes a mask cannot share keys between heads
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    shared = key.shape[1] != query.shape[1]
    output = scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, enable_gqa=shared)
    return output.transpose(1, 2)


class PackedRows:
    """Training rows, with the positions at which levels and rationale tokens are read out."""

    def __init__(self, rows: Sequence[Row], device: torch.device) -> None:
        ids: list[int] = []
        positions: list[int] = []
        decisions: list[int] = []
        text: list[tuple[int, int, int]] = []  # position that predicts it, token, its decision
        self._sizes = [row.tokens for row in rows]
        self._masks: list[list[Tensor]] = []

        for row in rows:
            start, first = len(ids), len(decisions)
            ids += row.trunk
            positions += range(len(row.trunk))
            decisions += [start + mark.at - 1 for mark in row.marks]
            masked: list[tuple[int, int]] = []
            # The last decision's branch goes first: it continues the trunk, so it needs no mask.
            for index, mark in reversed(list(enumerate(row.marks))):
                if (branch := mark.branch) is None:
                    continue
                if not mark.at == len(ids) - start == len(row.trunk):
                    masked.append((mark.at, len(branch.ids)))
                before = len(ids) + len(branch.cue) - 1
                text += [(before + offset, token, first + index) for offset, token in enumerate(branch.text)]
                ids += branch.ids
                positions += range(mark.at, mark.at + len(branch.ids))
                if branch.decides:
                    decisions[first + index] = len(ids) - 1
            self._masks.append(_branch_masks(masked, device))

        self.ids, self.positions, self.decisions = (torch.tensor(x, device=device) for x in (ids, positions, decisions))
        self.text_at, self.text_ids, self.text_decision = torch.tensor(text, device=device).long().view(-1, 3).T

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        queries, keys, values = (each.split(self._sizes, dim=2) for each in (query, key, value))
        outputs = []
        for row in zip(queries, keys, values, self._masks, strict=True):
            outputs += _attend_row(*row)
        return torch.cat(outputs, dim=1)


def _attend_row(query: Tensor, key: Tensor, value: Tensor, masks: list[Tensor]) -> list[Tensor]:
    """The trunk attends causally. Each run of branches attends, under its mask, to the trunk and to itself."""
    run_sizes = [len(mask) for mask in masks]
    sizes = [query.shape[2] - sum(run_sizes), *run_sizes]
    trunk_query, *run_queries = query.split(sizes, dim=2)
    trunk_key, *run_keys = key.split(sizes, dim=2)
    trunk_value, *run_values = value.split(sizes, dim=2)
    outputs = [_sdpa(trunk_query, trunk_key, trunk_value, None)]
    for run_query, run_key, run_value, mask in zip(run_queries, run_keys, run_values, masks, strict=True):
        seen = mask.shape[1] - len(mask)  # of the trunk
        keys = torch.cat([trunk_key[:, :, :seen], run_key], dim=2)
        values = torch.cat([trunk_value[:, :, :seen], run_value], dim=2)
        outputs.append(_sdpa(run_query, keys, values, mask))
    return outputs


def _branch_masks(branches: list[tuple[int, int]], device: torch.device) -> list[Tensor]:
    """For runs of (trunk seen, length) branches: which of that trunk, and of the run's own tokens, each token sees.

    One mask over all of an episode's branches would make their cost grow with the square of its steps.
    """
    masks: list[Tensor] = []
    reach: list[tuple[int, int]] = []  # for each token of the run: the trunk that it sees, and its branch's start
    for number, (at, length) in enumerate(branches, start=1):
        reach += [(at, len(reach))] * length
        if number == len(branches) or len(reach) >= (GPU_RUN_TOKENS if device.type == "cuda" else CPU_RUN_TOKENS):
            seen, start = torch.tensor(reach, device=device).T[:, :, None]
            trunk, own = (torch.arange(size, device=device) for size in (max(reach)[0], len(reach)))
            masks.append(torch.cat([trunk < seen, (start <= own) & (own <= own[:, None])], dim=1))
            reach = []
    return masks


@dataclass(frozen=True)
class Piece:
    """New tokens for the sequence whose `past` tokens lie in the cache from `start`."""

    start: int
    past: int
    ids: Ids

    @property
    def positions(self) -> range:
        return range(self.past, self.past + len(self.ids))


def padding_for(tokens: int, dtype: torch.dtype) -> int:
    """How many tokens to add that nothing sees, so that passes come in few sizes.

    A CPU compiles its bfloat16 kernels for each size of pass, which takes as long as a short pass.
    """
    return -tokens % SIZE_STEP if dtype == torch.bfloat16 and tokens > SIZE_STEP else 0


class CachedPieces:
    """Pieces that read from, and add to, a cache of shape [layers, 2, tokens, heads, width]."""

    def __init__(self, pieces: Sequence[Piece], cache: Tensor) -> None:
        self._pieces = pieces
        self._cache = cache
        self._sizes = [len(piece.ids) for piece in pieces]
        self._padding = padding_for(sum(self._sizes), cache.dtype)
        ids = [token for piece in pieces for token in piece.ids]
        positions = [at for piece in pieces for at in piece.positions]
        places = [piece.start + at for piece in pieces for at in piece.positions]
        self.ids = torch.tensor(ids + [0] * self._padding, device=cache.device)
        self.positions = torch.tensor(positions + [0] * self._padding, device=cache.device)
        self._places = torch.tensor(places + [SPARE_PLACE] * self._padding, device=cache.device)
        self.last = torch.tensor(self._sizes, device=cache.device).cumsum(0) - 1

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        *by_piece, padding = query.split([*self._sizes, self._padding], dim=2)
        parts = zip(by_piece, self._seen(layer, key, value), strict=True)
        outputs = [_continuing(queries, keys, values) for queries, (keys, values) in parts]
        return torch.cat([*outputs, padding.transpose(1, 2)], dim=1)

    def attend_from_last(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """`query` is that of each piece's last token alone, which sees its whole sequence."""
        # Heads that share keys go in as the queries of one head, so that those keys are read once.
        grouped = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1))
        parts = zip(grouped.split(1), self._seen(layer, key, value), strict=True)
        outputs = [scaled_dot_product_attention(one, keys, values) for one, (keys, values) in parts]
        return torch.cat(outputs).flatten(1, 2)[None]

    def _seen(self, layer: int, key: Tensor, value: Tensor) -> list[Tensor]:
        """Stores the new keys and values, and gives all of each sequence's."""
        cache = store(self._cache[layer], self._places, key, value)
        return [cache[:, None, x.start : x.start + x.positions.stop].transpose(2, 3) for x in self._pieces]


def _continuing(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Causal attention whose queries are those of the last keys."""
    if tiles_pay(query):
        return attend_in_tiles(query, key, value)
    count, seen = query.shape[2], key.shape[2]
    mask = query.new_full((count, seen), -torch.inf).triu_(seen - count + 1) if seen > count else None
    return _sdpa(query, key, value, mask)


def store(cache: Tensor, places: Tensor, key: Tensor, value: Tensor) -> Tensor:
    cache[0, places] = key[0].transpose(0, 1)
    cache[1, places] = value[0].transpose(0, 1)
    return cache
