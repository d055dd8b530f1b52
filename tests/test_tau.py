import asyncio
import json
import sys
from importlib.util import find_spec

import pytest
import tau_stand_in
from conftest import ROOT, cli, read_lines, write_lines
from scripted import call, context, play, say, scripted
from tau_stand_in import booking

from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt, run_episode
from effort_router.core.errors import Crash, UserError
from effort_router.core.ledger import Counts
from effort_router.core.wire.api import Reply
from effort_router.envs.loading import load_suite
from effort_router.experiment.experiment import open_experiment
from effort_router.routers.fixed import FixedRouter

EPISODES = ROOT.parent / "shared/data/trajectories/tau-bench-airline.json"
real = pytest.mark.skipif(not find_spec("tau_bench"), reason="τ-bench is not installed")
STOP = "###STOP###"


@pytest.fixture
def hotel(monkeypatch):
    tau_stand_in.install(monkeypatch)


def suite_of(*overrides, recipe="tau-retail"):
    return load_suite(load_config(recipe, ["budget_usd=1", *overrides]))


def guest(body):
    instruction, *dialogue = body["messages"]
    return say(" ".join(instruction["content"].split()[-2:]) if len(dialogue) == 1 else STOP)


def clerk(body):
    """At low effort it books the wrong room."""
    if body["messages"][-1]["role"] == "tool":
        return say("Booked.")
    name, room = body["messages"][1]["content"].split()
    return call("book", guest=name, rooms=[int(room) + (body["reasoning_effort"] == "low")])


def test_collect_and_label_keep_the_answers_from_the_backbone(hotel, tmp_path):
    with scripted(backbone=clerk, user=guest, judge=lambda body: say("NO")) as (models, seen):
        for stage in ("collect", "label"):
            cli(stage, "tau-retail", *models, f"run_dir={tmp_path}")
    steps = read_lines(tmp_path / "steps.jsonl")
    assert len(steps) == 2 * 12
    assert {(step["at"], step["label"]) for step in steps} == {(2, "medium"), (4, "low")}
    assert "SECRET" in json.dumps(seen["user"])
    assert "SECRET" not in json.dumps(seen["backbone"]) + (tmp_path / "trajectories.jsonl").read_text()


def test_the_customer_is_on_the_budget_and_not_on_the_ledger(hotel, tmp_path):
    with scripted(backbone=clerk, user=guest) as (models, seen):
        price = "user.price={input: 0, output: 1000000}"  # $5 a reply
        config = load_config("tau-retail", [*models, price, "judge=null", f"run_dir={tmp_path}"])
        with open_experiment(config) as experiment:
            [(episode, _)] = experiment.map(experiment.attempt, [Attempt("dev-0", "", FixedRouter("high"), 0)], None)
            spent = experiment.models.calls.budget.spent_usd
    assert (episode.success, len(seen["user"])) == (1, 2)
    assert 0 < sum(episode.step_usd) < 0.01
    assert spent == pytest.approx(10 + sum(episode.step_usd))


def test_a_training_task_that_repeats_a_test_task_is_left_out(hotel):
    suite = suite_of()
    ids = {name: {task.id for task in tasks} for name, tasks in suite.splits.items()}
    assert ids["test"] == set(map(str, range(10)))
    assert ids["train"] | ids["validation"] == {f"train-{n}" for n in range(10)} | {"dev-0", "dev-1"}
    assert "train-10" in suite.notes[-1]


