"""AgentOccam's runs in a browser. Each action becomes a call of one tool."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.core.messages import Message
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.logged import Format, Logged, Record, id_in, success_in

WEB_INSTRUCTIONS = (
    "You operate a web browser to reach an objective. Each page is shown as an accessibility tree with numbered "
    "elements. Call `act` with one action at a time: click [id], type [id] [text] [1 to press Enter, else 0], go_back, "
    "go_home, note [text], branch [plan id] [new plan], prune [plan id] [reason], or stop [answer]."
)
WEB_TOOL = {
    "name": "act",
    "description": "Take one action in the browser.",
    "parameters": {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]},
}


def _recognises(record: Record) -> bool:
    steps = decoded(record.get("trajectory"))
    return isinstance(steps, list) and all(isinstance(step, dict) and "objective" in step for step in steps[:1])


def _read(record: Record, path: Path) -> Iterator[Logged]:
    """Each step holds the page before its action, and the status after it."""
    steps = decoded(record["trajectory"])
    messages: list[Message] = [{"role": "system", "content": WEB_INSTRUCTIONS}]
    for number, step in enumerate(steps):
        page = f"URL: {step['url']}\n{step['observation']}"
        first = {"role": "user", "content": f"Objective: {step['objective']}\n{page}"}
        call = {"name": "act", "arguments": {"action": (step["action"] or "").strip()}}
        messages += [
            {"role": "tool", "content": page} if number else first,
            {"role": "assistant", "tool_calls": [call]},
        ]
    yield Logged(
        AGENT_OCCAM.title, messages, [WEB_TOOL], id_in(record), success_in(steps[-1]) if steps else None
    ).cleaned()


AGENT_OCCAM = Format("AgentOccam", _recognises, _read)
