"""`effort-router import`, and imported trajectories in place of phase 1."""

import gzip
import json
import lzma
import os
import re
import subprocess
import sys
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from backbones import Server, completion
from conftest import ROOT, cli, read_lines, serving, write_lines
from fastapi import FastAPI, Response
from test_conversations import config_of, dialogue, request, requests, said, suite_of

from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.messages import tool_call
from effort_router.data_pipeline.collect import collect
from effort_router.data_pipeline.labelling.label import label
from effort_router.envs.builtin.shop import TOOLS
from effort_router.envs.loading import load_suite
from effort_router.experiment.experiment import open_experiment, splits_of
from effort_router.routers.fixed import FixedRouter

SHARED = ROOT.parent / "shared" / "data" / "trajectories"
FUNCTION = {"name": "weather", "description": "Look it up.", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
CALL = tool_call("call", "weather", {"city": "Oslo"})
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Cold in Oslo?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call", "content": "-3"},
    {"role": "assistant", "content": "Yes."},
]
SHAREGPT = {
    "system": "Be brief.",
    "tools": json.dumps([FUNCTION]),
    "conversations": [
        {"from": "human", "value": "Cold in Oslo?"},
        {"from": "function_call", "value": '{"name": "weather", "arguments": {"city": "Oslo"}}'},
        {"from": "observation", "value": "-3"},
        {"from": "gpt", "value": "Yes."},
    ],
}
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "Cold in Oslo?"}]},
    {"type": "reasoning", "id": "rs", "summary": []},
    {"type": "function_call", "call_id": "call", **CALL["function"]},
    {"type": "function_call_output", "call_id": "call", "output": "-3"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes."}]},
]
SETTINGS = {"api_key": "sk-secret"}


def chat_request(end):
    request = {"messages": MESSAGES[:end], "tools": [TOOL], **SETTINGS}
    return {"id": end, "request": request, "response": {"choices": [{"message": MESSAGES[end]}]}}


def responses_request(given, output, name, previous=None):
    request = {"instructions": "Be brief.", "input": given, "previous_response_id": previous}
    return {
        "request": request | {"tools": [{"type": "function", **FUNCTION}]},
        "response": {"id": name, "output": output},
    }


FORMATS = {
    "chat": [{"messages": MESSAGES, "tools": [TOOL], "config": SETTINGS}],
    "chat with settings": [{"task_id": 1, "success": None, "messages": MESSAGES, "tools": [TOOL], "params": SETTINGS}],
    "legacy chat": [
        {
            "functions": [FUNCTION],
            "messages": [
                *MESSAGES[:2],
                {"role": "assistant", "function_call": CALL["function"]},
                {"role": "function", "name": "weather", "content": "-3"},
                MESSAGES[4],
            ],
        }
    ],
    "chat requests": [chat_request(4), chat_request(2), chat_request(2) | {"response": {"error": SETTINGS}}],
    "responses requests": [responses_request(ITEMS[:1], ITEMS[1:3], "a"), responses_request(ITEMS[:4], ITEMS[4:], "b")],
    "chained responses": [
        responses_request(ITEMS[3:4], ITEMS[4:], "b", "a"),
        responses_request(ITEMS[:1], ITEMS[1:3], "a"),
    ],
    "tau": [{"task_id": 0, "reward": 1.0, "info": SETTINGS, "traj": MESSAGES, "tools": [TOOL]}],
    "sharegpt": [SHAREGPT],
    "tau2": [
        {
            "info": {
                "agent_info": {"llm_args": SETTINGS},
                "environment_info": {
                    "policy": "Be brief.",
                    "tool_defs": {"weather": {"name": "weather", "doc": "Look it up.", "params": {"type": "object"}}},
                },
            },
            "simulations": [
                {
                    "task_id": "0",
                    "reward_info": {"reward": 1.0},
                    "messages": [
                        {"role": "assistant", "content": "Hello!"},
                        {"role": "user", "tool_calls": [{"id": "u", "name": "look_outside", "arguments": {}}]},
                        {"role": "tool", "id": "u", "content": "Snow", "requestor": "user"},
                        MESSAGES[1] | {"raw_data": SETTINGS},
                        {
                            "role": "assistant",
                            "tool_calls": [{"id": "call", "name": "weather", "arguments": {"city": "Oslo"}}],
                        },
                        {"role": "tool", "id": "call", "content": "-3", "requestor": "assistant"},
                        MESSAGES[4],
                    ],
                }
            ],
        }
    ],
}