def test_airline_tests_on_every_task_only_if_training_tasks_are_given(hotel, tmp_path):
    alone = suite_of(recipe="tau-airline")
    assert alone.splits is None
    assert "not comparable" in alone.notes[-1]
    path = write_lines(tmp_path / "tasks.jsonl", [booking(f"guest{n}", [50 + n]).model_dump() for n in range(10)])
    given = suite_of(f"env.path={path}", recipe="tau-airline")
    assert {name: len(tasks) for name, tasks in given.splits.items()} == {"train": 8, "validation": 2, "test": 10}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (booking("guest3", [4, 3], "In other words").model_dump(), "line 1 is test task 3"),
        (booking("guest0", [0, 99], "secret:  YOU want").model_dump(), "line 1 is test task 0"),
        (booking("nobody", [1]).model_dump(), "line 1: τ-bench retail has no customer 'nobody'"),
        (booking("guest1", [9]).model_dump() | {"actions": [{"name": "fly", "kwargs": {}}]}, "has no tool 'fly'"),
        ({"user_id": "guest1"}, "line 1: actions is missing"),
    ],
)
def test_bad_training_tasks_are_refused(hotel, tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        suite_of(f"env.path={write_lines(tmp_path / 'tasks.jsonl', [row])}")


def test_the_agent_is_told_of_its_mistakes_and_only_its_first_call_runs(hotel):
    right = call("book", guest="guest0", rooms=[0, 1])
    garbled = call("book")
    garbled["tool_calls"][0]["function"]["arguments"] = '{"guest": '
    twice = right | {"tool_calls": right["tool_calls"] * 2}
    actions = [garbled, call("respond", content=STOP), twice, call("transfer_to_human_agents")]
    suite = suite_of()
    for _ in range(2):  # the first attempt's reward leaves the task as it was
        _, outcomes = asyncio.run(play(suite, "0", actions, context(["Hello"])))
        assert [outcome.success for outcome in outcomes] == [None, None, None, 1]
    assert [message["content"] for outcome in outcomes[:3] for message in outcome.messages] == [
        "Error: the arguments are not a JSON object",
        "Error: there is no tool respond",
        "Done.",
        "Error: only the first call of a turn is run.",
    ]


@pytest.mark.parametrize(("action", "cause"), [(call("get_guest"), "guest list is lost"), (say("Yes?"), "empty")])
def test_a_failure_of_the_package_or_the_customer_is_a_crash(hotel, action, cause):
    with pytest.raises(Crash, match=cause):
        asyncio.run(play(suite_of(), "0", [action], context(["Hello", " "])))


def test_what_is_missing_is_named(hotel, monkeypatch):
    with pytest.raises(UserError, match=r"set user\.model"):
        suite_of("user=null")
    monkeypatch.setitem(sys.modules, "tau_bench.envs", None)
    with pytest.raises(UserError, match=r"pip install git\+"):
        suite_of()


@real
def test_real_retail_splits():
    suite = suite_of()
    assert {name: len(tasks) for name, tasks in suite.splits.items()} == {"train": 415, "validation": 104, "test": 115}
    assert suite.notes[-1].endswith(": train-418.")


@real
@pytest.mark.skipif(not EPISODES.exists(), reason="the recorded episodes are not here")
def test_real_airline_episodes_replay_to_their_recorded_rewards():
    suite = suite_of(recipe="tau-airline")
    tasks = {task.id: task for task in suite.tasks}
    records = json.loads(EPISODES.read_text())

    async def replay(record, slots):
        actions = (message for message in record["traj"] if message["role"] == "assistant")

        class Backbone:
            async def complete(self, request):
                return Reply(next(actions), Counts(0, 0, 0))

        task = tasks[str(record["task_id"])]
        said = [message["content"] for message in record["traj"] if message["role"] == "user"]
        async with slots:
            environment = suite.open(task, context(said))
            return await run_episode(Attempt(task.id, "", FixedRouter("low"), 0), environment, Backbone(), suite.rules)

    async def replay_all():
        slots = asyncio.Semaphore(16)
        return await asyncio.gather(*(replay(record, slots) for record in records))

    results = asyncio.run(replay_all())
    assert [episode.success for episode, _ in results] == [record["reward"] for record in records]
    assert (len(results), sum(episode.success for episode, _ in results)) == (200, 84)
    assert sorted(episode.ending for episode, _ in results) == ["finished"] * 195 + ["step_limit"] * 5
    for record, (_, trajectory) in zip(records, results, strict=True):
        # The package has renamed one field of its addresses since these were recorded.
        recorded = [x["content"] and x["content"].replace('"province":', '"state":') for x in record["traj"]]
        assert [x["content"] for x in trajectory.messages] == recorded
