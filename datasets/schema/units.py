"""The units that a study can declare: their valid values, and the conversion of RNA."""

from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from metbench.datasets.schema.errors import InputError

RnaUnits = Literal["counts", "tpm", "log"]
MetaboliteUnits = Literal["intensity", "normalized", "log", "isotopologues", "fractions"]
MetaboliteNormalization = Literal["tic", "pqn", "none"]

RNA_UNITS: tuple[str, ...] = get_args(RnaUnits)
METABOLITE_UNITS: tuple[str, ...] = get_args(MetaboliteUnits)
METABOLITE_NORMALIZATIONS: tuple[str, ...] = get_args(MetaboliteNormalization)
ISOTOPE_UNITS = ("isotopologues", "fractions")

FRACTION_TOLERANCE = 0.1
"""Natural abundance correction leaves fractions slightly outside [0, 1]."""
MAX_MISSING_FRACTION = 0.2
"""A gene that is missing in a larger fraction of a cohort's samples is dropped."""
MAX_LOG_VALUE = 50
"""No logarithm of an abundance is larger: 2^50 is about 10^15."""

_NON_NEGATIVE = (0.0, np.inf, "cannot be negative: if the values are logged, the units are `log`")
_VALID_RANGES = {
    "counts": _NON_NEGATIVE,
    "tpm": _NON_NEGATIVE,
    "intensity": _NON_NEGATIVE,
    "isotopologues": (0.0, np.inf, "are ion counts: set negative ones to 0, or use `fractions`"),
    "fractions": (
        -FRACTION_TOLERANCE,
        1 + FRACTION_TOLERANCE,
        "lie between 0 and 1: divide percentages by 100; ion counts are `isotopologues`",
    ),
}


def check_choice(key: str, value: object, choices: tuple[str, ...], location: str) -> None:
    """Raise an `InputError` that names `location` and `key` unless `value` is in `choices`."""
    if value not in choices:
        raise InputError(f"{location}: {key} is {value!r}. Use one of: {', '.join(choices)}.")


def check_values(table: pd.DataFrame, units: str | None, location: str) -> None:
    """Refuse a table with a value that is infinite or outside the range of its units.

    Parameters
    ----------
    table
        Samples × features.
    units
        RNA or metabolite units. None allows every finite value.
    location
        The file or cohort to name in the error.
    """
    minimum, maximum, rule = _VALID_RANGES.get(units or "", (-np.inf, np.inf, ""))
    values = table.to_numpy()
    if np.isinf(values).any():
        invalid, remedy = np.isinf(values), "Replace it with a number, or leave the cell empty."
    else:
        invalid, remedy = (values < minimum) | (values > maximum), f"Values in `{units}` {rule}."
    if invalid.any():
        row, column = np.unravel_index(invalid.argmax(), invalid.shape)
        raise InputError(
            f"{location}: {table.columns[column]!r} is {values[row, column]:g} "
            f"in sample {table.index[row]!r}. {remedy}"
        )


def check_scale(table: pd.DataFrame, key: str, units: str, location: str) -> list[str]:
    """Refuse units that the distribution of a table's values contradicts.

    Parameters
    ----------
    table
        Samples × features, with values that `check_values` accepts.
    key
        `rna_units` or `metabolite_units`.
    units
        The declared value of `key`.
    location
        The file or cohort to name in the error.

    Returns
    -------
    Warnings, where the values are unusual for these units without contradicting them.
    """
    values = table.to_numpy()
    maximum = np.fmax.reduce(values, axis=None, initial=0)
    if units == "log":
        doubt = _detect_linear_values(values, maximum, key)
    elif units in ("counts", "tpm", "intensity") and 0 < maximum <= MAX_LOG_VALUE:
        doubt = _detect_logged_values(values, maximum, key)
    elif units == "tpm":
        doubt = _detect_raw_counts(values)
    else:
        doubt = None
    if doubt is None:
        return []
    message = f"{key} is {units}, but {doubt.evidence}"
    if doubt.is_conclusive:
        raise InputError(f"{location}: {message}. Set {key} to {doubt.likely_units}.")
    return [f"{message}: check whether it should be {doubt.likely_units}"]


