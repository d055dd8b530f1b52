"""Drafts through the proxy: one reply for the caller, and the same decisions and bill as in evaluation."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

import httpx2
import pytest
import torch
from conftest import cli, read_lines, serving, write_lines
from fastapi import HTTPException
from proxy_stand_ins import MODEL, USD, echo, items_of, proxying, upstream_app
from scipy.special import logit

from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import Crash
from effort_router.core.files import write_json
from effort_router.core.llm.client import ChatClient
from effort_router.core.messages import action_positions
from effort_router.core.wire import APIS
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.builtin.simulator import Simulator
from effort_router.envs.loading import load_suite
from effort_router.routers import load_router
from effort_router.routers.learned.asks import Ask
from effort_router.routers.learned.drafts import Drafting, draft_tokens
from effort_router.routers.learned.routing import OperatingPoint
from effort_router.routers.learned.session import Session
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.routers.learned.weights import add_outputs, load_checkpoint, save_checkpoint

ASK = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "high"}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


@pytest.fixture(scope="module")
def checkpoint(demo_run, tmp_path_factory):
    """A router that expects much of a draft, and judges it by a random read-out."""
    folder, routing = find_checkpoint(demo_run[0])
    model, tokenizer = load_checkpoint(folder, routing)
    add_outputs(model, tokenizer, draft_tokens(3))
    weight = model.readout.weight.data
    weight[-6:-3] = torch.randn(3, weight.shape[1], generator=torch.Generator().manual_seed(0))
    routing = replace(
        routing,
        token_ids=model.token_ids,
        scales=routing.scales + [1.0] * 6,
        offsets=routing.offsets + routing.offsets[:6],
        drafting=Drafting([[9.0, 0, 0, 0, 0, 0], [-9.0, 0, 0, 0, 0, 0]], 20, 50),
        operating_point=OperatingPoint(routing.objective.cost_weight),
    )
    save_checkpoint(folder := tmp_path_factory.mktemp("drafting") / "router", model, tokenizer, routing)

    router = load_router(folder)
    replies = [{"level": "low", "message": {"content": f"Order {number} is cancelled."}} for number in range(9)]
    asks = [Ask(messages=ASK["messages"], draft=reply) for reply in replies]
    chances = [why.levels["low"].success for _, why in router.decide_many(asks, why=True)]
    routing.offsets[-6] -= logit(median(chances))  # so that it keeps some and rejects some
    write_json(folder / "routing.json", routing)
    return folder


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
def test_the_proxy_drafts_and_bills_as_evaluation_does(demo_run, checkpoint, tmp_path, api, stream):
    config, router, calls = load_config("demo", demo_run[1][1:]), load_router(checkpoint), []

    class FailingNowAndThen(ChatClient):
        async def complete(self, request):
            if request.is_draft and len(action_positions(request.messages)) == 1:
                calls.append((request.level.name, None))
                raise Crash("the draft fails")
            reply = await super().complete(request)
            calls.append((request.level.name, reply.response))
            return reply

    async def replay(body):
        level, reply = calls.pop(0)
        assert body["reasoning_effort"] == level
        if reply is None:
            raise HTTPException(500)
        return reply

    log, rules, seen = tmp_path / "log.jsonl", load_suite(config).rules, set()
    with serving(upstream_app(replay)) as url, proxying(checkpoint, url, "--log", log) as proxy:
        for seed in range(4):
            backbone = FailingNowAndThen(config.backbone, Simulator())
            attempt = Attempt("task", "router", router.start(drafts=True), seed)
            episode, trajectory = asyncio.run(run_episode(attempt, HelpDesk(seed), backbone, rules))
            for at in action_positions(trajectory.messages):
                messages = trajectory.messages[:at]
                body = (
                    {"input": items_of(messages)} if api == "responses" else APIS[api].request(messages, [], 0, MODEL)
                )
                assert proxy.post(body | {"stream": stream}, PATHS[api]).status_code == 200

            lines = read_lines(log)[-len(episode.levels) :]
            drafts = [line["draft"] for line in lines]
            assert not calls and [line["level"] for line in lines] == episode.levels
            assert [line["usd"] for line in lines] == pytest.approx(episode.step_usd)
            assert sum(line["router_usd"] for line in lines) == pytest.approx(episode.ledger.router.usd)
            assert sum(line["wasted_usd"] for line in lines) == pytest.approx(episode.drafts.wasted_usd)
            assert drafts.count("kept") == episode.drafts.kept
            assert drafts.count("rejected") + drafts.count("failed") == episode.drafts.wasted
            seen.update(drafts)
    assert {"kept", "rejected", "failed"} <= seen


@pytest.fixture
def drafting(checkpoint, monkeypatch, tmp_path):
    """A proxy whose router always drafts at low, would otherwise take medium, and then judges as told."""
    decide = Session.decide

    async def tries_low(self, messages, cached):
        try_first = "low" if self._drafts == "possible" else None
        return replace(await decide(self, messages, cached), level="medium", try_first=try_first)

    async def says_its_effort(body):
        reply = await echo(body)
        reply["choices"][0]["message"]["content"] = f"made at {body['reasoning_effort']}"
        return reply

    @contextmanager
    def start(verdict, *options, answer=says_its_effort, before_verdict=lambda: None):
        async def judge(self, draft):
            before_verdict()
            return replace(self._latest, level=verdict, try_first=None)

        monkeypatch.setattr(Session, "decide", tries_low)
        monkeypatch.setattr(Session, "judge", judge)
        upstream, log = upstream_app(answer), tmp_path / "log.jsonl"
        with serving(upstream) as url, proxying(checkpoint, url, "--log", log, "--log-text", *options) as proxy:
            proxy.seen, proxy.log = upstream.state.seen, log
            yield proxy

    return start


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("verdict", "calls", "draft"), [("low", 1, "kept"), ("high", 2, "rejected")])
def test_the_caller_gets_one_reply_and_the_bill_has_both_calls(drafting, stream, verdict, calls, draft):
    with drafting(verdict) as proxy:
        if stream:
            with proxy.client.chat.completions.stream(model=MODEL, **ASK) as events:
                said, headers = events.get_final_completion(), events._response.headers
        else:
            reply = proxy.client.chat.completions.with_raw_response.create(model=MODEL, **ASK)
            said, headers = reply.parse(), reply.headers
        totals = proxy.health()["arms"]["routed"]
    [line] = read_lines(proxy.log)
    assert said.choices[0].message.content == f"made at {verdict}" and bool(said.usage) != stream
    assert [headers[f"x-effort-{x}"] for x in ("level", "calls", "draft")] == [verdict, str(calls), draft]
    assert (line["usd"], line["wasted_usd"]) == pytest.approx((calls * USD, (calls - 1) * USD))
    assert line["output_tokens"] == 100 * calls and totals["drafts"] == {draft: 1}
    assert ("made at low" in proxy.log.read_text()) == (draft == "kept")


@pytest.mark.parametrize(
    ("path", "more", "headers"),
    [
        ("responses", {"tools": [{"type": "web_search"}]}, {}),
        ("responses", {"tools": [{"type": "mcp", "server_label": "shop"}]}, {}),
        ("responses", {"background": True}, {}),
        ("chat", {"n": 2}, {}),
        ("chat", {"web_search_options": {}}, {}),
        ("chat", {}, {"idempotency_key": "once"}),
    ],
)
def test_a_call_with_effects_of_its_own_is_made_once(drafting, path, more, headers):
    with drafting("high") as proxy:
        reply = proxy.post((ASK if path == "chat" else {"input": "Hi"}) | more, PATHS[path], **headers)
    assert len(proxy.seen) == 1 and reply.headers["x-effort-level"] == "medium"
    assert "x-effort-draft" not in reply.headers


@pytest.mark.parametrize("share", [0, 1e-9])
def test_only_the_routed_arm_drafts(drafting, share):
    with drafting("low", "--share", share) as proxy:
        assert "made at high" in proxy.post(ASK).text and len(proxy.seen) == 1


@pytest.mark.parametrize("ending", ["length", "content_filter"])
def test_a_draft_that_is_not_whole_is_never_kept(drafting, ending):
    async def answer(body):
        reply = await echo(body)
        reply["choices"][0]["finish_reason"] = ending if body["reasoning_effort"] == "low" else "stop"
        return reply

    with drafting("low", answer=answer) as proxy:
        headers = proxy.post(ASK).headers
    assert [headers[f"x-effort-{x}"] for x in ("level", "draft")] == ["medium", "failed"]
    assert float(headers["x-effort-usd"]) == pytest.approx(2 * USD)


def test_a_draft_level_that_is_always_refused_is_given_up(drafting):
    async def answer(body):
        if body["reasoning_effort"] == "low":
            raise HTTPException(400)
        return await echo(body)

    with drafting("low", answer=answer) as proxy:
        assert [proxy.post(ASK).headers["x-effort-calls"] for _ in range(5)] == ["2", "2", "2", "1", "1"]
    assert [line["usd"] for line in read_lines(proxy.log)] == pytest.approx([USD] * 5)


def test_a_late_verdict_leaves_the_first_decision(drafting):
    with drafting("low", "--deadline", 2, before_verdict=lambda: time.sleep(2.2)) as proxy:
        headers = proxy.post(ASK).headers
    assert [headers[f"x-effort-{x}"] for x in ("level", "draft", "fallback")] == ["medium", "rejected", "late"]


def test_a_caller_who_leaves_before_the_verdict_is_still_billed_the_draft(drafting):
    left = threading.Event()
    with drafting("high", before_verdict=left.wait) as proxy:
        with pytest.raises(httpx2.ReadTimeout):
            proxy.http.post(PATHS["chat"], json=ASK | {"model": MODEL}, timeout=1.5)
        while proxy.health()["requests"]["in_flight"]:
            time.sleep(0.01)
        left.set()
    [line] = read_lines(proxy.log)
    assert (line["ending"], line["calls"], len(proxy.seen)) == ("disconnected", 1, 1)
    assert line["usd"] == line["wasted_usd"] == pytest.approx(USD)


def test_route_gives_a_level_to_those_who_make_no_draft_and_a_verdict_to_those_who_do(checkpoint, tmp_path):
    router, messages = load_router(checkpoint), [{"role": "user", "content": "This is customer C1. Cancel the lamp."}]
    draft = {"level": "low", "message": {"role": "assistant", "content": "No."}, "output_tokens": None}
    file = write_lines(tmp_path / "asks.jsonl", [{"messages": messages}, {"messages": messages, "draft": draft}])
    first, second = map(json.loads, cli("route", checkpoint, file).stdout.splitlines())
    plain = asyncio.run(router.start().decide(messages, ()))
    assert (first["level"], first["try_first"], plain.try_first) == (plain.level, "low", None)
    assert (second["level"], second["try_first"]) == (router.route(messages, draft=draft).level, None)
    assert second["scores"] != first["scores"]


def test_a_caller_that_makes_no_drafts_gets_the_point_that_is_proven_for_it(checkpoint):
    router, asks = load_router(checkpoint), [Ask(messages=ASK["messages"])]
    point = OperatingPoint(1e9, undrafted=OperatingPoint(level="high"))  # with drafts, it would go straight to low
    [(decision, why)] = router.decide_many(asks, point, why=True)
    assert (decision.level, decision.try_first, why.level, why.is_fixed) == ("high", "low", "high", True)
    sessions = router.start(point), router.start(point, drafts=True)
    assert [asyncio.run(each.decide(ASK["messages"], ())).level for each in sessions] == ["high", "low"]
