"""Gene weights and kernels. A kernel is centered within cohorts and has a mean diagonal of 1."""

import numpy as np
import pandas as pd

from metbench.methods._solvers.spectrum import center_kernel, center_rows
from metbench.methods.ranks import standardize

MAX_Z_SCORE = 4
MIN_CONSERVATION = 0.02


def standardize_genes(rna: pd.DataFrame, samples: pd.DataFrame) -> np.ndarray:
    """Return clipped z-scores of log expression within each cohort."""
    scores = rna.to_numpy(np.float32, copy=True)
    for rows in samples.groupby("cohort", observed=True).indices.values():
        block = scores[rows]
        if samples["rna_units"].iloc[rows[0]] != "log":
            block = np.log1p(block.clip(0))
        scores[rows] = standardize(block).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    return scores


def compute_relevance(genes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each gene's sum of squared covariances with the metabolites."""
    covariances = levels.T.astype(np.float32) @ genes
    return np.einsum("mg,mg->g", covariances, covariances)


def compute_conservation(reference: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the root of the cosine between each gene's covariances in the two sets of samples.

    A gene whose co-expression differs in the target is unlikely to keep its relation to the
    metabolites there.
    """

    def multiply_covariances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # The diagonal of aᵀa · bᵀb, without the gene itself and without forming genes × genes.
        return np.einsum("sg,sg->g", a, a @ b.T @ b) - (a * a).sum(axis=0) * (b * b).sum(axis=0)

    norms = [np.sqrt(multiply_covariances(x, x).clip(1e-6)) for x in (reference, target)]
    cosine = multiply_covariances(reference, target) / norms[0] / norms[1]
    return np.sqrt(cosine.clip(MIN_CONSERVATION, 1))


def compute_linear_kernel(features: np.ndarray, cohorts: np.ndarray) -> np.ndarray:
    """Return the inner products of the samples."""
    features = center_rows(features, cohorts)
    return _normalize_kernel(features @ features.T)


def compute_local_kernel(genes: np.ndarray, cohorts: np.ndarray) -> np.ndarray:
    """Return exp(correlation) of the samples, which gives similar samples extra weight."""
    genes = genes - genes.mean(axis=1, keepdims=True)
    genes /= np.sqrt(np.einsum("sg,sg->s", genes, genes)).clip(1e-12)[:, None]
    return _normalize_kernel(center_kernel(np.exp(genes @ genes.T), cohorts))


def _normalize_kernel(kernel: np.ndarray) -> np.ndarray:
    """Scale to a mean diagonal of 1; a kernel that is only rounding error becomes 0."""
    scale = kernel.diagonal().mean()
    return kernel / scale if scale > 1e-6 else np.zeros_like(kernel)
