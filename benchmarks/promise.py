"""How often `safe` loses more than the tolerance, on simulated tasks whose true chances are known.

Each run draws tasks, fits the warm start's read-out with its cross-fit, and chooses the points as evaluation does.
The fit on all tasks, which is what would be saved, is then judged on a large population. No network is run: a step's
features are its difficulty with noise, or for a blind router noise alone.

A `choosing` router may also read a cue of how the cheapest level did, as a draft gives. The same tasks choose whether
it does, which is one more chance to pass by luck. The cue is so weak that it is chosen only in some runs.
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
from effort_router.routers.learned.ridge import Linear, Ridge, as_log_odds
from effort_router.routers.learned.targets import TARGETS
from effort_router.training.gains import is_clear_gain

TOLERANCE = 0.01
FEATURES, POPULATION = 24, 40_000
CUE = 35  # over the root of the number of steps, in standard deviations of its noise
USD = np.array([1.0, 3.0, 10.0])
SHAPES = {"one step": (1, 1, [0.8, 2.0, 2.3]), "five steps": (5, 3, [2.2, 3.2, 3.4])}  # steps, samples, abilities


@dataclass(frozen=True)
class Tasks:
    features: np.ndarray  # [tasks × steps, features]
    rates: np.ndarray  # [tasks, steps, levels], as sampled

    @staticmethod
    def drawn(rng: np.random.Generator, count: int, shape: str, blind: bool, exact: bool = False) -> "Tasks":
        """`exact` gives the chances themselves, but for the cheapest level, whose outcome a cue may show."""
        steps, samples, abilities = SHAPES[shape]
        difficulty = 0.6 * rng.normal(size=(count, 1)) + 0.8 * rng.normal(size=(count, steps))
        features = rng.normal(size=(count * steps, FEATURES))
        features[:, :4] += 0 if blind else difficulty.reshape(-1, 1)
        chances = expit(2.5 * (np.array(abilities) - difficulty[..., None]))
        rates = rng.binomial(samples, chances) / samples
        if exact:
            rates[..., 1:] = chances[..., 1:]
        return Tasks(features, rates)

    def with_cue(self, rng: np.random.Generator, strength: float) -> "Tasks":
        cue = rng.normal(strength * self.rates[..., 0].reshape(-1, 1))
        return Tasks(np.hstack([self.features, cue]), self.rates)

    def fit(self) -> Linear:
        count, steps, levels = self.rates.shape
        rates, folds = self.rates.reshape(-1, levels), np.arange(count).repeat(steps) % FOLDS
        return as_log_odds(Ridge(self.features, folds, FOLDS).fit(rates), rates, folds)

    def trials(self, choices: list[np.ndarray]) -> Trials:
        """Each policy chooses a level for every step. A task's loss is that of `Outcomes.losses`."""
        chosen = np.stack([each.reshape(self.rates.shape[:2]) for each in choices], axis=2)
        missed = self.rates[..., -1:] - np.take_along_axis(self.rates, chosen, axis=2)
        return Trials(USD[chosen].sum(1), missed.sum(1).clip(-1, 1))


def run(tasks: Tasks, population: Tasks, cued: tuple[Tasks, Tasks] | None) -> tuple[float, float, bool]:
    """The true loss and saving of the saved router at `safe`, and whether it reads the cue."""
    _, steps, levels = tasks.rates.shape
    rates, fit = tasks.rates.reshape(-1, levels), tasks.fit()
    objective = Objective(max(np.ptp(rates.mean(0)), 0.01) / np.ptp(USD), 1, USD.tolist(), steps, "")

    def worth(log_odds: np.ndarray, weight: float) -> np.ndarray:
        outputs = np.pad(log_odds, [(0, 0), (0, levels + 1)])  # every step costs its level's mean
        return TARGETS["utility"].worth(outputs, objective, weight, np)

    def earned(fit: Linear) -> np.ndarray:
        trials = tasks.trials([worth(fit.held_out, objective.cost_weight).argmax(1)])
        return -(trials.losses + objective.cost_weight * trials.usd)[:, 0]

    reads_cue = bool(cued) and is_clear_gain(earned(with_cue := cued[0].fit()) - earned(fit))
    if reads_cue:
        fit, population = with_cue, cued[1]

    sample = fit.held_out[:500]
    weights = even_cost_weights(partial(worth, sample), np.tile(USD, (len(sample), 1)), objective.cost_weight)
    fixed = tasks.trials([np.full(len(rates), level) for level in range(levels)])
    routed = tasks.trials([worth(fit.held_out, weight).argmax(1) for weight in weights])
    safe = three_points(fixed, routed, levels - 1, TOLERANCE).points["safe"]

    chosen = np.full(len(population.features), safe.index)
    if safe.is_routed:
        chosen = worth(population.features @ fit.weights[-1].T + fit.offsets[-1], weights[safe.index]).argmax(1)
    truth = population.trials([chosen])
    return float(truth.losses.mean()), float(1 - truth.usd.mean() / (steps * USD[-1])), reads_cue


def broken_promises(shape: str, router: str, count: int, runs: int) -> tuple[float, float, float]:
    """The share of runs that lose more than the tolerance, the mean saving, and the share that read the cue."""
    rng, strength = np.random.default_rng(0), CUE / (count * SHAPES[shape][0]) ** 0.5
    population = Tasks.drawn(rng, POPULATION, shape, router == "blind", exact=True)
    cued_population, results = population.with_cue(rng, strength), []
    for _ in range(runs):
        tasks = Tasks.drawn(rng, count, shape, router == "blind")
        cued = (tasks.with_cue(rng, strength), cued_population) if router == "choosing" else None
        results.append(run(tasks, population, cued))
    losses, savings, read_cue = np.array(results).T
    return float((losses > TOLERANCE).mean()), float(savings.mean()), float(read_cue.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    for shape, router, count in product(SHAPES, ("informed", "blind", "choosing"), (200, 1000, 5000)):
        broken, saving, cued = broken_promises(shape, router, count, runs)
        figures = f"broken in {broken:.1%} of runs; saves {saving:.0%}; reads the cue in {cued:.0%}"
        print(f"{shape}, {router}, {count:,} tasks: {figures}", flush=True)
