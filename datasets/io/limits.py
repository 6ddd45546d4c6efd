"""The size limits of a table, which readers check before they allocate."""

import psutil

from metbench.datasets.schema.errors import InputError

MAX_CELL_COUNT = 20_000 * 60_000
MAX_AXIS_LENGTH = 500_000
MAX_RECORD_COUNT = 10_000_000
BYTES_PER_CELL = 24
"""A table as read, sorted and normalized: three copies of 8 bytes."""


def check_size(source: object, rows: int, columns: int, max_rows: int = MAX_AXIS_LENGTH) -> None:
    """Refuse a table of `rows` × `columns` that exceeds the limits or the available memory."""
    if rows > max_rows or columns > MAX_AXIS_LENGTH or rows * columns > MAX_CELL_COUNT:
        raise InputError(
            f"{source} is too large: about {rows:,} rows × {columns:,} columns. The limits are "
            f"{max_rows:,} rows, {MAX_AXIS_LENGTH:,} columns and {MAX_CELL_COUNT:,} cells "
            "(20,000 samples × 60,000 genes). Keep fewer samples or features."
        )
    check_memory(source, rows * columns * BYTES_PER_CELL)


def check_memory(source: object, byte_count: float) -> None:
    """Refuse to read `source` if fewer than `byte_count` bytes of memory are available."""
    if byte_count > (available := psutil.virtual_memory().available):
        raise InputError(
            f"{source} is too large: it needs {byte_count / 1e9:.1f} GB of memory, and "
            f"{available / 1e9:.1f} GB are available. Keep fewer samples or features, or use a "
            "larger machine."
        )
