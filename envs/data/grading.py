"""Whether a response gives the expected answer. None means that only a judge can tell."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

NUMBER = re.compile(
    r"(?<![\w.])(-?)[$€£]?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(e[-+]?\d{1,3}\b)?(?:/([1-9]\d*))?", re.I
)
MARKED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|(?:\banswer\W{0,3}(?:is\b:?|:)|####)[\s*]*([^\n]+)", re.I)
CHOICE = re.compile(r"[a-j]|yes|no|true|false")
LONGEST_NUMBER = 100


def final_answer(response: str) -> str:
    """What is boxed or follows `answer:`, else the last line."""
    response = unicodedata.normalize("NFKC", response.rpartition("</think>")[2]).replace("−", "-").strip()
    marked = MARKED.findall(response)
    return "".join(marked[-1]) if marked else response.rpartition("\n")[2]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip(" .*`\"'$()[]")


def _numbers(text: str) -> list[Fraction]:
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text.replace("−", "-").replace("{,}", ","))
    return [
        Fraction(Decimal(sign + digits.replace(",", "") + exponent)) / int(divisor or 1)
        for sign, digits, exponent, divisor in NUMBER.findall(text)
        if len(digits + divisor) <= LONGEST_NUMBER
    ]


def number_in(expected: str) -> Fraction | None:
    """The expected answer's value, if it is a number and nothing else."""
    text = final_answer(expected).strip(" %")
    return next(iter(_numbers(text)), None) if NUMBER.fullmatch(text) else None


def exact_grade(expected: str, response: str) -> bool:
    wanted = _plain(unicodedata.normalize("NFKC", expected))
    return wanted in (_plain(final_answer(response)), _plain(unicodedata.normalize("NFKC", response)))


def numeric_grade(expected: str, response: str) -> bool:
    """The marked answer's first number, else the response's last, must round to the expected one."""
    numbers = _numbers(final_answer(response))[:1] if MARKED.search(response) else _numbers(response)[-1:]
    return any(_rounds_to(number, expected) for number in numbers)


def _rounds_to(number: Fraction, expected: str) -> bool:
    wanted = number_in(expected)
    decimals = re.search(r"\.(\d*[1-9]\d*)\W*$", final_answer(expected))
    return wanted is not None and abs(number - wanted) <= (Fraction(1, 2 * 10 ** len(decimals[1])) if decimals else 0)


def cheap_grade(expected: str, response: str) -> bool | None:
    """Right or wrong where that is plain."""
    if not response.strip():
        return False
    if exact_grade(expected, response):
        return True
    if number_in(expected) is not None:
        final = _numbers(final_answer(response))
        if numeric_grade(expected, response) and (len(final) == 1 or "=" in final_answer(response)):
            return True
        # With several numbers, or none, or a fraction or a percentage, the answer may be there in another form.
        plain = final and "%" not in response + expected and "/" not in expected
        return False if plain and not any(_rounds_to(number, expected) for number in _numbers(response)) else None
    wanted, given = _plain(expected), _plain(final_answer(response))
    return False if CHOICE.fullmatch(wanted) and CHOICE.fullmatch(given) and len(wanted) == len(given) == 1 else None
