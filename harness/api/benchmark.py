"""`benchmark`: split, fit what MLflow does not hold yet, score, and report."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from metbench.datasets.schema.errors import InputError
from metbench.harness.api.report import (
    MATCHES_FILE,
    describe_partial,
    open_benchmark_outputs,
)
from metbench.harness.api.studies import (
    SplitStudy,
    StudySource,
    build_splitter_specs,
    require_splits,
    split_studies,
)
from metbench.harness.config import BenchmarkConfig
from metbench.harness.evaluation.agreement import Agreement
from metbench.harness.evaluation.metrics import compute_user_metrics
from metbench.harness.evaluation.results import Results, compute_results
from metbench.harness.execution.fingerprint import hash_values
from metbench.harness.execution.plan import FitSpec, build_method_specs, plan_fits
from metbench.harness.execution.runner import FitRunner, complete_record, find_cached_fits
from metbench.harness.outputs import OutputDirectory, list_files
from metbench.harness.progress import track_progress
from metbench.harness.splitting.split import describe_reference_sizes
from metbench.harness.tracking.mlflow_store import ActiveRun, MlflowStore, flatten_settings
from metbench.harness.tracking.provenance import collect_versions, get_source_time
from metbench.harness.tracking.schema import FitResult, Run, Settings, read_prediction
from metbench.reports.benchmark import write_benchmark_report
from metbench.reports.renderers.filenames import to_safe_filename
from metbench.reports.renderers.spreadsheet import write_csv
from metbench.reports.renderers.terminal import print_lines


def benchmark(
    study: StudySource | Sequence[StudySource], methods: Mapping[str, object], **options: Any
) -> Results:
    """Run every method on every split, log to MLflow, and write the tables and the report.

    Parameters
    ----------
    study
        The name of a built-in study, a study directory or a `Study`; or a list of them.
    methods
        The methods by name.
    **options
        The keys of `metbench run`, which `BenchmarkConfig` lists: `splitters`, `targets`,
        `repeats`, `name`, `out` and others.

    Returns
    -------
    Results
        The tables of this run. A fit that failed is in `Results.failed`.

    Raises
    ------
    InputError
        Before any fit, if the data or a setting is invalid.
    """
    config = BenchmarkConfig.parse(**options)
    if not config.debug:
        return _run_benchmark(study, methods, config)
    with tempfile.TemporaryDirectory(prefix="metbench-") as directory:
        temporary = {
            "tracking_uri": f"sqlite:///{directory}/mlflow.db",
            "out": Path(directory, "out"),
        }
        return _run_benchmark(
            study, methods, config.model_copy(update=temporary | {"figures": False})
        )


def _run_benchmark(
    sources: StudySource | Sequence[StudySource],
    methods: Mapping[str, object],
    config: BenchmarkConfig,
) -> Results:
    method_specs, splitters = build_method_specs(methods, config), build_splitter_specs(config)
    if config.baseline is not None and config.baseline not in methods:
        raise InputError(
            f"baseline: {config.baseline} is not run. Choose from: {', '.join(methods)}."
        )
    studies = split_studies(sources, config)
    require_splits(studies)
    specs = [
        spec
        for s in studies
        for spec in plan_fits(
            s.study, s.data_hash, s.settings, s.splits, splitters, method_specs, s.by_subject
        )
    ]
    # In this order, each method is imported by one template process.
    specs.sort(key=lambda spec: method_specs.index(spec.method))
    # Both can refuse their settings, which should happen before the fits.
    compute_user_metrics(specs[0].split.truth, specs[0].split.truth, config.metrics or {})
    agreement = Agreement(config.downstream or {}, [split for s in studies for split in s.splits])
    outputs = open_benchmark_outputs(config)
    store = MlflowStore(config.tracking_uri, config.name, create=True)

    versions = collect_versions()
    parameters = config.config or _describe_config(specs, config)
    parameters = parameters | {"tracking_uri": str(store.location)}  # without its password
    name = config.run_name or ", ".join(study.study.name for study in studies)
    with store.start_run(name, flatten_settings(parameters), versions) as parent:
        fits = _get_fits(specs, studies, store, parent, config)
        if config.metrics or agreement.scorers:
            pairs = track_progress(list(zip(specs, fits, strict=True)), "Scoring")
            fits = [_add_scores(spec, fit, store, config, agreement) for spec, fit in pairs]
        records = {name: record for s in studies for name, record in s.records.items()}
        records |= {s.study.name: s.records[s.study.name] for s in studies}
        run = Run(parent.id, records, fits, parameters, versions)
        parent.save_list(run)
        results = compute_results(
            [run],
            store,
            baseline=config.baseline,
            well_predicted=config.well_predicted,
        )
        partial = describe_partial(run, store)
        _write_outputs(results, specs, studies, store, parent, outputs, config, partial)
        parent.finish(_collect_metrics(results))
    return replace(results, notes=[*results.notes, *filter(None, [partial])])


def _get_fits(
    specs: Sequence[FitSpec],
    studies: Sequence[SplitStudy],
    store: MlflowStore,
    parent: ActiveRun,
    config: BenchmarkConfig,
) -> list[FitResult]:
    """Return a result for each spec, running each distinct fit that the store lacks."""
    first_specs: dict[tuple[str, str], FitSpec] = {}
    for spec in specs:
        first_specs.setdefault(spec.key, spec)
    distinct = list(first_specs.values())
    stored = {} if config.refit else find_cached_fits(distinct, store, parent)
    missing = [spec for spec in distinct if spec.key not in stored]
    for study in studies:
        name = study.study.name
        is_stored = [spec.key in stored for spec in distinct if spec.record.study == name]
        print_lines(
            [f"{name}: {is_stored.count(False)} fits to run, {is_stored.count(True)} reused."]
        )
        print_lines([*describe_reference_sizes(study.splits), *study.notes])
    if missing:
        with FitRunner(parent, config, config.debug) as runner:
            runner.print_tuning_times(missing)
            stored |= runner.run_fits(missing)
    return [complete_record(spec, stored[spec.key]) for spec in specs]


def _describe_config(specs: Sequence[FitSpec], config: BenchmarkConfig) -> Settings:
    records = [spec.record for spec in specs]
    return {
        "study": ", ".join(dict.fromkeys(record.study for record in records)),
        "seed": config.seed,
        "repeats": config.repeats,
        "methods": {record.method: record.method_settings for record in records},
        "splitters": {record.splitter: record.splitter_settings for record in records},
    }


def _add_scores(
    spec: FitSpec, fit: FitResult, store: MlflowStore, config: BenchmarkConfig, agreement: Agreement
) -> FitResult:
    if fit.error:
        return fit
    mean = read_prediction(store.get_fit_directory(fit.run_id)).mean
    metrics = compute_user_metrics(mean, spec.split.truth, config.metrics or {})
    return replace(fit, metrics=metrics, downstream=agreement.compute(mean, spec.split))


def _write_outputs(
    results: Results,
    specs: Sequence[FitSpec],
    studies: Sequence[SplitStudy],
    store: MlflowStore,
    parent: ActiveRun,
    outputs: OutputDirectory,
    config: BenchmarkConfig,
    partial: str,
) -> None:
    """Write the report and the predictions to `outputs`, and copy the report to `parent`."""
    [run] = results.runs
    matches = [s.joined.matches.assign(study=s.study.name) for s in studies if s.joined]
    spellings = [dict(c.spellings) for s in studies for c in s.study.cohorts.values()]
    options = config.baseline, config.well_predicted, config.figures, partial, get_source_time()
    fits = [vars(fit) | {"reused": None} for fit in run.fits]
    key = hash_values(fits, run.studies, spellings, options, *matches)
    if unchanged := outputs.list_unchanged_files(key=key):
        _copy_report(outputs.path, unchanged, parent.directory)
        return
    with outputs.replace(key=key, run=run.id) as staging:
        write_benchmark_report(
            results.tables,
            results.notes,
            staging,
            figures=config.figures,
            previous=outputs.path,
            partial=partial,
        )
        if matches:
            table = pd.concat(matches)
            write_csv(table[["study", *table.columns.drop("study")]], staging / MATCHES_FILE)
        _copy_report(staging, list_files(staging), parent.directory)
        _write_predictions(specs, run.fits, store, staging / "predictions")


def _copy_report(source: Path, names: Sequence[str], destination: Path) -> None:
    for name in names:
        if not name.startswith("predictions/"):
            (destination / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, destination / name)


def _write_predictions(
    specs: Sequence[FitSpec], fits: Sequence[FitResult], store: MlflowStore, directory: Path
) -> None:
    has_studies = len({fit.study for fit in fits}) > 1
    has_fractions = len({spec.split.reference_fraction for spec in specs}) > 1
    written: dict[str, Path] = {}
    for spec, fit in zip(specs, fits, strict=True):
        if fit.error:
            continue
        fraction = f"(reference_fraction={spec.split.reference_fraction})" * has_fractions
        parts = *[fit.study] * has_studies, fit.splitter + fraction, fit.target, fit.repeat
        file = directory.joinpath(
            *map(to_safe_filename, parts), f"{to_safe_filename(fit.method)}.csv"
        )
        if written.setdefault(f"{fit.study}/{fit.run_id}", file) != file:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(written[f"{fit.study}/{fit.run_id}"], file)
        else:
            mean = read_prediction(store.get_fit_directory(fit.run_id)).mean
            write_csv(spec.split.view.restore_file_labels(mean), file, index=True)


def _collect_metrics(results: Results) -> dict[str, float]:
    """Return the metrics of the parent run."""
    prefix = "{study}/" if results.leaderboard["study"].nunique() > 1 else ""
    metrics = {"mean_rho": results.leaderboard["mean_rho"].mean()}
    for row in results.comparisons.to_dict("records"):
        pair = (prefix + "{splitter}/{target}/{method_a} vs {method_b}").format(**row)
        metrics |= {f"{key}/{pair}": row[key] for key in ("wilcoxon_p", "wilcoxon_q", "sample_q")}
    for row in results.leaderboard.to_dict("records"):
        metrics[f"mean_rho/{prefix}{{splitter}}/{{method}}".format(**row)] = row["mean_rho"]
    keys = ["analysis", "measure", *["study"] * bool(prefix), "splitter", "method"]
    for labels, value in results.downstream.groupby(keys)["value"].mean().items():
        metrics["/".join(["downstream", *labels])] = value
    return {name: value for name, value in metrics.items() if pd.notna(value)}
