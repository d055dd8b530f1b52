"""A user's table of how conversations ended, under their own ids or the proxy's."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.identity import logged_name
from effort_router.envs.data.recorded import Flag
from effort_router.envs.data.tables import Table

SYNONYMS = {"conversation_id", "x_effort_conversation"}  # of the column `conversation`


class _Outcome(BaseModel, coerce_numbers_to_str=True):
    conversation: Annotated[str, BeforeValidator(lambda x: x.strip() if isinstance(x, str) else x)]
    success: Flag | None = None  # not known yet


class _Outcomes(Table):
    """No setting names its columns, so a usual other name is taken, and an error asks for no setting."""

    def _key(self, name: str) -> str:
        key = super()._key(name)
        return "conversation" if key in SYNONYMS else key

    def _lacks(self, problem: str, header: Iterable[str], roles: Sequence[str]) -> UserError:
        found = ", ".join(header) or "none"
        return UserError(f"{problem}. Outcomes need the columns conversation and success; there are: {found:.300}")


def read_outcomes(path: Path) -> dict[str, bool]:
    """By each name that the proxy's log could have for the conversation. A later row replaces an earlier one."""
    outcomes = {}
    for place, row in _Outcomes(path, ["conversation", "success"], {}):
        outcome = parse(_Outcome, row, f"{path}, {place}")
        if outcome.success is not None:
            outcomes[outcome.conversation] = outcomes[logged_name(outcome.conversation)] = outcome.success
    return outcomes
