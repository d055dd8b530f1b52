"""`--dry-run`: where text would go and about what the run would cost, with no call made and no file written."""

import json
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from urllib.parse import urlsplit

import numpy as np

from effort_router.core.config import Config
from effort_router.core.ledger import Counts, Price
from effort_router.core.llm.prices import prices_of_run
from effort_router.core.messages import Message, Tool, line_of
from effort_router.core.records import Trajectory
from effort_router.data_pipeline.labelling.replay import matcher_of, places_of
from effort_router.envs.loading import load_suite
from effort_router.envs.suite import Suite
from effort_router.experiment.experiment import splits_of
from effort_router.experiment.run_dir import RunDir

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


def _lengths(tools: list[Tool], messages: list[Message]) -> np.ndarray:
    """A prompt's characters before each message, and after the last."""
    return np.cumsum([len(json.dumps(tools)), *(len(line_of(message)) for message in messages)])


def _shape(references: list[Trajectory], config: Config, suite: Suite) -> tuple[float, float, float]:
    """Steps a trajectory, prompt tokens a step, and the share of steps that are messages."""
    if not references:
        return min(STEPS, suite.rules.max_steps), PROMPT_TOKENS, WORDED_SHARE
    matcher, prompts, worded = matcher_of(config, suite), [], 0
    for each in references:
        lengths = _lengths(each.tools, each.messages)
        places = places_of(each, matcher)
        for at in (place.at for place in places):
            # A step of a log may have been sent less than all that came before it.
            length = _lengths(each.tools_at(at), each.history(at))[-1] if at in each.sent else lengths[at]
            prompts.append(length / CHARACTERS_PER_TOKEN)
        worded += sum(not each.messages[place.at].get("tool_calls") for place in places)
    return len(prompts) / len(references), fmean(prompts or [0]), worded / max(len(prompts), 1)


@dataclass(frozen=True)
class _Plan:
    """Each stage's calls, from the sizes of the splits."""

    config: Config
    suite: Suite
    train: int
    validation: int
    test: int

    def spends(self) -> Iterator[Spend]:
        config, suite, training_steps = self.config, self.suite, float(self.train)
        if suite.bought_in == "collect":
            yield from self._answers()
        plays_episodes = suite.calls_backbone and not suite.knows_outcomes
        if plays_episodes:
            searches = 0 if suite.references else (self.train + self.validation) * config.collect.attempts
            episodes = np.full(len(suite.rules.levels), float(self.train))
            episodes[-1] += searches
            yield from self._episodes("collect", episodes)
        if not suite.knows_outcomes:
            training_steps = yield from self._replays(self.validation + (0 if plays_episodes else self.test))
        if "teacher" in config.endpoints:
            yield self._other("rationales", "teacher", training_steps, TEACHER_CALL)
        if plays_episodes:
            yield from self._routed_episodes()

    def _answers(self) -> Iterator[Spend]:
        env, tasks, prices = self.config.env, self.suite.tasks, self.suite.rules.prices
        prompt = fmean(len(task.prompt) + len(env.system or "") for task in tasks) / CHARACTERS_PER_TOKEN
        calls = len(tasks) * len(prices)
        yield Spend("collect", "backbone", calls, len(tasks) * _call_usd(prices, prompt, ANSWER_TOKENS).sum())
        if share := {"judge": 1, "auto": 0.5}.get(env.grading):
            yield self._other("collect", "judge", share * calls, JUDGE_CALL)

    def _replays(self, held_out: float) -> Generator[Spend, None, float]:
        """Returns the number of training steps."""
        config, suite, prices = self.config, self.suite, self.suite.rules.prices
        steps, prompt, worded = _shape(suite.references, config, suite)
        references_each = len(suite.references) / (self.train + held_out) or 1
        exhaustive = config.label.exhaustive_share if config.label.lazy else 1
        drawn = exhaustive + (1 - exhaustive) * np.linspace(*LAZY_SHARES, len(prices))
        calls = config.label.samples * steps * references_each * (held_out + self.train * drawn)
        yield Spend("label", "backbone", calls.sum(), calls @ _call_usd(prices, prompt, STEP_TOKENS))
        if matcher_of(config, suite).messages == "meaning":
            yield self._other("label", "judge", worded * calls.sum(), JUDGE_CALL)
        return self.train * references_each * steps

    def _routed_episodes(self) -> Iterator[Spend]:
        grpo, evaluation, levels = self.config.grpo, self.config.eval, len(self.suite.rules.levels)
        mixed = np.full(levels, 1 / levels)
        if grpo.rollouts != "replay" and grpo.epochs:
            rollouts = grpo.epochs * grpo.group_size + (grpo.task_filter.rollouts if grpo.task_filter else 0)
            yield from self._episodes("grpo", self.train * rollouts * mixed)
        policies = levels + evaluation.points * (2 if grpo.epochs else 1)
        yield from self._episodes("eval", (self.validation + self.test) * evaluation.trials * policies * mixed)

    def _episodes(self, stage: str, per_level: np.ndarray) -> Iterator[Spend]:
        rules = self.suite.rules
        calls = per_level * min(STEPS, rules.max_steps)
        yield Spend(stage, "backbone", calls.sum(), calls @ _call_usd(rules.prices, PROMPT_TOKENS, STEP_TOKENS))
        if "user" in self.config.endpoints:
            yield self._other(stage, "user", calls.sum() * WORDED_SHARE, USER_CALL)

    def _other(self, stage: str, role: str, calls: float, counts: Counts) -> Spend:
        if endpoint := self.config.endpoints.get(role):
            return Spend(stage, role, calls, calls * endpoint.price_of().bill(counts).usd)
        prices = self.suite.rules.prices
        return Spend(stage, "backbone as judge", calls, calls * prices[len(prices) // 2].bill(counts).usd)


def spends(config: Config, suite: Suite) -> Iterator[Spend]:
    splits = splits_of(config, suite)
    return _Plan(config, suite, len(splits["train"]), len(splits["validation"]), len(splits["test"])).spends()


def forecast(config: Config) -> list[str]:
    with prices_of_run(config.run_dir):
        return _forecast(config, load_suite(config))


def _forecast(config: Config, suite: Suite) -> list[str]:
    hosts = defaultdict(list)
    for role, endpoint in config.endpoints.items():
        if not endpoint.in_process:
            hosts[urlsplit(endpoint.url).netloc + (" (this machine)" if endpoint.local else "")].append(role)
    if config.grpo.vllm:
        hosts[urlsplit(config.grpo.vllm.url).netloc].append("the router's rollouts")
    lines = [f"Dry run on {suite.name}: {len(suite.tasks):,} tasks.", *suite.notes, *config.retirements, ""]
    lines += [f"Text would go to {host}: {', '.join(roles)}." for host, roles in hosts.items()]
    lines.append("No other host would get any text." if hosts else "No host would get any text.")
    stages = [*RunDir(config, suite.digest).needs("eval"), "eval"]
    if not (planned := [each for each in spends(config, suite) if each.calls and each.stage in stages]):
        return [*lines, "No model would be called."]

    lines += ["", f"{'Stage':<12}{'Model':<20}{'Calls':>12}{'USD':>12}"]
    lines += [f"{x.stage:<12}{x.role:<20}{x.calls:>12,.0f}{x.usd:>12,.2f}" for x in planned]
    usd = sum(each.usd for each in planned)
    lines.append(f"{'Total':<32}{sum(x.calls for x in planned):>12,.0f}{usd:>12,.2f}")
    low, high = ANSWER_TOKENS if suite.knows_outcomes else STEP_TOKENS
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
