"""Errors that the user can fix, shown as one message with no traceback."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from effort_router.core.terminal import harmless

MAKE_ROOM = "Free some space and run the same command; what was finished is saved."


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
    except Exception as error:
        if (message := _for_the_user(error)) is None:
            raise
        print(f"error: {harmless(message)}", file=sys.stderr)
        raise SystemExit(1) from None


def _for_the_user(error: Exception) -> str | None:
    """None for a fault in this program, which keeps its traceback."""
    if isinstance(error, UserError | Crash):
        return str(error)
    # By its words, since libraries that write files wrap the system's error in types of their own.
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(error):
            file = getattr(error, "filename2", None) or getattr(error, "filename", None) or "a file"
            return f"cannot write {file}: the disk is full ({os.strerror(code)}). {MAKE_ROOM}"
    return str(error) if isinstance(error, OSError) else None


@contextmanager
def installed(how: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed; {how}") from None
