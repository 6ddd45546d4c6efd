"""Results over all studies: the main table, the ranking, and the sources of the data."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metbench.reports.benchmark.annotation import SWEPT_MARK, TASK, Tables, select_rows
from metbench.reports.document import Block, Cell, Figure, Grid, Table
from metbench.reports.formatting import MISSING, combine_columns, format_count, get_flag
from metbench.reports.plotting.panels import (
    LINE_HEIGHT,
    LineStyle,
    create_legend,
    create_panel_grid,
    measure_text,
    set_ticks,
    shorten_label,
)
from metbench.reports.plotting.style import GREY, INK

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

BASELINE_MARKS = {"better": "↑", "worse": "↓"}
WIN_RATE_COLORS = {
    "under 20%": "#e08a4c",
    "20–40%": "#f5d2b8",
    "about half": "#eceef1",
    "60–80%": "#b3d5e8",
    "over 80%": "#4c9cc9",
}


def create_main_table(rows: pd.DataFrame, scope: str = "") -> Grid:
    """Arrange the result table ``main_table`` as methods × (study, splitter).

    Parameters
    ----------
    rows
        One row per method, study and splitter.
    scope
        A sentence that starts the caption.

    Returns
    -------
    The grid, with the best mean rank first, and the mean rank as its last column.
    """
    methods = rows.groupby("method", sort=False)[["mean_rank", "mean_rho", "settings_tried"]].max()
    methods = methods.sort_values(["mean_rank", "mean_rho"], ascending=[True, False])
    by_study = rows.groupby("study", sort=False)["splitter"].unique()
    columns = [(study, splitter) for study, names in by_study.items() for splitter in names]
    cells = {(row.method, row.study, row.splitter): _format_score(row) for row in rows.itertuples()}
    baselines, swept = (set(select_rows(rows, flag)["method"]) for flag in ("baseline", "swept"))
    grid_rows = []
    for method, mean_rank, _, settings_tried in methods.itertuples():
        label = f"{method} {SWEPT_MARK}" if method in swept else method
        if settings_tried > 1 and method not in swept:
            label += f" ({settings_tried:.0f} settings tried)"
        if method in baselines:
            label += " (baseline)"
        is_best = mean_rank == methods["mean_rank"].min()
        rank = Cell(f"{mean_rank:.2f}" if pd.notna(mean_rank) else MISSING, bold=bool(is_best))
        scores = [cells.get((method, *column), Cell(MISSING)) for column in columns]
        grid_rows.append((label, [*scores, rank]))
    caption = " ".join(filter(None, [scope, _describe_tasks(rows), *_define_marks(rows)]))
    return Grid("main_table", "Method", [*columns, ("", "Mean rank")], grid_rows, caption)


def build_ranking(tables: Tables) -> Iterator[Block]:
    """Yield the mean ranks and win rates of each splitter that ran on several studies."""
    if (ranking := tables["ranking"]).empty:
        return
    ranking = ranking[ranking["mean_rank"].notna() & (ranking["studies"] > 1)]
    if (ranking := ranking[ranking.duplicated("splitter", keep=False)]).empty:
        return
    caption = (
        "Critical-difference diagram: each method's mean rank over the studies, the best on the"
        " left. A thick bar joins methods of which no two are shown to differ at sample q < 0.05."
    )
    plotted = ranking[["splitter", "method", "mean_rank", "group_end"]].reset_index(drop=True)
    yield Figure("critical_difference", partial(_plot_critical_difference, plotted), caption)
    pairs = tables["win_rates"][tables["win_rates"]["splitter"].isin(ranking["splitter"])]
    methods = list(ranking.groupby("method")["mean_rank"].mean().sort_values(kind="stable").index)
    if len(methods) > 2:
        caption = (
            "The share of studies in which the row's mean ρ is above that of the method with the"
            " column's number."
        )
        plotted = pairs[["splitter", "method_a", "method_b", "win_rate", "sample_q"]]
        plot = partial(_plot_win_rates, plotted.reset_index(drop=True), methods)
        yield Figure("win_rates", plot, caption)
    ranking, pairs = (
        t.assign(win_rate=(100 * t["win_rate"]).round().astype("Int64")) for t in (ranking, pairs)
    )
    headers = {"splitter": "Splitter", "method": "Method", "studies": "Studies"}
    headers |= {"mean_rank": "Mean rank", "win_rate": "Win rate, %", "mean_rho": "Mean ρ"}
    frame = combine_columns({header: ranking[name] for name, header in headers.items()})
    caption = "Mean rank and win rate against the other ranked methods"
    yield Table("ranking", frame, caption, grouped_by="Splitter", folded=len(frame) > 20)
    headers = {"splitter": "Splitter", "method_a": "A", "method_b": "B", "studies": "Studies"}
    headers |= {"win_rate": "A's win rate, %", "difference": "Δρ", "sample_q": "Sample q"}
    frame = combine_columns({header: pairs[name] for name, header in headers.items()})
    yield Table("win_rates", frame, "Every pair, over all studies", searchable=True, folded=True)


def build_sources(tables: Tables) -> Iterator[Block]:
    """Yield a paragraph with the citation and terms of each study that has any."""
    for row in tables["studies"].astype(object).fillna("").itertuples():
        if row.citation or row.terms:
            terms = f"Terms: {row.terms}" if row.terms else ""
            yield " ".join(filter(None, [f"{row.study}:", row.citation, terms]))


def _format_score(row: Any) -> Cell:
    if pd.isna(row.mean_rho):
        return Cell("failed")
    text = f"{row.mean_rho:z.3f}"
    if pd.isna(row.rank):
        return Cell(f"({text})")
    return Cell(
        text, bold=bool(row.rank == 1 or row.best), mark=BASELINE_MARKS.get(row.versus_baseline, "")
    )


def _describe_tasks(rows: pd.DataFrame) -> str:
    targets: dict[str, dict[str, list[str]]] = {}
    # The row with the most targets names all those of its task.
    for _, row in rows.loc[rows.groupby(TASK, sort=False)["targets"].idxmax()].iterrows():
        names = row["target_names"] if row["targets"] else "none"
        targets.setdefault(row["study"], {}).setdefault(names, []).append(row["splitter"])
    parts = [
        f"{study} ({names})" if len(variants) == 1 else f"{study}, {'/'.join(splitters)} ({names})"
        for study, variants in targets.items()
        for names, splitters in variants.items()
    ]
    text = "Spearman's ρ of predicted and measured levels, averaged over metabolites and targets"
    if len(repeats := rows["repeats"][rows["repeats"] > 0]):
        minimum = f"{repeats.min():.0f} to " if repeats.nunique() > 1 else ""
        text += f", with {minimum}{format_count(repeats.max(), 'repeat')}"
    return f"{text}. Studies and targets: {'; '.join(parts)}."


def _define_marks(rows: pd.DataFrame) -> Iterator[str]:
    swept = get_flag(rows, "swept")
    yield "Bold: best in its column."
    if len(baseline := select_rows(rows, "baseline")):
        yield (
            f"↑, ↓: significantly above, below {baseline['method'].iloc[0]} (subject bootstrap,"
            " Holm-adjusted p < 0.05 in each column)."
        )
        if (rows["baseline_q"].isna() & rows["rank"].notna() & ~get_flag(rows, "baseline")).any():
            yield "Some cells could not be tested against it."
    if (rows["rank"].isna() & rows["mean_rho"].notna()).any():
        yield "In parentheses: swept or incomplete, so not ranked."
    if swept.any():
        yield f"{SWEPT_MARK} One of several settings scored on the truth."
    if (rows["settings_tried"][~swept] > 1).any():
        yield "A row with several settings tried was chosen on the truth, which inflates its score."


def _plot_critical_difference(ranking: pd.DataFrame) -> matplotlib.figure.Figure:
    splitters = dict(list(ranking.groupby("splitter", sort=False)))
    line_count = max(_count_diagram_lines(rows) for rows in splitters.values())
    label_width = measure_text(ranking["method"]) + 0.65
    axis_width = min(max(0.35 * max(map(len, splitters.values())), 1.7), 5)
    width = axis_width + 2 * label_width
    figure, panels = create_panel_grid(
        list(splitters),
        column_count=2 if width < 4.7 else 1,
        height=LINE_HEIGHT * (line_count + 1.2),
        max_width=width,
        bottom_margin=0.05,
        gap=0.2,
    )
    for panel, rows in zip(panels, splitters.values(), strict=True):
        last_rank = max(len(rows), math.ceil(rows["mean_rank"].max()))
        margin = label_width * (last_rank - 1) / axis_width
        panel.set(xlim=(1 - margin, last_rank + margin), ylim=(line_count, -1.2))
        _draw_rank_diagram(panel, rows.sort_values("mean_rank"), last_rank, 0.1 * margin)
    return figure


def _count_diagram_lines(rows: pd.DataFrame) -> float:
    return 1 + 0.4 * rows["group_end"].count() + math.ceil(len(rows) / 2)


def _draw_rank_diagram(panel: Axes, rows: pd.DataFrame, last_rank: int, overhang: float) -> None:
    """Draw the rank axis at y = 0, then the bars, then the labels; y counts lines of text."""
    panel.set_axis_off()
    panel.plot(range(1, last_rank + 1), [0] * last_rank, marker=2, color=GREY, lw=0.8, ms=4)
    for rank in range(1, last_rank + 1, 1 + last_rank // 21):
        panel.text(rank, -0.45, str(rank), ha="center")
    groups = rows.dropna(subset="group_end")
    bar_y = 0.5 + 0.4 * np.arange(len(groups))
    ends = groups["mean_rank"] - overhang / 4, groups["group_end"] + overhang / 4
    panel.hlines(bar_y, *ends, color=INK, linewidth=3, capstyle="round", zorder=3)
    left_count = math.ceil(len(rows) / 2)
    for index, (method, rank) in enumerate(zip(rows["method"], rows["mean_rank"], strict=True)):
        is_left = index < left_count
        y = 1.1 + 0.4 * len(groups) + (index if is_left else len(rows) - 1 - index)
        x = 1 - overhang if is_left else last_rank + overhang
        panel.plot([rank, rank, x], [0, y, y], color=GREY, linewidth=0.9)
        name = shorten_label(method)
        text = f"{name}  {rank:.1f} " if is_left else f" {rank:.1f}  {name}"
        panel.text(x, y, text, ha="right" if is_left else "left", va="center_baseline")


def _plot_win_rates(pairs: pd.DataFrame, methods: list[str]) -> matplotlib.figure.Figure:
    from matplotlib.colors import ListedColormap

    significant: LineStyle = {"marker": "o", "color": INK, "markersize": 3}
    splitters = dict(list(pairs.groupby("splitter", sort=False)))
    figure, panels = create_panel_grid(
        list(splitters),
        column_count=2 if len(methods) > 9 else 3,
        categories=[f"{method}  {number}" for number, method in enumerate(methods, start=1)],
        max_width=max(0.3 * len(methods), 1.8),
        legend={**create_legend(WIN_RATE_COLORS, "s"), "sample q < 0.05": significant},
    )
    colormap, edges = ListedColormap(list(WIN_RATE_COLORS.values())), np.arange(len(methods) + 1)
    for panel, rows in zip(panels, splitters.values(), strict=True):
        rates, q = (
            rows.pivot(index="method_a", columns="method_b", values=name)
            .reindex(index=methods, columns=methods)
            .to_numpy(float)
            for name in ("win_rate", "sample_q")
        )
        distance = np.digitize(np.abs(rates - 0.5).round(6), [0.1, 0.300001])
        levels = np.sign(rates - 0.5) * distance
        panel.pcolormesh(
            edges + 0.5, edges - 0.5, levels, cmap=colormap, vmin=-2.5, vmax=2.5, ec="white", lw=1
        )
        y, x = np.nonzero(q < 0.05)
        panel.plot(x + 1, y, linestyle="", **significant)
        set_ticks(panel.xaxis, edges[1:])
    return figure
