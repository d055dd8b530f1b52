"""From test outcomes to the figures of `results.json`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import astuple
from functools import partial
from itertools import count
from statistics import fmean

import numpy as np

from effort_router.core.config import Config
from effort_router.core.ledger import MILLION, Ledger, mean_count, total
from effort_router.core.records import DraftTally, Episode, Step, Trajectory
from effort_router.eval import statistics
from effort_router.eval.head_to_head import Play, Plays, action_kind
from effort_router.eval.outcomes import BASELINE, Outcomes
from effort_router.eval.results import (
    Behaviour,
    Deployment,
    Example,
    ExampleStep,
    Figures,
    Selection,
    Summary,
    ToolAgreement,
)
from effort_router.eval.statistics import BACKBONE_COST, COST, SUCCESS, Estimate, bootstrap, lift, mix_success

STEPS_SHOWN = 20
ACTIONS_SHOWN = 12
TOOLS_SHOWN = 40
STRETCHES = 6  # of SALE's order of tasks


def summarise(outcomes: Outcomes, name: str, policy: Plays, fresh_trials: bool) -> Summary:
    """Each task counts once, however many of its trials are left."""
    tasks = [[play.episode for play in trials] for trials in outcomes.paired(policy)]
    episodes = [episode for trials in tasks for episode in trials]
    used = Counter(level for episode in episodes for level in episode.levels)
    ledger = Ledger(
        total((total((x.ledger.backbone for x in trials), len(trials)) for trials in tasks), len(tasks)),
        total((total((x.ledger.router for x in trials), len(trials)) for trials in tasks), len(tasks)),
    )
    solved = [[episode.success == 1 for episode in trials] for trials in tasks]
    most = max(map(len, tasks))
    return Summary(
        name=name,
        success=fmean(fmean(episode.success for episode in trials) for trials in tasks),
        usd=ledger.usd,
        ledger=ledger,
        steps=used.total() / len(episodes),
        level_shares={level: used[level] / max(used.total(), 1) for level in outcomes.levels},
        endings=dict(Counter(_ending(play) for trials in policy for play in trials)),
        pass_k=[statistics.pass_k(solved, k + 1) for k in range(most)] if fresh_trials and most > 1 else [],
        drafts=_mean_drafts(episodes),
    )


def _mean_drafts(episodes: list[Episode]) -> DraftTally | None:
    if not any(episode.drafts for episode in episodes):
        return None
    kept, wasted, usd, seconds = zip(*(astuple(each.drafts or DraftTally()) for each in episodes), strict=True)
    return DraftTally(fmean(kept), fmean(wasted), fmean(usd), mean_count(seconds))


def _ending(play: Play) -> str:
    episode = play.episode
    return episode.ending if episode.ending != "finished" else "solved" if episode.success == 1 else "failed"


def summarise_curve(outcomes: Outcomes, name: str, fresh_trials: bool) -> list[Summary]:
    summaries = []
    for number, policy in enumerate(outcomes.plays[name], start=1):
        labels = {play.episode.router for trials in policy for play in trials}  # they differ between folds
        label = labels.pop() if len(labels) == 1 else f"{name}, point {number}"
        summaries.append(summarise(outcomes, label, policy, fresh_trials))
    return summaries


def _paired(outcomes: Outcomes, config: Config, figure: Callable[..., float], *tables: np.ndarray) -> Estimate:
    """`figure` of the tables' means, with its interval."""
    ends = np.cumsum([table.shape[1] for table in tables])
    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    joined = np.concatenate(tables, axis=1)
    return bootstrap(
        lambda means: figure(*(means[x] for x in parts)), joined, outcomes.clusters, config.eval.resamples, config.seed
    )


