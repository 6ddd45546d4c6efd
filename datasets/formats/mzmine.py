"""Feature lists of MZmine: the legacy and GNPS export, and the modular export of version 3 on."""

import re
from dataclasses import replace

from metbench.datasets.formats.exports import build_peak_names, describe_peaks
from metbench.datasets.formats.matrix import (
    Matrix,
    ReadOptions,
    extract_matrix,
    extract_sample_id,
    find_id_column,
)
from metbench.datasets.io.headings import FEATURE_IDS
from metbench.datasets.io.sheet import Sheet

NAME = "MZmine"

_NAMES = (
    *("rowidentitymainid", "rowidentity", "rowidentityallids", "preferredannotationcompoundname"),
    *("compounddbidentitycompoundname", "spectraldbmatchescompoundname", *FEATURE_IDS, "name"),
)
_SAMPLE_COLUMN = re.compile(
    r"datafile:(?P<file>.+):(?P<quantity>area|height)"
    r"|(?P<legacy_file>.+?)(?: filtered)? (?:Peak|Feature) (?P<legacy_quantity>area|height)",
    re.IGNORECASE,
)


def has_signature(sheet: Sheet) -> bool:
    """Return whether MZmine's feature columns stand beside areas or heights for each file."""
    return _find_header(sheet) is not None


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read each file's peak areas or, if they were not exported, its peak heights."""
    table = sheet.to_table(_find_header(sheet), pad=True)
    files: dict[str, dict[int, str]] = {"area": {}, "height": {}}
    for index, name in enumerate(table.header):
        if match := _SAMPLE_COLUMN.fullmatch(name):
            file, quantity = filter(None, match.groups())
            known = next((label for label in (name, file) if label in options.sample_ids), None)
            files[quantity.lower()][index] = known or extract_sample_id(file)
    samples = files["area"] or files["height"]
    columns = [table.headings.index(key) for key in _NAMES if key in table.headings]
    if options.id_column:
        columns = [find_id_column(table.header, options.id_column, table.source)]
    mz, time = table.find_column("rowmz", "mz"), table.find_column("rowretentiontime", "rt")
    names = build_peak_names(*map(table.get_column, columns), describe_peaks(table, mz, time))
    header = [samples.get(index, name) for index, name in enumerate(table.header)]
    id_index = next(iter(columns), None)
    return extract_matrix(
        replace(table, header=header), options, names, samples, True, {}, id_index
    )


def _find_header(sheet: Sheet) -> int | None:
    index = sheet.find_row("rowid|rowmz|rowidentity.*|mzrangemin|datafile.+(area|height)")
    if index is None or not any(map(_SAMPLE_COLUMN.fullmatch, sheet.get_row(index))):
        return None
    return index
