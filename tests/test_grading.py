"""Grading questions. The right verdicts are model-labelled."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from conftest import ROOT, read_lines
from hypothesis import given
from hypothesis import strategies as st

from effort_router.core.config.tasks import EnvConfig
from effort_router.core.records import Task
from effort_router.envs.data import mathematics
from effort_router.envs.data.grading import Key, cheap_grade, exact_grade, numeric_grade
from effort_router.envs.data.questions import Exam

SHARED = ROOT.parent / "shared" / "cases" / "grading.jsonl"

PLAINLY_RIGHT = {
    "2500000": ["Answer: 2.5 million", "The answer is $2,500,000.", "2.5e6", r"\boxed{2.5 \times 10^{6}}", "2500k"],
    "2.5 million": ["Answer: 2,500,000"],
    "18": ["9 × 2 is 18 a day.\n**Answer:** 18", "So 9 × 2 = $18.", "<answer>18</answer>", "It is 18.", "#### 18",
           "**Final Answer**\n\\[\n\\boxed{18}\n\\]", "The answer is $\\boxed{18}$.", "Answer: 18.00", "**18**",
           "17?</think>18", "[THINK]Answer: 17[/THINK]18", "<thinking>17</thinking>Answer: 18<think>or"],
    "She has 9.\n#### 18": ["\\boxed{18}"],
    "-7": ["The answer is −7.", "Answer: minus 7", "Answer: $-7"],
    "1.5": ["Answer: 1½", "Answer: 1 1/2", r"\boxed{\dfrac{3}{2}}", "Answer: 150%"],
    "25%": ["Answer: 0.25", "Answer: 25 percent", r"\boxed{25\%}"],
    "1000": ["Answer: 10³"],
    "Oslo": ["<think>Rome?</think>oslo.", "Answer: **OSLO**"],
    "no": ["No."],
    "C": ["Answer: (c)", "The correct answer is option C.", r"\boxed{\textbf{C}}"],
    r"\frac{\sqrt{2}}{2}": [r"\boxed{\frac{1}{\sqrt{2}}}", "Answer: √2/2"],
    "x^2 + 2x + 1": ["Answer: $(x+1)^2$"],
}  # fmt: skip

PLAINLY_WRONG = {
    "18": ["It is 180.", "Answer: 19", "Answer: -18", "", "<think>The answer is 18", "<think>18</think>"],
    "2": [r"\boxed{\sqrt{2}}", "Answer: 2π", r"\boxed{2^{10}}"],
    "50%": ["Answer: 0.5%"],
    "C": ["The answer is (D)"],
    "true": ["Answer: false"],
}

RIGHT = {
    "18": ["Eighteen", "She makes 18 dollars in 2 days", "Answer: 18 eggs\n\nShe started with 20.", "18, not 17",
           "Answer: 17\nWait, I slipped. It is 18.", "She has 18 left.\nIn all she had 18 + 2 = 20."],
    "2.5": ["Answer: 2.5 million", "Answer: 2,5"],
    "84": ["#### 0.84"],
    "120": ["Answer: 2 hours"],
    "50": ["Answer: 50%"],
    "1/3": ["Answer: 0.333", "Answer: 33.3%"],
    "3.14": ["About 3.14159", r"\boxed{\pi}"],
    "1234": ["Answer: 1.234", "Answer: 1 234"],
    "1234567": ["Answer: 1.2 million"],
    "2, 3": ["Answer: 3 and 2"],
    "B": ["Answer: Paris", "B is right, as A is a river."],
}  # fmt: skip

WRONG = {
    "42": ["It isn't 42.", "The answer is not 42", "I don't think the answer is 42.", r"It is not \boxed{42}.",
           "If the answer is 42, then x is odd.", "A common wrong answer is 42.", "Answer: 42 or 43", "41 or 42",
           r"\boxed{41} or \boxed{42}", "\\boxed{41}\n\\boxed{42}", r"41 or \boxed{42}", "Answer: 41, 42", "40-42",
           "Answer: 42\nWait, it is 43.", "Answer: 42\nor 43", "Answer: more than 42", "Answer: at least 42", "x ≠ 42",
           "Answer: 42!", "Answer: 42²", "Answer: 42 squared", "Answer: 42x", "Answer: 42 thousand", "Answer: 42M",
           "Answer: 42 dozen", "Answer: half of 42", "Answer: the square root of 42", "Answer: 1/42", "Answer: 42/5",
           "Answer: 42.5", "Answer: 42 and a half", "Answer: 42:30", "Is it 42?", "See step 42.", "Answer: 42 ± 3",
           r"\boxed{42}\pi", r"2^{\boxed{42}}", r"-\boxed{42}", "It is 40.\nCheck: 40 + 2 = 42", "Answer: 6 × 7",
           "<think>Answer: 42</think>I give up.", "<reasoning>\\boxed{42}", "Answer: 42 (or 24)", "x = 41, y = 42",
           "It cannot be:\n42", "41\n42", "Answer: - 42", "Answer: 42 tenths", "Answer: x < 42", "Answer: 42i",
           "Answer: 42 in base 5", "Answer: 41 (42 is wrong)", "Answer: log 42"],
    "0.5": ["Answer: 0.54", "Answer: 0.5%"],
    "2.0": ["2.04"],
    "102": ["Answer: 10²"],
    "0.0000001": ["Answer: 0.0000002"],
    "007": ["Answer: 7"],
    "$5": ["Answer: €5"],
    "5 m": ["Answer: 5 cm", r"\boxed{5\text{ cm}}", "Answer: 5 M"],
    "Co": ["Answer: CO"],
    "CCO": ["Answer: cco"],
    "(1, 2)": ["Answer: (2, 1)", "Answer: [1, 2]"],
    "1, 2, 3": ["Answer: 3, 2, 1", "Answer: 1, 2"],
    "2024-03-05": ["Answer: 2024-05-03"],
    "2^{-100}": ["Answer: 2^{-101}"],
    "x^2": ["Answer: X^2", "Answer: y^2", "Answer: x^2 + 1"],
    r"(0, \pi]": [r"Answer: [0, \pi)"],
    "A": ["Answer: A or B", "Answer: A, B", "Answer: a dog", "Not A", "A is wrong.", "Options:\nB\nA"],
    "Oslo": ["It is not\nOslo", "Answer: Oslo or Bergen", "Oslo?"],
    "yes": ["Answer: yes and no"],
}  # fmt: skip


def pairs(*tables):
    return [(answer, response) for table in tables for answer, responses in table.items() for response in responses]


@pytest.mark.parametrize(("answer", "response"), pairs(PLAINLY_RIGHT))
def test_what_is_plainly_right_needs_no_judge(answer, response):
    key = Key(answer)
    assert cheap_grade(key, response) is True and (key.quantity is None or numeric_grade(key, response))


@pytest.mark.parametrize(("answer", "response"), pairs(PLAINLY_WRONG))
def test_what_is_plainly_wrong_needs_no_judge(answer, response):
    assert cheap_grade(Key(answer), response) is False


@pytest.mark.parametrize(("answer", "response"), pairs(RIGHT))
def test_a_right_answer_is_never_settled_as_wrong(answer, response):
    assert cheap_grade(Key(answer), response) is not False


@pytest.mark.parametrize(("answer", "response"), pairs(WRONG, PLAINLY_WRONG))
def test_no_grader_accepts_a_wrong_answer(answer, response):
    assert not any(grade(Key(answer), response) for grade in (cheap_grade, exact_grade, numeric_grade))


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("72", "48 + 24 = 72\nSo she sold 72 clips."),
        ("72", "Answer: 72 clips (48 + 24)\n\nShe sold 48 in April."),
        ("72", "The answer is 72, because 48 + 24 is that."),
        ("72", "In all \\(48 + 24 = 72\\)."),
        ("72", "She would sell 72 clips in 2 months."),
        ("72", "So 48 + 24 = <<48+24=72>>72 clips."),
        ("72", "If 8 did not sell, then the half-price ones weigh 80 - 8 = 72kg."),
        ("3.14", "About 3.14159"),
        ("50", "Answer: 50%"),
    ],
)
def test_numeric_grading_reads_the_one_number_among_words(answer, response):
    assert numeric_grade(Key(answer, "How many in 2 months?"), response)


@pytest.mark.parametrize(
    ("response", "verdict"),
    [("Answer: B) Oslo", True), ("Oslo", True), ("Answer: Rome", False), ("A. Rome", False), ("Answer: B) Rome", None)],
)
def test_an_option_may_be_given_by_its_letter_or_its_text(response, verdict):
    key = Key("B", options={"A": "Rome", "B": "Oslo"})
    assert (cheap_grade(key, response), exact_grade(key, response)) == (verdict, bool(verdict))


def test_the_question_said_again_is_left_to_the_judge():
    assert cheap_grade(Key("x^2 + 2x + 1", "Expand $(x + 1)^2$."), "Answer: (x+1)^2") is None


@given(st.integers(-(10**12), 10**12), st.integers(-3, 3), st.sampled_from(["{}", "Answer: {:,}.", "\\boxed{{{}}}"]))
def test_whole_numbers_are_right_only_if_equal(number, error, form):
    assert cheap_grade(Key(str(number)), form.format(number + error)) is (error == 0)


def test_huge_answers_hold_nothing_up(monkeypatch):
    assert cheap_grade(Key("2^{3}"), "8")
    monkeypatch.setattr(mathematics, "SECONDS", 0.3)
    start = time.monotonic()
    for response in ("9^{9^{9^{9^9}}}", "9" * 10**5, "\\boxed{" * 10**4, "answer " * 10**4, "<think>" * 10**4):
        assert not cheap_grade(Key("2^{3}"), response) and not numeric_grade(Key("8"), response)
    assert time.monotonic() - start < 10
    monkeypatch.undo()
    assert cheap_grade(Key("2^{3}"), "8")


@pytest.mark.parametrize(
    "content",
    [
        "<think>Oslo</think>Some city",
        [{"type": "thinking", "thinking": "Oslo"}, {"type": "text", "text": "Some city"}],
        [{"type": "text", "text": "Some city"}, {"type": "reasoning", "text": "Answer: Oslo"}],
    ],
)
def test_the_judge_is_never_shown_the_thinking(content):
    shown = []

    async def is_correct(question, expected, response):
        shown.append(response)
        return False

    exam = Exam(Task("1", "Where?"), Key("Oslo"), EnvConfig(), SimpleNamespace(is_correct=is_correct))
    assert asyncio.run(exam.step({"role": "assistant", "content": content})).success == 0 and shown == ["Some city"]


@pytest.mark.skipif(not SHARED.exists(), reason="the cases are not at hand")
def test_cases_that_once_went_wrong():
    for case in read_lines(SHARED):
        key, response = Key(case["expected"]), case["response"]
        assert cheap_grade(key, response) in (case["right"], None), case
        assert case["right"] or not (exact_grade(key, response) or numeric_grade(key, response)), case
