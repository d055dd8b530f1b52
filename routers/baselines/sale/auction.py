"""SALE (arXiv 2602.02751, "Scaling Small Agents Through Strategy Auctions"): one auction of plans per task.

The bidders are the levels. `programs.py` fits the weights, and `memory.py` keeps past auctions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from effort_router.core.config.evaluation import SaleConfig
from effort_router.core.episode import Decision
from effort_router.core.ledger import Usage, total
from effort_router.core.messages import Message
from effort_router.core.seeds import seed_of
from effort_router.routers.baselines.sale.grades import TOP_GRADE, GradeScale
from effort_router.routers.baselines.sale.memory import Auction, Bid, Embedder, contrasts
from effort_router.routers.baselines.writer import Prompt, Text, Writer, glance

GRADES = [str(grade) for grade in range(TOP_GRADE + 1)]


@dataclass(frozen=True)
class SaleState:
    """What is fitted on training tasks."""

    prices: dict[str, float]  # each bidder's mean cost of a task
    cost_weight: float  # w_c
    value_weights: list[float]  # w_h, then each juror's w_j
    scales: dict[str, list[GradeScale]] = field(default_factory=dict)  # by bidder and juror; none leaves grades alone
    sweep: list[float] = field(default_factory=list)  # values of w_c, from the cheapest routing to the dearest

    def values(self, bid: Bid) -> list[float]:
        grades = bid.grades
        if self.scales:
            grades = [scale(grade) for scale, grade in zip(self.scales[bid.level], grades, strict=True)]
        return [bid.entropy, *grades]

    def cost(self, bid: Bid) -> float:
        return self.cost_weight * self.prices[bid.level] * bid.tokens

    def score(self, bid: Bid) -> float:
        """C − V. The lowest wins."""
        return self.cost(bid) - sum(w * x for w, x in zip(self.value_weights, self.values(bid), strict=True))

    def winner(self, bids: Sequence[Bid]) -> Bid:
        return min(bids, key=lambda bid: (self.score(bid), self.prices[bid.level]))


@dataclass(frozen=True)
class Bidders:
    """The levels as writers of plans and as jurors."""

    config: SaleConfig
    writer: Writer
    levels: list[str]
    view_characters: int

    @property
    def jurors(self) -> list[str]:
        return self.config.jurors or self.levels

    async def bid(self, task: str, lessons: dict[str, list[tuple[Bid, Bid]]], seed: int) -> tuple[list[Bid], Usage]:
        """A judged plan from each level in `lessons`, which holds the (losing, winning) pairs that it learns from."""
        config = self.config
        prompts = [
            Prompt(_plan_prompt(task, level, pairs, config.plan_tokens), level) for level, pairs in lessons.items()
        ]
        plans, writing = await self.writer.write(prompts, config.plan_tokens, seed, config.entropy)

        seats = [(level, juror) for level in lessons for juror in self.jurors if config.self_score or juror != level]
        plan_of = dict(zip(lessons, plans, strict=True))
        prompts = [Prompt(_jury_prompt(task, plan_of[level], juror), juror) for level, juror in seats]
        answers, judging = await self.writer.choose(prompts, GRADES, seed)
        grades = {seat: sum(n * p for n, p in enumerate(answer)) for seat, answer in zip(seats, answers, strict=True)}
        return [
            Bid(level, plan.text, plan.tokens, plan.entropy, [grades.get((level, juror), 0.0) for juror in self.jurors])
            for level, plan in plan_of.items()
        ], total([writing, judging])

    async def first_bids(self, task: str, seed: int) -> tuple[list[Bid], Usage]:
        return await self.bid(task, {level: [] for level in self.levels}, seed)


@dataclass
class Sale:
    """One trial's auction house. Its memory starts empty, and holds bids and winners but no outcomes."""

    bidders: Bidders
    state: SaleState
    embedder: Embedder | None  # None switches the memory off
    memory: list[Auction] = field(default_factory=list)
    _recent: dict[int, Auction] = field(default_factory=dict)

    async def auction(self, task: str, seed: int) -> tuple[Auction, Usage]:
        state = self.state
        bids, bidding = await self.bidders.first_bids(task, seed)
        winner = state.winner(bids)
        if not self.embedder:
            return Auction([], bids, winner), bidding

        embedding, reading = self.embedder(task)
        cheaper = [level for level, price in state.prices.items() if price < state.prices[winner.level]]
        lessons = contrasts(self.memory, embedding, cheaper, self.bidders.config.neighbours) if self.memory else {}
        rebids, rebidding = await self.bidders.bid(task, lessons, seed_of(seed, "rebid"))
        if rebids and state.score(state.winner(rebids)) < state.score(winner):
            winner = state.winner(rebids)
        self._recent[seed] = Auction(embedding, bids + rebids, winner)
        return self._recent[seed], total([bidding, reading, rebidding])

    def remember(self) -> None:
        """Auctions that ran side by side enter the memory together, so that their timing changes nothing."""
        self.memory += [self._recent.pop(seed) for seed in sorted(self._recent)]


@dataclass
class SaleRouter:
    """Holds the auction before the first step. Its winner then takes every step, with its plan in view."""

    sale: Sale
    seed: int
    level: str | None = None

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        if self.level:
            return Decision(self.level)
        auction, usage = await self.sale.auction(glance(messages, self.sale.bidders.view_characters), self.seed)
        self.level = auction.winner.level
        scores = {bid.level: -self.sale.state.score(bid) for bid in auction.bids}
        return Decision(self.level, scores, usage, plan=f"Your plan for this task:\n{auction.winner.plan}")


# The task comes first in every prompt, and the speaker last, so that they share the longest prefix.
def _plan_prompt(task: str, level: str, pairs: Sequence[tuple[Bid, Bid]], tokens: int) -> str:
    lessons = "".join(
        f"\nOn a like task this plan lost: {lost.plan}\nThis one won: {won.plan}\n" for lost, won in pairs
    )
    return (
        f"{task}\n{lessons}\nDo not solve it. In under {tokens * 2 // 3} words, plan the steps, tools and pitfalls"
        f"{', learning from what won' if pairs else ''}. You are the {level} agent."
    )


def _jury_prompt(task: str, plan: Text, juror: str) -> str:
    return f"{task}\n\nPlan: {plan.text}\n\nWill the plan work? Answer with one digit, 0 to 5, as the {juror} judge."
