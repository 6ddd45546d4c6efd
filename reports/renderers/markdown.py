"""A document as GitHub-flavoured Markdown."""

import html
import re
from urllib.parse import quote

from metbench.reports.document import Block, Document, Figure, Grid, Table
from metbench.reports.formatting import (
    format_caption,
    format_frame,
    get_printed_rows,
    to_single_line,
)
from metbench.reports.renderers.filenames import to_safe_filename

_MARKUP = re.compile(
    r"""
    [\\`*\[\]|~$\#]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore inside a word is never emphasis
    | :(?=//) | (?<=www)\.          # bare links
    """,
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[ -]|$)")


def _escape_text(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", to_single_line(text).strip()), quote=False)


def render_markdown_table(table: Table | Grid) -> str:
    """Render ``table`` under its caption."""
    if isinstance(table, Grid):
        return _render_grid(table)
    body = format_frame(get_printed_rows(table))
    rows = [list(map(_escape_text, row)) for row in body.rows]
    return _join_table(format_caption(table), body.headers, body.numeric, rows)


def _render_grid(grid: Grid) -> str:
    headers = [grid.row_header, *(f"{group} {header}" for group, header in grid.columns)]
    rows = [
        [_escape_text(label), *((f"**{c.text}**" if c.bold else c.text) + c.mark for c in cells)]
        for label, cells in grid.rows
    ]
    return _join_table(grid.caption, headers, [False, *[True] * len(grid.columns)], rows)


def _join_table(
    caption: str, headers: list[str], numeric: list[bool], rows: list[list[str]]
) -> str:
    alignment = ["--:" if is_numeric else ":--" for is_numeric in numeric]
    lines = (f"| {' | '.join(row)} |\n" for row in [map(_escape_text, headers), alignment, *rows])
    return f"{_render_paragraph(caption)}\n\n{''.join(lines)}".lstrip()


def render_markdown(document: Document) -> str:
    """Render ``document``, with links to the images under ``figures/``."""
    parts = [f"# {_escape_text(document.title)}", *map(_render_paragraph, document.lead)]
    parts.append("\n".join(f"- {_render_paragraph(note)}" for note in document.notes))
    for section in document.sections:
        parts += [f"## {_escape_text(section.title)}", *map(_render_block, section.blocks)]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def _render_block(block: Block) -> str:
    if isinstance(block, Table | Grid):
        return render_markdown_table(block)
    if isinstance(block, Figure):
        image = f"![{_escape_text(block.name)}](figures/{quote(to_safe_filename(block.name))}.png)"
        return f"{_render_paragraph(block.caption)}\n\n{image}"
    return _render_paragraph(block)


def _render_paragraph(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escape_text(text))
