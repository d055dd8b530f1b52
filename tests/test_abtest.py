import bz2
import gzip
import json
import random
import subprocess
import sys
import tarfile
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from abtest import START, World, at_each_look, endings, log_lines
from conftest import ROOT, cli, write_lines

from effort_router.core.identity import logged_name
from effort_router.eval.abtest.conversations import CONVERSATION
from effort_router.eval.abtest.decision import Comparison

GOOD = World(success=0.9)  # which 1,000 conversations prove at the tolerance of `judged`


def trial(world=GOOD, count=1000, **options):
    return list(log_lines(world, count, **options))


def routed_names(lines):
    return {line["conversation"] for line in lines if line.get("arm") == "routed"}


def changed(lines, where, **changes):
    return [line | changes if "arm" in line and where(line) else line for line in lines]


def is_routed(line):
    return line["arm"] == "routed"


def as_released(lines):
    return [{key: value for key, value in line.items() if key not in ("router", "share")} for line in lines]


def judged_files(*arguments):
    return json.loads(cli("abtest", "--json", "--tolerance", 0.1, *arguments).stdout)


@pytest.fixture
def judged(tmp_path):
    return lambda lines, *options: judged_files(write_lines(tmp_path / "log.jsonl", lines), *options)


@pytest.mark.parametrize(("success", "share"), [(0.5, 0.5), (0.8, 0.1), (0.99, 0.1)])
def test_a_router_that_loses_just_too_much_is_seldom_adopted(success, share):
    assert np.isfinite(endings(World(success, 0.0101, share), 20_000, 200)["adopt"]).mean() <= 0.05


@pytest.mark.parametrize(("success", "share"), [(0.5, 0.5), (0.8, 0.5), (0.95, 0.1)])
def test_a_router_that_loses_ten_points_is_soon_stopped(success, share):
    assert np.isfinite(endings(World(success, 0.1, share), 2000, 300)["stop"]).mean() >= 0.9


def test_failures_that_go_unreported_do_not_hide_a_loss(judged):
    assert np.isfinite(endings(World(0.8, 0.02, unreported=1), 10_000, 100)["adopt"]).mean() <= 0.05
    results = judged([line for line in trial(World(0.7, 0.05), 400) if line.get("success", True)])
    assert (results["success"]["low"] > -0.1, results["problems"], results["decision"]) == (True, {}, "continue")
    assert "missing outcomes could still hide" in results["verdict"][0]


def test_skewed_costs_seldom_pass_for_a_saving():
    world = World(0.7, -0.2, share=0.1, cost=1, spread=2)
    assert np.isfinite(endings(world, 5000, 200)["adopt"]).mean() <= 0.05


def test_the_simulation_has_the_commands_intervals():
    rng, rows = np.random.default_rng(0), np.zeros(500, CONVERSATION)
    routed = rng.random(500) < 0.3
    rows["arm"], (rows["success"], rows["usd"]) = np.where(routed, "routed", "control"), GOOD.draw(rng, routed)
    looks = Comparison(*(at_each_look(rows[key], routed) for key in ("success", "success", "usd")))
    fourth = Comparison.of(rows[:200])
    assert np.array([*looks.success, *looks.cost])[:, 3] == pytest.approx([*fourth.success, *fourth.cost])


@pytest.mark.parametrize(
    ("world", "decision", "words"),
    [
        (GOOD, "adopt", "--share 1"),
        (replace(GOOD, loss=0.3), "stop", "loses"),
        (replace(GOOD, cost=2), "stop", "no proven gain"),
        (World(0.6, loss=-0.3, cost=2), "continue", "Both are proven"),
        (replace(GOOD, cost=0.97), "continue", "no saving is proven"),
    ],
)
def test_the_decision_needs_success_and_cost(judged, world, decision, words):
    results = judged(trial(world))
    assert (results["decision"], results["problems"]) == (decision, {})
    assert words in " ".join(results["verdict"])


