"""Which conversations are compared.

Each rule looks at how and when a conversation began. Leaving one out for what became of it would bias the comparison.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from effort_router.eval.abtest.conversations import ARMS, Traffic
from effort_router.eval.abtest.logs import Setting

IN_USE = 100  # a router that began none of this many latest conversations has been taken out
LONG = 0.99  # the quantile of a conversation's length that is waited for
SHARE_CHANGE = 4.5  # standard errors


@dataclass(frozen=True)
class Trial:
    router: str | None
    conversations: np.ndarray  # in the order that they began, and numbered by `period`
    is_split: bool  # the proxy assigned them to two arms
    left_out: dict[str, int]
    is_too_short: bool  # to tell which conversations are under way


def select_trial(traffic: Traffic) -> Trial:
    """The newest router's split traffic, or if it has none, all of its traffic."""
    rows = traffic.conversations
    has_router = rows["arm"] != "recorded"
    router, is_newest = _newest_router(rows["setting"], has_router, traffic.log.settings)
    in_split = is_newest & np.isin(rows["arm"], ARMS) & (rows["share"] != 1)
    is_split = bool((in_split & ((rows["arm"] == "control") | (rows["share"] > 0))).any())
    chosen = rows[in_split if is_split else is_newest]

    settled = _settled(chosen, end=rows["last"].max()) if len(chosen) else 0
    is_too_short = settled < len(chosen) / 2
    kept = chosen if is_too_short else chosen[:settled]
    if is_split:
        _number_periods(kept, traffic.log.names)
    of_others = int((has_router & ~is_newest).sum())
    left_out = {
        "other_routers": of_others,
        "not_split": len(rows) - of_others - len(chosen),
        "under_way": len(chosen) - len(kept),
    }
    return Trial(router, kept, is_split, left_out, is_too_short)


def _newest_router(
    began_under: np.ndarray, has_router: np.ndarray, settings: list[Setting]
) -> tuple[str | None, np.ndarray]:
    """Of the routers still in use, the one that came last, and which conversations are its. With no router, all are."""
    if not has_router.any():
        return None, ~has_router
    routers = [setting.router for setting in settings]
    codes = np.array([routers.index(router) for router in routers])[began_under]
    served = codes[has_router]
    newest = max(np.unique(served[-IN_USE:]), key=lambda code: int(np.argmax(served == code)))
    return routers[newest], has_router & (codes == newest)


def _settled(rows: np.ndarray, end: float) -> int:
    """How many conversations began before the first that may be under way.

    The later ones are left out even if they have ended, since those are the short ones.
    """
    lengths = rows["last"] - rows["start"]
    longest = max(np.quantile(lengths[rows["arm"] == arm], LONG) for arm in np.unique(rows["arm"]))
    may_go_on = (end - rows["start"] < longest) & np.isnan(rows["success"])
    return int(np.argmax(may_go_on)) if may_go_on.any() else len(rows)


def _number_periods(rows: np.ndarray, names: list[str]) -> None:
    """A period has one share. Where the log does not state it, it is told from the arms and the names."""
    shares, rows["period"] = np.unique(rows["share"], return_inverse=True)
    unstated = np.flatnonzero(np.isnan(rows["share"]))
    edges = [0, *_share_changes(rows["arm"][unstated] == "routed"), len(unstated)]
    for period, (start, end) in enumerate(pairwise(edges), start=len(shares)):
        inside = unstated[start:end]
        rows["period"][inside] = period
        rows["share"][inside] = _share_by_names(rows[inside], names)


def _share_changes(is_routed: np.ndarray) -> list[int]:
    """The places where the share of routed conversations changes, found by binary segmentation."""
    count = len(is_routed)
    if is_routed.all() or not is_routed.any():
        return []
    share, before = is_routed.mean(), np.arange(1, count)
    excess = np.cumsum(is_routed - share)[:-1]
    scores = np.abs(excess) / np.sqrt(share * (1 - share) * before * (count - before) / count + 1)
    if scores.max() < SHARE_CHANGE:
        return []
    cut = int(scores.argmax()) + 1
    return [*_share_changes(is_routed[:cut]), cut, *(cut + later for later in _share_changes(is_routed[cut:]))]


def _share_by_names(rows: np.ndarray, names: list[str]) -> float:
    """The proxy routes the names that are below the share, read as hexadecimal fractions. NaN if no share fits."""
    try:
        fractions = np.array([int(names[name], 16) / 16 ** len(names[name]) for name in rows["name"]])
    except ValueError:
        return np.nan
    is_routed = rows["arm"] == "routed"
    if is_routed.all() or not is_routed.any():
        return np.nan
    highest_routed, lowest_control = fractions[is_routed].max(), fractions[~is_routed].min()
    return np.clip(is_routed.mean(), highest_routed, lowest_control) if highest_routed < lowest_control else np.nan
