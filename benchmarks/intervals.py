"""How often the report's 95% intervals cover the truth, and how often a router that ignores its input wins.

python benchmarks/intervals.py [REPEATS]
"""

import sys
from collections.abc import Callable

import numpy as np

from effort_router.eval import statistics
from effort_router.eval.statistics import COST, SUCCESS, Estimate, bootstrap

POINTS = 7
POPULATION = 200_000
RESAMPLES = 400
FIXED, CURVE, DEAREST, DEPLOYED = slice(0, 3), slice(3, None), 2, -2  # the deployed point is near the baseline

FIGURES: dict[str, Callable[[np.ndarray], float]] = {
    "lift": lambda means: statistics.lift(means[FIXED], means[CURVE]),
    "APGR": lambda means: statistics.apgr(means[FIXED], means[CURVE]),
    # Against a baseline halfway from medium to high, where the true saving is above zero.
    "saving at equal success": lambda means: statistics.saving_at_equal_success(means[1:3].mean(0), means[CURVE]),
}
AGAINST_BASELINE = ["saving", "success change"]


def population(informed: bool, rng: np.random.Generator, tasks: int = POPULATION) -> np.ndarray:
    """[tasks, 3 levels + a router's points, columns], with about ChemIQ's success rates and heavy-tailed costs."""
    difficulty = rng.normal(size=(tasks, 1))
    success = difficulty + 0.7 * rng.normal(size=(tasks, 3)) < [-0.7, -0.1, 0.4]
    cost = np.exp(0.4 * difficulty + 0.6 * rng.normal(size=(tasks, 3))) * [1, 4, 12]
    fixed = np.concatenate([np.stack([cost, success, cost], axis=-1), np.tile(np.eye(3), (tasks, 1, 1))], axis=-1)
    doubt = informed * difficulty + 0.7 * rng.normal(size=(tasks, 1))  # hopeless tasks get the least effort
    picks = np.digitize(np.linspace(-3, 3, POINTS) - doubt, [-0.5, 0.5])
    return np.concatenate([fixed, fixed[np.arange(tasks)[:, None], picks]], axis=1)


def sample(everyone: np.ndarray, prompts: int, rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """One prompt in five is there three times."""
    drawn = rng.integers(len(everyone), size=prompts).repeat(rng.choice([1, 3], prompts, p=[0.8, 0.2]))
    return everyone[drawn], list(map(str, drawn))


def coverage(everyone: np.ndarray, figure: str, prompts: int, repeats: int, resamples: int = RESAMPLES) -> float:
    """Among the samples for which the report would give an interval."""
    rng = np.random.default_rng(prompts)

    def estimate(table: np.ndarray, clusters: list[str]) -> Estimate:
        if figure in FIGURES:
            return bootstrap(FIGURES[figure], table, clusters, resamples, 0)
        both = statistics.against_baseline(table[:, [DEPLOYED, DEAREST]], clusters, resamples, 0)
        return both[AGAINST_BASELINE.index(figure)]

    truth = estimate(everyone.mean(0, keepdims=True), ["everyone"]).value
    estimates = [estimate(*sample(everyone, prompts, rng)) for _ in range(repeats)]
    return float(np.mean([each.low <= truth <= each.high for each in estimates if not np.isnan(each.low)]))


def false_wins(blind: np.ndarray, prompts: int, repeats: int, resamples: int = RESAMPLES) -> float:
    """How often either interval by which the verdict calls a router better than chance is above zero."""
    rng = np.random.default_rng(prompts)

    def above_mix(means: np.ndarray) -> float:
        return means[DEPLOYED - 2, SUCCESS] - statistics.mix_success(means[FIXED], means[DEPLOYED - 2, COST])

    def wins(table: np.ndarray, clusters: list[str]) -> bool:
        return any(bootstrap(each, table, clusters, resamples, 0).low > 0 for each in (FIGURES["lift"], above_mix))

    return float(np.mean([wins(*sample(blind, prompts, rng)) for _ in range(repeats)]))


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    informed, blind = (population(each, np.random.default_rng(0)) for each in (True, False))
    sizes = (30, 200, 1000)
    print(f"{'Test tasks':<28}", *(f"{size:>7}" for size in sizes))
    for name in (*FIGURES, *AGAINST_BASELINE):
        print(f"{name:<28}", *(f"{coverage(informed, name, size, repeats):>7.1%}" for size in sizes), flush=True)
    print(f"{'a blind router wins':<28}", *(f"{false_wins(blind, size, repeats):>7.1%}" for size in sizes))
