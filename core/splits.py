"""Training, validation and test tasks, once or in folds. Equal prompts stay together, and whole groups on request."""

import unicodedata
from collections.abc import Iterable, Sequence

from effort_router.core.config.training import SplitConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Split, Task
from effort_router.core.seeds import seed_of

FEWEST_PER_SPLIT = 2
FEWEST_TEST_TASKS = 30  # below this a bootstrap interval is too narrow to trust

Splits = dict[Split, list[Task]]
Cluster = list[Task]  # tasks that are never parted


def prompt_key(task: Task) -> str:
    """Prompts that differ only in spacing, letter case or Unicode form count as equal."""
    return " ".join(unicodedata.normalize("NFKC", task.prompt).casefold().split())


def split_tasks(tasks: Iterable[Task], config: SplitConfig, seed: int) -> Splits:
    """A seeded split that does not depend on the order of `tasks`."""
    clusters = clusters_of(tasks, config.by_group, seed)
    shares = [config.test, config.validation, 1 - config.test - config.validation]
    test, validation, train = _dealt(clusters, shares, config.by_group)
    return _checked(test, validation, train, config.by_group)


def fold_tasks(tasks: Iterable[Task], config: SplitConfig, folds: int, seed: int) -> list[Splits]:
    """Every task is a test task once. A fold's validation tasks are a share of the other folds' tasks."""
    clusters = clusters_of(tasks, config.by_group, seed)
    if len(clusters) < folds:
        raise UserError(f"folds is {folds}, but there are only {len(clusters)} {_unit(config.by_group)}")
    parts = _dealt(clusters, [1 / folds] * folds, config.by_group)
    splits = []
    for index, test in enumerate(parts):
        # Starting after the test fold gives each fold other validation tasks.
        rest = [cluster for part in parts[index + 1 :] + parts[:index] for cluster in part]
        validation, train = _dealt(rest, [config.validation, 1 - config.validation], config.by_group)
        splits.append(_checked(test, validation, train, config.by_group))
    return splits


def clusters_of(tasks: Iterable[Task], by_group: bool, seed: int) -> list[Cluster]:
    """In seeded order. Groups that share a prompt become one."""
    tasks = sorted(tasks, key=lambda task: task.id)
    if by_group and (loose := [task.id for task in tasks if not task.group]):
        raise UserError(
            f"split.by_group needs a group for every task, and {len(loose):,} have none (first: {loose[0]})"
        )
    keys = [prompt_key(task) for task in tasks]
    joined = _joined_by_group(tasks, keys) if by_group else {}
    clusters: dict[str, Cluster] = {}
    for task, key in zip(tasks, keys, strict=True):
        clusters.setdefault(joined.get(key, key), []).append(task)
    return [clusters[key] for key in sorted(clusters, key=lambda key: (seed_of(seed, key), key))]


def _joined_by_group(tasks: Sequence[Task], keys: Sequence[str]) -> dict[str, str]:
    """For each prompt, the one that stands for its cluster."""
    from scipy.cluster.hierarchy import DisjointSet

    joined, first = DisjointSet(keys), dict(zip((task.group for task in tasks), keys, strict=True))
    for task, key in zip(tasks, keys, strict=True):
        joined.merge(first[task.group], key)
    return {key: joined[key] for key in keys}


def _dealt(clusters: list[Cluster], shares: Sequence[float], by_group: bool) -> list[list[Cluster]]:
    """Prompts are cut into runs. Groups differ in size, so each goes where it evens out the shares of tasks most."""
    if not by_group:
        ends = [round(sum(shares[: index + 1]) * len(clusters)) for index in range(len(shares))]
        return [clusters[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    parts: list[list[Cluster]] = [[] for _ in shares]
    total = sum(map(len, clusters))
    lacking = [share * total for share in shares]
    # A group too large for the smallest part is placed first, while there is room.
    smallest = min(shares) * total
    ordered = sorted(clusters, key=lambda cluster: -len(cluster) if len(cluster) > smallest else 0)
    for placed, cluster in enumerate(ordered):
        empty = [index for index, part in enumerate(parts) if not part]
        open_parts = empty if len(empty) == len(ordered) - placed else range(len(parts))
        index = max(open_parts, key=lacking.__getitem__)
        parts[index].append(cluster)
        lacking[index] -= len(cluster)
    return parts


def _checked(test: list[Cluster], validation: list[Cluster], train: list[Cluster], by_group: bool) -> Splits:
    parts: dict[Split, list[Cluster]] = {"train": train, "validation": validation, "test": test}
    splits = {name: [task for cluster in part for task in cluster] for name, part in parts.items()}
    for name, tasks in splits.items():
        if (prompts := len(set(map(prompt_key, tasks)))) < FEWEST_PER_SPLIT:
            raise UserError(
                f"too few tasks: {sum(map(len, parts.values()))} {_unit(by_group)} leave {prompts} "
                f"{'prompts ' * by_group}for the {name} split, and each split needs at least {FEWEST_PER_SPLIT}"
            )
    return splits


def _unit(by_group: bool) -> str:
    return "groups" if by_group else "distinct prompts"
