"""The inputs that the baselines share: rank-Gaussian genes and visible metabolites."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from metbench.methods._solvers.spectrum import compute_loo_errors, decompose_kernel
from metbench.methods.panels import group_equal_rows
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranks import rank_gaussian

MIN_SAMPLE_COUNT = 5
PENALTIES_PER_PREDICTOR = np.logspace(-3, 2, 16)
VISIBLE_SHARES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
"""Candidates for the visible metabolites' share of the predictors' total variance."""
_MAX_WEIGHTING_SAMPLES = 400


@dataclass(frozen=True, eq=False)
class RankedInputs:
    """A problem as a regression on values that are rank-Gaussian within each cohort.

    The rows are the reference samples. They are sorted by a hash of their subject, so that
    consecutive folds mix the cohorts and seldom split a subject, whatever the seed.

    Attributes
    ----------
    x, target_x
        Reference and target samples × predictors, in single precision: the genes, then the
        target's visible metabolites (0 where unknown), each times its entry of `scales`.
    y
        Reference samples × metabolites to predict; NaN is unknown.
    cohorts, subjects
        Integer codes of the reference samples.
    predictors
        The labels of the columns of `x`.
    gene_count
        The number of leading columns of `x` that are genes.
    scales
        The factor that each column of `x` was multiplied by: one value for the genes and one for
        the visible metabolites, with a mean square of 1.
    seed
        The problem's seed.
    """

    x: np.ndarray
    target_x: np.ndarray
    y: np.ndarray
    cohorts: np.ndarray
    subjects: np.ndarray
    predictors: pd.Index
    gene_count: int
    scales: np.ndarray
    seed: int


type Solution = np.ndarray | tuple[np.ndarray, np.ndarray]


def build_inputs(problem: Problem, weighted: bool = True) -> RankedInputs:
    """Convert a problem to a regression.

    Parameters
    ----------
    problem
        The problem to convert.
    weighted
        Scale the genes and the visible metabolites by the weights that minimize the leave-one-out
        error of ridge regression on the reference. Without them, thousands of genes swamp a few
        hundred metabolites.

    Returns
    -------
    The inputs, with one column of `y` per target metabolite.
    """
    cohorts = problem.samples["cohort"]
    levels = rank_gaussian(problem.metabolites, cohorts)
    others = levels.drop(columns=problem.target_metabolites)
    visible = others.loc[:, others.loc[problem.target_samples].notna().any()]
    x = np.hstack([rank_gaussian(problem.rna, cohorts), visible.fillna(0)], dtype=np.float32)
    y = levels[problem.target_metabolites].to_numpy()

    subjects = problem.samples["subject"]
    order = pd.util.hash_pandas_object(subjects, index=False).to_numpy().argsort(kind="stable")
    reference = order[~np.isnan(y[order]).all(axis=1)]
    inputs = RankedInputs(
        x=x[reference],
        target_x=x[levels.index.get_indexer(problem.target_samples)],
        y=y[reference],
        cohorts=pd.factorize(cohorts, sort=True)[0][reference],
        subjects=pd.factorize(subjects, use_na_sentinel=False)[0][reference],
        predictors=problem.rna.columns.append(visible.columns),
        gene_count=problem.rna.shape[1],
        scales=np.ones(x.shape[1], np.float32),
        seed=problem.seed,
    )
    if weighted and problem.rna.size and visible.size:
        sizes = [problem.rna.shape[1], visible.shape[1]]
        share = _select_visible_share(inputs)
        inputs.scales[:] = np.repeat(
            np.sqrt([1 - share, share] / np.divide(sizes, sum(sizes))), sizes
        )
        inputs.x[:] *= inputs.scales
        inputs.target_x[:] *= inputs.scales
    return inputs


def predict_by_panel(
    problem: Problem, solve: Callable[[RankedInputs], Solution], weighted: bool = True
) -> Prediction:
    """Fit one regression per set of metabolites that are known in the same samples.

    Parameters
    ----------
    problem
        The problem to solve.
    solve
        Takes the inputs of one such set, whose `y` has no NaN. Returns the predictions, as target
        samples × metabolites, or a tuple of those and the coefficients, predictors × metabolites.
    weighted
        See `build_inputs`.

    Returns
    -------
    The prediction, NaN for a metabolite known in fewer than 5 samples. Its `importance` holds any
    coefficients, converted to those of the unweighted predictors.
    """
    inputs = build_inputs(problem, weighted)
    mean = np.full((len(inputs.target_x), inputs.y.shape[1]), np.nan)
    importance = None
    for rows, columns in _find_panels(inputs.y):
        panel = replace(
            inputs,
            x=inputs.x if len(rows) == len(inputs.x) else inputs.x[rows],
            y=inputs.y[np.ix_(rows, columns)],
            cohorts=inputs.cohorts[rows],
            subjects=inputs.subjects[rows],
        )
        solution = solve(panel)
        if isinstance(solution, tuple):
            solution, coefficients = solution
            if importance is None:
                importance = np.zeros((mean.shape[1], len(inputs.predictors)), np.float32)
            importance[columns] = coefficients.T * inputs.scales
        mean[:, columns] = solution.reshape(len(mean), len(columns))
    metabolites = problem.target_metabolites
    prediction = Prediction(pd.DataFrame(mean, problem.target_samples, metabolites))
    if importance is None:
        return prediction
    table = pd.DataFrame(importance.T, inputs.predictors, metabolites, copy=False)
    return replace(prediction, importance=table)


def _find_panels(y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the row and column indices of each panel with enough samples."""
    known = ~np.isnan(y)
    for columns in group_equal_rows(known.T):
        rows = np.flatnonzero(known[:, columns[0]])
        if len(rows) >= MIN_SAMPLE_COUNT:
            yield rows, columns


def _select_visible_share(inputs: RankedInputs) -> float:
    """Minimize ridge's leave-one-out error over all panels, on a subsample of the reference."""
    x, y = inputs.x[:_MAX_WEIGHTING_SAMPLES], inputs.y[:_MAX_WEIGHTING_SAMPLES]
    blocks = np.hsplit(x, [inputs.gene_count])
    gene_kernel, visible_kernel = (block @ block.T / block.shape[1] for block in blocks)
    # The unweighted share comes first, so that it wins when no panel can be evaluated.
    shares = [blocks[1].shape[1] / x.shape[1], *VISIBLE_SHARES]
    errors = np.zeros(len(shares))
    for rows, columns in _find_panels(y):
        cells, panel_y = np.ix_(rows, rows), y[np.ix_(rows, columns)]
        for index, share in enumerate(shares):
            kernel = (1 - share) * gene_kernel[cells] + share * visible_kernel[cells]
            spectrum = decompose_kernel(kernel, rows, kernel.trace(), inputs.cohorts[rows])
            by_penalty = compute_loo_errors(spectrum, panel_y, PENALTIES_PER_PREDICTOR)
            errors[index] += by_penalty.min(axis=0).sum()
    return shares[errors.argmin()]
