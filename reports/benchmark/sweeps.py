"""Scores against a setting: sweeps, learning curves and tuning."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metbench.reports.benchmark.annotation import Tables, create_figures, create_table, select_rows
from metbench.reports.document import Block
from metbench.reports.plotting.panels import (
    Legend,
    LineStyle,
    create_legend,
    create_panel_grid,
    measure_text,
    set_ticks,
)
from metbench.reports.plotting.style import INK, PALETTE, assign_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RULE_DESCRIPTIONS = {
    "nested": "mean ρ, higher is better",
    "paper": "mean absolute error, to the elbow",
}
CHOSEN_STYLE: LineStyle = {"marker": "o", "ms": 9, "mfc": "none", "color": INK, "mew": 1}
MARKERS = "os^Dv"
MAX_TICKS = 6


def build_sweeps(tables: Tables) -> Iterator[Block]:
    """Yield the figures of mean ρ against each swept setting and against the reference's size."""
    if tables["sweeps"].empty:
        return
    rows = tables["sweeps"].dropna(subset="mean_rho")
    is_curve = rows["setting"] == "reference_fraction"
    columns = ["splitter", "setting", "method", "color", "value", "mean_rho", "low", "high"]
    caption = (
        "Mean ρ and its 95% interval against each swept setting. Every point is scored on the"
        " truth, so the peak is inflated: to choose a setting, tune it."
    )
    yield from create_figures("sweeps", _plot_sweeps, rows[~is_curve], columns, caption)
    caption = "Mean ρ and its 95% interval as the reference grows. The scored cells stay the same."
    yield from create_figures("learning_curves", _plot_sweeps, rows[is_curve], columns, caption)


def build_tuning(tables: Tables) -> Iterator[Block]:
    """Yield the figure of each fit's trials, and the table of the chosen settings."""
    trials = tables["tuning"]
    names = ["target", "seed", "repeat", "method", "rule", "settings", "score"]
    plotted = ["splitter", *names, "setting", "value", "chosen"]
    caption = "A line per fit. Trials are scored on the visible data alone, never on the truth."
    yield from create_figures("tuning", _plot_trials, trials, plotted, caption)
    if len(chosen := select_rows(trials, "chosen")):
        columns = {name.capitalize(): chosen[name] for name in names}
        yield create_table("tuning", chosen, columns, "The settings chosen", folded=True)


def _plot_sweeps(points: pd.DataFrame) -> Figure:
    groups = dict(list(points.groupby(["splitter", "setting"], sort=False)))
    colors = assign_colors(points["method"])
    # A line may join several leaderboard rows, and then has no color of the report's.
    if points["color"].notna().all() and points["color"].nunique() == len(colors):
        colors = dict(zip(points["method"], points["color"], strict=True))
    styles: Legend = {
        method: {"color": color, "marker": MARKERS[index // len(PALETTE) % len(MARKERS)]}
        for index, (method, color) in enumerate(colors.items())
    }
    has_one_setting = points["setting"].nunique() == 1
    figure, panels = create_panel_grid(
        [splitter if has_one_setting else f"{splitter}: {name}" for splitter, name in groups],
        points["setting"].iloc[0] if has_one_setting else "The setting's value",
        "Mean ρ",
        bottom_margin=max(_compute_bottom_margin(rows["value"]) for rows in groups.values()),
        legend=styles,
    )
    for panel, group in zip(panels, groups.values(), strict=True):
        group = group.assign(x=_set_x_axis(panel, group["value"])).sort_values("x")
        for method, rows in group.groupby("method", sort=False):
            panel.vlines(rows["x"], rows["low"], rows["high"], color=colors[method], alpha=0.4)
            panel.plot(rows["x"], rows["mean_rho"], markersize=4, **styles[method])
    return figure


def _plot_trials(trials: pd.DataFrame) -> Figure:
    has_one_setting = trials["setting"].astype(object).fillna("") != ""
    has_value = has_one_setting & trials["value"].notna()
    trials = trials.assign(
        value=trials["value"].astype(object).where(has_value, trials["settings"]),
        setting=trials["setting"].astype(object).where(has_one_setting, "settings"),
    )
    groups = dict(list(trials.groupby(["splitter", "method", "rule", "setting"], sort=False)))
    colors = assign_colors(trials["target"])
    titles = [
        f"{splitter}: {method}\n{RULE_DESCRIPTIONS.get(rule, rule)}"
        for splitter, method, rule, _ in groups
    ]
    figure, panels = create_panel_grid(
        titles,
        " or ".join(trials["setting"].unique()),
        "Score of the trial",
        bottom_margin=max(_compute_bottom_margin(rows["value"]) for rows in groups.values()),
        legend={**create_legend(colors), "chosen": CHOSEN_STYLE},
    )
    for panel, group in zip(panels, groups.values(), strict=True):
        group = group.assign(x=_set_x_axis(panel, group["value"])).sort_values("x")
        for (target, *_), rows in group.groupby(["target", "seed", "repeat"], sort=False):
            panel.plot(rows["x"], rows["score"], ".-", color=colors[target], lw=1)
        chosen = select_rows(group, "chosen")
        panel.plot(chosen["x"], chosen["score"], linestyle="", **CHOSEN_STYLE)
    return figure


def _parse_numbers(values: pd.Series) -> pd.Series | None:
    numbers = pd.to_numeric(values.astype(str), errors="coerce").astype(float)
    return numbers if np.isfinite(numbers).all() else None


def _compute_bottom_margin(values: pd.Series) -> float:
    return 0.25 + measure_text(values.map(str)) if _needs_rotation(values) else 0.3


def _needs_rotation(values: pd.Series) -> bool:
    """Whether ``values`` are labels too wide to fit side by side under a panel."""
    labels = values.map(str).unique()
    return _parse_numbers(values) is None and (measure_text(labels) + 0.1) * len(labels) > 2.6


def _set_x_axis(panel: Axes, values: pd.Series) -> pd.Series:
    """Set categorical, linear or logarithmic ticks, and return the x of each of ``values``."""
    numbers = _parse_numbers(values)
    if numbers is None:
        positions, labels = pd.factorize(values.map(str))
        step = 1 + len(labels) // 18
        rotation = 60 * _needs_rotation(values)
        set_ticks(panel.xaxis, range(0, len(labels), step), list(labels[::step]), rotation)
        panel.set_xlim(-0.5, len(labels) - 0.5)
        return pd.Series(positions, values.index)
    grid = np.unique(numbers)
    gaps = np.diff(grid)
    is_geometric = (
        len(grid) > 2 and grid[0] > 0 and gaps[-1] > 3 * gaps[0] and grid[-1] >= 10 * grid[0]
    )
    scale = np.log if is_geometric else np.positive
    if is_geometric or len(grid) <= MAX_TICKS:
        ticks = grid[:: 1 + (len(grid) - 1) // MAX_TICKS]
        set_ticks(panel.xaxis, scale(ticks), [f"{tick:g}" for tick in ticks])
    return scale(numbers)
