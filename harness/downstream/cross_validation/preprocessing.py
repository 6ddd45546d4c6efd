"""Feature filtering, scaling and imputation, fitted on the training part of a fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

from metbench.datasets.schema.errors import InputError

MIN_NOISE_VARIANCE = 1e-6  # Keeps the posterior proper if the components fit the data exactly.


@dataclass(frozen=True, eq=False)
class Fold:
    """Preprocessed training and test samples. It holds no test label, so none can leak.

    Parameters
    ----------
    train, test
        Samples × features.
    labels
        The classes of the training samples.
    features
        The names of the columns.
    """

    train: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    features: pd.Index

    def select_columns(self, indices: np.ndarray) -> Fold:
        """Return the fold with only the features at `indices`."""
        train, test = self.train[:, indices], self.test[:, indices]
        return Fold(train, self.labels, test, self.features[indices])


@dataclass(frozen=True)
class Preprocessor:
    """Drops sparse and constant features, standardizes, and imputes by probabilistic PCA.

    Parameters
    ----------
    max_missing
        A feature with a larger fraction of missing values is dropped.
    component_count
        The rank of the probabilistic PCA.
    max_feature_count
        Of a wider table, the most variable features are kept.
    source
        The name of the table in error messages.
    """

    max_missing: float = 0.5
    component_count: int = 3
    max_feature_count: int | None = None
    source: str = "the table"

    def create_fold(self, table: pd.DataFrame, labels: np.ndarray, is_test: np.ndarray) -> Fold:
        """Preprocess `table`, given the mask of its test rows and the `labels` of the others."""
        values = table.to_numpy(float)
        train = values[~is_test]
        low, high = np.fmin.reduce(train), np.fmax.reduce(train)
        varies = high - low > 1e-12 * np.abs(high)  # Standardizing would magnify rounding error.
        columns = np.flatnonzero(varies & (np.isnan(train).mean(axis=0) <= self.max_missing))
        if not len(columns):
            raise InputError(
                f"No feature of {self.source} both varies and is at most {self.max_missing:.0%} "
                "missing among the training samples. Check its values, or omit it."
            )
        by_variance = np.argsort(-np.nanvar(train[:, columns], axis=0), kind="stable")
        columns = np.sort(columns[by_variance[: self.max_feature_count]])
        values = StandardScaler().fit(train[:, columns]).transform(values[:, columns])
        # No training z-score exceeds √n. A test value can, if the feature is nearly constant in
        # training (as fluxes often are), and would then outweigh every other feature.
        values = values.clip(-np.sqrt(len(labels)), np.sqrt(len(labels)))
        if np.isnan(values).any():
            values = fit_ppca(values[~is_test], self.component_count).impute(values)
        return Fold(values[~is_test], labels, values[is_test], table.columns[columns])


@dataclass(frozen=True, eq=False)
class Ppca:
    """Probabilistic PCA: x = mean + loadings z + noise, with z standard normal.

    Parameters
    ----------
    mean, loadings
        One row per feature.
    noise_variance
        The variance of the isotropic noise.
    """

    mean: np.ndarray
    loadings: np.ndarray
    noise_variance: float

    def impute(self, x: np.ndarray) -> np.ndarray:
        """Replace each NaN of `x` by its expectation given the other values of its row."""
        return np.where(np.isnan(x), self.mean + self.compute_posterior(x)[0] @ self.loadings.T, x)

    def compute_posterior(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of z for each row of `x`."""
        known, w = ~np.isnan(x), self.loadings
        gram = np.tensordot(known, w[:, :, None] * w[:, None, :], 1)
        inverse = np.linalg.inv(gram + self.noise_variance * np.eye(w.shape[1]))
        z = np.einsum("nij,nj->ni", inverse, np.where(known, x - self.mean, 0) @ w)
        return z, self.noise_variance * inverse


def fit_ppca(x: np.ndarray, component_count: int, tolerance: float = 1e-4) -> Ppca:
    """Fit probabilistic PCA by expectation–maximization (Tipping and Bishop, 1999).

    Parameters
    ----------
    x
        Samples × features, with NaN for missing values.
    component_count
        The rank, which is lowered if `x` is too small for it.
    tolerance
        The relative change in the noise variance at which the iteration stops.

    Returns
    -------
    The fitted model.
    """
    known, values, mean = ~np.isnan(x), np.nan_to_num(x), np.nanmean(x, axis=0)
    # Start from plain PCA, with missing values at their feature's mean.
    centered, rank = np.nan_to_num(x - mean), min(component_count, len(x) - 2, x.shape[1] - 1)
    left, singular, right = randomized_svd(centered, max(1, rank), random_state=0)
    noise = max(np.mean((centered - (left * singular) @ right) ** 2), MIN_NOISE_VARIANCE)
    model = Ppca(mean, right.T * singular / np.sqrt(len(x)), noise)
    for _ in range(200):
        z, covariance = model.compute_posterior(x)
        # Each feature is regressed on (z, 1) over the samples in which it is known.
        design = np.column_stack([z, np.ones(len(z))])
        moments = design[:, :, None] * design[:, None, :]
        moments[:, :-1, :-1] += covariance
        cross = values.T @ design
        fit = np.linalg.solve(np.tensordot(known.T, moments, 1), cross[..., None])[..., 0]
        noise = max((np.sum(values**2) - np.sum(fit * cross)) / known.sum(), MIN_NOISE_VARIANCE)
        previous, model = model, Ppca(fit[:, -1], fit[:, :-1], noise)
        if abs(noise - previous.noise_variance) < tolerance * noise:
            break
    return model
