"""UnitedMet's generative model, its mean-field guide, and stochastic variational inference."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import Independent, Normal
from torch import Tensor
from torch.distributions import kl_divergence, register_kl
from torch.nn.functional import softplus
from torch.optim.adam import adam

from metbench.methods.devices import is_gpu_selected
from metbench.methods.problem import Problem
from metbench.methods.unitedmet.cpu_likelihood import CpuLikelihood
from metbench.methods.unitedmet.likelihood import (
    Orderings,
    TorchLikelihood,
    has_visible_metabolites,
)

INITIAL_SCALE = 0.1  # As in Pyro's AutoNormal, whose means start at 0.


def _can_run_triton() -> bool:
    """Check for Triton, and for the C compiler and header with which it builds its launcher."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    header = Path(sysconfig.get_path("include"), "Python.h")
    return bool(find_spec("triton")) and any(map(shutil.which, compilers)) and header.exists()


GraphLikelihood: type = TorchLikelihood
if is_gpu_selected("auto") and _can_run_triton():
    from metbench.methods.unitedmet.gpu_likelihood import GpuLikelihood

    GraphLikelihood = GpuLikelihood


class StandardNormal(Independent):
    """A matrix of independent N(0, 1) variables: the prior of W and of H."""

    def __init__(self, row_count: int, column_count: int, device: torch.device) -> None:
        normal = Normal(torch.zeros((), device=device), torch.ones((), device=device))
        super().__init__(normal.expand([row_count, column_count]), 2)


class MeanField(Independent):
    """`Normal(loc, scale).to_event(2)`, with a faster KL divergence from `StandardNormal`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(Normal(loc, scale), 2)


@dataclass(frozen=True, eq=False)
class Factorization:
    """Z = WH with standard normal priors, observed through orderings.

    Parameters
    ----------
    sample_count, dimensions, feature_count
        W is `sample_count` × `dimensions`, and H is `dimensions` × `feature_count`.
    log_likelihood
        log P(orderings | Z), as a function of W and H.
    device
        The device of the parameters.
    cuda_graph
        Whether to replay the SVI steps as a CUDA graph.
    """

    sample_count: int
    dimensions: int
    feature_count: int
    log_likelihood: Callable[[Tensor, Tensor], Tensor]
    device: torch.device
    cuda_graph: bool = False

    def model(self) -> None:
        """Sample W and H from their priors, and condition on the orderings."""
        w = pyro.sample("W", StandardNormal(self.sample_count, self.dimensions, self.device))
        h = pyro.sample("H", StandardNormal(self.dimensions, self.feature_count, self.device))
        pyro.factor("orderings", self.log_likelihood(w, h))

    def guide(self) -> None:
        """Sample W and H from their approximate posteriors."""
        for name, posterior in self.get_posteriors().items():
            pyro.sample(name, posterior)

    def get_posteriors(self) -> dict[str, MeanField]:
        """Return the distributions of `W` and `H` that Pyro's parameter store holds."""
        return {
            "W": self._get_posterior("W", self.sample_count, self.dimensions),
            "H": self._get_posterior("H", self.dimensions, self.feature_count),
        }

    def _get_posterior(self, name: str, *shape: int) -> MeanField:
        def fill(value: float) -> Tensor:
            return torch.full(shape, value, device=self.device)

        loc = pyro.param(f"{name}_loc", lambda: fill(0.0))
        raw_scale = pyro.param(f"{name}_raw_scale", lambda: fill(INITIAL_SCALE).expm1().log())
        return MeanField(loc, softplus(raw_scale))


def build_factorization(
    cohorts: list[Orderings],
    weights: np.ndarray,
    dimensions: int,
    device: torch.device,
    cuda_graph: bool = False,
) -> Factorization:
    """Build the model with a likelihood that runs on `device`.

    Parameters
    ----------
    cohorts
        The observed orderings.
    weights
        The weight of each feature in the log likelihood.
    dimensions
        The number of columns of W.
    device
        The device of the parameters.
    cuda_graph
        On a GPU, use a CUDA graph, and the Triton likelihood if Triton can run.

    Returns
    -------
    The model and its guide.
    """
    shape = sum(len(cohort.rows) for cohort in cohorts), dimensions, len(weights)
    if device.type == "cpu":
        return Factorization(*shape, CpuLikelihood(cohorts, weights), device)
    likelihood_class = GraphLikelihood if cuda_graph else TorchLikelihood
    return Factorization(*shape, likelihood_class(cohorts, weights, device), device, cuda_graph)


@dataclass(frozen=True)
class Schedule:
    """The number of SVI steps, and Adam's learning rate and decay rates."""

    steps: int
    learning_rate: float
    betas: tuple[float, float]


