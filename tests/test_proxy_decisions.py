"""Which level the proxy chooses, for which conversation, and how it sets it."""

import asyncio
import json
import shutil
from collections import Counter
from dataclasses import replace

import aiohttp
import pytest
from conftest import cli, read_lines, serving, write_lines
from hypothesis import given
from hypothesis import strategies as st
from proxy_stand_ins import MODEL, chat_events, echo, items_of, proxying, upstream_app

from effort_router.core.config.models import Level
from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import UserError
from effort_router.core.llm.client import ChatClient
from effort_router.core.llm.prices import PRICES
from effort_router.core.messages import action_positions
from effort_router.core.wire import APIS
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.builtin.simulator import Simulator
from effort_router.envs.loading import load_suite
from effort_router.routers import load_router
from effort_router.routers.learned.session import Session
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.serving.conversations import Conversations, NoHistory
from effort_router.serving.levels import Levels, resolve_levels


@pytest.fixture(scope="module")
def routing(demo_run):
    return find_checkpoint(demo_run[0])[1]


@pytest.fixture
def decisions(monkeypatch):
    """All that any session is told and answers, by the conversation so far."""
    seen, decide = [], Session.decide

    async def spy(self, messages, cached):
        decision = await decide(self, messages, cached)
        seen.append((list(cached), decision))
        return decision

    monkeypatch.setattr(Session, "decide", spy)
    return seen


