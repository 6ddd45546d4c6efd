"""Rank transforms and z-scores, which put cohorts measured on different scales on one scale."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtri

_BLOCK_CELLS = 2**15  # Ranking a block makes several copies of it, which should fit the CPU cache.

type _Transform = Callable[[np.ndarray], np.ndarray]


def cohort_ranks(values: pd.DataFrame, cohorts: pd.Series) -> pd.DataFrame:
    """Rank each column within each cohort, as rank ÷ (n + 1) with ties at their mean rank.

    Parameters
    ----------
    values
        Samples × features. NaN stays NaN and does not count towards n.
    cohorts
        The cohort of each sample, matched by label.

    Returns
    -------
    DataFrame
        A table like `values`, on (0, 1).
    """
    return _transform_ranks(values, cohorts, np.asarray)


def rank_gaussian(values: pd.DataFrame, cohorts: pd.Series) -> pd.DataFrame:
    """Map each column's `cohort_ranks` to standard normal quantiles.

    Parameters
    ----------
    values
        Samples × features. NaN stays NaN.
    cohorts
        The cohort of each sample, matched by label.

    Returns
    -------
    DataFrame
        A table like `values`.
    """
    return _transform_ranks(values, cohorts, ndtri)


def unit_ranks(values: pd.DataFrame) -> pd.DataFrame:
    """Rank each column as (rank − 1) ÷ n, with ties at their mean rank.

    Parameters
    ----------
    values
        Samples × features. NaN stays NaN and does not count towards n.

    Returns
    -------
    DataFrame
        A table like `values`, on [0, 1).
    """
    return (values.rank() - 1) / values.count()


def standardize[Table: (np.ndarray, pd.DataFrame)](
    values: Table, reference: Table | None = None
) -> Table:
    """Convert each column to z-scores.

    Parameters
    ----------
    values
        Samples × features, without NaN.
    reference
        The samples that give each column's mean and standard deviation (ddof 0), with the columns
        of `values` in the same order. The default is `values`.

    Returns
    -------
    Table
        A table like `values`. A column that is constant in `reference` is 0.
    """
    basis = np.asarray(values if reference is None else reference)
    # The computed sd of a constant column may be a rounding error, so test its range.
    sd = np.where(np.ptp(basis, axis=0) > 0, basis.std(axis=0), np.inf)
    return (values - basis.mean(axis=0)) / sd


def _transform_ranks(
    values: pd.DataFrame, cohorts: pd.Series, transform: _Transform
) -> pd.DataFrame:
    features = values.to_numpy(dtype=float).T
    codes, names = pd.factorize(pd.Series(cohorts, values.index).to_numpy())
    result = np.empty(features.shape)
    result[:, codes < 0] = np.nan
    for code in range(len(names)):
        samples = np.flatnonzero(codes == code)
        count = len(samples)
        # A mean rank is a multiple of ½, so a lookup by twice the rank replaces `transform`.
        table = transform(np.arange(2 * count + 1) / (2 * count + 2))
        is_contiguous = samples[-1] - samples[0] == count - 1
        columns = slice(samples[0], samples[-1] + 1) if is_contiguous else samples
        step = max(8, _BLOCK_CELLS // count)
        for start in range(0, len(features), step):
            cells = slice(start, start + step), columns
            result[cells] = _rank_rows(np.ascontiguousarray(features[cells]), table, transform)
    return pd.DataFrame(result.T, values.index, values.columns, copy=False)


def _rank_rows(rows: np.ndarray, table: np.ndarray, transform: _Transform) -> np.ndarray:
    """Return transform(rank ÷ (n + 1)) along each row."""
    height, width = rows.shape
    row_starts = width * np.arange(height)[:, None]
    unknown = np.isnan(rows)
    order = (rows.argsort(axis=1) + row_starts).ravel()  # NaN sorts last.
    ordered = rows.take(order)
    begins_tie = np.ones(rows.size + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=begins_tie[1:-1])
    begins_tie[::width] = True
    bounds = np.flatnonzero(begins_tie)
    doubled_ranks = np.empty(rows.shape, int)
    doubled_ranks.ravel()[order] = np.repeat(bounds[:-1] + bounds[1:], np.diff(bounds))
    doubled_ranks -= 2 * row_starts - 1
    if not unknown.any():
        return table.take(doubled_ranks)
    counts = width - unknown.sum(axis=1, keepdims=True)
    return transform(np.where(unknown, np.nan, doubled_ranks) / (2 * counts + 2))
