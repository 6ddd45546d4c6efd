"""The regression of a pathway's metabolites on its active genes.

1,000 permutations need millions of tiny elastic-net paths, so the loops are compiled.
"""

import numpy as np

from metbench.methods._solvers.compilation import compile_kernel

PENALTIES = np.geomspace(1, 0.01, 25)
"""Fractions of the penalty at which the first gene enters. The first model is thus empty."""
SLOPES = np.geomspace(1, 0.001, 19)
"""The rate-distortion slopes Δ, relative to a standardized metabolite's sum of squares."""
TOLERANCE = 1e-7  # Of a squared step, as in glmnet.
MAX_SWEEP_COUNT = 1000


@compile_kernel(fastmath=True)
def _fit_path(
    gram: np.ndarray, covariance: np.ndarray, l1_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return penalties × coefficients, and each model's decrease in RSS / n, from X'X and X'y."""
    size = len(covariance)
    coefficients, explained = np.zeros((len(PENALTIES), size)), np.zeros(len(PENALTIES))
    beta, gradient = np.zeros(size), covariance.copy()
    max_penalty = np.abs(covariance).max()
    for step in range(1, len(PENALTIES) if max_penalty > 1e-12 else 0):
        lasso = max_penalty * PENALTIES[step]
        ridge = lasso * (1 - l1_ratio) / l1_ratio
        for _ in range(MAX_SWEEP_COUNT):
            max_change = 0.0
            for j in range(size):
                partial = gradient[j] + gram[j, j] * beta[j]
                excess = abs(partial) - lasso
                new = np.sign(partial) * excess / (gram[j, j] + ridge) if excess > 0 else 0.0
                change = new - beta[j]
                if change != 0:
                    beta[j] = new
                    max_change = max(max_change, change * change)
                    for k in range(size):
                        gradient[k] -= gram[j, k] * change
            if max_change < TOLERANCE:
                break
        for j in range(size):
            coefficients[step, j] = beta[j]
            explained[step] += beta[j] * (covariance[j] + gradient[j])
    return coefficients, explained


@compile_kernel()
def _select_models(coefficients: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Return, for each slope, the model on the path with the lowest RSS + Δ × parameters."""
    chosen, best = np.zeros(len(SLOPES), np.int64), np.zeros(len(SLOPES))
    for step in range(1, len(explained)):
        parameter_count = np.count_nonzero(coefficients[step])
        for s in range(len(SLOPES)):
            gain = explained[step] - SLOPES[s] * parameter_count
            if gain > best[s]:
                chosen[s], best[s] = step, gain
    return chosen


@compile_kernel(fastmath=True)
def _sum_products(genes: np.ndarray, metabolites: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return for each fold the inner products of (1, genes, metabolites) with (1, genes)."""
    gene_count = genes.shape[1]
    rows = np.hstack((np.ones((len(genes), 1)), genes, metabolites))
    products = np.zeros((folds.max() + 1, rows.shape[1], gene_count + 1))
    for fold in range(len(products)):
        block = rows[folds == fold]
        products[fold] = block.T @ np.ascontiguousarray(block[:, : gene_count + 1])
    return products


@compile_kernel(fastmath=True)
def _center_products(products: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the inner products of (genes, metabolites) with genes, less the given `means`."""
    count, sums = products[0, 0], products[:, 0]
    centered = np.empty((products.shape[0] - 1, products.shape[1] - 1))
    for i in range(1, products.shape[0]):
        for j in range(1, products.shape[1]):
            offset = means[i] * sums[j] + means[j] * (sums[i] - count * means[i])
            centered[i - 1, j - 1] = products[i, j] - offset
    return centered


@compile_kernel(nogil=True)
def regress_metabolites(
    genes: np.ndarray, metabolites: np.ndarray, folds: np.ndarray, l1_ratio: float
) -> np.ndarray:
    """Regress each metabolite on the genes, at the slope with the lowest cross-validated error.

    Parameters
    ----------
    genes, metabolites
        Samples × features.
    folds
        Each sample's cross-validation fold, numbered from 0.
    l1_ratio
        The elastic net's mixing parameter.

    Returns
    -------
    The residuals, samples × metabolites.
    """
    size, by_fold = genes.shape[1], _sum_products(genes, metabolites, folds)
    total, errors = by_fold.sum(axis=0), np.zeros(len(SLOPES))
    for products in by_fold:
        others = total - products
        means = others[:, 0] / others[0, 0]
        train = _center_products(others, means) / others[0, 0]
        test = _center_products(products, means)
        for m in range(size, len(train)):
            coefficients, explained = _fit_path(train[:size], train[m], l1_ratio)
            for s, step in enumerate(_select_models(coefficients, explained)):
                # The test error, less that of the empty model.
                beta = coefficients[step]
                for j in range(size):
                    if beta[j] != 0:
                        fitted = 0.0
                        for k in range(size):
                            fitted += test[j, k] * beta[k]
                        errors[s] += beta[j] * (fitted - 2 * test[m, j])
    means, slope = total[:, 0] / len(genes), np.argmin(errors)
    train = _center_products(total, means) / len(genes)
    weights = np.empty((metabolites.shape[1], size))
    for m in range(len(weights)):
        coefficients, explained = _fit_path(train[:size], train[size + m], l1_ratio)
        weights[m] = coefficients[_select_models(coefficients, explained)[slope]]
    return metabolites - means[size + 1 :] - (genes - means[1 : size + 1]) @ weights.T
