"""Metabolite assignment files (MAF) of MetaboLights."""

import re

from metbench.datasets.formats.exports import build_peak_names, describe_peaks
from metbench.datasets.formats.matrix import Matrix, ReadOptions, extract_matrix, find_id_column
from metbench.datasets.io.sheet import Sheet

NAME = "MetaboLights MAF"

_STANDARD_COLUMN = re.compile(
    "database(identifier|version)?|chemical(formula|shift)|smiles|inchi|metaboliteidentification"
    "|masstocharge|fragmentation|modifications|charge|retentiontime|multiplicity|taxid|species"
    "|reliability|uri|searchengine(score)?|smallmoleculeabundance.*"
)


def has_signature(sheet: Sheet) -> bool:
    """Return whether there is a column `metabolite_identification`."""
    return sheet.find_row("metaboliteidentification") is not None


def read_table(sheet: Sheet, options: ReadOptions) -> Matrix:
    """Read the samples' columns. A row without a name goes by its accession, else by its peak."""
    table = sheet.to_table(sheet.find_row("metaboliteidentification"), pad=True)
    id_index = find_id_column(
        table.header, options.id_column or "metabolite_identification", table.source
    )
    accession = table.find_column("databaseidentifier", "metaboliteidentification") or 0
    position = table.find_column("masstocharge", "chemicalshift")
    peaks = describe_peaks(table, position, table.find_column("retentiontime"))
    names = build_peak_names(table.get_column(id_index), table.get_column(accession), peaks)
    is_sample = [not _STANDARD_COLUMN.fullmatch(key) for key in table.headings]
    # Submitters add columns of their own among the standard ones, which precede the samples.
    first = max(index for index, flag in enumerate(is_sample) if not flag) + 1
    first %= len(is_sample)
    columns = [
        index
        for index, name in enumerate(table.header)
        if is_sample[index] and (index >= first or name in options.sample_ids)
    ]
    return extract_matrix(table, options, names, columns, True, id_index=id_index)
