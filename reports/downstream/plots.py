"""The plots and report blocks that several analyses use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metbench.reports.plotting.panels import (
    create_legend,
    create_panel_grid,
    measure_text,
    shorten_label,
)
from metbench.reports.plotting.style import (
    GREY,
    INK,
    PALETTE,
    apply_style,
    assign_colors,
    create_figure,
    escape_label,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Tables = Mapping[str, pd.DataFrame]

DOWN, UP = PALETTE[:2]
FDR = 0.1  # For the analyses that have no such setting.
THRESHOLD_STYLE: dict[str, Any] = {"color": INK, "ls": "--", "lw": 0.8}


def format_interval(row: pd.Series, metric: str = "auroc") -> str:
    """Format the value `metric` of `row` with its limits, `<metric>_low` and `<metric>_high`."""
    return (
        f"{row[metric]:.2f} (95% interval {row[f'{metric}_low']:.2f}–{row[f'{metric}_high']:.2f})"
    )


def describe_related_samples(tables: Tables) -> list[str]:
    """Return a sentence on the table `related_samples`, if it is among `tables`."""
    if (table := tables.get("related_samples")) is None:
        return []
    return [
        f"By their RNA, {len(table)} samples are duplicated or related. The splits treat them as "
        f"{table['subject'].nunique()} subject(s), listed in related_samples.csv."
    ]


def to_log_p(p: pd.Series) -> pd.Series:
    """Return −log10 of `p`, finite where `p` is 0."""
    return -np.log10(p.clip(lower=1e-300))


@apply_style()
def plot_volcano(tests: pd.DataFrame, x_label: str, fdr: float = FDR) -> Figure:
    """Plot −log10 p against the effect, and name the five most significant metabolites.

    Parameters
    ----------
    tests
        The columns `metabolite`, `effect`, `p` and `q`.
    x_label, fdr
        The meaning of the effect, and the q-value below which a point is colored.

    Returns
    -------
    The figure.
    """
    figure, axes = create_figure(width=6.5, height=4)
    x, y, significant = tests["effect"], to_log_p(tests["p"]), tests["q"] < fdr
    masks = {
        f"q ≥ {fdr:g}": ~significant,
        "lower": significant & (x < 0),
        "higher": significant & (x >= 0),
    }
    for (label, mask), color in zip(masks.items(), (GREY, DOWN, UP), strict=True):
        axes.scatter(x[mask], y[mask], 14, color, lw=0, alpha=0.8, label=f"{label} ({mask.sum()})")
    limit = 1.05 * max(x.abs().max(), 1e-9)
    axes.set(xlabel=escape_label(x_label), ylabel="−log10 p", xlim=(-limit, limit), ylim=(0, None))
    # The names form a column beside the plot, where they cannot overlap points or each other.
    arrow = {"arrowstyle": "-", "color": GREY, "lw": 0.4, "relpos": (0, 0.5)}
    style = {"textcoords": "axes fraction", "va": "center", "fontsize": 8, "arrowprops": arrow}
    for rank, i in enumerate(y[significant].nlargest(5).index):
        name = _truncate(tests["metabolite"][i], 26)
        axes.annotate(name, (x[i], y[i]), (1.04, 0.96 - 0.07 * rank), **style)
    axes.legend(loc="lower left", bbox_to_anchor=(1.0, 0))
    return figure


@apply_style()
def plot_boxes(panels: Tables, y_label: str = "level") -> Figure:
    """Draw box plots with their points.

    Parameters
    ----------
    panels, y_label
        By panel title, the columns `group` and `value`; and the meaning of the values.

    Returns
    -------
    The figure. Groups keep the order of their rows.
    """
    names = {str(name)[:18] for points in panels.values() for name in points["group"]}
    is_wide = len(names) * measure_text(names) > 2.2
    margin = 0.3 + 0.7 * measure_text(names) * is_wide
    figure, grid = create_panel_grid(list(panels), y_label=y_label, bottom_margin=margin)
    for axes, points in zip(grid, panels.values(), strict=True):
        groups = {
            k: x.dropna() for k, x in points.groupby("group", sort=False, observed=True)["value"]
        }
        axes.boxplot(
            list(groups.values()), widths=0.6, showfliers=False, medianprops={"color": INK}
        )
        for position, (name, color) in enumerate(assign_colors(groups).items(), 1):
            jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(groups[name]))
            axes.scatter(position + jitter, groups[name], 8, color, lw=0, alpha=0.6)
        style: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_wide else {}
        axes.set_xticks(
            range(1, len(groups) + 1), [_truncate(name, 18) for name in groups], **style
        )
    return figure


@apply_style()
def plot_survival_curves(panels: Tables, x_label: str = "time") -> Figure:
    """Draw Kaplan–Meier curves, with a tick at each censoring time.

    Parameters
    ----------
    panels, x_label
        By panel title, the columns `group, time, survival, at_risk, censored`; and the time's name.

    Returns
    -------
    The figure.
    """
    figure, grid = create_panel_grid(list(panels), x_label, "fraction without an event", height=2.4)
    colors = assign_colors(group for curves in panels.values() for group in curves["group"])
    for axes, curves in zip(grid, panels.values(), strict=True):
        for group, curve in curves.groupby("group", sort=False, observed=True):
            label = f"{_truncate(group, 20)} ({curve['at_risk'].max():g})"
            axes.step(curve["time"], curve["survival"], where="post", c=colors[group], label=label)
            censored = curve[curve["censored"] > 0]
            axes.plot(censored["time"], censored["survival"], "|", c=colors[group], ms=4, mew=0.7)
        axes.set(xlim=(0, None), ylim=(0, 1.03))
        axes.legend(fontsize=8, loc="best")
    return figure


@apply_style()
def plot_bars(
    values: pd.Series, x_label: str, line: float | None = None, signed: bool = False
) -> Figure:
    """Draw a horizontal bar for each value, the first on top.

    Parameters
    ----------
    values, x_label
        The values by label, and their meaning.
    line, signed
        A threshold to mark, and whether the color shows the sign.

    Returns
    -------
    The figure.
    """
    figure, (axes,) = create_panel_grid([""], x_label, categories=list(map(str, values.index)))
    axes.barh(range(len(values)), values, color=[UP if signed and v > 0 else DOWN for v in values])
    if line is not None:
        axes.axvline(line, **THRESHOLD_STYLE)
    return figure


@apply_style()
def plot_aurocs(models: pd.DataFrame, threshold: float | None = None) -> Figure:
    """Plot each model's held-back AUROC with its interval, and its cross-validated AUROC.

    Parameters
    ----------
    models, threshold
        By label, the columns `auroc, auroc_low, auroc_high, cv_auroc`; and an AUROC to mark.

    Returns
    -------
    The figure.
    """
    legend = create_legend({"held back, with 95% interval": DOWN})
    legend |= create_legend({"cross-validated": UP}, "x")
    figure, (axes,) = create_panel_grid([""], "AUROC", categories=list(models.index), legend=legend)
    rows = range(len(models))
    axes.axvline(0.5, color=GREY, lw=0.8)
    if threshold is not None:
        axes.axvline(threshold, **THRESHOLD_STYLE)
    axes.hlines(rows, models["auroc_low"], models["auroc_high"], color=DOWN, lw=1.2)
    axes.plot(models["auroc"], rows, "o", color=DOWN)
    axes.plot(models["cv_auroc"], rows, "x", color=UP)
    axes.set_xlim(0, 1.02)
    return figure


@apply_style()
def plot_roc_curves(panels: Tables, key: str) -> Figure:
    """Draw ROC curves.

    Parameters
    ----------
    panels, key
        By panel title, the points of the curves; and the column that names each point's curve.

    Returns
    -------
    The figure.
    """
    labels = "false positive rate", "true positive rate"
    figure, grid = create_panel_grid(list(panels), *labels, height=2.6, max_width=2.6)
    for axes, curves in zip(grid, panels.values(), strict=True):
        axes.plot([0, 1], [0, 1], color=GREY, lw=0.8)
        for name, color in assign_colors(curves[key]).items():
            rates = curves.loc[curves[key] == name, ["false_positive_rate", "true_positive_rate"]]
            axes.plot(*rates.to_numpy().T, color=color, alpha=0.8, label=shorten_label(name))
    grid[0].legend(loc="lower right", fontsize=8)
    return figure


def _truncate(label: object, length: int) -> str:
    text = str(label)
    return escape_label(text if len(text) <= length else f"{text[: length - 1]}…")
