"""From files, folders or a Hub dataset of logs to trajectories. No error quotes a log's text."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from effort_router.core.errors import UserError
from effort_router.core.files import unpacked_name
from effort_router.core.identity import turns_of, without_clock
from effort_router.core.messages import Body, Message, line_of, text_of
from effort_router.core.records import Trajectory
from effort_router.envs.data.logs.assembly import Assembled, assemble, whole
from effort_router.envs.data.logs.gathering import Gathered
from effort_router.envs.data.logs.joining import join
from effort_router.envs.data.logs.logged import Logged
from effort_router.envs.data.logs.openings import shared_openings
from effort_router.envs.data.logs.reported import give_outcomes
from effort_router.envs.data.logs.schemas import read_tools
from effort_router.envs.data.logs.stored import with_stored_turns


@dataclass(frozen=True)
class Logs:
    trajectories: list[Trajectory]
    formats: list[str]
    notes: list[str]
    lines: list[Logged]  # as they were found, before any joining
    asked: list[Body]  # the model and effort of each conversation that was found, unless the router steered it


def read_logs(sources: Sequence[str | Path], tools_file: Path | None = None, outcomes_file: Path | None = None) -> Logs:
    """`tools_file` has schemas for the conversations that come without any."""
    supplied = read_tools(tools_file) if tools_file else []
    gathered = Gathered(sources)
    found, notes = gathered.found, gathered.notes()
    outcome_notes = give_outcomes(found, gathered.outcomes, outcomes_file) if found else []
    imported = [
        Assembled(replace(each, success=found[at].success), each.task_id, at, frozenset(each.steps))
        for at, each in gathered.imported.items()
    ]

    complete, orphans = with_stored_turns(found)
    spoken = {position: each for position, each in complete.items() if turns_of(each.messages)}
    conversations = sorted([*imported, *_conversations(spoken)], key=lambda each: each.position)
    acted = [each for each in conversations if each.trajectory.steps]
    counts = {
        "requests continue a response that is not in the logs": orphans,
        "records have no assistant turn": len(complete) - len(imported) - len(spoken) + len(conversations) - len(acted),
    }
    notes += [f"{n:,} {what}, and are left out." for what, n in counts.items() if n]
    if not acted:
        raise UserError(" ".join(["the logs hold no whole conversation in which the assistant acted.", *notes]))

    trajectories = [replace(each, tools=each.tools or supplied) for each in _named(acted, gathered.paths)]
    trajectories = list(_with_examples_marked(trajectories, acted))
    formats = list(dict.fromkeys(each.format for each in found))
    asked = [{} if each.trajectory.steered else found[each.position].asked for each in acted]
    return Logs(trajectories, formats, notes + outcome_notes, found, asked)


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
