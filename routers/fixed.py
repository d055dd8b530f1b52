"""The router that always gives the same level, at no cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from effort_router.core.episode import Decision
from effort_router.core.messages import Message


@dataclass(frozen=True)
class FixedRouter:
    level: str

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        return Decision(self.level)
