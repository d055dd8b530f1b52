"""Which imported trajectories serve as references."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from effort_router.core.config import Config
from effort_router.core.errors import UserError
from effort_router.core.records import Task, Trajectory
from effort_router.core.seeds import digest_of
from effort_router.core.splits import prompt_key
from effort_router.envs.data.logs.backbone import check_replayable, routing_notes
from effort_router.envs.data.logs.openings import first_words, tasks_of
from effort_router.envs.data.logs.reader import Logs, read_logs

# Reports may be published, so they name only the reasons that benchmarks and agents define. A log's own may be private.
KNOWN_ENDINGS = (
    *("user_stop", "agent_stop", "max_steps", "too_many_errors", "agent_error", "user_error", "timeout"),
    *("infrastructure_error", "context_window_exceeded", "unexpected_error"),
    *("submitted", "limitsexceeded", "timeexceeded", "exit_cost", "exit_context", "exit_format", "exit_error"),
    *("submitted (exit_cost)", "submitted (exit_context)", "submitted (exit_format)", "submitted (exit_error)"),
    *("error", "message_limit", "token_limit", "time_limit", "working_limit", "context_limit", "cost_limit"),
)


def shortest_success(trajectories: Iterable[Trajectory]) -> Trajectory | None:
    successes = [trajectory for trajectory in trajectories if trajectory.success]
    return min(successes, key=lambda trajectory: len(trajectory.steps), default=None)


def read_references(path: Path, config: Config) -> Logs:
    """Each task's shortest success, or else its episodes of unknown outcome; with notes on what was left out."""
    logs = read_logs([path], config.env.tools, config.env.outcomes)
    # The router may have chosen too low a level, and a low level would then agree with its own mistake.
    trusted = [each for each in logs.trajectories if each.success or not each.steered]
    if not trusted:
        raise UserError(
            f"the router steered every conversation in {path}, and none is known to have succeeded. "
            "Give their outcomes with env.outcomes=FILE, or log some that it does not steer, with `serve --share` "
            "below 1."
        )
    references = _best_of_each_task(trusted)
    if not references:
        raise UserError(f"every episode in {path} failed, so none can serve as a reference")
    check_replayable(references, config.backbone, path)

    notes, total = [*logs.notes, *ending_notes(logs.trajectories), *routing_notes(logs.lines)], len(logs.trajectories)
    if steered := total - len(trusted):
        notes.append(
            f"{steered:,} of {total:,} conversations were steered by the router and are not known to have succeeded, "
            "so they are left out."
        )
    if unused := len(trusted) - len(references):
        notes.append(f"{unused:,} of {total:,} episodes failed or are repeats, and are left out.")
    return replace(logs, trajectories=references, notes=notes)


def _best_of_each_task(trajectories: list[Trajectory]) -> list[Trajectory]:
    """A task's further episodes are named `task#1`, `task#2` and so on."""
    by_task = defaultdict(list)
    distinct = {digest_of((each.messages, each.success)): each for each in reversed(trajectories)}
    for trajectory in reversed(distinct.values()):
        by_task[trajectory.task_id].append(trajectory)
    references = []
    for task_id, episodes in by_task.items():
        best = shortest_success(episodes)
        usable = [best] if best else [each for each in episodes if each.success is None]
        names = (name for number in count(1) if (name := f"{task_id}#{number}") not in by_task)
        references += [*usable[:1], *(replace(each, task_id=next(names)) for each in usable[1:])]
    return references


def ending_notes(trajectories: list[Trajectory]) -> list[str]:
    logged = (each.ending.lower() for each in trajectories if each.ending)
    endings = Counter(ending if ending in KNOWN_ENDINGS else "another reason" for ending in logged)
    counts = ", ".join(f"{number:,} by {ending}" for ending, number in endings.most_common())
    return [f"The logs say how {endings.total():,} episodes ended: {counts}."] if endings else []


def digest_of_references(references: list[Trajectory]) -> str:
    """It leaves out how episodes ended, and takes in any grouping that the first words do not give."""
    tasks = zip(tasks_of(references), references, strict=True)
    regrouped = [task for task, each in tasks if prompt_key(task) != prompt_key(Task("", first_words(each.messages)))]
    return digest_of([*(replace(each, ending=None).record() for each in references), *regrouped])
