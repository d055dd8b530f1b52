import copy
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import cli, read_lines
from safetensors.torch import load_file

from effort_router.core.config.training import GrpoConfig
from effort_router.core.episode import Attempt
from effort_router.core.ledger import Ledger, Usage
from effort_router.core.recipes import load_config
from effort_router.core.records import Episode
from effort_router.data_pipeline.labelled import LabelledEpisode, read_labelled
from effort_router.data_pipeline.sft_rows import sft_examples
from effort_router.envs.experiment import open_experiment
from effort_router.routers import load_router
from effort_router.routers.sources import find_checkpoint
from effort_router.routers.weights import load_checkpoint
from effort_router.training import grpo
from effort_router.training.reward import advantages, ledger_reward, paper_reward
from effort_router.training.warm_start import ridge_readout

LEVELS = ["low", "medium", "high"]
on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the float32 that a CPU trains in")


def episode(success, ending="finished"):
    return Episode("t", "r", success, ending, ["low", "high"], Ledger(Usage(usd=0.02), Usage(usd=0.005)))


def test_our_reward_charges_backbone_and_router_whatever_the_outcome():
    assert [ledger_reward(episode(x), 10, 0.1) for x in (1, 0)] == pytest.approx([0.75, -0.25])
    assert ledger_reward(episode(0, "malformed"), 10, 0.1) == pytest.approx(-1.25)


def test_the_papers_reward_charges_levels_on_success_only():
    episodes = [episode(1), episode(0), episode(0, "malformed")]
    assert [paper_reward(each, GrpoConfig(), LEVELS) for each in episodes] == pytest.approx([4.4, 0, -1])


def test_advantages_are_centred_within_a_group_and_scaled_only_on_request():
    rewards = np.array([[1.0, 1.2], [0.0, 2.0]])
    np.testing.assert_allclose(advantages(rewards, scaled=False), [[-0.1, 0.1], [-1, 1]])
    np.testing.assert_allclose(advantages(rewards, scaled=True), [[-0.707, 0.707]] * 2, atol=1e-3)


def test_the_warm_start_recovers_a_linear_read_out():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(2000, 5)) * [1, 10, 0.1, 1, 1] + 3, rng.normal(size=(3, 5))
    fitted, offsets = ridge_readout(features, features @ weights.T + [1, 2, 3])
    np.testing.assert_allclose(fitted, weights, atol=0.01)
    np.testing.assert_allclose(offsets, [1, 2, 3], atol=0.05)


@on_cpu
@pytest.mark.parametrize("rationale", ["after", "before"])
def test_a_grpo_step_is_the_policy_gradient(demo_run, monkeypatch, rationale):
    folder, (recipe, *overrides) = demo_run
    config = load_config(recipe, [*overrides, "grpo.batch_size=2", "grpo.group_size=4", "grpo.micro_batch_tokens=300"])
    checkpoint, routing = find_checkpoint(folder / "sft")
    routing = replace(routing, rationale=rationale, rationale_tokens=400)
    model, tokenizer = load_checkpoint(checkpoint, routing)
    if rationale == "before":  # a likely end token, so that rationales are short and most are well formed
        model.lm.model.embed_tokens.weight.data[:, 0] = 0.1
        model.lm.model.embed_tokens.weight.data[tokenizer.eos_token_id, 0] = 1.0
    plain = copy.deepcopy(model)
    plain.lm.set_attn_implementation("eager")

    played = []
    with open_experiment(config) as experiment:
        attempt = experiment.attempt

        async def recording(each):
            result = await attempt(each)
            played.append((each.task_id, result[0], each.router.choices))
            return result

        monkeypatch.setattr(experiment, "attempt", recording)
        trainer = grpo.RouterGRPOTrainer(experiment, model, tokenizer, routing)
        trainer.current_gradient_accumulation_steps = 1
        trainer.training_step(model, next(iter(trainer.get_train_dataloader())))

    assert len(played) == 8 and max(len(choices) for _, _, choices in played) > 1
    rewards = [(task, each.success - routing.objective.cost_weight * each.ledger.usd) for task, each, _ in played]
    for (task, reward), (_, _, choices) in zip(rewards, played, strict=True):
        advantage = reward - np.mean([other for same, other in rewards if same == task])
        for choice in choices:
            branch = choice.branch.ids if choice.branch else ()
            hidden = plain.lm.model(torch.tensor([choice.ids + branch])).last_hidden_state[0]
            values = routing.scale * plain.readout(hidden[-1]) + torch.tensor(choice.shift)
            logp = (values / 0.05).log_softmax(-1)[choice.level]
            if branch:
                text = choice.branch.text
                logp = (
                    logp
                    + (plain.text_logits(hidden[-len(text) - 1 : -1]) / 0.6)
                    .log_softmax(-1)[range(len(text)), text]
                    .sum()
                )
            (-advantage * logp / 8).backward()
    assert plain.readout.weight.grad.abs().max() > 1e-3
    for got, wanted in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(got.grad, wanted.grad, atol=1e-4, rtol=1e-3)


