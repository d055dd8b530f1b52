"""Phase 1: for each task, the shortest trajectory that succeeded at the highest level."""

from collections import defaultdict
from collections.abc import Sequence

from effort_router.core.episode import Attempt
from effort_router.core.errors import UserError
from effort_router.core.files import write_json, write_jsonl
from effort_router.core.messages import text_of
from effort_router.core.progress import note
from effort_router.core.records import Episode, Split, Task, Trajectory
from effort_router.core.seeds import seed_of, share_of
from effort_router.core.splits import prompt_key
from effort_router.data_pipeline.failures import Failures
from effort_router.data_pipeline.preflight.pilot import check_effort
from effort_router.data_pipeline.recording import record_questions
from effort_router.envs.data.logs.openings import own_prompts, repeated, tasks_of
from effort_router.envs.data.logs.references import shortest_success
from effort_router.experiment.experiment import Experiment
from effort_router.routers.fixed import FixedRouter

TRIAL_TASKS = 8


def collect(experiment: Experiment) -> None:
    """Also runs every fixed level on the training tasks, from which λ and κ are measured."""
    if experiment.suite.bought_in == "collect":
        record_questions(experiment)
        experiment = experiment.as_bought()
    suite, splits = experiment.suite, experiment.splits
    ids = {name: [task.id for task in tasks] for name, tasks in splits.items()}
    imported = _place_imported(experiment, ids) if experiment.config.collect.path else []
    sampler = _Sampler(experiment)
    fixed: list[Episode] = []
    if suite.calls_backbone:
        check_effort(experiment, splits["train"][:TRIAL_TASKS])
    if suite.measures == "success":
        fixed = [x for each in sampler.fixed_levels(splits["train"], "Fixed levels on training tasks") for x in each]
    references = imported or suite.given_references(splits) or sampler.references()
    sampler.failures.report()

    write_json(experiment.dir.splits, ids)
    write_jsonl(experiment.dir.fixed_episodes, fixed)
    write_jsonl(experiment.dir.trajectories, (each.record() for each in references))


class _Sampler:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.failures = Failures("episodes", experiment.config.most_lost)

    async def _attempt(self, task: Task, level: str, number: int) -> tuple[Episode, Trajectory]:
        seed = seed_of(self._experiment.config.seed, "collect", number)
        episode, trajectory = await self._experiment.attempt(Attempt(task.id, level, FixedRouter(level), seed))
        self.failures.count(episode.error if episode.ending == "crashed" else None)
        return episode, trajectory

    def fixed_levels(self, tasks: Sequence[Task], title: str) -> list[list[Episode]]:
        """Each task's episode at every level. A task with a crash is left out whole, so the levels stay comparable."""
        levels = self._experiment.levels

        async def play(item: tuple[Task, str]) -> Episode:
            return (await self._attempt(*item, 0))[0]

        episodes = self._experiment.map(play, [(task, level) for task in tasks for level in levels], title)
        by_task = [episodes[start : start + len(levels)] for start in range(0, len(episodes), len(levels))]
        return [each for each in by_task if all(episode.ending != "crashed" for episode in each)]

    def references(self) -> list[Trajectory]:
        experiment = self._experiment
        tasks, highest = experiment.splits["train"] + experiment.splits["validation"], experiment.levels[-1]
        successes: dict[str, dict[int, Trajectory]] = {task.id: {} for task in tasks}

        async def play(item: tuple[Task, int]) -> None:
            task, number = item
            if (trajectory := (await self._attempt(task, highest, number))[1]).success:
                successes[task.id][number] = trajectory

        attempts = range(experiment.config.collect.attempts)
        experiment.map(play, [(task, number) for task in tasks for number in attempts], "Phase 1: trajectories")
        for name in ("train", "validation"):
            if not any(successes[task.id] for task in experiment.splits[name]):
                raise UserError(f"the backbone solved no {name} task at {highest}, so there is nothing to label")
        references = [best for each in successes.values() if (best := shortest_success(each[n] for n in sorted(each)))]
        if len(references) < len(tasks):
            note(f"{len(tasks) - len(references):,} of {len(tasks):,} tasks were never solved and have no trajectory.")
        return references


def _place_imported(experiment: Experiment, ids: dict[Split, list[str]]) -> list[Trajectory]:
    """Imported trajectories in place of phase 1. Those of other tasks are added to `ids`; those of test tasks go."""
    config = experiment.config
    references = experiment.suite.references
    groups = [prompt_key(task) for task in tasks_of(references)]
    known = _splits_of_groups(experiment, groups)
    validation = config.split.validation / (1 - config.split.test)
    kept, used, training = [], set(), set(ids["train"])
    for trajectory, group in zip(references, groups, strict=True):
        if "test" in known[group]:
            continue
        drawn: Split = "validation" if share_of(config.seed, group) < validation else "train"
        split = "validation" if "validation" in known[group] else "train" if known[group] else drawn
        if trajectory.task_id not in experiment.tasks:
            ids[split].append(trajectory.task_id)
        elif split == "validation" and trajectory.task_id in training:
            continue  # it repeats a validation task, under a training task's id
        kept.append(trajectory)
        used.add(split)
    overlap = len(experiment.suite.references) - len(kept)
    if used != {"train", "validation"}:
        raise UserError(
            f"{config.collect.path} has too few trajectories for both training and validation: "
            f"{len(kept):,}, and {overlap:,} of test tasks, which are never trained on"
        )
    if overlap:
        note(f"{overlap:,} imported trajectories are of test tasks, and are left out.")
    return kept


def _splits_of_groups(experiment: Experiment, groups: list[str]) -> dict[str, set[Split]]:
    """For each group of imported repeats, the splits of the suite's tasks that any of them matches by id or prompt."""
    by_id = {task.id: name for name, tasks in experiment.splits.items() for task in tasks}
    by_prompt = {prompt_key(task): name for name, tasks in experiment.splits.items() for task in tasks}
    references = experiment.suite.references
    known: dict[str, set[Split]] = defaultdict(set)
    for trajectory, prompt, group in zip(references, own_prompts(references), groups, strict=True):
        opening = trajectory.messages[: trajectory.steps[0]]
        prompts = [prompt, *(text_of(message) for message in opening if message["role"] != "assistant")]
        matches = [by_id.get(trajectory.task_id) or by_id.get(repeated(trajectory.task_id))]
        matches += [by_prompt.get(prompt_key(Task("", each))) for each in prompts]
        known[group].update(filter(None, matches))
    return known