def imported(folder, *arguments):
    cli("import", *arguments, "--out", folder / "out.jsonl")
    return read_lines(folder / "out.jsonl")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("as_list", [False, True])
def test_every_format_gives_the_same_trajectory_and_no_config(tmp_path, name, as_list):
    path = write_lines(tmp_path / "log.txt", FORMATS[name])
    if as_list:
        path.write_text("\ufeff" + json.dumps(FORMATS[name], indent=1), newline="\r\n")
    [trajectory] = imported(tmp_path, path)
    assert trajectory.pop("task_id")
    assert trajectory == {"success": name.startswith("tau") or None, "messages": MESSAGES, "tools": [TOOL]}
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o077 == 0
    assert imported(tmp_path / "again", tmp_path / "out.jsonl") == read_lines(tmp_path / "out.jsonl")


@pytest.mark.skipif(not SHARED.exists(), reason="no public logs")
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("tau-bench-airline.json", "200 episodes of 50 tasks .* 84 successes.* 2,454 assistant steps"),
        ("tau2-retail.json", "40 episodes of 40 tasks .* 34 successes"),
        ("sharegpt-glaive.json", "300 episodes of 300 tasks .* 300 of unknown outcome"),
    ],
)
def test_the_public_logs_import_with_their_published_counts(tmp_path, name, counts):
    assert re.search(counts, cli("import", SHARED / name, "--out", tmp_path / "out.jsonl").stdout)
    for each in read_lines(tmp_path / "out.jsonl"):
        called = [call["id"] for message in each["messages"] for call in message.get("tool_calls", [])]
        assert [x["tool_call_id"] for x in each["messages"] if x["role"] == "tool"] == called
        assert len(set(called)) == len(called)


