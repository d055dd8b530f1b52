"""Several routers on the same tasks with the same seeds."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import is_
from typing import TypeVar, cast

import numpy as np

from effort_router.core.episode import Attempt, Decision, DraftingRouter, Router
from effort_router.core.messages import Message, calls_of, transcript
from effort_router.core.progress import bar
from effort_router.core.records import Draft, Episode, Split, Task
from effort_router.core.seeds import seed_of
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines.interface import Curve, Remembering, Start
from effort_router.routers.baselines.simple import latest_turn, observation_kind
from effort_router.routers.baselines.writer import clip

R = TypeVar("R", bound=Router)

ATTEMPTS = 2  # a crash costs every policy that task, so the episode gets a second try
EXAMPLE_CHARACTERS = 400


@dataclass(frozen=True)
class StepNote:
    """The kind of thing that a step answered and did. Their text is kept for the report's examples only."""

    after: str
    action: str
    observation_text: str | None = None
    action_text: str | None = None


@dataclass(frozen=True)
class Play:
    episode: Episode
    steps: list[StepNote]
    position: int = 0  # in its trial's order of tasks, for a router that has a memory


Plays = list[list[Play]]  # one policy's: for each task, its trials


def shows_text(experiment: Experiment) -> bool:
    """Whether conversations, task ids and tool names may reach the report. Logs are private unless the user says."""
    chosen = experiment.config.eval.show_text
    return not experiment.config.env.source.private if chosen is None else chosen


def play(experiment: Experiment, routers: Mapping[str, Start], split: Split, title: str) -> dict[str, Plays]:
    trials = range(experiment.config.eval.trials)

    async def episodes(task: Task) -> dict[str, list[Play]]:
        return {
            name: [(await _play_one(experiment, name, start, task, trial))[0] for trial in trials]
            for name, start in routers.items()
        }

    by_task = experiment.map(episodes, experiment.playable(split), title)
    return {name: [each[name] for each in by_task] for name in routers}


def play_curve(experiment: Experiment, name: str, curve: Curve, split: Split, title: str) -> list[Plays]:
    """An episode stands for every cost weight at which the router would have made the same choices."""
    weights = np.array(curve.weights)

    async def at_each_weight(task: Task, trial: int) -> list[Play]:
        plays: dict[int, Play] = {}
        for index, weight in enumerate(curve.weights):
            if index not in plays:
                played, router = await _play_one(experiment, name, partial(curve.start, weight), task, trial)
                alike = [index] if played.episode.error else np.flatnonzero(router.alike_at(weights)).tolist()
                plays = dict.fromkeys([index, *alike], played) | plays
        return [plays[index] for index in range(len(weights))]

    async def episodes(task: Task) -> list[list[Play]]:
        trials = [await at_each_weight(task, trial) for trial in range(experiment.config.eval.trials)]
        # Most neighbouring weights have the same plays. They share one list, or a large run would hold millions.
        points: list[list[Play]] = []
        for plays in zip(*trials, strict=True):
            points.append(points[-1] if points and all(map(is_, plays, points[-1])) else list(plays))
        return points

    by_task = experiment.map(episodes, experiment.playable(split), title)
    return [[task[index] for task in by_task] for index in range(len(weights))]


def labelled(policy: Plays, label: str) -> Plays:
    return [[replace(play, episode=replace(play.episode, router=label)) for play in trials] for trials in policy]


def play_in_order(experiment: Experiment, router: Remembering, split: Split, title: str) -> list[Plays]:
    """Each trial starts the router afresh, and meets the tasks in an order of its own."""
    config, tasks = experiment.config, experiment.playable(split)
    plays: defaultdict[int, dict[str, list[Play]]] = defaultdict(lambda: {task.id: [] for task in tasks})

    def one_trial(trial: int, advance: Callable[[], None]) -> None:
        points, after_wave = router.new_trial()
        order = random.Random(seed_of(config.seed, "order", trial)).sample(tasks, len(tasks))

        async def episodes(position: int) -> None:
            for point, (label, start) in enumerate(points):
                played, _ = await _play_one(experiment, label, start, order[position], trial)
                plays[point][order[position].id].append(replace(played, position=position))
            advance()

        for first in range(0, len(order), router.wave):
            experiment.map(episodes, range(len(order))[first : first + router.wave], None)
            after_wave()

    with bar(title, config.eval.trials * len(tasks)) as advance:
        for trial in range(config.eval.trials):
            one_trial(trial, advance)
    return [list(by_task.values()) for by_task in plays.values()]


@dataclass
class _Watched:
    """Keeps what the router saw at each decision."""

    router: Router
    histories: list[list[Message]] = field(default_factory=list)

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        self.histories.append(messages)
        return await self.router.decide(messages, cached)

    async def judge(self, draft: Draft) -> Decision:
        return await cast(DraftingRouter, self.router).judge(draft)


async def _play_one(
    experiment: Experiment, name: str, start: Callable[[Task, int], R], task: Task, trial: int
) -> tuple[Play, R]:
    config = experiment.config
    seed = seed_of(config.seed, "eval", trial)
    for _ in range(ATTEMPTS):
        router = start(task, seed_of(seed, task.id, "router"))
        watched = _Watched(router)
        episode, trajectory = await experiment.attempt(Attempt(task.id, name, watched, seed))
        if episode.ending != "crashed":
            break
    text = shows_text(experiment)
    example = text and not trial and task in experiment.splits["test"][: config.eval.examples]
    if logged := experiment.suite.measures == "agreement" and experiment.labelled[task.id]:
        actions = [logged[0].messages[step.at : step.at + 1] for step in logged[1]]
    else:
        actions = [trajectory.messages[len(seen) : len(seen) + 1] for seen in watched.histories]
    notes = []
    for history, action in zip(watched.histories[: len(episode.levels)], actions, strict=False):
        note = StepNote(observation_kind(history), action_kind(action, text))
        if example:
            before, after = (clip(transcript(part), EXAMPLE_CHARACTERS) for part in (latest_turn(history), action))
            note = replace(note, observation_text=before, action_text=after)
        notes.append(note)
    return Play(episode, notes), router


def action_kind(action: list[Message], name_tools: bool) -> str:
    if not action:
        return "cut off"
    if not (calls := calls_of(action[0])):
        return "message"
    return f"call {clip(calls[0][0], 40)}" if name_tools else "tool call"
