"""Seeds and digests that are the same in every process."""

import hashlib
from pathlib import Path

from pydantic_core import to_json

from effort_router.core.errors import UserError


def seed_of(*parts: str | int) -> int:
    """A seed for these parts, in 31 bits, which every model server accepts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


def share_of(*parts: str | int) -> float:
    """A uniform draw from [0, 1) for these parts."""
    return seed_of(*parts) / 2**31


def digest_of(records: object) -> str:
    return hashlib.sha256(to_json(records)).hexdigest()


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
