"""Results of Nightingale Health's NMR panel, as a workbook or as text."""

import re

from metbench.datasets.formats.exports import UNKNOWN, mask_unknown
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix
from metbench.datasets.io.headings import normalize_heading
from metbench.datasets.io.sheet import Sheet

NAME = "Nightingale"
SHEET = "Results"

_ROW_LABELS = ("success", "subgroup", "biomarkername")
_SAMPLE_TAG = re.compile(
    "(low|medium|high)(eth?anol|glucose|lactate|pyruvate|glutam.+|protein.*)|(edta|citrate)plasma"
    "|plasmasample|isopropylalcohol|[1n]methyl2pyrrolidone|polysaccharides|aminocaproicacid"
    "|gluconolactone|(unexpected|unidentified|belowlimit|taglow|taghigh).+"
)


def has_signature(sheet: Sheet) -> bool:
    """Return whether `Sample id` heads Nightingale's biomarkers or its rows of descriptions."""
    index = sheet.find_row("sampleid")
    if index is None:
        return False
    header = sheet.headings[index]
    rows = sheet.headings[index + 1 : index + 8]
    return {"totalc", "nonhdlc"} <= set(header) or any(
        _find_label(row, header.index("sampleid")) is not None for row in rows
    )


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the biomarkers. A value that was rejected (TAG) or is undefined (NDEF) is unknown."""
    table = sheet.to_table(sheet.find_row("sampleid"), pad=True)
    id_index = last = table.headings.index("sampleid")
    start = 0
    for index, row in enumerate(table.preview[:7]):
        if (column := _find_label(list(map(normalize_heading, row)), id_index)) is not None:
            start, last = index + 1, max(last, column)
    table = table.select_rows(range(start, len(table.rows)))
    rows = map(table.get_row, range(len(table.rows)))
    table = table.replace_cells(
        [UNKNOWN if c in ("TAG", "NDEF") else c for c in row] for row in rows
    )
    columns = [
        i
        for i in range(last + 1, len(table.header))
        if not _SAMPLE_TAG.fullmatch(table.headings[i])
    ]
    labels = table.get_column(id_index)
    return mask_unknown(extract_matrix(table, options, labels, columns, False, id_index=id_index))


def _find_label(keys: list[str], id_index: int) -> int | None:
    """Return the column of a description row's label; None for a sample's row."""
    if "".join(keys[id_index : id_index + 1]) not in ("", *_ROW_LABELS):
        return None
    return next((index for index, key in enumerate(keys) if key in _ROW_LABELS), None)
