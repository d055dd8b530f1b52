"""From files, folders or a Hub dataset of logs to trajectories. No error quotes a log's text."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import json_lines, parse, unpacked_name
from effort_router.core.hub_ids import HOW_TO_INSIST, has_hub_shape, is_hub_id
from effort_router.core.identity import turns_of, without_clock
from effort_router.core.messages import Conversation, Message, Tool, line_of, text_of
from effort_router.core.records import Trajectory
from effort_router.envs.data.logs.assembly import Assembled, assemble, whole
from effort_router.envs.data.logs.chat import clean_messages, clean_tools
from effort_router.envs.data.logs.formats import DEFAULTS, Logged, recognise
from effort_router.envs.data.logs.joining import join
from effort_router.envs.data.logs.openings import shared_openings
from effort_router.envs.data.logs.proxy import NO_TEXT, Outcome, lacks_text, outcome_in, proxy_lines
from effort_router.envs.data.logs.reported import give_outcomes
from effort_router.envs.data.logs.stored import MALFORMED, with_stored_turns
from effort_router.envs.data.parquet import parquet_rows

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
FORMATS = "OpenAI chat or Responses, Anthropic Messages, τ-bench, τ²-bench, ShareGPT or AgentOccam"
IMPORTED = "imported trajectories"
OPTIONAL_FIELDS = {"params", "sent", "context", "steered", "ending"}  # of a trajectory


@dataclass(frozen=True)
class Logs:
    trajectories: list[Trajectory]
    formats: list[str]
    notes: list[str]
    lines: list[Logged]  # as they were found, before any joining


def read_logs(sources: Sequence[str | Path], tools_file: Path | None = None, outcomes_file: Path | None = None) -> Logs:
    """`tools_file` has schemas for the conversations that come without any."""
    supplied = read_tools(tools_file) if tools_file else []
    found: list[Logged] = []
    paths: list[Path] = []  # of each of `found`
    ready: dict[int, Trajectory] = {}  # by their place in `found`
    posted: list[Outcome] = []
    left_out: Counter[str] = Counter()
    for source in sources:
        files, is_log = _files(source), False
        for path in files:
            read = list(_read(path, among_others=len(files) > 1))
            for each in read:
                if isinstance(each, Trajectory):
                    ready[len(found)] = each
                    found.append(Logged(IMPORTED, task_id=each.task_id, success=each.success))
                elif isinstance(each, Logged):
                    found.append(each)
                elif isinstance(each, Outcome):
                    posted.append(each)
                else:
                    left_out[each] += 1
            paths += [path] * (len(found) - len(paths))
            left_out["files hold no logs"] += not read
            is_log = is_log or bool(read)
        if not is_log:
            raise UserError(f"{source} holds no logs in a known format: {FORMATS}")
    if not found and left_out[NO_TEXT]:
        raise UserError(f"the {NO_TEXT}")

    outcome_notes = give_outcomes(found, posted, outcomes_file)
    imported = [
        Assembled(replace(each, success=found[at].success), each.task_id, at, frozenset(each.steps))
        for at, each in ready.items()
    ]
    complete, orphans = with_stored_turns(found)
    spoken = {position: each for position, each in complete.items() if turns_of(each.messages)}
    conversations = sorted([*imported, *_conversations(spoken)], key=lambda each: each.position)
    acted = [each for each in conversations if each.trajectory.steps]
    if not acted:
        raise UserError("the logs hold no whole conversation in which the assistant acted")

    trajectories = [replace(each, tools=each.tools or supplied) for each in _named(acted, paths)]
    trajectories = list(_with_examples_marked(trajectories, acted))
    counts = {
        **left_out,
        "requests continue a response that is not in the logs": orphans,
        "records have no assistant turn": len(complete) - len(imported) - len(spoken) + len(conversations) - len(acted),
    }
    notes = [f"{n:,} {what}, and are left out." for what, n in counts.items() if n] + outcome_notes
    return Logs(trajectories, list(dict.fromkeys(each.format for each in found)), notes, found)


def _conversations(found: dict[int, Logged]) -> Iterator[Assembled]:
    """A request may be only part of a conversation, and a benchmark's record is a whole episode."""
    parts = {position: each for position, each in found.items() if each.api}
    dialogues = {position: each for position, each in found.items() if each.format == "ShareGPT"}
    # In a data set a few dialogues begin alike by chance. If a third of them do, it has a line for each step.
    if 3 * len(join(dialogues)) <= 2 * len(dialogues):
        parts |= dialogues
    yield from map(assemble, join(parts))
    yield from (whole(each, position) for position, each in found.items() if position not in parts)


