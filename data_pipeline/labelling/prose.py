"""Which of a tool's arguments are prose, and so may be reworded. The schema and the logged calls decide."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from effort_router.core.files import too_deep
from effort_router.core.messages import Tool, calls_of
from effort_router.core.records import Trajectory

KeyPath = tuple[str, ...]  # the keys down to a value. The items of a list have their list's path.
Schema = dict[str, Any]

MOST_SAMPLES = 200  # of one argument
PROSE_NAMES = re.compile(
    r"(reason|reasoning|rationale|justification|explanation|summary|description|note|comment|message|msg|thought"
    r"|question|query|querie|prompt|instruction|feedback|detail|subject|purpose|task|goal|plan|reply|response)s?"
)
EXACT_NAMES = re.compile(
    r"(id|key|token|code|name|address|addresse|street|city|email|phone|url|uri|path|file|filename|dir|command|cmd|script"
    r"|sql|patch|diff|regex|pattern|glob|selector|expression|keystroke|password|old|new|arg|argv|status|type)s?"
)
EXACT_WORDS = re.compile(r"\b(verbatim|exact(ly)?|literal|regex|regular expression|sql|source code|to execute)\b", re.I)
RUNS_CODE = re.compile(r"bash|shell|terminal|exec|execute|python|sql|grep|patch|computer|type|fill|replace")
FIXED_FORMS = ("enum", "const", "pattern", "format", "contentMediaType")

FENCED = re.compile(r"^ *```[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
CODE_LINE = re.compile(
    r"^(?:[ \t]{2,}|\t)(?![-*•] |\d+[.)] )\S"
    r"|^(?:import [\w.]+$|from [\w.]+ import |def \w+\(|#!|#include)"
    r"|\A(?:(?:SELECT|INSERT|UPDATE|DELETE|CREATE) |select\b[^.]*?\bfrom\b[^.]*\Z)",
    re.MULTILINE,
)
CODE_WORD = re.compile(r"[{}=<>|\\]|\w[(\[]|&&|^--?[a-z]|^[+*/]$|^[.~]*/\w")


def is_code(text: str) -> bool:
    """Prose stays prose when it quotes code in backticks, or holds a link."""
    text = re.sub(r"`[^`\n]+`|https?://\S+", "it", FENCED.sub("", text))
    words = text.split()
    return bool(CODE_LINE.search(text)) or 5 * sum(bool(CODE_WORD.search(word)) for word in words) > len(words)


def may_be_prose(text: str) -> bool:
    """Not so code, an identifier or a number, even in an argument that is prose as a rule."""
    is_identifier = re.fullmatch(r"[!-~]*(?:[\d_@/]|\.\w)[!-~]*", text.strip()[:200])
    return bool(re.search(r"[^\W\d_]", text)) and not is_identifier and not is_code(text)


def _is_sentence(text: str) -> bool:
    """Three words that are not a name or a title, or a run of a script that has no spaces."""
    words = [word for word in text.split() if word.strip(".,!?").isalpha()]
    plain = sum(not word[0].isupper() for word in words)
    has_words = len(words) >= 3 and 2 * plain >= len(words)
    return may_be_prose(text) and (has_words or bool(re.search(r"[\u0e00-\u0e7f\u3040-\u9fff]{8}", text)))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _is_prose(tool: str, path: KeyPath, schemas: Sequence[Schema], samples: Sequence[str]) -> bool:
    description = " ".join(str(schema.get("description") or "") for schema in schemas)
    is_listed = all(re.search(rf"['\"`]{re.escape(sample[:100])}['\"`]", description) for sample in set(samples))
    if is_listed or any(schema.get(form) for schema in schemas for form in FIXED_FORMS):
        return False
    words = _words(path[-1]) if path else []
    runs_code = any(map(RUNS_CODE.fullmatch, _words(tool))) or EXACT_WORDS.search(description)
    # The last word says what a value is: a `reason_code` is a code, and a `code_comment` a comment.
    if words and PROSE_NAMES.fullmatch(words[-1]) and not (runs_code and words[-1].startswith("quer")):
        return fmean(map(may_be_prose, samples)) >= 0.5
    if runs_code or any(map(EXACT_NAMES.fullmatch, words)):
        return False
    return fmean(map(_is_sentence, samples)) >= 0.5


def parsed(arguments: str) -> Any:
    """A call's JSON object, or else its text as it is: a custom tool takes free text."""
    try:
        value = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments
    return value if isinstance(value, dict) and not too_deep(value) else arguments


def _strings(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _strings(each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, path)
    elif isinstance(value, str) and value.strip():
        yield path, value


def definitions(tools: Iterable[Tool]) -> Iterator[tuple[str, Schema]]:
    """Each tool's name as its calls have it, with the schema of its arguments."""
    for tool in tools:
        inner = tool.get("function") or tool.get("custom") or tool
        name = inner.get("name") or inner.get("type", "")
        if tool.get("type") == "namespace":
            yield from ((f"{name}.{member}", schema) for member, schema in definitions(tool.get("tools") or []))
        elif tool.get("type") == "custom":
            has_grammar = (inner.get("format") or {}).get("type") == "grammar"
            yield name, {"description": inner.get("description"), "format": has_grammar}
        else:
            yield name, inner.get("parameters") or {}


def _schemas_at(root: Schema, path: KeyPath) -> list[Schema]:
    schemas = _expanded([root], root)
    for key in path:
        inner = [(schema.get("properties") or {}).get(key, schema.get("additionalProperties")) for schema in schemas]
        schemas = _expanded(inner, root)
    return schemas


def _expanded(schemas: list[Any], root: Schema) -> list[Schema]:
    """With all that they refer to, may be, or are lists of."""
    known = (root.get("definitions") or {}) | (root.get("$defs") or {})
    found: list[Schema] = []
    while schemas:
        schema = schemas.pop()
        if isinstance(schema, dict) and schema not in found:
            found.append(schema)
            schemas += [schema.get("items"), known.get(str(schema.get("$ref")).rpartition("/")[2])]
            schemas += [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key) or []]
    return found


def offered_tools(trajectories: Iterable[Trajectory]) -> Iterator[Tool]:
    for each in trajectories:
        yield from each.tools
        yield from (tool for sent in each.sent.values() for tool in sent.tools or [])


def prose_arguments(trajectories: Sequence[Trajectory]) -> frozenset[tuple[str, KeyPath]]:
    """The tool and the path of each."""
    schemas = dict(definitions(offered_tools(trajectories)))
    samples: dict[tuple[str, KeyPath], list[str]] = defaultdict(list)
    calls = (call for each in trajectories for at in each.steps for call in calls_of(each.messages[at]))
    for name, arguments in calls:
        for path, text in _strings(parsed(arguments)):
            if len(samples[name, path]) < MOST_SAMPLES:
                samples[name, path].append(text)
    return frozenset(
        (name, path)
        for (name, path), texts in samples.items()
        if _is_prose(name, path, _schemas_at(schemas.get(name, {}), path), texts)
    )
