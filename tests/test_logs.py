"""`effort-router import`, and imported trajectories in place of phase 1."""

import json
import os
import re
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from conftest import ROOT, cli, read_lines, serving, write_lines
from fastapi import FastAPI, Response

from effort_router.core.messages import tool_call
from effort_router.envs.builtin.shop import TOOLS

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
