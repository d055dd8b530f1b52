"""`effort-router import`: agent logs to a file of trajectories."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from effort_router.core.errors import UserError
from effort_router.core.files import write_jsonl
from effort_router.envs.data.logs.backbone import lacks_tools
from effort_router.envs.data.logs.reader import read_logs
from effort_router.envs.data.logs.references import ending_notes


def import_logs(
    sources: Sequence[str], out: Path, tools: Path | None, force: bool = False, outcomes_file: Path | None = None
) -> list[str]:
    """Writes `out`, readable by its owner only, and says what it holds."""
    if out.is_dir():
        raise UserError(f"--out must name a file, and {out} is a folder")
    inputs = [Path(each).expanduser() for each in sources] + [each for each in (tools, outcomes_file) if each]
    if any(out.resolve().is_relative_to(each.resolve()) for each in inputs):
        raise UserError(f"{out} is among the inputs; choose another --out")
    if not force and os.path.lexists(out):
        raise UserError(f"{out} already exists; choose another --out, or add --force to replace it")
    logs = read_logs(sources, tools, outcomes_file)
    episodes = logs.trajectories
    out.parent.mkdir(parents=True, exist_ok=True)
    write_jsonl(out, (each.record() for each in episodes))

    outcomes = Counter(each.success for each in episodes)
    lines = [
        f"Wrote {len(episodes):,} episodes of {len({each.task_id for each in episodes}):,} tasks to {out} "
        f"({', '.join(logs.formats)}): {outcomes[True]:,} successes, {outcomes[False]:,} failures, "
        f"{outcomes[None]:,} of unknown outcome; "
        f"{sum(len(each.steps) for each in episodes):,} assistant steps.",
        *logs.notes,
        *ending_notes(episodes),
    ]
    if bare := sum(map(lacks_tools, episodes)):
        lines.append(f"{bare:,} episodes call tools but have no schemas. To replay them, add --tools FILE.")
    return lines
