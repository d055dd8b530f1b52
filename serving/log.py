"""The proxy's log: a JSON line for each request and each outcome."""

import errno
import os
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from effort_router.core.wire.bodies import encode


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = self._open()

    def _open(self) -> BinaryIO:
        file = open(self.path, "ab", 0, opener=partial(os.open, mode=0o600))  # noqa: SIM115
        if self.path.is_file() and _ends_mid_line(self.path):  # after a crash, or the next line would be lost too
            file.write(b"\n")
        return file

    def reopen(self) -> None:
        """Begins a new file if the old one has been moved away. If that fails, lines still go to the old one."""
        old, self._file = self._file, self._open()
        old.close()

    def close(self) -> None:
        self._file.close()

    def write(self, line: dict[str, Any]) -> None:
        """All of the line or none of it. Its `time` is in seconds since 1970, and by default now."""
        moment = datetime.fromtimestamp(line.get("time") or time.time(), UTC)
        content = encode(line | {"time": moment.isoformat(timespec="milliseconds")}) + b"\n"
        if (written := self._file.write(content)) < len(content):
            self._file.truncate(self._file.tell() - written)  # half a line would spoil the next one too
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _ends_mid_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read(1) not in (b"", b"\n")
