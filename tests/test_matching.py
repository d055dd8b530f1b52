"""Which arguments may be reworded. The right verdicts are model-labelled."""

import asyncio
import json

import pytest

from effort_router.core.config.labelling import ToolRule
from effort_router.core.messages import custom_call, tool_call
from effort_router.core.records import Trajectory
from effort_router.data_pipeline.labelling.matching import Matcher

CODE = "for x in xs:\n    add(x)\nshow()"
NOTE, REWORDED = "The lamp arrived in two pieces", "It was broken on arrival"


def calling(name, *calls):
    make = custom_call if isinstance(calls[0], str) else tool_call
    return {"role": "assistant", "tool_calls": [make("1", name, arguments) for arguments in calls]}


def fitted(name, samples, schema=None, rule=None):
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}}]
    references = [Trajectory("t", True, [calling(name, sample)], tools) for sample in samples]
    return Matcher({name: rule} if rule else {}).fitted_to(references)


@pytest.mark.parametrize(
    ("name", "logged", "replayed", "verdict"),
    [
        ("refund", {"order": 7, "reason": NOTE}, {"order": 7, "reason": REWORDED}, None),
        ("refund", {"order": 7, "reason": NOTE}, {"order": 8, "reason": NOTE}, False),
        ("refund", {"order": 7, "reason": NOTE}, {"order": 7}, False),
        ("refund", {"reason": NOTE}, {"reason": ""}, False),
        ("refund", {"reason": NOTE}, {"reason": f" {NOTE}\n"}, True),
        ("refund", {"reason": "damaged"}, {"reason": "broken"}, None),
        ("refund", {"reason_code": "damaged"}, {"reason_code": "broken"}, False),
        ("refund", {"why": NOTE}, {"why": REWORDED}, None),
        ("refund", {"why": "ランプが壊れて届きました"}, {"why": "届いたランプは割れていた"}, None),
        ("refund", {"items": [{"sku": "A1", "note": NOTE}]}, {"items": [{"sku": "A1", "note": REWORDED}]}, None),
        ("refund", {"items": [{"sku": "A1", "note": NOTE}]}, {"items": [{"sku": "a1", "note": NOTE}]}, False),
        ("book", {"guest": "Anna Maria Berg"}, {"guest": "Anna Marie Berg"}, False),
        ("ship", {"address": "12 rue de la paix"}, {"address": "13 rue de la paix"}, False),
        ("search", {"query": "tin mines"}, {"query": "mines of tin"}, None),
        ("search", {"query": "ORD-1234"}, {"query": "ORD-1243"}, False),
        ("lookup", {"query": "select name from users"}, {"query": "select mail from users"}, False),
        ("run", {"source": CODE}, {"source": CODE.replace("\nshow", "\n    show")}, False),
        ("run", {"source": "a = 1\nb = 2"}, {"source": "a = 1 b = 2"}, False),
        ("save", {"content": CODE}, {"content": CODE + "\n"}, False),
        ("bash", {"input": "make clean all"}, {"input": "make all clean"}, False),
        ("bash", {"command": "ls", "description": NOTE}, {"command": "ls", "description": REWORDED}, None),
        ("edit", {"old_string": NOTE}, {"old_string": NOTE.replace(" ", "  ")}, False),
        ("post", {"comment": f"{NOTE}\n```\na\n```"}, {"comment": f"{NOTE}\n```\n a\n```"}, False),
        ("shell", {"action": {"commands": ["ls"], "timeout_ms": 5}}, {"action": {"commands": ["ls"]}}, True),
        ("run", CODE, CODE, True),
        ("run", CODE, CODE.replace("    ", "  "), False),
        ("run", CODE, " " + CODE, False),
        ("ask_expert", NOTE, REWORDED, None),
    ],
)
def test_prose_goes_to_the_judge_and_all_else_must_be_equal(name, logged, replayed, verdict):
    assert fitted(name, [logged]).exact(calling(name, logged), calling(name, replayed)) is verdict


@pytest.mark.parametrize(
    ("schema", "verdict"),
    [
        ({"type": "string"}, None),
        ({"enum": [NOTE, REWORDED]}, False),
        ({"anyOf": [{"$ref": "#/$defs/Reason"}, {"type": "null"}]}, False),
        ({"description": f"Either '{NOTE}' or 'Other'."}, False),
        ({"description": "The exact text to look for."}, False),
    ],
)
def test_the_schema_can_rule_prose_out(schema, verdict):
    root = {"properties": {"why": schema}, "$defs": {"Reason": {"enum": [NOTE]}}}
    assert (
        fitted("f", [{"why": NOTE}], root).exact(calling("f", {"why": NOTE}), calling("f", {"why": "Other"})) is verdict
    )


def test_code_must_be_equal_in_an_argument_that_is_mostly_prose():
    matcher = fitted("save", [{"content": text} for text in (NOTE, REWORDED, CODE)])
    for logged, replayed, verdict in ((NOTE, REWORDED, None), (CODE, CODE.replace("    ", "\t"), False)):
        assert matcher.exact(*(calling("save", {"content": x}) for x in (logged, replayed))) is verdict


def test_a_rule_can_ask_for_the_very_words():
    matcher = fitted("f", [{"note": NOTE}], rule=ToolRule(match="string"))
    assert matcher.exact(calling("f", {"note": NOTE}), calling("f", {"note": REWORDED})) is False


@pytest.mark.parametrize(("notes", "verdict"), [(("LATE", "BROKEN"), True), (("BROKEN", "LATE"), False)])
def test_parallel_calls_are_paired_by_what_is_fixed_and_the_judge_sees_only_prose(notes, verdict):
    class Judge:
        async def same_prose(self, first, second):
            assert "order" not in json.dumps([first, second])
            return first.lower() == second.lower()

    logged = [{"order": 1, "note": "broken"}, {"order": 2, "note": "late"}]
    replayed = [{"order": order, "note": note} for order, note in zip((2, 1), notes, strict=True)]
    assert asyncio.run(fitted("f", logged).matches(calling("f", *logged), calling("f", *replayed), Judge())) is verdict
