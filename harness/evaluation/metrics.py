"""Scoring one prediction against the truth."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from metbench.datasets.schema.errors import InputError
from metbench.harness.statistics import (
    compute_correlation_p,
    compute_pearson,
    compute_q_values,
    select_scorable,
)
from metbench.methods import Prediction, cohort_ranks, unit_ranks

FDR = 0.1
COVERAGE_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)

type Metric = Callable[[pd.Series, pd.Series], float]
"""A user's score of one metabolite, from its prediction and its truth."""


def score_prediction(
    prediction: Prediction | pd.DataFrame,
    truth: pd.DataFrame,
    groups: pd.Series | None = None,
    folds: pd.Series | None = None,
) -> pd.DataFrame:
    """Score a prediction exactly as `metbench run` does.

    Parameters
    ----------
    prediction
        A method's result, or its `mean`. Samples and metabolites are matched by label.
    truth
        `split.truth`. Metabolites with fewer than 5 values above their minimum are not scored.
    groups
        `split.samples["group"]`, to score the ranks within groups too.
    folds
        `split.samples["fold"]`, which `groups` needs under `kfold`.

    Returns
    -------
    DataFrame
        Indexed by metabolite, the columns of `scores.csv`: `samples`, `rho`, `p`, `q`,
        `well_predicted` and `error` (the mean distance between predicted and true ranks on [0, 1)).
        With several groups, also `rho_within` and `well_predicted_within`; and `sd` if it is
        predicted.

    Raises
    ------
    InputError
        If `prediction` lacks a label of `truth`, or has NaN in only part of a metabolite.
    """
    if not isinstance(prediction, Prediction):
        prediction = Prediction(prediction)
    _validate_mean(prediction.mean, truth)
    errors = compute_rank_errors(prediction.mean, truth)
    scores = score_metabolites(prediction.mean, truth, groups, folds).assign(error=errors.mean())
    if prediction.sd is not None:
        scores["sd"] = prediction.sd.reindex_like(errors).where(errors.notna()).mean()
    return scores


def score_metabolites(
    prediction: pd.DataFrame,
    truth: pd.DataFrame,
    groups: pd.Series | None = None,
    folds: pd.Series | None = None,
) -> pd.DataFrame:
    """Correlate the prediction of each scorable metabolite with its truth.

    Parameters
    ----------
    prediction, truth
        Samples × metabolites, matched by label.
    groups
        The group of each sample. If there are several, ranks within groups are scored too.
    folds
        The fold of each sample in a cross-validation. Within groups, the prediction is then ranked
        within each fold, since a fold's group means are biased like its overall mean.

    Returns
    -------
    DataFrame
        Indexed by metabolite: `samples`, Spearman's `rho`, `p`, `q` and `well_predicted`; with
        several groups, also `rho_within` and `well_predicted_within`.
    """
    truth = select_scorable(truth)
    prediction = align_prediction(prediction, truth)
    known = ~np.isnan(truth.to_numpy())
    counts = known.sum(axis=0)
    scores = {"samples": counts} | _test_correlations(prediction.rank(), truth.rank(), counts - 2)
    if groups is not None and groups.nunique() > 1:
        groups = groups.reindex(truth.index)
        codes, names = pd.factorize(groups)
        group_counts = sum(known[codes == code].any(axis=0) for code in range(len(names)))
        strata = groups if folds is None else groups.groupby([groups, folds]).ngroup()
        within = _test_correlations(
            cohort_ranks(prediction, strata), cohort_ranks(truth, groups), counts - 1 - group_counts
        )
        scores |= {f"{name}_within": within[name] for name in ("rho", "well_predicted")}
    return pd.DataFrame(scores, truth.columns.rename("metabolite"))


