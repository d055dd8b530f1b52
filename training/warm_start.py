"""A closed-form start for SFT: ridge regression from the frozen model's hidden states to the targets.

The same regressions, on tasks that they did not see, give the target of `more`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.learned.routing import Routing

PENALTIES = np.geomspace(1e0, 1e6, 25)
FOLDS = 10
LOGISTIC_C = 100.0  # next to no penalty: it only keeps a perfect predictor's slope finite
SMALLEST_RATE = 1e-3


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # [outputs, features]
    offsets: np.ndarray
    held_out: np.ndarray  # [marks, outputs]: each mark's outputs from a fit without its task


class Ridge:
    """Ridge regressions on one set of features, each with the penalty that does best on held-out tasks.

    A task's steps resemble each other, so leaving out one step at a time would choose too small a penalty.
    """

    def __init__(self, features: np.ndarray, tasks: np.ndarray) -> None:
        self._mean = features.mean(0)
        self._spread = features.std(0) + 1e-3 * features.std(0).mean() + 1e-12
        x = self._x = (features - self._mean) / self._spread
        folds = min(FOLDS, len(set(tasks)))
        everything = np.arange(len(x))
        self._parts = [*GroupKFold(folds).split(x, groups=tasks)] if folds > 1 else [(everything, everything)]
        gram = x.T @ x
        self._whole = np.linalg.eigh(gram)
        self._bases = [np.linalg.eigh(self._gram_of(gram, *part)) for part in self._parts]

    def _gram_of(self, gram: np.ndarray, kept: np.ndarray, held: np.ndarray) -> np.ndarray:
        x, mean = self._x, self._x[kept].mean(0)
        return gram if len(kept) == len(x) else gram - x[held].T @ x[held] - len(kept) * np.outer(mean, mean)

    def fit(self, targets: np.ndarray) -> Linear:
        x, held_out = self._x, np.empty((len(PENALTIES), *targets.shape))
        for (kept, held), (values, vectors) in zip(self._parts, self._bases, strict=True):
            mean = targets[kept].mean(0)
            moments = vectors.T @ (x[kept].T @ (targets[kept] - mean))
            rotated = (x[held] - x[kept].mean(0)) @ vectors
            held_out[:, held] = rotated @ (moments / (values[:, None] + PENALTIES[:, None, None])) + mean
        best = ((held_out - targets) ** 2).sum((1, 2)).argmin()
        values, vectors = self._whole
        weights = (targets.T @ x @ vectors / (values + PENALTIES[best])) @ vectors.T / self._spread
        return Linear(weights, targets.mean(0) - weights @ self._mean, held_out[best])


def log_odds(rates: np.ndarray) -> np.ndarray:
    return logit(np.clip(rates, SMALLEST_RATE, 1 - SMALLEST_RATE))


def as_log_odds(fit: Linear, rates: np.ndarray) -> Linear:
    """Turns predicted rates into log-odds, by a logistic regression for each level on its held-out predictions."""
    lines = []
    for predicted, rate in zip(fit.held_out.T, rates.T, strict=True):
        x, y, weights = np.tile(predicted, 2)[:, None], np.repeat([1, 0], len(rate)), np.append(rate, 1 - rate)
        line = LogisticRegression(C=LOGISTIC_C).fit(x, y, sample_weight=weights) if np.ptp(rate) else None
        # Held-out predictions that know nothing run against their targets, which must not turn the fit round.
        useful = line is not None and line.coef_[0, 0] > 0
        lines.append((line.coef_[0, 0], line.intercept_[0]) if line and useful else (0, log_odds(rate.mean())))
    slopes, offsets = np.array(lines).T
    return Linear(slopes[:, None] * fit.weights, slopes * fit.offsets + offsets, slopes * fit.held_out + offsets)


def as_log_mean(fit: Linear, logs: np.ndarray) -> Linear:
    """The mean of a cost's log falls short of the log of its mean. This makes up the difference."""
    gap = np.log(np.exp(logs).mean(0) / np.exp(fit.held_out).mean(0))
    return Linear(fit.weights, fit.offsets + gap, fit.held_out + gap)


def label_readout(features: np.ndarray, examples: list[Example]) -> Linear:
    labels = np.concatenate([each.targets for each in examples]).astype(float)
    fit = Ridge(features, _tasks(examples)).fit(labels)
    seen = np.flatnonzero(labels.any(0))
    slopes, offsets = np.zeros((labels.shape[1],) * 2), np.log(np.maximum(labels.mean(0), SMALLEST_RATE))
    if len(seen) > 1:
        model = LogisticRegression(C=LOGISTIC_C, max_iter=1000).fit(fit.held_out, labels.argmax(1))
        rows = seen[-len(model.coef_) :]  # of two classes, only the second has a row
        offsets[seen] = 0
        slopes[rows], offsets[rows] = model.coef_, model.intercept_
    return Linear(slopes @ fit.weights, slopes @ fit.offsets + offsets, fit.held_out @ slopes.T + offsets)


def utility_readout(features: np.ndarray, examples: list[Example], routing: Routing) -> tuple[Linear, np.ndarray]:
    """The read-out, and at each mark what reading on gains; NaN where there is no more to read."""
    levels, tasks = len(routing.levels), _tasks(examples)
    targets = np.concatenate([each.targets for each in examples]).astype(float)
    rates, logs = targets[:, :levels], targets[:, levels:-1]
    ridge = Ridge(features, tasks)
    fits = [as_log_odds(ridge.fit(rates), rates), as_log_mean(ridge.fit(logs), logs)]

    longer = np.flatnonzero([mark.reads_on for each in examples for mark in each.row.marks])
    outputs = np.hstack([*(fit.held_out for fit in fits), np.zeros((len(tasks), 1))])
    utilities = np.concatenate([each.utilities for each in examples])
    earned = utilities[np.arange(len(tasks)), routing.scores(outputs).argmax(1)]
    gains = np.full(len(tasks), np.nan)
    gains[longer - 1] = earned[longer] - earned[longer - 1]
    if len(longer):
        fits.append(Ridge(features[longer - 1], tasks[longer - 1]).fit(gains[longer - 1, None]))
    else:
        fits.append(Linear(np.zeros((1, features.shape[1])), np.zeros(1), outputs[:, -1:]))
    return Linear(np.vstack([x.weights for x in fits]), np.hstack([x.offsets for x in fits]), outputs), gains


def _tasks(examples: list[Example]) -> np.ndarray:
    return np.array([each.task_id for each in examples for _ in each.row.marks])
