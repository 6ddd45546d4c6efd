"""Exports: runs and their fits as plain files, and their import into a store."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from metbench.datasets.schema.errors import InputError
from metbench.harness.tracking.schema import FitArchive, FitResult, Run, has_valid_files

if TYPE_CHECKING:
    from metbench.harness.tracking.mlflow_store import ActiveRun, MlflowStore

_INDEX_FILE = "runs.json"


class Export:
    """A directory that `write_export` wrote. It implements `FitArchive`.

    Parameters
    ----------
    path
        The directory. Nothing outside it is read: a symbolic link in it is refused.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser()
        try:
            index = json.loads((self._path / _INDEX_FILE).read_bytes())
            for run_id in [*index["runs"], *index["fits"]]:
                if not run_id.isalnum():
                    raise ValueError(f"{run_id!r} is not the ID of a run")
            for entry in (e for part in ("runs", "fits") for e in self._path.glob(f"{part}/**")):
                if entry.is_symlink():
                    raise ValueError(f"{entry} is a symbolic link")
            self._runs = [Run.read(self._path / "runs" / run_id) for run_id in index["runs"]]
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"from: {path} is not a complete export ({error}). "
                "Name a directory that `metbench export out=DIRECTORY` wrote."
            ) from error
        self._fit_ids = set(index["fits"])

    def list_runs(self, run_id: str | None = None) -> list[Run]:
        """Return all runs, newest first, or only the one with `run_id`."""
        return [run for run in self._runs if run_id in (None, run.id)]

    def has_fit(self, run_id: str) -> bool:
        """Return whether the export holds the fit."""
        return run_id in self._fit_ids

    def get_fit_directory(self, run_id: str) -> Path:
        """Return the directory of the fit."""
        return self._path / "fits" / run_id

    def save_fit_file(self, run_id: str, name: str, content: bytes) -> None:
        """Do nothing: an export is read-only."""


def write_export(runs: Sequence[Run], archive: FitArchive, directory: Path) -> None:
    """Write `runs` and their fits to `directory`, which is new or holds an export of them."""
    if directory.is_dir() and any(directory.iterdir()) and not _is_export(directory):
        raise InputError(f"out: {directory} already holds other files. Name a new directory.")
    if {path.name for path in directory.glob("runs/*")} - {run.id for run in runs}:
        raise InputError(f"out: {directory} holds an export of other runs. Name a new directory.")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _INDEX_FILE).touch()
    fit_ids = {fit.run_id for run in runs for fit in run.fits if archive.has_fit(fit.run_id)}
    for fit_id in fit_ids:
        source = archive.get_fit_directory(fit_id)
        shutil.copytree(source, directory / "fits" / fit_id, dirs_exist_ok=True)
    for run in runs:
        run.write(directory / "runs" / run.id)
    index = {"runs": [run.id for run in runs], "fits": sorted(fit_ids)}
    (directory / _INDEX_FILE).write_text(json.dumps(index, indent=1))


def import_runs(export: Export, store: MlflowStore, ignored_file: str) -> list[Run]:
    """Copy the runs that `store` lacks, with their fits but without their `ignored_file`.

    Returns
    -------
    The runs that were added, under their new IDs.
    """
    for fit in (fit for run in export.list_runs() for fit in run.fits):
        is_expected = export.has_fit(fit.run_id) and not fit.error
        if is_expected and not has_valid_files(directory := export.get_fit_directory(fit.run_id)):
            raise InputError(f"from: the files in {directory} are missing or damaged.")
    new_ids, added = store.find_copies(), []

    def copy_fit(fit: FitResult, parent: ActiveRun) -> FitResult:
        if fit.run_id not in new_ids and export.has_fit(fit.run_id):
            with parent.start_fit(fit, source_id=fit.run_id) as child:
                source, ignore = (
                    export.get_fit_directory(fit.run_id),
                    shutil.ignore_patterns(ignored_file),
                )
                shutil.copytree(source, child.directory, ignore=ignore, dirs_exist_ok=True)
                child.finish_fit(fit, {}, {})
            new_ids[fit.run_id] = child.id
        return replace(fit, run_id=new_ids.get(fit.run_id, ""))

    for run in reversed(export.list_runs()):
        if run.id not in new_ids:
            name = f"{', '.join(run.studies)} (imported)"
            with store.start_run(name, run.config, run.versions, run.id) as parent:
                fits = [copy_fit(fit, parent) for fit in run.fits]
                added.append(replace(run, id=parent.id, fits=fits))
                parent.save_list(added[-1], is_imported=True)
                parent.finish()
    return added


def _is_export(directory: Path) -> bool:
    """An interrupted export has an empty index."""
    try:
        text = (directory / _INDEX_FILE).read_bytes()
        return not text or json.loads(text).keys() == {"runs", "fits"}
    except OSError, ValueError, AttributeError:
        return False
