"""The warm start's read-out for drafts, and whether held-out steps show that they pay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from effort_router.core.records import Step
from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.learned.drafts import Drafting, surprises_of
from effort_router.routers.learned.ridge import Linear
from effort_router.routers.learned.routing import Routing
from effort_router.training.gains import by_task, is_clear_gain
from effort_router.training.readout import side_by_side, success_and_cost

FEWEST_DRAFTS = 100


def drafting_to_try(steps: list[Step]) -> Drafting | None:
    """Enough to render these steps' drafts. `DraftFit` finds the rest."""
    drafts = [step.draft for step in steps if step.draft]
    if len(drafts) < FEWEST_DRAFTS:
        return None
    counts = [draft.output_tokens for draft in drafts if draft.output_tokens is not None]
    return Drafting([], 0, median(counts) if len(counts) == len(drafts) else None)


@dataclass(frozen=True)
class DraftFit:
    readout: Linear  # of every output, with held-out outputs at every mark
    drafting: Drafting

    @staticmethod
    def of(
        plain: Linear, features: np.ndarray, examples: list[Example], folds: np.ndarray, routing: Routing
    ) -> "DraftFit":
        """`plain` is the read-out without drafts. `features` and `folds` are of the drafts' marks."""
        assert routing.drafting
        judging = judging_in(examples)
        targets = np.concatenate([each.targets for each in examples]).astype(float)[judging]
        fits = success_and_cost(features, targets, folds, len(routing.levels))
        after, width = np.hstack([fit.held_out for fit in fits]), plain.held_out.shape[1]

        held_out = np.zeros((len(judging), width + after.shape[1]))  # no choice reads the outputs of the other kind
        held_out[~judging, :width], held_out[judging, width:] = plain.held_out, after
        before = held_out[np.flatnonzero(judging) - 1]
        read = fmean(
            len(mark.branch.ids) for each in examples for mark in each.row.marks if mark.branch and mark.judges
        )
        drafting = replace(routing.drafting, surprises=surprises_of(before, after), read_tokens=read)
        return DraftFit(side_by_side([plain, *fits], held_out), drafting)

    def pays(self, examples: list[Example], routing: Routing, multiples: tuple[float, ...]) -> bool:
        """Whether tasks clearly earn more with drafts, at these multiples of the training cost weight."""
        outputs = self.readout.held_out.shape[1]
        routing = replace(routing, drafting=self.drafting, scales=[1.0] * outputs, offsets=[0.0] * outputs)
        gains = sum(self._gains(examples, routing, each * routing.objective.cost_weight) for each in multiples)
        tasks = [each.task_id for each in examples for mark in each.row.marks if mark.judges]
        return is_clear_gain(by_task(np.asarray(gains), tasks))

    def _gains(self, examples: list[Example], routing: Routing, weight: float) -> np.ndarray:
        """At each step that has a draft: what the router earns if it may draft, less what it earns if not."""
        count, drafts = len(routing.levels), np.flatnonzero(judging_in(examples))
        rates = np.concatenate([each.targets[:, :count] for each in examples])
        usd = np.concatenate([each.usd for each in examples])[drafts]
        charges = routing.charges(weight, (), 0, 0, "possible")
        before = routing.values(self.readout.held_out[drafts - 1], weight, charges)
        after = routing.values(self.readout.held_out[drafts], weight, routing.charges(weight, (), 0, 0, "made"))
        direct, judged, steps = before[:, :count].argmax(1), after[:, -count:].argmax(1), np.arange(len(drafts))

        def earned(level: np.ndarray, marks: np.ndarray) -> np.ndarray:
            return routing.objective.step_weight * rates[marks, level] - weight * usd[steps, level]

        drafted = earned(judged, drafts) - weight * usd[:, 0] * (judged > 0) - charges[count + 1]
        return np.where(before.argmax(1) == count + 1, drafted - earned(direct, drafts - 1), 0)


def judging_in(examples: Sequence[Example]) -> np.ndarray:
    return np.concatenate([each.judging for each in examples])
