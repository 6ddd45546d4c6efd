"""Panels: sets of metabolites that are known in the same samples and can be fitted together."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd


def group_by_known_samples(metabolites: pd.DataFrame) -> Iterator[tuple[pd.Index, pd.Index]]:
    """Group metabolites by the samples in which they are known.

    Parameters
    ----------
    metabolites
        Samples × metabolites, NaN where unknown.

    Yields
    ------
    The labels of a set of samples, which may be empty, and of the metabolites known in exactly
    those.
    """
    known = metabolites.notna().to_numpy()
    for columns in group_equal_rows(known.T):
        yield metabolites.index[known[:, columns[0]]], metabolites.columns[columns]


def group_equal_rows(flags: np.ndarray) -> list[np.ndarray]:
    """Group the equal rows of a boolean matrix.

    Parameters
    ----------
    flags
        A two-dimensional array, converted to booleans.

    Returns
    -------
    One array of row indices per distinct row, in order of first appearance.
    """
    indices = defaultdict(list)
    for index, row in enumerate(np.packbits(flags.astype(bool), axis=1)):
        indices[row.tobytes()].append(index)
    return [np.array(group) for group in indices.values()]
