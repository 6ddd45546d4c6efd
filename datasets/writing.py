"""Writing a study as a study directory that loads to the same values."""

import csv
import hashlib
import io
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import SIMULATED_SOURCE, Study

_MANIFEST = ".metbench-simulation"
"""Lists the SHA-256 and path of each file of a simulation, the only study that may be replaced."""
_STUDY_FILE_PATTERNS = (
    *("study.y*ml", "metabolite_names.*", "metabolite_annotations.*", "gene_lengths.*"),
    *("gene_names.*", "*/rna", "*/rna.*", "*/metabolites.*", "*/samples.*"),
)
# Simulations written by metbench 0.1 have no manifest, and are recognized by their labels.
_SIMULATED_LABEL = re.compile(
    r"sample|subject|group|gene|length|metabolite|class|[A-Z]\d+-[TN]|G\d+|(m\d+|glucose)( M\+\d)?"
)
_SIMULATED_SETTING = re.compile(
    rf"(rna_units|metabolite_units|isotope_reference|min_fraction): .*|source: {SIMULATED_SOURCE}"
)


def write_study(study: Study, folder: str | Path) -> None:
    """Write a study directory.

    Parameters
    ----------
    study
        A study without hidden cells.
    folder
        The directory, which is created if needed. If it holds a simulation that metbench wrote,
        unedited, that is replaced. Any other study file in it is an error, and nothing is written.
    """
    directory, tables = Path(folder).expanduser(), _collect_tables(study)
    try:
        replaceable = _find_replaceable_files(directory)
        _check_conflicts(directory, {*tables, Path("study.yaml")}, replaceable)
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=directory) as staging_name:
            staging = Path(staging_name)
            for path, table in tables.items():
                _write_csv(table, staging / path)
            config = yaml.safe_dump(_collect_settings(study), sort_keys=False, allow_unicode=True)
            (staging / "study.yaml").write_text(config, encoding="utf-8")
            paths = [*tables, Path("study.yaml")]
            # study.yaml goes first and comes last, so that an interrupted write leaves no study.
            for path in sorted(replaceable, key=lambda path: path.name != "study.yaml"):
                (directory / path).unlink()
                if path.parent.name and not any((directory / path.parent).iterdir()):
                    (directory / path.parent).rmdir()
            (directory / _MANIFEST).unlink(missing_ok=True)
            if study.source == SIMULATED_SOURCE:
                entries = "".join(f"{_describe_file(staging, path)}\n" for path in paths)
                (directory / _MANIFEST).write_text(entries, encoding="utf-8")
            for path in paths:
                (directory / path).parent.mkdir(exist_ok=True)
                (staging / path).replace(directory / path)
    except OSError as error:
        raise InputError(
            f"{directory} cannot be written: {error}. Choose another directory."
        ) from error


def _collect_tables(study: Study) -> dict[Path, pd.DataFrame]:
    tables: dict[str, pd.DataFrame] = {}
    for name, cohort in study.cohorts.items():
        if Path(name).name != name or name.startswith((".", "__")) or not name:
            raise InputError(f"The cohort {name!r} cannot name a directory. Rename it.")
        if cohort.unknown_mask.any():
            raise InputError(
                f"Cohort {name!r} has unknown cells, which a study directory would show as below "
                "detection. Write the study before hiding any."
            )
        # The tables are written under the samples' own IDs, so nothing is left to pair.
        samples = cohort.samples.drop(columns=["rna_id", "metabolite_id"], errors="ignore")
        by_stem = {"rna": cohort.rna, "metabolites": cohort.metabolites, "samples": samples}
        tables |= {f"{name}/{stem}": t.rename_axis("sample") for stem, t in by_stem.items()}
        if cohort.gene_lengths is not None:
            tables["gene_lengths"] = cohort.gene_lengths.rename_axis("gene").to_frame("length")
    if study.annotations is not None:
        tables["metabolite_annotations"] = study.annotations
    for stem, names, (key, value) in (
        ("metabolite_names", study.synonyms, ("synonym", "name")),
        ("gene_names", study.gene_names, ("gene", "symbol")),
    ):
        tables[stem] = pd.Series(dict(names), dtype=str).rename_axis(key).to_frame(value)
    return {Path(f"{stem}.csv"): table for stem, table in tables.items() if not table.empty}


