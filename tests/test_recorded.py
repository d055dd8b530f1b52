import pytest
from conftest import ROOT, write_lines

from effort_router.core.errors import UserError
from effort_router.core.llm.prices import PRICES
from effort_router.envs.data.recorded import read_recorded

CLEAN = 'task_id,prompt,level,success,cost\na,"Café, or\ntea?",big,true,0.02\na,"Café, or\ntea?",small,false,0.001\n'
SHARED = ROOT.parent / "shared" / "data" / "recorded"


def read(path):
    return read_recorded(path, PRICES["o3-mini"], "o3-mini's rates")


def read_csv(tmp_path, text, encoding="utf-8"):
    (tmp_path / "runs.csv").write_bytes(text.encode(encoding))
    return read(tmp_path / "runs.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My runs\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("task_id,prompt", "Task ID, PROMPT ").replace("true", "YES").replace("false", "0.0"),
        CLEAN.replace(",", ";").replace("é;", "é,").replace("0.", "0,"),
        CLEAN.replace(",", "\t").replace("é\t", "é,").replace("0.02", "$0.02"),
        CLEAN.replace("é", "e\u0301", 1),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    runs = read_csv(tmp_path, text)
    assert [(task.id, task.prompt) for task in runs.tasks] == [("a", "Café, or\ntea?")]
    assert runs.levels == ["small", "big"]
    assert {level: (x.evidence.matches, x.evidence.usd) for level, x in runs.cells["a"].items()} == {
        "big": (1, 0.02),
        "small": (0, 0.001),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("false", "maybe"), "line 4: success: .*'maybe'"),
        (CLEAN.replace("0.02", "-1"), "line 2: cost"),
        (CLEAN.replace("0.02", "nan"), "line 2: cost"),
        (CLEAN.replace("0.02", '"1,234"'), "could be a decimal or thousands"),
        (CLEAN.replace("0.02", "0,02"), "line 2: 6 cells under 5 columns"),
        (CLEAN.replace("0.02", ""), "line 2: a row needs output_tokens or cost"),
        (CLEAN.replace("cost", "output_tokens").replace("0.02", "1.000"), "thousands separator"),
        (CLEAN.replace("level", "effort"), "no level column"),
        (CLEAN.replace("Café", "Juice", 1), "line 4: task a has another prompt on line 2"),
        (CLEAN.replace("small", "BIG"), "two or more levels"),
        (CLEAN + 'b,"open,big,1,1\n', "line 6: a quote is not closed"),
        (CLEAN + "b,x,big,1,1\nc,y,bgi,1,1\n", "only 0 of 3 tasks .*2 lack bgi"),
        ("", "no task_id, prompt, level, success column"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_csv(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_csv(tmp_path, CLEAN, encoding)


def test_a_nan_in_json_is_named(tmp_path):
    row = {"task_id": 1, "prompt": "p", "level": "low", "success": 1, "cost": float("nan")}
    with pytest.raises(UserError, match="line 1: cost: Input should be a finite number"):
        read(write_lines(tmp_path / "runs.jsonl", [row]))


def test_repeats_are_averaged_and_incomplete_tasks_counted(tmp_path):
    rows = [(1, "Low", True, 100), (1, "low", False, 300), (1, "high", True, 1000), (2, "low", True, 1)]
    keys = ("task_id", "level", "success", "output_tokens")
    runs = read(write_lines(tmp_path / "runs.jsonl", [dict(zip(keys, row, strict=True), prompt="p") for row in rows]))
    low = runs.cells["1"]["low"].evidence
    assert (low.match_rate, low.output_tokens, low.usd) == pytest.approx((0.5, 200, 200 * 4.4e-6))
    assert runs.incomplete == 1
    assert "1 of 2 tasks are incomplete and left out (1 lack high)." in runs.notes
    assert any("o3-mini's rates" in note for note in runs.notes)


@pytest.mark.skipif(not SHARED.exists(), reason="the public data is not at hand")
@pytest.mark.parametrize(
    ("name", "complete", "incomplete", "success"),
    [
        ("chemiq-o3-mini.jsonl", 1040, 16, {"low": 28.8, "medium": 46.7, "high": 61.8}),
        ("gsm8k-two-models.csv", 1307, 0, {"mixtral-8x7b": 63.7, "gpt-4-1106": 85.8}),
    ],
)
def test_public_files_give_their_published_figures(name, complete, incomplete, success):
    runs = read(SHARED / name)
    assert (len(runs.tasks), runs.incomplete, runs.levels) == (complete, incomplete, list(success))
    for level, percent in success.items():
        assert round(100 * sum(x[level].evidence.match_rate for x in runs.cells.values()) / complete, 1) == percent
