"""Where each conversation's own task begins, and the prompt by which equal tasks are kept in one split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from effort_router.core.identity import OPENING_CHARACTERS, fingerprint, instructions_of, media_of, without_clock
from effort_router.core.messages import Message, action_positions, text_of
from effort_router.core.records import Task, Trajectory
from effort_router.core.splits import prompt_key

# An opening is shared by different tasks if it goes on in many ways, or in a few that are a third of all the logs.
MANY_WAYS = 8
FEW_WAYS = 3


def shared_openings(trajectories: list[Trajectory]) -> list[int]:
    """How many of each one's first messages are few-shot examples or a script, with which other tasks open too."""
    steady = cache(without_clock)
    alike = defaultdict(list)
    for number, each in enumerate(trajectories):
        alike[steady(instructions_of(each.messages))].append((number, _exchanges(each.messages)))
    lengths = [0] * len(trajectories)
    waiting = list(alike.values())  # groups that are equal so far, each read one exchange further at a time
    while waiting:
        group = waiting.pop()
        if len(group) < FEW_WAYS:
            continue
        onward, asks, starts = defaultdict(list), set(), {}
        for number, exchanges in group:
            if (exchange := next(exchanges, None)) is None:
                continue
            start, asked, answer = exchange
            onward[asked, answer].append((number, exchanges))
            if start and trajectories[number].messages[start]["role"] == "user":
                asks.add(asked)
                starts[number] = start
        ways = min(len(asks), len({trajectories[number].task_id for number in starts}))
        if ways >= MANY_WAYS or (ways >= FEW_WAYS and 3 * len(starts) >= len(trajectories)):
            for number, start in starts.items():
                lengths[number] = start
        waiting += onward.values()
    return [0 if _is_greeting(x.messages[:n]) else n for x, n in zip(trajectories, lengths, strict=True)]


def _exchanges(messages: list[Message]) -> Iterator[tuple[int, tuple[str, ...], str]]:
    """For each answer: where what led to it starts, what that was, and the answer."""
    start = 0
    for at in action_positions(messages):
        asked = tuple(fingerprint(x) for x in messages[start:at] if x["role"] in ("user", "tool"))
        yield start, asked, fingerprint(messages[at])
        start = at + 1


def _is_greeting(opening: list[Message]) -> bool:
    """One short turn with an answer that is no shorter, which an example's label would be."""
    asked = [text_of(message) for message in opening if message["role"] == "user"]
    if len(asked) != 1 or any(map(media_of, opening)):
        return not asked
    return len(asked[0]) < OPENING_CHARACTERS and len(asked[0]) <= len(text_of(opening[-1]))


def first_words(messages: list[Message]) -> str:
    """What the user opened with. It runs on past a greeting, which is no task."""
    prompt = ""
    for message in messages:
        if message["role"] == "user" and len(prompt) < OPENING_CHARACTERS:
            prompt = f"{prompt}\n{text_of(message)}".strip()
    return prompt


def own_prompts(references: list[Trajectory]) -> list[str]:
    """What each one was asked to do, whether in its first turns, after examples, in an image or in its instructions."""
    asked = []
    for each, shared in zip(references, shared_openings(references), strict=True):
        examples = [at for at in each.context if at < min(each.steps, default=0)]
        asked.append(_asked(each.messages[max(shared, max(examples, default=-1) + 1) :]))
    steady = cache(without_clock)
    instructions = [steady(instructions_of(each.messages)) for each in references]
    pairs = set(zip(asked, instructions, strict=True))
    instructions_with, asked_with = Counter(x for x, _ in pairs), Counter(x for _, x in pairs)
    # The rarer of the two is the task: many tasks share a "Begin.", and many share each version of a system prompt.
    return [
        f"{told}\n{words}" if instructions_with[words] > asked_with[told] else words
        for words, told in zip(asked, instructions, strict=True)
    ]


def _asked(messages: list[Message]) -> str:
    """The user's turns before the first answer, and further ones while those may be only a greeting."""
    prompt, is_answered = "", False
    for message in messages:
        is_answered |= message["role"] == "assistant" and bool(prompt)
        if is_answered and len(prompt) >= OPENING_CHARACTERS:
            break
        if message["role"] == "user":
            prompt = "\n".join([prompt, text_of(message), *media_of(message)]).strip()
    return prompt


def tasks_of(references: list[Trajectory]) -> list[Task]:
    """Splits keep equal prompts together, so all repeats of a task, and of any task equal to one, get one prompt."""
    from scipy.cluster.hierarchy import DisjointSet

    own = {x.task_id: Task(x.task_id, prompt) for x, prompt in zip(references, own_prompts(references), strict=True)}
    joined = DisjointSet(own)
    first_with: dict[str, str] = {}
    for task in own.values():
        joined.merge(task.id, first_with.setdefault(prompt_key(task), task.id))
        if repeated(task.id) in own:
            joined.merge(task.id, repeated(task.id))
    prompts: dict[str, str] = {}
    for ids in joined.subsets():
        prompts |= dict.fromkeys(ids, own[min(ids)].prompt)
    return [Task(task_id, prompts[task_id]) for task_id in own]


def repeated(task_id: str) -> str:
    """`t1` for its repeat `t1#2`."""
    return re.sub(r"(#\d+)+$", "", task_id)
