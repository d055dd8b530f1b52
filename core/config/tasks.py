"""Where the tasks come from."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from effort_router.core.config.base import Section, UserPath
from effort_router.core.config.benchmarks import BrowserConfig, CustomConfig, SearchConfig, TauConfig


class EnvConfig(Section):
    kind: Literal["builtin", "recorded", "questions", "logs", "tau", "search", "browser", "custom"] = "builtin"
    path: UserPath | None = None
    tasks: int = Field(1000, ge=10, le=1_000_000)
    max_steps: PositiveInt = 30
    tools: UserPath | None = None
    system: str | None = None
    grading: Literal["auto", "exact", "numeric", "judge"] = "auto"
    tau: TauConfig = TauConfig()
    search: SearchConfig = SearchConfig()
    browser: BrowserConfig = BrowserConfig()
    custom: CustomConfig = CustomConfig()

    @model_validator(mode="after")
    def _path_goes_with_recorded(self) -> Self:
        if self.kind == "recorded" and self.path is None:
            raise ValueError("recorded runs need a file: add env.path=FILE")
        if self.kind == "builtin" and self.path is not None:
            raise ValueError(
                "the built-in domain reads no env.path; use the `recorded`, `questions` or `logs` recipe for a file"
            )
        return self
