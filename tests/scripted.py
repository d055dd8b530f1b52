"""Scripted models on loopback, for the tests of the environments."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from conftest import serving
from fastapi import FastAPI, Request

from effort_router.core.ledger import Counts
from effort_router.core.wire.api import Reply
from effort_router.envs.suite import Context

MODELS = {"backbone": "gpt-oss-20b", "judge": "gpt-5-mini", "user": "gpt-4o"}
OUTPUT_TOKENS = {"low": 20, "medium": 200, "high": 2000}


def say(text):
    return {"role": "assistant", "content": text}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": function}],
    }


@contextmanager
def scripted(**scripts):
    """Serves each role from a function of the request. Yields config overrides, and the requests by role."""
    app, seen = FastAPI(), {role: [] for role in scripts}

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        body = await request.json()
        [role] = [role for role, model in MODELS.items() if model == body["model"]]
        seen[role].append(body)
        usage = {
            "prompt_tokens": len(json.dumps(body["messages"])) // 4,
            "completion_tokens": OUTPUT_TOKENS.get(body.get("reasoning_effort"), 5),
        }
        return {"choices": [{"message": scripts[role](body), "finish_reason": "stop"}], "usage": usage}

    with serving(app) as url:
        yield (
            ["budget_usd=1000"]
            + [
                x
                for role in scripts
                for x in (f"{role}.model={MODELS[role]}", f"{role}.base_url={url}", f"{role}.retries=2")
            ],
            seen,
        )


def context(user_says=(), judge=None):
    """A context whose user gives these replies in turn."""
    replies = iter(user_says)

    async def complete(request):
        return Reply(say(next(replies)), Counts())

    return Context(0, SimpleNamespace(user=SimpleNamespace(complete=complete), judge=judge))


async def play(suite, task_id, actions, context):
    """The opening messages, then the outcome of each action."""
    [task] = [task for task in suite.tasks if task.id == task_id]
    environment = suite.open(task, context)
    try:
        messages, _ = await environment.start()
        return messages, [await environment.step(action) for action in actions]
    finally:
        await environment.close()
