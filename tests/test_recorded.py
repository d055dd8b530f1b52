from functools import partial

import pytest
from conftest import ROOT, write_lines

from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError
from effort_router.core.seeds import file_digest
from effort_router.envs.data.level_prices import level_rates
from effort_router.envs.data.recorded import read_recorded
from effort_router.envs.loading import load_suite

CLEAN = 'task_id,prompt,level,success,cost\na,"Café, or\ntea?",big,true,0.02\na,"Café, or\ntea?",small,false,0.001\n'
SHARED = ROOT.parent / "shared" / "data" / "recorded"


def read(path, *overrides):
    config = load_config("recorded", overrides)
    return read_recorded(path, partial(level_rates, config.backbone), config.env.columns)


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


def two_levels(tmp_path, first, second, **columns):
    """A million output tokens at each level."""
    rows = [
        {"task_id": 1, "prompt": "p", "level": level, "success": 1, "output_tokens": 10**6}
        | {name: values[index] for name, values in columns.items()}
        for index, level in enumerate((first, second))
    ]
    return write_lines(tmp_path / "runs.jsonl", rows)


def costs(runs):
    return {level: pytest.approx(cell.evidence.usd) for level, cell in runs.cells["1"].items()}


@pytest.mark.parametrize("name", ["cost_usd", "Cost (USD)", "cost ($)", "total_cost", "USD", "costUSD"])
def test_a_cost_is_read_under_its_usual_names(tmp_path, name):
    runs = read(two_levels(tmp_path, "a", "b", **{name: [3, 1]}))
    assert (costs(runs), runs.notes) == ({"a": 3, "b": 1}, [])


def test_a_column_that_may_be_the_cost_is_asked_about(tmp_path):
    path = two_levels(tmp_path, "a", "b", api_cost=[3, 1], response=["x", "y"], Seed=[1, 2])
    with pytest.raises(UserError, match=r'add env.columns.cost="api_cost"'):
        read(path)
    named = read(path, "env.columns.cost=api_cost")
    assert costs(named) == {"a": 3, "b": 1}
    assert named.notes == ["Columns of runs.jsonl that are not used: 'Seed'. See env.columns."]
    assert costs(read(path, "env.columns.cost=null")) == {"a": 4.4, "b": 4.4}


OWN_PRICES = "backbone.levels=[{name: my-7b, price: {input: 0, output: 1}}, {name: b, model: gpt-6.2-sol}]"


@pytest.mark.parametrize(
    ("levels", "columns", "overrides", "usd"),
    [
        (("gpt-6-luna", "gpt-6.2-sol"), {}, [], (0.5, 10)),
        (("gpt-6-luna (high)", "openai/gpt-6.2-sol-low"), {}, ["backbone.model=gpt-6.1-terra"], (0.5, 10)),
        (("gpt-6-luna-low", "gpt-6-luna-high"), {}, [], (0.5, 0.5)),
        (("a", "b"), {"model": ["gpt-6-luna", "gpt-6.2-sol"]}, [], (0.5, 10)),
        (("my-7b", "b"), {}, [OWN_PRICES], (1, 10)),
        (("low", "high"), {}, ["backbone.model=gpt-6.1-terra"], (5, 5)),
        (("my-7b-low", "my-7b-high"), {}, ["backbone.price={input: 0, output: 2}"], (2, 2)),
    ],
)
def test_each_level_is_priced_at_its_own_models_rates(tmp_path, levels, columns, overrides, usd):
    path = two_levels(tmp_path, *levels, **columns)
    assert costs(read(path, *overrides)) == dict(zip(levels, usd, strict=True))
    suite = load_suite(load_config("recorded", [f"env.path={path}", *overrides]))
    assert tuple(price.output for price in suite.rules.prices) == usd


@pytest.mark.parametrize("levels", [("gpt-6-luna", "ours"), ("acme-7b", "acme-70b")])
def test_different_models_are_never_given_one_price(tmp_path, levels):
    with pytest.raises(UserError, match=r"different models, and no price is known .*backbone.levels="):
        read(two_levels(tmp_path, *levels))


def test_only_a_run_whose_prices_have_changed_is_done_again(tmp_path):
    for levels, unchanged in ((("low", "high"), True), (("gpt-6-luna", "gpt-6.2-sol"), False)):
        path = two_levels(tmp_path, *levels)
        assert (load_suite(load_config("recorded", [f"env.path={path}"])).digest == file_digest(path)) is unchanged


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
