"""The environment and router interfaces, and the one loop that collection, GRPO and evaluation share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, cast

from effort_router.core.config.models import Level
from effort_router.core.errors import Crash, TooLong
from effort_router.core.ledger import Ledger, Price, Usage, total
from effort_router.core.llm.client import ModelClient, Request
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Draft, DraftTally, Ending, Episode, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.switching import PrefixCaches
from effort_router.core.wire.api import Reply


@dataclass(frozen=True)
class Outcome:
    """What follows an action. `success` is set once the episode is over."""

    messages: list[Message]
    success: float | None = None
    history: list[Message] | None = None  # the whole next prompt, where the conversation does not simply grow


class Environment(ABC):
    """One attempt at one task. A failure that is not the agent's doing is raised as a `Crash`."""

    @abstractmethod
    async def start(self) -> tuple[list[Message], list[Tool]]: ...

    @abstractmethod
    async def step(self, action: Message) -> Outcome: ...

    async def close(self) -> None:  # noqa: B027
        """Called once, however the episode ends."""


@dataclass(frozen=True)
class Decision:
    """A router's answer. The backbone sees `guidance` for this step alone, and a `plan` from this step on.

    `try_first` is a level to draft at. `level` is then the choice for a caller that makes no draft.
    """

    level: str
    scores: dict[str, float] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    guidance: str | None = None
    malformed: bool = False
    plan: str | None = None
    try_first: str | None = None


class Router(Protocol):
    """Routes one conversation as it grows, or is cut. `cached` is each level's cached prompt length, if known."""

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision: ...


class DraftingRouter(Router, Protocol):
    async def judge(self, draft: Draft) -> Decision:
        """Follows `decide`. The draft's own level means that it is kept."""


@dataclass(frozen=True)
class Rules:
    """What all episodes of a run have in common. Levels go from cheapest to dearest."""

    levels: list[Level]
    prices: list[Price]
    shared_cache: bool
    max_steps: int
    effort_updates: bool = False  # a change of level is sent inside the conversation

    @property
    def names(self) -> list[str]:
        return [level.name for level in self.levels]


@dataclass(frozen=True)
class Attempt:
    """A router on a task. Attempts with the same task and seed get the same random draws."""

    task_id: str
    name: str
    router: Router
    seed: int


class _Calls:
    """One episode's calls of the router and the backbone, with their bills."""

    def __init__(self, router: Router, backbone: ModelClient, rules: Rules) -> None:
        self._router, self._backbone, self._rules = router, backbone, rules
        self._caches = PrefixCaches(len(rules.levels), rules.shared_cache)
        self._backbone_calls: list[Usage] = []
        self._router_calls: list[Usage] = []
        self._kept = 0
        self._wasted: list[Usage] = []
        self._judging: list[Usage] = []
        self.step_usd: list[float] = []

    async def decide(self, messages: list[Message]) -> Decision:
        decision = await self._router.decide(messages, self._caches.lengths)
        self._router_calls.append(decision.usage)
        return decision

    async def answer(self, request: Request, decision: Decision) -> tuple[str, Reply]:
        """The one reply that the environment gets, and its level."""
        first_call, level, reply = len(self._backbone_calls), decision.level, None
        if decision.try_first:
            level, reply = await self._draft(request, decision.try_first, decision.level)
        reply = reply or await self._complete(request, level)
        self.step_usd.append(sum(call.usd for call in self._backbone_calls[first_call:]))
        return level, reply

    async def _draft(self, request: Request, level: str, otherwise: str) -> tuple[str, Reply | None]:
        """The draft if it is kept, or else the level to ask again at."""
        try:
            reply = await self._complete(replace(request, is_draft=True), level)
        except Crash:
            self._wasted.append(Usage(seconds=None))
            return otherwise, None
        if not reply.truncated:
            judged = await cast(DraftingRouter, self._router).judge(Draft(level, reply.message, reply.counts.output))
            self._judging.append(judged.usage)
            if judged.level == level:
                self._kept += 1
                return level, reply
            otherwise = judged.level
        self._wasted.append(self._backbone_calls[-1])
        return otherwise, None

    async def _complete(self, request: Request, level: str) -> Reply:
        index = self._rules.names.index(level)
        reply = await self._backbone.complete(replace(request, level=self._rules.levels[index]))
        counts = self._caches.alone(index, reply.counts)
        if reply.counts.cached is not None:  # a server that reports no cache has none that a switch could lose
            self._caches.use(index, counts.input or 0)
        self._backbone_calls.append(self._rules.prices[index].bill(counts))
        return reply

    @property
    def ledger(self) -> Ledger:
        return Ledger(total(self._backbone_calls), total(self._router_calls + self._judging))

    @property
    def drafts(self) -> DraftTally | None:
        if not (self._kept or self._wasted):
            return None
        seconds = total(self._wasted + self._judging).seconds
        return DraftTally(self._kept, len(self._wasted), total(self._wasted).usd, seconds)


async def run_episode(
    attempt: Attempt, environment: Environment, backbone: ModelClient, rules: Rules
) -> tuple[Episode, Trajectory]:
    messages: list[Message] = []
    tools: list[Tool] = []
    calls = _Calls(attempt.router, backbone, rules)
    levels: list[str] = []
    plan: list[Message] = []
    plan_at = 0  # it stays where it was given, so that the prompt's prefix stays cached
    success, error = 0.0, None
    ending: Ending = "step_limit"

    try:
        messages, tools = await environment.start()
        for step in range(rules.max_steps):
            decision = await calls.decide(messages)
            if decision.malformed:
                ending = "malformed"
                break

            if decision.plan:
                plan, plan_at = [{"role": "system", "content": decision.plan}], len(messages)
            guidance = [{"role": "system", "content": decision.guidance}] if decision.guidance else []
            prompt = [*messages[:plan_at], *plan, *messages[plan_at:], *guidance]
            seed = seed_of(attempt.seed, attempt.task_id, step)
            earlier = [rules.levels[rules.names.index(name)] for name in levels] if rules.effort_updates else ()
            level, reply = await calls.answer(Request(prompt, seed, tools=tools, earlier=earlier), decision)
            levels.append(level)
            if reply.truncated:
                ending = "truncated"
                break

            outcome = await environment.step(reply.message)
            messages = outcome.history or [*messages, reply.message, *outcome.messages]
            if outcome.success is not None:
                success, ending = outcome.success, "finished"
                break
    except TooLong:
        ending = "too_long"
    except Crash as crash:
        ending, error = "crashed", str(crash)
    finally:
        await environment.close()

    episode = Episode(
        attempt.task_id, attempt.name, success, ending, levels, calls.ledger, calls.step_usd, error, calls.drafts
    )
    return episode, Trajectory(attempt.task_id, success == 1, messages, tools)
