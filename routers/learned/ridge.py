"""Ridge regressions with their held-out predictions, and the calibration of those into the router's outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

PENALTIES = np.geomspace(1e0, 1e6, 25)
LOGISTIC_C = 10.0  # light, but enough to keep a few hundred tasks from fitting the noise between levels
SMALLEST_RATE = 1e-3

Line = tuple[np.ndarray, np.ndarray]  # slopes and offsets


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # [fits, outputs, features]: without each fold, and last on everything
    offsets: np.ndarray  # [fits, outputs]
    held_out: np.ndarray  # [marks, outputs]: each mark's outputs from the fit without its fold

    def then(self, slopes: np.ndarray, offsets: np.ndarray) -> "Linear":
        """Followed by another linear map, whose `slopes` are [new outputs, outputs]."""
        return Linear(slopes @ self.weights, self.offsets @ slopes.T + offsets, self.held_out @ slopes.T + offsets)

    def then_fitted(self, line_for: Callable[[np.ndarray], Line], folds: np.ndarray) -> "Linear":
        """Followed by a map that `line_for` fits to the held-out outputs of the marks that it is given.

        Each fold gets a map that was fitted without it. Even a few slopes can learn which tasks a level happened to
        lose, and a point would then pass its test by that. As in `Ridge`, all the maps agree at the mean.
        """
        lines = [line_for(folds != fold) for fold in range(len(self.weights))]  # the last leaves nothing out
        slopes, mean = np.array([each for each, _ in lines]), self.held_out.mean(0)
        offsets = lines[-1][1] + (slopes[-1] - slopes) @ mean
        return Linear(
            slopes @ self.weights,
            np.einsum("fno,fo->fn", slopes, self.offsets) + offsets,
            np.einsum("mno,mo->mn", slopes[folds], self.held_out) + offsets[folds],
        )


class Ridge:
    """Ridge regressions on one set of features, each with the penalty that does best on held-out folds.

    All fits pass through the overall means. Were each to keep its own, a router that knows nothing would send whole
    folds to different levels, and the fit on everything would route like none of them.
    """

    def __init__(self, features: np.ndarray, folds: np.ndarray, count: int) -> None:
        self._mean = features.mean(0)
        self._spread = features.std(0) + 1e-3 * features.std(0).mean() + 1e-12
        self._x = (features - self._mean) / self._spread
        self._held = [folds == fold for fold in range(count + 1)]  # the last holds nothing out
        gram = self._x.T @ self._x
        self._bases = [np.linalg.eigh(self._gram_without(gram, held)) for held in self._held]

    def _gram_without(self, gram: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Of the other marks, about their own mean."""
        left_out = self._x[held]
        total = left_out.sum(0)  # less that of the others, since all add up to zero
        return gram - left_out.T @ left_out - np.outer(total, total) / max((~held).sum(), 1)

    def fit(self, targets: np.ndarray) -> Linear:
        x, mean = self._x, targets.mean(0)
        solutions, held_out = [], np.empty((len(PENALTIES), *targets.shape))
        for held, (values, vectors) in zip(self._held, self._bases, strict=True):
            kept_mean = targets[~held].mean(0) if not held.all() else mean
            moments = vectors.T @ (x.T @ ((targets - kept_mean) * ~held[:, None]))
            solutions.append(vectors @ (moments / (values[:, None] + PENALTIES[:, None, None])))
            held_out[:, held] = x[held] @ solutions[-1] + mean
        best = ((held_out - targets) ** 2).sum((1, 2)).argmin()
        weights = np.array([solution[best].T / self._spread for solution in solutions])
        return Linear(weights, mean - weights @ self._mean, held_out[best])


def log_odds(rates: np.ndarray) -> np.ndarray:
    return logit(np.clip(rates, SMALLEST_RATE, 1 - SMALLEST_RATE))


def as_log_odds(fit: Linear, rates: np.ndarray, folds: np.ndarray) -> Linear:
    return fit.then_fitted(lambda marks: log_odds_line(fit.held_out[marks], rates[marks]), folds)


def log_odds_line(predicted: np.ndarray, rates: np.ndarray) -> Line:
    """From predicted rates to log-odds, by a logistic regression for each level on every level's prediction.

    Most of what can be predicted is a difficulty that the levels share. Seeing every level's prediction keeps that,
    and drops the noise in their differences, which is what routing turns on.
    """
    from sklearn.linear_model import LogisticRegression

    levels = rates.shape[1]
    slopes, offsets = np.zeros((levels, levels)), log_odds(rates.mean(0) if len(rates) else np.full(levels, 0.5))
    twice, outcomes = np.vstack([predicted] * 2), np.repeat([1, 0], len(rates))
    for level, rate in enumerate(rates.T):
        if len(set(rate)) > 1:
            line = LogisticRegression(C=LOGISTIC_C).fit(twice, outcomes, sample_weight=np.append(rate, 1 - rate))
            # Held-out predictions that know nothing can run against their targets, which must not turn the fit round.
            if line.coef_.sum() > 0:
                slopes[level], offsets[level] = line.coef_[0], line.intercept_[0]
    return slopes, offsets


def as_log_mean(fit: Linear, logs: np.ndarray) -> Linear:
    """The mean of a cost's log falls short of the log of its mean. This makes up the difference."""
    gap = np.log(np.exp(logs).mean(0) / np.exp(fit.held_out).mean(0))
    return fit.then(np.eye(len(gap)), gap)
