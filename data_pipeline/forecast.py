"""`--dry-run`: where text would go and about what the run would cost, with no call made and no file written."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from urllib.parse import urlsplit

import numpy as np

from effort_router.core.config import Config
from effort_router.core.ledger import Counts, Price
from effort_router.core.messages import line_of
from effort_router.core.records import Trajectory
from effort_router.core.run_dir import RunDir
from effort_router.data_pipeline.replay import matcher_of, places_of
from effort_router.envs.experiment import splits_of
from effort_router.envs.suite import Suite, load_suite

CHARACTERS_PER_TOKEN = 4
# Output tokens of a call at the cheapest and the dearest level. A step's are near the Ares paper's on τ-bench Retail.
STEP_TOKENS, ANSWER_TOKENS = (60, 700), (500, 5000)
STEPS, PROMPT_TOKENS = 14, 3200  # of an episode that has not been seen
LAZY_SHARES = (0.8, 0.3)  # of the cheapest and the dearest level's samples that lazy replay draws
WORDED_SHARE = 0.5  # of an unseen episode's steps that are messages, which need the judge
JUDGE_CALL, TEACHER_CALL, USER_CALL = (Counts(input=x, output=y) for x, y in ((400, 200), (3000, 600), (1000, 50)))


@dataclass(frozen=True)
class Spend:
    stage: str
    role: str
    calls: float
    usd: float


def _call_usd(prices: Sequence[Price], prompt: float, outputs: tuple[int, int]) -> np.ndarray:
    """At each level, with nothing cached."""
    tokens = np.geomspace(*outputs, len(prices))
    return np.array([price.bill(Counts(input=prompt, output=x)).usd for price, x in zip(prices, tokens, strict=True)])


def _shape(references: list[Trajectory], config: Config, suite: Suite) -> tuple[float, float, float]:
    """Steps a trajectory, prompt tokens a step, and the share of steps that are messages."""
    matcher, prompts, worded = matcher_of(config, suite), [], 0
    for each in references:
        lengths = np.cumsum([len(json.dumps(each.tools)), *(len(line_of(message)) for message in each.messages)])
        places = places_of(each, matcher)
        prompts += [lengths[place.at] / CHARACTERS_PER_TOKEN for place in places]
        worded += sum(not each.messages[place.at].get("tool_calls") for place in places)
    return len(prompts) / len(references), fmean(prompts or [0]), worded / max(len(prompts), 1)


def spends(config: Config, suite: Suite) -> Iterator[Spend]:
    splits = splits_of(config, suite)
    train, validation, test = len(splits["train"]), len(splits["validation"]), len(splits["test"])
    prices, levels = suite.rules.prices, suite.rules.levels
    roles = config.endpoints

    def other(stage: str, role: str, calls: float, counts: Counts) -> Spend:
        price = roles[role].price_of() if role in roles else prices[len(levels) // 2]
        return Spend(stage, role if role in roles else "backbone as judge", calls, calls * price.bill(counts).usd)

    def episodes(stage: str, per_level: np.ndarray) -> Iterator[Spend]:
        calls = per_level * min(STEPS, suite.rules.max_steps)
        yield Spend(stage, "backbone", calls.sum(), calls @ _call_usd(prices, PROMPT_TOKENS, STEP_TOKENS))
        if "user" in roles:
            yield other(stage, "user", calls.sum() * WORDED_SHARE, USER_CALL)

    each_level, training_steps = np.ones(len(levels)), float(train)
    live = suite.open is not None and not suite.recorded and not suite.answers
    if suite.answers:
        prompt = fmean(len(task.prompt) + len(config.env.system or "") for task in suite.tasks) / CHARACTERS_PER_TOKEN
        calls = len(suite.tasks) * each_level
        yield Spend("collect", "backbone", calls.sum(), calls @ _call_usd(prices, prompt, ANSWER_TOKENS))
        if share := {"judge": 1, "auto": 0.5}.get(config.env.grading):
            yield other("collect", "judge", share * calls.sum(), JUDGE_CALL)
    elif not suite.recorded:
        steps, prompt, worded = min(STEPS, suite.rules.max_steps) * 1.0, PROMPT_TOKENS * 1.0, WORDED_SHARE
        training, held_out = train * 1.0, validation + (0.0 if live else test)
        if suite.references:
            steps, prompt, worded = _shape(suite.references, config, suite)
            training, held_out = (len(suite.references) * x / (training + held_out) for x in (training, held_out))
        if live:
            attempts = 0 if suite.references else (train + validation) * config.collect.attempts
            yield from episodes("collect", train * each_level + attempts * np.eye(len(levels))[-1])
        exhaustive = config.label.exhaustive_share if config.label.lazy else 1
        drawn = exhaustive + (1 - exhaustive) * np.linspace(*LAZY_SHARES, len(levels))
        calls, training_steps = config.label.samples * steps * (held_out + training * drawn), training * steps
        yield Spend("label", "backbone", calls.sum(), calls @ _call_usd(prices, prompt, STEP_TOKENS))
        if matcher_of(config, suite).messages == "meaning":
            yield other("label", "judge", worded * calls.sum(), JUDGE_CALL)
    if "teacher" in roles:
        yield other("rationales", "teacher", training_steps, TEACHER_CALL)
    if live:
        mixed = each_level / len(levels)
        if (grpo := config.grpo).rollouts != "replay" and grpo.epochs:
            rollouts = grpo.epochs * grpo.group_size + (grpo.task_filter.rollouts if grpo.task_filter else 0)
            yield from episodes("grpo", train * rollouts * mixed)
        policies = len(levels) + config.eval.points * (2 if config.grpo.epochs else 1)
        yield from episodes("eval", (validation + test) * config.eval.trials * policies * mixed)


def forecast(config: Config) -> list[str]:
    suite = load_suite(config)
    hosts = defaultdict(list)
    for role, endpoint in config.endpoints.items():
        if not endpoint.in_process:
            hosts[urlsplit(endpoint.url).netloc + (" (this machine)" if endpoint.local else "")].append(role)
    if config.grpo.vllm:
        hosts[urlsplit(config.grpo.vllm.url).netloc].append("the router's rollouts")
    lines = [f"Dry run on {suite.name}: {len(suite.tasks):,} tasks.", *suite.notes, ""]
    lines += [f"Text would go to {host}: {', '.join(roles)}." for host, roles in hosts.items()]
    lines.append("No other host would get any text." if hosts else "No host would get any text.")
    stages = [*RunDir(config, suite.digest).needs("eval"), "eval"]
    if not (planned := [each for each in spends(config, suite) if each.calls and each.stage in stages]):
        return [*lines, "No model would be called."]

    lines += ["", f"{'Stage':<12}{'Model':<20}{'Calls':>12}{'USD':>12}"]
    lines += [f"{x.stage:<12}{x.role:<20}{x.calls:>12,.0f}{x.usd:>12,.2f}" for x in planned]
    usd = sum(each.usd for each in planned)
    lines.append(f"{'Total':<32}{sum(x.calls for x in planned):>12,.0f}{usd:>12,.2f}")
    low, high = ANSWER_TOKENS if suite.answers else STEP_TOKENS
    lines.append(
        f"\nThis assumes {low:,} to {high:,} output tokens a call, by level, and no cached input or saved calls. "
        "Models differ several times over."
    )
    if set(config.routers or []) - {"learned", "fixed"}:
        lines.append("Fitting and playing the baseline routers is not included.")
    if config.budget_usd is not None and usd > config.budget_usd:
        then = "A random sample would be bought to fit." if suite.bought_in else "The run would stop there, resumably."
        lines.append(f"That is more than budget_usd={config.budget_usd:g}. {then}")
    return lines
