"""Settings of the labelling phases."""

from typing import Literal

from pydantic import PositiveInt

from effort_router.core.config.base import Section


class ToolRule(Section):
    """When two calls of one tool count as the same action."""

    match: Literal["arguments", "meaning", "string", "skip"] = "arguments"
    key_arguments: list[str] | None = None


class CollectConfig(Section):
    attempts: PositiveInt = 3


class LabelConfig(Section):
    samples: PositiveInt = 3
    rule: Literal["majority", "unanimous"] = "majority"
    tools: dict[str, ToolRule] = {}
    messages: Literal["meaning", "string"] | None = None
