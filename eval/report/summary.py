"""What comes below the verdict, for researchers. It holds no text of the user's but the names of the levels."""

from effort_router.core.ledger import dollars
from effort_router.core.text import Table
from effort_router.eval.report.formats import Interval, count, per_thousand, router_name
from effort_router.eval.results import Results, Summary, best_router
from effort_router.routers.learned.routing import WARM


def heading(results: Results) -> str:
    folds = f", {len(results.folds)}-fold cross-validation" if results.folds else ""
    return f"Results on {results.suite}{folds}" + (" (simulated backbone)" if results.simulated else "")


def policies(results: Results) -> list[tuple[str, Summary]]:
    """The fixed levels, the saved router at each of its points, and each router where it was not saved."""
    rows = [(f"always-{each.name}", each) for each in results.fixed]
    rows += [(f"router at {name}", point.summary) for name, point in results.points.items() if point.router]
    for each in results.routers:
        place = "mid-curve, " if len(each.curve) > 1 else ""
        rows.append((f"{router_name(each.name)} ({place}not saved)", each.curve[each.shown]))
    return rows


def policy_table(results: Results, title: str, rows: list[tuple[str, Summary]]) -> Table:
    def row(name: str, summary: Summary) -> list[str]:
        shares = " / ".join(f"{100 * share:.0f}" for share in summary.level_shares.values())
        costs = map(per_thousand, (summary.usd, summary.ledger.router.usd))
        return [name, f"{summary.success:.1%}", *costs, shares]

    header = ["Policy", results.measures.capitalize(), "$ / 1k tasks", "Router's $", "% " + " / ".join(results.levels)]
    return Table(title, header, [row(*each) for each in rows])


def headline_tables(results: Results) -> list[Table]:
    trials = f", {results.trials} trials each" if results.trials > 1 else ""
    tables = [policy_table(results, f"{results.tasks['test']:,} test tasks{trials}", policies(results))]
    if results.routers and not results.too_few:
        rows = [
            [
                router_name(each.name),
                Interval(each.lift),
                *(f"{100 * x:+z.1f}" for x in (each.lift_without_router_cost, each.validation_lift)),
            ]
            for each in results.routers
        ]
        header = ["Router", "Test (95% interval)", "Router free", "Validation"]
        tables.append(Table("Lift over the best random mix, in points", header, rows))
    if results.whole_file:
        rows = [[x.level, f"{x.success:.1%}", count(x.output_tokens), per_thousand(x.usd)] for x in results.whole_file]
        header = ["Level", "Success", "Output tokens", "$ / 1k tasks"]
        tables.append(Table("Fixed levels on all complete tasks of the file", header, rows))
    return tables


def findings(results: Results) -> list[str]:
    """Of one router only, and that picked without the test tasks: the best of many on them would be luck."""
    best = best_router(results.routers, results.deployment.checkpoint)
    if results.too_few or not best:
        return []
    reading = "beats" if best.lift.low > 0 else "is worse than" if best.lift.high < 0 else "cannot be told from"
    lines = [
        f"Over the whole cost range, its own cost included, the {router_name(best.name)} router's lift is "
        f"{Interval(best.lift)} points: it {reading} the best random mix of fixed levels."
    ]
    lines += [
        f"{router_name(each.name)} adds {Interval(each.gain)} points to the best checkpoint before it."
        for each in results.checkpoints
        if each.gain
    ]
    if [each.name for each in results.checkpoints] == [WARM]:
        lines.append("SFT and GRPO were off. Set sft.epochs=1 or grpo.epochs=1 to try them.")
    chosen = results.deployment
    if chosen.break_even_router_price and results.router_price is not None:
        lines.append(
            f"The saving would vanish at ${dollars(chosen.break_even_router_price)} per million router tokens; "
            f"they are charged at ${dollars(results.router_price)}."
        )
    return lines
