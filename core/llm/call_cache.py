"""`calls.sqlite`: every reply that was paid for, what has been spent, and what calls in flight could still cost."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from effort_router.core.errors import MAKE_ROOM, UserError
from effort_router.core.ledger import dollars
from effort_router.core.messages import Body

CALLS = "calls.sqlite"
# A file from an earlier release gains the tables that it lacks.
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (key BLOB PRIMARY KEY, response TEXT NOT NULL, usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS spent (usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS doubtful (usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS held (id INTEGER PRIMARY KEY, usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS output_limits (tokens INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS unbounded (model TEXT PRIMARY KEY, longest_reply INTEGER NOT NULL);
INSERT INTO spent SELECT 0 WHERE NOT EXISTS (SELECT * FROM spent);
INSERT INTO doubtful SELECT 0 WHERE NOT EXISTS (SELECT * FROM doubtful);
CREATE TRIGGER IF NOT EXISTS spend AFTER INSERT ON calls BEGIN UPDATE spent SET usd = usd + NEW.usd; END;
COMMIT;
"""


@dataclass(frozen=True)
class Spending:
    billed_usd: float = 0
    doubtful_usd: float = 0  # the most that calls with no usable reply may have been billed besides

    @property
    def sentence(self) -> str:
        more = f", and calls that failed may have been billed up to ${dollars(self.doubtful_usd)} more"
        return f"Model calls cost ${dollars(self.billed_usd)}{more if self.doubtful_usd else ''}."


class CallCache:
    """The processes of one launch share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
            self._db.executescript(SCHEMA)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            full = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            advice = f"The disk may be full. {MAKE_ROOM}" if full else "Check that it can be read and written."
            raise UserError(f"cannot use {self._path}: {error}. {advice}") from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise damaged(self._path, str(error)) from None

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @property
    def spending(self) -> Spending:
        return Spending(*self._run("SELECT spent.usd, doubtful.usd FROM spent, doubtful")[0])

    @property
    def held_usd(self) -> float:
        return float(self._run("SELECT total(usd) FROM held")[0][0])

    def get(self, key: bytes) -> tuple[Body, float] | None:
        """A reply, and what it cost."""
        rows = self._run("SELECT response, usd FROM calls WHERE key = ?", key)
        with self._explained():
            return (json.loads(rows[0][0]), rows[0][1]) if rows else None

    def hold(self, usd: float) -> int:
        with self._explained():
            return self._db.execute("INSERT INTO held (usd) VALUES (?)", (usd,)).lastrowid or 0

    def settle(self, hold: int, cost: Spending, keep: tuple[bytes, Body] | None) -> None:
        """Swaps a hold for what the call cost, and keeps its reply under its key, all or nothing."""
        with self.transaction():
            self._run("DELETE FROM held WHERE id = ?", hold)
            if keep and not self.get(keep[0]):  # the trigger adds it to what is spent
                self._run("INSERT INTO calls VALUES (?, ?, ?)", keep[0], json.dumps(keep[1]), cost.billed_usd)
            else:
                self._run("UPDATE spent SET usd = usd + ?", cost.billed_usd)
            if cost.doubtful_usd:
                self._run("UPDATE doubtful SET usd = usd + ?", cost.doubtful_usd)

    def doubt_all_held(self) -> None:
        """For the calls that were in flight when a run was killed."""
        with self.transaction():
            self._run("UPDATE doubtful SET usd = usd + (SELECT total(usd) FROM held)")
            self._run("DELETE FROM held")

    def output_limits(self) -> set[int]:
        """The limits on output that saved calls were sent with."""
        return {tokens for (tokens,) in self._run("SELECT tokens FROM output_limits")}

    def add_output_limit(self, tokens: int) -> None:
        self._run("INSERT OR IGNORE INTO output_limits VALUES (?)", tokens)

    def unbounded_models(self) -> dict[str, int]:
        """The longest reply of each model whose reasoning a request's limit may not bound."""
        return dict(self._run("SELECT model, longest_reply FROM unbounded"))

    def set_unbounded(self, model: str, longest_reply: int) -> None:
        self._run("INSERT OR REPLACE INTO unbounded VALUES (?, ?)", model, longest_reply)

    def close(self) -> None:
        self._db.close()


def spending_in(run_dir: Path) -> Spending:
    """All that a run directory has spent."""
    if not (run_dir / CALLS).exists():
        return Spending()
    with closing(CallCache(run_dir / CALLS)) as cache:
        return cache.spending


def damaged(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path} is damaged ({reason}). Restore it from a backup or with sqlite3's .recover command, or move it away: "
        "finished stages then stay done, but other calls are paid for again and the budget counts from zero."
    )
