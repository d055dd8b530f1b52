import asyncio
import itertools
import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from effort_router.core.config.evaluation import EomConfig, SaleConfig, WriterConfig
from effort_router.core.config.models import BackboneConfig
from effort_router.core.errors import UserError
from effort_router.core.ledger import Usage
from effort_router.core.llm.client import ChatClient
from effort_router.routers.baselines.eom import economy as eom_economy
from effort_router.routers.baselines.eom.auction import Agent, EomRouter, auction, set_newcomer_bids
from effort_router.routers.baselines.eom.economy import Birth, Economy, close_episode, remove_bankrupt, settle
from effort_router.routers.baselines.local import LocalWriter
from effort_router.routers.baselines.sale.auction import Bidders, Sale, SaleRouter, SaleState
from effort_router.routers.baselines.sale.memory import Auction, Bid, contrasts
from effort_router.routers.baselines.sale.programs import MARGIN, fit_weights, least_regret_weights, min_max_weights
from effort_router.routers.baselines.simple import PromptedRouter, RuleRouter
from effort_router.routers.baselines.writer import Prompt, ServerWriter, Text, glance

LEVELS = ["low", "medium", "high"]
ASK = [{"role": "user", "content": "task"}]


class Scripted:
    """A writer whose every prompt costs $1."""

    def __init__(self, write=None, choose=None):
        self._write, self._choose, self.prompts = write, choose, []

    async def write(self, prompts, tokens, seed, entropy=False):
        self.prompts += prompts
        return [self._write(prompt) for prompt in prompts], Usage(usd=len(prompts))

    async def choose(self, prompts, options, seed):
        self.prompts += prompts
        return [[float(self._choose(prompt) == x) for x in options] for prompt in prompts], Usage(usd=len(prompts))


# Each plan's tokens, entropy, and the grades of the three jurors. Capitals are rebids.
PLANS = {
    "<low>": (10, 1.0, "111"),
    "<medium>": (10, 2.0, "443"),
    "<high>": (10, 0.5, "444"),
    "<LOW>": (20, 1.0, "444"),
    "<MEDIUM>": (10, 0.0, "000"),
}


def auction_house(plans=PLANS, **settings):
    def write(prompt):
        plan = f"<{prompt.speaker.upper() if 'lost' in prompt.text else prompt.speaker}>"
        return Text(plan, *plans[plan][:2])

    def choose(prompt):
        [plan] = [plan for plan in plans if plan in prompt.text]
        return plans[plan][2][LEVELS.index(prompt.speaker)]

    bidders = Bidders(SaleConfig(**settings), Scripted(write, choose), LEVELS, 100)
    state = SaleState({"low": 1, "medium": 2, "high": 4}, 0.1, [1, *[0.5] * len(bidders.jurors)])
    return Sale(bidders, state, (lambda text: ([1.0], Usage(usd=0.5))) if bidders.config.memory else None)


def test_two_sale_auctions_worked_by_hand():
    sale = auction_house()
    router = SaleRouter(sale, seed=0)
    first = asyncio.run(router.decide(ASK, ()))
    # C − V: low 1 − (1 + 1.5), medium 2 − (2 + 5.5), high 4 − (0.5 + 6). With no memory nobody rebids.
    assert first.scores == pytest.approx({"low": 1.5, "medium": 5.5, "high": 2.5})
    assert (first.level, first.usage.usd) == ("medium", 3 + 9 + 0.5) and first.plan.endswith("<medium>")
    later = asyncio.run(router.decide(ASK, ()))
    assert (later.level, later.usage, later.plan) == ("medium", Usage(), None)

    sale.remember()
    second, usage = asyncio.run(sale.auction("user: task", 1))
    # Only low is cheaper than medium. Its rebid scores 2 − (1 + 6) = −5, which does not beat −5.5.
    assert [bid.plan for bid in second.bids] == ["<low>", "<medium>", "<high>", "<LOW>"]
    assert (second.winner.plan, usage.usd) == ("<medium>", 12.5 + 1 + 3)
    [rebid] = [prompt.text for prompt in sale.bidders.writer.prompts if "lost" in prompt.text]
    assert "lost: <low>" in rebid and "won: <medium>" in rebid


