import asyncio
import base64
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from conftest import cli, read_lines, write_lines
from filelock import FileLock
from transformers import AutoModelForCausalLM

from effort_router.core.errors import UserError
from effort_router.routers import load_router
from effort_router.routers.learned.asks import Ask
from effort_router.routers.learned.routing import OperatingPoint
from effort_router.routers.learned.view import View

MAIN = "from effort_router.cli.main import app; app()"
MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "Please cancel my order."}, {"type": "image_url"}]}]


@pytest.fixture
def copied_run(demo_run, tmp_path):
    folder = shutil.copytree(demo_run[0], tmp_path / "copy")
    return folder, [*demo_run[1], f"run_dir={folder}"]


def test_simulated_results_say_so_and_count_the_router(demo_run):
    folder, arguments = demo_run
    results = json.loads((folder / "results.json").read_text())
    assert results["simulated"] and json.loads((folder / "router" / "routing.json").read_text())["simulated"]
    assert "simulated" in (folder / "report.html").read_text() and "simulated" in cli("run", *arguments).stdout
    for point in results["checkpoints"][0]["curve"]:
        ledger = point["ledger"]
        assert point["usd"] == pytest.approx(ledger["backbone"]["usd"] + ledger["router"]["usd"])
        assert ledger["router"]["usd"] > 0


def test_with_too_few_tasks_the_router_keeps_to_the_baseline(demo_run):
    folder, arguments = demo_run
    deployment = json.loads((folder / "results.json").read_text())["deployment"]
    assert load_router(folder).route(MESSAGES).level == deployment["point"]["level"] == deployment["baseline"]
    assert "too few to tell" in " ".join(cli("run", *arguments).stdout.split())


@pytest.mark.parametrize(
    ("override", "kept"),
    [
        ("concurrency=3", 6),
        ("eval.points=3", 5),
        ("grpo.epochs=0.1", 4),
        ("router.rationale=none", 2),
        ("label.samples=1", 1),
    ],
)
def test_a_changed_setting_redoes_the_stages_that_it_affects(copied_run, override, kept):
    short_eval = ["eval.points=2", "routers=learned"] if kept < 5 else []  # it is redone anyway
    assert cli("run", *copied_run[1], override, *short_eval).stderr.count("already done") == kept


def test_a_changed_data_file_is_noticed(small, recorded_file, tmp_path):
    arguments = ["recorded", *small, f"env.path={recorded_file}", f"run_dir={tmp_path / 'run'}"]
    cli("collect", *arguments)
    write_lines(recorded_file, read_lines(recorded_file)[2:])
    assert "needs the collect stage" in cli("label", *arguments, code=1).stderr


def test_a_directory_that_is_busy_foreign_or_newer_is_left_alone(copied_run, tmp_path):
    folder, arguments = copied_run
    with FileLock(folder / ".lock"):
        assert "another run is using" in cli("run", *arguments, code=1).stderr
    assert "is not a run directory" in cli("run", *arguments, f"run_dir={tmp_path}", code=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
    (folder / "run.json").write_text('{"format": 2, "done": {}}')
    assert "newer effort-router" in cli("run", *arguments, code=1).stderr


def test_the_saved_config_is_the_same_run(copied_run):
    folder, _ = copied_run
    assert cli("run", folder / "config.yaml", f"run_dir={folder}").stderr.count("already done") == 6


def test_a_recorded_run_learns_routes_and_keeps_markup_as_text(small, recorded_file, tmp_path):
    dear = "<script>$x_{$ [/b]"
    write_lines(
        recorded_file, [row | {"level": row["level"].replace("dear", dear)} for row in read_lines(recorded_file)]
    )
    folder = tmp_path / "run"
    output = cli("run", "recorded", *small, f"env.path={recorded_file}", f"run_dir={folder}", "baseline.tolerance=0.1")
    results = json.loads((folder / "results.json").read_text())
    assert not results["simulated"] and results["deployment"]["saving"]["low"] > 0.2
    assert [(x["success"], x["output_tokens"]) for x in results["whole_file"]] == [(0.5, 100), (1, 1000)]

    asks = [{"messages": [{"role": "user", "content": f"Question 777: {word}"}]} for word in ("kettle", "lamp")]
    routed = cli("route", folder, write_lines(tmp_path / "asks.jsonl", asks)).stdout
    assert [json.loads(line)["level"] for line in routed.splitlines()] == ["cheap", dear]
    assert load_router(folder).route(asks[1]["messages"], cost_weight=1e6).level == "cheap"

    points = load_router(folder).routing.points
    assert (
        list(points) == ["safe", "likely", "thrifty"] and points["safe"] == load_router(folder).routing.operating_point
    )
    assert load_router(folder).route(asks[0]["messages"], point="thrifty").level == "cheap"
    assert f"effort-router serve {folder} --upstream" in output.stdout and not (folder / "grpo").exists()

    report = (folder / "report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;" in report and "[/b]" in output.stdout
    plot = ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^\"]+)", report)[1]))
    assert dear in plot.itertext()


