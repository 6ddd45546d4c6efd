"""`report`, `export` and `import_results`: what needs only the stored fits."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metbench.datasets.schema.errors import InputError
from metbench.harness.config import ReportConfig, StoreConfig
from metbench.harness.evaluation.merging import merge_runs
from metbench.harness.evaluation.results import TABLE_NAMES, Results, compute_results
from metbench.harness.evaluation.scoring import SCORES_FILE
from metbench.harness.outputs import OutputDirectory
from metbench.harness.tracking.export import Export, import_runs, write_export
from metbench.harness.tracking.schema import FitArchive, Run
from metbench.reports.benchmark import REPORT_PATTERNS, write_benchmark_report

if TYPE_CHECKING:
    from metbench.harness.tracking.mlflow_store import MlflowStore

MATCHES_FILE = "metabolite_matches.csv"
_PARTIAL_NOTE = (
    "Partial: this run only, while the experiment holds other results. "
    "`metbench report` merges them."
)
_RUN_PATTERNS = ("predictions/**/[0-9]*/*.csv", MATCHES_FILE)
"""The files that only `run` can write, since they need the study."""


def report(**options: Any) -> Results:
    """Merge the runs of an experiment, and write the tables and the report.

    Parameters
    ----------
    **options
        The keys of `metbench report`, which `ReportConfig` lists, with `source` for `from`.

    Returns
    -------
    Results
        The tables.
    """
    config = ReportConfig.parse(**options)
    archive: FitArchive = Export(config.source) if config.source else _open_store(config)
    runs = _list_runs(archive, config.run)
    outputs = open_benchmark_outputs(config)
    keys = {"metrics", "methods", "labels", "baseline", "chosen", "well_predicted"}
    results = compute_results(runs, archive, **{key: getattr(config, key) for key in keys})
    # The predictions of an earlier run stay only if none of its fits is superseded or left out.
    run_id, merged = outputs.labels.get("run", ""), merge_runs(runs, archive)[0]["fit"]
    predicted = {fit.run_id for run in archive.list_runs(run_id) for fit in run.fits}
    is_covered = bool(predicted) and predicted <= {fit.run_id for fit in merged}
    is_covered |= outputs.is_format_1 and not config.run
    with outputs.replace(_RUN_PATTERNS * is_covered, run=run_id * is_covered) as staging:
        write_benchmark_report(
            results.tables,
            results.notes,
            staging,
            figures=config.figures,
            previous=outputs.path,
            partial=describe_partial(runs[0], archive) if config.run else "",
        )
    return results


def export(out: str | Path, *, run: str | None = None, **options: Any) -> list[Run]:
    """Copy the runs of an experiment, with their fits, to a directory of plain files.

    Parameters
    ----------
    out
        A new directory, or an earlier export of the same runs.
    run
        The ID of one run. None is all.
    **options
        `name` and `tracking_uri`.

    Returns
    -------
    list of Run
        The exported runs.
    """
    store = _open_store(StoreConfig.parse(**options))
    runs = _list_runs(store, run)
    write_export(runs, store, Path(out).expanduser())
    return runs


def import_results(source: str | Path, **options: Any) -> list[Run]:
    """Add the runs of an export to an experiment, where they are reported and reused.

    Nothing in the export is executed, and only the store is written to.

    Parameters
    ----------
    source
        A directory that `export` wrote.
    **options
        `name` and `tracking_uri`.

    Returns
    -------
    list of Run
        The runs that the experiment did not hold yet.
    """
    config, exported = StoreConfig.parse(**options), Export(Path(source))
    return import_runs(exported, _open_store(config, create=True), SCORES_FILE)


def open_benchmark_outputs(config: StoreConfig) -> OutputDirectory:
    """Check the output directory of a benchmark or its report."""
    patterns = *REPORT_PATTERNS, *_RUN_PATTERNS, *(f"{name}.csv" for name in TABLE_NAMES)
    return OutputDirectory(config.output_path, "benchmark", patterns)


def describe_partial(run: Run, archive: FitArchive) -> str:
    """Return a sentence if `archive` has a study, splitter, target or setting that `run` lacks."""

    def list_cells(*runs: Run) -> set[str]:
        return {
            str((f.study, f.splitter, f.target, f.method, sorted(f.method_settings.items())))
            for run in runs
            for f in run.fits
        }

    with suppress(InputError):  # Another run's record is damaged.
        if list_cells(*archive.list_runs()) <= list_cells(run):
            return ""
    return _PARTIAL_NOTE


def _open_store(config: StoreConfig, create: bool = False) -> MlflowStore:
    from metbench.harness.tracking.mlflow_store import MlflowStore

    return MlflowStore(config.tracking_uri, config.name, create)


def _list_runs(archive: FitArchive, run_id: str | None) -> list[Run]:
    if runs := archive.list_runs(run_id):
        return runs
    if run_id is None:
        raise InputError("name: this experiment has no finished run. Run `metbench run` first.")
    raise InputError(
        f"run: this experiment has no finished, undeleted run {run_id!r}. Give the ID that "
        "`metbench run` printed, and its name=."
    )
