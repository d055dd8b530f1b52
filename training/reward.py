"""What an episode is worth to GRPO, and its advantage within its group."""

import numpy as np

from effort_router.core.config.training import GrpoConfig
from effort_router.core.records import Episode, Objective


def ledger_reward(episode: Episode, objective: Objective, replayed: bool, rationale_usd: float) -> float:
    """Success minus λ times all that was spent, failures and the router's own prefill and decode included.

    A replayed episode earns κ for each match, so its reward is the sum of its steps' utilities, less switching and
    the router. A malformed answer ends an episode early, so the steps that a mean episode had left are charged at the
    dearest level with the longest rationale: otherwise failing would be a way out, and failing sooner a better one.
    """
    earned = episode.success * (objective.step_weight * len(episode.levels) if replayed else 1)
    skipped = max(objective.mean_steps - len(episode.levels), 1) if episode.ending == "malformed" else 0
    fine = skipped * (max(objective.step_usd) + rationale_usd)
    return earned - objective.cost_weight * (episode.ledger.usd + fine)


def paper_reward(episode: Episode, config: GrpoConfig, levels: list[str]) -> float:
    """Ares: a constant penalty per level, averaged over the steps and charged on success only."""
    if episode.ending == "malformed":
        return -config.format_penalty
    penalty = sum(config.level_penalties[levels.index(level)] for level in episode.levels)
    return episode.success * (config.success_reward - penalty / (len(episode.levels) if config.normalise_length else 1))


def advantages(rewards: np.ndarray, scaled: bool) -> np.ndarray:
    """`rewards` is [groups, rollouts]. Unscaled, a task counts for as much as its choice matters.

    A crashed rollout's reward is NaN. It has no advantage, and no part in the others'.
    """
    known = np.ma.masked_invalid(rewards)
    centred = known - known.mean(1, keepdims=True)
    return (centred / (known.std(1, ddof=1, keepdims=True) + 1e-4) if scaled else centred).filled(0)
