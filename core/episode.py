"""The environment and router interfaces, and the one loop that collection, GRPO and evaluation share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from effort_router.core.config.models import Level
from effort_router.core.errors import Crash, TooLong
from effort_router.core.ledger import Ledger, Price, Usage, total
from effort_router.core.llm.client import ModelClient, Request
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Ending, Episode, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.switching import PrefixCaches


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
    """A router's answer. The backbone sees `guidance` for this step alone, and a `plan` from this step on."""

    level: str
    scores: dict[str, float] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    guidance: str | None = None
    malformed: bool = False
    plan: str | None = None


class Router(Protocol):
    """Routes one conversation as it grows, or is cut. `cached` is each level's cached prompt length, if known."""

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision: ...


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


async def run_episode(
    attempt: Attempt, environment: Environment, backbone: ModelClient, rules: Rules
) -> tuple[Episode, Trajectory]:
    messages: list[Message] = []
    tools: list[Tool] = []
    caches = PrefixCaches(len(rules.levels), rules.shared_cache)
    levels: list[str] = []
    backbone_calls: list[Usage] = []
    router_calls: list[Usage] = []
    plan: list[Message] = []
    plan_at = 0  # it stays where it was given, so that the prompt's prefix stays cached
    success, error = 0.0, None
    ending: Ending = "step_limit"

    try:
        messages, tools = await environment.start()
        for step in range(rules.max_steps):
            decision = await attempt.router.decide(messages, caches.lengths)
            router_calls.append(decision.usage)
            if decision.malformed:
                ending = "malformed"
                break

            index = rules.names.index(decision.level)
            if decision.plan:
                plan, plan_at = [{"role": "system", "content": decision.plan}], len(messages)
            guidance = [{"role": "system", "content": decision.guidance}] if decision.guidance else []
            prompt = [*messages[:plan_at], *plan, *messages[plan_at:], *guidance]
            seed = seed_of(attempt.seed, attempt.task_id, step)
            earlier = [rules.levels[rules.names.index(name)] for name in levels] if rules.effort_updates else ()
            reply = await backbone.complete(Request(prompt, seed, rules.levels[index], tools, earlier=earlier))
            levels.append(decision.level)

            counts = caches.alone(index, reply.counts)
            if reply.counts.cached is not None:  # a server that reports no cache has none that a switch could lose
                caches.use(index, counts.input or 0)
            backbone_calls.append(rules.prices[index].bill(counts))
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

    ledger = Ledger(total(backbone_calls), total(router_calls))
    step_usd = [call.usd for call in backbone_calls]
    episode = Episode(attempt.task_id, attempt.name, success, ending, levels, ledger, step_usd, error)
    return episode, Trajectory(attempt.task_id, success == 1, messages, tools)
