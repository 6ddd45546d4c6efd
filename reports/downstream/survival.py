"""The report of `survival`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots
from metbench.reports.downstream.plots import FDR, format_interval
from metbench.reports.plotting.style import (
    INK,
    apply_style,
    assign_colors,
    create_figure,
    escape_label,
)

COMPARATORS = {"nomogram": "The clinical nomogram", "rna_alone": "The same procedure on RNA alone"}


def build_survival_document(tables: plots.Tables, min_auroc: float, repeats: int) -> Document:
    """Build the report.

    Parameters
    ----------
    tables, min_auroc, repeats
        The result tables of the analysis, and its settings.

    Returns
    -------
    The document.
    """
    models = tables["survival"].set_index("model")
    learners = models.drop(["stack", *COMPARATORS], errors="ignore")
    best = learners["cv_auroc"].idxmax()
    sections = {
        "Models": _build_model_blocks(tables, best, min_auroc, repeats),
        "Metabolites": _build_metabolite_blocks(tables),
    }
    if "nomogram" in tables:
        sections["Nomogram"] = _build_nomogram_blocks(tables["nomogram"], tables["nomogram_scale"])
    if "enrichment" in tables:
        sections["Pathways"] = _build_pathway_blocks(tables["enrichment"])

    test_set = f"on {len(tables['predictions'])} held-back patients"
    if "stack" in models.index:
        stack = models.loc["stack"]
        lead = [
            f"The stack has an AUROC of {format_interval(stack)} {test_set}"
            f"{', which does not rule out chance' * bool(stack['auroc_low'] <= 0.5)}. "
            f"It joins {learners['kept'].sum()} of {len(learners)} learners, on "
            f"{stack['features']} of {len(tables['metabolites'])} metabolites."
        ]
    else:
        lead = [
            f"No learner reached a cross-validated AUROC of {min_auroc:g}, so there is no stack "
            f"and no ranking. The closest, {best} at {learners['cv_auroc'].max():.2f}, "
            f"has an AUROC of {format_interval(learners.loc[best])} {test_set}."
        ]
    for name, row in models.filter(list(COMPARATORS), axis=0).iterrows():
        lead.append(f"{COMPARATORS[name]} has {format_interval(row)} on the same patients.")
    labels, cut = tables["patients"]["label"], tables["patients"]["cut"].iloc[0]
    lead.append(
        f"Of {len(labels)} patients, {(labels == 'short').sum()} had the event before time "
        f"{cut:.4g} (short) and {(labels == 'long').sum()} were followed for that long (long). "
        f"The other {labels.isna().sum()} were censored earlier and have no label."
    )
    lead += plots.describe_related_samples(tables)
    body = [Section(title, list(blocks)) for title, blocks in sections.items()]
    return Document("Short against long survival", lead, body)


def _build_model_blocks(
    tables: plots.Tables, best: str, min_auroc: float, repeats: int
) -> Iterator[Block]:
    yield (
        f"Cross-validation of the training patients, run {repeats} time(s), chose every setting, "
        "the numbers of features and the learners to keep. Its AUROC is the best of many trials, "
        "and so is optimistic. The held-back patients influenced no choice."
    )
    figure = plots.plot_aurocs(tables["survival"].set_index("model"), min_auroc)
    yield Figure(
        "auroc", figure, "A learner is kept if its cross-validated AUROC reaches the line."
    )
    yield Table("survival", tables["survival"], "Every model, kept or not.")
    curves = tables["roc"][tables["roc"]["model"].isin([best, "stack", *COMPARATORS])]
    figure = plots.plot_roc_curves({"short survival, held-back patients": curves}, "model")
    yield Figure("roc", figure, f"Of the learners, {best} was the best in cross-validation.")
    selection = tables["selection"]
    yield _build_selection_figure(selection[~selection["model"].isin(COMPARATORS)], min_auroc)


def _build_metabolite_blocks(tables: plots.Tables) -> Iterator[Block]:
    tests, levels = tables["metabolites"], tables["levels"].rename(columns={"label": "group"})
    yield (
        "The tests use the measured values of all labelled patients, and no model uses them. "
        f"{(tests['q'] < FDR).sum()} of {len(tests)} metabolites have q < {FDR}."
    )
    if not (is_ranked := tests["rank"].notna().any()):
        tests = tests.drop(columns=["rank", "rank_sum", "in_stack"])
    caption = f"By {'the weighted sum of ranks' if is_ranked else 'p'}. The effect is short − long."
    yield Table("metabolites", tests, caption, searchable=True)
    panels = {
        k: x.sort_values("group", kind="stable")
        for k, x in levels.groupby("metabolite", sort=False)
    }
    yield Figure("levels", plots.plot_boxes(panels), "The first metabolites of that table.")
    figure = plots.plot_volcano(tests, "mean level, short − long")
    yield Figure("volcano", figure, "Linear tables are on a log2 scale, here and above.")
    yield _build_pls_figure(tables["patients"])


def _build_pathway_blocks(tests: pd.DataFrame) -> Iterator[Block]:
    if tests.empty:
        yield "No pathway has two of these metabolites."
        return
    yield f"{(tests['q'] < FDR).sum()} of {len(tests)} pathways have q < {FDR}."
    figure = plots.plot_bars(tests.set_index("pathway")["ratio"][:15], "enrichment ratio", line=1)
    yield Figure("enrichment", figure, "The pathways with the smallest p.")
    caption = "The ratio is the members' mean r² with the label, over its value under the null."
    yield Table("enrichment", tests, caption, searchable=True)


@apply_style()
def _build_selection_figure(paths: pd.DataFrame, threshold: float) -> Figure:
    figure, axes = create_figure(width=7, height=3.6)
    for model, color in assign_colors(paths["model"]).items():
        path = paths[paths["model"] == model]
        style = {"color": INK, "lw": 2} if model == "stack" else {"color": color, "lw": 1}
        style |= {"markevery": list(path["chosen"]), "label": model}
        axes.plot(path["features"], path["cv_auroc"], "o-", **style)
    axes.axhline(threshold, **plots.THRESHOLD_STYLE)
    axes.set(xscale="log", xlabel="features", ylabel="cross-validated AUROC")
    axes.set_xticks(paths["features"].unique(), paths["features"].unique())
    axes.minorticks_off()
    figure.legend(loc="outside right center", fontsize=8)
    return Figure("selection", figure, "Forward selection. A dot marks the chosen feature count.")


@apply_style()
def _build_pls_figure(patients: pd.DataFrame) -> Figure:
    figure, panels = create_figure(width=7, height=3.2, columns=2, sharex=True, sharey=True)
    for axes, part in zip(panels, ("training", "held back"), strict=True):
        for label, color in assign_colors(["long", "short"]).items():
            points = patients[(patients["part"] == part) & (patients["label"] == label)]
            axes.scatter(points["pls_1"], points["pls_2"], 22, color, lw=0, label=label)
        axes.set(title=part, xlabel="component 1")
    panels[0].set_ylabel("component 2")
    panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    caption = "PLS-DA. It separates its training patients even in noise, so judge it by the others."
    return Figure("pls", figure, caption)


def _build_nomogram_blocks(terms: pd.DataFrame, scale: pd.DataFrame) -> Iterator[Block]:
    rulers: list[tuple[str, Any, Any]] = [("points", np.arange(0, 101, 10), np.arange(0, 101, 10))]
    for term in terms.itertuples():
        ends = term.points_at_low, term.points_at_high
        count = 5 if np.ptp(ends) > 40 and term.high - term.low != 1 else 2
        rulers.append(
            (term.covariate, np.linspace(*ends, count), np.linspace(term.low, term.high, count))
        )
    # The total exceeds the range of any one covariate, so it has its own scale.
    max_total = max(terms[["points_at_low", "points_at_high"]].max(axis=1).sum(), 100)
    totals = np.arange(0, max_total + 1, 20 * np.ceil(max_total / 200))
    rulers.append(("total points", 100 * totals / max_total, totals))
    scale = scale[scale["total_points"].between(0, max_total)]
    rulers.append(
        ("P(short survival)", 100 * scale["total_points"] / max_total, scale["probability"])
    )
    with apply_style():
        figure, axes = create_figure(width=7, height=0.3 + 0.45 * len(rulers))
        for row, (_, positions, values) in enumerate(rulers):
            axes.plot(positions, np.full(len(positions), row), "|-", color=INK, lw=0.8, ms=5)
            for i, (x, value) in enumerate(zip(positions, values, strict=True)):
                y = row + (
                    0.3 if i == 1 and abs(np.diff(positions)[0]) < 5 else -0.25
                )  # No overlap.
                axes.text(x, y, f"{value:.4g}", ha="center", va="center", fontsize=8)
        axes.set_yticks(range(len(rulers)), [escape_label(name) for name, _, _ in rulers])
        axes.set(xticks=[], xlim=(-5, 105), ylim=(len(rulers) - 0.5, -0.7))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    caption = "Read each covariate's points from the top scale, add them, and find the total below."
    yield Figure("nomogram", figure, caption)
    yield Table("nomogram", terms, "The odds ratio of short survival is for one unit.")
