"""Refusing a plain table's columns and rows that may be annotations rather than data."""

import re

import numpy as np
import pandas as pd

from metbench.datasets.formats.matrix import EDGE_WIDTH, Matrix, ReadOptions
from metbench.datasets.schema.errors import InputError

_MAX_EDGE_DISTANCE, _MIN_VALUE_COUNT, _MAX_VALUE_COUNT = 10, 8, 200
_MIN_PANEL_SIZE = 30  # Fewer metabolites do not show how much their magnitudes vary.
_MIN_SCALE_RATIO, _MIN_SCALE_Z, _MAX_LOG_VALUE = 5, 5, 50
# A word in a name without digits (unidentified peaks have names like `ID 12`), or a unit.
_QUANTITY = (
    r"(?:\D*(?:[\W_]|[a-z](?=[A-Z])))?(?i:age|weight|volume|position|purity|length|batch|plate|order"
    r"|injection|dilution|bmi|time|date|days|months|years|score|number|count|temperature|cycles"
    r"|stage|grade|depth|amount|dose|duration|status|survival|id|index|height|well|run|reads"
    r"|viability|passage|yield|hours|minutes|sample|tumou?r|bradford|(?-i:pH))"
    r"(?:[\W_]\D*|[A-Z][a-z]\D*)?"
    r"|.*[(\[](?:years?|yrs?|months?|days?|h|hours?|min|[kmuµμ]?g|[uµμm][lL]|[cm]m|%|°C|bp|kg/m..?)[)\]]"
)
_CONDITION = r"(?i)control|ctrl|normal|tumou?r|wt|ko|treated|vehicle|mock|ref|input|baseline|sample"


def check_unambiguous(matrix: Matrix, options: ReadOptions) -> None:
    """Refuse a sample or feature that has a quantity's name or is unlike the others.

    Parameters
    ----------
    matrix
        A plain table, without the annotations that were recognized by their heading.
    options
        Labels that it knows, or lists in `keep_columns`, are accepted.
    """
    role = "gene" if options.kind == "rna" else "metabolite"
    suspects = [(role, *item) for item in _find_feature_outliers(matrix.values, role)]
    if not (len(matrix.line_numbers) or options.paired_only):
        suspects += [("sample", *item) for item in _find_sample_outliers(matrix.values.T, role)]
    for role, label, reason in suspects:
        if not options.is_known(label, role == "sample"):
            raise InputError(
                f"{matrix.source}: {label!r} {reason}, so it may be an annotation, not a {role}. "
                "Remove it, or list it in study.yaml under ignore_columns or keep_columns. "
                f"Recognized as annotations: {', '.join(matrix.ignored[:12]) or 'none'}."
            )


def _find_feature_outliers(table: pd.DataFrame, role: str) -> list[tuple[str, str]]:
    labels, properties = table.columns, _describe_values(table, is_sample=False)
    if role == "gene":
        prose = r"[a-z]{3}[A-Za-z_. ]*|[A-Za-z]+ [A-Za-z ]+"
        properties["is not spelled like a gene"] = labels.str.fullmatch(prose)
    elif len(labels) >= _MIN_PANEL_SIZE and len(table) >= _MIN_VALUE_COUNT:
        properties["is on another scale than the others"] = _flag_other_scales(table)
    candidates = labels.delete(slice(EDGE_WIDTH, -EDGE_WIDTH)) if role == "gene" else labels
    named = [label for label in candidates.tolist() if re.fullmatch(_QUANTITY, label)]
    named = named if 2 * len(named) <= len(labels) else []  # Else it is part of every name.
    outliers = [(label, "has the name or unit of a quantity") for label in named]
    return outliers + _select_rare_properties(labels, properties)


