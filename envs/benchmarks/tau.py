"""τ-bench (Yao, Shinn, Razavi and Narasimhan, 2024). Its package has the tools, the user's prompt and the reward.

Only the user's model is called from here, so that its calls are concurrent, cached and on the budget.
"""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from effort_router.core.config import Config
from effort_router.core.config.labelling import ToolRule
from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import Crash, UserError, installed
from effort_router.core.llm.client import Request
from effort_router.core.messages import Message, Tool
from effort_router.core.seeds import digest_of, seed_of
from effort_router.core.thinking import answer_of
from effort_router.envs.benchmarks.tau_tasks import choose_tasks
from effort_router.envs.benchmarks.tools import Mistake, answer_calls
from effort_router.envs.guard import guarded
from effort_router.envs.suite import Context, Suite

INSTALL = "run `pip install git+https://github.com/sierra-research/tau-bench`"
# τ-bench imports litellm, which would otherwise download a price table and load any .env file that it finds.
LITELLM_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
# A transfer's only argument is a summary in free words, which the reward ignores.
MATCHING = {"transfer_to_human_agents": ToolRule(key_arguments=[])}


def load(config: Config) -> Suite:
    os.environ.update(LITELLM_OFFLINE | dict(os.environ))
    with installed(INSTALL):
        from tau_bench.envs import get_env
    if config.user is None:
        raise UserError("τ-bench needs a model to play the customer: set user.model")

    domain = config.env.tau.domain
    # Of τ-bench's users only the human one calls no model when it is made. An episode replaces it.
    world_of = partial(get_env, domain, "human", "", task_index=0)
    chosen = choose_tasks(config, world_of)
    return Suite.of(
        config,
        f"τ-bench {domain}",
        chosen.tasks,
        guarded(lambda task, context: TauEpisode(partial(world_of, "test"), chosen.originals[task.id], context)),
        splits=chosen.splits,
        notes=[f"The customer is played by {config.user.model}.", *chosen.notes],
        digest=digest_of(chosen.originals),
        matching=MATCHING,
    )


class TauEpisode(Environment):
    """Loading and hashing τ-bench's database takes up to half a second, so that happens off the event loop."""

    def __init__(self, make_world: Callable[[], Any], original: Any, context: Context) -> None:
        self._make_world = make_world
        self._original = original
        self._user = context.user
        self._seed = context.seed
        self._reward: float | None = None

    async def start(self) -> tuple[list[Message], list[Tool]]:
        self._world = await asyncio.to_thread(self._make_world)
        # Computing the reward changes the arguments of the task's own actions.
        self._world.task = self._original.model_copy(deep=True)
        self._dialogue = _opening(self._original.instruction)
        messages = [{"role": "system", "content": self._world.wiki}, {"role": "user", "content": await self._hear()}]
        return messages, self._world.tools_info

    async def step(self, action: Message) -> Outcome:
        if action.get("tool_calls"):
            replies = await answer_calls(action, self._call, first_only=True)  # as τ-bench's own agent does
        else:
            self._dialogue = [*self._dialogue, {"role": "user", "content": answer_of(action)}]
            self._world.user = _Heard(await self._hear())
            replies = [{"role": "user", "content": await self._act("respond", {"content": answer_of(action)})}]
        return Outcome(replies, self._reward)

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._world.tools_map:
            raise Mistake(f"there is no tool {name}")
        return await self._act(name, arguments)

    async def _act(self, name: str, arguments: dict[str, Any]) -> str:
        from tau_bench.types import Action

        response = await asyncio.to_thread(self._world.step, Action(name=name, kwargs=arguments))
        self._reward = response.reward if response.done else None
        return response.observation

    async def _hear(self) -> str:
        reply = await self._user.complete(Request(self._dialogue, seed_of(self._seed, "user", len(self._dialogue))))
        text = answer_of(reply.message)
        if reply.truncated or not text.strip():
            raise Crash("the customer's model gave an empty or cut-off reply")
        self._dialogue = [*self._dialogue, {"role": "assistant", "content": text}]
        return text


class _Heard:
    """Stands where τ-bench expects its user, with the reply that the user's model has already given."""

    def __init__(self, reply: str) -> None:
        self._reply = reply

    def step(self, content: str) -> str:
        return self._reply

    def get_total_cost(self) -> float:
        return 0


def _opening(instruction: str) -> list[Message]:
    """The messages with which τ-bench's LLM user begins."""
    from tau_bench.envs.user import LLMUserSimulationEnv

    class Silent(LLMUserSimulationEnv):
        def generate_next_message(self, messages: list[Message]) -> str:
            return ""

    user = Silent(model="", provider="")
    user.reset(instruction)
    return user.messages
