"""Transforms of a table that is linear, logged or ranked, and whose empty cells are low values."""

import numpy as np
import pandas as pd

from metbench.datasets.schema.units import is_log_scale
from metbench.methods.ranks import rank_gaussian


def log_with_feature_floor(table: pd.DataFrame) -> pd.DataFrame:
    """Take log2 of a linear table, and set values below detection to the feature's minimum − 1.

    Parameters
    ----------
    table
        Samples × features. Empty cells are below detection, as are the zeros of a linear table.

    Returns
    -------
    The features that vary, sorted by name.
    """
    logs = table if is_log_scale(table) else np.log2(table.where(table > 0))
    return _drop_constant(np.fmax(logs, np.where(logs.isna(), logs.min() - 1, np.nan)))


def log_with_table_floor(table: pd.DataFrame) -> pd.DataFrame:
    """Take log2 of a linear table, whose zeros and empty cells get its smallest positive value.

    Parameters
    ----------
    table
        Samples × features. If it is already logged, an empty cell gets the feature's minimum.

    Returns
    -------
    The features that vary, sorted by name.
    """
    if is_log_scale(table):
        return _drop_constant(np.fmax(table, table.min().to_numpy(float)))
    return _drop_constant(np.log2(np.fmax(table, table[table > 0].min(axis=None))))


def log_without_floor(table: pd.DataFrame, is_test: np.ndarray, offset: float = 0) -> pd.DataFrame:
    """Take log2(x + `offset`) of a linear table, so that no test sample affects another sample.

    Parameters
    ----------
    table
        Samples × features.
    is_test
        The rows that are ignored in deciding whether the table is linear.
    offset
        Added before the logarithm. With 0, a zero becomes NaN.

    Returns
    -------
    All features, sorted by name.
    """
    table = table.sort_index(axis=1).astype(float)
    shifted = table + offset
    return table if is_log_scale(table[~is_test]) else np.log2(shifted.where(shifted > 0))


def to_normal_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Replace each feature by the normal quantiles of its ranks.

    Parameters
    ----------
    table
        Samples × features, on any monotone scale.

    Returns
    -------
    A table of the same shape, with 0 for an empty cell.
    """
    return rank_gaussian(table, pd.Series(0, table.index)).fillna(0)


def _drop_constant(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, table.max() > table.min()].sort_index(axis=1)
