"""What crosses the proxy, and what it does when something fails."""

import gzip
import json
import resource
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from conftest import cli, read_lines, serving
from proxy_stand_ins import MODEL, USD, proxying, upstream_app
from vllm_stand_in import completions_app

from effort_router.routers import load_router
from effort_router.routers.engine.reader import Reader

ASK = [{"role": "user", "content": "Cancel the order with the MARKER lamp."}]
CHEAPEST = ["--cost-weight", 1e9]


@pytest.fixture(scope="module")
def upstream():
    app = upstream_app()
    with serving(app) as app.state.url:
        yield app.state


@pytest.fixture(scope="module")
def proxy(demo_run, upstream):
    with proxying(demo_run[0], upstream.url, *CHEAPEST, "--max-body-mb", 1) as proxy:
        yield proxy


def sent(upstream):
    return json.loads(upstream.seen[-1].state.content)


def eventually(condition):
    for _ in range(2000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


@pytest.mark.parametrize("stream", [False, True])
def test_chat_replies_arrive_byte_for_byte_and_only_the_effort_changes(proxy, upstream, stream):
    body = {"messages": ASK, "stream": stream, "seed": 2**70, "odd": ["\ud83d é", 0.1], "reasoning_effort": "high"}
    routed = proxy.post(body, authorization="Bearer k", x_custom="1")
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    assert sent(upstream) == {**body, "model": MODEL, "reasoning_effort": "low", **usage}
    assert [upstream.seen[-1].headers[name] for name in ("authorization", "x-custom")] == ["Bearer k", "1"]
    direct = proxy.post(body, f"{upstream.url}/chat/completions")
    assert routed.content == direct.content
    assert all(routed.headers.get(name) == direct.headers.get(name) for name in ("content-type", "x-request-id"))
    assert (routed.headers["x-effort-level"], routed.headers["x-effort-arm"]) == ("low", "routed")
    assert list(json.loads(routed.headers["x-effort-scores"])) == ["low", "medium", "high"]


def test_the_openai_client_gets_calls_reasoning_and_streams(proxy, upstream):
    whole = proxy.client.chat.completions.create(model=MODEL, messages=ASK).choices[0].message
    with proxy.client.chat.completions.stream(model=MODEL, messages=ASK) as stream:
        streamed = stream.get_final_completion().choices[0].message
    for message in (whole, streamed):
        assert message.reasoning == f"On {ASK[0]['content']}" and message.content.startswith("Über")
        assert json.loads(message.tool_calls[0].function.arguments) == {"for": ASK[0]["content"]}

    first = proxy.client.responses.create(model=MODEL, input="Hello", reasoning={"effort": "high", "summary": "auto"})
    assert sent(upstream)["reasoning"] == {"effort": "low", "summary": "auto"}
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call"]
    result = [{"type": "function_call_output", "call_id": "call_1", "output": "found"}]
    *_, last = proxy.client.responses.create(model=MODEL, input=result, previous_response_id=first.id, stream=True)
    assert last.response.output_text == "Über found" and sent(upstream)["reasoning"] == {"effort": "low"}


def test_other_models_routes_and_broken_bodies_pass_through(proxy, upstream):
    for method, path, content in [
        ("POST", "/v1/chat/completions", b'{ "model": "other", "messages": [] }'),
        ("POST", "/v1/chat/completions", b"{oops"),
        ("POST", "/v1/responses", b"[" * 100_000),
        ("POST", "/v1/embeddings?a=%20b&a=2", json.dumps({"model": MODEL}).encode()),
        ("DELETE", "/v1/responses/resp_1", b""),
        ("GET", "/tokenize", b""),
    ]:
        reply = proxy.http.request(method, path, content=content, headers={"x-act": "mirror"})
        assert (reply.status_code, reply.content, reply.headers["x-path"].rstrip("?")) == (201, content, path)
        assert "x-effort-arm" not in reply.headers


def test_upstream_errors_reach_the_caller(proxy, upstream, demo_run):
    before = proxy.health()["requests"]["upstream_error"]
    with pytest.raises(openai.RateLimitError, match="slow down") as caught:
        proxy.client.chat.completions.create(model=MODEL, messages=ASK, extra_headers={"x-act": "fail"})
    assert caught.value.response.headers["retry-after"] == "7"
    proxy.http.cookies.clear()
    with pytest.raises(httpx2.RemoteProtocolError):
        proxy.post({"messages": ASK, "stream": True}, x_act="break")
    assert "cookie" not in upstream.seen[-1].headers
    assert proxy.health()["requests"]["upstream_error"] == before + 2

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with proxying(demo_run[0], f"http://127.0.0.1:{deaf.getsockname()[1]}") as alone:
            for model in (MODEL, "other"):
                with pytest.raises(openai.InternalServerError, match="the upstream did not answer"):
                    alone.client.chat.completions.create(model=model, messages=ASK)


def test_a_caller_who_leaves_stops_the_upstream(proxy, upstream):
    before, hang = proxy.health()["requests"]["disconnected"], {"x-act": "hang"}
    upstream.left.clear()
    with proxy.client.chat.completions.create(model=MODEL, messages=ASK, stream=True, extra_headers=hang) as stream:
        assert next(stream).choices[0].delta.role == "assistant"  # so nothing is held back until the end
    assert upstream.left.wait(20)

    upstream.left.clear()
    upstream.seen.clear()
    body = json.dumps({"model": MODEL, "messages": ASK})
    with socket.create_connection(("127.0.0.1", httpx2.URL(proxy.root).port)) as caller:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nx-act: hang\r\nContent-Length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: upstream.seen)
    assert upstream.left.wait(20)
    requests = proxy.health()["requests"]
    assert (requests["disconnected"], requests["in_flight"]) == (before + 2, 0)


