"""`unitedmet` beside the same model written plainly in Pyro, at the paper's shape, on one thread.

    python benchmarks/unitedmet_speed.py

The peer is gather, logcumsumexp and autograd under AutoNormal, Trace_ELBO and Pyro's Adam. Its
4,000 steps would take over half an hour, so PEER_STEPS are timed and multiplied. Its posterior
draws are not counted; ours are.
"""

from collections.abc import Callable
from dataclasses import replace
from time import process_time

import numpy as np
import pyro
import torch
from paper_shape import build_paper_problem
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from threadpoolctl import threadpool_limits

from metbench.methods import Problem
from metbench.methods.unitedmet import UnitedMet
from metbench.methods.unitedmet.likelihood import (
    TorchLikelihood,
    compute_feature_weights,
    order_cohorts,
)
from metbench.methods.unitedmet.model import (
    PUBLISHED,
    Factorization,
    build_factorization,
    fit_posteriors,
)

PEER_STEPS, OUR_STEPS = 10, 100


@threadpool_limits.wrap(1)
def measure() -> list[dict]:
    problem, method = build_paper_problem(), UnitedMet(device="cpu")
    start = process_time()
    steps = len(method.predict(problem).extras["loss"])
    fit = process_time() - start

    ours, plain = build_models(problem, method.dimensions, torch.device("cpu"))
    start = process_time()
    fit_posteriors(ours, replace(PUBLISHED, steps=OUR_STEPS))
    step = (process_time() - start) / OUR_STEPS

    peer_step = time_plain_step(plain, PEER_STEPS, process_time)
    return [
        {
            "what": "one UnitedMet SVI step",
            "peer": "plain Pyro",
            "ours_seconds": step,
            "peer_seconds": peer_step,
            "target": 20,
        },
        {
            "what": f"a default UnitedMet fit ({steps} steps and the posterior)",
            "peer": f"{PUBLISHED.steps:,} plain steps ({PEER_STEPS} timed and multiplied)",
            "ours_seconds": fit,
            "peer_seconds": peer_step * PUBLISHED.steps,
            "target": 100,
        },
    ]


def build_models(
    problem: Problem, dimensions: int, device: torch.device
) -> tuple[Factorization, Factorization]:
    """Return our model, and the same with the plain likelihood."""
    cohorts = order_cohorts(problem, np.random.default_rng(problem.seed))
    weights = compute_feature_weights(problem)
    ours = build_factorization(cohorts, weights, dimensions, device, cuda_graph=True)
    return ours, replace(ours, log_likelihood=TorchLikelihood(cohorts, weights, device))


def time_plain_step(plain: Factorization, step_count: int, clock: Callable[[], float]) -> float:
    with pyro.get_param_store().scope():
        adam = pyro.optim.Adam({"lr": PUBLISHED.learning_rate, "betas": PUBLISHED.betas})
        svi = SVI(plain.model, AutoNormal(plain.model), adam, Trace_ELBO())
        svi.step()  # sets up the guide and the optimizer
        start = clock()
        for _ in range(step_count):
            svi.step()
        return (clock() - start) / step_count


if __name__ == "__main__":
    for row in measure():
        ours, peer = row["ours_seconds"], row["peer_seconds"]
        print(f"{row['what']}: {ours:.3g} s; {row['peer']}: {peer:.4g} s; {peer / ours:.0f}×")