def lift_gain(outcomes: Outcomes, name: str, other: str, config: Config) -> Estimate:
    def gain(fixed: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> float:
        return lift(fixed, ours) - lift(fixed, theirs)

    return _paired(outcomes, config, gain, outcomes.fixed, outcomes.curves[name], outcomes.curves[other])


def measure(outcomes: Outcomes, name: str, config: Config, validation_lift: float, fresh_trials: bool) -> Figures:
    fixed, routed = outcomes.fixed, outcomes.curves[name]
    apgr = _paired(outcomes, config, statistics.apgr, fixed, routed)
    return Figures(
        name=name,
        validation_lift=validation_lift,
        lift=_paired(outcomes, config, lift, fixed, routed),
        lift_without_router_cost=lift(fixed.mean(0), routed.mean(0)[:, [BACKBONE_COST, SUCCESS]]),
        apgr=None if math.isnan(apgr.value + apgr.low + apgr.high) else apgr,
        saving_at_equal_success=_paired(
            outcomes,
            config,
            lambda baseline, curve: statistics.saving_at_equal_success(baseline[0], curve),
            outcomes.table(BASELINE),
            routed,
        ),
        curve=summarise_curve(outcomes, name, fresh_trials),
        shown=routed.shape[1] // 2,
    )


def measure_point(outcomes: Outcomes, name: str, choice: Selection, config: Config, fresh_trials: bool) -> Deployment:
    [summary], [against] = (summarise_curve(outcomes, each, fresh_trials) for each in (name, BASELINE))
    chosen, baseline = outcomes.table(name), outcomes.table(BASELINE)
    router_tokens = (summary.ledger.router.prefill_tokens or 0) + (summary.ledger.router.decode_tokens or 0)
    spared = against.usd - summary.ledger.backbone.usd
    saving = change = loss = Estimate(0, 0, 0)
    if outcomes.plays[name] != outcomes.plays[BASELINE]:
        compare = partial(
            statistics.against_baseline, clusters=outcomes.clusters, resamples=config.eval.resamples, seed=config.seed
        )
        pairs = np.concatenate([chosen, baseline], axis=1)
        saving, change = in_tasks = compare(pairs)
        if outcomes.by_step:
            pairs[:, 0, SUCCESS] = pairs[:, 1, SUCCESS] - outcomes.losses(name)[:, 0]
            in_tasks = compare(pairs)
        loss = Estimate(-in_tasks[1].value, -in_tasks[1].high, -in_tasks[1].low)
    return Deployment(
        **vars(choice),
        summary=summary,
        baseline_summary=against,
        success_change=change,
        saving=saving,
        loss=loss,
        random_mix_success=mix_success(outcomes.fixed.mean(0), summary.usd),
        above_random_mix=_paired(
            outcomes,
            config,
            lambda fixed, ours: ours[0, SUCCESS] - mix_success(fixed, ours[0, COST]),
            outcomes.fixed,
            chosen,
        ),
        break_even_router_price=spared / router_tokens * MILLION if router_tokens and spared > 0 else None,
    )


def behaviour(outcomes: Outcomes, router: str, policy: Plays, at: str | None, examples: int) -> Behaviour:
    plays = [play for trials in outcomes.paired(policy) for play in trials]
    steps = [
        (number, note, level)
        for play in plays
        for number, (note, level) in enumerate(zip(play.steps, play.episode.levels, strict=True), start=1)
    ]
    common = dict(Counter(note.action for _, note, _ in steps).most_common(ACTIONS_SHOWN))
    by_action = _counts(outcomes, ((x.action if x.action in common else "other", level) for _, x, level in steps))
    firsts = [trials[0] for trials in outcomes.paired(policy)[:examples]]
    return Behaviour(
        router=router,
        at=at,
        by_step=_counts(outcomes, ((f"{n}" if n < STEPS_SHOWN else f"{STEPS_SHOWN}+", level) for n, _, level in steps)),
        by_action=dict(sorted(by_action.items(), key=lambda item: -sum(item[1]))),
        by_observation=_counts(outcomes, ((note.after, level) for _, note, level in steps)),
        examples=[_example(number, play) for number, play in enumerate(firsts, start=1)],
    )


def _example(number: int, play: Play) -> Example:
    episode = play.episode
    steps = [
        ExampleStep(level, usd, note.observation_text or note.after, note.action_text or note.action)
        for level, usd, note in zip(episode.levels, episode.step_usd, play.steps, strict=True)
    ]
    has_text = any(note.observation_text is not None for note in play.steps)
    return Example(episode.task_id if has_text else f"Example {number}", episode.success, _ending(play), steps)


def sale_shares(outcomes: Outcomes) -> dict[str, list[int]]:
    if "sale" not in outcomes.plays:
        return {}
    curve = outcomes.plays["sale"]
    plays = [play for trials in outcomes.paired(curve[len(curve) // 2]) for play in trials]
    plays.sort(key=lambda play: play.position)
    tasks = plays[-1].position + 1
    width = math.ceil(tasks / STRETCHES)

    def stretch(play: Play) -> str:
        first = play.position // width * width
        return f"{first + 1} to {min(first + width, tasks)}"

    return _counts(outcomes, ((stretch(play), level) for play in plays for level in play.episode.levels[:1]))


def _counts(outcomes: Outcomes, keyed_levels: Iterable[tuple[str, str]]) -> dict[str, list[int]]:
    counts: dict[str, list[int]] = {}
    for key, level in keyed_levels:
        counts.setdefault(key, [0] * len(outcomes.levels))[outcomes.levels.index(level)] += 1
    return counts


def tool_agreement(episodes: Iterable[tuple[Trajectory, list[Step]]], name_tools: bool) -> list[ToolAgreement]:
    """The commonest actions first. Where names are private, tools are numbered."""
    rates = defaultdict(list)
    for trajectory, steps in episodes:
        for step in steps:
            action = action_kind(trajectory.messages[step.at : step.at + 1], name_tools=True)
            rates[action].append([each.match_rate for each in step.evidence.values()])
    commonest, numbers = sorted(rates, key=lambda action: -len(rates[action]))[:TOOLS_SHOWN], count(1)
    return [
        ToolAgreement(
            action if name_tools or action == "message" else f"call of tool {next(numbers)}",
            len(rates[action]),
            np.mean(rates[action], axis=0).tolist(),
        )
        for action in commonest
    ]
