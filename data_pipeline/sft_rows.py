"""Labelled steps as token rows with their targets."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from effort_router.core.records import Rationale, Step
from effort_router.data_pipeline.labelled import LabelledEpisode
from effort_router.routers.engine.rows import Branch, Mark, Row, rows_of
from effort_router.routers.learned.drafts import wanted_after_draft
from effort_router.routers.learned.encoder import Encoder, Ids
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.view import View


@dataclass(frozen=True)
class Example:
    """A row with a target for each of its marks. A step has a second mark after reading on, and one after its draft."""

    task_id: str
    row: Row
    targets: np.ndarray  # [marks, outputs]
    utilities: np.ndarray  # [marks, levels]
    usd: np.ndarray  # [marks, levels]

    @property
    def steps(self) -> int:
        return sum(not mark.repeats for mark in self.row.marks)

    @property
    def judging(self) -> np.ndarray:
        """Which marks come after a draft."""
        return np.array([mark.judges for mark in self.row.marks])

    def without_drafts(self) -> "Example":
        kept = ~self.judging
        row = Row(self.row.trunk, tuple(compress(self.row.marks, kept)))
        return Example(self.task_id, row, self.targets[kept], self.utilities[kept], self.usd[kept])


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

    def wanted(step: Step, mark: Mark) -> list[float]:
        return (wanted_after_draft if mark.judges else routing.predicts.wanted)(step, routing.objective)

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
                if routing.drafting and step.draft:
                    shown = view.draft(step.draft.message, routing.drafting.shown_tokens(step.draft.output_tokens))
                    decisions.append((step, ids, Branch.judging(shown)))
        if tally is not None:
            tally.update(view.tally)
        remaining = (step for step, _, _ in decisions)
        for row in rows_of(each[1:] for each in decisions):
            steps = [next(remaining) for _ in row.marks]
            targets = np.array(list(map(wanted, steps, row.marks)), dtype=np.float32)
            utilities = np.array([routing.objective.utilities(step) for step in steps])
            usd = np.array([[each.usd for each in step.evidence.values()] for step in steps])
            examples.append(Example(steps[0].task_id, row, targets, utilities, usd))
    return examples
