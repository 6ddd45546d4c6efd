"""A report's content, independent of the output format.

Every string is plain text: each renderer escapes it for its own format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True, eq=False)
class Table:
    """A table of a report.

    Parameters
    ----------
    name
        Stem of its files under ``tables/``.
    frame
        The columns are shown, the index is not.
    caption
        Text shown above the table.
    searchable
        Sortable and searchable in HTML, and truncated to its first rows in other formats.
    grouped_by
        A column shown as a heading above each run of equal values, unless ``searchable``.
    folded
        Collapsed in HTML until its caption is clicked.
    row_studies
        The study of each row, if HTML should show only the rows of the selected study.
    """

    name: str
    frame: pd.DataFrame
    caption: str = ""
    searchable: bool = False
    grouped_by: str | None = None
    folded: bool = False
    row_studies: Sequence[str] = ()


@dataclass(frozen=True)
class Cell:
    """A formatted number of a ``Grid``, whether it is bold, and a mark that follows it."""

    text: str
    bold: bool = False
    mark: str = ""


@dataclass(frozen=True, eq=False)
class Grid:
    """A table of formatted numbers, with two header rows. It wraps to the width of the page.

    Parameters
    ----------
    name
        Stem of its files under ``tables/``.
    row_header
        The header of the column of row labels.
    columns
        Each column's group, which may be empty, and header.
    rows
        Each row's label and cells.
    caption
        Text shown above the table.
    """

    name: str
    row_header: str
    columns: Sequence[tuple[str, str]]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    caption: str = ""


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure of a report.

    Parameters
    ----------
    name
        Stem of its files under ``figures/``.
    figure
        A matplotlib figure, or a ``functools.partial`` that returns one. A partial is called only
        if the figure is needed and its arguments changed since the previous report. They may be
        DataFrames, Series, arrays and JSON values.
    caption
        Text shown above the figure.
    study
        If set, HTML shows the figure only while this study is selected.
    """

    name: str
    figure: matplotlib.figure.Figure | partial[matplotlib.figure.Figure]
    caption: str = ""
    study: str = ""


type Block = str | Table | Grid | Figure
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """A titled part of a report.

    Parameters
    ----------
    title
        The heading.
    blocks
        Paragraphs, tables and figures, in order. A section without any is not written.
    """

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    """A whole report.

    Parameters
    ----------
    title
        The heading of the page.
    lead
        The findings, a sentence or two each, shown first.
    sections
        The body.
    notes
        Caveats, shown under the findings.
    studies
        The studies that the reader of the HTML page can select among.
    """

    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    studies: Sequence[str] = ()
