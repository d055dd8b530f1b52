"""What outlasts any one router: the conversations, the accounts and the log. A new router takes over from here."""

import asyncio
import gc

from effort_router.core.errors import Crash, UserError
from effort_router.core.llm.prices import listed_price
from effort_router.core.progress import note
from effort_router.serving.accounts import Accounts
from effort_router.serving.conversations import Conversations
from effort_router.serving.levels import price_option
from effort_router.serving.loading import load
from effort_router.serving.log import Log
from effort_router.serving.recorder import Recorder
from effort_router.serving.router_thread import RouterThread
from effort_router.serving.settings import MEGABYTE, Settings
from effort_router.serving.steering import Steering

AT_ONCE_IN_PROCESS, AT_ONCE_ON_A_SERVER = 32, 256


class Service:
    """A request keeps the `policy` that it began with."""

    def __init__(self, settings: Settings, log: Log | None) -> None:
        self._settings = settings
        self._reloading = asyncio.Lock()
        self.accounts = Accounts(log, bool(settings.log_text))
        self.conversations = Conversations(int(settings.memory_mb * MEGABYTE))
        self.thread = RouterThread(AT_ONCE_ON_A_SERVER if settings.router_url else AT_ONCE_IN_PROCESS)
        self.policy = Recorder(self.conversations, self.accounts, price_option(settings.price))
        if settings.checkpoint and (loaded := load(settings)):
            self.policy = Steering(self.conversations, self.accounts, loaded, self.thread, settings)
        else:
            listed_price(settings.model or "")  # the table takes a moment to load, which no request should wait for

    async def reload(self) -> None:
        """Reopens the log, and loads the checkpoint again if it has changed. What fails stays as it was."""
        if log := self.accounts.log:
            try:
                log.reopen()
            except OSError as error:
                note(f"Cannot reopen {log.path} ({error.strerror}), so lines still go to the old file.")
        if self._settings.router_url:
            note("The router stays, since its weights are on --router-url. Restart both to change it.")
        elif self._settings.checkpoint:
            async with self._reloading:
                await self._replace_router()

    async def _replace_router(self) -> None:
        old = self.policy
        assert isinstance(old, Steering)
        try:
            loaded = await asyncio.to_thread(load, self._settings, old.name)
        except Exception as error:
            reason = error if isinstance(error, Crash | UserError | OSError) else repr(error)
            self.accounts.reloads["failed"] += 1
            note(f"Router {old.name} goes on serving, since the new one cannot be loaded: {reason}")
            return
        if loaded is None:
            note(f"Router {old.name} has not changed.")
            return
        self.policy = Steering(self.conversations, self.accounts, loaded, self.thread, self._settings)
        old.is_replaced = True
        self.conversations.forget_sessions()
        gc.unfreeze()  # so that the old router's memory can be collected
        self.accounts.reloads["loaded"] += 1
        note(f"Router {loaded.name} has taken over from {old.name}.")
