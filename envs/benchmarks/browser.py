"""The web through BrowserGym, read as an accessibility tree: MiniWoB, and WebArena on the user's own sites."""

import ast
import asyncio
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from effort_router.core.config import Config
from effort_router.core.config.benchmarks import BrowserConfig
from effort_router.core.config.labelling import ToolRule
from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import Crash, UserError
from effort_router.core.llm.judge import Judge
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Task
from effort_router.core.seeds import digest_of
from effort_router.core.thinking import answer_of
from effort_router.envs.benchmarks.browser_process import BrowserProcess
from effort_router.envs.benchmarks.tools import Arguments, Mistake, answer_calls, checked, part_of, schemas_of
from effort_router.envs.guard import guarded
from effort_router.envs.suite import Suite

INSTRUCTIONS = (
    "You work a web browser to reach the user's goal. You see a page as its accessibility tree, in which an element's "
    "id is in square brackets. Call `act` with one action at a time. A reply without a tool call ends your work: give "
    "the answer alone if the goal is a question, and N/A if it cannot be reached.\n\nActions, by example:\n"
)
LONGEST_WAIT_MS = 10_000
RESET_SECONDS = 1200  # BrowserGym waits 10 minutes for WebArena's sites, then warms each of them


class Act(Arguments):
    """Does one action in the browser, and shows the page after it."""

    action: str


class Read(Arguments):
    """Shows another part of a long page."""

    part: int


TOOLBOX: dict[str, type[Arguments]] = {"act": Act, "read_page": Read}


@dataclass(frozen=True)
class WebTask:
    name: str
    goal: str | None = None  # MiniWoB's is drawn from the seed, in the browser
    template: str | None = None
    changes_sites: bool = False


@dataclass(frozen=True)
class Benchmark:
    tasks: list[WebTask]
    actions: dict[str, list[str]]  # with examples
    sites: list[str]


def load(config: Config) -> Suite:
    settings = config.env.browser
    if settings.reset and settings.benchmark != "webarena":
        raise UserError("env.browser.reset is only for WebArena")
    if settings.reset and (config.concurrency > 1 or int(os.environ.get("WORLD_SIZE", 1)) > 1):
        raise UserError("a reset would wipe the sites under other episodes: use concurrency=1 and one process")
    if settings.reset and not os.environ.get("WA_FULL_RESET"):
        raise UserError("env.browser.reset needs the address of the sites' reset server in WA_FULL_RESET")
    benchmark = asyncio.run(_describe(settings))
    chosen, notes = _choose(benchmark.tasks, settings)
    if settings.benchmark == "miniwob":
        instances = {f"{each.name}/{seed}": (each, seed) for each in chosen for seed in range(settings.instances)}
    else:
        instances = {each.name: (each, 0) for each in chosen}
    return Suite.of(
        config,
        {"miniwob": "MiniWoB", "webarena": "WebArena"}[settings.benchmark],
        [Task(key, each.goal or key, each.template or each.name) for key, (each, _) in instances.items()],
        guarded(lambda task, context: WebEpisode(*instances[task.id], benchmark, settings, context.judge)),
        notes=notes,
        digest=digest_of(benchmark),
        matching={"act": ToolRule(match="string")},
    )


async def _describe(settings: BrowserConfig) -> Benchmark:
    process = BrowserProcess(settings)
    try:
        found = await process.call("describe")
    except OSError as error:
        raise UserError(f"cannot run env.browser.python={settings.python}: {error.strerror}") from None
    except Crash as crash:
        hint = ". Install Chromium, or set env.browser.chromium" if "launch" in str(crash) else ""
        raise UserError(f"{crash}{hint}") from None
    finally:
        await process.close()
    return Benchmark([WebTask(**task) for task in found["tasks"]], found["actions"], found["sites"])


def _choose(tasks: list[WebTask], settings: BrowserConfig) -> tuple[list[WebTask], list[str]]:
    """A change to WebArena's sites outlasts its episode, and would be credited to every later attempt at the task."""
    if unknown := set(settings.names or []) - {task.name for task in tasks}:
        raise UserError(f"{settings.benchmark} has no task {min(unknown)!r}; a name looks like {tasks[0].name!r}")
    named = [task for task in tasks if settings.names is None or task.name in settings.names]
    chosen = [task for task in named if settings.reset or not task.changes_sites]
    if len(chosen) == len(named):
        return chosen, []
    left_out = f"{len(named) - len(chosen)} of {len(named)} tasks are graded on the sites' state"
    return chosen, [f"{left_out}, and are left out because env.browser.reset is off."]


def allowed(action: str, names: Collection[str], sites: list[str]) -> str:
    """The action in canonical form, if it is one call with literal arguments that stays on the benchmark's sites."""
    try:
        call = ast.parse(action.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        values = [ast.literal_eval(each) for each in (*call.args, *(keyword.value for keyword in call.keywords))]
        places = [urlsplit(str(value))[:2] for value in values] if call.func.id == "goto" else []
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise Mistake("an action is one call with literal arguments, such as click('12')") from None
    if call.func.id not in names:
        raise Mistake(f"the actions are {', '.join(names)}")
    if not set(places) <= {urlsplit(site)[:2] for site in sites}:
        raise Mistake(f"goto reaches only these sites: {', '.join(sites)}")
    if call.func.id == "noop" and not all(isinstance(x, int | float) and x <= LONGEST_WAIT_MS for x in values):
        raise Mistake(f"noop waits at most {LONGEST_WAIT_MS} ms")
    return ast.unparse(call)


class WebEpisode(Environment):
    def __init__(self, task: WebTask, seed: int, benchmark: Benchmark, settings: BrowserConfig, judge: Judge) -> None:
        self._task = task
        self._seed = seed
        self._benchmark = benchmark
        self._part_size = settings.part_characters
        self._process = BrowserProcess(settings, judge)

    async def start(self) -> tuple[list[Message], list[Tool]]:
        if self._task.changes_sites:
            await self._process.call("reset_sites", RESET_SECONDS)
        self._state = await self._process.call("start", name=self._task.name, seed=self._seed)
        examples = "\n".join(example for each in self._benchmark.actions.values() for example in each)
        messages = [
            {"role": "system", "content": INSTRUCTIONS + examples},
            {"role": "user", "content": f"{self._state['goal']}\n\n{self._page(1)}"},
        ]
        return messages, schemas_of(TOOLBOX)

    async def step(self, action: Message) -> Outcome:
        if not action.get("tool_calls"):
            return Outcome([], (await self._process.call("answer", text=answer_of(action)))["reward"])
        replies = await answer_calls(action, self._call, first_only=True)
        return Outcome(replies, self._state["reward"] if self._state["done"] else None)

    async def close(self) -> None:
        await self._process.close()

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        call = checked(TOOLBOX, name, arguments)
        if isinstance(call, Read):
            return self._page(call.part)
        assert isinstance(call, Act)
        action = allowed(call.action, self._benchmark.actions, self._benchmark.sites)
        self._state = await self._process.call("act", action=action)
        # The rest of Playwright's message is a log that differs from run to run, and would defeat the call cache.
        error = self._state["error"].partition("\n")[0]
        return (f"Error: {error}\n" if error else "") + self._page(1)

    def _page(self, part: int) -> str:
        tabs = self._state["tabs"] if self._benchmark.sites else []
        lines = [f"Tab {at}{' (active)' * (at == self._state['active'])}: {url}" for at, url in enumerate(tabs)]
        return "\n".join([*lines, part_of(self._state["tree"], part, self._part_size)])
