import asyncio
import json
import re
import sys

import pytest
from conftest import ROOT, cli, read_lines
from scripted import context, play, say, scripted

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import Crash, UserError
from effort_router.envs.loading import load_suite

[EXAMPLE] = re.findall(r"```python\n(# guessing\.py\n.*?)```", (ROOT / "docs/environments.md").read_text(), re.DOTALL)
OWN = ["qwen3", "env.kind=custom", "env.custom.loader=guessing:load"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Puts the manual's example in the working directory, with one piece of it replaced."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        assert old in EXAMPLE
        (tmp_path / "guessing.py").write_text(EXAMPLE.replace(old, new))
        sys.modules.pop("guessing", None)

    return write


def suite_of(*overrides):
    return load_suite(load_config(OWN[0], [*OWN[1:], *overrides]))


def guesser(body):
    """Halves the range at each step, except at low effort."""
    low, high = map(int, re.findall(r"\d+", body["messages"][0]["content"]))
    for guess, hint in zip(body["messages"][1::2], body["messages"][2::2], strict=True):
        number = int(guess["content"])
        low, high = (number + 1, high) if hint["content"] == "Higher." else (low, number - 1)
    return say(str(low if body["reasoning_effort"] == "low" else (low + high) // 2))


def test_the_manual_s_example_runs_through_every_stage(write, base, tmp_path):
    write()
    quick = [f"router.base={base}", "router.rationale=none", "env.tasks=15", "env.max_steps=5", "grpo.group_size=2"]
    with scripted(backbone=guesser, judge=lambda body: say("NO")) as (models, _):
        cli("run", *OWN, *models, *quick, "eval.points=2", "eval.resamples=100", "run_dir=run")
    episodes = read_lines(tmp_path / "run/test_episodes.jsonl")
    assert {episode["success"] for episode in episodes if episode["router"] == "high"} == {1}
    assert read_lines(tmp_path / "run/grpo_metrics.jsonl")
    assert "guessing" in json.dumps(json.loads((tmp_path / "run/results.json").read_text()))


def test_editing_the_module_outdates_the_run(write):
    write()
    before = suite_of().digest
    assert suite_of().digest == before
    write("Higher.", "More.")
    assert suite_of().digest != before


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ("null", "module:function"),
        ("guessing.py:load", "module:function"),
        ("gessing:load", "No module named 'gessing'"),
        ("guessing:lode", "has no function lode"),
    ],
)
def test_a_wrong_loader_is_named(write, loader, message):
    write()
    with pytest.raises(UserError, match=message):
        suite_of(f"env.custom.loader={loader}")


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("return Suite", "Suite", UserError, "must return Suite.of"),
        ("Task(str(n),", "Task(n,", UserError, "id: Input should be a valid string"),
        ("Task(str(n),", "Task('0',", UserError, "two tasks have the id '0'"),
        ("config.env.tasks", "config.tasks", UserError, r"AttributeError"),
        ("Guessing)", "Guessing, splits=dict.fromkeys(['train', 'validation'], tasks))", UserError, "is in both"),
        ("(Environment):", ":", UserError, "not an Environment"),
        ("}], []", "}]", UserError, r"start\(\) returns \(messages, tools\)"),
        ("Outcome([], success=1)", "1", UserError, "not an Outcome"),
        ("success=1", "success=100", UserError, "not from 0 to 1"),
        ("success=1", "success=1 / 0", Crash, r"ZeroDivisionError: division by zero \(guessing.py, line \d+\)"),
    ],
)
def test_a_broken_interface_stops_the_run_and_an_error_crashes_the_episode(write, old, new, error, message):
    write(old, new)
    with pytest.raises(error, match=message):
        asyncio.run(play(suite_of(), "0", [say(str(guess)) for guess in range(21)], context()))
