"""The models of one run, behind one call cache and one budget. Each is connected when it is first needed."""

from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path

from effort_router.core.call_cache import CachedClient, CallCache
from effort_router.core.client import ChatClient, HttpTransport, ModelClient
from effort_router.core.config import Config
from effort_router.core.config.models import Endpoint
from effort_router.core.errors import UserError
from effort_router.core.judge import Judge
from effort_router.envs.builtin.simulator import Simulator


class Models:
    def __init__(self, config: Config, calls: Path) -> None:
        self._config = config
        self._calls = calls
        self._resources = AsyncExitStack()

    def connect(self, endpoint: Endpoint) -> ModelClient:
        if endpoint.in_process:
            return ChatClient(endpoint, Simulator())
        transport = HttpTransport(endpoint)
        self._resources.push_async_callback(transport.close)
        return CachedClient(endpoint, transport, self.cache)

    @cached_property
    def cache(self) -> CallCache:
        cache = CallCache(self._calls, self._config.budget_usd)
        self._resources.callback(cache.close)
        return cache

    @cached_property
    def backbone(self) -> ModelClient:
        return self.connect(self._config.backbone)

    @cached_property
    def judge(self) -> Judge:
        """With no judge of its own, a run uses the backbone at its highest level."""
        judge = self._config.judge
        return Judge(self.connect(judge)) if judge else Judge(self.backbone, self._config.backbone.levels[-1])

    @cached_property
    def user(self) -> ModelClient:
        if self._config.user is None:
            raise UserError("this environment needs a model to play the user: set user.model")
        return self.connect(self._config.user)

    async def close(self) -> None:
        await self._resources.aclose()
