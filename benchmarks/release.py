"""The default router's speed against that of release 0.1 and of an embedding model, in one run.

    python benchmarks/release.py TAU_LOG RECORDED_RUNS [--keep FOLDER]

TAU_LOG is τ-bench's airline log. Each version trains its `logs` router on the first tasks, against a stand-in model,
and is timed on the others through its own documented commands. It needs the `dev` extra and the clone's history.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import stand_in
from stand_in import Messages, steps_of

RELEASE, MODEL, EMBEDDER = "f8c7122", "gpt-oss-20b", "sentence-transformers/all-MiniLM-L12-v2"
TRAINING_TASKS = 18  # of 50, which leaves 128 conversations
DECISION_ROUNDS = 3
COMMAND = [sys.executable, "-c", "from effort_router.cli.main import app; app()"]

# Each is run in a process of its own, and prints the mean milliseconds of a step.
TIMING = """
import json, sys, time
{setup}
histories = json.load(sys.stdin)
step(histories.pop(0))
start = time.perf_counter()
for messages in histories:
    step(messages)
print(1000 * (time.perf_counter() - start) / len(histories))
"""
ROUTING = """
from effort_router.routers import load_router
router = load_router(sys.argv[1])
def step(messages):
    router.route(messages, router.routing.objective.cost_weight)
"""
EMBEDDING = """
from sentence_transformers import SentenceTransformer
model = SentenceTransformer(sys.argv[1])
def step(messages):
    model.encode(messages[-1]["content"] or "")
"""


@dataclass(frozen=True)
class Version:
    folder: Path
    environment: dict[str, str]

    def run(self, *arguments: str) -> float:
        """Seconds from start to report."""
        start = time.perf_counter()
        subprocess.run([*COMMAND, "run", *arguments], env=self.environment, cwd=self.folder, check=True, stdout=2)
        return time.perf_counter() - start

    def train(self, log: Path, url: str, *settings: str) -> None:
        backbone = [f"backbone.model={MODEL}", f"backbone.base_url={url}", "backbone.api=chat", "budget_usd=100"]
        self.run("logs", f"env.path={log}", "run_dir=logs", *backbone, "pilot.stop=false", *settings)

    def step_ms(self, setup: str, model: str, conversations: list[Messages]) -> float:
        histories = json.dumps([each[:at] for each in conversations for at in steps_of(each)]).encode()
        command = [sys.executable, "-c", TIMING.format(setup=setup), model]
        return float(subprocess.check_output(command, input=histories, env=self.environment, cwd=self.folder))

    def through_proxy(self, url: str, conversations: list[Messages], drafts: bool) -> dict[str, float]:
        routing = json.loads((self.folder / "logs/router/routing.json").read_text())
        weight = str(routing["objective"]["cost_weight"])
        options = ["--upstream", url, "--model", MODEL, "--port", "0", "--cost-weight", weight]
        command = [*COMMAND, "serve", str(self.folder / "logs"), *options]
        with subprocess.Popen(command, env=self.environment, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                address = next(line for line in proxy.stderr or [] if "/v1 for " in line).split()[-3]
                return asyncio.run(_all_at_once(address, conversations, drafts))
            finally:
                proxy.kill()


async def _all_at_once(url: str, conversations: list[Messages], drafts: bool) -> dict[str, float]:
    """A request is one decision, however many drafts it took. One that fell back was not decided, and is none."""
    fell_back = []

    async def converse(client: aiohttp.ClientSession, messages: Messages) -> None:
        for at in steps_of(messages):
            body = {"model": MODEL, "messages": messages[:at]}
            headers = {} if drafts else {"Idempotency-Key": str(uuid.uuid4())}  # such a request is never drafted
            async with client.post(f"{url}/chat/completions", json=body, headers=headers) as reply:
                reply.raise_for_status()
                fell_back.append("x-effort-fallback" in reply.headers)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        start = time.perf_counter()
        await asyncio.gather(*(converse(client, each) for each in conversations))
    seconds = time.perf_counter() - start
    return {"decisions_a_second": fell_back.count(False) / seconds, "late_share": sum(fell_back) / len(fell_back)}


def versions_in(folder: Path) -> dict[str, Version]:
    source = folder / "source/effort_router"
    for each in (source, folder / "release", folder / "now"):
        each.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "x"], input=archive, cwd=source, check=True)
    released = Version(folder / "release", os.environ | {"PYTHONPATH": str(source.parent)})
    return {"release": released, "now": Version(folder / "now", dict(os.environ))}


def decision_times(versions: dict[str, Version], conversations: list[Messages]) -> dict[str, list[float]]:
    """Each side's mean in each round. The sides take turns, because a shared machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in [*versions, "embedding"]}
    for _ in range(DECISION_ROUNDS):
        for name, version in versions.items():
            times[name].append(version.step_ms(ROUTING, "logs", conversations))
        times["embedding"].append(versions["now"].step_ms(EMBEDDING, EMBEDDER, conversations))
    return times


def measure(folder: Path, log: Path, recorded: Path, parts: list[str]) -> None:
    episodes, versions = json.loads(log.read_text()), versions_in(folder)
    training = [each["traj"] for each in episodes if each["task_id"] < TRAINING_TASKS and each["trial"] < 2]
    unseen = [each["traj"] for each in episodes if each["task_id"] >= TRAINING_TASKS]
    distinct = unseen[: len(unseen) // 4]  # the log has four trials of each task, one trial after another
    names = sorted({message["name"] for each in training for message in each if message["role"] == "tool"})
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
    lines = [json.dumps({"messages": each, "tools": tools}) for each in training]
    (folder / "training.jsonl").write_text("\n".join(lines))

    def report(name: str, figures: object) -> None:
        print(json.dumps({name: figures}), flush=True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        everything = [each["traj"] for each in episodes]
        multiprocessing.Process(target=stand_in.serve, args=(listener, everything), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        if "train" in parts:  # the release's SFT and GRPO are cut short, which does not change a decision's time
            versions["release"].train(folder / "training.jsonl", url, "sft.epochs=0.1", "grpo.epochs=0.1")
            versions["now"].train(folder / "training.jsonl", url)
        if "decision" in parts:
            report("decision_ms", decision_times(versions, distinct))
        for count in (64, 128) if "proxy" in parts else ():
            rates = {name: each.through_proxy(url, unseen[:count], drafts=False) for name, each in versions.items()}
            rates["now, with drafts"] = versions["now"].through_proxy(url, unseen[:count], drafts=True)
            report(f"proxy_{count}", rates)
    if "recorded" in parts:
        report("recorded_seconds", {name: x.run("recorded", f"env.path={recorded}") for name, x in versions.items()})


if __name__ == "__main__":
    every_part = ["train", "decision", "proxy", "recorded"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("recorded", type=Path)
    parser.add_argument("--keep", type=Path, help="A folder for the routers, so that a later run can leave out `train`")
    parser.add_argument("--parts", nargs="+", choices=every_part, default=every_part)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure((options.keep or Path(scratch)).resolve(), options.log, options.recorded.resolve(), options.parts)
