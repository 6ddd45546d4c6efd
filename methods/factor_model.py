"""A multi-view Gaussian factor model with per-view relevance, in the manner of MOFA.

Each view v (genes, metabolites) is Y = Z W + noise, with factors Z ~ N(0, 1) for all samples and
loadings W[k] ~ N(0, relevance[v, k]²). The loadings are integrated out, so that each column of Y
is N(0, Z diag(relevance[v]²) Zᵀ + noise[v] I) over the samples in which it is known.
"""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from metbench.methods.devices import Device, DeviceMixin, use_device
from metbench.methods.panels import group_equal_rows
from metbench.methods.problem import Prediction, Problem
from metbench.methods.ranked_regression import MIN_SAMPLE_COUNT, RankedInputs, build_inputs
from metbench.methods.validation import SETTINGS_CONFIG, Count, PositiveNumber

if TYPE_CHECKING:
    import torch
    from torch import Tensor

VIEWS = GENES, METABOLITES = 0, 1
RELEVANCE_PRIOR_SD = 0.3  # of the log of a factor's relevance in a view, about its common scale
MIN_NOISE_VARIANCE = 0.01
MAX_FACTORS_PER_SAMPLE = 0.8


class _Panel(NamedTuple):
    """Columns of one view that are known in the same rows, with their weight in the likelihood."""

    view: int
    rows: Tensor
    values: Tensor
    weight: float


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class FactorModel(DeviceMixin):
    """Infer factors shared by genes and metabolites, and predict the target's from its factors.

    Parameters
    ----------
    factors
        The maximum number of factors. Those that a view does not need get a low relevance in it.
    effective_inputs, effective_outputs
        The number of independent features that the inputs (genes and visible metabolites) and the
        metabolites to predict count as. Features are correlated beyond the factors, and counting
        each of them in full overfits.
    steps
        The number of SVI steps.
    learning_rate
        Adam's initial learning rate, which decays to a tenth.
    device
        `cpu`, `cuda`, or `auto` for a GPU if torch can use one.
    """

    factors: Count = 50
    effective_inputs: PositiveNumber = 400
    effective_outputs: PositiveNumber = 10
    steps: Count = 60
    learning_rate: PositiveNumber = 0.05
    device: Device = "cpu"

    preload: ClassVar[tuple[str, ...]] = ("pyro.infer.autoguide", "torch._dynamo")

    def predict(self, problem: Problem) -> Prediction:
        """Fit the model to the visible cells of the reference and the target.

        Parameters
        ----------
        problem
            The visible data and the block to predict.

        Returns
        -------
        Rank-Gaussian values, and the extra tables `embedding` (the target samples' factors),
        `relevance` (factors × views) and `loss`.
        """
        import torch

        inputs = build_inputs(problem)
        mean = pd.DataFrame(np.nan, problem.target_samples, problem.target_metabolites)
        is_predictable = np.isfinite(inputs.y).sum(axis=0) >= MIN_SAMPLE_COUNT
        if not (is_predictable.any() and inputs.x.any()):
            return Prediction(mean)

        y = inputs.y[:, is_predictable]
        with use_device(self.device, problem.seed) as device:
            x = torch.as_tensor(np.vstack([inputs.x, inputs.target_x]), device=device)
            output_weight = min(1, self.effective_outputs / y.shape[1])
            outputs = _split_into_panels(y, output_weight, device)
            panels = [*self._build_input_panels(inputs, x), *outputs.values()]
            posterior, losses = self._fit_posterior(panels, x)
            relevance, noise = _compute_view_parameters(posterior)
            factors = posterior["factors"]
            scaled = factors * relevance[METABOLITES]
            penalty = noise[METABOLITES] * torch.eye(scaled.shape[1], device=device)
            for columns, (_, rows, values, _) in outputs.items():
                known = scaled[rows]
                loadings = torch.linalg.solve(known.T @ known + penalty, known.T @ values)
                predicted = (scaled[len(y) :] @ loadings).cpu().double().numpy()
                mean.iloc[:, np.flatnonzero(is_predictable)[list(columns)]] = predicted

        names = [f"factor_{number + 1}" for number in range(factors.shape[1])]
        extras = {
            "embedding": pd.DataFrame(factors[len(y) :].tolist(), problem.target_samples, names),
            "relevance": pd.DataFrame(relevance.T.tolist(), names, ["genes", "metabolites"]),
            "loss": pd.DataFrame({"loss": losses}, pd.RangeIndex(1, self.steps + 1, name="step")),
        }
        return Prediction(mean, extras=extras)

    def _build_input_panels(self, inputs: RankedInputs, x: Tensor) -> list[_Panel]:
        """Move the blocks' weights from the values `x` to the likelihood."""
        import torch

        gene_count, scales = inputs.gene_count, inputs.scales.astype(float)
        weights = scales**2 * min(1, self.effective_inputs / len(scales))
        panels = []
        if gene_count:
            # The likelihood depends on the genes only through Y Yᵀ = Rᵀ R, and R is much smaller.
            root = torch.linalg.qr(x[:, :gene_count].T, mode="r").R.T / scales[0]
            ratio, rows = gene_count / root.shape[1], torch.arange(len(x), device=x.device)
            panels.append(_Panel(GENES, rows, root / ratio**0.5, weights[0] * ratio))
        if gene_count < len(scales):
            # `x` is 0 throughout a cohort that lacks a metabolite.
            visible = pd.DataFrame(x[:, gene_count:].cpu().numpy() / scales[-1])
            cohorts = np.pad(inputs.cohorts, (0, len(inputs.target_x)), constant_values=-1)
            visible = visible.where(visible.ne(0).groupby(cohorts).transform("any"))
            panels += _split_into_panels(visible.to_numpy(), weights[-1], x.device).values()
        return panels

    def _fit_posterior(
        self, panels: list[_Panel], x: Tensor
    ) -> tuple[dict[str, Tensor], list[float]]:
        """Run mean-field SVI from the principal components; return the medians and the losses."""
        import pyro
        import torch
        from pyro.infer.autoguide import AutoNormal, init_to_value

        factor_count = min(self.factors, int(MAX_FACTORS_PER_SAMPLE * len(x)), x.shape[1])
        components, singular_values, _ = torch.svd_lowrank(x, factor_count, niter=4)
        initial_values = {
            "factors": components * len(x) ** 0.5,
            "log_factor_scales": (singular_values / x.numel() ** 0.5 + 1e-3).log(),
            "log_view_scales": x.new_zeros(len(VIEWS), 1),
            "deviations": x.new_zeros(len(VIEWS), factor_count),
            "log_noise": x.new_full([len(VIEWS)], -0.7),
        }
        with pyro.get_param_store().scope(), pyro.validation_enabled(False):
            guide = AutoNormal(_sample_model, init_loc_fn=init_to_value(values=initial_values))
            decay = 0.1 ** (1 / self.steps)
            settings = {"lr": self.learning_rate, "betas": (0.8, 0.95), "lrd": decay}
            optimizer = pyro.optim.ClippedAdam(settings | {"clip_norm": np.inf})
            svi = pyro.infer.SVI(_sample_model, guide, optimizer, pyro.infer.Trace_ELBO())
            losses = [svi.step(panels, len(x), factor_count) for _ in range(self.steps)]
            return guide.median(), losses


