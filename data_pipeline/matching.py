"""Whether a replayed action does what the reference action did."""

import json
from collections import Counter

from effort_router.core.messages import Message, calls_of, text_of


def exact_match(reference: Message, candidate: Message) -> bool | None:
    """None where both are messages in different words, which only a judge can compare."""
    if reference.get("tool_calls") or candidate.get("tool_calls"):
        return _calls(reference) == _calls(candidate)
    wanted, got = text_of(reference).split(), text_of(candidate).split()
    return None if wanted and got and wanted != got else wanted == got


def _calls(message: Message) -> Counter[tuple[str, str]]:
    """Neither the order of parallel calls nor the order and spacing of arguments counts."""
    return Counter((name, _canonical(arguments)) for name, arguments in calls_of(message))


def _canonical(arguments: str) -> str:
    try:
        parsed = json.loads(
            arguments or "{}", parse_float=lambda x: int(float(x)) if float(x).is_integer() else float(x)
        )
    except json.JSONDecodeError:
        return arguments
    return json.dumps(parsed, sort_keys=True)
