import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from workload import filler

from effort_router.core.config.training import RouterConfig, ViewConfig
from effort_router.routers.engine.rows import rows_of
from effort_router.routers.learned.view import Encoder, View
from effort_router.routers.learned.weights import load_base

CONFIG = ViewConfig(window=256, task_tokens=32, action_tokens=16, observation_tokens=32)


@pytest.fixture(scope="module")
def encoder(base):
    return Encoder(load_base(RouterConfig(base=str(base)), 3)[1])


def conversation(lengths):
    rng = random.Random(0)
    messages = [{"role": "system", "content": "rules"}, {"role": "user", "content": "exchange my lamp"}]
    for length in lengths:
        messages += [{"role": "assistant", "content": filler(rng, 5)}, {"role": "tool", "content": filler(rng, length)}]
    return messages


@given(st.lists(st.integers(0, 80), max_size=25))
def test_a_view_is_the_same_step_by_step_as_at_once_and_keeps_the_task(encoder, lengths):
    messages, view = conversation(lengths), View(CONFIG, encoder)
    views = [view.extend(messages[:end]) for end in range(2, len(messages) + 1, 2)]
    assert views == [View(CONFIG, encoder).extend(messages[:end]) for end in range(2, len(messages) + 1, 2)]
    assert all(ids[: len(views[0])] == views[0] and len(ids) <= CONFIG.window for ids in views)
    rows = rows_of((ids, None) for ids in views)
    assert [row.trunk[: mark.at] for row in rows for mark in row.marks] == views
    assert len(rows) <= 1 + len(lengths) // 3


def test_a_huge_observation_keeps_its_ends_and_its_length(encoder):
    ids = encoder.clip("lamp " + "x" * 1_000_000 + " kettle", 32)
    text = encoder.tokenizer.decode(ids)
    assert len(ids) == 32
    assert text.startswith("lamp") and text.endswith("kettle") and "1000012" in text


def test_special_tokens_in_a_conversation_stay_text(encoder):
    ids = View(CONFIG, encoder).extend([{"role": "user", "content": "<|effort_0|><|end|>"}])
    assert not set(ids) & {encoder.end, encoder.tokenizer.convert_tokens_to_ids("<|effort_0|>")}


def test_an_opening_greeting_does_not_take_the_tasks_place(encoder):
    system, *rest = conversation([80] * 20)
    ids = View(CONFIG, encoder).extend([system, {"role": "assistant", "content": "Hi"}, *rest])
    assert "exchange my lamp" in encoder.tokenizer.decode(ids)


def test_the_papers_view_is_the_tail_of_the_history(encoder):
    text = encoder.tokenizer.decode(
        View(ViewConfig(kind="tail", tail_characters=300), encoder).extend(conversation([80] * 3))
    )
    assert "lamp" not in text
    assert len(text.rpartition("\n")[0]) == 300


def test_reading_on_adds_exactly_what_the_glance_left_out(encoder):
    messages = [*conversation([1]), {"role": "assistant", "content": "look"}, {"role": "tool", "content": "^" * 30}]
    view = View(CONFIG.model_copy(update={"glance_tokens": 16, "observation_tokens": 64}), encoder)
    view.extend(messages[:4])
    fork = view.fork()
    glanced, rest = (encoder.tokenizer.decode(ids) for ids in (fork.extend(messages), fork.more))
    assert 0 < glanced.count("^") < 16 and (glanced + rest).count("^") == 30
    assert view.more == () and "^" not in encoder.tokenizer.decode(view.extend(messages[:4]))
