from dataclasses import replace

import numpy as np
import pytest

from effort_router.eval.calibration import cheapest_safe_point, loss_bound, recalibrate, tasks_needed
from effort_router.eval.statistics import bootstrap, lift, upper_hull
from effort_router.routers.sources import find_checkpoint

FIXED = np.array([[1, 0.2], [3, 0.6]])


def test_the_hull_drops_levels_that_a_mix_or_a_cheaper_level_beats():
    points = np.array([[1, 0.2], [2, 0.25], [3, 0.6], [4, 0.65], [9, 0.5]])
    assert upper_hull(points).tolist() == [[1, 0.2], [3, 0.6], [4, 0.65]]


@pytest.mark.parametrize(
    ("routed", "expected"),
    [
        ([[2, 0.4]], 0),
        ([[2, 0.5]], 0.05),
        ([[2, 0.3]], -0.05),
        ([[1, 0.3], [3, 0.7]], 0.1),
        ([[2, 0.2], [4, 0.6]], -0.15),  # the fixed levels again, behind a router that costs 1
    ],
)
def test_lift_is_the_mean_gap_to_the_hull(routed, expected):
    assert lift(FIXED, np.array(routed)) == pytest.approx(expected)


def test_a_router_that_ignores_its_input_is_rarely_declared_a_winner():
    rng, wins = np.random.default_rng(0), 0
    for _ in range(40):
        success = rng.random((150, 1)) < [0.3, 0.5, 0.6]
        fixed = np.stack([rng.lognormal(size=(150, 3)) * [1, 4, 12], success], axis=-1)
        picks = np.digitize(rng.random((150, 1)) + np.linspace(0, 2, 7), [1, 2])
        table = np.concatenate([fixed, fixed[np.arange(150)[:, None], picks]], axis=1)
        wins += bootstrap(lambda means: lift(means[:3], means[3:]), table, range(150), 100, 0).low > 0
    assert wins <= 2


def test_repeated_prompts_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=(50, 1))
    once = bootstrap(np.sum, values, np.arange(50), 200, 0)
    tenfold = bootstrap(np.sum, values.repeat(10, axis=0), np.arange(50).repeat(10), 200, 0)
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_the_operating_point_is_the_cheapest_that_is_safe():
    baseline = np.tile([10.0, 1.0], (400, 1))
    routed = np.stack([baseline * [share, 1] for share in (0.9, 0.2, 0.5, 1.1)], axis=1)
    routed[:40, 1, 1] = 0
    assert cheapest_safe_point(routed, baseline, 0.01) == (2, None)
    assert cheapest_safe_point(routed[:, [1, 3]], baseline, 0.01) == (None, None)
    point, more = cheapest_safe_point(routed[:50], baseline[:50], 0.01)
    assert point is None and loss_bound(np.zeros(50 + more)) <= 0.01 < loss_bound(np.zeros(40 + more))


@pytest.mark.parametrize("tasks", [20, 150, 1000])
@pytest.mark.parametrize("wins", [0, 0.05])
def test_a_point_just_past_the_tolerance_passes_less_than_one_time_in_ten(tasks, wins):
    draws = np.random.default_rng(0).choice([-1, 0, 1], (500, tasks), p=[wins + 0.011, 0.989 - 2 * wins, wins])
    assert np.mean([loss_bound(each) <= 0.01 for each in draws]) < 0.1


def test_no_number_of_tasks_rescues_a_real_loss():
    assert tasks_needed(np.array([-1] * 5 + [0] * 95), 0.01) is None


def test_recalibration_restores_units_of_success(demo_run):
    routing = replace(find_checkpoint(demo_run[0])[1], scale=1.0)
    utilities = np.random.default_rng(0).normal(size=(3000, 3)) * 0.1
    logits = 2 * utilities + [5, -1, 0]
    calibrated = recalibrate(routing, logits, utilities, utilities.mean(0))
    np.testing.assert_allclose(calibrated.scores(logits), utilities, atol=1e-3)
    assert calibrated.cost_weights == sorted(calibrated.cost_weights, reverse=True)
