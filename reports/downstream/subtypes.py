"""The report of `subtypes`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from natsort import natsorted

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots
from metbench.reports.plotting.style import INK, apply_style, assign_colors, create_figure

MAX_STABLE_PAC, MAX_PATHWAY_COUNT = 0.2, 5
STABILITY_LABELS = {"delta": "Δ(k), gain in area", "pac": "PAC", "silhouette": "mean silhouette"}
CAPTIONS = {
    "layers": "The tables, and how many of their features were clustered.",
    "partitions": "Each layer is also clustered alone, at the same k. ari: adjusted Rand index.",
    "groups": "Samples by group and subtype, with the p of each column's χ² test.",
    "hazards": "Cox models, with 95% intervals.",
}


def build_subtypes_document(
    tables: plots.Tables, fdr: float, fold_change: float, time: str
) -> Document:
    """Build the report.

    Parameters
    ----------
    tables, fdr, fold_change, time
        The result tables of the analysis, and its settings.

    Returns
    -------
    The document.
    """
    names = natsorted(tables["subtypes"]["subtype"].unique())
    blocks = {k: Table(k, tables[k], caption) for k, caption in CAPTIONS.items() if k in tables}
    figures = [_build_consensus_figure(tables, names)]
    if len(tables["stability"]) > 1:
        figures.append(
            _build_stability_figure(tables["stability"], tables["consensus_distribution"])
        )
    partitions = [blocks[name] for name in ("partitions", "groups") if name in blocks]
    sections = [
        Section("Subtypes", [*figures, blocks["layers"]]),
        Section("Other partitions", partitions),
    ]
    if "hazards" in tables:
        title = f"log-rank p = {tables['partitions']['log_rank_p'].iloc[0]:.2g}"
        figure = plots.plot_survival_curves({title: tables["survival_curves"]}, time)
        curves = Figure("survival", figure, "Kaplan–Meier curves, from one tumour per patient.")
        sections.append(Section("Survival", [curves, blocks["hazards"]]))
    if "mutations" in tables:
        caption = "The most often mutated genes: each subtype against the rest, by Fisher's test."
        table = Table("mutations", tables["mutations"].sort_values("p"), caption, searchable=True)
        sections.append(Section("Mutations", [table]))
    rule = f"over {fold_change:g} times as high in a subtype as in the rest, at q < {fdr:g}"
    sections.append(Section("Markers", list(_build_marker_blocks(tables, names, rule))))
    sections.append(Section("Co-expression modules", list(_build_module_blocks(tables, names))))
    return Document("Subtypes", list(_describe_findings(tables, names, fdr)), sections)


def _describe_findings(tables: plots.Tables, names: list[str], fdr: float) -> Iterator[str]:
    sizes, layers = tables["subtypes"]["subtype"].value_counts()[names], tables["layers"]
    chosen, partition = tables["stability"].query("chosen").iloc[0], tables["partitions"].iloc[0]
    yield (
        f"By {', '.join(layers['layer'])}, the {sizes.sum()} samples fall into {len(sizes)} "
        f"subtypes ({', '.join(f'{name}: {size}' for name, size in sizes.items())}), with a PAC of "
        f"{chosen['pac']:.2f} and a mean silhouette of {chosen['silhouette']:.2f}."
    )
    if chosen["pac"] > MAX_STABLE_PAC:
        yield (
            f"These subtypes are unstable: {chosen['pac']:.0%} of the pairs of samples are neither "
            "nearly always together nor nearly always apart. Data without subtypes looks like this."
        )
    if (max_size := layers["samples"].max()) > sizes.sum():
        yield f"Only samples in every table are clustered; the largest has {max_size}."
    for key, ari in partition.filter(regex="^ari with column ").items():
        yield f"The adjusted Rand index with {key.removeprefix('ari with column ')} is {ari:z.2f}."
    if "log_rank_p" in partition:
        yield f"The log-rank test of survival gives p = {partition['log_rank_p']:.2g}."
    if "mutations" in tables:
        genes = tables["mutations"].loc[tables["mutations"]["q"] < fdr, "gene"].unique()
        yield f"Mutations that differ at q < {fdr:g}: {', '.join(genes) or 'none'}."
    module_count = tables["modules"]["module"].nunique()
    yield f"Marker features: {len(tables['markers']):,}. Co-expression modules: {module_count}."


def _build_marker_blocks(tables: plots.Tables, names: list[str], rule: str) -> Iterator[Block]:
    if (markers := tables["markers"]).empty:
        yield f"No feature is {rule}."
        return
    yield (
        f"A marker is {rule}. The subtypes were derived from these same features, so the p-values "
        "rank markers and are no evidence that the subtypes exist."
    )
    counts = pd.crosstab(markers["layer"], markers["subtype"]).reindex(columns=names, fill_value=0)
    yield Table("marker_counts", counts.reset_index(), "Markers by layer.")
    yield Table("markers", markers, searchable=True)
    yield from _build_pathway_blocks(tables, "marker_pathways", "subtype")


def _build_module_blocks(tables: plots.Tables, names: list[str]) -> Iterator[Block]:
    if (members := tables["modules"]).empty:
        yield "No set of features is large and correlated enough to be a module."
        return
    sizes = pd.crosstab(members["module"], members["layer"]).loc[members["module"].unique()]
    r = tables["module_subtypes"].pivot(index="module", columns="subtype", values="r")
    yield _build_module_figure(r.loc[sizes.index, [name for name in names if name in r]])
    caption = "Each module's features by layer."
    if "module_hazards" in tables:
        sizes = pd.concat([sizes, tables["module_hazards"].set_index("module")], axis=1)
        caption += " The hazard ratio is for one standard deviation of its eigengene."
    yield Table("modules", sizes.reset_index(allow_duplicates=True), caption)
    yield from _build_pathway_blocks(tables, "module_pathways", "module")


def _build_pathway_blocks(tables: plots.Tables, name: str, key: str) -> Iterator[Block]:
    if len(tables.get(name, ())):
        top = tables[name].groupby([key, "layer"], sort=False).head(MAX_PATHWAY_COUNT)
        caption = f"The top pathways of each {key}, by the hypergeometric test."
        yield Table(name, top.drop(columns="features"), caption, searchable=True)


@apply_style()
def _build_consensus_figure(tables: plots.Tables, names: list[str]) -> Figure:
    samples = tables["subtypes"].set_index("sample").loc[tables["consensus"].iloc[:, 0]]
    figure, (left, right) = create_figure(8, 4.8, columns=2, width_ratios=[4, 1.3], sharey=True)
    matrix = tables["consensus"].iloc[:, 1:].to_numpy(float)
    image = left.imshow(matrix, "Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, ax=left, location="left", label="consensus", shrink=0.6, pad=0.03)
    rows = {name: np.flatnonzero(samples["subtype"] == name) for name in names}
    for name, color in assign_colors(names).items():
        widths, edges = (
            samples["silhouette"].iloc[rows[name]],
            np.r_[rows[name], rows[name][-1] + 1],
        )
        right.stairs(widths, edges - 0.5, orientation="horizontal", fill=True, fc=color)
    left.set(xticks=[], yticks=[indices.mean() for indices in rows.values()], yticklabels=names)
    right.set(xlabel="silhouette", xlim=(min(samples["silhouette"].min(), 0), 1))
    caption = "How often two samples cluster together when the fused layers are resampled."
    return Figure("consensus", figure, caption)


@apply_style()
def _build_stability_figure(stability: pd.DataFrame, distribution: pd.DataFrame) -> Figure:
    figure, grid = create_figure(8, 5.5, rows=2, columns=2)
    first, *panels = grid.ravel()
    for k, color in assign_colors(stability["k"]).items():
        curve = distribution[distribution["k"] == k]
        first.step(curve["consensus"], curve["share"], where="post", c=color, lw=1, label=k)
    first.set(xlabel="consensus", ylabel="fraction of pairs at or below", ylim=(0, 1.02))
    first.legend(ncols=6, fontsize=7, loc="lower right", columnspacing=0.8, handlelength=1)
    for axes, (column, label) in zip(panels, STABILITY_LABELS.items(), strict=True):
        axes.axvline(stability.query("chosen")["k"].item(), **plots.THRESHOLD_STYLE)
        axes.plot(stability["k"], stability[column], "o-", c=INK, ms=4, lw=1)
        axes.set(xlabel="k", ylabel=label, xticks=stability["k"])
    caption = (
        "The choice of k (dashed). PAC is the fraction of pairs with a consensus between 0.1 and "
        "0.9. The largest k that is about as stable as any is chosen; analysis.k overrides it."
    )
    return Figure("choice_of_k", figure, caption)


@apply_style()
def _build_module_figure(r: pd.DataFrame) -> Figure:
    figure, axes = create_figure(2.5 + 0.6 * r.shape[1], 1.4 + 0.25 * len(r))
    figure.colorbar(axes.imshow(r, "RdBu_r", vmin=-1, vmax=1, aspect="auto"), label="correlation")
    for (row, column), value in np.ndenumerate(r.to_numpy()):
        color = "white" if abs(value) > 0.6 else INK
        axes.text(column, row, f"{value:.2f}", c=color, ha="center", va="center", fontsize=8)
    axes.set_xticks(range(r.shape[1]), r.columns)
    axes.set_yticks(range(len(r)), r.index)
    return Figure("modules", figure, "The correlation of each eigengene with subtype membership.")
