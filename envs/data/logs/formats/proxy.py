"""What the log of `effort-router serve` holds besides requests with their text."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from effort_router.envs.data.logs.logged import Format, Found, Outcome, Record, Skipped

# How a request's line and an outcome's begin.
PROXY_LINE = re.compile(rb'\{"api": ?"\w+", ?"time": ?"|\{"time": ?"[^"]+", ?"conversation": ?"[0-9a-f]{16}"')
OUTCOME_KEYS = {"time", "conversation", "success"}


def _recognises(record: Record) -> bool:
    return record.keys() == OUTCOME_KEYS or ("arm" in record and "level" in record and not record.get("request"))


def _read(record: Record, path: Path) -> Iterator[Found]:
    if "arm" in record:
        yield Skipped("requests to the proxy were logged with no text", "Start `effort-router serve` with --log-text.")
        return
    try:
        time = datetime.fromisoformat(record["time"]).timestamp()
    except (TypeError, ValueError):
        raise ValueError("its `time` is not in ISO form") from None
    if not isinstance(record["success"], bool):
        raise ValueError("its `success` is neither true nor false")
    yield Outcome(time, str(record["conversation"]), record["success"])


PROXY = Format("the proxy's log", _recognises, _read)
