"""`lasso` beside scikit-learn's LassoCV and adelie's cv_grpnet, at the paper's shape, one thread.

    python benchmarks/lasso_speed.py [--adelie PYTHON] [--target cohort_d]
    python benchmarks/lasso_speed.py --growth
    python benchmarks/lasso_speed.py --early-stopping ccle ccle_raw rat tumours

adelie needs numpy<2, and so an environment of its own. Without one, its row is left out.

    python -m venv adelie && adelie/bin/pip install adelie "numpy<2"

Then give `--adelie adelie/bin/python`, or set ADELIE_PYTHON to that.

Ours is a whole `predict`. The peers fit a seeded sample of the metabolites, spread evenly over
their numbers of known samples, with the same folds and penalties, and their time is scaled to all.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from paper_shape import build_paper_problem
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from metbench.datasets.study import load_study
from metbench.harness.splitters import HeldOut, SampleMask
from metbench.harness.splitting.split import make_splits
from metbench.methods.lasso import Lasso, standardize_genes
from metbench.methods.lasso_path import lasso_cv
from metbench.methods.panels import group_by_known_samples

PEER_METABOLITE_COUNT = 8


@threadpool_limits.wrap(1)
def measure(adelie: str | None = None, target: str = "cohort_d") -> list[dict]:
    problem = build_paper_problem(target)
    start = process_time()
    ours = Lasso().predict(problem).mean
    ours_seconds = process_time() - start

    peers = {"scikit-learn's LassoCV": (run_scikit_learn, 50)}
    if adelie := adelie or os.environ.get("ADELIE_PYTHON"):
        peers["adelie's cv_grpnet"] = partial(run_adelie, adelie), 5
    genes, levels = standardize_genes(problem), problem.metabolites[problem.target_metabolites]
    by_size = levels.count().sort_values(kind="stable").index
    indices = (
        (np.arange(PEER_METABOLITE_COUNT) + np.random.default_rng(0).random())
        * len(by_size)
        / PEER_METABOLITE_COUNT
    )
    seconds = dict.fromkeys(peers, 0.0)
    for metabolite in by_size[indices.astype(int)]:
        known = levels[metabolite].dropna()
        x, y = genes.loc[known.index].to_numpy(), known.to_numpy()
        errors = lasso_cv(x, y[:, None]).errors[0]
        for name, (peer, _) in peers.items():
            elapsed, step, coef = peer(x, y)
            seconds[name] += elapsed * len(by_size) / PEER_METABOLITE_COUNT
            peer_prediction = y.mean() + (genes.loc[ours.index] - x.mean(axis=0)) @ coef
            # The peers stop at a tolerance, so they may prefer a penalty that is nearly as good.
            difference = (peer_prediction - ours[metabolite]).std() / y.std()
            if errors[step] > 1.01 * errors.min() or (
                step == errors.argmin() and difference > 0.05
            ):
                raise AssertionError(f"{name} disagrees on {metabolite}")
            print(
                f"{metabolite}, n = {len(y)}: {name} took {elapsed:.1f} s and chose penalty "
                f"{step} (ours {errors.argmin()}); predictions differ by {difference:.1g} sd"
            )
    return [
        {
            "what": f"lasso, {len(by_size)} metabolites",
            "peer": name,
            "ours_seconds": ours_seconds,
            "peer_seconds": seconds[name],
            "target": ratio,
        }
        for name, (_, ratio) in peers.items()
    ]


def run_scikit_learn(x: np.ndarray, y: np.ndarray) -> tuple[float, int, np.ndarray]:
    """Return the seconds, the index of the selected penalty, and the coefficients."""
    start = process_time()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LassoCV(cv=5, max_iter=1000).fit(x, y)
    return process_time() - start, list(model.alphas_).index(model.alpha_), model.coef_


def run_adelie(python: str, x: np.ndarray, y: np.ndarray) -> tuple[float, int, np.ndarray]:
    script = Path(__file__).with_name("adelie_peer.py")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        problem, result_file = Path(directory, "problem.npz"), Path(directory, "result.npz")
        np.savez(problem, x=x, y=y / y.std())
        subprocess.run([python, script, problem, result_file], env=one_thread, check=True)
        with np.load(result_file) as result:
            return float(result["seconds"]), int(result["step"]), result["coef"] * y.std()


@threadpool_limits.wrap(1)
def measure_growth(outputs: int = 10) -> list[dict]:
    """Seconds per metabolite as the samples and the genes grow, on data with 20 latent factors."""
    rng, rows = np.random.default_rng(0), []
    sizes = [(n, 20_000) for n in (70, 140, 280, 700)] + [(140, 2_000), (140, 200_000)]
    for samples, genes in sizes:
        factors, shape = rng.normal(size=(samples, 20)), (samples, genes + outputs)
        data = factors @ rng.normal(0, 0.2, (20, shape[1])) + rng.normal(size=shape)
        start = process_time()
        lasso_cv(data[:, :genes], data[:, genes:])
        seconds = (process_time() - start) / outputs
        rows.append({"samples": samples, "genes": genes, "seconds_per_metabolite": seconds})
    return rows


@threadpool_limits.wrap(1)
def compare_early_stopping(studies: list[str], metabolite_count: int = 50) -> list[dict]:
    """Count the penalties that early stopping changes, on random metabolites of every split."""
    rows, splitters = [], {"held_out": HeldOut(), "sample_mask": SampleMask()}
    for study in studies:
        row = Counter()
        for split in make_splits(load_study(study), splitters, by_subject=False, seed=1)[0]:
            genes = standardize_genes(problem := split.problem)
            levels = problem.metabolites[problem.target_metabolites]
            levels = levels.sample(min(metabolite_count, levels.shape[1]), axis=1, random_state=1)
            for samples, panel in group_by_known_samples(levels):
                x, y = genes.loc[samples].to_numpy(), levels.loc[samples, panel].to_numpy()
                alphas = []
                for column, stop_early in ("seconds", True), ("full_path_seconds", False):
                    start = process_time()
                    alphas.append(lasso_cv(x, y, stop_early=stop_early).alpha)
                    row[column] += process_time() - start
                row.update(models=len(panel), changed=np.sum(alphas[0] != alphas[1]))
        rows.append({"study": study, **row})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that has adelie")
    parser.add_argument("--target", default="cohort_d")
    parser.add_argument("--growth", action="store_true", help="time other sizes instead")
    parser.add_argument(
        "--early-stopping", nargs="+", metavar="STUDY", help="compare with the full path instead"
    )
    options = parser.parse_args()
    if options.early_stopping:
        table = compare_early_stopping(options.early_stopping)
    else:
        table = measure_growth() if options.growth else measure(options.adelie, options.target)
    print(pd.DataFrame(table).to_string(index=False))
