"""The paper's three comparators. Each tests genes and metabolites apart, then combines the two."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import special, stats

from metbench.harness.downstream.base import stack_tables
from metbench.harness.downstream.pathways.model import Layer, PathwayModel
from metbench.harness.downstream.statistics.group_tests import compute_permutation_p
from metbench.harness.progress import track_progress
from metbench.harness.statistics import compute_correlation_p, compute_q_values
from metbench.methods.ranks import standardize

LABELING_BLOCK_SIZE = 100
ALPHA = 0.05  # For the correlation comparator: the p of a differential gene, and the q of a link.


def run_comparators(model: PathwayModel, labels: np.ndarray, permuted: np.ndarray) -> pd.DataFrame:
    """Score the pathways by GSEA, by GSA's maxmean and by gene–metabolite correlation.

    Parameters
    ----------
    model
        The data and the pathways' members.
    labels, permuted
        The 0/1 labels, and one row per permutation of them. GSEA and maxmean need permutations.

    Returns
    -------
    `comparator, pathway, score, p, q`, where the score is Stouffer's z.
    """
    results, layers = {}, [x for x in (model.genes, model.metabolites) if any(map(len, x.members))]
    if len(permuted):
        labelings = np.vstack([labels, permuted])
        for name, statistic in {"gsea": compute_gsea, "maxmean": compute_maxmean}.items():
            z = _combine_z([_compute_permutation_z(x, labelings, statistic, name) for x in layers])
            # Genes and metabolites are correlated, so the combined z needs permutations too.
            results[name] = z[0], compute_permutation_p(z[0], z[1:])
    z = _score_by_correlation(layers, labels)
    results["correlation"] = z, stats.norm.sf(z)
    tables = {}
    for name, (z, p) in results.items():
        table = pd.DataFrame(
            {"pathway": model.pathways, "score": z, "p": p, "q": compute_q_values(p)}
        )
        tables[name] = table.sort_values("score", ascending=False, kind="stable")
    return stack_tables(tables, "comparator")


def compute_gsea(z: np.ndarray, sets: Sequence[np.ndarray]) -> np.ndarray:
    """Compute the largest absolute value of GSEA's running sum, with members weighted by |z|.

    Parameters
    ----------
    z, sets
        Labelings × features, and the feature indices of each set.

    Returns
    -------
    Labelings × sets; NaN for an empty set.
    """
    order = np.argsort(-z, axis=1)
    ranks, weights = np.argsort(order, axis=1), np.abs(np.take_along_axis(z, order, axis=1)) + 1e-12
    scores = np.full((len(z), len(sets)), np.nan)
    for k, members in enumerate(sets):
        if len(members):
            hits = np.sort(ranks[:, members], axis=1)
            steps = np.take_along_axis(weights, hits, axis=1)
            steps /= steps.sum(axis=1, keepdims=True)
            misses = (hits - np.arange(len(members))) / max(z.shape[1] - len(members), 1)
            # The sum has its maximum just after a member, and its minimum just before one.
            sums = steps.cumsum(axis=1) - misses
            scores[:, k] = np.maximum(sums.max(axis=1), (steps - sums).max(axis=1))
    return scores


def compute_maxmean(z: np.ndarray, sets: Sequence[np.ndarray]) -> np.ndarray:
    """Compute GSA's statistic: the larger mean of the positive and negative parts, restandardized.

    Parameters
    ----------
    z, sets
        Labelings × features, and the feature indices of each set.

    Returns
    -------
    Labelings × sets; NaN for an empty set.
    """
    parts, empty = standardize(np.maximum([z, -z], 0).T), np.full(len(z), np.nan)
    return np.transpose([parts[s].mean(axis=0).max(axis=1) if len(s) else empty for s in sets])


def _score_by_correlation(layers: Sequence[Layer], labels: np.ndarray) -> np.ndarray:
    """Test the differential genes and the metabolites that correlate with them for enrichment."""
    genes, df = layers[0], np.array(len(labels) - 2)
    selected = [compute_correlation_p(genes.correlate(labels).clip(-1, 1), df) < ALPHA]
    if len(layers) > 1:
        r = genes.values[:, selected[0]].T @ layers[1].values / len(labels)
        linked = compute_q_values(compute_correlation_p(r.clip(-1, 1), df)) < ALPHA
        selected[0][np.flatnonzero(selected[0])] = linked.any(axis=1)
        selected.append(linked.any(axis=0))
    z = []
    for layer, mask in zip(layers, selected, strict=True):
        hits, sizes = np.transpose(
            [(mask[members].sum(), len(members)) for members in layer.members]
        )
        null = stats.hypergeom(len(mask), sizes, mask.sum())
        # The plain p of a pathway without a hit is 1 and its z minus infinity, so use the mid-p.
        mid_p = (null.sf(hits) + null.pmf(hits) / 2).clip(1e-300, 1 - 1e-12)
        z.append(np.where(sizes > 0, stats.norm.isf(mid_p), np.nan))
    return _combine_z(z)


def _compute_permutation_z(
    layer: Layer, labelings: np.ndarray, statistic: Callable[..., np.ndarray], name: str
) -> np.ndarray:
    """Return the normal score of each labeling's rank among all labelings."""
    blocks = []
    for start in track_progress(range(0, len(labelings), LABELING_BLOCK_SIZE), name):
        r = layer.correlate(labelings[start : start + LABELING_BLOCK_SIZE])
        # Fisher's z approximates the normal score of the two-sample t, at a fraction of its cost.
        z = np.arctanh(r.clip(-1 + 1e-12, 1 - 1e-12)) * np.sqrt(len(layer.values) - 3)
        blocks.append(statistic(z, layer.members).round(10))
    return special.ndtri((stats.rankdata(np.vstack(blocks), axis=0) - 0.5) / len(labelings))


def _combine_z(z: Sequence[np.ndarray]) -> np.ndarray:
    """Apply Stouffer's method, ignoring NaN."""
    return np.nansum(z, axis=0) / np.sqrt((~np.isnan(z)).sum(axis=0))
