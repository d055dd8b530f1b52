"""The formats of logs, with a module for each. Only conversations, tools, outcomes and a few parameters are taken."""

from collections.abc import Iterable
from pathlib import Path

from effort_router.envs.data.logs.formats.agent_occam import AGENT_OCCAM
from effort_router.envs.data.logs.formats.atif import ATIF
from effort_router.envs.data.logs.formats.bare import BARE
from effort_router.envs.data.logs.formats.inspect_ai import INSPECT
from effort_router.envs.data.logs.formats.langfuse import LANGFUSE
from effort_router.envs.data.logs.formats.litellm import LITELLM
from effort_router.envs.data.logs.formats.mini_swe_agent import MINI_SWE_AGENT
from effort_router.envs.data.logs.formats.opentelemetry import OPENTELEMETRY
from effort_router.envs.data.logs.formats.proxy import PROXY
from effort_router.envs.data.logs.formats.requests import REQUESTS
from effort_router.envs.data.logs.formats.sharegpt import SHAREGPT
from effort_router.envs.data.logs.formats.swe_agent import SWE_AGENT
from effort_router.envs.data.logs.formats.tau import TAU, TAU2
from effort_router.envs.data.logs.logged import Found, Record

# A record is of the first format that knows it. Plain requests come last, since others have `messages` too.
FORMATS = (
    *(PROXY, OPENTELEMETRY, LANGFUSE, LITELLM),
    *(INSPECT, ATIF, MINI_SWE_AGENT, SWE_AGENT, TAU2, TAU, SHAREGPT, AGENT_OCCAM),
    *(BARE, REQUESTS),
)


class UnknownFormat(Exception):
    pass


def recognise(record: Record, path: Path = Path()) -> Iterable[Found]:
    """What a record of the file at `path` holds."""
    record = {key.strip().lower(): value for key, value in record.items()}
    for each in FORMATS:
        if each.recognises(record):
            return each.read(record, path)
    raise UnknownFormat
