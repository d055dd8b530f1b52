"""Who may use the proxy, and which headers cross it."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from effort_router.core.config.models import is_loopback
from effort_router.serving.addresses import Address
from effort_router.serving.settings import PROXY_KEY

KEY_HEADER = "x-effort-key"
CONVERSATION_HEADER = "x-effort-conversation"
API_KEY_HEADERS = ("Authorization", "api-key", "x-api-key")  # OpenAI's, Azure's and Anthropic's
# These describe one connection, or how a body was packed for it.
_ONE_HOP = frozenset(
    [
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"),
        *("trailer", "transfer-encoding", "upgrade", "host", "expect"),
        *("accept-encoding", "content-encoding", "content-length"),
    ]
)


def refusal(request: web.BaseRequest, key: str | None) -> tuple[int, str] | None:
    """The status and message for a caller who may not use the proxy."""
    if key:
        if not any(_holds(request.headers.get(name, ""), key) for name in (KEY_HEADER, *API_KEY_HEADERS)):
            return 401, f"send the proxy's key as the API key, or in the header {KEY_HEADER}"
    # Any web page can make a browser call a loopback port, but it cannot hide the page's name or the host's.
    elif not (_names_loopback(f"//{request.host}") and _names_loopback(request.headers.get("Origin", "//localhost"))):
        return 403, f"without a key in {PROXY_KEY} the proxy answers only at localhost, and to no other site's pages"
    return None


def _holds(header: str, key: str) -> bool:
    return hmac.compare_digest(header.rpartition(" ")[2].encode(errors="replace"), key.encode())


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _ONE_HOP.union(name.strip().lower() for name in headers.get("Connection", "").split(","))
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def upstream_headers(
    request: web.BaseRequest, address: Address, key: str | None, upstream_key: str | None
) -> CIMultiDict[str]:
    """The caller's headers, without the proxy's own key wherever the caller has put it."""
    headers = end_to_end(request.headers)
    used = [name for name in API_KEY_HEADERS if name in headers]
    for name in (KEY_HEADER, CONVERSATION_HEADER):
        headers.popall(name, None)
    for name in used:
        if upstream_key or (key and _holds(headers[name], key)):
            headers.popall(name)
    if upstream_key:  # it goes where the caller put its own
        for name in used:
            headers[name] = f"Bearer {upstream_key}" if name == "Authorization" else upstream_key
        if not used:
            headers.update(
                {"api-key": upstream_key} if address.is_azures else address.dialect.key_headers(upstream_key)
            )
    headers["Accept-Encoding"] = "identity"
    return headers


def add_to_lists(headers: CIMultiDict[str], needed: dict[str, str]) -> None:
    """Adds what a changed request needs, such as a beta's name, beside the caller's own."""
    for name, value in needed.items():
        listed = [each.strip() for line in headers.getall(name, []) for each in line.split(",")]
        headers[name] = ",".join(dict.fromkeys([*listed, value]))
