"""What the stages hand each other, as lines of JSONL."""

from dataclasses import dataclass, field
from typing import Any, Literal

from effort_router.core.ledger import Counts, Ledger
from effort_router.core.messages import Body, Message, Tool, action_positions

Split = Literal["train", "validation", "test"]
Ending = Literal["finished", "step_limit", "truncated", "too_long", "malformed", "crashed"]


@dataclass(frozen=True)
class Task:
    id: str
    prompt: str
    group: str | None = None


@dataclass(frozen=True)
class Sent:
    """How one step's request differed from the rest of its trajectory. None is no difference."""

    history: list[int | Message] | None = None  # a number stands for that message of the trajectory
    tools: list[Tool] | None = None
    params: Body | None = None


@dataclass(frozen=True)
class Trajectory:
    """A conversation, with each message once. A client may have sent less than all of it, or another branch."""

    task_id: str
    success: bool | None
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    params: Body = field(default_factory=dict)  # that replay must send too, such as `tool_choice`
    sent: dict[int, Sent] = field(default_factory=dict)  # by the message that the step wrote
    context: list[int] = field(default_factory=list)  # assistant turns that are no steps, such as few-shot answers
    steered: bool = False  # our own router chose some of its levels
    ending: str | None = None  # why it ended, in the log's words

    @property
    def steps(self) -> list[int]:
        """The messages that the agent's steps wrote."""
        context = set(self.context)
        return [at for at in action_positions(self.messages) if at not in context]

    def history(self, at: int) -> list[Message]:
        """The messages that were sent for the step that wrote message `at`."""
        history = self.sent.get(at, Sent()).history
        if history is None:
            return self.messages[:at]
        return [self.messages[each] if isinstance(each, int) else each for each in history]

    def tools_at(self, at: int) -> list[Tool]:
        tools = self.sent.get(at, Sent()).tools
        return self.tools if tools is None else tools

    def params_at(self, at: int) -> Body:
        params = self.sent.get(at, Sent()).params
        return self.params if params is None else params

    def record(self) -> dict[str, Any]:
        """For a file or a digest: without the optional fields that are empty."""
        always = ("task_id", "success", "messages", "tools")
        return {name: value for name, value in vars(self).items() if value or name in always}


@dataclass(frozen=True)
class Draft:
    """A reply that a router may keep, or have made again at a higher level."""

    level: str
    message: Message
    output_tokens: float | None = None


@dataclass(frozen=True, kw_only=True)
class JudgedDraft(Draft):
    right: bool


@dataclass(frozen=True)
class DraftTally:
    """An episode's drafts, or their means over episodes."""

    kept: float = 0
    wasted: float = 0  # rejected or failed
    wasted_usd: float = 0
    seconds: float | None = 0  # added by the wasted drafts, and by reading them all


@dataclass(frozen=True)
class Episode:
    """How one attempt at a task went. `success` is a fraction where recorded runs repeat.

    A crashed episode says nothing about the task, and is left out of every figure.
    """

    task_id: str
    router: str
    success: float
    ending: Ending
    levels: list[str]
    ledger: Ledger
    step_usd: list[float] = field(default_factory=list)  # the backbone's
    error: str | None = None  # why it crashed
    drafts: DraftTally | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """One level's samples at one step. Tokens and cost are means, and the cost leaves switching out."""

    samples: int
    matches: int
    truncated: int
    output_tokens: float | None
    usd: float
    input_tokens: float | None = None
    cached_tokens: float | None = None
    failed: int = 0
    unreadable: int = 0
    estimate: float | None = None  # of the match rate, where samples were not drawn or none got a verdict

    @property
    def judged(self) -> int:
        return self.samples - self.truncated - self.failed - self.unreadable

    @property
    def match_rate(self) -> float:
        return self.matches / self.judged if self.estimate is None else self.estimate

    @property
    def counts(self) -> Counts:
        """A mean call. The episode loop takes off the cached tokens that a switch of level would lose."""
        return Counts(self.input_tokens, self.cached_tokens, self.output_tokens)


@dataclass(frozen=True)
class Step:
    """The decision before message `at` of a task's trajectory. `label` is None where the rule gives none."""

    task_id: str
    at: int
    evidence: dict[str, Evidence]
    label: str | None
    draft: JudgedDraft | None = None  # the first sample at the cheapest level


@dataclass(frozen=True)
class Rationale:
    task_id: str
    at: int
    level: str
    text: str
    source: Literal["teacher", "evidence"]


@dataclass(frozen=True)
class Objective:
    """The exchange rates measured on training tasks."""

    cost_weight: float  # λ: success that a dollar is worth
    step_weight: float  # κ: success lost per missed step
    step_usd: list[float]  # each level's mean cost of a step
    mean_steps: float
    best_level: str

    def utilities(self, step: Step) -> list[float]:
        return [self.step_weight * each.match_rate - self.cost_weight * each.usd for each in step.evidence.values()]


@dataclass(frozen=True)
class Bought:
    """Which of a user's questions or conversations the budget covered."""

    stamp: str
    spent_before: float
    short_at: float | None = None  # the budget, if it did not cover them all
    tasks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
