"""The labeler against servers on loopback, through the real `openai` client."""

import asyncio
import json
import random
import signal
import subprocess
import sys
import time
from dataclasses import astuple
from email.utils import formatdate

import openai
import pytest
from backbones import Server, completion, judged
from conftest import cli, read_lines, simulating
from fastapi.responses import JSONResponse, RedirectResponse

from effort_router.core.llm import paid_calls
from effort_router.core.llm.call_cache import spending_in
from effort_router.core.llm.transport import _retry_after
from effort_router.envs.builtin.simulator import Simulator

PHASES = ("collect", "label", "rationales")
RUN_PHASES = (
    "import sys; from effort_router.cli.stages import run_stages\n"
    f"for stage in {PHASES}: run_stages(sys.argv[1], sys.argv[2:], stage)"
)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(paid_calls, "FIRST_WAIT", 0.001)


def settings(folder, url=None):
    return ["demo", "env.tasks=12", f"run_dir={folder}", *([f"backbone.base_url={url}"] if url else [])]


def role(name, model, url):
    return [f"{name}.model={model}", f"{name}.base_url={url}", "budget_usd=50"]


def labelled(folder, url=None, *more):
    for stage in PHASES[:2]:
        cli(stage, *settings(folder, url), *more)
    return read_lines(folder / "steps.jsonl")


def spent(folder):
    """What was billed, and what may have been."""
    return sum(astuple(spending_in(folder)))


@pytest.fixture(scope="module")
def clean_steps(tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("direct"))


def test_the_simulator_gives_the_same_labels_over_http_as_in_process(tmp_path, clean_steps):
    with simulating() as url:
        assert labelled(tmp_path, url) == clean_steps


def test_the_simulator_answers_under_no_other_name():
    with simulating() as url, pytest.raises(openai.BadRequestError, match="the only model"):
        client = openai.OpenAI(base_url=url, api_key="none")
        client.chat.completions.create(model="gpt-6.1-terra", messages=[{"role": "user", "content": "Hello"}])


def test_responses_carry_effort_tools_and_reasoning_and_store_nothing(tmp_path):
    with Server() as server:
        steps = labelled(tmp_path, server.url, "backbone.api=responses")
    assert {"low", "medium", "high"} <= {step["label"] for step in steps}
    assert {(x["store"], x["tools"][0]["name"], "seed" in x) for x in server.seen} == {(False, "list_orders", False)}
    assert {x["reasoning"]["effort"] for x in server.seen} == {"low", "medium", "high"}
    kinds = [item.get("type") for item in max((x["input"] for x in server.seen), key=len)]
    assert kinds[:5] == [None, None, "reasoning", "function_call", "function_call_output"]


def test_a_fifth_of_requests_failing_changes_no_label(tmp_path, clean_steps):
    rng = random.Random(0)
    with Server(fault=lambda _: rng.choice([429, 500, "late", "broken"]) if rng.random() < 0.2 else None) as server:
        assert labelled(tmp_path, server.url, "backbone.timeout=0.25", "concurrency=64") == clean_steps
    assert len(server.seen) > 1.15 * len(server.answered)
    assert spent(tmp_path) > server.usd  # replies that never arrived count at their worst


@pytest.mark.parametrize(("budget", "concurrency"), [(0.0009, 1), (0.004, 3), (0.012, 64), (0.025, 256)])
def test_the_server_never_charges_more_than_the_budget_and_no_reply_is_bought_twice(tmp_path, budget, concurrency):
    with Server() as server:
        arguments = [*settings(tmp_path, server.url), f"concurrency={concurrency}"]
        for _ in range(2):
            assert (
                f"could pass budget_usd={budget}" in cli("collect", *arguments, f"budget_usd={budget}", code=1).stderr
            )
            assert budget - 0.0006 < server.usd <= budget and spent(tmp_path) == pytest.approx(server.usd)
        cli("collect", *arguments, "budget_usd=1")
    assert server.most_open <= concurrency
    requests = [json.dumps(body | {"max_completion_tokens": 0}) for body in server.seen]
    assert len(requests) - len(set(requests)) <= 2  # the one reply that the budget's end cuts short, each time


def test_the_budget_holds_when_paid_replies_are_lost(tmp_path):
    rng = random.Random(0)
    with Server(fault=lambda _: rng.choice(["broken", 500, None])) as server:
        cli("collect", *settings(tmp_path, server.url), "budget_usd=0.02", "backbone.max_output_tokens=2000", code=1)
    assert 0 < server.usd < spent(tmp_path) <= 0.02


