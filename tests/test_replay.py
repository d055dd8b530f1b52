"""Matching, the labelling rules, lazy replay and its estimates."""

import asyncio
import json
import random
from statistics import fmean

import pytest
from conftest import cli, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from effort_router.core.config.labelling import LabelConfig, ToolRule
from effort_router.core.config.recipes import load_config
from effort_router.core.errors import UserError
from effort_router.core.ledger import Counts
from effort_router.core.llm.judge import read_verdict
from effort_router.core.messages import calls_of
from effort_router.core.records import Trajectory
from effort_router.core.wire import parse_reply
from effort_router.data_pipeline.labelling.estimates import Estimator
from effort_router.data_pipeline.labelling.matching import Matcher, check_rules
from effort_router.data_pipeline.labelling.replay import interleaved, places_of
from effort_router.data_pipeline.labelling.rules import Sample, lazy_part, leading_label
from effort_router.data_pipeline.leaks import leaks
from effort_router.data_pipeline.rationales import shortened
from effort_router.envs.builtin.shop import TOOLS
from effort_router.envs.suite import rules_of

RULES = {"majority": LabelConfig(), "unanimous": LabelConfig(rule="unanimous")}
PAPER = LabelConfig(rule="unanimous", keep_unreliable=True)
MATCHER = Matcher(
    {
        "book": ToolRule(key_arguments=["flight"]),
        "transfer": ToolRule(key_arguments=[]),
        "search": ToolRule(match="meaning"),
    }
)


def call(*calls, text=None):
    return {
        "role": "assistant",
        "content": text,
        "tool_calls": [{"function": {"name": x, "arguments": y}} for x, y in calls],
    }


def said(text, role="assistant"):
    return {"role": role, "content": text}


def grid_of(*matches):
    return [[Sample("match" if k < count else "wrong", Counts(output=1)) for k in range(3)] for count in matches]


@pytest.mark.parametrize(
    ("matches", "majority", "unanimous", "paper"),
    [
        ((3, 3, 3), 0, 0, 0),
        ((2, 3, 3), 0, 1, 1),
        ((1, 2, 2), 1, 1, 1),
        ((1, 0, 1), None, None, 0),
        ((0, 0, 0), None, None, None),
    ],
)
def test_both_labelling_rules(matches, majority, unanimous, paper):
    assert [leading_label(grid_of(*matches), x) for x in (*RULES.values(), PAPER)] == [majority, unanimous, paper]


def published_label(grid, config):
    """The rules as the paper words them, on a full grid."""
    judged = [[x.verdict == "match" for x in samples if x.verdict in ("match", "wrong")] for samples in grid]
    rates = [fmean(each or [0]) for each in judged]
    if config.rule == "majority":
        return min((level for level, rate in enumerate(rates) if rate > 1 / 2), default=None)
    if 1 in rates:
        return rates.index(1)
    return None if max(rates) <= (0 if config.keep_unreliable else 1 / 2) else rates.index(max(rates))


@settings(max_examples=600)
@given(st.data(), st.integers(1, 5), st.integers(2, 4), st.sampled_from([*RULES.values(), PAPER]))
def test_lazy_and_exhaustive_replay_give_the_same_label_on_the_same_samples(data, samples, levels, config):
    config = config.model_copy(update={"samples": samples})
    verdict = st.sampled_from(["match", "match", "wrong", "wrong", "truncated", "failed", "unreadable"])
    level = st.lists(verdict.map(lambda x: Sample(x, None)), min_size=samples, max_size=samples)
    grid = data.draw(st.lists(level, min_size=levels, max_size=levels))
    assert (
        leading_label(lazy_part(grid, config), config) == leading_label(grid, config) == published_label(grid, config)
    )


@pytest.mark.parametrize(
    ("matches", "rule", "drawn"),
    [((3, 3, 3), "majority", [2, 0, 0]), ((0, 2, 3), "majority", [2, 2, 0]), ((0, 3, 3), "unanimous", [1, 3, 0])],
)
def test_lazy_replay_stops_once_the_label_is_settled(matches, rule, drawn):
    assert list(map(len, lazy_part(grid_of(*matches), RULES[rule]))) == drawn


