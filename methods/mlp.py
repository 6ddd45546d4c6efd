"""An ensemble of multi-output neural networks. Copy this file to start a neural method."""

import os
import time
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from metbench.methods.devices import Device, DeviceMixin, use_device
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import MIN_SAMPLE_COUNT, build_inputs
from metbench.methods.validation import SETTINGS_CONFIG, Count, NonNegativeNumber, PositiveNumber

if TYPE_CHECKING:
    from torch import Tensor, nn

FOLD_COUNT = 5
INPUT_NORM = 4  # The root mean square length of an input vector, whatever the number of genes.


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class MLP(DeviceMixin):
    """Networks with one hidden layer, from the inputs' principal components to all metabolites.

    Parameters
    ----------
    components
        The maximum number of principal components that the networks take as input.
    hidden_units
        The width of the hidden layer.
    input_noise
        The standard deviation of the noise added to the inputs in training, as a regularizer.
    learning_rate
        Adam's learning rate.
    max_epochs
        The maximum number of epochs, each of which is one step on all training samples.
    early_stopping_epochs
        Training stops after this many epochs without a lower validation loss.
    ensemble_size
        The number of networks. They take turns over five validation folds of the reference.
    device
        `cpu`, `cuda`, or `auto` for a GPU if torch can use one.
    """

    components: Count = 256
    hidden_units: Count = 128
    input_noise: NonNegativeNumber = 0.3
    learning_rate: PositiveNumber = 0.003
    max_epochs: Count = 200
    early_stopping_epochs: Count = 15
    ensemble_size: Count = 5
    device: Device = "cpu"

    # The harness imports these once for all fits. torch's optimizers import torch._dynamo.
    preload: ClassVar[tuple[str, ...]] = ("torch", "torch._dynamo", "mlflow")

    def predict(self, problem: Problem) -> Prediction:
        """Train the networks on the reference samples and average their predictions.

        Parameters
        ----------
        problem
            The visible data and the block to predict.

        Returns
        -------
        Rank-Gaussian values, and the extra table `loss` with each network's learning curves.
        """
        import torch

        inputs = build_inputs(problem)
        mean = pd.DataFrame(np.nan, problem.target_samples, problem.target_metabolites)
        is_predictable = np.isfinite(inputs.y).sum(axis=0) >= MIN_SAMPLE_COUNT
        if not (is_predictable.any() and inputs.x.any()):
            return Prediction(mean)

        with use_device(self.device, problem.seed) as device:
            x, target_x, y = (
                torch.as_tensor(array, dtype=torch.float32, device=device)
                for array in (inputs.x, inputs.target_x, inputs.y[:, is_predictable])
            )
            _, singular_values, axes = torch.svd_lowrank(x, min(self.components, *x.shape))
            projection = axes * INPUT_NORM * len(x) ** 0.5 / singular_values.norm()
            x, target_x = x @ projection, target_x @ projection
            # The samples of a subject are adjacent, so consecutive folds seldom split one.
            folds = torch.arange(len(x), device=device) * FOLD_COUNT // len(x)
            predictions, curves = [], []
            for member in range(self.ensemble_size):
                network, curve = self._train(x, y, is_validation=folds == member % FOLD_COUNT)
                predictions.append(network(target_x).detach().cpu().numpy())
                curves.append(curve.add_suffix(f"_{member + 1}"))
        losses = pd.concat(curves, axis=1)
        _log_curves(losses)
        mean.loc[:, is_predictable] = np.mean(predictions, axis=0, dtype=float)
        return Prediction(mean, extras={"loss": losses})

    def _train(self, x: Tensor, y: Tensor, is_validation: Tensor) -> tuple[nn.Module, pd.DataFrame]:
        """Return a network with the weights of its best epoch, and its losses by epoch."""
        import torch
        from torch import nn

        output_layer = nn.Linear(self.hidden_units, y.shape[1])
        nn.init.zeros_(output_layer.weight)  # Random weights would add noise to the predictions.
        network = nn.Sequential(nn.Linear(x.shape[1], self.hidden_units), nn.Tanh(), output_layer)
        network.to(x.device)
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)
        training_x, training_y = x[~is_validation], y[~is_validation]
        validation_x, validation_y = x[is_validation], y[is_validation]

        training_losses, validation_losses = [], []
        for epoch in range(self.max_epochs):
            noisy_x = training_x + self.input_noise * torch.randn_like(training_x)
            loss = _compute_masked_loss(network(noisy_x), training_y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            training_losses.append(loss.item())
            with torch.no_grad():
                validation_loss = _compute_masked_loss(network(validation_x), validation_y)
            validation_losses.append(validation_loss.item())
            best_epoch = int(np.argmin(validation_losses))
            if epoch == best_epoch:
                best_weights = {name: w.clone() for name, w in network.state_dict().items()}
            elif epoch - best_epoch >= self.early_stopping_epochs:
                break
        network.load_state_dict(best_weights)
        curve = {"training_loss": training_losses, "validation_loss": validation_losses}
        return network, pd.DataFrame(curve, pd.RangeIndex(1, epoch + 2, name="epoch"))


def _compute_masked_loss(predicted: Tensor, y: Tensor) -> Tensor:
    """Compute the mean squared error over the cells of `y` that are not NaN."""
    is_known = ~y.isnan()
    return (predicted - y).where(is_known, 0).square().sum() / is_known.sum().clamp(min=1)


def _log_curves(curves: pd.DataFrame) -> None:
    """Log each column to this fit's MLflow run, if it has one, in a single batch."""
    if run_id := os.environ.get("MLFLOW_RUN_ID"):
        import mlflow

        timestamp = int(time.time() * 1000)
        metrics = [
            mlflow.entities.Metric(name, value, timestamp, epoch)
            for name in curves
            for epoch, value in curves[name].dropna().items()
        ]
        mlflow.MlflowClient().log_batch(run_id, metrics)
