import copy
import json
import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import EVERY_WEIGHT, cli, read_lines
from safetensors.torch import load_file

from effort_router.core.config.recipes import load_config
from effort_router.core.config.training import GrpoConfig, RationaleMode
from effort_router.core.episode import Attempt
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Ledger, Price, Usage
from effort_router.core.records import Episode, Objective
from effort_router.data_pipeline.labelled import LabelledEpisode, read_labelled
from effort_router.data_pipeline.sft_rows import sft_examples
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.experiment.experiment import open_experiment
from effort_router.routers import load_router
from effort_router.routers.learned.router import LearnedRouter
from effort_router.routers.learned.session import Exploration
from effort_router.routers.learned.sources import find_checkpoint
from effort_router.routers.learned.weights import load_checkpoint
from effort_router.training.actions import shared_rows
from effort_router.training.grpo import RouterGRPOTrainer
from effort_router.training.reward import advantages, ledger_reward, paper_reward
from effort_router.training.task_filter import kept_tasks

LEVELS = ["low", "medium", "high"]
OBJECTIVE = Objective(cost_weight=10, step_weight=0.4, step_usd=[0.01, 0.02, 0.05], mean_steps=2, best_level="high")
on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the float32 that a CPU trains in")


def episode(success, ending="finished"):
    return Episode("t", "r", success, ending, ["low", "high"], Ledger(Usage(usd=0.02), Usage(usd=0.005)))


def test_our_reward_charges_backbone_and_router_whatever_the_outcome():
    assert [ledger_reward(episode(x), OBJECTIVE, False, 0.01) for x in (1, 0)] == pytest.approx([0.75, -0.25])
    assert ledger_reward(episode(0, "malformed"), OBJECTIVE, False, 0.01) == pytest.approx(-0.85)
    at_once = Episode("t", "r", 0, "malformed", [], Ledger(Usage(), Usage()))
    assert ledger_reward(at_once, OBJECTIVE, False, 0.01) == pytest.approx(-1.2)


def test_the_papers_reward_charges_levels_on_success_only():
    episodes = [episode(1), episode(0), episode(0, "malformed")]
    assert [paper_reward(each, GrpoConfig(), LEVELS) for each in episodes] == pytest.approx([4.4, 0, -1])
    assert paper_reward(episode(1), GrpoConfig(normalise_length=False), LEVELS) == pytest.approx(3.8)


def test_advantages_are_centred_within_a_group_without_its_crashes_and_scaled_only_on_request():
    rewards = np.array([[1.0, 1.2, np.nan], [np.nan, 0.0, 2.0], [np.nan, 5, np.nan], [np.nan] * 3])
    none = [[0, 0, 0]] * 2
    np.testing.assert_allclose(advantages(rewards, scaled=False), [[-0.1, 0.1, 0], [0, -1, 1], *none])
    np.testing.assert_allclose(advantages(rewards, True), [[-0.707, 0.707, 0], [0, -0.707, 0.707], *none], atol=1e-3)


def test_the_task_filter_keeps_mixed_tasks_and_the_always_solved_whose_reward_varies_most():
    played = {"never": [(0, 0), (0, -1)], "crashed": [], "sometimes": [(1, 4), (0, 0)]}
    played |= {f"always {spread}": [(1, 4), (1, 4 + spread)] for spread in range(10)}
    assert kept_tasks(played, 0.3) == ["sometimes", "always 7", "always 8", "always 9"]


@pytest.fixture
def grpo(demo_run):
    """Opens the demo's experiment with more overrides, and gives it with its SFT checkpoint."""

    def open_with(*settings):
        folder, (recipe, *overrides) = demo_run
        quick = ["grpo.batch_size=2", "grpo.group_size=4", "grpo.micro_batch_tokens=300", "grpo.bfloat16=false"]
        quick += EVERY_WEIGHT
        checkpoint, routing = find_checkpoint(folder / "sft")
        config = load_config(recipe, [*overrides, *quick, *settings])
        return open_experiment(config), *load_checkpoint(checkpoint, routing), routing

    return open_with


