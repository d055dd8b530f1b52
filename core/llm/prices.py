"""What models cost, and which can still be had."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import read_json
from effort_router.core.ledger import LongPrice, Price

SIMULATOR_PRICE = Price(input=0.07, cached=0.035, output=0.30)

# The table of version 0.1, whose run directories do not store their prices.
PRICES = {
    "gpt-oss-20b": Price(input=0.07, cached=0.035, output=0.30),
    "gpt-oss-120b": Price(input=0.15, cached=0.015, output=0.60),
    "gpt-4o": Price(input=2.50, cached=1.25, output=10),
    "gpt-5": Price(input=1.25, cached=0.125, output=10),
    "gpt-5-mini": Price(input=0.25, cached=0.025, output=2),
    "o3-mini": Price(input=1.10, cached=0.55, output=4.40),
}

PRICES_FILE = "prices.json"

# Each with the day on which OpenAI stops serving it, if that is still to come.
RETIRED = {"gpt-5": None, "gpt-5-mini": None, "o3-mini": None, "gpt-4o": "2027-01-14"}
CURRENT = "gpt-6-luna, gpt-6.1-terra and gpt-6.2-sol"
OPEN_WEIGHTS = re.compile(r"gpt-oss|gemma|llama|qwen", re.IGNORECASE)

_run_prices: ContextVar[dict[str, Price] | None] = ContextVar("run_prices", default=None)


@contextmanager
def prices_of_run(run_dir: Path) -> Iterator[None]:
    """Within it each model keeps the price that this run first used, whatever the table says now."""
    token = _run_prices.set(_stored_prices(run_dir))
    try:
        yield
    finally:
        _run_prices.reset(token)


def prices_used(run_dir: Path) -> dict[str, Price]:
    """Those that the run has stored, and those that it has looked up since."""
    return _run_prices.get() or _stored_prices(run_dir)


def _stored_prices(run_dir: Path) -> dict[str, Price]:
    if not (run_dir / PRICES_FILE).exists():
        return dict(PRICES) if (run_dir / "run.json").exists() else {}
    try:
        return read_json(run_dir / PRICES_FILE, dict[str, Price])
    except UserError as error:
        raise UserError(f"{error}. Correct it, or write {{}} in it to use today's prices.") from None


def listed_price(model: str) -> Price | None:
    """A publisher's prefix, as in `openai/gpt-6-luna`, does not count, and nor does a date at the end."""
    name, kept = model.rpartition("/")[2], _run_prices.get()
    if kept is None:
        return _in_table(name)
    if name not in kept and (price := _in_table(name)):
        kept[name] = price
    return kept.get(name)


def is_sold(model: str) -> bool:
    """Whether a provider lists it, and it is not one of those that people serve themselves."""
    return not OPEN_WEIGHTS.search(model) and _in_table(model.rpartition("/")[2]) is not None


def retirement(model: str) -> str | None:
    """What to tell someone who would call this model, if OpenAI has retired it or is about to."""
    name = re.sub(r"-\d{4}-\d\d-\d\d$", "", model.rpartition("/")[2])
    if name not in RETIRED:
        return None
    when = f"OpenAI's last day for {name} is {RETIRED[name]}" if RETIRED[name] else f"OpenAI has retired {name}"
    return f"{when}; its current models are {CURRENT}. Saved calls are still replayed."


@cache
def _in_table(name: str) -> Price | None:
    """From the table that comes with genai-prices. Nothing is downloaded."""
    from genai_prices.data_snapshot import get_snapshot

    provider = None
    if name.startswith("gpt-oss"):  # OpenAI does not sell it, so it has a host's price
        name, provider = f"accounts/fireworks/models/{name}", "fireworks"
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider, None)
    except LookupError:
        return None
    # Some models are cheaper at some hours. A budget must allow for the dearest.
    now = datetime.now(UTC)
    by_hour = [_as_price(model.get_prices(now.replace(hour=hour))) for hour in range(24)]
    return max(filter(None, by_hour), key=lambda price: price.output, default=None)


def _as_price(listed: Any) -> Price | None:
    """genai-prices gives each kind of token its own tiers, where a `Price` has one set of rates for each tier."""
    names = {"input": "input_mtok", "cached": "cache_read_mtok", "written": "cache_write_mtok", "output": "output_mtok"}
    rates = {ours: rate for ours, theirs in names.items() if (rate := vars(listed).get(theirs)) is not None}
    if not {"input", "output"} <= rates.keys():
        return None

    def rates_above(tokens: int) -> dict[str, Any]:
        return {name: _rate_above(rate, tokens) for name, rate in rates.items()}

    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", [])}
    long = None
    for start in sorted(starts, reverse=True):
        long = LongPrice(**rates_above(start), above=start, long=long)
    return Price(**rates_above(0), long=long)


def _rate_above(rate: Any, tokens: int) -> float:
    if not hasattr(rate, "tiers"):
        return float(rate)
    reached = [tier.price for tier in rate.tiers if tier.start <= tokens]
    return float(reached[-1] if reached else rate.base)


QWEN3_PARAMETERS = 1_409_410_048  # Qwen3-1.7B without its embeddings
QWEN3_RATE = 0.10


def router_price(parameters: int) -> Price:
    """Qwen3-1.7B's rate for new and decoded tokens, scaled by non-embedding parameters."""
    rate = QWEN3_RATE * parameters / QWEN3_PARAMETERS
    return Price(input=rate, cached=0, output=rate)
