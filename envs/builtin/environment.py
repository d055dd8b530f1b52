"""The help desk as an environment. It succeeds if every order ends as the customer asked."""

import json

from effort_router.core.config import Config
from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import UserError
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Task
from effort_router.core.seeds import seed_of
from effort_router.envs.builtin.shop import POLICY, TOOLS, call_tool
from effort_router.envs.builtin.tasks import generate
from effort_router.envs.suite import Suite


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


def load(config: Config) -> Suite:
    if config.env.path is not None:
        raise UserError(
            "the built-in domain reads no env.path; use the `recorded`, `questions` or `logs` recipe for a file"
        )
    seeds = {f"desk-{index}": seed_of(config.seed, "desk", index) for index in range(config.env.tasks)}
    tasks = [Task(key, generate(seed).requests[0]) for key, seed in seeds.items()]
    return Suite.of(config, "the built-in help desk", tasks, lambda task, _: HelpDesk(seeds[task.id]))
