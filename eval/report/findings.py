"""A run's results for its model card."""

from dataclasses import dataclass, replace
from pathlib import Path

from effort_router.core.files import read_json
from effort_router.core.text import escaped, markdown, public_copy
from effort_router.eval.report.summary import findings, headline_tables
from effort_router.eval.report.verdict import points_table, verdict
from effort_router.eval.results import Results


@dataclass
class CardFindings:
    folds: bool
    checkpoint: str | None
    verdict: list[str]
    tables: list[str]


def read_findings(run_dir: Path) -> CardFindings:
    results = read_json(run_dir / "results.json", Results)
    # The suite's name and notes may name the user's files, and the behaviour holds their tasks.
    bill = results.bill and replace(results.bill, spent_usd=0, doubtful_usd=0, serve=None)
    results = public_copy(Results, replace(results, suite="", notes=[], behaviour=None, tools=[], bill=bill))
    tables = [markdown(table) for table in (points_table(results), *headline_tables(results)) if table]
    lines = [escaped(line) for line in verdict(results) + findings(results)]
    return CardFindings(bool(results.folds), results.deployment.checkpoint, lines, tables)
