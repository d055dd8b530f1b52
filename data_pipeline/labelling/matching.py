"""Whether a replayed action does what the reference action did.

Identifiers, numbers and code must be equal. The judge is asked only where nothing but prose differs.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from effort_router.core.config.labelling import ToolRule
from effort_router.core.errors import UserError
from effort_router.core.llm.judge import Judge
from effort_router.core.messages import Message, Tool, calls_of
from effort_router.core.records import Trajectory
from effort_router.core.thinking import answer_of
from effort_router.data_pipeline.labelling.prose import (
    FENCED,
    KeyPath,
    definitions,
    is_code,
    may_be_prose,
    parsed,
    prose_arguments,
)

USUAL_RULES = {"think": ToolRule(match="skip"), "act": ToolRule(match="string")}
ALL_ARGUMENTS = ToolRule()
# The limits that a model puts on OpenAI's built-in shells are no part of what it does.
SHELL_LIMITS = {
    (tool, ("action", key)) for tool in ("shell", "local_shell") for key in ("timeout_ms", "max_output_length")
}


@dataclass(frozen=True)
class Call:
    name: str
    fixed: str  # what must be equal
    worded: str  # what the judge is shown


@dataclass(frozen=True)
class Matcher:
    tools: dict[str, ToolRule]
    messages: Literal["meaning", "string"] = "meaning"
    prose: frozenset[tuple[str, KeyPath]] = frozenset()

    def fitted_to(self, references: Sequence[Trajectory]) -> "Matcher":
        return replace(self, prose=prose_arguments(references))

    def tools_called(self, action: Message) -> list[str]:
        return [name for name, _ in calls_of(action) if self._rule(name).match != "skip"]

    def only_thinks(self, action: Message) -> bool:
        return bool(action.get("tool_calls")) and not self.tools_called(action)

    def exact(self, reference: Message, candidate: Message) -> bool | None:
        """None where only a judge can tell. Text that goes with a call does not count."""
        wanted, got = self._calls(reference), self._calls(candidate)
        if not wanted and not got:
            return self._same_text(answer_of(reference), answer_of(candidate))
        if wanted == got:
            return True
        wanted_fixed, got_fixed = (Counter((x.name, x.fixed) for x in calls.elements()) for calls in (wanted, got))
        return None if wanted_fixed == got_fixed else False

    async def matches(self, reference: Message, candidate: Message, judge: Judge) -> bool:
        if (exact := self.exact(reference, candidate)) is not None:
            return exact
        wanted, got = self._calls(reference), self._calls(candidate)
        if not wanted:
            return await judge.same_message(answer_of(reference), answer_of(candidate))
        unpaired = list((got - wanted).elements())
        for call in (wanted - got).elements():
            same = judge.same_query if self._rule(call.name).match == "meaning" else judge.same_prose
            for other in unpaired:
                if (other.name, other.fixed) == (call.name, call.fixed) and await same(call.worded, other.worded):
                    unpaired.remove(other)
                    break
            else:
                return False
        return True

    def _same_text(self, first: str, second: str) -> bool | None:
        if self.messages == "string" or first.strip() == second.strip():
            return first.strip() == second.strip()
        if not second.strip() or FENCED.findall(first) != FENCED.findall(second):
            return False
        if isinstance(data := parsed(first), dict):  # a structured reply
            return data == parsed(second) or None
        return not is_code(first) if first.split() == second.split() else None

    def _rule(self, name: str) -> ToolRule:
        return self.tools.get(name) or USUAL_RULES.get(name, ALL_ARGUMENTS)

    def _calls(self, action: Message) -> Counter[Call]:
        """The order of parallel calls does not count."""
        return Counter(self._call(name, text) for name, text in calls_of(action) if self._rule(name).match != "skip")

    def _call(self, name: str, text: str) -> Call:
        """Without the order of keys, nulls, the `.0` of a whole number or the spacing of prose."""
        rule, arguments = self._rule(name), parsed(text)
        if rule.key_arguments is not None and isinstance(arguments, dict):
            arguments = {key: value for key, value in arguments.items() if key in rule.key_arguments}
        elif rule.key_arguments == []:
            arguments = {}
        prose: list[tuple[str, str]] = []

        def plain(value: Any, path: KeyPath) -> Any:
            if isinstance(value, dict):
                kept = (key for key in sorted(value) if (name, (*path, key)) not in SHELL_LIMITS)
                return {key: plain(value[key], (*path, key)) for key in kept if value[key] is not None}
            if isinstance(value, list):
                return [plain(each, path) for each in value]
            if not isinstance(value, str):
                return int(value) if isinstance(value, float) and value.is_integer() else value
            if rule.match != "arguments":
                return value.strip() if rule.match == "string" else " ".join(value.split())
            if (name, path) in self.prose and may_be_prose(value):
                prose.append((".".join(path), " ".join(value.split())))
                return {"prose, with this code": FENCED.findall(value)}
            return value

        canonical = json.dumps(plain(arguments, ()), ensure_ascii=False)
        if rule.match == "meaning":
            return Call(name, "", canonical)
        return Call(name, canonical, "\n".join(f"{key}: {words}" if key else words for key, words in prose))


def check_rules(rules: dict[str, ToolRule], tools: Iterable[Tool]) -> None:
    """A misspelt key argument would make every call of its tool match."""
    known: dict[str, set[str]] = {}
    for name, schema in definitions(tools):
        known.setdefault(name, set()).update(schema.get("properties") or {})
    for name, rule in rules.items():
        if name not in known:
            raise UserError(f"label.tools has a rule for {name}, but no trajectory offers a tool of that name")
        if unknown := set(rule.key_arguments or []) - known[name]:
            raise UserError(f"label.tools.{name}.key_arguments has {min(unknown)}, which is not in the tool's schema")
