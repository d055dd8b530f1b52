"""A config's tasks and how to play them. They are live, recorded or logged, and no stage needs to know which."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from effort_router.core.config import Config
from effort_router.core.config.labelling import ToolRule
from effort_router.core.config.models import SIMULATED
from effort_router.core.episode import Attempt, Environment, Rules, run_episode
from effort_router.core.errors import UserError
from effort_router.core.llm.client import ModelClient
from effort_router.core.llm.judge import Judge
from effort_router.core.records import Episode, Evidence, JudgedDraft, Step, Task, Trajectory
from effort_router.core.seeds import seed_of
from effort_router.core.splits import Splits
from effort_router.envs.replay import StepReplay


class Models(Protocol):
    @property
    def backbone(self) -> ModelClient: ...

    @property
    def user(self) -> ModelClient: ...

    @property
    def judge(self) -> Judge: ...


class Run(Protocol):
    """What a suite may use of the run that plays it."""

    @property
    def models(self) -> Models: ...

    @property
    def tasks(self) -> Mapping[str, Task]: ...

    @property
    def labelled(self) -> Mapping[str, tuple[Trajectory, list[Step]]]: ...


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
class Suite(ABC):
    name: str
    tasks: list[Task]
    rules: Rules
    _: KW_ONLY
    simulated: bool = False
    notes: list[str] = field(default_factory=list)
    digest: str = ""  # of data that the config only points to
    splits: Splits | None = None  # in place of a seeded split
    matching: dict[str, ToolRule] = field(default_factory=dict)  # the defaults of `label.tools`
    references: list[Trajectory] = field(default_factory=list)  # imported, in place of phase 1
    current_level: str | None = None  # what the user runs today, where their logs record it
    baseline_missing: str | None = None  # why the logs' own effort cannot be what the router is measured against
    incomplete: int = 0  # tasks of the user's file that are left out
    bought_in: Literal["collect", "label"] | None = None  # the stage that pays for as many tasks as the budget covers

    measures: ClassVar[Literal["success", "agreement"]] = "success"
    calls_backbone: ClassVar[bool] = False  # to play a task, so that each attempt is a new draw and costs money
    knows_outcomes: ClassVar[bool] = False  # of every task at every level, once it is bought

    @abstractmethod
    async def attempt(self, attempt: Attempt, run: Run) -> tuple[Episode, Trajectory]: ...

    async def replay(self, attempt: Attempt, run: Run) -> tuple[Episode, Trajectory]:
        """Plays a labelled task against the phase 2 table, with no model call."""
        trajectory, steps = run.labelled[attempt.task_id]
        table = StepReplay(trajectory, steps)
        return await run_episode(attempt, table, table, replace(self.rules, max_steps=len(steps)))

    def can_play(self, task: Task, run: Run) -> bool:
        return True

    def given_references(self, splits: Splits) -> list[Trajectory]:
        """The references of these tasks, where phase 1 need not search for them."""
        return []

    @property
    def outcomes(self) -> dict[str, dict[str, Evidence]]:
        """Each task's outcome at each level, where phase 2 need not replay it."""
        return {}

    def draft_of(self, task_id: str) -> JudgedDraft | None:
        """One reply at the cheapest level, where it comes with the outcomes."""
        return None

    def as_bought(self, tasks: list[Task], recorded_runs: Path) -> "Suite":
        """The suite that later stages work on, once the budget has covered `tasks`."""
        return replace(self, tasks=tasks, bought_in=None)

    @staticmethod
    def of(config: Config, name: str, tasks: list[Task], open: Opener, **fields: Any) -> "LiveSuite":
        """Tasks that the config's backbone plays in the environments that `open` gives."""
        return LiveSuite(open=open, **for_backbone(config, name, tasks, **fields))


@dataclass(frozen=True)
class LiveSuite(Suite):
    open: Opener

    calls_backbone: ClassVar[bool] = True

    async def attempt(self, attempt: Attempt, run: Run) -> tuple[Episode, Trajectory]:
        context = Context(seed_of(attempt.seed, attempt.task_id), run.models)
        environment = self.open(run.tasks[attempt.task_id], context)
        return await run_episode(attempt, environment, run.models.backbone, self.rules)


def for_backbone(config: Config, name: str, tasks: list[Task], **fields: Any) -> dict[str, Any]:
    """A suite's fields, with the name, rules and notes that follow from the config's backbone."""
    rules = rules_of(config)
    simulated = any(level.model == SIMULATED for level in rules.levels)
    notes = ["The backbone is simulated. These figures say nothing about a real model."] if simulated else []
    return fields | {
        "name": name if simulated else f"{name} with {config.backbone.model}",
        "tasks": tasks,
        "rules": rules,
        "simulated": simulated,
        "notes": notes + fields.get("notes", []),
    }


def rules_of(config: Config) -> Rules:
    backbone = config.backbone
    levels = [level.model_copy(update={"model": level.model or backbone.model}) for level in backbone.levels]
    prices = [backbone.price_of(level) for level in levels]
    shared_cache = backbone.shared_cache or backbone.effort_updates
    return Rules(levels, prices, shared_cache, config.env.max_steps, backbone.effort_updates)


def check_real_backbone(config: Config) -> None:
    if config.backbone.in_process:
        raise UserError(
            "say which model answers: add backbone.model=NAME, and backbone.base_url=URL unless it is OpenAI's"
        )