@pytest.mark.parametrize(("grades", "winner"), [("554", "<LOW>"), ("445", "<medium>")])
def test_a_rebid_takes_over_only_if_it_beats_the_leader(grades, winner):
    sale = auction_house(PLANS | {"<LOW>": (20, 1.0, grades)})  # −6, or a tie at −5.5
    asyncio.run(sale.auction("a", 0))
    sale.remember()
    assert asyncio.run(sale.auction("b", 1))[0].winner.plan == winner


@pytest.mark.parametrize(
    ("settings", "grades", "usd"),
    [({"self_score": False}, [4, 0, 3], 9.5), ({"jurors": ["high"]}, [3], 6.5), ({"memory": False}, [4, 4, 3], 12)],
)
def test_sales_ablations_drop_their_calls(settings, grades, usd):
    held, usage = asyncio.run(auction_house(**settings).auction("a", 0))
    assert (held.bids[1].grades, usage.usd) == (grades, usd)


def test_retrieval_takes_the_nearest_tasks_and_always_a_plan_of_ones_own():
    def past(name, embedding, winner):
        bids = [Bid(level, f"{name} {level}", 1, 0, [index]) for index, level in enumerate(LEVELS)]
        return Auction(embedding, bids, bids[winner])

    memory = [past("far", [0, 1], 2), past("near", [0.8, 0.6], 0), past("same", [1, 0], 2)]
    [pairs] = contrasts(memory, [1, 0], ["low"], neighbours=2).values()
    assert [(lost.plan, won.plan) for lost, won in pairs] == [("same low", "same high"), ("near medium", "near low")]


def corners(planes, bounds):
    """Every point of the box where as many of the planes `a · w = b` and of its faces meet as it has dimensions."""
    planes = [
        *planes,
        *((row, edge) for row, top in zip(np.eye(len(bounds)), bounds, strict=True) for edge in (0, top)),
    ]
    for chosen in itertools.combinations(planes, len(bounds)):
        matrix, right = map(np.array, zip(*chosen, strict=True))
        if abs(np.linalg.det(matrix)) > 1e-9:
            point = np.linalg.solve(matrix, right)
            if (point >= -1e-9).all() and (point <= bounds + 1e-9).all():
                yield point


@pytest.mark.parametrize("seed", range(8))
def test_both_programs_match_brute_force(seed):
    """An optimum lies at a corner, so brute force tries them all. Values of both signs keep it off the bounds."""
    rng = np.random.default_rng(seed)
    costs, values, utilities = rng.random((4, 3)), rng.normal(size=(4, 3, 2)), rng.random((4, 3))
    bounds = np.array([1.0, 2.0])
    bids = list(np.ndindex(4, 3))

    def worst(w):
        return (costs - values @ w).min(1).max()

    ties = [(values[a] - values[b], costs[a] - costs[b]) for a, b in itertools.combinations(bids, 2)]
    assert worst(min_max_weights(costs, values, bounds)) == pytest.approx(
        min(map(worst, corners(ties, bounds))), abs=1e-5
    )

    def earned(w):
        scores = costs - values @ w
        clear = np.diff(np.sort(scores)[:, :2])[:, 0] > MARGIN / 2
        return np.where(clear, utilities[range(4), scores.argmin(1)], utilities.min(1)).sum()

    leads = [(values[a] - values[b], costs[a] - costs[b] + MARGIN) for a in bids for b in bids if a[0] == b[0]]
    best = max(map(earned, corners(leads, bounds)))
    assert earned(least_regret_weights(costs, values, utilities, bounds)) == pytest.approx(best)


@pytest.mark.parametrize("fit", ["min_max", "regret"])
def test_the_fit_follows_the_jury_where_the_jury_is_right(fit):
    hard = np.arange(12) % 2
    costs = np.tile([0.5, 1.5], (12, 1))
    utilities = np.column_stack([1.0 - hard, np.full(12, 0.8)])
    values = np.stack([np.random.default_rng(0).random((12, 2)), np.column_stack([5 - 3 * hard, [5] * 12])], axis=-1)
    weights = fit_weights(SaleConfig(fit=fit, bounds=[0.1, 1]), costs, values, utilities)
    assert (costs - values @ weights).argmin(1).tolist() == hard.tolist()


