"""Several routers on the same tasks with the same seeds."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from effort_router.core.episode import Attempt, Decision, Router
from effort_router.core.messages import Message, calls_of, transcript
from effort_router.core.progress import bar
from effort_router.core.records import Episode, Split, Task
from effort_router.core.seeds import seed_of
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines.interface import Remembering, Start
from effort_router.routers.baselines.simple import observation_kind
from effort_router.routers.baselines.writer import clip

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
    """A task's episodes run one after another, so that the router finds what they share in its cache."""
    trials = range(experiment.config.eval.trials)

    async def episodes(task: Task) -> dict[str, list[Play]]:
        return {
            name: [await _play_one(experiment, name, start, task, trial) for trial in trials]
            for name, start in routers.items()
        }

    by_task = experiment.map(episodes, experiment.playable(split), title)
    return {name: [each[name] for each in by_task] for name in routers}


def play_in_order(experiment: Experiment, name: str, router: Remembering, split: Split, title: str) -> Plays:
    """Each trial starts the router afresh, and meets the tasks in an order of its own."""
    config, tasks = experiment.config, experiment.playable(split)
    plays: dict[str, list[Play]] = {task.id: [] for task in tasks}

    def one_trial(trial: int, advance: Callable[[], None]) -> None:
        start, after_wave = router.new_trial()
        order = random.Random(seed_of(config.seed, "order", trial)).sample(tasks, len(tasks))

        async def episode(position: int) -> None:
            played = await _play_one(experiment, name, start, order[position], trial)
            plays[order[position].id].append(replace(played, position=position))
            advance()

        for first in range(0, len(order), router.wave):
            experiment.map(episode, range(len(order))[first : first + router.wave], None)
            after_wave()

    with bar(title, config.eval.trials * len(tasks)) as advance:
        for trial in range(config.eval.trials):
            one_trial(trial, advance)
    return list(plays.values())


@dataclass
class _Watched:
    """Notes how long the conversation was at each decision."""

    router: Router
    lengths: list[int] = field(default_factory=list)

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        self.lengths.append(len(messages))
        return await self.router.decide(messages, cached)


async def _play_one(experiment: Experiment, name: str, start: Start, task: Task, trial: int) -> Play:
    config = experiment.config
    seed = seed_of(config.seed, "eval", trial)
    for _ in range(ATTEMPTS):
        router = _Watched(start(task, seed_of(seed, task.id, "router")))
        episode, trajectory = await experiment.attempt(Attempt(task.id, name, router, seed))
        if episode.ending != "crashed":
            break
    text = shows_text(experiment)
    example = text and not trial and task in experiment.splits["test"][: config.eval.examples]
    messages, lengths = trajectory.messages, router.lengths[: len(episode.levels)]
    notes = []
    for seen, at in zip([-1, *lengths], lengths, strict=False):
        action = messages[at : at + 1]
        note = StepNote(observation_kind(messages[:at]), _action_kind(action, text))
        if example:
            before, after = (clip(transcript(part), EXAMPLE_CHARACTERS) for part in (messages[seen + 1 : at], action))
            note = replace(note, observation_text=before, action_text=after)
        notes.append(note)
    return Play(episode, notes)


def _action_kind(action: list[Message], name_tools: bool) -> str:
    if not action:
        return "cut off"
    if not (calls := calls_of(action[0])):
        return "message"
    return f"call {clip(calls[0][0], 40)}" if name_tools else "tool call"
