from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from effort_router.core.config.training import BaselineConfig
from effort_router.eval.operating_point import Chosen, cheapest_safe_point, choose_point, critical_value
from effort_router.routers.learned.calibration import recalibrate
from effort_router.routers.learned.sources import find_checkpoint


def test_recalibration_recovers_the_scale_of_success_and_cost(demo_run):
    routing = replace(find_checkpoint(demo_run[0])[1], scales=[1.0] * 7, offsets=[0.0] * 7)
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 7))
    targets = np.hstack([rng.random((20_000, 3)) < expit(0.5 * logits[:, :3] + [-1, 0, 2]), 2 * logits[:, 3:] - 1])
    fitted = recalibrate(routing, logits, targets, targets)
    assert fitted.scales == pytest.approx([0.5] * 3 + [2] * 3 + [1], abs=0.03)
    assert fitted.offsets == pytest.approx([-1, 0, 2, -1, -1, -1, 0], abs=0.05)


def test_the_bound_widens_for_independent_points_and_not_for_copies():
    figures = np.random.default_rng(0).normal(size=(5000, 10))
    assert critical_value(figures) == pytest.approx(2.568, abs=0.04)  # Šidák's value
    assert critical_value(figures[:, [0] * 10]) == pytest.approx(1.645)


def test_of_many_points_that_all_break_the_promise_few_runs_pick_one():
    rng, picked = np.random.default_rng(0), 0
    baseline = np.tile([1.0, 0.5], (400, 1))
    for _ in range(100):
        success = rng.random((400, 20)) < 0.489
        picked += cheapest_safe_point(np.stack([np.zeros((400, 20)), success], axis=2), baseline, 0.01)[0] is not None
    assert picked <= 10  # one bound for each point picks about 60


@pytest.mark.parametrize(
    ("usd", "chosen"),
    [(0.5, Chosen(None, 0, within_budget=False)), (3.01, Chosen(None, 0)), (4, Chosen(0, None)), (9, Chosen(None, 1))],
)
def test_a_budget_buys_the_most_successful_policy_that_surely_fits(usd, chosen):
    fixed = np.tile([[1, 0.3], [9, 0.9]], (100, 1, 1))
    routed = np.tile([[[1, 0.6], [5, 0.7]], [[5, 0.6], [9, 0.7]]], (50, 1, 1))  # mean costs of 3 and 7
    assert choose_point(routed, fixed, 1, BaselineConfig(usd_per_task=usd)) == chosen
