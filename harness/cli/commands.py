"""One function per command: its configuration in, one call of the Python API out."""

from collections.abc import Callable

import pandas as pd

from metbench import harness
from metbench.datasets.builtin.catalog import PUBLISHED_RESULTS, STUDIES
from metbench.datasets.schema.errors import InputError
from metbench.harness.cli.arguments import (
    Config,
    build_object,
    build_objects,
    build_options,
    get_job_number,
    get_run_name,
    list_study_sources,
    load_studies,
)
from metbench.harness.cli.help import describe_choices
from metbench.harness.config import BenchmarkConfig, ImputeConfig, ReportConfig, StoreConfig
from metbench.reports.benchmark import print_results
from metbench.reports.renderers.terminal import print_lines, print_list, print_table


class FitFailedError(Exception):
    """The command finished and reported, but a fit failed."""


def run_benchmark(config: Config) -> float:
    """Return the mean ρ over the leaderboard, which a Hydra sweeper maximizes."""
    studies, settings = load_studies(config)
    options = build_options(config, BenchmarkConfig)
    options |= {"study_settings": settings, "config": config, "run_name": get_run_name()}
    results = harness.benchmark(studies, build_objects(config, "methods"), **options)
    _print_results(results)
    for name in PUBLISHED_RESULTS.keys() & settings.keys():
        _print_published_results(results.summary[results.summary["study"] == name], name)
    if config["debug"]:
        print_lines(["debug=true: nothing was stored, and the fits shared one process."])
    else:
        report = BenchmarkConfig.parse(**options).output_path / "report.html"
        print_lines([f"Report: {report}", f"MLflow run: {results.runs[0].id}"])
    if not results.failed.empty:
        raise FitFailedError
    return float(results.leaderboard["mean_rho"].mean())


def write_report(config: Config) -> None:
    """Run `metbench report`."""
    rows, labels = config["methods"], config["labels"] or {}
    try:
        labels = {str(old): str(new) for old, new in dict(labels).items()}
    except TypeError, ValueError:
        raise InputError(f"labels must be as in labels={{ridge:Ridge}}, not {labels!r}.") from None
    options = build_options(config, ReportConfig) | {"source": config["from"], "labels": labels}
    options["methods"] = rows["rows"] if isinstance(rows, dict) else rows
    _print_results(harness.report(**options))
    print_lines([f"Report: {ReportConfig.parse(**options).output_path / 'report.html'}"])


def export_runs(config: Config) -> None:
    """Run `metbench export`."""
    runs = harness.export(run=config["run"], **build_options(config, StoreConfig))
    fit_ids = {fit.run_id for run in runs for fit in run.fits}
    print_lines([f"Exported to {config['out']}: runs {len(runs)}, fits {len(fit_ids)}."])


def import_runs(config: Config) -> None:
    """Run `metbench import`."""
    runs = harness.import_results(config["from"], **build_options(config, StoreConfig))
    fit_ids = {fit.run_id for run in runs for fit in run.fits}
    print_lines([f"Imported into {config['name']}: new runs {len(runs)}, fits {len(fit_ids)}."])


def check_studies(config: Config) -> None:
    """Run `metbench check`."""
    from metbench.datasets.overview import describe_study
    from metbench.harness.api.studies import split_studies
    from metbench.harness.splitting.split import summarize_splits

    options = BenchmarkConfig.parse(**build_options(config, BenchmarkConfig), repeats=1)
    for split_study in split_studies(load_studies(config)[0], options):
        tables, joined = describe_study(split_study.study), split_study.joined
        if joined:
            tables["Matched metabolites"] = joined.matches
            tables["Near misses, not applied: confirm one in metabolite_names.csv"] = (
                joined.near_misses
            )
        for title, table in (
            tables | {"Possible splits": summarize_splits(split_study.splits)}
        ).items():
            if title in ("Notes", "Warnings"):
                print_list(table.iloc[:, 0], title)
            elif not table.empty:
                print_table(table, title)
        notes = [note for note in split_study.notes if note not in split_study.study.warnings]
        print_lines([*notes, *map(str, split_study.skipped)])


