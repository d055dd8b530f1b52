"""Whether prices drive what the router learns, on the built-in help desk. The backbone is simulated.

    python benchmarks/router_cost.py [reading|writing|switching|recovery ...]

Each line is a tiny random Qwen3 trained with one setting changed, then played on test tasks at its training λ.
"""

import json
import random
import sys
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
from workload import save_random_qwen3

from effort_router.cli.stages import run_stage
from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt
from effort_router.core.files import read_jsonl, write_jsonl
from effort_router.core.messages import action_positions, calls_of
from effort_router.core.records import Rationale, Task
from effort_router.experiment.experiment import Experiment, open_experiment
from effort_router.routers import load_router
from effort_router.routers.learned.router import LearnedRouter

TINY = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
TINY |= {"num_key_value_heads": 2, "head_dim": 32, "vocab_size": 1024}
COMMON = [
    "split.validation=0.05", "split.test=0.25", "label.lazy=false", "router.layers=2", "router.rationale=none",
    "sft.epochs=0", "sft.bfloat16=false", "grpo.bfloat16=false", "grpo.rollouts=replay", "grpo.batch_size=4",
    "grpo.learning_rate=1e-6", "grpo.epochs=0.05", "grpo.directions=null", "grpo.temperature=null",
    "grpo.group_size=8",
]  # fmt: skip
READER = ["env.tasks=480", "router.view.glance_tokens=16", "router.view.observation_tokens=64"]
PLAIN = ["env.tasks=240", "router.view.glance_tokens=null"]
WRITER = [
    "env.tasks=80", "router.view.glance_tokens=null", "router.train_embeddings=true", "router.rationale=before",
    "router.rationale_tokens=80", "sft.warm_start=false", "sft.learning_rate=5e-3", "sft.epochs=3",
    "sft.rationale_weight=1", "grpo.learning_rate=3e-4", "grpo.epochs=0.8", "grpo.batch_size=2",
    "grpo.text_temperature=1",
]  # fmt: skip
# A stand-in for a teacher, whose rationales run to one, two or three sentences.
RATIONALES = [
    "An order.",
    "An order. The item is in stock.",
    *["An order. The item is in stock. Please refund it."] * 3,
]

EXPERIMENTS = {
    "reading": [[*READER, f"router.price={{input: {usd}, cached: 0, output: 0}}"] for usd in (0.001, 10)],
    "switching": [[*PLAIN, f"backbone.price={{input: {usd}, cached: 0.035, output: 0.3}}"] for usd in (0.035, 10)],
    "writing": [[*WRITER, f"router.price={{input: 0, output: {usd}}}"] for usd in (0, 100)],
}
HARD_CALLS = ("refund_order", "exchange_item")  # the steps whose difficulty the last observation shows
TRIALS = 6


def play(experiment: Experiment, router: LearnedRouter) -> tuple[np.ndarray, dict[str, float]]:
    """Each test task's mean reward, and what the router did."""
    read_on: dict[bool, list[bool]] = {True: [], False: []}

    async def trials(task: Task) -> list[list[float]]:
        figures = []
        for seed in range(TRIALS):
            session = router.start()
            episode, trajectory = await experiment.attempt(Attempt(task.id, "router", session, seed))
            more = [after.ids == before.ids for before, after in pairwise(session.choices)] + [False]
            firsts = [reads for reads, again in zip(more, [False, *more], strict=False) if not again]
            for at, reads in zip(action_positions(trajectory.messages), firsts, strict=False):
                read_on[any(name in HARD_CALLS for name, _ in calls_of(trajectory.messages[at]))].append(reads)
            usage, steps = episode.ledger.router, len(episode.levels)
            reward = episode.success - router.routing.objective.cost_weight * episode.ledger.usd
            switches = sum(a != b for a, b in pairwise(episode.levels))
            figures.append([reward, episode.success, usage.prefill_tokens, usage.decode_tokens / steps, switches])
        return figures

    table = np.mean(experiment.map(trials, experiment.splits["test"], None), axis=1)
    figures = dict(zip(("reward", "success", "read", "written_a_step", "switches"), table.mean(0), strict=True))
    return table[:, 0], figures | {"more_when_hard": fmean(read_on[True]), "more_otherwise": fmean(read_on[False])}


def gain(after: np.ndarray, before: np.ndarray) -> dict[str, float]:
    return {"gain": (after - before).mean(), "gain_se": (after - before).std(ddof=1) / len(after) ** 0.5}


def measure(name: str, settings: list[str], folder: Path) -> None:
    base = [*COMMON, f"router.base={folder / 'tiny'}"]
    with open_experiment(load_config("demo", [*base, *settings, f"run_dir={folder / name}"])) as experiment:
        for stage in experiment.dir.needs("eval"):
            if not experiment.dir.is_done(stage):
                run_stage(experiment, stage)
            if stage == "rationales":
                rng, written = random.Random(0), read_jsonl(experiment.dir.rationales, Rationale)
                write_jsonl(experiment.dir.rationales, [replace(x, text=rng.choice(RATIONALES)) for x in written])
        router = load_router(experiment.dir.checkpoints["grpo"])
        rewards, figures = play(experiment, router)
        if name == "reading":  # against the same router, never reading on
            blind = replace(router.routing, offsets=[*router.routing.offsets[:-1], -np.inf])
            figures |= gain(rewards, play(experiment, LearnedRouter(router.reader, router.encoder.tokenizer, blind))[0])
        if name == "writing":  # against the SFT router that GRPO started from
            before, sft = play(experiment, load_router(experiment.dir.checkpoints["sft"]))
            figures |= gain(rewards, before) | {f"sft_{key}": sft[key] for key in ("reward", "written_a_step")}
    print(json.dumps({name: settings[-1], **{key: round(float(x), 3) for key, x in figures.items()}}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        save_random_qwen3(Path(temporary, "tiny"), TINY)
        for experiment_name in sys.argv[1:] or EXPERIMENTS:
            for each in EXPERIMENTS[experiment_name]:
                measure(experiment_name, each, Path(temporary))
