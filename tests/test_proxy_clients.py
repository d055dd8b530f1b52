"""The official clients, through the proxy, against providers that refuse what the real ones refuse."""

import asyncio
import json
import tarfile
from contextlib import contextmanager
from dataclasses import replace

import agents
import anthropic
import openai
import pytest
from backports import zstd
from conftest import ROOT, cli, read_lines
from providers import ANSWER, ANSWER_TOKENS, BETA, KEY, SIGNATURE, THINKING, providing
from proxy_stand_ins import proxying

from effort_router.routers.learned.session import Session
from effort_router.serving import relay

agents.set_tracing_disabled(True)

LUNA, CLAUDE = "gpt-6-luna", "claude-sonnet-5-6"
ASK = [{"role": "user", "content": "Cold in Oslo?"}]
FUNCTION = {"name": "weather", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
CLAUDES_TOOL = {"name": "weather", "input_schema": {"type": "object"}}
STREAMED = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/released/f8c7122.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "logs-run"


@pytest.fixture
def served(checkpoint, monkeypatch, tmp_path):
    """A proxy whose router chooses these levels in turn, and then the last. An output token costs $1."""
    decide = Session.decide

    @contextmanager
    def start(model, levels, *options, base="/v1", **behaviour):
        remaining = levels.split()

        async def scripted(self, messages, cached):
            decision = await decide(self, messages, cached)
            proxy.caches.append(list(cached))
            return replace(decision, level=remaining.pop(0) if len(remaining) > 1 else remaining[0])

        log = tmp_path / "log.jsonl"
        options = ["--model", model, "--price", "{input: 0, output: 1000000}", "--log", log, *options]
        with providing(**behaviour) as provider, proxying(checkpoint, provider.root + base, *options) as proxy:
            monkeypatch.setattr(Session, "decide", scripted)
            proxy.provider, proxy.caches, proxy.log, proxy.lines = provider, [], log, lambda: read_lines(log)
            proxy.openai = proxy.client.with_options(api_key=KEY)
            proxy.claude = anthropic.Anthropic(base_url=proxy.root, api_key=KEY, max_retries=0, http_client=proxy.http)
            yield proxy

    return start


def cost(effort):
    return THINKING[effort] + ANSWER_TOKENS


def chat(client, stream, **request):
    if not stream:
        return client.chat.completions.create(**request).choices[0].message
    with client.chat.completions.stream(**request) as events:
        return events.get_final_completion().choices[0].message


def respond(client, stream, **request):
    reply = client.responses.create(**request, stream=stream)
    return list(reply)[-1].response if stream else reply


def message(client, stream, **request):
    request = {"model": CLAUDE, "max_tokens": 2000, "thinking": {"type": "adaptive"}, **request}
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


def after(reply):
    """What an agent adds to a Messages conversation."""
    uses = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": "-3"} for use in uses]
    return [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results or "And Rome?"}]


@STREAMED
@pytest.mark.parametrize("base", ["", "/anthropic"])
def test_anthropics_client_runs_a_tool_loop_whose_log_can_be_imported(served, stream, base, tmp_path):
    with served(CLAUDE, "low high", "--log-text", base=base) as proxy:
        request = {
            "system": "Be brief.",
            "tools": [CLAUDES_TOOL],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }
        first = message(proxy.claude, stream, messages=ASK, **request)
        second = message(proxy.claude, stream, messages=ASK + after(first), **request)
    assert second.content[-1].text == ANSWER and proxy.provider.efforts == ["low", "high"]
    assert [(x["step"], x["usd"]) for x in proxy.lines()] == [(0, cost("low")), (1, cost("high"))]
    assert proxy.lines()[0]["input_tokens"] == 3 + first.usage.cache_creation_input_tokens
    assert proxy.lines()[0]["response"]["content"] == [block.to_dict(exclude_none=True) for block in first.content]
    cli("import", proxy.log, "--out", tmp_path / "out.jsonl")
    [episode] = read_lines(tmp_path / "out.jsonl")
    assert [x["role"] for x in episode["messages"]] == ["system", "user", "assistant", "tool", "assistant"]


def test_a_caller_who_asks_for_no_thinking_still_finds_its_text_first(served):
    with served(CLAUDE, "high") as proxy:
        assert proxy.claude.messages.create(model=CLAUDE, messages=ASK, max_tokens=999).content[0].text == ANSWER
    assert proxy.provider.seen[0]["output_config"] == {"effort": "high"} and proxy.lines()[0]["level"] == "high"