def test_figures_are_by_conversation_and_count_the_router(judged):
    lines = changed(trial(count=100, steps=3), lambda _: True, usd=0.01, seconds=2)
    results = judged(changed(lines, is_routed, router_usd=0.02))
    routed, control = results["arms"].values()
    names = routed_names(lines)
    successes = [line["success"] for line in lines if "success" in line and line["conversation"] in names]
    assert (routed["conversations"], control["conversations"]) == (len(names), 100 - len(names))
    assert [routed[key] for key in ("usd", "router_usd", "seconds")] == pytest.approx([0.09, 0.06, 6])
    assert routed["success"] == pytest.approx(np.mean(successes))
    assert (results["cost"]["value"], results["decision"]) == (pytest.approx(2), "stop")


def test_the_forecast_is_near_what_a_harmless_router_takes(judged):
    more = judged(trial(count=3000), "--tolerance", 0.02)["more"]
    taken = np.median(endings(World(0.9, loss=-0.01), 30_000, 100)["adopt"])  # two points inside the tolerance
    assert 0.6 < (3000 + more["conversations"]) / taken < 1.6
    assert more["seconds"] == pytest.approx(60 * more["conversations"])


def test_without_outcomes_there_is_only_cost(judged):
    results = judged([line for line in trial() if "arm" in line])
    assert (results["decision"], results["success"], results["more"]) == ("continue", None, None)
    assert results["cost"]["high"] < 0 and "--outcomes" in results["verdict"][1]


@pytest.mark.parametrize("header", ["conversation,success", "Conversation ID,Success"])
def test_a_table_of_outcomes_replaces_those_in_the_log(judged, tmp_path, header):
    lines = trial()
    routed = routed_names(lines)
    rows = [f"task-{number},{logged_name(f'task-{number}') not in routed}" for number in range(1000)]
    (table := tmp_path / "outcomes.csv").write_text("\n".join([header, *rows]))
    results = judged(lines, "--outcomes", table)
    assert (results["success"]["value"], results["decision"]) == (-1, "stop")

    table.write_text(f"{header}\nanother,1")
    assert "no outcome for any conversation" in judged(lines, "--outcomes", table)["notes"][-1]
    table.write_text("id,passed\n1,1")
    assert "there are: id, passed" in cli("abtest", tmp_path / "log.jsonl", "--outcomes", table, code=1).stderr


def test_the_latest_outcome_counts_wherever_it_is(judged):
    lines = trial(count=50)
    later = [line | {"time": "2028-01-01T00:00:00Z", "success": False} for line in lines if "success" in line]
    assert [arm["success"] for arm in judged(later + lines)["arms"].values()] == [0, 0]


def test_outcomes_under_other_names_are_pointed_out(judged):
    lines = [line | {"conversation": "other"} if "success" in line else line for line in trial(count=50)]
    assert "posted are for no conversation" in judged(lines)["notes"][-1]


def unreported_failures(lines):
    routed = routed_names(lines)
    return [line for line in lines if line.get("success", True) or line["conversation"] not in routed]


def lost_conversations(lines):
    lost = set(sorted(routed_names(lines))[::2])
    return [line for line in lines if line["conversation"] not in lost]


FAULTS = [
    ("missing_outcomes", unreported_failures),
    ("wrong_split", lost_conversations),
    ("wrong_split", lambda lines: as_released(lost_conversations(lines))),
    ("treated_alike", lambda lines: changed(lines, is_routed, level="high")),
    ("treated_alike", lambda lines: changed(lines, lambda x: x["level"] == "low", fallback="late")),
    ("unknown_cost", lambda lines: changed(lines, lambda x: x["level"] == "low", usd=None)),
    ("unknown_cost", lambda lines: changed(lines, is_routed, unpriced_calls=1)),
    ("both_arms", lambda lines: changed(lines, lambda x: x["step"] == 1, arm="routed")),
    ("unplaced_requests", lambda lines: changed(lines, lambda x: x["step"] == 1, arm="unknown", conversation=None)),
]


