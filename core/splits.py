"""Training, validation and test tasks. Equal prompts stay together."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from effort_router.core.config.training import SplitConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Split, Task
from effort_router.core.seeds import seed_of

FEWEST_PER_SPLIT = 2


def prompt_key(task: Task) -> str:
    """Prompts that differ only in spacing, letter case or Unicode form count as equal."""
    return " ".join(unicodedata.normalize("NFKC", task.prompt).casefold().split())


def split_tasks(tasks: Iterable[Task], shares: SplitConfig, seed: int) -> dict[Split, list[Task]]:
    """A seeded split that does not depend on the order of `tasks`."""
    by_prompt = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.id):
        by_prompt[prompt_key(task)].append(task)
    groups = [by_prompt[key] for key in sorted(by_prompt, key=lambda key: (seed_of(seed, key), key))]
    test = round(shares.test * len(groups))
    held_out = test + round(shares.validation * len(groups))
    parts: dict[Split, list[list[Task]]] = {
        "train": groups[held_out:],
        "validation": groups[test:held_out],
        "test": groups[:test],
    }
    for name, part in parts.items():
        if len(part) < FEWEST_PER_SPLIT:
            raise UserError(
                f"too few tasks: {len(groups)} distinct prompts leave {len(part)} for the {name} split, "
                f"and each split needs at least {FEWEST_PER_SPLIT}"
            )
    return {name: [task for group in part for task in group] for name, part in parts.items()}