def test_retry_after_is_waited_for_and_an_hour_is_not(tmp_path):
    asked = []

    def fault(_):
        asked.append(time.monotonic())
        return JSONResponse({}, 429, {"Retry-After": "0.3" if len(asked) <= 3 else "3600"})

    with Server(fault=fault) as server:
        assert "retry in 3,600 s" in cli("collect", *settings(tmp_path, server.url), "concurrency=1", code=1).stderr
    assert len(asked) == 6 and asked[3] - asked[0] >= 0.3  # a task's three levels are asked at once
    assert _retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert (_retry_after({"retry-after-ms": "250"}), _retry_after({"retry-after": "soon"})) == (0.25, None)


def test_kill_in_any_phase_changes_no_output_and_costs_only_the_calls_in_flight(tmp_path):
    simulator = Simulator()

    async def answer(body):
        return (
            completion(body, f"Step {body['seed']} is plain.")
            if body["model"] == "gpt-6.1-terra"
            else await simulator(body)
        )

    def command(name, url):
        arguments = [
            *settings(tmp_path / name, url),
            *role("teacher", "gpt-6.1-terra", url),
            "concurrency=4",
            "budget_usd=5",
        ]
        return [sys.executable, "-c", RUN_PHASES, *arguments]

    with Server(answer) as server:
        subprocess.run(command("whole", server.url), check=True, capture_output=True)
        calls, teaching = len(server.seen), sum(body["model"] == "gpt-6.1-terra" for body in server.seen)
        server.answered.clear()
        moments = [*sorted(random.Random(0).sample(range(calls - teaching), 3)), calls - teaching // 2]
        for moment, how in zip(moments, [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL], strict=True):
            with subprocess.Popen(command("broken", server.url), stderr=subprocess.DEVNULL) as process:
                while len(server.answered) < moment and process.poll() is None:
                    time.sleep(0.001)
                process.send_signal(how)
        subprocess.run(command("broken", server.url), check=True, capture_output=True)
    assert len(server.answered) == calls and server.answered.total() - calls <= 3 * 4
    for name in ("splits.json", "trajectories.jsonl", "steps.jsonl", "objective.json", "rationales.jsonl"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_truncation_a_failed_call_and_an_unreadable_verdict_are_not_wrong_actions(tmp_path):
    simulator = Simulator()
    replaying = False

    def odd(body):
        return replaying and body.get("reasoning_effort") == "medium" and len(body["messages"]) > 1 and body["seed"] % 7

    async def answer(body):
        if judged(body):
            return completion(body, "Hard to say")
        if odd(body) == 1:
            return completion(body, "", 10**6)
        reply = await simulator(body)
        if odd(body) == 2 and (message := reply["choices"][0]["message"])["content"]:
            message["content"] = "Done, I think."
        return reply

    with Server(answer, lambda body: {3: 500, 4: 400}.get(odd(body))) as server:
        arguments = [*settings(tmp_path, server.url), *role("judge", "gpt-6.1-terra", server.url), "label.lazy=false"]
        cli("collect", *arguments)
        replaying = True
        assert "more than most_lost=0.01" in cli("label", *arguments, "most_lost=0.01", code=1).stderr
        assert "count as neither right nor wrong" in cli("label", *arguments).stderr
    medium = [step["evidence"]["medium"] for step in read_lines(tmp_path / "steps.jsonl")]
    lost = [sum(each[kind] for each in medium) for kind in ("truncated", "failed", "unreadable")]
    assert min(lost) > 0 and sum(x["matches"] for x in medium) > 0.6 * (3 * len(medium) - sum(lost))


def test_an_episode_that_outgrows_the_context_fails_and_the_run_goes_on(tmp_path):
    refusal = JSONResponse({"error": {"message": "This model's maximum context length is 9 tokens"}}, 400)
    with Server(fault=lambda body: refusal if len(body["messages"]) > 24 else None) as server:
        cli("collect", *settings(tmp_path, server.url), "env.tasks=30")
    assert {x["ending"] for x in read_lines(tmp_path / "fixed_episodes.jsonl")} == {"finished", "too_long"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (JSONResponse({"error": {"message": "Use /v1/responses for tools"}}, 400), "Set its api=responses"),
        (JSONResponse({"error": {"code": "insufficient_quota"}}, 429), "status 429 insufficient_quota"),
        (JSONResponse({"choices": [{"message": {"content": "Hi"}}]}), "reports no token usage"),
        (JSONResponse({"ok": True}), "the reply has no message"),
        (RedirectResponse("/elsewhere"), "status 307"),
    ],
)
def test_a_server_that_cannot_be_used_stops_the_run_with_the_cause(tmp_path, reply, message):
    with Server(fault=lambda _: reply) as server:
        assert message in cli("collect", *settings(tmp_path, server.url), "backbone.retries=1", code=1).stderr
    assert "no connection" in cli("collect", *settings(tmp_path, server.url), code=1).stderr


def test_a_key_goes_only_where_it_is_sent_and_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    simulator = Simulator()

    async def echoing(body):
        return await simulator(body) | {"debug": "sk-secret"}

    with Server(echoing, lambda _: JSONResponse({"error": "bad key sk-secret"}, 401)) as server:
        cli("collect", *settings(tmp_path, server.url), code=1)
        assert {(x["authorization"], x.get("openai-organization")) for x in server.headers} == {("Bearer none", None)}
        keyed = [*settings(tmp_path, server.url), "backbone.api_key_env=OPENAI_API_KEY"]
        output = cli("collect", *keyed, code=1).output + cli("doctor", *keyed, code=1).output
        server.fault = lambda _: None
        output += cli("collect", *keyed).output
    assert server.headers[-1]["authorization"] == "Bearer sk-secret"
    assert "bad key" in output and "sk-secret" not in output
    assert not any(b"sk-secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_judge_compares_messages_blind_and_a_teacher_writes_the_rationales(tmp_path):
    simulator = Simulator()

    async def answer(body):
        if body["model"] == "gpt-6-luna":
            return completion(body, "NO" if "Perhaps" in body["messages"][-1]["content"] else "**Yes.**")
        if body["model"] == "gpt-6.1-terra":
            stubborn = "cancel my order" in body["messages"][1]["content"]
            careless = stubborn or len(body["messages"]) == 2
            return completion(body, "Use list_orders." if careless else "One. Two! Three? Four.\nFive. Six.")
        response = await simulator(body)
        if (message := response["choices"][0]["message"])["content"]:
            message["content"] = f"{'Perhaps' if body['reasoning_effort'] == 'low' else 'Done'} {body['seed']}."
        return response

    with Server(answer) as server:
        roles = [
            *role("judge", "gpt-6-luna", server.url),
            *role("teacher", "gpt-6.1-terra", server.url),
            "env.tasks=30",
        ]
        for stage in PHASES:
            cli(stage, *settings(tmp_path, server.url), *roles)

    last_steps = {step["task_id"]: step["evidence"] for step in read_lines(tmp_path / "steps.jsonl")}.values()
    assert all(each["low"]["matches"] == 0 < each["medium"]["matches"] for each in last_steps)
    asked = [body for body in server.seen if body["model"] == "gpt-6-luna"]
    assert asked and not any(level in json.dumps(asked) for level in ("medium", "high"))
    # A first step's action is `list_orders`. The teacher is asked again, and the evidence stands in if it persists.
    first = [each for each in read_lines(tmp_path / "rationales.jsonl") if each["at"] == 2]
    assert {x["text"] for x in first if x["source"] == "teacher"} == {"One. Two! Three? Four. Five."}
    assert {x["source"] for x in first} == {"teacher", "evidence"}


def test_doctor_and_run_tell_a_server_that_honours_effort_from_one_that_does_not(tmp_path):
    simulator = Simulator()

    async def deaf(body):
        await asyncio.sleep(0)
        return await simulator(body | {"reasoning_effort": "medium"})

    assert "the levels differ" in cli("doctor", *settings(tmp_path)).stdout
    with Server(deaf) as server:
        assert "problem backbone: effort has no effect" in cli("doctor", *settings(tmp_path, server.url), code=1).stdout
        server.seen.clear()
        many = [*settings(tmp_path, server.url), "env.tasks=600"]
        assert "effort has no effect" in cli("collect", *many, code=1).stderr
        assert len({body["messages"][1]["content"] for body in server.seen}) == 8
        cli("collect", *settings(tmp_path, server.url), "pilot.stop=false")


def test_a_dry_run_names_every_host_and_neither_calls_nor_writes(tmp_path):
    with Server() as server, Server() as other:
        arguments = [
            *settings(tmp_path / "run", server.url),
            *role("teacher", "gpt-oss-20b", other.url),
            "env.tasks=40",
        ]
        output = cli("run", *arguments, "--dry-run", "budget_usd=0.01").stdout
        assert not server.seen and not list(tmp_path.iterdir())
    for url, name in ((server.url, "backbone"), (other.url, "teacher")):
        assert f"Text would go to {url.split('/')[2]} (this machine): {name}." in output
    assert "more than budget_usd=0.01" in output
    assert all(f"\n{stage} " in output for stage in (*PHASES, "grpo", "eval", "Total"))
