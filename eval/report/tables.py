"""The report's tables, each under the name of its CSV file."""

from effort_router.core.ledger import Ledger, Usage, dollars
from effort_router.core.records import DraftTally
from effort_router.core.text import Table
from effort_router.eval.report.formats import Interval, count, per_thousand, percent, router_name
from effort_router.eval.report.summary import headline_tables, policies, policy_table
from effort_router.eval.report.verdict import points_table, previous_table
from effort_router.eval.results import Results, Summary

ENDINGS = {
    "solved": "Solved",
    "failed": "Not solved",
    "step_limit": "Step limit",
    "truncated": "Token limit",
    "too_long": "Context limit",
    "malformed": "No level given",
    "crashed": "Crashed (not counted)",
}


def all_tables(results: Results) -> dict[str, Table]:
    """Those that have rows."""
    headline = headline_tables(results)
    names = ["policies", *["lift"] * (len(headline) - 1 - bool(results.whole_file)), "whole_file"]
    points = [(point.name, point) for each in results.routers if len(each.curve) > 1 for point in each.curve]
    tables = dict(zip(names, headline, strict=False)) | {
        "metrics": _metrics(results),
        "pass_k": _pass_k(results),
        "curves": policy_table(results, "Each point of each curve", points),
        "drafts": _drafts(results),
        "ledger": _ledger(results),
        "ares": _ares(results),
        "fitting": _fitting(results),
        "endings": _endings(results),
        "sale_shares": _shares(results, "SALE's winners, by place in the order", "Tasks", results.sale_shares),
        "sale_weights": Table(
            "SALE's fitted weights, where a mean bid costs 1",
            ["Term", "Weight"],
            [[term, f"{weight:.3g}"] for term, weight in results.fitting.sale_weights.items()],
        ),
    }
    if points_of := points_table(results):
        tables = {"points": points_of} | tables
    if previous := previous_table(results):
        tables["previous"] = previous
    if results.tools:
        tables |= {"conversations": _conversations(results), "tools": _tools(results)}
    if seen := results.behaviour:
        tables["by_step"] = _shares(results, "Effort by step", "Step", seen.by_step)
        tables["by_action"] = _shares(results, "Effort by the action taken", "Action", seen.by_action)
        tables["by_observation"] = _shares(results, "Effort by what came before", "After", seen.by_observation)
    return {name: table for name, table in tables.items() if table.rows}


def _metrics(results: Results) -> Table:
    rows: list[list[str]] = [
        [
            router_name(each.name),
            Interval(each.apgr, ".2f", scale=1) if each.apgr else "undefined",
            percent(each.saving_at_equal_success),
        ]
        for each in results.routers
        if not results.too_few
    ]
    header = ["Router", "APGR", f"Saving at equal {results.measures}"]
    return Table(f"APGR, and the saving at always-{results.deployment.baseline}'s {results.measures}", header, rows)


def _pass_k(results: Results) -> Table:
    rows = [[name, *(f"{x:.1%}" for x in each.pass_k)] for name, each in policies(results) if each.pass_k]
    header = ["Policy", *(f"pass^{k + 1}" for k in range(len(results.fixed[0].pass_k)))]
    return Table("Tasks solved in all of k trials", header, rows)


def _drafts(results: Results) -> Table:
    def row(name: str, steps: float, drafts: DraftTally) -> list[str]:
        shares = (f"{count / steps:.0%}" for count in (drafts.kept, drafts.wasted))
        seconds = "unknown" if drafts.seconds is None else f"{drafts.seconds:.3g}"
        return [name, *shares, per_thousand(drafts.wasted_usd), seconds]

    named = [(f"router at {name}", point.summary) for name, point in results.points.items()]
    rows = [row(name, each.steps, each.drafts) for name, each in named if each.drafts]
    header = ["Policy", "Steps with a draft kept", "Wasted", "$ wasted / 1k tasks", "Seconds added to a task"]
    return Table("Drafts", header, rows)


def _parts(ledger: Ledger) -> list[tuple[str, Usage]]:
    return [part for part in (("backbone", ledger.backbone), ("router", ledger.router)) if part[1] != Usage()]


def _tokens(usage: Usage) -> list[str]:
    tokens = map(count, (usage.prefill_tokens, usage.cached_tokens, usage.decode_tokens))
    return [*tokens, "unknown" if usage.seconds is None else f"{usage.seconds:.3g}"]


def _ledger(results: Results) -> Table:
    rows = [
        [name, part, *_tokens(usage), per_thousand(usage.usd)]
        for name, each in policies(results)
        for part, usage in _parts(each.ledger)
    ]
    header = ["Policy", "Part", "Uncached prefill", "Cached prefill", "Decode", "Seconds", "$ / 1k tasks"]
    return Table("Tokens, time and cost of a test task", header, rows)


def _ares(results: Results) -> Table:
    """The paper's only cost is the backbone's reasoning tokens, summed over the test tasks."""
    tasks = results.tasks["test"]

    def tokens(*means: float | None) -> str:
        return count(None if None in means else tasks * sum(filter(None, means)))

    def row(name: str, summary: Summary) -> list[str]:
        backbone, router = summary.ledger.backbone, summary.ledger.router
        counts = tokens(backbone.reasoning_tokens), tokens(backbone.decode_tokens)
        costs = (dollars(tasks * part.usd) for part in (backbone, router))
        return [name, f"{summary.success:.1%}", *counts, tokens(router.prefill_tokens, router.decode_tokens), *costs]

    header = ["Policy", results.measures.capitalize(), "Backbone reasoning tokens", "Backbone decode tokens"]
    return Table(
        "In the Ares paper's terms, with the router's cost added: totals over one trial of the test tasks",
        [*header, "Router tokens", "Backbone $", "Router $"],
        [row(*each) for each in policies(results)],
    )


def _fitting(results: Results) -> Table:
    rows = [
        [router_name(name), part, *_tokens(usage), dollars(usage.usd)]
        for name, ledger in results.fitting.ledgers.items()
        for part, usage in _parts(ledger)
    ]
    header = ["Router", "Part", "Uncached prefill", "Cached prefill", "Decode", "Seconds", "$ in all"]
    return Table("Spent once, on fitting", header, rows)


def _endings(results: Results) -> Table:
    names = ENDINGS
    if results.measures == "agreement":
        names = ENDINGS | {"solved": "Agreed throughout", "failed": "Differed somewhere"}
    rows = [[name, *(f"{each.endings.get(x, 0)}" for x in names)] for name, each in policies(results)]
    return Table("Why each test episode ended", ["Policy", *names.values()], rows)


def _shares(results: Results, title: str, key: str, counts: dict[str, list[int]]) -> Table:
    rows = [[name, f"{sum(each)}", *(f"{x / sum(each):.0%}" for x in each)] for name, each in counts.items()]
    return Table(title, [key, "Count", *results.levels], rows)


def _conversations(results: Results) -> Table:
    def row(name: str, summary: Summary) -> list[str]:
        whole = summary.endings.get("solved", 0) / max(sum(summary.endings.values()), 1)
        return [name, f"{whole:.0%}", f"{summary.steps * (1 - summary.success):.2f}", per_thousand(summary.usd)]

    header = ["Policy", "Agree at every step, in every sample", "Wrong steps each", "$ / 1k conversations"]
    return Table("Whole conversations", header, [row(*each) for each in policies(results)])


def _tools(results: Results) -> Table:
    rows = [[x.action, f"{x.steps:,}", *(f"{rate:.0%}" for rate in x.agreement)] for x in results.tools]
    return Table("How often each level repeats each kind of action", ["Action", "Steps", *results.levels], rows)
