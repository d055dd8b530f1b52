import base64
import csv
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from backbones import Server, knowing
from conftest import cli, read_lines, serving, write_lines
from fastapi import FastAPI, Request
from test_own_data import MARKER, logs, own

from effort_router.core.config.recipes import load_config
from effort_router.core.episode import Attempt, Decision
from effort_router.core.errors import Crash
from effort_router.core.files import read_json
from effort_router.core.ledger import Ledger, Usage
from effort_router.core.records import Episode
from effort_router.core.text import Table, markdown
from effort_router.envs.builtin.environment import HelpDesk
from effort_router.envs.data.logs.reader import read_logs
from effort_router.envs.loading import load_suite
from effort_router.eval.evaluate import evaluate, report_folds
from effort_router.eval.head_to_head import Play
from effort_router.eval.outcomes import Outcomes, read_outcomes
from effort_router.eval.report.export import as_csv
from effort_router.eval.report.formats import Interval
from effort_router.eval.report.tables import all_tables
from effort_router.eval.report.verdict import advice, commands, points_table, verdict
from effort_router.eval.results import Results
from effort_router.eval.statistics import COST, SUCCESS, Estimate
from effort_router.experiment.experiment import open_experiment
from effort_router.routers import load_router

QUICK = ["eval.resamples=100"]


def results_of(folder):
    return read_json(folder / "results.json", Results)


def published(folder):
    """All that a user would pass on, with the plots decoded."""
    text = "".join(
        path.read_text() for path in (folder / "results.json", folder / "report.html", *folder.glob("tables/*"))
    )
    return text + "".join(base64.b64decode(svg).decode() for svg in re.findall(r"base64,([^\"]+)", text))


def compare_recorded(tmp_path, solves, *overrides, tasks=400, prompt="Question {}", levels=("low", "medium", "high")):
    rows = [
        {"task_id": n, "prompt": prompt.format(n), "level": level, "success": solves(n, rank), "output_tokens": 9**rank}
        for n in range(tasks)
        for rank, level in enumerate(levels)
    ]
    file, folder = write_lines(tmp_path / "runs.jsonl", rows), tmp_path / "run"
    output = cli("eval", "recorded", f"env.path={file}", f"run_dir={folder}", *QUICK, *overrides)
    return results_of(folder), folder, output


def test_every_baseline_runs_on_a_local_model_with_no_other_stage_and_is_reloaded(base, tmp_path):
    arguments = [
        *("compare", "routers=[random,rule,prompted,untrained,sale,eom]", f"run_dir={tmp_path}", *QUICK),
        *(f"{key}={base}" for key in ("router.base", "writer.local", "sale.embedder")),
        *("router.layers=2", "env.tasks=16", "env.max_steps=4", "eval.trials=2", "eom.guide=true", "eom.attempts=2"),
        *("sale.plan_tokens=4", "sale.wave=2", "sale.bounds=[1]", "eom.prompt_tokens=3", "writer.view_characters=40"),
    ]
    cli("eval", *arguments)
    results = results_of(tmp_path)
    assert not (tmp_path / "router").exists() and results.deployment.checkpoint is None
    paid = {each.name for each in results.baselines if each.curve[0].ledger.router.usd > 0}
    assert paid == {"prompted", "untrained", "sale", "eom"}
    assert all(ledger.router.usd > 0 for ledger in results.fitting.ledgers.values()) and results.fitting.eom_lives
    assert any("stood in" in note for note in results.notes) and len(results.fixed[0].pass_k) == 2

    sale = read_outcomes(tmp_path).plays["sale"][0]
    orders = [[task[trial].position for task in sale] for trial in (0, 1)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(len(sale))) and orders[0] != orders[1]

    fitted = {path: path.read_text() for path in tmp_path.glob("baselines/*")}
    again = cli("eval", *arguments, "routers=[sale,eom]", "eval.trials=1", "eom.rent=0.3").stderr
    assert "sale: already fitted" in again and "eom: already fitted" not in again
    assert [path.stem for path, text in fitted.items() if path.read_text() != text] == ["eom"]


