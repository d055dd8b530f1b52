"""The eval stage: choose a checkpoint and operating point on validation tasks, then measure on test tasks."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np

from effort_router.core.files import replacing, write_json, write_jsonl, write_text
from effort_router.core.ledger import MILLION, mean_count
from effort_router.core.records import Split
from effort_router.core.splits import prompt_key
from effort_router.envs.experiment import Experiment
from effort_router.eval import results
from effort_router.eval.calibration import cheapest_safe_point
from effort_router.eval.head_to_head import Played, outcomes, play, summarise
from effort_router.eval.report import render_report
from effort_router.eval.results import Checkpoint, Deployment, Results, WholeFile
from effort_router.eval.statistics import Estimate, bootstrap, lift, upper_hull
from effort_router.routers import load_router
from effort_router.routers.fixed import FixedRouter
from effort_router.routers.routing import FILE, OperatingPoint, Routing

HELD_OUT: tuple[Split, Split] = ("validation", "test")


@dataclass(frozen=True)
class _Sweep:
    """One checkpoint across the cost range."""

    routing: Routing
    points: dict[str, OperatingPoint]
    played: dict[Split, Played]


def evaluate(experiment: Experiment) -> None:
    # Fixed levels go first, so that their calls are not replayed from a router's episode with its colder cache.
    routers = {level: partial(FixedRouter, level) for level in experiment.levels}
    fixed = {split: play(experiment, routers, split, f"Fixed levels on {split} tasks") for split in HELD_OUT}
    sweeps = {name: _sweep(experiment, name) for name in experiment.dir.checkpoints}
    checkpoints = [_measure(experiment, name, sweep, fixed) for name, sweep in sweeps.items()]
    chosen = max(checkpoints, key=lambda checkpoint: checkpoint.validation_lift).name
    deployment, deployed = _deploy(experiment, chosen, sweeps[chosen], fixed)

    routing, suite = replace(sweeps[chosen].routing, operating_point=deployment.point), experiment.suite
    with replacing(experiment.dir.router) as folder:
        shutil.copytree(experiment.dir.checkpoints[chosen], folder)
        write_json(folder / FILE, routing)

    counts: dict[str, int] = {name: len(tasks) for name, tasks in experiment.splits.items()}
    measured = Results(
        format=results.FORMAT,
        suite=suite.name,
        simulated=suite.simulated,
        notes=suite.notes,
        levels=experiment.levels,
        tasks=counts | {"incomplete": suite.recorded.incomplete if suite.recorded else 0},
        router_base=routing.base,
        router_price=routing.price.input,
        whole_file=_whole_file(experiment),
        fixed=[summarise(level, tasks, experiment.levels) for level, tasks in fixed["test"].items()],
        checkpoints=checkpoints,
        deployment=deployment,
    )
    kept = (fixed["test"] | deployed).values()
    write_jsonl(experiment.dir.test_episodes, (episode for tasks in kept for trials in tasks for episode in trials))
    write_json(experiment.dir.results, measured)
    write_text(experiment.dir.report, render_report(measured))


def _sweep(experiment: Experiment, name: str) -> _Sweep:
    router = load_router(experiment.dir.checkpoints[name])
    weights = router.routing.cost_weights
    spread = np.linspace(0, len(weights) - 1, experiment.config.eval.points).round().astype(int)
    points = {f"{name} at λ={weights[index]:.6g}": OperatingPoint(weights[index]) for index in spread}
    routers = {label: partial(router.start, point) for label, point in points.items()}
    played = {split: play(experiment, routers, split, f"{name.upper()} router on {split} tasks") for split in HELD_OUT}
    return _Sweep(router.routing, points, played)


def _paired(experiment: Experiment, figure: Callable[[np.ndarray], float], *played: Played) -> Estimate:
    clusters = [prompt_key(task) for task in experiment.splits["test"]]
    table = np.concatenate([outcomes(each) for each in played], axis=1)
    return bootstrap(figure, table, clusters, experiment.config.eval.resamples, experiment.config.seed)


def _measure(experiment: Experiment, name: str, sweep: _Sweep, fixed: dict[Split, Played]) -> Checkpoint:
    def lift_on(split: Split, router_cost: bool) -> float:
        return lift(outcomes(fixed[split]).mean(0), outcomes(sweep.played[split], router_cost).mean(0))

    levels, test = len(experiment.levels), sweep.played["test"]
    return Checkpoint(
        name=name,
        validation_lift=lift_on("validation", router_cost=True),
        lift=_paired(experiment, lambda means: lift(means[:levels], means[levels:]), fixed["test"], test),
        lift_without_router_cost=lift_on("test", router_cost=False),
        curve=[summarise(label, tasks, experiment.levels) for label, tasks in test.items()],
    )


def _deploy(experiment: Experiment, name: str, sweep: _Sweep, fixed: dict[Split, Played]) -> tuple[Deployment, Played]:
    config = experiment.config.baseline
    baseline = config.level or sweep.routing.objective.best_level
    against = outcomes(fixed["validation"])[:, experiment.levels.index(baseline)]
    index, more_tasks = cheapest_safe_point(outcomes(sweep.played["validation"]), against, config.tolerance)
    if index is None:
        label, point, episodes = baseline, OperatingPoint(level=baseline), fixed["test"][baseline]
    else:
        label, point = list(sweep.points.items())[index]
        episodes = sweep.played["test"][label]

    pair = {label: episodes}, {baseline: fixed["test"][baseline]}
    summary = summarise(label, episodes, experiment.levels)
    router = summary.ledger.router
    router_tokens = (router.prefill_tokens or 0) + (router.decode_tokens or 0)
    spared = outcomes(pair[1])[:, 0, 0].mean() - summary.ledger.backbone.usd
    deployment = Deployment(
        checkpoint=name,
        point=point,
        baseline=baseline,
        tolerance=config.tolerance,
        more_validation_tasks=more_tasks,
        summary=summary,
        success_change=_paired(experiment, lambda means: means[0, 1] - means[1, 1], *pair),
        saving=_paired(experiment, lambda means: 1 - means[0, 0] / means[1, 0] if means[1, 0] else 0, *pair),
        random_mix_success=float(np.interp(summary.usd, *upper_hull(outcomes(fixed["test"]).mean(0)).T)),
        break_even_router_price=float(spared / router_tokens * MILLION) if router_tokens and spared > 0 else None,
    )
    return deployment, pair[0]


def _whole_file(experiment: Experiment) -> list[WholeFile]:
    if not (recorded := experiment.suite.recorded):
        return []
    figures = []
    for level in recorded.levels:
        evidence = [cells[level].evidence for cells in recorded.cells.values()]
        mean_tokens = mean_count([each.output_tokens for each in evidence])
        figures.append(
            WholeFile(level, fmean(x.match_rate for x in evidence), mean_tokens, fmean(x.usd for x in evidence))
        )
    return figures
