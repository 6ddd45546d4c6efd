"""The report of `classify`."""

from collections.abc import Iterator

import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots

MAX_BAR_COUNT = 15


def build_classify_document(tables: plots.Tables) -> Document:
    """Build the report.

    Parameters
    ----------
    tables
        The result tables of the analysis.

    Returns
    -------
    The document.
    """
    split, layers, vote = tables["split"], tables["classify"].iloc[:-1], tables["classify"].iloc[-1]
    subjects = split.loc[split["part"] == "held back", "subject"]
    lead = [
        f"{'The vote of the layers' if len(layers) > 1 else 'The forest'} has an accuracy of "
        f"{plots.format_interval(vote, 'accuracy')} and an AUROC of {plots.format_interval(vote)} "
        f"on {len(subjects)} held-back samples of {subjects.nunique()} subjects."
    ]
    if len(layers) > 1:
        aurocs = ", ".join(f"{row.layer} {row.auroc:.2f}" for row in layers.itertuples())
        lead.append(f"The AUROC of each layer's forest alone: {aurocs}.")
    classes = ", ".join(f"{name} ({n})" for name, n in split["class"].value_counts().items())
    lead.append(f"{len(split)} samples have a class and are in every layer: {classes}.")
    lead += plots.describe_related_samples(tables)
    sections = [Section("Held-back samples", list(_build_performance_blocks(tables)))]
    sections.append(Section("Features", list(_build_feature_blocks(tables["shap"]))))
    if "enrichment" in tables:
        sections.append(Section("Pathways", list(_build_pathway_blocks(tables["enrichment"]))))
    return Document("Classification by layer", lead, sections)


def _build_performance_blocks(tables: plots.Tables) -> Iterator[Block]:
    caption = "Each layer's random forest, and their vote. F1 and AUROC are means over the classes."
    yield Table("classify", tables["classify"], f"{caption} The intervals are 95%.")
    models, vote = tables["models"], tables["classify"].iloc[-1:].set_index("layer")
    rows = pd.concat([models.set_axis(models["layer"] + ", " + models["model"]), vote])
    yield Figure("auroc", plots.plot_aurocs(rows), "Each layer's forest and SVM, and the vote.")
    curves = list(tables["roc"].query("model == 'forest'").groupby("class", sort=False))
    panels = {f"{name} against the rest": x for name, x in curves[1 if len(curves) == 2 else 0 :]}
    yield Figure("roc", plots.plot_roc_curves(panels, "layer"), "ROC curves of the forests.")
    models = models.drop(columns=models.filter(regex="_low|_high").columns)
    yield Table("models", models, "The settings that cross-validation chose, by Cohen's kappa.")
    classes = tables["classes"].query("model == 'forest'").drop(columns="model")
    caption = "Each class: the forests' precision and recall, and the predictions for its samples."
    yield Table("classes", classes, caption, grouped_by="layer")


def _build_feature_blocks(shap: pd.DataFrame) -> Iterator[Block]:
    for i, (layer, rows) in enumerate(shap.groupby("layer", sort=False), 1):
        figure = plots.plot_bars(rows.set_index("feature")["shap"][:MAX_BAR_COUNT], "mean |SHAP|")
        yield Figure(f"shap_{i}", figure, f"{layer}: the features that affect the forest most.")
    caption = "The top features of each layer, over the training samples. shap.csv has them all."
    yield Table("shap", shap[shap["top"]].drop(columns="top"), caption, searchable=True)


def _build_pathway_blocks(tests: pd.DataFrame) -> Iterator[Block]:
    if (hits := tests[tests["hits"] > 0].sort_values("p", kind="stable")).empty:
        yield "No top feature is in a pathway with two members or more."
        return
    yield f"{(tests['q'] < plots.FDR).sum()} of {len(tests)} tests have q < {plots.FDR}."
    values = plots.to_log_p(hits["p"]).set_axis(hits["layer"] + ": " + hits["pathway"])
    figure = plots.plot_bars(values[:MAX_BAR_COUNT], "−log10 p")
    yield Figure("enrichment", figure, "The most enriched pathways.")
    caption = "Hypergeometric tests of each layer's top features among those that its forest used."
    yield Table("enrichment", hits, caption, searchable=True)
