"""Long tables: one row for each sample and feature."""

import numpy as np
import pandas as pd

from metbench.datasets.formats.matrix import (
    Matrix,
    ReadOptions,
    count_known,
    find_data_labels,
    find_id_column,
)
from metbench.datasets.io.cells import is_text_column
from metbench.datasets.io.headings import FEATURE_IDS, ROW_NUMBERS, SAMPLE_IDS, is_annotation
from metbench.datasets.io.limits import check_size
from metbench.datasets.io.table import Table
from metbench.datasets.schema.errors import InputError

_FEATURE_HEADINGS = ("variable", "componentname", "analytename", "biomarker", "lipid", "name")
_AREAS = ("intensity", "area", "peakarea", "totalarea", "abundance", "height", "peakheight")
_VALUES = {
    "counts": ("count", "counts", "rawcounts", "numreads"),
    "tpm": ("tpm", "fpkm", "rpkm", "cpm"),
    "intensity": _AREAS,
    "normalized": ("concentration", "conc"),
}


def read_table(table: Table, options: ReadOptions) -> Matrix | None:
    """Read a table whose sample IDs repeat beside a column of features; else return None."""
    feature = table.find_column(*FEATURE_IDS, *_FEATURE_HEADINGS)
    if feature is None or not table.rows or len(table.header) > 100:
        return None
    preview = table.preview_columns
    others = [index for index in range(len(preview)) if index != feature]
    sample = table.find_column(*SAMPLE_IDS)
    if options.id_column:
        sample = find_id_column(table.header, options.id_column, table.source)
    elif sample is None or not count_known(preview[sample], options.sample_ids):
        matches = {i: count_known(preview[i], options.sample_ids) for i in others}
        sample = next((i for i in others if 2 * matches[i] > len(set(preview[i]))), sample)
    if sample is None or sample == feature:
        return None
    names = table.get_column(feature)
    counts = len(set(table.get_column(sample))), len(set(names))
    if min(counts) < 2 or 3 * max(counts) > 2 * len(table.rows):
        return None
    numeric = [
        index
        for index in others
        if index != sample
        and (index or table.headings[0] not in ROW_NUMBERS)
        and not (is_text_column(preview[index]) or table.header[index] in options.ignore_columns)
    ]
    named = {table.headings[index]: index for index in numeric}
    preferred = (*_VALUES.get(options.units or "", ()), "value")
    values = [named[key] for key in preferred if key in named]
    values = values[:1] or [i for i in numeric if not is_annotation(table.header[i], "samples")]
    if len(values := values or numeric) != 1:
        raise InputError(
            f"{table.source} is a long table, with one row for each sample and feature, but has "
            f"{len(values)} columns of values. Head the one to read `value`, or list the others "
            f"under ignore_columns in study.yaml: {', '.join(table.header[i] for i in values)}"
        )
    return pivot_table(table, options, sample, names, values[0], [feature])


def pivot_table(
    table: Table, options: ReadOptions, sample: int, names: list[str], value: int, used: list[int]
) -> Matrix:
    """Convert a long table to samples × features. An absent row is an empty cell.

    Parameters
    ----------
    table, options
        The table, and what is known about it.
    sample, value
        The indices of the columns of sample IDs and of values.
    names
        Each row's feature.
    used
        The indices of the columns that `names` came from.
    """
    ids = table.get_column(sample)
    if is_annotation(ids[-1], "other"):  # A row of totals.
        table, ids, names = table.select_rows(range(len(ids) - 1)), ids[:-1], names[:-1]
    rows, samples = pd.factorize(pd.Index(ids, dtype=str))
    columns, features = pd.factorize(pd.Index(names, dtype=str))
    check_size(table.source, len(samples), len(features))
    is_repeated = pd.Index(rows * len(features) + columns).duplicated()
    is_repeated &= ~samples.map(options.can_repeat).to_numpy(bool)[rows]
    if is_repeated.any():
        index = is_repeated.argmax()
        raise InputError(
            f"{table.source}, line {table.line_numbers[index]}: a second value of {names[index]!r} "
            f"for sample {samples[rows[index]]!r}. Keep one row for each sample and feature."
        )
    values = np.full((len(samples), len(features)), np.nan)
    values[rows, columns] = table.read_numbers([value], options.decimal_mark)[:, 0]
    first_rows = table.select_rows(np.unique(rows, return_index=True)[1])
    others = [index for index in range(len(table.header)) if index not in (sample, value, *used)]
    fields = {}
    for index in others:
        # A column that varies within a sample, such as a metabolite's class, does not describe it.
        cells = np.array(first_rows.get_column(index), dtype=object)
        if table.get_column(index) == cells[rows].tolist():
            fields[table.header[index]] = cells
    is_kept = np.isin(range(len(features)), find_data_labels(features.tolist(), options, False))
    return Matrix(
        table.source,
        pd.DataFrame(values, samples, features, copy=False).loc[:, is_kept],
        pd.DataFrame(fields, samples, dtype=object),
        line_numbers=first_rows.line_numbers,
        ignored=(*filter(None, (table.header[index] for index in others)), *features[~is_kept]),
        format_name="long table",
    )
