"""The client against `transformers serve` with SmolLM2, which accepts an effort and ignores it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import cli, write_lines
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.skipif(
    not isinstance(try_to_load_from_cache(MODEL, "model.safetensors"), str), reason=f"{MODEL} is not downloaded"
)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """The server is what is tested, so the model keeps only its first layers."""
    model = tmp_path_factory.mktemp("shallow")
    whole = Path(try_to_load_from_cache(MODEL, "model.safetensors")).parent
    AutoModelForCausalLM.from_pretrained(whole, num_hidden_layers=2).save_pretrained(model)
    AutoTokenizer.from_pretrained(whole).save_pretrained(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        model,
        "--dtype=float32",  # its own bfloat16 is many times slower on most CPUs
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            price = "{input: 0.01, output: 0.02}"
            yield [f"backbone={{model: {model}, base_url: 'http://127.0.0.1:{port}/v1', price: {price}}}"]
        finally:
            server.terminate()


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_doctor_finds_that_effort_has_no_effect(backbone, tmp_path, api):
    settings = [f"backbone.api={api}", "backbone.max_output_tokens=4", f"run_dir={tmp_path}"]
    findings = cli("doctor", "demo", *backbone, *settings, code=1).stdout
    assert "answers at every level" in findings and "effort has no effect" in findings
    assert findings.count("problem") == 1


def test_questions_stop_early(backbone, tmp_path):
    rows = [{"question": f"What is {number} + 1?", "answer": number + 1} for number in range(200)]
    path = write_lines(tmp_path / "sums.jsonl", rows)
    settings = [f"env.path={path}", "env.grading=numeric", "pilot.size=4", "backbone.max_output_tokens=24"]
    output = cli("collect", "questions", *backbone, *settings, f"run_dir={tmp_path / 'run'}", code=1).stderr
    assert "error: effort has no effect" in output and not (tmp_path / "run" / "recorded_runs.jsonl").exists()
