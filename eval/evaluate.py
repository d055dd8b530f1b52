"""The eval stage: choose what to deploy on the other tasks, then measure everything on test tasks."""

import math
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from statistics import fmean

from effort_router.core.errors import UserError
from effort_router.core.files import read_json, replacing, write_json, write_jsonl
from effort_router.core.records import Split
from effort_router.core.seeds import seed_of
from effort_router.core.splits import prompt_key
from effort_router.eval import results
from effort_router.eval.candidates import Candidate, checkpoint_folders, measures_training_tasks, on_test_tasks, try_out
from effort_router.eval.contenders import check_routers, named_baselines, play_entry, play_fixed, stand_in_notes
from effort_router.eval.figures import figures_on_test_tasks, training_curves, whole_file
from effort_router.eval.ground import RunGround
from effort_router.eval.head_to_head import Plays
from effort_router.eval.operating_point import Pick
from effort_router.eval.outcomes import BASELINE, DEPLOYED, FIXED, Outcomes, pool, read_outcomes, write_outcomes
from effort_router.eval.previous import check_previous, compare_with_previous
from effort_router.eval.report.page import write_report
from effort_router.eval.results import Bill, Results, Selection
from effort_router.eval.selection import Calibrated, select
from effort_router.eval.statistics import lift
from effort_router.experiment.experiment import Experiment
from effort_router.routers.learned.routing import FILE, FORMAT, POINTS, WARM, OperatingPoint, Routing

TASKS_PER_MONTH = 100_000


def evaluate(experiment: Experiment) -> None:
    check_routers(experiment)
    check_previous(experiment)
    ground, folders = RunGround(experiment), checkpoint_folders(experiment)
    # Fixed levels go first, so that their calls are not replayed from a router's episode with its colder cache.
    validation = _fixed_outcomes(experiment, "validation", ground.baseline)
    test = _fixed_outcomes(experiment, "test", ground.baseline)
    fixed: dict[Split, Outcomes] = {"validation": validation}
    plays_free = not (folders or experiment.suite.calls_backbone)
    if (WARM in folders or plays_free) and measures_training_tasks(experiment):
        fixed["train"] = _fixed_outcomes(experiment, "train", ground.baseline)

    candidates = [try_out(experiment, name, folder) for name, folder in folders.items()]
    curves = {each.name: [each.plays["validation"][at] for at in each.shown] for each in candidates}
    validation = _checked(experiment, "validation", _with(validation, curves))
    chosen = select(experiment, candidates, fixed, validation)
    test = _with(test, _test_plays(experiment, candidates, chosen, test))
    for name, baseline in named_baselines(experiment).items():
        entry = baseline.enter(ground)
        validation = _with(validation, {name: play_entry(experiment, name, entry, "validation")})
        test = _with(test, {name: play_entry(experiment, name, entry, "test")})

    episodes = (x.episode for curve in test.plays.values() for policy in curve for task in policy for x in task)
    write_jsonl(experiment.dir.test_episodes, {id(episode): episode for episode in episodes}.values())
    routing = _save_router(experiment, chosen, ground.baseline)
    test = replace(_checked(experiment, "test", test), checkpoint=chosen.candidate.name if chosen.candidate else None)
    write_outcomes(experiment.dir.path, test)

    suite = experiment.suite
    lifts = {name: lift(validation.fixed.mean(0), curve.mean(0)) for name, curve in validation.curves.items()}
    selections = {name: _selection(experiment, chosen, name, ground.baseline) for name in chosen.points}
    counts: dict[str, int] = {name: len(experiment.playable(name)) for name in experiment.splits}
    notes = suite.notes + stand_in_notes(experiment) + _clipping_notes(routing)
    if not (experiment.config.baseline.level or suite.current_level):
        notes.append(f"{ground.baseline} did best on the training tasks. If you run another today, set baseline.level.")
    measured = Results(
        format=results.FORMAT,
        suite=suite.name,
        simulated=suite.simulated,
        measures=suite.measures,
        notes=notes + _crash_notes(validation, "validation") + _crash_notes(test, "test"),
        levels=experiment.levels,
        tasks=counts | {"incomplete": suite.incomplete},
        trials=experiment.config.eval.trials,
        router_base=routing.base if routing else None,
        router_price=routing.price.input if routing else None,
        whole_file=whole_file(experiment),
        folds=[],
        fitting=replace(ground.fitting, curves=training_curves(experiment, folders)),
        calibration_tasks=chosen.tasks,
        more_tasks=_more_tasks(chosen, sum(counts.values())),
        previous=compare_with_previous(experiment, test, selections),
        bill=_bill(experiment, routing),
        **figures_on_test_tasks(experiment, test, selections, lifts),
    )
    write_report(experiment.dir, measured)


def report_folds(experiment: Experiment, fold_dirs: Sequence[Path]) -> None:
    """Writes the results of cross-validation: every fold's test tasks pooled, each under its own fold's choice."""
    folds = [read_json(folder / experiment.dir.results.name, Results) for folder in fold_dirs]
    test, first = pool([read_outcomes(folder) for folder in fold_dirs]), folds[0]
    choices = [Selection(**{x.name: getattr(fold.deployment, x.name) for x in fields(Selection)}) for fold in folds]
    lifts = {x.name: fmean(fold.routers[at].validation_lift for fold in folds) for at, x in enumerate(first.routers)}
    pooled_choice = replace(choices[0], router=None, level=None, checkpoint=None, point=None)
    selections = {name: pooled_choice for name in (DEPLOYED, *POINTS) if name in test.plays}
    write_outcomes(experiment.dir.path, test)
    pooled = replace(
        first,
        suite=experiment.suite.name,
        notes=experiment.suite.notes + stand_in_notes(experiment) + _crash_notes(test, "test"),
        tasks=first.tasks | {"test": len(test.prompts)},
        folds=choices,
        more_tasks=None,
        bill=_bill(experiment, None),
        **figures_on_test_tasks(experiment, test, selections, lifts),
    )
    write_report(experiment.dir, pooled)


