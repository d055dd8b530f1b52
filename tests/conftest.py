import gc
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from filelock import FileLock
from hypothesis import settings
from typer.testing import CliRunner
from workload import TINY, save_random_qwen3

from effort_router.cli.main import app

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-c", "from effort_router.cli.main import app; app()"]
EVERY_WEIGHT = ["grpo.directions=null", "grpo.learning_rate=5e-6", "grpo.temperature=null"]  # in place of the demo's


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that the test modules have imported


def cli(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def serving(asgi):
    """The base URL of `asgi`, served on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(asgi, log_level="critical"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def simulating():
    """The base URL of `effort-router simulate`."""
    with subprocess.Popen([*COMMAND, "simulate", "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Gives the folder of a name, which the first of pytest's processes to ask for it fills."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def folder_of(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                fill(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return folder_of


@pytest.fixture(scope="session")
def base(made_once):
    return made_once("base", lambda folder: save_random_qwen3(folder, TINY))


@pytest.fixture(scope="session")
def small(base):
    """Overrides that make any recipe quick."""
    return [f"router.base={base}", "router.layers=2", "env.tasks=40", "eval.resamples=200"]


@pytest.fixture(scope="session")
def demo_run(small, made_once, tmp_path_factory):
    """A finished run of the demo on a tiny model: its directory, and the arguments that made it."""
    arguments = ["demo", *small, "router.view.glance_tokens=16", "router.view.observation_tokens=40"]
    finished = made_once("finished", lambda folder: cli("run", *arguments, f"run_dir={folder}"))
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("demo"), dirs_exist_ok=True)
    return folder, [*arguments, f"run_dir={folder}"]


@pytest.fixture
def recorded_file(tmp_path):
    """Tasks that end in `lamp` need the dear level. The cheap one solves the rest."""
    rows = [
        {
            "task_id": task,
            "prompt": f"Question {task}: {'lamp' if task % 2 else 'kettle'}",
            "level": level,
            "success": level == "dear" or task % 2 == 0,
            "output_tokens": tokens,
        }
        for task in range(200)
        for level, tokens in (("dear", 1000), ("cheap", 100))
    ]
    return write_lines(tmp_path / "runs.jsonl", rows)