@pytest.mark.parametrize(("problem", "spoil"), FAULTS)
def test_a_faulty_trial_adopts_nothing(judged, problem, spoil):
    lines = trial(steps=2)
    assert judged(lines)["decision"] == "adopt"
    results = judged(spoil(lines))
    assert (results["decision"], list(results["problems"])) == ("continue", [problem])


def test_an_unknown_cost_is_not_zero_but_a_refusal_is_free(judged):
    lines = changed(trial(steps=2), lambda _: True, usd=1, router_usd=0)
    rare = sorted(routed_names(lines))[:5]
    routed = judged(changed(lines, lambda x: x["conversation"] in rare and x["step"], usd=None))["arms"]["routed"]
    assert (routed["usd"], routed["priced"]) == (pytest.approx(2), routed["conversations"] - 5)
    refused = judged(changed(lines, lambda x: x["step"], usd=None, status=429))
    assert refused["arms"]["routed"]["usd"] == pytest.approx(1)
    unpriced = judged(changed(lines, lambda _: True, usd=None))
    assert (unpriced["cost"], unpriced["arms"]["routed"]["usd"]) == (None, None)


@pytest.mark.parametrize("written", [list, as_released])
def test_easier_traffic_after_a_raised_share_does_not_hide_a_loss(judged, written):
    hard, easy = World(0.5, loss=0.2, share=0.1), World(1, loss=0.2, share=0.9)
    results = judged(written(trial(hard, 2000) + trial(easy, 2000, first=2000)))
    assert results["success"]["value"] == pytest.approx(-0.2, abs=0.04)  # pooled, it would be +0.2
    assert (results["decision"], results["problems"]) == ("stop", {})


def test_the_newest_router_is_judged(judged):
    old, new = trial(router="old"), trial(replace(GOOD, loss=0.4), 500, first=1000, router="new")
    results = judged(new + old)
    assert (results["router"], results["decision"], results["left_out"]["other_routers"]) == ("new", "stop", 1000)
    assert "newest (new)" in results["notes"][0]
    rolled_back = judged(old + new + trial(count=200, first=1500, router="old"))
    assert (rolled_back["router"], rolled_back["decision"]) == ("old", "adopt")


def test_tasks_that_are_run_again_are_other_conversations(judged):
    def shifted(lines, days):
        return [x | {"time": (datetime.fromisoformat(x["time"]) + timedelta(days)).isoformat()} for x in lines]

    failing = trial(World(success=0))
    before = shifted(changed(failing, lambda _: True, arm="shadow", share=0), -10)
    after = shifted(changed(failing, lambda _: True, arm="routed", share=1), 10)
    results = judged(before + trial() + after)
    assert results["arms"] == judged(trial())["arms"] and results["left_out"]["not_split"] == 2000


def test_conversations_under_way_do_not_pass_for_a_saving(judged):
    """The arms cost the same, but routed conversations take five hours, and the log ends in the middle of some."""
    end, lines = START + timedelta(minutes=1000), []
    whole = changed(trial(steps=5), lambda _: True, usd=1, router_usd=0)
    routed = routed_names(whole)
    for line in whole:
        time = datetime.fromisoformat(line["time"])
        time += timedelta(hours=line.get("step", 5) * (line["conversation"] in routed))
        lines += [line | {"time": time.isoformat()}] if time < end else []
    results = judged(lines)
    assert results["cost"]["value"] == pytest.approx(0, abs=0.002)
    assert 200 < results["left_out"]["under_way"] < 300


