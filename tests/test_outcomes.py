"""Outcomes that are reported apart, and the proxy's log while it is being written."""

import json
import re
from contextlib import closing

import pytest
from conftest import cli, read_lines, write_lines
from test_conversations import config_of, dialogue, requests

from effort_router.core.errors import UserError
from effort_router.core.identity import logged_name
from effort_router.envs.data.logs.reader import read_logs
from effort_router.envs.loading import load_suite
from effort_router.experiment.stamps import stamps_of
from effort_router.serving.log import Log


def proxied(name, *texts, **more):
    head = {"api": "chat", "time": "2027-01-04T10:00:00.000+00:00", "conversation": logged_name(name)}
    messages = dialogue(*(texts or (f"Task {name}", "Which?", "That one", "Done")))
    return [head | {"arm": "recorded", "level": None, "calls": 1} | more | line for line in requests(messages)]


def posted(name, success, minute=0):
    return {"time": f"2027-01-04T11:{minute:02}:00.000+00:00", "conversation": logged_name(name), "success": success}


def outcomes_of(trajectories):
    return {each.messages[0]["content"]: each.success for each in trajectories}


def test_the_latest_outcome_counts_in_whichever_file_it_is(tmp_path):
    textless = {"api": "chat", "time": "2027-01-04T10:00:00.000+00:00", "arm": "control", "level": "high"}
    write_lines(tmp_path / "a.jsonl", [posted("1", False, 9), textless, posted("gone", True)])
    write_lines(tmp_path / "b.jsonl", [*proxied("1"), posted("1", True), *proxied("2"), *proxied("3")])
    write_lines(tmp_path / "c.jsonl", [posted("2", False), posted("2", True)])
    for sources in ([tmp_path], sorted(tmp_path.iterdir(), reverse=True)):
        logs = read_logs(sources)
        assert outcomes_of(logs.trajectories) == {"Task 1": False, "Task 2": True, "Task 3": None}
        assert "1 of 3 outcomes match no conversation in the logs." in logs.notes
        assert "(a.jsonl). Start `effort-router serve` with --log-text" in logs.notes[0]


def test_a_table_counts_over_the_log_under_either_name(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [*proxied("1"), *proxied("2"), posted("1", True), posted("gone", True)])
    (table := tmp_path / "outcomes.csv").write_text(f"conversation,success\n1,no\n{logged_name('2')},yes\ngone,yes\n")
    said = cli("import", log, "--outcomes", table, "--out", tmp_path / "out.jsonl").stdout
    assert [each["success"] for each in read_lines(tmp_path / "out.jsonl")] == [False, True]
    assert "1 of 3 outcomes match no conversation" in said
    assert "among the inputs" in cli("import", log, "--outcomes", table, "--out", table, "--force", code=1).stderr

    table.write_text("conversation,success\nother,no\n")
    with pytest.raises(UserError, match="none of the 1 outcomes"):
        read_logs([log], None, table)


def test_a_table_names_a_task_only_if_it_has_one_episode(tmp_path):
    episode = {"task_id": 7, "traj": dialogue("Task", "Done")}
    (table := tmp_path / "outcomes.csv").write_text("conversation,success\n7,yes\n")
    assert read_logs([write_lines(tmp_path / "a.jsonl", [episode])], None, table).trajectories[0].success
    with pytest.raises(UserError, match="several episodes"):
        read_logs([write_lines(tmp_path / "a.jsonl", [episode, episode])], None, table)


def test_one_attempts_success_does_not_vouch_for_another_at_the_same_task(tmp_path):
    good = proxied("a", "Refund order 7", "Which card?", "Visa", "Refunded")
    unknown = proxied("b", "Refund order 7", "Why?", "Broken", "No", arm="routed", decided="low")
    logs = read_logs([write_lines(tmp_path / "log.jsonl", [*good, *unknown, posted("a", True)])])
    assert [(x.success, x.steered, len(x.steps)) for x in logs.trajectories] == [(True, False, 2), (None, True, 2)]


def test_outcomes_choose_the_references_and_outdate_the_stages(tmp_path):
    steered = {"arm": "routed", "decided": "low"}
    lines = [*proxied("1"), *proxied("2"), *proxied("3", **steered), *proxied("4", **steered), posted("3", True)]
    table = tmp_path / "outcomes.csv"
    config = config_of(write_lines(tmp_path / "log.jsonl", lines), f"env.outcomes={table}")
    stamps = []
    for failed, kept in (("1", "Task 2"), ("2", "Task 1")):
        table.write_text(f"conversation,success\n{failed},false\n")
        suite = load_suite(config)
        assert list(outcomes_of(suite.references)) == [kept, "Task 3"]
        stamps.append(stamps_of(config, suite.digest))
    assert all(stamps[0][stage] != stamps[1][stage] for stage in stamps[0])


def test_a_line_that_is_torn_anywhere_is_left_out_also_once_the_proxy_has_gone_on(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", proxied("1", "Half an emoji: \ud83d", "Done"))
    whole, last = log.read_bytes(), json.dumps(proxied("2", "Blåbær", "Done")[0], ensure_ascii=False).encode()
    for torn in [b"\0" * 9, *(last[:end] for end in range(1, len(last)))]:
        log.write_bytes(whole + torn)
        logs = read_logs([log])
        assert outcomes_of(logs.trajectories) == {"Half an emoji: ?": None} and "partly written" in logs.notes[0]
        with closing(Log(log)) as restarted:
            restarted.write(json.loads(last) | {"time": None})
        logs = read_logs([log])
        assert len(logs.trajectories) == 2 and logs.notes[0].startswith("1 lines were only partly written")


def test_whole_lines_are_never_taken_for_torn_ones_and_many_torn_ones_are_refused(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", proxied("1", "Hello", "Done"))
    whole, last = log.read_bytes(), json.dumps(proxied("2", "Blåbær", "Done")[0], ensure_ascii=False)
    for content in (whole + last.encode(), whole.strip() + last.encode(), whole + last.encode("utf-8-sig")):
        log.write_bytes(content)
        assert len(read_logs([log]).trajectories) == 2
    log.write_bytes(whole + last.encode("cp1252"))
    with pytest.raises(UserError, match="not UTF-8"):
        read_logs([log])
    log.write_bytes(whole + last[:-1].encode() + b",}\n")
    with pytest.raises(UserError, match="line 2: expected one JSON object"):
        read_logs([log])
    log.write_bytes(whole + (last[:-9].encode() + b"\n") * 4)
    with pytest.raises(UserError, match=r"line 2: .*lines like it: 4"):
        read_logs([log])


def test_rotated_logs_are_read_and_every_other_file_is_named(tmp_path):
    for number, name in enumerate(["log.jsonl", "log.jsonl.1", "log.jsonl-20270104", "traffic.log"]):
        write_lines(tmp_path / name, proxied(str(number)))
    (tmp_path / "notes.txt").write_text("Hello")
    write_lines(tmp_path / "about.json", [{"name": "ours"}])
    write_lines(tmp_path / "next.atif.jsonl", [{"type": "meta", "meta": {"schema_version": "ATIF-v2.0"}}, {}])
    logs = read_logs([tmp_path])
    assert len(logs.trajectories) == 4
    assert [re.search(r"\((.*)\)\. \w", note)[1] for note in logs.notes] == [
        "notes.txt",
        "about.json",
        "next.atif.jsonl",
    ]
