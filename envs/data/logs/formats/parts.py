"""Messages made of `parts`, as OpenTelemetry's GenAI conventions define them, in chat form."""

from effort_router.core.messages import Message, tool_call
from effort_router.core.wire.api import Item
from effort_router.envs.data.logs.logged import Skipped

NO_MEDIA = ("records hold a recording, a file or an image that is not in the log or cannot be replayed",)


def image_part(url: str) -> Item:
    if not url.startswith(("data:image/", "https://", "http://")):
        raise Skipped(*NO_MEDIA)
    return {"type": "image_url", "image_url": {"url": url}}


def from_parts(message: Message) -> list[Message]:
    """Each tool's result becomes a message of its own."""
    results, content, calls, reasoning = [], [], [], []
    for part in message["parts"]:
        match part["type"]:
            case "text":
                content.append({"type": "text", "text": part["content"]})
            case "reasoning" | "thinking":
                reasoning.append(part.get("content") or "")
            case "tool_call":
                calls.append(tool_call(part.get("id") or "call", part["name"], part.get("arguments") or "{}"))
            case "tool_call_response":
                result = part["response"] if "response" in part else part["result"]  # its earlier name
                results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
            case "uri" if part.get("modality") == "image":
                content.append(image_part(part["uri"]))
            case "blob":
                content.append(image_part(f"data:{part.get('mime_type')};base64,{part['content']}"))
            case "uri" | "file":
                raise Skipped(*NO_MEDIA)
            case _ if message["role"] != "assistant":  # the model's own are a vendor's reasoning or built-in tools
                raise ValueError("a part of a message has an unknown type")
    said = {"role": message["role"], "content": content, "tool_calls": calls, "reasoning_content": "".join(reasoning)}
    return results + ([said] if content or calls or not results else [])
