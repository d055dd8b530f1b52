"""Whether held-out tasks show that a slower router, with more layers or with drafts, is the better one."""

import math

import numpy as np

ERRORS = 2  # the gain must be this many standard errors above zero


def by_task(values: np.ndarray, tasks: list[str]) -> np.ndarray:
    """The sums over each task's steps, which are not independent of each other."""
    return np.bincount(np.unique(tasks, return_inverse=True)[1], values)


def is_clear_gain(gains: np.ndarray) -> bool:
    return bool(gains.mean() > ERRORS * gains.std() / math.sqrt(len(gains)))
