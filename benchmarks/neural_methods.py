"""`mlp` and `factor_model` beside `ridge`: mean ρ under `sample_mask`, and CPU time on one thread.

    python benchmarks/neural_methods.py ccle rat tumours rc20

The last row is the time of one `held_out` fit at the paper's shape.
"""

from argparse import ArgumentParser
from importlib import import_module
from time import process_time

import pandas as pd
from paper_shape import build_paper_problem
from threadpoolctl import threadpool_limits

from metbench.datasets.study import load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import SampleMask
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import Split, make_splits
from metbench.methods import Method, Prediction, Problem
from metbench.methods.factor_model import FactorModel
from metbench.methods.mlp import MLP
from metbench.methods.ridge import Ridge

METHODS = {"ridge": Ridge(), "mlp": MLP(), "factor_model": FactorModel()}


def time_fit(method: Method, problem: Problem) -> tuple[Prediction, float]:
    for name in getattr(method, "preload", ()):
        import_module(name)
    with threadpool_limits(1):
        start = process_time()
        return method.predict(problem), process_time() - start


def score_split(split: Split) -> dict[tuple[str, str], float]:
    row = {}
    for name, method in METHODS.items():
        prediction, row["seconds", name] = time_fit(method, split.problem)
        row["mean_rho", name] = score_metabolites(prediction.mean, split.truth)["rho"].mean()
    return row


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", help="names or directories")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    rows, splitters = {}, {"sample_mask": SampleMask()}
    for study in arguments.studies:
        resolved, _ = resolve_subjects(load_study(study), splitters=splitters)
        splits, _ = make_splits(resolved, splitters, seed=1, repeats=arguments.repeats)
        rows[study] = pd.DataFrame(map(score_split, splits)).mean().to_dict()
    problem = build_paper_problem()
    rows["paper's shape"] = {("seconds", n): time_fit(m, problem)[1] for n, m in METHODS.items()}
    print(pd.DataFrame(rows).sort_index().T.round(3).to_string())
