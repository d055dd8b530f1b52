"""Phase 1: for each task, the shortest trajectory that succeeded at the highest level."""

from collections.abc import Iterable

from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.files import write_json, write_jsonl
from effort_router.core.messages import action_positions
from effort_router.core.progress import note
from effort_router.core.records import Episode, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.envs.experiment import Experiment
from effort_router.routers.fixed import FixedRouter


def shortest_success(trajectories: Iterable[Trajectory]) -> Trajectory | None:
    successes = [trajectory for trajectory in trajectories if trajectory.success]
    return min(successes, key=lambda trajectory: len(action_positions(trajectory.messages)), default=None)


def collect(experiment: Experiment) -> None:
    """Also runs every fixed level on the training tasks, from which λ and κ are measured."""
    config, splits = experiment.config, experiment.splits

    async def attempt(task: Task, level: str, number: int) -> tuple[Episode, Trajectory]:
        return await experiment.attempt(
            Attempt(task.id, level, FixedRouter(level), seed_of(config.seed, "collect", number))
        )

    async def fixed_levels(task: Task) -> list[Episode]:
        return [(await attempt(task, level, 0))[0] for level in experiment.levels]

    async def reference(task: Task) -> Trajectory | None:
        if experiment.suite.recorded:  # recorded runs enter at phase 2, which needs only the prompt
            return Trajectory(task.id, None, [{"role": "user", "content": task.prompt}])
        attempts = [await attempt(task, experiment.levels[-1], number) for number in range(config.collect.attempts)]
        return shortest_success(trajectory for _, trajectory in attempts)

    fixed = experiment.map(fixed_levels, splits["train"], "Fixed levels on training tasks")
    tasks = splits["train"] + splits["validation"]
    references = [each for each in experiment.map(reference, tasks, "Phase 1: trajectories") if each]
    solved = {trajectory.task_id for trajectory in references}
    for name in ("train", "validation"):
        if not any(task.id in solved for task in splits[name]):
            raise UserError(
                f"the backbone solved no {name} task at {experiment.levels[-1]}, so there is nothing to label"
            )
    if len(references) < len(tasks):
        note(f"{len(tasks) - len(references):,} of {len(tasks):,} tasks were never solved and have no trajectory.")

    write_json(experiment.dir.splits, {name: [task.id for task in part] for name, part in splits.items()})
    write_jsonl(experiment.dir.fixed_episodes, (episode for episodes in fixed for episode in episodes))
    write_jsonl(experiment.dir.trajectories, references)
