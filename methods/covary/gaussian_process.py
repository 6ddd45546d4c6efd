"""Gaussian process regression, averaged over candidate kernels and noise levels.

Each metabolite is y ~ N(cohort means, σ²(K + λI)). Once K is diagonalized, the likelihood of
every λ and metabolite is one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metbench.methods._solvers.spectrum import Spectrum, decompose_kernel, select_landmarks

NOISE_RATIOS = np.logspace(-2, 2, 17)
EM_ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel, diagonalized on the reference samples."""

    spectrum: Spectrum
    target_covariances: np.ndarray
    """Target samples × eigenvectors."""
    target_variances: np.ndarray


@dataclass(frozen=True, eq=False)
class Posterior:
    """The fitted processes of a set of metabolites."""

    mean: np.ndarray
    variance: np.ndarray
    """Target samples × metabolites, like `mean`. It includes the noise."""
    weights: np.ndarray
    """Kernels × noise ratios × metabolites: the probability of each combination."""
    duals: list[np.ndarray]
    """For each kernel, its part of (K + λI)⁻¹y in the coordinates of `Spectrum.rotate`."""


def build_candidate(
    kernel: np.ndarray,
    reference: np.ndarray,
    target: np.ndarray,
    cohorts: np.ndarray,
    max_exact_samples: int,
) -> Candidate:
    """Diagonalize a kernel of all samples on the rows `reference`, to predict `target`."""
    landmarks = select_landmarks(len(reference), max_exact_samples)
    columns, diagonal = kernel[:, reference[landmarks]], kernel.diagonal().astype(float)
    trace = diagonal[reference].sum()
    spectrum = decompose_kernel(columns[reference], landmarks, trace, cohorts[reference])
    return Candidate(spectrum, columns[target] @ spectrum.loadings, diagonal[target])


def fit_gaussian_process(candidates: Sequence[Candidate], y: np.ndarray) -> Posterior:
    """Fit each column of `y`, which is reference samples × metabolites."""
    spectra = [candidate.spectrum for candidate in candidates]
    degrees_of_freedom = spectra[0].degrees_of_freedom
    rotated = [spectrum.rotate(y) for spectrum in spectra]
    precisions = [1 / (spectrum.variances[:, None] + NOISE_RATIOS) for spectrum in spectra]
    sums = np.array([p.T @ z**2 for p, z in zip(precisions, rotated, strict=True)])
    scales = (sums / degrees_of_freedom).clip(1e-12)  # σ²
    log_determinants = np.array([s.compute_log_determinants(NOISE_RATIOS) for s in spectra])
    log_likelihood = -(log_determinants[..., None] + degrees_of_freedom * np.log(scales)) / 2
    weights = _estimate_candidate_weights(log_likelihood)

    mean, variance = np.zeros((2, len(candidates[0].target_variances), y.shape[1]))
    duals = []
    for candidate, z, precision, weight, scale in zip(
        candidates, rotated, precisions, weights, scales, strict=True
    ):
        covariances, rank = candidate.target_covariances, len(candidate.spectrum.eigenvalues)
        duals.append(z * (precision @ weight))
        mean += covariances @ duals[-1][:rank]
        unexplained = candidate.target_variances[:, None] - covariances**2 @ precision[:rank]
        variance += (unexplained.clip(0) + NOISE_RATIOS) @ (weight * scale)
    return Posterior(mean, variance, weights, duals)


def _estimate_candidate_weights(log_likelihood: np.ndarray) -> np.ndarray:
    """Return posterior probabilities under one prior for all metabolites, fitted by EM."""
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=(0, 1)))
    prior = np.ones((*log_likelihood.shape[:2], 1))
    for _ in range(EM_ITERATIONS):
        weights = likelihood * prior
        weights /= weights.sum(axis=(0, 1))
        prior = weights.sum(axis=2, keepdims=True) + 1 / prior.size
    return weights
