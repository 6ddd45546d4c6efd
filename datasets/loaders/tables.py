"""Reading one table of values, in any format, as samples × uniquely named features."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metbench.datasets.formats import open_document, read_document
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_sample_id
from metbench.datasets.formats.screening import check_unambiguous
from metbench.datasets.loaders.gene_labels import clean_gene_labels
from metbench.datasets.preprocessing.genes import merge_genes
from metbench.datasets.schema.cohort import check_unique
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study_config import CohortConfig
from metbench.datasets.schema.units import check_choice, check_values, is_log_scale


def read_matrix(
    path: str | Path, sample_ids: Iterable[str] | None = None, kind: str = "other"
) -> pd.DataFrame:
    """Read a table of values.

    Parameters
    ----------
    path
        A file in any supported format, or a directory of one-sample files.
    sample_ids
        Known sample IDs, which identify the table's ID column and orientation.
    kind
        `rna` merges repeated genes, `metabolites` also reads isotope tables, `other` does neither.

    Returns
    -------
    DataFrame
        Samples × features as floats, in the file's order. Markers such as ND are NaN; 0 stays 0.
    """
    check_choice("kind", kind, ("rna", "metabolites", "other"), "read_matrix")
    ids = set(map(str, () if sample_ids is None else sample_ids))
    return clean_features(TableReader(Path(path), kind).read(ids), kind).values


class TableReader:
    """An opened table, which can be read again once other tables have revealed its labels.

    Parameters
    ----------
    path
        A file in any supported format, or a directory of one-sample files.
    kind
        `rna`, `metabolites` or `other`.
    config
        The keys of study.yaml that apply to the table's cohort.
    """

    def __init__(self, path: Path, kind: str, config: CohortConfig | None = None) -> None:
        config = config or CohortConfig()
        is_rna, prefix = kind == "rna", "rna" if kind == "rna" else "metabolite"
        self._options = ReadOptions(
            kind,
            units=getattr(config, f"{prefix}_units"),
            features_in_rows=config.genes_in_rows if is_rna else config.metabolites_in_rows,
            id_column=getattr(config, f"{prefix}_id_column"),
            **config.model_dump(include={"ignore_columns", "keep_columns", "decimal_mark"}),
        )
        sheet = getattr(config, f"{prefix}_sheet")
        self._document = open_document(path.expanduser(), kind, self._options.units, sheet)

    def list_labels(self, sample_ids: Collection[str]) -> set[str]:
        """Return every label that could be a sample ID, whatever the table's orientation."""
        matrix = read_document(self._document, replace(self._options, sample_ids=sample_ids))
        fields = (column for _, column in matrix.annotations.items() if column.is_unique)
        return set().union(*matrix.values.axes, *fields) - {""}

    def read(self, sample_ids: Collection[str], **hints: Any) -> Matrix:
        """Read the table, with one row for each sample. `hints` are fields of `ReadOptions`."""
        options = replace(self._options, sample_ids=sample_ids, **hints)
        matrix = _clean_samples(read_document(self._document, options), options)
        if not matrix.is_specified and options.kind != "other":
            check_unambiguous(matrix, options)
        return matrix


def clean_features(
    matrix: Matrix, kind: str, units: str | None = None, gene_names: Mapping[str, str] | None = None
) -> Matrix:
    """Give each feature one named column.

    Parameters
    ----------
    matrix
        The result of `TableReader.read`.
    kind
        `rna`, `metabolites` or `other`.
    units
        The RNA units. If None, whether genes are logged is inferred.
    gene_names
        From gene IDs to the symbols that replace them.
    """
    values = matrix.values
    if kind == "metabolites" and np.isneginf(values.to_numpy()).any():
        values = values.replace(-np.inf, np.nan)  # The logarithm of "not detected".
    check_values(values, units, matrix.source)
    if kind == "rna":
        labels = clean_gene_labels(values.columns.tolist(), gene_names or {})
        values = values.set_axis(pd.Index(labels, dtype=str), axis=1)
        values = merge_genes(values, is_log_scale(values) if units is None else units == "log")
    elif (is_unnamed := values.columns == "").any():
        if values.loc[:, is_unnamed].notna().any(axis=None):
            raise InputError(
                f"{matrix.source}: feature number {is_unnamed.argmax() + 1} has values but no "
                "name. Name it or remove it."
            )
        values = values.loc[:, ~is_unnamed]
    if values.empty:
        raise InputError(f"{matrix.source} has no values. It needs a header and a row of numbers.")
    check_unique(values.columns, "name", matrix.source)
    unknown = None if matrix.unknown is None else matrix.unknown.drop(columns="", errors="ignore")
    return replace(matrix, values=values, unknown=unknown)


def drop_empty_samples(
    values: pd.DataFrame, source: str, is_zero_empty: bool = True
) -> pd.DataFrame:
    """Drop the rows without a value: such a sample was not measured, it is not low in everything.

    Parameters
    ----------
    values
        Samples × features.
    source
        The table to name in the error, if every row is empty.
    is_zero_empty
        Whether 0 counts as no value.
    """
    cells = values.to_numpy(dtype=float)
    is_measured = ((cells > 0) | (cells < 0) if is_zero_empty else ~np.isnan(cells)).any(axis=1)
    if not is_measured.any():
        content = "empty cells and zeros" if is_zero_empty else "empty cells"
        raise InputError(f"{source} holds nothing but {content}. Export it again.")
    return values if is_measured.all() else values.loc[is_measured]


def _clean_samples(matrix: Matrix, options: ReadOptions) -> Matrix:
    """Set repeated controls aside, and refuse values under an empty or repeated sample ID."""
    labels = matrix.values.index.tolist()
    matrix = matrix.relabel_samples(extract_sample_id(x, options.sample_ids) for x in labels)
    ids = matrix.values.index
    is_dropped = ids.duplicated(keep=False) | (ids == "")
    for index in np.flatnonzero(is_dropped).tolist():
        sample, position = ids[index], _describe_position(matrix, index)
        if not sample and matrix.values.iloc[index].notna().any():
            raise InputError(f"{matrix.source}, {position}: values without a sample ID. Add it.")
        if sample and not options.can_repeat(sample):
            second = _describe_position(matrix, np.flatnonzero(ids == sample)[1])
            raise InputError(
                f"{matrix.source}: the sample {sample!r} is repeated, in {position} and {second}. "
                "Keep one, or give each an ID of its own. If this is a long table, head its "
                "columns sample, feature and value."
            )
    return matrix.drop_samples(is_dropped)


def _describe_position(matrix: Matrix, index: int) -> str:
    has_lines = len(matrix.line_numbers) == len(matrix.values)
    return f"line {matrix.line_numbers[index]}" if has_lines else f"sample number {index + 1}"
