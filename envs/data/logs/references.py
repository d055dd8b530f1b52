"""Which imported trajectories serve as references, and the suite of the `logs` recipe."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.messages import action_positions, text_of
from effort_router.core.records import Task, Trajectory
from effort_router.core.seeds import digest_of
from effort_router.envs.data.logs.reader import read_logs

OPENING_CHARACTERS = 40


def shortest_success(trajectories: Iterable[Trajectory]) -> Trajectory | None:
    successes = [trajectory for trajectory in trajectories if trajectory.success]
    return min(successes, key=lambda trajectory: len(action_positions(trajectory.messages)), default=None)


def read_references(path: Path, config: Config) -> tuple[list[Trajectory], list[str]]:
    """Each task's shortest success, or else its episodes of unknown outcome; and notes on what was left out."""
    logs = read_logs([path], config.env.tools)
    by_task = defaultdict(list)
    distinct = {digest_of((each.messages, each.success)): each for each in reversed(logs.trajectories)}
    for trajectory in reversed(distinct.values()):
        by_task[trajectory.task_id].append(trajectory)
    references = []
    for task_id, episodes in by_task.items():
        best = shortest_success(episodes)
        usable = [best] if best else [each for each in episodes if each.success is None]
        references += [replace(each, task_id=f"{task_id}#{n}" if n else task_id) for n, each in enumerate(usable)]
    if not references:
        raise UserError(f"every episode in {path} failed, so none can serve as a reference")
    if bare := sum(lacks_tools(each) for each in references):
        raise UserError(
            f"{bare:,} of the {len(references):,} conversations in {path} call tools but have no tool schemas. "
            "Replayed without them, no level could make those calls, and every such step would look too hard. "
            "Give the schemas with env.tools=FILE."
        )
    if unused := len(logs.trajectories) - len(references):
        logs.notes.append(f"{unused:,} of {len(logs.trajectories):,} episodes failed or are repeats, and are left out.")
    return references, logs.notes


def digest_of_references(references: list[Trajectory]) -> str:
    """How an episode ended changes no result."""
    return digest_of([replace(each, ending=None).record() for each in references])


def lacks_tools(trajectory: Trajectory) -> bool:
    return not trajectory.tools and any(message.get("tool_calls") for message in trajectory.messages)


def task_of(trajectory: Trajectory) -> Task:
    """Its prompt runs on past a greeting, or every conversation that opens with one would fall in the same split."""
    prompt = ""
    for message in trajectory.messages:
        if message["role"] == "user" and len(prompt) < OPENING_CHARACTERS:
            prompt = f"{prompt}\n{text_of(message)}".strip()
    return Task(trajectory.task_id, prompt)
