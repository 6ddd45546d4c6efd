"""Metabolite levels as methods receive them, computed from the visible cells alone.

A cell is detected, below detection or unknown. Callers hide cells first and normalize after.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.names import split_isotopologue
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.units import ISOTOPE_UNITS


def normalize_metabolites(study: Study, filtered: bool = True) -> dict[str, pd.DataFrame]:
    """Normalize each cohort's metabolites from its visible cells.

    Parameters
    ----------
    study
        The study, after any cells were hidden.
    filtered
        Whether to drop the isotopologues under the study's `min_fraction`.

    Returns
    -------
    Each cohort's measured samples × panel. NaN is unknown, and cells below detection are tied at a
    floor. A metabolite with no detected value has no floor, and is unknown. The study's
    `isotope_reference` has no column.
    """
    if study.is_tracing:
        return _normalize_isotopologues(study, filtered)
    return {name: _get_cached(_normalize_levels, cohort) for name, cohort in study.cohorts.items()}


def get_detected_values(cohort: Cohort) -> np.ndarray:
    """Mask the cells that are below detection or unknown.

    Below detection are empty cells, zeros and ties at a metabolite's minimum. A zero is a
    measurement only if the cohort has negative values too.

    Parameters
    ----------
    cohort
        The cohort, after any cells were hidden.

    Returns
    -------
    A copy of the values of `cohort.metabolites`, with NaN in every cell that is not detected.
    """
    values = np.array(cohort.metabolites.to_numpy(), dtype=float, order="C")
    if cohort.metabolite_units in ISOTOPE_UNITS:
        values[values < 0] = np.nan
    if not (values < 0).any():
        values[values == 0] = np.nan
    is_minimum = values == _get_minimum(values)
    values[is_minimum & (is_minimum.sum(axis=0) > 1)] = np.nan
    return values


def get_families(study: Study, metabolites: pd.Index) -> pd.Series:
    """Group the metabolites that a mask must hide together.

    The isotopologues of one metabolite sum to one, so the visible ones would reveal a hidden one.

    Parameters
    ----------
    study
        The study of the metabolites.
    metabolites
        The candidates for masking.

    Returns
    -------
    Indexed by metabolite: the metabolite itself, or an isotopologue's parent. The family of the
    `isotope_reference` is never masked, and is left out.
    """
    if not study.is_tracing:
        return pd.Series(metabolites, index=metabolites)
    parents = pd.Series(metabolites.map(_get_parent), index=metabolites)
    if study.isotope_reference is None:
        return parents
    return parents[parents != _get_parent(study.isotope_reference)]


def compute_fractions(cohort: Cohort) -> pd.DataFrame:
    """Compute each isotopologue's fraction of its metabolite.

    Parameters
    ----------
    cohort
        A cohort in isotope units.

    Returns
    -------
    Samples × isotopologues: 0 below detection, NaN where unknown.
    """
    table = cohort.metabolites
    values = table.to_numpy(dtype=float)
    fractions = np.where(cohort.unknown_mask, np.nan, np.fmax(values, 0))
    parents = table.columns.map(_get_parent)
    for members in parents.to_series().groupby(parents).indices.values():
        if cohort.metabolite_units == "isotopologues":
            # One unknown member makes the total, and so the whole family, unknown.
            total = np.ascontiguousarray(fractions[:, members]).sum(axis=1, keepdims=True)
            fractions[:, members] /= np.where(total > 0, total, np.nan)
        else:
            # The fractions of an undetected metabolite are unknown, not low.
            fractions[np.ix_(np.isnan(values[:, members]).all(axis=1), members)] = np.nan
    return pd.DataFrame(fractions, table.index, table.columns)


def _get_cached(compute: Callable[[Cohort], pd.DataFrame], cohort: Cohort) -> pd.DataFrame:
    """Compute a table once per cohort, and again if its metabolites were edited in place."""
    inputs = cohort.metabolites.to_numpy().tobytes()
    cached_inputs, table = cohort.metabolite_cache.get(compute.__name__, (None, None))
    if cached_inputs != inputs:
        table = compute(cohort)
        cohort.metabolite_cache[compute.__name__] = inputs, table
    return table.copy()


def _normalize_levels(cohort: Cohort) -> pd.DataFrame:
    values, unknown = get_detected_values(cohort), cohort.unknown_mask
    if cohort.metabolite_units == "intensity" and cohort.metabolite_normalization == "tic":
        values = _divide_by_total(values, unknown)
    elif cohort.metabolite_units == "intensity" and cohort.metabolite_normalization == "pqn":
        values = _divide_by_median_quotient(values)
    levels = _apply_floor(values, unknown, cohort.metabolite_units)
    return pd.DataFrame(levels, cohort.metabolites.index, cohort.metabolites.columns)


def _divide_by_total(values: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Divide by the total ion count, with half the cohort's minimum for cells below detection."""
    imputed = np.where(np.isnan(values), _get_minimum(values, axis=None) / 2, values)
    totals = np.where(unknown, 0, imputed).sum(axis=1, keepdims=True)
    return values / np.where(totals > 0, totals, np.nan)


def _divide_by_median_quotient(values: np.ndarray) -> np.ndarray:
    """Apply probabilistic quotient normalization, against the median of the detected cells."""
    detected = ~np.isnan(values)
    if not detected.any():
        return values
    rows, columns = detected.any(axis=1), detected.any(axis=0)
    block = values[np.ix_(rows, columns)]
    dilutions = np.ones(len(values))
    dilutions[rows] = np.nanmedian(block / np.nanmedian(block, axis=0), axis=1)
    return values / dilutions[:, None]


def _normalize_isotopologues(study: Study, filtered: bool) -> dict[str, pd.DataFrame]:
    fractions = {name: _get_cached(compute_fractions, c) for name, c in study.cohorts.items()}
    dropped = [study.isotope_reference]
    if filtered:
        measured = [table for table in fractions.values() if not table.empty]
        means = pd.concat(measured or fractions).mean()
        dropped += list(means.index[means < study.min_fraction])
    levels = {}
    for name, table in fractions.items():
        if study.isotope_reference in table:
            reference = table[study.isotope_reference]
            table = table.div(reference.where(reference > 0), axis=0)
        detected = np.where(np.isnan(get_detected_values(study.cohorts[name])), np.nan, table)
        floored = _apply_floor(detected, table.isna().to_numpy(), "fractions")
        table = pd.DataFrame(floored, table.index, table.columns)
        levels[name] = table.loc[:, ~table.columns.isin(dropped)]
    return levels


def _apply_floor(values: np.ndarray, unknown: np.ndarray, units: str) -> np.ndarray:
    """Tie each metabolite's cells below detection (NaN) at one value under its detected ones."""
    values = np.where(unknown, np.nan, values)
    minimum = _get_minimum(values)
    # Half of a negative value would lie above it.
    floor = np.where((units == "log") | (minimum <= 0), minimum - 1, minimum / 2)
    return np.where(np.isnan(values) & ~unknown, floor, values)


def _get_minimum(values: np.ndarray, axis: int | None = 0) -> np.ndarray:
    """Return the minimum without NaN, and NaN (with no warning) where there is no value."""
    return np.fmin.reduce(values, axis=axis, initial=np.nan)


def _get_parent(name: str) -> str:
    parts = split_isotopologue(name)
    return (parts[0] if parts else name).casefold()
