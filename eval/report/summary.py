"""The verdict and the headline tables. They hold no text of the user's but the names of the levels."""

from collections import Counter

from effort_router.core.ledger import dollars
from effort_router.core.text import Table
from effort_router.eval.report.formats import Interval, count, per_thousand, percent, policy_name, router_name
from effort_router.eval.results import FEWEST_TEST_TASKS, Results, Summary, best_router


def heading(results: Results) -> str:
    folds = f", {len(results.folds)}-fold cross-validation" if results.folds else ""
    return f"Results on {results.suite}{folds}" + (" (simulated backbone)" if results.simulated else "")


def verdict(results: Results) -> list[str]:
    """What to deploy, in the first line; then what it saves, and how sure that is."""
    if results.too_few:
        lines = [
            f"{results.test_prompts} test tasks are too few to tell whether routing pays. "
            f"Use always-{results.deployment.baseline} for now.",
            f"An interval needs at least {FEWEST_TEST_TASKS} distinct test tasks, and telling one point of "
            f"{results.measures} from none takes hundreds.",
        ]
    else:
        lines = [*(_across_folds(results) if results.folds else _advice(results)), *_lift(results)]
    if results.measures == "agreement":
        lines.append(_agreement(results))
    return lines


def _advice(results: Results) -> list[str]:
    chosen = results.deployment
    policy, baseline = policy_name(chosen.router, chosen.level), f"always-{chosen.baseline}"
    tolerance = f"the {100 * chosen.tolerance:g}-point tolerance"
    saved = _where(results)
    if chosen.usd_per_task:
        return _within_budget(results) + saved
    if chosen.level == chosen.baseline:
        more = chosen.more_validation_tasks
        return [
            f"Use {baseline}{' for now' if more else ''}. On {results.tasks['validation']:,} validation tasks, "
            f"nothing cheaper could be shown to stay within {tolerance}.",
            f"About {more:,} more validation tasks might show something; a wider baseline.tolerance needs fewer."
            if more
            else "More tasks are unlikely to change that; a wider baseline.tolerance may.",
            *saved,
        ]

    effect, why = _effect(results), f"It was the cheapest choice that stayed within {tolerance} on validation tasks."
    lost = chosen.success_change.value < -chosen.tolerance
    if lost or chosen.saving.value <= 0:
        return [
            f"Use {baseline}. Validation tasks chose {policy}, but on test tasks it "
            + (f"lost more than {tolerance}." if lost else "saved nothing."),
            f"It {effect}.",
            *(["Test tasks never move the saved router, which keeps to validation's point."] if chosen.point else []),
        ]
    if chosen.router and not _beats_chance(results):
        first = f"No clear winner: {policy} {effect}, but has not been shown to beat a random mix of fixed levels."
    else:
        first = f"{'Deploy' if chosen.router else 'Use'} {policy}. It {effect}."
    return [first, f"{why} {_certainty(results)}", *_break_even(results), *saved]


def _effect(results: Results) -> str:
    chosen = results.deployment
    baselines = {each.baseline for each in results.folds or [chosen]}
    against = f"always-{chosen.baseline}" if len(baselines) == 1 else "each fold's best level"
    return (
        f"saves {percent(chosen.saving)} of total cost against {against}, "
        f"and changes {results.measures} by {Interval(chosen.success_change)} points"
    )


def _beats_chance(results: Results) -> bool:
    [router] = [each for each in results.routers if each.name == results.deployment.router]
    return router.lift.low > 0 or results.deployment.above_random_mix.low > 0


def _certainty(results: Results) -> str:
    chosen = results.deployment
    doubts = ["no saving at all"] if chosen.saving.low <= 0 else []
    if chosen.success_change.low < -chosen.tolerance:
        doubts.append(f"a loss of {-100 * chosen.success_change.low:.1f} points")
    finding = f"cannot rule out {' or '.join(doubts)}" if doubts else "bear that out"
    return f"The {results.test_prompts:,} test tasks {finding}; the intervals are 95%."


def _break_even(results: Results) -> list[str]:
    chosen = results.deployment
    if not chosen.break_even_router_price:
        return []
    price = f"The saving would vanish at ${dollars(chosen.break_even_router_price)} per million router tokens"
    if chosen.router == chosen.checkpoint and results.router_price is not None:
        return [f"{price}; they are charged at ${dollars(results.router_price)}."]
    return [f"{price}."]


def _where(results: Results) -> list[str]:
    """What router/ does, where that is not plain from the advice."""
    chosen = results.deployment
    lines = [f"The saved router answers {chosen.point.level}."] if chosen.point and chosen.point.level else []
    if chosen.router and chosen.router != chosen.checkpoint:
        lines.append(
            f"`effort-router serve` runs only the learned router; {policy_name(chosen.router, None)} is in "
            "`effort_router.routers.baselines`."
        )
    return lines


def _within_budget(results: Results) -> list[str]:
    chosen = results.deployment
    policy, usd = policy_name(chosen.router, chosen.level), chosen.usd_per_task or 0
    budget = f"the budget of ${dollars(usd)} a task"
    over = ", which is over it" if chosen.summary.usd > usd else ""
    if not chosen.within_budget:
        first = f"Nothing could be shown to fit {budget}. The cheapest choice is {policy}."
    elif chosen.router and not _beats_chance(results):
        first = f"No clear winner within {budget}: {policy} did best, but may be no better than a random mix of levels."
    else:
        first = f"{'Deploy' if chosen.router else 'Use'} {policy}: it did best on validation tasks within {budget}."
    return [first, f"On test tasks it costs ${dollars(chosen.summary.usd)} a task{over}. It {_effect(results)}."]


def _across_folds(results: Results) -> list[str]:
    chosen = Counter(policy_name(each.router, each.level) for each in results.folds)
    choices = ", ".join(f"{name} in {folds}" for name, folds in chosen.most_common())
    kept = all(each.level == each.baseline and not each.usd_per_task for each in results.folds)
    return [
        f"Of {len(results.folds)} folds, validation tasks chose {choices}.",
        "No fold could show a cheaper choice to be safe, so nothing is saved."
        if kept
        else f"On all folds' test tasks, following each fold's choice {_effect(results)}.",
        "Run without folds for a router to deploy.",
    ]


def _lift(results: Results) -> list[str]:
    """Of one router only, and that picked on validation tasks: the best of many on test tasks would be luck."""
    if not (best := best_router(results.routers, results.deployment.router)):
        return []
    reading = "beats" if best.lift.low > 0 else "is worse than" if best.lift.high < 0 else "cannot be told from"
    return [
        f"Over the whole cost range, its own cost included, the {router_name(best.name)} router's lift is "
        f"{Interval(best.lift)} points: it {reading} the best random mix of fixed levels."
    ]


def _agreement(results: Results) -> str:
    chosen = results.deployment
    other = not (results.too_few or results.folds or chosen.level == chosen.baseline)
    return (
        "This measured agreement with the logs, step by step, and not task success. "
        f"Run again, always-{chosen.baseline} itself agrees with them {chosen.baseline_summary.success:.1%} of the time"
        + (f", and {policy_name(chosen.router, chosen.level)} {chosen.summary.success:.1%}" if other else "")
        + ". For the real test, route a share of live traffic with `effort-router serve --share`."
    )


def policies(results: Results) -> list[tuple[str, Summary]]:
    """The fixed levels, and each router at one point."""
    fixed = [(f"always-{each.name}", each) for each in results.fixed]
    return fixed + [(router_name(each.name), each.curve[each.shown]) for each in results.routers]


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
