"""A user's table of questions with answers, as one-step tasks."""

import asyncio
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

from effort_router.core.config import Config
from effort_router.core.config.tasks import EnvConfig
from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.llm.judge import Judge
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Task
from effort_router.core.seeds import digest_of
from effort_router.core.thinking import answer_of
from effort_router.envs.data.choices import Options, option_columns, options_in, right_letters
from effort_router.envs.data.grading import Key, cheap_grade, exact_grade, numeric_grade
from effort_router.envs.data.level_prices import Rate
from effort_router.envs.data.recorded import RecordedSuite, Text, read_recorded
from effort_router.envs.data.tables import Named, Table, check_roles
from effort_router.envs.suite import Context, LiveSuite, Suite, check_real_backbone, for_backbone

SYNONYMS = {"context": "contexts|passages?"}
ASK_FOR_LETTER = 'End your reply with "Answer:" and the letter of your choice.'
GRADERS = {"auto": cheap_grade, "exact": exact_grade, "numeric": numeric_grade}


def _worded(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _joined(value: Any) -> Any:
    """Several passages, or a record, as one text."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: Text
    answer: Annotated[Text, BeforeValidator(_worded)]
    context: Annotated[Text, BeforeValidator(_joined)] | None = None
    task_id: Text | None = None
    group: Text | None = None


@dataclass(frozen=True)
class Questions:
    tasks: list[Task]
    keys: dict[str, Key]
    notes: list[str]


def read_questions(path: Path, grading: str, named: Named) -> Questions:
    """A row that repeats another is read once."""
    check_roles(named, [*Question.model_fields, "options"])
    table = Table(path, ["question", "answer"], named, SYNONYMS)
    if not (cells := dict(table)):
        raise UserError(f"{path} holds no questions")
    rows = {place: parse(Question, each, f"{path}, {place}") for place, each in cells.items()}
    columns = option_columns(list(table.columns), named)
    options = {place: found for place in rows if (found := options_in(cells[place], columns, f"{path}, {place}"))}
    choices = [(f"{path}, {place}", rows[place].answer, each) for place, each in options.items()]
    letters = dict(zip(options, right_letters(choices) if choices else [], strict=True))

    tasks: dict[str, tuple[Task, str]] = {}
    keys: dict[str, Key] = {}
    for place, row in rows.items():
        if row.question.lower().rstrip(":") in ("total", "grand total"):
            raise UserError(f"{path}, {place}: this is a spreadsheet's total, not a question; remove the row")
        prompt = _prompt(row, options.get(place, {}))
        key = Key(letters.get(place, row.answer), prompt, options.get(place, {}))
        if grading == "numeric" and key.quantity is None:
            raise UserError(f"{path}, {place}: env.grading is numeric, but the answer is not one plain number")
        # By content, so that adding or sorting rows leaves every saved call in use.
        task_id = row.task_id or hashlib.sha256(" ".join(prompt.split()).encode()).hexdigest()[:12]
        first, first_place = tasks.setdefault(task_id, (Task(task_id, prompt, row.group), place))
        if (first.prompt.split(), keys.setdefault(task_id, key).answer) != (prompt.split(), key.answer):
            same = "task_id" if row.task_id else "question, with another answer,"
            raise UserError(f"{path}, {place}: the same {same} is on {first_place}")
    notes = table.notes([*Question.model_fields, *columns])
    return Questions([task for task, _ in tasks.values()], keys, notes)


def _prompt(row: Question, options: Options) -> str:
    listed = "\n".join(f"{letter}) {text}" for letter, text in options.items())
    return "\n\n".join(filter(None, [row.context, row.question, listed, listed and ASK_FOR_LETTER]))


@dataclass
class Exam(Environment):
    task: Task
    key: Key
    config: EnvConfig
    judge: Judge

    async def start(self) -> tuple[list[Message], list[Tool]]:
        system = [{"role": "system", "content": self.config.system}] if self.config.system else []
        return [*system, {"role": "user", "content": self.task.prompt}], []

    async def step(self, action: Message) -> Outcome:
        response, grader = answer_of(action), GRADERS.get(self.config.grading)
        if not response.strip():
            return Outcome([], success=0.0)
        # In a thread, because it may wait for math-verify.
        right = await asyncio.to_thread(grader, self.key, response) if grader else None
        if right is None:
            right = await self.judge.is_correct(self.task.prompt, self.key.answer, response)
        return Outcome([], success=float(right))


@dataclass(frozen=True)
class QuestionSuite(LiveSuite):
    """Live while the answers are bought, and recorded runs from then on."""

    answers: dict[str, str]

    knows_outcomes: ClassVar[bool] = True

    def as_bought(self, tasks: list[Task], recorded_runs: Path) -> Suite:
        recorded = read_recorded(recorded_runs, self._rates, {})
        fields: dict[str, Any] = {"simulated": self.simulated, "notes": self.notes, "digest": self.digest}
        return RecordedSuite(self.name, recorded.tasks, self.rules, recorded.cells, **fields)

    def _rates(self, *_: object) -> dict[str, Rate]:
        return {name: Rate(price, name) for name, price in zip(self.rules.names, self.rules.prices, strict=True)}


def load(config: Config) -> Suite:
    path = config.env.file
    check_real_backbone(config)
    questions = read_questions(path, config.env.grading, config.env.columns)
    tasks, answers = questions.tasks, {task_id: key.answer for task_id, key in questions.keys.items()}

    def exam(task: Task, context: Context) -> Environment:
        return Exam(task, questions.keys[task.id], config.env, context.judge)

    digest = digest_of(sorted((task.id, task.prompt, task.group, answers[task.id]) for task in tasks))
    fields = for_backbone(config, path.name, tasks, digest=digest, notes=questions.notes)
    return QuestionSuite(**fields, open=exam, answers=answers, bought_in="collect")
