"""Keeping a run's files in `earlier/N/` before a stage replaces them.

They are hard links, which take no room until then. That is safe because no file of a run is written in place.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from effort_router.core.files import replacing
from effort_router.core.progress import note

EARLIER = "earlier"
# What each stage makes that cost money or time. If any of it is at risk, the whole run is kept with it.
MADE_BY = {
    "collect": ["trajectories.jsonl", "recorded_runs.jsonl"],
    "label": ["steps.jsonl"],
    "rationales": ["rationales.jsonl"],
    "sft": ["sft", "warm"],
    "grpo": ["grpo"],
    "eval": ["router", "results.json"],
}
NOT_KEPT = (EARLIER, "calls.sqlite*", "resume", "fold-*", "*.partial", ".*")  # folds keep their own


def keep_earlier(run_dir: Path, stages: Iterable[str]) -> None:
    """Keeps the run as it is now, unless all that `stages` made is kept already."""
    numbers = [int(each.name) for each in run_dir.glob(f"{EARLIER}/*") if each.name.isdecimal()]
    last = max(numbers, default=0)
    latest = run_dir / EARLIER / str(last)
    files = (file for stage in stages for name in MADE_BY[stage] for file in _files_in(run_dir / name))
    if all(_is_same(file, latest / file.relative_to(run_dir)) for file in files):
        return
    kept = run_dir / EARLIER / str(last + 1)
    kept.parent.mkdir(exist_ok=True)
    with replacing(kept) as partial:
        shutil.copytree(run_dir, partial, ignore=shutil.ignore_patterns(*NOT_KEPT), copy_function=_link_or_copy)
    what = "router and report are" if (kept / "router").exists() else "files are"
    note(f"This run replaces results in {run_dir}. The earlier {what} kept in {kept}.")


def _files_in(path: Path) -> Iterator[Path]:
    return (each for each in (path, *path.rglob("*")) if each.is_file())


def _is_same(file: Path, kept: Path) -> bool:
    return kept.exists() and (file.samefile(kept) or filecmp.cmp(file, kept, shallow=False))


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, target)
