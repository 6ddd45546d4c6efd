"""A cohort: one batch of samples, measured on one platform."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from metbench.datasets.schema.barcodes import get_patient
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.units import (
    METABOLITE_NORMALIZATIONS,
    METABOLITE_UNITS,
    RNA_UNITS,
    check_choice,
    check_scale,
    check_values,
    normalize_rna,
)


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """RNA and metabolites as they were read. The constructor validates and sorts the tables.

    Parameters
    ----------
    name
        Unique within a study.
    rna
        Samples × genes, in `rna_units`. NaN is a missing value.
    metabolites
        The measured samples × the panel, in `metabolite_units`. NaN is below detection.
    samples
        `subject`, `group` and any other annotations, indexed by sample.
    rna_units
        `counts`, `tpm` or `log`.
    metabolite_units
        `intensity`, `normalized`, `log`, `isotopologues` or `fractions`.
    unknown
        Labeled like `metabolites`: true where a cell is hidden or was never measured.
    spellings
        From the study's name for a metabolite to its name in this cohort's file.
    gene_lengths
        With them, counts become TPM; without, counts per million.
    notes
        Counts of what the reader merged or dropped, for `metbench check`.
    metabolite_normalization
        How `intensity` is normalized: `tic`, `pqn` or `none`.

    Attributes
    ----------
    warnings
        Where the values are unusual for the declared units.
    """

    name: str
    rna: pd.DataFrame
    metabolites: pd.DataFrame = field(default_factory=pd.DataFrame)
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    rna_units: str = "tpm"
    metabolite_units: str = "normalized"
    unknown: pd.DataFrame | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    gene_lengths: pd.Series | None = None
    notes: Mapping[str, int] = field(default_factory=dict)
    metabolite_normalization: str = "tic"
    warnings: tuple[str, ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        location = f"Cohort {self.name!r}"
        check_choice("rna_units", self.rna_units, RNA_UNITS, location)
        check_choice("metabolite_units", self.metabolite_units, METABOLITE_UNITS, location)
        normalization = self.metabolite_normalization
        check_choice("metabolite_normalization", normalization, METABOLITE_NORMALIZATIONS, location)
        rna = _sort_labels(self.rna, f"{location}, RNA")
        rna = _convert_to_float(rna, self.rna_units, f"{location}, RNA")
        if rna.empty:
            raise InputError(f"{location} has no RNA. Give it a table of samples × genes.")
        metabolites = _sort_labels(self.metabolites, f"{location}, metabolites", ignore_case=True)
        unpaired = metabolites.index.difference(rna.index)
        if len(unpaired):
            raise InputError(
                f"{location}: sample {unpaired[0]!r} has metabolites but no RNA. "
                "Index both tables by the same IDs, and leave out such samples."
            )
        unknown = self.unknown
        if unknown is not None:
            unknown = _sort_labels(unknown, f"{location}, unknown")
            unknown = unknown.reindex_like(metabolites).eq(True)
            metabolites = metabolites.mask(unknown.to_numpy())
        units = self.metabolite_units
        metabolites = _convert_to_float(metabolites, units, f"{location}, metabolites")
        vars(self).update(
            rna=rna,
            metabolites=metabolites,
            warnings=(
                *check_scale(rna, "rna_units", self.rna_units, location),
                *check_scale(metabolites, "metabolite_units", units, location),
            ),
            samples=_complete_annotations(self.samples, rna.index, self.name),
            unknown=unknown,
            spellings={name: self.spellings.get(name, name) for name in metabolites.columns},
        )

    def __repr__(self) -> str:
        return (
            f"<Cohort {self.name!r}: {len(self.rna)} samples, {self.rna.shape[1]} genes, "
            f"{self.metabolites.shape[1]} metabolites>"
        )

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle starts with an empty cache, which could otherwise hold hidden cells.
        return {key: value for key, value in vars(self).items() if key != "metabolite_cache"}

    @cached_property
    def metabolite_cache(self) -> dict[str, Any]:
        """Tables that preprocessing derived from `metabolites`, kept for the next split."""
        return {}

    @cached_property
    def expression(self) -> pd.DataFrame:
        """Normalized RNA, without NaN."""
        return normalize_rna(self.rna, self.rna_units, self.gene_lengths)

    @property
    def unknown_mask(self) -> np.ndarray:
        """Boolean array shaped like `metabolites`: true where a cell is unknown."""
        if self.unknown is None:
            return np.zeros(self.metabolites.shape, dtype=bool)
        return self.unknown.to_numpy(dtype=bool)

    def subset(self, samples: Iterable[str], name: str | None = None) -> Self:
        """Select samples. Their RNA stays normalized as in the whole cohort.

        Parameters
        ----------
        samples
            The IDs to keep.
        name
            The name of the result; by default, this cohort's.

        Returns
        -------
        Self
            A cohort with these samples alone.
        """
        selected = list(samples)
        rows, measured = self.rna.index.isin(selected), self.metabolites.index.isin(selected)
        return self._copy_with(
            name=self.name if name is None else name,
            rna=self.rna.loc[rows],
            expression=self.expression.loc[rows],
            samples=self.samples.loc[rows],
            metabolites=self.metabolites.loc[measured],
            unknown=None if self.unknown is None else self.unknown.loc[measured],
        )

    def with_genes(self, genes: pd.Index) -> Self:
        """Restrict `expression` to `genes`, which stay normalized as among all genes."""
        return self._copy_with(
            expression=self.expression[genes], metabolite_cache=self.metabolite_cache
        )

    def with_samples(self, samples: pd.DataFrame) -> Self:
        """Replace the sample annotations, keeping the normalized RNA and metabolites."""
        return self._copy_with(
            samples=_complete_annotations(samples, self.rna.index, self.name),
            expression=self.expression,
            metabolite_cache=self.metabolite_cache,
        )

    def hide(self, samples: Iterable[str], metabolites: Iterable[str]) -> Self:
        """Erase a block of cells, so that nothing computed afterwards can depend on them.

        Parameters
        ----------
        samples, metabolites
            The rows and columns of the block. Labels that the cohort lacks are ignored.

        Returns
        -------
        Self
            A cohort in which those cells are unknown.
        """
        index, panel = self.metabolites.index, self.metabolites.columns
        block = np.outer(index.isin(list(samples)), panel.isin(list(metabolites)))
        unknown = block | self.unknown_mask
        return self._copy_with(
            expression=self.expression,
            metabolites=pd.DataFrame(np.where(unknown, np.nan, self.metabolites), index, panel),
            unknown=pd.DataFrame(unknown, index, panel),
        )

    def rename_metabolites(self, names: Mapping[str, str]) -> Self:
        """Rename metabolites by `names` (old to new). `spellings` keeps the file's names."""
        if all(names.get(name, name) == name for name in self.metabolites.columns):
            return self
        return replace(
            self,
            metabolites=self.metabolites.rename(columns=names),
            unknown=None if self.unknown is None else self.unknown.rename(columns=names),
            spellings={names.get(old, old): spelling for old, spelling in self.spellings.items()},
        )

    def _copy_with(self, **fields: object) -> Self:
        """Copy without the constructor: parts of a valid cohort need no new validation."""
        cohort = copy.copy(self)
        vars(cohort).update(fields)
        return cohort