def is_log_scale(table: pd.DataFrame) -> bool:
    """Infer whether a table is logged: it has a negative value, or no value above 50."""
    values = table.to_numpy()
    return bool((values < 0).any() or not (values > MAX_LOG_VALUE).any())


def normalize_rna(rna: pd.DataFrame, units: str, lengths: pd.Series | None) -> pd.DataFrame:
    """Convert counts to TPM or counts per million, and drop or impute genes with missing values.

    Parameters
    ----------
    rna
        Samples × genes.
    units
        One of `RNA_UNITS`. Only counts are rescaled.
    lengths
        Gene lengths, which give TPM and drop the genes without one. None gives counts per million.

    Returns
    -------
    Samples × the retained genes, without NaN.
    """
    if units == "counts":
        if lengths is not None:
            rna = rna.loc[:, rna.columns.isin(lengths.index)]
            rna = rna / lengths.reindex(rna.columns)
        rna = _scale_per_million(rna)
    missing = np.isnan(rna.to_numpy())
    if not missing.any():
        return rna
    retained = missing.mean(axis=0) <= MAX_MISSING_FRACTION
    values, missing = rna.to_numpy().compress(retained, axis=1), missing[:, retained]
    medians, incomplete = np.zeros(retained.sum()), missing.any(axis=0)
    medians[incomplete] = np.nanmedian(values[:, incomplete], axis=0)
    np.copyto(values, medians, where=missing)
    return pd.DataFrame(values, rna.index, rna.columns[retained], copy=False)


class _Doubt(NamedTuple):
    evidence: str
    likely_units: str
    is_conclusive: bool


def _detect_linear_values(values: np.ndarray, maximum: float, key: str) -> _Doubt | None:
    is_rna = key == "rna_units"
    if maximum > MAX_LOG_VALUE:
        is_conclusive = maximum > 1000 or (values > 100).sum() >= max(10, values.size / 100)
        likely_units = "counts or tpm" if is_rna else "intensity or normalized"
        evidence = f"the values reach {maximum:,.0f}, too large for logarithms"
        return _Doubt(evidence, likely_units, bool(is_conclusive))
    if is_rna or maximum <= 5 or (values < 0).any():
        return None
    if abs(np.median(values[values > 0]) - 1) < 0.1:
        return _Doubt("the values look linear, scaled to a median of 1", "normalized", False)
    return None


def _detect_logged_values(values: np.ndarray, maximum: float, key: str) -> _Doubt:
    positive, feature_count = values[values > 0], values.shape[1]
    # Linear abundances span orders of magnitude, so their median is far below their maximum.
    is_narrow = np.median(positive) >= max(2.5, maximum / 8)
    if key == "rna_units":
        # Hundreds of genes always include a highly expressed one.
        is_conclusive = feature_count >= (20 if is_narrow else 500) and 3 < maximum < 25
    else:
        is_conclusive = is_narrow and feature_count >= 5 and len(positive) >= 50
    evidence = f"the largest value is {maximum:.3g}, as small as a logarithm"
    return _Doubt(evidence, "log", bool(is_conclusive and not _are_integers(positive)))


def _detect_raw_counts(values: np.ndarray) -> _Doubt | None:
    if values.shape[1] < 100 or not (_are_integers(values[0]) and _are_integers(values)):
        return None
    totals = np.nansum(values, axis=1)
    if totals.max() <= 1.5 * totals.min():
        return None
    evidence = (
        f"the values are integers whose totals range from {totals.min():,.0f} to "
        f"{totals.max():,.0f} per sample, like raw counts"
    )
    # TPM sum to 10^6 at most.
    return _Doubt(evidence, "counts", bool(values.shape[1] >= 500 and totals.max() > 2e6))


def _are_integers(values: np.ndarray) -> bool:
    return np.array_equal(values, values.round(), equal_nan=True)


def _scale_per_million(rna: pd.DataFrame) -> pd.DataFrame:
    # The last bit of a sum depends on the memory layout, which must not depend on the file format.
    values = np.ascontiguousarray(rna.to_numpy())
    totals = values.sum(axis=1, keepdims=True, where=~np.isnan(values))
    scale = 1e6 / np.where(totals > 0, totals, np.nan)
    return pd.DataFrame(values * scale, rna.index, rna.columns, copy=False)
