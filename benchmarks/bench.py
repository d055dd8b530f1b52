"""`make bench`: our `qwen3` recipe against the `paper` recipe, in one run, on the same base model, depth and episodes.

    python benchmarks/bench.py [LOG]

LOG is a file of agent logs, such as τ-bench's airline log; without one the episodes are generated. Both recipes run the
same serving and training code. A GPU gets Qwen3-1.7B's architecture with random weights. A CPU gets the first layers
of SmolLM2-135M. Each ratio is measured in several rounds, on other episodes each time.
"""

import asyncio
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import decisions
import torch
from labelling import lazy_share
from trainers import training_speed
from workload import QWEN3_1_7B, RATIONALE_TOKENS, generated_episodes, recipe_config, save_random_qwen3

from effort_router.core.errors import exit_on_user_error
from effort_router.core.files import write_json
from effort_router.core.messages import transcript
from effort_router.core.progress import note
from effort_router.core.records import Trajectory
from effort_router.core.text import Table, markdown
from effort_router.envs.data.logs.reader import read_logs

GPU = torch.cuda.is_available()
OUT = Path("runs/bench.json")
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPES = {"ours": "qwen3", "paper": "paper"}
DECISIONS, SFT_EPISODES, GRPO_TASKS, GROUP = (16, 16, 2, 8) if GPU else (16, 4, 1, 3)  # of one round
ROUNDS, CPU_LAYERS = 3, 4


def one_round(settings: list[str], episodes: list[Trajectory]) -> dict[str, dict[str, float]]:
    figures = {}
    for name, recipe in RECIPES.items():
        decided = asyncio.run(decisions.latency(decisions.build(recipe, *settings), episodes))
        trained = training_speed(recipe, settings, episodes[:SFT_EPISODES], GRPO_TASKS, GROUP)
        figures[name] = {"decision": 1000 / decided["ms"], **decided, **trained}
        note(f"{recipe}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures[name].items()))
    return figures


async def ours_alone(settings: list[str]) -> dict[str, float]:
    figures = {"late_over_early": await decisions.late_over_early(decisions.build("qwen3", *settings))}
    figures["score_error"] = await decisions.score_error(decisions.build("qwen3", *settings))
    if GPU:
        ours = decisions.build("qwen3", *settings, *decisions.UNCLIPPED)
        figures["unclipped_ms"] = await decisions.unclipped_latency(ours, 30)
        figures["unclipped_a_second_at_64"] = await decisions.throughput(ours, 64)
        figures["unclipped_paper_ms"] = await decisions.unclipped_latency(decisions.build("paper", *settings), 5)
    return figures


def measure(log: str | None, scratch: Path) -> dict[str, Any]:
    episodes = (
        list({each.task_id: each for each in read_logs([log]).trajectories}.values()) if log else generated_episodes(50)
    )
    random.Random(0).shuffle(episodes)
    if GPU:  # a tokenizer that had not met the log's words would spell them out, and so lengthen the paper's view
        save_random_qwen3(scratch, QWEN3_1_7B, [transcript(each.messages) for each in episodes] if log else [])
    settings = [f"router.base={scratch}"] if GPU else [f"router.base={CPU_MODEL}", f"router.layers={CPU_LAYERS}"]
    return {
        "device": torch.cuda.get_device_name() if GPU else f"CPU, {torch.get_num_threads()} threads",
        "model": "Qwen3-1.7B's architecture, random weights" if GPU else f"{CPU_LAYERS} layers of {CPU_MODEL}",
        "episodes": Path(log).name if log else "generated",
        "views": {name: recipe_config(recipe).router.view for name, recipe in RECIPES.items()},
        "rounds": [one_round(settings, episodes[number::ROUNDS][:DECISIONS]) for number in range(ROUNDS)],
        "ours_alone": asyncio.run(ours_alone(settings)),
        "simulated_labelling": {rule: lazy_share(rule) for rule in ("majority", "unanimous")},
    }


def table_of(rounds: list[dict[str, dict[str, float]]]) -> Table:
    def side(name: str, figure: str, work: str) -> str:
        means = {key: fmean(each[name][key] for each in rounds) for key in rounds[0][name]}
        return f"{means[figure]:.3g}, {work.format(**means)}"

    rows = []
    for title, figure, work in (
        ("Decisions", "decision", "{new_tokens:.0f} new tokens, {written_tokens:.0f} of them written"),
        ("SFT decisions", "sft", "{sft_tokens:.0f} tokens each"),
        ("GRPO episodes", "grpo", "{grpo_tokens:,.0f} tokens each"),
    ):
        ratios = [each["ours"][figure] / each["paper"][figure] for each in rounds]
        ratio = f"{fmean(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"
        rows.append([title, side("ours", figure, work), side("paper", figure, work), ratio])
    return Table("Speed, with the work that each side does", ["A second", "Ours", "paper", "Ratio (range)"], rows)


if __name__ == "__main__":
    with exit_on_user_error(), tempfile.TemporaryDirectory() as folder:
        figures = measure(next(iter(sys.argv[1:]), None), Path(folder))
    OUT.parent.mkdir(exist_ok=True)
    write_json(OUT, figures)
    print(markdown(table_of(figures["rounds"])))
    print(f"The paper's rationales are forced to {RATIONALE_TOKENS} tokens, and only its GRPO makes a KL pass.")
    print(f"Ours reads on wherever it can, and its SFT includes the warm start. {OUT} has the details.")
