"""GRPO on a stand-in for vLLM, through TRL's own client. A queue takes the place of NCCL."""

import queue
import shutil

import pytest
import torch
from conftest import EVERY_WEIGHT, cli, read_lines, serving
from fastapi import Request
from safetensors.torch import load_file
from trl.generation import vllm_client, vllm_generation
from vllm_stand_in import completions_app

from effort_router.routers.learned.sources import find_checkpoint


def trainable_app(folder, wire):
    """Adds the endpoints of vLLM's development mode. `app.state.calls` has what was asked, in order."""
    app = completions_app(folder)
    app.state.calls = []
    answers = {
        "health": {},
        "v1/models": {"data": [{"id": "router"}]},
        "server_info": {"vllm_config": {"weight_transfer_config": {}, "model_config": {"quantization": None}}},
        "get_world_size": {"world_size": 1},
        **dict.fromkeys(("init_weight_transfer_engine", "start_weight_update", "finish_weight_update"), {}),  # noqa: RUF024
        **dict.fromkeys(("reset_prefix_cache", "reset_encoder_cache"), {}),  # noqa: RUF024
    }

    @app.post("/update_weights")
    def update(body: dict):
        for name, shape in zip(body["update_info"]["names"], body["update_info"]["shapes"], strict=True):
            app.state.model.get_parameter(name).data.copy_(wire.get(timeout=60).view(shape))
        return {}

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    def answer(path: str):
        return answers[path]

    @app.middleware("http")
    async def record(request: Request, call_next):
        if app.state.calls[-1:] != [request.url.path]:
            app.state.calls.append(request.url.path)
        return await call_next(request)

    return app


@pytest.fixture
def wire(monkeypatch):
    wire, check = queue.Queue(), vllm_client.VLLMClient._check_weight_transfer
    for module in (vllm_client, vllm_generation):
        monkeypatch.setattr(module, "is_vllm_available", lambda min_version=None: min_version is None)
    for name, value in {
        "_HAS_STATEFUL_TRAINER_ENGINE": True,
        "get_ip": lambda: "127.0.0.1",
        "open_trainer_endpoint": lambda _: None,
        "packed_nccl_broadcast_producer": lambda iterator, **_: [wire.put(x.clone()) for _, x in iterator],
    }.items():
        monkeypatch.setattr(vllm_client, name, value, raising=False)
    monkeypatch.setattr(vllm_client.VLLMClient, "_check_weight_transfer", lambda self, _: check(self, "cuda"))
    monkeypatch.setattr("effort_router.training.requirements.find_spec", lambda _: True)
    return wire


@pytest.fixture
def run(demo_run, tmp_path):
    shutil.copytree(demo_run[0], tmp_path / "run")
    quick = ["grpo.batch_size=1", "grpo.group_size=3", "grpo.epochs=0.25", "grpo.learning_rate=1e-3", "grpo.warmup=0"]
    return tmp_path / "run", [*demo_run[1], *EVERY_WEIGHT, *quick, "grpo.bfloat16=false", f"run_dir={tmp_path / 'run'}"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="compares float32 runs on a CPU")
def test_grpo_on_the_server_takes_the_steps_that_it_takes_in_process(run, wire):
    folder, arguments = run
    cli("grpo", *arguments)
    local = read_lines(folder / "grpo_metrics.jsonl")

    app = trainable_app(folder / "sft", wire)
    with serving(app) as url:
        cli("grpo", *arguments, f"grpo.vllm.url={url.removesuffix('/v1')}")
    remote = read_lines(folder / "grpo_metrics.jsonl")
    assert len(remote) == 3
    for key in ("reward", "grad_norm"):
        assert [step[key] for step in remote] == pytest.approx([step[key] for step in local], rel=0.02, abs=1e-5)

    step = ["start_weight_update", "update_weights", "finish_weight_update", "reset_prefix_cache"]
    assert app.state.calls[-18:] == [f"/{x}" for x in (*step, "reset_encoder_cache", "v1/completions")] * 3
    rows = find_checkpoint(folder / "sft")[1].token_ids
    before = load_file(folder / "sft" / "model.safetensors")["model.embed_tokens.weight"][rows]
    assert (app.state.model.lm_head.weight[rows] - before).abs().max() > 1e-4


def test_without_vllm_the_extra_is_named_before_any_stage_runs(small, tmp_path, monkeypatch):
    monkeypatch.setattr("effort_router.training.requirements.find_spec", lambda _: None)
    result = cli("run", "demo", *small, f"run_dir={tmp_path}", "grpo.vllm.url=http://127.0.0.1:8001", code=1)
    assert "effort-router[vllm]" in result.output and not (tmp_path / "trajectories.jsonl").exists()
