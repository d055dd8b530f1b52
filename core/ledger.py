"""The cost ledger: what backbone and router read and wrote, in tokens, dollars and seconds.

`None` means that nobody reported the figure. It stays `None` through every sum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from decimal import Decimal
from statistics import fmean

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt

from effort_router.core.errors import UserError

MILLION = 1_000_000


@dataclass(frozen=True, slots=True)
class Counts:
    """One call as its source reported it.

    `input` includes `cached`, which was read from the server's cache, and `written`, which was written to it.
    `output` includes `reasoning`.
    """

    input: float | None = None
    cached: float | None = None
    output: float | None = None
    reasoning: float | None = None
    usd: float | None = None
    seconds: float | None = None
    written: float | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """Priced calls. `Usage()` is no call at all."""

    prefill_tokens: float | None = 0
    cached_tokens: float | None = 0
    decode_tokens: float | None = 0
    reasoning_tokens: float | None = 0
    prefill_usd: float | None = 0
    cached_usd: float | None = 0
    decode_usd: float | None = 0
    usd: float = 0
    seconds: float | None = 0


def mean_count(counts: Sequence[float | None]) -> float | None:
    known = [count for count in counts if count is not None]
    return fmean(known) if len(known) == len(counts) else None


def total(usages: Iterable[Usage], divided_by: float = 1) -> Usage:
    usages = list(usages)
    columns = {field.name: [getattr(usage, field.name) for usage in usages] for field in fields(Usage)}
    usd = sum(columns.pop("usd")) / divided_by
    return Usage(usd=usd, **{name: None if None in got else sum(got) / divided_by for name, got in columns.items()})


@dataclass(frozen=True, slots=True)
class Ledger:
    backbone: Usage
    router: Usage

    @property
    def usd(self) -> float:
        return self.backbone.usd + self.router.usd


class Price(BaseModel):
    """USD per million tokens. Input that is `cached`, or `written` to the cache, defaults to the rate of `input`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    written: NonNegativeFloat | None = None
    output: NonNegativeFloat
    long: "LongPrice | None" = None

    @property
    def cached_input(self) -> float:
        return self.input if self.cached is None else self.cached

    @property
    def written_input(self) -> float:
        return self.input if self.written is None else self.written

    def for_prompt(self, tokens: float) -> "Price":
        """The rates of a call whose prompt is this long."""
        return self.long.for_prompt(tokens) if self.long and tokens > self.long.above else self

    def bill(self, counts: Counts) -> Usage:
        """Price a call. A reported cost wins, and input that is not known to be cached pays the full rate."""
        prefill = None if counts.input is None else counts.input - (counts.cached or 0)
        tokens = (prefill, counts.cached, counts.output, counts.reasoning)
        if counts.usd is not None:
            return Usage(*tokens, None, None, None, usd=counts.usd, seconds=counts.seconds)
        if counts.output is None:
            raise UserError("a model call reported neither tokens nor cost, so it cannot be priced")
        rates = self.for_prompt(counts.input or 0)
        prefill_usd = _usd(prefill, rates.input)
        if prefill_usd is not None and counts.written:
            prefill_usd += counts.written * (rates.written_input - rates.input) / MILLION
        cached_usd = _usd(counts.cached, rates.cached_input)
        decode_usd = counts.output * rates.output / MILLION
        usd = (prefill_usd or 0) + (cached_usd or 0) + decode_usd
        return Usage(*tokens, prefill_usd, cached_usd, decode_usd, usd=usd, seconds=counts.seconds)


class LongPrice(Price):
    """The rates for every token of a call whose prompt has more than `above` tokens."""

    above: PositiveInt


Price.model_rebuild()


def dollars(usd: float) -> str:
    """To the cent, or to three digits where that is finer, and never with an exponent."""
    return f"{usd:,.2f}" if usd >= 1 else f"{Decimal(f'{usd:.3g}'):f}"


def _usd(tokens: float | None, per_million: float) -> float | None:
    return None if tokens is None else tokens * per_million / MILLION
