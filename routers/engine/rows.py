"""An episode as token sequences, so that one pass covers all its decisions.

A row's trunk is the view. Rationales, drafts and the rest of an observation hang off it as branches: each sees the
trunk up to its own decision, and nothing sees a branch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from effort_router.routers.learned.encoder import Ids


@dataclass(frozen=True)
class Branch:
    cue: Ids
    text: Ids  # what the router writes, or is taught to
    close: Ids = ()  # put after a text that ran out of room
    decides: bool = False  # the level is read at the branch's end, not before it
    is_draft: bool = False

    @property
    def ids(self) -> Ids:
        return self.cue + self.text + self.close

    @staticmethod
    def reading_on(more: Ids) -> "Branch":
        return Branch(more, (), decides=True)

    @staticmethod
    def judging(draft: Ids) -> "Branch":
        return Branch(draft, (), decides=True, is_draft=True)


@dataclass(frozen=True)
class Mark:
    """A decision, taken after `at` tokens of the trunk."""

    at: int
    branch: Branch | None = None

    @property
    def repeats(self) -> bool:
        """Whether this is the decision before it over again, after `more` or after a draft."""
        return bool(self.branch and not self.branch.text)

    @property
    def judges(self) -> bool:
        return bool(self.branch and self.branch.is_draft)

    @property
    def reads_on(self) -> bool:
        return self.repeats and not self.judges


@dataclass(frozen=True)
class Row:
    trunk: Ids
    marks: tuple[Mark, ...]

    @property
    def tokens(self) -> int:
        return len(self.trunk) + sum(len(mark.branch.ids) for mark in self.marks if mark.branch)

    def seen_at(self, mark: Mark) -> Ids:
        """The tokens that a decision is read after."""
        return self.trunk[: mark.at] + (mark.branch.ids if mark.branch and mark.branch.decides else ())

    def without_afterthoughts(self) -> "Row":
        """The same decisions, without the branches that come after them."""
        return Row(self.trunk, tuple(x if x.branch and x.branch.decides else Mark(x.at) for x in self.marks))


def rows_of(decisions: Iterable[tuple[Ids, Branch | None]]) -> list[Row]:
    """One episode's decisions, in order. A new row starts only where a view does not extend the last."""
    rows: list[Row] = []
    for ids, branch in decisions:
        extends = rows and ids[: len(rows[-1].trunk)] == rows[-1].trunk
        earlier = rows.pop().marks if extends else ()
        rows.append(Row(ids, (*earlier, Mark(len(ids), branch))))
    return rows


def batches_within(rows: Sequence[Row], tokens: int) -> list[range]:
    """Consecutive runs of rows that fit in `tokens`. A longer row gets a batch to itself."""
    starts, used = [0], 0
    for index, row in enumerate(rows):
        if used and used + row.tokens > tokens:
            starts.append(index)
            used = 0
        used += row.tokens
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)]
