"""What tells one conversation from another. The log reader and the proxy both ask here."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from effort_router.core.messages import THINKING_PARTS, Message, calls_of, text_of
from effort_router.core.thinking import answer_of
from effort_router.core.wire.bodies import encode

OPENING_CHARACTERS = 40  # fewer may be only a greeting

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?:z|[+-]\d\d:?\d\d)?"
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH})(?:,? \d{{4}})?"
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
_PIECE = rf"(?:{_TIME}|{_DATE}|{_WEEKDAY}|\d\d? ?(?:o'clock|[ap]m)|(?:1\d{{9}}|20\d\d\b)[\d.]*)"
_MOMENT = rf"{_PIECE}(?:(?:[ ,t]{{1,2}}| at | on ){_PIECE}){{0,5}}"
_NOW = (
    r"\b(?:now|today|current|clock|it is|it's|timestamp|(?:the|local) (?:date|time))|(?:^|[.<] ?)\W{0,4}(?:date|time)"
)
_OF_THIS_CALL = [
    rf"(?:{_NOW})[^\d\n.]{{0,24}}?\b{_MOMENT}",  # "Today is Monday, 4 January", but not "book it for 4 January"
    r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d:\d\d[\d.:+z-]*",
    rf"^\W{{0,4}}{_MOMENT}\W{{0,4}}$",
    r"\b(?:session|request|trace|run|conversation)[ _-]?id\W{1,4}[\w-]+",
]
_CLOCK = re.compile("|".join(_OF_THIS_CALL))
_DIGIT = re.compile(r"\d")


def is_instruction(message: Message) -> bool:
    return message["role"] in ("system", "developer")


def turns_of(messages: Iterable[Message]) -> list[Message]:
    return [message for message in messages if not is_instruction(message)]


def instructions_of(messages: Iterable[Message]) -> str:
    """The system and developer text before the first answer."""
    opening = takewhile(lambda message: message["role"] != "assistant", messages)
    return "\n".join(text_of(message) for message in opening if is_instruction(message))


def without_clock(instructions: str) -> str:
    """Instructions without what changes from call to call: the present date and time, and a session's id."""
    lines = instructions.lower().split("\n")
    return "\n".join(_CLOCK.sub("", line) if "day" in line or _DIGIT.search(line) else line for line in lines)


def media_of(message: Message) -> list[str]:
    """A digest of each image, file or other part that is not text."""
    media = (json.dumps(part | {"cache_control": None}, sort_keys=True) for part in _media_parts(message))
    return [hashlib.sha256(each.encode()).hexdigest()[:16] for each in media]


def _media_parts(message: Message) -> list[dict[str, Any]]:
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return [part for part in parts if part.get("text") is None and part["type"] not in THINKING_PARTS]


def fingerprint(message: Message) -> str:
    """Equal for a message and a client's echo of it, which may have other call ids and spacing, and no thinking."""
    text = answer_of(message) if message["role"] == "assistant" else text_of(message)
    calls = [f"{name} {_respaced(arguments)}" for name, arguments in calls_of(message)]
    return "\0".join([message["role"], unicodedata.normalize("NFKC", text).strip(), *calls, *media_of(message)])


def _respaced(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def says_little(turns: list[Message]) -> bool:
    """Whether unrelated conversations could well share these turns, as they do "Hi", or "yes" and "OK"."""
    if any(turn.get("tool_calls") or _media_parts(turn) for turn in turns):
        return False
    text = "".join(map(text_of, turns))
    return len(text) < OPENING_CHARACTERS and not _DIGIT.search(text)


def logged_name(label: str) -> str:
    """What the proxy's log calls the conversation that its caller named `label`, which may be personal data."""
    return hashlib.sha256(encode(label)).hexdigest()[:16]


def is_proxys_name(conversation: str) -> bool:
    """The proxy's names are its own guesses: different tasks may share one, and a conversation may have several."""
    return bool(re.fullmatch("[0-9a-f]{16}", conversation))
