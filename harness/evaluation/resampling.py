"""Spearman's ρ under resampling of subjects."""

from functools import cache

import numpy as np
import pandas as pd

from metbench.harness.seeds import derive_seed
from metbench.methods._solvers.compilation import compile_kernel

RESAMPLE_COUNT = 511


def resample_rho(prediction: pd.DataFrame, truth: pd.DataFrame, subjects: pd.Series) -> np.ndarray:
    """Compute each metabolite's ρ in every bootstrap resample of the subjects.

    Parameters
    ----------
    prediction, truth
        Samples × metabolites, in the same order and with NaN in the same cells.
    subjects
        The subject of each sample.

    Returns
    -------
    (1 + `RESAMPLE_COUNT`) × metabolites. Row 0 is the observed data.
    """
    counts = np.stack([draw_subject_counts(subject) for subject in subjects.tolist()])
    return _compute_weighted_spearman(_encode_ranks(prediction), _encode_ranks(truth), counts).T


@cache
def draw_subject_counts(subject: str) -> np.ndarray:
    """Return the weight of `subject` in each resample of a Poisson bootstrap.

    It is seeded by the subject, so that every method, repeat and target gets the same resamples.
    """
    draws = np.random.default_rng(derive_seed("bootstrap", subject)).poisson(size=RESAMPLE_COUNT)
    return np.concatenate([[1], draws]).astype(np.float32)


def _encode_ranks(table: pd.DataFrame) -> np.ndarray:
    """Return metabolites × samples: each value's lowest rank from 0, and −1 where it is unknown."""
    ranks = np.nan_to_num(table.rank(method="min").to_numpy()) - 1
    return np.array(ranks.T, dtype=np.int32, order="C")


@compile_kernel(fastmath=True)
def _fill_centered_ranks(codes: np.ndarray, counts: np.ndarray, ranks: np.ndarray) -> None:
    """Fill `ranks[code]` with its mean rank in each resample, less the mean of all ranks."""
    samples, width = counts.shape
    ranks[:] = 0
    total = np.zeros(width, np.float32)
    for i in range(samples):
        if codes[i] >= 0:
            tied = ranks[codes[i]]
            for b in range(width):
                tied[b] += counts[i, b]
                total[b] += counts[i, b]
    below = np.float32(-0.5) * total
    for code in range(samples):
        for b in range(width):
            count = ranks[code, b]
            ranks[code, b] = below[b] + np.float32(0.5) * count
            below[b] += count


@compile_kernel("f4[:, ::1](i4[:, ::1], i4[:, ::1], f4[:, ::1])", fastmath=True)
def _compute_weighted_spearman(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    samples, width = counts.shape
    rho = np.zeros((len(x), width), np.float32)
    x_ranks, y_ranks = np.empty_like(counts), np.empty_like(counts)
    for j in range(len(x)):
        _fill_centered_ranks(x[j], counts, x_ranks)
        _fill_centered_ranks(y[j], counts, y_ranks)
        xy = np.zeros(width, np.float32)
        xx, yy = xy.copy(), xy.copy()
        for i in range(samples):
            if y[j, i] >= 0:
                u, v = x_ranks[x[j, i]], y_ranks[y[j, i]]
                for b in range(width):
                    xy[b] += counts[i, b] * u[b] * v[b]
                    xx[b] += counts[i, b] * u[b] * u[b]
                    yy[b] += counts[i, b] * v[b] * v[b]
        for b in range(width):
            if xx[b] > 0 and yy[b] > 0:
                rho[j, b] = xy[b] / (np.sqrt(xx[b]) * np.sqrt(yy[b]))
    return rho
