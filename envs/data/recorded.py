"""Recorded runs: one-step tasks whose outcome at every level is already known."""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeFloat, NonNegativeInt, model_validator

from effort_router.core.config import Config
from effort_router.core.config.models import Level
from effort_router.core.episode import Attempt, Environment, Outcome, Rules, run_episode
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.ledger import Counts, Price, mean_count
from effort_router.core.llm.client import Request
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Episode, Evidence, JudgedDraft, Task, Trajectory
from effort_router.core.seeds import file_digest
from effort_router.core.splits import Splits
from effort_router.core.thinking import said_in
from effort_router.core.wire.api import Reply
from effort_router.envs.data.level_prices import Rate, level_rates
from effort_router.envs.data.tables import Named, Table, check_roles, column_name
from effort_router.envs.replay import played_back
from effort_router.envs.suite import Run, Suite

MOST_LEVELS = 32
# A missing response is read as an empty one. Were many missing, a router would learn why, which no real draft shows.
LEAST_WITH_RESPONSE = 0.9
SYNONYMS = {
    "cost": r"(total_)?((usd_)?(cost|spend|price)|(cost|spend|price)_?(in_)?[(\[]?(usd|dollars|\$)[)\]]?|usd|dollars)",
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "model": "model_(name|id)",
}

# From each level's model and the levels that have runs with no cost, as in `level_rates`.
Pricing = Callable[[dict[str, str | None], set[str]], dict[str, Rate]]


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


