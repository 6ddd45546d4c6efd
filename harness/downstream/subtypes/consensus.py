"""Integrated consensus clustering (Monti et al. 2003): of each layer, then of their sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_samples

from metbench.harness.downstream.base import stack_tables
from metbench.harness.parallel import map_parallel
from metbench.harness.progress import track_progress
from metbench.methods._solvers.compilation import compile_kernel

PAC_LOW, PAC_HIGH = 0.1, 0.9  # Ambiguous consensus values, by Șenbabaoğlu et al. 2014.
STABILITY_TOLERANCE, MIN_DELTA = 0.03, 0.01
MIN_HEIGHT = 1e-6  # A lower merge joins samples that differ only by rounding, and is never cut.


@dataclass(frozen=True, eq=False)
class Clustering:
    """The result of `cluster_layers`, at the chosen k.

    Parameters
    ----------
    samples
        By sample: `cluster`, from 1 for the largest, and `silhouette`.
    layer_labels
        Samples × layers: the clusters that each layer gives alone.
    consensus
        The final consensus matrix, in the order of its tree.
    stability
        One row per k: `k, area, delta, pac, silhouette, chosen`.
    distribution
        The distribution function of the final consensus for each k: `k, consensus, share`.
    """

    samples: pd.DataFrame
    layer_labels: pd.DataFrame
    consensus: pd.DataFrame
    stability: pd.DataFrame
    distribution: pd.DataFrame


def cluster_layers(
    layers: Mapping[str, pd.DataFrame],
    subjects: pd.Series,
    ks: Sequence[int],
    resample_count: int,
    fraction: float,
    seed: int,
) -> Clustering:
    """Cluster the summed consensus matrices of the layers, and choose the number of clusters.

    Parameters
    ----------
    layers
        Samples × features tables, with the rows of `subjects`.
    subjects
        Each sample's subject. A subject's samples are drawn together.
    ks
        The candidate numbers of clusters, ascending.
    resample_count, fraction, seed
        The number of resamples, their fraction of the subjects and features, and their seed.

    Returns
    -------
    The clustering at the largest k that is about as stable as any: merging true subtypes is often
    as stable as keeping them apart, but splitting one is not.
    """
    rng, index, units = np.random.default_rng(seed), subjects.index, pd.factorize(subjects)[0]
    fused_masks, sample_masks = (
        draw_resamples(units, fraction, resample_count, rng) for _ in range(2)
    )
    fused, layer_labels = np.zeros((len(ks), len(index), len(index))), {}
    for name, layer in layers.items():
        # A separate generator, so that neither the layers' order nor their names matter.
        rng, features = np.random.default_rng([seed, layer.shape[1]]), np.arange(layer.shape[1])
        feature_masks = draw_resamples(features, fraction, resample_count, rng)
        masks = list(zip(sample_masks, feature_masks, strict=True))
        values = np.ascontiguousarray(layer)
        matrices = compute_layer_consensus(values, masks, ks, f"Clustering {name}")
        fused += matrices
        layer_labels[name] = [cut_consensus(m, k)[0] for m, k in zip(matrices, ks, strict=True)]

    results, rows, distributions, grid = [], [], {}, np.arange(101) / 100
    for matrix, k in zip(fused, track_progress(ks, "Fusing the layers, for each k"), strict=True):
        final = compute_fused_consensus(matrix, fused_masks, k)
        labels, tree = cut_consensus(final, k)
        widths = np.zeros(len(labels))
        if labels.max() > 1:
            widths = silhouette_samples(1 - final, labels, metric="precomputed")
        results.append((final, leaves_list(tree), {"cluster": labels, "silhouette": widths}))
        pairs = final[np.triu_indices(len(index), 1)]
        # The area under a distribution function on [0, 1] is 1 less the mean.
        rows.append(
            (k, 1 - pairs.mean(), np.mean((pairs > PAC_LOW) & (pairs < PAC_HIGH)), widths.mean())
        )
        shares = np.searchsorted(np.sort(pairs), grid, side="right") / len(pairs)
        distributions[k] = pd.DataFrame({"consensus": grid, "share": shares})
    stability = pd.DataFrame(rows, columns=["k", "area", "pac", "silhouette"])
    area = stability["area"]
    stability.insert(2, "delta", (area.diff() / area.shift()).where(stability["k"] != 2, area))
    candidates = stability[~(stability["delta"] < MIN_DELTA) | (stability.index == 0)]
    score = candidates["silhouette"] - candidates["pac"]
    best = score.index[score >= score.max() - STABILITY_TOLERANCE][-1]
    final, order, samples = results[best]
    return Clustering(
        pd.DataFrame(samples, index),
        pd.DataFrame({name: labels[best] for name, labels in layer_labels.items()}, index),
        pd.DataFrame(final, index, index).iloc[order, order],
        stability.assign(chosen=stability.index == best),
        stack_tables(distributions, "k"),
    )


def draw_resamples(
    units: np.ndarray, fraction: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw subsets of units without replacement.

    Parameters
    ----------
    units
        Each item's unit, such as a sample's subject, numbered from 0.
    fraction, count, rng
        The fraction of units in a subset (3 at least), the number of subsets, and the generator.

    Returns
    -------
    Subsets × items: whether the item's unit was drawn.
    """
    mask = np.arange(units.max() + 1) < max(int(fraction * (units.max() + 1)), 3)
    return np.ascontiguousarray(rng.permuted(np.tile(mask, (count, 1)), axis=1)[:, units])


