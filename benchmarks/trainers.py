"""SFT and GRPO speed of one recipe on given episodes, with the peak memory on a GPU.

Match rates are made up, since only time is measured. Rollouts replay the episodes, so no backbone time is counted.
"""

import gc
import itertools
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from workload import RATIONALE_TOKENS, filler, recipe_config

from effort_router.cli.stages import run_stage
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.files import read_jsonl, write_json, write_jsonl
from effort_router.core.messages import action_positions, text_of
from effort_router.core.records import Episode, Evidence, Objective, Rationale, Step, Trajectory
from effort_router.envs.data.logs.openings import tasks_of
from effort_router.envs.data.logs.suite import LoggedSuite
from effort_router.envs.replay import StepReplay
from effort_router.envs.suite import rules_of
from effort_router.experiment.experiment import Experiment, open_experiment
from effort_router.routers.engine.rows import Branch
from effort_router.routers.learned.session import Session
from effort_router.training.trainer import MicroBatches
from effort_router.training.warm_start import WarmStart


@dataclass(frozen=True)
class Finished(Branch):
    """A rationale that ran to its full length. It would otherwise end its episode as malformed."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "close", ())


@dataclass
class Work:
    tokens: int = 0
    warm_start_seconds: float = 0


@contextmanager
def metered() -> Iterator[Work]:
    """Counts tokens in the warm start and in optimiser steps, which hold the rollouts and the KL pass."""
    work = Work()

    def counting(method: Callable[..., Any], is_warm_start: bool) -> Callable[..., Any]:
        def count(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            work.tokens += inputs[0].numel() if isinstance(module, torch.nn.Embedding) else 0

        def counted(*arguments: Any, **named: Any) -> Any:
            start = time.perf_counter()
            with torch.nn.modules.module.register_module_forward_pre_hook(count):
                result = method(*arguments, **named)
            work.warm_start_seconds += is_warm_start * (time.perf_counter() - start)
            return result

        return counted

    timed = [(WarmStart, "__init__"), (WarmStart, "on_every_task"), (WarmStart, "on_first")]
    with ExitStack() as patches:
        for owner, name in [*timed, (MicroBatches, "training_step")]:
            patches.enter_context(mock.patch.object(owner, name, counting(getattr(owner, name), owner is WarmStart)))
        yield work


def _write_labels(experiment: Experiment, episodes: Sequence[Trajectory]) -> None:
    rng, folder = random.Random(0), experiment.dir
    steps = [
        Step(
            each.task_id,
            at,
            {x: Evidence(3, rng.randint(0, 3), 0, 10**n, 1e-6, 1000) for n, x in enumerate(experiment.levels)},
            "low",
        )
        for each in episodes
        for at in action_positions(each.messages)
    ]
    with folder.running("collect"):
        write_json(folder.splits, {name: [task.id for task in tasks] for name, tasks in experiment.splits.items()})
        write_jsonl(folder.trajectories, episodes)
    with folder.running("label"):
        write_jsonl(folder.steps, steps)
        write_json(folder.objective, Objective(1, 1, [1e-6, 2e-6, 3e-6], len(steps) / len(episodes), "high"))
    with folder.running("rationales"):
        texts = (Rationale(x.task_id, x.at, "low", filler(rng, RATIONALE_TOKENS), "teacher") for x in steps)
        write_jsonl(folder.rationales, texts)


def training_speed(
    recipe: str, settings: Sequence[str], episodes: Sequence[Trajectory], tasks: int, group: int
) -> dict[str, float]:
    """SFT makes one pass, with its warm start. GRPO makes a step on each of `tasks` episodes, with `group` rollouts.

    Loading and saving are not timed. `…_tokens` is what went through a network, for each decision or episode.
    """
    grpo = {
        "rollouts": "replay",
        "task_filter": "null",
        "batch_size": 1,
        "group_size": group,
        "epochs": 0.999 * tasks / len(episodes),
    }
    numbers, figures = itertools.count(), {}

    async def apart(experiment: Experiment, attempt: Attempt) -> tuple[Episode, Trajectory]:
        """Replayed rollouts would share all their tokens, as live ones do not. Here they share none."""
        trajectory, steps = experiment.labelled[attempt.task_id]
        messages = list(trajectory.messages)
        messages[steps[0].at - 1] = {"role": "user", "content": f"{next(numbers)} {text_of(messages[steps[0].at - 1])}"}
        table = StepReplay(replace(trajectory, messages=messages), steps)
        return await run_episode(attempt, table, table, replace(experiment.suite.rules, max_steps=len(steps)))

    def full_length(session: Session, *arguments: object) -> None:
        start(session, *arguments)
        session._encoder.end = -1

    with tempfile.TemporaryDirectory() as folder:
        config = recipe_config(
            recipe,
            *settings,
            f"run_dir={folder}",
            "sft.epochs=1",
            "sft.batch_size=1",
            "router.cost_range=false",
            *(f"grpo.{k}={v}" for k, v in grpo.items()),
        )
        listed = tasks_of(list(episodes))
        suite = LoggedSuite(
            "episodes", listed, rules_of(config), splits={"train": listed, "validation": listed[:1], "test": []}
        )
        with open_experiment(config, suite) as experiment:
            _write_labels(experiment, episodes)
            start = Session.__init__
            for stage in ("sft", "grpo"):
                gc.collect()
                if torch.cuda.is_available():
                    torch.cuda.empty_cache()
                    torch.cuda.reset_peak_memory_stats()
                with (
                    mock.patch("effort_router.routers.learned.session.Branch", Finished),
                    mock.patch.object(Session, "__init__", full_length),
                    mock.patch.object(Experiment, "replay", apart),
                    metered() as work,
                ):
                    run_stage(experiment, stage)
                steps = read_jsonl(experiment.dir.metrics[stage], dict)
                items = sum(step["items"] for step in steps)
                figures[stage] = items / (work.warm_start_seconds + sum(step["seconds"] for step in steps))
                figures[f"{stage}_tokens"] = work.tokens / items
                if torch.cuda.is_available():
                    figures[f"{stage}_peak_gib"] = torch.cuda.max_memory_reserved() / 2**30
    return figures
