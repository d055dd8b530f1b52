"""Text to tokens, whole or clipped."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cachetools import LRUCache, cached

from effort_router.routers.learned.shared_text import without_shared

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Ids = tuple[int, ...]

REMEMBERED_TOKENS = 2_000_000
# A clip keeps a few hundred tokens, so only this many characters per token at each end are tokenised.
CHARACTERS_PER_TOKEN = 12
REMEMBERED_CHARACTERS = 20_000_000


class Encoder:
    """Text to tokens. A special token spelt out in a conversation stays plain text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", shared: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self.end: int = tokenizer.eos_token_id
        # Called directly, it can leave out the tokens' offsets, which take a third of the time.
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        remembered: LRUCache[str, Ids] = LRUCache(REMEMBERED_TOKENS, getsizeof=lambda ids: len(ids) + 8)
        self.encode = cached(remembered, key=lambda text: text, lock=threading.Lock())(self._encode)
        self._shared = frozenset(shared)
        # A system prompt comes again with every conversation. Its key is what takes the room.
        texts: LRUCache[str, tuple[str, int]] = LRUCache(REMEMBERED_CHARACTERS, getsizeof=lambda entry: entry[1])
        self._distinct = cached(texts, key=lambda text: text, lock=threading.Lock())(self._without_shared)

    def _without_shared(self, text: str) -> tuple[str, int]:
        return without_shared(text, self._shared), len(text) + 100

    def distinct(self, text: str) -> str:
        """`text` without what training conversations shared."""
        return self._distinct(text)[0] if self._shared else text

    def length(self, text: str, most: int) -> int:
        """The tokens of `text`, or `most` + 1 if it has more."""
        start, gap, _ = self._clipped(text, most)
        return most + 1 if gap else len(start)

    def _encode(self, text: str) -> Ids:
        text = text.encode(errors="replace").decode()
        if not self._backend.encode_special_tokens:  # any call through transformers resets this
            self._backend.encode_special_tokens = True
        [encoding] = self._backend.encode_batch_fast([text], add_special_tokens=False)
        return tuple(encoding.ids)

    def clip(self, text: str, tokens: int) -> Ids:
        """At most `tokens` tokens: the start, the whole text's length, and the end."""
        return sum(self._clipped(text, tokens), ())

    def unread(self, text: str, glance: int, tokens: int) -> Ids:
        """What a clip of `tokens` has and one of `glance` lacks."""
        start, gap, end = self._clipped(text, glance)
        return self.clip(text, tokens)[len(start) : -len(end)] if gap else ()

    def _clipped(self, text: str, tokens: int) -> tuple[Ids, Ids, Ids]:
        reach = tokens * CHARACTERS_PER_TOKEN
        start = self.encode(text[:reach])
        if len(text) <= reach and len(start) <= tokens:
            return start, (), ()
        gap = self.encode(f" [{len(text)} long] ")[: tokens - 4]
        tail = (tokens - len(gap)) // 3
        return start[: tokens - len(gap) - tail], gap, self.encode(text[-reach:])[-tail:]

    def rationale_cue(self, level: str | None) -> Ids:
        """Opens a rationale: for a level already chosen, or, with None, ahead of the choice."""
        return self.encode("\nThink:" if level is None else f" {level}. Why:")


def common_prefix(first: Ids, second: Ids) -> int:
    if first == second[: len(first)]:
        return len(first)
    return next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))
