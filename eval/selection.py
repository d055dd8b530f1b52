"""Which checkpoint is saved, and at which points. No test task has a say."""

from dataclasses import dataclass, replace

import numpy as np

from effort_router.core.records import Split
from effort_router.core.splits import FEWEST_TEST_TASKS
from effort_router.eval.candidates import Candidate
from effort_router.eval.head_to_head import Plays
from effort_router.eval.measure import lift_gain
from effort_router.eval.operating_point import RISK, Pick, Trials, for_no_drafts, three_points, within_budget
from effort_router.eval.outcomes import DEPLOYED, FIXED, Outcomes, pool
from effort_router.eval.statistics import COST
from effort_router.experiment.experiment import Experiment

ROUTED = "routed"


@dataclass(frozen=True)
class Calibrated:
    candidate: Candidate | None
    tasks: int  # that it was calibrated on
    points: dict[str, Pick]  # the three, and under DEPLOYED the default
    saving: float  # at `safe`, on those tasks
    tasks_to_prove_likely: int | None
    within_budget: bool = True


def select(
    experiment: Experiment, candidates: list[Candidate], fixed: dict[Split, Outcomes], validation: Outcomes
) -> Calibrated:
    """A stage replaces the checkpoint before it only if it clearly gains, and saves no less at `safe`."""
    if not candidates:
        return _calibrate(experiment, None, fixed, RISK)
    first = leader = candidates[0]
    is_enough = len(set(validation.clusters)) >= FEWEST_TEST_TASKS  # on fewer, an interval says nothing
    for candidate in candidates[1:] if is_enough else ():
        if lift_gain(validation, candidate.name, leader.name, experiment.config).low > 0:
            leader = candidate
    if leader is first:
        return _calibrate(experiment, first, fixed, RISK)
    # Each is a chance to pass by luck, so they share the risk.
    rivals = [_calibrate(experiment, each, fixed, RISK / 2) for each in (leader, first)]
    return max(rivals, key=lambda each: each.saving)


def _calibrate(
    experiment: Experiment, candidate: Candidate | None, fixed: dict[Split, Outcomes], risk: float
) -> Calibrated:
    config = experiment.config.baseline
    outcomes = _pooled(fixed, candidate.plays) if candidate else pool(list(fixed.values()))
    levels, routed = _trials(outcomes, FIXED), _trials(outcomes, ROUTED) if candidate else None
    baseline = outcomes.levels.index(outcomes.baseline)
    picks = three_points(levels, routed, baseline, config.tolerance, risk)
    named, default, fits = picks.points, picks.points["safe"], True
    if config.usd_per_task:
        default, fits = within_budget(levels, routed, config.usd_per_task)
    if candidate and candidate.routing.drafting and any(pick.is_routed for pick in (default, *named.values())):
        plain = _pooled(fixed, candidate.play_undrafted())
        beside, undrafted = _trials(plain, FIXED), _trials(plain, ROUTED)
        named = for_no_drafts(named, beside, undrafted, baseline, config.tolerance, risk)
        if not config.usd_per_task:
            default = named["safe"]
        elif default.is_routed:
            default = replace(default, undrafted=within_budget(beside, undrafted, config.usd_per_task)[0])
    baseline_usd = float(levels.usd[:, baseline].mean())
    saving = 1 - picks.points["safe"].usd / baseline_usd if baseline_usd else 0
    points = named | {DEPLOYED: default}
    return Calibrated(candidate, len(levels.usd), points, saving, picks.tasks_to_prove_likely, fits)


def _pooled(fixed: dict[Split, Outcomes], curves: dict[Split, list[Plays]]) -> Outcomes:
    return pool([replace(fixed[split], plays=fixed[split].plays | {ROUTED: curve}) for split, curve in curves.items()])


def _trials(outcomes: Outcomes, name: str) -> Trials:
    """Repeats of one prompt are not independent, so they count as one task."""
    _, cluster_of = np.unique(outcomes.clusters, return_inverse=True)

    def by_cluster(table: np.ndarray) -> np.ndarray:
        sums = np.zeros((cluster_of.max() + 1, table.shape[1]))
        np.add.at(sums, cluster_of, table)
        return sums / np.bincount(cluster_of)[:, None]

    return Trials(by_cluster(outcomes.table(name)[..., COST]), by_cluster(outcomes.losses(name)))
