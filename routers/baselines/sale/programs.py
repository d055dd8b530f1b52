"""Fitting SALE's value weights w, by two mixed-integer programs.

Bid i on task t scores `costs[t, i] − values[t, i] · w`, and the lowest wins. The costs already carry w_c.
"""

from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import lil_array

from effort_router.core.config.evaluation import SaleConfig

MARGIN = 1e-3  # by which a bid must lead to count as the winner; a mean bid costs 1


def min_max_weights(costs: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The paper's program: minimise Q, the worst winning score, over 0 ≤ w ≤ `bounds`.

    The variables are w, a binary y per bid that marks its task's winner, each task's winning score z, and Q.
    """
    tasks, bidders, terms = values.shape
    y = terms + np.arange(tasks * bidders).reshape(tasks, bidders)
    z = y.max() + 1 + np.arange(tasks)
    q = z.max() + 1
    big = _widest_gap(costs, values, bounds)
    program = _Program(q + 1)
    for task in range(tasks):
        program.require(dict.fromkeys(y[task], 1), 1, 1)
        program.require({z[task]: 1, q: -1}, high=0)
        for bid in range(bidders):
            z_plus_value = {z[task]: 1, **dict(enumerate(values[task, bid]))}
            program.require(z_plus_value, high=costs[task, bid])  # z is at or below every score
            program.require(z_plus_value | {y[task, bid]: -big}, low=costs[task, bid] - big)  # and is the winner's
    return program.minimise({q: 1}, bounds, binary=y.ravel())


def least_regret_weights(
    costs: np.ndarray, values: np.ndarray, utilities: np.ndarray, bounds: np.ndarray, nodes: int | None = None
) -> np.ndarray:
    """Our program: the w whose winners had the most utility. It stops at the best found in `nodes` search nodes.

    A binary y per bid may be set only if that bid wins, and earns its utility above its task's worst.
    """
    tasks, bidders, terms = values.shape
    y = terms + np.arange(tasks * bidders).reshape(tasks, bidders)
    gains = utilities - utilities.min(1, keepdims=True)
    program = _Program(y.max() + 1)
    for task in range(tasks):
        program.require(dict.fromkeys(y[task], 1), high=1)
        for bid, rival in product(range(bidders), repeat=2):
            if bid != rival and gains[task, bid]:
                lead, needed = values[task, bid] - values[task, rival], costs[task, bid] - costs[task, rival] + MARGIN
                big = max(needed - np.minimum(lead, 0) @ bounds, 0)
                program.require(dict(enumerate(lead)) | {y[task, bid]: -big}, low=needed - big)
    return program.minimise(dict(zip(y.ravel(), -gains.ravel(), strict=True)), bounds, y.ravel(), nodes)


def fit_weights(config: SaleConfig, costs: np.ndarray, values: np.ndarray, utilities: np.ndarray) -> np.ndarray:
    """Left to itself the min-max program raises every weight to its bound. So the bounds, one for entropy and one
    for the jury, are those whose fit does best on tasks held out from it; ties go to the smaller."""
    held_out = np.arange(len(costs)) % config.hold_out_every == 0

    def fit(tasks: np.ndarray | slice, bounds: np.ndarray) -> np.ndarray:
        if config.fit == "min_max":
            return min_max_weights(costs[tasks], values[tasks], bounds)
        return least_regret_weights(costs[tasks], values[tasks], utilities[tasks], bounds, config.search_nodes)

    def held_out_utility(bounds: np.ndarray) -> float:
        winners = (costs - values @ fit(~held_out, bounds)).argmin(1)
        return float(utilities[np.arange(len(costs)), winners][held_out].mean())

    # The regret fit can leave a weight under its bound, so one bound for all of them is enough.
    sizes = sorted(config.bounds)
    pairs = product(sizes, sizes) if config.fit == "min_max" else zip(sizes, sizes, strict=True)
    candidates = [np.array([entropy * config.entropy, *[jury] * (values.shape[2] - 1)]) for entropy, jury in pairs]
    return fit(slice(None), max(candidates, key=held_out_utility))


def _widest_gap(costs: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> float:
    return float((np.ptp(costs, axis=1) + np.ptp(values, axis=1) @ bounds).max())


class _Program:
    """Linear constraints, each as {variable: coefficient}. The first variables are the weights."""

    def __init__(self, variables: int) -> None:
        self._variables = variables
        self._rows: list[tuple[dict[int, float], float, float]] = []

    def require(self, terms: dict[int, float], low: float = -np.inf, high: float = np.inf) -> None:
        self._rows.append((terms, low, high))

    def minimise(
        self, objective: dict[int, float], bounds: np.ndarray, binary: np.ndarray, nodes: int | None = None
    ) -> np.ndarray:
        rows, lows, highs = zip(*self._rows, strict=True)
        matrix = lil_array((len(rows), self._variables))
        for index, terms in enumerate(rows):
            matrix[index, list(terms)] = list(terms.values())
        costs, integrality = np.zeros((2, self._variables))
        costs[list(objective)], integrality[binary] = list(objective.values()), 1
        low, high = np.full(self._variables, -np.inf), np.full(self._variables, np.inf)
        low[: len(bounds)], high[: len(bounds)], low[binary], high[binary] = 0, bounds, 0, 1
        # A limit on nodes, unlike one on time, gives the same weights on every machine.
        result = milp(
            costs,
            integrality=integrality,
            bounds=Bounds(low, high),
            constraints=LinearConstraint(matrix, lows, highs),
            options={"node_limit": nodes, "mip_rel_gap": 0},
        )
        return result.x[: len(bounds)].clip(0, bounds)
