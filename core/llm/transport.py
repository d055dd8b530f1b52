"""One try at one HTTP request, through the `openai` package, and what its failure means.

The package's own retries are off: a try that times out may still be billed, so the budget must see each one.
"""

import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import parse_qsl, urlsplit

from effort_router.core.config.models import Endpoint
from effort_router.core.errors import UserError
from effort_router.core.files import too_deep
from effort_router.core.messages import Body

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Kind = Literal[
    "limited",  # by a rate limit
    "down",  # it never reached a model
    "lost",  # it may have reached one, and so may have been billed
    "refused",  # this request would only fail again
    "denied",  # any request would
    "unpaid",  # the account is out of money
]
BILLING_ERRORS = ("insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active")
NO_CREDIT = "Your credit balance is too low"  # Anthropic sends it as an ordinary 400


@dataclass
class CallFailed(Exception):
    kind: Kind
    reason: str
    said: str = ""  # the server's own words, which may quote the request
    retry_after: float | None = None


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._key = ""
        self._headers: dict[str, Any] = {}
        self._client: AsyncOpenAI | None = None

    def connect(self) -> "AsyncOpenAI":
        """Not before a call has to be sent, so that a run whose calls are all saved needs no key."""
        import openai

        if self._client is None:
            endpoint = self._endpoint
            address, _, query = endpoint.url.partition("?")
            self._key = _key_of(endpoint)
            self._client = openai.AsyncOpenAI(
                base_url=address,
                api_key="none",
                default_query=dict(parse_qsl(query)),
                timeout=endpoint.timeout,
                max_retries=0,
                # Text goes to the configured host alone, so no redirect is followed.
                http_client=openai.DefaultAioHttpClient(follow_redirects=False, trust_env=not endpoint.local),
            )
            # What the package takes from the environment is meant for OpenAI.
            withheld = [] if endpoint.is_openai else _ambient_headers()
            self._headers = dict.fromkeys(["Authorization", *withheld], openai.omit)
            self._headers |= _key_headers(endpoint, self._key or "none")
        return self._client

    async def __call__(self, body: Body) -> Body:
        """The reply, with the `seconds` that it took."""
        import aiohttp
        import openai

        client, api = self.connect(), self._endpoint.speaks
        headers = self._headers | api.headers(body)
        start = time.perf_counter()
        try:
            content = await client.post(api.path, body=body, cast_to=bytes, options={"headers": headers})
        except openai.APIStatusError as error:
            said = self._without_key(error.response.text)
            raise _failure(error.status_code, error.body, said, _retry_after(error.response.headers)) from None
        except openai.APIConnectionError as error:
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientConnectorError):
                cause = cause.__cause__
            if isinstance(cause, aiohttp.ClientConnectorError):
                raise CallFailed("down", f"no connection ({cause.os_error})") from None
            timed_out = isinstance(error, openai.APITimeoutError)
            raise CallFailed("lost", "no reply in time" if timed_out else "the connection broke") from None
        return self._read(content) | {"seconds": time.perf_counter() - start}

    def _read(self, content: bytes) -> Body:
        try:
            text = self._without_key(content.decode())
            reply = {**json.loads(text)}
        except (ValueError, TypeError, RecursionError):
            raise CallFailed("lost", "the reply is not a JSON object that can be read") from None
        if too_deep(reply):
            raise CallFailed("lost", "the reply is nested too deeply")
        # A gateway that has begun its reply can only report a failure in the body.
        if reply.get("error") and (failure := _failure(200, reply["error"], text, None)).kind == "unpaid":
            raise failure
        return reply

    def _without_key(self, text: str) -> str:
        # A short one is a placeholder such as `none`, and could be any word of the reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    async def close(self) -> None:
        if self._client:
            await self._client.close()


def _key_of(endpoint: Endpoint) -> str:
    if not (variable := endpoint.key_variable):
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise UserError(f"{endpoint.url} needs a key in the environment variable {variable}, which is not set")
    if not re.fullmatch(r"[ -~]*", key):
        raise UserError(f"the key in {variable} holds a line break or another character that no key has")
    return key


def _ambient_headers() -> list[str]:
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    return ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]


def _key_headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    """A server that only copies a provider's API or addresses may want the key in either place, and gets both."""
    address, bearer = urlsplit(endpoint.url), {"Authorization": f"Bearer {key}"}
    if endpoint.speaks.name == "messages":
        return endpoint.speaks.key_headers(key) | ({} if endpoint.is_anthropic else bearer)
    if address.query:  # Azure's api-version
        return {"api-key": key}
    return bearer | ({"api-key": key} if address.path.startswith("/openai/") else {})


def _failure(status: int, error: object, said: str, retry_after: float | None) -> CallFailed:
    details = error if isinstance(error, dict) else {}
    names = [str(details.get(key) or "") for key in ("code", "type")]
    billing = [name for name in names if name in BILLING_ERRORS]
    unpaid = billing or 402 in (status, details.get("code")) or NO_CREDIT in str(details.get("message"))
    name = next((name for name in billing or names[:1] if re.fullmatch(r"[a-z_]{1,60}", name)), "")
    return CallFailed("unpaid" if unpaid else _kind_of(status), f"status {status} {name}".strip(), said, retry_after)


def _kind_of(status: int) -> Kind:
    if status in (409, 429):
        return "limited"
    if status in (503, 529):
        return "down"
    if status in (400, 413, 422):
        return "refused"
    return "lost" if status >= 500 or status in (408, 499) else "denied"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
