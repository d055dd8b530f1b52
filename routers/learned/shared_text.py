"""Text that many conversations share says nothing about any of them, so it is learned and left out of the view.

It is kept as checksums of runs of words, so a checkpoint does not spell it out.
"""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from effort_router.core.messages import Message, text_of

RUN_WORDS = 8
LEAST_SHARE, FEWEST_CONVERSATIONS = 0.1, 3
KEPT_WORDS = 3  # of a passage that is left out, since one that a tenth of conversations share tells them from the rest
REACH = 100_000  # characters at each end of a text that are looked at

# With the space after it. Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)\s*")
# Three lines, then at least eight more, that have fewer than four words each.
_SHORT_LINE = r"[^\S\n]*+(?:\S++[^\S\n]*+){1,3}\n"
_LISTING = re.compile(rf"^((?:{_SHORT_LINE}){{3}})(?:{_SHORT_LINE}){{8,}}+", re.MULTILINE)


def learn_shared(conversations: Sequence[list[Message]]) -> list[int]:
    """The checksums of what many conversations have in their instructions, requests and replies."""
    counts: Counter[int] = Counter()
    for messages in conversations:
        texts = {text_of(message) for message in messages if message["role"] != "tool"}
        counts.update({checksum for text in texts for checksum in _checksums(_words(text))})
    least = max(LEAST_SHARE * len(conversations), FEWEST_CONVERSATIONS)
    return sorted(checksum for checksum, count in counts.items() if count >= least)


def without_shared(text: str, shared: Collection[int]) -> str:
    """Each shared passage is cut down to its first words."""
    words = _words(text)
    is_shared = [False] * len(words)
    for start, checksum in enumerate(_checksums(words)):
        if checksum in shared:
            is_shared[start : start + RUN_WORDS] = [True] * RUN_WORDS
    kept, run = [], 0
    for word, common in zip(words, is_shared, strict=True):
        run = run + 1 if common else 0
        if run <= KEPT_WORDS + 1:
            kept.append(word if run <= KEPT_WORDS else "… ")
    return "".join(kept).strip()


def without_listings(text: str) -> str:
    """A long list, of files for instance, is cut down to its first lines."""
    return _LISTING.sub(r"\1…\n", text)


def _words(text: str) -> list[str]:
    return _WORD.findall(text if len(text) <= 2 * REACH else f"{text[:REACH]} … {text[-REACH:]}")


def _checksums(words: list[str]) -> Iterable[int]:
    bare = [word.rstrip().encode(errors="replace") for word in words]
    return (zlib.crc32(b" ".join(bare[start : start + RUN_WORDS])) for start in range(len(bare) - RUN_WORDS + 1))
