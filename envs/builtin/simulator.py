"""A seeded stand-in for a reasoning model on the help desk, speaking Chat Completions.

A higher level is never worse. Its labels are near the mix that the Ares paper found on τ-bench.
It shows that the machinery works and says nothing about a real model.
"""

import math
import random
from collections import OrderedDict
from dataclasses import dataclass

from effort_router.core.config.models import SIMULATED
from effort_router.core.errors import UserError
from effort_router.core.messages import Body, Message, line_of, tool_call
from effort_router.core.seeds import seed_of
from effort_router.envs.builtin.solver import Action, next_move


@dataclass(frozen=True)
class Effort:
    ability: float  # the difficulty at which half of its actions are right
    reasoning_tokens: float  # the median on a step of difficulty 0


EFFORTS = {
    "low": Effort(ability=2.45, reasoning_tokens=11),
    "medium": Effort(ability=2.75, reasoning_tokens=62),
    "high": Effort(ability=3.45, reasoning_tokens=460),
}
HIDDEN_SPREAD = 0.7  # the part of a step's difficulty that the conversation does not show
SECOND_TRY = 2.0  # how much easier a step is once a tool has shown that the first try was wrong
STEEPNESS = 5.0
CHARACTERS_PER_TOKEN = 4
TOKENS_PER_TOOL = 60
CACHED_PROMPTS = 200_000


class Simulator:
    def __init__(self) -> None:
        self._prompts: OrderedDict[int, None] = OrderedDict()

    async def __call__(self, body: Body) -> Body:
        name = body.get("reasoning_effort", "medium")
        if name not in EFFORTS:
            raise UserError(f"the simulator's reasoning_effort is one of {', '.join(EFFORTS)}, not {name!r}")
        effort, messages = EFFORTS[name], body["messages"]
        lines = [line_of(message) for message in messages]

        move = next_move(messages)
        step = seed_of(next(line for line in lines if line.startswith("user")), str(move.right))
        difficulty = move.difficulty + random.Random(step).gauss(0, HIDDEN_SPREAD)
        if messages[-1]["role"] == "tool" and next_move(messages[:-2]).right == move.right:
            difficulty -= SECOND_TRY
        rng = random.Random(seed_of(step, len(messages), name, body.get("seed", 0)))
        chance = 1 / (1 + math.exp(STEEPNESS * (difficulty - effort.ability)))
        message = _message(move.right if rng.random() < chance else rng.choice(move.mistakes), len(messages))

        reasoning = round(effort.reasoning_tokens * math.exp(0.25 * difficulty + rng.gauss(0, 0.4)))
        output = reasoning + _tokens(line_of(message))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if output > (limit := body.get("max_completion_tokens") or output):
            message, finish, output, reasoning = _message("", 0), "length", limit, min(reasoning, limit)
        prompt, cached = self._read(name, lines, len(body.get("tools") or []))
        return {
            "id": f"simulated-{rng.getrandbits(48):012x}",
            "object": "chat.completion",
            "created": 0,
            "model": SIMULATED,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
                "prompt_tokens_details": {"cached_tokens": cached},
                "completion_tokens_details": {"reasoning_tokens": reasoning},
            },
        }

    def _read(self, effort: str, lines: list[str], tools: int) -> tuple[int, int]:
        """The prompt's length, and that of the longest earlier prompt at this effort that begins it."""
        key, length, cached = hash((effort, tools)), tools * TOKENS_PER_TOOL, 0
        lasting = key  # a router's guidance at the end is in no later prompt, but what precedes it is
        for line in lines:
            key, length = hash((key, line)), length + _tokens(line)
            if key in self._prompts:
                cached = length
            if not line.startswith("system"):
                lasting = key
        self._prompts[lasting] = None
        self._prompts.move_to_end(lasting)
        if len(self._prompts) > CACHED_PROMPTS:
            self._prompts.popitem(last=False)
        return length, cached


def _tokens(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def _message(action: Action, position: int) -> Message:
    if isinstance(action, str):
        return {"role": "assistant", "content": action}
    return {"role": "assistant", "content": None, "tool_calls": [tool_call(f"call_{position}", *action)]}
