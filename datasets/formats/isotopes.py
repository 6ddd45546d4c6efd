"""The tables that AccuCor and IsoCor write, and the uncorrected exports that precede them."""

import re
from collections import Counter
from dataclasses import replace

from metbench.datasets.formats.long_table import pivot_table
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix
from metbench.datasets.io.headings import is_annotation
from metbench.datasets.io.table import Table
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import split_isotopologue

# Headings, in order of preference.
_SAMPLES = ("samplename", "sampleid", "sample")
_PARENTS = ("compound", "metabolite")
_TRACERS = ("clabel", "nlabel", "dlabel")
_LABELS = (*_TRACERS, "isotopologue", "labeling", "labelling")
_COUNTS, _FRACTIONS = ("correctedarea", "intensity"), ("isotopologuefraction", "fraction")


def list_sheets(units: str | None) -> list[str]:
    """Return the sheet of an AccuCor workbook that holds values in these units."""
    return ["Normalized" if units == "fractions" else "Corrected"]


def read_table(table: Table, options: ReadOptions) -> Matrix | None:
    """Read a table that has one row for each isotopologue; else return None."""
    if options.kind != "metabolites" or not table.rows:
        return None
    sample, parent, label = (table.find_column(*keys) for keys in (_SAMPLES, _PARENTS, _LABELS))
    preferred = _FRACTIONS if options.units == "fractions" else _COUNTS
    value = table.find_column(*preferred, *_COUNTS, *_FRACTIONS, "value")
    _check_is_corrected(table, has_only_areas=label is not None and value is None)
    if sample is not None and value is not None:
        feature = table.find_column("feature", "isotopologue", *_PARENTS)
        if feature is not None and all(split_isotopologue(row[feature]) for row in table.preview):
            return pivot_table(table, options, sample, table.get_column(feature), value, [feature])
        if parent is not None and label is not None:
            names = _build_isotopologue_names(table, table.get_column(parent), label)
            return pivot_table(table, options, sample, names, value, [parent, label])
    if parent is None or label is None:
        return None
    # AccuCor repeats a compound for each of its peak groups.
    counts: Counter[tuple[str, str]] = Counter()
    compounds = []
    for key in zip(table.get_column(parent), table.get_column(label), strict=True):
        counts[key] += 1
        compounds.append(key[0] + f" (peak {counts[key]})" * (counts[key] > 1))
    names = _build_isotopologue_names(table, compounds, label)
    columns = range(max(parent, label) + 1, len(table.header))
    matrix = extract_matrix(table, options, names, columns, True, id_index=parent)
    return replace(matrix, format_name="AccuCor")


def _check_is_corrected(table: Table, has_only_areas: bool) -> None:
    label = table.find_column("isotopelabel")
    is_elmaven = label is not None and any("-label-" in cells[label] for cells in table.preview)
    if is_elmaven or (has_only_areas and "area" in table.headings):
        column = "El-MAVEN's column 'isotopeLabel'" if is_elmaven else "IsoCor's column 'area'"
        raise InputError(
            f"{table.source} holds uncorrected peak areas ({column}). Correct them for natural "
            "abundance first, with AccuCor or IsoCor, and use the corrected table."
        )
    tracers = [
        name for name, key in zip(table.header, table.headings, strict=True) if key in _TRACERS
    ]
    if len(tracers) > 1:
        raise InputError(
            f"{table.source} has two tracers, in {' and '.join(tracers)}. Sum its rows over one of "
            "them, and remove that column."
        )


def _build_isotopologue_names(table: Table, parents: list[str], column: int) -> list[str]:
    names = []
    for line, parent, label in zip(
        table.line_numbers, parents, table.get_column(column), strict=True
    ):
        number = re.fullmatch(r"(?:m\s?[+_]?)?(\d+)(?:[.,]0*)?", label, re.IGNORECASE)
        if is_annotation(parent, "other"):
            names.append(parent)  # A row of totals.
        elif parent and number:
            names.append(f"{parent} M+{number[1]}")
        else:
            raise InputError(
                f"{table.source}, line {line}: {parent!r} with the label {label!r} is no "
                "isotopologue. Give each row its compound, and the number of labeled atoms."
            )
    return names
