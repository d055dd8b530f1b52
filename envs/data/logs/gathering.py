"""All that the sources hold, record by record, and what had to be left out. No message quotes a log's text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import TOO_DEEP, parse, too_deep
from effort_router.core.messages import Conversation
from effort_router.core.records import Trajectory
from effort_router.core.wire.bodies import encode
from effort_router.core.wire.levels import asked_in
from effort_router.envs.data.logs.formats import FORMATS, UnknownFormat, recognise
from effort_router.envs.data.logs.formats.atif import is_harbors_copy
from effort_router.envs.data.logs.formats.requests import DEFAULTS
from effort_router.envs.data.logs.logged import MALFORMED, Found, Logged, Outcome, Record, Skipped
from effort_router.envs.data.logs.sources import SUFFIXES, files_of, records_of

Reason = tuple[str, ...]  # what was left out, and the way forward

KNOWN = ", ".join(each.title for each in reversed(FORMATS))
CONVERT = 'Write each conversation as a line of {"messages": […], "tools": […]}, in OpenAI chat form.'
OTHER_NAME = (f"files end in none of {' '.join(SUFFIXES)}", "If one is a log, give it by its own name.")
OTHER_FORMAT = ("files are in no known format", "If one is a log, import it alone to see why.")
NO_CALLS: Reason = ("files hold no model call", "")
HARBORS_COPY: Reason = ("files repeat what their trial's trajectory.json holds", "")
IMPORTED = "imported trajectories"
OPTIONAL_FIELDS = {"params", "sent", "context", "steered", "ending", "asked"}  # of a line that `import` writes
NAMED_FILES = 10  # in a note


class Gathered:
    def __init__(self, sources: Sequence[str | Path]) -> None:
        self.found: list[Logged] = []
        self.paths: list[Path] = []  # of each of `found`
        self.imported: dict[int, Trajectory] = {}  # by their place in `found`
        self.outcomes: list[Outcome] = []
        self._skipped: dict[Reason, Counter[str]] = defaultdict(Counter)  # by the reason, then the file
        self._seen: dict[bytes, Any] = {}
        for source in sources:
            self._add_source(source)

    def notes(self) -> list[str]:
        notes = []
        for (what, way_forward), files in self._skipped.items():
            names = ", ".join(list(files)[:NAMED_FILES])
            more = f" and {len(files) - NAMED_FILES:,} more" if len(files) > NAMED_FILES else ""
            notes.append(f"{files.total():,} {what}, and are left out ({names}{more}). {way_forward}".strip())
        return notes

    def _add_source(self, source: str | Path) -> None:
        files, others = files_of(source)
        folder = Path(source).expanduser()

        def name(path: Path) -> str:
            return str(path.relative_to(folder)) if folder in path.parents else path.name

        for path in others:
            self._skipped[OTHER_NAME][name(path)] += 1
        holds_logs = False
        among_others = len(files) > 1
        for path in files:
            is_copy = among_others and is_harbors_copy(path)
            reasons = Counter([HARBORS_COPY]) if is_copy else self._add_file(path, among_others)
            for reason, number in reasons.items():
                self._skipped[reason][name(path)] += number
            holds_logs = holds_logs or not reasons.keys() & {OTHER_FORMAT, NO_CALLS}
        if not holds_logs:
            raise UserError(" ".join([f"{source} holds no logs in a known format: {KNOWN}.", *self.notes()]))

    def _add_file(self, path: Path, among_others: bool) -> Counter[Reason]:
        """Returns the reasons for what it left out."""
        reasons: Counter[Reason] = Counter()
        is_empty = True
        for each in _read(path, among_others):
            is_empty = False
            if isinstance(each, Skipped):
                reasons[each.args] += 1
            elif isinstance(each, Outcome):
                self.outcomes.append(each)
            elif isinstance(each, Trajectory):
                self.imported[len(self.found)] = each
            else:
                self.found.append(self._sharing(each, path))
                self.paths.append(path)
        return Counter([NO_CALLS]) if is_empty else reasons

    def _sharing(self, logged: Logged, path: Path) -> Logged:
        """Each request repeats its conversation so far and its tools, and one copy of each is kept."""

        def shared(value: Any) -> Any:
            if (content := encode(value)) not in self._seen and too_deep(value):
                raise UserError(f"{path}, a message or a tool: {TOO_DEEP}")
            return self._seen.setdefault(content, value)

        for each in (logged, *logged.sent.values()):
            each.messages, each.tools = list(map(shared, each.messages)), shared(each.tools)
        return logged


def _read(path: Path, among_others: bool) -> Iterator[Found | Trajectory]:
    """In a folder, a file that opens with no log at all is something else, such as a dataset's description."""
    try:
        for number, (place, record) in enumerate(records_of(path)):
            if isinstance(record, Skipped):
                yield record
                continue
            try:
                yield from _imported(record) if _is_imported(record) else recognise(record, path)
            except UnknownFormat:
                if among_others and not number:
                    raise Skipped(*OTHER_FORMAT) from None
                raise UserError(f"{path}, {place} is in no known format: {KNOWN}. {CONVERT}") from None
            except MALFORMED as error:
                raise UserError(f"{path}, {place}: {_fault(error)}") from None
    except Skipped as rest_of_file:
        yield rest_of_file


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"the JSON inside one of its strings is broken ({error.msg})"
    if isinstance(error, KeyError):
        return f"{error.args[0]} is missing"
    return str(error) if type(error) is ValueError else "a message or a tool has the wrong shape"


def _is_imported(record: Record) -> bool:
    """Whether `effort-router import` wrote this line, with more than messages and tools can say."""
    if record.keys() - OPTIONAL_FIELDS != {"task_id", "success", "messages", "tools"}:
        return False
    # Another tool's log may have `params` or a `context` too, with other things in them.
    params, context = record.get("params", {}), record.get("context", [])
    has_our_params = isinstance(params, dict) and params.keys() <= {*DEFAULTS, "stored"}
    has_our_context = isinstance(context, list) and all(isinstance(at, int) for at in context)
    return bool(record.keys() & OPTIONAL_FIELDS) and has_our_params and has_our_context


def _imported(record: Record) -> Iterator[Trajectory | Logged]:
    """The trajectory, and then a line that stands for it among the others."""
    try:
        trajectory = parse(Trajectory, record, "")
        for at in trajectory.sent:
            parse(Conversation, {"messages": [*trajectory.history(at), trajectory.messages[at]]}, "")
        parse(Conversation, record, "")
    except UserError:  # its message would quote the text
        raise ValueError("it looks like an imported trajectory, but a field has the wrong shape") from None
    yield trajectory
    asked = asked_in(record.get("asked") or {})
    yield Logged(IMPORTED, task_id=trajectory.task_id, success=trajectory.success, asked=asked)