def check_unique(labels: pd.Index, kind: str, location: str) -> None:
    """Raise an `InputError` that names `location` and the `kind` of label if one is repeated."""
    if not labels.is_unique:
        raise InputError(
            f"{location}: the {kind} {labels[labels.duplicated()][0]!r} appears more than once. "
            "Keep one, or give each a name of its own."
        )


def _complete_annotations(samples: pd.DataFrame, index: pd.Index, cohort: str) -> pd.DataFrame:
    """Align the annotations with `index`, and give every sample a subject and a group."""
    samples = samples.set_axis(samples.index.astype(str))
    check_unique(samples.index, "sample", f"Cohort {cohort!r}, samples")
    # Format before reindexing, which would turn the subject 7 into 7.0.
    given = samples.reindex(columns=["subject", "group"]).astype(object).map(_format_label)
    given = given.astype(object).reindex(index)
    # A directory name has no slash, so default subjects differ between cohorts.
    subjects = index.to_series().map(lambda sample: get_patient(sample) or f"{cohort}/{sample}")
    defaults = {"subject": subjects, "group": "all"}
    design = {key: given[key].where(given[key].notna(), value) for key, value in defaults.items()}
    others = samples.drop(columns=list(design), errors="ignore").reindex(index)
    return pd.concat([pd.DataFrame(design).astype(str), others], axis=1)


def _format_label(value: object) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if pd.isna(value) else str(value).strip() or None


def _sort_labels(table: pd.DataFrame, location: str, ignore_case: bool = False) -> pd.DataFrame:
    """Convert labels to text and sort them, so that the order in a file changes no result."""
    index, columns = (pd.Index(axis.astype(str)).rename(None) for axis in table.axes)
    check_unique(index, "sample", location)
    check_unique(columns, "column", location)
    keys = columns.map(str.casefold) if ignore_case else columns
    table = table.copy(deep=False)
    table.index, table.columns = index, columns
    if index.is_monotonic_increasing and keys.is_monotonic_increasing:
        return table
    row_order, column_order = index.argsort(), keys.argsort()
    values = table.to_numpy()[np.ix_(row_order, column_order)]
    return pd.DataFrame(values, index[row_order], columns[column_order], copy=False)


def _convert_to_float(table: pd.DataFrame, units: str, location: str) -> pd.DataFrame:
    try:
        values = np.ascontiguousarray(table.to_numpy(dtype=float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"{location}: {error}. The table must hold numbers only.") from error
    table = pd.DataFrame(values, table.index, table.columns, copy=False)
    check_values(table, units, location)
    return table
