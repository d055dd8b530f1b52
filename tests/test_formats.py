"""The logs of other tools."""

import base64
import json
import re

import pytest
from backports.zstd import zipfile
from conftest import cli, write_lines
from test_conversations import CASES, config_of, dialogue
from test_logs import FUNCTION, ITEMS, MESSAGES, TOOL, imported
from test_outcomes import outcomes_of

from effort_router.core.errors import UserError
from effort_router.core.messages import tool_call
from effort_router.envs.data.logs.reader import read_logs
from effort_router.envs.loading import load_suite

SYSTEM, ASKED, CALLED, RESULT, ANSWER = MESSAGES
CITY = {"city": "Oslo"}
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Cold in Oslo?"}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "call", "name": "weather", "arguments": CITY}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call", "response": "-3"}]},
    {"role": "assistant", "parts": [{"type": "text", "content": "Yes."}], "finish_reason": "stop"},
]
BLOCKS = [
    ASKED,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "call", "name": "weather", "input": CITY}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call", "content": "-3"}]},
]
SETTINGS = {"model": "m", "reasoning_effort": "high"}


def attributes(end):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.request.reasoning.level": "high",
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
        "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
        "gen_ai.input.messages": PARTS[:end],
        "gen_ai.output.messages": [PARTS[end]],
    }


def indexed(end):
    flat = {"gen_ai.request.model": "m", "gen_ai.request.reasoning_effort": "high"}
    flat |= {f"llm.request.functions.0.{key}": as_text(value) for key, value in FUNCTION.items()}
    for at, message in enumerate(MESSAGES[: end + 1]):
        prefix = "gen_ai.completion.0" if at == end else f"gen_ai.prompt.{at}"
        flat |= {f"{prefix}.{key}": value for key, value in message.items() if isinstance(value, str)}
        for call in message.get("tool_calls", []):
            flat |= {f"{prefix}.tool_calls.0.{key}": x for key, x in ({"id": "call"} | call["function"]).items()}
    return flat


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def printed(attributes):
    return {
        "context": {"trace_id": "0xab", "span_id": "0x1"},
        "attributes": {k: as_text(x) for k, x in attributes.items()},
    }


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(x)} for key, x in value.items()]}}
    return {"arrayValue": {"values": list(map(typed, value))}} if isinstance(value, list) else {"stringValue": value}


def otlp(*spans):
    spans = [{"traceId": "ab", "attributes": typed(each)["kvlistValue"]["values"]} for each in spans]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def generation(given, output, **more):
    return {"type": "GENERATION", "model": "m", "modelParameters": SETTINGS, "input": given, "output": output, **more}


def litellm(messages, response, call_type="acompletion", **parameters):
    parameters = {"tools": [TOOL], "reasoning_effort": "high"} | parameters
    call = {"call_type": call_type, "model": "m", "trace_id": str(messages), "model_parameters": parameters}
    return call | {"messages": messages, "response": response}


def choices(message):
    return {"choices": [{"message": message}]}


def inspect_log(**more):
    said = [message | {"id": str(at)} for at, message in enumerate(MESSAGES)]
    said[2]["tool_calls"] = [{"id": "call", "function": "weather", "arguments": CITY}]
    call = {"event": "model", "tools": [FUNCTION], "config": SETTINGS}
    events = [call | {"input_refs": [[0, at]], "output": choices(said[at])} for at in (2, 4)]
    events.append({"event": "model", "tools": [], "output": choices({"id": "grade"})})
    pool = [each | {"content": "attachment://a"} if each["role"] == "tool" else each for each in said]
    sample = {
        "id": 1,
        "messages": said,
        "events": events,
        "events_data": {"messages": pool},
        "attachments": {"a": "-3"},
    }
    return {"version": 2, "eval": {"task": "weather", "model": "m"}, "samples": [sample | more]}


