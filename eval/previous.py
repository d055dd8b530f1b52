"""An earlier run's router beside this one's, at the points that each saved, on test tasks that are new to both."""

from dataclasses import replace

from effort_router.core.errors import UserError
from effort_router.core.splits import FEWEST_PER_SPLIT
from effort_router.eval.contenders import check_levels, play_entry, seen_test_tasks
from effort_router.eval.head_to_head import Plays
from effort_router.eval.measure import measure_point
from effort_router.eval.outcomes import BASELINE, FIXED, Outcomes
from effort_router.eval.results import Deployment, Previous, Selection, SideBySide
from effort_router.experiment.experiment import Experiment
from effort_router.routers import load_router
from effort_router.routers.baselines.interface import Start
from effort_router.routers.learned.routing import POINTS, OperatingPoint
from effort_router.routers.learned.sources import find_checkpoint


def check_previous(experiment: Experiment) -> None:
    config = experiment.config
    if not config.eval.previous:
        return
    folder, routing = find_checkpoint(config.eval.previous)
    if folder.resolve().parent == experiment.dir.path.resolve():
        raise UserError("eval.previous names this run's own directory; give the new run another run_dir")
    check_levels(experiment, routing, "eval.previous")


def compare_with_previous(experiment: Experiment, test: Outcomes, selections: dict[str, Selection]) -> Previous | None:
    if not (source := experiment.config.eval.previous):
        return None
    folder = find_checkpoint(source)[0]
    router, seen = load_router(folder), seen_test_tasks(experiment, folder)
    points = router.routing.points or {POINTS[0]: router.routing.operating_point}

    def at(point: OperatingPoint) -> Start:
        return lambda task, seed: router.start(point, drafts=True)

    def plays_at(name: str, point: OperatingPoint) -> Plays:
        if point.level:
            return test.plays[FIXED][test.levels.index(point.level)]
        return play_entry(experiment, "previous", [(f"previous at {name}", at(point))], "test")[0]

    played = {name: plays_at(name, point) for name, point in points.items()}
    # Every policy is in each comparison, so that a crash leaves the same trial out of them all.
    everyone = test.plays | {"previous": list(played.values())}
    tasks = len(replace(test, plays=everyone).without(seen).task_ids)

    def compared(name: str, policy: Plays, against: Plays) -> Deployment:
        outcomes = replace(test, plays=everyone | {name: [policy], BASELINE: [against]}).without(seen)
        return measure_point(outcomes, name, selections[name], experiment.config, experiment.suite.calls_backbone)

    rows = {}
    for name, old in played.items() if tasks >= FEWEST_PER_SPLIT else ():
        [new], [baseline] = test.plays[name], test.plays[BASELINE]
        pairs = compared(name, old, baseline), compared(name, new, baseline), compared(name, new, old)
        rows[name] = SideBySide([each.saving for each in pairs], [each.loss or each.success_change for each in pairs])
    return Previous(tasks, len(seen), rows)
