"""The routers that `routers=[…]` names, each made ready to play."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from effort_router.core.config.evaluation import RouterName, names_router
from effort_router.core.config.training import RouterConfig
from effort_router.core.errors import UserError
from effort_router.core.files import read_jsonl
from effort_router.core.ledger import Price
from effort_router.core.messages import transcript
from effort_router.core.records import Split, Task, Trajectory
from effort_router.envs.experiment import Experiment
from effort_router.eval.fitting import Fitted, Population, Training, fit_eom, fit_sale, saved
from effort_router.eval.formats import router_name
from effort_router.eval.head_to_head import Plays, Start, play, play_in_order, playable
from effort_router.eval.results import Fitting
from effort_router.routers import load_router
from effort_router.routers.baselines.eom import EomRouter
from effort_router.routers.baselines.sale import Bidders, Sale, SaleRouter, SaleState
from effort_router.routers.baselines.sale_memory import load_embedder
from effort_router.routers.baselines.simple import (
    MOST_PROMPTED_LEVELS,
    PromptedRouter,
    RandomRouter,
    RuleRouter,
    hindsight_level,
)
from effort_router.routers.baselines.writer import ServerWriter, Writer
from effort_router.routers.fixed import FixedRouter
from effort_router.routers.routing import OperatingPoint, Routing
from effort_router.routers.sources import check_base, find_checkpoint

BASELINES: tuple[RouterName, ...] = ("random", "rule", "prompted", "untrained", "sale", "eom", "oracle")
WRITING: tuple[RouterName, ...] = ("prompted", "sale", "eom")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    routing: Routing
    points: list[OperatingPoint]


@dataclass(frozen=True)
class Contender:
    """A router with one point or a curve of them, cheapest first."""

    name: str
    play: Callable[[Split], list[Plays]]
    checkpoint: Checkpoint | None = None


def named_baselines(experiment: Experiment) -> list[RouterName]:
    """`all` takes the oracle only where there are recorded runs for it."""
    config = experiment.config
    oracle = experiment.suite.recorded or "oracle" in (config.routers or [])
    return [name for name in BASELINES if names_router(config, name) and (oracle or name != "oracle")]


def check_routers(experiment: Experiment) -> None:
    """Refuses a comparison that could not finish, before anything is paid for or torch is imported."""
    config, suite, names = experiment.config, experiment.suite, named_baselines(experiment)
    writing = [name for name in names if name in WRITING]
    if "oracle" in names and not suite.recorded:
        raise UserError("the oracle needs every level's outcome in advance, so it runs only on recorded runs")
    if writing and (suite.recorded or suite.simulated) and not (config.writer.server or config.writer.local):
        raise UserError(
            f"{', '.join(writing)} needs a model that writes, and this backbone cannot: "
            "set writer.local=MODEL, or writer.server.model and writer.server.base_url"
        )
    if {"prompted", "untrained"} & set(names) and len(experiment.levels) > MOST_PROMPTED_LEVELS:
        raise UserError(f"a prompted router chooses among at most {MOST_PROMPTED_LEVELS} levels")
    if "sale" in names and set(config.sale.jurors or []) - set(experiment.levels):
        raise UserError(f"sale.jurors must be among the levels: {', '.join(experiment.levels)}")
    server = None if config.writer.local else config.writer.server or config.backbone
    if "sale" in names and config.sale.entropy and server and server.speaks == "responses":
        raise UserError(
            "SALE values a plan by its log-probabilities, and reads them only from Chat Completions: set writer.server "
            "to a model that gives them, with writer.server.api=chat, or set writer.local, or sale.entropy=false"
        )
    if "untrained" in names:
        check_base(config.router)
    if writing and config.writer.local:
        try:
            check_base(RouterConfig(base=config.writer.local))
        except UserError as error:
            raise UserError(str(error).replace("router.base", "writer.local")) from None
    if config.eval.checkpoint and names_router(config, "learned"):
        _check_outside_checkpoint(experiment, *find_checkpoint(config.eval.checkpoint))


def _check_outside_checkpoint(experiment: Experiment, folder: Path, routing: Routing) -> None:
    if routing.levels != experiment.levels:
        raise UserError(
            f"eval.checkpoint chooses among {', '.join(routing.levels)}, but the levels here are "
            f"{', '.join(experiment.levels)}; give this backbone's levels the same names, in the same order"
        )
    if (file := folder.parent / experiment.dir.trajectories.name).exists():
        seen = {each.task_id: transcript(each.messages) for each in read_jsonl(file, Trajectory)}
        if count := sum(task.prompt in seen[task.id] for task in experiment.splits["test"] if task.id in seen):
            raise UserError(
                f"eval.checkpoint was trained or calibrated on {count:,} of this run's test tasks; "
                f"use the seed and split of {folder.parent}"
            )


@dataclass
class Contenders:
    """Iterating makes them one at a time, so that few models are in memory at once."""

    experiment: Experiment
    training: Training
    fitting: Fitting = field(default_factory=lambda: Fitting({}, {}, {}, []))

    def __iter__(self) -> Iterator[Contender]:
        config = self.experiment.config
        if names_router(config, "learned"):
            outside = config.eval.checkpoint
            sources = {"learned": find_checkpoint(outside)[0]} if outside else self.experiment.dir.checkpoints
            yield from (self._learned(name, folder) for name, folder in sources.items())
        yield from (getattr(self, f"_{name}")() for name in named_baselines(self.experiment))

    def fixed(self) -> Contender:
        return self._of("fixed", [(level, partial(_fixed, level)) for level in self.experiment.levels])

    def notes(self) -> list[str]:
        """What stood in for what, and so what the figures cannot show."""
        config, suite, names = self.experiment.config, self.experiment.suite, named_baselines(self.experiment)
        writer, notes = config.writer.local or (config.writer.server and config.writer.server.model), []
        if writer and (writing := [name for name in names if name in WRITING]):
            notes.append(
                f"{writer} stood in for the backbone's own models in every text-writing role of these routers: "
                f"{', '.join(map(router_name, writing))}. "
                "Those figures show the methods with this writer at its price, not as their authors ran them."
            )
        guided = [name for name in names if name == "sale" or (name == "eom" and config.eom.guide)]
        if guided and (suite.recorded or suite.simulated or not suite.open):
            notes.append(
                f"Nothing that {' or '.join(map(router_name, guided))} hands to the backbone can change an outcome "
                "here, so only the choice of level is measured."
            )
        if "oracle" in names:
            notes.append("The oracle knows every outcome in advance, luck included. No router can reach it.")
        if config.eval.checkpoint and names_router(config, "learned"):
            notes.append("The learned router was trained in another run. Only its operating point was chosen here.")
        return notes

    def _of(self, name: str, points: list[tuple[str, Start]], checkpoint: Checkpoint | None = None) -> Contender:
        def on(split: Split) -> list[Plays]:
            played = play(self.experiment, dict(points), split, f"{name} on {split} tasks")  # equal points play once
            return [played[label] for label, _ in points]

        return Contender(name, on, checkpoint)

    def _learned(self, name: str, folder: Path) -> Contender:
        router, suite = load_router(folder), self.experiment.suite
        if self.experiment.config.eval.checkpoint:
            router.routing = replace(
                router.routing,
                simulated=router.routing.simulated or suite.simulated,
                level_prices=suite.rules.prices,
                level_specs=[] if suite.recorded else suite.rules.levels,
                shared_cache=suite.rules.shared_cache,
            )
        weights = router.routing.cost_weights
        spread = np.linspace(0, len(weights) - 1, self.experiment.config.eval.points).round().astype(int)
        points = [OperatingPoint(weights[index]) for index in spread]

        def start(point: OperatingPoint) -> Start:
            return lambda task, seed: router.start(point)

        starts = [(f"{name} at λ={point.cost_weight:.6g}", start(point)) for point in points]
        return self._of(name, starts, Checkpoint(folder, router.routing, points))

    def _random(self) -> Contender:
        levels = self.experiment.levels
        return self._of("random", [("random", lambda _, seed: RandomRouter(levels, random.Random(seed)))])

    def _rule(self) -> Contender:
        return self._of("rule", [("rule", lambda *_: RuleRouter(self.experiment.levels))])

    def _prompted(self) -> Contender:
        means = self.training.means
        facts = [f"solves {success:.0%} at {usd / (means[:, 0].max() or 1):.0%} of the cost" for usd, success in means]
        return self._asking("prompted", self._writer, facts)

    def _untrained(self) -> Contender:
        """All of the base model's layers, asked the bare question."""
        config = self.experiment.config
        if config.writer.local == config.router.base and config.writer.price == config.router.price:
            return self._asking("untrained", self._writer, [])
        return self._asking("untrained", self._local(config.router.base, config.router.price), [])

    def _asking(self, name: str, writer: Writer, facts: list[str]) -> Contender:
        levels, view = self.experiment.levels, self.experiment.config.writer.view_characters
        safe = self.training.baseline
        return self._of(name, [(name, lambda _, seed: PromptedRouter(writer, levels, safe, view, seed, facts))])

    def _oracle(self) -> Contender:
        recorded = self.experiment.suite.recorded
        assert recorded

        def start(weight: float) -> Start:
            def at(task: Task, seed: int) -> FixedRouter:
                evidence = {level: cell.evidence for level, cell in recorded.cells[task.id].items()}
                return FixedRouter(hindsight_level(evidence, weight))

            return at

        weights = self.training.cost_weight * np.append(np.geomspace(100, 0.3, 8), 0)
        return self._of("oracle", [(f"oracle at λ={weight:.6g}", start(weight)) for weight in weights])

    def _sale(self) -> Contender:
        experiment, config = self.experiment, self.experiment.config.sale
        embedder = load_embedder(config.embedder) if config.memory else None
        bidders = Bidders(config, self._writer, experiment.levels, experiment.config.writer.view_characters)
        fit = partial(fit_sale, experiment, self.training, bidders)
        fitted = saved(experiment, "sale", config, Fitted[SaleState], fit)
        terms = ["entropy", *(f"juror {juror}" for juror in bidders.jurors)]
        self.fitting.sale_weights.update(zip(terms, fitted.state.value_weights, strict=True))
        self.fitting.ledgers["sale"] = fitted.ledger

        def new_trial() -> tuple[Start, Callable[[], None]]:
            sale = Sale(bidders, fitted.state, embedder)
            return lambda _, seed: SaleRouter(sale, seed), sale.remember

        def on(split: Split) -> list[Plays]:
            wave = config.wave if config.memory else len(playable(experiment, split))
            return [play_in_order(experiment, "sale", new_trial, wave, split, f"sale on {split} tasks")]

        return Contender("sale", on)

    def _eom(self) -> Contender:
        experiment, config, writer = self.experiment, self.experiment.config, self._writer
        fit = partial(fit_eom, experiment, self.training, writer)
        fitted = saved(experiment, "eom", config.eom, Fitted[Population], fit)
        self.fitting.eom_lives.extend(fitted.state.lives)
        self.fitting.ledgers["eom"] = fitted.ledger
        agents, safe, view = fitted.state.agents, self.training.baseline, config.writer.view_characters
        return self._of(
            "eom", [("eom", lambda _, seed: EomRouter(agents, config.eom, writer, safe, view, random.Random(seed)))]
        )

    @cached_property
    def _writer(self) -> Writer:
        experiment, config = self.experiment, self.experiment.config
        if config.writer.local:
            return self._local(config.writer.local, config.writer.price)
        if config.writer.server:
            return ServerWriter(experiment.connect(config.writer.server), config.writer.server)
        return ServerWriter(experiment.models.backbone, config.backbone, config.backbone.levels)

    def _local(self, name: str, price: Price | None) -> Writer:
        from effort_router.routers.baselines.local import LocalWriter

        return LocalWriter(name, self.experiment.config.writer.model_copy(update={"price": price}))


def _fixed(level: str, task: Task, seed: int) -> FixedRouter:
    return FixedRouter(level)
