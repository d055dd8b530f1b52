import asyncio
import json
from statistics import fmean

import pytest
from conftest import cli, read_lines

from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt, Decision, run_episode
from effort_router.core.ledger import Counts, Usage
from effort_router.core.wire.api import Reply
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.builtin.simulator import _message
from effort_router.envs.builtin.solver import next_move
from effort_router.envs.builtin.tasks import generate
from effort_router.envs.loading import load_suite
from effort_router.experiment.experiment import open_experiment
from effort_router.routers.fixed import FixedRouter

RULES = load_suite(load_config("demo", ["env.tasks=10"])).rules


class Scripted:
    """Acts perfectly, but for one wrong action the first time that it should call `slip_at`."""

    def __init__(self, slip_at=None, mistake=0):
        self.slip_at, self.mistake, self.requests = slip_at, mistake, []

    async def complete(self, request):
        self.requests.append(request)
        move = next_move(request.messages)
        action = move.right
        if action[0] == self.slip_at:
            self.slip_at, action = None, move.mistakes[self.mistake]
        prompt = 100 * len(request.messages)
        return Reply(_message(action, len(request.messages)), Counts(input=prompt, cached=prompt, output=10))


class Alternating:
    async def decide(self, messages, cached):
        return Decision("high" if len(messages) % 4 else "low", usage=Usage(usd=1), guidance="Take care.")


def play(seed, backbone, router=None):
    return asyncio.run(run_episode(Attempt("t", "r", router or FixedRouter("low"), 0), HelpDesk(seed), backbone, RULES))


def seed_with(words):
    return next(seed for seed in range(100) if words in generate(seed).requests[0])


def test_every_task_is_solved_by_acting_perfectly():
    assert all(play(seed, Scripted())[0].success == 1 for seed in range(200))


@pytest.mark.parametrize(
    ("words", "tool", "mistake", "success"),
    [
        ("cancel", "list_orders", 0, 1),
        ("pickup", "redirect_order", 0, 1),
        ("keeping", "refund_order", 3, 1),  # more than was paid, so the shop refuses
        ("refund", "refund_order", 0, 0),
        ("exchange", "exchange_item", 0, 0),
    ],
)
def test_some_wrong_steps_cost_a_step_and_others_the_task(words, tool, mistake, success):
    seed = seed_with(words)
    episode, _ = play(seed, Scripted(tool, mistake))
    assert episode.success == success
    if success:
        assert len(episode.levels) == len(play(seed, Scripted())[0].levels) + 1


@pytest.mark.parametrize(("name", "arguments"), [("_order", "{}"), ("get_order", "{"), ("get_order", '{"order": []}')])
def test_a_broken_call_gets_an_error_back(name, arguments):
    action = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": name, "arguments": arguments}}]}
    [reply] = asyncio.run(HelpDesk(0).step(action)).messages
    assert list(json.loads(reply["content"])) == ["error"]


def test_uncached_input_is_each_levels_prompt_at_its_last_use():
    backbone = Scripted()
    episode, trajectory = play(0, backbone, Alternating())
    last_prompt = {request.level.name: 100 * len(request.messages) for request in backbone.requests}
    assert len(last_prompt) == 2
    assert episode.ledger.backbone.prefill_tokens == sum(last_prompt.values())
    assert episode.ledger.usd == pytest.approx(episode.ledger.backbone.usd + len(episode.levels))
    assert all(request.messages[-1]["content"] == "Take care." for request in backbone.requests)
    assert "Take care." not in str(trajectory.messages)


def fixed_episodes(tmp_path, level, *overrides):
    with open_experiment(load_config("demo", [f"run_dir={tmp_path}", *overrides])) as experiment:
        attempts = [Attempt(task, level, FixedRouter(level), 0) for task in experiment.tasks]
        return [episode for episode, _ in experiment.map(experiment.attempt, attempts, None)]


def test_in_the_simulator_a_higher_level_does_better_and_thinks_longer(tmp_path):
    by_level = [fixed_episodes(tmp_path, level, "env.tasks=500") for level in ("low", "medium", "high")]
    success = [fmean(x.success for x in episodes) for episodes in by_level]
    tokens = [fmean(x.ledger.backbone.reasoning_tokens / len(x.levels) for x in episodes) for episodes in by_level]
    assert 0.3 < success[0] < success[1] < success[2] < 0.8
    assert 4 * tokens[0] < tokens[1] < tokens[2] / 4


def test_the_simulators_labels_are_near_the_papers_mix(tmp_path):
    for stage in ("collect", "label"):
        cli(stage, "demo", "env.tasks=200", f"run_dir={tmp_path}")
    labels = [step["label"] for step in read_lines(tmp_path / "steps.jsonl") if step["label"]]
    shares = [labels.count(level) / len(labels) for level in ("low", "medium", "high")]
    assert shares == pytest.approx([0.57, 0.14, 0.28], abs=0.07)


@pytest.mark.parametrize(
    ("override", "ending"), [("env.max_steps=2", "step_limit"), ("backbone.max_output_tokens=9", "truncated")]
)
def test_an_episode_says_why_it_ended(tmp_path, override, ending):
    episodes = fixed_episodes(tmp_path, "low", "env.tasks=10", override)
    assert {(x.ending, x.success) for x in episodes} == {(ending, 0)}
