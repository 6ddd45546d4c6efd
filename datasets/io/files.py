"""Opening a file: each container format is read by its own library."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metbench.datasets.io.cells import format_cell
from metbench.datasets.io.headings import find_subject_heading, normalize_heading
from metbench.datasets.io.limits import MAX_RECORD_COUNT, check_memory, check_size
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.io.table import SEPARATOR, FrameTable, Table
from metbench.datasets.schema.errors import InputError, import_extra

_UNCOMPRESSED = (".csv", ".tsv", ".txt", ".tab", ".gct")
TEXT_SUFFIXES = (*_UNCOMPRESSED, *(f"{suffix}.gz" for suffix in _UNCOMPRESSED))
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xls", ".parquet", ".h5ad")

_UNSUPPORTED_SUFFIXES = (".xlsb", ".ods", ".numbers", ".zip", ".rds", ".rdata", ".h5", ".loom")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_CHUNK_BYTE_COUNT = 1 << 24
_QUOTED = re.compile(r'"[^"]*"')
# What the libraries raise for a corrupt file.
_READ_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, zlib.error)


def open_file(path: Path, sheet: str | None = None, preferred: Sequence[str] = ()) -> Sheet | Table:
    """Read a file's cells.

    Parameters
    ----------
    path
        The file. `book.xlsx#Name` selects a worksheet.
    sheet
        The worksheet to read, if the file is a workbook.
    preferred
        Worksheets to read if none is selected, in order of preference.

    Returns
    -------
    A `Sheet` for text and Excel, whose header is yet to be found; else a `Table`.
    """
    if selection := re.fullmatch(r"(.*\.xlsx?)#(.+)", str(path), re.IGNORECASE):
        path, sheet = Path(selection[1]), selection[2]
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: {suffix} files are not read. Save the table as .csv or .xlsx.")
    with _translate_errors(path):
        if suffix in (".parquet", ".h5ad"):
            frame = _read_parquet(path) if suffix == ".parquet" else _read_anndata(path)
            return FrameTable.from_frame(str(path), frame)
        with path.open("rb") as file:
            # Sequencing providers often name tab-separated text .xls.
            is_workbook = suffix == ".xlsx" or file.read(4) in _WORKBOOK_SIGNATURES
        result = _read_workbook(path, sheet, preferred) if is_workbook else _read_text(path)
    if not result.rows:
        raise InputError(f"{path} is empty. It needs a header and rows of values.")
    return result


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # A panic in calamine's Rust code is a BaseException of a class that cannot be imported.
        modules = ("python_calamine", "pyo3_runtime", "pyarrow", "zipfile", "anndata")
        if not (isinstance(error, _READ_ERRORS) or type(error).__module__.startswith(modules)):
            raise
        raise InputError(f"{path} cannot be read ({error}). Export it again.") from error


def _create_sheet(source: str, rows: Iterable[tuple[int, str]], **fields: Any) -> Sheet:
    filled = {line: row for line, row in rows if row and not row.isspace()}
    width = max((row.count(SEPARATOR) + 1 for row in filled.values()), default=0)
    check_size(source, len(filled), width, MAX_RECORD_COUNT)
    return Sheet(source, list(filled.values()), list(filled), **fields)


def _read_text(path: Path) -> Sheet:
    import chardet

    data = _read_bytes(path)
    result = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if result["encoding"] is None:
        raise InputError(f"{path} is not text. Give it the extension of its real format.")
    lines = io.TextIOWrapper(io.BytesIO(data), result["encoding"])
    first = list(islice(lines, 500))
    # mwTab has no quoting, and its descriptions contain unbalanced quotation marks.
    is_quoted = not "".join(first[:1]).startswith("#METABOLOMICS WORKBENCH")
    delimiter = _infer_delimiter(first) if is_quoted else "\t"
    rows = _split_lines(path, chain(first, lines), delimiter, is_quoted)
    return _create_sheet(str(path), rows, delimiter=delimiter)


def _read_bytes(path: Path) -> bytes:
    """Read and decompress a file, whose size is projected from the part read so far."""
    with path.open("rb") as file, io.BytesIO() as data:
        stream = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        while chunk := stream.read(_CHUNK_BYTE_COUNT):
            if not data.tell():
                line_count = max(1, chunk.count(b"\n") or chunk.count(b"\r"))
                width = max(map(chunk.count, (b",", b";", b"\t"))) // line_count
                line_length = len(chunk) / line_count
            data.write(chunk)
            size = data.tell() * path.stat().st_size / file.tell()
            check_size(path, round(size / line_length), width, MAX_RECORD_COUNT)
            check_memory(path, 2 * size - data.tell())  # The bytes, then the text.
        return data.getvalue()


def _infer_delimiter(lines: list[str]) -> str:
    """Choose the delimiter that occurs equally often in the most lines, or once fewer, as in R."""
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    row_count = max(8, 1_000_000 // max(map(len, lines), default=1))
    unquoted = [_QUOTED.sub("", line) for line in lines[: row_count + 30]]

    def count_consistent_lines(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in unquoted)
        mode = max(counts, key=lambda count: (count > 0, counts[count], count), default=0)
        return sum(counts[count] for count in (mode, mode - 1) if count > 0)

    # On ties, prefer tab or semicolon to comma, which is also a decimal mark and part of names.
    best = max("\t;,|", key=count_consistent_lines)
    is_r_table = all(line.startswith('"') for line in lines) and count_consistent_lines(" ")
    return best if count_consistent_lines(best) else " " if is_r_table else "\t"


def _split_lines(
    path: Path, lines: Iterator[str], delimiter: str, is_quoted: bool
) -> Iterator[tuple[int, str]]:
    """Yield each record's line number and cells. Only quoted text goes through the CSV parser."""
    line_number = 1
    for line in lines:
        line_count, label, rest = 1, "", line
        if line.startswith('"') and line.count('"') == 2 and f'"{delimiter}' in line[1:]:
            label, rest = line[1:].split('"')
        if is_quoted and '"' in rest and not line.startswith("# "):
            # GEO does not escape the quotation marks within its one-line attributes.
            strict = not line.startswith("!")
            record = chain([line], lines if strict else ())
            reader = csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=strict)
            try:
                row, line_count = SEPARATOR.join(next(reader)), reader.line_num
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {line_number}: {error}. Look for a stray quotation mark."
                ) from error
        else:
            row = label + rest.removesuffix("\n").replace(delimiter, SEPARATOR)
        yield line_number, row
        line_number += line_count
        if line_number > MAX_RECORD_COUNT:
            check_size(path, line_number, 1, MAX_RECORD_COUNT)