def agents(*bids, wealth=0.5):
    return [Agent(n, LEVELS[n % 3], f"<{n}>", f"do {n}", wealth, bid) for n, bid in enumerate(bids)]


def waking(awake):
    return Scripted(choose=lambda prompt: "Yes" if any(f"<{n}>" in prompt.text for n in awake) else "No")


def test_an_eom_episode_worked_by_hand():
    config, awake = EomConfig(guide=True, min_agents=1), []
    economy = Economy(LEVELS, agents(0.1, 0.2, None), born=2)
    router = EomRouter(economy.agents, config, waking(awake), "high", 100, random.Random(0), training=True)
    decisions = []
    for awake[:] in ([0, 1], [0, 2], [], [0]):
        decisions.append(asyncio.run(router.decide(ASK, ())))
    assert [(x.level, x.guidance, x.usage.usd) for x in decisions] == [
        ("medium", "do 1", 3),
        ("high", "do 2", 3),  # the newcomer outbids agent 0, the only veteran awake
        ("high", None, 3),  # nobody woke
        ("low", "do 0", 3),
    ]
    assert economy.agents[2].bid == pytest.approx(0.15)

    settle(economy, router.winners, [-0.1, -0.69, -0.7, -0.02], 1.0, config)
    # Start − own bid + next bid − step + a quarter of the outcome.
    expected = [0.5 - 0.1 - 0.02 + 0.25, 0.5 - 0.2 + 0.15 - 0.1 + 0.25, 0.5 - 0.15 + 0.1 - 0.69 + 0.25]
    assert [x.wealth for x in economy.agents] == pytest.approx(expected)
    assert economy.flows.first_payments == 0.2 and remove_bankrupt(economy, config) == []

    # Rent bankrupts agent 2, which has 0.01 left. Its level gets a new founder, and its prompt a repair.
    fallen = economy.agents[2]
    fallen.trace = "the failed step"
    config = EomConfig(min_agents=1, exploit_chance=0, explore_chance=1)
    births = close_episode(economy, [], config, random.Random(0))
    assert births == [Birth("explore", fallen)]
    writer = Scripted(write=lambda prompt: Text("a better\nrule", 3))
    assert asyncio.run(eom_economy.give_birth(economy, births, config, writer, 0)).usd == 1
    assert "<2>" in writer.prompts[0].text and "the failed step" in writer.prompts[0].text
    assert [(x.number, x.level, x.bid) for x in economy.agents[2:]] == [(3, "high", None), (4, "high", None)]
    assert [x.wealth for x in economy.agents] == pytest.approx([0.61, 0.58, 0.5, 0.5])
    assert economy.agents[-1].wake_prompt == "a better rule"


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({}, ["exploit"]),
        ({"periodic_exploit_chance": 0}, ["explore"]),
        ({"exploit": False}, []),
        ({"max_agents": 3}, []),
        ({"min_agents": 6}, ["exploit"] * 3),
        ({"min_agents": 5, "exploit": False}, ["explore"] * 2),
        ({"birth_every": 2}, []),
    ],
)
def test_births_keep_to_their_switches_and_the_population_limits(settings, kinds):
    economy = Economy(LEVELS, agents(0.1, 0.1, 0.1))
    economy.agents[1].wealth, economy.agents[2].wealth = 2, 0.1
    config = EomConfig(**{"min_agents": 3, "birth_every": 1, "periodic_exploit_chance": 1} | settings)
    births = close_episode(economy, [], config, random.Random(0))
    assert [(x.kind, x.parent.number) for x in births] == [(kind, 1 if kind == "exploit" else 2) for kind in kinds]


def test_frozen_agents_do_not_change_and_lower_bids_are_not_asked():
    frozen = agents(0.1, 0.3, 0.2, None)
    decision = asyncio.run(
        EomRouter(frozen, EomConfig(), waking([0, 2, 3]), "low", 100, random.Random(0)).decide(ASK, ())
    )
    assert (decision.level, decision.usage.usd, decision.guidance) == ("high", 2, None)
    assert frozen == agents(0.1, 0.3, 0.2, None)


