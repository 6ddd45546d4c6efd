"""Values, columns and tables as text, identical in every output format."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from metbench.reports.document import Grid, Table

MISSING = "–"
MAX_PRINTED_ROWS = 25

_PROBABILITY_HEADER = re.compile(r"(?:^|[ _])(?:p|q|fdr)(?:$|[ _-])", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

type Row = tuple[str, ...]


class NumericText(str):
    """Formatted numbers, such as an interval, that are right-aligned like numbers."""


@dataclass(frozen=True)
class TextTable:
    """A table's headers, whether each column is numeric, and its formatted rows."""

    headers: list[str]
    numeric: list[bool]
    rows: list[Row]


def format_frame(frame: pd.DataFrame) -> TextTable:
    """Format every cell of ``frame``, choosing the number format per column."""
    columns = [_format_column(column) for _, column in frame.items()]
    return TextTable(
        headers=[to_single_line(name) for name in frame.columns],
        numeric=[is_numeric for _, is_numeric in columns],
        rows=list(zip(*(texts for texts, _ in columns), strict=True)),
    )


def format_row_groups(table: Table) -> tuple[TextTable, list[tuple[str, list[Row]]]]:
    """Format the printed rows of ``table``.

    Returns
    -------
    The table without its ``grouped_by`` column, and each run of rows with its heading.
    """
    frame = get_printed_rows(table)
    if table.grouped_by is None or table.searchable:
        body = format_frame(frame)
        return body, [("", body.rows)]
    body = format_frame(frame.drop(columns=table.grouped_by))
    headings, _ = _format_column(frame[table.grouped_by])
    runs = groupby(zip(headings, body.rows, strict=True), key=lambda pair: pair[0])
    return body, [(heading, [row for _, row in run]) for heading, run in runs]


def count_column_groups(grid: Grid, columns: Iterable[int]) -> list[tuple[str, int]]:
    """Return the name and size of each run of ``columns`` that belong to one group of ``grid``."""
    runs = groupby(grid.columns[index][0] for index in columns)
    return [(group, len(list(run))) for group, run in runs]


def wrap_columns(grid: Grid, widths: Sequence[float], max_width: float) -> list[list[int]]:
    """Split the columns of ``grid`` into parts that fit on a page.

    Parameters
    ----------
    grid
        The table. A group of its columns is split only if it does not fit on its own.
    widths, max_width
        The width of each column, and the width available to them, in one unit.

    Returns
    -------
    The column indices of each part.
    """
    parts: list[list[int]] = []
    for _, run in groupby(range(len(widths)), key=lambda index: grid.columns[index][0]):
        group = list(run)
        fits = sum(widths[index] for index in group) <= max_width
        for columns in [group] if fits else [[index] for index in group]:
            if parts and sum(widths[index] for index in parts[-1] + columns) <= max_width:
                parts[-1] += columns
            else:
                parts.append(columns)
    if len(parts) > 1 and parts[-1] == [len(widths) - 1] and len(parts[-2]) > 1:
        # Avoid a last part of one column: move the preceding group there if that fits.
        size = count_column_groups(grid, parts[-2])[-1][1]
        moved = parts[-2][-size:] + parts[-1]
        if size < len(parts[-2]) and sum(widths[index] for index in moved) <= max_width:
            parts[-2:] = parts[-2][:-size], moved
    return parts


def split_label(label: str) -> list[str]:
    """Split ``label`` at possible line breaks: after ``_``, ``,``, ``=``, a space; before ``(``."""
    return [part for part in re.split(r"(?<=[_,= ])|(?=\()", to_single_line(label)) if part]


def get_printed_rows(table: Table) -> pd.DataFrame:
    """Return the rows of ``table`` that Markdown and LaTeX show."""
    return table.frame.head(MAX_PRINTED_ROWS) if table.searchable else table.frame


def format_caption(table: Table) -> str:
    """Return the caption of ``table``, with a sentence added if its rows are truncated."""
    printed, total = len(get_printed_rows(table)), len(table.frame)
    if printed == total:
        return table.caption
    truncation = f"The first {printed} of {total:,} rows; report.html has them all."
    return f"{table.caption} {truncation}".strip()