@pytest.mark.parametrize("rule", RULES)
def test_unsampled_levels_are_estimated_from_the_exhaustive_share(rule):
    """High errs more on the easy steps, which lazy replay never tries it on, and is longer on the hard ones."""
    rng, config = random.Random(0), RULES[rule]
    kinds = [rng.random() < 0.7 for _ in range(6000)]
    rates, tokens = {True: (0.95, 0.9, 0.6), False: (0.1, 0.4, 0.9)}, {True: 300, False: 900}
    grids = [
        [
            [Sample("match" if rng.random() < p else "wrong", Counts(output=tokens[easy])) for _ in range(3)]
            for p in rates[easy]
        ]
        for easy in kinds
    ]
    estimator = Estimator(grids[:1000], config, rules_of(load_config("demo")))
    lazy = [each["high"] for each in estimator.evidence([lazy_part(grid, config) for grid in grids[1000:]])]
    full = [each["high"] for each in estimator.evidence(grids[1000:])]
    unsampled = [(guess, truth) for guess, truth in zip(lazy, full, strict=True) if not guess.samples]
    assert len(unsampled) > 3000 and all(truth.estimate is None for truth in full)
    for figure, margin in (("match_rate", 0.02), ("output_tokens", 20)):
        guess, truth = (fmean(getattr(x, figure) for x in each) for each in zip(*unsampled, strict=True))
        assert guess == pytest.approx(truth, abs=margin)


@pytest.mark.parametrize(("cached_from", "cached"), [(0, [0, 500, 1500]), (1024, [0, 0, 1500]), (10**6, [0, 0, 0])])
def test_only_a_cache_that_the_server_has_shown_is_assumed(cached_from, cached):
    def samples(tokens):
        warm = tokens if tokens >= cached_from else 0
        cold = Sample("match", Counts(input=tokens, cached=0, output=1, written=warm))
        return [cold, *[Sample("match", Counts(input=tokens, cached=warm, output=1, written=0))] * 2]

    grids = [[samples(tokens)] * 3 for tokens in (500, 1500, 2000)]
    rules = rules_of(load_config("demo", ["backbone.price={input: 1, cached: 0, written: 2, output: 0}"]))
    steps = [each["low"] for each in Estimator(grids, LabelConfig(), rules).evidence(grids)]
    assert [step.cached_tokens for step in steps] == cached
    assert steps[-1].usd == pytest.approx((500 * 2 if cached[-1] else 2000) / 1e6)


def test_training_steps_are_lazy_but_for_a_tenth_and_get_the_exhaustive_labels(tmp_path):
    tables = []
    for lazy in ("true", "false"):
        for stage in ("collect", "label"):
            cli(stage, "demo", "env.tasks=200", f"run_dir={tmp_path}", f"label.lazy={lazy}")
        tables.append(read_lines(tmp_path / "steps.jsonl"))
    lazy, full = tables
    assert [x["label"] for x in lazy] == [x["label"] for x in full]
    training = json.loads((tmp_path / "splits.json").read_text())["train"]
    whole = {True: [], False: []}
    for step in lazy:
        whole[step["task_id"] in training].append(all(x["samples"] == 3 for x in step["evidence"].values()))
    assert all(whole[False]) and fmean(whole[True]) == pytest.approx(0.1, abs=0.03)


def test_a_step_starts_a_lane_width_after_the_one_before_it():
    assert interleaved([["a1", "a2", "a3"], ["b1"], ["c1", "c2"]], 2) == ["a1", "b1", "a2", "c1", "a3", "c2"]


def test_greetings_thoughts_and_empty_turns_are_not_steps():
    user, result = said("x", "user"), said("", "tool")
    messages = [said("Hi"), user, call(("think", "{}")), result, call(("f", "{}")), result, said(""), user, said("Bye")]
    assert [place.at for place in places_of(Trajectory("t", True, messages), MATCHER)] == [4, 8]