def compute_layer_consensus(
    values: np.ndarray,
    masks: Sequence[tuple[np.ndarray, np.ndarray]],
    ks: Sequence[int],
    description: str = "",
) -> list[np.ndarray]:
    """Compute how often two samples cluster together by 1 − Pearson when both are drawn.

    Parameters
    ----------
    values
        Samples × features.
    masks
        For each resample, a mask of the samples and one of the features.
    ks
        The numbers of clusters.
    description
        The label of the progress bar, if one is to be shown.

    Returns
    -------
    The consensus matrix for each k.
    """

    def cluster_subset(mask_pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        samples, features = mask_pair
        part = values[samples].compress(features, axis=1)
        part -= part.mean(axis=1, keepdims=True)
        return _cluster_resample(part, samples, ks)

    labels = map_parallel(cluster_subset, masks, description)
    return map_parallel(_count_coclustering, list(np.stack(labels, axis=-1)))


def compute_fused_consensus(similarity: np.ndarray, masks: np.ndarray, k: int) -> np.ndarray:
    """Compute the consensus of a similarity matrix's rows by 1 − Spearman.

    Parameters
    ----------
    similarity
        Samples × samples.
    masks
        Resamples × samples. Rows and columns are drawn together.
    k
        The number of clusters.

    Returns
    -------
    The consensus matrix.
    """
    similarity = similarity.round(12)  # Equal sums of fractions must tie.
    order = np.argsort(similarity, axis=1).astype(np.uint16)
    start = (stats.rankdata(similarity, "min", axis=1) - 1).astype(np.uint16)
    end = stats.rankdata(similarity, "max", axis=1).astype(np.uint16)
    labels = map_parallel(
        lambda mask: _cluster_resample(_rank_subset(mask, order, start, end), mask, [k])[0],
        list(masks),
    )
    return _count_coclustering(np.stack(labels, axis=-1))


def cut_consensus(consensus: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Cluster a consensus matrix by R's `ward.D`, which is SciPy's `ward` on root distances.

    Parameters
    ----------
    consensus, k
        The matrix, and the number of clusters. Identical samples are never separated.

    Returns
    -------
    Each sample's cluster, from 1 for the largest, and the linkage matrix.
    """
    tree = linkage(np.sqrt(squareform(1 - consensus, checks=False)), "ward")
    clusters = np.unique_all(_cut_tree(tree, np.array([k]))[0])
    ranks = np.lexsort((clusters.indices, -clusters.counts)).argsort()
    return ranks[clusters.inverse_indices] + 1, tree


def _cluster_resample(centered: np.ndarray, mask: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """Return ks × all samples, with 0 for those not drawn. One tree serves every k."""
    labels = np.zeros((len(ks), len(mask)), np.int8)
    tree = linkage(_compute_root_distances(centered @ centered.T), "ward")
    labels[:, mask] = _cut_tree(tree, np.array(ks))
    return labels


@compile_kernel(nogil=True)
def _compute_root_distances(products: np.ndarray) -> np.ndarray:
    """Return condensed √(1 − r) from the inner products of centered rows; r = 0 if constant."""
    n, start = len(products), 0
    scale = np.array([1 / np.sqrt(x) if x > 1e-20 else 0.0 for x in np.diag(products)])
    distances = np.empty(n * (n - 1) // 2)
    for i in range(n):
        for j in range(i + 1, n):
            distances[start + j - i - 1] = max(1 - products[i, j] * scale[i] * scale[j], 0.0)
        start += n - i - 1
    return np.sqrt(distances)


@compile_kernel(nogil=True)
def _cut_tree(tree: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Return for each k the leaves' clusters, from 1: the linkage without its last k − 1 merges."""
    n = len(tree) + 1
    labels = np.ones((len(ks), 2 * n - 1), np.int8)
    for row, k in enumerate(ks):
        label, count = labels[row], 1
        for merge in range(n - 2, -1, -1):
            left, right = int(tree[merge, 0]), int(tree[merge, 1])
            label[left] = label[right] = label[n + merge]
            if count < k and tree[merge, 2] > MIN_HEIGHT:
                count += 1
                label[right] = count
    return labels[:, :n]


@compile_kernel(nogil=True)
def _count_coclustering(labels: np.ndarray) -> np.ndarray:
    """Return the consensus matrix of samples × resamples of cluster labels, 0 meaning not drawn."""
    consensus = np.eye(len(labels))
    for i in range(len(labels)):
        for j in range(i):
            drawn_count = same_count = 0
            for resample in range(labels.shape[1]):
                a, b = labels[i, resample], labels[j, resample]
                drawn_count += (a != 0) & (b != 0)
                same_count += (a != 0) & (a == b)
            consensus[i, j] = consensus[j, i] = same_count / max(drawn_count, 1)
    return consensus


@compile_kernel(nogil=True)
def _rank_subset(
    mask: np.ndarray, order: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Return the centered row-wise ranks of a square matrix cut to `mask`, without sorting."""
    # `order` sorts each whole row, and a cell's ties span the indices `start` to `end` of that
    # order. Its rank follows from the number of drawn columns before those two indices.
    members = np.flatnonzero(mask)
    ranks, counts = np.empty((len(members), len(members))), np.zeros(len(mask) + 1, np.int32)
    for row, i in enumerate(members):
        count = 0
        for index, j in enumerate(order[i]):
            count += mask[j]
            counts[index + 1] = count
        for column, j in enumerate(members):
            ranks[row, column] = (counts[start[i, j]] + counts[end[i, j]] - len(members)) / 2
    return ranks
