import json

import pytest
from backbones import Server, calculating, knowing
from conftest import cli
from hypothesis import given
from hypothesis import strategies as st
from test_own_data import logs, own, questions

from effort_router.core.config.training import SplitConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Task
from effort_router.core.splits import fold_tasks, prompt_key, split_tasks
from effort_router.envs.data.logs.reader import read_logs

BY_GROUP = SplitConfig(by_group=True)


def grouped(sizes):
    return [
        Task(f"{group}-{x}", f"q {group} {x}", f"g{group}") for group, size in enumerate(sizes) for x in range(size)
    ]


def apart(splits, key):
    keys = [set(map(key, tasks)) for tasks in splits.values()]
    return sum(map(len, keys)) == len(set().union(*keys))


@given(st.lists(st.integers(2, 60), min_size=8, max_size=20), st.integers(2, 5), st.booleans(), st.integers(0, 9))
def test_each_task_is_tested_once_and_never_beside_its_prompt_or_group(sizes, folds, by_group, seed):
    tasks = [*grouped(sizes), Task("twin", "Q  0 0", "g1")]
    splits = fold_tasks(tasks, SplitConfig(by_group=by_group), folds, seed)
    assert splits == fold_tasks(tasks[::-1], SplitConfig(by_group=by_group), folds, seed)
    assert sorted(task.id for fold in splits for task in fold["test"]) == sorted(task.id for task in tasks)
    for fold in splits:
        assert sum(map(len, fold.values())) == len(tasks) and apart(fold, prompt_key)
        assert not by_group or apart(fold, lambda task: task.group)


def test_a_group_too_large_to_hold_out_is_trained_on():
    for seed in range(5):
        splits = split_tasks(grouped([181, 50, 48, 63, 90, 40, 108, 460]), BY_GROUP, seed)
        assert "g7" in {task.group for task in splits["train"]} and apart(splits, lambda task: task.group)


def test_too_few_groups_and_tasks_without_one_are_refused():
    with pytest.raises(UserError, match="only 3 groups"):
        fold_tasks(grouped([9] * 3), BY_GROUP, 5, 0)
    with pytest.raises(UserError, match="too few tasks: 2 groups"):
        split_tasks(grouped([9] * 2), BY_GROUP, 0)
    with pytest.raises(UserError, match="1 have none"):
        split_tasks([*grouped([9] * 5), Task("loose", "q")], BY_GROUP, 0)


def test_cross_validation_runs_on_a_fresh_directory_and_resumes(small, recorded_file, tmp_path):
    run = tmp_path / "run"
    arguments = ["recorded", *small, f"env.path={recorded_file}", f"run_dir={run}", "sft.epochs=0", "grpo.epochs=0"]
    cli("eval", *arguments, "folds=2")
    results = json.loads((run / "results.json").read_text())
    [checkpoint] = results["checkpoints"]
    assert results["tasks"]["test"] == 200 and len(results["folds"]) == 2 and checkpoint["lift"]["low"] > 0.05
    for fold in (run / "fold-1", run / "fold-2"):
        tested = set(json.loads((fold / "splits.json").read_text())["test"])
        assert len(tested) == 100
        assert not tested & {json.loads(line)["task_id"] for line in (fold / "steps.jsonl").read_text().splitlines()}

    trained = (run / "fold-1" / "sft" / "model.safetensors").stat().st_mtime_ns
    cli("eval", *arguments, "folds=2")
    assert (run / "fold-1" / "sft" / "model.safetensors").stat().st_mtime_ns == trained
    assert "folds goes with" in cli("sft", *arguments, "folds=2", code=1).output


@pytest.mark.parametrize("recipe", ["questions", "logs"])
def test_folds_share_the_tasks_that_the_budget_bought(small, tmp_path, recipe):
    path, budget = (questions(tmp_path, 400), 0.03) if recipe == "questions" else (logs(tmp_path, 100), 0.1)
    with Server(calculating if recipe == "questions" else knowing(read_logs([path]).trajectories)) as server:
        settings = [*small, f"budget_usd={budget}", "sft.epochs=0", "grpo.epochs=0", "eval.points=3", "folds=2"]
        cli("run", *own(recipe, path, server, *settings))
    bought, results = (json.loads((tmp_path / "run" / f"{name}.json").read_text()) for name in ("bought", "results"))
    assert server.usd <= budget and results["tasks"]["test"] == len(bought["tasks"])
