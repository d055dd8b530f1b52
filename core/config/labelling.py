"""Settings of the labelling phases."""

from typing import Literal

from pydantic import Field, PositiveInt

from effort_router.core.config.base import Section, Share, UserPath


class ToolRule(Section):
    """When two calls of one tool count as the same action."""

    match: Literal["arguments", "meaning", "string", "skip"] = "arguments"
    key_arguments: list[str] | None = None


class CollectConfig(Section):
    attempts: PositiveInt = 3
    path: UserPath | None = None


class PilotConfig(Section):
    size: int = Field(30, ge=4)
    stop: bool = True


class LabelConfig(Section):
    samples: PositiveInt = 3
    rule: Literal["majority", "unanimous"] = "majority"
    keep_unreliable: bool = False
    lazy: bool = True
    exhaustive_share: Share = 0.1
    tools: dict[str, ToolRule] = {}
    messages: Literal["meaning", "string"] | None = None