def test_without_the_history_or_a_readable_body_the_callers_effort_or_the_baseline_goes_on(proxy, upstream):
    baseline = load_baseline(proxy)
    for body in (
        {"input": "Hi", "previous_response_id": "resp_unseen"},
        {"input": "Hi", "conversation": "conv_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}, *ASK]},
    ):
        reply = proxy.post(body, "/v1/responses", x_act="mirror")
        assert (reply.headers["x-effort-fallback"], reply.json()["reasoning"]) == ("no_history", {"effort": baseline})
        own = {"model": MODEL, **body, "reasoning": {"effort": "minimal"}}
        assert proxy.post(own, "/v1/responses", x_act="mirror").content == json.dumps(own).encode()
    for messages in (None, "text", [], [5], [{"content": "x"}], [{"role": "user", "content": 5}]):
        reply = proxy.post({"messages": messages}, x_act="mirror")
        assert (reply.headers["x-effort-fallback"], reply.json()["reasoning_effort"]) == ("unreadable", baseline)
    assert proxy.health()["fallbacks"] == {"no_history": 6, "unreadable": 6, "late": 0, "failed": 0}


def load_baseline(proxy):
    return proxy.service.policy._routing.baseline


def test_a_stuck_or_failing_router_holds_nothing_up(demo_run, upstream, monkeypatch, capsys):
    release, passes = threading.Event(), []

    def stuck(self, batch, start):
        passes.append(1)
        release.wait(60)
        raise RuntimeError(ASK[0]["content"])

    with proxying(demo_run[0], upstream.url, "--deadline", 0.2) as proxy, monkeypatch.context() as patch:
        patch.setattr(Reader, "_finish", stuck)
        with ThreadPoolExecutor(40) as callers:
            replies = list(callers.map(lambda _: proxy.post({"messages": ASK}), range(40)))
        assert {(x.status_code, x.headers["x-effort-fallback"]) for x in replies} == {(200, "late")}
        assert passes == [1] and sent(upstream)["reasoning_effort"] == load_baseline(proxy)
        release.set()
        own = {"messages": ASK, "reasoning_effort": "minimal"}
        eventually(lambda: proxy.post(own).headers["x-effort-fallback"] == "failed")
        assert sent(upstream)["reasoning_effort"] == "minimal"
        patch.undo()
        eventually(lambda: "x-effort-fallback" not in proxy.post(own).headers)
        assert proxy.health()["fallbacks"]["late"] >= 40 and proxy.health()["fallbacks"]["failed"] == 1
    assert "MARKER" not in capsys.readouterr().err


def test_a_body_over_the_limit_is_refused_however_it_is_sent(proxy, upstream):
    upstream.seen.clear()
    big = b" " * (2**20 + 1)
    for content, headers in [(big, {}), (iter([big]), {}), (gzip.compress(big), {"content-encoding": "gzip"})]:
        reply = proxy.http.post("/v1/chat/completions", content=content, headers=headers)
        assert reply.status_code == 413 and "--max-body-mb 1" in reply.json()["error"]["message"]
    assert not upstream.seen


def test_without_a_key_only_local_programs_are_served(proxy):
    assert proxy.post({"messages": ASK}, origin="http://localhost:3000").status_code == 200
    for headers in ({"origin": "https://site.example"}, {"origin": "null"}, {"host": "site.example"}):
        assert proxy.post({"messages": ASK}, **headers).status_code == 403
        assert proxy.http.get("/health", headers=headers).json() == {"status": "ok"}


@pytest.mark.parametrize("upstream_key", [None, "theirs"])
def test_the_proxys_key_is_asked_for_and_never_sent_on(demo_run, upstream, monkeypatch, upstream_key):
    monkeypatch.setenv("EFFORT_ROUTER_API_KEY", "ours")
    monkeypatch.setenv("EFFORT_ROUTER_UPSTREAM_KEY", upstream_key or "")
    with proxying(demo_run[0], upstream.url) as proxy:
        assert proxy.post({"messages": ASK}, authorization="Bearer our").status_code == 401
        assert proxy.http.get("/v1/models").status_code == 401 and proxy.health() == {"status": "ok"}
        assert proxy.post({"messages": ASK}, authorization="Bearer ours", host="router.example").status_code == 200
        assert upstream.seen[-1].headers.get("authorization") == (upstream_key and "Bearer theirs")
        proxy.post({"messages": ASK}, x_effort_key="ours", authorization="Bearer mine")
        assert upstream.seen[-1].headers["authorization"] == f"Bearer {upstream_key or 'mine'}"
        assert "ours" not in str(upstream.seen[-1].headers)


@pytest.mark.parametrize("text", [False, True])
def test_the_log_has_arm_level_and_cost_and_text_only_when_asked(demo_run, upstream, tmp_path, text):
    log = tmp_path / "log.jsonl"
    with proxying(demo_run[0], upstream.url, *CHEAPEST, "--log", log, *["--log-text"] * text) as proxy:
        whole = proxy.post({"messages": ASK}, authorization="Bearer SECRET").json()
        proxy.post({"messages": ASK, "stream": True, "stream_options": {"include_usage": True}})
        response = proxy.post({"input": ASK}, "/v1/responses").json()
        proxy.post({"input": ASK, "stream": True}, "/v1/responses")
        proxy.post({"messages": ASK, "stream": True})
        routed = proxy.health()["arms"]["routed"]
    lines = read_lines(log)
    assert [(x["arm"], x["level"], x["ending"]) for x in lines] == [("routed", "low", "answered")] * 5
    assert [x["usd"] for x in lines] == [pytest.approx(USD)] * 5
    assert (routed["usd"], routed["unpriced"], routed["levels"]) == (pytest.approx(5 * USD), 0, {"low": 5})
    assert lines[2]["response_id"] == response["id"] and all(x["router_usd"] > 0 for x in lines)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600 and "SECRET" not in log.read_text()
    assert ("MARKER" in log.read_text()) == text
    if text:
        assert lines[0]["request"] == {"model": MODEL, "messages": ASK, "reasoning_effort": "low"}
        assert lines[0]["response"] == lines[1]["response"] == whole
        assert lines[2]["response"]["output"] == lines[3]["response"]["output"] == response["output"]


def test_a_full_disk_costs_only_the_log_line(demo_run, upstream, tmp_path):
    log, limits = tmp_path / "log.jsonl", resource.getrlimit(resource.RLIMIT_FSIZE)
    with proxying(demo_run[0], upstream.url, "--log", log, "--log-text") as proxy:
        proxy.post({"messages": ASK})
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
        try:
            assert proxy.post({"messages": ASK, "padding": "x" * 2**23}).status_code == 200
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        proxy.post({"messages": ASK})
        assert proxy.health()["requests"]["unlogged"] == 1 and len(read_lines(log)) == 2


def test_the_router_can_be_on_a_server(demo_run, upstream):
    folder = demo_run[0] / "router"
    with (
        serving(completions_app(folder)) as url,
        proxying(folder, upstream.url, "--router-url", url, "--cost-weight", 100) as proxy,
    ):
        headers = proxy.post({"messages": ASK}).headers
    decision = load_router(folder, "cpu").route(ASK, 100)
    assert headers["x-effort-level"] == decision.level
    assert json.loads(headers["x-effort-scores"]) == pytest.approx(decision.scores, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host", "0.0.0.0"], "first set a key in EFFORT_ROUTER_API_KEY"),
        (["--host", ""], "first set a key"),
        (["--upstream", "localhost:8000"], "expected an address"),
        (["--upstream", "http://me:secret@127.0.0.1/v1"], "takes no key"),
        (["--upstream", "http://localhost:8100/v1", "--port", "8100"], "the proxy's own address"),
        (["--share", "50"], "share"),
        (["--share", "nan"], "share"),
        (["--point", "likely", "--cost-weight", "1"], "not both"),
        (["--log-text"], "needs --log FILE"),
        (["--log", "gone/log.jsonl"], "No such file"),
        (["--level", "huge=high"], "NAME is one of low, medium, high"),
        (["--level", "low=high"], "would send the same request"),
        (["--price", "{input: 1"], "not a YAML mapping"),
    ],
)
def test_bad_options_give_one_message(demo_run, upstream, monkeypatch, options, message):
    monkeypatch.delenv("EFFORT_ROUTER_API_KEY", raising=False)
    result = cli("serve", demo_run[0], "--upstream", upstream.url, "--model", MODEL, "--port", 0, *options, code=1)
    assert message in result.stderr and "secret" not in result.stderr and len(result.stderr.splitlines()) == 1


def test_the_command_serves_and_stops_in_good_order(demo_run, upstream):
    command = [sys.executable, "-c", "from effort_router.cli.main import app; app()", "serve", demo_run[0]]
    options = ["--upstream", upstream.url, "--model", MODEL, "--port", "0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Routing")).split()[3]
            reply = httpx2.post(f"{url}/chat/completions", json={"model": MODEL, "messages": ASK}, trust_env=False)
            assert reply.headers["x-effort-level"] == sent(upstream)["reasoning_effort"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()
