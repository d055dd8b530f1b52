"""A user's table of questions with answers, as one-step tasks."""

import hashlib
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
from effort_router.core.messages import Message, Tool, text_of
from effort_router.core.records import Task
from effort_router.core.seeds import digest_of
from effort_router.envs.data.grading import cheap_grade, exact_grade, number_in, numeric_grade
from effort_router.envs.data.recorded import RecordedSuite, Text, read_recorded
from effort_router.envs.data.tables import read_table
from effort_router.envs.suite import Context, LiveSuite, Suite, check_real_backbone, for_backbone


def _worded(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: Text
    answer: Annotated[Text, BeforeValidator(_worded)]
    task_id: Text | None = None
    group: Text | None = None


def read_questions(path: Path, grading: str) -> tuple[list[Task], dict[str, str]]:
    """The tasks, and each one's expected answer. A row that repeats another is read once."""
    found: dict[str, tuple[Question, int]] = {}
    for number, cells in read_table(path, ["question", "answer"]):
        row = parse(Question, cells, f"{path}, line {number}")
        if grading == "numeric" and number_in(row.answer) is None:
            raise UserError(f"{path}, line {number}: env.grading is numeric, but the answer is not one plain number")
        # By content, so that adding or sorting rows leaves every saved call in use.
        task_id = row.task_id or hashlib.sha256(" ".join(row.question.split()).encode()).hexdigest()[:12]
        first, line = found.setdefault(task_id, (row, number))
        if (first.question.split(), first.answer) != (row.question.split(), row.answer):
            same = "task_id" if row.task_id else "question, with another answer,"
            raise UserError(f"{path}, line {number}: the same {same} is on line {line}")
    tasks = [Task(key, row.question, row.group) for key, (row, _) in found.items()]
    return tasks, {key: row.answer for key, (row, _) in found.items()}


@dataclass
class Exam(Environment):
    task: Task
    answer: str
    config: EnvConfig
    judge: Judge

    async def start(self) -> tuple[list[Message], list[Tool]]:
        system = [{"role": "system", "content": self.config.system}] if self.config.system else []
        return [*system, {"role": "user", "content": self.task.prompt}], []

    async def step(self, action: Message) -> Outcome:
        response = text_of(action)
        graders = {"auto": cheap_grade, "exact": exact_grade, "numeric": numeric_grade}
        grader = graders.get(self.config.grading)
        if (right := grader(self.answer, response) if grader else None) is None:
            right = await self.judge.is_correct(self.task.prompt, self.answer, response)
        return Outcome([], success=float(right))


@dataclass(frozen=True)
class QuestionSuite(LiveSuite):
    """Live while the answers are bought, and recorded runs from then on."""

    answers: dict[str, str]

    knows_outcomes: ClassVar[bool] = True

    def as_bought(self, tasks: list[Task], recorded_runs: Path) -> Suite:
        recorded = read_recorded(recorded_runs, self.rules.prices[0], "")
        fields: dict[str, Any] = {"simulated": self.simulated, "notes": self.notes, "digest": self.digest}
        return RecordedSuite(self.name, recorded.tasks, self.rules, recorded.cells, **fields)


def load(config: Config) -> Suite:
    path = config.env.file
    check_real_backbone(config)
    tasks, answers = read_questions(path, config.env.grading)

    def exam(task: Task, context: Context) -> Environment:
        return Exam(task, answers[task.id], config.env, context.judge)

    digest = digest_of(sorted((task.id, task.prompt, task.group, answers[task.id]) for task in tasks))
    fields = for_backbone(config, path.name, tasks, digest=digest)
    return QuestionSuite(**fields, open=exam, answers=answers, bought_in="collect")
