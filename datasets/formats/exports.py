"""The steps that the readers of several export formats share."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from metbench.datasets.formats.matrix import Matrix, ReadOptions, count_known, find_id_column
from metbench.datasets.io.cells import is_word
from metbench.datasets.io.table import Table

UNKNOWN = "inf"
"""What a reader writes in a cell whose measurement failed, before calling `mask_unknown`."""

_CONTROL_TYPE = re.compile(r"(pooled )?(qc|blank|pool|standard|zero sample)\b.*", re.IGNORECASE)


def mask_unknown(matrix: Matrix) -> Matrix:
    """Move the cells that a reader marked as `UNKNOWN` from `values` to `unknown`."""
    unknown = matrix.values == float(UNKNOWN)
    if not unknown.any(axis=None):
        return matrix
    return replace(matrix, values=matrix.values.mask(unknown), unknown=unknown)


def drop_controls(matrix: Matrix, options: ReadOptions) -> Matrix:
    """Set aside the samples of a control's type, except those that another table lists."""
    ids, types = matrix.values.index, matrix.annotations.filter(regex="(?i)^(sample|file).?type$")
    is_control = types.map(_CONTROL_TYPE.fullmatch).notna().to_numpy().any(axis=1)
    is_known = ids.isin([*options.sample_ids, *options.keep_columns]) & ~ids.duplicated(keep=False)
    return matrix.drop_samples(is_control & ~is_known)


def select_sample_ids(matrix: Matrix, options: ReadOptions) -> Matrix:
    """Label the samples by the annotation `id_column`, else by the one with most known IDs."""
    fields = {"": matrix.values.index.tolist()} | matrix.annotations.to_dict("list")
    if options.id_column:
        key = list(fields)[find_id_column(list(fields), options.id_column, matrix.source)]
    else:
        key = max(fields, key=lambda key: count_known(fields[key], options.sample_ids))
    return matrix.relabel_samples(fields[key])


def build_peak_names(*candidates: Iterable[str]) -> list[str]:
    """Take each peak's first non-empty candidate name, and number the repeats of a name."""
    counts: Counter[str] = Counter()
    names = []
    for row in zip(*candidates, strict=True):
        name = next((name for name in row if is_word(name) and name.lower() != "unknown"), "")
        name = name or row[-1]
        counts[key := name.casefold()] += 1
        names.append(f"{name} (peak {counts[key]})" if name and counts[key] > 1 else name)
    return names


def describe_peaks(table: Table, mz: int | None, time: int | None) -> list[str]:
    """Name each peak by its m/z and retention time, which are in the columns with these indices."""
    parts = [
        [f"{label} {cell}" for cell in table.get_column(index)]
        for label, index in (("m/z", mz), ("RT", time))
        if index is not None
    ]
    lines = [f"line {line}" for line in table.line_numbers]
    return [" ".join(row) for row in zip(*parts, strict=True)] or lines
