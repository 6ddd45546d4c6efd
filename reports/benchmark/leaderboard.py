"""The leaderboard, the failed fits, and accuracy against time."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metbench.reports.benchmark.annotation import (
    METHOD_STYLE,
    SWEPT_MARK,
    TASK,
    Tables,
    create_figures,
    create_method_legend,
    create_table,
    get_method_colors,
)
from metbench.reports.benchmark.verdicts import define_verdicts
from metbench.reports.document import Block
from metbench.reports.formatting import (
    combine_columns,
    format_durations,
    format_fractions,
    format_intervals,
    get_flag,
)
from metbench.reports.plotting.panels import (
    Legend,
    LineStyle,
    create_legend,
    create_panel_grid,
    set_ticks,
)
from metbench.reports.plotting.style import GREY, INK, PALE
from metbench.reports.renderers.terminal import print_lines, print_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WITHIN_STYLE: LineStyle = {"marker": "D", "ms": 4.5, "color": INK, "mfc": "white", "mew": 0.8}
CONTROL_STYLE: LineStyle = {"color": GREY, "linestyle": "--", "linewidth": 1, "marker": ""}
MAX_ERROR_LENGTH = 300
MIN_PLOTTED_SECONDS = 0.01
PAPER_COUNT = "In 90% of repeats"

_ESTIMATE = ["splitter", *METHOD_STYLE, "mean_rho", "low", "high"]


def build_leaderboard(tables: Tables) -> Iterator[Block]:
    """Yield the leaderboard as a figure and a table, and each target's scores."""
    board = tables["leaderboard"]
    caption = (
        "ρ is the Spearman correlation of a metabolite's predicted and measured levels over a"
        " target's samples: 1 is perfect and 0 is chance. Targets count equally."
    )
    if board["mean_rho_within"].notna().any():
        caption += " ρ within groups leaves out what the group (tumour or normal, say) explains."
    if get_flag(board, "swept").any():
        caption += f" {SWEPT_MARK} A swept setting, scored on the truth: the best is inflated."
    scored, plotted = board.dropna(subset="mean_rho"), [*_ESTIMATE, "mean_rho_within", "control"]
    yield from create_figures("leaderboard", _plot_intervals, scored, plotted, caption)
    other_header, other_count = _get_other_count(board)
    columns = {
        "Method": board["method"],
        "Settings tried": _get_settings_tried(board),
        "Verdict": board["verdict"],
        "Mean ρ": board["mean_rho"],
        "95% interval": format_intervals(board),
        "ρ within": board["mean_rho_within"],
        "Well predicted": format_fractions(board["well_predicted"], board["metabolites"]),
        other_header: other_count,
        "Within groups": board["well_predicted_within"].astype(float).round().astype("Int64"),
        **_get_user_metrics(board),
        "Time": format_durations(board["seconds"]),
        "Peak MB": board["peak_mb"].astype(float).round(),
    }
    rule = "on average per repeat" if other_header == PAPER_COUNT else "in at least 90% of repeats"
    caption = (
        f"Well predicted counts the metabolites with ρ > 0 at q < 0.1 {rule}, summed over targets."
        " Time is per fit."
    )
    if (board["well_predicted_paper"] > board["well_predicted_mean"]).any():
        caption += (
            " Where the masks differ between repeats, the 90% count covers every metabolite that"
            " any repeat hid, so it can exceed the count per repeat."
        )
    yield create_table("leaderboard", board, columns, caption)
    yield "Verdicts: " + " ".join(define_verdicts(board["verdict"]))
    if len(summary := tables["summary"]):
        columns = {
            "Target": summary["target"],
            "Method": summary["label"],
            "Median ρ": summary["median_rho"],
            "ρ within": summary["median_rho_within"],
            "Well predicted": format_fractions(summary["well_predicted"], summary["metabolites"]),
            **_get_user_metrics(summary),
            "Time": format_durations(summary["seconds"]),
            "Status": summary["status"],
        }
        yield create_table("summary", summary, columns, "Each target on its own", folded=True)


def print_leaderboard(board: pd.DataFrame) -> None:
    """Print one table per task of ``board``, which has a ``verdict`` column, within 80 columns."""
    other_header, other_count = _get_other_count(board)
    short_header = "90%" if other_header == PAPER_COUNT else "mean"
    for (study, splitter), rows in board.groupby(TASK, sort=False):
        columns = {
            "method": rows["method"],
            "tried": _get_settings_tried(rows),
            "mean rho": rows["mean_rho"],
            "95% interval": format_intervals(rows),
            "within": rows["mean_rho_within"],
            "well pred.": format_fractions(rows["well_predicted"], rows["metabolites"], "/"),
            short_header: other_count[rows.index],
            "time": format_durations(rows["seconds"]),
            "verdict": rows["verdict"],
        }
        print_table(combine_columns(columns), f"{study}: {splitter}")
        if metrics := _get_user_metrics(rows):
            print_table(combine_columns({"method": rows["method"], **metrics}))
    if board["mean_rho_within"].notna().any():
        print_lines(["within = mean rho within groups, which leaves out what the group explains."])
    if other_count.notna().any():
        rules = ["on average per repeat", "in at least 90% of repeats"]
        selected, other = rules if other_header == PAPER_COUNT else reversed(rules)
        print_lines([f"well pred. = metabolites well predicted {selected}."])
        print_lines([f"{short_header} = metabolites well predicted {other}."])
    if _get_settings_tried(board).notna().any():
        print_lines(["tried = the number of settings scored on the truth to choose this row."])
    print_lines(define_verdicts(board["verdict"]))