PUBLISHED = Schedule(steps=4000, learning_rate=0.001, betas=(0.95, 0.999))
# Both were chosen by ρ on hidden cells, not by the loss. From RNA alone, predictions get worse
# well before the loss converges; with visible metabolites in the target, they improve for longer.
FAST_FROM_RNA = Schedule(steps=300, learning_rate=0.003, betas=(0.8, 0.99))
FAST_WITH_METABOLITES = replace(FAST_FROM_RNA, steps=500)


def select_schedule(problem: Problem, name: str, steps: int | None = None) -> Schedule:
    """Select the optimizer's settings for a problem.

    Parameters
    ----------
    problem
        The visible data.
    name
        `fast` or `published`.
    steps
        The number of steps, in place of the schedule's.

    Returns
    -------
    The schedule.
    """
    fast = FAST_WITH_METABOLITES if has_visible_metabolites(problem) else FAST_FROM_RNA
    schedule = fast if name == "fast" else PUBLISHED
    return replace(schedule, steps=steps or schedule.steps)


def fit_posteriors(
    factorization: Factorization, schedule: Schedule
) -> tuple[Tensor, Tensor, list[float]]:
    """Minimize the negative ELBO with Adam, in a parameter store of its own.

    Parameters
    ----------
    factorization
        The model and its guide. The noise comes from torch's global generator.
    schedule
        The optimizer's settings.

    Returns
    -------
    The stacked posterior mean and standard deviation of W, the same of H, and each step's loss.
    """
    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        factorization.get_posteriors()  # creates the parameters
        run_step = _build_step(factorization, schedule)
        if factorization.cuda_graph:
            losses = _run_in_cuda_graph(run_step, schedule.steps)
        else:
            losses = [run_step() for _ in range(schedule.steps)]
        w, h = (
            torch.stack([posterior.mean, posterior.stddev]).detach()
            for posterior in factorization.get_posteriors().values()
        )
    return w, h, torch.stack(losses).tolist()


def _build_step(factorization: Factorization, schedule: Schedule) -> Callable[[], Tensor]:
    """Return `SVI.step` with Adam as a function that leaves the loss on the device."""
    parameters = [parameter for _, parameter in pyro.get_param_store().named_parameters()]
    means = [torch.zeros_like(parameter) for parameter in parameters]
    squares = [torch.zeros_like(parameter) for parameter in parameters]
    step_counts = [parameter.new_zeros(()) for parameter in parameters]

    def run_step() -> Tensor:
        loss = _compute_negative_elbo(factorization)
        gradients = list(torch.autograd.grad(loss, parameters))
        # The class torch.optim.Adam would import torch's compiler, which takes seconds.
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                step_counts,
                fused=True,
                lr=schedule.learning_rate,
                beta1=schedule.betas[0],
                beta2=schedule.betas[1],
                eps=1e-8,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
        return loss.detach()

    return run_step


def _run_in_cuda_graph(run_step: Callable[[], Tensor], step_count: int) -> list[Tensor]:
    """Record one step's kernels and replay them, as launching each takes longer than running it."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        losses = [run_step()]  # Loads the kernels, which must not happen during the recording.
        with torch.cuda.graph(graph, stream=stream):
            loss = run_step()
        for _ in range(step_count - 1):
            graph.replay()
            losses.append(loss.clone())
    stream.synchronize()
    return losses


def _compute_negative_elbo(factorization: Factorization) -> Tensor:
    """`TraceMeanField_ELBO` with one particle, without the densities that it discards."""
    guide_trace: Any = poutine.trace(factorization.guide).get_trace()
    sites: Any = poutine.trace(poutine.replay(factorization.model, guide_trace)).get_trace().nodes
    terms = [
        -site["fn"].log_prob(site["value"])
        if site["is_observed"]
        else kl_divergence(guide_trace.nodes[name]["fn"], site["fn"])
        for name, site in sites.items()
        if site["type"] == "sample"
    ]
    return torch.stack(terms).sum()


@register_kl(MeanField, StandardNormal)
def _compute_divergence(posterior: MeanField, _: StandardNormal) -> Tensor:
    return _Divergence.apply(posterior.base_dist.loc, posterior.base_dist.scale)


class _Divergence(torch.autograd.Function):
    """KL = ∑ (m² + s² − 1) / 2 − log s. The general form takes half the likelihood's time."""

    @staticmethod
    def forward(context: Any, loc: Tensor, scale: Tensor) -> Tensor:
        context.save_for_backward(loc, scale)
        m, s = loc.flatten(), scale.flatten()
        return (m @ m + s @ s - len(s)) / 2 - s.log().sum()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        loc, scale = context.saved_tensors
        return loc * upstream, (scale * upstream).addcdiv_(upstream, scale, value=-1)
