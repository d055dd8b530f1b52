"""Every policy's episodes on one split, and the paired per-task tables that all figures come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from effort_router.core.files import read_json, write_jsonl
from effort_router.core.records import Episode
from effort_router.eval.head_to_head import Play, Plays
from effort_router.routers.learned.routing import POINTS

FILE = "test_outcomes.json"
# Beside the routers' names, `Outcomes.plays` has these keys, and the names of the three points.
FIXED, DEPLOYED, BASELINE = "fixed", "deployed", "baseline"


@dataclass(frozen=True)
class Outcomes:
    """A trial of a task in which any policy crashed is left out for all of them, so that they stay paired."""

    levels: list[str]
    baseline: str
    prompts: dict[str, str]  # each task's id, and a digest that equal prompts share
    plays: dict[str, list[Plays]]  # the fixed levels, and each router's points from the cheapest up
    checkpoint: str | None = None  # the one that became router/
    by_step: bool = False  # an episode's success is the mean over its steps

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

    def without(self, task_ids: set[str]) -> "Outcomes":
        kept = [task not in task_ids for task in self.prompts]
        plays = {name: [list(compress(policy, kept)) for policy in curve] for name, curve in self.plays.items()}
        return replace(self, prompts=dict(compress(self.prompts.items(), kept)), plays=plays)

    def paired(self, policy: Plays) -> Plays:
        return [
            plays if len(sound) == len(plays) else [plays[trial] for trial in sound]
            for plays, sound in zip(policy, self._sound_trials, strict=True)
            if sound
        ]

    def table(self, name: str) -> np.ndarray:
        """[tasks, points, columns], averaged over trials. `statistics` names the columns."""

        def row(episode: Episode) -> list[float]:
            shares = (episode.levels.count(level) / max(len(episode.levels), 1) for level in self.levels)
            return [episode.ledger.usd, episode.success, episode.ledger.backbone.usd, *shares]

        return self._means(name, row)

    def losses(self, name: str) -> np.ndarray:
        """[tasks, points]: the share of each task that is lost against the baseline level.

        On logs that is the chance of a wrong step more. A point of agreement at each step would be many in a task.
        """

        def earned(episode: Episode) -> list[float]:
            return [episode.success * (len(episode.levels) if self.by_step else 1)]

        baseline = BASELINE if BASELINE in self.plays else FIXED
        index = 0 if BASELINE in self.plays else self.levels.index(self.baseline)
        return (self._means(baseline, earned)[:, [index], 0] - self._means(name, earned)[..., 0]).clip(-1, 1)

    def _means(self, name: str, row: Callable[[Episode], list[float]]) -> np.ndarray:
        rows: dict[int, list[float]] = {}  # points that decide alike share their episodes

        def mean(trials: list[Play]) -> Any:
            if len(trials) > 1:
                return np.mean([row(play.episode) for play in trials], axis=0)
            if id(trials[0]) not in rows:
                rows[id(trials[0])] = row(trials[0].episode)
            return rows[id(trials[0])]

        return np.array([list(map(mean, self.paired(policy))) for policy in self.plays[name]]).swapaxes(0, 1)

    @cached_property
    def fixed(self) -> np.ndarray:
        return self.table(FIXED)

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        return {name: self.table(name) for name in self.plays if name not in (FIXED, DEPLOYED, BASELINE, *POINTS)}


def pool(folds: Sequence[Outcomes]) -> Outcomes:
    """Several sets of tasks as one, such as the folds' test tasks. Point k of a curve is each set's point k."""
    plays = {
        name: [[task for fold in folds for task in fold.plays[name][point]] for point in range(len(curve))]
        for name, curve in folds[0].plays.items()
    }
    return replace(folds[0], prompts={task: key for fold in folds for task, key in fold.prompts.items()}, plays=plays)


def write_outcomes(run_dir: Path, outcomes: Outcomes) -> None:
    write_jsonl(run_dir / FILE, [outcomes])  # on one line, since it is large


def read_outcomes(run_dir: Path) -> Outcomes:
    return read_json(run_dir / FILE, Outcomes)
