"""Running one analysis, and writing its tables and its report."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

import joblib
from pandas.util import hash_pandas_object

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.base import Tables
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.outputs import OutputDirectory, read_manifest
from metbench.reports.document import Document
from metbench.reports.renderers.spreadsheet import write_csv
from metbench.reports.renderers.writing import list_report_patterns, write_document

EXAMPLE = "the simulated example"


class Analysis(Protocol):
    """The interface of the six analyses."""

    name: ClassVar[str]
    table_names: ClassVar[str]
    """The space-separated names of all tables that `run` may return."""

    def run(self, inputs: Inputs) -> Tables: ...

    def build_document(self, tables: Tables) -> Document: ...

    def create_example(self) -> tuple[Inputs, Analysis]: ...


class AnalysisOutputs(NamedTuple):
    """What `write_analysis` wrote, and where."""

    tables: Tables
    document: Document
    directory: Path


def analyze(analysis: Analysis, inputs: Inputs, out: str | Path | None = None) -> Tables:
    """Run an analysis.

    Parameters
    ----------
    analysis
        An analysis with its settings, such as `Association(group="stage")`.
    inputs
        The tables from `read_inputs`.
    out
        If given, the directory for `<name>.csv` of each table and for the report.

    Returns
    -------
    Tables
        The result tables by name.

    Raises
    ------
    InputError
        Before the analysis runs, if writing to `out` would replace a file that metbench did not
        write, or the results of another analysis or of other input tables.
    """
    return analysis.run(inputs) if out is None else write_analysis(analysis, inputs, out).tables


def write_analysis(
    analysis: Analysis, inputs: Inputs | None, out: str | Path, is_default: bool = False
) -> AnalysisOutputs:
    """Run an analysis, and replace its previous outputs as one unit.

    Parameters
    ----------
    analysis, inputs, out
        As for `analyze`. With `None` for `inputs`, the simulated example is analyzed.
    is_default
        Whether `out` is a default that the user did not choose. If it holds other results, a
        directory beside it is then used, with a suffix that depends on the inputs. Results of the
        same tables with other settings are copied to such a directory before they are replaced.

    Returns
    -------
    AnalysisOutputs
        The tables, the report and the directory.
    """
    source = EXAMPLE if inputs is None else _identify_inputs(inputs)
    if inputs is None:
        inputs, analysis = analysis.create_example()
    _open_outputs(analysis, source, Path(out).expanduser(), is_default)
    version = joblib.hash((analysis, inputs))[:8] if is_default else ""
    tables = analysis.run(inputs)
    document = analysis.build_document(tables)
    document = replace(document, lead=[*document.lead, *inputs.notes])
    # Another process may have written to the directory in the meantime.
    outputs = _open_outputs(analysis, source, Path(out).expanduser(), is_default)
    # Results that an explicit `out` or version 0.1.0 put there have no version.
    previous = outputs.labels.get("version") or joblib.hash(read_manifest(outputs.path))[:8]
    has_results = outputs.is_format_1 or outputs.labels.get("source", EXAMPLE) != EXAMPLE
    if is_default and has_results and previous != version:
        backup = Path(f"{outputs.path}-earlier-{previous}")
        if not backup.exists():
            outputs.path.copy(backup)
    with outputs.replace(source=source, version=version) as staging:
        for name, table in tables.items():
            write_csv(table, staging / f"{name}.csv")
        write_document(document, staging)
    return AnalysisOutputs(tables, document, outputs.path)


def _identify_inputs(inputs: Inputs) -> str:
    """Name each table by its file, so that a corrected file is the same input, else by its hash."""
    names = []
    for name, table in sorted(inputs.tables.items()):
        content = hash_pandas_object(table).to_numpy().tobytes() + str(list(table)).encode()
        names.append(f"{name}={inputs.paths.get(name) or f'<DataFrame {_hash(content)}>'}")
    return " ".join(names)


def _open_outputs(analysis: Analysis, source: str, out: Path, is_default: bool) -> OutputDirectory:
    if (manifest := read_manifest(out)) is not None:
        previous = manifest.labels.get("source", source)
        has_results = any((out / name).exists() for name in manifest.files)
        is_occupied = has_results and previous not in (source, EXAMPLE)
    else:  # Version 0.1.0 did not record the analysis or its inputs.
        previous = "another command"
        is_occupied = (out / "report.html").exists() and not (out / f"{analysis.name}.csv").exists()
    if is_occupied and is_default:
        return _open_outputs(analysis, source, Path(f"{out}-{_hash(source.encode())}"), False)
    if is_occupied:
        raise InputError(
            f"out: {out} holds the results of {previous}, which those of {source} would replace. "
            "Name another directory, or delete those results."
        )
    tables = [f"{name}.csv" for name in analysis.table_names.split()]
    return OutputDirectory(
        out, f"analysis {analysis.name}", [*tables, *list_report_patterns(["*"], ["*"])]
    )


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