def test_sale_on_a_server_follows_a_good_jury_and_starts_each_trial_with_no_memory(base, recorded_file, tmp_path):
    app, asked = FastAPI(), []

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        asked.append(text := (await request.json())["messages"][0]["content"])
        judged = "0" if "lamp" in text and "Plan: cheap" in text else "5"
        content = judged if "judge" in text else re.search(r"You are the (\w+)", text)[1]
        logprobs = {"content": [{"top_logprobs": [{"logprob": -0.5}]}]}
        usage = {"prompt_tokens": 10, "completion_tokens": 2}
        return {"choices": [{"message": {"content": content}, "logprobs": logprobs}], "usage": usage}

    write_lines(recorded_file, read_lines(recorded_file)[:80])
    with serving(app) as url:
        writer = f"writer.server={{model: gpt-oss-20b, base_url: '{url}'}}"
        settings = [f"sale.embedder={base}", "sale.bounds=[1]", "sale.fit_tasks=6", "eval.trials=2", *QUICK]
        cli(
            "eval",
            "recorded",
            f"env.path={recorded_file}",
            f"run_dir={tmp_path / 'r'}",
            "routers=sale",
            writer,
            *settings,
        )
    outcomes = read_outcomes(tmp_path / "r")
    assert outcomes.curves["sale"][:, 2, SUCCESS].min() == 1 and any("this plan lost" in text for text in asked)
    for task, trials in zip(outcomes.task_ids, outcomes.plays["sale"][2], strict=True):
        for play in trials:
            assert play.episode.levels == [["cheap", "dear"][int(task) % 2]]
            rebids = int(task) % 2 and play.position > 0
            assert play.episode.ledger.router.decode_tokens == 2 * (2 + 4 + (3 if rebids else 0))


def test_a_plan_stays_where_it_was_given_and_out_of_the_conversation(tmp_path):
    class Planner:
        async def decide(self, messages, cached):
            return Decision("high", plan="PLAN" if len(messages) == 2 else None)

    with open_experiment(load_config("demo", [f"run_dir={tmp_path}", "env.tasks=10"])) as experiment:
        backbone, prompts = experiment.models.backbone, []
        complete = backbone.complete
        backbone.complete = lambda request: prompts.append(request.messages) or complete(request)
        [(episode, trajectory)] = experiment.map(experiment.attempt, [Attempt("desk-0", "x", Planner(), 0)], None)
    assert len(prompts) > 2 and all(prompt[2]["content"] == "PLAN" for prompt in prompts)
    assert "PLAN" not in str(trajectory.messages) and episode.ledger.backbone.cached_tokens > 0


def test_a_crash_removes_its_task_for_every_policy_and_is_reported(tmp_path):
    config = load_config("demo", [f"run_dir={tmp_path}", "env.tasks=40", "routers=[rule]", *QUICK])
    suite, opened = load_suite(config), []

    class Broken(HelpDesk):
        async def step(self, action):
            raise Crash("the browser died")

    def flaky(task, context):
        """The first task always fails for the second policy. The second task fails once."""
        opened.append(task)
        broken = (task == test[0] and opened.count(task) in (2, 3)) or (task == test[1] and opened.count(task) == 1)
        return Broken(0) if broken else suite.open(task, context)

    with open_experiment(config, replace(suite, open=flaky)) as experiment:
        test = experiment.splits["test"]
        evaluate(experiment)
    results, outcomes = results_of(tmp_path), read_outcomes(tmp_path)
    assert outcomes.task_ids == [task.id for task in test[1:]] and results.left_out == 1
    assert [each.endings.get("crashed", 0) for each in results.fixed] == [0, 1, 0]
    episodes = read_lines(tmp_path / "test_episodes.jsonl")
    for level in results.fixed:
        kept = [x["success"] for x in episodes if x["router"] == level.name and x["task_id"] != test[0].id]
        assert level.success == pytest.approx(np.mean(kept))
    assert "infrastructure failures" in results.notes[-1] and "the browser died" in str(episodes)


