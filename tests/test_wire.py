"""Logs of each API are replayed as they were sent, on providers that refuse anything else."""

import asyncio
import json

import httpx2
import pytest
from conftest import cli, read_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st
from providers import BETA, KEY, SIGNATURE, THINKING, providing

from effort_router.core.config.models import BackboneConfig
from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts
from effort_router.core.llm.client import ChatClient, Request, request_body
from effort_router.core.messages import Conversation, action_positions, calls_of, text_of
from effort_router.core.wire import APIS, parse_reply
from effort_router.core.wire.levels import find_level, same_model
from effort_router.core.wire.obstacles import unreplayable
from effort_router.core.wire.usage import counts_of, reported_usd
from effort_router.envs.data.logs.chat import clean_messages, clean_tools
from effort_router.envs.data.logs.formats import recognise

ASK = {"role": "user", "content": "Paint the shed."}
SCHEMA = {"type": "object", "properties": {"colour": {"type": ["string", "null"], "default": None}}}
FUNCTION = {"name": "paint", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
FLAT = {"type": "function", "strict": False, **FUNCTION}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
GRAMMAR = {"syntax": "regex", "definition": ".+"}
CALL = {"id": "c", "type": "function", "function": {"name": "paint", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "wet"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def responses(tool, call, result, **more):
    said = {"role": "assistant", "content": "One moment.", "phase": "commentary"}
    return {
        "tools": [tool],
        "input": [ASK, THOUGHT, said, {"call_id": "c", **call}, {"call_id": "c", **result}],
        **more,
    }


def messages(tool, result, **more):
    turn = [
        {"type": "thinking", "thinking": "Red.", "signature": "signed"},
        {"type": "tool_use", "id": "c", "name": tool["name"], "input": {"colour": "red"}},
        {"type": "text", "text": "Painting."},
    ]
    history = [
        {"role": "user", "content": [IMAGE, {"type": "text", "text": "Paint this."}]},
        {"role": "assistant", "content": turn},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", **result}]},
    ]
    return {"system": "Be brief.", "tools": [tool], "messages": history, **more}


def chat(call, tool=TOOL, said=(), **more):
    turn = {"role": "assistant", "content": None, "tool_calls": [call], **dict(said)}
    return {"tools": [tool], "messages": [ASK, turn, RESULT], **more}


SENT = {
    "responses phase and format": responses(
        FLAT,
        {"type": "function_call", "name": "paint", "arguments": "{}"},
        {"type": "function_call_output", "output": "wet"},
        tool_choice={"type": "function", "name": "paint"},
        text={"format": {"type": "json_schema", "name": "job", "schema": SCHEMA, "strict": True}},
    ),
    "responses custom": responses(
        {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}},
        {"type": "custom_tool_call", "name": "patch", "input": "a\n  b"},
        {"type": "custom_tool_call_output", "output": "ok"},
        parallel_tool_calls=False,
    ),
    "responses namespace": responses(
        {"type": "namespace", "name": "shed", "description": "The shed.", "tools": [FLAT]},
        {"type": "function_call", "name": "paint", "namespace": "shed", "arguments": "{}"},
        {"type": "function_call_output", "output": "wet"},
    ),
    "responses shell": responses(
        {"type": "shell"},
        {"type": "shell_call", "action": {"commands": ["pwd"]}},
        {"type": "shell_call_output", "output": [{"stdout": "/", "stderr": "", "outcome": {"type": "timeout"}}]},
    ),
    "messages function": messages(
        {"name": "paint", "input_schema": SCHEMA},
        {"content": "no paint", "is_error": True},
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    ),
    "messages built-in": messages({"type": "bash_20250124", "name": "bash"}, {"content": [IMAGE]}),
    "chat gemini": chat(CALL | {"extra_content": SIGNATURE}, tool_choice="required"),
    "chat deepseek": chat(CALL, said={"reasoning_content": "Red."}, response_format={"type": "json_object"}),
    "chat custom": chat(
        {"id": "c", "type": "custom", "custom": {"name": "patch", "input": "a\n  b"}},
        {"type": "custom", "custom": {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}},
    ),
}


@pytest.fixture(scope="module")
def provider():
    with providing() as provider:
        yield provider


def backbone(api, model="m", **more):
    return BackboneConfig(model=model, api=api, base_url="http://127.0.0.1/v1", price={"input": 1, "output": 1}, **more)


def read(record):
    [logged] = recognise(json.loads(json.dumps(record)))
    logged.messages, logged.tools = clean_messages(logged.messages), clean_tools(logged.tools)
    return logged


def complete(provider, endpoint, request):
    async def post(body):
        api = endpoint.speaks
        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            reply = await client.post(
                provider.url + api.path, json=body, headers=api.key_headers(KEY) | api.headers(body)
            )
        assert reply.status_code == 200, reply.text
        return reply.json()

    return asyncio.run(ChatClient(endpoint, post).complete(request))


@pytest.mark.parametrize("case", SENT)
def test_a_step_is_replayed_as_it_was_sent(provider, case):
    api, model = case.split()[:2]
    logged, endpoint = read({"request": SENT[case]}), backbone(api, model)
    assert logged.api == api and unreplayable(logged.messages, logged.tools, logged.params, endpoint) is None
    Conversation(messages=logged.messages)
    assert clean_messages(logged.messages) == logged.messages and clean_tools(logged.tools) == logged.tools

    reply = complete(provider, endpoint, Request(logged.messages, 0, endpoint.levels[2], logged.tools, logged.params))
    assert {key: provider.seen[-1][key] for key in SENT[case]} == SENT[case]
    assert (text_of(reply.message), reply.counts.output) == ("Done.", THINKING["high"] + 5)

    [at] = action_positions(logged.messages)
    again = complete(provider, endpoint, Request(logged.messages[:at], 0, endpoint.levels[0], logged.tools))
    assert calls_of(again.message)[0][0] == calls_of(logged.messages[at])[0][0]


@pytest.mark.parametrize("case", ["responses shell", "messages function"])
def test_labelling_replays_a_log_on_its_own_api_and_pays_nothing_on_one_that_cannot(tmp_path, monkeypatch, case):
    def label(api, code):
        settings = {"model": "gpt-6-luna", "api": api, "base_url": provider.url, "api_key_env": "PROVIDER_KEY"}
        arguments = ["logs", f"env.path={log}", f"run_dir={tmp_path / api}", "budget_usd=5", "label.samples=1"]
        arguments += [f"backbone.{key}={value}" for key, value in settings.items()]
        collected = cli("collect", *arguments, code=code)
        return collected if code else cli("label", *arguments, "pilot.stop=false")

    monkeypatch.setenv("PROVIDER_KEY", KEY)
    texts = [json.dumps(SENT[case]).replace("Paint th", f"Job {number}, today: paint th") for number in range(12)]
    log = write_lines(tmp_path / "log.jsonl", [{"request": json.loads(text)} for text in texts])
    with providing() as provider:
        if case == "responses shell":
            assert "backbone.api=responses" in label("chat", 1).stderr and not provider.seen
        label(api := case.split()[0], 0)
    assert not provider.refused and len(read_lines(tmp_path / api / "steps.jsonl")) == 12
    assert all(body["tools"] == SENT[case]["tools"] for body in provider.seen if "Job" in str(body))


@pytest.mark.parametrize(
    ("case", "api", "advice"),
    [
        ("responses shell", "chat", "backbone.api=responses"),
        ("responses namespace", "messages", "backbone.api=responses"),
        ("chat custom", "messages", "backbone.api=responses"),
        ("messages built-in", "responses", "backbone.api=messages"),
        ("chat deepseek", "messages", "JSON with no schema"),
    ],
)
def test_what_another_api_cannot_carry_is_named(case, api, advice):
    logged = read({"request": SENT[case]})
    assert advice in unreplayable(logged.messages, logged.tools, logged.params, backbone(api))


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (
            {"tools": [{"type": "mcp", "server_url": "https://a.example/SECRET", "authorization": "SECRET"}]},
            "really act",
        ),
        ({"input": [{"type": "item_reference", "id": "msg_1"}, ASK]}, "stored on the server"),
        ({"prompt": {"id": "pmpt_1"}}, "stored on the server"),
    ],
)
def test_what_no_api_can_replay_is_named_and_keeps_no_key(request_, reason):
    logged = read({"request": {"input": [ASK], **request_}})
    assert reason in unreplayable(logged.messages, logged.tools, logged.params, backbone("responses"))
    assert "SECRET" not in str(logged)