def _fixed_outcomes(experiment: Experiment, split: Split, baseline: str) -> Outcomes:
    prompts = {task.id: f"{seed_of(prompt_key(task)):x}" for task in experiment.playable(split)}
    plays = {FIXED: play_fixed(experiment, split)}
    return Outcomes(experiment.levels, baseline, prompts, plays, by_step=experiment.suite.measures == "agreement")


def _with(outcomes: Outcomes, plays: dict[str, list[Plays]]) -> Outcomes:
    return replace(outcomes, plays=outcomes.plays | plays)


def _checked(experiment: Experiment, split: Split, outcomes: Outcomes) -> Outcomes:
    if len(outcomes.task_ids) < 2:
        errors = (
            x.episode.error for curve in outcomes.plays.values() for policy in curve for task in policy for x in task
        )
        raise UserError(
            f"only {len(outcomes.task_ids)} of {len(outcomes.prompts):,} {split} tasks ran without a crash, so nothing "
            f"can be compared; the first crashed because {next(filter(None, errors), None)}"
        )
    return outcomes


def _test_plays(
    experiment: Experiment, candidates: list[Candidate], chosen: Calibrated, fixed: Outcomes
) -> dict[str, list[Plays]]:
    """Each checkpoint's curve, each chosen point, and the baseline level."""
    levels = fixed.plays[FIXED]
    plays = {BASELINE: [levels[fixed.levels.index(fixed.baseline)]]}
    plays |= {name: [levels[pick.index]] for name, pick in chosen.points.items() if not pick.is_routed}
    routed = {name: pick.index for name, pick in chosen.points.items() if pick.is_routed}
    for candidate in candidates:
        own = routed if candidate is chosen.candidate else {}
        played = on_test_tasks(experiment, candidate, [*candidate.shown, *own.values()])
        plays[candidate.name] = played[: len(candidate.shown)]
        plays |= {name: [policy] for name, policy in zip(own, played[len(candidate.shown) :], strict=True)}
    return plays


def _point(experiment: Experiment, chosen: Calibrated, pick: Pick) -> OperatingPoint:
    if not (chosen.candidate and pick.is_routed):
        return OperatingPoint(level=experiment.levels[pick.index])
    undrafted = _point(experiment, chosen, pick.undrafted) if pick.undrafted else None
    fallback = None if pick.fallback is None else experiment.levels[pick.fallback]
    return OperatingPoint(chosen.candidate.weights[pick.index], undrafted=undrafted, fallback=fallback)


def _selection(experiment: Experiment, chosen: Calibrated, name: str, baseline: str) -> Selection:
    config, point = experiment.config.baseline, _point(experiment, chosen, chosen.points[name])
    checkpoint = chosen.candidate.name if chosen.candidate else None
    return Selection(
        router=None if point.level else checkpoint,
        level=point.level,
        baseline=baseline,
        tolerance=config.tolerance,
        usd_per_task=config.usd_per_task,
        within_budget=chosen.within_budget,
        checkpoint=checkpoint,
        point=point if checkpoint else None,
    )


def _save_router(experiment: Experiment, chosen: Calibrated, baseline: str) -> Routing | None:
    if not chosen.candidate:
        return None
    points = {name: _point(experiment, chosen, pick) for name, pick in chosen.points.items()}
    default = points.pop(DEPLOYED)
    routing = replace(
        chosen.candidate.routing, format=FORMAT, operating_point=default, points=points, baseline=baseline
    )
    with replacing(experiment.dir.router) as folder:
        shutil.copytree(chosen.candidate.folder, folder)
        write_json(folder / FILE, routing)
    return routing


def _more_tasks(chosen: Calibrated, tasks: int) -> int | None:
    """Only a share of new tasks would serve calibration."""
    needed = chosen.tasks_to_prove_likely
    return needed and math.ceil(max(needed - chosen.tasks, 0.1 * chosen.tasks) * tasks / chosen.tasks)


def _bill(experiment: Experiment, routing: Routing | None) -> Bill:
    config, spending = experiment.config, experiment.spending()
    serve = None
    if routing:
        backbone = config.backbone
        known = config.env.source.calls_models and not backbone.in_process
        upstream, model = (backbone.url, backbone.model) if known else ("URL", "NAME")
        serve = shlex.join(["effort-router", "serve", str(config.run_dir), "--upstream", upstream, "--model", model])
    return Bill(config.baseline.tasks_per_month or TASKS_PER_MONTH, spending.billed_usd, spending.doubtful_usd, serve)


def _clipping_notes(routing: Routing | None) -> list[str]:
    clipped = [f"{share:.0%} of {kind}" for kind, share in routing.clipped.items() if share >= 0.005] if routing else []
    if not clipped:
        return []
    return [f"The router reads only the start and end of {' and '.join(clipped)}; router.view sets how much it reads."]


def _crash_notes(outcomes: Outcomes, split: Split) -> list[str]:
    if not outcomes.left_out:
        return []
    trials = sum(map(len, outcomes.plays[FIXED][0]))
    return [
        f"In {outcomes.left_out:,} of {trials:,} trials of a {split} task some policy's episode crashed twice. "
        "Those are infrastructure failures, not task failures, and the trials are left out for every policy."
    ]
