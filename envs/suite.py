"""A config's tasks, and how to open an environment for each."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from effort_router.core.client import ModelClient
from effort_router.core.config import Config
from effort_router.core.config.labelling import ToolRule
from effort_router.core.config.models import SIMULATED, Level
from effort_router.core.episode import Environment, Rules
from effort_router.core.errors import UserError
from effort_router.core.judge import Judge
from effort_router.core.ledger import PRICES
from effort_router.core.records import Split, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.builtin.tasks import generate
from effort_router.envs.logs.references import digest_of, read_references, task_of
from effort_router.envs.models import Models
from effort_router.envs.questions import Exam, read_questions
from effort_router.envs.recorded import Playback, RecordedRuns, read_recorded

# By name, so that an environment's libraries are imported only when it is used.
LOADERS = {
    **{kind: f"effort_router.envs.suite:_{kind}" for kind in ("builtin", "recorded", "questions", "logs")},
    **{kind: f"effort_router.envs.benchmarks.{kind}:load" for kind in ("tau", "search", "browser", "custom")},
}


@dataclass(frozen=True)
class Context:
    """What an environment may use. Its models' calls count toward the budget, but not toward the serving cost."""

    seed: int  # of this attempt at this task
    models: Models

    @property
    def user(self) -> ModelClient:
        return self.models.user

    @property
    def judge(self) -> Judge:
        return self.models.judge


Opener = Callable[[Task, Context], Environment]


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: list[Task]
    rules: Rules
    open: Opener | None  # None where the tasks can only be replayed
    simulated: bool = False
    notes: list[str] = field(default_factory=list)
    recorded: RecordedRuns | None = None
    digest: str = ""  # of data that the config only points to
    splits: dict[Split, list[Task]] | None = None  # in place of a seeded split
    matching: dict[str, ToolRule] = field(default_factory=dict)  # the defaults of `label.tools`
    messages: Literal["meaning", "string"] = "meaning"  # the default of `label.messages`
    references: list[Trajectory] = field(default_factory=list)  # imported, in place of phase 1
    answers: dict[str, str] = field(default_factory=dict)  # that a user's questions expect
    bought_in: Literal["collect", "label"] | None = None  # the stage that pays for as many tasks as the budget covers

    @property
    def measures(self) -> Literal["success", "agreement"]:
        return "success" if self.open else "agreement"

    @staticmethod
    def of(config: Config, name: str, tasks: list[Task], open: Opener | None, **fields: Any) -> "Suite":
        """A suite that the config's backbone plays."""
        backbone, rules = config.backbone, rules_of(config)
        simulated = any(level.model == SIMULATED for level in rules.levels)
        notes = ["The backbone is simulated. These figures say nothing about a real model."] if simulated else []
        notes += fields.pop("notes", [])
        return Suite(
            name + ("" if simulated else f" with {backbone.model}"), tasks, rules, open, simulated, notes, **fields
        )


def rules_of(config: Config) -> Rules:
    backbone = config.backbone
    levels = [level.model_copy(update={"model": level.model or backbone.model}) for level in backbone.levels]
    return Rules(levels, [backbone.price_of(level) for level in levels], backbone.shared_cache, config.env.max_steps)


def load_suite(config: Config) -> Suite:
    suite: Suite = resolve_name(LOADERS[config.env.kind])(config)
    if config.collect.path:
        references, notes = read_references(config.collect.path, config)
        return replace(
            suite, references=references, notes=suite.notes + notes, digest=suite.digest + digest_of(references)
        )
    return suite


def _builtin(config: Config) -> Suite:
    seeds = {f"desk-{index}": seed_of(config.seed, "desk", index) for index in range(config.env.tasks)}
    tasks = [Task(key, generate(seed).requests[0]) for key, seed in seeds.items()]
    return Suite.of(config, "the built-in help desk", tasks, lambda task, _: HelpDesk(seeds[task.id]))


def _own_file(config: Config) -> Path:
    if config.env.path is None:
        raise UserError(f"say where the {config.env.kind} are: add env.path=FILE")
    if config.backbone.in_process:
        raise UserError(
            "say which model answers: add backbone.model=NAME, and backbone.base_url=URL unless it is OpenAI's"
        )
    return config.env.path


def _questions(config: Config) -> Suite:
    path = _own_file(config)
    tasks, answers = read_questions(path, config.env.grading)

    def exam(task: Task, context: Context) -> Environment:
        return Exam(task, answers[task.id], config.env, context.judge)

    digest = digest_of(sorted((task.id, task.prompt, task.group, answers[task.id]) for task in tasks))
    return Suite.of(config, path.name, tasks, exam, answers=answers, bought_in="collect", digest=digest)


def _logs(config: Config) -> Suite:
    path = _own_file(config)
    references, notes = read_references(path, config)
    fields = {"references": references, "notes": notes, "digest": digest_of(references)}
    return Suite.of(config, path.name, [task_of(each) for each in references], None, bought_in="label", **fields)


def played_back(suite: Suite, recorded: RecordedRuns) -> Suite:
    return replace(
        suite,
        tasks=recorded.tasks,
        recorded=recorded,
        bought_in=None,
        open=lambda task, _: Playback(task, recorded.cells[task.id]),
    )


def _recorded(config: Config) -> Suite:
    path, backbone = config.env.path, config.backbone
    assert path
    if backbone.price:
        price, price_name = backbone.price, "backbone.price"
    elif backbone.model == SIMULATED:
        price, price_name = PRICES["o3-mini"], "o3-mini's rates"
    else:
        price, price_name = backbone.price_of(), f"{backbone.model}'s rates"
    recorded = read_recorded(path, price, price_name)
    rules = Rules([Level(name=name) for name in recorded.levels], [price] * len(recorded.levels), True, max_steps=1)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return played_back(Suite(path.name, [], rules, None, notes=recorded.notes, digest=digest), recorded)