def _sample_model(panels: list[_Panel], sample_count: int, factor_count: int) -> None:
    """The generative model, with the loadings integrated out."""
    import pyro
    from pyro.distributions import LowRankMultivariateNormal, Normal

    zero = panels[0].values.new_zeros(())
    priors = {  # name: standard deviation, shape
        "factors": (1, [sample_count, factor_count]),
        "log_factor_scales": (3, [factor_count]),
        "log_view_scales": (1, [len(VIEWS), 1]),
        "deviations": (1, [len(VIEWS), factor_count]),
        "log_noise": (2, [len(VIEWS)]),
    }
    latents = {
        name: pyro.sample(name, Normal(zero, zero + sd).expand(shape).to_event())
        for name, (sd, shape) in priors.items()
    }
    relevance, noise = _compute_view_parameters(latents)
    for index, (view, rows, values, weight) in enumerate(panels):
        scaled = latents["factors"][rows] * relevance[view]
        column = LowRankMultivariateNormal(
            zero.expand(len(rows)), scaled, noise[view].expand(len(rows))
        )
        pyro.factor(f"panel_{index}", weight * column.log_prob(values.T).sum())


def _compute_view_parameters(latents: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the relevance (views × factors) and each view's noise variance."""
    log_scales = latents["log_view_scales"] + latents["log_factor_scales"]
    relevance = (log_scales + RELEVANCE_PRIOR_SD * latents["deviations"]).exp()
    return relevance, latents["log_noise"].exp() + MIN_NOISE_VARIANCE


def _split_into_panels(
    metabolites: np.ndarray, weight: float, device: torch.device
) -> dict[tuple[int, ...], _Panel]:
    """Group the columns by their known rows, keyed by the column indices."""
    import torch

    panels, is_known = {}, ~np.isnan(metabolites)
    for columns in group_equal_rows(is_known.T):
        if len(rows := np.flatnonzero(is_known[:, columns[0]])):
            values = torch.tensor(metabolites[np.ix_(rows, columns)], dtype=torch.float32)
            panels[tuple(columns)] = _Panel(
                METABOLITES, torch.tensor(rows, device=device), values.to(device), weight
            )
    return panels
