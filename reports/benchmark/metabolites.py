"""Results by metabolite: classes, reproducibility across cohorts, and the table of every ρ."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from metbench.reports.benchmark.annotation import (
    METHOD_STYLE,
    TASK,
    Tables,
    create_figures,
    create_method_legend,
    create_table,
    get_method_colors,
    select_rows,
)
from metbench.reports.document import Block, Table
from metbench.reports.formatting import combine_columns, format_fractions, format_number, get_flag
from metbench.reports.plotting.panels import (
    create_legend,
    create_panel_grid,
    draw_points,
    shorten_label,
)
from metbench.reports.plotting.style import GREY, PALETTE, assign_colors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES = 8
OTHER_CLASS = "other or unknown"
MAX_PLOTTED_CLASSES = 14
MAX_PLOTTED_METHODS = 5


def build_classes(tables: Tables) -> Iterator[Block]:
    """Yield the mean ρ of each metabolite class, as a figure and a table."""
    if (table := tables["classes"]).empty:
        return
    board = select_rows(tables["leaderboard"], "featured")
    means = board.groupby(["study", "method"], as_index=False)[["mean_rho", "control"]].mean()
    means = means.sort_values("mean_rho", ascending=False, kind="stable")
    is_plotted = (means.groupby("study").cumcount() < MAX_PLOTTED_METHODS) | (means["control"] > 0)
    caption = "Mean ρ of each class of metabolites, with its largest count in parentheses."
    if (
        not is_plotted.all()
        or table.groupby("study")["class"].nunique().max() > MAX_PLOTTED_CLASSES
    ):
        caption += " The figure has the highest methods and the largest classes; the table has all."
    rows = table.merge(means.loc[is_plotted, ["study", "method"]])
    plotted = ["splitter", *METHOD_STYLE, "class", "metabolites", "mean_rho"]
    yield from create_figures("classes", _plot_classes, rows, plotted, caption)
    rows, rho = _pivot_methods(table, [*TASK, "class"], "mean_rho")
    columns = {"Class": rows["class"], "Metabolites": rows["metabolites"]}
    classes = create_table("classes", rows, columns, "Mean ρ by class", folded=True)
    yield replace(classes, frame=pd.concat([classes.frame, rho], axis=1))


def build_reproducibility(tables: Tables) -> Iterator[Block]:
    """Yield the reproducibly well-predicted metabolites, and the agreement between cohorts."""
    table = tables["reproducible"]
    if len(table) and (table["cohorts"] > 1).any():
        rule = "well predicted in more than half of the cohorts that scored it, and in at least two"
        rows = select_rows(table[table["cohorts"] > 1], "featured")
        rows = rows[get_flag(rows, "reproducible").groupby(rows["study"]).transform("any")]
        plotted = ["splitter", *METHOD_STYLE, "class", "reproducible"]
        caption = f"A metabolite is reproducible if it is {rule}."
        yield from create_figures("reproducible", _plot_counts, rows, plotted, caption)
        if (rows := select_rows(table, "reproducible")).empty:
            yield f"No metabolite is {rule}."
        if len(rows := select_rows(rows, "leading")):
            rows = rows.sort_values("rho", ascending=False, kind="stable")
            columns = {
                "Method": rows["label"],
                "Metabolite": rows["metabolite"],
                "Class": rows["class"],
                "ρ": rows["rho"],
                "Cohorts": format_fractions(rows["well_predicted_in"], rows["cohorts"]),
            }
            caption = "The leading methods' reproducible metabolites"
            yield create_table("reproducible", rows, columns, caption, searchable=True, folded=True)
    if len(pairs := select_rows(tables["agreement"], "leading")):
        caption = (
            "The leading method's ρ in the two cohorts that share the most metabolites, a dot per"
            " metabolite. Agreement is the Spearman correlation of the two."
        )
        rows = _select_largest_pairs(pairs, select_rows(tables["metabolites"], "leading"))
        plotted = ["splitter", "plot_label", "target_a", "target_b", "agreement", "rho_a", "rho_b"]
        yield from create_figures("agreement", _plot_agreement, rows, plotted, caption)
        columns = {
            "Method": pairs["label"],
            "Cohort A": pairs["target_a"],
            "Cohort B": pairs["target_b"],
            "Metabolites": pairs["metabolites"],
            "Agreement": pairs["rho"],
        }
        yield create_table("agreement", pairs, columns, "Every pair of cohorts", folded=True)


def build_metabolite_table(tables: Tables) -> Iterator[Block]:
    """Yield the searchable table of each metabolite's ρ under each featured method."""
    if (scores := select_rows(tables["metabolites"], "featured")).empty:
        return
    controls = select_rows(tables["leaderboard"], "control")["method"]
    keys = [*TASK, "target", "metabolite"]
    counted = get_flag(scores, "well_predicted") & ~scores["method"].isin(controls)
    counts = counted.groupby([scores[key] for key in keys], sort=False).transform("sum")
    rows, rho = _pivot_methods(scores.assign(count=counts), keys, "rho")
    classes = tables["reproducible"].drop_duplicates(["study", "metabolite"])
    classes = classes.set_index(["study", "metabolite"])["class"].astype(object)
    columns = {
        "Metabolite": rows["metabolite"],
        "Class": rows.join(classes, ["study", "metabolite"])["class"].fillna(""),
        "Splitter": rows["task_label"],
        "Target": rows["target"],
        "Well predicted by": rows["count"],
    }
    frame = pd.concat([combine_columns(columns), rho], axis=1)
    best_first = rho.max(axis=1).sort_values(ascending=False, kind="stable").index
    caption = (
        "Each method's ρ (the median over repeats), and how many of these methods predict the"
        " metabolite well. scores.csv adds p, q and ρ within groups."
    )
    yield Table("metabolites", frame.loc[best_first], caption, searchable=True)


