"""What models cost."""

from effort_router.core.ledger import Price

# From litellm 1.115.1's table (gpt-oss on Fireworks), and o3-mini's list price.
PRICES = {
    "gpt-oss-20b": Price(input=0.07, cached=0.035, output=0.30),
    "gpt-oss-120b": Price(input=0.15, cached=0.015, output=0.60),
    "gpt-4o": Price(input=2.50, cached=1.25, output=10),
    "gpt-5": Price(input=1.25, cached=0.125, output=10),
    "gpt-5-mini": Price(input=0.25, cached=0.025, output=2),
    "o3-mini": Price(input=1.10, cached=0.55, output=4.40),
}


def listed_price(model: str) -> Price | None:
    """A publisher's prefix, as in `openai/gpt-5`, does not count."""
    return PRICES.get(model.rpartition("/")[2])


QWEN3_PARAMETERS = 1_409_410_048  # Qwen3-1.7B without its embeddings
QWEN3_RATE = 0.10


def router_price(parameters: int) -> Price:
    """Qwen3-1.7B's rate for new and decoded tokens, scaled by non-embedding parameters."""
    rate = QWEN3_RATE * parameters / QWEN3_PARAMETERS
    return Price(input=rate, cached=0, output=rate)