@pytest.mark.parametrize(("bidding", "winners"), [(True, {0, 2}), (False, {0, 1, 2})])
def test_ties_and_the_ablated_auction_are_drawn_at_random(bidding, winners):
    config, rng = EomConfig(auction=bidding), random.Random(0)
    assert {auction(agents(0.2, 0.1, 0.2), config, rng).number for _ in range(50)} == winners


@given(
    st.lists(st.tuples(st.lists(st.floats(-1, 0), max_size=6), st.floats(0, 1), st.booleans()), max_size=25),
    st.fixed_dictionaries({"rent": st.floats(0, 0.3), "signed_outcome": st.booleans(), "auction": st.booleans()}),
    st.randoms(use_true_random=True),
)
def test_money_is_conserved_apart_from_rewards_rent_first_payments_births_and_removals(episodes, settings, rng):
    config = EomConfig(max_agents=8, **settings)
    economy = eom_economy.found(LEVELS, config)

    def wealth(some):
        return sum(agent.wealth for agent in some)

    for charges, success, rolls_back in episodes:
        winners = []
        for _ in charges:
            awake = [agent for agent in economy.agents if rng.random() < 0.3]
            set_newcomer_bids(awake, config)
            winners.append(auction(awake, config, rng))
        before, start = {x.number: x.wealth for x in economy.agents}, wealth(economy.agents)
        settle(economy, winners, charges, success, config)
        outcome = 2 * success - 1 if config.signed_outcome else success
        rewards = sum(charge + outcome / len(charges) for x, charge in zip(winners, charges, strict=True) if x)
        first_payment = next((x.bid for x in winners if x), 0) * config.auction
        assert wealth(economy.agents) == pytest.approx(start + rewards - first_payment)

        start, born = wealth(economy.agents), economy.born
        bankrupt = remove_bankrupt(economy, config)
        assert wealth(economy.agents) == pytest.approx(start - wealth(bankrupt) + (economy.born - born) * config.wealth)
        if rolls_back:
            eom_economy.roll_back(economy, before)
            assert all(x.wealth == before.get(x.number, config.wealth) for x in economy.agents)

        start, born, tenants = wealth(economy.agents), economy.born, list(economy.agents)
        births = close_episode(economy, bankrupt, config, rng)
        asyncio.run(eom_economy.give_birth(economy, births, config, Scripted(lambda _: Text("", 0)), 0))
        removed = wealth(x for x in tenants if x.wealth < 0)
        expected = start - config.rent * len(tenants) - removed + (economy.born - born) * config.wealth
        assert wealth(economy.agents) == pytest.approx(expected) == pytest.approx(economy.flows.balance)
        assert {x.level for x in economy.agents} == set(LEVELS) and len(economy.agents) >= config.min_agents


@pytest.mark.parametrize(
    ("role", "content", "level"),
    [
        ("user", "Thanks", "high"),
        ("tool", '{"error": "no order"}', "high"),
        ("tool", "Error: not found", "high"),
        ("tool", "ValueError: bad", "high"),
        ("tool", '{"error": null, "items": []}', "low"),
        ("tool", "The standard error is 0.3", "low"),
    ],
)
def test_the_rule_is_high_after_a_user_turn_or_a_tool_error(role, content, level):
    messages = [*ASK, {"role": "assistant", "content": "x"}, {"role": role, "content": content}]
    assert asyncio.run(RuleRouter(LEVELS).decide(messages, ())).level == level


def test_the_writers_view_keeps_the_task_and_the_latest_messages_within_its_limit():
    chat = [
        {"role": "system", "content": "SECRET"},
        *ASK,
        *({"role": "tool", "content": f"{n}" * 500} for n in range(9)),
    ]
    view = glance(chat, 100)
    assert view.startswith("user: task\n") and view.endswith("888") and len(view) < 120 and "SECRET" not in view


