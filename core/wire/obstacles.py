"""What cannot be replayed on an endpoint, and where a level could not be set. No reason quotes a conversation."""

import re
from typing import TYPE_CHECKING

from effort_router.core.messages import Body, Message, Tool
from effort_router.core.wire import APIS
from effort_router.core.wire.api import NATIVE, UPDATE, Api
from effort_router.core.wire.params import value_at
from effort_router.core.wire.tools import REMOTE_TYPES
from effort_router.core.wire.updates import NOT_WITH_TOOLS

if TYPE_CHECKING:
    from effort_router.core.config.models import BackboneConfig

# These take a temperature, and in Chat tools, only at effort `none`.
RECENT_GPT = re.compile(r"gpt-(5\.[4-9]|[6-9])")
# Parts of a message that only one API can carry. Text and images go in any.
OWN_PARTS = {
    "chat": ("input_audio",),
    "responses": ("input_file", "input_image"),
    "messages": ("document", "search_result", "tool_reference", "container_upload"),
}


def unreplayable(messages: list[Message], tools: list[Tool], params: Body, endpoint: "BackboneConfig") -> str | None:
    """Why the endpoint cannot be sent what the agent sent, and what to do. It reads on from "N conversations"."""
    api = endpoint.speaks
    if tools and endpoint.effort_updates and not api.updates_in_tool_loop:
        return f"have tools, and {NOT_WITH_TOOLS}; set backbone.effort_updates=false"
    for tool in tools:
        if tool["type"] in REMOTE_TYPES:
            return "give the model an MCP server, on which every replayed sample would really act"
        if not api.takes_tool(tool):
            return _needs("offer a custom, namespaced or built-in tool", api, _first_taker(tool))
    for message in messages:
        native = message.get(NATIVE) or {"api": api.name, "items": []}
        kinds = {item.get("type") or ("message" if "role" in item else "item_reference") for item in native["items"]}
        if "item_reference" in kinds:
            return "refer to items that are stored on the server, and are not in the logs"
        if native["api"] != api.name and kinds & {"compaction", "additional_tools", "configuration_update"}:
            return _needs("hold a compacted history or a change of tools", api, native["api"])
        parts = {part["type"] for part in message["content"]} if isinstance(message.get("content"), list) else set()
        for name, own in OWN_PARTS.items():
            if name != api.name and parts.intersection(own):
                return _needs("hold a file or a recording", api, name)
    if params.get("stored"):
        return "use a prompt or a conversation that is stored on the server, and is not in the logs"
    if api.name == "messages" and value_at(params, ("response_format", "type")) == "json_object":
        return _needs("ask for JSON with no schema", api, "responses")
    if api.name == "messages" and value_at(params, ("tool_choice", "type")) == "allowed_tools":
        return _needs("limit the model to some of its tools", api, "responses")
    return None


def _first_taker(tool: Tool) -> str:
    return next(name for name in ("responses", *APIS) if APIS[name].takes_tool(tool))


def _needs(what: str, api: Api, other: str) -> str:
    return f"{what}, which cannot be sent in {api.title}; use a backbone with backbone.api={other}"


def unroutable(api: Api, request: Body, messages: list[Message]) -> str | None:
    """Why the proxy would leave this request as it is. It reads on from "N requests"."""
    if any(UPDATE in message for message in messages):
        return "set their own effort inside the conversation"
    if api.names_stored_items(request):
        return "keep their conversation on the server"
    if RECENT_GPT.match(str(request.get("model"))):
        if api.name == "chat" and request.get("tools"):
            return "send tools through Chat Completions, where their model takes them only at effort none"
        if request.get("temperature") not in (None, 1) or request.get("top_p") not in (None, 1):
            return "set a temperature or top_p, which their model takes only at effort none"
    return None