@pytest.mark.parametrize("address", [{}, {"azure_deployment": "mine"}])
@pytest.mark.parametrize("base", ["", "/openai/v1"])
def test_azures_client_is_routed_by_its_deployment(served, address, base):
    with served("mine", "high", base=base) as proxy:
        options = {"api_key": KEY, "api_version": "2026-10-01", "http_client": proxy.http}
        client = openai.AzureOpenAI(azure_endpoint=proxy.root, **options, **address)
        assert chat(client, True, model=LUNA if address else "mine", messages=ASK).content == ANSWER
        assert respond(client, False, model="mine", input="Hi").output_text == ANSWER
    assert proxy.provider.paths == ["openai/deployments/mine/chat/completions", "openai/responses"]
    assert proxy.provider.efforts == ["high"] * 2


def test_a_level_that_is_another_model_is_another_deployment(served):
    with served("auto", "low", *(f"--level={x}={x}-one" for x in ("low", "medium", "high")), base="") as proxy:
        client = openai.AzureOpenAI(azure_endpoint=proxy.root, api_key=KEY, api_version="1", http_client=proxy.http)
        chat(client, False, model="auto", messages=ASK)
    assert proxy.provider.paths == ["openai/deployments/low-one/chat/completions"]


def test_each_client_can_hold_the_proxys_key_and_reads_its_errors(served, monkeypatch):
    monkeypatch.setenv("EFFORT_ROUTER_API_KEY", "ours")
    monkeypatch.setenv("EFFORT_ROUTER_UPSTREAM_KEY", KEY)
    with served(CLAUDE, "low", base="") as proxy:
        assert message(proxy.claude.with_options(api_key="ours"), False, messages=ASK).content[-1].text == ANSWER
        azure = openai.AzureOpenAI(azure_endpoint=proxy.root, api_key="ours", api_version="1", http_client=proxy.http)
        assert chat(azure, False, model=LUNA, messages=ASK).content == ANSWER
        older = {"x_api_key": "ours", "anthropic_version": "2023-06-01"}
        assert proxy.post({"model": CLAUDE, "messages": ASK, "max_tokens": 99}, "/v1/messages", **older).is_success
        with pytest.raises(anthropic.AuthenticationError) as caught:
            message(proxy.claude, False, messages=ASK)
    assert caught.value.body["type"] == "error" and "the proxy's key" in caught.value.body["error"]["message"]


@STREAMED
@pytest.mark.parametrize("api", ["responses", "chat"])
def test_the_agents_sdk_finishes_its_task_and_every_call_has_a_cost(served, api, stream):
    @agents.function_tool
    def weather() -> str:
        return "-3"

    async def run(url):
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
            kind = agents.OpenAIResponsesModel if api == "responses" else agents.OpenAIChatCompletionsModel
            agent = agents.Agent("helper", instructions="Be brief.", tools=[weather], model=kind(LUNA, client))
            if not stream:
                return await agents.Runner.run(agent, "Cold in Oslo?")
            result = agents.Runner.run_streamed(agent, "Cold in Oslo?")
            [event async for event in result.stream_events()]
            return result

    with served(LUNA, "low high") as proxy:
        assert asyncio.run(run(proxy.url)).final_output == ANSWER
    efforts = ["low", "high"] if api == "responses" else ["none", "none"]  # Chat takes tools only at none
    assert proxy.provider.efforts == efforts and [x["usd"] for x in proxy.lines()] == list(map(cost, efforts))
    assert len({x["conversation"] for x in proxy.lines()}) == 1


@STREAMED
def test_geminis_signatures_cross_and_its_reasoning_is_billed(served, stream):
    with served("gemini-3-pro", "high", "--log-text") as proxy:
        request = {"model": "gemini-3-pro", "messages": ASK, "tools": [TOOL], "stream": stream}
        proxy.post(request, authorization=f"Bearer {KEY}")
    [line] = proxy.lines()
    assert line["response"]["choices"][0]["message"]["tool_calls"][0]["extra_content"] == SIGNATURE
    assert (line["usd"], line["reasoning_tokens"]) == (cost("high"), THINKING["high"])


