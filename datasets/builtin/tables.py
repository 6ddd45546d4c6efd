"""Tables of the public studies: read from R's formats, and cached once parsed."""

import contextlib
import hashlib
import json
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metbench.datasets.builtin.download import RemoteFile, get_cache_directory
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.study import Study

type Paths = Mapping[str, Path]
"""The cached downloads of a study, by file name."""

_COHORT_TABLES = ("rna", "metabolites", "samples")
_COHORT_SETTINGS = ("rna_units", "metabolite_units", "spellings", "notes")


def read_r_object(path: Path) -> Any:
    """Read the object of an .rds file, or the objects of an .rda or .RData file by name."""
    import rdata

    read = rdata.read_rds if path.suffix == ".rds" else rdata.read_rda
    with warnings.catch_warnings():
        # Tibbles and Bioconductor's classes come back as data frames and namespaces, as needed.
        warnings.filterwarnings("ignore", "Missing constructor for R class")
        return read(path, default_encoding="utf-8")


def transpose_matrix(matrix: Any) -> pd.DataFrame:
    """Convert an R matrix or data frame of features × samples to samples × features."""
    table = matrix if isinstance(matrix, pd.DataFrame) else matrix.to_pandas()
    features, samples = (pd.Index([str(label).strip() for label in axis]) for axis in table.axes)
    return pd.DataFrame(table.to_numpy(dtype=float, na_value=np.nan).T, samples, features)


def make_annotations(names: Iterable[str], classes: Iterable[str | None]) -> pd.DataFrame:
    """Tabulate the class of each metabolite that has one, in one capitalization."""
    table = pd.DataFrame({"class": pd.array(list(classes), dtype="string")}, index=list(names))
    return table.mask(table == "NA").dropna().map(str.capitalize)


def parse_with_cache(
    name: str, files: Mapping[str, RemoteFile], parse: Callable[[Paths], Study]
) -> Study:
    """Parse downloaded files, or read the result of an earlier call.

    Parameters
    ----------
    name
        The study's name.
    files
        The verified downloads, by name.
    parse
        Builds the study, with annotations, from the files.

    Returns
    -------
    The study's cohorts, annotations, notes and warnings, equal whether parsed or cached.
    """
    checksums = sorted(file.checksum for file in files.values())
    key = hashlib.sha256(json.dumps([_hash_source_code(), checksums]).encode()).hexdigest()
    path = get_cache_directory() / "parsed" / f"{name}-{key[:16]}.npz"
    # An absent or damaged archive is parsed again. It holds no pickle, so it runs no code.
    errors = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile
    with contextlib.suppress(*errors), path.open("rb") as file, np.load(file) as archive:
        return _decode_study(name, archive)
    arrays = _encode_study(parse({name: file.path for name, file in files.items()}))
    staging = path.with_name(f".{uuid.uuid4().hex}.npz")
    with contextlib.suppress(OSError):  # A read-only cache costs only time.
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            np.savez(staging, allow_pickle=False, **arrays)
            staging.replace(path)
        finally:
            staging.unlink(missing_ok=True)
    return _decode_study(name, arrays)


@cache
def _hash_source_code() -> str:
    """Hash the `datasets` package, so that a change to any parser invalidates the cache."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _encode_study(study: Study) -> dict[str, Any]:
    tables = {"annotations": study.annotations}
    cohorts = {}
    for name, cohort in study.cohorts.items():
        tables |= {f"{name}/{field}": getattr(cohort, field) for field in _COHORT_TABLES}
        cohorts[name] = {field: getattr(cohort, field) for field in _COHORT_SETTINGS}
    metadata = {"cohorts": cohorts, "notes": study.notes, "warnings": study.warnings}
    arrays = {"metadata": np.array(json.dumps(metadata, default=int))}
    for name, table in tables.items():
        assert table is not None
        if name.endswith(("annotations", "samples")):
            arrays[name] = table.astype("string").fillna("").to_numpy(dtype=str)
        else:
            arrays[name] = table.to_numpy()
        for axis_name, axis in (("index", table.index), ("columns", table.columns)):
            arrays[f"{name}/{axis_name}"] = np.array(axis.tolist(), dtype=str)
    return arrays


def _decode_study(name: str, arrays: Mapping[str, np.ndarray]) -> Study:
    def decode_table(key: str) -> pd.DataFrame:
        values = arrays[key]
        axes = (pd.Index(arrays[f"{key}/{axis}"].tolist()) for axis in ("index", "columns"))
        table = pd.DataFrame(values, *axes, copy=False)
        return table if values.dtype == float else table.mask(table == "")

    metadata = json.loads(arrays["metadata"].item())
    cohorts = {}
    for cohort, settings in metadata["cohorts"].items():
        tables = {field: decode_table(f"{cohort}/{field}") for field in _COHORT_TABLES}
        cohorts[cohort] = Cohort(cohort, **tables, **settings)
    notes, doubts = tuple(metadata["notes"]), tuple(metadata["warnings"])
    return Study(name, cohorts, decode_table("annotations"), notes=notes, warnings=doubts)
