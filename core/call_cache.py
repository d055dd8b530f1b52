"""Every call to a model server, kept so that none is paid for twice, and counted against the budget."""

import asyncio
import hashlib
import json
import sqlite3
from pathlib import Path

from effort_router.core.client import Reply, Request, Transport, parse_reply, request_body
from effort_router.core.config.models import Endpoint
from effort_router.core.errors import UserError


class CallCache:
    def __init__(self, path: Path, budget_usd: float | None) -> None:
        self._budget = budget_usd
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        self._db.executescript(
            """
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS calls (key BLOB PRIMARY KEY, response TEXT NOT NULL, usd REAL NOT NULL);
            CREATE TABLE IF NOT EXISTS spent (usd REAL NOT NULL);
            INSERT INTO spent SELECT 0 WHERE NOT EXISTS (SELECT * FROM spent);
            CREATE TRIGGER IF NOT EXISTS spend AFTER INSERT ON calls BEGIN UPDATE spent SET usd = usd + NEW.usd; END;
            """
        )

    @property
    def spent_usd(self) -> float:
        return float(self._db.execute("SELECT usd FROM spent").fetchone()[0])

    def get(self, key: bytes) -> str | None:
        row = self._db.execute("SELECT response FROM calls WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, response: str, usd: float) -> None:
        self._db.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?)", (key, response, usd))

    def check_budget(self) -> None:
        if self._budget is not None and self.spent_usd >= self._budget:
            raise UserError(
                f"spent ${self.spent_usd:.4g}, which reaches budget_usd={self._budget:g}. "
                "Finished calls are saved; raise the budget to go on."
            )

    def close(self) -> None:
        self._db.close()


class CachedClient:
    """A model client that asks the server only for what the cache lacks."""

    def __init__(self, endpoint: Endpoint, transport: Transport, cache: CallCache) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._cache = cache
        self._in_flight: dict[bytes, asyncio.Future[Reply]] = {}

    async def complete(self, request: Request) -> Reply:
        body = request_body(self._endpoint, request)
        key = hashlib.sha256(json.dumps([self._endpoint.base_url, body], sort_keys=True).encode()).digest()
        if (saved := self._cache.get(key)) is not None:
            return parse_reply(json.loads(saved))

        async def fetch() -> Reply:
            try:
                self._cache.check_budget()
                response = await self._transport(body)
                reply = parse_reply(response)
                self._cache.put(
                    key, json.dumps(response), self._endpoint.price_of(request.level).bill(reply.counts).usd
                )
                return reply
            finally:
                del self._in_flight[key]

        if key not in self._in_flight:
            self._in_flight[key] = asyncio.ensure_future(fetch())
        return await self._in_flight[key]
