"""Fitting SALE on training tasks, and making it ready to play."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

import numpy as np

from effort_router.core.config import Config
from effort_router.core.episode import Attempt, Decision
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Ledger, Usage, total
from effort_router.core.messages import Message
from effort_router.core.seeds import seed_of
from effort_router.envs.suite import Suite
from effort_router.routers.baselines.interface import Baseline, Fitted, Ground, Remembering, Start
from effort_router.routers.baselines.sale.auction import Bidders, Sale, SaleRouter, SaleState
from effort_router.routers.baselines.sale.memory import Bid, load_embedder
from effort_router.routers.baselines.sale.programs import fit_weights
from effort_router.routers.baselines.writer import glance


def fit_sale(ground: Ground, bidders: Bidders) -> Fitted[SaleState]:
    """The weights are fitted to first bids, and a bid's utility is that of its level on the task."""
    config = ground.config

    async def first_bids(task_id: str) -> tuple[str, list[Bid], Usage] | None:
        # An episode that ends at its first decision shows how the conversation opens, in any environment.
        seed = seed_of(config.seed, "collect", 0)
        episode, opening = await ground.attempt(Attempt(task_id, "sale", _Stop(), seed))
        try:
            task = glance(opening.messages, bidders.view_characters)
            return None if episode.error else (task_id, *await bidders.first_bids(task, seed_of(seed, task_id)))
        except Crash:
            return None

    tasks = ground.sample(config.sale.fit_tasks)
    auctions = [each for each in ground.map(first_bids, tasks, "SALE: bids on training tasks") if each]
    if len(auctions) < 2:
        raise UserError("nearly all of SALE's auctions on training tasks crashed, so it cannot be fitted")
    prices = ground.means[:, 0]
    costs = np.array([[bid.tokens for bid in bids] for _, bids, _ in auctions]) * prices
    values = np.array([[bid.values for bid in bids] for _, bids, _ in auctions])
    outcomes = np.array([ground.outcomes[task_id] for task_id, _, _ in auctions])
    utilities = outcomes @ [-ground.cost_weight, 1]
    unit = float(costs.mean()) or 1.0  # w_c makes a mean bid cost 1
    weights = fit_weights(config.sale, costs / unit, values, utilities)
    state = SaleState(dict(zip(ground.levels, prices.tolist(), strict=True)), 1 / unit, weights.tolist())
    return Fitted(state, Ledger(Usage(), total(usage for _, _, usage in auctions)))


class _Stop:
    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision("", malformed=True)


def enter(ground: Ground) -> Remembering:
    config = ground.config.sale
    embedder = load_embedder(config.embedder) if config.memory else None
    bidders = Bidders(config, ground.writer, ground.levels, ground.config.writer.view_characters)
    state = ground.saved("sale", config, Fitted[SaleState], partial(fit_sale, ground, bidders))
    terms = ["entropy", *(f"juror {juror}" for juror in bidders.jurors)]
    ground.fitting.sale_weights.update(zip(terms, state.value_weights, strict=True))

    def new_trial() -> tuple[Start, Callable[[], None]]:
        sale = Sale(bidders, state, embedder)
        return lambda _, seed: SaleRouter(sale, seed), sale.remember

    return Remembering(new_trial, config.wave if config.memory else len(ground.suite.tasks))


def check(config: Config, suite: Suite) -> None:
    if set(config.sale.jurors or []) - set(suite.rules.names):
        raise UserError(f"sale.jurors must be among the levels: {', '.join(suite.rules.names)}")
    server = None if config.writer.local else config.writer.server or config.backbone
    if config.sale.entropy and server and not server.speaks.gives_logprobs:
        raise UserError(
            "SALE values a plan by its log-probabilities, and reads them only from Chat Completions: set writer.server "
            "to a model that gives them, with writer.server.api=chat, or set writer.local, or sale.entropy=false"
        )
    if config.sale.memory and not find_spec("sentence_transformers"):
        raise UserError('SALE\'s memory needs sentence-transformers; in the clone, run `pip install ".[sale]"`')


SALE = Baseline("SALE", enter, check, writes=True, guides=lambda config: True)
