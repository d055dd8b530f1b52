"""SALE's auction memory, and what a bidder retrieves from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

from effort_router.core.errors import UserError
from effort_router.core.hub_ids import is_hub_id
from effort_router.core.ledger import Counts, Usage
from effort_router.core.llm.prices import router_price

Embedder = Callable[[str], tuple[list[float], Usage]]  # a unit vector, and its bill


@dataclass(frozen=True)
class Bid:
    level: str
    plan: str
    tokens: float
    entropy: float
    grades: list[float]  # each juror's, 0 to 5


@dataclass(frozen=True)
class Auction:
    embedding: list[float]  # of the task
    bids: list[Bid]  # first bids, then rebids
    winner: Bid


def contrasts(
    memory: Sequence[Auction], embedding: list[float], levels: Sequence[str], neighbours: int
) -> dict[str, list[tuple[Bid, Bid]]]:
    """For each level, a (losing, winning) pair from each of the most similar auctions, one plan or both its own."""
    cosines = np.array([auction.embedding for auction in memory]) @ embedding
    similar = [memory[index] for index in np.argsort(-cosines, kind="stable")[:neighbours]]

    def pair(auction: Auction, level: str) -> tuple[Bid, Bid]:
        losers = [bid for bid in auction.bids if bid != auction.winner]
        own = [bid for bid in losers if bid.level == level]
        return own[-1] if own else min(losers, key=lambda bid: sum(bid.grades)), auction.winner

    return {level: [pair(auction, level) for auction in similar] for level in levels}


def load_embedder(name: str) -> Embedder:
    """A sentence-transformers model, priced by its size as a router is."""
    from sentence_transformers import SentenceTransformer
    from transformers import logging

    if not (Path(name).expanduser().exists() or is_hub_id(name)):
        raise UserError(f"there is no sale.embedder at {name}")
    logging.disable_progress_bar()
    try:
        model = SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load sale.embedder {name}: {str(error).splitlines()[0]}") from None
    model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token  # a decoder has none
    price = router_price(model.transformers_model.num_parameters(exclude_embeddings=True))

    @cache
    def embed(text: str) -> tuple[list[float], Usage]:
        start = perf_counter()
        vector = model.encode(text, normalize_embeddings=True, show_progress_bar=False).tolist()
        tokens = len(model.tokenizer.encode(text, truncation=True, max_length=model.max_seq_length))
        return vector, price.bill(Counts(tokens, 0, 0, 0, seconds=perf_counter() - start))

    return embed