def _flag_other_scales(table: pd.DataFrame) -> np.ndarray:
    """Flag the columns whose magnitudes all lie far outside the spread of the columns' medians."""
    values = table.iloc[:: 1 + len(table) // _MAX_VALUE_COUNT]
    values = values.where((values != 0) & np.isfinite(values))
    logs = np.log(values.abs())
    center, margin = _compute_expected_range(logs.median())
    margin = max(margin, np.log(_MIN_SCALE_RATIO))
    is_small, is_large = logs.max() < center - margin, logs.min() > center + margin
    if center < np.log(_MAX_LOG_VALUE):  # Values may be logarithms, among which 0 is not special.
        value_center, value_margin = _compute_expected_range(values.median())
        is_small &= (values.median() - value_center).abs() > value_margin
    is_varying = (logs.count() >= _MIN_VALUE_COUNT) & (logs.max() > logs.min())
    return (is_varying & (is_small | is_large)).to_numpy()


def _compute_expected_range(values: pd.Series) -> tuple[float, float]:
    """Return the median, and `_MIN_SCALE_Z` robust standard deviations."""
    center = values.median()
    return center, _MIN_SCALE_Z * 1.4826 * (values - center).abs().median()


def _find_sample_outliers(table: pd.DataFrame, role: str) -> list[tuple[str, str]]:
    properties = _describe_values(table, is_sample=True)
    if role == "gene" and len(table) >= 50:
        ranks = table.iloc[:: 1 + len(table) // _MAX_VALUE_COUNT].rank().fillna(0).to_numpy()
        ranks = ranks - ranks.mean(axis=0)
        profile, norms = ranks.sum(axis=1), np.linalg.norm(ranks, axis=0)
        rho = profile @ ranks / np.maximum(norms * np.linalg.norm(profile), 1)
        is_uncorrelated = (rho < 0.4) & (norms > 0) & (np.median(rho) > 0.8)
        properties["does not correlate with the others"] = is_uncorrelated
    patterns = table.columns.str.replace(r"\d+", "0", regex=True)
    is_serial = patterns.duplicated(keep=False)  # S1 beside S2 is a sample, however poor.
    is_word = patterns.str.fullmatch(r"\D*[a-z]\D*") & ~patterns.str.contains(_CONDITION)
    if is_serial[~is_word].all():
        properties["is not numbered like the others"] = is_word
    serial = set(table.columns[is_serial])
    return [
        item for item in _select_rare_properties(table.columns, properties) if item[0] not in serial
    ]


def _select_rare_properties(
    labels: pd.Index, properties: dict[str, np.ndarray]
) -> list[tuple[str, str]]:
    """Pair each label with its properties that few columns have, all before or after the values."""
    return [
        (label, reason)
        for reason, mask in properties.items()
        if len(labels) >= max(5, 3 * mask.sum())
        and not mask[_MAX_EDGE_DISTANCE:-_MAX_EDGE_DISTANCE].any()
        for label in labels[mask]
    ]


def _describe_values(table: pd.DataFrame, is_sample: bool) -> dict[str, np.ndarray]:
    """Compute the properties of each column's values that set an annotation apart."""
    if len(table) < _MIN_VALUE_COUNT or table.shape[1] < 2:
        return {}
    values = table.to_numpy()[:: 1 + len(table) // _MAX_VALUE_COUNT]
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0).clip(-1e100, 1e100)
    is_informative = ((values != 0).sum(axis=0) > 2) & (np.ptp(values, axis=0) > 0)
    is_fraction = values != values.round()
    is_integer = ~is_fraction.any(axis=0)
    # Rounding to significant digits leaves no fraction in the most abundant features.
    smallest = np.abs(values).min(axis=0, where=values != 0, initial=np.inf)
    is_rounded = smallest > np.abs(values).max(where=is_fraction, initial=0)
    is_rare = (is_sample | ~is_rounded) & (is_integer.mean() < 0.4)
    summary = (values.sum(axis=1, keepdims=True) - values) / (
        table.shape[1] - 1 if is_sample else 1
    )
    properties = {
        "holds only integers, unlike the others": is_integer & is_rare,
        "holds fractions, unlike the others": ~is_integer & (is_integer.mean() > 0.6),
        "summarizes the others": (np.abs(values - summary) <= 1e-3 * np.abs(values)).all(axis=0),
    }
    return {reason: mask & is_informative for reason, mask in properties.items()}