def first_step(trainer):
    """Computes the first step's gradient, and gives its rollouts."""
    play, played = trainer._play, []
    trainer._play = lambda plays: played.extend(play(plays)) or played
    trainer.current_gradient_accumulation_steps = 1
    trainer.training_step(trainer.model, next(iter(trainer.get_train_dataloader())))
    return played


def log_probability(plain, routing, choice):
    """Of one choice and its rationale, from plain transformers and the manual's formulas."""
    branch = choice.branch.ids if choice.branch else ()
    hidden = plain.lm.model(torch.tensor([choice.ids + branch])).last_hidden_state[0]
    outputs = torch.tensor(routing.scales) * plain.readout(hidden[-1]) + torch.tensor(routing.offsets)
    objective, charges = routing.objective, torch.tensor(choice.charges)
    usd = torch.tensor(objective.step_usd) * outputs[3:6].exp()
    levels = objective.step_weight * outputs[:3].sigmoid() - objective.cost_weight * usd - charges[:3]
    logp = (torch.cat([levels, levels.max() + outputs[6:] - charges[3]]) / 0.05).log_softmax(-1)[choice.option]
    if choice.branch and (text := choice.branch.text):
        logp = (
            logp + (plain.text_logits(hidden[-len(text) - 1 : -1]) / 0.6).log_softmax(-1)[range(len(text)), text].sum()
        )
    return logp


@on_cpu
@pytest.mark.parametrize(("rationale", "rollouts"), [("after", "live"), ("after", "replay"), ("before", "live")])
def test_a_grpo_step_is_the_policy_gradient(grpo, rationale, rollouts):
    opened, model, tokenizer, routing = grpo(f"grpo.rollouts={rollouts}")
    if rationale == "before":  # a likely end token, so that rationales are short and most are well formed
        view = routing.view.model_copy(update={"glance_tokens": None})
        routing = replace(routing, rationale=RationaleMode(rationale), rationale_tokens=400, view=view)
        model.lm.model.embed_tokens.weight.data[:, 0] = 0.1
        model.lm.model.embed_tokens.weight.data[tokenizer.eos_token_id, 0] = 1.0
    plain = copy.deepcopy(model)
    plain.lm.set_attn_implementation("eager")
    with opened as experiment:
        trainer = RouterGRPOTrainer(experiment, model, tokenizer, routing)
        played = first_step(trainer)

    assert len(played) == 8 and max(len(each.choices) for each in played) > 1
    assert any(choice.option == 3 for each in played for choice in each.choices) == (rationale == "after")
    for each in played:
        if rollouts == "live":
            assert each.reward == each.episode.success - routing.objective.cost_weight * each.episode.ledger.usd
        advantage = each.reward - np.mean([x.reward for x in played if x.episode.task_id == each.episode.task_id])
        for choice in each.choices:
            (-advantage * log_probability(plain, routing, choice) / 8).backward()
    assert plain.readout.weight.grad.abs().max() > 1e-3
    for got, wanted in zip(trainer.model.parameters(), plain.parameters(), strict=True):
        if got.requires_grad:
            torch.testing.assert_close(got.grad, wanted.grad, atol=1e-4, rtol=1e-3)


def test_a_replayed_reward_is_the_sum_of_step_utilities_less_the_router(grpo, monkeypatch):
    opened, model, tokenizer, routing = grpo("grpo.rollouts=replay", "backbone.shared_cache=true")
    monkeypatch.setattr(HelpDesk, "start", None)  # no environment is opened, so no backbone is called
    with opened as experiment:
        for each in first_step(RouterGRPOTrainer(experiment, model, tokenizer, routing)):
            steps, levels = experiment.labelled[each.episode.task_id][1], each.episode.levels
            utility = sum(routing.objective.utilities(x)[LEVELS.index(y)] for x, y in zip(steps, levels, strict=True))
            router = routing.objective.cost_weight * each.episode.ledger.router.usd
            assert router > 0 and each.reward == pytest.approx(utility - router, abs=1e-9)


