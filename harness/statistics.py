"""Statistics that splitting, evaluation and the downstream analyses share.

Every command imports this module, so it avoids `scipy.stats` and statsmodels, which import slowly.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

MIN_VALUE_COUNT = 5
"""The number of values above its minimum that a metabolite needs to be scored."""


def select_scorable(truth: pd.DataFrame) -> pd.DataFrame:
    """Select the metabolites that have `MIN_VALUE_COUNT` values above their minimum.

    Parameters
    ----------
    truth
        Samples × metabolites; NaN is unknown.

    Returns
    -------
    Those columns of `truth`.
    """
    values = truth.to_numpy(float)
    minimum = np.fmin.reduce(values, axis=0, initial=np.nan)
    is_scorable = (values > minimum).sum(axis=0) >= MIN_VALUE_COUNT
    return truth if is_scorable.all() else truth.loc[:, is_scorable]


def compute_q_values(p: ArrayLike) -> np.ndarray:
    """Adjust p-values for the false discovery rate, by Benjamini–Hochberg.

    Parameters
    ----------
    p
        The p-values. A NaN does not count as a test.

    Returns
    -------
    The q-values, NaN where `p` is.
    """
    q = np.array(p, dtype=float)
    tested = ~np.isnan(q)
    values = q[tested]
    order = values.argsort()
    scaled = values[order] / (np.arange(1, len(values) + 1) / max(len(values), 1))
    values[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=1)
    q[tested] = values
    return q


def compute_pearson(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Correlate each column of `a` with the same column of `b`.

    Parameters
    ----------
    a, b
        Arrays of one shape, with NaN in the same cells.

    Returns
    -------
    Pearson's r of each column; 0 where either is constant.
    """
    known = ~np.isnan(a)
    count = np.maximum(known.sum(axis=0), 1)
    a, b = (np.where(known, x - np.nansum(x, axis=0) / count, 0) for x in (a, b))
    scale = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
    return np.clip((a * b).sum(axis=0) / np.where(scale > 0, scale, np.inf), -1, 1)


def compute_correlation_p(rho: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Test correlations against 0, by the t approximation of `scipy.stats.spearmanr`.

    Parameters
    ----------
    rho
        The correlations.
    degrees_of_freedom
        Of each correlation: its sample count − 2, if nothing else was fitted.

    Returns
    -------
    The two-sided p-values; 1 where `degrees_of_freedom` is not positive.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        t = rho * np.sqrt(degrees_of_freedom / ((1 + rho) * (1 - rho)))
    p = 2 * special.stdtr(np.maximum(degrees_of_freedom, 1), -np.abs(t))
    return np.where(degrees_of_freedom > 0, p, 1.0)


def compute_spearman(a: pd.DataFrame, b: pd.DataFrame) -> pd.Series:
    """Correlate the ranks of each column of `a` and `b`, over the rows that both know.

    Parameters
    ----------
    a, b
        Tables with the same labels; NaN is unknown.

    Returns
    -------
    Spearman's ρ by column; 0 where either is constant.
    """
    known = a.notna() & b.notna()
    ranks = (table.where(known).rank().to_numpy() for table in (a, b))
    return pd.Series(compute_pearson(*ranks), a.columns)
