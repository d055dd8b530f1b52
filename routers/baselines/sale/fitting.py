"""Fitting SALE on training tasks, and making it ready to play."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.ledger import Ledger, Usage, total
from effort_router.core.messages import Message
from effort_router.envs.suite import Suite
from effort_router.routers.baselines.interface import Baseline, Fitted, Ground, Points, Remembering, Start
from effort_router.routers.baselines.openings import on_openings
from effort_router.routers.baselines.sale.auction import Bidders, Sale, SaleRouter, SaleState
from effort_router.routers.baselines.sale.grades import GradeScale
from effort_router.routers.baselines.sale.memory import Bid, load_embedder
from effort_router.routers.baselines.sale.programs import fit_weights
from effort_router.routers.baselines.writer import glance
from effort_router.routers.learned.calibration import even_cost_weights, spread


def fit_sale(ground: Ground, bidders: Bidders) -> Fitted[SaleState]:
    """The weights are fitted to first bids, and a bid's utility is that of its level on the task."""
    config = ground.config

    def first_bids(messages: list[Message], seed: int) -> Awaitable[tuple[list[Bid], Usage]]:
        return bidders.first_bids(glance(messages, bidders.view_characters), seed)

    held = on_openings(ground, first_bids, config.sale.fit_tasks, "SALE: bids on training tasks")
    if len(held) < 2:
        raise UserError("nearly all of SALE's auctions on training tasks crashed, so it cannot be fitted")
    auctions, bills = zip(*held.values(), strict=True)
    outcomes = np.array([ground.outcomes[task_id] for task_id in held])  # [tasks, levels, 2]
    prices = ground.means[:, 0]
    costs = np.array([[bid.tokens for bid in bids] for bids in auctions]) * prices
    unit = float(costs.mean()) or 1.0  # w_c makes a mean bid cost 1
    state = SaleState(dict(zip(ground.levels, prices.tolist(), strict=True)), 1 / unit, [])
    if config.writer.calibrate:
        state = replace(state, scales=_scales(auctions, outcomes[..., 1]))

    values = np.array([[state.values(bid) for bid in bids] for bids in auctions])
    weights = fit_weights(config.sale, costs / unit, values, outcomes @ [-ground.cost_weight, 1])
    sweep = even_cost_weights(lambda w_c: values @ weights - w_c * costs, np.tile(prices, (len(costs), 1)), 1 / unit)
    return Fitted(replace(state, value_weights=weights.tolist(), sweep=sweep), Ledger(Usage(), total(bills)))


def _scales(auctions: tuple[list[Bid], ...], success: np.ndarray) -> dict[str, list[GradeScale]]:
    scales = {}
    for bids, its_success in zip(zip(*auctions, strict=True), success.T, strict=True):
        by_juror = np.array([bid.grades for bid in bids]).T
        scales[bids[0].level] = [GradeScale.fit(grades, its_success) for grades in by_juror]
    return scales


def enter(ground: Ground) -> Remembering:
    """Each point is an auction house of its own, with its own price on cost."""
    config = ground.config.sale
    embedder = load_embedder(config.embedder) if config.memory else None
    bidders = Bidders(config, ground.writer, ground.levels, ground.config.writer.view_characters)
    state = ground.saved("sale", config, Fitted[SaleState], partial(fit_sale, ground, bidders))
    terms = ["entropy", *(f"juror {juror}" for juror in bidders.jurors)]
    ground.fitting.sale_weights.update(zip(terms, state.value_weights, strict=True))
    sweep = [state.sweep[at] for at in spread(len(state.sweep), ground.config.eval.points)]

    def start(sale: Sale) -> Start:
        return lambda _, seed: SaleRouter(sale, seed)

    def new_trial() -> tuple[Points, Callable[[], None]]:
        houses = [Sale(bidders, replace(state, cost_weight=w_c), embedder) for w_c in sweep]

        def remember() -> None:
            for sale in houses:
                sale.remember()

        return [(f"sale at w_c={sale.state.cost_weight:.6g}", start(sale)) for sale in houses], remember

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
