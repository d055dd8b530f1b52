"""Settings of the benchmark environments and of users' own."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from effort_router.core.config.base import Section, UserPath


class TauConfig(Section):
    domain: Literal["retail", "airline"] = "retail"


class SearchConfig(Section):
    """The defaults follow BrowseComp-Plus: 5 results of about 512 tokens, and Pyserini's BM25 parameters."""

    corpus: UserPath | None = None
    results: PositiveInt = 5
    snippet_characters: PositiveInt = 2000
    part_characters: PositiveInt = 12_000
    k1: NonNegativeFloat = 0.9
    b: float = Field(0.4, ge=0, le=1)


class BrowserConfig(Section):
    benchmark: Literal["miniwob", "webarena"] = "miniwob"
    names: list[str] | None = Field(None, min_length=1)
    instances: int = Field(10, ge=1, le=10_000)
    reset: bool = False
    part_characters: PositiveInt = 12_000
    chromium: UserPath | None = None
    python: UserPath | None = None
    timeout: PositiveFloat = 180


class CustomConfig(Section):
    loader: str | None = None
    params: dict[str, Any] = {}
