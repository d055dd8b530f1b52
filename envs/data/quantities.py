"""Numbers as people and models write them, and when two are the same."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

SCALES = {"hundred": 100, "thousand": 10**3, "k": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
NUMBER = re.compile(
    r"""(?<![\w.])(?P<sign>-|\+|[Nn]egative\ |[Mm]inus\ )?(?P<currency>[$€£])?(?P<late_sign>-)?
    (?:(?P<whole>\d{1,9})\ (?=\d+/\d))?
    (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100})
    (?:/(?P<divisor>[1-9]\d{0,99}))?
    (?:[eE](?P<exponent>[-+]?\d{1,3})\b | (?:\ ?(?:[×x*·]|\\times|\\cdot)\ ?10|(?<=(?<![\d.,/])10)(?P<ten>))
        \^(?:\{(?P<braced>-?\d{1,3})\}|(?P<power>-?\d{1,3})))?
    (?:\ (?P<scale>hundred|thousand|million|billion|trillion)\b|(?P<k>k)\b)?
    (?P<percent>\ ?%|\ per\ ?cent\b)?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Quantity:
    value: Fraction  # with any percent sign left out
    step: Fraction  # of its last digit, or 0 for a fraction
    digits: str
    percent: bool
    scaled: bool  # by a word, which a question may already hold: "how many millions?"
    currency: str | None

    @property
    def plain(self) -> Fraction:
        return self.value / 100 if self.percent else self.value


def with_plain_fractions(text: str) -> str:
    """`1 1/2` for `1½` and for `1\\frac{1}{2}`."""
    text = re.sub(
        "[¼-¾⅐-⅞]", lambda x: "\\frac{" + unicodedata.normalize("NFKC", x[0]).replace("\u2044", "}{") + "}", text
    )
    return re.sub(r"^(-?)(?:(\d+) ?)?\\[dt]?frac\{(-?\d+)\}\{(\d+)\}$", _fraction, text)


def _fraction(found: re.Match[str]) -> str:
    sign, whole, above, below = found.groups()
    return f"{sign}{whole + ' ' if whole else ''}{above}/{below}"


def quantity_in(text: str) -> Quantity | None:
    """If the text is a number and nothing else. `007` is a name."""
    found = NUMBER.fullmatch(with_plain_fractions(text))
    if not found or re.match(r"0\d", found["digits"]) or (found["sign"] and found["late_sign"]):
        return None
    digits = found["digits"].replace(",", "")
    power = int(found["exponent"] or found["braced"] or found["power"] or 0)
    scale = found["scale"] or found["k"]
    unit = Fraction(10) ** power * SCALES.get(scale, 1)
    written = Fraction(1) if found["ten"] is not None else Fraction(Decimal(digits))
    value = (int(found["whole"] or 0) + written / int(found["divisor"] or 1)) * unit
    negative = found["late_sign"] or found["sign"] not in (None, "+")
    is_exact = found["divisor"] or found["ten"] is not None
    return Quantity(
        value=-value if negative else value,
        step=Fraction(0) if is_exact else unit / 10 ** len(digits.partition(".")[2]),
        digits=digits,
        percent=bool(found["percent"]),
        scaled=bool(scale),
        currency=found["currency"],
    )


def same_quantity(wanted: Quantity, given: Quantity) -> bool | None:
    """None where it depends on the question: on its unit, or on how far it lets an answer be rounded."""
    if len({wanted.currency, given.currency} - {None}) > 1:
        return None
    if wanted.plain == given.plain:
        return True
    if wanted.percent != given.percent and _within_rounding(wanted.value, given.value, wanted.step, given.step):
        return None
    steps = [each.step / 100 if each.percent else each.step for each in (wanted, given)]
    if _within_rounding(wanted.plain, given.plain, *steps):
        return None
    if wanted.scaled != given.scaled and Decimal(wanted.digits) == Decimal(given.digits):
        return None
    smaller, larger = sorted([wanted.value, given.value])
    if 100 * smaller == larger and wanted.step != given.step and not (wanted.percent or given.percent):
        return None  # perhaps dollars and cents
    dotted_thousands = any(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", each.digits) for each in (wanted, given))
    return None if dotted_thousands and wanted.digits.replace(".", "") == given.digits.replace(".", "") else False


def _within_rounding(first: Fraction, second: Fraction, *steps: Fraction) -> bool:
    return abs(first - second) < max(steps)


def rounds_to(wanted: Quantity, given: Quantity) -> bool:
    """With no judge: 3.14159 is 3.14, and 50% is 50. But 0.54 is not 0.5, which is seldom a rounded number."""
    if len({wanted.currency, given.currency} - {None}) > 1:
        return False
    decimals = wanted.digits.partition(".")[2]
    looks_rounded = decimals.strip("0") and len(wanted.digits.replace(".", "").lstrip("0")) + len(decimals) >= 4
    margin = wanted.step / 2 if looks_rounded else 0
    in_wanted_unit = given.plain * 100 if wanted.percent else given.plain
    # Up to 1, a number with no percent sign may be a share.
    values = [in_wanted_unit, given.value] if abs(given.value) > 1 else [in_wanted_unit]
    return any(abs(value - wanted.value) <= margin for value in values)