@pytest.mark.parametrize(
    ("baseline", "opening"), [("high", "Use always-medium"), ("null", "Keep always-medium"), ("low", "Keep always-low")]
)
def test_the_verdict_is_always_medium_when_that_is_the_truth_and_never_dearer_than_today(tmp_path, baseline, opening):
    overrides = ["routers=[random,rule,oracle]", f"baseline.level={baseline}"]
    results, _, output = compare_recorded(tmp_path, lambda n, rank: n % 10 < (3, 9, 6)[rank], *overrides)
    assert advice(results)[0].startswith(opening) and "Router:" not in output.stdout
    assert "oracle (unreachable)" in output.stdout and results.baselines[-1].lift.low > 0


def test_twenty_questions_are_too_few_to_tell_however_well_routing_seems_to_do(tmp_path):
    overrides = ["routers=[oracle]", "baseline.level=high", "baseline.tolerance=0.9"]
    results, folder, output = compare_recorded(tmp_path, lambda n, rank: True, *overrides, tasks=20)
    assert results.deployment.saving.value > 0.9 and "too few to tell" in advice(results)[0]
    assert not re.search(r"\bsav(es|ing)\b", output.stdout + (folder / "report.html").read_text(), re.IGNORECASE)


@pytest.mark.parametrize(
    ("loss", "saving", "opening"),
    [
        (0.07, 0.3, "Keep always-high. Calibration chose the router, but the test tasks clearly do not"),
        (0.0, -0.06, "Keep always-high. Calibration chose the router, but the test tasks clearly do not"),
        (0.02, 0.3, "Deploy the router at `safe`. It saves 30% (25% to 35%)"),
    ],
)
def test_a_router_is_recommended_unless_test_tasks_contradict_it(rule_results, loss, saving, opening):
    figures = {name: Estimate(x, x - 0.05, x + 0.05) for name, x in {"loss": loss, "saving": saving}.items()}
    chosen = replace(rule_results.deployment, router="warm", level=None, **figures)
    assert advice(replace(rule_results, deployment=chosen))[0].startswith(opening)


@pytest.mark.parametrize(("loss", "is_offered"), [(0.04, True), (0.2, False)])
def test_likely_is_not_offered_for_a_trial_when_test_tasks_contradict_it(rule_results, loss, is_offered):
    figures = {"loss": Estimate(loss, loss - 0.05, loss + 0.05), "saving": Estimate(0.4, 0.3, 0.5)}
    bold = replace(rule_results.deployment, router="warm", level=None, **figures)
    points = rule_results.points | {"likely": bold, "thrifty": bold}
    results = replace(rule_results, points=points, bill=replace(rule_results.bill, serve="serve"))
    assert bool(commands(results)) == is_offered == ("Do not use `likely`" not in "".join(advice(results)))


def test_the_verdict_gives_a_months_dollars_and_when_the_run_is_paid_back(tmp_path):
    overrides = ["routers=fixed", "baseline.level=high", "baseline.tasks_per_month=30000"]
    results, _, _ = compare_recorded(tmp_path, lambda n, rank: rank > 0, *overrides, tasks=600)
    usd = {each.name: each.usd for each in results.fixed}
    saved = usd["high"] - usd["medium"]
    assert points_table(results).rows[0][1::3] == ["always-medium", f"{30000 * saved:.2f}"]
    spent = replace(results, bill=replace(results.bill, spent_usd=4999.5 * saved))
    assert "paid back after 5,000 tasks, which take 5 days" in advice(spent)[-1]


