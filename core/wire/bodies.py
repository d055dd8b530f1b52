"""JSON bodies, read and written so that nothing in them changes.

pydantic's JSON takes half the time of the standard library's, but refuses half of a surrogate pair, which is what
clipping a string in JavaScript leaves.
"""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from effort_router.core.messages import Body


def decode(content: bytes) -> Body | None:
    """The JSON object in `content`, if that is what it holds."""
    try:
        body = from_json(content, cache_strings="keys")
    except ValueError:
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            return None
    return body if isinstance(body, dict) else None


def encode(value: Any) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:
        return json.dumps(value, separators=(",", ":")).encode()