def get_failed_rows(tables: Tables) -> pd.DataFrame:
    """Return the rows of the ``summary`` table with a failed fit."""
    summary = tables["summary"]
    return summary[summary["status"] == "failed"] if len(summary) else summary


def build_failures(tables: Tables) -> Iterator[Block]:
    """Yield the table of failed fits with their errors."""
    if len(failed := get_failed_rows(tables)):
        errors = failed["error"].fillna("").astype(str)
        truncated = errors.str[:MAX_ERROR_LENGTH] + "…"
        columns = {
            "Target": failed["target"],
            "Method": failed["method"],
            "Error": errors.mask(errors.str.len() > MAX_ERROR_LENGTH, truncated),
        }
        caption = "The same command tries these again. summary.csv has each error in full."
        yield create_table("failures", failed, columns, caption)


def build_time(tables: Tables) -> Iterator[Block]:
    """Yield the figure of accuracy against time, for each study with several methods."""
    rows = tables["leaderboard"].dropna(subset=["mean_rho", "seconds"])
    rows = rows[rows.groupby("study")["method"].transform("nunique") > 1]
    caption = (
        f"Accuracy against time (drawn no lower than {MIN_PLOTTED_SECONDS} s). Top left is best."
    )
    yield from create_figures(
        "time", _plot_time, rows, [*_ESTIMATE, "seconds", "featured"], caption
    )


def _get_other_count(board: pd.DataFrame) -> tuple[str, pd.Series]:
    """Return the header and values of the count that ``well_predicted`` does not hold."""
    counts = board[["well_predicted", "well_predicted_mean", "well_predicted_paper"]].astype(float)
    if counts["well_predicted"].equals(counts["well_predicted_mean"]):
        header, count = PAPER_COUNT, counts["well_predicted_paper"]
    else:
        header, count = "Mean per repeat", counts["well_predicted_mean"]
    return header, count.round().astype("Int64")


def _get_settings_tried(board: pd.DataFrame) -> pd.Series:
    is_chosen = (board["settings_tried"] > 1) & ~get_flag(board, "swept")
    return board["settings_tried"].where(is_chosen)


def _get_user_metrics(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: rows[name] for name in rows.columns if name.startswith("metric:")}


def _plot_intervals(board: pd.DataFrame) -> Figure:
    methods = list(get_method_colors(board))
    legend: Legend = {"mean ρ and 95% interval": {"color": INK, "linestyle": "-"}}
    if board["mean_rho_within"].notna().any():
        legend["within groups"] = WITHIN_STYLE
    if get_flag(board, "control").any():
        legend["the control's floor"] = CONTROL_STYLE
    tasks = dict(list(board.groupby("splitter", sort=False)))
    figure, panels = create_panel_grid(list(tasks), "Mean ρ", categories=methods, legend=legend)
    for panel, rows in zip(panels, tasks.values(), strict=True):
        y, colors = list(map(methods.index, rows["plot_label"])), rows["color"].tolist()
        for control_rho in rows.loc[get_flag(rows, "control"), "mean_rho"]:
            panel.axvline(control_rho, **CONTROL_STYLE)
        panel.hlines(y, rows["low"], rows["high"], colors=colors, linewidth=2)
        panel.plot(rows["mean_rho_within"].astype(float), y, linestyle="", zorder=3, **WITHIN_STYLE)
        panel.scatter(rows["mean_rho"], y, s=42, c=colors, linewidths=0, zorder=4)
        panel.update_datalim(np.zeros((1, 2)))
    return figure


def _plot_time(board: pd.DataFrame) -> Figure:
    # Plot logarithms on a linear axis: a log axis creates dozens of minor ticks.
    board = board.assign(x=np.log10(board["seconds"].astype(float).clip(MIN_PLOTTED_SECONDS)))
    first, last = math.floor(board["x"].min()), math.ceil(board["x"].max())
    exponents = range(first, last + 1, 1 + (last - first) // 5)
    tasks = dict(list(board.groupby("splitter", sort=False)))
    legend = create_method_legend(board[board["featured"]])
    if not board["featured"].all():
        legend |= create_legend({"the rest": PALE})
    figure, panels = create_panel_grid(
        list(tasks), "Seconds per fit", "Mean ρ", height=1.8, legend=legend
    )
    for panel, rows in zip(panels, tasks.values(), strict=True):
        panel.vlines(rows["x"], rows["low"], rows["high"], colors=rows["color"].tolist(), lw=1)
        for label, x, rho in zip(rows["plot_label"], rows["x"], rows["mean_rho"], strict=True):
            panel.plot(x, rho, **legend.get(label, {"color": PALE, "marker": "o"}), mew=0, ms=6.5)
        set_ticks(panel.xaxis, exponents, [f"{10.0**exponent:g}" for exponent in exponents])
        panel.set_xlim(first - 0.2, last + 0.2)
    return figure
