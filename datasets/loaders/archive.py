"""The UnitedMet authors' data (Zenodo 10.5281/zenodo.11286535), as loose files or a tree."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from metbench.datasets.io.records import read_records
from metbench.datasets.loaders.assembly import (
    CohortTables,
    Lookups,
    assemble_cohort,
    list_warnings,
    read_cohort_tables,
)
from metbench.datasets.loaders.pairing import SampleSheet
from metbench.datasets.preprocessing.genes import check_gene_overlap
from metbench.datasets.schema.cohort import check_unique
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.study_config import CohortConfig
from metbench.datasets.schema.units import FRACTION_TOLERANCE

_METABOLITE_DIRECTORY, _RNA_DIRECTORY, _RNA_PREFIX = "MET_matched_", "RNA_matched_", "matched_tpm_"
_MAIN_STUDY = "ccRCC"
_ISOTOPE_REFERENCES = dict.fromkeys(("isotope", "MITO", "NSCLC_human"), "Pyruvate m+3")
_CONFIG = CohortConfig(
    rna_units="tpm", metabolite_units="intensity", genes_in_rows=False, metabolites_in_rows=False
)


def find_archive(directory: Path) -> Path | None:
    """Return the directory that holds the metabolite tables, or None for any other layout."""
    if directory.resolve().name.startswith(_METABOLITE_DIRECTORY):
        return directory.resolve()
    pattern = f"{_METABOLITE_DIRECTORY}*/"
    found = sorted([*directory.glob(pattern), *directory.glob(f"data/{pattern}")])
    chosen = [path for path in found if path.name == _METABOLITE_DIRECTORY + _MAIN_STUDY] or found
    if len(chosen) > 1:
        raise InputError(
            f"{directory} holds several studies. Name one: {', '.join(map(str, found))}."
        )
    if not chosen and any(directory.glob("matched_Harmonized_*.csv*")):
        return directory
    return chosen[0] if chosen else None


def read_archive(directory: Path) -> Study:
    """Read the result of `find_archive`: MET_matched_<type>, or a directory of the loose files."""
    if directory.name.startswith(_METABOLITE_DIRECTORY):
        name, root = directory.name.removeprefix(_METABOLITE_DIRECTORY), directory.parent
        rna_files = (root / f"{_RNA_DIRECTORY}{name}").glob(f"{_RNA_PREFIX}*.csv*")
        files = [*directory.glob("[!.]*.csv*"), *rna_files]
    else:
        name, root = _MAIN_STUDY, directory
        patterns = (f"{_RNA_PREFIX}*.csv*", "matched_Harmonized_*.csv*")
        files = [path for pattern in patterns for path in directory.glob(pattern)]
    mapping = root / f"MasterMapping_{name}.csv"
    if name == _MAIN_STUDY and not mapping.exists():
        raise InputError(
            f"{mapping} is missing. It pairs the samples: copy it from the directory data of the "
            "repository reznik-lab/UnitedMet."
        )
    return read_unitedmet_tables(files, mapping if mapping.exists() else None, name)


def read_unitedmet_tables(
    files: Iterable[Path], mapping_file: Path | None, name: str = _MAIN_STUDY
) -> Study:
    """Read the authors' tables, wherever they are, as one cohort for each data set.

    Parameters
    ----------
    files
        `matched_tpm_<dataset>.csv` for RNA, and any other name that ends in `_<dataset>.csv`
        for metabolites.
    mapping_file
        The table that pairs `RNAID` with `MetabID`. Without it, both tables need the same IDs.
    name
        The authors' name for the study, which selects the isotope reference.

    Returns
    -------
    The study, whose samples go by their RNA's ID.
    """
    stems = {path: path.name.split(".csv")[0] for path in sorted(files)}
    rna_files = {
        s.removeprefix(_RNA_PREFIX): p for p, s in stems.items() if s.startswith(_RNA_PREFIX)
    }
    metabolite_files: dict[str, Path] = {}
    for path in (path for path in stems if path not in rna_files.values()):
        datasets = [key for key in rna_files if f"_{stems[path]}".endswith(f"_{key}")]
        if not datasets or metabolite_files.setdefault(max(datasets, key=len), path) != path:
            raise InputError(
                f"{path} has no RNA table of its own. Each table whose name ends in _<dataset>.csv "
                f"needs a {_RNA_PREFIX}<dataset>.csv."
            )
    if not metabolite_files:
        raise InputError(f"The study {name} has no metabolite table. Download the whole record.")
    mapping = mapping_file and read_records(mapping_file, ["MetabID", "RNAID", "sub_dir", "TN"])
    cohorts, warnings = {}, list[str]()
    for key, path in rna_files.items():
        sheet = None if mapping is None else _create_sheet(mapping, key, str(mapping_file))
        tables = _read_tables(path, metabolite_files.get(key), sheet)
        cohorts[key] = assemble_cohort(key, tables, Lookups())
        warnings += list_warnings(cohorts[key], tables)
    check_gene_overlap({str(rna_files[key]): cohort.rna.columns for key, cohort in cohorts.items()})
    return Study(
        name,
        cohorts,
        isotope_reference=_ISOTOPE_REFERENCES.get(name),
        source="The UnitedMet authors' archive (Zenodo 10.5281/zenodo.11286535)",
        warnings=tuple(warnings),
    )


def _create_sheet(mapping: pd.DataFrame, dataset: str, source: str) -> SampleSheet:
    rows = mapping[mapping["sub_dir"] == dataset].dropna(subset="RNAID")
    if rows.empty:
        raise InputError(f"{source} has no row whose sub_dir is {dataset!r}. Add its samples.")
    names = {"RNAID": "rna_id", "MetabID": "metabolite_id", "TN": "group"}
    table = rows[list(names)].rename(columns=names).set_axis(rows["RNAID"].tolist())
    # CPTAC appends -T or -A to a patient's ID. The other IDs do not show the patient.
    table["subject"] = table["rna_id"].str.extract(r"^(C3[LN]-\d+)", expand=False)
    check_unique(table.index, "RNAID", source)
    return SampleSheet(source, table)


def _read_tables(rna: Path, metabolites: Path | None, sheet: SampleSheet | None) -> CohortTables:
    tables = read_cohort_tables(rna, metabolites, sheet, _CONFIG)
    if metabolites is None or tables.metabolites is None:
        return tables
    # In this layout, a wholly empty column was not measured.
    values, config = tables.metabolites.values.dropna(axis=1, how="all"), _CONFIG
    if "isotope" in metabolites.name:
        units = "isotopologues" if (values > 1 + FRACTION_TOLERANCE).any(axis=None) else "fractions"
        config = config.model_copy(update={"metabolite_units": units})
    if sheet is None and values.index.intersection(tables.rna.values.index).empty:
        raise InputError(
            f"{metabolites} and {rna} have no sample ID in common, and metbench never pairs by "
            "position. If their rows are in the same order, copy the first column of one into the "
            "other."
        )
    return replace(tables, metabolites=replace(tables.metabolites, values=values), config=config)
