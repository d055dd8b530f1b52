"""What users stored with a release opens whole.

Each archive in released/ was written by the commit that it is named after: a `logs` and a `questions` run with a
one-layer random base, the proxy's log, and in expected.json each run's arguments and decisions.
"""

import json
import tarfile

import pytest
from conftest import ROOT, cli, read_lines

from effort_router.core.config.labelling import LabelConfig
from effort_router.core.config.recipes import load_config
from effort_router.core.llm.transport import HttpTransport
from effort_router.eval.outcomes import read_outcomes
from effort_router.experiment.stamps import stamps_of

RUNS = pytest.mark.parametrize("run", ["logs", "questions"])


@pytest.fixture(params=sorted(ROOT.glob("tests/released/*.tar.xz")), ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    async def refuse(*_):
        raise AssertionError("a call would be paid for again")

    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(HttpTransport, "__call__", refuse)
    return json.loads((tmp_path / "expected.json").read_text())


@RUNS
def test_the_router_makes_the_same_decisions(expected, run):
    for name, options in (("saved", []), ("at_3000", ["--cost-weight", 3000])):
        lines = [json.loads(line) for line in cli("route", f"{run}-run", "asks.jsonl", *options).stdout.splitlines()]
        for got, wanted in zip(lines, expected[run][name], strict=True):
            assert (got["level"], got["scores"]) == (wanted["level"], pytest.approx(wanted["scores"], abs=0.01))


@RUNS
def test_the_run_is_done_and_its_results_are_read(expected, run, tmp_path):
    output = cli("run", f"{run}-run/config.yaml")
    assert output.stderr.count("already done") == 6 and "too few to tell" in output.stdout
    assert "too few to tell" in cli("publish", f"{run}-run", "me/router", "--dry-run").stdout
    assert read_outcomes(tmp_path / f"{run}-run").fixed.shape[1] == 3


@pytest.mark.parametrize(
    ("run", "stage", "file"), [("logs", "label", "steps.jsonl"), ("questions", "collect", "recorded_runs.jsonl")]
)
def test_a_stage_that_is_run_again_pays_for_nothing(expected, run, stage, file, tmp_path):
    def outcomes():
        return [(x["task_id"], x.get("label"), x.get("success")) for x in read_lines(tmp_path / f"{run}-run" / file)]

    before = outcomes()
    for each in dict.fromkeys(["collect", stage]):
        cli(each, f"{run}-run/config.yaml")
    assert outcomes() == before


def test_the_proxys_log_is_imported(expected, tmp_path):
    cli("import", "proxy.jsonl", "--out", "out.jsonl")
    assert [len(each["messages"]) for each in read_lines(tmp_path / "out.jsonl")] == [2, 2, 2]


def test_a_changed_default_outdates_the_stages_that_depend_on_it(monkeypatch):
    before = stamps_of(load_config("demo"), "")
    monkeypatch.setattr(LabelConfig.model_fields["samples"], "default", 5)
    config = load_config("demo").model_copy(update={"label": LabelConfig.model_construct()})
    after = stamps_of(config, "")
    assert config.label.samples == 5 and [stage for stage in before if before[stage] == after[stage]] == ["collect"]
