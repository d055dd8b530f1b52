import pytest

from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts, Price, Usage, total
from effort_router.core.llm.prices import QWEN3_PARAMETERS, router_price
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
