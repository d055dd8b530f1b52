"""Results in words and tables, for the terminal and the report alike."""

from dataclasses import dataclass

from effort_router.core.ledger import Usage
from effort_router.eval.head_to_head import Summary
from effort_router.eval.results import Results
from effort_router.eval.statistics import Estimate

# Below this a bootstrap interval is too narrow to trust.
FEWEST_TEST_TASKS = 30


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def heading(results: Results) -> str:
    return f"Results on {results.suite}" + (" (simulated backbone)" if results.simulated else "")


def verdict(results: Results) -> list[str]:
    deployment = results.deployment
    baseline, tolerance = f"always-{deployment.baseline}", f"{100 * deployment.tolerance:g}-point"
    if deployment.point.level:
        more = deployment.more_validation_tasks
        lines = [
            f"Keep {baseline}: on {results.tasks['validation']:,} validation tasks, no cheaper operating point could "
            f"be shown to stay within the {tolerance} tolerance. The saved router answers {deployment.baseline}.",
            f"About {more:,} more validation tasks might show one; a wider baseline.tolerance needs fewer."
            if more
            else "More tasks are unlikely to change that; a wider baseline.tolerance may.",
        ]
    else:
        lines = [
            f"Against {baseline}, the {deployment.checkpoint.upper()} router saves "
            f"{_interval(deployment.saving, '.0f', '%')} "
            f"of total cost and changes success by {_interval(deployment.success_change)} points.",
            f"It is the cheapest operating point that stayed within the {tolerance} tolerance on validation tasks.",
        ]
        if deployment.success_change.value < -deployment.tolerance:
            lines.append(f"On test tasks it lost more than the tolerance, so {baseline} is the safer choice.")
        elif deployment.saving.value <= 0:
            lines.append(f"On test tasks it saved nothing, so {baseline} is the simpler choice.")
        if price := deployment.break_even_router_price:
            lines.append(
                f"The saving would vanish at ${price:.3g} per million router tokens; "
                f"they are charged at ${results.router_price:.3g}."
            )
    lift = next(each.lift for each in results.checkpoints if each.name == deployment.checkpoint)
    if results.tasks["test"] < FEWEST_TEST_TASKS:
        reading = f"{results.tasks['test']} test tasks are too few to tell"
    elif lift.low > 0:
        reading = "routing beats the best random mix of fixed levels"
    elif lift.high < 0:
        reading = "routing is worse than the best random mix of fixed levels"
    else:
        reading = "routing cannot be told from the best random mix of fixed levels"
    return [*lines, f"Lift over the whole cost range, router included, is {_interval(lift)} points: {reading}."]


def headline_tables(results: Results) -> list[Table]:
    deployment = results.deployment
    rows = [_row(f"always-{each.name}", each) for each in results.fixed]
    if not deployment.point.level:
        rows.append(_row(f"router ({deployment.checkpoint.upper()})", deployment.summary))
        rows.append(["best random mix", f"{deployment.random_mix_success:.1%}", _usd(deployment.summary.usd), "0", ""])
    tables = [
        Table(f"{results.tasks['test']:,} test tasks", _header(results), rows),
        Table(
            "Lift over the best random mix, in points",
            ["Checkpoint", "Test (95% interval)", "Router free", "Validation"],
            [
                [
                    x.name.upper(),
                    _interval(x.lift),
                    f"{100 * x.lift_without_router_cost:+.1f}",
                    f"{100 * x.validation_lift:+.1f}",
                ]
                for x in results.checkpoints
            ],
        ),
    ]
    if results.whole_file:
        complete = sum(results.tasks.values()) - results.tasks["incomplete"]
        rows = [[x.level, f"{x.success:.1%}", _count(x.output_tokens), _usd(x.usd)] for x in results.whole_file]
        header = ["Level", "Success", "Output tokens", "$ / 1k tasks"]
        tables.append(Table(f"Fixed levels on all {complete:,} complete tasks", header, rows))
    return tables


def detail_tables(results: Results) -> list[Table]:
    deployment = results.deployment
    ledger = [_usage(f"always-{each.name}", each.ledger.backbone) for each in results.fixed]
    if not deployment.point.level:
        routed = deployment.summary.ledger
        ledger += [_usage("routed: backbone", routed.backbone), _usage("routed: router", routed.router)]
    header = ["", "Uncached prefill", "Cached prefill", "Decode", "Seconds", "$ / 1k tasks"]
    curves = [
        Table(
            f"{each.name.upper()} router at each cost weight", _header(results), [_row(x.name, x) for x in each.curve]
        )
        for each in results.checkpoints
    ]
    return [Table("Tokens, time and cost of a test task", header, ledger), *curves]


def _header(results: Results) -> list[str]:
    return ["Policy", "Success", "$ / 1k tasks", "Router's $", "% " + " / ".join(results.levels)]


def _row(name: str, summary: Summary) -> list[str]:
    shares = " / ".join(f"{100 * share:.0f}" for share in summary.level_shares.values())
    return [name, f"{summary.success:.1%}", _usd(summary.usd), _usd(summary.ledger.router.usd), shares]


def _usage(name: str, usage: Usage) -> list[str]:
    tokens = map(_count, (usage.prefill_tokens, usage.cached_tokens, usage.decode_tokens))
    return [name, *tokens, "unknown" if usage.seconds is None else f"{usage.seconds:.3g}", _usd(usage.usd)]


def _count(tokens: float | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,.0f}"


def _usd(per_task: float) -> str:
    usd = 1000 * per_task
    return f"{usd:,.2f}" if usd >= 1 else f"{usd:.3g}"


def _interval(estimate: Estimate, style: str = "+.1f", unit: str = "") -> str:
    value, low, high = (f"{100 * x:{style}}{unit}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"
