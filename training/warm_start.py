"""A closed-form start for SFT: ridge regression from the frozen model's hidden states to the utilities."""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV

from effort_router.core.progress import bar
from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.attention import PackedRows
from effort_router.routers.model import RouterModel
from effort_router.routers.rows import batches_within

PENALTIES = np.geomspace(1e0, 1e6, 25)


def ridge_readout(features: np.ndarray, utilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights [levels, features] and offsets.

    What the levels share and how they differ get separate penalties, each by leave-one-out error: the
    differences are far noisier, and only they decide.
    """
    spread = features.std(0) + 1e-3 * features.std(0).mean() + 1e-12
    shared = utilities.mean(1, keepdims=True)
    alike, apart = (RidgeCV(PENALTIES).fit(features / spread, target) for target in (shared, utilities - shared))
    return (alike.coef_ + apart.coef_) / spread, alike.intercept_ + apart.intercept_


@torch.no_grad()
def warm_start(model: RouterModel, examples: list[Example], micro_batch_tokens: int) -> list[float]:
    """Sets the model's read-out, and gives the offsets that go with it."""
    batches = batches_within([example.row for example in examples], micro_batch_tokens)
    features = []
    with (
        bar("SFT: warm start", len(batches)) as advance,
        torch.autocast("cuda", torch.bfloat16, model.device.type == "cuda"),
    ):
        for batch in batches:
            rows = PackedRows([examples[at].row.without_afterthoughts() for at in batch], model.device)
            features.append(model.hidden(rows)[rows.decisions].double().cpu().numpy())
            advance()
    weights, offsets = ridge_readout(np.concatenate(features), np.concatenate([each.targets for each in examples]))
    model.readout.weight.copy_(torch.from_numpy(weights))
    return offsets.tolist()
