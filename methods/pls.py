"""Partial least squares, the usual regression model in metabolomics."""

import warnings
from typing import ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG, Count, FoldCount


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class PLS:
    """Components shared by the metabolites; cross-validation selects how many each one uses.

    Parameters
    ----------
    most_components
        The upper bound on the number of components.
    folds
        The number of cross-validation folds.
    """

    deterministic: ClassVar[bool] = True
    preload: ClassVar[tuple[str, ...]] = ("sklearn.cross_decomposition", "sklearn.model_selection")

    most_components: Count = 30
    folds: FoldCount = 5

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        return predict_by_panel(problem, self._predict_panel)

    def _predict_panel(self, inputs: RankedInputs) -> np.ndarray:
        from sklearn.model_selection import KFold

        x, target_x = _project_on_row_space(inputs.x, inputs.target_x)
        y = inputs.y
        errors = sum(
            ((self._predict_path(x[train], y[train], x[test]) - y[test]) ** 2).sum(axis=1)
            for train, test in KFold(min(self.folds, len(x))).split(x)
        )
        best = np.argmin(errors, axis=0)
        return self._predict_path(x, y, target_x)[best, :, np.arange(y.shape[1])].T

    def _predict_path(self, x: np.ndarray, y: np.ndarray, new_x: np.ndarray) -> np.ndarray:
        """Return the predictions of 1, 2, ... components: components × samples × metabolites."""
        from sklearn.cross_decomposition import PLSRegression

        steps = np.zeros((self.most_components, len(new_x), y.shape[1]))
        count = min(self.most_components, np.linalg.matrix_rank(x - x.mean(axis=0)))
        if count:
            with warnings.catch_warnings():
                # scikit-learn warns of a constant residual, and of two tied components.
                warnings.simplefilter("ignore", UserWarning)
                model = PLSRegression(count, scale=False).fit(x, y)
            steps[:count] = np.einsum("sc,mc->csm", model.transform(new_x), model.y_loadings_)
        return y.mean(axis=0) + steps.cumsum(axis=0)


def _project_on_row_space(x: np.ndarray, new_x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Express both on an orthonormal basis of x's rows: the same PLS from far fewer columns."""
    x = x.astype(float, copy=False)
    eigenvalues, eigenvectors = np.linalg.eigh(x @ x.T)
    kept = eigenvalues > 1e-9 * eigenvalues[-1]
    eigenvectors, norms = eigenvectors[:, kept], np.sqrt(eigenvalues[kept])
    return eigenvectors * norms, new_x @ x.T @ eigenvectors / norms
