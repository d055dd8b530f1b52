"""A log's requests, added up by conversation. The conversation is what was assigned to an arm, so it is the unit."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from effort_router.eval.abtest.logs import NO_NAME, Log

ARMS = ("routed", "control")
NO_LEVEL = "the caller's own"  # which is none of the router's, or is not stated

# `setting`, `share` and `arm` are those that it began under. What is unknown is NaN.
CONVERSATION = np.dtype(
    [(whole, "i4") for whole in ("number", "name", "setting", "requests", "period")]
    + [(real, "f8") for real in ("start", "last", "share", "usd", "router_usd", "seconds", "success")]
    + [("arm", "U8"), ("crossed", "?")]
)


@dataclass(frozen=True)
class Tally:
    """Counts of requests."""

    levels: Counter[str]  # that they were sent at
    decided: Counter[str]
    fallbacks: Counter[str]


@dataclass(frozen=True)
class Traffic:
    log: Log
    conversations: np.ndarray  # of CONVERSATION, in the order that they began
    owners: np.ndarray  # each placed request's conversation, by its `number`
    treated: np.ndarray  # and its place in `log.treatments`

    def tally(self, conversations: np.ndarray) -> Tally:
        counts = np.bincount(self.treated[np.isin(self.owners, conversations["number"])]).tolist()
        tally = Tally(Counter(), Counter(), Counter())
        for (level, decided, fallback), count in zip(self.log.treatments, counts, strict=False):
            if count:
                tally.levels[level or NO_LEVEL] += count
                tally.decided.update({decided: count} if decided else {})
                tally.fallbacks.update({fallback: count} if fallback else {})
        return tally


def gather(log: Log, given: np.ndarray) -> Traffic:
    """`given` has an outcome or NaN for each name, and replaces the log's own. A sum with an unknown is unknown."""
    placed = np.flatnonzero(log.requests["name"] != NO_NAME)
    order = np.lexsort([log.requests[key][placed] for key in ("step", "time", "name")])
    requests = log.requests[placed[order]]
    begins = _begins(log, requests)
    firsts, owners = np.flatnonzero(begins), np.cumsum(begins) - 1

    rows = np.zeros(len(firsts), CONVERSATION)
    rows["number"] = np.arange(len(rows))
    rows["name"], rows["setting"], rows["start"] = (requests[key][firsts] for key in ("name", "setting", "time"))
    rows["requests"] = np.bincount(owners)
    rows["last"] = requests["time"][firsts + rows["requests"] - 1]
    rows["router_usd"] = np.bincount(owners, requests["router_usd"])
    rows["usd"] = np.bincount(owners, requests["usd"]) + rows["router_usd"]
    rows["seconds"] = np.bincount(owners, requests["seconds"])
    rows["share"] = np.array([setting.share for setting in log.settings], float)[rows["setting"]]
    arms = np.array([setting.arm for setting in log.settings], str)
    rows["arm"] = arms[rows["setting"]]
    is_routed = (arms == "routed")[requests["setting"]]
    routed_requests = np.bincount(owners, is_routed)
    rows["crossed"] = (routed_requests > 0) & (routed_requests < rows["requests"])
    rows["success"] = _successes(log, rows, given)
    return Traffic(log, rows[np.argsort(rows["start"], kind="stable")], owners, requests["treatment"].copy())


def _begins(log: Log, requests: np.ndarray) -> np.ndarray:
    """Which requests, in the order of name and time, open a conversation.

    A name that starts over under another router or share is a new conversation, as when the same tasks are run again.
    """
    phases = [(each.router, each.share, each.arm in ARMS or each.arm) for each in log.settings]
    phase = np.array([phases.index(each) for each in phases], int)[requests["setting"]]
    is_new_name = np.diff(requests["name"], prepend=NO_NAME) != 0
    starts_over = (requests["step"] == 0) & (np.diff(phase, prepend=-1) != 0)
    return is_new_name | starts_over


def _successes(log: Log, rows: np.ndarray, given: np.ndarray) -> np.ndarray:
    """An outcome is that of the last conversation that had begun under its name. `rows` are in the order of name."""
    successes, starts = np.full(len(rows), np.nan), rows["start"]
    posted = log.outcomes[np.argsort(log.outcomes["time"], kind="stable")]
    firsts = np.searchsorted(rows["name"], posted["name"], "left")
    ends = np.searchsorted(rows["name"], posted["name"], "right")
    for first, end, time, success in zip(firsts, ends, posted["time"], posted["success"], strict=True):
        if first < end:
            later = np.searchsorted(starts[first + 1 : end], time, "right") if end - first > 1 else 0
            successes[first + later] = success
    is_last_of_name, replacements = np.diff(rows["name"], append=NO_NAME) != 0, given[rows["name"]]
    return np.where(is_last_of_name & ~np.isnan(replacements), replacements, successes)