def test_the_figures_of_an_explanation_give_its_level(demo_run):
    router = load_router(demo_run[0] / "router")
    chosen = set()
    for weight in (0, 30, 300, 1e6):
        [(decision, why)] = router.decide_many([Ask(messages=MESSAGES)], OperatingPoint(weight), why=True)
        values = {
            name: why.step_weight * each.success - weight * (each.usd + each.switching_usd)
            for name, each in why.levels.items()
        }
        assert values == pytest.approx({name: each.value for name, each in why.levels.items()}, rel=1e-4)
        assert decision.level == why.level == max(values, key=values.get)
        chosen.add(why.level)
    assert len(chosen) > 1

    [(decision, why)] = router.decide_many([Ask(messages=MESSAGES)], OperatingPoint(level="medium"), why=True)
    assert decision.level == "medium" and str(why).startswith("medium, because")
    assert "wrote" not in str(why)  # it has lost layers
    router.routing = replace(router.routing, fluent=True)
    assert "The router wrote" in router.explain([MESSAGES])[0]


def test_route_agrees_with_python_and_with_plain_transformers(demo_run, tmp_path):
    folder, _ = demo_run
    line = json.loads(
        cli("route", folder / "router", write_lines(tmp_path / "x.jsonl", [{"messages": MESSAGES}]), "--why").stdout
    )
    router = load_router(folder / "router")

    async def inside_an_event_loop():
        return router.route(MESSAGES)

    decision = asyncio.run(inside_an_event_loop())
    assert (line["level"], line["scores"]) == (decision.level, pytest.approx(decision.scores, abs=0.02))
    assert line["rationale"].startswith(decision.level) and router.explain([MESSAGES])[0].startswith(decision.level)
    assert (line["why"]["level"], line["why"]["point"], line["why"]["written"]) == (decision.level, "safe", None)

    ids = View(router.routing.view, router.encoder).extend(MESSAGES)
    logits = AutoModelForCausalLM.from_pretrained(folder / "router")(torch.tensor([ids])).logits[0, -1]
    plain = router.routing.scores(logits[router.routing.token_ids].detach().numpy())
    assert list(decision.scores.values()) == pytest.approx(plain, abs=0.02 if torch.cuda.is_available() else 1e-4)
    with pytest.raises(UserError, match="role is missing"):
        router.route([{"content": "x"}])
    with pytest.raises(UserError, match="a user message has no content"):
        router.route([{"role": "user", "text": "x"}])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "demo", "sft.epoch=2"], "unknown key sft.epoch"),
        (["run", "dmeo"], "dmeo is neither a file nor a shipped recipe"),
        (["run", "demo", "baseline.level=huge"], "baseline.level is 'huge'"),
        (["run", "demo", "router.base=./gone"], "router.base"),
        (["run", "recorded", "env.path=gone.csv"], "cannot read gone.csv"),
        (["run", "recorded", "env.path=bad.jsonl"], "bad.jsonl, line 1: task_id is missing"),
        (["sft", "demo"], "needs the collect stage"),
        (["route", ".", "bad.jsonl"], "bad.jsonl, line 2: expected one JSON object per line"),
        (["route", "gone", "good.jsonl"], "there is no checkpoint at gone"),
        (["route", ".", "good.jsonl"], "has no routing.json"),
    ],
)
def test_bad_input_gives_one_message_before_torch_is_imported(tmp_path, arguments, message):
    line = json.dumps({"messages": MESSAGES})
    (tmp_path / "good.jsonl").write_text(line)
    (tmp_path / "bad.jsonl").write_text(line + "\n{oops")
    script = "import sys; sys.modules['torch'] = None; " + MAIN
    result = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    *notes, error = result.stderr.splitlines()
    assert len(notes) <= 3 and "error" not in str(notes).lower()
    assert error.startswith("error: ") and message in error


def test_help_imports_nothing_heavy():
    script = "import sys; sys.modules.update(dict.fromkeys(['torch', 'numpy', 'pydantic'])); " + MAIN
    assert (
        "route"
        in subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    )
