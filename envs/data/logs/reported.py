"""Outcomes that were reported apart from their conversations: to the proxy, or in a table."""

from collections import Counter
from pathlib import Path

from effort_router.core.errors import UserError
from effort_router.core.identity import logged_name
from effort_router.envs.data.logs.logged import Logged, Outcome
from effort_router.envs.data.outcomes import read_outcomes


def give_outcomes(found: list[Logged], posted: list[Outcome], table: Path | None) -> list[str]:
    """Sets the outcome of each line whose conversation has one, and says how many matched nothing.

    The latest that was posted counts, and a table's counts over that.
    """
    names = {name for each in found for name in _names(each)}
    outcomes = {each.conversation: each.success for each in sorted(posted, key=lambda each: each.time)}
    if table:
        outcomes |= _from_table(table, names)

    episodes = Counter(name for each in found if not each.api for name in _names(each))
    if shared := sum(episodes[name] > 1 for name in outcomes):
        raise UserError(
            f"{shared:,} outcomes name a task that has several episodes in the logs. "
            "Import each run apart, with its own outcomes."
        )
    for each in found:
        if name := next((name for name in _names(each) if name in outcomes), None):
            each.success, each.reported = outcomes[name], name == each.conversation
    unmatched = len(outcomes.keys() - names)
    return [f"{unmatched:,} of {len(outcomes):,} outcomes match no conversation in the logs."] if unmatched else []


def _names(logged: Logged) -> list[str]:
    task = None if logged.task_id is None else str(logged.task_id)
    return [name for name in dict.fromkeys([logged.conversation or task, *logged.aliases]) if name]


def _from_table(table: Path, names: set[str]) -> dict[str, bool]:
    """By the names that the logs have for them, or else those that the proxy would give."""
    listed = read_outcomes(table)  # each row is there twice: under its own id, and under the proxy's name for that
    ids = [each for each in listed if logged_name(each) in listed]
    if ids and names.isdisjoint(listed):
        raise UserError(
            f"none of the {len(ids):,} outcomes in {table} matches a conversation in the logs. Its column "
            "`conversation` should hold what the agent sent as x-effort-conversation, or the logs' own ids."
        )
    known = {name: listed[name] for name in names.intersection(listed)}
    return {logged_name(each): listed[each] for each in ids if each not in names} | known
