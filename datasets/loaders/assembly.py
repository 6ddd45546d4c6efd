"""From the files of one cohort to a validated `Cohort`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from metbench.datasets.formats.matrix import Matrix
from metbench.datasets.io.cells import normalize_spaces
from metbench.datasets.io.records import mask_null_labels, rename_reserved_columns
from metbench.datasets.loaders.pairing import SampleSheet, pair_samples
from metbench.datasets.loaders.tables import TableReader, clean_features, drop_empty_samples
from metbench.datasets.preprocessing.normalization import get_detected_values
from metbench.datasets.preprocessing.zeros import resolve_zeros
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import check_panel, resolve_synonym
from metbench.datasets.schema.study_config import CohortConfig
from metbench.datasets.schema.units import check_values

_WARNINGS = {
    "empty RNA samples": "samples have no RNA value and were dropped",
    "empty metabolite samples": "samples have no metabolite value and count as RNA only",
    "not in samples table": "samples have no row in the samples table",
}


@dataclass(frozen=True, eq=False)
class Lookups:
    """What a study declares for all its cohorts.

    Parameters
    ----------
    synonyms, gene_names, covariates
        As in `Study`.
    gene_lengths
        As in `Cohort`.
    """

    synonyms: Mapping[str, str] = field(default_factory=dict)
    gene_names: Mapping[str, str] = field(default_factory=dict)
    gene_lengths: pd.Series | None = None
    covariates: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CohortTables:
    """A cohort's tables as they were read, with samples in rows, and its keys in study.yaml."""

    rna: Matrix
    metabolites: Matrix | None
    sheet: SampleSheet | None
    config: CohortConfig

    @property
    def matrices(self) -> list[Matrix]:
        """The tables of values."""
        return [matrix for matrix in (self.rna, self.metabolites) if matrix is not None]


def read_cohort_tables(
    rna: Path,
    metabolites: Path | None,
    sheet: SampleSheet | None,
    config: CohortConfig,
    genes: Collection[str] = (),
) -> CohortTables:
    """Read a cohort's tables, each with the help of the others' sample IDs.

    Parameters
    ----------
    rna, metabolites
        The files.
    sheet
        The sample annotations.
    config
        The cohort's keys in study.yaml.
    genes
        The other cohorts' genes, which identify the orientation of an RNA table on its own.
    """
    listed = set() if sheet is None else sheet.ids
    if metabolites is None:
        return CohortTables(
            TableReader(rna, "rna", config).read(listed, genes=genes), None, sheet, config
        )
    reader, candidates, first_error = TableReader(metabolites, "metabolites", config), listed, None
    try:
        candidates = listed | reader.list_labels(listed)
    except InputError as error:
        first_error = error  # The RNA's sample IDs may yet resolve it.
    try:
        expression = TableReader(rna, "rna", config).read(candidates, genes=genes)
    except InputError as error:
        raise first_error or error from None
    levels = reader.read(listed.union(expression.values.index), paired_only=True)
    return CohortTables(expression, levels, sheet, config)


def assemble_cohort(name: str, tables: CohortTables, lookups: Lookups) -> Cohort:
    """Pair a cohort's samples, name its features, and drop what was not measured.

    Parameters
    ----------
    name
        The cohort's name.
    tables
        The result of `read_cohort_tables`.
    lookups
        The study's synonyms, gene names, gene lengths and covariates.

    Returns
    -------
    The cohort, whose `notes` count what was merged or dropped.
    """
    config, sheet = tables.config, tables.sheet
    rna = clean_features(tables.rna, "rna", config.rna_units, lookups.gene_names)
    notes = {"genes merged or unnamed": tables.rna.values.shape[1] - rna.values.shape[1]}
    rna, metabolites = pair_samples(rna, tables.metabolites, sheet)
    expression = drop_empty_samples(rna.values, rna.source)
    notes["empty RNA samples"] = len(rna.values) - len(expression)
    if config.rna_units == "counts" and lookups.gene_lengths is not None:
        _check_gene_lengths(expression.columns, lookups.gene_lengths, rna.source)
    samples = pd.DataFrame() if sheet is None else sheet.table
    if sheet is not None:
        notes["not in samples table"] = int((~expression.index.isin(samples.index)).sum())

    units, levels, unknown = config.metabolite_units or "normalized", pd.DataFrame(), None
    names: dict[str, str] = {}
    if metabolites is not None:
        copies = find_copied_columns(metabolites.values, samples)
        metabolites = replace(metabolites, values=metabolites.values.drop(columns=copies))
        metabolites = clean_features(metabolites, "metabolites")
        is_paired, source = metabolites.values.index.isin(expression.index), metabolites.source
        levels = metabolites.values.loc[is_paired]
        check_values(levels, units, source)
        names = {name: resolve_synonym(name, lookups.synonyms, units) for name in levels.columns}
        check_panel(names, units, source)
        if units in ("log", "normalized"):
            levels = resolve_zeros(levels, config.zeros, source)
        # Fractions of 0 are a finding: the tracer did not arrive.
        levels = drop_empty_samples(levels, source, is_zero_empty=units != "fractions")
        notes["empty metabolite samples"] = int(is_paired.sum()) - len(levels)
        notes["metabolites only"] = int((~is_paired).sum())
        levels = levels.rename(columns=names)
        unknown = None if metabolites.unknown is None else metabolites.unknown.rename(columns=names)
    for matrix in filter(None, (rna, metabolites)):
        annotations = extract_annotations(matrix, lookups.covariates)
        for key in annotations.columns.difference(samples.columns):
            samples = samples.join(annotations[key], how="outer")
    return Cohort(
        name,
        expression,
        levels,
        samples,
        config.rna_units or "tpm",
        units,
        unknown,
        spellings={name: spelling for spelling, name in names.items()},
        gene_lengths=lookups.gene_lengths,
        notes=notes,
        metabolite_normalization=config.metabolite_normalization,
    )


