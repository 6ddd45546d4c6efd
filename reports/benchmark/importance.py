"""The predictors that drive each metabolite's prediction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metbench.reports.benchmark.annotation import (
    TASK,
    Tables,
    create_figures,
    select_highest_methods,
)
from metbench.reports.document import Block, Table
from metbench.reports.formatting import combine_columns, format_number
from metbench.reports.plotting.panels import (
    create_legend,
    create_panel_grid,
    shorten_label,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGN_COLORS = {"positive": "#a6cee4", "negative": "#f2c4a1"}
PLOTTED_METABOLITES = 4
LISTED_PREDICTORS = 5
MAX_ROWS_FOR_ALL_METHODS = 5000


def build_importance(tables: Tables) -> Iterator[Block]:
    """Yield the top predictors of the best-predicted metabolites, and a table of all of them."""
    if (table := tables["importance"]).empty:
        return
    yield (
        "Importance is what each method reports, averaged over targets and repeats. Its scale"
        " differs between methods, and correlated predictors stand in for each other: it describes"
        " the model, and is no evidence of a mechanism."
    )
    highest = select_highest_methods(table, tables["leaderboard"])
    rows = highest[highest["splitter"] == highest.groupby("study")["splitter"].transform("first")]
    best = rows.sort_values("rho", ascending=False, kind="stable")[["study", "metabolite"]]
    rows = best.drop_duplicates().groupby("study").head(PLOTTED_METABOLITES).merge(rows)
    plotted = ["splitter", "plot_label", "metabolite", "rho", "rank", "predictor", "importance"]
    caption = (
        "The top predictors of the best-predicted metabolites, for the highest method with any."
    )
    yield from create_figures("importance", _plot_importance, rows, plotted, caption)
    caption = "Each metabolite's top predictors, with their signs. importance.csv has the values."
    if (table["rank"] == 1).sum() > MAX_ROWS_FOR_ALL_METHODS:
        table, caption = highest, f"{caption} It also has the methods that score lower."
    table = table[table["rank"] <= LISTED_PREDICTORS]
    separators = np.where(table["rank"] > 1, "; ", "")
    signs = np.where(table["importance"] < 0, " (−)", " (+)")
    table = table.assign(
        row=table.groupby([*TASK, "method", "metabolite"], sort=False).ngroup(),
        task=pd.factorize(table["task_label"])[0],
        text=separators + table["predictor"].to_numpy(str) + signs,
    )
    rows = table.drop_duplicates("row").set_index("row")
    rows = rows.sort_values(["task", "rho"], ascending=[True, False])
    columns = {
        "Metabolite": rows["metabolite"],
        "Splitter": rows["task_label"],
        "Method": rows["label"],
        "ρ": rows["rho"],
        "Top predictors": table.sort_values("rank").groupby("row")["text"].sum(),
    }
    yield Table("importance", combine_columns(columns), caption, searchable=True)


def _plot_importance(table: pd.DataFrame) -> Figure:
    metabolites = dict(list(table.groupby("metabolite", sort=False)))
    row_count = table["rank"].max()
    figure, panels = create_panel_grid(
        [f"{name}\nρ {format_number(rows['rho'].iloc[0])}" for name, rows in metabolites.items()],
        "Absolute importance",
        column_count=PLOTTED_METABOLITES,
        height=0.2 * row_count + 0.1,
        max_width=2.4,
        gap=0.3,
        headings=[f"{table['splitter'].iloc[0]}: {table['plot_label'].iloc[0]}"],
        legend=create_legend(SIGN_COLORS, "s"),
    )
    for panel, rows in zip(panels, metabolites.values(), strict=True):
        lengths = rows["importance"].abs()
        colors = [SIGN_COLORS["negative" if v < 0 else "positive"] for v in rows["importance"]]
        panel.hlines(rows["rank"], 0, lengths, colors=colors, linewidth=12)
        for rank, predictor in zip(rows["rank"], rows["predictor"], strict=True):
            panel.text(0, rank, f" {shorten_label(predictor, 28)}", va="center_baseline")
        panel.set(xlim=(0, 1.02 * lengths.max() or 1), ylim=(row_count + 0.7, 0.4))
        panel.locator_params(axis="x", nbins=3)
        panel.yaxis.set_visible(False)
    return figure
