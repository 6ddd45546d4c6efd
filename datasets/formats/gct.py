"""GCT 1.2 and 1.3, the Broad Institute's annotated matrices."""

from dataclasses import replace

from metbench.datasets.formats.matrix import (
    Matrix,
    ReadOptions,
    count_known,
    extract_matrix,
    find_id_column,
)
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.preprocessing.genes import strip_gene_version
from metbench.datasets.schema.errors import InputError

NAME = "GCT"


def has_signature(sheet: Sheet) -> bool:
    """Return whether the file starts with a GCT version."""
    return sheet.preview[0][0] in ("#1.2", "#1.3") and len(sheet.rows) > 2


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the values. The second line counts rows, samples, and the annotations of each."""
    sizes = " ".join(sheet.get_row(1)).split()
    sizes += ["1", "0"] * (sheet.preview[0][0] == "#1.2")
    if len(sizes) != 4 or not all(map(str.isdecimal, sizes)):
        raise InputError(
            f"{sheet.source}, line {sheet.line_numbers[1]}: GCT 1.2 has two whole numbers here, "
            "and GCT 1.3 has four. Export the file again."
        )
    row_count, sample_count, annotation_count, caption_count = map(int, sizes)
    table = sheet.to_table(2)
    if sheet.preview[0][0] == "#1.2" and len(table.header) == sample_count + 1:
        annotation_count = 0  # The column Description was omitted.
    captions = {row[0]: row for row in map(table.get_row, range(len(table.rows))[:caption_count])}
    table = table.select_rows(range(caption_count, len(table.rows)))
    ids = [table.get_column(index) for index in range(len(table.header))[: annotation_count + 1]]
    known = (i for i, c in enumerate(ids) if count_known(map(strip_gene_version, c), options.genes))
    id_index = next(known, 0)
    if options.id_column:
        id_index = find_id_column(table.header[: len(ids)], options.id_column, table.source)
    columns = range(len(ids), len(table.header))
    matrix = extract_matrix(table, options, ids[id_index], columns, True, captions, id_index)
    if (row_count, sample_count) == (len(table.rows), len(columns)):
        return matrix
    warning = (
        f"{sheet.source} declares {row_count} rows and {sample_count} samples, but has "
        f"{len(table.rows)} and {len(columns)}: it was edited or truncated"
    )
    return replace(matrix, warnings=(warning,))
