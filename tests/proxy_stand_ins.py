"""An upstream that speaks the three APIs, streamed or whole, and the proxy on a thread."""

import asyncio
import json
import re
import subprocess
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import httpx2
import openai
import typer
from conftest import COMMAND
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from providers import events_of_message, sse

from effort_router.cli.main import app as commands
from effort_router.core.messages import text_of
from effort_router.core.wire.items import messages_of
from effort_router.serving.serve import opened
from effort_router.serving.server import listening
from effort_router.serving.settings import Settings

MODEL = "gpt-oss-20b"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
USD = (600 * 0.07 + 400 * 0.035 + 100 * 0.30) / 1e6


async def echo(body):
    """Repeats the last message, in its text, its reasoning and a tool call."""
    said = text_of(body["messages"][-1])
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": json.dumps({"for": said})}}
    message = {"role": "assistant", "content": f"Über {said}", "reasoning": f"On {said}", "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return {
        "id": "chat-1",
        "object": "chat.completion",
        "created": 0,
        "model": MODEL,
        "choices": [choice],
        "usage": USAGE,
    }


def items_of(messages):
    items = []
    for message in messages:
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
            continue
        if message.get("reasoning"):
            items.append({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": message["reasoning"]})
        if message["content"]:
            kind = "output_text" if message["role"] == "assistant" else "input_text"
            items.append(
                {"type": "message", "role": message["role"], "content": [{"type": kind, "text": message["content"]}]}
            )
        items += [{"type": "function_call", "call_id": x["id"], **x["function"]} for x in message.get("tool_calls", [])]
    return items


def chat_events(reply, usage):
    [choice], head = reply["choices"], {**reply, "object": "chat.completion.chunk", "usage": None}
    message, deltas = choice["message"], [{"role": "assistant"}]
    for key in ("reasoning", "content"):
        deltas += [{key: text} for text in _halves(message.get(key))]
    for index, call in enumerate(message.get("tool_calls", [])):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for text in _halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text}}]})
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    events += [{**head, "choices": [], "usage": reply["usage"]}] if usage else []
    return [": ping\r\n\r\n", *(f"data: {json.dumps(x, ensure_ascii=False)}\n\n" for x in events), "data: [DONE]\n\n"]


def responses_events(response):
    events = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}},
        *({"type": "response.output_item.done", "item": item} for item in response["output"]),
        {"type": "response.completed", "response": response},
    ]
    return [f"event: {event['type']}\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events]


def as_message(reply):
    """A Chat reply as Anthropic would send it."""
    said, usage = reply["choices"][0]["message"], reply["usage"]
    content = [{"type": "text", "text": said["content"]}] if said["content"] else []
    for call in said.get("tool_calls", []):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    counts = {"input_tokens": usage["prompt_tokens"] - cached, "output_tokens": usage["completion_tokens"]}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "stop_reason": "tool_use" if "tool_calls" in said else "end_turn",
        "usage": counts | {"cache_read_input_tokens": cached},
    }


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def upstream_app(answer=echo):
    """`state.seen` has each request. The header x-act makes it fail, hang or break off, and `state.left` says that
    a caller who was kept waiting has gone."""
    app = FastAPI()
    app.state.seen, app.state.left, stored = [], threading.Event(), {}

    async def play(events, act):
        try:
            for number, event in enumerate(events):
                if number == 2 and act == "break":
                    raise RuntimeError("the upstream dies")
                await asyncio.sleep(60 if number == 2 and act == "hang" else 0)
                yield event
        except asyncio.CancelledError:
            app.state.left.set()
            raise

    async def respond(body):
        history = stored.get(body.get("previous_response_id"), []) + messages_of(body["input"])
        effort = {"reasoning_effort": body["reasoning"].get("effort")} if "reasoning" in body else {}
        reply = await answer({**body, **effort, "messages": history})
        usage, message = reply["usage"], reply["choices"][0]["message"]
        response = {"id": f"resp_{len(stored)}", "object": "response", "status": "completed", "error": None}
        stored[response["id"]] = [*history, message]
        counts = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
        details = {"input_tokens_details": usage["prompt_tokens_details"]}
        return {**response, "output": items_of([message]), "usage": counts | details}

    @app.api_route("/{path:path}", methods=["GET", "POST", "DELETE"])
    async def any_route(path: str, request: Request):
        request.state.content = await request.body()
        app.state.seen.append(request)
        act = request.headers.get("x-act")
        if act == "fail":
            return JSONResponse({"error": {"message": "slow down"}}, 429, {"retry-after": "7", "set-cookie": "a=b"})
        if act == "mirror" or not path.endswith(("completions", "responses", "messages")):
            return Response(request.state.content, 201, {"x-path": f"{request.url.path}?{request.url.query}"})
        body = json.loads(request.state.content)
        if path.endswith("messages"):
            message = as_message(await answer(body | {"reasoning_effort": body["output_config"]["effort"]}))
            return sse(events_of_message(message)) if body.get("stream") else message
        chat = path.endswith("completions")
        reply = await (answer(body) if chat else respond(body))
        if body.get("stream"):
            events = chat_events(reply, "stream_options" in body) if chat else responses_events(reply)
            return StreamingResponse(play(events, act), media_type="text/event-stream")
        if act == "hang":
            await request.receive()
            app.state.left.set()
        return Response(json.dumps(reply, indent=1), media_type="application/json", headers={"x-request-id": "r1"})

    return app


class Proxy:
    def __init__(self, port, service):
        self.root, self.service = f"http://127.0.0.1:{port}", service
        self.url = f"{self.root}/v1"
        self.http = httpx2.Client(base_url=self.root, trust_env=False, verify=False, timeout=30)
        self.client = openai.OpenAI(base_url=self.url, api_key="callers-key", max_retries=0, http_client=self.http)

    def post(self, body, path="/v1/chat/completions", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(path, content=json.dumps({"model": MODEL, **body}), headers=headers)

    def health(self):
        return self.http.get("/health").json()


@contextmanager
def proxying(checkpoint, upstream, *options):
    """What `effort-router serve` runs, with these command-line options."""
    routing = [checkpoint, "--model", MODEL, "--deadline", 60] if checkpoint else []
    arguments = [*routing, "--upstream", upstream, "--port", 0, *options]
    command = typer.main.get_command(commands).commands["serve"]
    settings = Settings(**command.make_context("serve", list(map(str, arguments))).params)
    started, stop = Future(), Future()

    async def serve(listener, service):
        async with listening(listener, service, settings):
            started.set_result(None)
            await asyncio.wrap_future(stop)

    with opened(settings) as (listener, service):
        proxy = Proxy(listener.getsockname()[1], service)
        thread = threading.Thread(target=asyncio.run, args=(serve(listener, service),))
        thread.start()
        try:
            started.result(30)
            with proxy.http:
                yield proxy
        finally:
            stop.set_result(None)
            thread.join()


@contextmanager
def in_own_process(*arguments, cwd=None):
    """`effort-router serve` itself, and its process."""
    command = [*COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            port = re.search(r":(\d+)/v1", next(line for line in process.stderr if "/v1 for" in line))[1]
            proxy = Proxy(port, None)
            with proxy.http:
                yield proxy, process
        finally:
            process.terminate()
