"""Models whose reasoning a request's limit on output may not bound, so that the budget must allow for more."""

from effort_router.core.llm.budget import UNBOUNDED_TOKENS, limits_in
from effort_router.core.llm.call_cache import CallCache
from effort_router.core.messages import Body
from effort_router.core.wire.api import Reply
from effort_router.core.wire.params import value_at

SLACK_TOKENS = 16  # some servers count a few tokens of their template as output


class UnboundedModels:
    def __init__(self, cache: CallCache) -> None:
        self._cache = cache
        self._longest = cache.unbounded_models()

    def allowance(self, model: str) -> int:
        """The tokens to set aside beyond a request's limit."""
        if model in self._longest or "grok" in model.lower():
            return max(UNBOUNDED_TOKENS, 2 * self._longest.get(model, 0))
        return 0

    def learn(self, sent: Body, reply: Reply) -> None:
        """The signs are a reply longer than the limit, and reasoning that is counted apart from the completion."""
        model, tokens = sent["model"], int(reply.counts.output or 0)
        completion = value_at(reply.response, ("usage", "completion_tokens"))
        counted_apart = isinstance(completion, int) and tokens > completion
        passed_limit = tokens > max(limits_in(sent).values(), default=0) + SLACK_TOKENS
        if (passed_limit or counted_apart or model in self._longest) and tokens > self._longest.get(model, 0):
            self._longest[model] = tokens
            self._cache.set_unbounded(model, tokens)
