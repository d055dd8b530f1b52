import json
import re
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import yaml
from conftest import cli, serving, write_lines
from hub_stand_in import TOKEN, Repo, hub_app
from huggingface_hub import constants

from effort_router.core.text import public
from effort_router.routers import load_router

ASKS = [[{"role": "user", "content": text}] for text in ("Please cancel my last order.", "Swap the lamp.", "Hi")]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The stand-in's repositories. This process and its children know no other Hub."""
    app = hub_app()
    with serving(app) as url:
        endpoint = url.removesuffix("/v1")
        settings = {"HF_ENDPOINT": endpoint, "HF_TOKEN": TOKEN, "HF_HOME": tmp_path / "hf", "HF_HUB_DISABLE_XET": 1}
        for name, value in (settings | {"HF_HUB_CACHE": tmp_path / "hf" / "hub", "HF_HUB_OFFLINE": 0}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        # huggingface_hub read the environment when it was imported.
        read = {
            "ENDPOINT": endpoint,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in read.items():
            monkeypatch.setattr(constants, name, value)
        yield app.state.repos


@pytest.fixture
def run(demo_run, tmp_path):
    return shutil.copytree(demo_run[0], tmp_path / "run")


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def test_the_cards_example_runs_and_the_published_router_decides_identically(hub, run, tmp_path):
    for name in ("calls.sqlite", ".env", "notes.json", "model.py"):
        (run / "router" / name).write_text("{}")
    cli("publish", run, "me/router")
    repo = hub["me/router"]
    assert repo.private
    names = "README.md config.json generation_config.json model.safetensors routing.json tokenizer.json"
    assert set(repo.files) == {*names.split(), "tokenizer_config.json"}
    card = repo.files["README.md"].decode()
    assert "simulated backbone" in card and "simulated" in yaml.safe_load(card.split("---")[1])["tags"]
    assert "always-high" in card.replace("\\", "") and "a local model" in card

    example = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    more = f"import json; print(json.dumps([[x.level, x.scores] for x in router.route_many({ASKS!r}, 100)]))"
    done = subprocess.run([sys.executable, "-c", example + more], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    local = load_router(run)
    first, second = done.stdout.splitlines()
    assert first == f"{local.route(ASKS[0]).level} {local.route(ASKS[0]).scores}"
    assert json.loads(second) == [[x.level, x.scores] for x in local.route_many(ASKS, 100)]


def test_no_text_path_or_address_of_the_users_is_published(hub, small, base, tmp_path):
    rows = [
        {
            "task_id": f"MARKER{n}",
            "prompt": f"MARKER {n}",
            "group": f"MARKER{n % 20}",
            "level": level,
            "success": n % 2,
            "cost": cost,
        }
        for n in range(60)
        for level, cost in (("/home/MARKER/small", 1), ("<b>big|", 2))
    ]
    file, run = write_lines(tmp_path / "MARKER.jsonl", rows), tmp_path / "MARKER-run"
    settings = [f"env.path={file}", f"run_dir={run}", "backbone.base_url=http://127.0.0.1:1/MARKER"]
    cli("run", "recorded", *small, *settings, "router.lora_rank=2")
    edit(run / "router" / "tokenizer_config.json", lambda x: x.update(name_or_path=str(base), vocab_file=str(file)))
    params = {"metadata": {"team_token": "MARKER"}, "api_base": "http://MARKER.internal/v1", "thinking_token_budget": 5}
    edit(run / "router" / "routing.json", lambda x: x["level_specs"][1].update(params=params))
    cli("publish", run, "me/router", "--data", "Ours, CC0")

    files = hub["me/router"].files
    assert not any("lora" in name for name in safetensors.torch.load(files["model.safetensors"]))
    for name, content in files.items():
        assert not any(text.encode() in content for text in ("MARKER", str(tmp_path.parent), "127.0.0.1:1/")), name
    routing, card = json.loads(files["routing.json"]), files["README.md"].decode()
    assert (
        routing["levels"] == ["small", "<b>big|"] and routing["level_specs"][1]["params"]["thinking_token_budget"] == 5
    )
    assert "Ours, CC0" in card and "simulated" not in card and not re.search(r"(?<!\\)<b>", card)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (same, same)
            for same in ("Qwen/Qwen3-1.7B", "accounts/fireworks/models/x", "qwen3:32b", "/no_think", "a / b / c")
        ),
        *((path, "oss") for path in ("/home/a b/oss", "~/oss", "./m/oss", "../oss", "C:\\Users\\me\\oss")),
        ("sft at /data/me/oss", "sft at oss"),
        ("https://gpu.corp:8000/v1", "[address]"),
        ("at 10.0.0.5:8000/v1", "at [address]"),
    ],
)
def test_names_lose_their_folders_and_addresses(text, expected):
    assert public({text: [text]}) == {expected: [expected]}


def test_a_stage_that_the_run_did_not_choose_says_so_and_names_its_base(hub, run):
    chosen = json.loads((run / "results.json").read_text())["deployment"]["checkpoint"]
    other = "sft" if chosen == "grpo" else "grpo"
    hub["maker/base"] = Repo(private=False, card={"license": "apache-2.0"})
    hub["me/router"] = Repo(True, {"routing.json": b"", "model-00001-of-00002.safetensors": b"", "LICENSE": b""})
    edit(run / other / "routing.json", lambda routing: routing.update(base="maker/base"))
    cli("publish", run, "me/router", "--stage", other)
    files = hub["me/router"].files
    assert files["model.safetensors"] == (run / other / "model.safetensors").read_bytes()
    assert "LICENSE" in files and "model-00001-of-00002.safetensors" not in files
    card = files["README.md"].decode()
    metadata = yaml.safe_load(card.split("---")[1])
    assert (metadata["base_model"], metadata["license"]) == ("maker/base", "apache-2.0")
    assert "operating point has not been validated" in card
    assert cli("publish", run, "me/dry", "--stage", other, "--dry-run").stdout.startswith("---") and "me/dry" not in hub


def test_nothing_is_exposed_or_overwritten_by_accident(hub, run, monkeypatch):
    hub["me/open"], hub["me/llm"] = Repo(private=False), Repo(True, {"model.safetensors": b"mine"})
    assert "add --public" in cli("publish", run, "me/open", code=1).stderr and not hub["me/open"].files
    assert "not a router" in cli("publish", run, "me/llm", code=1).stderr and len(hub["me/llm"].files) == 1
    cli("publish", run, "me/new", "--public")
    assert not hub["me/new"].private

    assert "not a repository id" in cli("publish", run, "router", code=1).stderr
    assert "not a run directory" in cli("publish", run / "router", "me/x", code=1).stderr
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "hf auth login" in cli("publish", run, "me/x", code=1).stderr
    edit(run / "run.json", lambda state: [state["done"].pop(stage) for stage in ("grpo", "eval")])
    assert "no evaluated router" in cli("publish", run, "me/x", code=1).stderr
    assert "grpo stage is not done" in cli("publish", run, "me/x", "--stage", "grpo", code=1).stderr
    assert "has not been evaluated" in cli("publish", run, "me/x", "--stage", "sft", "--dry-run").stdout
