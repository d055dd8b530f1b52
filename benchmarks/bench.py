"""`make bench`: our `qwen3` recipe against the `paper` recipe, in one run, on the same base model, depth and episodes.

    python benchmarks/bench.py [LOG]

LOG is a file of agent logs, such as τ-bench's airline log; without one the episodes are generated. Both recipes run the
same serving and training code. A GPU gets Qwen3-1.7B's architecture with random weights. A CPU gets SmolLM2-135M: all
of it for decisions, and its first layers for the rest.
"""

import asyncio
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import decisions
import torch
from labelling import lazy_share
from trainers import training_speed
from workload import QWEN3_1_7B, RATIONALE_TOKENS, generated_episodes, recipe_config, save_random_qwen3

from effort_router.core.errors import exit_on_user_error
from effort_router.core.files import write_json
from effort_router.core.progress import note
from effort_router.envs.data.logs.reader import read_logs

GPU = torch.cuda.is_available()
OUT = Path("runs/bench.json")
RECIPES = {"ours": "qwen3", "paper": "paper"}
DECISIONS, SFT_EPISODES, GRPO_TASKS, GROUP = (40, 40, 2, 16) if GPU else (16, 4, 1, 3)
CPU_TRAINING_LAYERS = 6


async def decision_figures(base: str, shallow: list[str], episodes: list[Any]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, recipe in RECIPES.items():
        note(f"Decisions: {name}")
        figures[name] = await decisions.latency(decisions.build(recipe, base), episodes)
    figures["ours_glancing"] = await decisions.latency(decisions.build("qwen3", base, reads_on=False), episodes)
    figures["late_over_early"] = await decisions.late_over_early(decisions.build("qwen3", base, *shallow))
    figures["score_error"] = await decisions.score_error(decisions.build("qwen3", base))
    if GPU:
        ours = decisions.build("qwen3", base, *decisions.UNCLIPPED)
        figures["unclipped_ms"] = await decisions.unclipped_latency(ours, 30)
        figures["unclipped_a_second_at_64"] = await decisions.throughput(ours, 64)
        figures["unclipped_paper_ms"] = await decisions.unclipped_latency(decisions.build("paper", base), 5)
    return figures


def measure(model: str, log: str | None) -> dict[str, Any]:
    episodes = (
        list({each.task_id: each for each in read_logs([log]).trajectories}.values()) if log else generated_episodes(50)
    )
    random.Random(0).shuffle(episodes)
    base, shallow = f"router.base={model}", [] if GPU else [f"router.layers={CPU_TRAINING_LAYERS}"]
    decided = asyncio.run(decision_figures(base, shallow, episodes[:DECISIONS]))
    trained = {
        name: training_speed(recipe, [base, *shallow], episodes[:SFT_EPISODES], GRPO_TASKS, GROUP)
        for name, recipe in RECIPES.items()
    }
    lazy = {rule: lazy_share(rule) for rule in ("majority", "unanimous")}
    return {
        "decision": decided["paper"]["ms"] / decided["ours"]["ms"],
        **{stage: trained["ours"][stage] / trained["paper"][stage] for stage in ("sft", "grpo")},
        "labelling": 1 / lazy["majority"]["paper_mix"],
        "details": {
            "device": torch.cuda.get_device_name() if GPU else f"CPU, {torch.get_num_threads()} threads",
            "model": "Qwen3-1.7B's architecture, random weights" if GPU else model,
            "training_layers": QWEN3_1_7B["num_hidden_layers"] if GPU else CPU_TRAINING_LAYERS,
            "episodes": Path(log).name if log else "generated",
            "rationale_tokens": RATIONALE_TOKENS,
            "views": {name: recipe_config(recipe).router.view for name, recipe in RECIPES.items()},
            "decisions": decided,
            "training": trained,
            "simulated_labelling": lazy,
        },
    }


if __name__ == "__main__":
    with exit_on_user_error(), tempfile.TemporaryDirectory() as folder:
        if GPU:
            save_random_qwen3(Path(folder), QWEN3_1_7B)
        figures = measure(folder if GPU else "HuggingFaceTB/SmolLM2-135M-Instruct", next(iter(sys.argv[1:]), None))
    OUT.parent.mkdir(exist_ok=True)
    write_json(OUT, figures)
    for name in ("decision", "sft", "grpo", "labelling"):
        print(f"{name:<10}{figures[name]:>6.1f}x")
    print(f"Labelling is on the simulated backbone. {OUT} has the details.")