def atif(*more):
    call = {"tool_call_id": "call", "function_name": "weather", "arguments": CITY}
    acted = {"tool_calls": [call], "observation": {"results": [{"content": "-3"}]}, "reasoning_effort": "high"}
    steps = [
        step("system", "Be brief."),
        step("user", "Cold in Oslo?"),
        step("agent", "", **acted),
        step("agent", "Yes."),
    ]
    agent = {"model_name": "m", "tool_definitions": [TOOL]}
    return {"schema_version": "ATIF-v1.7", "agent": agent, "steps": [*steps, *more]}


def step(source, message, **more):
    return {"source": source, "message": message, **more}


LANGCHAIN = [
    *(SYSTEM, ASKED),
    {"role": "assistant", "content": "", "tool_calls": [{"id": "call", "name": "weather", "args": CITY}]},
    *(RESULT, {"role": "tool", "content": TOOL}),
]
WRAPPED_ID = "resp_" + base64.b64encode(b"litellm:custom_llm_provider:openai;model_id:None;response_id:resp_1").decode()
RESPONSES = {"call_type": "aresponses", "instructions": "Be brief."}
LOGS = {
    "printed spans": [printed(attributes(3)), printed({"http.method": "POST"}), printed(attributes(1))],
    "otlp": [otlp(attributes(1), attributes(3) | {"gen_ai.operation.name": "invoke_agent"}), otlp(attributes(3))],
    "indexed spans": [otlp(indexed(2), indexed(4))],
    "langfuse trace": [
        {
            "trace": {"id": "t"},
            "observations": [generation({"messages": MESSAGES[:at], "tools": [TOOL]}, MESSAGES[at]) for at in (2, 4)],
        }
    ],
    "langfuse export": [
        {"type": "SPAN", "trace_id": "t", "input": "MARKER"},
        generation(json.dumps({"input": [SYSTEM, *ITEMS[:4]], "tools": [TOOL]}), json.dumps(ITEMS[4])),
    ],
    "langfuse page": [{"data": [generation(LANGCHAIN, ANSWER | {"additional_kwargs": {}})], "meta": {"page": 1}}],
    "litellm": [litellm(MESSAGES[:at], choices(MESSAGES[at])) for at in (2, 4)],
    "litellm for anthropic": [litellm([SYSTEM, *BLOCKS], choices(ANSWER), "anthropic_messages")],
    "litellm for responses": [
        litellm("Cold in Oslo?", {"id": WRAPPED_ID, "output": ITEMS[1:3]}, **RESPONSES),
        litellm(ITEMS[3:4], {"id": "b", "output": ITEMS[4:]}, previous_response_id="resp_1", **RESPONSES),
    ],
    "litellm spend": [
        {
            "call_type": "acompletion",
            "messages": "{}",
            "proxy_server_request": json.dumps(
                {"messages": MESSAGES[:4], "tools": [TOOL], "key": "MARKER", **SETTINGS}
            ),
            "response": json.dumps(choices(ANSWER)),
        }
    ],
    "inspect": [inspect_log()],
    "atif": [atif()],
    "swe-agent": [
        {
            "history": [SYSTEM, ASKED, CALLED, {"role": "tool", "content": "-3", "tool_call_ids": ["call"]}, ANSWER],
            "trajectory": [],
            "tools": [TOOL],
            "replay_config": json.dumps({"agent": {"model": {"name": "m", "completion_kwargs": SETTINGS}}}),
        }
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_same_episode_with_its_model_and_effort(tmp_path, name):
    log = write_lines(tmp_path / "log.json", LOGS[name])
    [episode] = imported(tmp_path, log)
    assert episode | {"task_id": 0} == {
        "task_id": 0,
        "success": None,
        "messages": MESSAGES,
        "tools": [TOOL],
        "asked": SETTINGS,
    }
    assert imported(tmp_path / "again", tmp_path / "out.jsonl") == [episode]
    assert load_suite(config_of(tmp_path / "out.jsonl")).current_level == "high"
    log.write_text("\n".join(json.dumps(each, indent=4) for each in LOGS[name]), encoding="utf-8-sig")
    assert imported(tmp_path, log, "--force") == [episode]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (printed({"gen_ai.operation.name": "chat"}), "CAPTURE_MESSAGE_CONTENT"),
        (printed(attributes(1) | {"gen_ai.input.messages": '[{"role": "MARKER'}), "VALUE_LENGTH_LIMIT"),
        (printed({key: x for key, x in indexed(4).items() if ".prompt.0." not in key}), "COUNT_LIMIT"),
        (printed(attributes(3) | {"gen_ai.input.messages": PARTS[2:3]}), "lack the earlier turns"),
        (generation({"contents": "MARKER"}, "Yes."), "--log-text"),
        (generation("developer: MARKER\nuser: Hi", "Yes."), "in no form"),
        (generation([ASKED], [{"toolName": "MARKER"}]), "in no form"),
        ({"id": "t", "observations": ["o1"]}, "Export the observations"),
        (litellm([ASKED | {"content": "redacted-by-litellm"}], choices(ANSWER)), "turn_off_message_logging"),
        (litellm("MARKER", {"data": []}, "aembedding"), "embeddings"),
        ({"version": 2, "eval": {"task": "MARKER"}}, "--no-log-samples"),
        (atif(step("user", [{"type": "image", "source": {"path": "../MARKER.png"}}])), "not in the log"),
    ],
)
def test_what_cannot_be_read_for_certain_is_left_out_and_named(tmp_path, record, message):
    (folder := tmp_path / "logs").mkdir()
    (tmp_path / "MARKER.png").write_text("outside the log's folder")
    alone = cli("import", write_lines(folder / "odd.json", [record]), "--out", tmp_path / "out", code=1).stderr
    write_lines(folder / "good.json", LOGS["litellm"])
    logs = read_logs([folder])
    assert [each.messages for each in logs.trajectories] == [MESSAGES]
    for said in (alone, *logs.notes):
        assert message in said and "(odd.json)" in said and "MARKER" not in said


