"""A header and its rows, from which columns are read as text or as numbers."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from metbench.datasets.io.cells import NumberFormat, clean_text, format_cell
from metbench.datasets.io.headings import normalize_heading
from metbench.datasets.schema.errors import InputError

SEPARATOR = "\x1f"
"""Joins a row's cells. One string per row takes a tenth of the memory of one per cell."""
_PREVIEW_ROW_COUNT, _PREVIEW_CELL_COUNT, _CHUNK_CELL_COUNT = 200, 60_000, 200_000
_MAX_THREAD_COUNT = 4  # Splitting the cells holds the GIL, and only parsing them does not.


def split_row(row: str) -> list[str]:
    """Split a row at `SEPARATOR` into clean cells."""
    is_clean = row.isascii() and not any(character in row for character in " \t\n\r'=")
    return row.split(SEPARATOR) if is_clean else list(map(clean_text, row.split(SEPARATOR)))


def read_preview(get_row: Callable[[int], list[str]], row_count: int) -> list[list[str]]:
    """Read the first 200 rows; of a wide table, only as many as it takes to reach the values."""
    rows, cell_count = [], 0
    for index in range(min(row_count, _PREVIEW_ROW_COUNT)):
        rows.append(get_row(index))
        cell_count += len(rows[-1])
        is_dense = index > 2 and all(2 * cells.count("") < len(cells) for cells in rows[-4:])
        if cell_count > _PREVIEW_CELL_COUNT and (is_dense or index > 30):
            break
    return rows


