"""Running the proxy: recording with no router, outcomes, metrics, a new router, and stopping."""

import json
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import cli, read_lines, serving
from prometheus_client.parser import text_string_to_metric_families
from proxy_stand_ins import MODEL, in_own_process, proxying, upstream_app

from effort_router.routers.learned.session import Session

ASK = {"messages": [{"role": "user", "content": "Zanzibar, please."}], "reasoning_effort": "high"}
KEY = "the-proxys-key"


@pytest.fixture(scope="module")
def upstream():
    app = upstream_app()
    with serving(app) as app.state.url:
        yield app.state


def test_with_no_checkpoint_it_records_every_model_and_loads_no_torch(upstream, tmp_path):
    with in_own_process("--upstream", upstream.url, cwd=tmp_path) as (proxy, process):
        replies = [proxy.post(ASK | {"model": model}) for model in ("gpt-6-luna", "my-own")]
        assert upstream.seen[-1].state.content == json.dumps({"model": "my-own"} | ASK).encode()
        if (libraries := Path(f"/proc/{process.pid}/maps")).exists():
            assert "libtorch" not in libraries.read_text()
    priced, unpriced = read_lines(log := tmp_path / "traffic.jsonl")
    assert process.returncode == 0 and log.stat().st_mode & 0o077 == 0
    assert (priced["arm"], priced["request"]["messages"]) == ("recorded", ASK["messages"])
    assert priced["response"] == replies[0].json() and priced["usd"] > 0
    assert (unpriced["usd"], unpriced["unpriced_calls"]) == (None, 1)


@pytest.mark.parametrize("option", [["--share", 0.5], ["--point", "safe"], ["--level", "low=high"]])
def test_a_routers_option_without_a_router_is_refused(option):
    assert "needs a checkpoint" in cli("serve", "--upstream", "http://127.0.0.1:9/v1", *option, code=1).output


