"""The report on an imputed cohort, which starts with how many metabolites are reliable."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.formatting import combine_columns, format_count, format_number, get_flag
from metbench.reports.plotting.panels import (
    create_legend,
    create_panel_grid,
    draw_points,
    draw_sorted_bars,
    draw_zero_line,
    hide_ticks,
)
from metbench.reports.plotting.style import GREY, INK, PALE, PALETTE, assign_colors
from metbench.reports.renderers.writing import list_report_patterns

if TYPE_CHECKING:
    import matplotlib.figure

DISSIMILAR_QUANTILE = 0.05
"""The target is unlike the reference if its median is below this quantile of the reference."""
MIN_GROUP_EFFECT = 0.1
"""The findings mention the groups if they raise the median ρ by more than this."""
REPORT_PATTERNS = list_report_patterns(
    ["classes", "reliability"], ["reliability", "likeness", "map"]
)
"""Glob patterns of every file that writing this report may create."""


def build_imputation_document(
    tables: Mapping[str, pd.DataFrame], notes: Sequence[str] = ()
) -> Document:
    """Build the report. Its figures are not drawn until it is written.

    Parameters
    ----------
    tables
        ``target`` (one row), and ``reliability``, ``likeness``, ``map`` and ``uncertainty``, which
        may be empty.
    notes
        Caveats about the data and the fits.

    Returns
    -------
    The document.
    """
    target = tables["target"].iloc[0]
    reliability, similarity = tables["reliability"].reset_index(drop=True), tables["likeness"]
    similarity = similarity.dropna(subset="likeness") if len(similarity) else similarity
    lead = [
        *_describe_reliability(reliability),
        *_describe_similarity(similarity),
        f"The target has {format_count(target['samples'], 'sample')} and shares"
        f" {target['genes']:,.0f} of the reference's {target['reference_genes']:,.0f} genes. The"
        f" reference has {format_count(target['reference_samples'], 'sample')}.",
    ]
    sections = {
        "Reliability": _build_reliability(reliability, target["rule"]),
        "The target beside the reference": _build_similarity(similarity, tables["map"]),
        "Metabolites": _build_metabolite_table(reliability, tables["uncertainty"]),
    }
    body = [Section(title, list(blocks)) for title, blocks in sections.items()]
    return Document(f"Imputed metabolites of {target['name']}", lead, body, notes)


def _describe_reliability(reliability: pd.DataFrame) -> Iterator[str]:
    if reliability.empty:
        yield "No metabolite can be trusted: none could be tested on the reference."
        return
    for method, rows in reliability.groupby("method", sort=False):
        reliable, total = rows[get_flag(rows, "reliable")], format_count(len(rows), "metabolite")
        if len(reliable):
            advice = " Leave the rest out." if len(reliable) < len(rows) else ""
            yield (
                f"{len(reliable):,} of {total} imputed by {method} can be trusted: their median ρ"
                f" within groups on the reference is {format_number(reliable['rho'].median())}."
                f"{advice}"
            )
        else:
            reason = "passed the test" if rows["rho"].count() else "could be tested"
            yield (
                f"None of the {total} imputed by {method} can be trusted: none {reason} on"
                " the reference. Draw no conclusions from these values."
            )
        overall = rows["rho_overall"].median()
        if overall - rows["rho"].median() > MIN_GROUP_EFFECT:
            yield (
                f"Much of what {method} predicts is only the difference between groups: the median"
                f" ρ of all metabolites is {format_number(overall)} overall, but"
                f" {format_number(rows['rho'].median())} within groups."
            )


def _describe_similarity(similarity: pd.DataFrame) -> Iterator[str]:
    if similarity.empty or (is_target := get_flag(similarity, "is_target")).nunique() < 2:
        return
    target, reference = similarity["likeness"][is_target], similarity["likeness"][~is_target]
    evidence = (
        f"a typical sample correlates {format_number(target.median())} with its nearest reference"
        f" sample, against {format_number(reference.median())} within the reference"
    )
    if target.median() < reference.quantile(DISSIMILAR_QUANTILE):
        yield (
            f"The target's RNA is unlike the reference's: {evidence}. Expect less accuracy than"
            " the reference shows."
        )
    else:
        yield f"The target's RNA is not unusual beside the reference's: {evidence}."


def _build_reliability(reliability: pd.DataFrame, rule: str) -> Iterator[Block]:
    yield rule
    if reliability.empty:
        return
    yield (
        "Reliability rests on ρ within groups, which ranks the samples of each group (tumour or"
        " normal, say) separately. A method that only tells the groups apart has a high overall ρ,"
        " but cannot order the samples of one group. In a cohort of one group the two are equal."
    )
    if len(tested := reliability.dropna(subset="rho")):
        caption = "Each metabolite's ρ within groups, as tested on the reference, best first."
        if len(tested) < len(reliability):
            untested = 1 - len(tested) / len(reliability)
            caption += f" Those that could not be tested there ({untested:.0%}) are not shown."
        yield Figure("reliability", partial(_plot_reliability, tested), caption)
    if (classes := reliability["class"].fillna("")).ne("").any():
        keys = [reliability["method"], classes.replace("", "unknown")]
        counts = get_flag(reliability, "reliable").groupby(keys).agg(["sum", "size"]).reset_index()
        counts = counts.sort_values(["method", "sum"], ascending=[True, False])
        frame = counts.set_axis(["Method", "Class", "Reliable", "Imputed"], axis=1)
        yield Table("classes", frame, "By class", grouped_by="Method", folded=True)


def _build_similarity(similarity: pd.DataFrame, embedding: pd.DataFrame) -> Iterator[Block]:
    if len(similarity):
        caption = (
            "A dot per sample: its highest Spearman correlation, over the shared genes, with a"
            " reference sample of another cohort (of another subject, if the reference is one"
            " cohort). The further left the target lies, the less the reliability carries over."
        )
        yield Figure("likeness", partial(_plot_similarity, similarity), caption)
    if len(embedding):
        caption = "The method's sample embedding in two dimensions. Triangles are the target."
        yield Figure("map", partial(_plot_embedding, embedding), caption)


def _build_metabolite_table(
    reliability: pd.DataFrame, uncertainty: pd.DataFrame
) -> Iterator[Block]:
    if reliability.empty:
        return
    rows = reliability.assign(reliable=get_flag(reliability, "reliable"))
    if len(uncertainty):
        rows = rows.merge(uncertainty, how="left", on=["method", "metabolite"])
    rows = rows.sort_values(["reliable", "rho"], ascending=False)
    headers = {
        "metabolite": "Metabolite",
        "class": "Class",
        "method": "Method",
        "reliable": "Reliable",
        "rho": "ρ within groups",
        "rho_overall": "ρ overall",
        "sd": "Mean sd of the rank",
    }
    frame = combine_columns({text: rows[name] for name, text in headers.items() if name in rows})
    yield Table("reliability", frame, "ρ on the reference, reliable first.", searchable=True)


def _plot_reliability(reliability: pd.DataFrame) -> matplotlib.figure.Figure:
    methods = dict(list(reliability.groupby("method", sort=False)))
    legend = create_legend({"reliable": PALETTE[0], "not reliable": PALE}, "s")
    figure, panels = create_panel_grid(
        list(methods), "Metabolites", "ρ within groups", max_width=7, legend=legend
    )
    for panel, rows in zip(panels, methods.values(), strict=True):
        draw_sorted_bars(panel, rows["rho"], get_flag(rows, "reliable"), 0, len(rows))
        panel.locator_params(axis="x", integer=True)
        panel.set_xlim(0, len(rows))
        draw_zero_line(panel)
    return figure


def _plot_similarity(similarity: pd.DataFrame) -> matplotlib.figure.Figure:
    cohorts = dict(list(similarity.groupby([get_flag(similarity, "is_target"), "cohort"])))
    figure, (panel,) = create_panel_grid(
        [""],
        "Correlation with the nearest reference sample",
        categories=[f"{name} (target)" if is_target else name for is_target, name in cohorts],
        category_height=0.45,
        max_width=6.5,
    )
    for y, ((is_target, _), rows) in enumerate(cohorts.items()):
        jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(rows))
        draw_points(panel, rows["likeness"], y + jitter, PALETTE[1] if is_target else GREY)
        panel.vlines(rows["likeness"].median(), y - 0.38, y + 0.38, color=INK, zorder=3)
    return figure


def _plot_embedding(embedding: pd.DataFrame) -> matplotlib.figure.Figure:
    embedding = embedding.astype({"cohort": str, "group": str})
    columns = ["cohort", "group"] if embedding["group"].nunique() > 1 else ["cohort"]
    colors = assign_colors(
        f"{column} {name}" for column in columns for name in sorted(set(embedding[column]))
    )
    views = [(method, column) for method in embedding["method"].unique() for column in columns]
    figure, panels = create_panel_grid(
        [f"{method}, by {column}" for method, column in views],
        column_count=2,
        height=3.2,
        bottom_margin=0.1,
        legend=create_legend(colors, "s"),
    )
    for panel, (method, column) in zip(panels, views, strict=True):
        rows = embedding[embedding["method"] == method]
        # Draw the target first: it often has far more samples than the reference.
        for (is_reference, name), part in rows.groupby([~get_flag(rows, "is_target"), column]):
            marker = "o" if is_reference else "^"
            draw_points(panel, part["x"], part["y"], colors[f"{column} {name}"], marker=marker)
        hide_ticks(panel)
    return figure
