"""Errors that the user can fix, shown as one message with no traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input, or a service that refused. The message names the cause."""


class Crash(Exception):
    """One call or one environment failed, and not by the agent's doing. Only its episode or sample is lost."""


class TooLong(Crash):
    """The conversation has outgrown the model's context. In an episode, that is the agent's doing."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    try:
        yield
    except (UserError, Crash, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None


@contextmanager
def installed(how: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed; {how}") from None
