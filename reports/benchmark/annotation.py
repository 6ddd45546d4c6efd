"""The labels, order and colors that all sections share, as extra columns of the result tables."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from metbench.reports.benchmark.verdicts import find_leader, get_verdicts
from metbench.reports.document import Figure, Table
from metbench.reports.formatting import combine_columns, get_flag
from metbench.reports.plotting.panels import Legend
from metbench.reports.plotting.style import GREY, PALE, PALETTE, assign_colors

if TYPE_CHECKING:
    import matplotlib.figure

MAX_FEATURED_METHODS = len(PALETTE)
SWEPT_MARK = "†"
TASK = ["study", "splitter"]
"""Methods are ranked against each other within one task."""
METHOD_STYLE = ["plot_label", "order", "color"]

type Tables = Mapping[str, pd.DataFrame]


def annotate_tables(tables: Tables) -> Tables:
    """Add the columns that decide how each row is shown.

    Parameters
    ----------
    tables
        The result tables by name. ``leaderboard`` must have rows.

    Returns
    -------
    The same tables. Each that has a ``study`` and a ``splitter`` gains ``task_label`` and
    ``study_label``, which is empty if there is one study. Each that also has a ``method`` gains:

    - ``label`` and ``plot_label``: the method, marked if it was swept in that task, or in any
      task of that study;
    - ``order`` and ``color``, equal throughout the report;
    - ``featured``: whether it is among the methods that have a color of their own;
    - ``leading``: whether it is the leading method of that task.

    A table of pairs gains ``label``, ``order`` and ``leading`` with the suffixes ``_a`` and ``_b``.
    """
    board = tables["leaderboard"].reset_index(drop=True)
    board = board.assign(verdict=get_verdicts(board))
    styles = _compute_method_styles(board)
    has_several_studies = board["study"].nunique() > 1
    annotated = {}
    for name, table in {**tables, "leaderboard": board}.items():
        if name != "scores" and len(table) and set(TASK) <= set(table):
            study, splitter = table["study"], table["splitter"]
            table = table.assign(
                study_label=study if has_several_studies else "",
                task_label=study + ": " + splitter if has_several_studies else splitter,
            )
            if "method" in table:
                table = table.merge(styles, "left", [*TASK, "method"])
            elif "method_a" in table:
                for suffix in ("_a", "_b"):
                    side = styles.set_index([*TASK, "method"])[["label", "order", "leading"]]
                    table = table.join(side.add_suffix(suffix), [*TASK, f"method{suffix}"])
        annotated[name] = table.reset_index(drop=True)
    return annotated


def _compute_method_styles(board: pd.DataFrame) -> pd.DataFrame:
    method, is_swept = board["method"], get_flag(board, "swept")
    controls, swept = set(method[get_flag(board, "control")]), set(method[is_swept])
    methods = sorted(method.unique(), key=lambda name: name in controls)
    scores = board.groupby("method")["mean_rho"].mean().dropna().to_dict()
    by_priority = sorted(scores, key=lambda m: (m not in controls, m in swept, -scores[m]))
    featured = by_priority[:MAX_FEATURED_METHODS]
    colors = dict.fromkeys(methods, PALE) | dict.fromkeys(controls, GREY)
    colors |= assign_colors(name for name in methods if name in featured and name not in controls)
    leaders = (find_leader(rows) for _, rows in board.groupby(TASK))
    marked = method + f" {SWEPT_MARK}"
    return board[[*TASK, "method"]].assign(
        label=method.mask(is_swept, marked),
        plot_label=method.mask(is_swept.groupby([board["study"], method]).transform("any"), marked),
        order=method.map(methods.index),
        color=method.map(colors),
        featured=method.isin(featured),
        leading=board.index.isin([leader.name for leader in leaders if leader is not None]),
    )


def select_rows(table: pd.DataFrame, flag: str) -> pd.DataFrame:
    """Return the rows of ``table`` where the column ``flag`` is true; an empty table as it is."""
    return table[get_flag(table, flag)] if len(table) else table


def select_highest_methods(table: pd.DataFrame, board: pd.DataFrame) -> pd.DataFrame:
    """Keep, in each task, the method of ``table`` that is highest on ``board``; unswept if any."""
    if table.empty:
        return table
    keys = [*TASK, "method"]
    board = board.sort_values(["swept", "mean_rho"], ascending=[True, False])
    return table.merge(board[keys].merge(table[keys].drop_duplicates()).drop_duplicates(TASK))


def get_method_colors(rows: pd.DataFrame) -> dict[str, str]:
    """Map each ``plot_label`` of ``rows`` to its color, in the report's order of methods."""
    styles = sorted(set(zip(rows["order"], rows["plot_label"], rows["color"], strict=True)))
    return {label: color for _, label, color in styles}


def create_method_legend(rows: pd.DataFrame) -> Legend:
    """Create a legend of the methods of ``rows``. The marker changes after every six colors."""
    markers = {color: "osD"[index // 6] for index, color in enumerate(PALETTE)}
    return {
        label: {"color": color, "marker": markers.get(color, "o")}
        for label, color in get_method_colors(rows).items()
    }


def create_table(
    name: str,
    rows: pd.DataFrame,
    columns: Mapping[str, pd.Series],
    caption: str,
    searchable: bool = False,
    folded: bool = False,
) -> Table:
    """Create a table of ``columns``, grouped by the task of each of the annotated ``rows``."""
    frame = combine_columns({"Splitter": rows["task_label"], **columns})
    return Table(name, frame, caption, searchable, "Splitter", folded, rows["study_label"].tolist())


def create_figures(
    name: str,
    plot: Callable[[pd.DataFrame], matplotlib.figure.Figure],
    rows: pd.DataFrame,
    columns: list[str],
    caption: str,
) -> Iterator[Figure]:
    """Create one undrawn figure for each study in the annotated ``rows``.

    ``plot`` receives only ``columns``, so that a change in any other does not redraw the figure.
    """
    if rows.empty:
        return
    for study, part in rows[columns].groupby(rows["study_label"], sort=False):
        figure = partial(plot, part.reset_index(drop=True))
        if study:
            yield Figure(f"{name}-{study}", figure, f"{study}. {caption}", study)
        else:
            yield Figure(name, figure, caption)
