"""The simulator as an OpenAI-compatible server."""

import socket

from aiohttp import web

from effort_router.core.config.models import SIMULATED
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.messages import Conversation
from effort_router.core.progress import note
from effort_router.envs.builtin.simulator import Simulator

LARGEST_BODY = 2**26


def create_app() -> web.Application:
    simulator = Simulator()

    async def models(request: web.Request) -> web.Response:
        model = {"id": SIMULATED, "object": "model", "created": 0, "owned_by": SIMULATED}
        return web.json_response({"object": "list", "data": [model]})

    async def complete(request: web.Request) -> web.Response:
        try:
            body = await request.json()
            parse(Conversation, body, "request")
            # Under any other name a run would not know to mark its results as simulated.
            if body.get("model") != SIMULATED:
                raise UserError(f"the only model here is {SIMULATED!r}")
            if body.get("stream"):
                raise UserError("the simulator does not stream")
            return web.json_response(await simulator(body))
        except (UserError, ValueError, LookupError, TypeError, RuntimeError) as error:
            return web.json_response({"error": {"message": str(error), "type": "invalid_request_error"}}, status=400)

    app = web.Application(client_max_size=LARGEST_BODY)
    app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", complete)])
    return app


def serve_simulator(port: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        note(f"The simulated backbone is at http://127.0.0.1:{listener.getsockname()[1]}/v1")
        web.run_app(create_app(), sock=listener, print=None, access_log=None)
