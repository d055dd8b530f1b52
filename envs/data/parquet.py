"""The rows of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from effort_router.core.errors import UserError
from effort_router.core.files import read_bytes, unpacked_name

BATCH_ROWS = 256


def parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its number, a batch at a time, since a corpus may not fit in memory."""
    import pyarrow
    import pyarrow.parquet

    source = path if unpacked_name(path) == path and path.is_file() else pyarrow.BufferReader(read_bytes(path))
    try:
        batches = pyarrow.parquet.ParquetFile(source).iter_batches(batch_size=BATCH_ROWS)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
    except (pyarrow.ArrowException, OSError, ValueError):
        raise UserError(f"cannot read {path} as Parquet; it is another kind of file, or cut short") from None
