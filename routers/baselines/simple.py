"""The baselines that need no fitting: random, a rule, a prompted model, and the hindsight oracle's choice."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from effort_router.core.episode import Decision
from effort_router.core.messages import Message, action_positions, text_of
from effort_router.core.records import Evidence
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.writer import Prompt, Writer, glance

# A tool's reply that opens with a failure, or JSON whose `error` is set.
_ERROR = re.compile(
    r"""^\W*(\w*error|\w*exception|traceback|failed)\b(?!["']\s*:)|["']error["']\s*:(?!\s*(null|none|false|""|''))""",
    re.IGNORECASE,
)
MOST_PROMPTED_LEVELS = 9  # each is answered with one digit


@dataclass(frozen=True)
class RandomRouter:
    """Any level with equal chance, at each step."""

    levels: list[str]
    rng: random.Random

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision(self.rng.choice(self.levels))


def observation_kind(messages: list[Message]) -> str:
    """What the next step answers: a user turn, a tool error or a tool result."""
    latest = messages[max(action_positions(messages), default=-1) + 1 :]
    if any(message["role"] == "user" for message in latest):
        return "user turn"
    return "tool error" if any(_ERROR.search(text_of(message)[:500]) for message in latest) else "tool result"


@dataclass(frozen=True)
class RuleRouter:
    """The highest level after a user turn or a tool error, else the lowest."""

    levels: list[str]

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision(self.levels[0 if observation_kind(messages) == "tool result" else -1])


@dataclass(frozen=True)
class PromptedRouter:
    """A language model that is asked for the level. `facts` may say how each level did on training tasks."""

    writer: Writer
    levels: list[str]
    safe_level: str
    view_characters: int
    seed: int
    facts: Sequence[str] = ()

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        digits = [str(number) for number in range(1, len(self.levels) + 1)]
        facts = [f" ({fact})" for fact in self.facts] or [""] * len(digits)
        menu = "\n".join(
            f"{digit}: {level}{fact}" for digit, level, fact in zip(digits, self.levels, facts, strict=True)
        )
        question = (
            f"Pick the cheapest reasoning level that will get an agent's next step right.\n{menu}\n\n"
            f"{glance(messages, self.view_characters)}\n\nWhich level? Answer with its number only."
        )
        [chances], usage = await self.writer.choose([Prompt(question)], digits, seed_of(self.seed, len(messages)))
        level = self.levels[chances.index(max(chances))] if any(chances) else self.safe_level
        return Decision(level, dict(zip(self.levels, chances, strict=True)), usage)


def hindsight_level(recorded: Mapping[str, Evidence], cost_weight: float) -> str:
    """The level of best utility, given how every level turned out. No router can know that."""
    return max(recorded, key=lambda x: (recorded[x].match_rate - cost_weight * recorded[x].usd, -recorded[x].usd))
