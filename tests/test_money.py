"""What a run is billed, and what it says it was, against servers that keep their own count."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from backbones import PRICE, Server, calculating, completion
from conftest import COMMAND, cli, serving
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import Crash, UserError
from effort_router.core.llm import client, paid_calls
from effort_router.core.llm.budget import OverBudget
from effort_router.core.llm.call_cache import spending_in
from effort_router.core.llm.paid_calls import PROBE
from effort_router.experiment.experiment import open_experiment

WORST_USD = 16_384 * PRICE.output / 1e6 + 1e-4  # of one call


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(paid_calls, "FIRST_WAIT", 0.005)


def settings(folder, url, *more):
    return ["env.tasks=12", f"run_dir={folder}", f"backbone.base_url={url}", "backbone.model=gpt-oss-20b", *more]


def ask(folder, url, *more, calls=40):
    """The replies to so many distinct requests, each for a number."""
    with open_experiment(load_config("demo", settings(folder, url, *more))) as experiment:
        level = experiment.config.backbone.levels[0]
        requests = [client.Request([{"role": "user", "content": str(x)}], x, level) for x in range(calls)]
        return experiment.map(experiment.models.backbone.complete, requests, None)


async def repeating(body):
    return completion(body, body["messages"][0]["content"], 5 if body["messages"] == PROBE else 100)


def with_usage(**fields):
    async def answer(body):
        reply = await repeating(body)
        return reply | {"usage": reply["usage"] | fields}

    return answer


@pytest.mark.parametrize("status", [500, 502, 503, 504])
def test_an_outage_is_ridden_out_on_probes_and_only_calls_in_flight_are_in_doubt(tmp_path, capsys, status):
    failed, began = [], []

    def fault(body):
        if len(server.seen) > 30:
            began.append(time.monotonic())
            if began[-1] - began[0] < 0.4:
                failed.append(body)
                return status

    with Server(repeating, fault) as server:
        replies = ask(tmp_path, server.url, "budget_usd=0.2", "concurrency=8", calls=100)
    assert [reply.message["content"] for reply in replies] == list(map(str, range(100)))
    probes = [body for body in failed if body["messages"] == PROBE]
    assert len(failed) - len(probes) <= 8 and {body["max_completion_tokens"] for body in probes} == {16}
    spending, said = spending_in(tmp_path), capsys.readouterr().err
    assert spending.billed_usd == pytest.approx(server.usd)
    assert (spending.doubtful_usd == 0) if status == 503 else (0 < spending.doubtful_usd < 8 * WORST_USD)
    assert "is down" in said and "is back" in said and ("may have been billed" in said) == (status != 503)


def test_a_server_that_stays_down_stops_the_run_with_most_of_a_small_budget_left(tmp_path):
    with Server(repeating, lambda _: 504 if len(server.seen) > 5 else None) as server:
        with pytest.raises(UserError, match=r"status 504.*run the same command"):
            ask(tmp_path, server.url, "budget_usd=0.05", "backbone.retries=3")
        assert spending_in(tmp_path).doubtful_usd < 0.026
        server.fault = lambda _: None
        assert len(ask(tmp_path, server.url, "budget_usd=0.05")) == 40


def test_the_budget_holds_when_billed_calls_end_in_502_and_says_why_it_ended(tmp_path):
    billed = []

    def fault(body):
        if body["messages"] != PROBE:
            billed.append(body["max_completion_tokens"] * PRICE.output / 1e6)
            return 502

    with Server(repeating, fault) as server, pytest.raises(OverBudget, match="may have been billed"):
        ask(tmp_path, server.url, "budget_usd=0.03")
    assert 0.02 < sum(billed) + server.usd <= 0.03


@pytest.mark.parametrize("apart", [True, False])
def test_the_budget_holds_when_reasoning_passes_the_limit_on_output(tmp_path, apart):
    thoughts = []

    async def thinking(body):
        thoughts.append(tokens := 3000 * (1 + len(thoughts) % 7))
        usage = {"completion_tokens": 5 if apart else tokens + 5, "total_tokens": tokens + 15}
        return completion(body, "Yes") | {"usage": {"prompt_tokens": 10, **usage}}

    with Server(thinking) as server:
        for _ in range(3):  # what was learned about the model outlasts the run
            with pytest.raises(OverBudget, match="may not bound this model's reasoning"):
                ask(tmp_path, server.url, "budget_usd=0.06", "backbone.max_output_tokens=100")
    usd = sum(10 * PRICE.input + (tokens + 5) * PRICE.output for tokens in thoughts) / 1e6
    assert 0.03 < usd <= 0.06 and spending_in(tmp_path).billed_usd == pytest.approx(usd)


@pytest.mark.parametrize("sign", ["backbone.model=gpt-6-luna", "backbone.api_key_env=GATEWAY_KEY"])
def test_a_paid_model_on_loopback_needs_a_budget_for_all_but_saved_calls(tmp_path, monkeypatch, sign):
    monkeypatch.setenv("GATEWAY_KEY", "secret-key")
    with Server(repeating) as server:
        with pytest.raises(UserError, match="add budget_usd"):
            ask(tmp_path, server.url, sign)
        ask(tmp_path, server.url, sign, "budget_usd=1", calls=3)
        monkeypatch.delenv("GATEWAY_KEY")
        ask(tmp_path, server.url, sign, calls=3)
        with pytest.raises(UserError, match="add budget_usd"):
            ask(tmp_path, server.url, sign)
    assert len(server.seen) == 3


def test_a_gateway_that_reports_a_cost_needs_a_budget(tmp_path):
    with Server(with_usage(cost=0.01)) as server, pytest.raises(UserError, match=r"by its replies.*add budget_usd"):
        ask(tmp_path, server.url, "concurrency=2")
    assert len(server.seen) <= 2


@pytest.mark.parametrize(("cost", "usd"), [({"total_cost": 0.004}, 0.008), ({"credits": 3}, None), ("free", None)])
def test_a_cost_that_is_no_number_is_read_or_said_to_be_unreadable(tmp_path, capsys, cost, usd):
    with Server(with_usage(cost=cost)) as server:
        ask(tmp_path, server.url, "budget_usd=1", calls=2)
    assert spending_in(tmp_path).billed_usd == pytest.approx(usd or server.usd)
    assert capsys.readouterr().err.count("usage.cost") == (usd is None)


@pytest.mark.parametrize("released", [False, True])
def test_another_slash_or_limit_pays_only_for_what_was_cut_off(tmp_path, released):
    async def longer_and_longer(body):
        return completion(body, "Done", 100 * int(body["messages"][0]["content"]))

    with Server(longer_and_longer) as server:
        ask(tmp_path, server.url + "/", "backbone.max_output_tokens=750", calls=10)
        if released:
            with closing(sqlite3.connect(tmp_path / "calls.sqlite")) as db:
                db.executescript("DROP TABLE output_limits; DROP TABLE doubtful; DROP TABLE unbounded")
        assert not any(x.truncated for x in ask(tmp_path, server.url, "backbone.max_output_tokens=5000", calls=10))
        assert len(server.seen) == 12
        lower = ask(tmp_path, server.url, "backbone.max_output_tokens=550", calls=10)
    assert [x.truncated for x in lower] == [False] * 6 + [True] * 4 and len(server.seen) == 16
    assert spending_in(tmp_path).billed_usd == pytest.approx(server.usd)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, {"type": "insufficient_quota", "code": "project_spend_limit"}),
        (402, {"message": "Insufficient credits"}),
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}),
        (200, {"code": 402}),
    ],
)
def test_a_billing_error_stops_the_run_at_once(tmp_path, status, error):
    with Server(fault=lambda _: JSONResponse({"error": error}, status)) as server:
        said = cli("collect", "demo", *settings(tmp_path, server.url, "concurrency=4"), code=1).stderr
    assert "out of credit" in said and "Spent $0" in said and len(server.seen) <= 4


def test_a_reply_that_is_nested_too_deeply_loses_only_itself(tmp_path):
    deep = Response('{"choices":' + "[" * 300 + "]" * 300 + "}")
    server = Server(repeating, lambda body: None if body["messages"] == PROBE else deep)
    with server, pytest.raises(Crash, match="nested too deeply"):
        ask(tmp_path, server.url, "backbone.retries=1", calls=1)


def test_a_server_cannot_command_the_terminal(tmp_path):
    with Server(fault=lambda _: Response("\x1b[2J\x9b31mno", 401)) as server:
        said = cli("collect", "demo", *settings(tmp_path, server.url), code=1).stderr
    assert "\\x1b[2J" in said and "\x1b" not in said and "\x9b" not in said


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_says_what_it_spent_and_a_killed_ones_calls_are_in_doubt(tmp_path, how):
    async def slow(body):
        await asyncio.sleep(0.3)
        return await repeating(body)

    with Server(slow) as server:
        command = [*COMMAND, "collect", "demo", *settings(tmp_path, server.url, "concurrency=2", "budget_usd=1")]
        command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]  # as a script starts a job in the background
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while len(server.seen) < 4 and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(how)
            said = process.stderr.read()
        ask(tmp_path, server.url, calls=0)
    spending = spending_in(tmp_path)
    if how == signal.SIGKILL:
        assert spending.billed_usd < server.usd < spending.billed_usd + spending.doubtful_usd
    else:
        assert (spending.billed_usd, spending.doubtful_usd) == (pytest.approx(server.usd), 0)
        assert "Spent $0.000" in said and "Traceback" not in said


def test_anthropic_and_azure_get_their_own_address_and_header_and_no_other_key(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY", "MINE"):
        monkeypatch.setenv(name, f"key-of-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: key-of-OPENAI")
    app, headers = FastAPI(), []

    @app.post("/v1/messages")
    async def messages(request: Request):
        headers.append(sent := dict(request.headers))
        if sent.get("x-api-key") != "key-of-MINE" or sent.get("anthropic-version") != "2026-10-21":
            return JSONResponse({"type": "error", "error": {"type": "authentication_error"}}, 401)
        assert {"seed", "max_completion_tokens"}.isdisjoint(await request.json())
        usage = {"input_tokens": 10, "cache_creation_input_tokens": 2000, "output_tokens": 100}
        content = [{"type": "text", "text": "Hi"}]
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}

    @app.post("/openai/deployments/mine/chat/completions")
    async def deployment(request: Request):
        headers.append(sent := dict(request.headers))
        if sent.get("api-key") != "key-of-MINE" or request.url.query != "api-version=2026-10-01":
            return JSONResponse({"error": {"code": "401"}}, 401)
        return await repeating(await request.json())

    with serving(app) as url:
        claude = [url, "backbone.api=messages", "backbone.model=claude-opus-4-6", "budget_usd=5"]
        azure = [url.removesuffix("/v1") + "/openai/deployments/mine?api-version=2026-10-01", "budget_usd=5"]
        for name, more in {"claude": claude, "azure": azure}.items():
            with pytest.raises(UserError, match="status 401"):
                ask(tmp_path / name, *more, calls=1)
            assert ask(tmp_path / name, *more, "backbone.api_key_env=MINE", calls=1)[0].counts.output == 100
    assert "key-of" not in json.dumps(headers).replace("key-of-MINE", "")
    assert spending_in(tmp_path / "claude").billed_usd == pytest.approx((10 * 5 + 2000 * 6.25 + 100 * 25) / 1e6)


@pytest.mark.parametrize(
    ("setting", "variable", "api"),
    [
        ("model=gpt-6-luna", "OPENAI_API_KEY", "responses"),
        ("model=claude-opus-4-6", "ANTHROPIC_API_KEY", "messages"),
        ("base_url=https://acme.openai.azure.com/openai/v1", "AZURE_OPENAI_API_KEY", "chat"),
        ("base_url=https://acme.openai.azure.com.example.org/openai/v1", None, "chat"),
        ("base_url=https://api.anthropic.com.example.org/v1", None, "chat"),
        ("base_url=http://api.openai.com/v1", None, "responses"),
    ],
)
def test_a_providers_key_is_used_unasked_for_its_own_hosts_only(setting, variable, api):
    backbone = load_config("demo", ["backbone.model=gpt-6-luna", f"backbone.{setting}", "budget_usd=1"]).backbone
    assert (backbone.key_variable, backbone.speaks.name) == (variable, api)


def test_a_retired_model_is_named_as_such_and_still_replayed(tmp_path, capsys):
    retired = ["backbone.model=gpt-5-2025-08-07", "budget_usd=1"]
    with Server(repeating) as server:
        ask(tmp_path, server.url, *retired, calls=2)
        server.fault = lambda _: JSONResponse({"error": {"code": "model_not_found"}}, 404)
        assert len(ask(tmp_path, server.url, *retired, calls=2)) == 2
        assert "OpenAI has retired gpt-5;" in capsys.readouterr().err
        with pytest.raises(UserError, match=r"model_not_found.*retired gpt-5; its current models are gpt-6"):
            ask(tmp_path, server.url, *retired, calls=3)


def test_an_outage_leaves_all_the_questions_or_is_named_as_the_reason_for_fewer(tmp_path):
    rows = "".join(f"What is {x} times {x + 3}?,{x * (x + 3)}\n" for x in range(11, 71))
    (table := tmp_path / "sums.csv").write_text(f"question,answer\n{rows}")

    def collected(budget_usd):
        more = [f"env.path={table}", f"budget_usd={budget_usd}", "pilot.stop=false"]
        said = cli("collect", "questions", *settings(tmp_path / "run", server.url, *more)).stderr
        return len(json.loads((tmp_path / "run/bought.json").read_text())["tasks"]), said

    with Server(calculating, lambda _: 504 if 40 < len(server.seen) < 45 else None) as server:
        fewer, said = collected(0.02)
        assert fewer < 60 and "of the budget is kept for them" in said
        assert collected(0.02 + spending_in(tmp_path / "run").doubtful_usd)[0] == 60
