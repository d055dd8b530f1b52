"""The comparison of the arms, the rule that decides, and how much more traffic the rule needs."""

from dataclasses import dataclass

import numpy as np

from effort_router.eval.abtest.sequences import NOTHING, Bounds, Figures, Sample, rate_difference, relative_change

Pair = tuple[Sample, Sample]  # routed and control

HORIZONS = np.geomspace(10, 10_000_000, 600)  # conversations to come


@dataclass(frozen=True)
class Comparison:
    successes: Pair
    confirmations: Pair  # successes, where a missing outcome counts as a failure
    costs: Pair

    @staticmethod
    def of(rows: np.ndarray) -> "Comparison":
        return Comparison(*(samples(rows, values) for values in (rows["success"], rows["success"] == 1, rows["usd"])))

    @property
    def success(self) -> Bounds:
        return rate_difference(*self.successes)

    @property
    def confirmed(self) -> Bounds:
        return rate_difference(*self.confirmations)

    @property
    def cost(self) -> Bounds:
        return relative_change(*self.costs)


def samples(rows: np.ndarray, values: np.ndarray) -> Pair:
    """Each arm's known values, weighted so that both arms have the same mix of periods.

    Otherwise a raised share would make the routed arm the later one, and a change in the traffic would pass for the
    router's doing. A period's weight is the precision of its own comparison (Cochran, Mantel and Haenszel).
    """
    is_known, is_routed, periods = ~np.isnan(values), rows["arm"] == "routed", rows["period"]
    members = [is_known & is_routed, is_known & ~is_routed]
    in_routed, in_control = counts = [np.bincount(periods, member) for member in members]
    precision = in_routed * in_control / np.maximum(in_routed + in_control, 1)
    routed, control = (
        weighted(values[member], (precision / np.maximum(count, 1))[periods[member]])
        for member, count in zip(members, counts, strict=True)
    )
    return routed, control


def weighted(values: np.ndarray, weights: np.ndarray) -> Sample:
    """Its count is that of equal weights with the same precision."""
    if not weights.any():
        return NOTHING
    mean = np.average(values, weights=weights)
    return Sample(mean, np.average((values - mean) ** 2, weights=weights), weights.sum() ** 2 / (weights**2).sum())


def decide(comparison: Comparison, tolerance: float) -> Figures:
    """`adopt`, `continue` or `stop`. A bound that is unknown proves nothing.

    Failures are the outcomes that most often go unreported. So to be adopted, a router must also be within the
    tolerance if every missing outcome is one.
    """
    success, cost = comparison.success, comparison.cost
    loses_too_much = success.high < -tolerance
    dearer_for_nothing = (cost.low > 0) & np.logical_not(success.low > 0)
    pays = (success.low > -tolerance) & (comparison.confirmed.low > -tolerance) & (cost.high < 0)
    return np.select([loses_too_much | dearer_for_nothing, pays], ["stop", "adopt"], "continue")


def conversations_needed(
    comparison: Comparison, seen: int, share: float, tolerance: float, difference: float
) -> int | None:
    """How many more at `share` bring a decision, if success differs by `difference` and the costs stay as they are."""

    def grown(pair: Pair) -> Pair:
        routed, control = pair
        usable = HORIZONS * (routed.count + control.count) / seen
        return (
            routed._replace(count=routed.count + usable * share),
            control._replace(count=control.count + usable * (1 - share)),
        )

    def differing(pair: Pair, by: float) -> Pair:
        routed, control = grown(pair)
        return routed._replace(mean=np.clip(control.mean + by, 0, 1)), control

    reported = comparison.successes[1].count / comparison.confirmations[1].count
    future = Comparison(
        differing(comparison.successes, difference),
        differing(comparison.confirmations, difference * reported),
        grown(comparison.costs),
    )
    is_decided = decide(future, tolerance) != "continue"
    return int(float(f"{HORIZONS[is_decided.argmax()]:.2g}")) if is_decided.any() else None
