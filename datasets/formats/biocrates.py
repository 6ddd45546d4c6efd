"""Exports of Biocrates' MetIDQ and WebIDQ."""

import re
from dataclasses import replace

from metbench.datasets.formats import long_table, plain
from metbench.datasets.formats.exports import (
    UNKNOWN,
    drop_controls,
    mask_unknown,
    select_sample_ids,
)
from metbench.datasets.formats.matrix import Matrix, ReadOptions
from metbench.datasets.io.cells import is_number
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.io.table import Table

NAME = "Biocrates"
SHEET = "Data Export"

_VENDOR_HEADINGS = ("platebarcode", "samplebarcode", "sampleidentification")
_BLOCK_TITLE = re.compile(r"#?(Met|Web)IDQ")
_STATUS_COLUMN = re.compile(r"(.*?)[ ._(\[]*(?:status|flag)[)\]]?(?:\.\d+)?", re.IGNORECASE)
_STATUS = re.compile(r"valid|(<|b|below)\s*l?lo[dq]", re.IGNORECASE)
_LIMIT = re.compile(r"(LOD|LLOQ|ULOQ)\b.*|Class|Bio ?ID.*", re.IGNORECASE)
_BELOW_DETECTION = re.compile(r"(<|b|below)\s*(LOD|threshold).*|not detected", re.IGNORECASE)
_FAILED = re.compile(r"invalid|missing measurement|no intercept", re.IGNORECASE)
_UNQUANTIFIED = re.compile(rf"{_FAILED.pattern}|>\s*ULOQ|ISTD out of range|∞", re.IGNORECASE)


def has_signature(sheet: Sheet) -> bool:
    """Return whether there are Biocrates' sample columns, or a status column for a metabolite."""
    return _find_header(sheet) is not None


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the first block, which holds the concentrations, and apply its status columns."""
    start = _find_header(sheet) or 0
    titles = (i for i, row in enumerate(sheet.rows) if i > start and _BLOCK_TITLE.match(row))
    return read_block(sheet.to_table(start, next(titles, None), pad=True), options)


def has_statuses(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether a status column of some column of values holds `Valid` or `< LOD`."""
    statuses = _find_status_columns(header, rows)
    return any(_STATUS.fullmatch(row[status]) for row in rows for status in statuses)


def read_block(table: Table, options: ReadOptions) -> Matrix:
    """Read a table of concentrations, without its rows of limits and its controls."""
    # The metabolites follow the column Measurement Time, in which the rows of limits are labeled.
    time = table.find_column("measurementtime")
    is_complete = table.find_column(*_VENDOR_HEADINGS) is not None and time is not None
    first = ((time or 0) + 1) % len(table.header) if is_complete else 0
    labels = [next(filter(None, table.get_row(index)), "") for index in range(len(table.rows))]
    table = table.select_rows(i for i, label in enumerate(labels) if not _LIMIT.fullmatch(label))
    statuses = _find_status_columns(table.header, table.preview)
    status_names = filter(_STATUS_COLUMN.fullmatch, table.header)
    ignored = {*options.ignore_columns, *table.header[:first], *status_names}
    table, options = (
        _apply_statuses(table, statuses, first),
        replace(options, ignore_columns=ignored),
    )
    if "sampleidentification" in table.headings and not options.id_column:
        layout = replace(options, features_in_rows=False, id_column="Sample Identification")
        matrix = select_sample_ids(plain.read_table(table, layout), options)
    else:
        matrix = long_table.read_table(table, options) or plain.read_table(table, options)
    limits = dict.fromkeys(filter(_LIMIT.fullmatch, labels))
    matrix = replace(matrix, ignored=(*matrix.ignored, *limits), is_specified=bool(first))
    return mask_unknown(_merge_plates(drop_controls(matrix, options)))


def _find_header(sheet: Sheet) -> int | None:
    for index, keys in enumerate(sheet.headings[:20]):
        if len({"measurementtime", "sampletype", *_VENDOR_HEADINGS}.intersection(keys)) > 1:
            return index
        if any(word in sheet.rows[index].lower() for word in ("status", "flag")):
            header = sheet.get_row(index)
            rows = [row for row in sheet.preview[index + 1 :] if len(row) >= len(header)]
            if has_statuses(header, rows):
                return index
    return None


def _find_status_columns(header: list[str], rows: list[list[str]]) -> dict[int, int]:
    """Map each column `X Status` to the column `X`, and `Status` to the numbers before it."""
    indices = {name: index for index, name in enumerate(header) if name}
    statuses, previous = {}, None
    for index, match in enumerate(map(_STATUS_COLUMN.fullmatch, header)):
        if match is None:
            previous = index if any(is_number(row[index]) for row in rows) else previous
        elif match[1] in indices:
            statuses[index] = indices[match[1]]
        elif previous and any(_BELOW_DETECTION.fullmatch(row[index]) for row in rows):
            statuses[index] = previous
    return statuses


def _apply_statuses(table: Table, statuses: dict[int, int], first: int) -> Table:
    rows = [table.get_row(index) for index in range(len(table.rows))]
    for row in rows:
        for status, column in statuses.items():
            if _BELOW_DETECTION.fullmatch(row[status]):
                row[column] = ""
            elif _FAILED.fullmatch(row[status]):
                row[column] = UNKNOWN
        row[first:] = [UNKNOWN if _UNQUANTIFIED.fullmatch(cell) else cell for cell in row[first:]]
    return table.replace_cells(rows)


def _merge_plates(matrix: Matrix) -> Matrix:
    """Join a sample's rows if each has other metabolites, as its LC and FIA plates do."""
    groups = matrix.values.groupby(level=0, sort=False)
    is_disjoint = groups.transform("count").le(1).all(axis=1).to_numpy()
    is_kept = ~(is_disjoint & matrix.values.index.duplicated())
    values = matrix.values.copy()
    values.iloc[is_disjoint] = groups.transform("first").to_numpy()[is_disjoint]
    return replace(matrix, values=values).select_samples(is_kept)
