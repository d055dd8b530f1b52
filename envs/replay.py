"""Step replay: a reference trajectory played against the phase 2 table, with no model call."""

from dataclasses import replace
from statistics import fmean

from effort_router.core.episode import Environment, Outcome
from effort_router.core.errors import Crash
from effort_router.core.ledger import Counts
from effort_router.core.llm.client import Request
from effort_router.core.messages import Message, Tool
from effort_router.core.records import JudgedDraft, Step, Trajectory
from effort_router.core.wire.api import Reply


def played_back(draft: JudgedDraft | None, counts: Counts) -> tuple[Reply, float]:
    """A saved sample as a reply, with its own verdict. `counts` are those of a mean call at its level."""
    if draft is None:
        raise Crash("no sample of this step can stand for a draft")
    return Reply(draft.message, replace(counts, output=draft.output_tokens)), float(draft.right)


class StepReplay(Environment):
    """Environment and backbone. Whatever the level, the conversation goes on as the reference did.

    Success is agreement: the mean match rate of the levels chosen.
    """

    def __init__(self, trajectory: Trajectory, steps: list[Step]) -> None:
        self._trajectory = trajectory
        self._steps = steps
        self._rates: list[float] = []
        self._latest_rate = 0.0

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return self._trajectory.history(self._steps[0].at), self._trajectory.tools

    async def complete(self, request: Request) -> Reply:
        assert request.level
        step = self._steps[len(self._rates)]
        evidence = step.evidence[request.level.name]
        if request.is_draft:
            reply, self._latest_rate = played_back(step.draft, evidence.counts)
        else:
            reply, self._latest_rate = Reply(self._trajectory.messages[step.at], evidence.counts), evidence.match_rate
        return reply

    async def step(self, action: Message) -> Outcome:
        self._rates.append(self._latest_rate)
        done = len(self._rates)
        if done == len(self._steps):
            return Outcome([], success=fmean(self._rates))
        return Outcome([], history=self._trajectory.history(self._steps[done].at))
