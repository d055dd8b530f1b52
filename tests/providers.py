"""Strict stand-ins for OpenAI, Azure, Gemini and Anthropic. They share no code with the product.

Their one model thinks for as long as its effort says, calls the first tool that it is offered, and answers once it has
the result. Parameter names come from the official packages' types.
"""

import itertools
import json
from contextlib import contextmanager

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from conftest import serving
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

KEY = "the-providers-key"
BETA = "mid-conversation-output-config-2026-07-01"
THINKING = {"none": 0, "low": 40, "medium": 150, "high": 700}
ANSWER, ANSWER_TOKENS = "Done.", 5
SIGNATURE = {"google": {"thought_signature": "signed"}}


class Refused(Exception):
    pass


def need(condition, message, param=None, status=400):
    if not condition:
        raise Refused(status, message, param)


def only(fields, allowed):
    for name in fields:
        need(name in allowed, f"Unknown parameter: '{name}'.", name)


def sse(events, named=True):
    lines = [(f"event: {x['type']}\n" if named else "") + f"data: {json.dumps(x)}\n\n" for x in events]
    return StreamingResponse(iter(lines if named else [*lines, "data: [DONE]\n\n"]), media_type="text/event-stream")


class Provider:
    """`updates` is what it does with an effort inside the conversation: work, refuse, ignore, or lose the cache."""

    def __init__(self, updates="work", stream_options=True):
        self.updates, self.stream_options = updates, stream_options
        self.seen, self.paths, self.efforts, self.refused, self.cached = [], [], [], [], []
        self._prefixes, self._stored, self._ids = set(), {}, itertools.count()
        self.app = FastAPI()
        self.app.post("/{path:path}")(self._handle)

    async def _handle(self, path: str, request: Request):
        body, headers = await request.json(), request.headers
        self.seen.append(body)
        self.paths.append(path)
        try:
            if path in ("v1/messages", "anthropic/v1/messages"):
                keys = {headers[x].removeprefix("Bearer ") for x in ("x-api-key", "authorization") if x in headers}
                need(keys == {KEY}, "invalid key", status=401)
                need(
                    headers.get("anthropic-version") in ("2023-06-01", "2026-10-21"),
                    "anthropic-version: header is required",
                )
                return self._messages(body, headers.get("anthropic-beta", "").split(","))
            if path.startswith("openai/"):
                need(headers.get("api-key") == KEY, "Access denied", status=401)
                need(path.startswith("openai/v1/") or "api-version" in request.query_params, "Not found", status=404)
            else:
                need(headers.get("authorization") == f"Bearer {KEY}", "Incorrect API key", status=401)
            if path.startswith("openai/deployments/") and path.count("/") == 4:
                return self._chat(body | {"model": path.split("/")[2]})
            if path in ("v1/chat/completions", "openai/v1/chat/completions"):
                return self._chat(body)
            need(path in ("v1/responses", "openai/responses", "openai/v1/responses"), "Not found", status=404)
            return self._responses(body)
        except Refused as refusal:
            status, message, param = refusal.args
            self.refused.append(message)
            return JSONResponse(
                {"error": {"message": message, "type": "invalid_request_error", "param": param}}, status
            )

    def _think(self, effort, update, limit, history):
        """The prompt's tokens, those cached, the tokens of thinking, all those written, and whether it was cut off."""
        need(effort in THINKING, f"Unsupported value: '{effort}'", "reasoning.effort")
        need(not update or self.updates != "refuse", "Invalid value: 'configuration_update'", "input")
        in_force = effort if self.updates == "ignore" else update or effort
        self.efforts.append(in_force)
        texts = list(itertools.accumulate(json.dumps(each, sort_keys=True) for each in history))
        cache = in_force if self.updates == "lose the cache" else effort
        self.cached.append(max((len(text) // 4 for text in texts if (cache, text) in self._prefixes), default=0))
        self._prefixes.add((cache, texts[-1]))
        wanted, limit = THINKING[in_force] + ANSWER_TOKENS, limit or 10**6
        return len(texts[-1]) // 4, self.cached[-1], min(THINKING[in_force], limit), min(wanted, limit), wanted > limit

    def _chat(self, body):
        only(body, CompletionCreateParamsStreaming.__annotations__)
        need("stream_options" not in body or (body.get("stream") and self.stream_options), "stream_options is refused")
        gemini, messages, tools = body["model"].startswith("gemini"), body["messages"], body.get("tools", [])
        effort = body.get("reasoning_effort", "none")
        if body["model"].startswith("gpt-6") and effort != "none":
            need(not tools, "Function tools with reasoning_effort are not supported", "reasoning_effort")
            need(body.get("temperature", 1) == 1, "Unsupported value: 'temperature'", "temperature")
        need(tools or "tool_choice" not in body, "tool_choice needs tools", "tool_choice")
        need(all(x["type"] in ("function", "custom") and x["type"] in x for x in tools), "Invalid tool", "tools")
        waiting = set()
        for message in messages:
            only(message, ("role", "content", "tool_calls", "tool_call_id", "refusal", "reasoning_content"))
            if message["role"] == "tool":
                need(message["tool_call_id"] in waiting, "a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                continue
            need(not waiting, "each call needs its result")
            calls = message.get("tool_calls") or []
            waiting = {call["id"] for call in calls}
            need(not gemini or all(x.get("extra_content") == SIGNATURE for x in calls), "missing a thought_signature")
            if calls and body["model"].startswith("deepseek"):
                need(message.get("reasoning_content"), "The reasoning_content must be passed back")

        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        read, cached, thought, written, cut = self._think(effort, None, limit, messages)
        message = {"role": "assistant", "content": "" if cut else ANSWER}
        if tools and not cut and messages[-1]["role"] != "tool":
            kind = tools[0]["type"]
            given = {"input": "text"} if kind == "custom" else {"arguments": "{}"}
            call = {"id": f"call_{next(self._ids)}", "type": kind, kind: {"name": tools[0][kind]["name"], **given}}
            message |= {"content": None, "tool_calls": [call | ({"extra_content": SIGNATURE} if gemini else {})]}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        if gemini:
            usage["completion_tokens"] -= thought
        else:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        finish = "length" if cut else "tool_calls" if "tool_calls" in message else "stop"
        head = {"id": f"chat_{next(self._ids)}", "created": 0, "model": body["model"]}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        if "tool_calls" in message:
            message["tool_calls"][0]["index"] = 0
        deltas = [({"role": "assistant", "content": ""}, None), (message, None), ({}, finish)]
        events = [{"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
        events += [{"choices": [], "usage": usage}] * body.get("stream_options", {}).get("include_usage", False)
        return sse([head | {"object": "chat.completion.chunk"} | event for event in events], named=False)

    def _responses(self, body):
        only(body, ResponseCreateParamsStreaming.__annotations__)
        given = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        items, tools = self._stored.get(body.get("previous_response_id"), []) + given, body.get("tools", [])
        need(all("function" not in x and "custom" not in x for x in tools), "Missing 'tools[0].name'", "tools")
        need(not isinstance(body.get("tool_choice"), dict) or "name" in body["tool_choice"], "Missing name")
        form = body.get("text", {}).get("format", {})
        need(form.get("type") != "json_schema" or {"name", "schema"} <= form.keys(), "Missing 'text.format.name'")
        update, waiting, spaces = None, {}, {x["name"] for x in tools if x["type"] == "namespace"}
        for before, item in zip([{}, *items], items, strict=False):
            kind = item.get("type", "message")
            if kind == "configuration_update":
                need(before.get("type") != kind and body.get("truncation") != "auto", "This update is not allowed")
                update = item["reasoning"]["effort"]
            elif kind == "reasoning":
                need(item.get("encrypted_content") or body.get("store", True), "Item not found", status=404)
            elif kind == "message":
                only(item, ("type", "role", "content", "id", "status", "phase"))
                need(item["role"] != "assistant" or item.get("phase"), "An assistant message needs its phase")
            elif kind.endswith("_call"):
                need(before.get("type") in ("reasoning", "message") or "phase" in before, "A call needs its reasoning")
                need(not spaces or kind != "function_call" or item.get("namespace") in spaces, "Missing namespace")
                waiting[item["call_id"]] = f"{kind}_output"
            else:
                need(waiting.pop(item.get("call_id"), None) == kind, "No tool call found for this output")
        need(not waiting, "No tool output found for a call")

        effort = body.get("reasoning", {}).get("effort", "medium")
        need(effort == "none" or body.get("temperature", 1) == 1, "Unsupported parameter", "temperature")
        read, cached, thought, written, cut = self._think(effort, update, body.get("max_output_tokens"), items)
        number = next(self._ids)
        output = [{"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "e" * (thought + 1)}]
        last = next(item for item in reversed(items) if item.get("type") != "configuration_update")
        if tools and not cut and "call_id" not in last:
            output.append({"id": f"fc_{number}", "call_id": f"call_{number}", "status": "completed", **_call(tools[0])})
        elif not cut:
            text = {"type": "output_text", "text": ANSWER, "annotations": []}
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
            output.append(message | {"content": [text], "phase": "final_answer"})
        response = {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 0,
            "model": body["model"],
            "error": None,
            "output": output,
            "tools": tools,
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": thought},
            },
        }
        self._stored[response["id"]] = items + output
        if not body.get("stream"):
            return response
        begun = response | {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        for (index, item), stage in itertools.product(enumerate(output), ("added", "done")):
            events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
        events.append({"type": f"response.{response['status']}", "response": response})
        return sse([event | {"sequence_number": number} for number, event in enumerate(events)])

    def _messages(self, body, betas):
        only(body, MessageCreateParamsStreaming.__annotations__)
        need("max_tokens" in body, "max_tokens: Field required")
        thinking, tools = body.get("thinking", {"type": "disabled"}), body.get("tools", [])
        need(("budget_tokens" in thinking) == (thinking["type"] == "enabled"), "thinking.budget_tokens is wrong")
        need(all(x["input_schema"]["type"] == "object" for x in tools if "type" not in x), "input_schema is wrong")
        need(all("name" in x for x in tools), "tools.0.name: Field required")
        choice = body.get("tool_choice", {"type": "auto"})
        need(isinstance(choice, dict), "tool_choice: Input should be a valid dictionary")
        need(thinking["type"] == "disabled" or choice["type"] in ("auto", "none"), "Thinking may not be enabled")
        update, pending, waiting, has_input = None, None, set(), False
        for message in body["messages"]:
            if message["role"] == "system":
                need(BETA in betas and not waiting, "messages: output_config: Extra inputs are not permitted")
                pending = message["output_config"]["effort"]
            else:
                only(message, ("role", "content"))
                need(message["role"] in ("user", "assistant") and message["content"], "A message is empty")
                blocks = message["content"] if isinstance(message["content"], list) else [{"type": "text", "text": "-"}]
                need(all(x["text"] for x in blocks if x["type"] == "text"), "text content blocks must be non-empty")
                need(all(x["signature"] == "signed" for x in blocks if x["type"] == "thinking"), "Invalid signature")
                need({x["tool_use_id"] for x in blocks if x["type"] == "tool_result"} == waiting, "tool_use ids differ")
                waiting = {x["id"] for x in blocks if x["type"] == "tool_use"}
                need(not waiting or blocks[0]["type"] == "thinking", "Expected `thinking`, but found `tool_use`")
                has_input = message["role"] == "user" and any(x["type"] != "tool_result" for x in blocks)
            update = pending if has_input else update

        effort = "none" if thinking["type"] == "disabled" else body.get("output_config", {}).get("effort", "high")
        read, cached, thought, written, cut = self._think(effort, update, body["max_tokens"], body["messages"])
        content = [{"type": "thinking", "thinking": "hm " * thought, "signature": "signed"}] if thought else []
        if tools and not cut and has_input:
            name, number = tools[0]["name"], next(self._ids)
            content.append({"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {"city": "Oslo"}})
        elif not cut:
            content.append({"type": "text", "text": ANSWER})
        stop = "max_tokens" if cut else "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        usage = {"input_tokens": 3, "cache_read_input_tokens": cached, "cache_creation_input_tokens": read - cached}
        message = {"id": f"msg_{next(self._ids)}", "type": "message", "role": "assistant", "model": body["model"]}
        message |= {"content": content, "stop_reason": stop, "usage": usage | {"output_tokens": written}}
        return sse(events_of_message(message)) if body.get("stream") else message


def events_of_message(message):
    begun = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        start, deltas = _in_pieces(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": message["usage"]["output_tokens"]}
    end = {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    return [*events, end, {"type": "message_stop"}]


def _call(tool):
    if tool["type"] == "namespace":
        return _call(tool["tools"][0]) | {"namespace": tool["name"]}
    if tool["type"] == "shell":
        return {"type": "shell_call", "action": {"commands": ["ls"]}}
    if tool["type"] == "custom":
        return {"type": "custom_tool_call", "name": tool["name"], "input": "text"}
    return {"type": "function_call", "name": tool["name"], "arguments": "{}"}


def _in_pieces(block):
    if block["type"] == "tool_use":
        text = json.dumps(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": x} for x in (text[:4], text[4:])]
    fields = [name for name in block if name != "type"]
    return block | dict.fromkeys(fields, ""), [{"type": f"{name}_delta", name: block[name]} for name in fields]


@contextmanager
def providing(**options):
    provider = Provider(**options)
    with serving(provider.app) as provider.url:
        provider.root = provider.url.removesuffix("/v1")
        yield provider
