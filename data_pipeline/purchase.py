"""Buying as many whole questions or conversations as the budget covers, evaluation first.

Tasks are bought in a fixed order and the longest finished run of them is kept. Saved calls are free, so an
interrupted purchase walks over what it has and goes on.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain, takewhile, zip_longest
from typing import TypeVar

from effort_router.core.errors import UserError
from effort_router.core.files import read_json, write_json
from effort_router.core.llm.budget import OverBudget
from effort_router.core.progress import note
from effort_router.core.records import Bought, Task
from effort_router.core.splits import FEWEST_PER_SPLIT
from effort_router.experiment.experiment import Experiment

T = TypeVar("T")

HELD_OUT_SHARE = 0.6  # of the budget, at least: the pilot's fifth, and half of the rest
TEACHER_SHARE = 0.2
SHOWN_FROM = 10  # smaller rounds get no progress bar


class Purchase:
    def __init__(self, experiment: Experiment) -> None:
        assert experiment.suite.bought_in
        self.experiment = experiment
        self._budget = experiment.models.calls.budget
        config, path, stamp = experiment.config, experiment.dir.bought, experiment.dir.stamp(experiment.suite.bought_in)
        earlier = read_json(path, Bought) if path.exists() else None
        earlier = earlier if earlier and earlier.stamp == stamp else None
        self.is_paid_for = bool(earlier and earlier.tasks and not earlier.short_at)
        # Shares are of what was left when these settings were first run, so that a resumed run draws the same lines.
        spent = earlier.spent_before if earlier else self._budget.spent_usd
        self._record = Bought(stamp, spent)
        if not earlier:
            write_json(path, self._record)
        self._room = (config.budget_usd or math.inf) - spent - self._budget.doubtful_usd
        if "teacher" in config.endpoints:
            self._room *= 1 - TEACHER_SHARE

    @property
    def doubt(self) -> str:
        """To end a message on the budget with, where failed calls have taken part of it."""
        return f" {self._budget.doubt}".rstrip()

    def in_rounds(
        self, items: Sequence[T], usd: Callable[[T], float], share: float, buy: Callable[[Sequence[T]], None]
    ) -> None:
        """Until `share` of the budget is spent. A round takes half of what is left, so little is cut off half done."""
        line = self._budget.pause_at = self._record.spent_before + share * self._room
        with suppress(OverBudget):
            done = 0
            while done < len(items):
                left, end = (line - self._budget.spent_usd) / 2, done
                while end < len(items) and usd(items[end]) <= left:
                    left -= usd(items[end])
                    end += 1
                end = max(end, done + 1)
                buy(items[done:end])
                done = end
        self._budget.pause_at = math.inf

    def _held_out(self, usd: Callable[[Task], float]) -> tuple[list[Task], float]:
        """Test and validation tasks in the order that they are bought, and their share of the budget."""
        splits = self.experiment.splits
        tasks = [task for task in chain(*zip_longest(splits["test"], splits["validation"])) if task]
        return tasks, max(1 - sum(map(usd, splits["train"])) / self._room, HELD_OUT_SHARE) if self._room > 0 else 0

    def test_tasks_covered(self, usd: Callable[[Task], float], pilot_usd: float) -> int:
        """About how many test tasks `buy` will get. With folds, every task that it gets is one."""
        splits = self.experiment.splits
        held_out, share = self._held_out(usd)
        everything = [*held_out, *splits["train"]]
        if self.experiment.config.folds:
            return sum(total <= self._room for total in accumulate(map(usd, everything)))
        tests = {task.id for task in splits["test"]}
        if sum(map(usd, everything)) <= self._room:
            return len(tests)
        # The pilot's tasks are training tasks, but it is paid for before the held-out ones.
        room = max(share * self._room - pilot_usd, self._room - sum(map(usd, splits["train"])))
        totals = accumulate(map(usd, held_out))
        return sum(task.id in tests and total <= room for task, total in zip(held_out, totals, strict=True))

    def buy(
        self,
        usd: Callable[[Task], float],
        buy: Callable[[Sequence[Task], str | None], None],
        has: Callable[[Task], bool],
    ) -> list[Task]:
        """`usd` estimates a task's cost, `buy` pays for tasks under a title, and `has` says if one is finished."""
        splits = self.experiment.splits
        buy([task for tasks in splits.values() for task in tasks[:FEWEST_PER_SPLIT]], None)
        held_out, share = self._held_out(usd)

        def titled(title: str) -> Callable[[Sequence[Task]], None]:
            return lambda some: buy(some, title if len(some) >= SHOWN_FROM else None)

        self.in_rounds(held_out, usd, share, titled("Held-out tasks"))
        self.in_rounds(splits["train"], usd, 1, titled("Training tasks"))
        # Whatever training left over goes to evaluation.
        if all(map(has, splits["train"])):
            self.in_rounds([task for task in held_out if not has(task)], usd, 1, titled("Held-out tasks"))
        bought = [*takewhile(has, splits["train"]), *takewhile(has, held_out)]
        if len(bought) < len(self.experiment.tasks):
            self._record = replace(self._record, short_at=self._budget.limit)
        return bought

    def keep(self, task_ids: set[str], what: str, notes: Sequence[str] = ()) -> None:
        """Records the tasks that later stages work on."""
        for name, tasks in self.experiment.splits.items():
            if sum(task.id in task_ids for task in tasks) < FEWEST_PER_SPLIT:
                raise UserError(
                    f"fewer than {FEWEST_PER_SPLIT} {name} {what} could be bought and judged; raise budget_usd."
                    + self.doubt
                )
        if self._record.short_at:
            notes = [
                *notes,
                f"budget_usd={self._record.short_at:g} covered a random {len(task_ids):,} of the "
                f"{len(self.experiment.tasks):,} {what}. Raise it and run the same command to use more.{self.doubt}",
            ]
        write_json(self.experiment.dir.bought, replace(self._record, tasks=sorted(task_ids), notes=list(notes)))
        for line in notes:
            note(line)
