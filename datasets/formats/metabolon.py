"""Metabolon's workbooks: the sheets with a stepped header, and the later data tables."""

import re
from dataclasses import replace

import pandas as pd

from metbench.datasets.formats.exports import build_peak_names, select_sample_ids
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix
from metbench.datasets.io.headings import is_annotation
from metbench.datasets.io.sheet import Sheet, get_indent
from metbench.datasets.io.table import Table
from metbench.datasets.schema.errors import InputError

NAME = "Metabolon"

_NAMES = ("biochemical", "biochemicalname", "chemicalname")


def list_sheets(units: str | None) -> list[str]:
    """Return the names of the sheets that hold values in these units, the preferred first."""
    if units == "log":
        return ["Log Transformed Data"]
    scaled = ["Batch-normalized Data", "Batch-norm Imputed Data", "ScaledImpData"]
    return [*scaled * (units == "normalized"), "Peak Area Data", "OrigScale", "OrigData"]


def has_signature(sheet: Sheet) -> bool:
    """Return whether the sheet is a data table, or has sample attributes above `BIOCHEMICAL`."""
    *above, header = map(sheet.get_row, range((sheet.find_row("|".join(_NAMES)) or 0) + 1))
    return _is_data_table(sheet) or _find_label_column(above, len(header)) is not None


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the values. Of the samples' several IDs, the one that other tables know is used."""
    read = _read_data_table if _is_data_table(sheet) else _read_stepped_table
    return select_sample_ids(read(sheet, options), options)


def _is_data_table(sheet: Sheet) -> bool:
    return "chemicalannotation" in sheet.workbook and sheet.find_row("parentsamplename") is not None


def _find_label_column(rows: list[list[str]], width: int) -> int | None:
    """Find the column in which the rows above the header have their labels, like SAMPLE_NAME."""
    for row in rows:
        indent = get_indent(row)
        is_filled = 2 * sum(map(bool, row[indent + 1 :])) > max(0, width - indent - 1)
        if indent and is_filled and is_annotation(row[indent], "samples"):
            return indent
    return None


def _read_stepped_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    table = _find_table(sheet, "|".join(_NAMES))
    last = _find_label_column(table.preamble, len(table.header)) or 0
    fields = {row[last]: row for row in table.preamble if get_indent(row) == last}
    # The corner cell has two labels, such as `Group HMDB_ID`: the row's, then the column's.
    label = re.sub(r"[\s\\/]*HMDB[ _]?(ID)?[\s\\/]*", "", table.header[last], flags=re.IGNORECASE)
    fields.setdefault(label, table.header)
    unique = (row for row in fields.values() if len(set(row[last:])) == len(row[last:]))
    header = table.header[: last + 1] + next(unique, table.header)[last + 1 :]
    id_index = table.find_column(*_NAMES) or 0
    names, columns = build_peak_names(table.get_column(id_index)), range(last + 1, len(header))
    return extract_matrix(
        replace(table, header=header), options, names, columns, True, fields, id_index
    )


def _read_data_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Join the values, which are headed by CHEM_ID, with the sheets of chemicals and samples."""
    table = _find_table(sheet, "parentsamplename")
    chemicals = _find_table(sheet.workbook["chemicalannotation"](), "chemid", "chemicalname")
    ids = chemicals.get_named_column("chemid")
    names = dict(
        zip(ids, build_peak_names(chemicals.get_named_column("chemicalname"), ids), strict=True)
    )
    columns = [index for index, name in enumerate(table.header) if name in names]
    id_index = table.headings.index("parentsamplename")
    table = replace(table, header=[names.get(name, name) for name in table.header])
    matrix = extract_matrix(
        table, options, table.get_column(id_index), columns, False, {}, id_index
    )
    if "samplemetadata" not in sheet.workbook:
        return matrix
    samples = _find_table(sheet.workbook["samplemetadata"](), "parentsamplename")
    fields = {name: samples.get_column(index) for index, name in enumerate(samples.header)}
    annotations = pd.DataFrame(fields, samples.get_named_column("parentsamplename"), dtype=object)
    annotations = annotations.loc[~annotations.index.duplicated()].reindex(matrix.values.index)
    return replace(matrix, annotations=annotations.fillna(""))


def _find_table(sheet: Sheet, *headings: str) -> Table:
    if (index := sheet.find_row(*headings)) is None:
        raise InputError(
            f"{sheet.source} lacks a column that Metabolon's data tables have: "
            f"{' or '.join(headings)}. Use the workbook as it was delivered."
        )
    return sheet.to_table(index, pad=True)
