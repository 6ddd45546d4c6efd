"""The layouts of a table of values: one module per export format, and a reader of plain tables.

An export format's module has a `NAME`, `has_signature(sheet)` and `read_table(sheet,
options)`, and is listed in `_EXPORT_FORMATS`.
"""

from dataclasses import replace
from pathlib import Path

from metbench.datasets.formats import (
    biocrates,
    gct,
    geo,
    isotopes,
    long_table,
    metabolights,
    metabolon,
    msdial,
    mwtab,
    mzmine,
    nightingale,
    plain,
    quantifications,
)
from metbench.datasets.formats.matrix import Matrix, ReadOptions
from metbench.datasets.io.files import open_file
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.io.table import Table

type Document = Sheet | Table | Path

_EXPORT_FORMATS = (mwtab, geo, gct, metabolights, msdial, mzmine, metabolon, nightingale, biocrates)


def open_document(path: Path, kind: str, units: str | None, sheet: str | None) -> Document:
    """Read the cells of a file. A directory is read later, one file at a time.

    Parameters
    ----------
    path
        A file, or a directory of one-sample files.
    kind, units
        What the table holds, which selects the worksheet of a known workbook.
    sheet
        The worksheet to read instead.
    """
    if path.is_dir():
        return path
    preferred = [kind]
    if kind == "metabolites":
        preferred += [*isotopes.list_sheets(units), path.stem, *metabolon.list_sheets(units)]
        preferred += [biocrates.SHEET, nightingale.SHEET]
    return open_file(path, sheet, preferred)


def read_document(document: Document, options: ReadOptions) -> Matrix:
    """Recognize a document's format, and read it as samples × features.

    Parameters
    ----------
    document
        The result of `open_document`.
    options
        What study.yaml and the other tables say about it.

    Returns
    -------
    The values, whose labels may still be empty or repeated.
    """
    if isinstance(document, Path):
        return quantifications.read_directory(document, options)
    if isinstance(document, Sheet):
        quantifications.check_is_not_single_sample(document)
        for module in _EXPORT_FORMATS:
            if module.has_signature(document):
                return replace(module.read_table(document, options), format_name=module.NAME)
        document = document.to_table()
    elif options.kind == "metabolites" and biocrates.has_statuses(
        document.header, document.preview
    ):
        return replace(biocrates.read_block(document, options), format_name=biocrates.NAME)
    matrix = (
        isotopes.read_table(document, options)
        or long_table.read_table(document, options)
        or plain.read_table(document, options)
    )
    quantifications.check_samples_are_not_units(matrix)
    return matrix
