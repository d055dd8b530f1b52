"""The report's plots, as SVG. They are small, so that their text can be read on a phone."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from effort_router.core.text import printable
from effort_router.eval.report.formats import router_name
from effort_router.eval.report.summary import policies
from effort_router.eval.results import Results, Summary
from effort_router.eval.statistics import upper_hull

P = ParamSpec("P")

STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "0",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
# Okabe and Ito's colours, which stay apart under colour blindness, each with a marker of its own.
MARKS = {
    "warm": ("#332288", "."),
    "tfidf": ("#44aa99", "."),
    "sft": ("#56b4e9", "."),
    "grpo": ("#0072b2", "."),
    "learned": ("#0072b2", "."),
    "random": ("#777777", "X"),
    "rule": ("#009e73", "D"),
    "prompted": ("#cc79a7", "^"),
    "untrained": ("#8c6d31", "v"),
    "sale": ("#e69f00", "P"),
    "eom": ("#d55e00", "*"),
    "oracle": ("#aaaaaa", ""),
}
COST_PARTS = {
    "backbone prefill": ("backbone", "prefill_usd", "#6baed6"),
    "backbone cached prefill": ("backbone", "cached_usd", "#c6dbef"),
    "backbone decode": ("backbone", "decode_usd", "#08519c"),
    "router prefill": ("router", "prefill_usd", "#fd8d3c"),
    "router cached prefill": ("router", "cached_usd", "#fdd0a2"),
    "router decode": ("router", "decode_usd", "#a63603"),
}
LONGEST_LABEL = 24


def svg(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, bytes]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            layout = ConstrainedLayoutEngine()
            figure = FigureCanvasSVG(Figure(figsize=(4.8, 3.2), dpi=72, layout=layout)).figure
            draw(figure.subplots(), *args, **kwargs)
            layout.execute(figure)
            figure.set_layout_engine(None)  # or `savefig` would draw everything twice
            file = io.BytesIO()
            figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return file.getvalue()

    return render


def _short(text: str) -> str:
    return printable(text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…")


def _level_colours(levels: list[str]) -> np.ndarray:
    return matplotlib.colormaps["viridis_r"](np.linspace(0.1, 0.9, len(levels)))


def _finish(axes: Axes, height: float, columns: int = 3, legend: list[tuple[Any, str]] | None = None) -> None:
    """Puts the legend below, where it hides nothing."""
    figure = axes.get_figure(root=True)
    assert figure
    handles, labels = zip(*legend, strict=True) if legend else axes.get_legend_handles_labels()
    figure.set_figheight(height + 0.2 * -(-len(labels) // columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, handlelength=1.6)


@svg
def frontier(axes: Axes, results: Results, router_cost: bool = True) -> None:
    def points(summaries: list[Summary]) -> np.ndarray:
        costs = [each.usd if router_cost else each.ledger.backbone.usd for each in summaries]
        return np.array(sorted((1000 * usd, 100 * each.success) for usd, each in zip(costs, summaries, strict=True)))

    fixed = points(results.fixed)
    hull = upper_hull(fixed)
    axes.plot(*fixed.T, "s", color="0.1", mfc="none", ms=9, mew=1.4, zorder=3, label="fixed levels")
    axes.plot(*np.vstack([hull, [fixed[-1, 0], hull[-1, 1]]]).T, "--", color="0.3", lw=1, label="best random mix")
    for level in results.fixed:
        axes.annotate(_short(level.name), points([level])[0], xytext=(3, -16), textcoords="offset points")
    for each in results.routers:
        colour, marker = MARKS.get(each.name, MARKS["learned"])
        line = ":" if each.name == "oracle" else "-" if len(each.curve) > 1 else ""
        size = 5 if line else 10 if marker == "*" else 7
        axes.plot(*points(each.curve).T, color=colour, marker=marker, ls=line, ms=size, label=router_name(each.name))
    named: dict[Any, list[str]] = {}
    for name, chosen in ({} if results.too_few else results.points).items():
        named.setdefault(tuple(points([chosen.summary])[0]), []).append(name)
    for number, (place, names) in enumerate(named.items()):
        axes.plot(*place, "o", ms=12, mfc="none", mec="crimson")
        above = 4, 9 + 11 * (number % 2)
        axes.annotate(", ".join(names), place, above, textcoords="offset points", ha="right", color="crimson")
    axes.set_xlabel(f"$ per 1,000 tasks, router {'included' if router_cost else 'left out'}")
    axes.set_ylabel(f"{results.measures.capitalize()} on test tasks (%)" + (", simulated" if results.simulated else ""))
    axes.margins(0.1, 0.16)
    axes.set_xlim(left=max(axes.get_xlim()[0], 0))
    axes.grid(alpha=0.25)
    _finish(axes, 3.7)


@svg
def cost_split(axes: Axes, results: Results) -> None:
    rows = policies(results)
    left = np.zeros(len(rows))

    def stack(usd: np.ndarray, label: str, colour: str) -> None:
        if (usd > 1e-12).any():
            axes.barh(range(len(rows)), 1000 * usd, left=1000 * left, color=colour, label=label)
            left[:] += usd

    for label, (part, key, colour) in COST_PARTS.items():
        stack(np.array([getattr(getattr(each.ledger, part), key) or 0 for _, each in rows]), label, colour)
    stack(np.array([each.usd for _, each in rows]) - left, "not split by its source", "0.6")
    for row, (_, each) in enumerate(rows):  # a small router's share is too thin to see
        if each.ledger.router.usd:
            share = each.ledger.router.usd / each.usd
            axes.text(
                1000 * each.usd,
                row,
                f"\xa0router {share:.1%}" if share > 0.001 else "\xa0router <0.1%",
                va="center",
                size=8,
            )
    axes.set_xlim(0, 1000 * max(each.usd * (1.4 if each.ledger.router.usd else 1.02) for _, each in rows) or 1)
    axes.set_yticks(
        range(len(rows)), [_short(name.partition(" (")[0]) + "*" * ("not saved" in name) for name, _ in rows]
    )
    axes.invert_yaxis()
    axes.set_xlabel("$ per 1,000 tasks")
    _finish(axes, 0.9 + 0.24 * len(rows), columns=2)


@svg
def shares(axes: Axes, levels: list[str], counts: dict[str, list[int]], xlabel: str) -> None:
    """A bar for each key, split by level, with its count."""
    table = np.array(list(counts.values()))
    parts = 100 * table / table.sum(1, keepdims=True)
    bars = [
        axes.barh(range(len(table)), parts[:, index], left=parts[:, :index].sum(1), color=colour)
        for index, colour in enumerate(_level_colours(levels))
    ]
    axes.set_yticks(range(len(table)), [f"{_short(key)} ({sum(each):,})" for key, each in counts.items()], fontsize=9)
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.set_xlim(0, 100)
    axes.set_xlabel(xlabel)
    _finish(axes, 0.9 + 0.2 * len(table), legend=list(zip(bars, map(_short, levels), strict=True)))


@svg
def training_curve(axes: Axes, name: str, values: list[float]) -> None:
    window = max(len(values) // 10, 1)
    steps = np.arange(1, len(values) + 1)
    axes.plot(steps, values, ".", color="#9ecae1", ms=4, label="each step")
    smooth = np.convolve(values, np.ones(window) / window, "valid")
    axes.plot(steps[window - 1 :], smooth, color="#0072b2", label=f"mean of the last {window}" * (window > 1))
    axes.set(xlabel="Optimiser step", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _finish(axes, 2.6)


@svg
def eom_wealth(axes: Axes, results: Results) -> None:
    colours, lines = dict(zip(results.levels, _level_colours(results.levels), strict=True)), {}
    for life in results.fitting.eom_lives:
        episodes = life.born + np.arange(len(life.wealth))
        [lines[life.level]] = axes.plot(episodes, life.wealth, color=colours[life.level], lw=1.2)
        if life.wealth[-1] < 0:
            axes.plot(episodes[-1], life.wealth[-1], "x", color=colours[life.level])
    axes.axhline(0, color="0.6", lw=0.8)
    axes.set(xlabel="Training episode", ylabel="Wealth")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _finish(axes, 3, legend=[(line, _short(level)) for level, line in lines.items()])
