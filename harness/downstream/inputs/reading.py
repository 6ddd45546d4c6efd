"""The steps of `read_inputs`. Each adds to `notes` what a reader of the report should know."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from metbench.datasets.io.records import read_records, read_samples
from metbench.datasets.loaders.assembly import extract_annotations, find_copied_columns
from metbench.datasets.loaders.directory import find_cohort_config, find_gene_names
from metbench.datasets.loaders.pairing import check_match
from metbench.datasets.loaders.tables import TableReader, clean_features, drop_empty_samples
from metbench.datasets.preprocessing.zeros import resolve_zeros
from metbench.datasets.schema import barcodes
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import check_panel
from metbench.datasets.schema.units import is_log_scale, normalize_rna
from metbench.harness.downstream.base import TableSource
from metbench.harness.downstream.inputs.clinical import Sheets
from metbench.reports.renderers.filenames import to_safe_filename

_ID_COLUMNS = {"rna": "rna_id", "metabolites": "metabolite_id"}


def name_layers(
    layers: Sequence[TableSource] | Mapping[str, TableSource] | None,
) -> dict[str, TableSource]:
    """Give each layer a unique name: its key in `layers`, or else the stem of its file."""
    named: dict[str, TableSource] = {}
    pairs = layers.items() if isinstance(layers, Mapping) else [("", s) for s in _to_list(layers)]
    for key, source in pairs:
        stem = "layer" if isinstance(source, pd.DataFrame) else Path(source).name.split(".")[0]
        name, count = key or stem, 1
        while name in named or name in _ID_COLUMNS:
            count += 1
            name = f"{key or stem}_{count}"
        named[name] = source
    return named


def read_sheets(
    samples: TableSource | Sequence[TableSource] | None, tables: Iterable[TableSource]
) -> Sheets:
    """Read the sample annotations; by default, the samples file beside each of the `tables`."""
    sources = _to_list(samples)
    if not sources:
        paths = [Path(path).expanduser() for path in tables if not isinstance(path, pd.DataFrame)]
        directories = dict.fromkeys(_find_impute_directory(path) or path.parent for path in paths)
        sources = [path for root in directories for path in sorted(root.glob("samples.*"))[:1]]
    return [
        ("the samples table", s) if isinstance(s, pd.DataFrame) else (str(s), read_samples(s))
        for s in sources
    ]


def read_tables(
    sources: Mapping[str, TableSource], sheets: Sheets, reliable_only: bool, notes: list[str]
) -> tuple[dict[str, pd.DataFrame], Sheets]:
    """Read the tables of values. A TCGA sample gets the barcode of the first table that has it.

    Parameters
    ----------
    sources
        Each table by name: `rna`, `metabolites` or a layer's.
    sheets
        The result of `read_sheets`.
    reliable_only
        Whether to keep only the reliable metabolites of an imputed table.
    notes
        Is extended with what was dropped or rescaled.

    Returns
    -------
    The tables by name, and the subjects and groups that stand beside their values.
    """
    tables: dict[str, pd.DataFrame] = {}
    embedded: Sheets = []
    for name, source in sources.items():
        seen = list(dict.fromkeys(sample for table in tables.values() for sample in table.index))
        table, annotations, units = source, pd.DataFrame(), None
        if not isinstance(table, pd.DataFrame):
            table, annotations, units = _read_file(name, Path(table), seen, sheets, notes)
        row_count, is_zero_empty = len(table), name in _ID_COLUMNS and not is_log_scale(table)
        table = drop_empty_samples(table, f"The table of {name}", is_zero_empty)
        if empty_count := row_count - len(table):
            notes.append(
                f"{empty_count} of the {row_count} rows of {name} are empty, and left out."
            )
        if reliable_only and isinstance(source, str | Path):
            table = _select_reliable(table, Path(source), notes)
        if name == "rna":
            table = _normalize_expression(table, units, notes)
        unmatched = [sample for sample in seen if sample not in table.index]
        rows = barcodes.match_rows(pd.Index(sorted(unmatched)), table.index.difference(seen))
        aliases = {row: sample for sample, row in rows.drop_duplicates().items()}
        table = table.rename(index=aliases)
        if seen:
            others = " or ".join(tables), list(map(str, seen))
            check_match((name, table.index.astype(str)), others, "Give them the same IDs.")
        tables[name] = table
        embedded += [] if annotations.empty else [(str(source), annotations.rename(index=aliases))]
    return tables, embedded


def drop_annotation_columns(
    tables: Mapping[str, pd.DataFrame], annotations: pd.DataFrame, notes: list[str]
) -> dict[str, pd.DataFrame]:
    """Drop the columns that copy an annotation: an outcome among the values predicts itself."""
    retained = {}
    for name, table in tables.items():
        if copies := find_copied_columns(table, annotations):
            notes.append(f"Left out of {name}, as the samples table has them: {', '.join(copies)}.")
        if len(copies) == table.shape[1]:
            raise InputError(f"Every column of {name} is in the samples table too. Keep one copy.")
        retained[name] = table.drop(columns=copies)
    return retained


def _read_file(
    name: str, path: Path, seen: list[str], sheets: Sheets, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """Return the values, the annotations beside them, and the RNA units in study.yaml."""
    kind, column = name if name in _ID_COLUMNS else "other", _ID_COLUMNS.get(name)
    id_columns = (sheet[column].dropna() for _, sheet in sheets if column in sheet)
    aliases = {alias: sample for ids in id_columns for sample, alias in ids.items()}
    known = {*seen, *aliases, *(sample for _, sheet in sheets for sample in sheet.index)}
    path = path.expanduser()
    config = None if kind == "other" else find_cohort_config(path)
    matrix = TableReader(path, kind, config).read(set(map(str, known)))
    gene_names = find_gene_names(path.absolute().parents[1]) if config and kind == "rna" else {}
    matrix = clean_features(matrix, kind, gene_names=gene_names)
    if matrix.ignored:
        notes.append(f"Not read as values of {name}: {', '.join(matrix.ignored)}.")
    notes += [f"{warning}." for warning in matrix.warnings]
    values = matrix.values.rename(index=aliases)
    if kind == "metabolites":
        check_panel({feature: feature for feature in values}, "normalized", matrix.source)
        values = resolve_zeros(values, config.zeros, matrix.source) if config else values
    annotations = extract_annotations(matrix).rename(index=aliases)
    return values, annotations, config.rna_units if config else None


def _normalize_expression(rna: pd.DataFrame, units: str | None, notes: list[str]) -> pd.DataFrame:
    if units is None:
        values = np.nan_to_num(rna.to_numpy(dtype=float))
        are_counts = values.min() >= 0 and values.max() > 1000 and (values == values.round()).all()
        units = "counts" if are_counts else "tpm"
    if units == "counts":
        notes.append("The RNA table holds counts, so it was scaled to counts per million.")
    return normalize_rna(rna.astype(float), units, lengths=None)


def _to_list(sources: TableSource | Sequence[TableSource] | None) -> list[TableSource]:
    return [sources] if isinstance(sources, str | Path | pd.DataFrame) else list(sources or ())


def _find_impute_directory(path: Path) -> Path | None:
    """Return the output directory of `metbench impute`, if this table is one that it wrote."""
    parent = path.expanduser().resolve().parent
    is_imputed = parent.name == "imputed" and (parent.parent / "reliability.csv").is_file()
    return parent.parent if is_imputed else None


def _select_reliable(table: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    if (directory := _find_impute_directory(path)) is None:
        return table
    listing, stem = (
        directory / "reliability.csv",
        path.name.removesuffix(".gz").removesuffix(".csv"),
    )
    records = read_records(listing, required=["method", "metabolite", "reliable"])
    records = records[records["method"].map(to_safe_filename) == stem]
    if records.empty:
        raise InputError(
            f"{listing} has no row for the method of {path.name}. Keep the file's name as "
            "`metbench impute` wrote it, or use every metabolite with reliable_only=false."
        )
    is_reliable = records["reliable"].str.lower().isin(["true", "1"])
    reliable = table.loc[:, table.columns.isin(records.loc[is_reliable, "metabolite"])]
    if reliable.columns.empty:
        raise InputError(
            f"None of the {table.shape[1]} metabolites in {path} is reliable, says {listing}. "
            "To analyze them anyway, add reliable_only=false."
        )
    notes.append(
        f"{path.name} is imputed, so only its reliable metabolites are used: {reliable.shape[1]} "
        f"of {table.shape[1]}. For all of them, add reliable_only=false."
    )
    return reliable