def align_prediction(prediction: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Return `prediction` on the known cells of `truth`. An absent metabolite becomes constant."""
    values = prediction.reindex(index=truth.index, columns=truth.columns).to_numpy(float)
    values = np.where(np.isnan(truth.to_numpy()), np.nan, np.nan_to_num(values))
    return pd.DataFrame(values, truth.index, truth.columns)


def compute_rank_errors(prediction: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Return each scored cell's distance between its predicted and its true rank on [0, 1)."""
    truth = select_scorable(truth)
    ranks = np.stack([align_prediction(prediction, truth).rank(), truth.rank()])
    predicted, true = (ranks - 1) / (~np.isnan(ranks[1])).sum(axis=0)
    return pd.DataFrame(np.abs(predicted - true), *truth.axes)


def compute_coverage(
    mean: pd.DataFrame, sd: pd.DataFrame, truth: pd.DataFrame
) -> tuple[np.ndarray, str]:
    """Measure how often the normal intervals `mean` ± z `sd` contain the truth.

    A method may predict on any scale, so the truth is put on the one whose center and spread are
    nearest to the prediction's.

    Parameters
    ----------
    mean, sd, truth
        Samples × metabolites, matched by label.

    Returns
    -------
    tuple[np.ndarray, str]
        The fraction of cells covered at each of `COVERAGE_LEVELS`, and the scale: `rank` (on [0,
        1)), `normal_score` or `value`.
    """
    mean, sd = mean.reindex_like(truth), sd.reindex_like(truth)
    known = (mean + sd + truth).notna()
    if not known.any(axis=None):
        return np.full(len(COVERAGE_LEVELS), np.nan), ""
    ranks = unit_ranks(truth)
    normal_scores = special.ndtri(ranks + 0.5 / truth.count())
    scales = {"rank": ranks, "normal_score": normal_scores, "value": truth}
    center, spread = mean.mean(), np.sqrt(mean.var() + (sd**2).mean()).clip(lower=1e-300)

    def measure_distance(scale: str) -> float:
        # The spread only decides between similar centers: a wrong `sd` must not choose its scale.
        true_center, true_spread = scales[scale].mean(), scales[scale].std()
        offset = (center - true_center).abs() / true_spread
        return (offset + np.log(spread / true_spread).abs() / 4).dropna().median()

    scale = min(scales, key=measure_distance)
    errors, widths = (table.to_numpy()[known] for table in ((scales[scale] - mean).abs(), sd))
    quantiles = special.ndtri((1 + np.array(COVERAGE_LEVELS)) / 2)
    return np.array([np.mean(errors <= z * widths) for z in quantiles]), scale


def compute_user_metrics(
    prediction: pd.DataFrame, truth: pd.DataFrame, metrics: Mapping[str, Metric]
) -> dict[str, dict[str, float]]:
    """Apply a user's metrics to each scorable metabolite.

    Parameters
    ----------
    prediction, truth
        Samples × metabolites, matched by label.
    metrics
        The metrics by name.

    Returns
    -------
    dict[str, dict[str, float]]
        The values by metric and metabolite; NaN where a metric raises on a constant prediction.
    """
    if not metrics:
        return {}
    truth = select_scorable(truth)
    prediction = align_prediction(prediction, truth)
    scores: dict[str, dict[str, float]] = {name: {} for name in metrics}
    for (name, metric), metabolite in product(metrics.items(), truth):
        predicted = prediction[metabolite].dropna()
        try:
            scores[name][metabolite] = float(metric(predicted, truth[metabolite].dropna()))
        except Exception as error:
            if predicted.nunique() > 1:
                raise InputError(
                    f"metrics.{name} failed on {metabolite!r} with {error!r}. It must take two "
                    "Series, (prediction, truth), and return a number."
                ) from error
            scores[name][metabolite] = np.nan
    return scores


def _validate_mean(mean: object, truth: pd.DataFrame) -> None:
    if not isinstance(mean, pd.DataFrame):
        raise InputError(
            f"prediction is a {type(mean).__name__}. Give a Prediction or a DataFrame."
        )
    for kind, labels, expected in zip(("sample", "metabolite"), mean.axes, truth.axes, strict=True):
        if not labels.equals(expected) and len(missing := expected.difference(labels)):
            raise InputError(
                f"prediction lacks the {kind} {missing[0]!r} of truth. Label it with "
                f"problem.target_{kind}s, from the same split."
            )
    is_nan = np.isnan(mean.reindex(truth.index, columns=truth.columns).to_numpy(float))
    if len(partial := truth.columns[is_nan.any(axis=0) & ~is_nan.all(axis=0)]):
        raise InputError(
            f"prediction of {partial[0]!r} is NaN in some samples. Predict all of them, or none."
        )


def _test_correlations(
    a: pd.DataFrame, b: pd.DataFrame, degrees_of_freedom: np.ndarray
) -> dict[str, np.ndarray]:
    rho = compute_pearson(a.to_numpy(), b.to_numpy())
    p = compute_correlation_p(rho, degrees_of_freedom)
    q = compute_q_values(p)
    return {"rho": rho, "p": p, "q": q, "well_predicted": (rho > 0) & (q < FDR)}
