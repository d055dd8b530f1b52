"""A list of messages with nothing around it."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.envs.data.logs.formats.requests import api_of, logged_request
from effort_router.envs.data.logs.formats.traced import are_items
from effort_router.envs.data.logs.logged import Format, Logged, Record

BARE_KEY = "bare messages"  # under which such a list is a record


def is_message(record: Record) -> bool:
    return "role" in record and "messages" not in record and ("content" in record or "tool_calls" in record)


def _read(record: Record, path: Path) -> Iterator[Logged]:
    entries = record[BARE_KEY]
    request = {"input": entries} if are_items(entries) else {"messages": entries}
    logged = logged_request(api_of(request), request)
    logged.format, logged.conversation = BARE.title, record.get("conversation")
    yield logged.cleaned()


BARE = Format("a list of messages", lambda record: BARE_KEY in record, _read)
