"""`report.html`: one page that needs no other file."""

import base64
import io
from importlib import resources

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from effort_router.eval.head_to_head import Summary
from effort_router.eval.results import Results
from effort_router.eval.statistics import upper_hull
from effort_router.eval.summary import detail_tables, heading, headline_tables, verdict


def render_report(results: Results) -> str:
    source = resources.files("effort_router.eval").joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        heading=heading(results),
        results=results,
        verdict=verdict(results),
        plot=base64.b64encode(frontier_svg(results)).decode(),
        tables=headline_tables(results) + detail_tables(results),
    )


def _points(summaries: list[Summary]) -> np.ndarray:
    return np.array(sorted((1000 * each.usd, 100 * each.success) for each in summaries))


@matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 11})
def frontier_svg(results: Results) -> bytes:
    """Success against total cost."""
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    fixed = _points(results.fixed)
    hull = upper_hull(fixed)
    axes.plot(*np.vstack([hull, [fixed[-1, 0], hull[-1, 1]]]).T, "--", color="0.45", label="best random mix")
    axes.plot(*fixed.T, "s", color="0.15", zorder=3, label="fixed levels")
    for each in results.fixed:
        axes.annotate(each.name, _points([each])[0], xytext=(4, -15), textcoords="offset points")
    for checkpoint in results.checkpoints:
        axes.plot(*_points(checkpoint.curve).T, ".-", label=f"{checkpoint.name.upper()} router")
    axes.plot(*_points([results.deployment.summary]).T, "o", ms=14, mfc="none", mec="crimson", label="operating point")
    axes.set_xlabel("Total cost, router included ($ per 1,000 tasks)")
    axes.set_ylabel("Success on test tasks (%)" + (", simulated" if results.simulated else ""))
    axes.margins(0.1)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
