"""UnitedMet on a GPU at the paper's shape, and the cost of starting CUDA in each fit.

    python benchmarks/unitedmet_gpu.py

Times are wall-clock medians. As in the harness, each "first fit" is in a new fork of a process
that has imported the method's `preload` modules but has not initialized CUDA.
"""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from paper_shape import build_paper_problem
from unitedmet_speed import build_models, time_plain_step

from metbench.methods import Method
from metbench.methods.factor_model import FactorModel
from metbench.methods.mlp import MLP
from metbench.methods.unitedmet import UnitedMet
from metbench.methods.unitedmet.model import PUBLISHED, fit_posteriors

PROBLEM = build_paper_problem()
REPEAT_COUNT, STEP_COUNT = 3, 1000
METHODS = {
    "unitedmet, CUDA graph, empty Triton cache": UnitedMet(device="cuda", cuda_graph=True),
    "unitedmet, CUDA graph": UnitedMet(device="cuda", cuda_graph=True),
    "unitedmet, no graph": UnitedMet(device="cuda", cuda_graph=False),
    "mlp, cuda": MLP(device="cuda"),
    "mlp, cpu": MLP(device="cpu"),
    "factor_model, cuda": FactorModel(device="cuda"),
    "factor_model, cpu": FactorModel(device="cpu"),
}


def time_call(function: Callable, *arguments: object) -> float:
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


def time_fits(method: Method) -> list[float]:
    """Time a process's first fit, and its later ones, such as tuning trials."""
    first, *later = (time_call(method.predict, PROBLEM) for _ in range(1 + REPEAT_COUNT))
    return [first, np.median(later)]


def time_fits_in_fork(method: Method) -> list[float]:
    for name in method.preload:
        import_module(name)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(time_fits, [method])


def time_steps(dimensions: int) -> list[float]:
    """Time our step, the graph's recording included, and plain Pyro's, in milliseconds."""
    ours, plain = build_models(PROBLEM, dimensions, torch.device("cuda"))
    schedule = replace(PUBLISHED, steps=STEP_COUNT)
    seconds = [
        [
            time_call(fit_posteriors, ours, schedule) / STEP_COUNT,
            time_plain_step(plain, 50, perf_counter),
        ]
        for _ in range(REPEAT_COUNT)
    ]
    return list(1000 * np.median(seconds, axis=0))


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        fits = {name: time_fits_in_fork(method) for name, method in METHODS.items()}
        print(pd.DataFrame(fits, ["first fit, s", "later fits, s"]).T.round(2), flush=True)
        steps = {dimensions: time_steps(dimensions) for dimensions in (30, 151, 351)}
    table = pd.DataFrame(steps, ["metbench, ms", "plain Pyro, ms"]).T.rename_axis("dimensions")
    print(table.assign(ratio=table["plain Pyro, ms"] / table["metbench, ms"]).round(2))
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
