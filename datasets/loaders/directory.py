"""Reading a study directory, and a cohort with only RNA that is to be predicted from a study."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from metbench.datasets.io.files import SUFFIXES
from metbench.datasets.io.records import read_samples, rename_reserved_columns
from metbench.datasets.loaders import lookups
from metbench.datasets.loaders.assembly import (
    CohortTables,
    Lookups,
    assemble_cohort,
    list_notes,
    list_warnings,
    read_cohort_tables,
)
from metbench.datasets.loaders.pairing import SampleSheet
from metbench.datasets.preprocessing.genes import check_gene_overlap, strip_gene_version
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import resolve_synonym
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.study_config import CohortConfig, StudyConfig
from metbench.datasets.schema.units import RNA_UNITS, check_choice

# Each table of a cohort, and the prefix by which a misnamed one is recognized.
_TABLES = {"rna": "rna", "metabolites": "metab", "samples": "sample"}
_OUTPUT_MANIFESTS = (".metbench-outputs.json", ".report-files")
_STUDY_KEYS = {"min_fraction", "by_subject", "subject_ids", "covariates", "reference_cohorts"}


def read_study_directory(directory: Path) -> Study:
    """Read study.yaml, the optional lookup tables, and one cohort from each subdirectory.

    Parameters
    ----------
    directory
        The study directory, whose name becomes the study's.

    Returns
    -------
    The study. Its notes name each table's format and the columns that were set aside.
    """
    config_file = find_study_file(directory)
    subdirectories = (path for path in _list_entries(directory) if path.is_dir())
    files = {path.name: found for path in subdirectories if (found := _find_cohort_files(path))}
    if config_file is None or not files:
        raise InputError(
            f"{directory} has no {'cohort' if config_file else 'study.yaml'}. A study directory "
            "holds study.yaml, with rna_units and metabolite_units, and one directory for each "
            "cohort, with rna.csv, metabolites.csv and optionally samples.csv."
        )
    config = StudyConfig.read(config_file, files)
    configs = {
        n: config.get_cohort_config(n, "metabolites" in files[n], config_file) for n in files
    }
    gene_names = find_gene_names(directory)
    tables = _read_all_tables(files, configs, gene_names)
    _check_ignored_columns(tables, config_file)

    panels = (t.metabolites.values.columns for t in tables.values() if t.metabolites is not None)
    names = {name for panel in panels for name in panel}
    synonyms = lookups.read_synonyms(_find_file(directory, "metabolite_names"), names)
    path = _find_file(directory, "gene_lengths")
    lengths = lookups.read_gene_lengths(path, gene_names) if path else None
    shared = Lookups(synonyms, gene_names, lengths, config.covariates)
    cohorts, notes, warnings = {}, list[str](), list[str]()
    for name in files:
        cohorts[name] = assemble_cohort(name, tables[name], shared)
        notes += list_notes(name, tables[name])
        warnings += list_warnings(cohorts[name], tables.pop(name))
    check_gene_overlap({str(files[name]["rna"]): c.rna.columns for name, c in cohorts.items()})
    available = tuple(dict.fromkeys(key for c in cohorts.values() for key in c.samples.columns))
    for covariate in config.covariates:
        check_choice("one of covariates", covariate, available, str(config_file))

    path, reference = _find_file(directory, "metabolite_annotations"), config.isotope_reference
    return Study(
        directory.resolve().name,
        _unify_labels(_unify_labels(cohorts, "group"), "subject"),
        lookups.read_annotations(path, synonyms) if path else None,
        reference and resolve_synonym(reference, synonyms, "fractions"),
        notes=tuple(notes),
        warnings=tuple(warnings),
        synonyms=synonyms,
        gene_names=gene_names,
        source=config.join_text("source"),
        citation=config.join_text("citation"),
        terms=config.join_text("terms"),
        **config.model_dump(include=_STUDY_KEYS),
    )


def read_rna_cohort(
    path: str | Path,
    units: str,
    name: str,
    study: Study,
    samples: str | Path | pd.DataFrame | None = None,
) -> Cohort:
    """Read an RNA table as a study's own tables are read.

    Parameters
    ----------
    path
        A file, or a directory of one-sample files.
    units
        `counts`, `tpm` or `log`.
    name
        The cohort's name.
    study
        Its genes identify the table's orientation; its gene names and lengths apply.
    samples
        The sample annotations.

    Returns
    -------
    A cohort without metabolites.
    """
    check_choice("target_units", units, RNA_UNITS, str(path))
    path, sheet = Path(path).expanduser(), None
    config = (find_cohort_config(path) or CohortConfig()).model_copy(update={"rna_units": units})
    if isinstance(samples, pd.DataFrame):
        sheet = SampleSheet(
            "samples", rename_reserved_columns(samples.rename(index=str), "samples")
        )
    elif samples is not None:
        sheet = SampleSheet(str(samples), read_samples(samples, config.decimal_mark))
    genes = {f"cohort {key}": cohort.rna.columns for key, cohort in study.cohorts.items()}
    tables = read_cohort_tables(
        path, None, sheet, config, set(study.gene_names).union(*genes.values())
    )
    lengths = (c.gene_lengths for c in study.cohorts.values() if c.gene_lengths is not None)
    shared = Lookups({}, study.gene_names, next(lengths, None), study.covariates)
    cohort = assemble_cohort(name, tables, shared)
    check_gene_overlap({str(path): cohort.rna.columns, **genes})
    return cohort


def find_study_file(directory: Path) -> Path | None:
    """Return the directory's study.yaml or study.yml, in any letter case, or None."""
    return _find_file(directory, "study", (".yaml", ".yml"))


