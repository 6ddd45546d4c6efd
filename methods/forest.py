"""A random forest, the nonlinear baseline."""

from typing import ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, Count


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Forest:
    """One multi-output forest for the metabolites that are known in the same samples.

    Parameters
    ----------
    trees
        The number of trees.
    leaf_samples
        The minimum number of samples in a leaf.
    """

    preload: ClassVar[tuple[str, ...]] = ("sklearn.ensemble",)

    trees: Count = 200
    leaf_samples: Count = 3

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        return predict_by_panel(problem, self._predict_panel)

    def _predict_panel(self, inputs: RankedInputs) -> np.ndarray:
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(
            self.trees,
            min_samples_leaf=self.leaf_samples,
            max_features="sqrt",
            random_state=inputs.seed,
        )
        columns = _sample_columns(inputs)
        forest.fit(inputs.x[:, columns], inputs.y.squeeze())
        return forest.predict(inputs.target_x[:, columns])


def _sample_columns(inputs: RankedInputs) -> np.ndarray:
    """Repeat or thin the columns in proportion to their weights, since trees ignore scale."""
    weights = inputs.scales.astype(float) ** 2
    offset = np.random.default_rng(inputs.seed).random()
    counts = np.diff(np.floor(weights.cumsum() + offset), prepend=0)
    return np.repeat(np.arange(len(weights)), counts.astype(int))
