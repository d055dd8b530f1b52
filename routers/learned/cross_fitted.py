"""Routing each task with the warm start that left it out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from effort_router.routers.engine.reader import Draw, Reader, Reading
from effort_router.routers.learned.cross_fit import FILE, CrossFit, key_of
from effort_router.routers.learned.encoder import Ids
from effort_router.routers.learned.router import LearnedRouter
from effort_router.routers.learned.routing import OperatingPoint
from effort_router.routers.learned.session import Session
from effort_router.routers.learned.weights import load_checkpoint


class CrossFitted:
    """A task that no fit has seen goes with the first."""

    def __init__(self, run_dir: Path, checkpoint: Path, router: LearnedRouter) -> None:
        with np.load(run_dir / FILE) as arrays:
            self._fit = CrossFit(**arrays)
        self._checkpoint, self._router = checkpoint, router
        self._fold_of = dict(zip(self._fit.tasks.tolist(), self._fit.folds.tolist(), strict=True))
        self._known = dict(zip(self._fit.keys.tolist(), self._fit.logits, strict=True))

    def start(self, task_id: str, point: OperatingPoint) -> Session:
        reader = _FoldReader(self, self._fold_of.get(task_id, 0))
        return Session(reader, self._router.encoder, self._router.routing, point, None)

    async def read(self, fold: int, owner: object, ids: Ids) -> Reading:
        if (logits := self._known.get(key_of(fold, ids))) is not None:
            return Reading(logits, None, 0.0)
        reading = await self._all_folds.read(owner, ids)
        logits = reading.logits.reshape(self._fit.biases.shape) + self._fit.biases
        return Reading(logits[fold], None, reading.seconds)

    @cached_property
    def _all_folds(self) -> Reader:
        routing = self._router.routing
        model, tokenizer = load_checkpoint(self._checkpoint, routing)
        model.readout.weight.data = torch.from_numpy(self._fit.weights).flatten(0, 1).float()
        return LearnedRouter.in_process(model, tokenizer, routing).reader


@dataclass(frozen=True)
class _FoldReader:
    fits: CrossFitted
    fold: int

    async def read(self, owner: object, ids: Ids, draw: Draw | None = None) -> Reading:
        return await self.fits.read(self.fold, owner, ids)
