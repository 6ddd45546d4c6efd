"""The report of `pathways`: the ranking, its permutation null, and the comparators."""

import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots
from metbench.reports.downstream.plots import FDR, UP
from metbench.reports.plotting.style import GREY, apply_style, create_figure

MAX_BAR_COUNT = 20


def build_pathways_document(tables: plots.Tables, mixed: bool) -> Document:
    """Build the report.

    Parameters
    ----------
    tables, mixed
        The result tables of the analysis, and its setting.

    Returns
    -------
    The document.
    """
    table, maxima = tables["pathways"], tables["permutations"]["highest_score"]
    first, second = (f"{row.group} ({row.samples})" for row in tables["groups"].itertuples())
    best, scores = table.iloc[0], table.set_index("pathway")["score"]
    cutoff = None if pd.isna(best["cutoff"]) else best["cutoff"]
    lead = [
        f"{second} against {first}, {'mixed' if mixed else 'linear'} model, "
        f"{'stepwise' if 'round' in table else 'one round'}. Of {len(table):,} pathways, the best "
        f"is {best['pathway']}, with a score of {best['score']:.2f}."
    ]
    caption = "The best pathways." + " The dashed line is the cutoff." * (cutoff is not None)
    bars = Figure("scores", plots.plot_bars(scores[:MAX_BAR_COUNT], "score", cutoff), caption)
    blocks: list[Block] = [bars, _build_r2_figure(table)]
    blocks.append(Table("pathways", table.drop(columns="cutoff"), searchable=True))
    sections = [Section("Ranking", blocks)]
    if cutoff is None:
        lead.append("There are too few permutations for a cutoff.")
    else:
        lead.append(
            f"Pathways above the cutoff of {cutoff:.2f}, which the best one passes in 5% of "
            f"{len(maxima):,} permutations: {(scores > cutoff + 1e-9).sum()}. "
            f"With q < {FDR:g} against their own permutations: {(table['q'] < FDR).sum()}."
        )
        sections.append(Section("Permutations", [_build_null_figure(maxima, cutoff, scores)]))
    if count := (table["metabolites"] == 0).sum():
        lead.append(f"Pathways with no measured metabolite, which only genes can raise: {count:,}.")
    if "comparators" in tables:
        p = tables["comparators"].pivot(index="pathway", columns="comparator", values="p")
        joined = table[["pathway", "score", "p"]].join(p.add_suffix(" p"), on="pathway")
        caption = (
            "Each comparator tests genes and metabolites apart, combined by Stouffer's method. "
            "They ask whether a pathway differs more than the rest; the model, whether it differs."
        )
        sections.append(Section("Comparators", [Table("comparators", joined, caption, True)]))
    return Document("Active pathways", lead, sections)


@apply_style()
def _build_r2_figure(table: pd.DataFrame) -> Figure:
    figure, panels = create_figure(width=7, height=3.2, columns=2, sharey=True)
    for axes, kind in zip(panels, ("genes", "metabolites"), strict=True):
        rows = table[table[kind] > 0]
        colors = [UP if q < FDR else GREY for q in rows["q"]]
        axes.scatter(rows[kind], rows[f"r2_{kind}"], 14, colors, lw=0, alpha=0.6)
        axes.set(xlabel=f"measured {kind}", ylabel=f"R²({kind})", xlim=(0, None), ylim=(-0.02, 1))
        axes.locator_params(axis="x", integer=True)
    caption = (
        f"The two terms of each score, in colour where q < {FDR:g}. A small pathway reaches a high "
        "R² more easily; its p accounts for that, its score does not."
    )
    return Figure("r2_by_size", figure, caption)


@apply_style()
def _build_null_figure(maxima: pd.Series, cutoff: float, scores: pd.Series) -> Figure:
    figure, axes = create_figure(width=7, height=3)
    axes.hist(maxima, bins=30, color=GREY, label="best of a permutation")
    style = {"c": UP, "ms": 12, "transform": axes.get_xaxis_transform()}
    axes.plot(scores, [0.03] * len(scores), "|", label="observed pathways", **style)
    axes.axvline(cutoff, **plots.THRESHOLD_STYLE)
    axes.set(xlabel="score", ylabel="permutations")
    axes.legend()
    caption = "The highest score under each permutation of the groups, and the cutoff (dashed)."
    return Figure("permutations", figure, caption)