def find_gene_names(directory: Path) -> dict[str, str]:
    """Return the mapping in a study directory's gene_names.csv; empty if there is none."""
    path = _find_file(directory, "gene_names")
    return lookups.read_gene_names(path) if path else {}


def find_cohort_config(table: Path) -> CohortConfig | None:
    """Return the keys of study.yaml for a table, if it is a cohort's RNA or metabolites."""
    cohort = table.absolute().parent
    is_cohort_table = table.name.lower().split(".")[0] in ("rna", "metabolites")
    is_readable = os.access(cohort.parent, os.R_OK)  # Above a home directory, it often is not.
    if not (is_cohort_table and is_readable and (path := find_study_file(cohort.parent))):
        return None
    names = [entry.name for entry in _list_entries(cohort.parent)]
    return StudyConfig.read(path, names).get_cohort_config(cohort.name, False, path)


def _read_all_tables(
    files: Mapping[str, dict[str, Path]],
    configs: Mapping[str, CohortConfig],
    gene_names: Mapping[str, str],
) -> dict[str, CohortTables]:
    tables, genes = {}, set(gene_names)
    # Lone RNA tables and directories come last, when the other cohorts' genes are known.
    for name in sorted(
        files, key=lambda name: len(files[name]) == 1 or files[name]["rna"].is_dir()
    ):
        rna, metabolites, samples = (
            files[name]["rna"],
            *map(files[name].get, ("metabolites", "samples")),
        )
        config = configs[name]
        sheet = (
            SampleSheet(str(samples), read_samples(samples, config.decimal_mark))
            if samples
            else None
        )
        tables[name] = read_cohort_tables(rna, metabolites, sheet, config, genes)
        genes.update(map(strip_gene_version, tables[name].rna.values.columns.tolist()))
    return tables


def _check_ignored_columns(tables: Mapping[str, CohortTables], path: Path) -> None:
    """Refuse a name under ignore_columns that no table has: the intended column would be data."""
    ignored = {name for t in tables.values() for matrix in t.matrices for name in matrix.ignored}
    if absent := {name for t in tables.values() for name in t.config.ignore_columns} - ignored:
        raise InputError(
            f"{path}: ignore_columns lists {min(absent)!r}, which heads no column or row. Spell it "
            "exactly as the table does."
        )


def _list_entries(directory: Path) -> list[Path]:
    """List a directory, without the hidden and lock files of editors, Excel and macOS."""
    try:
        return sorted(p for p in directory.iterdir() if not p.name.startswith((".", "~$", "__")))
    except OSError as error:
        raise InputError(
            f"{directory} cannot be read: {error.strerror}. Check the path."
        ) from error


def _find_file(directory: Path, stem: str, suffixes: tuple[str, ...] = SUFFIXES) -> Path | None:
    names = [stem + suffix for suffix in suffixes]
    found = [path for path in _list_entries(directory) if path.name.lower() in names]
    if len(found) > 1:
        raise InputError(f"{directory} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def _find_cohort_files(directory: Path) -> dict[str, Path]:
    """Find a cohort's tables; none for a directory that is no cohort, such as one of results."""
    files = {stem: path for stem in _TABLES if (path := _find_file(directory, stem))}
    if (path := _find_file(directory, "rna", ("",))) and path.is_dir():
        files.setdefault("rna", path)
    if "rna" not in files and any((directory / name).exists() for name in _OUTPUT_MANIFESTS):
        return {}
    for stem, prefix in _TABLES.items():
        # Without another sign of a cohort, only the exact stem counts.
        prefix = prefix if files else f"{stem}."
        similar = (p for p in _list_entries(directory) if p.name.lower().startswith(prefix))
        if stem not in files and (path := next(filter(Path.is_file, similar), None)):
            raise InputError(
                f"{path} is not read. If it is the cohort's {stem} table, name it {stem} and "
                f"save it as one of {', '.join(SUFFIXES)}; if not, move it elsewhere."
            )
    if files and "rna" not in files:
        raise InputError(f"{directory} has no rna.csv. Add the cohort's RNA, or move it elsewhere.")
    return files


def _unify_labels(cohorts: dict[str, Cohort], column: str) -> dict[str, Cohort]:
    """Give the most frequent spelling to labels such as `Tumor` and `tumor.`, or `P 1` and `p1`."""
    counts = Counter(label for cohort in cohorts.values() for label in cohort.samples[column])
    # A sample without a subject has a generated one, which must stay distinct.
    prefixes = tuple(f"{name}/" for name in cohorts)
    keys = {
        label: label if label.startswith(prefixes) else _get_label_key(label) for label in counts
    }
    preferred = {
        keys[label]: label for label in sorted(counts, key=lambda x: (counts[x], -len(x), x))
    }
    names = {label: preferred[key] for label, key in keys.items()}
    return {
        name: cohort.with_samples(
            cohort.samples.assign(**{column: cohort.samples[column].map(names)})
        )
        for name, cohort in cohorts.items()
    }


def _get_label_key(label: str) -> str:
    """Ignore case, spacing and final punctuation, but tell `ER-` from `ER`, `1-12` from `11-2`."""
    key = unicodedata.normalize("NFKC", label).casefold().strip("\"'").rstrip(".,;: ")
    key = re.sub(r"(?<=[^\W_])[\s_\u2010-\u2014-]+(?=[^\W_])", " ", key)
    return re.sub(r"(?<=[^\W\d]) (?=\d)", "", key)
