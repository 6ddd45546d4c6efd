"""The target of an imputation: reading it, and naming its output directory."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from metbench.datasets.loaders.directory import read_rna_cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study
from metbench.harness.config import StoreConfig
from metbench.harness.outputs import read_manifest, reserve_directory
from metbench.harness.splitting.masking import (
    MIN_VISIBLE_COUNT,
    View,
    build_view,
    get_visible_cells,
)
from metbench.reports.renderers.filenames import to_safe_filename

MIN_TARGET_SAMPLE_COUNT = 3
_FILE_SUFFIXES = re.compile(r"(\.[A-Za-z]\w{0,6})?(\.(gz|bz2|xz|zip|zst))?(?=#|$)", re.IGNORECASE)

type TargetSource = str | Path | Cohort


def separate_target(
    study: Study,
    cohorts: list[str] | None,
    target: TargetSource,
    units: str | None,
    samples: str | Path | None,
) -> tuple[Study, Cohort]:
    """Return the reference and the target cohort, reading the target if it is a file."""
    reference = study.select(cohorts or study.cohorts)
    if isinstance(target, str) and target in study.cohorts:
        if not (others := [name for name in reference.cohorts if name != target]):
            raise InputError(f"target: {target} is the only cohort. Add one to learn from.")
        return study.select(others), study.cohorts[target]
    if not isinstance(target, Cohort):
        path = Path(target).expanduser()
        if not (path.exists() or Path(str(path).rpartition("#")[0]).is_file()):
            raise InputError(
                f"target: {target} is neither a file nor a cohort of {study.name}. "
                f"Name a table of RNA, or one of: {', '.join(study.cohorts)}."
            )
        if units is None:
            raise InputError(f"target_units: state what {path} holds: counts, tpm or log.")
        target = read_rna_cohort(path, units, _get_name(path), reference, samples)
    name = target.name
    while name in study.cohorts:
        name += " (target)"
    return reference, target.subset(target.samples.index, name)


def build_target_view(reference: Study, target: Cohort) -> View:
    """Return the view in which every metabolite that `target` lacks is to be predicted."""
    if len(target.samples) < MIN_TARGET_SAMPLE_COUNT:
        raise InputError(
            f"target: {target.name} has {len(target.samples)} samples. Predictions are ranks "
            f"within the target, so give it at least {MIN_TARGET_SAMPLE_COUNT}."
        )
    study = replace(reference, cohorts={**reference.cohorts, target.name: target})
    missing = study.metabolites.difference(get_visible_cells(study.cohorts[target.name]).columns)
    view = build_view(study, target.name, target.samples.index, missing)
    if view.target_metabolites.empty:
        raise InputError(
            f"target: no metabolite that {target.name} lacks is measured in {MIN_VISIBLE_COUNT} "
            f"samples of {', '.join(reference.cohorts)}. There is nothing to impute."
        )
    return view


def identify_target(study: Study, source: TargetSource, cohort: Cohort) -> str:
    """Return a hash that differs between targets, and stays when a target's file is corrected."""
    if isinstance(source, Cohort):
        identity = repr((source.name, cohort.samples.index.tolist()))
    elif source in study.cohorts:
        identity = repr((study.name, source))
    else:
        identity = str(Path(source).expanduser().resolve())
    return hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()


def choose_output_path(
    config: StoreConfig, source: TargetSource, cohort: Cohort, identity: str
) -> Path:
    """Return `out`, or `outputs/<name>/<target>`: with a suffix if another target has that."""
    if config.out:
        return config.output_path
    name = source.name if isinstance(source, Cohort) else _get_name(Path(source).expanduser())
    parent = StoreConfig(name=config.name).output_path
    default, suffixed = (
        StoreConfig(out=parent / to_safe_filename(leaf), job=config.job).output_path
        for leaf in (name, f"{name}-{identity[:8]}")
    )
    if suffixed.exists():
        return suffixed
    if not read_manifest(default) and (default / "samples.csv").is_file():  # 0.1.0 left no label.
        samples = pd.read_csv(default / "samples.csv", dtype=str, keep_default_na=False).iloc[:, 0]
        return default if samples.tolist() == cohort.samples.index.tolist() else suffixed
    return default if reserve_directory(default, "imputation", target=identity) else suffixed


def _get_name(path: Path) -> str:
    name = path.name if path.is_dir() or not (path.exists() or "#" in path.name) else ""
    name = name or _FILE_SUFFIXES.sub("", path.name, count=1)
    return path.absolute().parent.name if name == "rna" else name
