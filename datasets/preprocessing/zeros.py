"""Whether 0, in a table with negative values, is a measurement or a marker for "not detected"."""

import numpy as np
import pandas as pd

from metbench.datasets.schema.errors import InputError

MAX_EXCESS_FRACTION = 0.005
"""Centering on the median leaves about one zero in each metabolite; a marker leaves many more."""
MIN_VALUE_COUNT = 8


def resolve_zeros(values: pd.DataFrame, zeros: str | None, source: str) -> pd.DataFrame:
    """Apply the key `zeros` of study.yaml.

    Parameters
    ----------
    values
        Samples × metabolites.
    zeros
        `not_detected` or `values`. With None, zeros are values, and an error if they resemble
        markers.
    source
        The file to name in the error.

    Returns
    -------
    The table, with NaN in place of the zeros that are markers.
    """
    if zeros == "not_detected":
        return values.mask(values == 0)
    if zeros is None and (values < 0).any(axis=None) and (name := _find_marked_metabolite(values)):
        raise InputError(
            f"{source} has negative values, so 0 could be a measurement, but in {name!r} it looks "
            "like a marker for not detected. In study.yaml, set `zeros: not_detected` or "
            "`zeros: values`."
        )
    return values


def _find_marked_metabolite(values: pd.DataFrame) -> str | None:
    """Find a metabolite whose zeros are far from its other values, or far more frequent."""
    excess = {}
    for name, column in values.loc[:, (values == 0).any()].items():
        others = column[column.notna() & (column != 0)].to_numpy()
        spread = np.ptp(others) if len(others) >= MIN_VALUE_COUNT else 0
        if spread and max(others.min(), -others.max()) > 2 * spread:
            return str(name)
        if len(others):
            # Ties at the minimum are cells below detection, and say nothing about chance ties.
            tie_count = np.unique(others, return_counts=True)[1][1:].max(initial=1)
            excess[str(name)] = max(0, (column == 0).sum() - tie_count)
    if sum(excess.values()) > max(2, MAX_EXCESS_FRACTION * values.size):
        return max(excess, key=excess.__getitem__)
    return None
