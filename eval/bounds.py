"""Whether tasks show that a policy loses no more than a tolerance. A task's loss is from −1, a win, to 1."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri


def is_shown_within(losses: np.ndarray, tolerance: float, risk: float) -> bool:
    """A one-sided score test, which is wrong with a chance of about `risk`. For wins and losses it is Tango's (1998).

    It takes the variance that the losses would have if their mean were at the tolerance. Their own variance is too
    small where losses are rare, and is zero where a few tasks happen to show none.
    """
    room = tolerance - losses
    return bool(room.mean() > 0 and len(losses) * _evidence_per_task(room, tolerance) >= ndtri(1 - risk) ** 2)


def tasks_needed(losses: np.ndarray, mean: float, tolerance: float, risk: float) -> int | None:
    """About how many tasks that vary like these, and lose `mean`, would pass. None if no number would."""
    if mean >= tolerance:
        return None
    variance = float(losses.var()) + tolerance - mean  # with the further losses that would reach the tolerance
    return math.ceil(ndtri(1 - risk) ** 2 * variance / (tolerance - mean) ** 2)


def _evidence_per_task(room: np.ndarray, tolerance: float) -> float:
    """The mean of `room`, squared, over its variance under the likeliest distribution whose mean is at the tolerance.

    That distribution weighs each task by 1 / (1 + tilt · room), and the ratio works out as tilt · mean.
    """

    def mean_after(tilt: float) -> float:
        return float((room / (1 + tilt * room)).mean())

    steepest = (1 - 1e-9) / (1 - tolerance)  # past which a lost task would have a negative weight
    tilt = steepest if mean_after(steepest) >= 0 else brentq(mean_after, 0, steepest)
    return float(tilt * room.mean())
