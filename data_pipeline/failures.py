"""Calls that were lost to a server or a judge. A few are left out and reported; many stop the run."""

from effort_router.core.errors import UserError
from effort_router.core.progress import note

ENOUGH_TO_TELL = 100


class Failures:
    def __init__(self, what: str, most: float) -> None:
        self._what = what
        self._most = most
        self._tried = self._lost = 0
        self._reason = ""

    def count(self, reason: str | None) -> None:
        """One try, and why it was lost if it was."""
        self._tried += 1
        if reason is not None:
            self._lost += 1
            self._reason = reason
            if self._lost >= ENOUGH_TO_TELL:
                self.check()

    def check(self) -> None:
        if self._lost > self._most * self._tried:
            raise UserError(f"{self._summary} That is more than most_lost={self._most:g}. Finished calls are saved.")

    def report(self, consequence: str = "They count as neither right nor wrong.") -> None:
        self.check()
        if self._lost:
            note(f"{self._summary} {consequence}")

    @property
    def _summary(self) -> str:
        return f"{self._lost:,} of {self._tried:,} {self._what} were lost, the last because {self._reason}."