def read_one(folder, record, name="log.json"):
    [trajectory] = read_logs([write_lines(folder / name, [record])]).trajectories
    return trajectory


def test_a_tools_name_alone_is_no_schema(tmp_path):
    names = {"gen_ai.tool.definitions": [{"type": "function", "name": "weather"}]}
    assert read_one(tmp_path, printed(attributes(3) | names)).tools == []


def test_only_a_langfuse_score_named_success_is_an_outcome(tmp_path):
    rows = [generation(f"Task {n}", "Done", trace_id=f"t{n}") for n in range(2)]
    rows += [
        {"trace_id": f"t{n}", "data_type": "BOOLEAN", "name": x, "value": 0} for n, x in enumerate(["success", "rude"])
    ]
    logs = read_logs([write_lines(tmp_path / "log.jsonl", rows)])
    assert outcomes_of(logs.trajectories) == {"Task 0": False, "Task 1": None}


@pytest.mark.parametrize(
    ("values", "success"),
    [
        (["C"], True),
        (["P"], False),
        ([1.0, True], True),
        ([0], False),
        (["C", "I"], None),
        ([7], None),
        ([{"a": 1}], None),
    ],
)
def test_an_inspect_archive_and_its_scores(tmp_path, values, success):
    log = inspect_log(scores={str(at): {"value": value} for at, value in enumerate(values)})
    with zipfile.ZipFile(path := tmp_path / "run.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("samples/1_epoch_1.json", json.dumps(log.pop("samples")[0]))
        archive.writestr("header.json", json.dumps(log))
    [episode] = read_logs([tmp_path]).trajectories
    assert (episode.task_id, episode.success, episode.messages) == ("weather/1", success, MESSAGES)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="cut short"):
        read_logs([path])