@pytest.mark.parametrize("form", ["chat", "chat stream", "items", "previous id", "previous id stream"])
def test_the_proxy_decides_as_evaluation_does(demo_run, routing, decisions, form):
    """Every request is sent twice, as by a retry or by a second trial of the same task."""
    weight = routing.cost_weights[len(routing.cost_weights) // 2]
    config, router = load_config("demo", demo_run[1][1:]), load_router(demo_run[0])
    rules, backbone = load_suite(config).rules, ChatClient(config.backbone, Simulator())
    replies = {}

    async def replay(body):
        return replies[len(action_positions(body["messages"]))]

    class Recording:
        async def complete(self, request):
            reply = await backbone.complete(request)
            replies[len(action_positions(request.messages))] = reply.response
            return reply

    with serving(upstream_app(replay)) as url, proxying(demo_run[0], url, "--cost-weight", weight) as proxy:
        for seed in range(3):
            decisions.clear()
            attempt = Attempt("task", "router", router.start(routing.point_named(None, weight)), seed)
            episode, trajectory = asyncio.run(run_episode(attempt, HelpDesk(seed), Recording(), rules))
            evaluated = decisions[:]
            decisions.clear()

            levels, previous, start = [], None, 0
            for at in action_positions(trajectory.messages):
                body = {"stream": "stream" in form, "stream_options": {"include_usage": True}}
                if "chat" in form:
                    body |= {"messages": trajectory.messages[:at]}
                else:
                    body |= {"input": items_of(trajectory.messages[start:at]), "previous_response_id": previous}
                for _ in range(2):
                    reply = proxy.post(body, "/v1/chat/completions" if "chat" in form else "/v1/responses")
                levels.append(reply.headers["x-effort-level"])
                if "previous" in form:
                    previous, start = "resp_" + reply.text.partition('"resp_')[2].partition('"')[0], at + 1

            assert levels == episode.levels and len(levels) > 2
            for served in (decisions[::2], decisions[1::2]):
                for (cached, decision), (expected_cached, expected) in zip(served, evaluated, strict=True):
                    assert cached == expected_cached and decision.usage.usd == expected.usage.usd
                    assert decision.scores == pytest.approx(expected.scores, abs=1e-3)


@pytest.mark.parametrize("point", ["safe", "likely", "thrifty"])
def test_serve_and_route_take_a_point_by_its_name(demo_run, tmp_path, point):
    levels = {"safe": "high", "likely": "medium", "thrifty": "low"}
    folder = shutil.copytree(demo_run[0] / "router", tmp_path / "router")
    saved = json.loads((folder / "routing.json").read_text())
    saved["points"] = {name: {"level": level} for name, level in levels.items()}
    (folder / "routing.json").write_text(json.dumps(saved))
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    with serving(upstream_app()) as url, proxying(folder, url, "--point", point) as proxy:
        assert proxy.post(body).headers["x-effort-level"] == levels[point]
    routed = cli("route", folder, write_lines(tmp_path / "asks.jsonl", [body]), "--point", point)
    assert json.loads(routed.stdout)["level"] == levels[point]


def talk(proxy, conversations, steps, stream=False):
    """Each conversation's reply headers, step by step. All run at once, and every reply must be its own."""

    async def one(client, opening):
        messages, headers = [{"role": "user", "content": opening}], []
        for step in range(steps):
            body = {"model": MODEL, "messages": messages, "stream": stream}
            async with client.post(f"{proxy.url}/chat/completions", json=body) as reply:
                said = (await reply.json())["choices"][0]["message"]
            assert said["content"] == f"Über {messages[-1]['content']}"
            headers.append(reply.headers)
            messages += [said, {"role": "tool", "tool_call_id": "call_1", "content": f"{opening} step {step}"}]
        return headers

    async def everyone():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            return await asyncio.gather(*(one(client, opening) for opening in conversations))

    return asyncio.run(everyone())


def test_200_conversations_at_once_are_decided_as_each_would_be_alone(demo_run, routing):
    weight = routing.cost_weights[len(routing.cost_weights) // 2]
    openings = [f"This is customer C{index % 150}. {'Cancel the lamp. ' * (index % 3)}" for index in range(200)]
    with serving(upstream_app()) as url:
        with proxying(demo_run[0], url, "--cost-weight", weight) as proxy:
            together, health = talk(proxy, openings, 3), proxy.health()
        with proxying(demo_run[0], url, "--cost-weight", weight) as proxy:
            alone = [talk(proxy, [opening], 3)[0] for opening in openings[::10]]
    assert health["requests"]["answered"] == 600 and not any(health["fallbacks"].values())
    for crowd, single in zip(together[::10], alone, strict=True):
        for got, expected in zip(crowd, single, strict=True):
            assert got["x-effort-level"] == expected["x-effort-level"]
            scores = json.loads(expected["x-effort-scores"])
            assert json.loads(got["x-effort-scores"]) == pytest.approx(scores, abs=3e-4)


def test_a_conversation_stays_in_its_arm_even_when_it_is_forgotten(demo_run, tmp_path):
    app, log = upstream_app(), tmp_path / "log.jsonl"
    options = ["--share", 0.3, "--memory-mb", 0.05, "--cost-weight", 1e9, "--log", log]
    with serving(app) as url, proxying(demo_run[0], url, *options) as proxy:
        talks = talk(proxy, [f"Question {index}" for index in range(100)], 3)
        health = proxy.health()

        def arm(system, **more):
            messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
            return proxy.post({"messages": messages}, **more).headers["x-effort-arm"]

        assert len({arm(f"It is {hour} o'clock") for hour in range(12)}) == 1
        assert len({arm("", x_effort_conversation=str(index)) for index in range(12)}) == 2
    arms = Counter(frozenset(headers["x-effort-arm"] for headers in each) for each in talks)
    routed = arms[frozenset(["routed"])]
    assert 18 <= routed <= 42 and arms[frozenset(["control"])] == 100 - routed
    assert health["arms"]["routed"]["conversations"] == routed and 0 < health["memory_mb"] <= 0.05
    efforts = Counter(json.loads(request.state.content).get("reasoning_effort") for request in app.state.seen[:300])
    assert efforts == {"low": 3 * routed, None: 3 * (100 - routed)}
    assert all(line["usd"] and not line["router_usd"] for line in read_lines(log) if line["arm"] == "control")


def test_share_0_decides_without_applying(demo_run, tmp_path):
    options = ["--share", 0, "--cost-weight", 1e9, "--log", log := tmp_path / "log.jsonl"]
    with serving(upstream_app()) as url, proxying(demo_run[0], url, *options) as proxy:
        body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "high"}
        reply = proxy.post(body, x_act="mirror")
        assert reply.content == json.dumps(body).encode()
        unseen = {"model": MODEL, "input": "Hi", "previous_response_id": "resp_unseen"}
        assert proxy.post(unseen, "/v1/responses", x_act="mirror").json() == unseen
    [line] = [line for line in read_lines(log) if line["api"] == "chat"]
    assert [line[name] for name in ("arm", "level", "decided")] == ["shadow", "high", "low"]


def test_a_history_is_whole_or_it_is_not_used():
    def answer(memory, previous, name, text="Hi", **more):
        request = {"input": text, "previous_response_id": previous, **more}
        memory.remember_response(
            APIS["responses"], request, {"id": name, "output": items_of([{"role": "assistant", "content": name}])}
        )

    def history(memory, previous):
        return memory.recognise(APIS["responses"], {"input": "Next", "previous_response_id": previous}, None).messages

    memory = Conversations(100_000)
    answer(memory, None, "a")
    answer(memory, "a", "b")
    answer(memory, "a", "c")
    assert len(history(memory, "b")) == len(history(memory, "c")) == 5 and history(memory, "b") != history(memory, "c")
    answer(memory, "c", "c")
    answer(memory, "b", "too long", "x" * 100_000)
    answer(memory, "too long", "after")
    answer(memory, "b", "not stored", store=False)
    for previous in ("c", "too long", "after", "not stored"):
        with pytest.raises(NoHistory):
            history(memory, previous)


@given(st.text(min_size=1, alphabet=st.characters(codec="utf-8")), st.integers(1, 300))
def test_a_stream_is_put_together_wherever_it_is_cut(text, size):
    reply = asyncio.run(echo({"messages": [{"role": "user", "content": text}]}))
    content, stream = "".join(chat_events(reply, usage=True)).encode(), APIS["chat"].stream(keep_text=True)
    for start in range(0, len(content), size):
        assert stream.whole is None
        stream.feed(content[start : start + size])
    assert stream.whole == reply


def recorded(routing, *names):
    specs = [Level(name=name) for name in names]
    return replace(routing, levels=list(names), level_specs=specs, level_prices=routing.level_prices[: len(names)])


def test_a_router_from_recorded_runs_sets_efforts_or_asks_what_its_levels_are(routing):
    levels = resolve_levels(recorded(routing, "low", "high"), "o3-mini", [], None)
    assert [(x.params["reasoning_effort"], x.price) for x in levels] == [
        (x, PRICES["o3-mini"]) for x in ("low", "high")
    ]

    two_models = recorded(routing, "weak", "strong")
    with pytest.raises(UserError, match="--level 'strong=MODEL'"):
        resolve_levels(two_models, "auto", ["weak=gpt-5-mini"], None)
    options = ["weak=gpt-5-mini", "strong={model: big, params: {reasoning_effort: high}}"]
    weak, strong = resolve_levels(two_models, "auto", options, None)
    assert (weak.price, strong.price) == (PRICES["gpt-5-mini"], None)
    levels = Levels([weak, strong], "auto", 1, APIS["chat"])
    asked = {"model": "auto", "reasoning_effort": "low"}
    assert levels.at(0, asked) == {"model": "gpt-5-mini"}
    assert levels.at(1, asked) == levels.fallback({"model": "auto"}) == {"model": "big", "reasoning_effort": "high"}
    assert levels.fallback(asked) == {"model": "big", "reasoning_effort": "low"}
    assert Levels([weak, strong], weak.model, 1, APIS["chat"]).fallback({"model": weak.model}) == {"model": weak.model}


def test_a_level_keeps_the_callers_other_settings_and_outranks_their_effort():
    off = Level(name="off", params={"chat_template_kwargs": {"enable_thinking": False}})
    on = Level(name="on", params={"thinking_token_budget": 512, "max_completion_tokens": 900})
    body = {"model": "m", "chat_template_kwargs": {"style": 1}, "thinking_token_budget": 9}
    before = json.dumps(body)
    assert Levels([off, on], "m", 1, APIS["chat"]).at(0, body) == {
        "model": "m",
        "chat_template_kwargs": {"style": 1, "enable_thinking": False},
    }
    assert (
        Levels([off, on], "m", 1, APIS["responses"]).at(1, body)["max_output_tokens"] == 900
        and json.dumps(body) == before
    )

    responses = Levels([off, on], "m", 1, APIS["responses"])
    assert [responses.find(responses.at(index, body)) for index in (0, 1)] == [0, 1]

    efforts = Levels([Level(name=x, params={"reasoning_effort": x}) for x in ("low", "high")], "m", 1, APIS["chat"])
    assert efforts.at(0, {"model": "m", "reasoning": {"effort": "high"}})["reasoning"] == {"effort": "low"}
