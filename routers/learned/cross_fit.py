"""The warm start as it would be without each tenth of its tasks, so that every task can test it.

The fits share the frozen network and differ only in their read-out.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from effort_router.core.files import replacing
from effort_router.routers.learned.encoder import Ids

FILE = "cross_fit.npz"
FOLDS = 10


@dataclass(frozen=True)
class CrossFit:
    tasks: np.ndarray
    folds: np.ndarray  # of each task
    weights: np.ndarray  # [folds, logits, width]
    biases: np.ndarray  # [folds, logits]
    # The logits that fitting has already worked out, so that those views need no second pass.
    keys: np.ndarray  # `key_of` each
    logits: np.ndarray

    def save(self, run_dir: Path) -> None:
        with replacing(run_dir / FILE) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))


def key_of(fold: int, ids: Ids) -> int:
    return hash((fold, ids))
