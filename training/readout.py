"""The warm start's read-out: ridge regression from the frozen model's hidden states to the targets.

It is fitted on everything, and again without each fold. Those fits choose the penalty, turn rates into log-odds, give
the target of `more`, and stand in for the router when its operating points are tested.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from effort_router.data_pipeline.sft_rows import Example
from effort_router.routers.learned.cross_fit import FOLDS
from effort_router.routers.learned.ridge import LOGISTIC_C, SMALLEST_RATE, Line, Linear, Ridge, as_log_mean, as_log_odds
from effort_router.routers.learned.routing import Routing


def label_readout(features: np.ndarray, examples: list[Example], folds: np.ndarray) -> Linear:
    labels = np.concatenate([each.targets for each in examples]).astype(float)
    fit = Ridge(features, folds, FOLDS).fit(labels)
    return fit.then_fitted(lambda marks: _label_line(fit.held_out[marks], labels[marks]), folds)


def _label_line(predicted: np.ndarray, labels: np.ndarray) -> Line:
    seen, shares = np.flatnonzero(labels.any(0)), labels.sum(0) / max(len(labels), 1)
    slopes, offsets = np.zeros((labels.shape[1],) * 2), np.log(np.maximum(shares, SMALLEST_RATE))
    if len(seen) > 1:
        model = LogisticRegression(C=LOGISTIC_C, max_iter=1000).fit(predicted, labels.argmax(1))
        rows = seen[-len(model.coef_) :]  # of two classes, only the second has a row
        offsets[seen] = 0
        slopes[rows], offsets[rows] = model.coef_, model.intercept_
    return slopes, offsets


def success_and_cost(features: np.ndarray, targets: np.ndarray, folds: np.ndarray, levels: int) -> list[Linear]:
    rates, logs = targets[:, :levels], targets[:, levels : 2 * levels]
    ridge = Ridge(features, folds, FOLDS)
    return [as_log_odds(ridge.fit(rates), rates, folds), as_log_mean(ridge.fit(logs), logs)]


def utility_readout(
    features: np.ndarray, examples: list[Example], folds: np.ndarray, routing: Routing
) -> tuple[Linear, np.ndarray]:
    """The read-out, and at each mark what reading on gains; NaN where there is no more to read."""
    levels = len(routing.levels)
    targets = np.concatenate([each.targets for each in examples]).astype(float)
    fits = success_and_cost(features, targets, folds, levels)
    outputs = np.hstack([*(fit.held_out for fit in fits), np.zeros((len(folds), 1))])

    utilities = np.concatenate([each.utilities for each in examples])
    chosen = routing.predicts.worth(outputs, routing.objective, routing.objective.cost_weight, np).argmax(1)
    earned = utilities[np.arange(len(folds)), chosen]
    longer = np.flatnonzero([mark.reads_on for each in examples for mark in each.row.marks])
    glances, gains = longer - 1, np.full(len(folds), np.nan)
    gains[glances] = earned[longer] - earned[glances]
    if len(longer):
        fits.append(Ridge(features[glances], folds[glances], FOLDS).fit(gains[glances, None]))
        outputs[glances, -1:] = fits[-1].held_out
    else:
        fits.append(Linear(np.zeros((FOLDS + 1, 1, features.shape[1])), np.zeros((FOLDS + 1, 1)), outputs[:, -1:]))
    return side_by_side(fits, outputs), gains


def side_by_side(fits: list[Linear], held_out: np.ndarray) -> Linear:
    return Linear(np.hstack([fit.weights for fit in fits]), np.hstack([fit.offsets for fit in fits]), held_out)
