"""The page of a trial, which needs no other file."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from effort_router.core.errors import UserError
from effort_router.core.files import write_text
from effort_router.eval.abtest.decision import Comparison
from effort_router.eval.abtest.report import Report
from effort_router.eval.abtest.sequences import Bounds
from effort_router.eval.report.plots import shares, svg
from effort_router.eval.report.templates import render

OPENING = "<!doctype html><!-- effort-router abtest -->"
LOOKS = 40
BLUE, RED, GREY = "#0072b2", "#d55e00", "#555555"


def check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(OPENING)) == OPENING.encode():
                return
    if path.exists():
        raise UserError(f"{path} exists and is not a page that abtest wrote; give --page another name")


def write_page(path: Path, report: Report) -> None:
    check_replaceable(path)
    page = render("abtest/page.html", report=report, results=report.results, plots=_plots(report))
    write_text(path, f"{OPENING}\n{page}")


def _plots(report: Report) -> dict[str, bytes]:
    """Each under its caption."""
    results, rows, plots = report.results, report.trial.conversations, {}
    counts = np.unique(np.linspace(0, len(rows), LOOKS + 1).astype(int).clip(1))
    looks = [Comparison.of(rows[:count]) for count in counts] if report.trial.is_split else []
    if results.success:
        history = [look.success for look in looks]
        plots["Success, routed less control"] = _band(counts, history, "points", -results.tolerance, "tolerance")
    if results.cost and results.cost.low is not None:
        history = [look.cost for look in looks]
        plots["Cost, routed against control"] = _band(counts, history, "% of the control's", 0, "equal cost")
    mixes = {name: arm.levels for name, arm in results.arms.items()}
    if (shadow := results.arms.get("shadow")) and shadow.decided:
        mixes["router's choice"] = shadow.decided
    if levels := list(dict.fromkeys(level for mix in mixes.values() for level in mix)):
        bars = {name: [mix.get(level, 0) for level in levels] for name, mix in mixes.items()}
        plots["Levels"] = shares(levels, bars, "% of requests")
    return plots


@svg
def _band(axes: Axes, counts: np.ndarray, history: list[Bounds], unit: str, bar: float, bar_name: str) -> None:
    value, low, high = 100 * np.array(history, float).T
    axes.fill_between(counts, low, high, color=BLUE, alpha=0.2, linewidth=0, label="90% interval")
    axes.plot(counts, value, color=BLUE, label="estimate")
    axes.axhline(100 * bar, color=RED, linestyle="--", label=bar_name)
    # The first intervals are so wide that they would flatten the rest.
    later = slice(len(counts) // 5, None)
    bottom, top = np.nanmin([*low[later], 100 * bar]), np.nanmax([*high[later], 100 * bar])
    axes.set(xlabel="conversations", ylabel=unit, xlim=(0, counts[-1]))
    axes.set_ylim(bottom - 0.1 * (top - bottom), top + 0.1 * (top - bottom))
    axes.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    axes.figure.legend(loc="outside upper center", ncols=3)
