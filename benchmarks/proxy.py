"""What `effort-router serve` adds to a request, beyond the router's own time.

    python benchmarks/proxy.py [CHECKPOINT] [--soak] [--record] [--load NAME]

The callers, the proxy and the upstream are three processes on loopback. Each load is played against the upstream
directly and through the proxy. With no checkpoint the router is two layers of random weights.
`--record` has no router, and logs every request with its text.
`--soak` plays one load over and over, for 10 to 20 minutes, until every cache is full and memory stops growing.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil
from aiohttp import web

MODEL = "gpt-oss-20b"


@dataclass(frozen=True)
class Load:
    """By default the sizes of τ-bench airline: 6 kB of policy, and 12 steps that add 340 tokens each."""

    conversations: int
    at_once: int
    steps: int = 12
    earlier_steps: int = 0
    observation_tokens: int = 300
    model_seconds: float = 0  # a call takes between half of this and one and a half times this
    stream: bool = False


LOADS = {
    "one_at_a_time": Load(20, 1),
    "one_at_a_time_streamed": Load(20, 1, stream=True),
    "64_at_once": Load(64, 64),
    "200_at_once": Load(200, 200, steps=6, model_seconds=2),
    "200_at_once_instant_upstream": Load(400, 200),  # saturates the proxy, so what is added is mostly queueing
    "500_steps": Load(1, 1, steps=40, earlier_steps=460),
    "1_mb_observation": Load(40, 1, steps=1, observation_tokens=250_000),
}
SOAK = {f"soak_{index}": Load(2000, 200) for index in range(12)}


def upstream(listener: socket.socket) -> None:
    async def answer(request: web.Request) -> web.StreamResponse:
        size, start = len(await request.read()), time.perf_counter()
        await asyncio.sleep(float(request.headers["x-wait"]))
        headers = {"x-waited": str(time.perf_counter() - start)}
        usage = {"prompt_tokens": size // 4, "completion_tokens": 100}
        text = {"role": "assistant", "content": request.headers["x-name"]}
        if request.headers["x-stream"] == "False":
            return web.json_response({"id": "1", "choices": [{"message": text}], "usage": usage}, headers=headers)
        response = web.StreamResponse(headers=headers | {"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in [*[{"id": "1", "choices": [{"delta": text}]}] * 30, {"choices": [], "usage": usage}]:
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)


def save_router(folder: Path) -> None:
    from workload import TINY, save_random_qwen3

    from effort_router.core.config.recipes import load_config
    from effort_router.core.records import Objective
    from effort_router.envs.loading import load_suite
    from effort_router.routers.learned.weights import load_base, save_checkpoint
    from effort_router.training.sft import untrained_routing

    save_random_qwen3(folder / "base", TINY)
    config = load_config("demo", [f"router.base={folder / 'base'}", "router.layers=2"])
    model, tokenizer = load_base(config.router, 3)
    routing = untrained_routing(config, load_suite(config), model, Objective(1, 1, [1, 2, 3], 12, "high"))
    save_checkpoint(folder / "router", model, tokenizer, routing)


async def play(url: str, name: str, load: Load, faults: Counter[str]) -> tuple[list[float], list[float]]:
    """Each request's milliseconds outside the model and the router, and its milliseconds in the router."""
    from workload import filler

    outside, router, room = [], [], asyncio.Semaphore(load.at_once)
    text = filler(random.Random(0), load.observation_tokens)

    async def converse(client: aiohttp.ClientSession, who: str) -> None:
        def step(number: int) -> list[dict[str, object]]:
            call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": f'{{"n": {number}}}'}}
            result = {"role": "tool", "tool_call_id": "1", "content": f"{who} {number} {text} {who} {number}"}
            return [{"role": "assistant", "content": None, "tool_calls": [call]}, result]

        rng, names = random.Random(who), set()
        messages = [{"role": "system", "content": "policy " * 900}, {"role": "user", "content": who}]
        messages += [message for number in range(load.earlier_steps) for message in step(-number)]
        await asyncio.sleep(load.model_seconds * rng.random())
        for number in range(load.steps):
            messages += step(number)
            body = json.dumps({"model": MODEL, "messages": messages, "stream": load.stream}).encode()
            wait = load.model_seconds * rng.uniform(0.5, 1.5)
            headers = {"x-wait": str(wait), "x-name": who, "x-stream": str(load.stream)}
            start = time.perf_counter()
            async with client.post(f"{url}/chat/completions", data=body, headers=headers) as reply:
                content = await reply.text()
            seconds = time.perf_counter() - start - float(reply.headers.get("x-waited", 0))
            router.append(float(reply.headers.get("x-effort-router-ms", 0)))
            outside.append(1000 * seconds - router[-1])
            names.add(reply.headers.get("x-effort-conversation"))
            faults["errors"] += reply.status != 200
            faults["mixed_up"] += f'"{who}"' not in content or len(names) > 1
            faults["fallbacks"] += "x-effort-fallback" in reply.headers

    async def when_there_is_room(client: aiohttp.ClientSession, who: str) -> None:
        async with room:
            await converse(client, who)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        await asyncio.gather(*(when_there_is_room(client, f"{name} {index}") for index in range(load.conversations)))
    return outside, router


def main_thread_seconds(process: psutil.Process) -> float:
    """The processor time of all but the router. Other work on the machine hardly moves it."""
    thread = min(process.threads(), key=lambda each: each.id)
    return thread.user_time + thread.system_time


def measure(serving: list[str], direct: str, loads: dict[str, Load]) -> None:
    command = [sys.executable, "-c", "from effort_router.cli.main import app; app()", "serve", *serving]
    options = ["--upstream", direct, "--model", MODEL, "--port", "0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as proxy:
        try:
            url = next(line for line in proxy.stderr or [] if "/v1 for " in line).split()[-3]
            process = psutil.Process(proxy.pid)
            for name, load in loads.items():
                faults: Counter[str] = Counter()
                without, _ = asyncio.run(play(direct, name, load, faults))
                start, cpu, all_cpu = time.perf_counter(), main_thread_seconds(process), sum(process.cpu_times()[:2])
                through, router = asyncio.run(play(url, name, load, faults))
                figures = {
                    "added_ms": median(through) - median(without),
                    "added_ms_p95": quantiles(through, n=20)[-1] - quantiles(without, n=20)[-1],
                    "proxy_cpu_ms": 1000 * (main_thread_seconds(process) - cpu) / len(through),
                    "router_ms": median(router),
                    "requests_a_second": len(through) / (time.perf_counter() - start),
                    "requests_a_core_second": len(through) / (sum(process.cpu_times()[:2]) - all_cpu),
                    "resident_mb": process.memory_info().rss / 2**20,
                }
                rounded = {key: round(value, 2) for key, value in figures.items()}
                print(json.dumps({name: {"requests": len(through), **rounded, **faults}}), flush=True)
        finally:
            proxy.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?")
    parser.add_argument("--soak", action="store_true")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--load", choices=LOADS, help="Play only this one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as port:
        server = multiprocessing.Process(target=upstream, args=(port,), daemon=True)
        server.start()
        if not (arguments.checkpoint or arguments.record):
            save_router(Path(scratch))
        url = f"http://127.0.0.1:{port.getsockname()[1]}/v1"
        loads = {arguments.load: LOADS[arguments.load]} if arguments.load else SOAK if arguments.soak else LOADS
        serving = ["--log", f"{scratch}/log.jsonl"] if arguments.record else [arguments.checkpoint or scratch]
        measure(serving, url, loads)