def test_tfidf_learns_from_words_with_no_other_stage(recorded_file, tmp_path):
    cli("eval", "recorded", f"env.path={recorded_file}", f"run_dir={tmp_path / 'r'}", "routers=tfidf", *QUICK)
    assert results_of(tmp_path / "r").baselines[0].lift.low > 0.05
    assert "`label` first" in cli("eval", "demo", f"run_dir={tmp_path / 'd'}", "routers=tfidf", code=1).stderr


def test_on_logs_a_point_at_each_step_is_many_in_a_conversation():
    def plays(success):
        return [[Play(Episode("t", "r", success, "finished", ["low"] * 10, Ledger(Usage(), Usage())), [])]]

    policies = {"fixed": [plays(0.99), plays(1.0), plays(0.5)]}
    for by_step, lost in ((False, [0.01, 0, 0.5]), (True, [0.1, 0, 1])):
        outcomes = Outcomes(["low", "high", "bad"], "high", {"t": "t"}, policies, by_step=by_step)
        assert outcomes.losses("fixed")[0] == pytest.approx(lost)


@pytest.fixture(scope="module")
def rule_results(tmp_path_factory):
    return compare_recorded(tmp_path_factory.mktemp("rule"), lambda n, rank: n % 3 <= rank, "routers=rule")[0]


def test_markup_and_formulas_stay_text(tmp_path):
    levels = ("=1+1", "@a|b $x_{$", "<img src=x onerror=y>\x1b[2J")
    prompt = "</p><script>alert({})</script>"
    _, folder, output = compare_recorded(
        tmp_path, lambda n, k: n % 3 <= k, "routers=rule", prompt=prompt, levels=levels
    )
    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda *tag: tags.append(tag), texts.append
    page.feed((folder / "report.html").read_text())
    assert any("<script>alert(" in text for text in texts) and "script" not in dict(tags)
    for source in (dict(attributes)["src"] for tag, attributes in tags if tag == "img"):
        ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
    cells = {
        cell
        for path in folder.glob("tables/*.csv")
        for row in csv.reader(io.StringIO(path.read_text("utf-8-sig")))
        for cell in row
    }
    assert "'=1+1" in cells and not any(cell.startswith(("=", "@")) for cell in cells)
    assert not re.search(r"(?<!\\)<", (folder / "tables" / "all.md").read_text()) and "\x1b" not in output.stdout


def test_the_ares_table_has_totals_and_leaves_the_unreported_unknown(rule_results):
    assert all_tables(rule_results)["ares"].rows[2][2:5] == ["unknown", f"{80 * 81:,}", "0"]


def test_tables_keep_numbers_as_numbers():
    table = Table("T", ["A|B", "Lift"], [["-2+3;=x", Interval(Estimate(0.02, -0.01, 0.05))], ["1,200", "undefined"]])
    assert as_csv(table) == "A|B,Lift,95% from,95% to\n'-2+3;'=x,+2.0,-1.0,+5.0\n1200,undefined,,\n"
    assert markdown(table).splitlines()[2:4] == [r"| A\|B | Lift |", "| --- | ---: |"]


@pytest.mark.parametrize("shown", [True, False])
def test_text_task_ids_and_tool_names_are_shown_only_if_allowed(tmp_path, shown):
    output = cli(
        "eval", "demo", f"run_dir={tmp_path}", "env.tasks=20", "routers=rule", f"eval.show_text={shown}", *QUICK
    )
    everything = published(tmp_path) + output.output
    assert [word in everything for word in ("This is customer", "desk-", "list_orders")] == [shown] * 3


