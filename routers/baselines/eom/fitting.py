"""Training EoM's population, and making it ready to play."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np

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
from effort_router.routers.baselines.interface import Baseline, Fitted, Ground, Life, Points, Start
from effort_router.routers.learned.calibration import even_cost_weights, spread
from effort_router.routers.learned.targets import Array

TRIAL_AUCTIONS = 300


@dataclass(frozen=True)
class Population:
    agents: list[Agent]
    lives: list[Life]
    mean_steps: float = 1.0  # of a training episode


def fit_eom(ground: Ground) -> Fitted[Population]:
    """One episode after another, from the tasks that most levels solve to those that fewest do."""
    config, view = ground.config.eom, ground.config.writer.view_characters
    writer, calibrate = ground.writer, ground.config.writer.calibrate
    rng = random.Random(seed_of(ground.config.seed, "eom"))
    economy = found(ground.levels, config)
    lives = {agent.number: Life(agent.level, 0, [agent.wealth]) for agent in economy.agents}
    backbone_bills: list[Usage] = []
    router_bills: list[Usage] = []
    lengths: list[int] = []

    async def attempt(task_id: str) -> list[Agent]:
        """Plays and settles the task, and gives the agents that it bankrupted."""
        router = EomRouter(
            economy.agents, config, writer, ground.baseline, view, rng, training=True, calibrating=calibrate
        )
        episode, _ = await ground.attempt(Attempt(task_id, "eom", router, rng.getrandbits(31)))
        backbone_bills.append(episode.ledger.backbone)
        router_bills.append(episode.ledger.router)
        if episode.ending == "crashed":
            return []
        charges = [-ground.cost_weight * usd for usd in episode.step_usd]
        winners = router.winners[: len(charges)]  # a step that outgrew the context was never taken
        lengths.append(len(charges))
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
    population = Population(economy.agents, list(lives.values()), max(fmean(lengths or [1]), 1))
    return Fitted(population, Ledger(total(backbone_bills), total(router_bills)))


def enter(ground: Ground) -> Points:
    """A bid stands for what a step is worth after its cost, so another price on cost moves it by its level's charge."""
    config, view = ground.config.eom, ground.config.writer.view_characters
    population = ground.saved("eom", config, Fitted[Population], partial(fit_eom, ground))
    ground.fitting.eom_lives.extend(population.lives)
    writer, safe = ground.writer, ground.baseline
    veterans = [agent for agent in population.agents if agent.bid is not None]
    step_usd = np.array([ground.means[ground.levels.index(x.level), 0] for x in veterans]) / population.mean_steps

    def bids_at(weight: Array) -> np.ndarray:
        return np.array([agent.bid for agent in veterans]) - (weight - ground.cost_weight) * step_usd

    def start(weight: float) -> Start:
        agents = [replace(agent, bid=bid) for agent, bid in zip(veterans, bids_at(weight).tolist(), strict=True)]
        return lambda _, seed: EomRouter(agents, config, writer, safe, view, random.Random(seed))

    weights = _sweep(bids_at, step_usd, ground.cost_weight) if veterans else [ground.cost_weight]
    shown = (weights[at] for at in spread(len(weights), ground.config.eval.points))
    return [(f"eom at λ={weight:.6g}", start(weight)) for weight in shown]


def _sweep(bids_at: Callable[[Array], np.ndarray], step_usd: np.ndarray, usual: float) -> list[float]:
    """Prices on cost that spread the winners' cost evenly, over auctions in which a random half of the agents wake."""
    asleep = np.random.default_rng(0).random((TRIAL_AUCTIONS, len(step_usd))) < 0.5
    usd = np.broadcast_to(step_usd, asleep.shape)
    return even_cost_weights(lambda weight: np.where(asleep, -np.inf, bids_at(weight)), usd, usual)


EOM = Baseline("EoM", enter, writes=True, guides=lambda config: config.eom.guide)
