"""`calls.sqlite`: every reply that was paid for, what has been spent, and what calls in flight could still cost."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from effort_router.core.errors import UserError

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (key BLOB PRIMARY KEY, response TEXT NOT NULL, usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS spent (usd REAL NOT NULL);
CREATE TABLE IF NOT EXISTS held (id INTEGER PRIMARY KEY, usd REAL NOT NULL);
INSERT INTO spent SELECT 0 WHERE NOT EXISTS (SELECT * FROM spent);
CREATE TRIGGER IF NOT EXISTS spend AFTER INSERT ON calls BEGIN UPDATE spent SET usd = usd + NEW.usd; END;
COMMIT;
"""


class CallCache:
    """The processes of one launch share it."""

    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
            self._db.executescript(SCHEMA)
        except sqlite3.DatabaseError as error:
            raise UserError(f"cannot open the call cache {path}: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @property
    def spent_usd(self) -> float:
        return float(self._db.execute("SELECT usd FROM spent").fetchone()[0])

    @property
    def held_usd(self) -> float:
        return float(self._db.execute("SELECT total(usd) FROM held").fetchone()[0])

    def get(self, key: bytes) -> tuple[str, float] | None:
        """A reply, and what it cost."""
        return self._db.execute("SELECT response, usd FROM calls WHERE key = ?", (key,)).fetchone()

    def hold(self, usd: float) -> int | None:
        return self._db.execute("INSERT INTO held (usd) VALUES (?)", (usd,)).lastrowid

    def settle(self, hold: int | None, usd: float, keep: tuple[bytes, str] | None) -> None:
        """Swaps a hold for what the call cost, and keeps its reply under its key, all or nothing."""
        with self.transaction():
            self._db.execute("DELETE FROM held WHERE id = ?", (hold,))
            if not (keep and self._db.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?)", (*keep, usd)).rowcount):
                self._db.execute("UPDATE spent SET usd = usd + ?", (usd,))

    def release_all(self) -> None:
        """Forgets the calls that were in flight when an earlier run was killed."""
        self._db.execute("DELETE FROM held")

    def close(self) -> None:
        self._db.close()
