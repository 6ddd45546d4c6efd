"""Tables and lines in the terminal. Text is never interpreted as markup."""

import textwrap
from collections.abc import Iterable

import pandas as pd
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from metbench.reports.document import Grid
from metbench.reports.formatting import format_frame, split_label, to_single_line, wrap_columns

PIPED_WIDTH = 1000
MAX_LABEL_WIDTH = 32
MAX_UNWRAPPED_COLUMNS = 9


def print_lines(lines: Iterable[str]) -> None:
    """Print each of ``lines`` to standard output, without control characters."""
    console = _create_console()
    for text in lines:
        for line in str(text).split("\n"):
            console.print(_escape_text(line, console), soft_wrap=True)


def print_list(items: Iterable[str], title: str = "") -> None:
    """Print ``items`` under ``title`` as bullets, wrapped at spaces in a terminal."""
    console = _create_console()
    if title:
        console.print(_escape_text(title, console), style="bold", soft_wrap=True)
    for item in items:
        text = f"- {_escape_text(item, console)}"
        if console.is_terminal:
            text = textwrap.fill(
                text, console.width, subsequent_indent="  ", break_on_hyphens=False
            )
        console.print(text, soft_wrap=True)
    console.print()


def print_table(frame: pd.DataFrame, title: str = "") -> None:
    """Print the columns of ``frame`` under ``title``. Long cells are wrapped, never truncated."""
    console, body = _create_console(), format_frame(frame)
    columns = zip(body.headers, *body.rows, strict=True)
    table = _create_table(
        compact=sum(max(map(len, texts)) + 2 for texts in columns) > console.width
    )
    for header, numeric in zip(body.headers, body.numeric, strict=True):
        header = _escape_text(header, console)
        table.add_column(
            header,
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric and len(body.headers) <= MAX_UNWRAPPED_COLUMNS,
        )
    for row in body.rows:
        table.add_row(*(_escape_text(cell, console) for cell in row))
    if title:
        console.print(_escape_text(title, console), style="bold", soft_wrap=True)
    console.print(table)
    console.print()


def print_grid(grid: Grid) -> None:
    """Print ``grid`` in as many parts as the width needs, then its caption. ``*`` marks bold."""
    console = _create_console()
    headers = [
        [group, *(split_label(header) if console.is_terminal and len(header) > 12 else [header])]
        for group, header in grid.columns
    ]
    line_count = max(map(len, headers))
    rows = [[c.text + ("*" * c.bold + c.mark).ljust(2) for c in cells] for _, cells in grid.rows]
    cell_width = max(len(text) for texts in rows for text in texts)
    rows = [[text.rjust(cell_width) for text in texts] for texts in rows]
    widths = [
        max(map(len, [*header, *texts])) + 1 for header, *texts in zip(headers, *rows, strict=True)
    ]
    label_width = min(max(len(label) for label, _ in grid.rows), MAX_LABEL_WIDTH)
    for part in wrap_columns(grid, widths, console.width - label_width):
        table = _create_table(compact=True)
        max_width = MAX_LABEL_WIDTH if console.is_terminal else None
        table.add_column(grid.row_header, overflow="fold", max_width=max_width)
        for index in part:
            group, *lines = headers[index]
            starts_group = index == part[0] or group != headers[index - 1][0]
            lines = [group if starts_group else "", *[""] * (line_count - 1 - len(lines)), *lines]
            header = "\n".join(_escape_text(line.strip(), console) for line in lines)
            table.add_column(header, overflow="fold")
        for (label, cells), texts in zip(grid.rows, rows, strict=True):
            scores = (
                Text(
                    _escape_text(texts[index], console),
                    "bold" if cells[index].bold else "",
                )
                for index in part
            )
            table.add_row(_escape_text(label, console), *scores)
        console.print(table)
        console.print()
    console.print(_escape_text(grid.caption.replace("Bold:", "*:"), console))


def _create_table(compact: bool) -> rich.table.Table:
    padding = (0, 0, 0, 0 if compact else 1)
    return rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding
    )


def _create_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH  # One row per line, for grep.
    return console


def _escape_text(text: str, console: Console) -> str:
    encoding = console.encoding
    return to_single_line(text).encode(encoding, "backslashreplace").decode(encoding)
