"""The log formats, each recognised by its keys. Only conversations, tools, outcomes and a few parameters are taken.

Everything else stays behind, such as τ²-bench's `info`, which can hold API keys, and τ-bench's, which holds answers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from effort_router.core.messages import Body, Message, text_of
from effort_router.core.wire import APIS, reply_to
from effort_router.core.wire.api import Api
from effort_router.core.wire.levels import asked_in
from effort_router.core.wire.obstacles import unroutable
from effort_router.core.wire.updates import update_in_force
from effort_router.envs.data.logs.chat import decoded

Record = dict[str, Any]

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}
OUTCOMES = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}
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


@dataclass
class Logged:
    """A conversation, or for a log of requests the part of one that a request shows. No messages: nothing to keep."""

    format: str
    messages: list[Message] = field(default_factory=list)
    tools: Any = None
    task_id: Any = None
    success: bool | None = None
    response_id: str | None = None
    continues: str | None = None  # the response whose conversation these messages extend
    params: Body = field(default_factory=dict)  # that the request had and replay must send too
    steered: bool = False  # our own router chose this request's level
    ending: str | None = None  # why the episode ended, in the log's words
    asked: Body = field(default_factory=dict)  # the request's model and effort, for `find_level`
    unroutable: str | None = None  # why the proxy would leave this request as it is
    api: str | None = None  # the name of the request's
    answered: bool = False  # the last message is this request's logged reply
    conversation: str | None = None  # the log's own name for it
    reported: bool = False  # `success` was reported under that name


def recognise(record: Record) -> Iterator[Logged]:
    """Yields nothing for a record of no known format."""
    if "simulations" in record:
        yield from _tau2(record)
    elif "traj" in record:
        yield Logged("τ-bench", decoded(record["traj"]), record.get("tools"), _id(record), _outcome(record))
    elif "conversations" in record:
        yield _sharegpt(record)
    elif "trajectory" in record:
        yield _agent_occam(record)
    elif "request" in record or "body" in record:
        yield from _request(decoded(record.get("request") or record.get("body")) or {}, record)
    else:
        yield from _request(record, record)


def _id(record: Record) -> Any:
    return next((record[key] for key in ("task_id", "conversation_id", "id") if record.get(key) is not None), None)


def _conversation(record: Record) -> str | None:
    names = (record.get(key) for key in ("conversation", "conversation_id", "thread_id"))
    return next((str(name) for name in names if isinstance(name, str | int) and name != ""), None)


def _outcome(record: Record) -> bool | None:
    if (said := str(record.get("success")).strip().lower()) not in ("none", ""):
        if said not in OUTCOMES:
            raise ValueError("its `success` is neither true nor false")
        return OUTCOMES[said]
    if isinstance(reward := record.get("reward"), str) and not reward.replace(".", "", 1).lstrip("-").isdigit():
        raise ValueError("its `reward` is not a number")
    return None if reward is None else float(reward) >= 1 - 1e-6


def _request(request: Record, record: Record) -> Iterator[Logged]:
    """A whole conversation, or one request of any API, with its response if that was logged."""
    request = decoded(request.get("body")) or request
    response = _response_in(record)
    api = _api_of(request, response)
    # Alone, a key such as `input` is as likely to be a table's column.
    has_reply = isinstance(record.get("response") or record.get("output"), dict | list)
    if api is None or (record is request and "messages" not in record and not has_reply):
        return
    tools = request.get("tools") or request.get("functions")
    logged = Logged(api.title, list(decoded(api.messages_in(request))), tools, success=_outcome(record))
    logged.api, logged.continues, logged.conversation = api.name, api.continues(request), _conversation(record)
    logged.params = _params(api, request)
    logged.asked = asked_in(request, update_in_force(api, logged.messages))
    logged.steered = record.get("arm") == "routed" and bool(record.get("decided")) and not record.get("fallback")
    if not record.get("updated"):  # or the updates in the conversation are the proxy's own
        logged.unroutable = NOT_ROUTED.get(str(record.get("fallback"))) or unroutable(api, request, logged.messages)
    if response:
        said, logged.response_id = _reply_in(response, request)
        logged.messages += said
        logged.answered = bool(said)
        logged.task_id = record.get("task_id")  # any other id is the request's
    else:
        logged.task_id = _id(record)
    yield logged


def _response_in(record: Record) -> Record | None:
    is_reply = any(api.is_reply(record) for api in APIS.values())
    response = record.get("response", record if is_reply else None)
    if isinstance(response, str) and not response.lstrip().startswith("{"):
        return {"role": "assistant", "content": response}
    response = decoded(response)
    return (decoded(response.get("body")) or response) if isinstance(response, dict) else None


def _api_of(request: Record, response: Record | None) -> Api | None:
    """A plain request is the same in Chat and in Messages, and then its reply tells them apart."""
    for api in APIS.values():
        if response and api.is_reply(response) and isinstance(request.get(api.conversation_key), list):
            return api
    return next((api for api in APIS.values() if api.is_request(request)), None)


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
        api = _api_of(alone, None) if response.get("role") == "assistant" else None
        return api.messages_in(alone) if api else [], None
    if not any(response.get(key) for key in ("choices", "output", "content")):
        return [], None
    broke_off = request.get("stream") and reply.ended is None
    return [] if reply.truncated or reply.lost or broke_off else [reply.message], response.get("id")


def _tau2(results: Record) -> Iterator[Logged]:
    environment = (results.get("info") or {}).get("environment_info") or {}
    tools = [
        {"name": tool["name"], "description": tool.get("doc"), "parameters": tool.get("params")}
        for tool in (environment.get("tool_defs") or {}).values()
    ]
    for simulation in results["simulations"]:
        logged = [x for each in simulation.get("messages") or [] for x in each.get("tool_messages") or [each]]
        # The agent never sees the user's own tool calls, and did not write its opening greeting.
        seen = [x for x in logged if x.get("requestor") != "user" and not (x["role"] == "user" and x.get("tool_calls"))]
        seen = seen[1:] if seen and seen[0]["role"] == "assistant" else seen
        policy = simulation.get("policy") or environment.get("policy")
        messages = [{"role": "system", "content": policy}] * bool(policy) + seen
        success, ending = _outcome(simulation.get("reward_info") or {}), simulation.get("termination_reason")
        yield Logged("τ²-bench", messages, tools, simulation["task_id"], success, ending=ending)


def _sharegpt(record: Record) -> Logged:
    messages: list[Message] = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    calls: list[Message] = []
    for turn in decoded(record["conversations"]):
        if "from" not in turn:  # some files keep OpenAI's messages under this key
            messages.append(turn)
            continue
        speaker, value = turn["from"].strip().lower(), turn["value"]
        role = SHAREGPT_ROLES.get(speaker, speaker)
        if speaker == "function_call":
            called = decoded(value.rpartition("</think>")[2] if isinstance(value, str) else value)
            calls = called if isinstance(called, list) else [called]
            said = (
                text_of(messages.pop())
                if messages and messages[-1].keys() == {"role", "content"} and messages[-1]["role"] == "assistant"
                else None
            )
            messages.append({"role": "assistant", "content": said, "tool_calls": calls})
        elif role == "tool":
            messages += [{"role": role, "content": result} for result in _results(value, len(calls))]
        else:
            messages.append({"role": role, "content": value})
    return Logged("ShareGPT", messages, record.get("tools"), _id(record), _outcome(record))


def _results(observation: Any, calls: int) -> list[Any]:
    """Parallel calls share one observation, which is usually a list of their results."""
    try:
        results = decoded(observation) if calls > 1 else None
    except ValueError:
        results = None
    return results if isinstance(results, list) and len(results) == calls else [observation] + [""] * (calls - 1)


def _agent_occam(record: Record) -> Logged:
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
    return Logged("AgentOccam", messages, [WEB_TOOL], _id(record), _outcome(steps[-1]) if steps else None)
