import asyncio
import re
import shutil
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from conftest import cli, read_lines
from scripted import call, context, play, say, scripted

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import Crash, UserError
from effort_router.envs.benchmarks import browser_process
from effort_router.envs.benchmarks.browser import allowed
from effort_router.envs.benchmarks.tools import Mistake
from effort_router.envs.loading import load_suite

real = pytest.mark.skipif(
    not (find_spec("browsergym") and find_spec("miniwob") and shutil.which("chromium")),
    reason="needs the browser extra and Chromium",
)
SITES = ["http://127.0.0.1:7770", "http://127.0.0.1:7780/admin"]
NAMES = ["click", "fill", "goto", "noop"]

# Speaks the worker's protocol, for two sites and no browser.
STAND_IN = """
import json, sys, time
resets = 0
for line in sys.stdin:
    request = json.loads(line)
    result = {"goal": f"Goal after {resets} resets", "tabs": ["about:blank", "http://127.0.0.1:7770/"], "active": 1,
              "tree": "0123456789", "error": "", "reward": 0, "done": False}
    if request["do"] == "describe":
        tasks = [{"name": str(n), "goal": f"Goal {n}", "template": "t", "changes_sites": n == 0} for n in range(3)]
        result = {"tasks": tasks, "actions": {"click": []}, "sites": ["http://127.0.0.1:7770"]}
    resets += request["do"] == "reset_sites"
    if request["do"] == "answer":
        print(json.dumps({"ask": [{"role": "user", "content": request["text"]}]}), flush=True)
        result["reward"] = float(json.loads(input())["answer"] == "correct")
    if request.get("action") == "click('exit')":
        break
    if request.get("action") == "click('hang')":
        time.sleep(60)
    failed = request.get("action") == "click('fail')"
    print(json.dumps({"failure": "Error: the page is gone"} if failed else {"result": result}), flush=True)
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setattr(browser_process, "WORKER", tmp_path / "worker.py")
    browser_process.WORKER.write_text(STAND_IN)


def suite_of(*overrides, recipe="webarena"):
    return load_suite(load_config(recipe, ["budget_usd=1", *overrides]))


def clicker(body):
    """Clicks the button that the goal names, except at low effort."""
    page = body["messages"][1]["content"]
    wanted = re.search(r'"(.+?)"', page)[1]
    [bid, *_] = re.findall(rf"\[(\d+)\] button '{wanted}'", page)
    return say("N/A") if body["reasoning_effort"] == "low" else call("act", action=f"click('{bid}')")


@real
def test_miniwob_through_collect_and_label(tmp_path):
    few = ["env.browser.names=[click-button]", "env.browser.instances=6", "split.validation=0.33", "split.test=0.33"]
    with scripted(backbone=clicker) as (models, seen):
        for stage in ("collect", "label"):
            cli(
                stage,
                "miniwob",
                *few,
                *models,
                "backbone.levels=[low,high]",
                "collect.attempts=1",
                f"run_dir={tmp_path}",
            )
    fixed = [(episode["router"], episode["success"]) for episode in read_lines(tmp_path / "fixed_episodes.jsonl")]
    assert sorted(fixed) == [("high", 1), ("high", 1), ("low", 0), ("low", 0)]
    assert [step["label"] for step in read_lines(tmp_path / "steps.jsonl")] == ["high"] * 4
    pages = {body["messages"][1]["content"] for body in seen["backbone"]}
    assert len(pages) == 4  # an instance looks the same in every attempt
    assert not any("file:" in page or "InlineTextBox" in page for page in pages)


@real
def test_miniwob_shows_an_action_s_error_and_keeps_typed_text_as_text():
    suite = suite_of("env.browser.names=[enter-text]", recipe="miniwob")
    actions = ["click('999')", r"""fill("14", "it's); noop(")""", "fill('14', 'Myron')", "click('15')"]
    opening, outcomes = asyncio.run(play(suite, "enter-text/0", [call("act", action=x) for x in actions], context()))
    assert opening[1]["content"].startswith('Enter "Myron"')
    assert outcomes[0].messages[0]["content"].startswith("Error: ")
    assert "it's); noop(" in outcomes[1].messages[0]["content"]
    assert [outcome.success for outcome in outcomes] == [None, None, None, 1]


@real
def test_a_missing_browser_is_named(tmp_path):
    with pytest.raises(UserError, match=r"env\.browser\.chromium"):
        suite_of(f"env.browser.chromium={tmp_path}/gone", recipe="miniwob")


def test_a_missing_extra_or_interpreter_is_named(tmp_path):
    bare = tmp_path / "python"
    with pytest.raises(UserError, match=r"cannot run env\.browser\.python"):
        suite_of(f"env.browser.python={bare}", recipe="miniwob")
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o700)
    with pytest.raises(UserError, match=r"browsergym is not installed.*\[browser\]"):
        suite_of(f"env.browser.python={bare}", recipe="miniwob")


def test_an_action_is_put_in_canonical_form():
    assert allowed(' fill( "1" ,value="a" ) ', NAMES, SITES) == "fill('1', value='a')"
    assert allowed("goto('http://127.0.0.1:7780/x')", NAMES, SITES) == "goto('http://127.0.0.1:7780/x')"


@pytest.mark.parametrize(
    "action",
    [
        *("", "click", "click('1'); click('2')", "click(str(1))", "page.click('1')", "click(*['1'])", "click('\0')"),
        *("upload_file('1', 'notes.txt')", "noop(1e9)", "noop(**{'wait_ms': 1e9})", "goto('file:///notes.txt')"),
        *("goto(url='http://127.0.0.1:7771')", "goto('http://127.0.0.1:7770@127.0.0.1:7771')", "goto('http://[')"),
    ],
)
def test_any_other_action_is_the_agent_s_mistake(action):
    with pytest.raises(Mistake):
        allowed(action, NAMES, SITES)


def test_tasks_that_change_the_sites_run_only_after_a_reset(stand_in, monkeypatch):
    suite = suite_of()
    assert [task.id for task in suite.tasks] == ["1", "2"]
    assert suite.notes[0].startswith("1 of 3 tasks are graded on")
    with pytest.raises(UserError, match="has no task '3'"):
        suite_of("env.browser.names=[3]")
    monkeypatch.setenv("WA_FULL_RESET", SITES[0])
    with pytest.raises(UserError, match="concurrency=1"):
        suite_of("env.browser.reset=true")
    suite = suite_of("env.browser.reset=true", "concurrency=1")
    goals = [asyncio.run(play(suite, key, [], context()))[0][1]["content"].splitlines()[0] for key in ("0", "1")]
    assert goals == ["Goal after 1 resets", "Goal after 0 resets"]


def test_a_long_page_is_read_in_parts_and_the_grader_asks_our_judge(stand_in):
    async def answer(messages):
        return "correct" if messages[0]["content"] == "42" else "incorrect"

    suite, actions = suite_of("env.browser.part_characters=6"), [call("read_page", part=2), say("42")]
    _, [read, last] = asyncio.run(play(suite, "1", actions, context(judge=SimpleNamespace(answer=answer))))
    assert (
        read.messages[0]["content"] == "Tab 0: about:blank\nTab 1 (active): http://127.0.0.1:7770/\n6789\n[part 2 of 2]"
    )
    assert last.success == 1


@pytest.mark.parametrize(("bid", "cause"), [("exit", "process ended"), ("hang", "did not answer"), ("fail", "is gone")])
def test_a_browser_that_fails_is_a_crash(stand_in, bid, cause):
    with pytest.raises(Crash, match=cause):
        asyncio.run(play(suite_of("env.browser.timeout=2"), "1", [call("act", action=f"click('{bid}')")], context()))
