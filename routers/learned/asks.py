"""What a user asks of `route`: a conversation, and perhaps a draft of its next step."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, NonNegativeFloat

from effort_router.core.errors import UserError
from effort_router.core.messages import Conversation, Message, checked


def _reply(message: Message) -> Message:
    message = checked({"role": "assistant"} | message)
    if message["role"] != "assistant":
        raise ValueError("a draft is the assistant's message")
    return message


class AskedDraft(BaseModel, extra="forbid", allow_inf_nan=False):
    level: str
    message: Annotated[Message, AfterValidator(_reply)]
    output_tokens: NonNegativeFloat | None = None


class Ask(Conversation):
    draft: AskedDraft | None = None

    def check_against(self, levels: list[str]) -> None:
        if self.draft and self.draft.level not in levels:
            raise UserError(f"a draft's level is {self.draft.level!r}, but the levels are {', '.join(levels)}")
