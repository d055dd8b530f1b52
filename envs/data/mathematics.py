"""Whether two mathematical expressions are equal, by math-verify.

It runs in a process of its own. Its time-outs are signals, which work only in a main thread, and an expression
such as 9^{9^{9^9}} would hold up every call in flight.
"""

import atexit
import faulthandler
import json
import re
import subprocess
import sys
import threading
from contextlib import suppress

SECONDS = 5
LONGEST = 300  # characters
CLEARLY_APART = 0.05  # a smaller gap may be rounding

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SIGNS = str.maketrans({"π": r"\pi ", "×": r"\times ", "·": r"\cdot ", "∞": r"\infty "})
_COMMANDS = re.compile(r"\\(?:[dt]?frac|sqrt|pi|cdot|times|left|right|infty|sin|cos|tan|ln|log|binom|cup)(?![a-z])")


def with_carets(text: str) -> str:
    return re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda found: f"^{{{found[0].translate(_SUPERSCRIPTS)}}}", text)


def as_latex(text: str) -> str | None:
    """None unless this is one expression and no more. math-verify would drop words and units, and sort a list."""
    latex = with_carets(text).translate(_SIGNS)
    latex = re.sub(r"(?:√|(?<!\\)sqrt)(?:(\d+|[a-z])|\(([^()]*)\))", r"\\sqrt{\1\2}", latex)
    bare = _COMMANDS.sub("|", latex)
    is_list = "," in bare and not re.fullmatch(r"\|?[(\[].*[)\]]", bare)
    has_words = re.search(r"[a-z]{2}|[\d}] +[\da-z]", bare)
    if len(latex) > LONGEST or is_list or has_words or not re.fullmatch(r"[\da-z\s+\-*/^(){}\[\].,|]+", bare):
        return None
    return latex


def is_formula(latex: str) -> bool:
    """Not so a date, a range or a telephone number, which only look like sums."""
    return bool(re.search(r"[\\^]|[a-z] ?[+*/]|[+*] ?\d*[a-z]|[a-z] - ", latex))


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._close)

    def compare(self, expected: str, given: str) -> bool | None:
        """Of two results of `as_latex`. None if that is not certain, or takes too long."""
        with self._lock:
            if self._process is None:
                command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
            assert self._process.stdin and self._process.stdout
            with suppress(BrokenPipeError):
                print(json.dumps([expected, given, SECONDS]), file=self._process.stdin, flush=True)
            if verdict := self._process.stdout.readline():
                return json.loads(verdict)
            self._close()
            return None

    def _close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


compare = _Worker().compare


def _serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    def verdict(expected: str, given: str) -> bool | None:
        [wanted], [got] = (
            parse(f"${latex}$", [LatexExtractionConfig()], "no_fallback", "first_match", parsing_timeout=0)
            for latex in (expected, given)
        )
        if getattr(wanted, "is_number", False) and getattr(got, "is_number", False):
            gap = abs((wanted - got).evalf(30)) / (abs(wanted.evalf(30)) or 1)
            if gap > 1e-25:  # math-verify would take any two tiny numbers for equal
                return False if gap > CLEARLY_APART else None
        return verify(wanted, got, float_rounding=15, timeout_seconds=0) or None

    for line in sys.stdin:
        expected, given, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # ends the process, even in the middle of C code
        try:
            answer = verdict(expected, given)
        except Exception:  # sympy has no one kind of error
            answer = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
