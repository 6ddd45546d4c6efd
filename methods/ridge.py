"""Ridge regression on rank-Gaussian values, the default baseline."""

from typing import ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from metbench.methods._solvers.spectrum import (
    MAX_EXACT_SAMPLES,
    compute_loo_errors,
    decompose_kernel,
    select_landmarks,
)
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import (
    PENALTIES_PER_PREDICTOR,
    RankedInputs,
    predict_by_panel,
)
from metbench.methods.validation import SETTINGS_CONFIG, Count


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Ridge:
    """Ridge regression in which leave-one-out error selects each metabolite's penalty.

    Parameters
    ----------
    max_exact_samples
        Metabolites known in more reference samples are fitted with a low-rank approximation.
    """

    deterministic: ClassVar[bool] = True

    max_exact_samples: Count = MAX_EXACT_SAMPLES

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`, with the coefficients as `importance`."""
        return predict_by_panel(problem, self._predict_panel)

    def _predict_panel(self, inputs: RankedInputs) -> tuple[np.ndarray, np.ndarray]:
        x, (sample_count, predictor_count) = inputs.x, inputs.x.shape
        landmarks = select_landmarks(sample_count, self.max_exact_samples)
        columns = x @ (x if len(landmarks) == sample_count else x[landmarks]).T
        trace = np.einsum("sp,sp->s", x, x).sum(dtype=float)
        spectrum = decompose_kernel(columns, landmarks, trace, inputs.cohorts)
        grid = max(predictor_count, 1) * PENALTIES_PER_PREDICTOR
        penalties = grid[compute_loo_errors(spectrum, inputs.y, grid).argmin(axis=0)]
        rotated = spectrum.rotate(inputs.y) / (spectrum.variances[:, None] + penalties)
        dual = spectrum.unrotate(rotated)
        if spectrum.remainder is not None:
            # Outside the landmarks' span the kernel is taken to be remainder × I, but its typical
            # eigenvalue there is (1 + n ÷ p) times that. Shrink those coefficients to match.
            rank = len(spectrum.eigenvalues)
            excess = spectrum.remainder * sample_count / max(predictor_count - rank, 1)
            shrinkage = excess / (excess + spectrum.remainder + penalties)
            dual *= 1 - shrinkage
            dual[landmarks] += shrinkage * (spectrum.loadings @ rotated[:rank])
        coefficients = x.T @ dual.astype(x.dtype)
        return inputs.target_x @ coefficients, coefficients