@dataclass(frozen=True, eq=False)
class Table:
    """A rectangular table of unparsed cells.

    Parameters
    ----------
    source
        The file to name in errors.
    header
        The column headings.
    rows
        Each row's cells, joined by `SEPARATOR`.
    line_numbers
        Each row's line in the file.
    delimiter
        The file's delimiter; None if its numbers are typed.
    preamble
        The rows above the header, aligned with it.
    """

    source: str
    header: list[str]
    rows: Sequence[Any]
    line_numbers: Sequence[int]
    delimiter: str | None = None
    preamble: list[list[str]] = field(default_factory=list)

    @cached_property
    def headings(self) -> list[str]:
        """The normalized header."""
        return list(map(normalize_heading, self.header))

    @cached_property
    def preview(self) -> list[list[str]]:
        """The first rows."""
        return read_preview(self.get_row, len(self.rows))

    @cached_property
    def preview_columns(self) -> list[list[str]]:
        """Each column's first cells, from which to infer what it holds."""
        return list(map(list, zip(*self.preview, strict=True)))

    def find_column(self, *headings: str) -> int | None:
        """Return the index of the first of these normalized headings that the table has."""
        return next((self.headings.index(key) for key in headings if key in self.headings), None)

    def get_row(self, index: int) -> list[str]:
        """Return the cells of a row."""
        return split_row(self.rows[index])

    def get_column(self, index: int) -> list[str]:
        """Return the cells of a column."""
        if index <= (offset := len(self.header) - index):
            cells = [row.split(SEPARATOR, index + 1)[index] for row in self.rows]
        else:
            cells = [row.rsplit(SEPARATOR, offset)[1] for row in self.rows]
        cleaned = {cell: clean_text(cell) for cell in set(cells)}
        return [cleaned[cell] for cell in cells]

    def get_named_column(self, heading: str) -> list[str]:
        """Return the cells of the column with this normalized heading."""
        return self.get_column(self.headings.index(heading))

    def select_rows(self, indices: Iterable[int]) -> Self:
        """Return the table with these rows only."""
        indices = list(indices)
        lines = [self.line_numbers[index] for index in indices]
        return replace(self, rows=[self.rows[index] for index in indices], line_numbers=lines)

    def replace_cells(self, rows: Iterable[list[str]]) -> Table:
        """Return the table with other cells in each of its rows."""
        joined = list(map(SEPARATOR.join, rows))
        return Table(self.source, self.header, joined, self.line_numbers, self.delimiter)

    def read_numbers(self, columns: list[int], decimal_mark: str | None = None) -> np.ndarray:
        """Parse columns as numbers.

        Parameters
        ----------
        columns
            Column indices, in ascending order.
        decimal_mark
            The mark to assume if the numbers do not prove one.

        Returns
        -------
        Rows × columns, with NaN for missing-value markers.
        """
        number_format = self._infer_number_format(columns, decimal_mark)
        values = np.empty((len(self.rows), len(columns)))
        is_selected = np.isin(np.arange(len(self.header)), columns)
        step = max(1, _CHUNK_CELL_COUNT // len(self.header))
        mask = pa.array(np.tile(is_selected, step))

        def parse_chunk(start: int) -> None:
            rows = self.rows[start : start + step]
            cells = _split_cells(rows)
            try:
                parsed = number_format.parse_array(cells.filter(mask[: len(cells)]))
            except ValueError:
                raise self._locate_error(start, columns, number_format) from None
            values[start : start + step] = parsed.reshape(len(rows), len(columns))

        with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREAD_COUNT)) as executor:
            list(executor.map(parse_chunk, range(0, len(self.rows), step)))
        return values

    def create_number_error(self, row: int, column: int) -> InputError:
        """Create the error for a cell that should be a number."""
        return InputError(
            f"{self.source}, line {self.line_numbers[row]}, column {self.header[column]!r}: "
            f"{self.get_row(row)[column]!r} is not a number in this table's notation. Correct it, "
            "leave it empty if nothing was detected, or list the column under ignore_columns in "
            "study.yaml."
        )

    def _infer_number_format(self, columns: list[int], declared: str | None) -> NumberFormat:
        """Sample the first rows, and the first rows with a point or comma among their values."""
        row_count = max(2, _PREVIEW_CELL_COUNT // len(self.header))
        tails = ((row, row.split(SEPARATOR, columns[0])[-1]) for row in self.rows)
        marked = islice((row for row, tail in tails if "." in tail or "," in tail), row_count)
        rows = map(split_row, dict.fromkeys(chain(self.rows[:row_count], marked)))
        cells = (cells[column] for cells in rows for column in columns)
        return NumberFormat.infer(cells, self.delimiter, declared, self.source)

    def _locate_error(self, start: int, columns: list[int], numbers: NumberFormat) -> InputError:
        for row in range(start, len(self.rows)):
            cells = self.get_row(row)
            for column in columns:
                try:
                    numbers.parse_cell(cells[column])
                except ValueError:
                    return self.create_number_error(row, column)
        return InputError(f"{self.source} holds a number that cannot be parsed.")


@dataclass(frozen=True, eq=False)
class FrameTable(Table):
    """A table whose format stores typed columns. Its `rows` are row indices of `frame`."""

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_frame(cls, source: str, frame: pd.DataFrame) -> Self:
        """Wrap a DataFrame that has its labels in columns."""
        header = [clean_text(format_cell(name)) for name in frame.columns.tolist()]
        return cls(source, header, range(len(frame)), range(2, len(frame) + 2), frame=frame)

    def get_row(self, index: int) -> list[str]:
        """Return the cells of a row."""
        return _format_cells(self.frame.iloc[[self.rows[index]]].to_numpy(object)[0])

    def get_column(self, index: int) -> list[str]:
        """Return the cells of a column."""
        return _format_cells(self.frame.iloc[list(self.rows), index].tolist())

    def read_numbers(self, columns: list[int], decimal_mark: str | None = None) -> np.ndarray:
        """Return numeric columns as they are stored, and parse any others."""
        frame = self.frame.iloc[:, columns]
        if all(dtype.kind in "iuf" for dtype in set(frame.dtypes)):
            values = frame.to_numpy(float, na_value=np.nan)
            return values if len(self.rows) == len(values) else values[list(self.rows)]
        rows = map(self.get_row, range(len(self.rows)))
        return self.replace_cells(rows).read_numbers(columns, decimal_mark)


def _split_cells(rows: Iterable[str]) -> pa.Array:
    """Split rows into one array of cells. Arrow's `split_pattern` takes half as long again."""
    data = SEPARATOR.join(["", *rows, ""]).encode()
    offsets = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(SEPARATOR))
    offsets -= np.arange(len(offsets))
    buffers = map(pa.py_buffer, (offsets, data.translate(None, SEPARATOR.encode())))
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)


def _format_cells(values: Iterable[object]) -> list[str]:
    return [clean_text(format_cell(value)).replace(SEPARATOR, " ") for value in values]
