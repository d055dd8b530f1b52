"""Intervals that stay valid however often one looks: Robbins's normal-mixture confidence sequences.

Each is an ordinary interval with a larger multiple of the standard error, which grows slowly with the data. They are
asymptotic, so each has a guard for small samples. Figures may be arrays, with an entry for each look, and NaN stands
for what is unknown.
"""

from typing import Any, NamedTuple

import numpy as np

ALPHA = 0.1  # that an interval ever misses: 5% on each side
# The sizes of difference that the bounds are closest for. A rate's upper bound is there to catch a large loss soon.
RATE_SCALE, LOSS_SCALE, LOG_RATIO_SCALE = 0.04, 0.07, 0.3
FEWEST = 30  # in each arm, before a mean's spread is trusted
LEAST_SPREAD = 0.5  # a standard deviation, as a multiple of the mean

Figures = Any  # a float, or an array of them


class Sample(NamedTuple):
    mean: Figures
    variance: Figures  # of one conversation
    count: Figures


class Bounds(NamedTuple):
    value: Figures
    low: Figures
    high: Figures


NOTHING = Sample(np.nan, np.nan, np.nan)


def multiple(variance: Figures, scale: float, alpha: float = ALPHA) -> Figures:
    """How many standard errors an estimate of this variance may ever stray. At its least it is 2.8."""
    information = scale**2 / variance
    return np.sqrt((1 + 1 / information) * np.log((1 + information) / alpha**2))


def rate_difference(routed: Sample, control: Sample) -> Bounds:
    """Newcombe's interval, from each arm's Wilson bounds. An arm that has not yet failed is still uncertain."""
    variance = _rate_variance(routed) + _rate_variance(control)
    down, up = multiple(variance, RATE_SCALE), multiple(variance, LOSS_SCALE)
    below = np.hypot(_wilson_margin(routed, -down), _wilson_margin(control, down))
    above = np.hypot(_wilson_margin(routed, up), _wilson_margin(control, -up))
    value = routed.mean - control.mean
    return Bounds(value, value - below, value + above)


def relative_change(routed: Sample, control: Sample) -> Bounds:
    """The ratio of two positive means, less one.

    An arm that has not yet met its rare dear conversations looks both cheap and steady. So both arms are taken to have
    the larger of their relative spreads.
    """
    routed_mean, control_mean = (np.where(arm.mean > 0, arm.mean, np.nan) for arm in (routed, control))
    spread = np.maximum(routed.variance / routed_mean**2, control.variance / control_mean**2)
    variance = np.maximum(spread, LEAST_SPREAD**2) * (1 / routed.count + 1 / control.count)
    is_enough = np.minimum(routed.count, control.count).round() >= FEWEST
    margin = np.where(is_enough, multiple(variance, LOG_RATIO_SCALE) * np.sqrt(variance), np.nan)
    ratio = routed_mean / control_mean
    return Bounds(ratio - 1, ratio * np.exp(-margin) - 1, ratio * np.exp(margin) - 1)


def _rate_variance(arm: Sample) -> Figures:
    smoothed = (arm.mean * arm.count + 1) / (arm.count + 2)
    return smoothed * (1 - smoothed) / arm.count


def _wilson_margin(arm: Sample, errors: Figures) -> Figures:
    """How far from its mean a rate may be: above it, or below it if `errors` is negative."""
    pull = errors**2 / arm.count
    centre = (arm.mean + pull / 2) / (1 + pull)
    radius = np.sqrt(pull * arm.mean * (1 - arm.mean) + pull**2 / 4) / (1 + pull)
    return centre + np.sign(errors) * radius - arm.mean
