import asyncio
from dataclasses import replace

import numpy as np
import pytest
from conftest import read_lines
from promise import broken_promises
from scipy.special import expit

from effort_router.core.messages import action_positions
from effort_router.eval.bounds import is_shown_within, tasks_needed
from effort_router.eval.operating_point import Trials, three_points, within_budget
from effort_router.routers import load_router
from effort_router.routers.learned.calibration import recalibrate
from effort_router.routers.learned.cross_fitted import CrossFitted
from effort_router.routers.learned.routing import OperatingPoint
from effort_router.routers.learned.sources import find_checkpoint


def test_recalibration_recovers_the_scale_of_success_and_cost(demo_run):
    routing = replace(find_checkpoint(demo_run[0])[1], scales=[1.0] * 7, offsets=[0.0] * 7)
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 7))
    targets = np.hstack([rng.random((20_000, 3)) < expit(0.5 * logits[:, :3] + [-1, 0, 2]), 2 * logits[:, 3:] - 1])
    fitted = recalibrate(routing, logits, targets, targets)
    assert fitted.scales == pytest.approx([0.5] * 3 + [2] * 3 + [1], abs=0.03)
    assert fitted.offsets == pytest.approx([-1, 0, 2, -1, -1, -1, 0], abs=0.05)


def losing(lost, won=0, tasks=1000):
    return np.repeat([1.0, -1.0, 0.0], [lost, won, tasks - lost - won])


def trials(*policies):
    """Each is a cost and the losses."""
    usd = np.tile([cost for cost, _ in policies], (len(policies[0][1]), 1))
    return Trials(usd.astype(float), np.array([losses for _, losses in policies]).T)


LEVELS = trials((1, losing(300)), (10, losing(0)))


@pytest.mark.parametrize(("lost", "won"), [(0, 0), (4, 0), (5, 0), (20, 22), (20, 18), (100, 112), (100, 116)])
def test_for_wins_and_losses_the_test_is_tangos(lost, won):
    n, delta = 1000, 0.01
    b = -lost - won + (2 * n - lost + won) * delta
    chance_of_a_win = (np.sqrt(b * b + 8 * n * won * delta * (1 - delta)) - b) / (4 * n)
    z = (n * delta - lost + won) / np.sqrt(n * (2 * chance_of_a_win + delta * (1 - delta)))
    assert is_shown_within(losing(lost, won), delta, 0.05) == (z >= 1.645)


@pytest.mark.parametrize("tasks", [20, 150, 1000])
@pytest.mark.parametrize("wins", [0, 0.05])
def test_a_point_just_past_the_tolerance_rarely_passes(tasks, wins):
    draws = np.random.default_rng(0).choice([1, 0, -1], (500, tasks), p=[wins + 0.011, 0.989 - 2 * wins, wins])
    assert np.mean([is_shown_within(each, 0.01, 0.05) for each in draws]) < 0.06


def test_points_are_tested_in_order_and_a_lucky_one_past_a_failure_is_not_taken():
    curve = trials(*[(9 - at, losing(lost)) for at, lost in enumerate([0, 3, 8, 16, 3, 25, 40])])
    picks = three_points(LEVELS, curve, 1, 0.01)
    assert {name: pick.index for name, pick in picks.points.items()} == {"safe": 1, "likely": 4, "thrifty": 5}
    assert picks.tasks_to_prove_likely > 30_000  # its smoothed loss is 0.95 points


def test_the_tasks_that_are_asked_for_would_do():
    needed = tasks_needed(losing(25, 20), 0.005, 0.01, 0.05)
    passes = [is_shown_within(np.tile(losing(25, 20), round(x * needed / 1000)), 0.01, 0.05) for x in (0.7, 1.2)]
    assert passes == [False, True] and tasks_needed(losing(50), 0.05, 0.01, 0.05) is None


def test_nothing_dearer_than_the_baseline_is_picked_however_well_it_does():
    levels = trials((1, losing(300)), (3, losing(0)), (10, losing(0, 200)))
    picks = three_points(levels, trials((9, losing(0, 190)), (2.99, losing(0, 50))), 1, 0.01)
    assert {(pick.is_routed, pick.index) for pick in picks.points.values()} == {(False, 1)}


@pytest.mark.parametrize(("usd", "chosen"), [(0.5, (0, 0, 0)), (3.01, (0, 0, 1)), (4, (1, 0, 1)), (10, (0, 1, 1))])
def test_a_budget_buys_the_most_successful_policy_that_surely_fits(usd, chosen):
    routed = Trials(np.tile([[1, 5], [5, 9]], (500, 1)), np.array([losing(200), losing(100)]).T)  # means of 3 and 7
    pick, fits = within_budget(LEVELS, routed, usd)
    assert (pick.is_routed, pick.index, fits) == chosen


@pytest.mark.parametrize("router", ["informed", "blind", "choosing"])
def test_the_promise_holds_for_the_fit_that_is_saved(router):
    broken, saving, _ = broken_promises("one step", router, 1000, runs=15)
    assert broken <= 2 / 15 and (router == "blind" or saving > 0.3)


def test_the_cross_fit_gives_the_same_logits_from_its_file_and_from_the_network(demo_run):
    folder = demo_run[0]
    fits = CrossFitted(folder, folder / "warm", load_router(folder / "warm"))
    step = read_lines(folder / "steps.jsonl")[0]
    [messages] = [x["messages"] for x in read_lines(folder / "trajectories.jsonl") if x["task_id"] == step["task_id"]]

    async def logits():
        session = fits.start(step["task_id"], OperatingPoint(1.0))
        await session.decide(messages[: step["at"]], ())
        return session.choices[0].logits

    remembered = asyncio.run(logits())
    assert "_all_folds" not in vars(fits)
    fits._known.clear()
    assert asyncio.run(logits()) == pytest.approx(remembered, abs=0.15)


def test_an_episode_stands_for_a_cost_weight_only_if_it_would_be_the_same(demo_run):
    router = load_router(demo_run[0] / "warm")
    messages = read_lines(demo_run[0] / "trajectories.jsonl")[0]["messages"]
    weights = np.array(router.routing.cost_weights[::10])

    async def played(weight):
        session = router.start(OperatingPoint(weight))
        for at in action_positions(messages)[:3]:
            await session.decide(messages[:at], (300, 0, 500))
        return [choice.option for choice in session.choices], session.alike_at(weights).tolist()

    async def every():
        return [await played(weight) for weight in weights]

    options, alike = zip(*asyncio.run(every()), strict=True)
    assert list(alike) == [[one == other for other in options] for one in options] and options[0] != options[-1]


def test_a_routers_point_names_the_cheapest_level_that_would_also_do():
    levels = trials((1, losing(300)), (4, losing(25)), (6, losing(0)), (10, losing(0)))
    points = three_points(levels, trials((2, losing(28)), (5, losing(0))), 3, 0.01).points
    assert [(x.is_routed, x.usd, x.fallback) for x in points.values()] == [(True, 5, 2), (True, 5, 2), (True, 2, 1)]
    assert three_points(LEVELS, trials((5, losing(0))), 1, 0.01).points["safe"].fallback is None
