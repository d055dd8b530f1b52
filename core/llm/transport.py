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
from typing import Literal

from effort_router.core.config.models import Endpoint
from effort_router.core.errors import UserError
from effort_router.core.messages import Body


@dataclass
class CallFailed(Exception):
    """`lost` may have been billed. `refused` and `denied` would only fail again: for this request, or for any."""

    kind: Literal["unreachable", "busy", "broken", "lost", "refused", "denied"]
    reason: str
    said: str = ""  # the server's own words, which may quote the request
    retry_after: float | None = None


class HttpTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        import openai

        # OpenAI's key and account go to no other host unless the config names it.
        variable = endpoint.api_key_env or ("OPENAI_API_KEY" if endpoint.is_openai else None)
        self._key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not self._key:
            raise UserError(f"{endpoint.url} needs a key in the environment variable {variable}, which is not set")
        if not re.fullmatch(r"[ -~]*", self._key):
            raise UserError(f"the key in {variable} holds a line break or another character that no key has")
        account = {} if endpoint.is_openai else dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self._path = endpoint.speaks.path
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=self._key or "none",
            default_headers=account,  # type: ignore[arg-type]
            timeout=endpoint.timeout,
            max_retries=0,
            # Text goes to the configured host alone, so no redirect is followed.
            http_client=openai.DefaultAioHttpClient(follow_redirects=False, trust_env=not endpoint.local),
        )

    async def __call__(self, body: Body) -> Body:
        """The reply, with the `seconds` that it took."""
        import aiohttp
        import openai

        start = time.perf_counter()
        try:
            content = await self._client.post(self._path, body=body, cast_to=bytes)
        except openai.APIStatusError as error:
            status, said = error.status_code, self._without_key(error.response.text)
            code = error.code if re.fullmatch(r"[a-z_]+", str(error.code)) and error.code else ""
            kind = "denied" if code == "insufficient_quota" else _kind_of(status)
            raise CallFailed(
                kind, f"status {status} {code}".strip(), said, _retry_after(error.response.headers)
            ) from None
        except openai.APIConnectionError as error:
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientConnectorError):
                cause = cause.__cause__
            if isinstance(cause, aiohttp.ClientConnectorError):
                raise CallFailed("unreachable", f"no connection ({cause.os_error})") from None
            timed_out = isinstance(error, openai.APITimeoutError)
            raise CallFailed("lost", "no reply in time" if timed_out else "the connection broke") from None
        try:
            return {**json.loads(self._without_key(content.decode())), "seconds": time.perf_counter() - start}
        except (ValueError, TypeError):
            raise CallFailed("lost", "the reply is not a JSON object") from None

    def _without_key(self, text: str) -> str:
        # A short one is a placeholder such as `none`, and could be any word of the reply.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    async def close(self) -> None:
        await self._client.close()


def _kind_of(status: int) -> Literal["busy", "broken", "lost", "refused", "denied"]:
    if status in (429, 503, 529):
        return "busy"
    if status in (408, 504, 524):
        return "lost"
    if status in (400, 413, 422):
        return "refused"
    return "broken" if status >= 500 or status == 409 else "denied"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
