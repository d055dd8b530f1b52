"""A router with no network: ridge regression from words and lengths to the learned router's own targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from effort_router.core.episode import Decision
from effort_router.core.ledger import Price
from effort_router.core.messages import Message, action_positions, transcript
from effort_router.core.records import Objective, Step, Task, Trajectory
from effort_router.core.switching import switching_usd
from effort_router.routers.baselines.interface import Baseline, Curve, Ground
from effort_router.routers.baselines.simple import latest_turn
from effort_router.routers.baselines.writer import glance
from effort_router.routers.learned.calibration import even_cost_weights, spread
from effort_router.routers.learned.ridge import Linear, as_log_mean, log_odds_line
from effort_router.routers.learned.targets import TARGETS

CHARACTERS = 1500  # of the task, and as many of the latest messages
LENGTH_WEIGHT = 0.3  # of a length's standard deviation, against all the words
PENALTIES = (0.3, 1, 3, 10, 30, 100, 1000)
FOLDS = 5


def _words_and_length(messages: list[Message]) -> tuple[str, float, float]:
    text = glance(messages, CHARACTERS)
    return text, np.log1p(len(text)), np.log1p(len(transcript(latest_turn(messages))))


class _Model:
    def __init__(self, episodes: list[tuple[Trajectory, list[Step]]], ground: Ground) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        steps = [step for _, each in episodes for step in each]
        step_usd = np.mean([[each.usd for each in step.evidence.values()] for step in steps], axis=0).tolist()
        self.objective = Objective(ground.cost_weight, ground.step_weight, step_usd, len(steps) / len(episodes), "")
        seen = [_words_and_length(each.history(step.at)) for each, its in episodes for step in its]
        lengths = np.array([each[1:] for each in seen])
        self._mean, self._spread = lengths.mean(0), lengths.std(0) + 1e-6
        self._words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S")
        self._words.fit([each[0] for each in seen])

        features, tasks = self._features(seen), [step.task_id for step in steps]
        targets = np.array([TARGETS["utility"].wanted(step, self.objective) for step in steps])
        rates, logs = np.split(targets[:, :-1], 2, axis=1)
        success = _ridge(features, rates, tasks)
        self._fits = (
            success.then(*log_odds_line(success.held_out, rates)),
            as_log_mean(_ridge(features, logs, tasks), logs),
        )
        self.held_out = np.hstack([*(fit.held_out for fit in self._fits), np.zeros((len(steps), 1))])
        self.outputs = cache(self._outputs)

    def _features(self, seen: Sequence[tuple[str, float, float]]) -> Any:
        from scipy.sparse import hstack

        lengths = LENGTH_WEIGHT * (np.array([each[1:] for each in seen]) - self._mean) / self._spread
        return hstack([self._words.transform([each[0] for each in seen]), lengths / np.sqrt(2)], format="csr")

    def _outputs(self, seen: tuple[str, float, float]) -> np.ndarray:
        features = self._features([seen])
        parts = (fit.weights[-1][:, features.indices] @ features.data + fit.offsets[-1] for fit in self._fits)
        return np.concatenate([*parts, [0.0]])

    def worth(self, outputs: np.ndarray, cost_weight: Any) -> np.ndarray:
        return TARGETS["utility"].worth(outputs, self.objective, cost_weight, np)


def _ridge(features: Any, targets: np.ndarray, tasks: list[str]) -> Linear:
    """With the penalty that does best on held-out tasks."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold, cross_val_predict

    folds = GroupKFold(min(FOLDS, len(set(tasks))))
    held_out = {
        penalty: cross_val_predict(Ridge(penalty, tol=1e-2), features, targets, groups=tasks, cv=folds)
        for penalty in PENALTIES
    }
    best = min(held_out, key=lambda penalty: ((held_out[penalty] - targets) ** 2).sum())
    fit = Ridge(best).fit(features, targets)
    return Linear(fit.coef_[None], fit.intercept_[None], held_out[best])


@dataclass
class TfidfRouter:
    model: _Model
    prices: list[Price]
    levels: list[str]
    cost_weight: float
    _choices: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list)

    async def decide(self, messages: list[Message], cached: Sequence[float]) -> Decision:
        outputs = self.model.outputs(_words_and_length(messages))
        step, mean_steps = len(action_positions(messages)), self.model.objective.mean_steps
        switching = np.array(switching_usd(cached, self.prices, step, mean_steps))
        best = int(self._best(outputs, switching, self.cost_weight))
        self._choices.append((outputs, switching, best))
        return Decision(self.levels[best])

    def _best(self, outputs: np.ndarray, switching: np.ndarray, cost_weight: Any) -> np.ndarray:
        return (self.model.worth(outputs, cost_weight) - cost_weight * switching).argmax(-1)

    def alike_at(self, cost_weights: np.ndarray) -> np.ndarray:
        alike = np.ones(len(cost_weights), dtype=bool)
        for outputs, switching, best in self._choices:
            alike &= self._best(outputs, switching, cost_weights[:, None]) == best
        return alike


def enter(ground: Ground) -> Curve:
    """Test tasks meet a fit to all the others, as with the warm start. Validation tasks meet one without them."""
    models = {
        "validation": _Model(ground.labelled("train"), ground),
        "test": _Model(ground.labelled("train", "validation"), ground),
    }
    model = models["test"]
    usd = TARGETS["utility"].step_usd(model.held_out, model.objective, np)
    weights = even_cost_weights(partial(model.worth, model.held_out), usd, ground.cost_weight)

    def start(weight: float, task: Task, seed: int) -> TfidfRouter:
        return TfidfRouter(models[ground.split_of(task)], ground.suite.rules.prices, ground.levels, weight)

    return Curve(start, [weights[at] for at in spread(len(weights), ground.config.eval.points)])


TFIDF = Baseline("TF-IDF", enter, needs_labels=True)
