"""Learning to judge drafts, on recorded tasks whose prompts say nothing of how hard they are."""

import json
import random

import numpy as np
import pytest
import torch
from conftest import cli, write_lines
from scipy.special import expit

from effort_router.core.records import Objective
from effort_router.routers import load_router
from effort_router.routers.learned.drafts import Drafting

GIVES_UP, ANSWERS = "I cannot tell, sorry", "The order is sent."
ASK = [{"role": "user", "content": "Question 7"}]


def recorded(folder, telling):
    """The cheap level solves half of the tasks. A `telling` draft gives up on the others."""
    rng, rows = random.Random(0), []
    for task in range(600):
        is_easy = rng.random() < 0.5
        draft = ANSWERS if (is_easy if telling else rng.random() < 0.5) else GIVES_UP
        common = {"task_id": task, "prompt": f"Question {task}"}
        rows.append(common | {"level": "cheap", "success": is_easy, "cost": 0.001, "response": draft})
        rows.append(common | {"level": "dear", "success": True, "cost": 0.01, "response": ANSWERS})
    return write_lines(folder / "runs.jsonl", rows)


@pytest.fixture
def run(small, tmp_path):
    def run(*settings, telling=True):
        arguments = [f"env.path={recorded(tmp_path, telling)}", f"run_dir={tmp_path / 'run'}", "eval.points=5"]
        printed = cli("run", "recorded", *small, *arguments, *settings).stdout
        return printed, json.loads((tmp_path / "run/results.json").read_text()), load_router(tmp_path / "run")

    return run


def verdicts(router):
    drafts = ({"level": "cheap", "message": {"content": text}, "output_tokens": None} for text in (ANSWERS, GIVES_UP))
    return [router.route(ASK, draft=draft).level for draft in drafts]


def test_a_router_drafts_where_that_pays_and_each_caller_keeps_the_promise(run):
    printed, results, router = run()
    safe = results["points"]["safe"]
    drafts = safe["summary"]["drafts"]
    assert safe["summary"]["success"] == 1 and drafts["kept"] + drafts["wasted"] == 1
    assert safe["summary"]["ledger"]["backbone"]["usd"] == pytest.approx(0.001 + 0.01 * drafts["wasted"])
    assert safe["saving"]["value"] > 0.3 and "first tries cheap on 100% of steps" in printed
    decision = router.route(ASK)
    assert (decision.level, decision.try_first) == ("dear", "cheap") and verdicts(router) == ["cheap", "dear"]


@pytest.mark.parametrize(("settings", "telling"), [([], False), (["router.drafts=false"], True)])
def test_no_drafts_where_they_tell_nothing_or_are_turned_off(run, settings, telling):
    _, results, router = run(*settings, telling=telling)
    assert router.routing.drafting is None and router.route(ASK, point="thrifty").try_first is None
    assert results["deployment"]["level"] == "dear"


def test_sft_and_grpo_train_the_verdicts_too(run, tmp_path):
    run("sft.epochs=1", "grpo.epochs=0.3", "grpo.group_size=4", "sft.learning_rate=1e-4", "grpo.learning_rate=1e-4")
    routers = [load_router(tmp_path / "run" / stage) for stage in ("sft", "grpo")]
    assert [verdicts(router) for router in routers] == [["cheap", "dear"]] * 2
    after_sft, after_grpo = (router.reader.model.readout.weight[-4] for router in routers)  # the draft's own success
    assert not after_sft.equal(after_grpo)


@pytest.mark.parametrize("xp", [np, torch])
def test_a_draft_is_worth_the_mean_of_the_best_choice_after_each_surprise(xp):
    rng, step_usd = np.random.default_rng(0), np.array([1.0, 2.0, 5.0])
    outputs, surprises, weights = rng.normal(size=7), rng.normal(size=(9, 6)), np.array([[0.0], [0.02], [0.3]])
    levels, switching = rng.normal(size=(3, 3)) / 10, np.full((3, 1), 0.01)

    wanted = []
    for [weight], (cheapest, *higher) in zip(weights, levels, strict=True):
        price = weight * step_usd[0] * np.exp(outputs[3]) + 0.01
        after = outputs[:6] + surprises
        worth = 0.5 * expit(after[:, :3]) - weight * step_usd * np.exp(after[:, 3:]) * [0, 1, 1]
        news = worth - worth.mean(0)
        wanted.append([np.add(news, [cheapest, *(higher - price)]).max(1).mean()])

    drafting, objective = Drafting(surprises.tolist(), 20, None), Objective(1, 0.5, step_usd.tolist(), 1, "high")
    value = drafting.value(*map(xp.asarray, (outputs, levels, switching)), objective, xp.asarray(weights), xp)
    np.testing.assert_allclose(np.asarray(value), wanted)
