"""Matching the rows of a cohort's tables by sample ID, never by position."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from metbench.datasets.formats.matrix import Matrix
from metbench.datasets.formats.plain import simplify_sample_id
from metbench.datasets.io.cells import NULL_LABELS
from metbench.datasets.io.records import PAIRING_COLUMNS
from metbench.datasets.schema.errors import InputError


@dataclass(frozen=True, eq=False)
class SampleSheet:
    """A cohort's sample annotations.

    Parameters
    ----------
    source
        The file to name in errors.
    table
        Indexed by sample. `rna_id` and `metabolite_id` are its IDs in the other tables.
    """

    source: str
    table: pd.DataFrame

    @property
    def ids(self) -> set[str]:
        """Every ID under which a table may have one of the samples."""
        columns = [self.table[name].dropna() for name in PAIRING_COLUMNS if name in self.table]
        return set(self.table.index).union(*columns)


def pair_samples(
    rna: Matrix, metabolites: Matrix | None, sheet: SampleSheet | None
) -> tuple[Matrix, Matrix | None]:
    """Relabel both tables with the sheet's IDs, and refuse them if their samples do not match."""
    if sheet is not None:
        rna, unlisted = _apply_sheet(rna, sheet, "rna_id")
        if metabolites is not None:
            metabolites, others = _apply_sheet(metabolites, sheet, "metabolite_id")
            if (shared := unlisted & others) and sheet.table.columns.isin(PAIRING_COLUMNS).any():
                raise InputError(
                    f"{sheet.source} pairs samples but has no row for {min(shared)!r}, an ID in "
                    "both tables. If the two are one sample, add its row; if not, remove one."
                )
    if metabolites is not None:
        check_match(
            (rna.source, rna.values.index),
            (metabolites.source, metabolites.values.index),
            "Use the same IDs in both, or pair them in samples.csv, with the columns rna_id and "
            "metabolite_id. If a table has its IDs in another column, name it with rna_id_column "
            "or metabolite_id_column in study.yaml.",
        )
    return rna, metabolites


def check_match(
    first: tuple[str, Collection[str]], second: tuple[str, Collection[str]], remedy: str
) -> None:
    """Refuse two tables with no sample in common, or with one sample spelled in two ways.

    Parameters
    ----------
    first, second
        Each table's name and sample IDs.
    remedy
        The last sentence of the error.
    """
    (source, ids), (other_source, other_ids) = first, second
    left, right = sorted(set(ids) - set(other_ids)), sorted(set(other_ids) - set(ids))
    similar = {simplify_sample_id(sample): sample for sample in right}
    for sample in left:
        if (other := similar.get(simplify_sample_id(sample))) is not None:
            raise InputError(
                f"{source} has the sample {sample!r} where {other_source} has {other!r}. {remedy}"
            )
    if len(left) == len(ids):
        raise InputError(
            f"{source} and {other_source} have no sample in common: the first has IDs like "
            f"{''.join(left[:1])!r}, the second like {''.join(right[:1])!r}. {remedy}"
        )


def _apply_sheet(matrix: Matrix, sheet: SampleSheet, column: str) -> tuple[Matrix, set[str]]:
    """Return the matrix under the sheet's IDs, and its samples that the sheet does not list."""
    index, samples = matrix.values.index, sheet.table.index.to_series()
    aliases = sheet.table[column].dropna() if column in sheet.table else samples
    aliases = aliases[aliases.isin(index) | ~aliases.isin(NULL_LABELS)]
    if not aliases.is_unique:
        raise InputError(
            f"{sheet.source}: the {column} {aliases[aliases.duplicated()].iloc[0]!r} is repeated. "
            "Each belongs to one sample: keep one row."
        )
    # Where the column is empty, the sample goes by its own ID.
    ids = pd.concat([aliases, samples[~samples.isin(aliases.index) & ~samples.isin(aliases)]])
    names = dict(zip(ids, ids.index, strict=True))
    if column in sheet.table or column == "rna_id" or "rna_id" in sheet.table:
        remedy = f"Use the same IDs in both, or give the table's IDs in a column {column}."
        check_match((matrix.source, index), (sheet.source, names), remedy)
    unlisted = set(index) - set(names)
    if conflicts := unlisted & set(samples):
        raise InputError(
            f"{matrix.source} has {min(conflicts)!r}, but in {sheet.source} the sample of that "
            f"name has another {column}. Give {min(conflicts)!r} a row of its own, or remove it."
        )
    return matrix.relabel_samples(names.get(sample, sample) for sample in index), unlisted
