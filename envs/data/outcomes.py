"""A user's table of how conversations ended, under their own ids or the proxy's."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from effort_router.core.files import parse
from effort_router.core.identity import logged_name
from effort_router.envs.data.recorded import Flag
from effort_router.envs.data.tables import Table

SYNONYMS = {"conversation": "conversation_id|x_effort_conversation"}


class _Outcome(BaseModel, coerce_numbers_to_str=True):
    conversation: Annotated[str, BeforeValidator(lambda x: x.strip() if isinstance(x, str) else x)]
    success: Flag | None = None  # not known yet


def read_outcomes(path: Path) -> dict[str, bool]:
    """By each name that the proxy's log could have for the conversation. A later row replaces an earlier one."""
    outcomes = {}
    for place, row in Table(path, ["conversation", "success"], {}, SYNONYMS):
        outcome = parse(_Outcome, row, f"{path}, {place}")
        if outcome.success is not None:
            outcomes[outcome.conversation] = outcomes[logged_name(outcome.conversation)] = outcome.success
    return outcomes
