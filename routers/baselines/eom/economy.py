"""EoM's economy in training: payments, rewards, rent, bankruptcy and births."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from effort_router.core.config.evaluation import EomConfig
from effort_router.core.ledger import Usage, total
from effort_router.routers.baselines.eom.auction import Agent
from effort_router.routers.baselines.writer import Prompt, Writer

# When a founder wakes, from the lowest level's two wordings to the highest's.
OCCASIONS = [
    ("the next step is routine, such as a look-up", "the answer is plain from what is shown"),
    ("the next step needs a little thought", "the next step is a choice among a few options"),
    ("the next step needs long, careful reasoning", "a mistake now would be hard to undo"),
]


@dataclass(frozen=True)
class Birth:
    """`exploit` varies a rich parent's prompts, and `explore` repairs a poor or bankrupt one's."""

    kind: Literal["exploit", "explore"]
    parent: Agent


@dataclass
class Flows:
    """All money that has entered or left. The agents' wealth always adds up to `balance`."""

    births: float = 0
    rewards: float = 0
    first_payments: float = 0
    rent: float = 0
    removals: float = 0

    @property
    def balance(self) -> float:
        return self.births + self.rewards - self.first_payments - self.rent - self.removals


@dataclass
class Economy:
    levels: list[str]
    agents: list[Agent] = field(default_factory=list)
    born: int = 0
    episodes: int = 0
    flows: Flows = field(default_factory=Flows)

    def add(self, level: str, wake_prompt: str, action_prompt: str, config: EomConfig) -> None:
        self.born += 1
        self.agents.append(Agent(self.born, level, wake_prompt, action_prompt, config.wealth))
        self.flows.births += config.wealth

    def add_founder(self, level: str, config: EomConfig, wording: int = 0) -> None:
        rank = round(self.levels.index(level) / (len(self.levels) - 1) * (len(OCCASIONS) - 1))
        occasion = OCCASIONS[rank][wording % len(OCCASIONS[rank])]
        self.add(level, f"You act when {occasion}.", f"Take the next step, given that {occasion}.", config)


def found(levels: list[str], config: EomConfig) -> Economy:
    """The minimum population, dealt out over the levels."""
    economy = Economy(levels)
    for number in range(max(config.min_agents, len(levels))):
        economy.add_founder(levels[number % len(levels)], config, wording=number // len(levels))
    return economy


def settle(
    economy: Economy, winners: Sequence[Agent | None], step_rewards: Sequence[float], success: float, config: EomConfig
) -> None:
    """Each winner pays its bid to the one before, and gets its step's reward and an equal share of the outcome.

    Bids are fixed and nobody goes bankrupt within an episode, so paying at its end changes nothing.
    """
    outcome = 2 * success - 1 if config.signed_outcome else success
    previous = None
    for winner, step_reward in zip(winners, step_rewards, strict=True):
        if winner is None:
            continue
        payment = (winner.bid or 0) if config.auction else 0
        winner.wealth -= payment
        if previous:
            previous.wealth += payment
        else:
            economy.flows.first_payments += payment
        reward = step_reward + outcome / len(winners)
        winner.wealth += reward
        economy.flows.rewards += reward
        previous = winner


def remove_bankrupt(economy: Economy, config: EomConfig) -> list[Agent]:
    """Agents with negative wealth leave. A level that has died out gets a new founder."""
    bankrupt = [agent for agent in economy.agents if agent.wealth < 0]
    economy.agents = [agent for agent in economy.agents if agent.wealth >= 0]
    economy.flows.removals += sum(agent.wealth for agent in bankrupt)
    for level in economy.levels:
        if all(agent.level != level for agent in economy.agents):
            economy.add_founder(level, config)
    return bankrupt


def roll_back(economy: Economy, wealth_before: dict[int, float]) -> None:
    """Before a task is replayed, the survivors get back their wealth. The difference counts as a reward."""
    for agent in economy.agents:
        restored = wealth_before.get(agent.number, agent.wealth)
        economy.flows.rewards += restored - agent.wealth
        agent.wealth = restored


def close_episode(economy: Economy, bankrupt: Sequence[Agent], config: EomConfig, rng: random.Random) -> list[Birth]:
    """Charges rent, and decides the births that follow it and this episode's bankruptcies."""
    economy.episodes += 1
    if economy.episodes % config.rent_every == 0:
        for agent in economy.agents:
            agent.wealth -= config.rent
        economy.flows.rent += config.rent * len(economy.agents)
        bankrupt = [*bankrupt, *remove_bankrupt(economy, config)]

    exploit = Birth("exploit", max(economy.agents, key=lambda agent: agent.wealth))
    poorest = Birth("explore", min(economy.agents, key=lambda agent: agent.wealth))
    births = []
    for agent in bankrupt:
        draw = rng.random()
        if draw < config.exploit_chance + config.explore_chance:
            births.append(exploit if draw < config.exploit_chance else Birth("explore", agent))
    if economy.episodes % config.birth_every == 0:
        births.append(exploit if rng.random() < config.periodic_exploit_chance else poorest)
    births = [birth for birth in births if (config.exploit if birth.kind == "exploit" else config.explore)]
    if config.exploit or config.explore:
        births += [exploit if config.exploit else poorest] * (config.min_agents - len(economy.agents) - len(births))
    return births[: max(config.max_agents - len(economy.agents), 0)]


async def give_birth(economy: Economy, births: Sequence[Birth], config: EomConfig, writer: Writer, seed: int) -> Usage:
    """A child has its parent's level and rewritten prompts, and starts as a newcomer."""

    async def rewrite(rules: list[str]) -> tuple[list[str], Usage]:
        prompts = [Prompt(_mutation_prompt(birth, rule)) for birth, rule in zip(births, rules, strict=True)]
        texts, usage = await writer.write(prompts, config.prompt_tokens, seed)
        return [" ".join(text.text.split()) or rule for text, rule in zip(texts, rules, strict=True)], usage

    wake_prompts, waking = await rewrite([birth.parent.wake_prompt for birth in births])
    action_prompts, acting = [birth.parent.action_prompt for birth in births], Usage()
    if config.guide:
        action_prompts, acting = await rewrite(action_prompts)
    for birth, wake_prompt, action_prompt in zip(births, wake_prompts, action_prompts, strict=True):
        economy.add(birth.parent.level, wake_prompt, action_prompt, config)
    return total([waking, acting])


def _mutation_prompt(birth: Birth, rule: str) -> str:
    if birth.kind == "exploit":
        return f"This rule has served an agent well: {rule}\nWrite a slightly different rule, as one sentence."
    failure = f"It acted here, and the task failed:\n{birth.parent.trace}\n" if birth.parent.trace else ""
    return f"An agent lost money with this rule: {rule}\n{failure}Write a better rule, as one sentence."
