"""Fitting SALE and EoM on training tasks. What is fitted is saved, and reloaded while its settings hold."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from effort_router.core.config.base import Section
from effort_router.core.episode import Attempt, Decision
from effort_router.core.errors import Crash, UserError
from effort_router.core.files import read_json, read_jsonl, write_json
from effort_router.core.ledger import Ledger, Usage, total
from effort_router.core.messages import Message
from effort_router.core.progress import bar, note
from effort_router.core.records import Episode, Objective, Task
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.objective import cost_weight
from effort_router.envs.experiment import Experiment
from effort_router.eval.head_to_head import playable
from effort_router.eval.results import Life
from effort_router.eval.statistics import COST, SUCCESS
from effort_router.routers.baselines import eom_economy
from effort_router.routers.baselines.eom import Agent, EomRouter
from effort_router.routers.baselines.sale import Bidders, SaleState
from effort_router.routers.baselines.sale_fit import fit_weights
from effort_router.routers.baselines.sale_memory import Bid
from effort_router.routers.baselines.writer import Writer, glance
from effort_router.routers.fixed import FixedRouter

T = TypeVar("T")


class Training:
    """How the fixed levels did on training tasks. It is taken from earlier stages where they have been run."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """Each task's [levels, 2] of cost and success, unless a level crashed on it."""
        experiment = self._experiment
        seed = seed_of(experiment.config.seed, "collect", 0)  # that stage's, so that the call cache serves both

        async def fixed_levels(task: Task) -> list[Episode]:
            attempts = [Attempt(task.id, level, FixedRouter(level), seed) for level in experiment.levels]
            return [(await experiment.attempt(attempt))[0] for attempt in attempts]

        if experiment.suite.open and experiment.dir.is_done("collect"):
            episodes = read_jsonl(experiment.dir.fixed_episodes, Episode)
        else:
            by_task = experiment.map(fixed_levels, playable(experiment, "train"), "Fixed levels on training tasks")
            episodes = [episode for each in by_task for episode in each]
        sound = {(x.task_id, x.router): (x.ledger.usd, x.success) for x in episodes if x.ending != "crashed"}
        outcomes = {
            task.id: np.array([sound[task.id, level] for level in experiment.levels])
            for task in experiment.splits["train"]
            if all((task.id, level) in sound for level in experiment.levels)
        }
        if len(outcomes) < 2:
            raise UserError("nearly every training task crashed, so there is nothing to fit or compare with")
        return outcomes

    @cached_property
    def means(self) -> np.ndarray:
        return np.mean(list(self.outcomes.values()), axis=0)

    @cached_property
    def _exchange(self) -> tuple[str, float]:
        experiment = self._experiment
        if experiment.dir.is_done("label"):
            objective = read_json(experiment.dir.objective, Objective)
            return objective.best_level, objective.cost_weight
        usd, success = self.means.T
        best = int(np.lexsort((usd, -success))[0])
        return experiment.levels[best], experiment.config.objective.cost_weight or cost_weight(success, usd, best)

    @property
    def baseline(self) -> str:
        return self._experiment.config.baseline.level or self._exchange[0]

    @property
    def cost_weight(self) -> float:
        return self._exchange[1]

    def sample(self, count: int) -> list[str]:
        """Up to `count` task ids, in a seeded order."""
        ids = sorted(self.outcomes)
        return random.Random(seed_of(self._experiment.config.seed, "fit")).sample(ids, min(count, len(ids)))


@dataclass(frozen=True)
class Fitted(Generic[T]):
    state: T
    ledger: Ledger  # of the fitting
    stamp: int = 0


@dataclass(frozen=True)
class Population:
    agents: list[Agent]
    lives: list[Life]


def saved(
    experiment: Experiment, name: str, settings: Section, kind: type[Fitted[T]], fit: Callable[[], Fitted[T]]
) -> Fitted[T]:
    config, path = experiment.config, experiment.dir.path / "baselines" / f"{name}.json"
    dumps = (section.model_dump_json() for section in (settings, config.writer))
    stamp = seed_of(experiment.dir.stamp("label"), config.baseline.level or "", *dumps)
    if path.exists() and (earlier := read_json(path, kind)).stamp == stamp:
        note(f"{name}: already fitted")
        return earlier
    fitted = replace(fit(), stamp=stamp)
    path.parent.mkdir(exist_ok=True)
    write_json(path, fitted)
    return fitted