def _collect_settings(study: Study) -> dict[str, Any]:
    cohorts = {
        name: {
            "rna_units": cohort.rna_units,
            "metabolite_units": cohort.metabolite_units,
            "metabolite_normalization": cohort.metabolite_normalization,
        }
        for name, cohort in study.cohorts.items()
    }
    first = next(iter(cohorts.values()))
    shared = {key: v for key, v in first.items() if all(c[key] == v for c in cohorts.values())}
    for name, cohort in study.cohorts.items():
        cohorts[name] = {k: v for k, v in cohorts[name].items() if k not in shared and v != "tic"}
        values = cohort.metabolites.to_numpy()
        if (values < 0).any() and (values == 0).any():
            cohorts[name]["zeros"] = "values"
    settings = {
        **{key: value for key, value in shared.items() if value != "tic"},
        **{key: getattr(study, key) for key in ("source", "citation", "terms")},
        **{key: getattr(study, key) for key in ("by_subject", "subject_ids", "isotope_reference")},
        **{key: list(getattr(study, key)) for key in ("covariates", "reference_cohorts")},
        "min_fraction": float(study.min_fraction) if study.is_tracing else None,
        "cohorts": {name: overrides for name, overrides in cohorts.items() if overrides},
    }
    return {key: value for key, value in settings.items() if value not in (None, "", [], {})}


def _list_study_files(directory: Path) -> set[Path]:
    return {
        path.relative_to(directory)
        for pattern in _STUDY_FILE_PATTERNS
        for path in directory.glob(pattern, case_sensitive=False)
    }


def _describe_file(directory: Path, path: Path) -> str:
    with (directory / path).open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.as_posix()}"


def _find_replaceable_files(directory: Path) -> set[Path]:
    """Find the unedited files of a simulation that metbench wrote."""
    paths = {
        path
        for path in _list_study_files(directory)
        if (directory / path).is_file()
        and (directory / path).resolve() == directory.resolve() / path
    }
    if (directory / _MANIFEST).is_file():
        entries = (directory / _MANIFEST).read_text(encoding="utf-8").splitlines()
        return {path for path in paths if _describe_file(directory, path) in entries}
    config = Path("study.yaml")
    lines = (directory / config).read_text(errors="replace").splitlines() if config in paths else []
    if f"source: {SIMULATED_SOURCE}" not in lines or not all(
        map(_SIMULATED_SETTING.fullmatch, lines)
    ):
        return set()
    return {config, *(path for path in paths if _has_simulated_labels(directory / path))}


def _has_simulated_labels(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        labels = [*file.readline().rstrip().split(","), *(line.partition(",")[0] for line in file)]
    return all(map(_SIMULATED_LABEL.fullmatch, labels))


def _check_conflicts(directory: Path, paths: set[Path], replaceable: set[Path]) -> None:
    """Refuse a file that would be overwritten, or be read as part of the new study."""
    existing = {path for path in paths if os.path.lexists(directory / path)}
    if conflicts := (existing | _list_study_files(directory)) - replaceable:
        raise InputError(
            f"{directory} already holds {min(conflicts)}, which is not part of an unedited "
            "simulation. Move it, or choose another directory."
        )


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    if set(table.dtypes) != {np.dtype(float)}:
        table = table.astype(object).map(_escape_formula)
        table.rename(index=_escape_formula, columns=_escape_formula).to_csv(
            path, lineterminator="\n"
        )
        return
    # Arrow formats floats exactly, and several times faster than DataFrame.to_csv.
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f"{_format_row([table.index.name, *table.columns.tolist()])}\n")
        for label, row in zip(table.index, table.to_numpy(), strict=True):
            cells = pa.array(row, from_pandas=True).cast(pa.string()).fill_null("")
            line = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), ",")[0]
            file.write(f"{_format_row([label])},{line.as_py()}\n")


def _format_row(labels: list[Any]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_formula, labels))
    return buffer.getvalue().removesuffix("\r\n")


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe, which the reader drops, to text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell
