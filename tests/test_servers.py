"""The pipeline against servers on loopback, through the real `openai` client."""

import json
import sqlite3

import openai
import pytest
from conftest import cli, read_lines, serving
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from effort_router.envs.builtin.server import create_app
from effort_router.envs.builtin.simulator import Simulator

USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def words(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}], "usage": USAGE}


def mock_server(answer):
    """A server that calls `answer(body, headers)`, and the list of bodies that it has seen."""
    app, seen = FastAPI(), []

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        seen.append(await request.json())
        return await answer(seen[-1], request.headers)

    return app, seen


def settings(folder, url=None):
    return ["demo", "env.tasks=12", f"run_dir={folder}", *([f"backbone.base_url={url}"] if url else [])]


def test_the_simulator_gives_the_same_labels_over_http_as_in_process(tmp_path):
    with serving(create_app()) as url:
        for stage in ("collect", "label"):
            cli(stage, *settings(tmp_path / "http", url))
            cli(stage, *settings(tmp_path / "direct"))
    assert read_lines(tmp_path / "http" / "steps.jsonl") == read_lines(tmp_path / "direct" / "steps.jsonl")


def test_the_simulator_answers_under_no_other_name():
    with serving(create_app()) as url, pytest.raises(openai.BadRequestError, match="the only model"):
        client = openai.OpenAI(base_url=url, api_key="none")
        client.chat.completions.create(model="gpt-5", messages=[{"role": "user", "content": "Hello"}])


def test_a_budget_stops_the_run_and_no_call_is_paid_for_twice(tmp_path):
    simulator = Simulator()
    app, seen = mock_server(lambda body, _: simulator(body))
    with serving(app) as url:
        assert (
            "could pass budget_usd=0.003" in cli("collect", *settings(tmp_path, url), "budget_usd=0.003", code=1).stderr
        )
        stopped_at = len(seen)
        assert sqlite3.connect(tmp_path / "calls.sqlite").execute("SELECT count(*) FROM calls").fetchone() == (
            stopped_at,
        )
        cli("collect", *settings(tmp_path, url), "budget_usd=1")
        cli("collect", *settings(tmp_path, url))
    assert 0 < stopped_at < len(seen) == len({json.dumps(body) for body in seen})


def test_a_key_goes_only_where_it_is_sent_and_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    keys = []

    async def refuse(_, headers):
        keys.append(headers["authorization"])
        return JSONResponse({"error": {"message": f"bad key {keys[-1]}"}}, status_code=401)

    with serving(mock_server(refuse)[0]) as url:
        cli("collect", *settings(tmp_path, url), code=1)
        assert set(keys) == {"Bearer none"}
        output = cli("collect", *settings(tmp_path, url), "backbone.api_key_env=OPENAI_API_KEY", code=1).output
    assert keys[-1] == "Bearer sk-secret"
    assert "bad key" in output and "sk-secret" not in output
    assert not any(b"sk-secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_judge_compares_messages_blind_and_a_teacher_writes_the_rationales(tmp_path):
    simulator = Simulator()

    async def answer(body, _):
        if body["model"] == "gpt-5-mini":
            return words("NO" if "Perhaps" in body["messages"][-1]["content"] else "Yes.")
        if body["model"] == "gpt-5":
            return words("One. Two! Three? Four.\nFive. Six.")
        response = await simulator(body)
        if (message := response["choices"][0]["message"])["content"]:
            message["content"] = f"{'Perhaps' if body['reasoning_effort'] == 'low' else 'Done'} {body['seed']}."
        return response

    app, seen = mock_server(answer)
    with serving(app) as url:
        roles = ["judge.model=gpt-5-mini", f"judge.base_url={url}", "teacher.model=gpt-5", f"teacher.base_url={url}"]
        for stage in ("collect", "label", "rationales"):
            cli(stage, *settings(tmp_path, url), *roles)

    last_steps = {step["task_id"]: step["evidence"] for step in read_lines(tmp_path / "steps.jsonl")}.values()
    assert all(each["low"]["matches"] == 0 < each["medium"]["matches"] for each in last_steps)
    judged = [body for body in seen if body["model"] == "gpt-5-mini"]
    assert judged and not any(level in json.dumps(judged) for level in ("medium", "high"))
    rationales = {(x["source"], x["text"]) for x in read_lines(tmp_path / "rationales.jsonl")}
    assert rationales == {("teacher", "One. Two! Three? Four. Five.")}
