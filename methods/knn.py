"""k-nearest neighbors: a sample gets the mean metabolites of the most similar reference samples."""

from typing import ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, Count


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class KNN:
    """The mean of the k nearest samples by cosine distance; leave-one-out error selects k.

    Parameters
    ----------
    most_neighbours
        The upper bound on k.
    """

    deterministic: ClassVar[bool] = True
    preload: ClassVar[tuple[str, ...]] = ("sklearn.neighbors",)

    most_neighbours: Count = 100

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        return predict_by_panel(problem, self._predict_panel)

    def _predict_panel(self, inputs: RankedInputs) -> np.ndarray:
        from sklearn.neighbors import NearestNeighbors

        y = inputs.y
        # The mean of nearly all samples is nearly constant, so it cannot rank the target.
        max_count = min(self.most_neighbours, len(y) // 2)
        search = NearestNeighbors(n_neighbors=max_count, metric="cosine").fit(inputs.x)
        total, errors = np.zeros(y.shape), []
        for count, nearest in enumerate(search.kneighbors(return_distance=False).T, start=1):
            total += y[nearest]
            errors.append(((total / count - y) ** 2).sum())
        best_count = np.argmin(errors) + 1
        return search.kneighbors_graph(inputs.target_x, best_count) @ y / best_count
