"""The distribution of ρ over metabolites, the best examples, and predicted uncertainty."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metbench.reports.benchmark.annotation import (
    METHOD_STYLE,
    Tables,
    create_figures,
    create_method_legend,
    create_table,
    get_method_colors,
    select_highest_methods,
    select_rows,
)
from metbench.reports.document import Block
from metbench.reports.formatting import format_number, get_flag
from metbench.reports.plotting.panels import (
    Legend,
    create_legend,
    create_panel_grid,
    draw_points,
    draw_sorted_bars,
    draw_zero_line,
    hide_ticks,
    measure_text,
    set_ticks,
)
from metbench.reports.plotting.style import GREY, PALE, PALETTE, assign_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_EXAMPLES = 5
MAX_PANEL_WIDTH = 9.0
TABULATED_LEVELS = (0.5, 0.8, 0.9, 0.95)


def build_accuracy(tables: Tables) -> Iterator[Block]:
    """Yield the figures of ρ by method and by metabolite, and the best-predicted examples."""
    if (scores := tables["metabolites"]).empty:
        return
    caption = "ρ by method and target. Boxes hold the middle half of the metabolites, whiskers 90%."
    if not tables["leaderboard"]["featured"].all():
        caption += " Some methods are left out; the leaderboard has them all."
    rows, columns = select_rows(scores, "featured"), ["splitter", "target", *METHOD_STYLE, "rho"]
    yield from create_figures("rho_by_method", _plot_boxes, rows, columns, caption)
    caption = "ρ of each metabolite, from best to worst, under the leading method."
    rows = select_rows(scores, "leading")
    columns = ["splitter", "plot_label", "target", "rho"]
    yield from create_figures(
        "rho_by_metabolite", _plot_sorted_rho, rows, [*columns, "well_predicted"], caption
    )
    caption = "The best metabolites of the leaderboard's top row, a dot per sample. Most do worse."
    columns += ["metabolite", "group", "true_rank", "predicted_rank"]
    yield from create_figures("examples", _plot_examples, tables["examples"], columns, caption)


def build_uncertainty(tables: Tables) -> Iterator[Block]:
    """Yield the coverage of the predicted intervals, and how the predicted sd relates to error."""
    if (scores := tables["metabolites"]).empty:
        return
    if len(coverage := tables["calibration"]):
        caption = (
            "How often the measured value lies in the normal interval that a method's mean and sd"
            " imply. Below the diagonal, the intervals are too narrow; above it, too wide."
        )
        plotted = ["splitter", *METHOD_STYLE, "level", "coverage"]
        rows = select_rows(coverage, "featured")
        yield from create_figures("calibration", _plot_coverage, rows, plotted, caption)
        coverage = coverage.set_index(["task_label", "method"], drop=False)
        rows = coverage[~coverage.index.duplicated()]
        columns = {"Method": rows["label"], "Scale": rows["scale"]}
        for level in TABULATED_LEVELS:
            columns[f"{level:.0%}"] = coverage["coverage"][np.isclose(coverage["level"], level)]
        yield create_table("calibration", rows, columns, "Coverage by nominal level", folded=True)
    caption = (
        "A dot per metabolite, for the highest method that states its uncertainty. If that is"
        " informative, ρ falls from left to right."
    )
    rows = select_highest_methods(scores.dropna(subset="sd"), tables["leaderboard"])
    plotted = ["splitter", "plot_label", "target", "sd", "rho"]
    yield from create_figures("uncertainty", _plot_uncertainty, rows, plotted, caption)
    rows = tables["summary"].dropna(subset=["sd_error_metabolites", "sd_error_cells"], how="all")
    if len(rows):
        columns = {
            "Target": rows["target"],
            "Method": rows["label"],
            "Across metabolites": rows["sd_error_metabolites"],
            "Across cells": rows["sd_error_cells"],
        }
        caption = "The Spearman correlation of sd with the error in rank (higher is better)"
        yield create_table("uncertainty", rows, columns, caption, folded=True)


def _group_by_task(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Map a panel title to the rows of each splitter and method."""
    groups = rows.groupby(["splitter", "plot_label"], sort=False)
    return {f"{splitter}: {method}": part for (splitter, method), part in groups}


def _create_target_panels(
    titles: Sequence[str], targets: Sequence[str], legend: Legend, target_width: float
) -> tuple[Figure, list[Axes]]:
    """Create stacked panels in which target i spans x = i to i + 1."""
    width = min(max(target_width * len(targets), 3.5), MAX_PANEL_WIDTH)
    rotated = measure_text(targets) > width / len(targets)
    figure, panels = create_panel_grid(
        titles,
        y_label="ρ",
        column_count=1,
        height=1.6,
        max_width=width,
        bottom_margin=0.3 + rotated * measure_text(targets) / 2,
        legend=legend,
    )
    for panel in panels:
        panel.set_xlim(0, len(targets))
        set_ticks(panel.xaxis, np.arange(len(targets)) + 0.5, targets, rotation=30 * rotated)
        panel.spines["bottom"].set_visible(False)
        draw_zero_line(panel)
    return figure, panels