def test_on_logs_the_auctions_are_judged_by_agreement_and_quote_nothing(base, tmp_path):
    path = logs(tmp_path, 20)
    settings = [f"writer.local={base}", "sale.memory=false", "sale.plan_tokens=4", "sale.bounds=[1]", "eom.episodes=3"]
    with Server(knowing(read_logs([path]).trajectories)) as server:
        output = cli(
            "run",
            *own(
                "logs", path, server, "routers=[sale,eom]", "pilot.stop=false", "eom.prompt_tokens=3", *settings, *QUICK
            ),
        )
    results = results_of(tmp_path / "run")
    assert MARKER not in published(tmp_path / "run") + output.output and results.behaviour.examples
    assert f"it repeats {results.deployment.baseline_summary.success:.1%}" in verdict(results)[0]
    assert all(words in verdict(results)[-1] for words in ("not task success", "serve --share"))
    assert [(each.action, each.steps) for each in results.tools] == [("message", 8), ("call of tool 1", 4)]


@pytest.mark.parametrize(("usd", "opening"), [(1e-4, "Use always-medium: it did best"), (1e-9, "Nothing could be")])
def test_a_budget_takes_the_tolerances_place(tmp_path, usd, opening):
    results, _, _ = compare_recorded(tmp_path, lambda n, k: n % 3 <= k, "routers=fixed", f"baseline.usd_per_task={usd}")
    assert advice(results)[0].startswith(opening)


def test_folds_are_pooled_under_their_own_choices(tmp_path):
    config = load_config("demo", [f"run_dir={tmp_path}", "env.tasks=60", "routers=[rule]", *QUICK])
    suite = load_suite(config)
    thirds, folders = [suite.tasks[start::3] for start in range(3)], [tmp_path / "a", tmp_path / "b"]
    with open_experiment(config, suite) as experiment:
        for turn, folder in enumerate(folders):
            splits = dict(zip(("train", "validation", "test"), thirds[turn:] + thirds[:turn], strict=True))
            with experiment.within(folder.name, config, replace(suite, splits=splits)) as fold:
                evaluate(fold)
        report_folds(experiment, folders)
    pooled, folds = results_of(tmp_path), list(map(results_of, folders))
    assert (pooled.test_prompts, len(pooled.folds)) == (40, 2) and advice(pooled)[0].startswith("Of 2 folds")
    assert pooled.deployment.summary.usd == pytest.approx(np.mean([fold.deployment.summary.usd for fold in folds]))
    assert read_outcomes(tmp_path).curves["rule"][..., COST].mean() == pytest.approx(pooled.baselines[0].curve[0].usd)


def test_a_checkpoint_is_evaluated_on_another_backbone_but_not_on_tasks_that_it_saw(demo_run, tmp_path):
    folder, arguments = demo_run
    other = [*arguments, f"run_dir={tmp_path}", f"eval.checkpoint={folder}", "backbone.price={input: 7, output: 30}"]
    assert "of this run's test tasks" in cli("eval", *other, "split.test=0.6", code=1).stderr
    assert "the same names" in cli("eval", *other, "backbone.levels=[low,high]", code=1).stderr
    cli("eval", *other, "eval.points=2")
    here, there = results_of(tmp_path), results_of(folder)
    assert here.fixed[0].usd > 50 * there.fixed[0].usd and [each.name for each in here.checkpoints] == ["learned"]
    assert load_router(tmp_path).routing.level_prices[0].input == 7 and not (tmp_path / "sft").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["routers=[sail]"], "'sale'"),
        (["routers=[oracle]"], "only on recorded runs"),
        (["routers=[eom]"], "needs a model that writes"),
        (["routers=[sale]", "writer.local=./gone"], "writer.local"),
        (["routers=[sale]", "writer.local=./gone", "sale.jurors=[huge]"], "sale.jurors must be among"),
        (
            [
                "routers=[sale]",
                "writer.server={model: gpt-5, base_url: 'http://127.0.0.1:1/v1', api: responses}",
                "budget_usd=1",
            ],
            "Chat",
        ),
        (["routers=[eom]", "eom.min_agents=30"], "min_agents is above max_agents"),
    ],
)
def test_a_comparison_that_cannot_finish_is_refused_at_once(tmp_path, overrides, message):
    assert message in cli("eval", "demo", f"run_dir={tmp_path}", *overrides, code=1).stderr