def test_an_agent_occam_folder_becomes_calls_of_one_web_tool(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    for task in (7, 8):
        steps = [
            {
                "objective": "Find tin",
                "url": f"/{n}",
                "observation": f"link [{n}]",
                "action": action,
                "success": n * (task - 7.0),
            }
            for n, action in enumerate(["click [0]\n", "stop [tin]"])
        ]
        (folder / f"{task}.json").write_text(json.dumps({"id": task, "type": "AgentOccam", "trajectory": steps}))
    (folder / "about.json").write_text('{"name": "not a log"}')
    failed, solved = imported(tmp_path, folder)
    assert [(x["task_id"], x["success"]) for x in (failed, solved)] == [("7", False), ("8", True)]
    _, task, first, page, _ = solved["messages"]
    assert (task["content"], page["content"]) == ("Objective: Find tin\nURL: /0\nlink [0]", "URL: /1\nlink [1]")
    assert first["tool_calls"][0]["function"] == {"name": "act", "arguments": '{"action": "click [0]"}'}


def test_parallel_calls_repeated_ids_and_half_an_emoji(tmp_path):
    calls = [tool_call("a", "weather", "{}"), tool_call("b", "weather", "{}")]
    results = [{"role": "tool", "tool_call_id": x, "content": x} for x in "ba"]
    turn = [{"role": "assistant", "tool_calls": calls}, *results]
    log = {"messages": [{"role": "user", "content": "Hi \ud83d"}, *turn, *turn], "success": "TRUE"}
    [each] = imported(tmp_path, write_lines(tmp_path / "log.jsonl", [log]))
    answers = [(x["tool_call_id"], x["content"]) for x in each["messages"] if x["role"] == "tool"]
    assert answers == [("b", "b"), ("a", "a"), ("b_1", "b"), ("a_1", "a")]
    assert each["success"] and each["messages"][0]["content"] == "Hi ?"


def test_tasks_that_two_files_number_alike_stay_apart(tmp_path):
    [log] = FORMATS["tau"]
    other = log | {"traj": [{"role": "system", "content": "Be kind."}, *MESSAGES[1:]]}
    files = [write_lines(tmp_path / f"{name}.jsonl", [x]) for name, x in zip("abc", [log, log, other], strict=True)]
    assert [each["task_id"] for each in imported(tmp_path, *files)] == ["0", "0", "c/0"]


def test_a_hub_dataset_is_read_through_the_real_client(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([SHAREGPT]), tmp_path / "data.parquet")
    hub, commit, data = FastAPI(), "a" * 40, (tmp_path / "data.parquet").read_bytes()
    listing = [{"type": "file", "path": "data/train.parquet", "oid": "b" * 40, "size": len(data)}]
    hub.get("/api/datasets/us/logs/tree/{rest:path}")(lambda rest: listing)
    hub.get("/api/datasets/us/logs{rest:path}")(
        lambda rest: {"id": "us/logs", "sha": commit, "siblings": [{"rfilename": "data/train.parquet"}]}
    )
    hub.api_route("/datasets/us/logs/resolve/{rest:path}", methods=["GET", "HEAD"])(
        lambda rest: Response(data, headers={"X-Repo-Commit": commit, "ETag": '"abc"'})
    )
    with serving(hub) as url:
        env = os.environ | {"HF_ENDPOINT": url.removesuffix("/v1"), "HF_HOME": str(tmp_path / "home")}
        env.pop("HF_HUB_OFFLINE", None)  # the only Hub that it knows is the stand-in
        command = [
            sys.executable,
            "-c",
            "from effort_router.cli.main import app; app()",
            "import",
            "us/logs",
            "--out=x",
        ]
        subprocess.run(command, env=env, cwd=tmp_path, check=True)
    assert read_lines(tmp_path / "x")[0]["messages"] == MESSAGES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"messages": []}\n\n{"messages": [{"role": "MARKER', "line 3: expected one JSON object"),
        ('[{"messages": []},', "the list is never closed"),
        ('[{"messages": []}, {"messages": [{"role": "MARKER"}]}]', "record 2: message 1 has a role other than"),
        ('{"messages": [{"content": "MARKER"}]}', "line 1: role is missing"),
        ('{"messages": ["MARKER"]}', "wrong shape"),
        ('{"messages": [{"role": "tool", "content": "MARKER"}]}', "no call is waiting"),
        ('{"messages": [], "success": "MARKER"}', "neither true nor false"),
        ('{"conversations": [{"from": "function_call", "value": "MARKER"}]}', "JSON inside one of its strings"),
        ('{"messages": [{"role": "user", "content": "MARKER"}]}', "no whole conversation"),
        ('{"arm": "routed", "level": "low"}', "--log-text"),
        ('{"task_id": "a", "success": true, "messages": [], "tools": [], "sent": "MARKER"}', "wrong shape"),
        ('{"MARKER": 1}', "line 1 is in no known format"),
        ("", "holds no logs"),
    ],
)
def test_a_bad_log_is_named_by_place_and_never_quoted(tmp_path, text, message):
    (tmp_path / "log").write_text(text)
    error = cli("import", tmp_path / "log", "--out", tmp_path / "out", code=1).stderr
    assert message in error and "MARKER" not in error and not (tmp_path / "out").exists()


def test_import_overwrites_neither_its_input_nor_a_folder(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", FORMATS["tau"])
    assert "among the inputs" in cli("import", log, "--out", log, code=1).stderr
    assert "is a folder" in cli("import", log, "--out", tmp_path, code=1).stderr
    assert read_lines(log) == FORMATS["tau"]


def test_import_replaces_a_file_only_when_asked(tmp_path):
    log, out = write_lines(tmp_path / "log.jsonl", FORMATS["tau"]), tmp_path / "out.jsonl"
    out.write_text("a week of work")
    assert "add --force" in cli("import", log, "--out", out, code=1).stderr and out.read_text() == "a week of work"
    assert imported(tmp_path, log, "--force")[0]["messages"] == MESSAGES


def test_compressed_logs_are_found_in_a_folder(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (folder / "monday.jsonl.gz").write_bytes(gzip.compress(json.dumps(chat_request(2)).encode()))
    (folder / "tuesday.json.xz").write_bytes(lzma.compress(json.dumps(chat_request(4)).encode()))
    assert [each["messages"] for each in imported(tmp_path, folder)] == [MESSAGES]


def test_an_ending_is_kept_and_only_a_known_one_is_named(tmp_path):
    [results] = FORMATS["tau2"]
    [simulation] = results["simulations"]
    endings = ["max_steps", "max_steps", "MARKER hung up"]
    simulations = [simulation | {"task_id": n, "termination_reason": x} for n, x in enumerate(endings)]
    log = write_lines(tmp_path / "log.jsonl", [results | {"simulations": simulations}])
    assert [each["ending"] for each in imported(tmp_path, log)] == endings
    notes = load_suite(config_of(tmp_path / "out.jsonl")).notes
    assert "The logs say how 3 episodes ended: 2 by max_steps, 1 by another reason." in notes


def asking(name, **more):
    return request(dialogue(f"Task {name}"), said("assistant", "Done"), **more)


def test_a_steered_conversation_is_a_reference_only_if_it_succeeded(tmp_path):
    steered = {"arm": "routed", "decided": "low"}
    first, second = requests(dialogue("Task 1", "Which?", "That one", "Done"))
    lines = [first | steered, second, asking(2) | steered | {"success": True}, asking(3) | {"arm": "control"}]
    imported(tmp_path, write_lines(tmp_path / "log.jsonl", lines))
    for name in ("log.jsonl", "out.jsonl"):
        suite = load_suite(config_of(tmp_path / name))
        assert [task.prompt for task in suite.tasks] == ["Task 2", "Task 3"]
        assert suite.notes[0].startswith("1 of 3 conversations were steered")
    with pytest.raises(UserError, match="steered every conversation"):
        suite_of(tmp_path, [first | steered])


@pytest.mark.parametrize(
    ("efforts", "level"),
    [(["medium", "medium", "high"], "medium"), ([None, None], None), (["xhigh", "xhigh", "low"], None)],
)
def test_the_current_level_is_the_one_that_most_unsteered_requests_had(tmp_path, efforts, level):
    lines = [asking(n, model="our-deployment", reasoning_effort=x) for n, x in enumerate(efforts)]
    lines += [asking(n, reasoning_effort="low") | {"arm": "routed", "decided": "low"} for n in range(10, 15)]
    suite = suite_of(tmp_path, lines)
    assert suite.current_level == level
    assert any("none of backbone.levels (xhigh)" in note for note in suite.notes) == ("xhigh" in efforts)


def test_what_cannot_be_replayed_is_refused_and_what_cannot_be_routed_is_noted(tmp_path):
    remote = {"input": "Task 1", "tools": [{"type": "mcp", "server_label": "shop"}]}
    log = write_lines(tmp_path / "mcp.jsonl", [asking(0), {"request": remote, "response": {"output": ITEMS[4:]}}])
    for config in (config_of(log), load_config("demo", [f"collect.path={log}"])):
        with pytest.raises(UserError, match=r"1 of the 2 conversations .* MCP server"):
            load_suite(config)
    [note] = suite_of(tmp_path, [asking(0, model="gpt-6-luna"), asking(1, model="gpt-oss-20b")]).notes
    assert note.startswith("1 of 2 logged requests send tools through Chat Completions")


def test_each_step_is_replayed_and_routed_on_what_it_was_sent(tmp_path):
    lines = []
    for name in range(10):
        messages = dialogue(*(f"Turn {turn} of {name}" for turn in range(8)))
        for at, more in {1: {"tool_choice": "none"}, 3: {}, 5: {"tools": [TOOL]}, 7: {}}.items():
            lines.append(request(messages[:at][-3:], messages[at], **more))
    imported(tmp_path, write_lines(tmp_path / "log.jsonl", lines))
    assert imported(tmp_path / "again", tmp_path / "out.jsonl") == read_lines(tmp_path / "out.jsonl")

    async def answer(body):
        return completion(body, "Anything", {"low": 5, "medium": 50, "high": 500}[body["reasoning_effort"]])

    class Watching(FixedRouter):
        async def decide(self, messages, cached):
            shown.append(messages)
            return await super().decide(messages, cached)

    def sent(bodies):
        return {json.dumps([body.get(key) for key in ("messages", "tools", "tool_choice")]) for body in bodies}

    with Server(answer) as server:
        settings = [f"backbone.base_url={server.url}", f"run_dir={tmp_path / 'run'}", "pilot.stop=false"]
        config = config_of(tmp_path / "out.jsonl", *settings, "label.messages=string", "label.samples=1")
        with open_experiment(config) as experiment:
            collect(experiment)
            label(experiment)
            shown, task = [], experiment.suite.tasks[0]
            experiment.runner.run(experiment.replay(Attempt(task.id, "low", Watching("low"), 0)))
    assert sent(server.seen) == sent(line["request"] for line in lines)
    assert shown == [line["request"]["messages"] for line in lines[:4]]


def test_imported_repeats_share_a_split_and_none_of_a_test_task_is_kept(tmp_path):
    settings = ["env.tasks=20", f"run_dir={tmp_path / 'run'}"]
    config = load_config("demo", settings)
    tested = splits_of(config, load_suite(config))["test"][0]
    lines = [
        {"task_id": f"t{task}", "messages": dialogue(f"Wording {trial} of {task}", "Done")}
        for task in range(30)
        for trial in range(3)
    ]
    lines += [{"task_id": "t0", "messages": dialogue(tested.prompt, "Done")}]
    cli("collect", "demo", *settings, f"collect.path={write_lines(tmp_path / 'log.jsonl', lines)}")
    for ids in json.loads((tmp_path / "run" / "splits.json").read_text()).values():
        repeats = Counter(each.partition("#")[0] for each in ids if each.startswith("t"))
        assert set(repeats.values()) <= {3} and "t0" not in repeats
    assert len(read_lines(tmp_path / "run" / "trajectories.jsonl")) == 29 * 3


def test_imported_successes_replace_phase_1_given_their_tools(tmp_path):
    cli("collect", "demo", "env.tasks=90", "seed=1", f"run_dir={tmp_path / 'other'}")
    logs = [
        x | {"task_id": f"old-{n}", "tools": []}
        for n, x in enumerate(read_lines(tmp_path / "other" / "trajectories.jsonl"))
    ]
    failed = logs[0] | {"task_id": "failed", "success": False}
    overlapping, logs = [x | {"task_id": f"desk-{n}"} for n, x in enumerate(logs[:20])], logs[20:]
    path = write_lines(tmp_path / "logs.jsonl", [*logs, failed, *overlapping])
    arguments = ["demo", "env.tasks=20", f"collect.path={path}", f"run_dir={tmp_path / 'run'}"]
    assert "have no tool schemas" in cli("collect", *arguments, code=1).stderr

    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    arguments.append(f"env.tools={tmp_path / 'tools.json'}")
    output = cli("collect", *arguments).stderr
    assert "8 imported trajectories are of test tasks" in output and "Phase 1" not in output
    cli("label", *arguments)
    labelled = {step["task_id"] for step in read_lines(tmp_path / "run" / "steps.jsonl")}
    splits = json.loads((tmp_path / "run" / "splits.json").read_text())
    assert labelled == {*splits["train"], *splits["validation"]} and len(labelled) == len(logs) + 12
