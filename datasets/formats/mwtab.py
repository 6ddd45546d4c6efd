"""mwTab, the text format of the Metabolomics Workbench."""

import re
from dataclasses import replace

import pandas as pd

from metbench.datasets.formats.exports import build_peak_names, select_sample_ids
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.schema.errors import InputError

NAME = "mwTab"

_DATA_START = re.compile(r"(MS_METABOLITE|NMR_METABOLITE|NMR_BINNED)_DATA_START\s*")


def has_signature(sheet: Sheet) -> bool:
    """Return whether the file starts with the Workbench's identifier."""
    return sheet.rows[0].startswith("#METABOLOMICS WORKBENCH")


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the data block, and the samples' subjects and factors."""
    starts = [index for index, row in enumerate(sheet.rows) if _DATA_START.fullmatch(row)]
    if len(starts) != 1:
        raise InputError(
            f"{sheet.source} is an mwTab file with {len(starts)} data blocks. Use the file of one "
            "analysis or, if that has no values, the results file that it names."
        )
    end_marker = sheet.rows[starts[0]].strip().replace("_START", "_END")
    stop = next((i for i, row in enumerate(sheet.rows) if row.strip() == end_marker), 0)
    if stop < starts[0] + 2:
        raise InputError(f"{sheet.source} has no values before {end_marker}. Download it again.")
    table = sheet.to_table(starts[0] + 1, stop, pad=True)
    names, columns = build_peak_names(table.get_column(0)), range(1, len(table.header))
    matrix = extract_matrix(table, options, names, columns, True, id_index=0)
    annotations = _read_annotations(sheet).reindex(matrix.values.index).fillna("")
    return select_sample_ids(replace(matrix, annotations=annotations), options)


def _read_annotations(sheet: Sheet) -> pd.DataFrame:
    """Parse the lines `subject, sample, factor:value | ..., key=value; ...`."""
    samples = {}
    for index, row in enumerate(sheet.rows):
        if row.startswith("SUBJECT_SAMPLE_FACTORS"):
            subject, sample, factors, extra = [*sheet.get_row(index), "", "", "", ""][1:5]
            pairs = [factor.partition(":") for factor in factors.split("|")]
            pairs += [item.partition("=") for item in extra.split(";")]
            fields = {key.strip(): value.strip() for key, _, value in pairs if value}
            samples[sample] = fields | ({"subject": subject} if subject.strip("-") else {})
    annotations = pd.DataFrame.from_dict(samples, "index", dtype=object)
    # Submitters sometimes give the species as every sample's subject.
    if "subject" in annotations and annotations["subject"].nunique() == 1:
        return annotations.drop(columns="subject")
    return annotations