def _as_text(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


Flag = Annotated[bool, BeforeValidator(_flag)]
Tokens = Annotated[NonNegativeInt, BeforeValidator(_whole)]
Text = Annotated[str, BeforeValidator(lambda x: unicodedata.normalize("NFC", x) if isinstance(x, str) else x)]


class RecordedRun(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    task_id: Text
    prompt: Text
    level: Text
    group: Text | None = None
    success: Flag
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    reasoning_tokens: Tokens | None = None
    cost: Annotated[NonNegativeFloat, BeforeValidator(_dollars)] | None = None
    response: Annotated[Text | None, BeforeValidator(_as_text)] = None

    @model_validator(mode="after")
    def _has_a_cost(self) -> Self:
        if self.output_tokens is None and self.cost is None:
            raise ValueError('a row needs output_tokens or cost; name another column with env.columns.cost="NAME"')
        return self


class _TableRun(RecordedRun):
    model: Text | None = None


COLUMNS = list(_TableRun.model_fields)


@dataclass(frozen=True)
class Cell:
    """All runs of one task at one level."""

    counts: Counts
    evidence: Evidence
    draft: JudgedDraft | None = None  # the first run, at the cheapest level


@dataclass(frozen=True)
class RecordedRuns:
    """The tasks that have every level, and the levels from cheapest to dearest."""

    tasks: list[Task]
    levels: list[str]
    cells: dict[str, dict[str, Cell]]
    notes: list[str]
    incomplete: int
    rates: dict[str, Rate]
    repriced: bool  # by a cost under another name, or by levels' own rates


def _read_runs(table: Table) -> tuple[dict[str, Task], dict[str, dict[str, list[_TableRun]]]]:
    """The tasks, and each one's runs under the usual spelling of their level."""
    tasks: dict[str, tuple[Task, str]] = {}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    runs: dict[str, dict[str, list[_TableRun]]] = defaultdict(lambda: defaultdict(list))
    for place, row in table:
        where = f"{table.path}, {place}"
        run = parse(_TableRun, row, where)
        task, first = tasks.setdefault(run.task_id, (Task(run.task_id, run.prompt, run.group), place))
        if task.prompt.split() != run.prompt.split():
            raise UserError(f"{where}: task {run.task_id} has another prompt on {first}")
        runs[run.task_id][run.level.casefold()].append(run)
        spellings[run.level.casefold()][run.level] += 1
        if len(spellings) > MOST_LEVELS:
            raise UserError(f"{where}: more than {MOST_LEVELS} different values under level")
    usual = {level: max(seen, key=lambda name: (seen[name], name)) for level, seen in spellings.items()}
    respelt = {key: {usual[level]: rows for level, rows in by_level.items()} for key, by_level in runs.items()}
    return {key: task for key, (task, _) in tasks.items()}, respelt


def read_recorded(path: Path, pricing: Pricing, named: Named) -> RecordedRuns:
    check_roles(named, COLUMNS)
    table = Table(path, ["task_id", "prompt", "level", "success"], named, SYNONYMS)
    tasks, runs = _read_runs(table)
    names = list(dict.fromkeys(name for by_level in runs.values() for name in by_level))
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

    at_level = {name: [run for by_level in complete.values() for run in by_level[name]] for name in names}
    unpriced = {name: some for name, each in at_level.items() if (some := [x for x in each if x.cost is None])}
    if unpriced and "cost" not in named:
        _check_no_other_cost(table)
    rates = pricing({name: _model_of(each, path) for name, each in at_level.items()}, set(unpriced))

    cells = {key: {name: _cell(x, rates[name].price) for name, x in each.items()} for key, each in complete.items()}
    levels = sorted(names, key=lambda name: (fmean(each[name].evidence.usd for each in cells.values()), name))
    firsts = {key: by_level[levels[0]][0] for key, by_level in complete.items()}
    if fmean(run.response is not None for run in firsts.values()) >= LEAST_WITH_RESPONSE:
        for key, run in firsts.items():
            message = said_in({"content": run.response})
            draft = JudgedDraft(levels[0], message, run.output_tokens, right=run.success)
            cells[key][levels[0]] = replace(cells[key][levels[0]], draft=draft)
    incomplete = len(runs) - len(complete)
    notes = [f"{incomplete:,} of {len(runs):,} tasks are incomplete and left out ({gaps})."] if incomplete else []
    notes += [*_price_notes(unpriced, rates), *table.notes(COLUMNS)]
    repriced = column_name(table.columns.get("cost", "cost")) != "cost" or any(rate.own for rate in rates.values())
    return RecordedRuns([tasks[key] for key in complete], levels, cells, notes, incomplete, rates, repriced)


def _check_no_other_cost(table: Table) -> None:
    """A column such as `cost_cents` or `input_cost` would be passed over for a guess."""
    others = [name for key, name in table.columns.items() if re.search("cost|price|spend|usd", key)]
    if others and "cost" not in table.columns:
        raise UserError(
            f'{table.path}: if {others[0]!r} is the whole cost of a run in USD, add env.columns.cost="{others[0]}". '
            "To price the tokens instead, add env.columns.cost=null"
        )


def _model_of(runs: list[_TableRun], path: Path) -> str | None:
    models = sorted({run.model for run in runs if run.model})
    if len(models) > 1:
        raise UserError(
            f"{path}: level {runs[0].level} has runs of {models[0]} and of {models[1]}. Give each model levels of its "
            "own, or add env.columns.model=null to average them"
        )
    return models[0] if models else None


def _price_notes(unpriced: dict[str, list[_TableRun]], rates: dict[str, Rate]) -> list[str]:
    counts: Counter[Rate] = Counter()
    for name, runs in unpriced.items():
        counts[rates[name]] += len(runs)
    notes = [
        f"{count:,} runs have tokens but no cost, and are priced at {rate.source}: "
        f"${rate.price.input:g} per million input tokens and ${rate.price.output:g} per million output tokens."
        for rate, count in counts.items()
    ]
    if any(run.input_tokens is None for runs in unpriced.values() for run in runs):
        notes.append("Where input_tokens is missing, the cost covers output tokens only.")
    return notes


def _cell(runs: Sequence[RecordedRun], price: Price) -> Cell:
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
    """Environment and backbone of one recorded task. The record grades the latest reply."""

    def __init__(self, task: Task, cells: dict[str, Cell]) -> None:
        self._task = task
        self._cells = cells
        self._success = 0.0

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return [{"role": "user", "content": self._task.prompt}], []

    async def complete(self, request: Request) -> Reply:
        assert request.level
        cell = self._cells[request.level.name]
        if request.is_draft:
            reply, self._success = played_back(cell.draft, cell.counts)
        else:
            reply, self._success = Reply({"role": "assistant", "content": ""}, cell.counts), cell.evidence.match_rate
        return reply

    async def step(self, action: Message) -> Outcome:
        return Outcome([], success=self._success)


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

    def draft_of(self, task_id: str) -> JudgedDraft | None:
        return self.cells[task_id][self.rules.names[0]].draft


def load(config: Config) -> Suite:
    path = config.env.file
    recorded = read_recorded(path, partial(level_rates, config.backbone), config.env.columns)
    prices = [recorded.rates[name].price for name in recorded.levels]
    levels = [Level(name=name) for name in recorded.levels]
    return RecordedSuite(
        path.name,
        recorded.tasks,
        Rules(levels, prices, shared_cache=True, max_steps=1),
        recorded.cells,
        notes=recorded.notes,
        digest=file_digest(path) + ("-repriced" if recorded.repriced else ""),
        incomplete=recorded.incomplete,
    )
