"""Ares's choice of tasks for GRPO, from a few rollouts of the SFT router on each."""

import math
from collections.abc import Mapping

import numpy as np


def kept_tasks(played: Mapping[str, list[tuple[float, float]]], always_solved: float) -> list[str]:
    """From each task's (success, reward) pairs, crashes left out.

    Tasks never solved go and those sometimes solved stay. Of those always solved, the share `always_solved` whose
    reward varies most stays: there only the cost is left to learn.
    """
    solved = {task: np.array(pairs) for task, pairs in played.items() if any(success for success, _ in pairs)}
    always = [task for task, pairs in solved.items() if (pairs[:, 0] == 1).all()]
    always.sort(key=lambda task: -solved[task][:, 1].var())
    dropped = set(always[math.ceil(round(always_solved * len(always), 9)) :])
    return [task for task in solved if task not in dropped]
