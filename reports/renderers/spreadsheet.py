"""The one CSV writer for results."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
CELLS_PER_BLOCK = 250_000
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_csv(frame: pd.DataFrame, path: str | Path, index: bool = False) -> None:
    """Write a table as UTF-8 at full precision.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Parameters
    ----------
    frame
        The table.
    path
        The file; its directory is created if missing.
    index
        Whether to write the index as the first columns.
    """
    names = ["" if name is None else name for name in frame.index.names] * index
    step = max(CELLS_PER_BLOCK // max(frame.shape[1], 1), 1)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        header = ",".join(map(_format_cell, [*names, *frame.columns.tolist()]))
        # An empty line would be skipped by readers, so a lone empty cell is quoted.
        file.write((header or '""' * (len(names) + frame.shape[1])) + "\n")
        for start in range(0, len(frame), step):
            block = frame.iloc[start : start + step]
            levels = block.index.set_names([None] * block.index.nlevels)  # A name may be a number.
            labels = [_format_column(levels.get_level_values(i)) for i in range(len(names))]
            if parts := [*labels, *_format_columns(block)]:
                lines = pc.binary_join_element_wise(*parts, ",").to_pylist()
                file.write("".join([(line or '""') + "\n" for line in lines]))


def _format_columns(frame: pd.DataFrame) -> Iterator[pa.Array]:
    """Yield the text of each column. Adjacent columns of floats are yielded joined, as one."""
    is_float = [dtype.kind == "f" for dtype in frame.dtypes.tolist()]
    for are_floats, run in groupby(range(len(is_float)), is_float.__getitem__):
        columns = list(run)
        if not are_floats:
            yield from (_format_column(frame.iloc[:, column]) for column in columns)
            continue
        table = frame.iloc[:, columns[0] : columns[-1] + 1]
        cells = _format_floats(table.to_numpy(dtype=float, na_value=np.nan).ravel())
        offsets = np.arange(0, len(cells) + 1, len(columns), dtype=np.int32)
        yield pc.binary_join(pa.ListArray.from_arrays(offsets, cells), ",")


def _format_column(column: pd.Series | pd.Index) -> pa.Array:
    if column.dtype.kind == "f":
        return _format_floats(column.to_numpy(dtype=float, na_value=np.nan))
    # Factorizing would confuse 1 with True, and fail on a list.
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        cells = np.where(column.isna(), None, column.astype(object).to_numpy())
        return pa.array(map(_format_cell, cells), pa.string())
    codes, values = pd.factorize(column)
    texts = [*map(_format_cell, values.tolist()), ""]  # The code of a missing value is −1.
    return pa.array(texts, pa.string()).take(codes % len(texts))


def _format_floats(values: np.ndarray) -> pa.Array:
    # Arrow gives the shortest digits that read back exactly, several times faster than repr.
    return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")


def _format_cell(cell: object) -> str:
    text = "" if cell is None else str(cell)
    if isinstance(cell, str) and text.startswith(FORMULA_PREFIXES):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
