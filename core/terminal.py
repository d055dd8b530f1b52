"""Servers and users' files supply much of what is printed, so none of it may command the terminal."""

import re

# Control characters but for tab and line feed, the marks that reverse text, and halves of a character.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """The text with each character that a terminal would obey written out, as in `\\x1b`."""
    return _OBEYED.sub(lambda found: ascii(found[0]).strip("'"), text)