def fit_sale(experiment: Experiment, training: Training, bidders: Bidders) -> Fitted[SaleState]:
    """The weights are fitted to first bids, and a bid's utility is that of its level on the task."""
    config = experiment.config

    async def first_bids(task_id: str) -> tuple[str, list[Bid], Usage] | None:
        # An episode that ends at its first decision shows how the conversation opens, in any environment.
        seed = seed_of(config.seed, "collect", 0)
        episode, opening = await experiment.attempt(Attempt(task_id, "sale", _Stop(), seed))
        try:
            task = glance(opening.messages, bidders.view_characters)
            return None if episode.error else (task_id, *await bidders.first_bids(task, seed_of(seed, task_id)))
        except Crash:
            return None

    tasks = training.sample(config.sale.fit_tasks)
    auctions = [each for each in experiment.map(first_bids, tasks, "SALE: bids on training tasks") if each]
    if len(auctions) < 2:
        raise UserError("nearly all of SALE's auctions on training tasks crashed, so it cannot be fitted")
    prices = training.means[:, COST]
    costs = np.array([[bid.tokens for bid in bids] for _, bids, _ in auctions]) * prices
    values = np.array([[bid.values for bid in bids] for _, bids, _ in auctions])
    outcomes = np.array([training.outcomes[task_id] for task_id, _, _ in auctions])
    utilities = outcomes[..., SUCCESS] - training.cost_weight * outcomes[..., COST]
    unit = float(costs.mean()) or 1.0  # w_c makes a mean bid cost 1
    weights = fit_weights(config.sale, costs / unit, values, utilities)
    state = SaleState(dict(zip(experiment.levels, prices.tolist(), strict=True)), 1 / unit, weights.tolist())
    return Fitted(state, Ledger(Usage(), total(usage for _, _, usage in auctions)))


class _Stop:
    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision("", malformed=True)


def fit_eom(experiment: Experiment, training: Training, writer: Writer) -> Fitted[Population]:
    """One episode after another, from the tasks that most levels solve to those that fewest do."""
    config, view = experiment.config.eom, experiment.config.writer.view_characters
    rng = random.Random(seed_of(experiment.config.seed, "eom"))
    economy = eom_economy.found(experiment.levels, config)
    lives = {agent.number: Life(agent.level, 0, [agent.wealth]) for agent in economy.agents}
    backbone_bills: list[Usage] = []
    router_bills: list[Usage] = []

    async def attempt(task_id: str) -> list[Agent]:
        """Plays and settles the task, and gives the agents that it bankrupted."""
        router = EomRouter(economy.agents, config, writer, training.baseline, view, rng, training=True)
        episode, _ = await experiment.attempt(Attempt(task_id, "eom", router, rng.getrandbits(31)))
        backbone_bills.append(episode.ledger.backbone)
        router_bills.append(episode.ledger.router)
        if episode.ending == "crashed":
            return []
        charges = [-training.cost_weight * usd for usd in episode.step_usd]
        winners = router.winners[: len(charges)]  # a step that outgrew the context was never taken
        eom_economy.settle(economy, winners, charges, episode.success, config)
        for winner, seen in zip(winners, router.views, strict=False):
            if winner and episode.success < 1:
                winner.trace = seen
        return eom_economy.remove_bankrupt(economy, config)

    async def train_on(task_id: str) -> None:
        everyone, bankrupt = list(economy.agents), []
        for attempts_left in reversed(range(config.attempts)):
            wealth = {agent.number: agent.wealth for agent in economy.agents}
            bankrupt += (fallen := await attempt(task_id))
            if not fallen or not attempts_left:
                break
            eom_economy.roll_back(economy, wealth)
        births = eom_economy.close_episode(economy, bankrupt, config, rng)
        with suppress(Crash):  # only these births are lost
            router_bills.append(await eom_economy.give_birth(economy, births, config, writer, rng.getrandbits(31)))
        for agent in {agent.number: agent for agent in everyone + economy.agents}.values():
            lives.setdefault(agent.number, Life(agent.level, economy.episodes, [])).wealth.append(agent.wealth)

    tasks = sorted(training.sample(config.episodes), key=lambda task: -training.outcomes[task][:, SUCCESS].mean())
    with bar("EoM: training episodes", len(tasks)) as advance:
        for task_id in tasks:
            experiment.map(train_on, [task_id], None)
            advance()
    return Fitted(Population(economy.agents, list(lives.values())), Ledger(total(backbone_bills), total(router_bills)))
