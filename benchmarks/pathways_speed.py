"""Time 1,000 permutations of `pathways` in CPU seconds, beside the same model on scikit-learn.

python benchmarks/pathways_speed.py                       # the paper's simulation
python benchmarks/pathways_speed.py data/studies/tumours/PDAC wikipathways_human.tsv.gz
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import enet_path
from threadpoolctl import threadpool_limits

from metbench.harness.downstream.inputs import Inputs, read_inputs
from metbench.harness.downstream.pathways import Pathways, elastic_net


def regress_with_scikit_learn(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, l1_ratio: float
) -> np.ndarray:
    """Do as `regress_metabolites` does, with scikit-learn's path for each metabolite and fold."""

    def compute_residuals(train: np.ndarray, test: np.ndarray, column: np.ndarray) -> np.ndarray:
        a, b = x - x[train].mean(axis=0), column - column[train].mean()
        alphas = (
            np.abs(a[train].T @ b[train]).max() / train.sum() / l1_ratio * elastic_net.PENALTIES
        )
        path = enet_path(a[train], b[train], l1_ratio=l1_ratio, alphas=alphas + 1e-12)[1]
        errors = b[:, None] - a @ path
        penalty = np.outer(elastic_net.SLOPES, np.count_nonzero(path, axis=0))
        return errors[test][:, ((errors[train] ** 2).mean(axis=0) + penalty).argmin(axis=1)]

    masks = [folds == fold for fold in np.unique(folds)]
    error = sum(
        (compute_residuals(~test, test, column) ** 2).sum(axis=0)
        for test in masks
        for column in y.T
    )
    rows = np.ones(len(x), dtype=bool)
    return np.transpose(
        [compute_residuals(rows, rows, column)[:, np.argmin(error)] for column in y.T]
    )


def time_analysis(analysis: Pathways, inputs: Inputs) -> tuple[pd.Series, float]:
    start = time.process_time()
    table = analysis.run(inputs)["pathways"]
    return table.set_index("pathway")["score"], time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "cohort", nargs="?", type=Path, help="a cohort's directory, with two groups"
    )
    parser.add_argument("pathways", nargs="?", type=Path, help="a table of pathway members")
    parser.add_argument("--peer-permutations", type=int, default=2)
    parser.add_argument("--forms", nargs="+", default=["default", "stepwise", "mixed"])
    options = parser.parse_args()

    inputs, analysis = Pathways().create_example()
    time_analysis(replace(analysis, permutations=0), inputs)  # Compiles.
    if options.cohort:
        files = (next(options.cohort.glob(f"{stem}.*")) for stem in ("metabolites", "rna"))
        inputs, analysis = read_inputs(*files), Pathways(options.pathways)

    short_run = replace(analysis, permutations=options.peer_permutations, comparators=False)
    ours, our_seconds = time_analysis(short_run, inputs)
    with mock.patch.object(elastic_net, "regress_metabolites", regress_with_scikit_learn):
        theirs, their_seconds = time_analysis(short_run, inputs)
    differences = (ours - theirs).abs()
    print(
        f"{len(ours)} pathways and {short_run.permutations} permutations: {our_seconds:.2f} s, "
        f"scikit-learn {their_seconds:.1f} s ({their_seconds / our_seconds:.0f}×). "
        f"{(differences < 0.01).mean():.1%} of the scores are within 0.01 of each other."
    )
    for form in options.forms:
        chosen = replace(analysis, stepwise=form == "stepwise", mixed=form == "mixed")
        seconds = time_analysis(chosen, inputs)[1]
        print(f"{form}: {chosen.permutations:,} permutations, comparators too: {seconds:.0f} s CPU")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
