"""Series matrix files of the Gene Expression Omnibus."""

from metbench.datasets.formats.exports import select_sample_ids
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.schema.errors import InputError

NAME = "GEO series matrix"


def has_signature(sheet: Sheet) -> bool:
    """Return whether the file starts with a series or sample attribute."""
    return sheet.rows[0].casefold().startswith(("!series_", "!sample_"))


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the values. Samples go by their accession, or by their title if that is known."""
    markers = {row.strip(): i for i, row in enumerate(sheet.rows) if row.startswith("!series_")}
    begin, end = (markers.get(f"!series_matrix_table_{name}") for name in ("begin", "end"))
    if begin is None or end is None:
        raise InputError(f"{sheet.source} is an incomplete GEO series matrix. Download it again.")
    if end < begin + 3:
        raise InputError(
            f"{sheet.source} is a GEO series matrix without values. An RNA-seq series has them in "
            "its supplementary files: use one of those."
        )
    table = sheet.to_table(begin + 1, end, pad=True)
    fields: dict[str, list[str]] = {}
    for row in table.preamble:
        if row[0].startswith("!Sample_characteristics"):
            # A row may hold different characteristics for different samples.
            for index, (key, _, value) in enumerate(cell.partition(":") for cell in row):
                if value:
                    fields.setdefault(key.strip(), [""] * len(row))[index] = value.strip()
        elif row[0] in ("!Sample_title", "!Sample_geo_accession", "!Sample_description"):
            fields.setdefault(row[0].removeprefix("!Sample_"), row)
    columns = range(1, len(table.header))
    matrix = extract_matrix(table, options, table.get_column(0), columns, True, fields, 0)
    return select_sample_ids(matrix, options)