@pytest.mark.parametrize("case", ["messages function", "responses phase and format"])
def test_function_calls_of_any_api_are_replayed_in_chat(provider, case):
    logged, endpoint = read({"request": SENT[case]}), backbone("chat")
    reply = complete(provider, endpoint, Request(logged.messages, 0, endpoint.levels[0], logged.tools, logged.params))
    assert text_of(reply.message) == "Done."


def test_a_logged_update_gives_the_requests_level_and_is_not_replayed(provider):
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    logged = read({"request": {"model": "m-2026-09-22", "reasoning": {"effort": "low"}, "input": [update, ASK]}})
    endpoint = backbone("responses")
    assert find_level(logged.asked, endpoint.levels, "m") == 2 and "own effort" in logged.unroutable
    complete(provider, endpoint, Request(logged.messages, 0, endpoint.levels[1]))
    assert provider.efforts[-1] == "medium"
    assert not same_model("m-2026-09-22", "m-2026-10-01") and not same_model("m", "m-mini")


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_the_client_changes_effort_by_updates_and_keeps_the_cache(provider, api):
    endpoint, history, chosen = backbone(api, effort_updates=True), [], []
    for level in (0, 2, 2, 1):
        history.append({"role": "user", "content": f"Step {len(history)} in {api}"})
        reply = complete(provider, endpoint, Request(list(history), 0, endpoint.levels[level], earlier=list(chosen)))
        assert provider.efforts[-1] == endpoint.levels[level].name and bool(reply.counts.cached) == bool(chosen)
        history.append(reply.message)
        chosen.append(endpoint.levels[level])
    if api == "messages":
        assert APIS[api].headers(provider.seen[-1])["anthropic-beta"] == BETA
        with pytest.raises(UserError, match="inside a tool loop"):
            request_body(endpoint, Request(history, 0, endpoint.levels[0], [TOOL], earlier=chosen))


