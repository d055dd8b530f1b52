"""Logged tasks: there is no environment, so they can only be replayed, and what is measured is agreement."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from effort_router.core.config import Config
from effort_router.core.episode import Attempt
from effort_router.core.records import Episode, Task, Trajectory
from effort_router.core.splits import Splits
from effort_router.envs.data.logs.backbone import current_level
from effort_router.envs.data.logs.openings import tasks_of
from effort_router.envs.data.logs.references import digest_of_references, read_references
from effort_router.envs.suite import Run, Suite, check_real_backbone, for_backbone


@dataclass(frozen=True)
class LoggedSuite(Suite):
    measures: ClassVar[Literal["success", "agreement"]] = "agreement"

    async def attempt(self, attempt: Attempt, run: Run) -> tuple[Episode, Trajectory]:
        return await self.replay(attempt, run)

    def can_play(self, task: Task, run: Run) -> bool:
        return task.id in run.labelled

    def given_references(self, splits: Splits) -> list[Trajectory]:
        wanted = {task.id for tasks in splits.values() for task in tasks}
        return [each for each in self.references if each.task_id in wanted]


def load(config: Config) -> Suite:
    path = config.env.file
    check_real_backbone(config)
    logs = read_references(path, config)
    references, tasks = logs.trajectories, tasks_of(logs.trajectories)
    level, at_no_level = current_level(logs.lines, config.backbone)
    fields = for_backbone(
        config,
        path.name,
        tasks,
        notes=logs.notes + ([at_no_level] if at_no_level else []),
        current_level=level,
        baseline_missing=None if level or config.baseline.level else at_no_level,
    )
    return LoggedSuite(**fields, references=references, digest=digest_of_references(references), bought_in="label")