@STREAMED
@pytest.mark.parametrize("clash", [{"tools": [TOOL]}, {"temperature": 0}])
def test_a_refused_change_is_taken_back_explained_once_and_soon_not_tried(served, stream, clash, capsys):
    request = {"model": LUNA, "messages": ASK, "stream": stream, **clash}
    with served(LUNA, "high") as proxy:
        replies = [proxy.post(request, authorization=f"Bearer {KEY}") for _ in range(5)]
        assert {(x.status_code, x.headers["x-effort-fallback"]) for x in replies} == {(200, "refused")}
        assert len(proxy.provider.refused) == proxy.health()["requests"]["resent"] == 3
        assert "x-effort-level" not in replies[0].headers and proxy.provider.efforts == ["none"] * 5
        chat(proxy.openai, stream, model=LUNA, messages=ASK)
        assert proxy.provider.efforts[-1] == "high"
    assert capsys.readouterr().err.count("only at effort none") == 1


def test_a_request_that_is_wrong_in_itself_gets_the_upstreams_error_and_blocks_no_other(served, capsys):
    with served(LUNA, "high") as proxy:
        for _ in range(3):
            with pytest.raises(openai.BadRequestError, match="must answer a call"):
                chat(
                    proxy.openai,
                    False,
                    model=LUNA,
                    messages=[*ASK, {"role": "tool", "tool_call_id": "x", "content": ""}],
                )
        chat(proxy.openai, False, model=LUNA, messages=ASK)
    assert proxy.provider.efforts == ["high"] and "sent again" not in capsys.readouterr().err


@STREAMED
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_limit_that_our_effort_uses_up_costs_a_second_call_and_not_the_answer(served, api, stream):
    with served(CLAUDE if api == "messages" else LUNA, "high") as proxy:
        if api == "chat":
            text = chat(proxy.openai, stream, model=LUNA, messages=ASK, max_completion_tokens=50).content
        elif api == "responses":
            request = {"input": "Hi", "max_output_tokens": 50, "reasoning": {"effort": "none"}}
            text = respond(proxy.openai, stream, model=LUNA, **request).output_text
        else:
            text = (
                message(proxy.claude, stream, messages=ASK, max_tokens=50, output_config={"effort": "low"})
                .content[-1]
                .text
            )
    [line] = proxy.lines()
    own = "low" if api == "messages" else "none"
    assert text == ANSWER and proxy.provider.efforts == ["high", own]
    assert (line["fallback"], line["usd"], line["wasted_usd"], line["cut_off"]) == (
        "cut_off",
        50 + cost(own),
        50,
        False,
    )


def test_a_stream_is_held_back_only_for_so_long_and_a_cut_off_reply_is_mentioned(served, monkeypatch, capsys):
    async def slow(self):
        await asyncio.sleep(0.01)
        await receive(self)

    receive = relay.Events._receive
    monkeypatch.setattr(relay, "HOLD_SECONDS", 0.001)
    monkeypatch.setattr(relay.Events, "_receive", slow)
    with served(CLAUDE, "high") as proxy:
        assert message(proxy.claude, True, messages=ASK, max_tokens=50).stop_reason == "max_tokens"
        assert proxy.health()["requests"]["cut_off"] == 1
    assert "cut off at its token limit" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("taken", [True, False])
def test_a_stream_has_a_cost_and_the_caller_sees_usage_only_if_it_asked(served, taken, share):
    with served(LUNA, "low", "--share", share, stream_options=taken) as proxy:
        for _ in range(2):
            chunks = list(proxy.openai.chat.completions.create(model=LUNA, messages=ASK, stream=True))
            assert [len(chunk.choices) for chunk in chunks] == [1, 1, 1]
        effort = "low" if share else "none"
        assert proxy.provider.efforts == [effort] * 2 and len(proxy.provider.refused) == (not taken)
        if taken:
            usage = {"stream": True, "stream_options": {"include_usage": True}}
            assert list(proxy.openai.chat.completions.create(model=LUNA, messages=ASK, **usage))[-1].usage
    # A shadow's line waits for its decision, so the log is whole only once the proxy has stopped.
    assert [x["usd"] for x in proxy.lines()] == ([cost(effort)] * 3 if taken else [None] * 2)


def test_zstd_bodies_and_dated_names_are_routed_and_other_models_are_mentioned(served, capsys):
    headers = {"content-encoding": "zstd", "authorization": f"Bearer {KEY}"}
    with served(LUNA, "high") as proxy:
        for model in (f"{LUNA}-2026-09-22", f"{LUNA}-mini\x1b[2J", f"{LUNA}-mini\x1b[2J"):
            content = zstd.compress(json.dumps({"model": model, "input": "Hi"}).encode())
            assert proxy.http.post("/v1/responses", content=content, headers=headers).json()["model"] == model
        assert proxy.provider.efforts == ["high", "medium", "medium"]
        assert list(proxy.health()["other_models"].values()) == [2]
    said = capsys.readouterr().err
    assert said.count("pass through unrouted") == 1 and "\x1b" not in said


