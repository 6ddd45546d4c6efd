"""The effects of a few predictors, which a kernel dilutes among thousands."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from metbench.methods._solvers.spectrum import Spectrum
from metbench.methods.covary.gaussian_process import NOISE_RATIOS

EFFECT_VARIANCE = 0.3
NEIGHBOR_COUNT = 40
NEIGHBOR_EXPONENT = 3
NEIGHBOR_PENALTY = 3
_BLOCK_CELLS = 2**16  # The temporary arrays of a block should fit the CPU cache.


@dataclass(frozen=True, eq=False)
class Drivers:
    """The single predictors selected for each metabolite."""

    slopes: np.ndarray
    """Predictors × metabolites: posterior means."""
    fitted: np.ndarray
    """Reference samples × metabolites: what the slopes explain."""
    selection_variance: np.ndarray
    """For each metabolite, the variance due to uncertainty about which predictors are drivers."""


def fit_drivers(
    x: np.ndarray, y: np.ndarray, spectrum: Spectrum, noise_weights: np.ndarray, max_count: int
) -> Drivers:
    """Select up to `max_count` drivers for each metabolite, one at a time.

    Each step is a Bayesian regression on exactly one predictor or none, averaged over which, with
    the Gaussian process as correlated noise. A metabolite takes a further step only if its
    probability of a driver exceeds ½.

    Parameters
    ----------
    x, y
        Reference samples × predictors, in single precision, and × metabolites.
    spectrum
        The kernel of the Gaussian process.
    noise_weights
        `NOISE_RATIOS` × metabolites: their posterior probabilities.
    max_count
        The maximum number of steps.

    Returns
    -------
    The drivers.
    """
    noise = np.rint(np.arange(len(NOISE_RATIOS)) @ noise_weights).astype(int)
    precisions = (1 / (spectrum.variances + NOISE_RATIOS[:, None])).astype(np.float32)
    # In the kernel's eigenbasis the noise is independent. Metabolites are rows from here on.
    x, z = spectrum.rotate(x), spectrum.rotate(y.astype(np.float32)).T.copy()
    information, degrees_of_freedom = precisions @ x**2, spectrum.degrees_of_freedom
    mean_square = np.einsum("sp,sp->p", x, x).mean() / degrees_of_freedom

    total, fitted = np.zeros((len(z), x.shape[1]), np.float32), np.zeros_like(z)
    selection_variance = np.zeros(len(z))
    active = np.arange(len(z))
    for _ in range(max_count):
        weighted = z[active] * precisions[noise[active]]
        slopes, yy = weighted @ x, (weighted * z[active]).sum(axis=1).clip(1e-6)
        log_factors, slope_squares = np.zeros((2, len(active)))
        step = max(1, _BLOCK_CELLS // x.shape[1])
        for block in (slice(start, start + step) for start in range(0, len(active), step)):
            slopes[block], log_factors[block], slope_squares[block] = _fit_single_effect(
                information[noise[active[block]]], slopes[block], yy[block], degrees_of_freedom
            )
        probability = _estimate_driver_probability(log_factors)
        slopes *= probability[:, None].astype(np.float32)
        effects = slopes @ x.T
        total[active] += slopes
        fitted[active] += effects
        z[active] -= effects
        explained = (effects**2).sum(axis=1) / degrees_of_freedom
        selection_variance[active] += (probability * slope_squares * mean_square - explained).clip(
            0
        )
        active = active[probability > 0.5]
        if not len(active):
            break
    return Drivers(total.T, spectrum.unrotate(fitted.T), selection_variance)


def _fit_single_effect(
    xx: np.ndarray, xy: np.ndarray, yy: np.ndarray, degrees_of_freedom: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean slopes, log Bayes factor against no driver and mean slope², given one."""
    yy = yy[:, None]
    prior_variance = EFFECT_VARIANCE * degrees_of_freedom / yy  # In units of σ².
    precision = xx + 1 / prior_variance
    slopes = xy / precision
    unexplained = (1 - slopes * xy / yy).clip(1e-4)
    log_factors = (
        -(np.log(precision * prior_variance) + degrees_of_freedom * np.log(unexplained)) / 2
    )
    largest = log_factors.max(axis=1)
    # The clip avoids subnormal numbers, which are slow.
    odds = np.exp((log_factors - largest[:, None]).clip(-40))
    total = odds.sum(axis=1)
    means = odds * slopes / total[:, None]
    return means, largest + np.log(total / odds.shape[1]), (means * slopes).sum(axis=1)


def _estimate_driver_probability(log_factors: np.ndarray) -> np.ndarray:
    """Fit the share of metabolites with a driver by EM, from a prior mean of 0.1."""
    share = 0.1
    for _ in range(20):
        probability = expit(log_factors + np.log(share / (1 - share)))
        share = (probability.sum() + 0.5) / (len(probability) + 5)
    return probability


def fit_neighbors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Regress each metabolite on the visible metabolites that correlate most positively with it.

    Positive correlations, as between a substrate and its product or within a lipid class, hold
    across cohorts better than negative ones. This is ridge regression in which a neighbor's prior
    variance grows with the z-score of its correlation.

    Parameters
    ----------
    x, y
        Reference samples × visible metabolites, 0 where unknown, and × metabolites to predict.

    Returns
    -------
    The slopes: visible metabolites × metabolites to predict.
    """
    gram, products = x.T @ x, y.T @ x
    norms = np.sqrt(gram.diagonal())
    correlations = products / np.outer(np.linalg.norm(y, axis=0), norms).clip(1e-9)
    scores = np.arctanh(correlations.clip(0, 0.99)) * norms
    neighbors = np.argsort(-scores, axis=1, kind="stable")[:, :NEIGHBOR_COUNT]
    cells = np.arange(len(scores))[:, None], neighbors
    variances = scores[cells] ** NEIGHBOR_EXPONENT
    variances /= variances.sum(axis=1, keepdims=True).clip(1e-12)
    # (XᵀX + penalty × D⁻¹)β = Xᵀy, multiplied by D because a prior variance may be 0.
    systems = variances[..., None] * gram[neighbors[..., None], neighbors[:, None]]
    systems += NEIGHBOR_PENALTY * np.eye(neighbors.shape[1])
    slopes = np.zeros_like(products)
    slopes[cells] = np.linalg.solve(systems, (variances * products[cells])[..., None])[..., 0]
    return slopes.T
