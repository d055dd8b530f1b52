"""What the router reads. SFT, GRPO and serving all get their tokens from `View.extend`."""

import copy
import math
from collections import Counter
from dataclasses import dataclass

from effort_router.core.config.training import ViewConfig
from effort_router.core.messages import Message, action_positions, line_of, text_of, transcript
from effort_router.core.thinking import said_in
from effort_router.routers.learned.encoder import Encoder, Ids
from effort_router.routers.learned.shared_text import without_listings

DECISION_CUE = "\nThe next step is"
MORE_CUE = "\nMore:"
DRAFT_CUE, LENGTH_MARK = "\nDraft", " long"
MOST_LENGTH_MARKS = 32  # two for each doubling of the output tokens
INSTRUCTING = ("system", "developer")
SHORT_REPLY_TOKENS = 16  # such as "yes, go ahead", which leaves it to the message before to say what is wanted


@dataclass(frozen=True)
class _Entry:
    """One step's tokens: an action and what followed it."""

    ids: Ids
    asks: bool = False  # the user spoke
    agrees: bool = False  # and said little


class View:
    """One conversation's tokens, growing as it does.

    `append` holds the opening, then each step's action and clipped observation. Past the window it restarts from the
    opening and the recent steps. `focused` also reads the instructions, gives a later request as much room as the
    first, makes room by leaving out shared text, and keeps the latest request when it restarts. `tail` is the Ares
    code's: the last characters of the history.

    With a glance, the view holds only that much of each observation. `more` is the rest of the latest one: it is read
    on a side branch, so the view is the same whatever the router chose.
    """

    def __init__(self, config: ViewConfig, encoder: Encoder) -> None:
        self._config = config
        self._encoder = encoder
        self._cue = encoder.encode(DECISION_CUE)
        self._focused = config.kind == "focused"
        self.tally: Counter[str] = Counter()  # of requests and observations, and of those that were clipped
        self._restart()

    def _restart(self) -> None:
        self._opening: Ids = ()
        self._entries: list[_Entry] = []
        self._ids: Ids = self._cue
        self._seen, self._fingerprint = 0, _fingerprint([])
        self.more: Ids = ()

    def fork(self) -> "View":
        fork = copy.copy(self)
        fork._entries, fork.tally = list(self._entries), Counter()
        return fork

    def extend(self, messages: list[Message]) -> Ids:
        """The tokens before the next decision. Only what is new since the previous call is read."""
        if self._config.kind == "tail":
            history = self._encoder.encode(transcript(messages)[-self._config.tail_characters :])
            return (history + self._cue)[-self._config.window :]
        if _fingerprint(messages[: self._seen]) != self._fingerprint:  # the agent has dropped or rewritten some
            self._restart()
        ends = [self._seen + at for at in action_positions(messages[self._seen :])]
        for start, end in zip([self._seen, *ends], [*ends, len(messages)], strict=True):
            if not self._opening:
                self._open(messages[:end])
            elif start < end:
                self._append(messages[start:end])
        self._seen, self._fingerprint = len(messages), _fingerprint(messages)
        return self._ids

    def draft(self, message: Message, output_tokens: float | None) -> Ids:
        """The side branch that shows a draft of the next step, after all of the latest observation.

        Frozen layers read no digits, so the length is a run of marks. No cue follows the text: with one, a shallow
        router loses how the draft ended, which says most.
        """
        marks = min(round(2 * math.log2(1 + (output_tokens or 0))), MOST_LENGTH_MARKS)
        text = self._encoder.clip(f" {line_of(said_in(message))}", self._config.observation_tokens)
        return self.more + self._encoder.encode(DRAFT_CUE + LENGTH_MARK * marks) + text

    def _open(self, messages: list[Message]) -> None:
        request, room = transcript(messages), self._config.task_tokens
        if not request:
            return
        instructions = "\n".join(text_of(message) for message in messages if message["role"] in INSTRUCTING)
        before: Ids = ()
        if self._focused and instructions:  # they get half of the room, and whatever the request leaves
            left = room - self._encoder.length(self._condensed(request, room // 2), room // 2 - 1)
            before = self._request(f"system: {self._encoder.distinct(instructions)}\n", left)
        self._opening = self._ids = before + self._request(request, room - len(before)) + self._cue

    def _condensed(self, text: str, room: int) -> str:
        """What says least is left out first, and only as far as `room` needs."""
        for shorten in (self._encoder.distinct, without_listings) if self._focused else ():
            if self._encoder.length(text, room) > room:
                text = shorten(text)
        return text

    def _request(self, text: str, room: int) -> Ids:
        text = self._condensed(text, room)
        self.tally.update(requests=1, clipped_requests=self._encoder.length(text, room) > room)
        return self._encoder.clip(text, room)

    def _append(self, messages: list[Message]) -> None:
        action, following = "\n" + transcript(messages[:1]), messages[1:]
        user_spoke = any(message["role"] == "user" for message in following)
        entry = self._asked(action, following) if self._focused and user_spoke else self._observed(action, following)
        self._entries.append(entry)
        self._ids += entry.ids
        if len(self._ids) > self._config.window:
            self._entries = self._worth_keeping()
            self._ids = sum((entry.ids for entry in self._entries), self._opening)

    def _observed(self, action: str, following: list[Message]) -> _Entry:
        config, encoder = self._config, self._encoder
        observation, most = "\n" + transcript(following), config.observation_tokens
        unread = encoder.unread(observation, config.glance, most) if config.glance else ()
        self.more = unread and encoder.encode(MORE_CUE) + unread + self._cue
        self.tally.update(observations=1, clipped_observations=encoder.length(observation, most) > most)
        glanced = encoder.clip(observation, config.glance or most)
        return _Entry(encoder.clip(action, config.action_tokens) + glanced + self._cue)

    def _asked(self, action: str, following: list[Message]) -> _Entry:
        config, encoder = self._config, self._encoder
        room = min(config.task_tokens, (config.window - config.task_tokens) // 4)
        results = [message for message in following if message["role"] == "tool"]
        request = "\n" + transcript([message for message in following if message["role"] == "user"])
        agrees = encoder.length(request, SHORT_REPLY_TOKENS) <= SHORT_REPLY_TOKENS
        ids = self._request(action, room) if agrees else encoder.clip(action, config.action_tokens)
        if results:
            ids += encoder.clip("\n" + transcript(results), config.glance or config.observation_tokens)
        self.more = ()
        return _Entry(ids + self._request(request, room) + self._cue, asks=True, agrees=agrees)

    def _worth_keeping(self) -> list[_Entry]:
        """The latest step, the request that is being worked on, and recent steps."""
        entries, room = self._entries, self._config.window - len(self._opening)
        asking = [at for at, entry in enumerate(entries) if entry.asks]
        requests = asking[-1:] + [at for at in asking if not entries[at].agrees][-1:]
        kept = {len(entries) - 1}

        def fits(at: int, among: set[int], tokens: int) -> bool:
            return sum(len(entries[each].ids) for each in among | {at}) <= tokens

        for at in requests:
            if fits(at, kept, room):
                kept.add(at)
        # Keeping a quarter of the room means that, over a long episode, a third of the tokens are read twice.
        recent = {len(entries) - 1}
        for at in reversed(range(len(entries) - 1)):
            if not (fits(at, recent, room // 4) and fits(at, kept | recent, room)):
                break
            recent.add(at)
        return [entries[at] for at in sorted(kept | recent)]


def _fingerprint(messages: list[Message]) -> int:
    """Cheap, since Python remembers a string's hash."""
    texts = [text_of(message) for message in messages]
    return hash((*texts, *map(line_of, messages[-2:])))
