"""Peak memory and speed of SFT and GRPO at Qwen3-1.7B's size, for the `qwen3` and `paper` recipes, on one GPU.

    python benchmarks/gpu_training.py [RECIPE ...]

Weights are random and the backbone is simulated. Every rationale is 100 tokens long, and a GRPO step is 2 tasks of
16 rollouts. Steps run in micro-batches of bounded size, so the recipes' larger batches need no more memory.
"""

import gc
import json
import random
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import torch
from workload import QWEN3_1_7B, filler, save_random_qwen3, with_long_results

from effort_router.cli.stages import run_stage
from effort_router.core.files import read_jsonl, write_jsonl
from effort_router.core.recipes import load_config
from effort_router.core.records import Rationale
from effort_router.envs.experiment import open_experiment
from effort_router.envs.suite import load_suite
from effort_router.routers.rows import Branch

RESULT_TOKENS = 420  # with the turns that are not tool results, about 340 new tokens a step
SETTINGS = [
    "backbone.model=simulated", "backbone.base_url=null", "env.tasks=100", "split.validation=0.05", "split.test=0.15",
    "router.rationale_tokens=100", "sft.epochs=1", "grpo.batch_size=2", "grpo.group_size=16", "grpo.epochs=0.075",
    "grpo.task_filter=null",
]  # fmt: skip


@dataclass(frozen=True)
class Finished(Branch):
    """Random weights never end a rationale, which would end every episode at its first step."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "close", ())


def measure(recipe: str, base: Path, run_dir: Path) -> None:
    config = load_config(recipe, [*SETTINGS, f"router.base={base}", f"run_dir={run_dir}"])
    with open_experiment(config, with_long_results(load_suite(config), RESULT_TOKENS)) as experiment:
        for stage in ("collect", "label", "rationales"):
            run_stage(experiment, stage)
        rng, rationales = random.Random(0), read_jsonl(experiment.dir.rationales, Rationale)
        write_jsonl(experiment.dir.rationales, [replace(each, text=filler(rng, 99)) for each in rationales])

        for stage in ("sft", "grpo"):
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            with mock.patch("effort_router.routers.session.Branch", Finished):
                run_stage(experiment, stage)
            steps = read_jsonl(experiment.dir.metrics[stage], dict)[1:]  # the first step includes set-up
            figures = {
                "peak_allocated_gib": torch.cuda.max_memory_allocated() / 2**30,
                "peak_reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
                "decisions_a_second" if stage == "sft" else "episodes_a_second": sum(x["items"] for x in steps)
                / sum(x["seconds"] for x in steps),
                "steps_timed": len(steps),
            }
            print(json.dumps({"recipe": recipe, "stage": stage, **figures}), flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: this benchmark needs a GPU")
    print(json.dumps({"device": torch.cuda.get_device_name()}))
    with tempfile.TemporaryDirectory() as folder:
        save_random_qwen3(Path(folder, "base"), QWEN3_1_7B)
        for recipe in sys.argv[1:] or ["qwen3", "paper"]:
            measure(recipe, Path(folder, "base"), Path(folder, recipe))
