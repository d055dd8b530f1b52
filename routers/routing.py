"""`routing.json`: how a checkpoint's logits become scores, and its scores a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from effort_router.core.config import ViewConfig
from effort_router.core.errors import UserError
from effort_router.core.files import read_json
from effort_router.core.ledger import Price
from effort_router.core.records import Objective
from effort_router.core.switching import switching_usd

FILE = "routing.json"
FORMAT = 1


@dataclass(frozen=True)
class OperatingPoint:
    """Route at this cost weight, or keep to one level."""

    cost_weight: float | None = None
    level: str | None = None


@dataclass(frozen=True)
class Routing:
    format: int
    base: str
    simulated: bool
    levels: list[str]
    token_ids: list[int]  # each level's reserved token
    target: Literal["utility", "label"]
    view: ViewConfig
    rationale: Literal["before", "after", "none"]
    rationale_tokens: int
    objective: Objective
    level_prices: list[Price]
    price: Price  # of the router's own tokens
    scale: float
    offsets: list[float]
    cost_weights: list[float]  # evenly spaced in expected cost, cheapest first
    operating_point: OperatingPoint

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Predicted utilities at the training cost weight; for the `label` target, probabilities."""
        if self.target == "utility":
            return self.scale * logits + self.offsets
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def shift(self, cost_weight: float, cached: Sequence[float], step: int) -> np.ndarray:
        """The chosen level maximises `scale * logits + shift`: its score, repriced, less the cost of switching."""
        if self.target == "label":
            return np.zeros(len(self.levels))
        repricing = (cost_weight - self.objective.cost_weight) * np.array(self.objective.step_usd)
        switching = cost_weight * np.array(switching_usd(cached, self.level_prices, step, self.objective.mean_steps))
        return self.offsets - repricing - switching


@dataclass(frozen=True)
class _Versioned:
    format: int


def find_checkpoint(source: str | Path) -> tuple[Path, Routing]:
    """The checkpoint's folder, downloaded if `source` is a Hub id, and its settings. No weights are loaded."""
    folder = Path(source).expanduser()
    if (folder / "router" / FILE).exists():
        folder /= "router"
    elif not folder.exists():
        folder = _download(source)
    if not (folder / FILE).exists():
        raise UserError(f"{source} is not a router checkpoint: it has no {FILE}")
    if (found := read_json(folder / FILE, _Versioned).format) != FORMAT:
        raise UserError(f"{source} has format {found}, from a newer effort-router; upgrade to open it")
    return folder, read_json(folder / FILE, Routing)


def _download(source: str | Path) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    # A mistyped path is not sent to the Hub: an id is `owner/name` with no local folder called `owner`.
    if isinstance(source, Path) or source.count("/") != 1 or Path(source).parent.exists():
        raise UserError(f"there is no checkpoint at {source}")
    try:
        hf_hub_download(source, FILE)
        return Path(snapshot_download(source, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"]))
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{source} is neither a folder nor a router on the Hugging Face Hub ({reason})") from None
