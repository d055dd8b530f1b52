"""EoM (arXiv 2606.02859, "Economy of Minds"): agents that wake up and bid for each step.

An agent's role is a level. This is the auction; `economy.py` has the money, bankruptcies and births.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from effort_router.core.config.evaluation import EomConfig
from effort_router.core.episode import Decision
from effort_router.core.ledger import Usage, total
from effort_router.core.messages import Message
from effort_router.routers.baselines.writer import Prompt, Writer, glance, log_chances

ANSWERS = ["Yes", "No"]


@dataclass
class Agent:
    number: int
    level: str
    wake_prompt: str
    action_prompt: str
    wealth: float
    bid: float | None = None  # None until a newcomer first wakes
    trace: str = ""  # the last step that it took in a failed episode
    asked: int = 0  # in training
    usual: float = 0.0  # the mean of its log-odds of yes, then

    def wakes(self, yes: float, no: float, learns: bool) -> bool:
        """A small writer says yes to nearly everything, so an agent wakes when it is keener than it usually is."""
        if not (yes or no):
            return False
        keenness = float(log_chances([yes, no]) @ [1, -1])
        if learns:
            self.asked += 1
            self.usual += (keenness - self.usual) / self.asked
        return yes > no if keenness == self.usual else keenness > self.usual


def set_newcomer_bids(awake: Sequence[Agent], config: EomConfig) -> None:
    """A newcomer outbids every awake veteran by ε, so it gets a try, and keeps that bid for life."""
    highest = max((agent.bid for agent in awake if agent.bid is not None), default=config.base_bid)
    for agent in awake:
        if agent.bid is None:
            agent.bid = round(highest + config.epsilon, 12)  # rounded, so that equal bids tie


def auction(awake: Sequence[Agent], config: EomConfig, rng: random.Random) -> Agent | None:
    """The highest bid wins, ties at random. With the auction switched off, anyone awake may."""
    highest = max((agent.bid or 0 for agent in awake), default=0)
    return rng.choice([x for x in awake if x.bid == highest or not config.auction]) if awake else None


@dataclass
class EomRouter:
    """One episode. Only in `training` are newcomers given bids."""

    agents: list[Agent]
    config: EomConfig
    writer: Writer
    safe_level: str  # acts when nobody wakes
    view_characters: int
    rng: random.Random
    training: bool = False
    calibrating: bool = False  # the agents learn how keen they usually are
    winners: list[Agent | None] = field(default_factory=list)
    views: list[str] = field(default_factory=list)

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        view = glance(messages, self.view_characters)
        awake: list[Agent] = []
        usages: list[Usage] = []
        for group in self._asking_order():
            prompts = [Prompt(f"{view}\n\n{agent.wake_prompt}\nShould you act now? Yes or No.") for agent in group]
            answers, usage = await self.writer.choose(prompts, ANSWERS, self.rng.getrandbits(31))
            usages.append(usage)
            answered = zip(group, answers, strict=True)
            if awake := [agent for agent, (yes, no) in answered if agent.wakes(yes, no, self.calibrating)]:
                break
        set_newcomer_bids(awake, self.config)
        winner = auction(awake, self.config, self.rng)
        self.winners.append(winner)
        self.views.append(view)
        if winner is None:
            return Decision(self.safe_level, usage=total(usages))
        guidance = winner.action_prompt if self.config.guide else None
        return Decision(winner.level, usage=total(usages), guidance=guidance)

    def _asking_order(self) -> list[list[Agent]]:
        """Frozen bids are asked from the highest down: once someone wakes, no lower bid can win or needs asking."""
        if self.training:
            return [self.agents]
        veterans = sorted((agent for agent in self.agents if agent.bid is not None), key=lambda x: -(x.bid or 0))
        return [list(group) for _, group in groupby(veterans, key=lambda agent: self.config.auction and agent.bid)]
