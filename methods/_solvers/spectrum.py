"""Eigendecomposition of a kernel without the cohort means: exact, or Nyström for many samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

MAX_EXACT_SAMPLES = 3000
LANDMARK_COUNT = 1000


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A kernel as V diag(eigenvalues) Vᵀ + remainder × I, orthogonal to the cohort means.

    Attributes
    ----------
    eigenvalues, eigenvectors
        The columns of `eigenvectors` are V.
    loadings
        Landmarks × eigenvectors. A new sample's kernel with the landmarks, times `loadings`, is
        its covariance with each eigenvector.
    cohorts
        The cohort of each sample.
    remainder
        The mean variance that the landmarks do not span; None if the decomposition is exact.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    loadings: np.ndarray
    cohorts: np.ndarray
    remainder: float | None = None

    @property
    def degrees_of_freedom(self) -> int:
        """The number of samples minus the number of cohorts."""
        return len(self.cohorts) - len(np.unique(self.cohorts))

    @property
    def variances(self) -> np.ndarray:
        """The kernel's variance in each row of `rotate`'s result."""
        if self.remainder is None:
            return self.eigenvalues
        return np.pad(self.eigenvalues, (0, len(self.cohorts))) + self.remainder

    def rotate(self, values: np.ndarray) -> np.ndarray:
        """Return Vᵀ values, followed for a low-rank V by the part of `values` orthogonal to it."""
        vectors = self.eigenvectors.astype(values.dtype, copy=False)
        rotated = vectors.T @ values
        if self.remainder is None:
            return rotated
        return np.vstack([rotated, center_rows(values, self.cohorts) - vectors @ rotated])

    def unrotate(self, rotated: np.ndarray) -> np.ndarray:
        """Invert `rotate`, up to the cohort means."""
        rank = len(self.eigenvalues)
        values = self.eigenvectors.astype(rotated.dtype, copy=False) @ rotated[:rank]
        return values if self.remainder is None else values + rotated[rank:]

    def compute_log_determinants(self, ridges: np.ndarray) -> np.ndarray:
        """Return log |kernel + ridge × I| for each of `ridges`."""
        ridges = ridges + (self.remainder or 0)
        null_count = self.degrees_of_freedom - len(self.eigenvalues)
        return np.log(self.eigenvalues[:, None] + ridges).sum(axis=0) + null_count * np.log(ridges)

    def compute_inverse_diagonals(self, ridges: np.ndarray) -> np.ndarray:
        """Return the diagonal of (kernel + ridge × I)⁻¹: samples × `ridges`."""
        ridges, squares = ridges + (self.remainder or 0), self.eigenvectors**2
        cohort_sizes = np.bincount(self.cohorts)[self.cohorts]
        null_share = (1 - 1 / cohort_sizes - squares.sum(axis=1)).clip(0)
        return squares @ (1 / (self.eigenvalues[:, None] + ridges)) + null_share[:, None] / ridges


def select_evenly(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count, min(count, max_count), endpoint=False).astype(int)


def select_landmarks(sample_count: int, max_exact_samples: int) -> np.ndarray:
    """Return the indices of the samples whose kernel columns `decompose_kernel` needs."""
    if sample_count <= max_exact_samples:
        return np.arange(sample_count)
    return select_evenly(sample_count, min(LANDMARK_COUNT, max_exact_samples))


def center_rows(values: np.ndarray, cohorts: np.ndarray) -> np.ndarray:
    """Subtract each cohort's column means from its rows."""
    members = pd.get_dummies(cohorts).to_numpy(values.dtype)
    return values - members @ ((members / members.sum(axis=0)).T @ values)


def center_kernel(kernel: np.ndarray, cohorts: np.ndarray) -> np.ndarray:
    """Return the kernel of the same features minus their mean in each cohort."""
    return center_rows(center_rows(kernel, cohorts).T, cohorts)


def decompose_kernel(
    columns: np.ndarray, landmarks: np.ndarray, trace: float, cohorts: np.ndarray
) -> Spectrum:
    """Diagonalize a kernel, exactly if every sample is a landmark.

    Parameters
    ----------
    columns
        The kernel between all samples and the landmarks.
    landmarks
        The row indices of the landmarks, from `select_landmarks`.
    trace
        The trace of the whole kernel.
    cohorts
        The integer code of each sample's cohort.

    Returns
    -------
    The decomposition.
    """
    columns = columns.astype(float, copy=False)
    if len(landmarks) == len(columns):
        # The subtraction gives the cohort means negative eigenvalues, so that they sort first.
        offset = max(trace / len(columns), 1) * (cohorts[:, None] == cohorts)
        parts = np.linalg.eigh(center_kernel(columns, cohorts) - offset)
        values, vectors = (part[..., len(set(cohorts)) :] for part in parts)
        return Spectrum(values.clip(0), vectors, vectors, cohorts)

    values, vectors = _compute_positive_eigenpairs(columns[landmarks])
    whitening = vectors / np.sqrt(values)
    features = columns @ whitening
    remainder = max(trace - np.vdot(features, features), 0) / len(columns)
    features = center_rows(features, cohorts)
    values, vectors = _compute_positive_eigenpairs(features.T @ features)
    norms = np.sqrt(values)
    loadings = whitening @ vectors * norms
    return Spectrum(values, features @ (vectors / norms), loadings, cohorts, remainder)


def _compute_positive_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the eigenvalues that are within single-precision rounding of 0."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-6 * values.max(initial=0)
    return values[kept], vectors[:, kept]


def compute_loo_errors(spectrum: Spectrum, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the leave-one-out sum of squared errors of kernel ridge regression.

    Each cohort has an unpenalized intercept. Without it, values centered within cohorts would
    reveal the left-out sample, and the smallest penalty would always be selected.

    Parameters
    ----------
    spectrum
        The decomposed kernel.
    y
        Samples × responses.
    penalties
        The ridge penalties to evaluate.

    Returns
    -------
    Penalties × responses.
    """
    rotated = spectrum.rotate(y.astype(np.float32))
    precisions = (1 / (spectrum.variances + penalties[:, None])).astype(np.float32)
    diagonals = spectrum.compute_inverse_diagonals(penalties).T
    # The only sample of a cohort is fitted by its intercept and has no leave-one-out error.
    has_peers = np.bincount(spectrum.cohorts)[spectrum.cohorts] > 1
    weights = np.divide(1, diagonals**2, out=np.zeros_like(diagonals), where=has_peers)
    return np.array(
        [
            weight.astype(np.float32) @ spectrum.unrotate(rotated * precision[:, None]) ** 2
            for precision, weight in zip(precisions, weights, strict=True)
        ]
    )
