"""Tables as LaTeX that pdflatex compiles with booktabs alone."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from pylatexenc.latexencode import unicode_to_latex

from metbench.reports.document import Cell, Grid, Table
from metbench.reports.formatting import (
    count_column_groups,
    format_caption,
    format_row_groups,
    split_label,
    to_single_line,
    wrap_columns,
)

# pylatexenc's commands for other characters need a package, or a font encoding other than OT1.
_ENCODABLE = re.compile(
    r"(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])"
    r"[ -\u017f\u0391-\u03c9\u2018\u2019\u2032–—“”…−∓≤≥≈≠∞→←↔]"  # Latin, Greek, common symbols
)
_OVERRIDES = {
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\ they are its options.
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "†": r"$\dagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_MINUS_SIGN = re.compile(r"(?<![^\s(])-(?=\d+\.\d)")


# Lengths are in points. The page is the text block of the article class, the smallest in wide use.
PAGE_WIDTH, PAGE_HEIGHT = 345, 545
BASELINE_SKIPS = {10: 12, 9: 11, 8: 9.5, 7: 7.7, 6: 6.7, 5: 5.7}
MIN_PREFERRED_FONT_SIZE = 8
MAX_LABEL_WIDTH, MAX_HEADER_WIDTH = 120, 30


def render_latex_table(table: Table | Grid) -> str:
    """Render a ``Table`` as a ``tabular`` with its caption as a comment, a ``Grid`` as a float."""
    if isinstance(table, Grid):
        return _render_grid(table)
    body, groups = format_row_groups(table)
    alignment = "".join("r" if numeric else "l" for numeric in body.numeric) or "l"
    lines = [
        f"% {to_single_line(format_caption(table))}".strip(),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _join_cells(map(_escape_text, body.headers)),
    ]
    for heading, rows in groups:
        lines.append(r"\midrule")
        if heading:
            text = rf"\emph{{{_escape_text(heading)}}}"
            lines.append(rf"\multicolumn{{{len(alignment)}}}{{l}}{{{text}}} \\")
        lines += (_join_cells(map(_escape_text, row)) for row in rows)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _render_grid(grid: Grid) -> str:
    """Render ``grid`` at the font size that fits a page in the fewest parts."""
    layouts = {}
    for size in BASELINE_SKIPS:  # Break the headers into lines only if the table is too wide.
        layouts[size] = _compute_grid_layout(grid, size, 2 * MAX_HEADER_WIDTH)
        if len(layouts[size][0]) > 1:
            layouts[size] = _compute_grid_layout(grid, size, MAX_HEADER_WIDTH)
    fitting = [size for size, (_, height) in layouts.items() if height <= PAGE_HEIGHT]
    preferred = [size for size in fitting if size >= MIN_PREFERRED_FONT_SIZE]
    size = min(preferred or fitting[:1] or [min(layouts)], key=lambda size: len(layouts[size][0]))
    font = rf"\fontsize{{{size}}}{{{BASELINE_SKIPS[size]}}}\selectfont"
    caption_font = r"\protect\footnotesize " if size < MIN_PREFERRED_FONT_SIZE else ""
    lines = [
        r"% A complete float that needs only booktabs: \input it outside a table environment.",
        r"\begin{table}[tp]",
        rf"\caption{{{caption_font}{_escape_text(grid.caption)}}}",
        rf"\label{{tab:{re.sub(r'[^\w-]', '-', grid.name, flags=re.ASCII)}}}",
        rf"\smallskip\centering{font}\setlength{{\tabcolsep}}{{{0.45 * size:g}pt}}",
        "\\par\\smallskip\n".join(layouts[size][0]) + r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def _compute_grid_layout(grid: Grid, size: int, header_width: float) -> tuple[list[str], float]:
    """Return the tabulars of ``grid`` at a font size, and their height with the caption."""
    labels = [_wrap_label(label, size, MAX_LABEL_WIDTH) for label, _ in grid.rows]
    headers = [_wrap_label(header, size, header_width) for _, header in grid.columns]
    label_width = max(_estimate_width(line, size) for lines in labels for line in lines)
    groups: list[list[str]] = []
    widths: list[float] = []
    for group, count in count_column_groups(grid, range(len(grid.columns))):
        lines = _wrap_label(group, size, count * header_width)
        groups += [lines] * count
        group_width = max(_estimate_width(line, size) for line in lines) / count
        for index in range(len(widths), len(widths) + count):
            texts = [*headers[index], *(cells[index].text for _, cells in grid.rows)]
            widths.append(max(group_width, *(_estimate_width(text, size) for text in texts)))
    padded_widths = [width + 0.9 * size for width in widths]
    parts = wrap_columns(grid, padded_widths, PAGE_WIDTH - label_width - size)
    line_count = sum(map(len, labels)) + max(map(len, headers)) + max(map(len, groups))
    caption_size = 8 if size < MIN_PREFERRED_FONT_SIZE else 10
    caption_lines = math.ceil(_estimate_width(grid.caption, caption_size) / PAGE_WIDTH)
    height = len(parts) * (line_count * BASELINE_SKIPS[size] + 17) + 15
    height += caption_lines * BASELINE_SKIPS[caption_size]
    # Several parts are stretched to one width, and share the rule between them.
    environment = "tabular*" if len(parts) > 1 else "tabular"
    options = r"{\linewidth}{@{\extracolsep{\fill}}" if len(parts) > 1 else "{@{}"
    tabulars = [
        rf"\begin{{{environment}}}{options}l{'r' * len(part)}}}"
        + ("\n" if index else "\n\\toprule\n")
        + "".join(_render_part(grid, part, labels, groups, headers))
        + f"\\bottomrule\n\\end{{{environment}}}\n"
        for index, part in enumerate(parts)
    ]
    return tabulars, height


def _render_part(
    grid: Grid,
    columns: list[int],
    labels: list[list[str]],
    groups: list[list[str]],
    headers: list[list[str]],
) -> Iterator[str]:
    """Yield the rows of one ``tabular``. Each label, group and header is a list of lines."""
    spans, rules, start = [], [], 0
    for group, count in count_column_groups(grid, columns):
        spans.append(
            rf"\multicolumn{{{count}}}{{c}}{{{_stack_lines(groups[columns[start]], 'c')}}}"
        )
        if group:
            rules.append(rf"\cmidrule(lr){{{start + 2}-{start + count + 1}}}")
        start += count
    yield f"{_join_cells(['', *spans])}\n{''.join(rules)}\n"
    stacked = [_stack_lines(headers[index], "r") for index in columns]
    yield _join_cells([_escape_text(grid.row_header), *stacked]) + "\n\\midrule\n"
    for label, (_, cells) in zip(labels, grid.rows, strict=True):
        scores = (_render_cell(cells[index]) for index in columns)
        yield _join_cells([_stack_lines(label, "l", "t"), *scores]) + "\n"


def _render_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_escape_text(cell.text)}}}" if cell.bold else _escape_text(cell.text)
    # The mark takes no width, so that the digits stay aligned.
    return text + (rf"\rlap{{{_escape_text(cell.mark)}}}" if cell.mark else "")


def _wrap_label(label: str, size: int, max_width: float) -> list[str]:
    lines = [""]
    for part in split_label(label):
        if lines[-1] and _estimate_width(lines[-1] + part, size) > max_width * size / 8:
            lines.append("")
        lines[-1] += part
    return [line.strip() for line in lines]


def _stack_lines(lines: Sequence[str], alignment: str, position: str = "b") -> str:
    text = r"\\".join(map(_escape_text, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _estimate_width(text: str, size: int) -> float:
    """Estimate the width of ``text`` in Computer Modern, whose small sizes are relatively wider."""
    ems = sum(
        0.33 if c in "fijlrst.,:;() " else 0.8 if c in "mw=-" or c.isupper() else 0.56 for c in text
    )
    return ems * (0.72 * size + 2.9)


def _join_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_text(text: str) -> str:
    text = _MINUS_SIGN.sub("−", unicodedata.normalize("NFC", to_single_line(text)))
    # Separate consecutive hyphens, which TeX would set as a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, text)))


@cache
def _escape_character(character: str) -> str:
    if character in _OVERRIDES:
        return _OVERRIDES[character]
    if _ENCODABLE.match(character):
        command = unicode_to_latex(character, unknown_char_warning=False)
        if command.isascii():
            return command
    if (decomposed := unicodedata.normalize("NFKC", character)) != character:
        return "".join(map(_escape_character, decomposed))
    return f"{{[}}U+{ord(character):04X}{{]}}"
