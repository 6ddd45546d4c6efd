"""Grids of small plots.

The layout is computed in inches: matplotlib's layout engines, legends and axes measure their
text again on every draw, which takes longer than drawing it.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from metbench.reports.formatting import to_single_line
from metbench.reports.plotting.style import FAINT, GREY, PALE, PALETTE, escape_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

PAGE_WIDTH = 10.0
MIN_PANEL_WIDTH = 1.8
LINE_HEIGHT = 0.19
MAX_LABEL_LENGTH = 64
GRID_LABEL = "panel grid"

type LineStyle = dict[str, Any]
"""Properties of a Line2D."""
type Legend = dict[str, LineStyle]


def create_panel_grid(
    titles: Sequence[str],
    x_label: str = "",
    y_label: str = "",
    *,
    column_count: int = 4,
    height: float = 2.1,
    max_width: float = 4.2,
    bottom_margin: float = 0.3,
    gap: float = 0.6,
    categories: Sequence[str] = (),
    category_height: float = 0.23,
    headings: Sequence[str] = (),
    legend: Legend | None = None,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel per title. Lengths are in inches.

    Parameters
    ----------
    titles, x_label, y_label
        Plain text; the axis labels are shared by all panels.
    column_count
        Maximum number of panels side by side.
    height, max_width, bottom_margin, gap
        Size of a panel, the space for its tick labels, and the space between two columns.
    categories, category_height
        Labels of a categorical y axis, at y = 0, 1, ... from the top. They determine the height.
    headings
        One for each row of panels.
    legend
        Shown above the panels.

    Returns
    -------
    The figure, and its panels in the order of ``titles``.
    """
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    legend = legend or {}
    left = 0.45 + gap / 2
    if categories:
        left, gap = measure_text(categories) + 0.25, 0.35
        height = category_height * len(categories) + 0.1
    if not headings:  # Use the columns that fit, in balanced rows: 3 + 1 panels become 2 + 2.
        fitting_count = max(int((PAGE_WIDTH + 0.4 - left + gap) / (MIN_PANEL_WIDTH + gap)), 1)
        row_count = math.ceil(len(titles) / min(column_count, fitting_count))
        column_count = math.ceil(len(titles) / row_count)
    column_count = min(column_count, len(titles))
    available_width = PAGE_WIDTH - left - 0.25 - gap * (column_count - 1)
    width = min(max(available_width / column_count, MIN_PANEL_WIDTH), max_width)
    grid_width = column_count * (width + gap) - gap
    titles = [_wrap_title(title, width + gap / 2) for title in titles]
    top_margin = 0.15 + LINE_HEIGHT * max(len(title.splitlines()) for title in titles)
    top_margin += 0.3 if headings else 0
    column_widths = _compute_legend_columns(list(legend))
    legend_columns = len(column_widths)
    figure_width = max(
        left + grid_width + 0.25, left + measure_text([x_label]) + 0.2, sum(column_widths) + 0.1
    )
    legend_height = math.ceil(len(legend) / legend_columns) * 0.2 + 0.1 if legend else 0
    row_height = top_margin + height + bottom_margin
    grid_top = math.ceil(len(titles) / column_count) * row_height + (0.25 if x_label else 0.05)
    size = np.array([figure_width, grid_top + legend_height])

    figure, panels = Figure(figsize=tuple(size), label=GRID_LABEL), []

    def add_text(x: float, y: float, text: str, **style: Any) -> None:
        if text:
            figure.text(x / size[0], y / size[1], shorten_label(text), **style)

    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        x, y = left + column * (width + gap), grid_top - (row + 1) * row_height + bottom_margin
        panel = figure.add_axes(tuple([x, y, width, height] / np.tile(size, 2)))
        panel.set_title(escape_label(title), loc="left")
        panel.xaxis.set_major_locator(MaxNLocator(int(2 * width) + 1, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        for axis in (panel.xaxis, panel.yaxis):  # A fixed position avoids measuring the ticks.
            axis.set_label_coords(0, 0)
        if categories:
            _draw_category_lines(panel, len(categories))
        for position, label in enumerate(categories if column == 0 else ()):
            label_y = y + height * (1 - (position + 0.6) / (len(categories) + 0.2))
            add_text(x - 0.08, label_y, label, ha="right", va="center")
        if column == 0:
            add_text(0.08, y + height / 2, y_label, rotation=90, ha="left", va="center")
        if column == 0 and headings:
            heading_y = y + height + top_margin - 0.12
            add_text(left, heading_y, headings[row], size=10, weight="bold", va="top")
        panels.append(panel)
    add_text(left + grid_width / 2, 0.08, x_label, ha="center", va="bottom")
    for index, (label, style) in enumerate(legend.items()):
        row, column = divmod(index, legend_columns)
        x, y = 0.12 + sum(column_widths[:column]), size[1] - 0.17 - 0.2 * row
        style = {"linestyle": "", "marker": "o", "markevery": [1], **style}
        figure.add_artist(
            Line2D((x + np.array([0, 0.1, 0.2])) / size[0], [y / size[1]] * 3, **style)
        )
        add_text(x + 0.26, y, label, va="center_baseline")
    return figure, panels


def create_legend(colors: Mapping[str, str], marker: str = "o") -> Legend:
    """Create a legend entry with ``marker`` for each label of ``colors``."""
    return {label: {"color": color, "marker": marker} for label, color in colors.items()}


def draw_points(
    panel: Axes, x: ArrayLike, y: ArrayLike, color: str, point_count: int = 0, marker: str = "o"
) -> None:
    """Draw a scatter plot, smaller and rasterized if the panel's ``point_count`` is large."""
    dense = (point_count or np.size(x)) > 400
    size, alpha = (2.5, 0.55) if dense else (4, 0.8)
    size *= 1.4 if marker == "^" else 1  # Match the area of a circle.
    panel.plot(x, y, marker, color=color, ms=size, mew=0, alpha=alpha, rasterized=dense)


def draw_sorted_bars(
    panel: Axes, values: pd.Series, highlighted: pd.Series, x_start: float, x_end: float
) -> None:
    """Draw a bar for each of ``values``, highest first, in color where ``highlighted``."""
    order = np.argsort(-values.to_numpy(float), kind="stable")
    heights, mask = values.to_numpy(float)[order], highlighted.to_numpy()[order]
    edges = np.linspace(x_start, x_end, len(values) + 1)
    for selected, color in [(mask, PALETTE[0]), (~mask, PALE)]:
        steps = np.append(np.where(selected, heights, 0), 0)
        panel.fill_between(edges, steps, step="post", color=color, linewidth=0)


def draw_zero_line(panel: Axes) -> None:
    """Draw a horizontal line at y = 0."""
    panel.axhline(0, color=GREY, linewidth=0.6, zorder=1)


def set_ticks(
    axis: Axis, positions: ArrayLike, labels: Sequence[str] | None = None, rotation: float = 0
) -> None:
    """Fix the ticks of ``axis`` at ``positions``, with plain-text ``labels`` at an angle."""
    from matplotlib.ticker import FixedFormatter, FixedLocator

    labels = [shorten_label(label) for label in labels or ()]
    if rotation:
        axis.set_ticks(positions, labels, rotation=rotation, ha="right", rotation_mode="anchor")
        return
    # Unlike `Axis.set_ticks`, this creates no Tick objects: see `flatten_ticks`.
    axis.set_major_locator(FixedLocator(np.asarray(positions).tolist()))
    if labels:
        axis.set_major_formatter(FixedFormatter(labels))


def hide_ticks(panel: Axes) -> None:
    """Remove the ticks of both axes."""
    panel.xaxis.set_visible(False)
    panel.yaxis.set_visible(False)


def flatten_ticks(figure: Figure) -> None:
    """Replace each plain axis of a finished panel grid with one line of markers and its labels.

    An axis creates five artists per tick. Axes with a label, an offset or tick labels from
    ``Axis.set_ticks``, and other figures, are left as they are.
    """
    from matplotlib.lines import Line2D
    from matplotlib.markers import TICKDOWN, TICKLEFT
    from matplotlib.ticker import FixedFormatter, ScalarFormatter

    for panel in figure.axes if figure.get_label() == GRID_LABEL else ():
        for dimension, axis in enumerate((panel.xaxis, panel.yaxis)):
            formatter = axis.get_major_formatter()
            has_simple_labels = isinstance(formatter, ScalarFormatter | FixedFormatter)
            if (
                not (has_simple_labels and panel.axison and axis.get_visible())
                or axis.get_label_text()
            ):
                continue
            values = axis.get_majorticklocs()
            labels = np.array(formatter.format_ticks(list(values)))
            if formatter.get_offset():
                continue
            axis.set_visible(False)
            start, end = axis.get_view_interval()
            fractions = np.zeros((len(values), 2))
            fractions[:, dimension] = (values - start) / (end - start)
            in_view = np.abs(fractions[:, dimension] - 0.5) < 0.5001
            points = panel.get_position().p0 + panel.get_position().size * fractions[in_view]
            if panel.spines["left" if dimension else "bottom"].get_visible():
                marker: Any = TICKLEFT if dimension else TICKDOWN
                figure.add_artist(Line2D(*points.T, ls="", marker=marker, ms=3.5, mew=0.8, c=GREY))
            points[:, 1 - dimension] -= 0.1 / figure.get_size_inches()[1 - dimension]
            ha, va = ("right", "center_baseline") if dimension else ("center", "top")
            for (x, y), label in zip(points, labels[in_view], strict=True):
                figure.text(x, y, label, ha=ha, va=va)


def shorten_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Escape ``text``, and elide its middle if it exceeds ``max_length``."""
    text, half = to_single_line(text), max_length // 2
    if len(text) > max_length:
        text = f"{text[: half - 1]}…{text[-half:]}"
    return escape_label(text)


def measure_text(labels: Iterable[str]) -> float:
    """Return the width of the widest of ``labels``, in inches."""
    return max((sum(map(_measure_character, shorten_label(text))) for text in labels), default=0)


@cache
def _measure_character(character: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    if not character.isascii():
        return 0.125  # One em: measuring a glyph that the font lacks would warn.
    font = FontProperties(family="DejaVu Sans", size=9)
    # Measure between two bars, so that a space has a width.
    padded, padding = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return 1.04 * (padded - padding) / 72


def _compute_legend_columns(labels: Sequence[str]) -> list[float]:
    """Return the width of each column, for as many columns as fit on the page."""
    widths = [measure_text([label]) + 0.5 for label in labels]
    for count in range(len(labels), 1, -1):
        if sum(columns := [max(widths[index::count]) for index in range(count)]) < PAGE_WIDTH:
            return columns
    return [max(widths, default=0)]


def _wrap_title(title: str, width: float) -> str:
    line_length = int(width / 0.08)  # A title's mean character width, in inches.
    return "\n".join(
        textwrap.fill(to_single_line(line), line_length, max_lines=3, placeholder="…")
        for line in title.split("\n")
    )


def _draw_category_lines(panel: Axes, count: int) -> None:
    panel.set_ylim(count - 0.4, -0.6)
    panel.yaxis.set_visible(False)
    panel.spines["left"].set_visible(False)
    transform = panel.get_yaxis_transform()
    panel.hlines(range(count), 0, 1, transform=transform, color=FAINT, linewidth=0.6, zorder=0)
