"""Validation of a method's settings and of its predictions."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field

from metbench.methods.problem import Method, Prediction, Problem


def _reject_bool(value: object) -> object:
    """Stand in for pydantic's strict mode, which would reject NumPy's integers too."""
    if isinstance(value, bool | np.bool_):
        raise ValueError(f"expected a number, not {value}")
    return value


_NOT_BOOL = BeforeValidator(_reject_bool)
Count = Annotated[int, Field(ge=1), _NOT_BOOL]
NonNegativeCount = Annotated[int, Field(ge=0), _NOT_BOOL]
FoldCount = Annotated[int, Field(ge=2), _NOT_BOOL]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False), _NOT_BOOL]
NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False), _NOT_BOOL]
SETTINGS_CONFIG = ConfigDict(extra="forbid")


class BadPredictionError(Exception):
    """A method's return value violates the contract of `Prediction`."""


def run_method(method: Method, problem: Problem) -> Prediction:
    """Call `method.predict` and validate its return value.

    Parameters
    ----------
    method
        The method to run.
    problem
        Its input.

    Returns
    -------
    The prediction, with `mean` and `sd` as floats in the order of the problem's target labels, and
    `importance` restricted to the target metabolites.

    Raises
    ------
    BadPredictionError
        If a table has the wrong type, lacks a label or holds an invalid value.
    """
    labels = problem.target_samples.copy(), problem.target_metabolites.copy()
    prediction = method.predict(problem)
    if not isinstance(prediction, Prediction):
        raise BadPredictionError(
            f"predict returned a {type(prediction).__name__}: return Prediction(mean=<DataFrame>)."
        )
    mean = _validate_block("mean", prediction.mean, *labels)
    sd = None if prediction.sd is None else _validate_block("sd", prediction.sd, *labels)
    if sd is not None:
        _reject_cells(sd, sd.to_numpy() < 0, "sd is negative")
    for name, table in prediction.extras.items():
        if not isinstance(table, pd.DataFrame | pd.Series):
            raise BadPredictionError(f"extras[{name!r}] must be a DataFrame.")
    extras = {str(name): pd.DataFrame(table) for name, table in prediction.extras.items()}
    return Prediction(mean, sd, extras, _validate_importance(prediction.importance, mean.columns))


def _validate_importance(table: object, metabolites: pd.Index) -> pd.DataFrame | None:
    """Keep the target metabolites' columns. A gene and a metabolite may share a row label."""
    if table is None:
        return None
    if not isinstance(table, pd.DataFrame):
        raise BadPredictionError(
            f"importance is a {type(table).__name__}: make it a DataFrame, with a row per "
            "predictor and a column per metabolite."
        )
    is_aligned = table.columns.equals(metabolites)
    selected = table if is_aligned else table.loc[:, table.columns.isin(metabolites)]
    if selected.columns.empty:
        raise BadPredictionError(
            "importance has no column in problem.target_metabolites: give it a row per predictor "
            "and a column per metabolite."
        )
    if not is_aligned:
        _validate_labels("importance", "metabolite", selected.columns, selected.columns)
    return _convert_to_float("importance", selected, *selected.axes)


def _validate_block(
    name: str, table: object, samples: pd.Index, metabolites: pd.Index
) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise BadPredictionError(
            f"{name} is a {type(table).__name__}: make it a DataFrame with the index "
            "problem.target_samples and the columns problem.target_metabolites."
        )
    if not (table.index.equals(samples) and table.columns.equals(metabolites)):
        _validate_labels(name, "sample", table.index, samples)
        _validate_labels(name, "metabolite", table.columns, metabolites)
        table = table.loc[samples, metabolites]
    block = _convert_to_float(name, table, samples, metabolites)
    is_nan = np.isnan(block.to_numpy())
    message = f"{name} is NaN, which only a whole metabolite may be,"
    _reject_cells(block, is_nan & ~is_nan.all(axis=0), message)
    return block


def _validate_labels(name: str, kind: str, actual: pd.Index, expected: pd.Index) -> None:
    if len(missing := expected[~expected.isin(actual)]):
        raise BadPredictionError(
            f"{name} lacks the {kind} {missing[0]!r} and {len(missing) - 1} more: "
            f"label it with problem.target_{kind}s."
        )
    if len(duplicates := actual[actual.duplicated() & actual.isin(expected)]):
        raise BadPredictionError(f"{name} has the {kind} {duplicates[0]!r} twice.")


def _convert_to_float(name: str, table: pd.DataFrame, *axes: pd.Index) -> pd.DataFrame:
    try:
        values = table.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise BadPredictionError(f"{name} must hold numbers: {error}") from error
    table = pd.DataFrame(values, *axes, copy=False)
    _reject_cells(table, np.isinf(values), f"{name} is infinite")
    return table


def _reject_cells(table: pd.DataFrame, is_invalid: np.ndarray, message: str) -> None:
    for row, column in np.argwhere(is_invalid)[:1]:
        raise BadPredictionError(
            f"{message} for {table.columns[column]!r} in row {table.index[row]!r}."
        )
