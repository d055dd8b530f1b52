"""Finding the saved reply to a request, also where it was asked in a way that differs in nothing that matters."""

import hashlib
import json
from collections.abc import Iterator

from effort_router.core.config.models import Endpoint
from effort_router.core.llm.budget import limits_in
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.messages import Body
from effort_router.core.wire import reply_to
from effort_router.core.wire.api import Reply


def key_of(base_url: str | None, body: Body, seed: int) -> bytes:
    """Stored calls are found by it, so it never changes."""
    return hashlib.sha256(json.dumps([base_url, body, seed], sort_keys=True).encode()).digest()


class SavedCalls:
    def __init__(self, cache: CallCache) -> None:
        self._cache = cache
        self._limits = cache.output_limits()

    def note_limits(self, body: Body) -> None:
        """Of a request that is about to be sent, so that its reply is found after the limit has changed."""
        for tokens in set(limits_in(body).values()) - self._limits:
            self._cache.add_output_limit(tokens)
            self._limits.add(tokens)

    def find(self, endpoint: Endpoint, body: Body, seed: int) -> tuple[Reply, float] | None:
        """The reply and its cost. One made under another limit counts if it was not cut off, and fits this one."""
        for asked, most_tokens in self._under_each_limit(body):
            for base_url in endpoint.spellings:
                if saved := self._cache.get(key_of(base_url, asked, seed)):
                    reply = reply_to(asked, saved[0])
                    fits = most_tokens is None or (reply.counts.output or 0) <= most_tokens
                    if asked is body or (fits and not reply.truncated):
                        return reply, saved[1]
        return None

    def _under_each_limit(self, body: Body) -> Iterator[tuple[Body, int | None]]:
        """The request as it is, then with each other limit. Beside a higher one is the limit that must be met."""
        yield body, None
        for name, limit in limits_in(body).items():
            for other in sorted(self._limits - {limit}):
                yield body | {name: other}, limit if other > limit else None
