"""The help desk as an environment. It succeeds if every order ends as the customer asked."""

import json

from effort_router.core.episode import Environment, Outcome
from effort_router.core.messages import Message, Tool
from effort_router.envs.builtin.shop import POLICY, TOOLS, call_tool
from effort_router.envs.builtin.tasks import generate


class HelpDesk(Environment):
    """Any reply in words makes the customer move on to the next request, done or not."""

    def __init__(self, seed: int) -> None:
        self._scenario = generate(seed)
        self._requests = iter(self._scenario.requests)

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return [{"role": "system", "content": POLICY}, {"role": "user", "content": next(self._requests)}], TOOLS

    async def step(self, action: Message) -> Outcome:
        if action.get("tool_calls"):
            return Outcome([self._run(call) for call in action["tool_calls"]])
        if request := next(self._requests, None):
            return Outcome([{"role": "user", "content": request}])
        return Outcome([], success=float(self._scenario.shop.orders == self._scenario.goal))

    def _run(self, call: Message) -> Message:
        try:
            arguments = json.loads(call["function"]["arguments"])
        except json.JSONDecodeError:
            arguments = None
        result = call_tool(self._scenario.shop, call["function"]["name"], arguments)
        return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
