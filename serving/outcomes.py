"""An agent's word on how one of its conversations ended."""

from typing import Annotated

from pydantic import BaseModel, StringConstraints

from effort_router.core.errors import UserError
from effort_router.core.files import parse
from effort_router.core.identity import is_proxys_name, logged_name
from effort_router.core.wire.bodies import decode
from effort_router.serving.accounts import Accounts


class Outcome(BaseModel, coerce_numbers_to_str=True):
    conversation: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8190)]
    success: bool


def outcome_in(content: bytes) -> Outcome:
    if (body := decode(content)) is None:
        raise UserError('an outcome is a JSON object such as {"conversation": "ticket-17", "success": true}')
    return parse(Outcome, body, "the outcome")


def record(outcome: Outcome, accounts: Accounts) -> bool:
    """False if it could not be logged.

    The caller may know the conversation by its own id or by the proxy's name for it. An id that could be either is
    logged both ways, unless this replica has just served one of the two.
    """
    names = [logged_name(outcome.conversation)]
    if is_proxys_name(outcome.conversation):
        names.append(outcome.conversation)
    served = [name for name in names if name in accounts.recent]
    lines = [{"time": None, "conversation": name, "success": outcome.success} for name in served or names]
    if not all(map(accounts.write, lines)):
        return False
    accounts.outcomes["success" if outcome.success else "failure"] += 1
    return True
