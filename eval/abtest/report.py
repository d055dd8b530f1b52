"""From the logs to a report, which the terminal, the JSON and the page all show."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from effort_router.core.errors import UserError
from effort_router.core.text import Table
from effort_router.envs.data.outcomes import read_outcomes
from effort_router.eval.abtest import wording
from effort_router.eval.abtest.conversations import gather
from effort_router.eval.abtest.logs import Log, read_logs
from effort_router.eval.abtest.results import Results, judge
from effort_router.eval.abtest.trial import Trial, select_trial

NAMING = "Name each as the header `x-effort-conversation` did, in the request or in the reply."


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
    log = read_logs(logs)
    given = _by_name(log, read_outcomes(outcomes_file) if outcomes_file else {})
    traffic = gather(log, given)
    trial = select_trial(traffic)
    results = judge(traffic, trial, tolerance)
    notes = wording.notes(results, traffic, trial)
    if outcomes_file and np.isnan(given).all():
        notes.append(f"{outcomes_file} has no outcome for any conversation in the logs. {NAMING}")
    elif len(log.outcomes) and np.isnan(traffic.conversations["success"]).all():
        notes.append(f"The outcomes that were posted are for no conversation in the logs. {NAMING}")
    return Report(trial, results, wording.verdict(results, trial.is_split), notes)


def _by_name(log: Log, outcomes: dict[str, bool]) -> np.ndarray:
    return np.array([outcomes.get(name) for name in log.names], float)
