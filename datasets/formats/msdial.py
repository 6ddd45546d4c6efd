"""Alignment results of MS-DIAL."""

import re
from dataclasses import replace

from metbench.datasets.formats.exports import build_peak_names, describe_peaks, drop_controls
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix, find_id_column
from metbench.datasets.io.sheet import Sheet

NAME = "MS-DIAL"

_SIGNATURE = ("alignmentid|averagertmin", "metabolitename")
_STANDARD_COLUMN = re.compile(
    "alignmentid|(average|reference)(rtmin|rt|ri|mz|ccs|mobility)|quantmass|metabolitename|fill"
    "|adduct.*|postcurationresult|formula|ontology|inchikey|smiles|annotationtag.*|comment|snaverage"
    "|(rt|ri|rtri|mz|ccs|msms|eims)(matched|assigned|similarity)|manuallymodified.*|isotopetrack.*"
    "|total(score|spectrumsimilarity)|.*dotproduct|fragmentpresence|matchedpeaks.*|.*spectrum"
    "|spectrumreferencefilename"
)


def has_signature(sheet: Sheet) -> bool:
    """Return whether there are the columns `Metabolite name` and `Alignment ID` or the mean RT."""
    return sheet.find_row(*_SIGNATURE) is not None


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the samples' columns, without the classes' means and standard deviations."""
    table = sheet.to_table(sheet.find_row(*_SIGNATURE), pad=True)
    is_standard = [bool(_STANDARD_COLUMN.fullmatch(key)) for key in table.headings]
    # The rows Class, File type, Injection order and Batch ID have a label and a cell per sample.
    label = next((row.index("Class") for row in table.preamble if "Class" in row), None)
    captions = {} if label is None else {row[label]: row for row in table.preamble if row[label]}
    captions = {"group" if key == "Class" else key: row for key, row in captions.items()}
    columns = []
    for index in range(len(table.header)):
        cells = {row[index] for row in captions.values()}
        is_sample = index != label and cells != {""} and not cells & {"Average", "Stdev"}
        if is_sample and not is_standard[index]:
            columns.append(index)
    id_index = find_id_column(table.header, options.id_column or "Metabolite name", table.source)
    mz, time = table.find_column("averagemz", "quantmass"), table.find_column("averagertmin")
    names = build_peak_names(table.get_column(id_index), describe_peaks(table, mz, time))
    matrix = extract_matrix(table, options, names, columns, True, captions, id_index)
    return replace(drop_controls(matrix, options), is_specified=bool(captions))
