"""Every policy's episodes on one split, and the paired per-task tables that all figures come from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from effort_router.core.files import read_json, write_jsonl
from effort_router.core.records import Episode
from effort_router.eval.head_to_head import Plays

FILE = "test_outcomes.json"
# Beside the routers' names, `Outcomes.plays` has these keys.
FIXED, DEPLOYED, BASELINE = "fixed", "deployed", "baseline"


@dataclass(frozen=True)
class Outcomes:
    """A trial of a task in which any policy crashed is left out for all of them, so that they stay paired."""

    levels: list[str]
    baseline: str
    prompts: dict[str, str]  # each task's id, and a digest that equal prompts share
    plays: dict[str, list[Plays]]  # the fixed levels, and each router's points from the cheapest up
    checkpoint: str | None = None  # the one that became router/

    @cached_property
    def _sound_trials(self) -> list[list[int]]:
        policies = [policy for curve in self.plays.values() for policy in curve]
        return [
            [
                trial
                for trial, plays in enumerate(zip(*task, strict=True))
                if all(play.episode.ending != "crashed" for play in plays)
            ]
            for task in zip(*policies, strict=True)
        ]

    @property
    def left_out(self) -> int:
        """Trials of a task that a crash removed."""
        return sum(map(len, self.plays[FIXED][0])) - sum(map(len, self._sound_trials))

    @property
    def task_ids(self) -> list[str]:
        return [task for task, trials in zip(self.prompts, self._sound_trials, strict=True) if trials]

    @property
    def clusters(self) -> list[str]:
        return [self.prompts[task] for task in self.task_ids]

    def paired(self, policy: Plays) -> Plays:
        return [[task[x] for x in trials] for task, trials in zip(policy, self._sound_trials, strict=True) if trials]

    def table(self, name: str) -> np.ndarray:
        """[tasks, points, columns], averaged over trials. `statistics` names the columns."""

        def row(episode: Episode) -> list[float]:
            used, steps = Counter(episode.levels), max(len(episode.levels), 1)
            shares = (used[level] / steps for level in self.levels)
            return [episode.ledger.usd, episode.success, episode.ledger.backbone.usd, *shares]

        means = [
            [np.mean([row(play.episode) for play in trials], axis=0) for trials in self.paired(policy)]
            for policy in self.plays[name]
        ]
        return np.array(means).swapaxes(0, 1)

    @cached_property
    def fixed(self) -> np.ndarray:
        return self.table(FIXED)

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        return {name: self.table(name) for name in self.plays if name not in (FIXED, DEPLOYED, BASELINE)}


def pool(folds: Sequence[Outcomes]) -> Outcomes:
    """The folds' test tasks as one set. Point k of a curve is each fold's point k."""
    plays = {
        name: [[task for fold in folds for task in fold.plays[name][point]] for point in range(len(curve))]
        for name, curve in folds[0].plays.items()
    }
    return replace(folds[0], prompts={task: key for fold in folds for task, key in fold.prompts.items()}, plays=plays)


def write_outcomes(run_dir: Path, outcomes: Outcomes) -> None:
    write_jsonl(run_dir / FILE, [outcomes])  # on one line, since it is large


def read_outcomes(run_dir: Path) -> Outcomes:
    return read_json(run_dir / FILE, Outcomes)
