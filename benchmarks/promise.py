"""How often `safe` loses more than the tolerance, on simulated tasks whose true chances are known.

Each run draws tasks, fits the warm start's read-out with its cross-fit, and chooses the points as evaluation does.
The fit on all tasks, which is what would be saved, is then judged on a large population. No network is run: a step's
features are its difficulty with noise, or for a blind router noise alone.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.special import expit

from effort_router.core.records import Objective
from effort_router.eval.operating_point import Trials, three_points
from effort_router.routers.learned.calibration import even_cost_weights
from effort_router.routers.learned.cross_fit import FOLDS
from effort_router.routers.learned.ridge import Ridge, as_log_odds
from effort_router.routers.learned.targets import TARGETS

TOLERANCE = 0.01
FEATURES, POPULATION = 24, 40_000
USD = np.array([1.0, 3.0, 10.0])
SHAPES = {"one step": (1, 1, [0.8, 2.0, 2.3]), "five steps": (5, 3, [2.2, 3.2, 3.4])}  # steps, samples, abilities


@dataclass(frozen=True)
class Tasks:
    features: np.ndarray  # [tasks × steps, features]
    rates: np.ndarray  # [tasks, steps, levels], as sampled

    @staticmethod
    def drawn(rng: np.random.Generator, count: int, shape: str, blind: bool) -> "Tasks":
        steps, samples, abilities = SHAPES[shape]
        difficulty = 0.6 * rng.normal(size=(count, 1)) + 0.8 * rng.normal(size=(count, steps))
        features = rng.normal(size=(count * steps, FEATURES))
        features[:, :4] += 0 if blind else difficulty.reshape(-1, 1)
        chances = expit(2.5 * (np.array(abilities) - difficulty[..., None]))
        return Tasks(features, rng.binomial(samples, chances) / samples)

    def trials(self, choices: list[np.ndarray]) -> Trials:
        """Each policy chooses a level for every step. A task's loss is that of `Outcomes.losses`."""
        chosen = np.stack([each.reshape(self.rates.shape[:2]) for each in choices], axis=2)
        missed = self.rates[..., -1:] - np.take_along_axis(self.rates, chosen, axis=2)
        return Trials(USD[chosen].sum(1), missed.sum(1).clip(-1, 1))


def run(tasks: Tasks, population: Tasks) -> tuple[float, float]:
    """The true loss and saving of the saved router at `safe`."""
    count, steps, levels = tasks.rates.shape
    rates = tasks.rates.reshape(-1, levels)
    fit = as_log_odds(Ridge(tasks.features, np.arange(count).repeat(steps) % FOLDS, FOLDS).fit(rates), rates)
    objective = Objective(max(np.ptp(rates.mean(0)), 0.01) / np.ptp(USD), 1, USD.tolist(), steps, "")

    def worth(log_odds: np.ndarray, weight: float) -> np.ndarray:
        outputs = np.pad(log_odds, [(0, 0), (0, levels + 1)])  # every step costs its level's mean
        return TARGETS["utility"].worth(outputs, objective, weight, np)

    sample = fit.held_out[:500]
    weights = even_cost_weights(partial(worth, sample), np.tile(USD, (len(sample), 1)), objective.cost_weight)
    fixed = tasks.trials([np.full(len(rates), level) for level in range(levels)])
    routed = tasks.trials([worth(fit.held_out, weight).argmax(1) for weight in weights])
    safe = three_points(fixed, routed, levels - 1, TOLERANCE).points["safe"]

    chosen = np.full(len(population.features), safe.index)
    if safe.is_routed:
        chosen = worth(population.features @ fit.weights[-1].T + fit.offsets[-1], weights[safe.index]).argmax(1)
    truth = population.trials([chosen])
    return float(truth.losses.mean()), float(1 - truth.usd.mean() / (steps * USD[-1]))


def broken_promises(shape: str, blind: bool, count: int, runs: int) -> tuple[float, float]:
    """The share of runs that lose more than the tolerance, and the mean saving."""
    rng = np.random.default_rng(0)
    population = Tasks.drawn(rng, POPULATION, shape, blind)
    losses, savings = np.array([run(Tasks.drawn(rng, count, shape, blind), population) for _ in range(runs)]).T
    return float((losses > TOLERANCE).mean()), float(savings.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for shape, blind, count in product(SHAPES, (False, True), (200, 1000, 5000)):
        broken, saving = broken_promises(shape, blind, count, runs)
        router = "blind" if blind else "informed"
        print(f"{shape}, {router}, {count:,} tasks: broken in {broken:.1%} of runs; saves {saving:.0%}", flush=True)
