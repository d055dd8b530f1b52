from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effort_router.core.config.recipes import load_config
from effort_router.core.config.training import SplitConfig
from effort_router.core.errors import UserError
from effort_router.core.records import Task
from effort_router.core.splits import split_tasks
from effort_router.envs.loading import load_suite
from effort_router.experiment.stamps import stamps_of


@pytest.mark.parametrize("recipe", ["demo", "recorded", "qwen3", "paper"])
def test_shipped_recipes_load_and_get_their_own_run_directory(recipe):
    recorded = recipe == "recorded"
    config = load_config(recipe, ["env.path=data/mine.csv"] if recorded else [])
    assert config.run_dir == Path("runs", "recorded-mine" if recorded else recipe)


def test_a_default_backbone_has_the_stamp_that_stored_runs_have():
    config = load_config("demo", ["env.tasks=600", "split.validation=0.3", "split.test=0.4"])
    assert stamps_of(config, "")["collect"] == "5a986f229c7dcc9e"


def test_overrides_take_their_type_from_the_schema():
    overrides = ["sft.learning_rate=3e-4", "baseline.level=no", "router.layers=null", "backbone.levels=[low,high]"]
    config = load_config("demo", [*overrides, "backbone.params.top_p=0.9", "router.rationale=none"])
    assert (config.sft.learning_rate, config.baseline.level, config.router.layers) == (3e-4, "no", None)
    assert [level.params for level in config.backbone.levels] == [{"reasoning_effort": x} for x in ("low", "high")]
    assert (config.backbone.params, config.router.rationale) == ({"top_p": 0.9}, "none")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sft.learning_rat=1", "unknown key sft.learning_rat; did you mean sft.learning_rate?"),
        ("teacher.modle=x", "did you mean teacher.model?"),
        ("backbone.levels=[{nme: a}, b]", "did you mean backbone.levels.0.name?"),
        ("zzz=1", "unknown key zzz; the keys there are run_dir"),
        ("sft.epochs=many", "sft.epochs: .*'many'"),
        ("sft.epochs=nan", "sft.epochs"),
        ("seed", "expected key=value"),
        ("env.kind.x=1", "kind is not a section"),
        ("env.path=x.csv", "use the `recorded`, `questions` or `logs` recipe"),
        ("env.kind=recorded", "add env.path=FILE"),
        ("split.test=0.7", "no tasks to train on"),
        ("router.view.window=100", "window must hold"),
        ("backbone.levels=[low,low]", "same name"),
        ("backbone.model=mystery", "no price is known for mystery"),
        ("backbone.model=gpt-6-luna", "add budget_usd"),
        ("backbone.effort_updates=true", "effort_updates cannot be used"),
        pytest.param("backbone.params.x=" + "[" * 300 + "]" * 300, "nested too deeply", id="deep"),
        ("backbone.params.x=&a [*a, *a]", "nested too deeply"),
        ("backbone.base_url=127.0.0.1:8000", "expected an address"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(UserError, match=message):
        load_suite(load_config("demo", [override]))


@pytest.mark.parametrize(
    "override",
    [
        "backbone.base_url=http://me:sk-secret@127.0.0.1/v1",
        "backbone.base_url=http://127.0.0.1/v1?api-version=1&key=sk-secret",
        "backbone.api_key_env=sk-secret",
    ],
)
def test_a_key_in_the_config_is_refused_and_not_repeated(override):
    with pytest.raises(UserError) as error:
        load_config("demo", [override])
    assert "sk-secret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2", "line 2: seed is set twice"), ("env:\n\ttasks: 20", "line 2"), ("", "key: value")],
)
def test_a_bad_file_is_named_by_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "mine.yaml"))


@given(st.lists(st.integers(0, 29), max_size=60), st.randoms(), st.integers(0, 99))
def test_splits_keep_equal_prompts_together_whatever_the_order(repeats, rng, seed):
    numbers = [*range(30), *repeats]
    tasks = [Task(str(index), rng.choice(["Task {}", " task  {}\n"]).format(x)) for index, x in enumerate(numbers)]
    splits = split_tasks(tasks, SplitConfig(), seed)
    assert sorted(int(task.id) for part in splits.values() for task in part) == list(range(len(tasks)))
    assert [len({numbers[int(task.id)] for task in part}) for part in splits.values()] == [18, 6, 6]
    assert split_tasks(rng.sample(tasks, len(tasks)), SplitConfig(), seed) == splits


def test_too_few_tasks_are_refused():
    with pytest.raises(UserError, match="too few tasks: 4 distinct prompts"):
        split_tasks([Task(str(x), str(x)) for x in range(4)], SplitConfig(), 0)
