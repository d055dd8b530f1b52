"""Whether a response, without its thinking, gives the expected answer. None means that only a judge can tell."""

import re
from dataclasses import dataclass, field

from effort_router.core.thinking import without_thinking
from effort_router.envs.data import mathematics
from effort_router.envs.data.choices import Options, letter_in, letter_of_text
from effort_router.envs.data.final_answer import DOUBT, LONGEST, Final, bare, final_answer
from effort_router.envs.data.quantities import NUMBER, Quantity, quantity_in, rounds_to, same_quantity

OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
STATES = re.compile(r"(?:\b(?:is|are|equals|comes to|gives|get|makes)|=) $")
CONCLUDES = re.compile(r"(so|thus|therefore|hence)\b,?", re.IGNORECASE)
_NUMBER_WORD = (
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|dozens?|lakhs?|crores?|half"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?"
    r"|(?:third|quarter|fifth|tenth)s?)\b"
)
NUMBER_WORDS = re.compile(_NUMBER_WORD, re.IGNORECASE)
COUNT = rf"\d+(?:[.,]\d+)*|{_NUMBER_WORD}"
SETTING = r"\b(?:[Ii]n|[Ff]or|[Aa]fter|[Oo]n|[Ww]ith|[Ff]rom|during|the|all) "
# Words that make a number part of a larger value, or a label.
OPERATES = re.compile(
    r"\b(squared|cubed|root|sqrt|power|factorial|pi|log|ln|sin|cos|tan|plus|minus|negative|twice|double|divided|bn|mn"
    r"|step|figure|table|page|section|equation)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Key:
    """What a response is graded against."""

    answer: str
    question: str = ""
    options: Options = field(default_factory=dict)

    @property
    def wanted(self) -> str:
        """The answer may be a worked solution that ends on its result, as GSM8K's and MATH's are."""
        is_worked = re.search(r"####|\\boxed", self.answer)
        return final_answer(self.answer.replace("####", "\n####")).text if is_worked else bare(self.answer)

    @property
    def quantity(self) -> Quantity | None:
        return quantity_in(self.wanted)


def cheap_grade(key: Key, response: str) -> bool | None:
    """Right or wrong where that is certain."""
    response = without_thinking(response).strip()
    if not response:
        return False
    if _same_text(key.wanted, bare(response)):
        return True
    final = final_answer(response)
    if final.doubted or not final.last or len(final.text) > LONGEST:
        return None
    if final.marked or "\n" not in response:
        verdict = _compare(key, final.text)
        if verdict is not None or final.marked:
            return verdict
    return _concluding_number(key, final.text, response)


def exact_grade(key: Key, response: str) -> bool:
    response = without_thinking(response).strip()
    final = final_answer(response)
    if _same_text(key.wanted, bare(response)):
        return True
    return _stands_alone(final, response) and bool(_same_text(key.wanted, final.text) or _same_letter(key, final.text))


def numeric_grade(key: Key, response: str) -> bool:
    """The final answer must state one number and not hedge it. Words round it, such as a unit, do not count."""
    response = without_thinking(response).strip()
    final, wanted = final_answer(response), key.quantity
    if wanted is None or not _stands_alone(final, response) or len(final.text) > LONGEST:
        return False
    given = quantity_in(final.text) or _only_number(final.text, key.question)
    return given is not None and rounds_to(wanted, given)


def _stands_alone(final: Final, response: str) -> bool:
    """An unmarked last line may be the end of a list, or of a sentence that denies it."""
    if final.marked:
        return not final.doubted
    *earlier, _ = [line.strip() for line in response.splitlines() if re.search(r"\w", line)] or [""]
    if not earlier or earlier[-1].endswith((".", "!")):
        return True
    is_item = len(earlier[-1].split()) == len(final.text.split()) == 1
    return not is_item and not DOUBT.search(earlier[-1])


def _compare(key: Key, given: str) -> bool | None:
    wanted = key.wanted
    if _same_text(wanted, given):
        return True
    if key.options or re.fullmatch("[A-J]", wanted):
        return _same_letter(key, given)
    if wanted.lower() in OPPOSITES:
        return False if given.lower() == OPPOSITES[wanted.lower()] else None
    if key.quantity and (quantity := quantity_in(given)):
        return same_quantity(key.quantity, quantity)
    return _same_mathematics(key, given)


def _same_text(wanted: str, given: str) -> bool:
    """Letter case does not count in ordinary words. It does in `mW`, `Co` and `c1ccccc1`."""
    is_words = re.fullmatch(r"(?:[^\W\d_]|[ ',-])+", wanted) and re.search(r"[^\W\d_A-Z]{3}", wanted)
    if is_words or wanted.lower() in OPPOSITES:
        return wanted.casefold() == given.casefold().removesuffix("!")
    return wanted == given


def _same_letter(key: Key, given: str) -> bool | None:
    if not re.fullmatch("[A-Z]", key.wanted):
        return None
    letter = letter_in(given, key.options)
    if letter is None and (named := letter_of_text(given, key.options)):
        return key.options[named] == key.options[key.wanted]
    return letter == key.wanted if letter and letter in (key.options or "ABCDEFGHIJ") else None


def _same_mathematics(key: Key, given: str) -> bool | None:
    wanted, got = mathematics.as_latex(key.wanted), mathematics.as_latex(given)
    if wanted is None or got is None:
        return None
    if not (mathematics.is_formula(wanted) or (key.quantity and mathematics.is_formula(got))):
        return None
    verdict = mathematics.compare(wanted, got)
    # An equal expression may be the question said again, or a sum that was left for the reader to do.
    unfinished = key.quantity or re.sub(r"[\s{}]", "", given) in re.sub(r"[\s{}]", "", key.question)
    return None if verdict and unfinished else verdict


def _concluding_number(key: Key, line: str, response: str) -> bool | None:
    """For an unmarked last line such as `That comes to 18`, where no other number could be the answer."""
    numbers = list(NUMBER.finditer(line))
    if key.quantity is None or not numbers or numbers[-1].end() < len(line) or DOUBT.search(line):
        return None
    lead_in, given = line[: numbers[-1].start()], quantity_in(numbers[-1][0])
    if given is None or not STATES.search(lead_in):
        return None
    is_the_only_one = len(NUMBER.findall(response)) == 1 and not NUMBER_WORDS.search(response)
    verdict = same_quantity(key.quantity, given)
    if is_the_only_one:
        return verdict
    concludes = CONCLUDES.match(lead_in)
    has_one_clause = concludes and not re.search(r"[,;.] |\band\b", lead_in[concludes.end() :])
    return True if verdict and has_one_clause else None


def _only_number(text: str, question: str) -> Quantity | None:
    """The number in the last sentence, after its last `=` and without a reason that is given for it."""
    sentence = re.split(r"[.!] (?=[A-Z])", text)[-1]
    sentence = re.sub(r",? (?:because|since) .*| \([^()]*\)$", lambda x: x[0] if DOUBT.search(x[0]) else "", sentence)
    if re.search(r"=.*(?:, | and ).*=", sentence):
        return None
    # A sum that is worked out stands, whatever led up to it: "If 5 did not grow, then he has 30 - 5 = 25".
    if re.search(r"\d [-+*/×x] .*=", sentence):
        sentence = sentence.rpartition(", then ")[2]
    if DOUBT.search(sentence):
        return None
    result = re.sub(r"\\[()]|\$(?!\d)", "", re.split("[=≈]", sentence)[-1]).strip()
    # In "18 eggs in 2 days", the 2 may only repeat the question.
    asked = set(re.findall(COUNT, question))
    without_asked = re.sub(rf"{SETTING}({COUNT})(?= [a-z])", lambda x: "" if x[1] in asked else x[0], result)
    result = without_asked if NUMBER.search(without_asked) else result
    numbers = list(NUMBER.finditer(result))
    if len(numbers) != 1:
        return quantity_in(result)
    before, after = result[: numbers[0].start()], result[numbers[0].end() :]
    words = re.sub(r"(?<=[a-z])-(?=[a-z])", " ", f"{before} {after}")
    if OPERATES.search(words) or NUMBER_WORDS.search(words) or re.search(r"[^a-zA-Z\s,.:;'\u2019°/]", words):
        return None
    is_joined = re.match(r"(?!(?:k?g|[ck]m|ml|lbs?|ft|mph)\b)[a-zA-Z/]| [KMB]\b", after)  # as in 2x and 5M
    return None if is_joined else quantity_in(numbers[0][0])