def test_crashed_episodes_move_nothing_and_an_outage_stops_the_stage(grpo, monkeypatch):
    async def crash(*_):
        raise Crash("the shop is down")

    monkeypatch.setattr(HelpDesk, "step", crash)
    opened, model, tokenizer, routing = grpo("grpo.epochs=1")
    with opened as experiment:
        trainer = RouterGRPOTrainer(experiment, model, tokenizer, routing)
        first_step(trainer)
        assert trainer._metrics["train"]["crashed"] == [8] and not trainer._metrics["train"]["reward"]
        assert not trainer.model.readout.weight.grad.any()
        with pytest.raises(UserError, match="the shop is down"):
            RouterGRPOTrainer(experiment, model, tokenizer, routing).train()


def test_sft_grpo_and_serving_read_the_same_tokens_and_the_router_is_billed_once_for_each(grpo):
    opened, model, tokenizer, routing = grpo()
    routing = replace(routing, offsets=[*routing.offsets[:-1], 100])  # always reads on
    router = LearnedRouter.in_process(model, tokenizer, routing)
    with opened as experiment:
        session = router.start()
        [(played, trajectory)] = experiment.map(experiment.attempt, [Attempt("desk-0", "r", session, 0)], None)
        step = read_labelled(experiment).episodes["train"][0].steps[0]
    steps = [replace(step, at=at) for at, x in enumerate(trajectory.messages) if x["role"] == "assistant"]
    [example] = sft_examples([LabelledEpisode(trajectory, steps)], [], routing, router.encoder)
    [shared] = shared_rows([session.choices], [1.0])
    assert example.row == shared.row and example.steps == len(steps) < len(example.row.marks)
    assert played.ledger.router.prefill_tokens == example.row.tokens
    assert played.ledger.router.usd == pytest.approx(example.row.tokens * routing.price.input / 1e6)


@pytest.mark.parametrize(
    ("trained_so", "cpu_has_it", "dtype"),
    [(True, True, "bfloat16"), (True, False, "float32"), (False, True, "float32"), (None, True, "float32")],
)
def test_a_cpu_reads_in_bfloat16_only_what_was_trained_in_it(grpo, monkeypatch, trained_so, cpu_has_it, dtype):
    monkeypatch.setattr("effort_router.routers.learned.router.BFLOAT16_WIDTH", 1)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": cpu_has_it})
    _, model, tokenizer, routing = grpo()
    router = LearnedRouter.in_process(model, tokenizer, replace(routing, bfloat16=trained_so), "cpu")
    assert router.reader.model.lm.dtype == getattr(torch, dtype)
    assert router.route([{"role": "user", "content": "Please cancel my order with the lamp."}]).level in routing.levels


def test_dear_reading_and_dear_switching_are_avoided(grpo):
    opened, model, tokenizer, routing = grpo()
    routing = replace(routing, offsets=[*routing.offsets[:-1], 0.2])  # reading on is thought to gain a little
    reader = LearnedRouter.in_process(model, tokenizer, routing).reader

    def totals(**changed):
        router = LearnedRouter(reader, tokenizer, replace(routing, **changed))
        sessions = [router.start(None, Exploration(0.05, 0, random.Random(seed))) for seed in range(8)]
        attempts = [Attempt(f"desk-{at}", "r", session, 0) for at, session in enumerate(sessions)]
        episodes = [episode for episode, _ in experiment.map(experiment.attempt, attempts, None)]
        more = sum(choice.option == 3 for session in sessions for choice in session.choices)
        return more, sum(a != b for episode in episodes for a, b in pairwise(episode.levels))

    with opened as experiment:
        assert min(totals()) > 10
        assert totals(price=Price(input=1e4, output=0))[0] == 0
        assert totals(level_prices=[Price(input=1e4, cached=0, output=0)] * 3)[1] == 0


def test_along_directions_grpo_moves_the_read_out_alone_and_live_play_is_not_refitted(demo_run):
    before, after = (load_checkpoint(*find_checkpoint(demo_run[0] / stage))[0] for stage in ("sft", "grpo"))
    assert find_checkpoint(demo_run[0] / "grpo")[1].bfloat16 is False
    assert all(map(torch.equal, before.lm.model.layers.parameters(), after.lm.model.layers.parameters()))
    moved = (before.readout.weight != after.readout.weight).any(1).tolist()
    assert moved[:6] == [True] * 3 + [False] * 3  # the chances of success, and not the costs
    sft, grpo = (find_checkpoint(demo_run[0] / stage)[1] for stage in ("sft", "grpo"))
    assert (sft.scales, sft.offsets) == (grpo.scales, grpo.offsets)


