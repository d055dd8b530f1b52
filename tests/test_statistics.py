import intervals
import numpy as np
import pytest

from effort_router.eval.statistics import (
    against_baseline,
    apgr,
    bootstrap,
    lift,
    pass_k,
    saving_at_equal_success,
    upper_hull,
)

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


@pytest.mark.parametrize("level", range(3))
def test_a_router_that_always_gives_one_level_has_no_lift(level):
    fixed = np.array([[1, 0.2], [2, 0.5], [9, 0.6]])
    assert lift(fixed, fixed[[level]] + [1e-9, 0]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("routed", "expected"), [([[0.5, 0.4]], 0.5), ([[0.5, 0.6]], 0.75), ([[0.75, 0.6], [0.25, 0.4]], 0.6875)]
)
def test_apgr_is_the_scaled_area_under_success_against_strong_calls(routed, expected):
    fixed = np.column_stack([FIXED, FIXED[:, 0], np.eye(2)])
    rows = np.array([[9, success, 9, 1 - strong, strong] for strong, success in routed])
    assert apgr(fixed, rows) == pytest.approx(expected)
    assert np.isnan(apgr(fixed * [1, -1, 1, 1, 1], rows))


@pytest.mark.parametrize(
    ("routed", "expected"),
    [([[2, 0.4], [6, 0.8]], 0.6), ([[2, 0.7]], 0.8), ([[2, 0.4], [8, 0.5]], 0), ([[12, 0.9]], 0)],
)
def test_the_saving_at_equal_success_is_where_the_curve_first_gets_there(routed, expected):
    assert saving_at_equal_success(np.array([10, 0.6]), np.array(routed)) == pytest.approx(expected)


def test_pass_k_counts_the_subsets_that_all_succeed():
    trials = [[True, True, False], [True, True, True], [True]]
    assert [pass_k(trials, k) for k in (1, 2, 3)] == pytest.approx([8 / 9, 2 / 3, 1 / 2])


@pytest.mark.parametrize("figure", ["lift", "saving", "success change"])
def test_intervals_cover_the_truth(figure):
    everyone = intervals.population(True, np.random.default_rng(0), 20_000)
    assert intervals.coverage(everyone, figure, prompts=150, repeats=100, resamples=100) >= 0.89


def test_a_router_that_ignores_its_input_is_rarely_declared_a_winner():
    blind = intervals.population(False, np.random.default_rng(0), 20_000)
    assert intervals.false_wins(blind, 150, repeats=40, resamples=100) <= 0.05


def test_no_disagreement_on_a_few_tasks_is_not_certainty():
    few, many = (against_baseline(np.ones((n, 2, 2)), list(map(str, range(n))), 400, 0)[1] for n in (40, 400))
    assert few.low < -0.02 < many.low < 0 == many.value


def test_repeated_prompts_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=(50, 1))
    once = bootstrap(np.sum, values, np.arange(50), 200, 0)
    tenfold = bootstrap(np.sum, values.repeat(10, axis=0), np.arange(50).repeat(10), 200, 0)
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))
