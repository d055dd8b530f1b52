"""mini-swe-agent's `.traj.json` files."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.core.wire import APIS
from effort_router.core.wire.api import without
from effort_router.core.wire.levels import asked_in
from effort_router.core.wire.usage import counts_of
from effort_router.envs.data.logs.formats.traced import are_items
from effort_router.envs.data.logs.logged import Format, Logged, Record, success_in, total_usage

# The agent's one tool, whose schema its logs leave out.
BASH = {
    "name": "bash",
    "description": "Run a command in bash.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def _read(record: Record, path: Path) -> Iterator[Logged]:
    said = [each for each in record["messages"] if each.get("role") != "exit"]
    # With the Responses API, a turn of the model's is its whole response.
    turns = (each["output"] if each.get("object") == "response" else [each] for each in said)
    entries = [without(entry, "extra") for turn in turns for entry in turn]
    messages = APIS["responses"].messages_in({"input": entries}) if are_items(entries) else entries

    calls_tools = any(each.get("tool_calls") for each in messages)  # or it writes its commands in its text
    logged = Logged(MINI_SWE_AGENT.title, messages, [BASH] if calls_tools else [], record.get("instance_id"))
    info = record.get("info") or {}
    logged.success, logged.ending = success_in(record), info.get("exit_status") or None
    model = (info.get("config") or {}).get("model") or {}
    logged.asked = asked_in({"model": model.get("model_name"), **(model.get("model_kwargs") or {})})
    responses = ((each.get("extra") or {}).get("response") or each for each in said)
    counts = [counts_of(each) for each in responses if isinstance(each, dict)]
    logged.usage = total_usage((each.input, each.output) for each in counts)
    yield logged.cleaned()


MINI_SWE_AGENT = Format(
    "mini-swe-agent", lambda record: str(record.get("trajectory_format")).startswith("mini-swe-agent"), _read
)
