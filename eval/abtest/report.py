"""From the logs to a report, which the terminal, the JSON and the page all show."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.text import Table
from effort_router.envs.data.outcomes import read_outcomes
from effort_router.eval.abtest import wording
from effort_router.eval.abtest.conversations import gather
from effort_router.eval.abtest.logs import read_logs
from effort_router.eval.abtest.results import Results, judge
from effort_router.eval.abtest.trial import Trial, select_trial


@dataclass(frozen=True)
class Report:
    trial: Trial
    results: Results
    verdict: list[str]
    notes: list[str]

    @property
    def tables(self) -> list[Table]:
        return [table for table in (wording.differences_table(self.results), wording.arms_table(self.results)) if table]

    def as_json(self) -> dict[str, Any]:
        return asdict(self.results) | {"verdict": self.verdict, "notes": self.notes}


def report_on(logs: Sequence[Path], outcomes_file: Path | None, tolerance: float) -> Report:
    if not 0 <= tolerance < 0.5:
        raise UserError(f"--tolerance is a share of tasks below 0.5, such as 0.01 for one point (got {tolerance:g})")
    outcomes = read_outcomes(outcomes_file) if outcomes_file else {}
    traffic = gather(read_logs(logs), outcomes)
    trial = select_trial(traffic)
    results = judge(traffic, trial, tolerance)
    notes = wording.notes(results, traffic, trial)
    if outcomes_file and not any(name in outcomes for name in traffic.log.names):
        notes.append(
            f"{outcomes_file} has no outcome for any conversation in the logs. Name each as the header "
            "`x-effort-conversation` did, in the request or in the reply."
        )
    return Report(trial, results, wording.verdict(results, trial.is_split), notes)
