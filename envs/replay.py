"""Step replay: a reference trajectory played against the phase 2 table, with no model call."""

from statistics import fmean

from effort_router.core.episode import Environment, Outcome
from effort_router.core.llm.client import Request
from effort_router.core.messages import Message, Tool
from effort_router.core.records import Step, Trajectory
from effort_router.core.wire.api import Reply


class StepReplay(Environment):
    """Environment and backbone. Whatever the level, the conversation goes on as the reference did.

    Success is agreement: the mean match rate of the levels chosen.
    """

    def __init__(self, trajectory: Trajectory, steps: list[Step]) -> None:
        self._trajectory = trajectory
        self._steps = steps
        self._rates: list[float] = []

    async def start(self) -> tuple[list[Message], list[Tool]]:
        return self._trajectory.history(self._steps[0].at), self._trajectory.tools

    async def complete(self, request: Request) -> Reply:
        assert request.level
        step = self._steps[len(self._rates)]
        evidence = step.evidence[request.level.name]
        self._rates.append(evidence.match_rate)
        return Reply(self._trajectory.messages[step.at], evidence.counts)

    async def step(self, action: Message) -> Outcome:
        done = len(self._rates)
        if done == len(self._steps):
            return Outcome([], success=fmean(self._rates))
        return Outcome([], history=self._trajectory.history(self._steps[done].at))
