"""One conversation is one task, however its client cut it up, and different tasks stay different."""

import json
import random
from collections import Counter

import pytest
from conftest import ROOT, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from effort_router.core.config.recipes import load_config
from effort_router.core.identity import without_clock
from effort_router.core.messages import text_of, tool_call
from effort_router.core.splits import fold_tasks, split_tasks
from effort_router.core.wire import APIS
from effort_router.envs.data.logs.reader import read_logs
from effort_router.envs.loading import load_suite
from effort_router.serving.conversations import Conversations

CASES = ROOT.parent / "shared" / "cases" / "logs"
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def said(role, text):
    return {"role": role, "content": text}


def dialogue(*texts):
    return [said("assistant" if number % 2 else "user", text) for number, text in enumerate(texts)]


def request(history, reply, **more):
    return {"request": {"messages": history, "tools": TOOLS, **more}, "response": {"choices": [{"message": reply}]}}


def requests(messages):
    return [request(messages[:at], x) for at, x in enumerate(messages) if x["role"] == "assistant"]


def read(folder, lines):
    return read_logs([write_lines(folder / "log.jsonl", lines)]).trajectories


def config_of(path, *more):
    return load_config("logs", [f"env.path={path}", "backbone.model=gpt-oss-20b", "budget_usd=1", *more])


def suite_of(folder, lines):
    return load_suite(config_of(write_lines(folder / "log.jsonl", lines)))


def conversation(rng, name, steps):
    """Exchanges of its own, among stock ones that every conversation has, but never two of those in a row."""
    messages = dialogue("Hi", "Hello! How can I help?") * rng.randrange(2) + [said("user", f"Sort out order {name}.")]
    for step in range(steps):
        if step % 2 and rng.random() < 0.7:
            messages += [said("assistant", "OK"), said("user", "yes")]
        elif rng.random() < 0.5:
            call = tool_call(f"c{step}", "look", {"at": f"{name}.{step}"})
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{step}", "content": "found"})
        else:
            messages += [said("assistant", f"Part {name}.{step} is done."), said("user", "yes")]
    return [*messages, said("assistant", "Goodbye.")]


def from_answer(history, count):
    """From the `count`th last answer on, or everything."""
    answers = [at for at, message in enumerate(history) if message["role"] == "assistant"]
    return history[answers[-count] :] if len(answers) > count else history


def task_in(history):
    return [message for message in history if text_of(message).startswith("Sort out")]


def with_head(history, head):
    return history if len(recent := from_answer(history, 3)) == len(history) else [*head(recent), *recent]


CUTS = {
    "whole": lambda history: history,
    "window": lambda history: from_answer(history, 3),
    "task and window": lambda history: with_head(history, lambda recent: [] if task_in(recent) else task_in(history)),
    "cleared": lambda history: [
        x | {"content": "[cleared]"} if x["role"] == "tool" and at < len(history) - 2 else x
        for at, x in enumerate(history)
    ],
    "summary": lambda history: with_head(history, lambda _: [said("user", f"So far: {len(history)} turns.")]),
}


def traffic(rng, cut, clock):
    """The lines of 12 conversations, and each conversation's steps as (history, reply)."""
    lines, truth = [], []
    for name in range(12):
        messages = conversation(rng, name, rng.randrange(1, 9))
        paths = [(messages, 0)]
        if len(messages) > 8 and rng.random() < 0.3:  # the user edits a late turn
            at = max(at for at, message in enumerate(messages) if message["role"] == "assistant" and at < 7)
            edit = messages[at + 1] | {"content": f"No, the other one of {name}."}
            paths.append(([*messages[: at + 1], edit, said("assistant", f"Changed {name}.")], at + 1))
        steps = []
        for path, start in paths:
            for at in (at for at in range(start, len(path)) if path[at]["role"] == "assistant"):
                system = said("system", f"Be brief. The time is 10:{rng.randrange(60) if clock else 0:02}.")
                history = [system, *CUTS[cut](path[:at])]
                steps.append((history, path[at]))
                lines.append(request(history, path[at]))
                if rng.random() < 0.15:
                    lines.append(request(history, None) | {"response": {"error": {"message": "busy"}}})
                if rng.random() < 0.15 and at < len(path) - 1:
                    lines.append(request(history, said("assistant", f"A reply that {name} threw away.")))
        truth.append(steps)
    rng.shuffle(lines)
    return lines, truth


def summed_up(steps):
    """A greeting is the same in all conversations but for the clock, so nothing says whose each one is."""
    return sorted(json.dumps([history[len(history) == 2 :], reply], sort_keys=True) for history, reply in steps)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(list(CUTS)), st.booleans(), st.integers(1, 3))
def test_however_a_client_cuts_a_conversation_up_its_steps_count_once_in_one_split(
    tmp_path_factory, seed, cut, clock, files
):
    folder = tmp_path_factory.mktemp("logs")
    lines, truth = traffic(random.Random(seed), cut, clock)
    for number in range(files):
        write_lines(folder / f"{number}.jsonl", lines[number::files])
    config = config_of(folder)
    suite = load_suite(config)
    found = {x.task_id: summed_up((x.history(at), x.messages[at]) for at in x.steps) for x in suite.references}
    assert sorted(found.values()) == sorted(map(summed_up, truth))
    placed = [task.id for tasks in split_tasks(suite.tasks, config.split, seed).values() for task in tasks]
    assert sorted(placed) == sorted(found) and len({task.prompt for task in suite.tasks}) == 12


