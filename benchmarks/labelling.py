"""What labelling costs and how it scales, on the simulated backbone.

python benchmarks/labelling.py [lazy] [scale] [throughput]
"""

import asyncio
import json
import multiprocessing
import resource
import socket
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from aiohttp import web

from effort_router.cli.stages import run_stage
from effort_router.core.config.recipes import load_config
from effort_router.core.files import read_jsonl
from effort_router.core.records import Trajectory
from effort_router.data_pipeline.labelling.label import in_exhaustive_share
from effort_router.data_pipeline.labelling.replay import Replayer, places_of
from effort_router.data_pipeline.labelling.rules import lazy_part, leading_label, output_tokens
from effort_router.envs.builtin.simulator import Simulator
from effort_router.experiment.experiment import Experiment, open_experiment

PAPER_LABELS = (24_875, 6_222, 12_261)  # Ares on τ-bench: low, medium, high
PAPER_TASKS = 10_600  # give about 57,000 steps
IN_FLIGHT, CALL_SECONDS = 256, 1.0
SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def experiment_with(*settings: str) -> Iterator[Experiment]:
    with (
        tempfile.TemporaryDirectory() as folder,
        open_experiment(
            load_config("qwen3", ["backbone.model=simulated", "backbone.base_url=null", f"run_dir={folder}", *settings])
        ) as opened,
    ):
        yield opened


def lazy_share(rule: str = "majority", tasks: int = 1000) -> dict[str, float]:
    """Training steps' output tokens over the full grid's, on the same samples, the exhaustive tenth included.

    For the paper's mix, the steps of each label are weighted to the paper's share of that label.
    """
    with experiment_with(f"env.tasks={tasks}", f"label.rule={rule}") as experiment:
        run_stage(experiment, "collect")
        config, replayer = experiment.config, Replayer(experiment)
        trajectories = read_jsonl(experiment.dir.trajectories, Trajectory)
        places = [place for each in trajectories for place in places_of(each, replayer.matcher)]
        grids = experiment.map(replayer.exhaustive, places, None)
    by_label = defaultdict(list)
    for place, grid in zip(places, grids, strict=True):
        drawn = grid if in_exhaustive_share(config, place) else lazy_part(grid, config.label)
        by_label[leading_label(grid, config.label)].append((output_tokens([drawn]), output_tokens([grid])))

    def share(weights: dict[int | None, int]) -> float:
        lazy, full = (sum(n * fmean(x[at] for x in by_label[label]) for label, n in weights.items()) for at in (0, 1))
        return lazy / full

    own = {label: len(each) for label, each in by_label.items()}
    return {"steps": len(places), "own_mix": share(own), "paper_mix": share(dict(enumerate(PAPER_LABELS)))}


def _label(tasks: int) -> dict[str, float]:
    start = time.perf_counter()
    with experiment_with(f"env.tasks={tasks}") as experiment:
        for stage in ("collect", "label", "rationales"):
            run_stage(experiment, stage)
        steps = sum(len(steps) for _, steps in experiment.labelled.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return {"steps": steps, "seconds": time.perf_counter() - start, "peak_gib": peak}


def scale() -> list[dict[str, float]]:
    """All three phases, at a tenth of the paper's size and at all of it, each in a fresh process."""
    with ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool:
        return list(pool.map(_label, (PAPER_TASKS // 10, PAPER_TASKS)))


def _serve(listener: socket.socket, delay: Any, calls: Any) -> None:
    simulator = Simulator()

    async def complete(request: web.Request) -> web.Response:
        due = time.perf_counter() + delay.value
        reply = await simulator(await request.json())
        calls.value += 1
        await asyncio.sleep(due - time.perf_counter())
        return web.json_response(reply)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=listener, backlog=4 * IN_FLIGHT, print=None)


def throughput() -> dict[str, float]:
    """The whole label stage over HTTP, with the call cache and a budget, against a server that takes 1 s a call."""
    delay, calls = SPAWN.Value("d", 0.0), SPAWN.Value("i", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = SPAWN.Process(target=_serve, args=(listener, delay, calls), daemon=True)
        server.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        with experiment_with(
            "env.tasks=600", f"backbone.base_url={url}", f"concurrency={IN_FLIGHT}", "budget_usd=100"
        ) as experiment:
            run_stage(experiment, "collect")
            delay.value, calls.value, start = CALL_SECONDS, 0, time.perf_counter()
            run_stage(experiment, "label")
            seconds = time.perf_counter() - start
        server.kill()
    return {"calls": calls.value, "seconds": seconds, "of_ideal": calls.value * CALL_SECONDS / IN_FLIGHT / seconds}


if __name__ == "__main__":
    parts = {
        "lazy": lambda: {rule: lazy_share(rule) for rule in ("majority", "unanimous")},
        "scale": scale,
        "throughput": throughput,
    }
    for name in sys.argv[1:] or parts:
        print(json.dumps({name: parts[name]()}), flush=True)