def test_grpo_alone_teaches_a_router_that_knows_nothing(small, recorded_file, tmp_path):
    settings = ["sft.warm_start=false", "sft.learning_rate=0", "grpo.learning_rate=1e-3", "grpo.epochs=6"]
    cli("run", "recorded", *small, *settings, f"env.path={recorded_file}", f"run_dir={tmp_path / 'run'}")
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    before, after = (each["lift"] for each in results["checkpoints"])
    assert before["value"] < 0.01 and after["low"] > 0.05
    assert results["deployment"]["checkpoint"] == "grpo"


@pytest.mark.parametrize("lora", [False, True])
def test_sft_alone_teaches_it_too_and_lora_is_merged(small, base, recorded_file, tmp_path, lora):
    settings = ["sft.warm_start=false", "sft.learning_rate=3e-3", "sft.epochs=8", *["router.lora_rank=2"] * lora]
    settings += ["router.pooling=false", "grpo.epochs=0"]
    cli("run", "recorded", *small, *settings, f"env.path={recorded_file}", f"run_dir={tmp_path / 'run'}")
    assert json.loads((tmp_path / "run" / "results.json").read_text())["checkpoints"][0]["lift"]["low"] > 0.05
    before, after = load_file(base / "model.safetensors"), load_file(tmp_path / "run" / "sft" / "model.safetensors")
    assert before.keys() == after.keys()
    key = "model.layers.0.mlp.up_proj.weight"
    assert (torch.linalg.matrix_rank(after[key] - before[key], rtol=1e-3) == 2) == lora


def test_the_paper_recipe_runs_and_pays_for_its_decode(small, tmp_path):
    simulated = [
        "backbone.model=simulated",
        "backbone.base_url=null",
        "env.tasks=20",
        "router.view.tail_characters=200",
    ]
    quick = ["sft.learning_rate=1e-2", "sft.batch_size=8", "sft.epochs=5", "router.rationale_tokens=48"]
    cli(
        "run",
        "paper",
        *small,
        *simulated,
        *quick,
        "grpo.epochs=0.3",
        "grpo.batch_size=2",
        "grpo.group_size=4",
        f"run_dir={tmp_path}",
    )
    point = json.loads((tmp_path / "results.json").read_text())["checkpoints"][1]["curve"][0]
    assert len(load_router(tmp_path).routing.cost_weights) == 1
    assert point["ledger"]["router"]["decode_usd"] > 0
    assert all(step["kl"] >= 0 for step in read_lines(tmp_path / "grpo_metrics.jsonl"))
    decision = load_router(tmp_path).route([{"role": "user", "content": "Please cancel my order."}])
    assert sum(decision.scores.values()) == pytest.approx(1)


@on_cpu
@pytest.mark.parametrize("weights", ["router.lora_rank=null", "router.lora_rank=2"])
def test_checkpointing_and_smaller_micro_batches_change_no_gradient(small, tmp_path, weights):
    thrifty = [f"{x}.{y}" for x in ("sft", "grpo") for y in ("gradient_checkpointing=true", "micro_batch_tokens=1")]
    for name, settings in {"plain": [], "thrifty": thrifty}.items():
        arguments = ["demo", *small, weights, "sft.learning_rate=0", "grpo.epochs=0.1", f"run_dir={tmp_path / name}"]
        arguments += ["env.tasks=16", "grpo.batch_size=4", "grpo.group_size=4"]
        arguments += ["sft.bfloat16=false", "grpo.bfloat16=false", *EVERY_WEIGHT]
        for stage in ("collect", "label", "rationales", "sft", "grpo"):
            cli(stage, *arguments, *settings)
    for stage in ("sft", "grpo"):
        one, other = (read_lines(tmp_path / name / f"{stage}_metrics.jsonl")[0] for name in ("plain", "thrifty"))
        assert 0 < one["grad_norm"] == pytest.approx(other["grad_norm"], rel=1e-2)
