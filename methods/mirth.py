"""MIRTH: non-negative factorization of ranks, with genes as additional features."""

from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import StrictBool
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranks import cohort_ranks, standardize, unit_ranks
from metbench.methods.validation import SETTINGS_CONFIG, Count, NonNegativeNumber

# The first candidate of each setting is the start of the search, and wins ties.
DIMENSION_GRID = 30, 10, 60, 5
PENALTY_GRID = 0.2, 0.4, 0.1
"""As fractions of the largest singular value that random ranks would have."""
FOLD_COUNT = 3
MIN_VALIDATION_SAMPLES = 40
"""The remaining folds are skipped once this many samples have been validated."""
MAX_VALIDATION_GENES = 1000


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Mirth:
    """Fit WH, with W, H ≥ 0, to the known ranks, and rank the target's entries of WH again.

    Parameters
    ----------
    dimensions
        The number of columns of W. `None` selects it by cross-validation on the reference.
    iterations
        The maximum number of updates of W and H.
    tolerance
        It stops when the mean relative decrease of the loss per iteration is below this.
    penalty
        The weight of ‖W‖² + ‖H‖² in the loss. 0 is the published objective, and `None` selects
        it by cross-validation on the reference.
    weight_genes
        Whether each gene has the weight metabolites ÷ genes when the target has visible
        metabolites, as in UnitedMet.
    """

    dimensions: Count | None = None
    iterations: Count = 2000
    tolerance: NonNegativeNumber = 1e-4
    penalty: NonNegativeNumber | None = None
    weight_genes: StrictBool = True

    preload: ClassVar = ("metbench.methods._solvers.nmf",)

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block, with the extra tables `loss` and `settings`."""
        from metbench.methods._solvers.nmf import factorize

        values, metabolite_count = rank_features(problem), problem.metabolites.shape[1]
        rows = problem.rna.index.get_indexer(problem.target_samples)
        columns = problem.metabolites.columns.get_indexer(problem.target_metabolites)
        is_visible = ~np.isnan(values[rows, :metabolite_count]).all(axis=0)
        gene_count, gene_weight = problem.rna.shape[1], 1.0
        if self.weight_genes and is_visible.any() and gene_count:
            gene_weight = metabolite_count / gene_count
            values[:, metabolite_count:] *= np.sqrt(gene_weight)

        # The ranks have variance 1/12; an n × p noise matrix has the norm sd × (√n + √p).
        feature_count = metabolite_count + gene_weight * gene_count
        noise_norm = (np.sqrt(len(values)) + np.sqrt(feature_count)) / np.sqrt(12)
        dimensions, penalty = self._select_settings(problem, values, is_visible, noise_norm)
        w, h, losses = factorize(
            values, dimensions, penalty, problem.seed, self.iterations, self.tolerance
        )
        block = w[rows] @ h[:, columns]
        block[:, np.isnan(values[:, columns]).all(axis=0)] = np.nan
        settings = {"dimensions": dimensions, "penalty": penalty, "gene_weight": gene_weight}
        return Prediction(
            unit_ranks(pd.DataFrame(block, problem.target_samples, problem.target_metabolites)),
            extras={
                "loss": pd.DataFrame({"loss": losses}).rename_axis("iteration"),
                "settings": pd.DataFrame([settings]),
            },
        )

    def _select_settings(
        self, problem: Problem, values: np.ndarray, is_visible: np.ndarray, noise_norm: float
    ) -> tuple[int, float]:
        """Select the penalty and then the dimensions, by hiding reference subjects like targets."""
        from metbench.methods._solvers.nmf import factorize

        if self.dimensions is not None and self.penalty is not None:
            return self.dimensions, self.penalty
        rng = np.random.default_rng(problem.seed)
        columns = problem.metabolites.columns.get_indexer(problem.target_metabolites)
        folds = _draw_validation_folds(problem, rng)
        values = _subsample_genes(values, len(is_visible), rng)

        @cache
        def cross_validate(dimensions: int, penalty: float) -> float:
            score = 0.0
            for rows in folds:
                masked = values.copy()
                masked[np.ix_(rows, np.flatnonzero(~is_visible))] = np.nan
                w, h, _ = factorize(
                    masked, dimensions, penalty, problem.seed, self.iterations, 10 * self.tolerance
                )
                # Proportional to the sum of the metabolites' rank correlations.
                predicted = standardize(pd.DataFrame(w[rows] @ h[:, columns]).rank().to_numpy())
                score += np.nansum(predicted * (values[np.ix_(rows, columns)] - 0.5))
            return score

        dimension_grid = DIMENSION_GRID if self.dimensions is None else (self.dimensions,)
        penalty = self.penalty
        if penalty is None:
            penalty_grid = [float(fraction * noise_norm) for fraction in PENALTY_GRID]
            penalty = max(penalty_grid, key=lambda value: cross_validate(dimension_grid[0], value))
        return max(dimension_grid, key=lambda value: cross_validate(value, penalty)), penalty


def rank_features(problem: Problem) -> np.ndarray:
    """Return the matrix to factorize: samples × (metabolites, then genes), ranked per cohort."""
    tables = problem.metabolites.loc[problem.rna.index], problem.rna
    cohorts = problem.samples["cohort"]
    return np.hstack([cohort_ranks(table, cohorts) for table in tables], dtype=np.float32)


def _draw_validation_folds(problem: Problem, rng: np.random.Generator) -> list[np.ndarray]:
    """Return row indices of reference samples, in folds that keep each subject together."""
    rows = np.flatnonzero(problem.metabolites[problem.target_metabolites].notna().any(axis=1))
    subjects, names = pd.factorize(problem.samples["subject"].iloc[rows], use_na_sentinel=False)
    sample_folds = rng.permutation(len(names))[subjects] % FOLD_COUNT
    return [
        rows[sample_folds == fold]
        for fold in np.unique(sample_folds)
        if np.sum(sample_folds < fold) < MIN_VALIDATION_SAMPLES
    ]


def _subsample_genes(values: np.ndarray, first_gene: int, rng: np.random.Generator) -> np.ndarray:
    """Keep at most `MAX_VALIDATION_GENES` random genes, scaled to the total weight of all."""
    gene_count = values.shape[1] - first_gene
    if gene_count <= MAX_VALIDATION_GENES:
        return values
    genes = values[:, first_gene + rng.choice(gene_count, MAX_VALIDATION_GENES, replace=False)]
    return np.hstack([values[:, :first_gene], genes * (gene_count / MAX_VALIDATION_GENES) ** 0.5])
