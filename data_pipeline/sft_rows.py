"""Labelled steps as token rows with their targets."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from effort_router.core.records import Rationale, Step
from effort_router.data_pipeline.labelled import LabelledEpisode
from effort_router.routers.engine.rows import Branch, Row, rows_of
from effort_router.routers.learned.encoder import Encoder, Ids
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.view import View


@dataclass(frozen=True)
class Example:
    """A row with a target for each of its marks. A step with more to read has two marks: before and after."""

    task_id: str
    row: Row
    targets: np.ndarray  # [marks, outputs]
    utilities: np.ndarray  # [marks, levels]
    usd: np.ndarray  # [marks, levels]

    @property
    def steps(self) -> int:
        return sum(not mark.reads_on for mark in self.row.marks)


def sft_examples(
    episodes: list[LabelledEpisode],
    rationales: list[Rationale],
    routing: Routing,
    encoder: Encoder,
    tally: Counter[str] | None = None,
) -> list[Example]:
    """Every step has a utility. The `label` target leaves out the steps that have no label.

    What the view clipped is added to `tally`.
    """
    by_step = {(each.task_id, each.at): each for each in rationales}
    before = routing.rationale.comes_first

    def branch(step: Step) -> Branch | None:
        if (rationale := by_step.get((step.task_id, step.at))) is None:
            return None
        text = (*encoder.encode(f" {rationale.text}")[: routing.rationale_tokens - 1], encoder.end)
        return Branch(encoder.rationale_cue(None if before else rationale.level), text, decides=before)

    examples = []
    for episode in episodes:
        view = View(routing.view, encoder)
        decisions: list[tuple[Step, Ids, Branch | None]] = []
        for step in episode.steps:
            if routing.predicts.taught_level(step, routing.objective):
                ids = view.extend(episode.trajectory.history(step.at))
                decisions.append((step, ids, branch(step)))
                if view.more:
                    decisions.append((step, ids, Branch.reading_on(view.more)))
        if tally is not None:
            tally.update(view.tally)
        remaining = (step for step, _, _ in decisions)
        for row in rows_of(each[1:] for each in decisions):
            steps = [next(remaining) for _ in row.marks]
            targets = np.array([routing.predicts.wanted(step, routing.objective) for step in steps], dtype=np.float32)
            utilities = np.array([routing.objective.utilities(step) for step in steps])
            usd = np.array([[each.usd for each in step.evidence.values()] for step in steps])
            examples.append(Example(steps[0].task_id, row, targets, utilities, usd))
    return examples
