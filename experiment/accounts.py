"""Opening a run directory's account of its calls, and saying what it has spent when the run ends."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from effort_router.core.config.models import Endpoint
from effort_router.core.errors import UserError
from effort_router.core.ledger import dollars
from effort_router.core.llm.call_cache import CALLS, CallCache, Spending, damaged, spending_in
from effort_router.core.progress import note


@contextmanager
def accounted(run_dir: Path, budget_usd: float | None) -> Iterator[None]:
    before = _brought_up_to_date(run_dir)
    try:
        yield
    except BaseException:
        with suppress(UserError):  # the failure may be that the account cannot be read
            _say_what_was_spent(run_dir, before, budget_usd)
        raise
    _say_what_was_spent(run_dir, before, budget_usd)


def _brought_up_to_date(run_dir: Path) -> Spending:
    path = run_dir / CALLS
    if not path.exists():
        return Spending()
    if not path.stat().st_size:  # SQLite would take it for a new file, and the budget would start again
        raise damaged(path, "it is empty")
    with closing(CallCache(path)) as cache:
        cache.doubt_all_held()
        if not cache.output_limits():
            for tokens in _limits_in_config(run_dir):
                cache.add_output_limit(tokens)
        return cache.spending


def _limits_in_config(run_dir: Path) -> set[int]:
    """Version 0.1 did not note the limits that its calls were sent with, but its last config shows them."""
    limits = re.findall(rb"max_\w*tokens: (\d+)", (run_dir / "config.yaml").read_bytes())
    return {Endpoint.model_fields["max_output_tokens"].default, *map(int, limits)}


def _say_what_was_spent(run_dir: Path, before: Spending, budget_usd: float | None) -> None:
    now = spending_in(run_dir)
    if now == Spending():
        note("Spent $0 on model calls.")
        return
    limit = "" if budget_usd is None else f", of budget_usd={budget_usd:g}"
    doubt = f" Calls that failed may have been billed up to ${dollars(now.doubtful_usd)} more."
    note(
        f"Spent ${dollars(now.billed_usd - before.billed_usd)} on model calls this time, "
        f"and ${dollars(now.billed_usd)} in all in {run_dir}{limit}.{doubt if now.doubtful_usd else ''}"
    )