@pytest.mark.parametrize(
    ("api", "updates", "on", "finding", "code"),
    [
        ("responses", "work", False, "set backbone.effort_updates=true", 0),
        ("responses", "work", True, "an update changes the effort and keeps the cache", 0),
        ("responses", "refuse", False, "is refused", 0),
        ("responses", "ignore", True, "is ignored", 1),
        ("responses", "lose the cache", True, "reports no cached prompt", 1),
        ("messages", "work", True, "inside a tool loop", 1),
    ],
)
def test_doctor_finds_out_whether_updates_work(tmp_path, monkeypatch, api, updates, on, finding, code):
    monkeypatch.setenv("PROVIDER_KEY", KEY)
    with providing(updates=updates) as provider:
        settings = {"model": "gpt-6-luna", "api": api, "base_url": provider.url, "api_key_env": "PROVIDER_KEY"}
        arguments = [f"backbone.{key}={value}" for key, value in (settings | {"effort_updates": on}).items()]
        result = cli("doctor", "demo", *arguments, "budget_usd=5", f"run_dir={tmp_path}", code=code)
    assert finding in " ".join(result.output.split()) and "it calls tools" in result.output


def chat_reply(finish):
    return {"choices": [{"message": {"role": "assistant", "content": "Hal"}, "finish_reason": finish}]}


