"""The multivariate Lasso that UnitedMet was compared with, as it was published."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from metbench.methods.panels import group_by_known_samples
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranks import standardize
from metbench.methods.validation import SETTINGS_CONFIG, FoldCount


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Lasso:
    """One cross-validated Lasso on the genes per metabolite, on pooled and unranked values.

    Parameters
    ----------
    folds
        The number of unshuffled folds that select each metabolite's penalty. A metabolite that is
        known in fewer samples is not predicted.
    """

    folds: FoldCount = 5

    deterministic: ClassVar = True
    preload: ClassVar = ("metbench.methods.lasso_path",)

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block; `importance` has the standardized genes' coefficients."""
        from metbench.methods.lasso_path import lasso_cv

        genes = standardize_genes(problem)
        levels = problem.metabolites[problem.target_metabolites]
        target = genes.loc[problem.target_samples].to_numpy()
        mean = pd.DataFrame(np.nan, problem.target_samples, problem.target_metabolites)
        models = pd.DataFrame(np.nan, problem.target_metabolites, ["alpha", "genes"])
        coefficients = np.zeros((genes.shape[1], levels.shape[1]))
        for samples, panel in group_by_known_samples(levels):
            if len(samples) >= self.folds:
                x, y = genes.loc[samples].to_numpy(), levels.loc[samples, panel].to_numpy()
                fit = lasso_cv(x, y, self.folds)
                mean.loc[:, panel] = target @ fit.coef + fit.intercept
                models.loc[panel] = np.column_stack([fit.alpha, np.count_nonzero(fit.coef, axis=0)])
                coefficients[:, levels.columns.get_indexer(panel)] = fit.coef
        importance = pd.DataFrame(coefficients, genes.columns, levels.columns, copy=False)
        return Prediction(mean, extras={"models": models}, importance=importance)


def standardize_genes(problem: Problem) -> pd.DataFrame:
    """Standardize genes on the reference, or within each cohort if their RNA units differ."""
    rna = problem.rna
    if problem.samples["rna_units"].nunique() == 1:
        return standardize(rna, rna.drop(index=problem.target_samples))
    cohorts = rna.groupby(problem.samples["cohort"])
    return pd.concat([standardize(cohort) for _, cohort in cohorts]).loc[rna.index]
