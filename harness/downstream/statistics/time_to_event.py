"""Kaplan–Meier curves and the log-rank test, on `statsmodels.duration`, and Cox models.

`survival` is a table from `Inputs.get_survival`: `time` and `event`, one row per patient. Patients
that lack a group or a predictor are excluded.
"""

import warnings
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import optimize, stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from metbench.methods.ranks import standardize


def estimate_survival_curves(survival: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Estimate the Kaplan–Meier curve of each group.

    Parameters
    ----------
    survival
        Each patient's `time` and `event`.
    groups
        Each patient's group.

    Returns
    -------
    One row per group and distinct time, from 0: `group, time, survival, at_risk, censored`.
    """
    curves = []
    for group, patients in survival.groupby(groups.reindex(survival.index), observed=True):
        observed, event = patients["time"].to_numpy(), patients["event"].to_numpy()
        fit, times = SurvfuncRight(observed, event), np.union1d(0, observed)
        curve = {
            "group": group,
            "time": times,
            "survival": np.r_[1, fit.surv_prob][fit.surv_times.searchsorted(times, "right")],
            "at_risk": (observed >= times[:, None]).sum(axis=1),
            "censored": (observed[~event] == times[:, None]).sum(axis=1),
        }
        curves.append(pd.DataFrame(curve))
    return pd.concat(curves, ignore_index=True)


def run_log_rank_test(survival: pd.DataFrame, groups: pd.Series) -> float:
    """Test for any difference in survival among two or more groups.

    Parameters
    ----------
    survival
        Each patient's `time` and `event`.
    groups
        Each patient's group.

    Returns
    -------
    The log-rank test's p-value; NaN with one group or no event.
    """
    known = survival.assign(group=groups.astype(object)).dropna()
    time, event, codes = known["time"], known["event"], pd.factorize(known["group"])[0]
    if not (codes.any() and event.any()):
        return np.nan
    # A group that is never at risk of an observed event would make the covariance singular.
    at_risk, statistic = (time >= time[event].min()).to_numpy(), 0.0
    if np.ptp(codes[at_risk]):
        with suppress(np.linalg.LinAlgError):  # All patients at risk have the event at one time.
            statistic = survdiff(time[at_risk], event[at_risk], codes[at_risk])[0]
    return float(stats.chi2.sf(statistic, codes.max()))  # survdiff's own p is 0 below 1e-16.


def fit_cox(survival: pd.DataFrame, predictors: pd.DataFrame) -> pd.DataFrame:
    """Fit one unpenalized proportional-hazards model, with Efron's method for tied times.

    Parameters
    ----------
    survival
        Each patient's `time` and `event`.
    predictors
        Patients × numeric predictors.

    Returns
    -------
    One row per predictor: `effect` (the log hazard ratio), `hazard_ratio`, its 95% interval `low`
    and `high`, and Wald's `p`. The row of a constant predictor is NaN, and all rows are if the
    model is not identifiable. A category without events has an unbounded interval.
    """
    x = predictors.reindex(survival.index).to_numpy(float)
    complete = ~np.isnan(x).any(axis=1)
    time, event = survival["time"].to_numpy(float), survival["event"].to_numpy(bool)
    # A patient who is censored before the first event is in no risk set.
    is_used = complete & (time >= time[complete & event].min(initial=np.inf))
    x, time, event = x[is_used], time[is_used], event[is_used]
    varying = (x != x[:1]).any(axis=0)
    effect, error = np.full((2, len(varying)), np.nan)
    if varying.any():
        x = x[:, varying]
        estimates = _maximize_partial_likelihood(time, event, standardize(x))
        effect[varying], error[varying] = estimates / x.std(axis=0)
    margin = stats.norm.ppf(0.975) * error
    with np.errstate(over="ignore"):
        ratio, low, high = np.exp([effect, effect - margin, effect + margin])
    p = 2 * stats.norm.sf(np.abs(effect / error))
    columns = {"effect": effect, "hazard_ratio": ratio, "low": low, "high": high, "p": p}
    return pd.DataFrame(columns, predictors.columns)


def _maximize_partial_likelihood(time: np.ndarray, event: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the coefficients and their standard errors as two rows, or NaN."""
    if np.linalg.matrix_rank(x) == x.shape[1]:
        # The optimizer asks for the value and for the Hessian of one point in separate calls.
        evaluate = lru_cache(1)(_EfronLikelihood(time, event, x).evaluate)
        # An information matrix without an inverse raises LinAlgError, which is a ValueError.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            # Plain Newton steps diverge on a strong effect or on a category without events.
            effects = optimize.minimize(
                lambda beta: evaluate(*beta)[:2],
                np.zeros(x.shape[1]),
                method="trust-exact",
                jac=True,
                hess=lambda beta: evaluate(*beta)[2],
                options={"gtol": 1e-8 * len(x)},
            ).x
            covariance = np.linalg.inv(evaluate(*effects)[2])
            return np.array([effects, np.sqrt(covariance.diagonal())])
    return np.full((2, x.shape[1]), np.nan)


class _EfronLikelihood:
    """The partial likelihood by cumulative sums. statsmodels' `PHReg` loops over the times."""

    def __init__(self, time: np.ndarray, event: np.ndarray, x: np.ndarray) -> None:
        order = np.lexsort((event, -time))  # From the last time; at each, the censored come first.
        self._x, self._events = x[order], np.flatnonzero(event[order])
        ties = np.unique_all(-time[order][self._events])
        self._tie, self._tie_starts = ties.inverse_indices, ties.indices
        position = np.arange(len(self._events)) - self._tie_starts[self._tie]
        # The l-th of d tied events has at risk all later patients, and 1 − l / d of the tied ones.
        self._tied_share = 1 - position / ties.counts[self._tie]
        self._later_counts = self._events[self._tie_starts][self._tie]

    def evaluate(self, *beta: float) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the negative log likelihood, with its gradient and Hessian."""
        x, events, tie = self._x, self._events, self._tie
        linear = x @ np.array(beta)
        linear -= linear.max()
        risk = np.exp(linear)
        terms = risk[:, None] * np.column_stack([np.ones(len(x)), x])
        later = np.cumulative_sum(terms, axis=0, include_initial=True)[self._later_counts]
        tied = np.add.reduceat(terms[events], self._tie_starts)[tie]
        sums = later + self._tied_share[:, None] * tied
        totals, means = sums[:, 0], sums[:, 1:] / sums[:, :1]
        # A patient's hazard sums its share of 1 / total over the risk sets that it is in.
        entries = np.bincount(self._later_counts, 1 / totals, len(x) + 1)
        hazards = entries[::-1].cumsum()[::-1][1:]
        hazards[events] += np.add.reduceat(self._tied_share / totals, self._tie_starts)[tie]
        return (
            np.log(totals).sum() - linear[events].sum(),
            means.sum(axis=0) - x[events].sum(axis=0),
            (x.T * (risk * hazards)) @ x - means.T @ means,
        )