def list_choices(_: Config) -> None:
    """Run `metbench list`."""
    print_lines(["Studies"])
    for study in STUDIES.values():
        print_lines([f"  {study.name}: {study.description}"])
        details = {"size": study.size, "source": study.source, "cite": study.citation}
        print_lines(f"    {key:8}{value}" for key, value in details.items() if value)
    for group in ("methods", "splitters", "experiment"):
        print_lines(["", group.capitalize().removesuffix("s") + "s", *describe_choices(group)])


def fetch_studies(config: Config) -> None:
    """Run `metbench fetch`."""
    from metbench.datasets.builtin.fetch import fetch_study

    for source, options in list_study_sources(config):
        files = fetch_study(str(source), **options)
        print_lines([f"{source}: {len(files)} files are in the cache."])


def simulate_study(config: Config) -> None:
    """Run `metbench simulate`."""
    from metbench.datasets.writing import write_study

    [study], _ = load_studies(config | {"study": "simulated"})
    write_study(study, config["out"])
    print_lines([f"Wrote the cohorts {', '.join(study.cohorts)} to {config['out']}."])


def impute_target(config: Config) -> None:
    """Run `metbench impute`."""
    studies, _ = load_studies(config)
    if len(studies) != 1:
        raise InputError(f"study: impute takes one study as its reference, not {len(studies)}.")
    methods, options = build_objects(config, "methods"), build_options(config, ImputeConfig)
    result = harness.impute(studies[0], methods, str(config["target"]), **options)
    print_lines([*result.findings, *result.errors, f"Report: {result.out / 'report.html'}"])
    if result.errors:
        raise FitFailedError


def run_analysis(config: Config) -> None:
    """Run `metbench analyze`."""
    from metbench.harness.downstream.analyze import write_analysis
    from metbench.harness.downstream.inputs import read_inputs

    if "analysis" not in config:
        raise InputError(
            "Name an analysis, as in analysis=subtypes: see `metbench analyze --help`."
        )
    analysis = build_object("analysis", config["analysis"]).instance
    out = StoreConfig.parse(name=analysis.name, out=config["out"], job=get_job_number()).output_path
    files = {key: config[key] for key in ("metabolites", "rna", "layers", "samples")}
    inputs = None
    if any(files.values()):
        inputs = read_inputs(**files, reliable_only=config["reliable_only"])
    else:
        print_lines(["No file was given, so this is the analysis of a simulated example."])
    outputs = write_analysis(analysis, inputs, out, is_default=config["out"] is None)
    print_lines([*outputs.document.lead, f"Report: {outputs.directory / 'report.html'}"])


def serve_ui(config: Config) -> None:
    """Run `metbench ui`."""
    from metbench.harness.tracking.location import Location

    Location.from_uri(config["tracking_uri"]).serve_ui(config["port"])


COMMANDS: dict[str, Callable[[Config], float | None]] = {
    "run": run_benchmark,
    "report": write_report,
    "export": export_runs,
    "import": import_runs,
    "check": check_studies,
    "list": list_choices,
    "fetch": fetch_studies,
    "simulate": simulate_study,
    "impute": impute_target,
    "analyze": run_analysis,
    "ui": serve_ui,
}


def _print_results(results: harness.Results) -> None:
    print_results(results.tables, results.notes)
    errors = results.failed.groupby(["method", "error"], sort=False)
    print_lines(
        f"Failed: {method} on {fits['splitter'].iloc[0]}, {fits['target'].iloc[0]}"
        f"{f' and {len(fits) - 1} more' * (len(fits) > 1)}: {error}"
        for (method, error), fits in errors
    )


def _print_published_results(summary: pd.DataFrame, study: str) -> None:
    published, rows = PUBLISHED_RESULTS[study], summary[summary["splitter"] == "held_out"]
    table = {
        "target": rows["target"],
        "method": rows["method"],
        "scored": rows["metabolites"],
        "scored in the paper": rows["target"].map(published.scored_counts),
        "well predicted": rows["well_predicted"],
        "percent": (100 * rows["well_predicted"] / rows["metabolites"]).round(),
    }
    if len(rows):
        print_table(pd.DataFrame(table), f"{study}: held_out, beside the paper")
        print_lines(published.describe())
