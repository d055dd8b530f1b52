"""Finding the answer that a response ends on, and whether anything round it casts doubt on it."""

import re
import unicodedata
from dataclasses import dataclass

from effort_router.envs.data.mathematics import with_carets

LONGEST = 1000  # characters of an answer that is looked into
_BRACED = r"\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*)\}"
BOXED = re.compile(rf"\\boxed{_BRACED}")
MARKED = re.compile(
    rf"\\boxed{_BRACED}|<answer>([^<]*)</answer>|^#### *(\S+) *$"
    r"|\banswer(?:[ *_]{0,3}:|[ *_]{1,3}is\b:?|[ *_]{0,3}$)(?:[\s*]|\\\[|\$\$)*([^\n]+)",
    re.IGNORECASE | re.MULTILINE,
)
# Words that deny an answer, suppose it, offer another or make it a bound.
DOUBT = re.compile(
    r"\b(not|no|never|neither|nor|cannot|or|either|if|unless|whether|suppose|assum\w+|but|however|wait|actually|maybe"
    r"|perhaps|might|could|wrong|incorrect|false|mistake\w*|tempting|naive|common|claim\w*|says?|said|another"
    r"|other|also|instead|rather|except|between|check\w*|verif\w+|example|alternativ\w+|correction|sorry|oops"
    r"|(?:than|least|most|over|under|above|below|up to)(?! [a-z]))"
    r"\b|n['\u2019]t\b|[?≠≤≥<>±]|\\(?:neq?|leq?|geq?|pm)\b|!=",
    re.IGNORECASE,
)
WRAPPERS = [
    ("**", "**"), ("*", "*"), ("`", "`"), ('"', '"'), ("“", "”"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"),
]  # fmt: skip
_SPELLINGS = {"−": "-", "{,}": ",", "\\$": "$", "\\%": "%", "\\!": "", "\xa0": " ", "\u202f": "\\,", "\u2009": "\\,"}


@dataclass(frozen=True)
class Final:
    text: str
    marked: bool  # boxed, tagged or after "answer:", and not just the last line
    doubted: bool  # by the words before it on its line, by what follows it, or by another answer
    last: bool  # nothing is said after it


def final_answer(response: str) -> Final:
    marks = list(MARKED.finditer(response))
    if not marks:
        lines = [line for line in response.splitlines() if re.search(r"\w", line)]
        return Final(bare(lines[-1] if lines else response), marked=False, doubted=False, last=True)
    *earlier, mark = marks
    before = response[: mark.start()].rpartition("\n")[2]
    lead_in = re.split(r"[.!] ", before)[-1]
    after = response[mark.end() :]
    text = _marked_text(mark)
    # Every box counts as an answer, but an earlier "the answer is" may only be on the way to this one.
    rivals = {_marked_text(each) for each in earlier if "\\boxed" in each[0] or each[2]} - {text}
    is_part = "\\boxed" in mark[0] and re.search(r"[-+^_/{\d]$|\\[a-z]+$", lead_in.rstrip())
    doubted = bool(rivals or is_part or DOUBT.search(lead_in) or _is_taken_back(after))
    return Final(text, marked=True, doubted=doubted, last=not _any_differs(earlier, text) and _says_nothing(after))


def _any_differs(marks: list[re.Match[str]], text: str) -> bool:
    return any(_marked_text(mark) != text for mark in marks)


def _says_nothing(text: str) -> bool:
    return not re.search(r"[^\s.*$`\\\])]", text)


def _is_taken_back(after: str) -> bool:
    """An explanation may follow an answer. It may not go on with it, or open with a doubt."""
    same_line, _, rest = after.partition("\n")
    goes_on = re.match(r"[\s$\\\])]*(?:[-+^/!%\d]|(?:sqrt|pi|times|cdot|hundred|thousand|[mb]illion)\b)", same_line)
    opening = " ".join(rest.split()[:2])
    second_thoughts = re.search(r"\b(wait|actually|correction|oops|sorry|mistake)\b", rest, re.IGNORECASE)
    return bool(goes_on or DOUBT.search(same_line) or DOUBT.search(opening) or second_thoughts)


def _marked_text(mark: re.Match[str]) -> str:
    return bare(next(group for group in mark.groups() if group is not None))


def bare(text: str) -> str:
    """Without the Markdown, the LaTeX and the full stop round it."""
    text = with_carets(unicodedata.normalize("NFC", text))
    for written, plain in _SPELLINGS.items():
        text = text.replace(written, plain)
    text = re.sub(r"<<[^<>=]*=[^<>]*>>", "", text)  # GSM8K's notes for a calculator, which models copy
    if len(text) > LONGEST:
        return " ".join(text.split())
    text = re.sub(r"(?<=\d)\\,(?=\d{3}\b)", ",", text).replace("\\,", " ")
    text = re.sub(r"(?<![\w)])\u2013(?=\$?\d)", "-", text)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])", "", BOXED.sub(r"\1", text))
    text, before = " ".join(text.split()), None
    while text != before:
        before, text = text, re.sub(r"(?<!\.)\.$", "", text).strip()
        for opening, closing in WRAPPERS:
            if len(text) > len(opening + closing) and text.startswith(opening) and text.endswith(closing):
                text = text[len(opening) : -len(closing)]
    return re.sub(r" ?(\\\]|\$\$)$", "", text)
