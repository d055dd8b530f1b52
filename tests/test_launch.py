"""Training in real processes: on two machines, sharded, and killed."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
from importlib import resources

import pytest
import torch
from conftest import EVERY_WEIGHT, cli, read_lines
from safetensors.torch import load_file
from transformers import TrainerCallback, integrations
from transformers.integrations import integration_utils

from effort_router.routers import load_router

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="compares float32 runs on a CPU")
needs_deepspeed = pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs the deepspeed extra")

KILLED_WHILE_SAVING = """
import os, signal, sys
from effort_router.cli.main import app
from effort_router.training.resume import SaveEvery
finish = SaveEvery.on_save
def die(self, args, state, *rest, **more):
    if state.global_step == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    finish(self, args, state, *rest, **more)
SaveEvery.on_save = die
app()
"""


@pytest.fixture(scope="module")
def alone(small, tmp_path_factory):
    """A run trained in this process: its directory, and its arguments apart from that."""
    folder = tmp_path_factory.mktemp("alone")
    arguments = ["demo", *small, "env.tasks=30", "sft.batch_size=4", "grpo.batch_size=2", "grpo.group_size=4"]
    arguments += ["sft.epochs=2", "grpo.epochs=1", "grpo.micro_batch_tokens=400", "sft.micro_batch_tokens=400"]
    arguments += ["sft.bfloat16=false", "grpo.bfloat16=false", *EVERY_WEIGHT]
    for stage in ("collect", "label", "rationales", "sft", "grpo"):
        cli(stage, *arguments, f"run_dir={folder}")
    return folder, arguments


@pytest.fixture
def again(alone, tmp_path):
    """A copy of that run without its GRPO checkpoint, and the arguments to go on in it."""
    shutil.copytree(alone[0], tmp_path / "run", ignore=shutil.ignore_patterns("grpo*"))
    return tmp_path / "run", [*alone[1], f"run_dir={tmp_path / 'run'}"]


def launch(config, machines, stage, arguments, folder):
    """Two processes. Each machine is a launcher of its own, and they meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    file = resources.files("effort_router.configs") / "accelerate" / f"{config}.yaml"
    command = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        f"--config_file={file}",
        f"--num_machines={machines}",
    ]
    command += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    module, environment = ["-m", f"effort_router.training.{stage}", *arguments], os.environ | {"DS_ACCELERATOR": "cpu"}
    launchers = [
        subprocess.Popen([*command, f"--machine_rank={rank}", *module], cwd=folder, env=environment)
        for rank in range(machines)
    ]
    try:
        assert [each.wait(600) for each in launchers] == [0] * machines
    finally:
        for each in launchers:
            each.terminate()


def same_weights(one, other, **tolerance):
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (one, other)), **tolerance)


@pytest.mark.parametrize(("config", "machines"), [("ddp", 2), pytest.param("zero3", 1, marks=needs_deepspeed)])
def test_two_processes_train_the_same_router_as_one(alone, again, config, machines):
    folder, arguments = again
    for stage in ("sft", "grpo"):
        launch(config, machines, stage, arguments, folder.parent)
        one, two = (read_lines(each / f"{stage}_metrics.jsonl") for each in (alone[0], folder))
        assert len(two) == len(one) and two[0]["items"] == one[0]["items"]
        assert two[0]["grad_norm"] == pytest.approx(one[0]["grad_norm"], rel=1e-2)
        same_weights(alone[0] / stage, folder / stage, atol=1e-4, rtol=0)
    assert load_router(folder / "grpo").route([{"role": "user", "content": "Hello"}]).level in ("low", "medium", "high")


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_a_killed_stage_resumes_from_its_last_whole_state_to_the_same_weights(alone, again, stage):
    folder, arguments = again
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, stage, *arguments, f"{stage}.checkpoint_minutes=0"]
    assert subprocess.run(command, timeout=600, cwd=folder.parent).returncode == -signal.SIGKILL
    shutil.rmtree(folder / stage, ignore_errors=True)
    assert "resumes after step 2 " in cli(stage, *arguments).output
    same_weights(alone[0] / stage, folder / stage, atol=1e-7, rtol=0)
    one, resumed = ([x["loss"] for x in read_lines(each / f"{stage}_metrics.jsonl")] for each in (alone[0], folder))
    assert resumed == pytest.approx(one, abs=1e-5) and not (folder / "resume").exists()


def test_a_tracker_gets_every_step_and_a_missing_one_is_named_first(again, monkeypatch):
    folder, arguments = again
    assert "no tracker called abacus" in cli("grpo", *arguments, "grpo.report_to=abacus", code=1).output
    rewards = []

    class Abacus(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            rewards.extend([logs["reward"]] if "reward" in logs else [])

    monkeypatch.setitem(integration_utils.INTEGRATION_TO_CALLBACK, "abacus", Abacus)
    monkeypatch.setattr(integrations, "get_available_reporting_integrations", lambda: ["abacus"])
    cli("grpo", *arguments, "grpo.report_to=abacus")
    assert rewards == [step["reward"] for step in read_lines(folder / "grpo_metrics.jsonl")] != []
