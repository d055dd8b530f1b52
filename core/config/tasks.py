"""Where the tasks come from."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from effort_router.core.config.base import Section, UserPath, one_of
from effort_router.core.config.benchmarks import BrowserConfig, CustomConfig, SearchConfig, TauConfig
from effort_router.core.config.sources import SOURCES, Source
from effort_router.core.errors import UserError


class EnvConfig(Section):
    kind: Annotated[str, one_of(SOURCES)] = "builtin"
    path: UserPath | None = None
    tasks: int = Field(1000, ge=10, le=1_000_000)
    max_steps: PositiveInt = 30
    tools: UserPath | None = None
    outcomes: UserPath | None = None
    columns: dict[str, str | list[str] | None] = {}
    system: str | None = None
    grading: Literal["auto", "exact", "numeric", "judge"] = "auto"
    tau: TauConfig = TauConfig()
    search: SearchConfig = SearchConfig()
    browser: BrowserConfig = BrowserConfig()
    custom: CustomConfig = CustomConfig()

    @property
    def source(self) -> Source:
        return SOURCES[self.kind]

    @property
    def file(self) -> Path:
        """For a source that cannot do without one."""
        if self.path is None:
            raise UserError(f"say which file the {self.kind} recipe should read: add env.path=FILE")
        return self.path