@pytest.mark.parametrize("chained", [False, True])
def test_updates_change_the_effort_of_responses_and_keep_the_cache(served, chained):
    levels, items, previous = ["low", "high", "high", "medium", "low"], list(ASK), None
    with served(LUNA, " ".join(levels), "--effort-updates") as proxy:
        for _ in levels:
            tools = [{"type": "function", **FUNCTION}]
            reply = respond(proxy.openai, False, model=LUNA, input=items, tools=tools, previous_response_id=previous)
            last = reply.output[-1]
            given = ASK
            if last.type == "function_call":
                given = [{"type": "function_call_output", "call_id": last.call_id, "output": "-3"}]
            items, previous = (given, reply.id) if chained else ([*items, *reply.output, *given], None)
    assert proxy.provider.efforts == [x["level"] for x in proxy.lines()] == levels
    assert proxy.provider.cached[1:] == [x["input_tokens"] for x in proxy.lines()[:-1]]
    assert all(len(set(cached)) == 1 for cached in proxy.caches)  # so no switch is charged for


def test_in_messages_an_update_waits_for_the_user_and_the_log_says_so(served):
    messages = list(ASK)
    with served(CLAUDE, "low high high low", "--effort-updates") as proxy:
        for _ in range(4):
            headers = {"anthropic-beta": "theirs"}
            messages += after(
                message(proxy.claude, False, messages=messages, tools=[CLAUDES_TOOL], extra_headers=headers)
            )
    assert proxy.provider.efforts == [x["level"] for x in proxy.lines()] == ["low", "low", "high", "high"]
    assert [x["fallback"] for x in proxy.lines()] == [None, "tool_loop"] * 2 and all(proxy.provider.cached[1:])


def test_a_stored_update_of_ours_is_undone_when_it_uses_up_the_limit(served):
    previous, request = None, {"model": LUNA, "input": "Hi", "reasoning": {"effort": "low"}}
    with served(LUNA, "low high", "--effort-updates") as proxy:
        for limit in (None, None, 50, None):
            reply = respond(proxy.openai, False, **request, previous_response_id=previous, max_output_tokens=limit)
            assert reply.output_text == ANSWER
            previous = reply.id
    assert proxy.provider.efforts == ["low", "high", "high", "low", "high"]
    assert [x["level"] for x in proxy.lines()] == ["low", "high", "low", "high"]


def test_a_refused_update_is_taken_back(served):
    with served(LUNA, "low high", "--effort-updates", updates="refuse") as proxy:
        first = respond(proxy.openai, False, model=LUNA, input=ASK)
        assert respond(proxy.openai, False, model=LUNA, input=[*ASK, *first.output, *ASK]).output_text == ANSWER
    assert proxy.provider.efforts == ["low", "medium"] and proxy.lines()[1]["fallback"] == "refused"


def test_a_callers_own_update_is_left_alone_and_reported_as_it_applies(served):
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    request = {"model": LUNA, "reasoning": {"effort": "medium"}}
    with served(LUNA, "low") as proxy:
        first = respond(proxy.openai, False, input=[update, *ASK], **request)
        respond(proxy.openai, False, input="More", previous_response_id=first.id, **request)
    assert proxy.provider.efforts == [x["level"] for x in proxy.lines()] == ["high", "high"]
    proxy.log.unlink()

    update = {"role": "system", "content": [], "output_config": {"effort": "high"}}
    request = {"tools": [CLAUDES_TOOL], "output_config": {"effort": "medium"}}
    request["extra_headers"] = {"anthropic-beta": BETA}
    with served(CLAUDE, "low") as proxy:
        messages = [*ASK, *after(message(proxy.claude, False, messages=ASK, **request)), update]
        messages += after(message(proxy.claude, False, messages=messages, **request))
        message(proxy.claude, False, messages=messages, **request)
    assert proxy.provider.efforts == [x["level"] for x in proxy.lines()] == ["low", "medium", "high"]
    assert [x["fallback"] for x in proxy.lines()] == [None, "own_update", "own_update"]