def _plot_boxes(scores: pd.DataFrame) -> Figure:
    colors = get_method_colors(scores)
    methods, targets = list(colors), list(scores["target"].unique())
    rho = scores.groupby(["splitter", "target", "plot_label"], sort=False)["rho"]
    boxes = rho.quantile(np.array([0.05, 0.25, 0.5, 0.75, 0.95])).unstack().reset_index()
    splitters = list(scores["splitter"].unique())
    figure, panels = _create_target_panels(
        splitters, targets, create_legend(colors, "s"), target_width=0.35 * len(methods) + 0.6
    )
    step = 0.8 / len(methods)
    offsets = 0.1 + (boxes["plot_label"].map(methods.index) + 0.5) * step
    boxes["x"] = boxes["target"].map(targets.index) + offsets
    for panel, splitter in zip(panels, splitters, strict=True):
        rows = boxes[boxes["splitter"] == splitter]
        x, box_colors = rows["x"].to_numpy(), [colors[label] for label in rows["plot_label"]]
        inches_per_unit = panel.get_position().width * figure.get_figwidth() / len(targets)
        half_width = min(0.4 * step, 0.15 / inches_per_unit)
        box_points = 2 * half_width * inches_per_unit * 72
        panel.vlines(x, rows[0.05], rows[0.95], colors=box_colors, linewidth=1)
        panel.vlines(x, rows[0.25], rows[0.75], colors=box_colors, linewidth=box_points)
        # A constant prediction has no box, so its median takes the method's color.
        median_colors = np.where(rows[0.75] > rows[0.25], "white", box_colors).tolist()
        panel.hlines(rows[0.5], x - half_width, x + half_width, colors=median_colors, linewidth=1.2)
    return figure


def _plot_sorted_rho(scores: pd.DataFrame) -> Figure:
    tasks, targets = _group_by_task(scores), list(scores["target"].unique())
    legend = create_legend({"well predicted": PALETTE[0], "not well predicted": PALE}, "s")
    figure, panels = _create_target_panels(list(tasks), targets, legend, target_width=2.5)
    for panel, task_rows in zip(panels, tasks.values(), strict=True):
        for target, rows in task_rows.groupby("target"):
            x, well_predicted = targets.index(target), get_flag(rows, "well_predicted")
            draw_sorted_bars(panel, rows["rho"], well_predicted, x + 0.05, x + 0.95)
            if len(targets) <= 10:
                count = f"{well_predicted.sum()} of {len(rows)}"
                panel.text(x + 0.95, 0.88, count, ha="right", transform=panel.get_xaxis_transform())
    return figure


def _plot_examples(samples: pd.DataFrame) -> Figure:
    samples = samples.assign(group=samples["group"].map(str))
    examples = {
        heading: [example for _, example in rows.groupby(["target", "metabolite"], sort=False)]
        for heading, rows in _group_by_task(samples).items()
    }
    column_count = min(max(map(len, examples.values())), MAX_EXAMPLES)
    padding = [None] * column_count
    cells = [rows for task in examples.values() for rows in [*task, *padding][:column_count]]
    colors = assign_colors(sorted(set(samples["group"])))
    if not 1 < len(colors) <= len(PALETTE):
        colors = {}
    figure, panels = create_panel_grid(
        ["" if rows is None else _format_example_title(rows.iloc[0]) for rows in cells],
        "Measured rank, low to high",
        "Predicted rank",
        column_count=column_count,
        height=1.45,
        max_width=2.1,
        bottom_margin=0.1,
        gap=0.25,
        headings=list(examples),
        legend=create_legend(colors),
    )
    for panel, rows in zip(panels, cells, strict=True):
        if rows is None:
            panel.remove()
            continue
        x, y, groups = (rows[name].to_numpy() for name in ("true_rank", "predicted_rank", "group"))
        for group in np.unique(groups):
            color = colors.get(group, PALETTE[0])
            draw_points(panel, x[groups == group], y[groups == group], color, len(rows))
        hide_ticks(panel)
    return figure


def _format_example_title(row: pd.Series) -> str:
    return f"{row['metabolite']}\n{row['target']}, ρ {format_number(row['rho'])}"


def _plot_coverage(coverage: pd.DataFrame) -> Figure:
    legend, tasks = (
        create_method_legend(coverage),
        dict(list(coverage.groupby("splitter", sort=False))),
    )
    figure, panels = create_panel_grid(
        list(tasks),
        "Nominal level",
        "Coverage",
        height=1.9,
        max_width=2.4,
        legend=legend,
    )
    for panel, task_rows in zip(panels, tasks.values(), strict=True):
        panel.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
        for label, rows in task_rows.groupby("plot_label", sort=False):
            panel.plot(rows["level"], rows["coverage"], **legend[label], ms=3.5, linewidth=1.2)
        panel.set(xlim=(0, 1), ylim=(0, 1.03))
        for axis in (panel.xaxis, panel.yaxis):
            set_ticks(axis, [0, 0.5, 1])
    return figure


def _plot_uncertainty(scores: pd.DataFrame) -> Figure:
    tasks, colors = _group_by_task(scores), assign_colors(scores["target"])
    figure, panels = create_panel_grid(
        list(tasks), "Mean predicted sd", "ρ", legend=create_legend(colors)
    )
    for panel, task_rows in zip(panels, tasks.values(), strict=True):
        for target, rows in task_rows.groupby("target", sort=False):
            draw_points(panel, rows["sd"], rows["rho"], colors[target], len(task_rows))
        draw_zero_line(panel)
    return figure
