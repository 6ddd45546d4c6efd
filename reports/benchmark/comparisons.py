"""Pairwise comparisons of methods."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from metbench.reports.benchmark.annotation import Tables, create_figures, create_table, select_rows
from metbench.reports.document import Block
from metbench.reports.formatting import format_intervals
from metbench.reports.plotting.panels import Legend, create_panel_grid, set_ticks
from metbench.reports.plotting.style import GREY, PALETTE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUTCOME_LEGEND: Legend = {
    "the row beats the column": {"marker": "^", "color": PALETTE[0], "markersize": 8},
    "the row loses": {"marker": "v", "color": PALETTE[1], "markersize": 8},
    "no clear difference": {"marker": "o", "color": GREY, "markersize": 4},
    "not tested": {"marker": "x", "color": GREY, "markersize": 4},
}
MAX_UNFOLDED_ROWS = 36


def build_comparisons(tables: Tables) -> Iterator[Block]:
    """Yield the matrix of wins, the leading method's comparisons, and the tables of all pairs."""
    if len(tables["overall"]):
        yield (
            "One method beats another only at sample q < 0.05, from a bootstrap of the target's"
            " subjects. The Wilcoxon p beside it treats correlated metabolites as independent, so"
            " it overstates the evidence."
        )
        pairs = _add_reversed_pairs(tables["overall"])
        ranked = pairs[~_has_swept_method(pairs)]
        ranked = ranked[ranked.groupby("study")["method_a"].transform("nunique") > 2]
        plotted = ["splitter", "method_a", "method_b", "order_a", "winner", "sample_q"]
        caption = "Read along a row: each column is the method with that number."
        yield from create_figures("wins", _plot_wins, ranked, plotted, caption)
        if len(pairs := select_rows(pairs, "leading_a")):
            caption = "The leading method, A, against each other one. Δρ is A's mean ρ minus B's."
            folded = pairs["study"].value_counts().max() > MAX_UNFOLDED_ROWS
            yield create_table("comparisons", pairs, _get_columns(pairs), caption, folded=folded)
    for name, pairs, caption in [
        ("all_pairs", tables["overall"], "Every pair, over all targets"),
        ("pairs_by_target", tables["comparisons"], "Every pair, on each target"),
    ]:
        if len(pairs):
            columns = _get_columns(pairs)
            yield create_table(name, pairs, columns, caption, searchable=True, folded=True)


def _get_columns(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    winner = pairs["winner"].astype(object).fillna("").replace("", "unclear")
    winner = winner.mask(pairs["sample_q"].isna(), "not tested")
    return {
        **({"Target": pairs["target"]} if "target" in pairs else {}),
        "A": pairs["label_a"],
        "B": pairs["label_b"],
        "Δρ": pairs["difference"],
        "95% interval": format_intervals(pairs),
        "Sample q": pairs["sample_q"],
        "Wilcoxon p": pairs["wilcoxon_p"],
        "Better": winner.mask(_has_swept_method(pairs), "not ranked"),
    }


def _has_swept_method(pairs: pd.DataFrame) -> pd.Series:
    return (pairs["label_a"] != pairs["method_a"]) | (pairs["label_b"] != pairs["method_b"])


def _add_reversed_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    swapped = {
        f"{column}_{side}": f"{column}_{other_side}"
        for column in ("method", "label", "order", "leading")
        for side, other_side in ("ab", "ba")
    }
    reversed_pairs = pairs.rename(columns=swapped).assign(
        difference=-pairs["difference"], low=-pairs["high"], high=-pairs["low"]
    )
    return pd.concat([pairs, reversed_pairs]).sort_index(kind="stable", ignore_index=True)


def _plot_wins(pairs: pd.DataFrame) -> Figure:
    methods = list(pairs.sort_values("order_a")["method_a"].unique())
    tasks = dict(list(pairs.groupby("splitter", sort=False)))
    figure, panels = create_panel_grid(
        list(tasks),
        categories=[f"{method}  {number}" for number, method in enumerate(methods, start=1)],
        column_count=2 if len(methods) > 9 else 3,
        legend=dict(list(OUTCOME_LEGEND.items())[: 3 + bool(pairs["sample_q"].isna().any())]),
        max_width=max(0.33 * len(methods), 2),
    )
    for panel, rows in zip(panels, tasks.values(), strict=True):
        won, lost = (rows["winner"].eq(rows[side]).to_numpy() for side in ("method_a", "method_b"))
        x, y = (rows[side].map(methods.index).to_numpy() for side in ("method_b", "method_a"))
        untested = rows["sample_q"].isna().to_numpy()
        masks = won, lost, ~won & ~lost & ~untested, untested
        for mask, style in zip(masks, OUTCOME_LEGEND.values(), strict=True):
            panel.plot(x[mask] + 1, y[mask], linestyle="", **style)
        panel.set_xlim(0.5, len(methods) + 0.5)
        set_ticks(panel.xaxis, range(1, len(methods) + 1))
    return figure
