"""The eval stage: choose what to deploy on validation tasks, then measure everything on test tasks."""

import shutil
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import json_lines, read_json, replacing, write_json, write_jsonl
from effort_router.core.ledger import mean_count
from effort_router.core.records import Split
from effort_router.core.seeds import seed_of
from effort_router.core.splits import prompt_key
from effort_router.eval import measure, results
from effort_router.eval.contenders import Checkpoint, check_routers, contenders, stand_in_notes
from effort_router.eval.ground import RunGround
from effort_router.eval.head_to_head import Plays
from effort_router.eval.operating_point import Pick, pick
from effort_router.eval.outcomes import BASELINE, DEPLOYED, FIXED, Outcomes, pool, read_outcomes, write_outcomes
from effort_router.eval.report.page import write_report
from effort_router.eval.results import CONTROLS, Results, Selection, WholeFile, best_router
from effort_router.eval.statistics import lift
from effort_router.experiment.experiment import Experiment
from effort_router.routers.baselines import BASELINES
from effort_router.routers.learned.routing import FILE, OperatingPoint

HELD_OUT: tuple[Split, Split] = ("validation", "test")
TRAINING_CURVES = {"sft": "loss", "grpo": "reward"}


def evaluate(experiment: Experiment) -> None:
    check_routers(experiment)
    ground = RunGround(experiment)
    baseline = ground.baseline
    plays: dict[Split, dict[str, list[Plays]]] = {split: {} for split in HELD_OUT}
    checkpoints: dict[str, Checkpoint] = {}
    for contender in contenders(experiment, ground):
        for split in HELD_OUT:
            plays[split][contender.name] = contender.play(experiment, split)
        if contender.checkpoint:
            checkpoints[contender.name] = contender.checkpoint
    episodes = (x.episode for curve in plays["test"].values() for policy in curve for task in policy for x in task)
    write_jsonl(experiment.dir.test_episodes, {id(episode): episode for episode in episodes}.values())
    validation, test = (_paired(experiment, split, baseline, plays[split]) for split in HELD_OUT)

    config = experiment.config.baseline
    lifts = {name: lift(validation.fixed.mean(0), curve.mean(0)) for name, curve in validation.curves.items()}
    checkpoint = max(checkpoints, key=lambda name: lifts[name], default=None)
    rivals = [name for name in lifts if name == checkpoint or name not in (*checkpoints, *CONTROLS)]
    chosen = pick(validation, rivals, config)
    own = {name: pick(validation, [name], config) for name in checkpoints}
    choice = Selection(
        router=None if chosen.name == FIXED else chosen.name,
        level=experiment.levels[chosen.point] if chosen.name == FIXED else None,
        baseline=baseline,
        tolerance=config.tolerance,
        usd_per_task=config.usd_per_task,
        within_budget=chosen.within_budget,
        more_validation_tasks=chosen.more_tasks,
        checkpoint=checkpoint,
        point=_save_router(experiment, checkpoints[checkpoint], own[checkpoint], baseline) if checkpoint else None,
    )

    picked = {DEPLOYED: chosen, BASELINE: Pick(FIXED, experiment.levels.index(baseline))}
    picked_plays = {key: [test.plays[each.name][each.point]] for key, each in picked.items()}
    test = replace(test, plays=test.plays | picked_plays, checkpoint=checkpoint)
    write_outcomes(experiment.dir.path, test)
    shown = {name: len(test.plays[name]) // 2 for name in lifts}
    shown |= {each.name: each.point for each in own.values() if each.name != FIXED}

    routing, suite = checkpoints[checkpoint].routing if checkpoint else None, experiment.suite
    counts: dict[str, int] = {name: len(experiment.playable(name)) for name in experiment.splits}
    measured = Results(
        format=results.FORMAT,
        suite=suite.name,
        simulated=suite.simulated,
        measures=suite.measures,
        notes=suite.notes
        + stand_in_notes(experiment)
        + _crash_notes(validation, "validation")
        + _crash_notes(test, "test"),
        levels=experiment.levels,
        tasks=counts | {"incomplete": suite.incomplete},
        trials=experiment.config.eval.trials,
        router_base=routing.base if routing else None,
        router_price=routing.price.input if routing else None,
        whole_file=_whole_file(experiment),
        folds=[],
        fitting=replace(ground.fitting, curves=_training_curves(experiment, checkpoints)),
        **_on_test_tasks(experiment, test, choice, lifts, shown),
    )
    write_report(experiment.dir, measured)


def report_folds(experiment: Experiment, fold_dirs: Sequence[Path]) -> None:
    """Writes the results of cross-validation: every fold's test tasks pooled, each under its own fold's choice."""
    folds = [read_json(folder / experiment.dir.results.name, Results) for folder in fold_dirs]
    test, first = pool([read_outcomes(folder) for folder in fold_dirs]), folds[0]
    choices = [Selection(**{x.name: getattr(fold.deployment, x.name) for x in fields(Selection)}) for fold in folds]
    lifts = {x.name: fmean(fold.routers[at].validation_lift for fold in folds) for at, x in enumerate(first.routers)}
    shown = {each.name: len(each.curve) // 2 for each in first.routers}
    notes = [*experiment.suite.notes, *stand_in_notes(experiment)]
    write_outcomes(experiment.dir.path, test)
    pooled = replace(
        first,
        suite=experiment.suite.name,
        notes=notes + _crash_notes(test, "test"),
        tasks=first.tasks | {"test": len(test.prompts)},
        folds=choices,
        **_on_test_tasks(experiment, test, replace(choices[0], checkpoint=None, point=None), lifts, shown),
    )
    write_report(experiment.dir, pooled)


def _paired(experiment: Experiment, split: Split, baseline: str, plays: dict[str, list[Plays]]) -> Outcomes:
    prompts = {task.id: f"{seed_of(prompt_key(task)):x}" for task in experiment.playable(split)}
    outcomes = Outcomes(experiment.levels, baseline, prompts, plays)
    if len(outcomes.task_ids) < 2:
        raise UserError(
            f"only {len(outcomes.task_ids)} of {len(prompts):,} {split} tasks ran without a crash, so nothing can be "
            f"compared; each crashed test episode has its `error` in {experiment.dir.test_episodes}"
        )
    return outcomes


def _on_test_tasks(
    experiment: Experiment, test: Outcomes, choice: Selection, lifts: dict[str, float], shown: dict[str, int]
) -> dict[str, Any]:
    """The fields of `Results` that test outcomes decide."""
    config = experiment.config
    fresh = experiment.suite.calls_backbone
    routers = [measure.measure(test, name, config, lifts[name], shown[name], fresh) for name in lifts]
    best = best_router(routers, choice.router)
    return {
        "test_prompts": len(set(test.clusters)),
        "left_out": test.left_out,
        "fixed": measure.summarise_curve(test, FIXED, fresh),
        "checkpoints": [each for each in routers if each.name not in BASELINES],
        "baselines": [each for each in routers if each.name in BASELINES],
        "deployment": measure.measure_choice(test, choice, config, fresh),
        "behaviour": measure.behaviour(test, best, config.eval.examples) if best else None,
        "sale_shares": measure.sale_shares(test),
    }


def _save_router(experiment: Experiment, checkpoint: Checkpoint, chosen: Pick, baseline: str) -> OperatingPoint:
    fixed = chosen.name == FIXED
    point = OperatingPoint(level=experiment.levels[chosen.point]) if fixed else checkpoint.points[chosen.point]
    with replacing(experiment.dir.router) as folder:
        shutil.copytree(checkpoint.folder, folder)
        write_json(folder / FILE, replace(checkpoint.routing, operating_point=point, baseline=baseline))
    return point


def _crash_notes(outcomes: Outcomes, split: Split) -> list[str]:
    if not outcomes.left_out:
        return []
    trials = sum(map(len, outcomes.plays[FIXED][0]))
    return [
        f"In {outcomes.left_out:,} of {trials:,} trials of a {split} task some policy's episode crashed twice. "
        "Those are infrastructure failures, not task failures, and the trials are left out for every policy."
    ]


def _training_curves(experiment: Experiment, checkpoints: dict[str, Checkpoint]) -> dict[str, list[float]]:
    return {
        f"{stage.upper()} {key}": [row[key] for _, row in json_lines(path) if row.get(key) is not None]
        for stage, key in TRAINING_CURVES.items()
        if stage in checkpoints and (path := experiment.dir.metrics[stage]).exists()
    }


def _whole_file(experiment: Experiment) -> list[WholeFile]:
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
