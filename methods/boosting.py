"""Gradient-boosted trees, by LightGBM, on screened predictors."""

from math import isqrt
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, Count, FoldCount, PositiveNumber


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Boosting:
    """One boosted model per metabolite, on the predictors that covary most with it.

    The m metabolites that are known in the same samples share the numbers of predictors and of
    trees, selected by cross-validating about √m ÷ 2 of them. Each fold screens its own predictors.

    Parameters
    ----------
    predictors
        The candidates for the number of predictors that screening keeps.
    trees
        The largest number of trees. A third and two thirds of it are the other candidates.
    learning_rate
        The shrinkage of each tree.
    leaves
        The maximum number of leaves of a tree.
    folds
        The number of folds that select `predictors` and the number of trees.
    """

    predictors: Annotated[tuple[Count, ...], Field(min_length=1)] = (20, 80)
    trees: Count = 60
    learning_rate: PositiveNumber = 0.12
    leaves: Annotated[Count, Field(ge=2)] = 4
    folds: FoldCount = 3

    preload: ClassVar = ("lightgbm",)

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block; the extra table `settings` has each panel's selection."""
        settings = []

        def solve_panel(inputs: RankedInputs) -> np.ndarray:
            predictor_count, tree_count = self._select_settings(inputs)
            settings.append((*inputs.y.shape, predictor_count, tree_count))
            return self._fit_and_predict(
                inputs.x, inputs.y, inputs.target_x, predictor_count, [tree_count], inputs.seed
            )[0]

        mean = predict_by_panel(problem, solve_panel).mean
        table = pd.DataFrame(settings, columns=["samples", "metabolites", "predictors", "trees"])
        return Prediction(mean, extras={"settings": table})

    def _select_settings(self, inputs: RankedInputs) -> tuple[int, int]:
        x, y, seed = inputs.x, inputs.y[:, :: 2 * isqrt(inputs.y.shape[1])], inputs.seed
        tree_counts = [-(-self.trees * thirds // 3) for thirds in (1, 2, 3)]
        errors = np.zeros((len(self.predictors), len(tree_counts)))
        for held_out in np.array_split(np.arange(len(x)), min(self.folds, len(x))):
            training = np.delete(x, held_out, axis=0), np.delete(y, held_out, axis=0)
            for index, count in enumerate(self.predictors):
                predicted = self._fit_and_predict(*training, x[held_out], count, tree_counts, seed)
                errors[index] += np.square(predicted - y[held_out]).sum(axis=(1, 2))
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return self.predictors[row], tree_counts[column]

    def _fit_and_predict(
        self,
        x: np.ndarray,
        y: np.ndarray,
        new_x: np.ndarray,
        predictor_count: int,
        tree_counts: list[int],
        seed: int,
    ) -> np.ndarray:
        """Screen and fit on `x` and `y`; return `tree_counts` × new samples × metabolites."""
        import lightgbm

        predictor_count = min(predictor_count, x.shape[1])
        parameters = {
            "objective": "regression",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            # Random thresholds and about 12 predictors a tree regularize small references.
            "extra_trees": True,
            "feature_fraction": min(12 / predictor_count, 1),
            "min_data_in_leaf": max(len(x) // 20, 2),
            "min_data_in_bin": 1,
            "max_bin": 15,
            "enable_bundle": False,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "num_threads": 1,
            "verbosity": -1,
        }
        # A covariance, unlike a correlation, keeps the weights of the genes and the metabolites.
        covariances = np.abs((y - y.mean(axis=0)).T.astype(x.dtype) @ x)
        predicted = np.empty((len(tree_counts), len(new_x), y.shape[1]))
        rng = np.random.default_rng(seed)
        for j, covariance in enumerate(covariances):
            columns = np.sort(np.argpartition(covariance, -predictor_count)[-predictor_count:])
            parameters["seed"] = int(rng.integers(2**31))
            dataset = lightgbm.Dataset(x[:, columns], y[:, j].astype(np.float32), params=parameters)
            booster = lightgbm.Booster(parameters, dataset)
            for _ in range(max(tree_counts)):
                booster.update()
            for i, count in enumerate(tree_counts):
                predicted[i, :, j] = booster.predict(
                    new_x[:, columns], num_iteration=count, num_threads=1
                )
        return predicted
