"""Labelled steps as token rows with their targets."""

from dataclasses import dataclass

import numpy as np

from effort_router.core.records import Objective, Rationale, Step
from effort_router.data_pipeline.labelled import LabelledEpisode
from effort_router.routers.routing import Routing
from effort_router.routers.rows import Branch, Row, rows_of
from effort_router.routers.view import Encoder, Ids, View

LEAST_COST_RATIO = 0.01  # a free call has no logarithm


@dataclass(frozen=True)
class Example:
    """A row with a target for each of its marks. A step with more to read has two marks: before and after."""

    task_id: str
    row: Row
    targets: np.ndarray  # [marks, outputs]
    utilities: np.ndarray  # [marks, levels]

    @property
    def steps(self) -> int:
        return sum(not mark.reads_on for mark in self.row.marks)


def utility_targets(step: Step, objective: Objective) -> list[float]:
    """Each level's match rate, then the log of its cost over its mean cost. The gain of reading on is not known yet."""
    evidence = step.evidence.values()
    ratios = [each.usd / mean if mean else 1 for each, mean in zip(evidence, objective.step_usd, strict=True)]
    return [*(each.match_rate for each in evidence), *np.log(np.maximum(ratios, LEAST_COST_RATIO)), np.nan]


def sft_examples(
    episodes: list[LabelledEpisode], rationales: list[Rationale], routing: Routing, encoder: Encoder
) -> list[Example]:
    """Every step has a utility. The `label` target leaves out the steps that have no label."""
    by_step = {(each.task_id, each.at): each for each in rationales}
    before = routing.rationale == "before"

    def branch(step: Step) -> Branch | None:
        if (rationale := by_step.get((step.task_id, step.at))) is None:
            return None
        text = (*encoder.encode(f" {rationale.text}")[: routing.rationale_tokens - 1], encoder.end)
        return Branch(encoder.rationale_cue(None if before else rationale.level), text, decides=before)

    def target(step: Step) -> list[float]:
        if routing.target == "utility":
            return utility_targets(step, routing.objective)
        return [float(level == step.label) for level in routing.levels]

    examples = []
    for episode in episodes:
        view = View(routing.view, encoder)
        decisions: list[tuple[Step, Ids, Branch | None]] = []
        for step in episode.steps:
            if step.label or routing.target == "utility":
                ids = view.extend(episode.messages[: step.at])
                decisions.append((step, ids, branch(step)))
                if view.more:
                    decisions.append((step, ids, Branch.reading_on(view.more)))
        remaining = (step for step, _, _ in decisions)
        for row in rows_of(each[1:] for each in decisions):
            steps = [next(remaining) for _ in row.marks]
            targets = np.array([target(step) for step in steps], dtype=np.float32)
            utilities = np.array([routing.objective.utilities(step) for step in steps])
            examples.append(Example(steps[0].task_id, row, targets, utilities))
    return examples
