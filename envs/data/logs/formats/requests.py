"""Requests in any model API, with or without their replies. The proxy logs these."""

from collections.abc import Iterator
from pathlib import Path

from effort_router.core.messages import Body, Message
from effort_router.core.wire import APIS, reply_to
from effort_router.core.wire.api import Api
from effort_router.core.wire.levels import asked_in
from effort_router.core.wire.obstacles import unroutable
from effort_router.core.wire.updates import update_in_force
from effort_router.core.wire.usage import counts_of
from effort_router.envs.data.logs.chat import decoded
from effort_router.envs.data.logs.logged import Format, Logged, Record, conversation_in, id_in, success_in, total_usage

DEFAULTS = {
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "verbosity": "medium",
}
# The proxy's own reasons for sending a request as it came.
NOT_ROUTED = {
    "refused": "were refused at the router's level",
    "cut_off": "used up their token limit at the router's level",
}


def _request_in(record: Record) -> Record:
    is_wrapped = "request" in record or "body" in record
    request = (decoded(record.get("request") or record.get("body")) or {}) if is_wrapped else record
    return decoded(request.get("body")) or request


def _recognises(record: Record) -> bool:
    request = _request_in(record)
    # Alone, a key such as `input` is as likely to be a table's column.
    has_reply = isinstance(record.get("response") or record.get("output"), dict | list)
    return "messages" in request or ("input" in request and (has_reply or request is not record))


def _read(record: Record, path: Path) -> Iterator[Logged]:
    """A whole conversation, or one request, with its response if that was logged."""
    request, response = _request_in(record), _response_in(record)
    logged = logged_request(api_of(request, response), request)
    logged.success, logged.conversation = success_in(record), conversation_in(record)
    logged.steered = record.get("arm") == "routed" and bool(record.get("decided")) and not record.get("fallback")
    if record.get("updated"):  # the updates in the conversation are the proxy's own
        logged.unroutable = None
    else:
        logged.unroutable = NOT_ROUTED.get(str(record.get("fallback"))) or logged.unroutable
    if response:
        add_reply(logged, request, response)
    logged.task_id = record.get("task_id") if response else id_in(record)  # any other id is the request's
    yield logged.cleaned()


def logged_request(api: Api, request: Record) -> Logged:
    tools = request.get("tools") or request.get("functions")
    logged = Logged(api.title, list(decoded(api.messages_in(request))), tools, params=_params(api, request))
    logged.api, logged.continues = api.name, api.continues(request)
    logged.asked = asked_in(request, update_in_force(api, logged.messages))
    logged.unroutable = unroutable(api, request, logged.messages)
    return logged


def add_reply(logged: Logged, request: Record, response: Record) -> None:
    said, logged.response_id = _reply_in(response, request)
    logged.messages += said
    logged.answered = bool(said)
    counts = counts_of(response)
    logged.usage = total_usage([(counts.input, counts.output)])


def _response_in(record: Record) -> Record | None:
    is_reply = any(api.is_reply(record) for api in APIS.values())
    response = record.get("response", record if is_reply else None)
    if isinstance(response, str) and not response.lstrip().startswith("{"):
        return {"role": "assistant", "content": response}
    response = decoded(response)
    return (decoded(response.get("body")) or response) if isinstance(response, dict) else None


def api_of(request: Record, response: Record | None = None) -> Api:
    """A plain request is the same in Chat and in Messages, and then its reply tells them apart."""
    for api in APIS.values():
        if response and api.is_reply(response) and isinstance(request.get(api.conversation_key), list):
            return api
    return next(api for api in APIS.values() if api.is_request(request))


def _params(api: Api, request: Record) -> Body:
    params = {key: value for key, value in api.shaping(request).items() if value not in (None, DEFAULTS[key])}
    if not request.get("tools"):
        params.pop("tool_choice", None)
        params.pop("parallel_tool_calls", None)
    is_stored = api.name == "responses" and (request.get("conversation") or request.get("prompt"))
    return params | ({"stored": True} if is_stored else {})


def _reply_in(response: Record, request: Record) -> tuple[list[Message], str | None]:
    """The reply, if it is whole, and its id. A request that failed still shows the conversation up to it."""
    try:
        reply = reply_to(request, response)
    except ValueError:
        alone = {"messages": [response]}  # some logs keep only the message
        return api_of(alone).messages_in(alone) if response.get("role") == "assistant" else [], None
    if not any(response.get(key) for key in ("choices", "output", "content")):
        return [], None
    broke_off = request.get("stream") and reply.ended is None
    return [] if reply.truncated or reply.lost or broke_off else [reply.message], response.get("id")


REQUESTS = Format("OpenAI chat or Responses, Anthropic Messages", _recognises, _read)
