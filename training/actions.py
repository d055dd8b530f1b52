"""What GRPO's rollouts sampled, as rows to run and log-probabilities to move."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from effort_router.routers.engine.attention import PackedRows
from effort_router.routers.engine.rows import Mark, Row, rows_of
from effort_router.routers.learned.routing import Routing
from effort_router.routers.learned.session import Choice

LARGEST_RATIO = 3.0


@dataclass(frozen=True)
class SharedRow:
    """A token sequence, and every choice made on it: its mark's index, the choice, and its episode's advantage."""

    row: Row
    choices: list[tuple[int, Choice, float]]


def shared_rows(rollouts: Sequence[list[Choice]], advantages: Sequence[float]) -> list[SharedRow]:
    """Rollouts that read the same view and wrote the same text share a row, wherever each read on or drafted."""
    users: dict[Row, list[tuple[Mark, Choice, float]]] = defaultdict(list)
    for choices, advantage in zip(rollouts, advantages, strict=True):
        remaining = iter(choices)
        for row in rows_of((choice.ids, choice.branch) for choice in choices):
            glanced = Row(row.trunk, tuple(mark for mark in row.marks if not mark.repeats))
            users[glanced] += [(mark, next(remaining), advantage) for mark in row.marks]
    shared = []
    for row, made in users.items():
        marks = sorted(dict.fromkeys(mark for mark, _, _ in made), key=lambda mark: mark.at)
        index = {mark: at for at, mark in enumerate(marks)}
        shared.append(SharedRow(Row(row.trunk, tuple(marks)), [(index[x], choice, value) for x, choice, value in made]))
    return shared


class Actions:
    """Everything that was sampled in some rows, options first and then rationale tokens, with its advantage."""

    def __init__(
        self, items: Sequence[SharedRow], routing: Routing, device: torch.device, holds_costs: bool = False
    ) -> None:
        """With `holds_costs` no gradient reaches the predicted costs."""
        self.rows = PackedRows([item.row for item in items], device)
        self._routing = routing
        self._held = torch.tensor([holds_costs and each for each in routing.is_cost], device=device)
        tokens_of = defaultdict(list)
        for token, decision in enumerate(self.rows.text_decision.tolist()):
            tokens_of[decision].append(token)

        options, tokens, first = [], [], 0
        for item in items:
            for mark, choice, advantage in item.choices:
                tokens += [(token, advantage) for token in tokens_of[first + mark]]
                if choice.option is not None:
                    options.append((first + mark, choice, advantage))
            first += len(item.row.marks)

        def tensor(values: list[Any], dtype: torch.dtype) -> Tensor:
            return torch.tensor(np.array(values), dtype=dtype, device=device)

        choices = [choice for _, choice, _ in options]
        self._decisions = tensor([decision for decision, _, _ in options], torch.long)
        self._options = tensor([choice.option for choice in choices], torch.long)
        self._charges = tensor([choice.charges for choice in choices], torch.float32).view(-1, routing.options)
        self._played = tensor([choice.logits for choice in choices], torch.float32).view(-1, len(routing.token_ids))
        self._tokens = tensor([token for token, _ in tokens], torch.long)
        self.advantages = tensor([each[-1] for each in (*options, *tokens)], torch.float32)

    def log_probabilities(self, model: Any, temperature: float, text_temperature: float) -> Tensor:
        """The actor rounds otherwise than the learner, and a low temperature magnifies that.

        So an option's gradient is weighted by how much likelier it is here than where it was drawn.
        """
        logits, text = model(self.rows, text_temperature)
        logits = torch.where(self._held, logits.detach(), logits)
        options = self._of_options(logits[self._decisions], temperature)
        ratio = (options.detach() - self._of_options(self._played, temperature)).exp().clamp(max=LARGEST_RATIO)
        return torch.cat([options.detach() + ratio * (options - options.detach()), text[self._tokens]])

    def _of_options(self, logits: Tensor, temperature: float) -> Tensor:
        values = self._routing.values(logits, self._routing.objective.cost_weight, self._charges, torch)
        return (values / temperature).log_softmax(-1).gather(1, self._options[:, None])[:, 0]
