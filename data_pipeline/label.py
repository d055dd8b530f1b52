"""Phase 2: replay every step K times at each level, and count how often the action matches the reference."""

from dataclasses import replace
from statistics import fmean

from effort_router.core.client import Reply, Request
from effort_router.core.files import read_jsonl, write_json, write_jsonl
from effort_router.core.ledger import Counts, Price
from effort_router.core.messages import Message, action_positions, text_of
from effort_router.core.records import Episode, Evidence, Step, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.data_pipeline.matching import exact_match
from effort_router.data_pipeline.objective import fit_objective
from effort_router.envs.experiment import Experiment


def majority_label(evidence: dict[str, Evidence]) -> str | None:
    """The lowest level that matches more often than not."""
    return next((level for level, each in evidence.items() if each.match_rate > 0.5), None)


def unanimous_label(evidence: dict[str, Evidence]) -> str | None:
    """The lowest level that always matches, else the lowest of those that match most."""
    best = max(evidence, key=lambda level: evidence[level].match_rate)
    return best if evidence[best].matches else None


RULES = {"majority": majority_label, "unanimous": unanimous_label}


def label(experiment: Experiment) -> None:
    config, recorded = experiment.config, experiment.suite.recorded
    rule = RULES[config.label.rule]
    replay = _Replay(experiment)

    async def steps_of(trajectory: Trajectory) -> list[Step]:
        if recorded:
            cells = recorded.cells[trajectory.task_id]
            table = {len(trajectory.messages): {level: cells[level].evidence for level in experiment.levels}}
        else:
            table = await replay.trajectory(trajectory)
        return [Step(trajectory.task_id, at, evidence, rule(evidence)) for at, evidence in table.items()]

    trajectories = read_jsonl(experiment.dir.trajectories, Trajectory)
    steps = [step for each in experiment.map(steps_of, trajectories, "Phase 2: replay") for step in each]
    training = {task.id for task in experiment.splits["train"]}
    episodes = read_jsonl(experiment.dir.fixed_episodes, Episode)
    objective = fit_objective(config.objective, episodes, [step for step in steps if step.task_id in training])
    write_jsonl(experiment.dir.steps, steps)
    write_json(experiment.dir.objective, objective)


class _Replay:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    async def trajectory(self, trajectory: Trajectory) -> dict[int, dict[str, Evidence]]:
        """Goes level by level and in step order, so that each prompt extends the one before it."""
        config, rules = self._experiment.config, self._experiment.suite.rules
        table: dict[int, dict[str, Evidence]] = {at: {} for at in action_positions(trajectory.messages)}
        for level, price in zip(rules.levels, rules.prices, strict=True):
            previous_prompt = 0.0
            for at, evidence in table.items():
                # These seeds are not collection's, so the reference sample counts in no match rate.
                seeds = [seed_of(config.seed, "replay", trajectory.task_id, at, k) for k in range(config.label.samples)]
                requests = [Request(trajectory.messages[:at], seed, level, trajectory.tools) for seed in seeds]
                replies = [await self._experiment.models.backbone.complete(request) for request in requests]
                outputs = [reply.counts.output for reply in replies if reply.counts.output is not None]
                evidence[level.name] = Evidence(
                    samples=len(replies),
                    matches=sum([await self._matches(trajectory.messages[at], reply) for reply in replies]),
                    truncated=sum(reply.truncated for reply in replies),
                    output_tokens=fmean(outputs) if outputs else None,
                    usd=fmean(_warm_usd(reply.counts, previous_prompt, price) for reply in replies),
                    input_tokens=replies[0].counts.input,
                )
                previous_prompt = replies[0].counts.input or 0
        return table

    async def _matches(self, reference: Message, reply: Reply) -> bool:
        if reply.truncated:
            return False
        if (exact := exact_match(reference, reply.message)) is not None:
            return exact
        return await self._experiment.models.judge.same_message(text_of(reference), text_of(reply.message))


def _warm_usd(counts: Counts, previous_prompt: float, price: Price) -> float:
    """The step's cost had the episode been at this level all along. Replay's own cache hits say nothing of that."""
    cached = None if counts.cached is None else min(previous_prompt, counts.input or 0)
    return price.bill(replace(counts, cached=cached)).usd
