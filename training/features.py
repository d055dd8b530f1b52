"""The frozen model's hidden states at every training decision, at several depths from one pass."""

from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import rms_norm

from effort_router.core.progress import bar
from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.cores import cores_for, map_on_cores
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.rows import Row, batches_within

# Frozen layers give every fold of a cross-validation the same, so they are run once.
_remembered: LRUCache[tuple[Any, Row], Tensor] = LRUCache(2**29, getsizeof=lambda states: states.nbytes)


def frozen_states(
    model: RouterModel,
    rows: list[Row],
    depths: list[int],
    pooling: bool,
    tokens: int,
    bfloat16: bool,
    title: str = "SFT: warm start",
) -> Tensor:
    """[marks, depths, 1, width]. With `pooling` the 1 is 2: the state, and the mean over the tokens that it sees."""
    rows = [row.without_afterthoughts() for row in rows]
    weights = tuple(float(each.detach().sum()) for each in model.lm.model.layers[-1].parameters())
    setting = (weights, *depths, pooling, bfloat16)
    found = {row: _remembered[setting, row] for row in rows if (setting, row) in _remembered}
    new = [row for row in dict.fromkeys(rows) if row not in found]
    batches = [[new[at] for at in batch] for batch in batches_within(new, tokens)] if new else []

    def read(batch: list[Row]) -> Tensor:
        with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, bfloat16, cache_enabled=False):
            return _read(model, PackedRows(batch, model.device), depths, pooling)

    with bar(title, len(batches)) as advance:
        for batch, states in zip(batches, map_on_cores(read, batches, cores_for(model.device)), strict=True):
            for row, part in zip(batch, states.split([len(row.marks) for row in batch]), strict=True):
                found[row] = part
                if part.nbytes <= _remembered.maxsize:
                    _remembered[setting, row] = part
            advance()
    return torch.cat([found[row] for row in rows])


def _read(model: RouterModel, packed: PackedRows, depths: list[int], pooling: bool) -> Tensor:
    states, rotation = model.embedded(packed)
    by_depth = []
    for depth, layer in enumerate(model.lm.model.layers[: max(depths)], start=1):
        states = layer(states, position_embeddings=rotation, layout=packed)
        if depth in depths:
            own = states[0].float()
            kinds = [own, _running_mean(packed, own, model.config.rms_norm_eps)] if pooling else [own]
            by_depth.append(torch.stack([each[packed.decisions] for each in kinds], dim=1))
    return torch.stack(by_depth, dim=1).cpu()


def _running_mean(packed: PackedRows, states: Tensor, epsilon: float) -> Tensor:
    """At each token, the mean over the normalised tokens that it sees: attention with queries of zero."""
    with torch.autocast(states.device.type, enabled=False):
        values = rms_norm(states, states.shape[-1:], eps=epsilon)[None, None]
        return packed.attend(0, torch.zeros_like(values), values, values)[0, :, 0]
