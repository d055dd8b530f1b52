"""Multiple-choice questions: where a table keeps the options, and which option its answers mean."""

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from effort_router.core.errors import UserError
from effort_router.envs.data.tables import Named, Row, column_name

Options = dict[str, str]  # by letter

LISTS = ("options", "choices")
LETTERED = re.compile(r"((?:option|choice|answer)_?)?([a-z])|((?:option|choice)_?)(\d\d?)")
LABEL = re.compile(r"(?:^|\s)\(?([A-Z])[).:]\s")
LETTERS = re.compile(r"[A-Z]((,|;| and) ?[A-Z])*")
NO_OPTIONS = "If the table has no options, add env.columns.options=null"


def option_columns(columns: Sequence[str], named: Named) -> list[str]:
    """One column that lists the options, or a column for each option."""
    if isinstance(listed := named.get("options"), list):
        keys = list(map(column_name, listed))
        if missing := [key for key in keys if key not in columns]:
            raise UserError(f"env.columns.options has {missing[0]!r}, but no such column holds a value")
        return keys
    if "options" in named:
        return ["options"] if listed else []
    series: dict[str, dict[int, str]] = {}
    for found in filter(None, map(LETTERED.fullmatch, columns)):
        position = ord(found[2]) - ord("a") if found[2] else int(found[4])
        series.setdefault(found[1] or found[3] or "", {})[position] = found[0]
    for by_position in series.values():
        if len(run := _first_run(by_position)) > 1:
            return run
    return [key for key in LISTS if key in columns][:1]


def _first_run(by_position: dict[int, str]) -> list[str]:
    """A, B and C, but not a column that happens to be called N."""
    position, run = (0 if 0 in by_position else 1), []
    while position in by_position:
        run.append(by_position[position])
        position += 1
    return run


def options_in(row: Row, columns: Sequence[str], where: str) -> Options:
    values = [row.get(key) for key in columns]
    if len(values) == 1 and values[0]:
        values = _listed(values[0], where)
    if len(values) > len(ascii_uppercase):
        raise UserError(f"{where}: there are more than {len(ascii_uppercase)} options")
    lettered = zip(ascii_uppercase, values, strict=False)
    options = {
        letter: unicodedata.normalize("NFC", str(value)).strip() for letter, value in lettered if value is not None
    }
    labels = {letter: LABEL.match(text) for letter, text in options.items()}
    if all(label and label[1] == letter for letter, label in labels.items()):
        return {letter: LABEL.sub("", text, count=1) for letter, text in options.items()}
    return options


def _listed(cell: Any, where: str) -> list[Any]:
    """A list, a mapping from letters, ARC's `{text, label}`, or any of these written out as text."""
    if isinstance(cell, str):
        cell = _written_out(cell)
    if isinstance(cell, dict):
        cell = cell.get("text") or [cell[letter] for letter in sorted(cell)]
    if not isinstance(cell, list) or len(cell) < 2:
        raise UserError(f'{where}: write the options as ["one", "two"] or as A) one B) two. {NO_OPTIONS}')
    return [each.get("text", each) if isinstance(each, dict) else each for each in cell]


def _written_out(text: str) -> Any:
    readers: list[Callable[[str], Any]] = [json.loads, ast.literal_eval]
    for read in readers:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return read(text)
    before, *parts = LABEL.split(text)
    in_order = not before and "".join(parts[::2]) == ascii_uppercase[: len(parts) // 2]
    return [part.rstrip(" ,;|") for part in parts[1::2]] if in_order else None


def letter_in(answer: str, options: Options) -> str | None:
    """The letter of `b`, `(B)`, `option B` or, if that is its option, `B) Paris`."""
    found = re.fullmatch(
        r"(?:option |choice )?\(?([a-z])(?:\)?|(?:[).:]| [-\u2013]) +(.+)| \((.+)\))", answer, re.IGNORECASE
    )
    if not found:
        return None
    letter, text = found[1].upper(), found[2] or found[3]
    return letter if text is None or text == options.get(letter, "").rstrip(".") else None


def letter_of_text(answer: str, options: Options) -> str | None:
    letters = [letter for letter, text in options.items() if text.rstrip(".") == answer.rstrip(".")]
    return letters[0] if letters else None


def _as_letters(answer: str, options: Options) -> str | None:
    if LETTERS.fullmatch(answer) and set(re.findall("[A-Z]", answer)) <= set(options):
        return answer
    letter = letter_in(answer.rstrip("."), options)
    return letter if letter in options else None


def _counting_from(first: int) -> Callable[[str, Options], str | None]:
    return lambda answer, options: {str(ord(letter) - ord("A") + first): letter for letter in options}.get(answer)


def right_letters(questions: Sequence[tuple[str, str, Options]]) -> list[str]:
    """For each place, answer and options. One reading must fit the whole table, since `2` or `A` could be either."""
    readings = [_as_letters, letter_of_text, _counting_from(0), _counting_from(1)]
    letters = [[read(answer, options) or "" for _, answer, options in questions] for read in readings]
    by_letter, by_text, from_zero, from_one = map(all, letters)
    if from_zero and from_one and not (by_letter or by_text):
        raise UserError(f"{questions[0][0]}: the answers could count options from 0 or from 1; write them as letters")
    best = max(letters, key=lambda each: sum(map(bool, each)))
    if not all(best):
        where, answer, _ = questions[best.index("")]
        raise UserError(
            f"{where}: the answer {answer!r:.80} names no option. Give every answer as its option's letter, "
            f"or every one as its text. {NO_OPTIONS}"
        )
    return best
