import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from workload import filler

from effort_router.core.config.training import RouterConfig, ViewConfig
from effort_router.routers.engine.rows import rows_of
from effort_router.routers.learned.encoder import Encoder
from effort_router.routers.learned.shared_text import learn_shared
from effort_router.routers.learned.view import View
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
    encoder.tokenizer.encode("A call through transformers, which lets special tokens through.")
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


ROOMY = ViewConfig(window=1024, task_tokens=160, action_tokens=16, observation_tokens=32)
TASK = "exchange my lamp for a red kettle"
RULES = " ".join(
    f"Rule {n} says to keep the {word} safe." for n, word in enumerate(filler(random.Random(1), 300).split())
)


def said(role, text):
    return {"role": role, "content": text}


def steps(count):
    return conversation([20] * count)[2:]


def listing(seed):
    return "".join(f"src/{seed}/file_{n}.py\n" for n in range(300))


BURIED = {
    "in the system prompt": lambda task, n: [said("system", f"{RULES}\nDo this: {task}\n{RULES}"), said("user", "Go.")],
    "before a listing": lambda task, n: [said("user", f"{RULES}\n{task}\n{listing(n)}")],
    "between listings": lambda task, n: [said("user", f"{listing(n)}{task}\n{listing(-n)}")],
    "after examples": lambda task, n: [
        said("user", RULES),
        said("assistant", "OK"),
        said("user", f"{RULES} {task} {RULES}"),
    ],
    "in a plan": lambda task, n: [
        said("user", "Hi"),
        said("assistant", f"{'bag ' * 30}{task}{' bag' * 30}"),
        said("user", "yes"),
    ],
    "in a second request": lambda task, n: [
        said("user", "Hi"),
        *steps(60),
        said("assistant", "Done"),
        said("user", f"{'bag ' * 30}{task}{' bag' * 30}"),
    ],
}


@pytest.mark.parametrize("where", BURIED)
@pytest.mark.parametrize("later_steps", [0, 70])
def test_the_view_holds_the_request_wherever_it_is_buried(encoder, where, later_steps):
    shared = learn_shared([BURIED[where](f"order {n} is late", n) for n in range(1, 9)])
    messages = BURIED[where](TASK, 77) + steps(later_steps)
    ids = View(ROOMY, Encoder(encoder.tokenizer, shared)).extend(messages)
    assert TASK in encoder.tokenizer.decode(ids) and len(ids) <= ROOMY.window


def test_a_yes_does_not_push_out_the_request_that_it_belongs_to(encoder):
    request = [
        said("assistant", "Done"),
        said("user", f"{TASK}{' bag' * 20}"),
        said("assistant", "Sure?"),
        said("user", "yes"),
    ]
    assert TASK in encoder.tokenizer.decode(View(ROOMY, encoder).extend([said("user", "Hi"), *request, *steps(70)]))


@given(st.lists(st.tuples(st.sampled_from(["user", "tool"]), st.integers(0, 200)), max_size=25), st.integers(0, 8))
def test_a_view_depends_on_what_is_sent_alone_and_stays_in_its_window(encoder, turns, kept):
    rng, view, messages = random.Random(0), View(CONFIG, encoder), conversation([])
    for role, length in turns:
        messages += [said("assistant", filler(rng, length)), said(role, filler(rng, length // 2))]
        sent = messages[:2] + messages[2:][-2 * kept :]
        assert view.extend(sent) == View(CONFIG, encoder).extend(sent) and len(view.extend(sent)) <= CONFIG.window


def test_what_is_clipped_is_counted(encoder):
    view = View(CONFIG, encoder)
    view.extend([said("user", "bag " * 99), *conversation([3, 80, 90])[2:]])
    assert view.tally == {"requests": 1, "clipped_requests": 1, "observations": 3, "clipped_observations": 2}
