"""Whether a rationale gives away the reference action, which the router will not know when it decides."""

import json
import re
from collections.abc import Iterator
from typing import Any

from effort_router.core.messages import Message, calls_of, line_of, text_of

PHRASE_WORDS = 5


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+(?:[.,]\d+)*", text.casefold())) + " "


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _telling_parts(text: str) -> Iterator[str]:
    """A short text whole, a long one's phrases, and any word with a digit in it."""
    words = _words(text).split()
    for start in range(max(len(words) - PHRASE_WORDS, 0) + 1):
        yield " ".join(words[start : start + PHRASE_WORDS])
    yield from (word for word in words if re.search(r"\d", word))


def _names_tool(rationale: str, name: str) -> bool:
    """A name that is a plain word, such as `search`, counts only where it is used as a name."""
    spelt = re.escape(name)
    as_a_name = rf"[`'\"]{spelt}\b|\b{spelt}(\(| tool| function)|\bcall(s|ing)? {spelt}\b"
    return bool(
        re.search(as_a_name if name.isalpha() and name.islower() else rf"\b{spelt}\b", rationale, re.IGNORECASE)
    )


def leaks(rationale: str, action: Message, history: list[Message]) -> bool:
    """It names the tool that is called, or has words or values of the action that the history does not."""
    texts = [text_of(action)]
    for name, arguments in calls_of(action):
        if _names_tool(rationale, name):
            return True
        try:
            texts += _values(json.loads(arguments))
        except ValueError:
            texts.append(arguments)
    said = _words(rationale)
    repeated = {part for text in texts for part in _telling_parts(text) if len(part) > 1 and f" {part} " in said}
    known = _words(" ".join(map(line_of, history))) if repeated else ""
    return any(f" {part} " not in known for part in repeated)
