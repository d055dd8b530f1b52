"""Each command on an input, and on one ten times as large: seconds on one thread, and peak memory.

    python benchmarks/scaling.py [CASE ...]

The router is a random two-layer model, so that the figures are those of the code around it.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pandas
from workload import TINY, filler, generated_episodes, save_random_qwen3

from effort_router.core.files import write_jsonl

COMMAND = [sys.executable, "-c", "from effort_router.cli.main import app; app()"]
# A process starts with its parent's peak memory as its own, so a small one stands between.
METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""
ROUTER = ["router.base=./base", "router.layers=2"]
RNG = random.Random(0)


def run(arguments: list[str]) -> dict[str, float]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", METER, *COMMAND, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    seconds, peak = map(float, done.stdout.split())
    return {
        "cpu_seconds": round(seconds, 1),
        "peak_gib": round(peak / 2 ** (30 if sys.platform == "darwin" else 20), 2),
    }


def saved(name: str, records: Iterable[object]) -> str:
    write_jsonl(Path(f"{name}.jsonl"), records)
    return f"{name}.jsonl"


def recorded_runs(rows: int) -> Iterator[dict[str, object]]:
    prompts = [filler(RNG, 20) for _ in range(rows // 2)]
    return (
        {"task_id": task, "prompt": prompt, "level": level, "success": RNG.random() < rate, "output_tokens": tokens}
        for task, prompt in enumerate(prompts)
        for level, rate, tokens in (("low", 0.5, 100), ("high", 0.8, 1000))
    )


def recorded(rows: int) -> list[str]:
    return ["run", "recorded", f"env.path={saved(f'rows-{rows}', recorded_runs(rows))}", *ROUTER]


def table(ending: str, rows: int) -> list[str]:
    frame, path = pandas.DataFrame(recorded_runs(rows)), f"table-{rows}.{ending}"
    {"csv.gz": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}[ending](path, index=False)
    return ["collect", "recorded", f"env.path={path}", *ROUTER]


def dry_run(recipe: str, url: str, records: Iterable[object]) -> list[str]:
    backbone = ["backbone.model=simulated", f"backbone.base_url={url}"]
    return ["run", recipe, f"env.path={saved('unpaid', records)}", *backbone, *ROUTER, "--dry-run"]


def questions(count: int) -> Iterator[dict[str, object]]:
    return ({"question": filler(RNG, 40), "answer": number} for number in range(count))


def with_tools(count: int) -> Iterator[dict[str, object]]:
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
    return ({"messages": each.messages, "tools": tools} for each in generated_episodes(count))


def evaluation(episodes: int) -> list[str]:
    """Five policies on the 70% of the demo's tasks that are held out."""
    return ["eval", "demo", "routers=rule,random", f"env.tasks={round(episodes / 3.5)}", f"run_dir=eval-{episodes}"]


def importing(conversations: int) -> list[str]:
    outcomes = saved("outcomes", ({"conversation": str(at), "success": at % 3 > 0} for at in range(conversations)))
    options = ["--out=imported.jsonl", f"--outcomes={outcomes}", "--write-tools=tools.json", "--force"]
    return ["import", saved("log", generated_episodes(conversations)), *options]


def route(lines: int) -> list[str]:
    if not Path("runs/recorded-rows-200").exists():
        run(recorded(200))
    return ["route", "runs/recorded-rows-200", saved("asks", ({"messages": [turn("user", 30)]} for _ in range(lines)))]


def turn(role: str, tokens: int) -> dict[str, str]:
    return {"role": role, "content": filler(RNG, tokens)}


def logs(name: str, url: str, outlier: list[dict[str, str]]) -> list[str]:
    """Twenty short conversations and one that is not."""
    conversations = [outlier, *([turn("user", 20), turn("assistant", 10)] for _ in range(20))]
    path = saved(name, ({"messages": messages} for messages in conversations))
    backbone = ["backbone.model=simulated", f"backbone.base_url={url}", "label.messages=string", "pilot.stop=false"]
    return ["run", "logs", f"env.path={path}", *backbone, *ROUTER]


@contextmanager
def simulator() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*COMMAND, "simulate", f"--port={port}"], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, simulator() as url:
        os.chdir(folder)
        save_random_qwen3(Path("base"), TINY)
        cases: dict[str, tuple[int, Callable[[int], list[str]]]] = {
            "recorded_rows": (100_000, recorded),
            "evaluation_episodes": (10_000, evaluation),
            "imported_conversations": (10_000, importing),
            "routed_lines": (10_000, route),
            "explained_lines": (10_000, lambda n: [*route(n), "--why"]),
            **{f"{ending}_rows": (100_000, partial(table, ending)) for ending in ("csv.gz", "parquet", "xlsx")},
            "estimated_questions": (100_000, lambda n: dry_run("questions", url, questions(n))),
            "estimated_conversations": (10_000, lambda n: dry_run("logs", url, with_tools(n))),
            "logged_steps": (
                500,
                lambda n: logs(f"steps-{n}", url, [turn(x, 15) for _ in range(n) for x in ("user", "assistant")]),
            ),
            "observation_bytes": (
                1_000_000,
                lambda n: logs(
                    f"bytes-{n}",
                    url,
                    [turn("user", 9), turn("assistant", 9), turn("user", n // 4), turn("assistant", 9)],
                ),
            ),
        }
        for name in sys.argv[1:] or cases:
            size, arguments = cases[name]
            print(json.dumps({name: {each: run(arguments(each)) for each in (size // 10, size)}}), flush=True)
