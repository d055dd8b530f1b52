"""Token counts, wherever a server puts them."""

from effort_router.core.ledger import Counts
from effort_router.core.messages import Body


def counts_of(response: Body) -> Counts:
    usage = response.get("usage") or {}
    in_chat_words = "prompt_tokens" in usage or "completion_tokens" in usage
    read, written = ("prompt", "completion") if in_chat_words else ("input", "output")
    read_details = usage.get(f"{read}_tokens_details") or {}
    written_details = usage.get(f"{written}_tokens_details") or {}
    return Counts(
        input=usage.get(f"{read}_tokens"),
        cached=read_details.get("cached_tokens"),
        output=usage.get(f"{written}_tokens"),
        reasoning=written_details.get("reasoning_tokens", usage.get("reasoning_tokens")),
        seconds=response.get("seconds"),
    )
