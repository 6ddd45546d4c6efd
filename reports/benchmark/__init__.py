"""The benchmark's report, from the result tables that the harness computed."""

from collections.abc import Sequence
from pathlib import Path

from metbench.reports.benchmark.accuracy import build_accuracy, build_uncertainty
from metbench.reports.benchmark.annotation import Tables, annotate_tables
from metbench.reports.benchmark.comparisons import build_comparisons
from metbench.reports.benchmark.downstream import build_downstream
from metbench.reports.benchmark.importance import build_importance
from metbench.reports.benchmark.leaderboard import (
    build_failures,
    build_leaderboard,
    build_time,
    get_failed_rows,
    print_leaderboard,
)
from metbench.reports.benchmark.metabolites import (
    build_classes,
    build_metabolite_table,
    build_reproducibility,
)
from metbench.reports.benchmark.overview import build_ranking, build_sources, create_main_table
from metbench.reports.benchmark.sweeps import build_sweeps, build_tuning
from metbench.reports.benchmark.verdicts import describe_findings, get_verdicts
from metbench.reports.document import Document, Section
from metbench.reports.formatting import format_list, get_flag
from metbench.reports.renderers.spreadsheet import write_csv
from metbench.reports.renderers.terminal import print_grid, print_lines
from metbench.reports.renderers.writing import list_report_patterns, write_document

SECTION_BUILDERS = {
    "Ranking": build_ranking,
    "Leaderboard": build_leaderboard,
    "Failed fits": build_failures,
    "Who beats whom": build_comparisons,
    "Sweeps": build_sweeps,
    "Tuning": build_tuning,
    "Accuracy": build_accuracy,
    "Classes": build_classes,
    "Across cohorts": build_reproducibility,
    "Predictors": build_importance,
    "Uncertainty": build_uncertainty,
    "Time": build_time,
    "Downstream": build_downstream,
    "Metabolites": build_metabolite_table,
    "Sources": build_sources,
}
_TABLE_NAMES = """leaderboard summary failures comparisons all_pairs pairs_by_target tuning
    reproducible agreement uncertainty downstream-* metabolites main_table ranking win_rates
    classes calibration importance"""
_FIGURE_NAMES = """leaderboard wins sweeps learning_curves tuning rho_by_method rho_by_metabolite
    examples reproducible agreement uncertainty time classes calibration importance"""
REPORT_PATTERNS = list_report_patterns(
    _TABLE_NAMES.split(),
    [
        "critical_difference",
        "win_rates",
        *(name + study for name in _FIGURE_NAMES.split() for study in ("", "-*")),
    ],
)
"""Glob patterns of every file that ``write_benchmark_report`` may write, except the CSV files."""


def write_benchmark_report(
    tables: Tables,
    notes: Sequence[str],
    directory: str | Path,
    *,
    figures: bool = True,
    previous: str | Path | None = None,
    partial: str = "",
) -> None:
    """Write a CSV file for each table, and the report in every format.

    Parameters
    ----------
    tables, notes, partial
        As for ``build_benchmark_document``.
    directory, figures, previous
        As for ``write_document``.
    """
    for name, table in tables.items():
        write_csv(table, Path(directory, f"{name}.csv"))
    document = build_benchmark_document(tables, notes, partial=partial)
    write_document(document, directory, figures=figures, previous=previous)


def build_benchmark_document(
    tables: Tables, notes: Sequence[str] = (), *, partial: str = ""
) -> Document:
    """Build the report. Its figures are not drawn until it is written.

    Parameters
    ----------
    tables
        The result tables by name.
    notes
        Caveats about the data and the fits.
    partial
        If the tables cover only part of the experiment, a sentence that says so.

    Returns
    -------
    The document, without the sections that have nothing to show.
    """
    if tables["leaderboard"].empty:
        return Document("Benchmark", ["There are no results."], [], notes)
    tables = annotate_tables(tables)
    lead = describe_findings(tables["leaderboard"])
    if len(failed := get_failed_rows(tables)):
        lead.append(f"Fits of {format_list(failed['method'])} failed; the errors are below.")
    studies = list(tables["leaderboard"]["study"].unique())
    title = f"Benchmark on {format_list(studies, max_count=6)}"
    if partial:
        title, lead = f"{title} (partial run)", [partial, *lead]
    sections = [Section("Main table", [create_main_table(tables["main_table"], partial)])]
    for name, build_blocks in SECTION_BUILDERS.items():
        if blocks := list(build_blocks(tables)):
            sections.append(Section(name, blocks))
    return Document(title, lead, sections, notes, studies if len(studies) > 1 else ())


def print_results(tables: Tables, notes: Sequence[str] = (), *, partial: str = "") -> None:
    """Print the leaderboards, the main table and the notes.

    The main table is omitted if it would only repeat one leaderboard.

    Parameters
    ----------
    tables, notes, partial
        As for ``build_benchmark_document``.
    """
    if (board := tables["leaderboard"]).empty:
        print_lines(["No results.", *notes])
        return
    print_leaderboard(board.assign(verdict=get_verdicts(board)))
    rows = tables["main_table"]
    if rows["method"].duplicated().any() or get_flag(rows, "baseline").any():
        print_lines([""])
        print_grid(create_main_table(rows, partial))
    elif partial:
        print_lines([partial])
    print_lines(notes)
