"""The default router on every file of recorded runs in a folder, cross-validated, beside the TF-IDF baseline.

python benchmarks/recorded.py FOLDER [key=value ...]
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from effort_router.cli.stages import run_stages
from effort_router.core.files import read_json
from effort_router.core.text import Table, markdown
from effort_router.eval.results import Results


def cross_validated(file: Path, seed: int, settings: list[str]) -> Results:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        defaults = ["folds=5", "routers=[learned,tfidf]", "eval.resamples=100"]  # no interval is shown
        run_stages("recorded", [f"env.path={file}", f"run_dir={folder}", f"seed={seed}", *defaults, *settings])
        return read_json(Path(folder, "results.json"), Results)


def figures(results: Results) -> list[float]:
    saved = max(results.checkpoints, key=lambda each: each.validation_lift)
    points = [figure for point in results.points.values() for figure in (point.saving.value, point.loss.value)]
    return [saved.lift.value, results.baselines[0].lift.value, *points]


def row(name: str, by_seed: list[list[float]]) -> list[str]:
    lift, tfidf, *points = zip(*by_seed, strict=True)
    cells = [f"{100 * fmean(lift):+z.1f}", f"{100 * fmean(tfidf):+z.1f}"]
    for savings, losses in zip(points[::2], points[1::2], strict=True):
        cells.append(f"{fmean(savings):z.1%} ({min(savings):z.1%} to {max(savings):z.1%}), {100 * fmean(losses):z.1f}")
    return [name, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="A folder of recorded runs, or one file")
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="Of the folds")
    options = parser.parse_args()

    rows, lifts = [], []
    for file in sorted(options.source.iterdir()) if options.source.is_dir() else [options.source]:
        by_seed = [figures(cross_validated(file, seed, options.settings)) for seed in options.seeds]
        rows.append(row(file.stem, by_seed))
        lifts += [each[:2] for each in by_seed]
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    rows.append(["Mean", *(f"{100 * fmean(each):+z.2f}" for each in zip(*lifts, strict=True)), "", "", ""])
    title = "Lift in points; then each point's saving (its range over the seeds) and the points that it loses"
    print(markdown(Table(title, ["File", "Lift", "TF-IDF's lift", "safe", "likely", "thrifty"], rows)))


if __name__ == "__main__":
    main()