def _pivot_methods(
    table: pd.DataFrame, keys: list[str], value: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first row of each distinct ``keys``, and a column of ``value`` for each method."""
    table = table.assign(row=table.groupby(keys, sort=False).ngroup())
    labels = dict(table[["order", "plot_label"]].drop_duplicates().itertuples(index=False))
    values = table.pivot(index="row", columns="order", values=value).rename(columns=labels)
    return table.drop_duplicates("row").set_index("row"), values


def _plot_classes(table: pd.DataFrame) -> Figure:
    classes = table.groupby("class")[["metabolites", "mean_rho"]].max()
    classes = classes.nlargest(MAX_PLOTTED_CLASSES, "metabolites")
    classes = classes.sort_values("mean_rho", ascending=False, kind="stable")
    table = table.assign(y=classes.index.get_indexer(table["class"]))
    legend, tasks = create_method_legend(table), dict(list(table.groupby("splitter", sort=False)))
    labels = [f"{name} ({count:.0f})" for name, count in classes["metabolites"].items()]
    figure, panels = create_panel_grid(list(tasks), "Mean ρ", categories=labels, legend=legend)
    for panel, task_rows in zip(panels, tasks.values(), strict=True):
        panel.axvline(0, color=GREY, linewidth=0.6, zorder=1)
        for label, rows in task_rows[task_rows["y"] >= 0].groupby("plot_label", sort=False):
            panel.plot(rows["mean_rho"], rows["y"], **legend[label], ls="", mew=0, alpha=0.85)
    return figure


def _select_largest_pairs(pairs: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Return ``rho_a`` and ``rho_b`` per metabolite of each task's largest pair of cohorts."""
    pairs = pairs.dropna(subset="rho").rename(columns={"rho": "agreement"})
    rows = pairs.loc[pairs.groupby(TASK, sort=False)["metabolites"].idxmax()]
    for side in "ab":
        names = {"target": f"target_{side}", "rho": f"rho_{side}"}
        rows = rows.merge(scores[[*TASK, "metabolite", *names]].rename(columns=names))
    return rows


def _plot_counts(table: pd.DataFrame) -> Figure:
    reproducible = select_rows(table, "reproducible")
    classes = reproducible["class"].astype(object).fillna("").astype(str)
    sizes = classes[classes != ""].value_counts().sort_index()
    colors = assign_colors(sizes.sort_values(ascending=False, kind="stable").index[:MAX_CLASSES])
    legend = create_legend(colors, "s")
    if not (is_named := classes.isin(colors)).all():
        colors[OTHER_CLASS] = GREY if legend else PALETTE[0]
        legend = legend and create_legend(colors, "s")
    keys = [
        reproducible["splitter"],
        reproducible["plot_label"],
        classes.where(is_named, OTHER_CLASS),
    ]
    counts = reproducible.groupby(keys).size().to_dict()
    methods, splitters = list(get_method_colors(table)), list(table["splitter"].unique())
    figure, panels = create_panel_grid(
        splitters, "Reproducibly well-predicted metabolites", categories=methods, legend=legend
    )
    scored = set(table[["splitter", "plot_label"]].drop_duplicates().itertuples(False, None))
    for panel, splitter in zip(panels, splitters, strict=True):
        totals = pd.Series(0, methods)
        for name, color in colors.items():
            ends = totals + [counts.get((splitter, method, name), 0) for method in methods]
            panel.hlines(range(len(methods)), totals, ends, color=color, linewidth=11)
            totals = ends
        for y, (method, total) in enumerate(totals.items()):
            if (splitter, method) in scored:
                panel.text(total, y, f" {total}", va="center_baseline")
        panel.set_xlim(0, max(totals.max(), 1) * 1.18)
        panel.locator_params(axis="x", nbins=5, integer=True)
    return figure


def _plot_agreement(scores: pd.DataFrame) -> Figure:
    keys = ["splitter", "plot_label", "agreement", "target_a", "target_b"]
    pairs = dict(list(scores.groupby(keys, sort=False)))
    titles = [
        f"{splitter}: {method}\nagreement {format_number(agreement)}"
        for splitter, method, agreement, *_ in pairs
    ]
    figure, panels = create_panel_grid(titles, max_width=2.6, bottom_margin=0.5, gap=0.75)
    for panel, ((*_, target_a, target_b), rows) in zip(panels, pairs.items(), strict=True):
        draw_points(panel, rows["rho_a"], rows["rho_b"], PALETTE[0])
        panel.set_xlabel(shorten_label(f"ρ in {target_a}"))
        panel.set_ylabel(shorten_label(f"ρ in {target_b}"))
        panel.xaxis.set_label_coords(0.5, -0.14)
        panel.yaxis.set_label_coords(
            -0.45 / (panel.get_position().width * figure.get_figwidth()), 0.5
        )
    return figure
