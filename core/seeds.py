"""Seeds that are the same in every process."""

import hashlib


def seed_of(*parts: str | int) -> int:
    """A seed for these parts, in 31 bits, which every model server accepts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


def share_of(*parts: str | int) -> float:
    """A uniform draw from [0, 1) for these parts."""
    return seed_of(*parts) / 2**31
