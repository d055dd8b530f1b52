"""What the loaders share: optional packages, and the digest of a large file."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from effort_router.core.errors import UserError


@contextmanager
def installed(how: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed; {how}") from None


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
