"""`impute`: predict a cohort's metabolites, and say which of them can be trusted."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from metbench.datasets.study import Study
from metbench.harness.api.benchmark import benchmark
from metbench.harness.api.studies import StudySource, get_by_subject, to_study
from metbench.harness.config import FitConfig, ImputeConfig
from metbench.harness.evaluation.aggregation import compute_tuning_curve
from metbench.harness.execution.plan import MethodSpec, build_method_specs
from metbench.harness.execution.runner import FitRunner
from metbench.harness.imputation.reliability import (
    choose_reliability_test,
    compute_reliability,
    convert_to_ranks,
)
from metbench.harness.imputation.similarity import build_target_tables
from metbench.harness.imputation.target import (
    TargetSource,
    build_target_view,
    choose_output_path,
    identify_target,
    separate_target,
)
from metbench.harness.outputs import OutputDirectory
from metbench.harness.seeds import derive_seed
from metbench.harness.splitters import HeldOut
from metbench.harness.splitting.masking import View
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.tracking.mlflow_store import MlflowStore
from metbench.harness.tracking.provenance import collect_versions
from metbench.methods import Prediction
from metbench.reports.imputation import REPORT_PATTERNS, build_imputation_document
from metbench.reports.renderers.filenames import to_safe_filename
from metbench.reports.renderers.spreadsheet import write_csv
from metbench.reports.renderers.terminal import print_lines
from metbench.reports.renderers.writing import write_document

_PATTERNS = (
    *REPORT_PATTERNS,
    *("reliability.csv", "likeness.csv", "samples.csv"),
    *("imputed/*.csv", "uncertainty/*.csv", "embedding/*.csv"),
    *("logs/*/output.txt", "logs/*/tuning.json", "benchmark/**"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """The result of `impute`.

    Attributes
    ----------
    imputed
        By method: samples × metabolites, as ranks within the target on [0, 1).
    uncertainty
        By method: the sd of each rank.
    reliability
        A row per method and metabolite, with `rho` and `reliable`.
    findings
        The sentences at the top of the report.
    errors
        A sentence for each fit that failed.
    out
        The output directory.
    """

    imputed: dict[str, pd.DataFrame]
    uncertainty: dict[str, pd.DataFrame]
    reliability: pd.DataFrame
    findings: Sequence[str]
    errors: list[str]
    out: Path


def impute(
    study: StudySource, methods: Mapping[str, object], target: TargetSource, **options: Any
) -> Imputation:
    """Benchmark the methods on a reference, and predict the metabolites of a target from it.

    Parameters
    ----------
    study
        The reference: the name of a built-in study, a study directory or a `Study`.
    methods
        The methods by name.
    target
        A table of RNA, a `Cohort`, or the name of a cohort of `study` whose panel is incomplete.
    **options
        The keys of `metbench impute`, which `ImputeConfig` lists.

    Returns
    -------
    Imputation
        The imputed tables, and which of their metabolites are reliable.
    """
    config = ImputeConfig.parse(**options)
    specs, study = build_method_specs(methods, config), to_study(study)
    by_subject = get_by_subject(study, config.by_subject)
    reference, cohort = separate_target(
        study, config.cohorts, target, config.target_units, config.samples
    )
    view = build_target_view(reference, cohort)
    cohorts = {name: c.with_genes(view.genes) for name, c in reference.cohorts.items()}
    reference = replace(reference, name=f"{study.name} for {cohort.name}", cohorts=cohorts)
    test = choose_reliability_test(reference, by_subject)
    if any(spec.tuner for spec in specs):  # Inner splits must keep related samples together too.
        view = build_target_view(resolve_subjects(reference, by_subject, test.splitters)[0], cohort)
    identity = identify_target(study, target, cohort)
    path = choose_output_path(config, target, cohort, identity)
    outputs = OutputDirectory(path, "imputation", _PATTERNS)

    with outputs.replace(target=identity) as staging:
        results = None
        if test.splitters:
            shared = {key: getattr(config, key) for key in FitConfig.model_fields}
            overrides = {
                "cohorts": None,
                "job": None,
                "splitters": test.splitters,
                "out": staging / "benchmark",
            }
            results = benchmark(reference, methods, **shared | overrides)
        reliability = compute_reliability(results, test, list(methods), view)
        predictions, errors = _predict_target(specs, view, by_subject, config, staging / "logs")
        if results:
            failures = results.failed.itertuples()
            errors += [f"{row.method} failed on {row.target}: {row.error}" for row in failures]
        imputation = _convert_predictions(predictions, view, reliability, errors, outputs.path)
        notes = [*errors, *(results.notes if results else reference.warnings)]
        findings = _write_outputs(
            imputation, predictions, view, study, test.description, notes, config, staging
        )
    return replace(imputation, findings=findings)


def _predict_target(
    specs: Sequence[MethodSpec], view: View, by_subject: bool, config: FitConfig, logs: Path
) -> tuple[dict[str, Prediction], list[str]]:
    """Fit each method on the whole reference. Return the predictions and the errors."""
    seed, store = (
        derive_seed(config.seed, "impute"),
        MlflowStore(config.tracking_uri, config.name, True),
    )
    parameters = {"study": view.study.name, "target": view.target.name, "seed": config.seed}

    def predict(spec: MethodSpec) -> tuple[Prediction | None, str]:
        execution, prediction, error = runner.execute(
            spec,
            lambda: parent.start_child("imputation", spec.name, spec.settings),
            lambda execution: execution.predict(view, seed, HeldOut(), by_subject),
        )
        with execution.run as run:
            shutil.copytree(run.directory, logs / to_safe_filename(spec.name))
            if prediction is not None:
                write_csv(
                    view.restore_file_labels(prediction.mean),
                    run.directory / "prediction.csv",
                    index=True,
                )
            run.finish({"seconds": execution.seconds, "peak_mb": execution.peak_mb}, error)
        chosen = (
            point["settings"] for point in compute_tuning_curve(execution.trials) if point["chosen"]
        )
        print_lines(f"Tuning {spec.name} chose {settings}." for settings in chosen)
        return prediction, error

    name = f"impute {view.target.name}"
    with store.start_run(name, parameters, collect_versions()) as parent:
        with FitRunner(parent, config) as runner:
            for spec in specs:
                if spec.tuner:
                    inner_splits = spec.tuner.make_inner_splits(view, HeldOut(), seed, by_subject)
                    runner.print_tuning_time(spec, [inner_splits])
            ended = dict(runner.map(predict, specs, "Imputing"))
        parent.finish()
    outcomes = {spec.name: ended[spec] for spec in specs}
    errors = [f"{name} failed: {error}" for name, (_, error) in outcomes.items() if error]
    return {name: prediction for name, (prediction, _) in outcomes.items() if prediction}, errors


def _convert_predictions(
    predictions: Mapping[str, Prediction],
    view: View,
    reliability: pd.DataFrame,
    errors: list[str],
    out: Path,
) -> Imputation:
    imputed, uncertainty, predicted = {}, {}, set()
    for method, prediction in predictions.items():
        rho = reliability[reliability["method"] == method].set_index("metabolite")["rho"]
        ranks, sd = convert_to_ranks(prediction, rho)
        imputed[method], uncertainty[method] = map(view.restore_file_labels, (ranks, sd))
        predicted |= {(method, metabolite) for metabolite in ranks.dropna(axis=1).columns}
    is_predicted = pd.MultiIndex.from_frame(reliability[["method", "metabolite"]]).isin(predicted)
    reliability = reliability.assign(reliable=reliability["reliable"] & is_predicted)
    return Imputation(imputed, uncertainty, reliability, (), errors, out)


def _write_outputs(
    imputation: Imputation,
    predictions: Mapping[str, Prediction],
    view: View,
    study: Study,
    rule: str,
    notes: Sequence[str],
    config: ImputeConfig,
    directory: Path,
) -> Sequence[str]:
    """Write the tables and the report, and return its findings."""
    embeddings = {
        m: p.extras["embedding"] for m, p in predictions.items() if "embedding" in p.extras
    }
    for kind, by_method in (
        ("imputed", imputation.imputed),
        ("uncertainty", imputation.uncertainty),
        ("embedding", embeddings),
    ):
        for method, table in by_method.items():
            write_csv(table, directory / kind / f"{to_safe_filename(method)}.csv", index=True)
    tables = build_target_tables(view, study, embeddings, imputation.uncertainty, rule)
    tables["reliability"] = imputation.reliability
    for name in ("reliability", "likeness"):
        write_csv(tables[name], directory / f"{name}.csv")
    write_csv(view.target.samples.rename_axis("sample"), directory / "samples.csv", index=True)
    document = build_imputation_document(tables, notes)
    write_document(document, directory, figures=config.figures, previous=imputation.out)
    return document.lead
