"""What every format of log is read into."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from effort_router.core.messages import Body, Message
from effort_router.envs.data.logs.chat import clean_messages, clean_tools

Record = dict[str, Any]
Usage = tuple[float, float]  # tokens in and out

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
OUTCOMES = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


@dataclass
class Logged:
    """A conversation, or for a log of requests the part of one that a request shows. No messages: nothing to keep."""

    format: str
    messages: list[Message] = field(default_factory=list)
    tools: Any = None
    task_id: Any = None
    success: bool | None = None
    response_id: str | None = None
    continues: str | None = None  # the response whose conversation these messages extend
    params: Body = field(default_factory=dict)  # that the request had and replay must send too
    steered: bool = False  # our own router chose this request's level
    ending: str | None = None  # why the episode ended, in the log's words
    asked: Body = field(default_factory=dict)  # the request's model and effort, for `find_level`
    unroutable: str | None = None  # why the proxy would leave this request as it is
    api: str | None = None  # the name of the request's
    answered: bool = False  # the last message is this request's logged reply
    conversation: str | None = None  # the log's own name for it
    reported: bool = False  # `success` was reported under that name
    aliases: tuple[str, ...] = ()  # other names that an outcome may give, and that may be of this request alone
    usage: Usage | None = None
    context: list[int] = field(default_factory=list)  # in a whole episode, assistant messages that are no steps
    sent: dict[int, "Logged"] = field(default_factory=dict)  # and the request behind a step, where the log has it

    def cleaned(self) -> "Logged":
        """Messages that extend a stored response are cleaned once they are joined to it."""
        self.tools = clean_tools(self.tools)
        self.messages = self.messages if self.continues else clean_messages(self.messages)
        for request in self.sent.values():
            request.cleaned()
        return self


@dataclass(frozen=True)
class Outcome:
    """What was reported of a conversation, apart from it."""

    time: float
    conversation: str
    success: bool


class Skipped(Exception):
    """What cannot be used, though the rest of its log can. `what` reads on from a number, and quotes nothing."""

    def __init__(self, what: str, way_forward: str = "") -> None:
        super().__init__(what, way_forward)


Found = Logged | Outcome | Skipped


@dataclass(frozen=True)
class Format:
    title: str
    recognises: Callable[[Record], bool]  # by marks that no other format has. The record's keys are in lower case.
    read: Callable[[Record, Path], Iterable[Found]]


def total_usage(usages: Iterable[tuple[Any, Any]]) -> Usage | None:
    """Of the calls that report both counts."""
    known = [each for each in usages if all(isinstance(count, int | float) for count in each)]
    return (sum(each[0] for each in known), sum(each[1] for each in known)) if known else None


def id_in(record: Record) -> Any:
    return next((record[key] for key in ("task_id", "conversation_id", "id") if record.get(key) is not None), None)


def conversation_in(record: Record) -> str | None:
    names = (record.get(key) for key in ("conversation", "conversation_id", "thread_id"))
    return next((str(name) for name in names if isinstance(name, str | int) and name != ""), None)


def success_in(record: Record) -> bool | None:
    if (said := str(record.get("success")).strip().lower()) not in ("none", ""):
        if said not in OUTCOMES:
            raise ValueError("its `success` is neither true nor false")
        return OUTCOMES[said]
    if isinstance(reward := record.get("reward"), str) and not reward.replace(".", "", 1).lstrip("-").isdigit():
        raise ValueError("its `reward` is not a number")
    return None if reward is None else float(reward) >= 1 - 1e-6