def test_an_outcome_is_logged_under_its_conversations_name(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("EFFORT_ROUTER_API_KEY", KEY)
    with proxying(None, upstream.url, "--log", log := tmp_path / "log.jsonl", "--no-log-text") as proxy:
        named = proxy.post(ASK, x_effort_key=KEY, x_effort_conversation="ann@example.com")
        unnamed = proxy.post(ASK, x_effort_key=KEY).headers["x-effort-conversation"]
        before = len(upstream.seen)

        def post(outcome, key=KEY, path="/v1/outcomes"):
            return proxy.http.post(path, json=outcome, headers={"Authorization": f"Bearer {key}"}).status_code

        assert post({"conversation": "ann@example.com", "success": True}) == 200
        assert post({"conversation": unnamed, "success": False}, path="/outcomes") == 200
        assert post({"conversation": unnamed, "success": True}, key="another") == 401
        for bad in ([], {"conversation": "x"}, {"conversation": "x", "success": 0.5}, {"success": True}):
            assert post(bad) == 400
    outcomes = [(line["conversation"], line["success"]) for line in read_lines(log)[2:]]
    assert outcomes == [(named.headers["x-effort-conversation"], True), (unnamed, False)]
    assert len(upstream.seen) == before and not re.search("ann@|Zanzibar", log.read_text())


def test_a_line_that_a_crash_tore_does_not_spoil_the_next(upstream, tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"api": "ch')
    with proxying(None, upstream.url, "--log", log) as proxy:
        proxy.post(ASK)
    assert json.loads(log.read_text().splitlines()[1])["ending"] == "answered"


def test_a_proxy_with_no_key_takes_no_outcome(upstream, tmp_path):
    with proxying(None, upstream.url, "--log", log := tmp_path / "log.jsonl") as proxy:
        reply = proxy.http.post("/outcomes", json={"conversation": "x", "success": True})
    assert reply.status_code == 403 and "EFFORT_ROUTER_API_KEY" in reply.text and not log.read_text()


def test_metrics_need_the_key_and_hold_nothing_that_a_caller_sent(demo_run, upstream, monkeypatch):
    monkeypatch.setenv("EFFORT_ROUTER_API_KEY", KEY)
    with proxying(demo_run[0], upstream.url) as proxy:
        reply = proxy.post(ASK, x_effort_key=KEY, x_effort_conversation="Zanzibar")
        proxy.post(ASK | {"model": "Zanzibar"}, x_effort_key=KEY)
        assert proxy.http.get("/metrics").status_code == 401
        text = proxy.http.get("/metrics", headers={"x-effort-key": KEY}).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {(x.name.removeprefix("effort_router_"), *x.labels.values()): x.value for x in samples}
    assert values["levels_total", "routed", reply.headers["x-effort-level"]] == 1
    assert values["usd_total", "routed"] == pytest.approx(float(reply.headers["x-effort-usd"]))
    assert values["events_total", "passed_through"] == values["decision_seconds_count",] == 1
    assert "Zanzibar" not in text


def test_a_shadow_answers_before_its_router_has_decided(demo_run, upstream, tmp_path, monkeypatch):
    answered, decide = threading.Event(), Session.decide

    async def slow(self, messages, cached):
        answered.wait(30)
        return await decide(self, messages, cached)

    with proxying(demo_run[0], upstream.url, "--share", 0, "--log", log := tmp_path / "log.jsonl") as proxy:
        monkeypatch.setattr(Session, "decide", slow)
        assert proxy.post(ASK).status_code == 200 and not log.read_text()
        answered.set()
    [line] = read_lines(log)
    assert (line["arm"], line["level"]) == ("shadow", "high") and line["decided"] and line["router_usd"]


def test_routers_and_logs_change_under_load_and_no_request_is_lost(demo_run, upstream, tmp_path):
    folder, log = shutil.copytree(demo_run[0] / "router", tmp_path / "router"), tmp_path / "log.jsonl"
    saved, weights = json.loads((folder / "routing.json").read_text()), (folder / "model.safetensors").read_bytes()
    stop = threading.Event()

    def keep_to(level):
        (folder / "routing.json").write_text(json.dumps(saved | {"operating_point": {"level": level}}))

    def talk(name):
        messages, replies = [], []
        while not stop.is_set():
            messages = [*messages[:20], {"role": "user", "content": f"{name} says {len(replies)}"}]
            replies.append(proxy.post({"messages": messages}))
            messages.append({"role": "assistant", "content": "Yes."})
            time.sleep(0.02)
        return replies

    def reload(expected):
        process.send_signal(signal.SIGHUP)
        assert expected in next(line for line in process.stderr if line.startswith("Router"))
        return proxy.post(ASK).headers["x-effort-level"]

    keep_to("low")
    options = ["--upstream", upstream.url, "--model", MODEL, "--log", log, "--deadline", 60]
    with in_own_process(folder, *options) as (proxy, process), ThreadPoolExecutor() as pool:
        talkers = [pool.submit(talk, name) for name in "abc"]
        try:
            log.rename(old_log := tmp_path / "log.1.jsonl")
            assert reload("has not changed") == "low"
            (folder / "model.safetensors").write_bytes(b"broken")
            assert reload("goes on serving") == "low"
            (folder / "model.safetensors").write_bytes(weights)
            keep_to("medium")
            assert reload("has taken over") == "medium"
        finally:
            stop.set()
        replies = [reply for talker in talkers for reply in talker.result()]

        for number in range(8):  # decisions are under way when it is told to stop
            pool.submit(proxy.post, {"messages": [{"role": "user", "content": f"{number} " * 999}]})
        while proxy.health()["requests"]["answered"] == len(replies) + 3:
            pass
        process.terminate()
        assert process.wait(60) == 0
    lines = read_lines(old_log) + read_lines(log)
    assert {reply.status_code for reply in replies} == {200} and len(lines) > len(replies) + 3
    assert not any(line["fallback"] for line in lines) and len({line["router"] for line in lines}) == 2


@pytest.mark.parametrize(
    ("point", "level"),
    [({"cost_weight": 1}, "high"), ({"cost_weight": 1, "fallback": "medium"}, "medium"), ({"level": "low"}, "low")],
)
def test_a_late_step_goes_on_at_a_level_that_keeps_the_promise(demo_run, upstream, tmp_path, monkeypatch, point, level):
    folder = shutil.copytree(demo_run[0] / "router", tmp_path / "router")
    saved = json.loads((folder / "routing.json").read_text())
    (folder / "routing.json").write_text(json.dumps(saved | {"operating_point": point}))
    answered, decide = threading.Event(), Session.decide

    async def slow(self, messages, cached):
        answered.wait(30)
        return await decide(self, messages, cached)

    with proxying(folder, upstream.url, "--deadline", 0.05) as proxy:
        monkeypatch.setattr(Session, "decide", slow)
        headers = proxy.post(ASK).headers
        answered.set()
    assert (headers["x-effort-fallback"], headers["x-effort-level"]) == ("late", level)