def server_writer(content, logprobs=None):
    bodies = []

    async def transport(body):
        bodies.append(body)
        usage = {"prompt_tokens": 100, "completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 28}}
        return {"choices": [{"message": {"content": content}, "logprobs": logprobs}], "usage": usage}

    dear = {"name": "dear", "model": "big", "price": {"input": 10, "output": 20}}
    endpoint = BackboneConfig(model="small", api="chat", price={"input": 1, "output": 2}, levels=["low", dear])
    return ServerWriter(ChatClient(endpoint, transport), endpoint, endpoint.levels), bodies


def test_each_level_writes_with_its_own_model_at_its_own_price_and_entropy_is_the_servers():
    tokens = [{"top_logprobs": [{"logprob": math.log(p)} for p in top]} for top in ([1], [0.5, 0.25])]
    writer, bodies = server_writer("a plan", {"content": tokens})
    texts, usage = asyncio.run(writer.write([Prompt("x", "low"), Prompt("x", "dear")], 50, 0, entropy=True))
    assert [(x["model"], x.get("reasoning_effort"), x["logprobs"]) for x in bodies] == [
        ("small", "low", True),
        ("big", None, True),
    ]
    assert (texts[0].tokens, texts[0].entropy) == (2, pytest.approx(0.75 * math.log(2)))
    assert usage.usd == pytest.approx(11 * 160e-6)
    with pytest.raises(UserError, match=r"gave no log-probabilities.*sale\.entropy=false"):
        asyncio.run(server_writer("a plan")[0].write([Prompt("x")], 50, 0, entropy=True))


@pytest.mark.parametrize(
    ("reply", "level"), [("**2**.", "medium"), ("<think>1 or 3?</think> 2", "medium"), ("?", "high")]
)
def test_a_prompted_router_reads_the_reply_or_takes_the_safe_level(reply, level):
    assert asyncio.run(PromptedRouter(server_writer(reply)[0], LEVELS, "high", 100, 0).decide(ASK, ())).level == level


@torch.no_grad()
def test_a_batch_of_prompts_gives_what_plain_transformers_gives_for_each(base, monkeypatch):
    monkeypatch.setattr("effort_router.routers.baselines.local.has_native_bfloat16", lambda device: False)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32),
        AutoTokenizer.from_pretrained(base),
    )
    writer = LocalWriter(str(base), WriterConfig(temperature=1e-6))
    prompts = [Prompt(text) for text in ("Please cancel my order.", "Please cancel", "Please cancel my order.", "Hi")]

    async def ask():
        return await asyncio.gather(writer.write(prompts, 5, 0, entropy=True), writer.choose(prompts, ["3", "4"], 0))

    (texts, _), (answers, _) = asyncio.run(ask())
    for prompt, text, chances in zip(prompts, texts, answers, strict=True):
        ids = torch.tensor([tokenizer.encode(prompt.text) + tokenizer.encode("\nAnswer:\n")])
        plain = model.generate(ids, max_new_tokens=5, output_logits=True, return_dict_in_generate=True)
        logits = torch.cat(plain.logits)
        assert text.text == tokenizer.decode(logits.argmax(1), skip_special_tokens=True).strip() and text.tokens == 5
        assert text.entropy == pytest.approx(float(torch.special.entr(logits.softmax(1)).sum(1).mean()), abs=1e-4)
        assert chances == pytest.approx(logits[0, tokenizer.encode("34")].softmax(0).tolist(), abs=1e-5)


def test_a_prompt_too_long_for_the_local_writer_is_clipped(base):
    writer = LocalWriter(str(base), WriterConfig(view_characters=40))
    [text], usage = asyncio.run(writer.write([Prompt("語" * 5000)], 3, 0))
    assert text.tokens == 3 and usage.prefill_tokens < 700


def test_the_local_bill_counts_a_shared_prefix_once_whoever_else_is_in_the_batch(base):
    writer = LocalWriter(str(base), WriterConfig())
    prompt = Prompt("Please cancel my order.")

    async def bills():
        calls = (writer.choose([prompt] * copies, ["1", "2"], 0) for copies in (1, 3))
        return [usage for _, usage in await asyncio.gather(*calls)]

    one, three = asyncio.run(bills())
    assert one.cached_tokens == 0 and one.usd > 0
    assert (three.prefill_tokens, three.cached_tokens) == (one.prefill_tokens, 2 * one.prefill_tokens)
