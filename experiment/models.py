"""The models of one run, behind one call cache and one budget. Each is connected when it is first needed."""

from contextlib import AsyncExitStack
from functools import cached_property

from effort_router.core.config import Config
from effort_router.core.config.models import NEEDS_BUDGET, Endpoint
from effort_router.core.errors import UserError
from effort_router.core.llm.call_cache import CALLS, CallCache, Spending, spending_in
from effort_router.core.llm.client import ChatClient, ModelClient
from effort_router.core.llm.judge import Judge
from effort_router.core.llm.paid_calls import ServerClient
from effort_router.core.llm.run_calls import RunCalls
from effort_router.core.llm.transport import HttpTransport
from effort_router.envs.builtin.simulator import Simulator


def check_budget(config: Config) -> None:
    """Before anything is spent. A run that has saved calls may replay them, and is stopped at its first new one."""
    if config.budget_usd is None and not (config.run_dir / CALLS).exists():
        for role, endpoint in config.endpoints.items():
            if any(map(endpoint.is_paid, endpoint.levels_called)):
                raise UserError(f"the {role} {NEEDS_BUDGET}")


class RunModels:
    def __init__(self, config: Config, private: bool) -> None:
        self._config = config
        self._private = private
        self._resources = AsyncExitStack()

    def connect(self, endpoint: Endpoint) -> ModelClient:
        if endpoint.in_process:
            return ChatClient(endpoint, Simulator())
        client = ServerClient(endpoint, transport := HttpTransport(endpoint), self.calls)
        self._resources.push_async_callback(transport.close)
        self._resources.push_async_callback(self.calls.drain)
        return client

    @cached_property
    def calls(self) -> RunCalls:
        config = self._config
        cache = CallCache(config.run_dir / CALLS)
        self._resources.callback(cache.close)
        return RunCalls(cache, config.budget_usd, config.concurrency, self._private)

    def spending(self) -> Spending:
        return spending_in(self._config.run_dir)

    @cached_property
    def backbone(self) -> ModelClient:
        return self.connect(self._config.backbone)

    @cached_property
    def judge(self) -> Judge:
        """With no judge of its own, a run uses the backbone at its middle level."""
        judge, levels = self._config.judge, self._config.backbone.levels
        return Judge(self.connect(judge)) if judge else Judge(self.backbone, levels[len(levels) // 2])

    @cached_property
    def user(self) -> ModelClient:
        if self._config.user is None:
            raise UserError("this environment needs a model to play the user: set user.model")
        return self.connect(self._config.user)

    async def close(self) -> None:
        await self._resources.aclose()
