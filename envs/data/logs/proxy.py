"""The log of `effort-router serve`, which may be read while the proxy is still writing it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from effort_router.core.errors import UserError
from effort_router.core.files import TOO_DEEP, read_bytes, too_deep, unpacked_name

# How a request's line and an outcome's begin.
FIRST_LINE = re.compile(rb'\{"api": ?"\w+", ?"time": ?"|\{"time": ?"[^"]+", ?"conversation": ?"[0-9a-f]{16}"')
OUTCOME_KEYS = {"time", "conversation", "success"}
NO_TEXT = "requests in the proxy's log hold no text (start `effort-router serve` with --log-text)"


@dataclass(frozen=True)
class Outcome:
    """What an agent reported of a conversation."""

    time: float
    conversation: str
    success: bool


def outcome_in(record: dict[str, Any]) -> Outcome | None:
    if record.keys() != OUTCOME_KEYS:
        return None
    try:
        time = datetime.fromisoformat(record["time"]).timestamp()
    except (TypeError, ValueError):
        raise ValueError("its `time` is not in ISO form") from None
    if not isinstance(record["success"], bool):
        raise ValueError("its `success` is neither true nor false")
    return Outcome(time, str(record["conversation"]), record["success"])


def lacks_text(record: dict[str, Any]) -> bool:
    return "arm" in record and "level" in record and "request" not in record


def proxy_lines(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]] | None:
    """The numbered lines, with None for a last one that is not yet whole. None if this is another kind of file."""
    if not path.is_file():  # a pipe can be read only once
        return None
    file = path.open("rb") if unpacked_name(path) == path else BytesIO(read_bytes(path))

    def lines() -> Iterator[tuple[int, dict[str, Any] | None]]:
        with file:
            for number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                record = _object_in(line)
                if record is None and line.endswith(b"\n"):
                    raise UserError(f"{path}, line {number}: expected one JSON object per line; remove this one")
                if too_deep(record):
                    raise UserError(f"{path}, line {number}: {TOO_DEEP}")
                yield number, record
                if record is None:  # the rest of it may have been written since
                    return

    if not FIRST_LINE.match(file.read(200)):
        file.close()
        return None
    file.seek(0)
    return lines()


def _object_in(line: bytes) -> dict[str, Any] | None:
    try:
        record = from_json(line)
    except ValueError:
        try:  # perhaps half an emoji, where a client cut a text short
            record = json.loads(json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    return record if isinstance(record, dict) else None