def _named(conversations: list[Assembled], paths: list[Path]) -> Iterator[Trajectory]:
    repeats: Counter[str] = Counter()
    owners: dict[str, tuple[Path, str]] = {}
    for each in conversations:
        path, messages = paths[each.position], each.trajectory.messages
        stem = unpacked_name(path).stem
        if each.task_id is None:  # by content, so that adding to a log renames nothing
            repeats[digest := _digest(messages)] += 1
            task_id = digest if repeats[digest] == 1 else f"{digest}-{repeats[digest]}"
        else:  # two files may number different tasks alike; the same task has the same instructions
            task_id = str(each.task_id)
            instructions = without_clock(text_of(messages[0])) if messages[0]["role"] == "system" else stem
            first_path, theirs = owners.setdefault(task_id, (path, instructions))
            task_id = task_id if first_path == path or theirs == instructions else f"{stem}/{task_id}"
        yield replace(each.trajectory, task_id=task_id)


def _digest(messages: list[Message]) -> str:
    digest = b""
    for turn in turns_of(messages):
        digest = hashlib.blake2b(digest + line_of(turn).encode(errors="replace"), digest_size=8).digest()
    return digest.hex()


def _with_examples_marked(trajectories: list[Trajectory], conversations: list[Assembled]) -> Iterator[Trajectory]:
    """An answer in an opening that different tasks share is no step, unless the log shows the model giving it."""
    for each, shared, assembled in zip(trajectories, shared_openings(trajectories), conversations, strict=True):
        examples = [at for at in each.steps if at < shared and at not in assembled.replies]
        sent = {at: differences for at, differences in each.sent.items() if at not in examples}
        yield replace(each, context=sorted(each.context + examples), sent=sent)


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
            patterns = [f"*{suffix}{packed}" for suffix in SUFFIXES for packed in ("", ".*")]
            path = Path(snapshot_download(str(source), repo_type="dataset", allow_patterns=patterns))
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"found no logs at {source}, here or on the Hugging Face Hub ({reason})") from None
    if has_hub_shape(str(source)) and not path.exists():
        raise UserError(f"cannot read {path}: there is no such file or folder. {HOW_TO_INSIST}")
    if not path.is_dir():
        return [path]
    listed = (each for each in path.rglob("*") if unpacked_name(each).suffix.lower() in SUFFIXES and each.is_file())
    return sorted(x for x in listed if not any(part.startswith(".") for part in x.relative_to(path).parts))


def _records(path: Path) -> Iterator[tuple[str, dict[str, Any] | None]]:
    if unpacked_name(path).suffix.lower() == ".parquet":
        yield from ((f"row {number}", row) for number, row in parquet_rows(path))
        return
    if lines := proxy_lines(path):
        yield from ((f"line {number}", record) for number, record in lines)
        return
    for number, (line, record) in enumerate(json_lines(path), start=1):
        yield f"line {line}" if line >= number else f"record {number}", record  # a list may be all on one line


def _read(path: Path, among_others: bool) -> Iterator[Logged | Trajectory | Outcome | str]:
    """A string says what is left out. In a folder, a file that opens with no log at all is something else."""
    for number, (place, record) in enumerate(_records(path)):
        try:
            if record is None or lacks_text(record):
                yield NO_TEXT if record else "lines were still being written"
                continue
            if outcome := outcome_in(record):
                yield outcome
                continue
            if _is_imported(record):
                yield _imported(record)
                continue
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


def _is_imported(record: dict[str, Any]) -> bool:
    """Whether `effort-router import` wrote this line, with more than messages and tools can say."""
    if record.keys() - OPTIONAL_FIELDS != {"task_id", "success", "messages", "tools"}:
        return False
    # Another tool's log may have `params` or a `context` too, with other things in them.
    params, context = record.get("params", {}), record.get("context", [])
    has_our_params = isinstance(params, dict) and params.keys() <= {*DEFAULTS, "stored"}
    has_our_context = isinstance(context, list) and all(isinstance(at, int) for at in context)
    return bool(record.keys() & OPTIONAL_FIELDS) and has_our_params and has_our_context


def _imported(record: dict[str, Any]) -> Trajectory:
    try:
        trajectory = parse(Trajectory, record, "")
        for at in trajectory.sent:
            parse(Conversation, {"messages": [*trajectory.history(at), trajectory.messages[at]]}, "")
        parse(Conversation, record, "")
    except UserError:  # its message would quote the text
        raise ValueError("it looks like an imported trajectory, but a field has the wrong shape") from None
    return trajectory
