"""The baselines that need no fitting: random, a rule, a prompted model, and the hindsight oracle's choice."""

import random
import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from effort_router.core.config import Config
from effort_router.core.episode import Decision
from effort_router.core.errors import UserError
from effort_router.core.messages import Message, text_of
from effort_router.core.records import Evidence
from effort_router.core.seeds import seed_of
from effort_router.envs.suite import Suite
from effort_router.routers.baselines.interface import Baseline, Ground, Points, Start
from effort_router.routers.baselines.openings import on_openings
from effort_router.routers.baselines.writer import Prompt, Writer, glance, log_chances
from effort_router.routers.fixed import FixedRouter
from effort_router.routers.learned.sources import check_base

# A tool's reply that opens with a failure, or JSON whose `error` is set.
_ERROR = re.compile(
    r"""^\W*(\w*error|\w*exception|traceback|failed)\b(?!["']\s*:)|["']error["']\s*:(?!\s*(null|none|false|""|''))""",
    re.IGNORECASE,
)
MOST_PROMPTED_LEVELS = 9  # each is answered with one digit
CALIBRATION_TASKS = 40


@dataclass(frozen=True)
class RandomRouter:
    """Any level with equal chance, at each step."""

    levels: list[str]
    rng: random.Random

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision(self.rng.choice(self.levels))


def latest_turn(messages: list[Message]) -> list[Message]:
    """What has come since the agent last acted."""
    start = len(messages)
    while start and messages[start - 1]["role"] != "assistant":
        start -= 1
    return messages[start:]


def observation_kind(messages: list[Message]) -> str:
    """What the next step answers: a user turn, a tool error or a tool result."""
    latest = latest_turn(messages)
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
    """A language model that is asked for the level. `facts` may say how each level did on training tasks.

    `leaning` is its mean log-chance of naming each level there, which is taken off: a small model has a favourite.
    """

    writer: Writer
    levels: list[str]
    safe_level: str
    view_characters: int
    seed: int
    facts: Sequence[str] = ()
    leaning: Sequence[float] = (0.0,)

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
        level = self.levels[int((log_chances(chances) - self.leaning).argmax())] if any(chances) else self.safe_level
        return Decision(level, dict(zip(self.levels, chances, strict=True)), usage)


def hindsight_level(recorded: Mapping[str, Evidence], cost_weight: float) -> str:
    """The level of best utility, given how every level turned out. No router can know that."""
    return max(recorded, key=lambda x: (recorded[x].match_rate - cost_weight * recorded[x].usd, -recorded[x].usd))


def _asking(name: str, ground: Ground, writer: Writer, facts: list[str], leaning: Sequence[float] = (0.0,)) -> Points:
    levels, safe, view = ground.levels, ground.baseline, ground.config.writer.view_characters
    return [(name, lambda _, seed: PromptedRouter(writer, levels, safe, view, seed, facts, leaning))]


def _prompted(ground: Ground) -> Points:
    config, dearest = ground.config.writer, ground.means[:, 0].max() or 1
    facts = [f"solves {success:.0%} at {usd / dearest:.0%} of the cost" for usd, success in ground.means]
    if not (config.local and config.calibrate):  # a server names a level, and gives no chances to calibrate
        return _asking("prompted", ground, ground.writer, facts)

    def ask(messages: list[Message], seed: int) -> Awaitable[Decision]:
        router = PromptedRouter(ground.writer, ground.levels, ground.baseline, config.view_characters, seed, facts)
        return router.decide(messages, ())

    decisions = on_openings(ground, ask, CALIBRATION_TASKS, "prompted: training tasks").values()
    leaning = np.mean([log_chances(list(each.scores.values())) for each in decisions], axis=0)
    return _asking("prompted", ground, ground.writer, facts, leaning.tolist())


def _untrained(ground: Ground) -> Points:
    """All of the base model's layers, asked the bare question."""
    from effort_router.routers.baselines.local import LocalWriter

    writer, router = ground.config.writer, ground.config.router
    if (writer.local, writer.price) == (router.base, router.price):
        return _asking("untrained", ground, ground.writer, [])
    return _asking("untrained", ground, LocalWriter(router.base, writer.model_copy(update={"price": router.price})), [])


def _check_prompted(config: Config, suite: Suite) -> None:
    if len(suite.rules.levels) > MOST_PROMPTED_LEVELS:
        raise UserError(f"a prompted router chooses among at most {MOST_PROMPTED_LEVELS} levels")


def _check_untrained(config: Config, suite: Suite) -> None:
    _check_prompted(config, suite)
    check_base(config.router)


def _oracle(ground: Ground) -> Points:
    def start(weight: float) -> Start:
        return lambda task, _: FixedRouter(hindsight_level(ground.suite.outcomes[task.id], weight))

    weights = ground.cost_weight * np.append(np.geomspace(100, 0.3, 8), 0)
    return [(f"oracle at λ={weight:.6g}", start(weight)) for weight in weights]


RANDOM = Baseline(
    "random",
    lambda ground: [("random", lambda _, seed: RandomRouter(ground.levels, random.Random(seed)))],
    control=True,
)
RULE = Baseline("rule", lambda ground: [("rule", lambda *_: RuleRouter(ground.levels))])
PROMPTED = Baseline("prompted", _prompted, _check_prompted, writes=True)
UNTRAINED = Baseline("untrained", _untrained, _check_untrained)
ORACLE = Baseline(
    "oracle (unreachable)",
    _oracle,
    needs_outcomes=True,
    control=True,
    note="The oracle knows every outcome in advance, luck included. No router can reach it.",
)
