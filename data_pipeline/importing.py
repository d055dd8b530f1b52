"""`effort-router import`: agent logs to a file of trajectories."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from effort_router.core.errors import UserError
from effort_router.core.files import write_json, write_jsonl
from effort_router.core.records import Trajectory
from effort_router.envs.data.logs.logged import Logged, total_usage
from effort_router.envs.data.logs.reader import Logs, read_logs
from effort_router.envs.data.logs.references import ending_notes
from effort_router.envs.data.logs.schemas import lacks_tools, tools_from_calls

NAMED_MODELS = 3


def import_logs(
    sources: Sequence[str],
    out: Path | None,
    tools: Path | None,
    force: bool = False,
    outcomes: Path | None = None,
    write_tools: Path | None = None,
) -> list[str]:
    """Writes `out`, readable by its owner only, and says what it holds."""
    if not out and not write_tools:
        raise UserError("say where the trajectories should go: add --out FILE")
    if out and write_tools and out.resolve() == write_tools.resolve():
        raise UserError("--out and --write-tools must name different files")
    inputs = [Path(each).expanduser() for each in (*sources, tools, outcomes) if each]
    for option, path in {"--out": out, "--write-tools": write_tools}.items():
        if path:
            _check_free(path, option, inputs, force)

    logs = read_logs(sources, tools, outcomes)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        records = zip(logs.trajectories, logs.asked, strict=True)
        write_jsonl(out, (each.record() | ({"asked": asked} if asked else {}) for each, asked in records))
    lines = [_summary(logs, out), *_models_and_usage(logs.lines), *logs.notes, *ending_notes(logs.trajectories)]

    bare = list(filter(lacks_tools, logs.trajectories))
    if write_tools:
        lines.append(_write_tools(bare, write_tools))
    elif bare:
        lines.append(
            f"{len(bare):,} episodes call tools but have no schemas. To replay them, add --tools FILE. "
            "--write-tools FILE drafts one from the calls."
        )
    return lines


def _check_free(path: Path, option: str, inputs: list[Path], force: bool) -> None:
    if path.is_dir():
        raise UserError(f"{option} must name a file, and {path} is a folder")
    if any(path.resolve().is_relative_to(each.resolve()) for each in inputs):
        raise UserError(f"{path} is among the inputs; choose another {option}")
    if not force and os.path.lexists(path):
        raise UserError(f"{path} already exists; choose another {option}, or add --force to replace it")


def _summary(logs: Logs, out: Path | None) -> str:
    episodes = logs.trajectories
    counted = f"{len(episodes):,} episodes of {len({each.task_id for each in episodes}):,} tasks"
    done = f"Wrote {counted} to {out}" if out else f"Read {counted}"
    outcomes = Counter(each.success for each in episodes)
    return (
        f"{done} ({', '.join(logs.formats)}): {outcomes[True]:,} successes, {outcomes[False]:,} failures, "
        f"{outcomes[None]:,} of unknown outcome; {sum(len(each.steps) for each in episodes):,} assistant steps."
    )


def _models_and_usage(lines: list[Logged]) -> list[str]:
    settings = ([each.asked.get("model"), each.asked.get("reasoning_effort")] for each in lines if each.asked)
    models = Counter(" at ".join(str(part) for part in each if part) for each in settings if each[0])
    said = []
    if models:
        common = ", ".join(f"{model} ({number:,})" for model, number in models.most_common(NAMED_MODELS))
        said.append(f"Most records name {common}.")
    usages = [each.usage for each in lines if each.usage]
    if total := total_usage(usages):
        said.append(f"{len(usages):,} records count their tokens: {total[0]:,.0f} in and {total[1]:,.0f} out.")
    return said


def _write_tools(bare: list[Trajectory], path: Path) -> str:
    if not bare:
        return f"No episode lacks tool schemas, so {path} was not written."
    tools = tools_from_calls(bare)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, tools)
    return (
        f"Wrote {len(tools):,} tool schemas to {path}, from the calls of {len(bare):,} episodes. Describe each tool "
        f"there, and add any that was never called. Then give it as --tools {path}, or env.tools={path} in a run."
    )
