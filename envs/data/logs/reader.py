"""From files, folders or a Hub dataset of logs to trajectories. No error quotes a log's text."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import is_hub_id, json_lines
from effort_router.core.messages import Message, Tool, action_positions, line_of, text_of
from effort_router.core.records import Trajectory
from effort_router.core.wire import APIS
from effort_router.envs.data.logs.chat import clean_messages, clean_tools
from effort_router.envs.data.logs.formats import Logged, recognise

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
FORMATS = "OpenAI chat or Responses, τ-bench, τ²-bench, ShareGPT or AgentOccam"
OF_REQUESTS = [api.title for api in APIS.values()]
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Logs:
    trajectories: list[Trajectory]
    formats: list[str]
    notes: list[str]


def read_logs(sources: Sequence[str | Path], tools_file: Path | None = None) -> Logs:
    """`tools_file` has schemas for the conversations that come without any."""
    supplied = read_tools(tools_file) if tools_file else []
    found: list[tuple[Path, Logged]] = []
    strays = 0
    for source in sources:
        files, before = _files(source), len(found)
        for path in files:
            logged = list(_read(path, among_others=len(files) > 1))
            found += [(path, each) for each in logged]
            strays += not logged
        if len(found) == before:
            raise UserError(f"{source} holds no logs in a known format: {FORMATS}")

    formats = list(dict.fromkeys(each.format for _, each in found))
    joined, orphans = _join_responses([each for _, each in found])
    paths = {id(each): path for path, each in found}
    longest = _longest(joined)
    acted = [each for each in longest if action_positions(each.messages)]
    if not acted:
        raise UserError("the logs hold no whole conversation in which the assistant acted")

    trajectories = []
    repeats: Counter[str] = Counter()
    owners: dict[str, tuple[Path, str]] = {}
    for each in acted:
        stem = paths[id(each)].stem
        if each.task_id is None:  # by content, so that adding to a log renames nothing
            repeats[digest := _digests(each.messages)[-1].hex()] += 1
            task_id = digest if repeats[digest] == 1 else f"{digest}-{repeats[digest]}"
        else:  # two files may number different tasks alike; the same task has the same instructions
            task_id = str(each.task_id)
            instructions = text_of(each.messages[0]) if each.messages[0]["role"] == "system" else stem
            path, theirs = owners.setdefault(task_id, (paths[id(each)], instructions))
            task_id = task_id if path == paths[id(each)] or theirs == instructions else f"{stem}/{task_id}"
        trajectories.append(Trajectory(task_id, each.success, each.messages, each.tools or supplied, each.params))
    counts = {
        "files hold no logs": strays,
        "requests continue a response that is not in the logs": orphans,
        "records have no assistant turn": len(longest) - len(acted),
    }
    return Logs(trajectories, formats, [f"{n:,} {what}, and are left out." for what, n in counts.items() if n])


def read_tools(path: Path) -> list[Tool]:
    listed = [each for _, record in json_lines(path) for each in record.get("tools") or [record]]
    try:
        tools = clean_tools(listed)
    except MALFORMED:
        tools = []
    if not tools:
        raise UserError(f"{path} should hold a JSON list of function schemas, each with a name")
    return tools


def _files(source: str | Path) -> list[Path]:
    path = Path(source).expanduser()
    if is_hub_id(str(source)):
        from huggingface_hub import snapshot_download

        try:
            patterns = [f"*{suffix}" for suffix in SUFFIXES]
            path = Path(snapshot_download(str(source), repo_type="dataset", allow_patterns=patterns))
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"found no logs at {source}, here or on the Hugging Face Hub ({reason})") from None
    if not path.is_dir():
        return [path]
    listed = (each for each in path.rglob("*") if each.suffix.lower() in SUFFIXES)
    return sorted(x for x in listed if not any(part.startswith(".") for part in x.relative_to(path).parts))


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.suffix.lower() != ".parquet":
        for number, (line, record) in enumerate(json_lines(path), start=1):
            yield f"line {line}" if line >= number else f"record {number}", record  # a list may be all on one line
        return
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(path).to_pylist()
    except (OSError, ValueError):
        raise UserError(f"cannot read {path} as Parquet") from None
    yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))


def _read(path: Path, among_others: bool) -> Iterator[Logged]:
    """In a folder, a file that opens with no log at all is something else, such as a dataset's description."""
    for number, (place, record) in enumerate(_records(path)):
        try:
            logged = list(recognise({key.strip().lower(): value for key, value in record.items()}))
            for each in logged:
                each.tools = clean_tools(each.tools)
                each.messages = each.messages if each.continues else clean_messages(each.messages)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, {place}: the JSON inside one of its strings is broken ({error.msg})") from None
        except KeyError as error:
            raise UserError(f"{path}, {place}: {error.args[0]} is missing") from None
        except MALFORMED as error:
            reason = error if type(error) is ValueError else "a message or a tool has the wrong shape"
            raise UserError(f"{path}, {place}: {reason}") from None
        if not logged and among_others and not number:
            return
        if not logged:
            raise UserError(f"{path}, {place} is in no known format: {FORMATS}")
        yield from logged


def _join_responses(found: list[Logged]) -> tuple[list[Logged], int]:
    """Puts the earlier turns before those of each request that names a previous response, and counts the orphans."""
    by_id = {each.response_id: each for each in found if each.response_id}
    continued = {each.continues for each in found if each.continues}
    whole, orphans = [], 0
    for last in (each for each in found if each.response_id not in continued):
        chain = [last]
        while chain[-1].continues in by_id and len(chain) <= len(found):
            chain.append(by_id[chain[-1].continues])
        if chain[-1].continues:
            orphans += len(chain)
            continue
        if len(chain) > 1:
            turns = [x for each in reversed(chain) for x in each.messages if x["role"] != "system"]
            instructions = next(
                filter(None, ([x for x in each.messages if x["role"] == "system"] for each in chain)), []
            )
            try:
                last.messages = clean_messages(instructions + turns)
            except MALFORMED:
                orphans += len(chain)
                continue
            last.tools = next(filter(None, (each.tools for each in chain)), [])
        whole.append(last)
    return whole, orphans


def _longest(found: list[Logged]) -> list[Logged]:
    """A log of requests shows each conversation at every length. Those that another one extends are dropped."""
    partial = [each for each in found if each.format in OF_REQUESTS and each.success is None]
    digests = {id(each): _digests(each.messages) for each in found if each.format in OF_REQUESTS}
    extended = {digest for each in digests.values() for digest in each[:-1]}
    dropped = {id(each) for each in partial if digests[id(each)][-1] in extended}
    return [each for each in found if id(each) not in dropped]


def _digests(messages: list[Message]) -> list[bytes]:
    """Of each prefix. Instructions are left out, since many agents rewrite theirs with the time."""

    def extend(digest: bytes, message: Message) -> bytes:
        return hashlib.blake2b(digest + line_of(message).encode(errors="replace"), digest_size=8).digest()

    return list(accumulate((x for x in messages if x["role"] not in ("system", "developer")), extend, initial=b""))
