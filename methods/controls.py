"""Controls that use no RNA. A method's margin over them is what it gains from the RNA."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranks import cohort_ranks
from metbench.methods.ridge import Ridge


@dataclass(frozen=True)
class Random:
    """Uniform noise: the lower bound for every score."""

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        samples, metabolites = problem.target_samples, problem.target_metabolites
        noise = np.random.default_rng(problem.seed).random((len(samples), len(metabolites)))
        return Prediction(pd.DataFrame(noise, samples, metabolites))


@dataclass(frozen=True)
class GroupMean:
    """The mean rank of the sample's group in the reference; 0.5 for a group not seen there."""

    deterministic: ClassVar[bool] = True

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        levels = problem.metabolites[problem.target_metabolites]
        groups = problem.samples["group"]
        means = cohort_ranks(levels, problem.samples["cohort"]).groupby(groups).mean()
        # A reference of one group averages 0.5 but for rounding, which must not order the target.
        means = means.round(12).reindex(groups.loc[problem.target_samples]).fillna(0.5)
        return Prediction(means.set_axis(problem.target_samples))


@dataclass(frozen=True)
class MetabolitesOnly:
    """`Ridge` on the target's visible metabolites alone; constant if none is visible."""

    deterministic: ClassVar[bool] = True

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        return Ridge().predict(replace(problem, rna=problem.rna.iloc[:, :0]))
