"""Sampling a step again on its reference history, in an order that finds prompts in the server's prefix cache."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from effort_router.core.config import Config
from effort_router.core.errors import Crash
from effort_router.core.llm.client import Request
from effort_router.core.llm.judge import Unreadable
from effort_router.core.messages import text_of
from effort_router.core.progress import together
from effort_router.core.records import Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.thinking import said_in, thinking_length
from effort_router.core.wire.effects import has_effects
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.labelling.matching import Matcher
from effort_router.data_pipeline.labelling.rules import Grid, Sample, Verdict, next_level
from effort_router.envs.suite import Suite
from effort_router.experiment.experiment import Experiment

MOST_THOUGHTS = 2


@dataclass(frozen=True, slots=True)
class Place:
    """The step that wrote message `at`."""

    trajectory: Trajectory
    at: int


def matcher_of(config: Config, suite: Suite) -> Matcher:
    return Matcher(suite.matching | config.label.tools, config.label.messages or "meaning")


def places_of(trajectory: Trajectory, matcher: Matcher) -> list[Place]:
    """Where the agent answered a user or a tool, and did more than think."""
    messages = trajectory.messages
    return [
        Place(trajectory, at)
        for at in trajectory.steps
        if at and messages[at - 1]["role"] != "assistant" and any(x["role"] == "user" for x in messages[:at])
        if (messages[at].get("tool_calls") or text_of(messages[at]).strip()) and not matcher.only_thinks(messages[at])
    ]


def interleaved(trajectories: Iterable[Sequence[Place]], width: int) -> list[Place]:
    """`width` lanes of whole trajectories, read across.

    With `width` steps under way, each starts about when the one before it has left its prompt in the cache.
    """
    lanes = [(0, lane) for lane in range(width)]
    placed = []
    for places in trajectories:
        length, lane = lanes[0]
        placed += [(length + number, lane, place) for number, place in enumerate(places)]
        heapq.heapreplace(lanes, (length + len(places), lane))
    return [place for *_, place in sorted(placed, key=lambda each: each[:2])]


class Replayer:
    def __init__(self, experiment: Experiment) -> None:
        self._config = experiment.config
        self._models = experiment.models
        self._levels = experiment.suite.rules.levels
        self.matcher = matcher_of(experiment.config, experiment.suite)
        self.failures = Failures("replayed samples", experiment.config.most_lost)

    async def exhaustive(self, place: Place) -> Grid:
        async def level_samples(level: int) -> list[Sample]:
            first = await self._sample(place, level, 0)  # alone, so that the rest find its prompt cached
            return [first, *await together(self._sample(place, level, k) for k in range(1, self._config.label.samples))]

        return await together(map(level_samples, range(len(self._levels))))

    async def lazy(self, place: Place) -> Grid:
        grid: Grid = [[] for _ in self._levels]
        while (level := next_level(grid, self._config.label)) is not None:
            grid[level].append(await self._sample(place, level, len(grid[level])))
        return grid

    async def _sample(self, place: Place, level: int, k: int) -> Sample:
        trajectory, at = place.trajectory, place.at
        # These seeds are not collection's, so the reference sample counts in no match rate.
        seed = seed_of(self._config.seed, "replay", trajectory.task_id, at, k)
        history, counts, reason = trajectory.history(at), None, None
        thinking, said = 0, None
        # Lazy replay always draws this sample, so whether it is there says nothing about its verdict.
        is_draft = (level, k) == (0, 0) and not has_effects({"tools": trajectory.tools_at(at)})
        verdict: Verdict
        try:
            for _ in range(MOST_THOUGHTS + 1):  # an agent may think first, and pays for that
                reply = await self._models.backbone.complete(
                    Request(history, seed, self._levels[level], trajectory.tools_at(at), trajectory.params_at(at))
                )
                counts = (
                    replace(counts, output=(counts.output or 0) + (reply.counts.output or 0))
                    if counts
                    else reply.counts
                )
                thinking += thinking_length(reply.message)
                if is_draft and said is None:  # if it only thinks, that is all that a router would see of it
                    said = said_in(reply.message)
                if reply.truncated or not self.matcher.only_thinks(reply.message):
                    break
                results = [
                    {"role": "tool", "tool_call_id": x["id"], "content": ""} for x in reply.message["tool_calls"]
                ]
                history = [*history, reply.message, *results]
            if reply.truncated:
                verdict = "truncated"
            else:
                matched = await self.matcher.matches(trajectory.messages[at], reply.message, self._models.judge)
                verdict = "match" if matched else "wrong"
        except Crash as crash:
            verdict, reason = "unreadable" if isinstance(crash, Unreadable) else "failed", str(crash)
        self.failures.count(reason)
        return Sample(verdict, counts, thinking, said)
