"""Several routers on the same tasks with the same seeds."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from effort_router.core.episode import Attempt, Router
from effort_router.core.ledger import Ledger, total
from effort_router.core.records import Episode, Split, Task
from effort_router.core.seeds import seed_of
from effort_router.envs.experiment import Experiment

Played = dict[str, list[list[Episode]]]  # router: for each task, its trials


@dataclass(frozen=True)
class Summary:
    """One router's means per task."""

    name: str
    success: float
    usd: float
    ledger: Ledger
    steps: float
    level_shares: dict[str, float]
    endings: dict[str, int]


def play(experiment: Experiment, routers: Mapping[str, Callable[[], Router]], split: Split, title: str) -> Played:
    """A task's episodes run one after another, so that the router finds what they share in its cache."""
    config = experiment.config
    trials = 1 if experiment.suite.recorded else config.eval.trials
    seeds = [seed_of(config.seed, "eval", trial) for trial in range(trials)]

    async def episodes(task: Task) -> dict[str, list[Episode]]:
        return {
            name: [(await experiment.attempt(Attempt(task.id, name, start(), seed)))[0] for seed in seeds]
            for name, start in routers.items()
        }

    by_task = experiment.map(episodes, experiment.splits[split], title)
    return {name: [each[name] for each in by_task] for name in routers}


def outcomes(played: Played, router_cost: bool = True) -> np.ndarray:
    """[tasks, routers, 2]: cost and success, averaged over trials."""

    def outcome(trials: list[Episode]) -> tuple[float, float]:
        usd = fmean(x.ledger.usd if router_cost else x.ledger.backbone.usd for x in trials)
        return usd, fmean(x.success for x in trials)

    return np.array([[outcome(trials) for trials in tasks] for tasks in played.values()]).swapaxes(0, 1)


def summarise(name: str, tasks: list[list[Episode]], levels: list[str]) -> Summary:
    episodes = [episode for trials in tasks for episode in trials]
    used = Counter(level for episode in episodes for level in episode.levels)
    ledger = Ledger(
        total((episode.ledger.backbone for episode in episodes), len(episodes)),
        total((episode.ledger.router for episode in episodes), len(episodes)),
    )
    return Summary(
        name=name,
        success=fmean(episode.success for episode in episodes),
        usd=ledger.usd,
        ledger=ledger,
        steps=used.total() / len(episodes),
        level_shares={level: used[level] / used.total() for level in levels},
        endings=dict(Counter(episode.ending for episode in episodes)),
    )
