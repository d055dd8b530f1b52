"""From a file, a folder or a Hub dataset to the records in it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from effort_router.core.errors import UserError
from effort_router.core.files import (
    TOO_DEEP,
    json_lines,
    most_torn_lines,
    read_bytes,
    read_text,
    too_deep,
    unpacked_name,
)
from effort_router.core.hub_ids import HOW_TO_INSIST, has_hub_shape, is_hub_id
from effort_router.envs.data.logs.chat import json_object, mended
from effort_router.envs.data.logs.formats.bare import BARE_KEY, is_message
from effort_router.envs.data.logs.formats.inspect_ai import eval_records
from effort_router.envs.data.logs.formats.proxy import PROXY_LINE
from effort_router.envs.data.logs.logged import Record, Skipped, conversation_in
from effort_router.envs.data.parquet import parquet_rows

Records = Iterator[tuple[str, Record | Skipped]]  # each with its place in the file

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".eval", ".traj")
ROTATED = re.compile(r"[.-]\d[\d_-]*$")  # as in `traffic.jsonl.1` and `traffic.jsonl-20270104`
LIST_OF_LISTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\[")
HEAD_BYTES = 200
TABLES = (".csv", ".tsv", ".xlsx")
PAGE_KEYS = {"data", "meta", "total", "page", "page_size", "total_pages"}  # of Langfuse's and LiteLLM's APIs


def files_of(source: str | Path) -> tuple[list[Path], list[Path]]:
    """The files to read, and the others in the folder."""
    path = Path(source).expanduser()
    if is_hub_id(str(source)):
        from huggingface_hub import snapshot_download

        try:
            patterns = [f"*{suffix}{packed}" for suffix in SUFFIXES for packed in ("", ".*")]
            path = Path(snapshot_download(str(source), repo_type="dataset", allow_patterns=patterns))
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"found no logs at {source}, here or on the Hugging Face Hub ({reason})") from None
    if has_hub_shape(str(source)) and not path.exists():
        raise UserError(f"cannot read {path}: there is no such file or folder. {HOW_TO_INSIST}")
    if not path.is_dir():
        return [path], []
    logs: list[Path] = []
    others: list[Path] = []
    for each in sorted(path.rglob("*")):
        if each.is_file() and not any(part.startswith(".") for part in each.relative_to(path).parts):
            is_log = _suffix(each) in SUFFIXES or (_suffix(each) == ".log" and PROXY_LINE.match(_head(each)))
            (logs if is_log else others).append(each)
    return logs, others


def records_of(path: Path) -> Records:
    """A line that the proxy is still writing, or that a crash tore, is Skipped."""
    suffix = _suffix(path)
    if suffix in TABLES:
        raise UserError(f"{path} is a table. Export logs as JSON; a table of outcomes goes after --outcomes.")
    if suffix == ".parquet":
        return ((f"row {number}", row) for number, row in parquet_rows(path))
    if suffix == ".eval":
        return eval_records(path)
    head = _head(path)
    return _message_lists(path) if LIST_OF_LISTS.match(head) else _json_records(path, bool(PROXY_LINE.match(head)))


def _suffix(path: Path) -> str:
    return Path(ROTATED.sub("", unpacked_name(path).name)).suffix.lower()


def _open(path: Path) -> BinaryIO:
    return path.open("rb") if unpacked_name(path) == path else BytesIO(read_bytes(path))


def _head(path: Path) -> bytes:
    if not path.is_file():  # a pipe can be read only once
        return b""
    with _open(path) as file:
        return file.read(HEAD_BYTES)


def _objects(path: Path, is_proxys: bool) -> Iterator[tuple[int, Record | Skipped]]:
    """As `json_lines`, but a line at a time for as long as each holds one object, since a log may not fit in memory."""
    if not path.is_file():
        yield from json_lines(path)
        return
    whole, torn = 0, []
    with _open(path) as file:
        for number, line in enumerate(file, start=1):
            if (record := json_object(line)) is not None:
                whole += 1
                yield number, record
            elif line.isspace():
                continue
            elif is_proxys and _is_torn(line):
                torn.append(number)
                yield number, Skipped("lines were only partly written")
            else:
                yield from islice(json_lines(path), whole, None)
                return
    if len(torn) > most_torn_lines(whole):
        raise UserError(f"{path}, line {torn[0]}: it is not a whole JSON object (lines like it: {len(torn):,})")


def _is_torn(line: bytes) -> bool:
    """Whether it ends before its object does. A line with any other fault is left to `json_lines`."""
    try:
        json.JSONDecoder().raw_decode(line.decode("utf-8-sig", errors="replace").strip())
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated string") or "}" not in error.doc[error.pos :]
    except RecursionError:
        return False
    return False


def _json_records(path: Path, is_proxys: bool) -> Records:
    for number, (line, record) in enumerate(_objects(path, is_proxys), start=1):
        if isinstance(record, Skipped):
            yield f"line {line}", record
            continue
        if number == 1 and is_message(record):
            yield from _message_lists(path)
            return
        place = f"line {line}" if line >= number else f"record {number}"  # a list may be all on one line
        is_page = isinstance(record.get("data"), list) and record.keys() <= PAGE_KEYS
        if is_page and all(isinstance(each, dict) for each in record["data"]):
            yield from ((f"{place}, entry {entry}", each) for entry, each in enumerate(record["data"], start=1))
        else:
            yield place, record


def _message_lists(path: Path) -> Records:
    """Each list is a conversation, and so are all the messages that are in none. A message may name its own."""
    values = list(_values(path))
    loose = [each for each in values if not isinstance(each, list)]
    lists = [each for each in values if each and isinstance(each, list)]
    nested = chain.from_iterable(each if isinstance(each[0], list) else [each] for each in lists)
    for number, messages in enumerate([*nested, loose], start=1):
        if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
            raise UserError(f"{path}, list {number}: expected a list of messages")
        named = defaultdict(list)
        for message in messages:
            named[conversation_in({"thread_id": message.get("session_id")} | message)].append(message)
        if messages is loose and [each.get("role") for each in named.get(None, [])].count("system") > 1:
            raise UserError(f"{path} seems to hold several conversations; give each message a conversation_id")
        yield from ((f"list {number}", {BARE_KEY: each, "conversation": name}) for name, each in named.items())


def _values(path: Path) -> Iterator[Any]:
    text, decoder, end = read_text(path), json.JSONDecoder(), 0
    while start := re.compile(r"[^\s,\ufeff]").search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: expected a list of messages ({error.msg})") from None
        except RecursionError:
            raise UserError(f"{path}: {TOO_DEEP}") from None
        if too_deep(value):
            raise UserError(f"{path}: {TOO_DEEP}")
        yield mended(value)
