"""The settings of covary, its steps in order, and the calibration of its ranks."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import StrictBool
from pydantic.dataclasses import dataclass
from scipy.special import ndtr, owens_t

from metbench.methods._solvers.spectrum import MAX_EXACT_SAMPLES, select_evenly
from metbench.methods.covary import kernels
from metbench.methods.covary.posterior import Model, compute_posterior
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranks import rank_gaussian, unit_ranks
from metbench.methods.validation import SETTINGS_CONFIG, Count, NonNegativeCount

MAX_COVARIANCE_SAMPLES = 500
"""The sample limit for estimating co-expression, in the reference and in the target."""
MAX_PROBE_COUNT = 60
OUTLIER_FRACTIONS = np.geomspace(0.01, 0.9, 30)
"""Candidates for the fraction of cells whose rank is uniform, whatever the model predicts."""


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Covary:
    """Gaussian processes that share information across metabolites.

    Each setting but the last enables one part of the model; false or 0 disables it.

    Parameters
    ----------
    relevance
        Weight each gene by its covariance with the metabolome as a whole.
    conservation
        Weight each gene by how well its co-expression in the reference holds in the target.
    local
        Use an exponential kernel on genes ranked across cohorts, instead of a linear one.
    visible
        Use the target's visible metabolites as predictors.
    neighbors
        Average with a regression on the most positively correlated visible metabolites.
    drivers
        The maximum number of single genes, and of visible metabolites, selected per metabolite.
    sharing
        Borrow the predictions of correlated metabolites, on other panels too.
    probes
        Widen `sd` if hidden copies of visible metabolites are predicted worse than expected.
    max_exact_samples
        Metabolites known in more reference samples are fitted with a low-rank approximation.
    """

    deterministic: ClassVar[bool] = True

    relevance: StrictBool = True
    conservation: StrictBool = True
    local: StrictBool = True
    visible: StrictBool = True
    drivers: NonNegativeCount = 3
    sharing: StrictBool = True
    probes: StrictBool = True
    neighbors: StrictBool = True
    max_exact_samples: Count = MAX_EXACT_SAMPLES

    def predict(self, problem: Problem) -> Prediction:
        """Predict ranks on [0, 1) for the target block of `problem`, with `sd` and `importance`."""
        model = self._build_model(problem)
        requested = problem.metabolites.columns.get_indexer(problem.target_metabolites)
        mean, variance, coefficients = compute_posterior(model, requested)
        fraction = _estimate_outlier_fraction(model) if self.probes else OUTLIER_FRACTIONS[0]
        rank, sd = compute_rank_moments(mean, variance, fraction)
        samples, metabolites = problem.target_samples, problem.target_metabolites
        predictors = problem.rna.columns.append(problem.metabolites.columns[model.visible])
        # The row after the genes is the shift, which is not a predictor with a label.
        coefficients = np.delete(coefficients, problem.rna.shape[1], axis=0)
        return Prediction(
            pd.DataFrame(rank, samples, metabolites),
            pd.DataFrame(sd, samples, metabolites),
            importance=pd.DataFrame(coefficients, predictors, metabolites, copy=False),
        )

    def _build_model(self, problem: Problem) -> Model:
        cohorts = pd.factorize(problem.samples["cohort"])[0]
        target = problem.samples.index.get_indexer(problem.target_samples)
        levels = rank_gaussian(problem.metabolites, problem.samples["cohort"]).to_numpy(copy=True)
        if not self.visible:
            levels[target] = np.nan
        visible = ~np.isnan(levels[target]).all(axis=0)
        visible &= ~problem.metabolites.columns.isin(problem.target_metabolites)

        # A shift of all a sample's genes together is mostly technical, so the kernel ignores it.
        # It remains a candidate driver, as a last column after the genes.
        genes = kernels.standardize_genes(problem.rna, problem.samples)
        shift = genes.mean(axis=1, keepdims=True)
        x, genes = genes - shift, np.hstack([genes, shift / max(shift.std(), 1e-6)])

        weights = np.ones(x.shape[1], np.float32)
        if self.relevance:
            weights *= kernels.compute_relevance(x, np.nan_to_num(levels))
        if self.conservation:
            reference = np.setdiff1d(np.flatnonzero(~np.isnan(levels).all(axis=1)), target)
            subsets = (
                x[rows[select_evenly(len(rows), MAX_COVARIANCE_SAMPLES)]]
                for rows in (reference, np.sort(target))
            )
            weights *= kernels.compute_conservation(*subsets)
        weights /= max(weights.sum(), 1e-12)

        if self.local:
            x = rank_gaussian(problem.rna, problem.samples["rna_units"]).to_numpy(np.float32)
            kernel = kernels.compute_local_kernel(x * np.sqrt(weights), cohorts)
        else:
            kernel = kernels.compute_linear_kernel(x * np.sqrt(weights), cohorts)
        return Model(
            cohorts=cohorts,
            target=target,
            genes=genes,
            gene_weights=weights,
            rna_kernel=kernel,
            levels=levels,
            visible=visible,
            drivers=self.drivers,
            neighbors=self.neighbors,
            sharing=self.sharing,
            max_exact_samples=self.max_exact_samples,
        )


def compute_rank_moments(
    mean: np.ndarray, variance: np.ndarray, outlier_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Convert normal predictions to the mean and sd of each sample's rank in the target.

    Parameters
    ----------
    mean, variance
        Target samples × metabolites. The rank of z ~ N(mean, variance) is Φ(z), after
        standardizing each column.
    outlier_fraction
        The probability that a cell's rank is uniform instead.

    Returns
    -------
    The mean, on [0, 1), and the standard deviation.
    """
    mean = mean - mean.mean(axis=0)
    total = (mean**2 + variance).mean(axis=0)
    h = mean / np.sqrt(total + variance)
    rank = ndtr(h)
    # E[Φ(z)²] = Φ(h) − 2T(h, 1 ÷ √(1 + 2 var z)), with Owen's T.
    inlier_variance = rank * (1 - rank) - 2 * owens_t(h, 1 / np.sqrt(1 + 2 * variance / total))
    inlier_fraction = 1 - outlier_fraction
    outlier_variance = 1 / 12 + inlier_fraction * (rank - 0.5) ** 2
    sd = np.sqrt(inlier_fraction * inlier_variance + outlier_fraction * outlier_variance)
    rank += outlier_fraction * (0.5 - rank)
    return rank * (len(mean) - 1) / len(mean), sd


def _estimate_outlier_fraction(model: Model) -> float:
    """Hide and predict some visible metabolites, and maximize the density of their ranks."""
    known = ~np.isnan(model.levels)
    complete = known[model.target].all(axis=0)
    in_reference = np.delete(known, model.target, axis=0).any(axis=0)
    candidate_indices = np.flatnonzero(model.visible & complete & in_reference)
    probes = candidate_indices[3 :: max(4, len(candidate_indices) // MAX_PROBE_COUNT)]
    if not len(probes):
        return OUTLIER_FRACTIONS[0]
    cells = np.ix_(model.target, probes)
    levels, visible = model.levels.copy(), model.visible.copy()
    levels[cells], visible[probes] = np.nan, False
    masked_model = replace(model, levels=levels, visible=visible, sharing=False)
    mean, variance, _ = compute_posterior(masked_model, probes)
    ranks = unit_ranks(pd.DataFrame(model.levels[cells])).to_numpy()

    def compute_loss(outlier_fraction: float) -> float:
        rank, sd = compute_rank_moments(mean, variance, outlier_fraction)
        return np.nansum(np.log(sd) + ((ranks - rank) / sd) ** 2 / 2)

    return min(OUTLIER_FRACTIONS, key=compute_loss)
