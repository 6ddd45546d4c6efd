"""The Lasso on the baselines' inputs: ranked values, and the visible metabolites as predictors."""

from typing import ClassVar

from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, Solution, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, FoldCount


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class LassoRanked:
    """One cross-validated Lasso per metabolite, on rank-Gaussian genes and visible metabolites.

    Parameters
    ----------
    folds
        The number of folds that select each metabolite's penalty.
    """

    folds: FoldCount = 5

    deterministic: ClassVar = True
    preload: ClassVar = ("metbench.methods.lasso_path",)

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block; `importance` has the coefficients."""
        return predict_by_panel(problem, self._solve_panel)

    def _solve_panel(self, inputs: RankedInputs) -> Solution:
        from metbench.methods.lasso_path import lasso_cv

        fit = lasso_cv(inputs.x, inputs.y, min(self.folds, len(inputs.x)))
        return inputs.target_x @ fit.coef + fit.intercept, fit.coef
