"""What a request's path says, and where on the upstream it goes."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from aiohttp import web

from effort_router.core.wire import APIS
from effort_router.core.wire.api import Api

ROUTED = {api.path: api for api in APIS.values()}
# Azure's paths are /openai/v1/…, /openai/… and /openai/deployments/NAME/….
PATH = re.compile(r"(?:/openai)?(?:/v1)?(?:/deployments/(?P<deployment>[^/]+))?(?P<route>.*?)/*", re.DOTALL)


@dataclass(frozen=True)
class Address:
    api: Api | None  # if it is one whose requests are routed
    deployment: str | None  # Azure's name for a model, which wins over the body's
    is_for_outcomes: bool
    is_anthropics: bool
    is_azures: bool
    path: str  # with its query, as it came

    @staticmethod
    def of(request: web.BaseRequest) -> "Address":
        parts = PATH.fullmatch(request.path)
        assert parts
        api = ROUTED.get(parts["route"]) if request.method == "POST" else None
        is_anthropics = api is APIS["messages"] or "anthropic-version" in request.headers
        is_azures = request.path.startswith("/openai/")
        is_for_outcomes, path = parts["route"] == "/outcomes", request.rel_url.raw_path_qs
        return Address(api, parts["deployment"], is_for_outcomes, is_anthropics, is_azures, path)

    @property
    def dialect(self) -> Api:
        """The API whose errors and key header the caller knows."""
        return APIS["messages" if self.is_anthropics else "chat"]

    def error(self, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
        return web.json_response(self.dialect.error(f"effort-router: {message}"), status=status, headers=headers)

    def no_answer(self, error: Exception, headers: dict[str, str] | None = None) -> web.Response:
        return self.error(502, f"the upstream did not answer ({type(error).__name__})", headers)

    def url(self, upstream: str, deployment: str | None = None) -> str:
        """`deployment` takes the place of the caller's."""
        path, root = self.path, upstream.removesuffix("/v1")
        if self.deployment and deployment:
            path = re.sub(r"(?<=/deployments/)[^/]+", quote(deployment, safe=""), path, count=1)
        if self.is_azures:
            return re.sub(r"(?<!/)/openai(/.*)?$", "", root) + path
        if path.startswith("/v1/"):  # Anthropic's base URLs stop short of /v1, and OpenAI's include it
            return root + path if self.is_anthropics else upstream + path.removeprefix("/v1")
        # Routes beside the API, like vLLM's /tokenize, keep their place.
        return (upstream if self.api else root) + path
