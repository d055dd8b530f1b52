"""Around code that is not ours: its errors lose one episode, and never pass for the agent's failure."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import Crash, TooLong, UserError
from effort_router.core.files import parse
from effort_router.core.messages import Conversation, Message, Tool
from effort_router.core.progress import note
from effort_router.core.records import Task
from effort_router.envs.suite import Context, Opener

_ANY_TURN = {"role": "user", "content": ""}  # system messages alone are no conversation, but may follow a step


def with_place(error: BaseException) -> str:
    """An error and the line that raised it, which is all of the traceback that the user sees."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<") else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return f"{type(error).__name__}: {error!s:.500}{place}"


@contextmanager
def crashing() -> Iterator[None]:
    try:
        yield
    except TooLong as error:  # the backbone's would count as the agent's failure
        raise Crash(f"a prompt to the user's or the judge's model was too long: {error}") from error
    except (Crash, UserError):
        raise
    except Exception as error:
        raise Crash(f"the environment raised {with_place(error)}") from error


class Guarded(Environment):
    """An environment that breaks the interface would do so in every episode, so that stops the run."""

    def __init__(self, open: Opener, task: Task, context: Context) -> None:
        self._open = lambda: open(task, context)
        self._inner: Environment | None = None

    async def start(self) -> tuple[list[Message], list[Tool]]:
        with crashing():
            self._inner = self._open()
            if not isinstance(self._inner, Environment):
                raise UserError(f"the suite opened a {type(self._inner).__name__}, which is not an Environment")
            opening = await self._inner.start()
        messages, tools = parse(tuple[list[Message], list[Tool]], opening, "start() returns (messages, tools)")
        parse(Conversation, {"messages": messages}, "start()")
        return messages, tools

    async def step(self, action: Message) -> Outcome:
        assert self._inner
        with crashing():
            outcome = await self._inner.step(action)
        if not isinstance(outcome, Outcome):
            raise UserError(f"step() returned a {type(outcome).__name__}, not an Outcome")
        messages = parse(list[Message], outcome.messages, "step()'s messages")
        parse(Conversation, {"messages": [*messages, _ANY_TURN]}, "step()")
        if outcome.success is None:
            return Outcome(messages)
        success = parse(float, outcome.success, "step()'s success")
        if not 0 <= success <= 1:
            raise UserError(f"step() gave a success of {success}, which is not from 0 to 1")
        return Outcome(messages, success)

    async def close(self) -> None:
        try:
            if isinstance(self._inner, Environment):
                await self._inner.close()
        except Exception as error:  # the episode is over, and its result stands
            note(f"An environment did not close: {with_place(error)}")


def guarded(open: Opener) -> Opener:
    return lambda task, context: Guarded(open, task, context)
