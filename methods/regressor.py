"""Any scikit-learn regressor as a method."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, StrictBool
from pydantic.dataclasses import dataclass
from sklearn.base import BaseEstimator, clone

from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import RankedInputs, predict_by_panel
from metbench.methods.validation import SETTINGS_CONFIG


def _validate_estimator(estimator: object) -> object:
    if not (isinstance(estimator, BaseEstimator) and hasattr(estimator, "predict")):
        raise ValueError(
            "estimator must be a scikit-learn regressor, such as "
            f"{{_target_: sklearn.svm.SVR}}, not {estimator!r}"
        )
    return estimator


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Regressor:
    """A scikit-learn estimator on the inputs that the baselines share.

    Parameters
    ----------
    estimator
        A regressor or a pipeline, which is cloned for each fit. Each `random_state` that is None
        gets the problem's seed.
    multi_output
        Fit all the metabolites that are known in the same samples at once, not one by one.
    """

    estimator: Annotated[Any, AfterValidator(_validate_estimator)]
    multi_output: StrictBool = False

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        return predict_by_panel(problem, self._predict_panel)

    def _predict_panel(self, inputs: RankedInputs) -> np.ndarray:
        x, target_x = inputs.x.astype(float), inputs.target_x.astype(float)
        outputs = [inputs.y.squeeze()] if self.multi_output else inputs.y.T
        models = (self._clone_with_seed(inputs.seed).fit(x, y) for y in outputs)
        return np.column_stack([model.predict(target_x) for model in models])

    def _clone_with_seed(self, seed: int) -> BaseEstimator:
        unseeded = [
            name
            for name, value in self.estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
