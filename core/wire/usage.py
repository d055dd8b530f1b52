"""Token counts and cost, wherever a server puts them."""

from effort_router.core.ledger import Counts
from effort_router.core.messages import Body
from effort_router.core.wire.params import limit_of, value_at

TICKS_PER_USD = 1e10  # xAI's unit
LARGEST_COUNT = 1e12


def counts_of(response: Body) -> Counts:
    def count(*paths: str) -> float | None:
        return _first_number(response.get("usage"), *paths)

    cached = count(
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",  # Anthropic
        "prompt_cache_hit_tokens",  # DeepSeek
        "cached_tokens",  # Moonshot
    )
    written = count(
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",  # Anthropic
    )
    reasoning = count(
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",  # Anthropic
        "reasoning_tokens",  # SGLang
    )

    prompt = count("prompt_tokens", "input_tokens")
    if prompt is not None and count("prompt_tokens") is None:  # Anthropic counts the cache apart from the input
        prompt += (count("cache_read_input_tokens") or 0) + (count("cache_creation_input_tokens") or 0)

    # xAI and Gemini bill reasoning as output, but leave it out of the output's count.
    output, total = count("completion_tokens", "output_tokens"), count("total_tokens")
    if output is not None and prompt is not None and total is not None and total > prompt + output:
        left_out = total - prompt - output
        output, reasoning = output + left_out, reasoning or left_out
    elif output is not None and reasoning is not None and reasoning > output and total is None:
        output += reasoning
    return Counts(prompt, cached, output, reasoning, seconds=response.get("seconds"), written=written)


def used_up_limit(request: Body, response: Body) -> bool:
    limit = limit_of(request)
    return bool(limit) and limit == counts_of(response).output


def reported_usd(response: Body) -> float | None:
    """What the server says that it charged, as OpenRouter, Perplexity and xAI do."""
    if (ticks := _first_number(response.get("usage"), "cost_in_usd_ticks")) is not None:
        return ticks / TICKS_PER_USD
    return _first_number(response.get("usage"), "cost", "cost.total_cost", "cost.total")


def _first_number(usage: Body | None, *paths: str) -> float | None:
    """What is no count is unknown: it would spoil every total that it joined."""
    for path in paths:
        value = value_at(usage or {}, tuple(path.split(".")))
        if isinstance(value, int | float) and 0 <= value < LARGEST_COUNT:
            return value
    return None