def test_files_may_be_shuffled_packed_repeated_and_torn(judged, tmp_path):
    lines = trial(steps=2)
    clean = judged(lines)
    random.Random(0).shuffle(lines)
    bodies = changed(lines, lambda x: x["step"], request={"input": "half an emoji \ud83d"}, response=None)
    first, second = (write_lines(tmp_path / "part", bodies[start::2]).read_bytes() for start in (0, 1))
    files = {
        "a.jsonl": b"\xef\xbb\xbf" + first.replace(b"\n", b"\r\n") + b'{"api":"chat","time":"20',
        "a.jsonl.1.gz": gzip.compress(first),
        "b.bz2": bz2.compress(second),
        "just-opened.jsonl": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    results = judged_files(*(tmp_path / name for name in [*files, "a.jsonl"]))
    assert [results[key] for key in ("decision", "arms", "cost")] == [
        clean[key] for key in ("decision", "arms", "cost")
    ]
    assert results["left_out"]["torn_lines"] == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("outcomes.csv", "conversation,success\n1,true", "after --outcomes"),
        ("chats.jsonl", '{"messages": []}\n', "line 1: time is missing"),
        ("log.jsonl", json.dumps(trial(count=1)[0] | {"usd": -1}), "line 1: usd"),
        ("log.jsonl", "\r".join(map(json.dumps, trial(count=2))), "not one JSON object"),
        ("log.jsonl.gz", "not packed", "cannot read"),
    ],
)
def test_what_is_no_log_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    result = cli("abtest", tmp_path / name, "--json", code=1)
    assert name in result.stderr and words in result.stderr and not result.stdout


@pytest.mark.parametrize("tolerance", ["1", "-0.1", "nan"])
def test_a_tolerance_is_a_share(tolerance):
    assert "0.01 for one point" in cli("abtest", "log.jsonl", "--tolerance", tolerance, code=1).stderr


@pytest.mark.parametrize(
    ("changes", "count", "words"),
    [
        ({"arm": "shadow", "share": 0, "decided": "low"}, 20, "would have chosen low for 100%"),
        ({"arm": "recorded", "router": None}, 20, "effort-router run logs"),
        ({"arm": "routed", "share": 1}, 20, "nothing to compare"),
        ({}, 0, "no conversation yet"),
        ({}, 1, "only one arm"),
        ({}, 8, "needs 30 in each arm"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_traffic_that_decides_nothing_still_gets_an_answer(tmp_path, changes, count, words):
    log = write_lines(tmp_path / "log.jsonl", changed(trial(count=count), lambda _: True, **changes))
    assert words in cli("abtest", log, "--page", tmp_path / "page.html").stdout
    assert words in (tmp_path / "page.html").read_text()
    assert judged_files(log)["decision"] == "continue"


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/released/*.tar.xz")), ids=lambda path: path.name)
def test_a_released_log_is_read(tmp_path, archive):
    with tarfile.open(archive) as files:
        files.extract("proxy.jsonl", tmp_path, filter="data")
    shadow = judged_files(tmp_path / "proxy.jsonl")["arms"]["shadow"]
    assert (shadow["conversations"], shadow["priced"], shadow["decided"]) == (3, 2, {"high": 3})


def test_the_page_keeps_text_as_text_and_replaces_only_itself(tmp_path):
    lines = changed(trial(router="<script>"), is_routed, level="<b>$x$")
    log, page = write_lines(tmp_path / "log.jsonl", lines), tmp_path / "page.html"
    for _ in range(2):
        assert judged_files(log, "--page", page)["decision"] == "adopt"
    text = page.read_text()
    assert text.count("<img") == 3 and "&lt;script&gt;" in text and "<script>" not in text and "<b>" not in text

    (other := tmp_path / "report.html").write_text("<!doctype html>\nmine")
    before = {path: path.read_bytes() for path in (log, other)}
    for path in (log, other, tmp_path):
        assert "is not a page that abtest wrote" in cli("abtest", log, "--page", path, code=1).stderr
    assert before == {path: path.read_bytes() for path in before}


def test_torch_is_not_imported(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", trial(count=100))
    script = "import sys; sys.modules['torch'] = None; from effort_router.cli.main import app; app()"
    command = [sys.executable, "-c", script, "abtest", log, "--json", "--page", tmp_path / "page.html"]
    assert json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["decision"] == "continue"
