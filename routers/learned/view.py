"""What the router reads. SFT, GRPO and serving all get their tokens from `View.extend`."""

import copy
import threading
from typing import TYPE_CHECKING

from cachetools import LRUCache, cached

from effort_router.core.config.training import ViewConfig
from effort_router.core.messages import Message, action_positions, transcript

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Ids = tuple[int, ...]

DECISION_CUE = "\nThe next step is"
MORE_CUE = "\nMore:"
REMEMBERED_TOKENS = 2_000_000
# A clip keeps a few hundred tokens, so only this many characters per token at each end are tokenised.
CHARACTERS_PER_TOKEN = 12


class Encoder:
    """Text to tokens. A special token spelt out in a conversation stays plain text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        self.end: int = tokenizer.eos_token_id
        remembered: LRUCache[str, Ids] = LRUCache(REMEMBERED_TOKENS, getsizeof=lambda ids: len(ids) + 8)
        self.encode = cached(remembered, key=lambda text: text, lock=threading.Lock())(self._encode)

    def _encode(self, text: str) -> Ids:
        text = text.encode(errors="replace").decode()
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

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


class View:
    """One conversation's tokens, growing as it does.

    `append` holds the task, then each step's action and clipped observation. Past the window it restarts from the
    task and the recent steps. `tail` is the Ares code's: the last characters of the history.

    With a glance, the view holds only that much of each observation. `more` is the rest of the latest one: it is read
    on a side branch, so the view is the same whatever the router chose.
    """

    def __init__(self, config: ViewConfig, encoder: Encoder) -> None:
        self._config = config
        self._encoder = encoder
        self._cue = encoder.encode(DECISION_CUE)
        self._task: Ids = ()
        self._steps: list[Ids] = []
        self._ids: Ids = self._cue
        self._seen = 0
        self.more: Ids = ()

    def fork(self) -> "View":
        fork = copy.copy(self)
        fork._steps = list(self._steps)
        return fork

    def extend(self, messages: list[Message]) -> Ids:
        """The tokens before the next decision. `messages` continues the conversation of the previous call."""
        if self._config.kind == "tail":
            history = self._encoder.encode(transcript(messages)[-self._config.tail_characters :])
            return (history + self._cue)[-self._config.window :]
        unseen = messages[self._seen :]
        ends = [*action_positions(unseen), len(unseen)]
        for start, end in zip([0, *ends], ends, strict=False):
            if start < end:
                self._append(unseen[start:end])
        self._seen = len(messages)
        return self._ids

    def _append(self, messages: list[Message]) -> None:
        config, clip = self._config, self._encoder.clip
        if not self._task:
            if text := transcript(messages):
                self._task = self._ids = clip(text, config.task_tokens) + self._cue
            return
        action = clip("\n" + transcript(messages[:1]), config.action_tokens)
        observation = "\n" + transcript(messages[1:])
        step = action + clip(observation, config.glance or config.observation_tokens) + self._cue
        unread = self._encoder.unread(observation, config.glance, config.observation_tokens) if config.glance else ()
        self.more = unread and self._encoder.encode(MORE_CUE) + unread + self._cue
        self._steps.append(step)
        self._ids += step
        if len(self._ids) > config.window:
            # Keeping a quarter of the room means that, over a long episode, a third of the tokens are read twice.
            room = (config.window - len(self._task)) // 4
            while len(self._steps) > 1 and sum(map(len, self._steps)) > room:
                self._steps.pop(0)
            self._ids = sum(self._steps, self._task)


def common_prefix(first: Ids, second: Ids) -> int:
    if first == second[: len(first)]:
        return len(first)
    return next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))
