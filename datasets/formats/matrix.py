"""What every format's reader takes and returns, and the steps that the readers share."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from metbench.datasets.io.cells import is_number, is_text_column, is_word, normalize_spaces
from metbench.datasets.io.headings import CONTROL_ID, is_annotation, normalize_heading
from metbench.datasets.io.limits import check_size
from metbench.datasets.io.table import Table
from metbench.datasets.schema.errors import InputError

EDGE_WIDTH = 50
"""Among genes, which can spell any word, most annotations are recognized only this near an end."""

_ALIGNMENT = re.compile(r"^(.*[/\\])?(.+?)([._]?Aligned.*|[._]sort(ed)?)?\.[bs]am", re.I)
_QUANTITY = r"(?:norm\.? )?(?:peak[ ._])?(?:area|height|intensity|abundance|tpm|fpkm|counts?)"
_EXTENSION = r"\.(?:mzml|mzxml|raw|d|wiff|cdf|genes\.results|htseq|txt|tsv)|/quant\.sf| \(F\d+\)"
_SUFFIX = rf"[._ ][(\[]?{_QUANTITY}[)\]]?"
_DECORATED = re.compile(rf"(?:{_QUANTITY}[:._ ]+)?(.+?)(?:{_EXTENSION}|{_SUFFIX})*", re.I)


@dataclass(frozen=True)
class ReadOptions:
    """What study.yaml and a cohort's other tables say about one table.

    Parameters
    ----------
    kind
        `rna`, `metabolites` or `other`.
    sample_ids, genes
        Labels known from other tables, which identify this table's ID column and orientation.
    paired_only
        Whether samples that are not in `sample_ids` will be discarded.
    units, features_in_rows, id_column, ignore_columns, keep_columns, decimal_mark
        The keys of study.yaml for this kind of table.
    """

    kind: str = "other"
    sample_ids: Collection[str] = frozenset()
    genes: Collection[str] = frozenset()
    paired_only: bool = False
    units: str | None = None
    features_in_rows: bool | None = None
    id_column: str | None = None
    ignore_columns: Collection[str] = ()
    keep_columns: Collection[str] = ()
    decimal_mark: str | None = None

    def is_known(self, label: str, is_sample: bool) -> bool:
        """Return whether study.yaml or another table vouches for a label being data."""
        return label in self.keep_columns or label in (self.sample_ids if is_sample else self.genes)

    def can_repeat(self, sample: str) -> bool:
        """Return whether a sample ID may be repeated, since it is a control or will not be used."""
        is_unused = self.paired_only and sample not in self.sample_ids
        return bool(sample) and (is_unused or bool(CONTROL_ID.search(sample)))


@dataclass(frozen=True, eq=False)
class Matrix:
    """Samples × features, with what else their file says.

    Parameters
    ----------
    source
        The file to name in errors.
    values
        Samples × features.
    annotations
        Text that describes the samples, row for row.
    unknown
        Like `values`: true where a measurement failed, as opposed to being below detection.
    line_numbers
        Each sample's line in the file, if samples are in rows.
    ignored
        The headings of the columns and rows that were not read as values.
    format_name
        The format that was recognized.
    is_specified
        Whether the format says which columns hold values, so that none is in doubt.
    warnings
        Doubts about the file.
    """

    source: str
    values: pd.DataFrame
    annotations: pd.DataFrame
    unknown: pd.DataFrame | None = None
    line_numbers: Sequence[int] = ()
    ignored: tuple[str, ...] = ()
    format_name: str = "plain table"
    is_specified: bool = True
    warnings: tuple[str, ...] = ()

    def relabel_samples(self, labels: Iterable[str]) -> Self:
        """Return the matrix with other sample IDs."""
        index = pd.Index(list(labels), dtype=str)
        return self._apply(lambda frame: frame.set_axis(index))

    def select_samples(self, is_selected: np.ndarray) -> Self:
        """Return the matrix with the rows of a boolean mask only."""
        return self if is_selected.all() else self._apply(lambda frame: frame.loc[is_selected])

    def drop_samples(self, is_dropped: np.ndarray) -> Self:
        """Return the matrix without the rows of a boolean mask, whose IDs join `ignored`."""
        labels = filter(None, self.values.index[is_dropped].unique())
        return replace(self.select_samples(~is_dropped), ignored=(*self.ignored, *labels))

    def _apply(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Self:
        frames = {key: getattr(self, key) for key in ("values", "annotations", "unknown")}
        return replace(self, **{k: function(v) for k, v in frames.items() if v is not None})


def extract_matrix(
    table: Table,
    options: ReadOptions,
    labels: list[str],
    columns: Iterable[int],
    features_in_rows: bool,
    captions: Mapping[str, list[str]] | None = None,
    id_index: int | None = None,
) -> Matrix:
    """Parse a table's values, and set aside the columns and rows that are annotations.

    Parameters
    ----------
    table
        Its header holds the sample IDs if `features_in_rows`, else the feature names.
    options
        What is known about the table.
    labels
        Each row's feature name if `features_in_rows`, else its sample ID.
    columns
        The indices of the columns that may hold values, in ascending order.
    features_in_rows
        The orientation.
    captions
        Further header rows by their label, aligned with the header.
    id_index
        The column that `labels` came from, which is not reported as set aside.
    """
    header, columns = table.header, list(columns)
    selected = find_data_labels([header[index] for index in columns], options, features_in_rows)
    rows = find_data_labels(labels, options, not features_in_rows)
    body = table.select_rows(rows) if len(rows) < len(labels) else table
    check_size(table.source, len(rows), len(selected))
    if not rows:
        raise InputError(f"{table.source} has only a header. It needs rows of values too.")
    columns = [columns[i] for i in selected if not _is_text(body, columns[i])]
    if not columns:
        raise InputError(
            f"{table.source} has no column of numbers. It needs a header, IDs in the first column "
            "and values beside them, separated by commas, semicolons or tabs."
        )
    values = pd.DataFrame(
        body.read_numbers(columns, options.decimal_mark),
        pd.Index([labels[index] for index in rows], dtype=str),
        pd.Index([header[index] for index in columns], dtype=str),
        copy=False,
    )
    other_rows = sorted(set(range(len(labels))).difference(rows))
    captions = {**(captions or {}), **{labels[index]: table.get_row(index) for index in other_rows}}
    other_columns = sorted(set(range(len(header))).difference(columns, [id_index]))
    if features_in_rows:
        values = values.T
        fields = {label: [row[index] for index in columns] for label, row in captions.items()}
    else:
        fields = {header[index]: body.get_column(index) for index in other_columns}
    ignored = [*(header[index] for index in other_columns), *captions]
    return Matrix(
        table.source,
        values,
        pd.DataFrame(fields, values.index, dtype=object),
        line_numbers=() if features_in_rows else body.line_numbers,
        ignored=tuple(dict.fromkeys(filter(None, ignored))),
    )


def find_id_column(headings: list[str], declared: str, source: str) -> int:
    """Return the index of the heading that study.yaml declares as the ID column."""
    keys = list(map(normalize_heading, headings))
    if normalize_heading(declared) not in keys:
        raise InputError(
            f"{source} has no column {declared!r}, which study.yaml declares as its ID column. "
            f"It has: {', '.join(filter(None, headings[:20]))}."
        )
    return keys.index(normalize_heading(declared))


def count_known(labels: Iterable[str], known: Collection[str]) -> int:
    """Count the distinct non-empty labels that are in `known`."""
    return sum(label in known for label in set(labels) - {""})


def extract_sample_id(label: str, known: Collection[str] | None = None) -> str:
    """Extract `S1` from `bam/S1.bam`, or from `Area: S1.raw` unless `known` lacks the result."""
    label = normalize_spaces(label)
    if known is not None and label in known:
        return label
    match = _DECORATED.fullmatch(label)
    is_known = match and (known is None or match[1] in known)
    return _ALIGNMENT.sub(r"\2", match[1] if match and is_known else label)


def find_data_labels(labels: list[str], options: ReadOptions, is_sample: bool) -> list[int]:
    """Return the indices of the labels that are not those of annotations."""
    among = "samples" if is_sample else options.kind
    interior = range(EDGE_WIDTH, len(labels) - EDGE_WIDTH) if among == "rna" else ()

    def is_data(index: int, label: str) -> bool:
        is_named = is_annotation(label, "genes" if index in interior else among)
        return label not in options.ignore_columns and (
            not is_named or options.is_known(label, is_sample)
        )

    return [index for index, label in enumerate(labels) if is_data(index, label)]


def _is_text(table: Table, column: int) -> bool:
    """Return whether a column holds no numbers. Words above numbers are an error."""
    if not is_text_column(table.preview_columns[column]):
        return False
    cells = table.get_column(column)
    if any(map(is_number, set(cells))):
        raise table.create_number_error(next(i for i, c in enumerate(cells) if is_word(c)), column)
    return True