def combine_columns(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Join ``columns`` under their headers, on the index of the first, and drop the empty ones."""
    populated = {
        header: column
        for header, column in columns.items()
        if any(value != "" for value in column.dropna().unique())
    }
    return pd.DataFrame(populated, index=next(iter(columns.values())).index)


def get_flag(rows: pd.DataFrame, column: str) -> pd.Series:
    """Return a boolean ``column`` of ``rows``, with missing values as False."""
    return rows[column].isin([True])


def to_single_line(text: object) -> str:
    """Replace the line breaks and control characters of ``text`` with spaces."""
    return _CONTROL_CHARACTER.sub(" ", str(text))


def format_number(value: float) -> str:
    """Format ``value`` with three decimals below 1, and three significant digits above."""
    size = abs(value)
    if size >= 1e7:
        return f"{value:.2e}"
    return f"{value:z.{3 if size < 1 else 2 if size < 10 else 1 if size < 100 else 0}f}"


def format_p_value(value: float) -> str:
    """Format ``value`` with three decimals, or in scientific notation below 0.001."""
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:z.3f}" if abs(value) <= 1 else format_number(value)


def format_count(count: float, noun: str) -> str:
    """Format ``count`` with ``noun`` in the singular or plural: ``1,200 genes``."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_list(names: Iterable[str], max_count: int = 4) -> str:
    """Join the distinct ``names`` as ``a, b and c``; above ``max_count``, ``a, b and 5 more``."""
    *first, last = names = list(dict.fromkeys(names))
    if len(names) > max_count:
        first, last = names[: max_count - 1], f"{len(names) - max_count + 1} more"
    return f"{', '.join(first)} and {last}" if first else last


def format_intervals(rows: pd.DataFrame) -> pd.Series:
    """Format the columns ``low`` and ``high`` of ``rows`` as ``0.100 to 0.200``."""
    texts = (
        f"{format_number(low)} to {format_number(high)}" if pd.notna(low + high) else None
        for low, high in zip(rows["low"], rows["high"], strict=True)
    )
    return _to_numeric_column(texts, rows.index)


def format_fractions(counts: pd.Series, totals: pd.Series, separator: str = " of ") -> pd.Series:
    """Format each of ``counts`` with its value in ``totals``: ``3 of 8``."""
    texts = (
        f"{count:.0f}{separator}{total:.0f}" if pd.notna(count) and total > 0 else None
        for count, total in zip(counts, totals, strict=True)
    )
    return _to_numeric_column(texts, counts.index)


def format_durations(seconds: pd.Series) -> pd.Series:
    """Format each of ``seconds`` in seconds, minutes or hours."""
    texts = (_format_duration(value) if pd.notna(value) else None for value in seconds)
    return _to_numeric_column(texts, seconds.index)


def _format_duration(seconds: float) -> str:
    if seconds < 0.1:
        return "<0.1 s"
    if seconds < 100:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _to_numeric_column(texts: Iterable[str | None], index: pd.Index) -> pd.Series:
    return pd.Series([text and NumericText(text) for text in texts], index, dtype=object)


def _format_column(column: pd.Series) -> tuple[list[str], bool]:
    """Return the formatted values, and whether they are right-aligned."""
    if column.dtype == object and not any(isinstance(value, NumericText) for value in column):
        column = column.infer_objects()
    if column.dtype.kind == "f":
        return _format_floats(column.to_numpy(float, na_value=np.nan), str(column.name)), True
    values = column.to_numpy(object, na_value=None).tolist()
    known = [value for value in values if value is not None]
    is_numeric = bool(known) and all(
        isinstance(value, NumericText | int | float | np.number) and not isinstance(value, bool)
        for value in known
    )
    return [_format_value(value) for value in values], is_numeric


def _format_floats(values: np.ndarray, header: str) -> list[str]:
    finite = values[np.isfinite(values)]
    if _PROBABILITY_HEADER.search(header) or (np.abs(finite) < 0.001).all():
        format_float = format_p_value
    elif (finite == finite.round()).all() and 1 <= np.abs(finite).max() < 1e7:
        format_float = _format_integer
    else:
        format_float = format_number
    return [MISSING if value != value else format_float(value) for value in values.tolist()]


def _format_integer(value: float) -> str:
    return f"{value:z.0f}"


def _format_value(value: object) -> str:
    if value is None:
        return MISSING
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return format_number(value) if isinstance(value, float) else to_single_line(value)
