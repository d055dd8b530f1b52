import json
import random

import numpy as np
import pytest
from conftest import read_lines

from effort_router.core.config.training import ObjectiveConfig
from effort_router.core.errors import UserError
from effort_router.core.ledger import Ledger, Usage
from effort_router.core.records import Episode, Evidence, Step, Trajectory
from effort_router.data_pipeline.labelling.objective import cost_weight, fit_objective
from effort_router.data_pipeline.rationales import evidence_rationale
from effort_router.envs.data.logs.references import shortest_success

LEVELS = ["low", "medium", "high"]


def evidence(*matches):
    return {level: Evidence(3, count, 0, 1, 1) for level, count in zip(LEVELS, matches, strict=True)}


def said(text):
    return {"role": "assistant", "content": text}


def test_the_reference_is_the_shortest_success():
    runs = [Trajectory("t", success, [said("x")] * steps) for success, steps in [(True, 4), (False, 1), (True, 2)]]
    assert shortest_success(runs) is runs[2]
    assert shortest_success(runs[1:2]) is None


def test_lambda_is_the_slope_to_the_most_successful_level():
    assert cost_weight(np.array([0.3, 0.5, 0.4]), np.array([1, 3, 9]), best=1) == pytest.approx(0.1)
    assert cost_weight(np.array([0.5, 0.5, 0.4]), np.array([1, 3, 11]), best=0) == pytest.approx(0.001)
    with pytest.raises(UserError, match="costs the same"):
        cost_weight(np.array([0.3, 0.5]), np.array([2, 2]), best=1)


@pytest.mark.parametrize("fatal", [0.3, 0.9])
def test_kappa_is_recovered_though_one_level_strays_harmlessly(fatal):
    rng, episodes, steps = random.Random(0), [], []
    for task in map(str, range(3000)):
        difficulty = rng.random()
        miss = [0.9 * difficulty, 0.4 * difficulty, 0.0]
        for rates in (miss, [0, 0, 0.6]):
            steps.append(Step(task, 0, evidence(*(sum(rng.random() > x for _ in range(3)) for x in rates)), None))
        for index, level in enumerate(LEVELS):
            ledger = Ledger(Usage(usd=index), Usage())
            episodes.append(Episode(task, level, rng.random() > fatal * miss[index], "finished", [], ledger))
    assert fit_objective(ObjectiveConfig(), episodes, steps).step_weight == pytest.approx(fatal, abs=0.1)


@pytest.mark.parametrize(
    ("matches", "level", "text"),
    [
        ((3, 3, 3), "low", "Even low is reliable."),
        ((0, 2, 3), "medium", "Less effort goes wrong, and medium is mostly right."),
        ((2, 3, 3), "medium", "Less effort sometimes slips, and medium is reliable."),
        ((0, 1, 1), "low", "No level is reliable, so low will do."),
        ((0, 0, 2), "low", "Being right costs more than it gains, so low will do."),
    ],
)
def test_a_rationale_says_only_what_the_replay_showed(matches, level, text):
    assert evidence_rationale(Step("t", 1, evidence(*matches), None), level) == text


def test_every_step_of_every_reference_is_replayed_and_no_test_task_is(demo_run):
    folder, _ = demo_run
    splits = json.loads((folder / "splits.json").read_text())
    steps, trajectories = read_lines(folder / "steps.jsonl"), read_lines(folder / "trajectories.jsonl")
    acted = [(x["task_id"], at) for x in trajectories for at, m in enumerate(x["messages"]) if m["role"] == "assistant"]
    assert [(step["task_id"], step["at"]) for step in steps] == acted
    assert all(x["success"] and x["task_id"] not in splits["test"] for x in trajectories)
    explained = [(x["task_id"], x["at"]) for x in read_lines(folder / "rationales.jsonl")]
    assert explained == [(task, at) for task, at in acted if task in splits["train"]]