@pytest.mark.parametrize(
    ("response", "lost"),
    [
        (chat_reply(None), False),
        (chat_reply("length"), False),
        (chat_reply("content_filter"), True),
        ({"type": "message", "content": [{"type": "text", "text": "Hal"}], "stop_reason": None}, False),
        ({"type": "message", "content": [{"type": "text", "text": "Hal"}], "stop_reason": "refusal"}, True),
    ],
)
def test_a_reply_that_did_not_finish_is_no_reference(response, lost):
    logged = read({"request": {"messages": [ASK], "stream": True}, "response": response})
    assert logged.messages == [ASK] and not logged.answered and bool(parse_reply(response).lost) == lost


def test_thinking_parts_are_never_text():
    parts = [
        {"type": "reasoning", "text": "41?"},
        {"type": "thinking", "thinking": "41?"},
        {"type": "text", "text": "42"},
    ]
    assert text_of({"content": parts}) == "42"


def test_a_log_says_what_was_steered_what_could_not_be_and_why_it_ended():
    line = {"request": {"model": "gpt-6-luna", "messages": [ASK]}, "arm": "routed", "decided": "low", "level": "low"}
    assert read(line).steered and not read(line).unroutable
    assert not read(line | {"arm": "shadow"}).steered and not read(line | {"fallback": "refused"}).steered
    assert "only at effort none" in read({"model": "gpt-6-luna", "messages": [ASK], "tools": [TOOL]}).unroutable
    simulation = {"task_id": 1, "messages": [ASK], "termination_reason": "max_steps"}
    assert read({"simulations": [simulation]}).ending == "max_steps"


CHAT_WORDS = {"prompt_tokens": 100, "completion_tokens": 10}


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (CHAT_WORDS | {"total_tokens": 150}, Counts(100, None, 50, 40)),
        (
            CHAT_WORDS | {"total_tokens": 115, "completion_tokens_details": {"reasoning_tokens": 5}},
            Counts(100, None, 15, 5),
        ),
        (
            CHAT_WORDS | {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 5}},
            Counts(100, None, 10, 5),
        ),
        (CHAT_WORDS | {"reasoning_tokens": 30}, Counts(100, None, 40, 30)),
        (CHAT_WORDS | {"prompt_cache_hit_tokens": 64, "prompt_tokens_details": None}, Counts(100, 64, 10)),
        (
            CHAT_WORDS | {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 9},
            Counts(100, 60, 10, written=9),
        ),
        (
            {"input_tokens": 31, "output_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 9},
            Counts(100, 60, 10, written=9),
        ),
        ({"input_tokens": 100, "input_tokens_details": {"cache_write_tokens": 9}}, Counts(100, written=9)),
        ({"prompt_tokens": "many", "completion_tokens": -1}, Counts()),
        ("none", Counts()),
    ],
)
def test_every_layout_of_usage(usage, counts):
    assert counts_of({"usage": usage}) == counts


def test_a_reported_cost_may_be_a_number_an_object_or_ticks():
    usages = [{"cost": 0.5}, {"cost": {"total_cost": 0.5}}, {"cost_in_usd_ticks": 5e9}, {"cost": {"other": 1}}]
    assert [reported_usd({"usage": usage}) for usage in usages] == [0.5, 0.5, 0.5, None]


@given(st.integers(1, 200), st.sampled_from(["\n", "\r\n"]), st.sampled_from([[], [{"index": 0, "delta": {}}]]))
def test_only_the_usage_event_is_taken_out_of_a_stream_wherever_it_is_cut(size, newline, choices):
    said = {"id": "1", "choices": [{"index": 0, "delta": {"content": '"prompt_tokens"'}, "finish_reason": "stop"}]}
    lines = [": ping", f"data: {json.dumps(said)}", f"data: {json.dumps({'choices': choices, 'usage': CHAT_WORDS})}"]
    events = [(line + 2 * newline).encode() for line in lines] + [b"data: [DONE]"]
    content, stream = b"".join(events), APIS["chat"].stream(keep_text=False)
    passed = [stream.feed(content[start : start + size]) for start in range(0, len(content), size)] + [stream.end()]
    assert b"".join(passed) == content.replace(events[2], b"") and stream.whole["usage"] == CHAT_WORDS