@pytest.mark.parametrize(
    ("reference", "candidate", "verdict"),
    [
        (call(("f", '{"a": 1, "b": "x y"}')), call(("f", '{"b":"x y","a":1.0,"c":null}'), text="Now f."), True),
        (call(("f", "{}"), ("g", "{}")), call(("g", ""), ("think", '{"a": 1}'), ("f", "{}")), True),
        (call(("f", "{}"), ("f", "{}")), call(("f", "{}")), False),
        (call(("f", '{"a": 1}')), call(("f", '{"a": true}')), False),
        (call(("f", '{"a": [1, 2]}')), call(("f", '{"a": [2, 1]}')), False),
        (call(("f", "{}")), call(("f", "{")), False),
        (call(("f", "{}")), said("f {}"), False),
        (said("Done."), call(("f", "{}"), text="Done."), False),
        (call(("book", '{"flight": 1, "note": "a"}')), call(("book", '{"flight": 1, "note": "b"}')), True),
        (call(("book", '{"flight": 1}')), call(("book", '{"flight": 2}')), False),
        (call(("transfer", '{"why": "a"}')), call(("transfer", '{"why": "b"}')), True),
        (call(("act", '{"action": "click [3]"}')), call(("act", '{"action": " click [3]\\n"}')), True),
        (call(("act", '{"action": "type [3] [a b]"}')), call(("act", '{"action": "type [3] [a  b]"}')), False),
        (call(("search", '{"q": "a"}')), call(("search", '{"q": "b"}')), None),
        (call(("search", '{"q": "a"}'), ("f", "{}")), call(("search", '{"q": "b"}'), ("g", "{}")), False),
        (said("All  done."), said("All done.\n"), True),
        (said("All done."), said(""), False),
        (said("All done."), said("<think>All done."), False),
        (said("All done."), said("<think>Is it?</think>All done."), True),
        (said("Run:\n```sh\nls a\n```"), said("Try:\n```sh\nls a\n```"), None),
        (said("```py\nif a:\n    b()\nc()\n```"), said("```py\nif a:\n    b()\n    c()\n```"), False),
        (said("if a:\n    b()\nc()"), said("if a:\n    b()\n    c()"), False),
        (said('{"a": 1, "b": 2}'), said('{"b":2,"a":1}'), True),
        (said("All done."), said("Finished."), None),
    ],
)
def test_what_needs_no_judge(reference, candidate, verdict):
    assert MATCHER.exact(reference, candidate) is verdict


@pytest.mark.parametrize(("queries", "verdict"), [("BA", True), ("AA", False)])
def test_parallel_searches_are_paired_off_by_meaning(queries, verdict):
    class Judge:
        async def same_query(self, first, second):
            return first.lower() == second.lower()

    reference, candidate = (call(*(("search", json.dumps({"q": q})) for q in each)) for each in ("ab", queries))
    assert asyncio.run(MATCHER.matches(reference, candidate, Judge())) is verdict


@pytest.mark.parametrize(("name", "arguments"), [("get_ordr", None), ("get_order", ["ordr"])])
def test_a_misspelt_rule_is_refused(name, arguments):
    with pytest.raises(UserError, match="ordr"):
        check_rules({name: ToolRule(key_arguments=arguments)}, TOOLS)


@pytest.mark.parametrize(
    ("sent", "text", "calls"),
    [
        (call(("get_order<|channel|>commentary", "{}")), None, [("get_order", "{}")]),
        (call(("functions.get_order", "{}")), None, [("get_order", "{}")]),
        (
            said("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi<|return|>"),
            "Hi",
            [],
        ),
        (said("<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>"), "", [("f", "{}")]),
        (said("Write <|channel|> to switch."), "Write <|channel|> to switch.", []),
    ],
)
def test_leaked_harmony_markers_are_undone(sent, text, calls):
    message = parse_reply({"choices": [{"message": sent}]}).message
    assert (message["content"], calls_of(message)) == (text, calls)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("Yes", True),
        ("**NO**\n\nOne asks for more.", False),
        ("<think>no.</think> Both agree. Answer: yes.", True),
        ("No difference that matters", None),
        ("Yes, in part. No.", None),
        ("YES or NO", None),
        ('\n{"answer": "YES"}', True),
        ('```json\n{\n  "verdict": "no"\n}\n```', False),
        ('{"different": "YES"}', None),
        ('{"first": "Yes", "second": "No"}', None),
    ],
)
def test_a_verdict_is_read_only_where_it_is_plain(text, verdict):
    assert read_verdict(text) is verdict


@pytest.mark.parametrize(
    ("rationale", "action", "leaked"),
    [
        ("Next comes refund_order.", call(("refund_order", "{}")), True),
        ("The sum is 127, which takes care.", call(("refund_order", '{"order": "R12", "amount": 127}')), True),
        ("Order R12 has many items to add up.", call(("refund_order", '{"order": "R12", "amount": 127}')), False),
        ("The search so far found little.", call(("search", '{"q": "tin mines"}')), False),
        ("It should look for tin mines.", call(("search", '{"q": "tin mines"}')), True),
        ("Say that the parcel left the depot today.", said("Good news: the parcel left the depot today!"), True),
        ("Only a short reply is needed.", said("Good news: the parcel left the depot today!"), False),
    ],
)
def test_a_rationale_may_repeat_the_history_but_not_the_action(rationale, action, leaked):
    assert leaks(rationale, action, [said("Refund order R12.", "user")]) is leaked


def test_a_rationale_keeps_only_the_whole_sentences_that_fit():
    assert shortened("It is 3.5 kg. " + "word " * 120 + ". End.") == "It is 3.5 kg."
    assert shortened("word " * 120) == ""
