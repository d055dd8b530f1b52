"""What `doctor` asks a backbone, and the form of what it finds."""

import random
from dataclasses import dataclass
from typing import Literal

from effort_router.core.config.models import Endpoint
from effort_router.core.messages import Message
from effort_router.core.wire.params import LIMITS

PUZZLES = 6
MOST_TOKENS = 4096
TOOL = {
    "type": "function",
    "function": {
        "name": "read_meter",
        "description": "Read a meter.",
        "parameters": {"type": "object", "properties": {"meter": {"type": "integer"}}, "required": ["meter"]},
    },
}


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "note", "problem"]
    text: str


def asking(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]


def puzzle(rng: random.Random) -> str:
    first, second, third = rng.sample([3, 4, 5, 6, 7, 9, 11], 3)
    return (
        f"How many whole numbers from 1 to {rng.randint(300, 900)} are multiples of {first} or of {second}, "
        f"but not of {third}? Give only the number."
    )


def limited(endpoint: Endpoint, tokens: int) -> dict[str, int]:
    """Request parameters for a lower limit, under whichever names this endpoint is sent."""
    limits = {"max_completion_tokens": endpoint.max_output_tokens} | endpoint.params
    return {name: min(limits[name], tokens) for name in LIMITS if limits.get(name)}
