"""Plain tables: a header, a column of IDs and values, with samples in rows or in columns."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from metbench.datasets.formats.matrix import (
    Matrix,
    ReadOptions,
    count_known,
    extract_matrix,
    extract_sample_id,
    find_id_column,
)
from metbench.datasets.io.cells import is_counter, is_number, is_text_column, is_word
from metbench.datasets.io.headings import (
    CONTROL_ID,
    FEATURE_IDS,
    ROW_NUMBERS,
    SAMPLE_IDS,
    is_annotation,
)
from metbench.datasets.io.sheet import get_indent
from metbench.datasets.io.table import Table
from metbench.datasets.preprocessing.genes import ENSEMBL, strip_gene_version
from metbench.datasets.schema.errors import InputError

_MAX_ASSUMED_SAMPLE_COUNT = 2_000
_ID_HEADINGS = frozenset((*SAMPLE_IDS, *FEATURE_IDS))
_ID_WORD = re.compile("id|entrez|code|name|number|sample|subject|patient", re.IGNORECASE)


def read_table(table: Table, options: ReadOptions) -> Matrix:
    """Find the ID column and the orientation of a plain table, and read its values."""
    if not table.rows:
        raise InputError(f"{table.source} has only a header. It needs rows of values too.")
    table, header_rows = _merge_header_rows(table, options.sample_ids)
    header, preview = table.header, table.preview_columns
    text_columns = {index for index, cells in enumerate(preview) if is_text_column(cells)}
    if options.id_column:
        id_index = find_id_column(header, options.id_column, table.source)
    else:
        id_index = _infer_id_column(table, text_columns, options)
        _check_has_ids(table, id_index, options)
    labels = table.get_column(id_index)
    for index in (index for index, label in enumerate(labels) if not label):
        # A row of limits, totals or a blank may have its label in another column.
        label = next(filter(None, table.get_row(index)), "").partition(" ")[0]
        labels[index] = label if is_annotation(label, "samples") or CONTROL_ID.search(label) else ""

    first = int(_is_row_number(table))
    columns = [index for index in range(first, len(header)) if index != id_index]
    names = [header[index] for index in columns if index not in text_columns]
    features_in_rows = options.features_in_rows
    if features_in_rows is None:
        features_in_rows = _infer_orientation(table, id_index, labels, names, options)
    if features_in_rows and options.kind == "rna" and first > id_index and is_counter(labels):
        raise InputError(
            f"{table.source} has no gene names: its first column holds row numbers. Add the gene "
            "IDs or, if these are the IDs, head their column `gene`."
        )
    samples = [index for index in columns if header[index] in options.sample_ids]
    if features_in_rows and samples:
        # Left of an annotation is an annotation too, such as a mass before a formula.
        leading = [
            i for i in range(samples[0]) if i in text_columns or is_annotation(header[i], "samples")
        ]
        last = max(set(leading) - {id_index}, default=-1)
        columns = [i for i in columns if i > last or header[i] in options.keep_columns]
    captions = {row[id_index] or row[get_indent(row) % len(row)]: row for row in header_rows}
    matrix = extract_matrix(table, options, labels, columns, features_in_rows, captions, id_index)
    return replace(matrix, is_specified=False)


def simplify_sample_id(sample: str) -> str:
    """Return what is left of an ID after R, Excel or a change of case: `7.a` for `X007-A`."""
    return re.sub(r"[\W_]", ".", re.sub(r"^x?0*(?=\d)", "", extract_sample_id(sample).casefold()))


def _merge_header_rows(table: Table, sample_ids: Collection[str]) -> tuple[Table, list[list[str]]]:
    """Remove the rows that continue the header, and choose the one with the IDs as the header."""
    header, rows, indent = table.header, table.preview, get_indent(table.header)
    # A stepped header has rows about the samples, then the headings of the first columns.
    above = [row for row in table.preamble if not row[0] and row[-1] and any(row[:-1])]
    step = next((index for index, cells in enumerate(rows) if cells[0]), len(rows))
    if indent > 1 and step < len(rows) - 1 and all(map(is_word, rows[step][:indent])):
        count, corner = step + 1, rows[step][:indent]
    else:
        count = next((i for i, cells in enumerate(rows) if not _is_description(cells[1:])), 0)
        corner = header[: min(map(get_indent, above), default=0)]
        if any(cells[0] in sample_ids for cells in rows[:count]):
            count = 0  # A sample's row of unknown words must be refused, not skipped.
        elif 2 * count_known(rows[0], sample_ids) > len(header) > len(set(header)):
            count = max(count, 1)  # Numeric sample IDs under a row of groups.
    if not (count or above):
        return table, []
    candidates = [header, *rows[:count], *above]
    best = max(
        candidates,
        key=lambda row: (count_known(row, sample_ids), bool(corner) or len(set(row)) == len(row)),
    )
    others = [[""] * len(corner) + row[len(corner) :] for row in candidates if row is not best]
    body = table.select_rows(range(count, len(table.rows)))
    return replace(body, header=corner + best[len(corner) :]), others


def _infer_id_column(table: Table, text_columns: set[int], options: ReadOptions) -> int:
    """Choose the column with the known IDs; else the first, unless a later one fits better."""
    header, keys, preview = table.header, table.headings, table.preview_columns
    first, header_count = preview[0], count_known(header[1:], options.sample_ids)
    headed = [index for index, key in enumerate(keys) if key in _ID_HEADINGS]
    matches = {}
    for index in sorted({*range(min(30, len(header))), *headed, *text_columns}):
        count = count_known(preview[index], options.sample_ids)
        # Values can equal the IDs 1, 2 and 3 by chance, but not in most rows.
        is_label = index in (0, *headed, *text_columns) or is_annotation(header[index], "samples")
        matches[index] = count if is_label or count > max(4, len(first) / 2) else 0
    best = max(matches, key=lambda index: (matches[index], keys[index] in SAMPLE_IDS))
    if matches[best] / len(first) > header_count / len(header):
        return best
    has_words = any(map(is_word, first))
    if headed[:1] == [0] or (has_words and len(set(first)) == len(first)):
        return 0
    is_numbered = _is_row_number(table) and int(first[0]) < 2
    if is_numbered or not (has_words or all(map(str.isdigit, first))):
        unique = [i for i in sorted(text_columns) if len(set(preview[i])) == len(first)]
        return [*headed, *unique, 0][0]
    return headed[0] if headed and keys[0] not in ROW_NUMBERS else 0


def _check_has_ids(table: Table, index: int, options: ReadOptions) -> None:
    """Refuse a table without a header, or whose would-be IDs are a column of values."""
    name, *others = table.header[index:]
    cells = table.preview_columns[index]
    is_known = name in options.sample_ids or name in options.genes
    if name and name in options.sample_ids and not any(map(is_word, others)):
        raise InputError(
            f"{table.source} starts with sample {name!r}. It needs a header that names the "
            "columns, and sample IDs or gene names in the first column."
        )
    has_ids = any(map(is_word, cells)) or count_known(cells, options.sample_ids) > len(cells) / 2
    if has_ids or not name:
        return
    is_headed = table.headings[index] in _ID_HEADINGS or _ID_WORD.search(name)
    pattern, *patterns = (re.sub(r"\d+", "0", heading) for heading in (name, *others[:5]))
    is_like_others = "0" in pattern and pattern in patterns
    is_values = len(set(cells)) < len(cells) or not all(map(str.isdecimal, cells))
    if is_known or (not is_headed and (is_like_others or (is_values and options.kind == "rna"))):
        raise InputError(
            f"{table.source} has no gene names, metabolite names or sample IDs in its first "
            f"column: {name!r} holds numbers such as {cells[0]!r}. Add the IDs, or name their "
            "column with rna_id_column or metabolite_id_column in study.yaml."
        )


def _infer_orientation(
    table: Table, id_index: int, rows: list[str], columns: list[str], options: ReadOptions
) -> bool:
    """Return whether features are in rows, from known labels or else from the ID heading."""
    vote = (
        _compare_axes(columns, rows, options.sample_ids, str)
        or _compare_axes(rows, columns, options.genes, _get_gene_key)
        or _compare_axes(columns, rows, options.sample_ids, simplify_sample_id)
    )
    if vote:
        return vote > 0
    corner = table.headings[id_index]
    if corner in SAMPLE_IDS or any(map(ENSEMBL.match, columns[:20])):
        return False
    is_described = corner in ("name", "id") and "description" in table.headings
    if is_described or corner in FEATURE_IDS or any(map(ENSEMBL.match, rows[:20])):
        return True
    if columns and len(rows) > max(_MAX_ASSUMED_SAMPLE_COUNT, len(columns)):
        raise InputError(
            f"{table.source}: its {len(rows):,} rows ({rows[0]!r}, ...) could be samples or genes, "
            f"and neither they nor its columns ({columns[0]!r}, ...) match another table. Head the "
            "first column `sample` or `gene`, or set genes_in_rows in study.yaml."
        )
    return False


def _get_gene_key(label: str) -> str:
    return strip_gene_version(label.partition(" (")[0])


def _compare_axes(
    first: list[str], second: list[str], known: Collection[str], get_key: Callable[[str], str]
) -> float:
    """Return the fraction of `first` whose key is that of a known label, minus that of `second`."""
    if not (keys := set(map(get_key, known))):
        return 0
    fractions = [sum(get_key(x) in keys for x in a) / max(1, len(a)) for a in (first, second)]
    return fractions[0] - fractions[1]


def _is_description(cells: list[str]) -> bool:
    return not any(map(is_number, cells)) and 2 * sum(map(is_word, cells)) > len(cells)


def _is_row_number(table: Table) -> bool:
    return table.headings[0] in ROW_NUMBERS and all(map(str.isdecimal, table.preview_columns[0]))
