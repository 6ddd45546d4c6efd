"""The elastic net (Zou and Hastie 2005) on the baselines' inputs."""

from math import isqrt
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, Solution, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, FoldCount, NonNegativeNumber

L1_GRID = np.geomspace(1, 0.01, 31)[1:]
"""L1 penalties, as fractions of the smallest one that leaves a metabolite's model empty."""


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class ElasticNet:
    """One elastic net per metabolite, on rank-Gaussian genes and visible metabolites.

    The m metabolites that are known in the same samples share an L2 penalty and an entry of
    `L1_GRID`, selected by cross-validating about √m of them.

    Parameters
    ----------
    folds
        The number of folds that select the penalties.
    l2_penalties
        The candidates for μ in ‖y − Xβ‖² ÷ 2n + α‖β‖₁ + ½μ‖β‖².
    """

    folds: FoldCount = 5
    l2_penalties: Annotated[tuple[NonNegativeNumber, ...], Field(min_length=1)] = (0.3, 3.0)

    deterministic: ClassVar = True
    preload: ClassVar = ("metbench.methods.lasso_path",)

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block; `importance` has the coefficients."""
        return predict_by_panel(problem, self._solve_panel)

    def _solve_panel(self, inputs: RankedInputs) -> Solution:
        from metbench.methods.lasso_path import PathSolver

        solver, y = PathSolver(inputs.x, min(self.folds, len(inputs.x))), inputs.y
        alphas, stride = np.outer(solver.compute_max_alpha(y), L1_GRID), isqrt(y.shape[1])
        errors = np.array(
            [
                solver.cross_validate(y[:, ::stride], alphas[::stride], l2, stop_early=False)
                for l2 in self.l2_penalties
            ]
        ).mean(axis=1)
        l2_index, step = np.unravel_index(errors.argmin(), errors.shape)
        steps = np.full(y.shape[1], step)
        coef, intercept = solver.fit(y, alphas, steps, self.l2_penalties[l2_index])
        return inputs.target_x @ coef + intercept, coef
