"""The frozen model's hidden state at every training decision."""

import numpy as np
import torch
from torch import Tensor

from effort_router.core.progress import bar
from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.model import RouterModel
from effort_router.routers.engine.pooling import fit_pooling
from effort_router.routers.engine.rows import Row, batches_within


@torch.no_grad()
def frozen_features(model: RouterModel, rows: list[Row], pooling: bool, tokens: int, bfloat16: bool) -> np.ndarray:
    """[marks, width]. With `pooling`, the same pass also fits the pooling layer."""
    batches = batches_within(rows, tokens)
    last_norm = model.lm.model.layers[-1].input_layernorm
    seen: list[Tensor] = []
    states, means = [], []
    with (
        bar("SFT: warm start", len(batches)) as advance,
        torch.autocast(model.device.type, torch.bfloat16, bfloat16),
        last_norm.register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0][0], output[0]])),
    ):
        for batch in batches:
            seen.clear()
            packed = PackedRows([rows[at].without_afterthoughts() for at in batch], model.device)
            hidden = model.hidden(packed)
            states.append((seen[0] if pooling else hidden)[packed.decisions].float().cpu())
            if pooling:
                means.append(_running_mean(packed, seen[1])[packed.decisions].cpu())
            advance()
    features = fit_pooling(model.lm, torch.cat(states), torch.cat(means)) if pooling else torch.cat(states)
    return features.cpu().double().numpy()


def _running_mean(packed: PackedRows, states: Tensor) -> Tensor:
    """At each token, the mean over the tokens that it sees: attention with queries of zero."""
    values = states.float()[None, None]
    with torch.autocast(states.device.type, enabled=False):
        return packed.attend(0, torch.zeros_like(values), values, values)[0, :, 0]
