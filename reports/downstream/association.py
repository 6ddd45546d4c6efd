"""The report of `association`: a section for each contrast."""

from collections.abc import Iterator

import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots
from metbench.reports.formatting import format_p_value

MAX_PATHWAY_COUNT, MAX_GENE_COUNT = 20, 3


def build_association_document(tables: plots.Tables, fdr: float) -> Document:
    """Build the report.

    Parameters
    ----------
    tables, fdr
        The result tables of the analysis, and its setting.

    Returns
    -------
    The document.
    """
    contrasts, lead = tables["contrasts"], []
    caption = f"A metabolite is significant at q < {fdr:g}, by Benjamini–Hochberg."
    sections = [Section("Contrasts", [Table("contrasts", contrasts.drop(columns="kind"), caption)])]
    for row in contrasts[~contrasts["kind"].isin(["pairwise", "mutation"])].itertuples():
        if not row.metabolites:
            lead.append(f"{row.contrast} was not tested ({row.samples}).")
            continue
        counts = f"{row.significant} of {row.metabolites} metabolites"
        lead.append(f"{row.contrast}: {counts} have q < {fdr:g} ({row.samples}).")
        build = _build_survival_blocks if row.kind == "survival" else _build_group_blocks
        blocks = list(build(_select(tables, row.contrast), f"contrast{row.Index + 1}", fdr))
        sections.append(Section(row.contrast, blocks))
    if "mutated_genes" in tables:
        genes = contrasts.merge(tables["mutated_genes"])
        genes = genes.set_index(genes["contrast"].str.rsplit(": ", n=1).str[0])
        counts = genes.loc[genes["q"] < fdr, "significant"]
        lead.append(
            f"Of {len(genes)} mutated genes, those with any difference at q < {fdr:g} over the "
            "genes, and how many metabolites differ: "
            f"{', '.join(f'{gene} ({count})' for gene, count in counts.items()) or 'none'}."
        )
        genes = genes.sort_values("significant", ascending=False, kind="stable")
        figure = plots.plot_bars(genes["significant"], f"metabolites at q < {fdr:g}")
        blocks = [Figure("mutations", figure, "Mutant against wild type, with q within each gene.")]
        for i, name in enumerate(genes.loc[genes["q"] < fdr, "contrast"][:MAX_GENE_COUNT], 1):
            blocks += _build_group_blocks(_select(tables, name), f"gene{i}", fdr)
        sections.append(Section("Mutations", blocks))
    blocks = [Table("association", tables["association"].drop(columns="kind"), searchable=True)]
    if len(tables.get("da_scores", ())):
        blocks.append(Table("da_scores", tables["da_scores"], "DA scores.", searchable=True))
    return Document("Metabolite associations", lead, [*sections, Section("Every test", blocks)])


def _select(tables: plots.Tables, contrast: str) -> dict[str, pd.DataFrame]:
    return {name: table[table["contrast"] == contrast] for name, table in tables.items()}


def _build_group_blocks(tables: plots.Tables, stem: str, fdr: float) -> Iterator[Block]:
    tests, (contrast, kind) = tables["association"], tables["contrasts"].iloc[0, :2]
    if is_signed := kind != "several groups":
        figure = plots.plot_volcano(tests, "effect (rank-biserial correlation)", fdr)
        caption = f"{contrast}. A positive effect is a higher level in the group named first."
        yield Figure(f"{stem}_volcano", figure, caption)
    q, levels = (
        tests.set_index("metabolite")["q"],
        tables["levels"].groupby("metabolite", sort=False),
    )
    panels = {f"{name}\nq = {format_p_value(q[name])}": points for name, points in levels}
    caption = f"{contrast}: the metabolites with the smallest p. A linear table is shown in log2."
    yield Figure(f"{stem}_levels", plots.plot_boxes(panels), caption)
    if not is_signed or (scores := tables.get("da_scores")) is None:
        return
    if scores.empty:
        yield f"No pathway has three metabolites at q < {fdr:g}, so none has a DA score."
        return
    largest = (scores["up"] - scores["down"]).abs().nlargest(MAX_PATHWAY_COUNT).index
    shown = scores.loc[largest].sort_values("da_score", ascending=False)
    values = shown["da_score"].set_axis([f"{x.pathway} ({x.members})" for x in shown.itertuples()])
    caption = "DA score: (higher − lower) ÷ the pathway's tested metabolites (in brackets)."
    if len(shown) < len(scores):
        caption += f" Of {len(scores)} scored pathways, those with the largest net change."
    yield Figure(f"{stem}_da", plots.plot_bars(values, "DA score", signed=True), caption)


def _build_survival_blocks(tables: plots.Tables, stem: str, fdr: float) -> Iterator[Block]:
    hazards = tables["hazards"].drop(columns=["contrast", "effect"])
    figure = plots.plot_volcano(
        tables["association"], "log hazard ratio per standard deviation", fdr
    )
    yield Figure(f"{stem}_volcano", figure, "A positive effect is earlier events at higher levels.")
    p = hazards.set_index("metabolite")["logrank_p"]
    curves = tables["curves"].groupby("metabolite", sort=False)
    panels = {f"{name}\nlog-rank p = {format_p_value(p[name])}": curve for name, curve in curves}
    caption = (
        "Kaplan–Meier curves, cut at the median, of the metabolites with the smallest Cox p. "
        f"They are the best of {len(hazards)}, so judge them by their q in the table."
    )
    yield Figure(f"{stem}_curves", plots.plot_survival_curves(panels), caption)
    caption = "Hazard ratios per standard deviation, with their 95% intervals."
    yield Table(f"{stem}_hazards", hazards, caption, searchable=True)
