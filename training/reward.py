"""What an episode is worth to GRPO, and its advantage within its group."""

from statistics import fmean

import numpy as np

from effort_router.core.config.training import GrpoConfig
from effort_router.core.records import Episode


def ledger_reward(episode: Episode, cost_weight: float, most_usd: float) -> float:
    """Success minus λ times all that was spent, failures and the router's own prefill and decode included.

    A malformed answer ends the episode early, so it is charged `most_usd` too: otherwise it would be a cheap way out.
    """
    return episode.success - cost_weight * (episode.ledger.usd + (most_usd if episode.ending == "malformed" else 0))


def paper_reward(episode: Episode, config: GrpoConfig, levels: list[str]) -> float:
    """Ares: a constant penalty per level, averaged over the steps and charged on success only."""
    if episode.ending == "malformed":
        return -config.format_penalty
    penalty = fmean(config.level_penalties[levels.index(level)] for level in episode.levels)
    return episode.success * (config.success_reward - penalty)


def advantages(rewards: np.ndarray, scaled: bool) -> np.ndarray:
    """`rewards` is [groups, rollouts]. Unscaled, a task counts for as much as its choice matters."""
    centred = rewards - rewards.mean(1, keepdims=True)
    return centred / (rewards.std(1, ddof=1, keepdims=True) + 1e-4) if scaled else centred
