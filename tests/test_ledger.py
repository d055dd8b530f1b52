import pytest

from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts, Price, Usage, total
from effort_router.core.llm.prices import QWEN3_PARAMETERS, listed_price, router_price
from effort_router.core.switching import PrefixCaches, switching_usd

PRICE = Price(input=2, cached=0.5, output=10)


def test_each_kind_of_token_has_its_own_rate():
    usage = PRICE.bill(Counts(input=1000, cached=400, output=50, reasoning=30))
    assert (usage.prefill_tokens, usage.cached_tokens, usage.decode_tokens) == (600, 400, 50)
    assert (usage.prefill_usd, usage.cached_usd, usage.decode_usd) == pytest.approx((0.0012, 0.0002, 0.0005))
    assert usage.usd == pytest.approx(0.0019)


def test_an_unreported_count_stays_unknown_and_earns_no_discount():
    usage = PRICE.bill(Counts(input=1000, output=50))
    assert usage.usd == pytest.approx(0.0025)
    both = total([usage, PRICE.bill(Counts(10, 5, 1, 1))])
    assert (both.cached_tokens, both.reasoning_tokens, both.decode_tokens) == (None, None, 51)


def test_a_reported_cost_wins_and_a_call_with_no_usage_is_refused():
    assert PRICE.bill(Counts(output=50, usd=3)).usd == 3
    with pytest.raises(UserError, match="neither tokens nor cost"):
        PRICE.bill(Counts())


def test_cache_writes_are_part_of_the_input_and_have_their_own_rate():
    counts = Counts(input=1000, cached=400, written=500, output=0)
    usage = Price(input=2, cached=0.5, written=3, output=10).bill(counts)
    assert usage.prefill_tokens == 600 and usage.usd == pytest.approx((100 * 2 + 400 * 0.5 + 500 * 3) / 1e6)
    assert PRICE.bill(counts).usd == pytest.approx((600 * 2 + 400 * 0.5) / 1e6)


@pytest.mark.parametrize("model", ["gpt-6-luna", "openai/gpt-6-luna", "gpt-6-luna-2026-09-01", "claude-sonnet-4-5"])
@pytest.mark.parametrize("prompt", [5000, 200_000, 200_001, 272_000, 272_001])
def test_listed_prices_bill_as_their_table_does(model, prompt):
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=prompt, cache_read_tokens=2000, cache_write_tokens=1500, output_tokens=700)
    wanted = calc_price(usage, model.removeprefix("openai/")).total_price
    counts = Counts(input=prompt, cached=2000, written=1500, output=700)
    assert listed_price(model).bill(counts).usd == pytest.approx(float(wanted))


def test_retired_and_open_models_have_a_price_and_unknown_ones_none():
    assert listed_price("o3-mini") == Price(input=1.1, cached=0.55, output=4.4)
    assert listed_price("openai/gpt-oss-20b").cached < listed_price("gpt-oss-20b").input
    assert listed_price("gpt-6-lunar") is None and listed_price("") is None


def test_no_calls_cost_nothing():
    assert total([]) == Usage()


def test_a_router_is_priced_by_its_size():
    assert router_price(QWEN3_PARAMETERS // 4) == Price(input=0.025, cached=0, output=0.025)


def test_switching_pays_for_what_the_level_has_not_seen_spread_over_the_remaining_steps():
    caches = PrefixCaches(3, shared=False)
    caches.use(0, 1000)
    caches.use(2, 3000)
    assert switching_usd(caches.lengths, [PRICE] * 3, step=2, mean_steps=12) == pytest.approx([0.0003, 0.00045, 0])


def test_switching_is_free_with_a_shared_or_unknown_cache():
    caches = PrefixCaches(2, shared=True)
    caches.use(1, 3000)
    assert switching_usd(caches.lengths, [PRICE] * 2, 1, 5) == switching_usd((), [PRICE] * 2, 1, 5) == [0, 0]
