"""Replies as llama.cpp (SmolLM3-3B) and vLLM 0.32 (SmolLM2-135M-Instruct) really sent them."""

import json

import pytest
from backbones import Server, calculating, judged
from conftest import ROOT, cli

from effort_router.core.llm.judge import read_verdict
from effort_router.core.thinking import answer_of, thinking_length
from effort_router.core.wire import reply_to


def real(name):
    return json.loads((ROOT / "tests/real" / f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "limit", "counts", "truncated"),
    [
        ("llama-thinking", 1024, (261, 37, 168), False),
        ("llama-responses-cut", 16, (261, 245, 16), True),  # though it calls itself completed
        ("vllm-chat", 16, (40, 0, 16), True),
        ("vllm-responses", 16, (40, 0, 16), True),
        ("vllm-messages", 40, (63, 0, 40), True),
    ],
)
def test_counts_and_endings(name, limit, counts, truncated):
    reply = reply_to({"max_tokens": limit}, real(name))
    assert (reply.counts.input, reply.counts.cached, reply.counts.output) == counts and reply.truncated == truncated


def test_thinking_that_has_no_count_is_still_seen_and_is_not_the_answer():
    reply = reply_to({}, real("llama-thinking"))
    assert reply.counts.reasoning is None and thinking_length(reply.message) > 300
    assert answer_of(reply.message).strip() == "103"


def test_a_small_judge_that_answers_in_json_is_understood():
    assert read_verdict(answer_of(reply_to({}, real("llama-verdict")).message)) is False


def test_doctor_names_a_template_that_leaves_calls_in_the_text(tmp_path):
    as_text = json.loads(json.dumps(real("llama-call-as-text")).replace("order_part", "read_meter"))

    async def answer(body):
        asked = body | {"messages": body["messages"] if judged(body) else [{"role": "user", "content": "1 plus 1"}]}
        return as_text if body.get("tools") else await calculating(asked)

    with Server(answer) as server:
        found = cli("doctor", "demo", f"backbone.base_url={server.url}", f"run_dir={tmp_path}", code=1).stdout
    assert "leaves tool calls in the reply's text" in found and found.count("problem") == 1