def test_a_harbor_trial_has_its_reward_and_is_replayed_on_its_summary(tmp_path):
    summary = {"observation": {"results": [{"content": "It is cold."}]}}
    summing_up = step("system", "Compacted", extra={"context_management": {"boundary": "replace"}}, **summary)
    trial = atif(summing_up, step("agent", "Copied", is_copied_context=True), step("agent", "Bye."))
    (folder := tmp_path / "trial" / "agent").mkdir(parents=True)
    write_lines(folder / "trajectory.json", [trial])
    write_lines(folder / "own.json", [{"messages": dialogue("The same trial", "Again")}])
    write_lines(folder.parent / "result.json", [{"task_name": "cold", "verifier_result": {"rewards": {"reward": 0}}}])
    [episode] = read_logs([tmp_path]).trajectories
    assert (episode.task_id, episode.success, episode.steps) == ("cold", False, [2, 4, 7])
    assert episode.history(7) == [SYSTEM, *dialogue("It is cold.", "Copied")]


def test_swe_agent_steps_are_the_models_own_and_keep_what_they_were_sent(tmp_path):
    history = dialogue("Example", "Shown", "Fix it", "ls", "A long listing", "submit", "Over", "Exit due to cost limit")
    turns = [x | {"agent": "main", "action": x["content"], "is_demo": at < 2} for at, x in enumerate(history)]
    query = [*history[:4], history[4] | {"content": "Omitted"}]
    steps = [{"action": "ls", "query": history[:3]}, {"action": "refused"}, {"action": "submit", "query": query}]
    episode = read_one(tmp_path, {"history": turns, "trajectory": steps}, "repo-7.traj")
    assert (episode.task_id, episode.steps, list(episode.sent), episode.history(5)) == ("repo-7", [3, 5], [5], query)


@pytest.mark.parametrize("turns", [MESSAGES, [SYSTEM, ASKED, {"object": "response", "output": ITEMS[1:3]}, *ITEMS[3:]]])
def test_mini_swe_agent_gets_its_one_tool_and_its_ending(tmp_path, turns):
    log = {"trajectory_format": "mini-swe-agent-1.1", "info": {"exit_status": "Submitted"}}
    episode = read_one(tmp_path, log | {"messages": [*turns, {"role": "exit", "content": ""}]})
    assert (episode.messages, episode.ending, episode.tools[0]["function"]["name"]) == (MESSAGES, "Submitted", "bash")


def test_bare_lists_of_messages_stay_apart(tmp_path):
    lists = [[SYSTEM, *dialogue(f"Task {n}", "Done")] for n in range(2)]
    named = [message | {"session_id": n} for n, each in enumerate(lists) for message in each]
    for lines in (lists, [lists], named, [named]):
        assert [x.messages for x in read_logs([write_lines(tmp_path / "log.json", lines)]).trajectories] == lists
    with pytest.raises(UserError, match="several conversations"):
        read_logs([write_lines(tmp_path / "log.json", lists[0] + lists[1])])


def test_the_command_in_the_error_writes_schemas_that_replay_takes(tmp_path):
    calls = [tool_call("a", "weather", {"city": "MARKER", "days": [1]}), tool_call("b", "weather", {"days": [0.5]})]
    log = write_lines(tmp_path / "log.jsonl", [{"messages": [ASKED, CALLED | {"tool_calls": calls}]}])
    with pytest.raises(UserError, match="no tool schemas") as error:
        load_suite(config_of(log))
    command = re.search("`effort-router (.*) FILE`", str(error.value))[1].split()
    cli(*command, tools := tmp_path / "tools.json")
    [tool] = load_suite(config_of(log, f"env.tools={tools}")).references[0].tools
    properties = {"city": {"type": "string"}, "days": {"type": "array", "items": {"type": "number"}}}
    assert tool["function"]["parameters"] == {"type": "object", "properties": properties, "required": ["days"]}
    assert "add --force" in cli(*command, tools, code=1).stderr


@pytest.mark.skipif(not CASES.exists(), reason="no shared cases")
@pytest.mark.parametrize(
    "pattern", ["anthropic-tools*", "atif*", "inspect*", "litellm*", "mini*", "swe*", "bare*", "langf*"]
)
def test_the_shared_outlines(pattern):
    steps = [[len(each.steps) for each in read_logs([path]).trajectories] for path in CASES.glob(pattern)]
    assert steps and all(each == [1 if pattern in ("bare*", "langf*") else 2] for each in steps)