def _read_workbook(path: Path, selected: str | None, preferred: Sequence[str]) -> Sheet:
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # A cell takes under 100 bytes of XML, so this is a lower bound.
            cell_count = sum(member.file_size for member in archive.infolist()) // 100
        check_size(path, cell_count // 16_384, 16_384)
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))

    @cache
    def read_sheet(name: str) -> Sheet:
        with _translate_errors(path):
            worksheet = book.get_sheet_by_name(name, load_merged_cells=True)
            check_size(path, worksheet.total_height, worksheet.total_width, MAX_RECORD_COUNT)
            cells = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        _fill_merged_cells(cells, worksheet.merged_cell_ranges)
        rows = ([format_cell(getattr(cell, "value", cell)) for cell in row] for row in cells)
        source = f"{path}#{name}" if len(readers) > 1 else str(path)
        return _create_sheet(source, enumerate(map(SEPARATOR.join, rows), 1), workbook=readers)

    readers = {normalize_heading(name): partial(read_sheet, name) for name in book.sheet_names}
    if selected in book.sheet_names:
        return read_sheet(str(selected))
    keys = map(normalize_heading, [selected] if selected else [*preferred, path.stem])
    if named := next(filter(_has_table, (readers[key]() for key in keys if key in readers)), None):
        return named
    shown = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
    sheets = [read_sheet(s.name) for s in book.sheets_metadata if (s.visible, s.typ) == shown]
    candidates = list(filter(_has_table, sheets)) or sheets[:1]
    if selected or len(candidates) != 1:
        raise InputError(
            f"{path} has the sheets {', '.join(book.sheet_names)}. Select one with rna_sheet or "
            f"metabolite_sheet in study.yaml, or on the command line as {path.name}#NAME."
        )
    return candidates[0]


def _has_table(sheet: Sheet) -> bool:
    return sum(SEPARATOR in row.strip() for row in sheet.rows[:50]) > 1


def _fill_merged_cells(cells: list[list[Any]], ranges: Iterable[Any]) -> None:
    """Repeat each merged value over its range, unless it is a title: alone in its row."""
    filled_counts = [len(row) - row.count("") for row in cells]
    for (top, left), (bottom, right) in ranges:
        has_value = top < len(cells) and left < len(cells[top])
        if has_value and (left == right or filled_counts[top] > 1):
            for row in cells[top : bottom + 1]:
                row[left : right + 1] = [cells[top][left]] * len(row[left : right + 1])


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    check_size(path, metadata.num_rows, metadata.num_columns, MAX_RECORD_COUNT)
    frame = pd.read_parquet(path)
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        return frame
    names = [name or "" for name in frame.index.names]
    labels = frame.index.to_frame(index=False).set_axis(names, axis=1)
    return pd.concat([labels, frame.reset_index(drop=True)], axis=1)


def _read_anndata(path: Path) -> pd.DataFrame:
    read_element = import_extra("anndata.io", "anndata").read_elem
    with import_extra("h5py", "anndata").File(path, "r") as file:
        if not {"X", "obs", "var"} <= set(file):
            raise InputError(f"{path} has no matrix X. Put the values there, not in a layer.")
        shape = file["X"].attrs.get("shape", getattr(file["X"], "shape", (0, 0)))
        check_size(path, int(shape[0]), int(shape[1]))
        values, obs, var = (read_element(file[key]) for key in ("X", "obs", "var"))
    values = values if isinstance(values, np.ndarray) else values.toarray()
    # Other numeric columns of obs would be taken for features.
    subject = find_subject_heading(obs.columns)
    obs = obs.loc[:, [name == subject or name.casefold() == "group" for name in obs.columns]]
    labels = obs.rename_axis("").reset_index(allow_duplicates=True)
    return pd.concat([labels, pd.DataFrame(values, columns=var.index, copy=False)], axis=1)
