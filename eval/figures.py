"""The parts of `results.json` that are measured: on test tasks, in training, and on a whole recorded file."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from effort_router.core.files import json_lines
from effort_router.core.ledger import mean_count
from effort_router.eval import measure
from effort_router.eval.head_to_head import shows_text
from effort_router.eval.outcomes import DEPLOYED, FIXED, Outcomes
from effort_router.eval.results import Selection, WholeFile, best_router
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines import BASELINES

TRAINING_CURVES = {"sft": "loss", "grpo": "reward"}


def figures_on_test_tasks(
    experiment: Experiment, test: Outcomes, selections: dict[str, Selection], lifts: dict[str, float]
) -> dict[str, Any]:
    """The fields of `Results` that test outcomes decide."""
    config, fresh = experiment.config, experiment.suite.calls_backbone
    routers = [measure.measure(test, name, config, lifts[name], fresh) for name in lifts]
    checkpoints = [each for each in routers if each.name not in BASELINES]
    for at in range(1, len(checkpoints)):
        rival = max(checkpoints[:at], key=lambda each: each.lift.value)
        checkpoints[at] = replace(
            checkpoints[at], gain=measure.lift_gain(test, checkpoints[at].name, rival.name, config)
        )
    points = {name: measure.measure_point(test, name, each, config, fresh) for name, each in selections.items()}
    deployment = points.pop(DEPLOYED)

    behaviour, routed = None, [name for name, point in points.items() if point.router]
    if best := best_router(routers, deployment.checkpoint):
        named, policy = (routed[0], test.plays[routed[0]][0]) if routed else (None, test.plays[best.name][best.shown])
        behaviour = measure.behaviour(test, best.name, policy, named, config.eval.examples)
    logged = [experiment.labelled[task] for task in test.task_ids] if test.by_step else []
    return {
        "test_prompts": len(set(test.clusters)),
        "left_out": test.left_out,
        "fixed": measure.summarise_curve(test, FIXED, fresh),
        "checkpoints": checkpoints,
        "baselines": [each for each in routers if each.name in BASELINES],
        "deployment": deployment,
        "points": points,
        "behaviour": behaviour,
        "sale_shares": measure.sale_shares(test),
        "tools": measure.tool_agreement(logged, shows_text(experiment)),
    }


def training_curves(experiment: Experiment, checkpoints: dict[str, Path]) -> dict[str, list[float]]:
    return {
        f"{stage.upper()} {key}": [row[key] for _, row in json_lines(path) if row.get(key) is not None]
        for stage, key in TRAINING_CURVES.items()
        if stage in checkpoints and (path := experiment.dir.metrics[stage]).exists()
    }


def whole_file(experiment: Experiment) -> list[WholeFile]:
    if not (outcomes := experiment.suite.outcomes):
        return []
    figures = []
    for level in experiment.levels:
        evidence = [each[level] for each in outcomes.values()]
        mean_tokens = mean_count([each.output_tokens for each in evidence])
        figures.append(
            WholeFile(level, fmean(x.match_rate for x in evidence), mean_tokens, fmean(x.usd for x in evidence))
        )
    return figures