def list_warnings(cohort: Cohort, tables: CohortTables) -> Iterator[str]:
    """Yield the doubts about a cohort's files, for `Study.warnings`."""
    texts = [
        f"{cohort.notes[key]} {text}" for key, text in _WARNINGS.items() if cohort.notes.get(key)
    ]
    texts += [warning for matrix in tables.matrices for warning in matrix.warnings]
    if not tables.config.zeros and (zero_count := (get_detected_values(cohort) == 0).sum()):
        texts.append(
            f"{zero_count} zeros count as measured, since the table has negative values too"
        )
    if cohort.samples["subject"].str.startswith(f"{cohort.name}/").all():
        texts.append(
            "no subjects are listed, so a split keeps a patient's samples together only if their "
            "RNA shows that they are related"
        )
    return (f"{cohort.name}: {text}" for text in texts)


def list_notes(name: str, tables: CohortTables) -> Iterator[str]:
    """Yield each table's format and what was set aside from it, for `Study.notes`."""
    for matrix in tables.matrices:
        sheet = (
            pd.DataFrame() if tables.sheet is None or matrix is tables.rna else tables.sheet.table
        )
        ignored = ", ".join([*matrix.ignored, *find_copied_columns(matrix.values, sheet)])
        note = f"{name}: {Path(matrix.source).name}: {matrix.format_name}"
        yield note + f"; not read as values: {ignored}" * bool(ignored)
    known = set(tables.rna.values.index).union(tables.sheet.ids if tables.sheet else ())
    if unpaired := [label for label in tables.matrices[-1].values.index if label not in known]:
        labels = ", ".join(unpaired[:20] + ["..."] * (len(unpaired) > 20))
        yield f"{name}: dropped from the metabolites, as no RNA has these IDs: {labels}"


def find_copied_columns(values: pd.DataFrame, samples: pd.DataFrame) -> list[str]:
    """Find the columns that repeat an annotation. A name proves nothing: `glucose` may be both."""
    samples = samples.reindex(values.index)
    names = values.columns[values.columns.isin(samples.columns) & ~values.columns.duplicated(False)]
    numbers = {name: pd.to_numeric(samples[name], "coerce").astype(float) for name in names}
    return [name for name in names if values[name].astype(float).equals(numbers[name])]


def extract_annotations(matrix: Matrix, covariates: Collection[str] = ()) -> pd.DataFrame:
    """Return the subjects, groups and `covariates` that stand beside a table's values."""
    annotations = rename_reserved_columns(matrix.annotations, matrix.source)
    keys = list(dict.fromkeys(["subject", "group", *covariates]))
    return mask_null_labels(annotations.filter(keys).map(normalize_spaces)).dropna(
        axis=1, how="all"
    )


def _check_gene_lengths(genes: pd.Index, lengths: pd.Series, source: str) -> None:
    is_known = genes.isin(lengths.index)
    if is_known.mean() < 0.5:
        raise InputError(
            f"{source}: gene_lengths has {is_known.sum():,} of its {len(genes):,} genes. The first "
            f"has IDs like {genes[~is_known][0]!r}, the second like "
            f"{''.join(lengths.index[:1])!r}. Use the same kind of ID in both, or remove "
            "gene_lengths to get counts per million."
        )
