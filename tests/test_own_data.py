"""The `questions` and `logs` recipes, against a loopback server."""

import csv
import json
import random
import re

import pytest
from backbones import Server, calculating, knowing
from conftest import cli, read_lines, write_lines
from fastapi.responses import JSONResponse

from effort_router.core.messages import tool_call
from effort_router.envs.data.logs.reader import read_logs
from effort_router.routers import load_router

MARKER = "zq7marker"


def questions(folder, count, operations=("plus", "times")):
    rng = random.Random(0)
    with (folder / "questions.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["Question", "Answer"])
        for first in range(100, 100 + count):
            second, operation = rng.randint(11, 99), rng.choice(operations)
            rows.writerow(
                [f"What is {first} {operation} {second}?", first * second if operation == "times" else first + second]
            )
    return folder / "questions.csv"


def logs(folder, count):
    """The marker is in every place that a log has."""
    tool = {"name": f"find_{MARKER}", "description": MARKER}
    records = [
        {
            "id": f"{MARKER}-{number}",
            "tools": [tool],
            "messages": [
                {"role": "system", "content": MARKER},
                {"role": "user", "content": f"Where is the lamp of customer {MARKER} number {number}?"},
                {"role": "assistant", "tool_calls": [tool_call("1", tool["name"], {MARKER: number})]},
                {"role": "tool", "content": f"{MARKER} sent"},
                {"role": "assistant", "content": f"It is on its way, {MARKER}."},
                {"role": "user", "content": f"Thanks, says {MARKER}"},
                {"role": "assistant", "content": "Goodbye."},
            ],
        }
        for number in range(count)
    ]
    return write_lines(folder / "logs.jsonl", records)


def own(recipe, path, server, *more):
    backbone = ["backbone.model=gpt-oss-20b", f"backbone.base_url={server.url}"]
    return [recipe, f"env.path={path}", *backbone, f"run_dir={path.parent / 'run'}", *more]


def test_questions_end_in_recorded_runs_a_router_and_a_report(small, tmp_path):
    with Server(calculating) as server:
        arguments = own("questions", questions(tmp_path, 150), server, *small, "budget_usd=1", "baseline.tolerance=0.2")
        output = cli("run", *arguments)
        assert cli("run", *arguments).stderr.count("already done") == 6
    assert len(server.seen) == 450 and output.stderr.count("Question 'What is") == 3
    assert re.search(r"The best fixed level is high. Against high, routing could save at most \d\d%", output.stderr)
    assert re.search(r"pays back after \d+ requests", output.stderr)
    estimate = float(re.search(r"The full run costs about \$([\d.]+\d)", output.stderr)[1])
    assert estimate == pytest.approx(server.usd, rel=0.15)

    runs = read_lines(tmp_path / "run" / "recorded_runs.jsonl")
    assert len(runs) == 450 and sum(run["cost"] for run in runs) == pytest.approx(server.usd)
    router = load_router(tmp_path / "run")
    assert router.routing.level_specs[0].params == {"reasoning_effort": "low"}
    asks = [[{"role": "user", "content": f"What is 345 {operation} 67?"}] for operation in ("plus", "times")]
    easy, hard = (each.scores["high"] - each.scores["low"] for each in router.route_many(asks))
    assert easy < 0 < hard


def test_twenty_questions_are_too_few_to_tell(small, tmp_path):
    with Server(calculating) as server:
        output = " ".join(cli("run", *own("questions", questions(tmp_path, 20), server, *small)).stdout.split())
    assert "too few to tell" in output.lower() and " saves " not in output


@pytest.mark.parametrize(("recipe", "stages"), [("questions", ["collect"]), ("logs", ["collect", "label"])])
@pytest.mark.parametrize("concurrency", [2, 64])
def test_a_small_budget_buys_whole_tasks_evaluation_first_and_a_larger_one_goes_on(
    tmp_path, recipe, stages, concurrency
):
    path, budget = (questions(tmp_path, 400), 0.03) if recipe == "questions" else (logs(tmp_path, 100), 0.06)
    bought = []
    with Server(calculating if recipe == "questions" else knowing(read_logs([path]).trajectories)) as server:
        for usd in (budget, budget, 1.5 * budget):
            for stage in stages:
                output = cli(
                    stage,
                    *own(recipe, path, server, "pilot.stop=false", f"budget_usd={usd}", f"concurrency={concurrency}"),
                ).stderr
            assert 0.9 * usd < server.usd <= usd and f"budget_usd={usd:g} covered a random" in output
            bought.append(set(json.loads((tmp_path / "run" / "bought.json").read_text())["tasks"]))
    assert bought[0] == bought[1] < bought[2]
    splits = json.loads((tmp_path / "run" / "splits.json").read_text())
    assert min(len(bought[0] & set(tasks)) for tasks in splits.values()) >= 4
    if recipe == "logs":
        assert len(read_lines(tmp_path / "run" / "steps.jsonl")) == 3 * len(bought[2])


def test_logs_end_in_a_report_on_agreement_that_quotes_nothing(small, tmp_path):
    path = logs(tmp_path, 200)

    def quoting(body):
        return JSONResponse({"error": body}, 400) if "number 13?" in str(body["messages"]) else None

    (tmp_path / "run").mkdir(0o755)
    with Server(knowing(read_logs([path]).trajectories), quoting) as server:
        arguments = own("logs", path, server, *small, "budget_usd=0.2", "pilot.stop=false")
        output = cli("run", *arguments, "--dry-run").output + cli("run", *arguments).output
    assert server.usd <= 0.2 and {body["store"] for body in server.seen} == {False}
    assert (tmp_path / "run").stat().st_mode & 0o077 == 0 and not read_lines(tmp_path / "run" / "rationales.jsonl")
    output += cli("publish", tmp_path / "run", "us/router", "--dry-run").output
    report = (tmp_path / "run" / "report.html").read_text()
    assert all(words in report for words in ("agreement with the logs", "serve --share", "covered a random"))
    shown = [
        *(tmp_path / "run").glob("router/*"),
        *(tmp_path / "run").glob("tables/*"),
        tmp_path / "run" / "results.json",
    ]
    assert MARKER not in output + report and not any(MARKER.encode() in each.read_bytes() for each in shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["questions", "env.path=x.csv"], "add backbone.model"),
        (["logs", "backbone.model=gpt-5", "budget_usd=1"], "add env.path=FILE"),
        (["questions", "env.path=x.csv", "backbone.model=mine", "budget_usd=1"], "no price is known for mine"),
        (["logs", "env.path=x.json", "backbone.model=gpt-5"], "add budget_usd"),
    ],
)
def test_what_is_missing_is_named(arguments, message):
    assert message in cli("run", *arguments, "--dry-run", code=1).stderr
