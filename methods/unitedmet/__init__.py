"""UnitedMet: Bayesian factorization of the orderings of genes and metabolites."""

from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from metbench.methods.devices import Device, DeviceMixin, use_device
from metbench.methods.problem import Prediction, Problem
from metbench.methods.validation import SETTINGS_CONFIG, Count


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class UnitedMet(DeviceMixin):
    """Factorize all cohorts' orderings of genes and metabolites, and predict the unknown ones.

    Parameters
    ----------
    dimensions
        The number of columns of W and of rows of H.
    schedule
        The optimizer's settings and number of steps: `fast` or `published`.
    steps
        The number of SVI steps, in place of the schedule's.
    draws
        The number of posterior draws behind each mean and standard deviation.
    device
        `cpu`, `cuda`, or `auto` for a GPU if torch can use one.
    cuda_graph
        On a GPU, replay each step as a CUDA graph around a Triton likelihood, and rank the
        posterior draws on the device. It has no effect on a CPU.
    """

    dimensions: Count = 30
    schedule: Literal["fast", "published"] = "fast"
    steps: Count | None = None
    draws: Count = 1000
    device: Device = "auto"
    cuda_graph: bool = False

    preload: ClassVar[tuple[str, ...]] = (f"{__name__}.model", f"{__name__}.posterior")
    declares_inputs: ClassVar[bool] = True  # The subprocesses of Triton's compiler read no data.

    def predict(self, problem: Problem) -> Prediction:
        """Fit the model to all visible cells and rank the target samples.

        Parameters
        ----------
        problem
            The visible data and the block to predict.

        Returns
        -------
        The posterior mean and standard deviation of each rank on [0, 1), and the extra tables
        `embedding` (the posterior mean of W) and `loss`.
        """
        from metbench.methods.unitedmet import likelihood, model, posterior

        rng = np.random.default_rng(problem.seed)
        cohorts = likelihood.order_cohorts(problem, rng)
        weights = likelihood.compute_feature_weights(problem)
        schedule = model.select_schedule(problem, self.schedule, self.steps)
        rows = problem.rna.index.get_indexer(problem.target_samples)
        columns = problem.metabolites.columns.get_indexer(problem.target_metabolites)
        columns += problem.rna.shape[1]
        with use_device(self.device, problem.seed) as device:
            factorization = model.build_factorization(
                cohorts, weights, self.dimensions, device, self.cuda_graph
            )
            w, h, losses = model.fit_posteriors(factorization, schedule)
            if not factorization.cuda_graph:
                w, h = w.cpu(), h.cpu()
            mean, sd = posterior.compute_rank_moments(w[:, rows], h[:, :, columns], self.draws, rng)
            embedding = w[0].cpu().numpy()
        # A metabolite that no cohort orders has only its prior, which predicts nothing.
        is_unordered = ~np.any([cohort.drawn_counts[columns] for cohort in cohorts], axis=0)
        mean[:, is_unordered] = sd[:, is_unordered] = np.nan
        names = [f"dimension_{number + 1}" for number in range(self.dimensions)]
        steps = pd.RangeIndex(1, len(losses) + 1, name="step")
        return Prediction(
            pd.DataFrame(mean, problem.target_samples, problem.target_metabolites),
            pd.DataFrame(sd, problem.target_samples, problem.target_metabolites),
            {
                "embedding": pd.DataFrame(embedding, problem.rna.index, names, dtype=float),
                "loss": pd.DataFrame({"loss": losses}, steps),
            },
        )
