"""Labelled steps as token rows with their targets."""

from dataclasses import dataclass

import numpy as np

from effort_router.core.records import Rationale, Step
from effort_router.data_pipeline.labelled import LabelledEpisode
from effort_router.routers.routing import Routing
from effort_router.routers.rows import Branch, Row, rows_of
from effort_router.routers.view import Encoder, View


@dataclass(frozen=True)
class Example:
    row: Row
    targets: np.ndarray  # [decisions, levels]: utilities, or the label as one-hot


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
            return routing.objective.utilities(step)
        return [float(level == step.label) for level in routing.levels]

    examples = []
    for episode in episodes:
        view = View(routing.view, encoder)
        steps = [step for step in episode.steps if step.label or routing.target == "utility"]
        targets = map(target, steps)
        for row in rows_of((view.extend(episode.messages[: step.at]), branch(step)) for step in steps):
            examples.append(Example(row, np.array([next(targets) for _ in row.marks], dtype=np.float32)))
    return examples