@pytest.mark.skipif(not CASES.exists(), reason="no shared cases")
@pytest.mark.parametrize(
    ("name", "tasks", "steps"),
    [
        *[("sliding-window", 4, 32), ("pruned-history", 1, 10), ("cumulative", 4, 12)],
        *[("task-in-system", 12, 12), ("few-shot", 12, 12), ("images", 12, 12)],
    ],
)
def test_the_shared_cases(name, tasks, steps):
    suite = load_suite(config_of(CASES / f"{name}.jsonl"))
    assert len(suite.tasks) == len({task.prompt for task in suite.tasks}) == tasks
    assert sum(len(each.steps) for each in suite.references) == steps


@pytest.mark.parametrize("line", ["with its id", "with an id of its own", "with no reply", "sharegpt"])
def test_a_line_for_each_step_is_one_conversation(tmp_path, line):
    lines = []
    for name in range(4):
        messages = dialogue(f"Cancel {name}", "Why?", "Too late", "Sure?", "yes", "Done")
        for end in (2, 4, 6):
            turns = [{"from": x["role"], "value": x["content"]} for x in messages[:end]]
            forms = {
                "with its id": {"conversation_id": name, "messages": messages[:end], "success": end == 6},
                "with an id of its own": {"id": len(lines), "messages": messages[:end], "success": True},
                "with no reply": {"messages": [*messages[:end], said("user", "Too late" if end == 2 else "yes")]},
                "sharegpt": {"conversations": turns},
            }
            lines.append(forms[line])
    assert [(len(x.steps), x.success is False) for x in read(tmp_path, lines)] == [(3, False)] * 4


@pytest.mark.parametrize("logged", ["whole", "last request", "every request"])
def test_conversations_that_only_share_stock_turns_stay_apart(tmp_path, logged):
    stock = ["I have cancelled that for you, and the refund is on its way.", "thanks", "Anything else?", "no", "Bye"]
    talks = [
        dialogue("Hi", "Hello!", *[f"About {name}", "Go on"] * (name % 3), f"Cancel {name}", *stock[: 1 + name % 3 * 2])
        for name in range(9)
    ]
    forms = {
        "whole": lambda x: [{"messages": x}],
        "last request": lambda x: requests(x)[-1:],
        "every request": requests,
    }
    found = read(tmp_path, [line for talk in talks for line in forms[logged](talk)])
    assert [x.messages for x in found] == talks and not any(x.sent or x.context for x in found)


def test_two_conversations_with_one_scripted_opening_are_two(tmp_path):
    script = ["Hello, I am writing from the app about one of my orders.", "Which one?"]
    talks = [dialogue(*script, "The lamp", "Sent"), dialogue(*script, "The rug", "Sent")]
    found = read(tmp_path, [line for talk in talks for line in requests(talk)])
    assert [(x.messages, x.steps) for x in found] == [(talk, [1, 3]) for talk in talks]


@pytest.mark.parametrize("clue", ["name", "quoted summary"])
def test_a_conversation_that_starts_over_from_a_summary_is_still_one(tmp_path, clue):
    lines = []
    for name in range(3):
        summary = f"The customer asked for a new lamp, and we have agreed to send one for order number {name}."
        opening = f"Summary: {summary}" if clue == "quoted summary" else f"We spoke about {name}."
        both = requests(dialogue(f"Lamp {name}?", "Yes", "Sum up.", summary)) + requests(dialogue(opening, "Sent"))
        lines += [x | {"thread_id": name} if clue == "name" else x for x in both]
    found = read(tmp_path, lines)
    assert [[len(x.history(at)) for at in x.steps] for x in found] == [[1, 3, 1]] * 3


def test_a_reply_that_broke_off_is_no_step_though_the_client_went_on_with_it(tmp_path):
    first, second = requests(dialogue("Describe lamp 7", "It is a", "Go on", "Brass lamp."))
    first["request"]["stream"] = True
    [found] = read(tmp_path, [first, second])
    assert found.steps == [3]


def test_chained_responses_keep_each_steps_instructions_and_their_branches(tmp_path):
    def line(name, previous, instructions):
        output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": name}]}]
        body = {"instructions": instructions, "input": f"Part 1{name}?", "previous_response_id": previous}
        return {"request": body, "response": {"id": name, "output": output}}

    chain = [line("a", None, "Plan"), line("b", "a", "Plan"), line("c", "b", "Plan"), line("d", "c", "Act")]
    [found] = read(tmp_path, [*chain, line("e", "a", "Act")])
    sent = {text_of(found.messages[at]): (text_of(found.history(at)[0]), len(found.history(at))) for at in found.steps}
    assert sent == {"a": ("Plan", 2), "b": ("Plan", 4), "c": ("Plan", 6), "d": ("Act", 8), "e": ("Act", 4)}


