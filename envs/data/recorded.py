"""Recorded runs: one-step tasks whose outcome at every level is already known."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeFloat, NonNegativeInt, model_validator

from effort_router.core.config import Config
from effort_router.core.config.models import SIMULATED, Level
from effort_router.core.episode import Attempt, Environment, Outcome, Rules, run_episode
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.ledger import Counts, Price, mean_count
from effort_router.core.llm.client import Request
from effort_router.core.llm.prices import PRICES
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Episode, Evidence, Task, Trajectory
from effort_router.core.seeds import file_digest
from effort_router.core.splits import Splits
from effort_router.core.wire.api import Reply
from effort_router.envs.data.tables import read_table
from effort_router.envs.suite import Run, Suite

MOST_LEVELS = 32


def _whole(value: Any) -> Any:
    """Refuses 1.000, which may be one or a thousand."""
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"\d{1,3}([.,' \xa0]\d{3})+", value)):
        raise ValueError(f"write {value!r} as a whole number with no thousands separator")
    return value


def _dollars(value: Any) -> Any:
    """Takes $0.01 and 0,01. Only 1,234 and its like could mean two things, and those are refused."""
    if not isinstance(value, str):
        return value
    number = value.strip("$ \xa0")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        raise ValueError(f"{value!r} could be a decimal or thousands; write it with a decimal point")
    return number.replace(",", ".")


def _flag(value: Any) -> Any:
    return value[0] if isinstance(value, str) and re.fullmatch(r"[01][.,]0+", value) else value


Tokens = Annotated[NonNegativeInt, BeforeValidator(_whole)]
Text = Annotated[str, BeforeValidator(lambda x: unicodedata.normalize("NFC", x) if isinstance(x, str) else x)]


class RecordedRun(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    task_id: Text
    prompt: Text
    level: Text
    group: Text | None = None
    success: Annotated[bool, BeforeValidator(_flag)]
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    reasoning_tokens: Tokens | None = None
    cost: Annotated[NonNegativeFloat, BeforeValidator(_dollars)] | None = None

    @model_validator(mode="after")
    def _has_a_cost(self) -> Self:
        if self.output_tokens is None and self.cost is None:
            raise ValueError("a row needs output_tokens or cost")
        return self


@dataclass(frozen=True)
class Cell:
    """All runs of one task at one level."""

    counts: Counts
    evidence: Evidence


@dataclass(frozen=True)
class RecordedRuns:
    """The tasks that have every level, and the levels from cheapest to dearest."""

    tasks: list[Task]
    levels: list[str]
    cells: dict[str, dict[str, Cell]]
    notes: list[str]
    incomplete: int


def read_recorded(path: Path, price: Price, price_name: str) -> RecordedRuns:
    tasks: dict[str, tuple[Task, int]] = {}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    runs: dict[str, dict[str, list[RecordedRun]]] = defaultdict(lambda: defaultdict(list))
    for number, row in read_table(path, ["task_id", "prompt", "level", "success"]):
        run = parse(RecordedRun, row, f"{path}, line {number}")
        task, first = tasks.setdefault(run.task_id, (Task(run.task_id, run.prompt, run.group), number))
        if task.prompt.split() != run.prompt.split():
            raise UserError(f"{path}, line {number}: task {run.task_id} has another prompt on line {first}")
        runs[run.task_id][run.level.casefold()].append(run)
        spellings[run.level.casefold()][run.level] += 1
        if len(spellings) > MOST_LEVELS:
            raise UserError(f"{path}, line {number}: more than {MOST_LEVELS} different values under level")

    usual = {level: max(seen, key=lambda name: (seen[name], name)) for level, seen in spellings.items()}
    runs = {key: {usual[level]: rows for level, rows in by_level.items()} for key, by_level in runs.items()}
    names = list(usual.values())
    if len(names) < 2:
        raise UserError(f"{path}: routing needs runs at two or more levels, and found {names or 'no rows'}")
    complete = {key: by_level for key, by_level in runs.items() if len(by_level) == len(names)}
    lacking = {name: sum(name not in by_level for by_level in runs.values()) for name in names}
    gaps = ", ".join(f"{count:,} lack {name}" for name, count in lacking.items() if count)
    if 2 * len(complete) < len(runs):
        raise UserError(
            f"{path}: only {len(complete):,} of {len(runs):,} tasks have a run at every level ({gaps}); "
            "correct or remove the rows of the rare level"
        )

    cells = {key: {name: _cell(rows, price) for name, rows in by_level.items()} for key, by_level in complete.items()}
    levels = sorted(names, key=lambda name: (fmean(each[name].evidence.usd for each in cells.values()), name))
    incomplete = len(runs) - len(complete)
    notes = [f"{incomplete:,} of {len(runs):,} tasks are incomplete and left out ({gaps})."] if incomplete else []
    unpriced = [run for by_level in complete.values() for rows in by_level.values() for run in rows if run.cost is None]
    if unpriced:
        notes.append(
            f"{len(unpriced):,} runs have tokens but no cost, and are priced at {price_name}: "
            f"${price.input:g} per million input tokens and ${price.output:g} per million output tokens."
        )
    if any(run.input_tokens is None for run in unpriced):
        notes.append("Where input_tokens is missing, the cost covers output tokens only.")
    return RecordedRuns([tasks[key][0] for key in complete], levels, cells, notes, incomplete)


def _cell(runs: list[RecordedRun], price: Price) -> Cell:
    usd = fmean(price.bill(Counts(input=run.input_tokens, output=run.output_tokens, usd=run.cost)).usd for run in runs)
    counts = Counts(
        input=mean_count([run.input_tokens for run in runs]),
        output=mean_count([run.output_tokens for run in runs]),
        reasoning=mean_count([run.reasoning_tokens for run in runs]),
    )
    if counts.output is None or not math.isclose(price.bill(counts).usd, usd):  # the tokens do not explain the cost
        counts = replace(counts, usd=usd)
    return Cell(counts, Evidence(len(runs), sum(run.success for run in runs), 0, counts.output, usd))


class Playback(Environment):
    """Environment and backbone of one recorded task: the reply names its level, and the record grades it."""

    def __init__(self, task: Task, cells: dict[str, Cell]) -> None:
        self._task = task
        self._cells = cells

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return [{"role": "user", "content": self._task.prompt}], []

    async def complete(self, request: Request) -> Reply:
        assert request.level
        return Reply({"role": "assistant", "content": request.level.name}, self._cells[request.level.name].counts)

    async def step(self, action: Message) -> Outcome:
        return Outcome([], success=self._cells[action["content"]].evidence.match_rate)


@dataclass(frozen=True)
class RecordedSuite(Suite):
    cells: dict[str, dict[str, Cell]]

    knows_outcomes: ClassVar[bool] = True

    async def attempt(self, attempt: Attempt, run: Run) -> tuple[Episode, Trajectory]:
        playback = Playback(run.tasks[attempt.task_id], self.cells[attempt.task_id])
        return await run_episode(attempt, playback, playback, self.rules)

    replay = attempt

    def given_references(self, splits: Splits) -> list[Trajectory]:
        """Recorded runs enter at phase 2, which needs only the prompt."""
        tasks = splits["train"] + splits["validation"]
        return [Trajectory(task.id, None, [{"role": "user", "content": task.prompt}]) for task in tasks]

    @cached_property
    def outcomes(self) -> dict[str, dict[str, Evidence]]:
        levels = self.rules.names
        return {task: {level: cells[level].evidence for level in levels} for task, cells in self.cells.items()}


def load(config: Config) -> Suite:
    path, backbone = config.env.file, config.backbone
    if backbone.price:
        price, price_name = backbone.price, "backbone.price"
    elif backbone.model == SIMULATED:
        price, price_name = PRICES["o3-mini"], "o3-mini's rates"
    else:
        price, price_name = backbone.price_of(), f"{backbone.model}'s rates"
    recorded = read_recorded(path, price, price_name)
    levels = [Level(name=name) for name in recorded.levels]
    return RecordedSuite(
        path.name,
        recorded.tasks,
        Rules(levels, [price] * len(levels), shared_cache=True, max_steps=1),
        recorded.cells,
        notes=recorded.notes,
        digest=file_digest(path),
        incomplete=recorded.incomplete,
    )
