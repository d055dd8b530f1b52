"""Which of τ-bench's tasks train and which test, with nothing of a test task on the training side."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.files import json_lines, parse
from effort_router.core.records import Task
from effort_router.core.splits import Splits, prompt_key, split_tasks

TRAINING_SPLITS = {"retail": ["train", "dev"], "airline": []}
# Test tasks also list their look-ups and training tasks do not, so tasks are compared on their other calls.
READ_ONLY = ("get_", "find_", "list_", "search_", "calculate", "think", "transfer_")


@dataclass(frozen=True)
class Chosen:
    tasks: list[Task]
    originals: dict[str, Any]  # τ-bench's own task objects, which hold the answers
    splits: Splits | None
    notes: list[str]


def choose_tasks(config: Config, world_of: Callable[[str], Any]) -> Chosen:
    """`world_of` gives τ-bench's environment for one of its splits."""
    domain, path = config.env.tau.domain, config.env.path
    world = world_of("test")
    # τ-bench's logs number tasks like this, which lets `collect.path` leave out logs of test tasks.
    test = {str(index): each for index, each in enumerate(world.tasks)}
    twins = Twins(test)
    notes = []
    if path:
        training = _read_tasks(path, world, domain, twins)
    else:
        offered = {f"{x}-{i}": each for x in TRAINING_SPLITS[domain] for i, each in enumerate(world_of(x).tasks)}
        training = {key: each for key, each in offered.items() if not twins.of(each)}
        if dropped := sorted(offered.keys() - training.keys()):
            notes.append(f"Left out of training, for making the same changes as a test task: {', '.join(dropped)}.")

    originals = training | test
    tasks = {key: Task(key, each.instruction, each.user_id) for key, each in originals.items()}
    if not training:
        notes.append(
            f"τ-bench has no training tasks for {domain}, so its {len(test)} test tasks are split, and figures are not "
            "comparable with published ones. Give training tasks with env.path=FILE to test on all of them."
        )
        return Chosen(list(tasks.values()), originals, None, notes)
    parts = split_tasks([tasks[key] for key in training], config.split, config.seed)
    splits = {**parts, "train": parts["train"] + parts["test"], "test": [tasks[key] for key in test]}
    return Chosen(list(tasks.values()), originals, splits, notes)


class Twins:
    """Finds the test task that has the same instruction, or that asks for the same changes in other words."""

    def __init__(self, test: dict[str, Any]) -> None:
        self._by_words = {_words(each): key for key, each in test.items()}
        self._by_changes = {changes: key for key, each in test.items() if (changes := _changes(each))}

    def of(self, original: Any) -> str | None:
        return self._by_words.get(_words(original)) or self._by_changes.get(_changes(original))


def _words(original: Any) -> str:
    return prompt_key(Task("", original.instruction))


def _changes(original: Any) -> frozenset[str]:
    """The order of calls, of arguments and of the items in a list does not count."""
    return frozenset(x.name + _unordered(x.kwargs) for x in original.actions if not x.name.startswith(READ_ONLY))


def _unordered(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={_unordered(each)}" for key, each in value.items()]
    return f"[{','.join(sorted(map(_unordered, value)))}]" if isinstance(value, list) else json.dumps(value)


def _read_tasks(path: Path, world: Any, domain: str, twins: Twins) -> dict[str, Any]:
    from tau_bench.types import Task as Original

    originals: dict[str, Any] = {}
    copies = []
    for number, row in json_lines(path):
        where = f"{path}, line {number}"
        original = parse(Original, row, where)
        if not original.instruction.strip():
            raise UserError(f"{where}: the instruction is empty")
        if original.user_id not in world.data["users"]:
            raise UserError(f"{where}: τ-bench {domain} has no customer {original.user_id!r}")
        if unknown := [action.name for action in original.actions if action.name not in world.tools_map]:
            raise UserError(f"{where}: τ-bench {domain} has no tool {unknown[0]!r}")
        if twin := twins.of(original):
            copies.append(f"line {number} is test task {twin}")
        originals[f"file-{len(originals)}"] = original
    if not originals:
        raise UserError(f"{path} holds no tasks")
    if copies:
        raise UserError(
            f"{path}: remove the tasks that have the instruction or the database changes of a test task "
            f"({len(copies)} in all): {', '.join(copies[:50])}"
        )
    return originals
