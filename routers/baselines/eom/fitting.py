"""Training EoM's population, and making it ready to play."""

import random
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from effort_router.core.episode import Attempt
from effort_router.core.errors import Crash
from effort_router.core.ledger import Ledger, Usage, total
from effort_router.core.progress import bar
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.eom.auction import Agent, EomRouter
from effort_router.routers.baselines.eom.economy import (
    close_episode,
    found,
    give_birth,
    remove_bankrupt,
    roll_back,
    settle,
)
from effort_router.routers.baselines.interface import Baseline, Fitted, Ground, Life, Points


@dataclass(frozen=True)
class Population:
    agents: list[Agent]
    lives: list[Life]


def fit_eom(ground: Ground) -> Fitted[Population]:
    """One episode after another, from the tasks that most levels solve to those that fewest do."""
    config, view = ground.config.eom, ground.config.writer.view_characters
    writer = ground.writer
    rng = random.Random(seed_of(ground.config.seed, "eom"))
    economy = found(ground.levels, config)
    lives = {agent.number: Life(agent.level, 0, [agent.wealth]) for agent in economy.agents}
    backbone_bills: list[Usage] = []
    router_bills: list[Usage] = []

    async def attempt(task_id: str) -> list[Agent]:
        """Plays and settles the task, and gives the agents that it bankrupted."""
        router = EomRouter(economy.agents, config, writer, ground.baseline, view, rng, training=True)
        episode, _ = await ground.attempt(Attempt(task_id, "eom", router, rng.getrandbits(31)))
        backbone_bills.append(episode.ledger.backbone)
        router_bills.append(episode.ledger.router)
        if episode.ending == "crashed":
            return []
        charges = [-ground.cost_weight * usd for usd in episode.step_usd]
        winners = router.winners[: len(charges)]  # a step that outgrew the context was never taken
        settle(economy, winners, charges, episode.success, config)
        for winner, seen in zip(winners, router.views, strict=False):
            if winner and episode.success < 1:
                winner.trace = seen
        return remove_bankrupt(economy, config)

    async def train_on(task_id: str) -> None:
        everyone, bankrupt = list(economy.agents), []
        for attempts_left in reversed(range(config.attempts)):
            wealth = {agent.number: agent.wealth for agent in economy.agents}
            bankrupt += (fallen := await attempt(task_id))
            if not fallen or not attempts_left:
                break
            roll_back(economy, wealth)
        births = close_episode(economy, bankrupt, config, rng)
        with suppress(Crash):  # only these births are lost
            router_bills.append(await give_birth(economy, births, config, writer, rng.getrandbits(31)))
        for agent in {agent.number: agent for agent in everyone + economy.agents}.values():
            lives.setdefault(agent.number, Life(agent.level, economy.episodes, [])).wealth.append(agent.wealth)

    tasks = sorted(ground.sample(config.episodes), key=lambda task: -ground.outcomes[task][:, 1].mean())
    with bar("EoM: training episodes", len(tasks)) as advance:
        for task_id in tasks:
            ground.map(train_on, [task_id], None)
            advance()
    return Fitted(Population(economy.agents, list(lives.values())), Ledger(total(backbone_bills), total(router_bills)))


def enter(ground: Ground) -> Points:
    config, view = ground.config.eom, ground.config.writer.view_characters
    population = ground.saved("eom", config, Fitted[Population], partial(fit_eom, ground))
    ground.fitting.eom_lives.extend(population.lives)
    writer, safe = ground.writer, ground.baseline
    return [("eom", lambda _, seed: EomRouter(population.agents, config, writer, safe, view, random.Random(seed)))]


EOM = Baseline("EoM", enter, writes=True, guides=lambda config: config.eom.guide)