def test_sft_grpo_and_serving_read_the_same_tokens_and_the_router_is_billed_once_for_each(demo_run):
    folder, (recipe, *overrides) = demo_run
    router = load_router(folder)
    with open_experiment(load_config(recipe, overrides)) as experiment:
        session = router.start()
        [(played, trajectory)] = experiment.map(experiment.attempt, [Attempt("desk-0", "r", session, 0)], None)
        step = read_labelled(experiment).episodes["train"][0].steps[0]
    steps = [replace(step, at=at) for at, x in enumerate(trajectory.messages) if x["role"] == "assistant"]
    [example] = sft_examples([LabelledEpisode(trajectory.messages, steps)], [], router.routing, router.encoder)
    [shared] = grpo.shared_rows([session.choices], [1.0])
    assert example.row == shared.row
    assert played.ledger.router.prefill_tokens == len(example.row.trunk)
    assert played.ledger.router.usd == pytest.approx(len(example.row.trunk) * router.routing.price.input / 1e6)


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
    [point] = json.loads((tmp_path / "results.json").read_text())["checkpoints"][1]["curve"]
    assert point["ledger"]["router"]["decode_usd"] > 0
    assert all(step["kl"] >= 0 for step in read_lines(tmp_path / "grpo_metrics.jsonl"))
    decision = load_router(tmp_path).route([{"role": "user", "content": "Please cancel my order."}])
    assert sum(decision.scores.values()) == pytest.approx(1)


@on_cpu
def test_two_processes_train_the_same_router_as_one(demo_run, tmp_path):
    folder, arguments = demo_run
    arguments = [*arguments, f"run_dir={tmp_path}"]
    for stage in ("collect", "label", "rationales"):
        cli(stage, *arguments)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    for stage in ("sft", "grpo"):
        command = [*launch, "--main_process_ip=127.0.0.1", "-m", f"effort_router.training.{stage}", *arguments]
        subprocess.run(command, check=True, timeout=200, cwd=tmp_path)
        one, two = (read_lines(each / f"{stage}_metrics.jsonl")[0] for each in (folder, tmp_path))
        assert two["items"] == one["items"]
        if stage == "sft":
            assert (two["loss"], two["grad_norm"]) == pytest.approx((one["loss"], one["grad_norm"]), rel=1e-3)
    assert load_router(tmp_path / "grpo").route([{"role": "user", "content": "Hello"}]).level in LEVELS


@on_cpu
@pytest.mark.parametrize("weights", ["router.lora_rank=null", "router.lora_rank=2"])
def test_checkpointing_and_smaller_micro_batches_change_no_gradient(small, tmp_path, weights):
    thrifty = [f"{x}.{y}" for x in ("sft", "grpo") for y in ("gradient_checkpointing=true", "micro_batch_tokens=1")]
    for name, settings in {"plain": [], "thrifty": thrifty}.items():
        arguments = ["demo", *small, weights, "sft.learning_rate=0", "grpo.epochs=0.1", f"run_dir={tmp_path / name}"]
        for stage in ("collect", "label", "rationales", "sft", "grpo"):
            cli(stage, *arguments, *settings)
    for stage in ("sft", "grpo"):
        one, other = (read_lines(tmp_path / name / f"{stage}_metrics.jsonl")[0] for name in ("plain", "thrifty"))
        assert 0 < one["grad_norm"] == pytest.approx(other["grad_norm"], rel=1e-2)
