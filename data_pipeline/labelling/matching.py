"""Whether a replayed action does what the reference action did. The judge is asked only where words differ."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from effort_router.core.config.labelling import ToolRule
from effort_router.core.errors import UserError
from effort_router.core.llm.judge import Judge
from effort_router.core.messages import Message, Tool, calls_of, text_of

USUAL_RULES = {"think": ToolRule(match="skip"), "act": ToolRule(match="string")}
ALL_ARGUMENTS = ToolRule()

Call = tuple[str, str]


@dataclass(frozen=True)
class Matcher:
    tools: dict[str, ToolRule]
    messages: Literal["meaning", "string"] = "meaning"

    def only_thinks(self, action: Message) -> bool:
        return bool(action.get("tool_calls")) and not self._calls(action)

    def exact(self, reference: Message, candidate: Message) -> bool | None:
        """None where only a judge can tell. Text that goes with a call does not count."""
        wanted, got = self._calls(reference), self._calls(candidate)
        if wanted or got:
            missing, extra = (sorted(name for name, _ in each.elements()) for each in (wanted - got, got - wanted))
            if missing and missing == extra and all(self._rule(name).match == "meaning" for name in missing):
                return None
            return wanted == got
        first, second = text_of(reference), text_of(candidate)
        if self.messages == "string":
            return first.strip() == second.strip()
        return None if second.strip() and first.split() != second.split() else first.split() == second.split()

    async def matches(self, reference: Message, candidate: Message, judge: Judge) -> bool:
        if (exact := self.exact(reference, candidate)) is not None:
            return exact
        wanted, got = self._calls(reference), self._calls(candidate)
        if not wanted:
            return await judge.same_message(text_of(reference), text_of(candidate))
        unpaired = list((got - wanted).elements())
        for name, arguments in (wanted - got).elements():
            for other in unpaired:
                if other[0] == name and await judge.same_query(arguments, other[1]):
                    unpaired.remove(other)
                    break
            else:
                return False
        return True

    def _rule(self, name: str) -> ToolRule:
        return self.tools.get(name) or USUAL_RULES.get(name, ALL_ARGUMENTS)

    def _calls(self, action: Message) -> Counter[Call]:
        """The order of parallel calls does not count."""
        calls = ((name, arguments, self._rule(name)) for name, arguments in calls_of(action))
        return Counter((name, _canonical(arguments, rule)) for name, arguments, rule in calls if rule.match != "skip")


def _canonical(arguments: str, rule: ToolRule) -> str:
    """Without the order of keys, spacing, nulls or the `.0` of a whole number."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items() if each is not None}
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, str):
            return value.strip() if rule.match == "string" else " ".join(value.split())
        return int(value) if isinstance(value, float) and value.is_integer() else value

    try:
        parsed = plain(json.loads(arguments.strip() or "{}"))
    except (ValueError, RecursionError):
        return arguments.strip()
    if rule.key_arguments is not None and isinstance(parsed, dict):
        parsed = {key: value for key, value in parsed.items() if key in rule.key_arguments}
    return json.dumps(parsed, sort_keys=True, ensure_ascii=False)


def check_rules(rules: dict[str, ToolRule], tools: Iterable[Tool]) -> None:
    """A misspelt key argument would make every call of its tool match."""
    known: dict[str, set[str]] = {}
    for function in (tool["function"] for tool in tools):
        known.setdefault(function["name"], set()).update((function.get("parameters") or {}).get("properties") or {})
    for name, rule in rules.items():
        if name not in known:
            raise UserError(f"label.tools has a rule for {name}, but no trajectory offers a tool of that name")
        if unknown := set(rule.key_arguments or []) - known[name]:
            raise UserError(f"label.tools.{name}.key_arguments has {min(unknown)}, which is not in the tool's schema")
