"""Text that is safe to show: in a terminal, in Markdown, or in public."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from effort_router.core.files import parse

T = TypeVar("T")

_ADDRESS = re.compile(r"\b\w+://\S+|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\S*|\blocalhost:\d+\S*")
# Up to the last separator. `owner/name` is no path, and neither is a word with one slash ahead, like `/no_think`.
_FOLDERS = re.compile(r"(?<![\w./-])(?:(?:~|\.\.?|[A-Za-z]:)[/\\]|/(?=\S.*/.))(?:.*[/\\](?=.))?")
_SECRET = re.compile(r"(.*[_-])?(key|token|secret|password|authorization)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def printable(text: str) -> str:
    """On one line, without the control characters that a terminal would obey or XML refuse."""
    return "".join(" " if unicodedata.category(x) in ("Cc", "Cs", "Cn", "Zl", "Zp") else x for x in text)


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&#~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))


def markdown(table: Table) -> str:
    header, *rows = (" | ".join(map(escaped, cells)) for cells in (table.header, *table.rows))
    rule = " | ".join(["---", *["---:"] * (len(table.header) - 1)])
    return f"### {escaped(table.title)}\n\n" + "".join(f"| {line} |\n" for line in (header, rule, *rows))


def public(value: Any) -> Any:
    """A JSON value without this machine's folders, without addresses, and without strings named like keys."""
    if isinstance(value, dict):
        secret = [key for key, each in value.items() if isinstance(each, str) and _SECRET.fullmatch(key)]
        return {public(key): public(each) for key, each in value.items() if key not in secret}
    if isinstance(value, list):
        return list(map(public, value))
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\w[\w./-]{0,200}", value) and "/" in value and Path(value).exists():
        return Path(value).name
    return _FOLDERS.sub("", _ADDRESS.sub("[address]", value))


def public_copy(kind: type[T], value: T) -> T:
    return parse(kind, public(to_jsonable_python(value)), kind.__name__)