def test_repeats_of_a_task_share_a_split_and_a_fold_however_they_are_worded(tmp_path):
    lines = [
        {"task_id": f"t{task}" + "#1" * (trial == 2), "messages": dialogue(f"Wording {trial} of {task}", "Done")}
        for task in range(20)
        for trial in range(3)
    ]
    suite, split = suite_of(tmp_path, lines), config_of("x").split
    assert len({task.id for task in suite.tasks}) == 60
    for splits in (split_tasks(suite.tasks, split, 0), *fold_tasks(suite.tasks, split, 4, 0)):
        for tasks in splits.values():
            assert set(Counter(task.id.partition("#")[0] for task in tasks).values()) == {3}


def picture(name):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{name}"}}
    return [said("user", [{"type": "text", "text": "What is the total on this receipt, in euros and cents?"}, image])]


EXAMPLES = dialogue("2+2", "4", "3+5", "8")
OPENINGS = {
    "system": lambda n: [said("system", f"Book a room for 2027-03-{n + 1:02}."), said("user", "Begin.")],
    "few-shot": lambda n: [*EXAMPLES, said("user", f"{n}+9")],
    "image": picture,
    "preamble": lambda n: [said("user", "Follow the house rules in all that you do here."), said("user", f"Task {n}")],
}


def at_time(minute, messages):
    return [said("system", f"Today is Monday, 4 January 2027, 09:{minute:02}."), *messages]


@pytest.mark.parametrize("kind", OPENINGS)
@pytest.mark.parametrize("by_request", [False, True])
def test_tasks_differ_wherever_they_are_stated_and_equal_ones_stay_together(tmp_path, kind, by_request):
    talks = [
        at_time(2 * task + trial, [*OPENINGS[kind](task), said("assistant", f"Answer {trial}")])
        for task in range(12)
        for trial in range(2)
    ]
    lines = [request(x[:-1], x[-1]) | {"task_id": n} if by_request else {"messages": x} for n, x in enumerate(talks)]
    suite = suite_of(tmp_path, lines)
    # Two logged replies to one request are a retry.
    assert Counter(Counter(task.prompt for task in suite.tasks).values()) == {1 if by_request else 2: 12}
    assert all(each.steps == [len(each.messages) - 1] for each in suite.references)


def test_a_task_under_several_versions_of_the_system_prompt_stays_in_one_split(tmp_path):
    talks = [[said("system", f"Version {v}"), *dialogue(f"Task {n}", "Done")] for n in range(10) for v in range(3)]
    assert len({task.prompt for task in suite_of(tmp_path, [{"messages": x} for x in talks]).tasks}) == 10


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Current date: 2027-01-02", "Current date: 2027-11-30", True),
        ("Help. It is 9:05 pm on Monday.", "Help. It is 11:45 am on Friday.", True),
        ("Today's date is January 2nd, 2027. Help.", "Today's date is March 14th, 2027. Help.", True),
        ("<now>2027-01-02T10:00:01.5Z</now>", "<now>2027-01-02T11:30:09.25Z</now>", True),
        ("Help.\nDate: 02/01/2027\nSession ID: a-17", "Help.\nDate: 03/01/2027\nSession ID: b-9", True),
        ("Your task now: read meter 3", "Your task now: read meter 4", False),
        ("Book the 14:30 train on 2027-01-02", "Book the 15:30 train on 2027-01-02", False),
        ("It is 10:00. Add 2 and 3", "It is 10:00. Add 2 and 4", False),
    ],
)
def test_a_clock_is_left_out_of_instructions_and_a_task_is_not(first, second, same):
    assert (without_clock(first) == without_clock(second)) == same


def name_of(memory, messages):
    return memory.recognise(APIS["chat"], {"messages": messages}, None).conversation


@pytest.mark.parametrize("kind", OPENINGS)
def test_the_proxy_names_each_task_apart_and_keeps_the_name(kind):
    memory = Conversations(10**6)
    names = [name_of(memory, at_time(0, OPENINGS[kind](task))) for task in range(20)]
    assert len(set(names)) == 20
    following = [at_time(5, [*OPENINGS[kind](n), said("assistant", "OK"), said("user", "yes")]) for n in range(20)]
    assert [name_of(memory, each) for each in following] == names
    restarted = Conversations(10**6)
    assert [name_of(restarted, each) for each in following] == names


@pytest.mark.parametrize("cut", CUTS)
def test_the_proxy_follows_a_conversation_whose_history_is_cut(cut):
    memory, names = Conversations(10**6), {task: set() for task in range(10)}
    for step in range(1, 18, 2):
        for task in names:
            turns = [text for n in range(9) for text in ("yes" if n % 2 else f"Part {n} of {task}", f"Did {task}.{n}")]
            history = CUTS[cut](dialogue(f"Sort out {task}", *turns[1:])[:step])
            names[task].add(name_of(memory, [said("system", f"Notes so far: {step}"), *history]))
    assert all(len(each) == 1 for each in names.values()) and len(set().union(*names.values())) == 10
