"""The simulator as an OpenAI-compatible server."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from effort_router.core.config.models import SIMULATED
from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.messages import Conversation
from effort_router.envs.builtin.simulator import Simulator


def create_app() -> FastAPI:
    app = FastAPI(title="Simulated backbone", openapi_url=None)
    simulator = Simulator()

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": SIMULATED, "object": "model", "created": 0, "owned_by": SIMULATED}]}

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> JSONResponse:
        try:
            body = await request.json()
            parse(Conversation, body, "request")
            # Under any other name a run would not know to mark its results as simulated.
            if body.get("model") != SIMULATED:
                raise UserError(f"the only model here is {SIMULATED!r}")
            if body.get("stream"):
                raise UserError("the simulator does not stream")
            return JSONResponse(await simulator(body))
        except (UserError, ValueError, LookupError, TypeError, StopIteration) as error:
            return JSONResponse({"error": {"message": str(error), "type": "invalid_request_error"}}, status_code=400)

    return app
