"""What the pilot promises, and the runs that it stops."""

import json
import random
import re
from statistics import fmean

import pytest
from backbones import TOKENS, Server, calculating, completion, judged
from conftest import cli, read_lines, write_lines
from test_own_data import MARKER, own, questions

from effort_router.core.messages import tool_call
from effort_router.core.records import Evidence
from effort_router.data_pipeline.preflight.prospects import saving_ceiling


async def flawless(body):
    reply = await calculating(body | {"reasoning_effort": "high", "seed": 1})
    return completion(body, reply["choices"][0]["message"], (await calculating(body))["usage"]["completion_tokens"])


@pytest.mark.parametrize(
    ("answer", "more", "reason", "asked"),
    [
        (lambda body: calculating(body | {"reasoning_effort": "low"}), [], "effort has no effect", 30),
        (calculating, ["baseline.level=low"], "saves 0% against low. Keep always-low", 30),
        (flawless, [], "Use always-low", 60),
        (calculating, ["env.grading=exact"], "no level got any of 60 questions right", 60),
    ],
)
def test_the_pilot_stops_a_run_that_cannot_pay(tmp_path, answer, more, reason, asked):
    with Server(answer) as server:
        assert reason in cli("collect", *own("questions", questions(tmp_path, 300), server, *more), code=1).stderr
    assert sum(not judged(body) for body in server.seen) == 3 * asked


@pytest.mark.parametrize(
    ("answer", "more", "reason"),
    [
        (calculating, ["env.grading=exact"], r"no level got any of \d+ questions right.*cut the pilot short"),
        (flawless, [], r"no level beat low.*cut the pilot short"),
        (calculating, [], r"covers about 1\d test tasks, too few to tell"),
    ],
)
def test_a_pilot_that_the_budget_shortens_still_stops(tmp_path, answer, more, reason):
    with Server(answer) as server:
        arguments = own("questions", questions(tmp_path, 300), server, "budget_usd=0.02", *more)
        assert re.search(reason, cli("collect", *arguments, code=1).stderr)
    assert server.usd < 0.25 * 0.02


def test_too_few_test_tasks_stop_a_run_before_its_first_call_unless_it_is_paid_for(tmp_path):
    with Server(calculating) as server:
        arguments = own("questions", questions(tmp_path, 35), server, "budget_usd=1")
        assert re.search("7 test tasks are too few.*folds=5", cli("collect", *arguments, code=1).stderr)
        assert not server.seen
        cli("collect", *arguments, "pilot.stop=false")
        assert "too few" in cli("collect", *arguments).stderr and len(server.seen) == 3 * 35


@pytest.mark.parametrize("sign", ["reasoning_content", "tags", "count"])
def test_reasoning_shows_an_effect_that_the_output_lengths_hide(tmp_path, sign):
    async def answer(body):
        message = (await calculating(body))["choices"][0]["message"]
        length = TOKENS[body["reasoning_effort"]] // 10
        if sign == "tags":
            message["content"] = f"<think>{'hm ' * length}</think>{message['content']}"
        reply = completion(
            body, message | {"reasoning_content": "hm " * length * (sign == "reasoning_content")}, 700 + length
        )
        if sign == "count":
            reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": length}
        return reply

    with Server(answer) as server:
        output = cli("collect", *own("questions", questions(tmp_path, 20), server, "pilot.stop=false")).stderr
    assert "Pilot on 12 questions" in output and "no effect" not in output


@pytest.mark.parametrize("rows", [4, 10, 30])
def test_no_router_beats_the_ceiling(rows):
    """Not even always-low, on costs with a long tail."""
    rng, broken = random.Random(rows), 0

    def draw(count):
        costs = [{"low": rng.lognormvariate(0, 0.5), "high": rng.lognormvariate(1, 1)} for _ in range(count)]
        return [{level: Evidence(1, 1, 0, 1, usd) for level, usd in row.items()} for row in costs]

    for _ in range(300):
        test = draw(40)
        saving = 1 - fmean(row["low"].usd for row in test) / fmean(row["high"].usd for row in test)
        broken += saving > saving_ceiling(draw(rows), "high", len(test))
    assert broken <= 3


def refunds(folder, rare=False, **fields):
    """With `rare`, every fourth conversation calls a tool with an argument that nobody could guess."""
    records = []
    for number in range(40):
        name, arguments = "refund", {"order": number, "reason": "The lamp arrived broken"}
        if rare and number % 4 == 0:
            name, arguments = f"stamp_{MARKER}", {"nonce": f"{MARKER}{number}"}
        messages = [
            {"role": "user", "content": f"Refund order {number}"},
            {"role": "assistant", "tool_calls": [tool_call("1", name, arguments)]},
        ]
        records.append({"messages": messages, "tools": [{"name": "refund"}, {"name": f"stamp_{MARKER}"}]} | fields)
    return write_lines(folder / "logs.jsonl", records)


async def rewording(body):
    if judged(body):
        return completion(body, "YES")
    effort = body["reasoning_effort"]
    right = random.Random(body["seed"]).random() < {"low": 0.5, "medium": 0.8, "high": 1}[effort]
    order = int(body["messages"][0]["content"].split()[-1]) + (not right)
    call = tool_call("1", "refund", {"order": order, "reason": "It was in pieces"})
    return completion(body, {"role": "assistant", "tool_calls": [call]}, TOKENS[effort])


def labelled(path, *more, code=0):
    with Server(rewording) as server:
        arguments = own("logs", path, server, "pilot.size=4", *more)
        cli("collect", *arguments)
        return cli("label", *arguments, code=code).stderr, server


def test_levels_are_told_apart_though_every_one_rewords_an_argument(tmp_path):
    output, _ = labelled(refunds(tmp_path), "label.lazy=false")
    steps = [step["evidence"] for step in read_lines(tmp_path / "run" / "steps.jsonl")]
    assert [fmean(x[level]["matches"] / 3 for x in steps) for level in TOKENS] == pytest.approx([0.5, 0.8, 1], abs=0.12)
    assert "Against high" in output


def test_the_baseline_is_the_level_that_the_logs_record(tmp_path):
    output, _ = labelled(refunds(tmp_path, reasoning_effort="medium"))
    assert "Against medium" in output and "Against high" not in output


def test_logs_at_an_effort_that_is_no_level_stop_the_run_before_its_first_call(tmp_path):
    path = refunds(tmp_path, reasoning_effort="minimal")
    output, server = labelled(path, code=1)
    assert "(minimal)" in output and "could cost more than today" in output and not server.seen
    assert "Against low" in labelled(path, "baseline.level=low", code=1)[0]


def test_a_tool_that_no_level_matches_stops_the_run_and_is_not_quoted(tmp_path):
    output, server = labelled(refunds(tmp_path, rare=True), code=1)
    assert "no level ever matched" in output and MARKER not in output
    assert json.loads((tmp_path / "run" / "unmatched_tools.json").read_text()) == {f"stamp_{MARKER}": 5}
    assert len({body["messages"][0]["content"] for body in server.seen if not judged(body)}) < 15
