"""Our end of `browser_worker.py`."""

import asyncio
import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from effort_router.core.config.benchmarks import BrowserConfig
from effort_router.core.errors import Crash, UserError
from effort_router.core.llm.judge import Judge

WORKER = Path(__file__).with_name("browser_worker.py")
LONGEST_LINE = 2**28
SECONDS_TO_EXIT = 10
INSTALL = {
    "miniwob": 'in the clone, run `pip install ".[browser]"`, which needs Python 3.11 or 3.12',
    "webarena": "install browsergym-webarena in a virtual environment of its own, and set env.browser.python",
}


class BrowserProcess:
    def __init__(self, settings: BrowserConfig, judge: Judge | None = None) -> None:
        self._settings = settings
        self._judge = judge
        self._process: asyncio.subprocess.Process | None = None

    async def call(self, do: str, timeout: float | None = None, **arguments: Any) -> dict[str, Any]:
        """Runs the worker's method `do`, and meanwhile answers what its grader asks of the judge."""
        timeout = timeout or self._settings.timeout
        reply = await self._exchange({"do": do, **arguments}, timeout)
        while "ask" in reply:
            assert self._judge
            reply = await self._exchange({"answer": await self._judge.answer(reply["ask"])}, timeout)
        if "missing" in reply:
            raise UserError(f"{reply['missing']} is not installed; {INSTALL[self._settings.benchmark]}")
        if "failure" in reply:
            raise Crash(f"BrowserGym raised {reply['failure'].splitlines()[0]:.500}")
        return reply["result"]

    async def _exchange(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        self._process = self._process or await self._spawn()
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        try:
            line = await asyncio.wait_for(self._process.stdout.readline(), timeout)
        except TimeoutError:
            self._process.kill()
            raise Crash(f"the browser did not answer in {timeout:g} s (env.browser.timeout)") from None
        if not line:
            raise Crash("the browser's process ended")
        return json.loads(line)

    async def _spawn(self) -> asyncio.subprocess.Process:
        settings = self._settings
        chromium = str(settings.chromium) if settings.chromium else shutil.which("chromium")
        options = json.dumps({"benchmark": settings.benchmark, "chromium": chromium})
        return await asyncio.create_subprocess_exec(
            settings.python or sys.executable,
            WORKER,
            options,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            limit=LONGEST_LINE,
            start_new_session=True,  # or Ctrl-C would crash the episodes in flight
        )

    async def close(self) -> None:
        """The worker exits when its input ends. However it ends, Playwright then closes Chromium."""
        if self._process is None:
            return
        assert self._process.stdin
        self._process.stdin.close()
        try:
            await asyncio.wait_for(self._process.communicate(), SECONDS_TO_EXIT)
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
