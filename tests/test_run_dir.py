"""A run directory is one input's, loses nothing, keeps its prices, and says how to go on when it is damaged."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from conftest import ROOT, cli

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError
from effort_router.core.files import replacing
from effort_router.core.ledger import Price
from effort_router.core.llm import prices
from effort_router.core.llm.call_cache import CallCache, Spending, spending_in
from effort_router.experiment.experiment import open_experiment
from effort_router.experiment.run_dir import RunDir
from effort_router.experiment.stamps import STAGES


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def released():
    with tarfile.open(ROOT / "tests/released/f8c7122.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path("questions-run")


def claim(path):
    config = load_config("recorded", [f"env.path={path}"])
    with RunDir(config, "").claimed():
        return config.run_dir


def test_two_inputs_with_one_stem_get_a_directory_each_and_find_it_again():
    paths = [Path("jan/runs.csv"), Path("feb/runs.csv"), Path("jan/runs.jsonl")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    folders = list(map(claim, paths))
    assert folders[0] == Path("runs/recorded-runs") and len(set(folders)) == 3
    paths[0].write_text("edited")
    assert [claim(path.absolute()) for path in paths] == folders
    shutil.move("jan", "moved")
    assert claim("moved/runs.csv") == folders[0] and claim(paths[1]) == folders[1]


def test_a_released_directory_is_found_for_its_own_input_only(released):
    Path("runs").mkdir()
    folder = released.rename("runs/questions-questions")
    Path("questions.jsonl").write_text("{}")
    assert load_config("questions", ["env.path=./questions.csv"]).run_dir == folder
    assert load_config("questions", ["env.path=questions.jsonl"]).run_dir != folder


def pretend_run(text, *overrides, digest="", only=None):
    """Each stage that is not done writes `text` where the real one would write."""
    run = RunDir(load_config("demo", ["run_dir=run", *overrides]), digest)
    folders = {"sft": "sft", "grpo": "grpo", "eval": "router"}
    with run.claimed():
        for stage in [only] if only else [x for x in STAGES if not run.is_done(x)]:
            with run.running(stage):
                if stage in folders:
                    with replacing(run.path / folders[stage]) as folder:
                        folder.mkdir()
                        (folder / "weights").write_text(text)


@pytest.mark.parametrize(
    ("overrides", "options"),
    [(["eval.checkpoint=other"], {"only": "eval"}), (["sft.epochs=7"], {}), ([], {"digest": "another input"})],
)
def test_a_router_that_would_be_replaced_is_kept_once_with_its_settings(capsys, overrides, options):
    pretend_run("first")
    pretend_run("first", only="eval")
    config = Path("run/config.yaml").read_text()
    assert not Path("run/earlier").exists()
    pretend_run("second", *overrides, **options)
    assert "router and report are kept in run/earlier/1" in capsys.readouterr().err
    assert Path("run/earlier/1/config.yaml").read_text() == config
    pretend_run("third", "seed=5")
    kept = sorted(Path("run").glob("**/router/weights"))
    assert [each.read_text() for each in kept] == ["first", "second", "third"]


def test_a_kept_run_can_be_published_after_its_stages_were_redone(released):
    report = (released / "report.html").read_bytes()
    cli("label", released / "config.yaml", "objective.cost_weight=7")
    assert (released / "earlier/1/report.html").read_bytes() == report
    assert "# router" in cli("publish", released / "earlier/1", "me/router", "--dry-run").stdout


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"format": 1}', b"\0\xff", b"[" * 3000])
def test_a_damaged_state_gets_a_way_on_that_works_and_loses_nothing(content):
    pretend_run("first")
    Path("run/run.json").write_bytes(content)
    with pytest.raises(UserError, match=r"run\.json.*delete it and run again"):
        pretend_run("second")
    Path("run/run.json").unlink()
    pretend_run("second")
    assert Path("run/earlier/1/router/weights").read_text() == "first"


@pytest.mark.parametrize("damage", ["empty", "text", "cut", "pages", "replies"])
def test_a_damaged_call_cache_gets_one_line_and_a_way_on(released, damage):
    path = released / "calls.sqlite"
    whole = path.read_bytes()
    if damage == "replies":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE calls SET response = substr(response, 1, 9)")
    else:
        pages = whole[:24576] + b"\xff" * (len(whole) - 24576)
        path.write_bytes({"empty": b"", "text": b"hello" * 99, "cut": whole[:9000], "pages": pages}[damage])
    last_line = cli("collect", released / "config.yaml", code=1).stderr.splitlines()[-1]
    assert last_line.startswith(f"error: {path} is damaged") and "move it away" in last_line


def test_a_full_disk_under_the_call_cache_loses_no_earlier_call():
    with closing(CallCache(Path("calls.sqlite"))) as cache:
        cache.settle(0, Spending(1), (b"first", {}))
        cache._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(UserError, match=r"disk is full.*Free some space"):
            cache.settle(0, Spending(2), (b"second", {"text": "x" * 50_000}))
        assert cache.get(b"first") == ({}, 1)


def prices_in_force(source, *overrides):
    with open_experiment(load_config(source, overrides)) as experiment:
        return experiment.suite.rules.prices[0], experiment.dir.is_done("eval")


@pytest.mark.parametrize("later", [Price(input=9, output=99), None])
def test_a_run_keeps_its_prices_when_the_table_changes_or_drops_a_model(released, monkeypatch, later):
    new = ["demo", "env.tasks=12", "backbone.model=gpt-6-luna", "budget_usd=1"]
    first, spent = prices_in_force(*new), spending_in(released)
    assert list(json.loads(Path("runs/demo/prices.json").read_text())) == ["gpt-6-luna"]
    monkeypatch.setattr(prices, "_in_table", lambda _: later)
    assert prices_in_force(*new) == first
    assert prices_in_force(f"{released}/config.yaml") == (Price(input=0.07, cached=0.035, output=0.3), True)
    assert spending_in(released) == spent and spent.billed_usd > 0
    if later:
        assert prices_in_force(*new, "run_dir=another")[0] == later
