"""Who may use the proxy, and which headers cross it."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from effort_router.core.config.models import is_loopback
from effort_router.serving.settings import PROXY_KEY

KEY_HEADER = "x-effort-key"
CONVERSATION_HEADER = "x-effort-conversation"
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
        offered = request.headers.get(KEY_HEADER) or request.headers.get("Authorization", "").rpartition(" ")[2]
        if not hmac.compare_digest(offered.encode(errors="replace"), key.encode()):
            return 401, f"send the proxy's key as the API key, or in the header {KEY_HEADER}"
    # Any web page can make a browser call a loopback port, but it cannot hide the page's name or the host's.
    elif not (_names_loopback(f"//{request.host}") and _names_loopback(request.headers.get("Origin", "//localhost"))):
        return 403, f"without a key in {PROXY_KEY} the proxy answers only at localhost, and to no other site's pages"
    return None


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _ONE_HOP.union(name.strip().lower() for name in headers.get("Connection", "").split(","))
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def upstream_headers(request: web.BaseRequest, key: str | None, upstream_key: str | None) -> CIMultiDict[str]:
    """The caller's headers, without the proxy's own key wherever the caller has put it."""
    headers = end_to_end(request.headers)
    for name in (KEY_HEADER, CONVERSATION_HEADER, "Authorization", "api-key", "x-api-key"):
        if name.startswith("x-effort-") or (key and headers.get(name, "").rpartition(" ")[2] == key):
            headers.popall(name, None)
    if upstream_key:
        headers["Authorization"] = f"Bearer {upstream_key}"
    headers["Accept-Encoding"] = "identity"
    return headers
