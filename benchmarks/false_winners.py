"""How often `sample_p` < 0.05 between two copies of a method, and between different methods.

    python benchmarks/false_winners.py

Each stochastic method is fitted twice, with different seeds, on each of 20 repeats of a split of
ccle's lung cohort. A trial draws some of the repeats, and assigns each repeat's two fits to the two
copies at random. Power is measured between different methods, and between the copies after adding
0.03 to one's ρ. "before" is the test of metbench 0.1.0 on the same trials. It takes five minutes.
"""

from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from metbench.datasets.study import load_study
from metbench.harness.evaluation.bootstrap import Estimate
from metbench.harness.evaluation.metrics import align_prediction
from metbench.harness.evaluation.resampling import resample_rho
from metbench.harness.splitters import SPLITTERS
from metbench.harness.splitting.split import Split, make_splits
from metbench.harness.statistics import select_scorable
from metbench.methods.controls import Random
from metbench.methods.knn import KNN
from metbench.methods.mirth import Mirth
from metbench.methods.pls import PLS
from metbench.methods.ridge import Ridge
from metbench.methods.unitedmet import UnitedMet

POOL_SIZE = 20
ADVANTAGE = 0.03
METHODS = {
    "unitedmet": UnitedMet(device="cpu"),
    "mirth": Mirth(),
    "random": Random(),
    "ridge": Ridge(),
    "knn": KNN(),
    "pls": PLS(),
}
PAIRS = {
    "held_out": [
        *[(name, name) for name in ("unitedmet", "mirth", "random")],
        *[("ridge", "unitedmet"), ("unitedmet", "mirth"), ("mirth", "random")],
    ],
    "feature_mask": [("mirth", "mirth"), ("knn", "pls")],
    "sample_mask": [("mirth", "mirth"), ("mirth", "random"), ("knn", "pls"), ("ridge", "pls")],
}

type Pool = tuple[np.ndarray, np.ndarray]
"""Copies × repeats × metabolites of ρ, and copies × repeats × resamples of mean ρ."""


def is_stochastic(name: str) -> bool:
    return not getattr(METHODS[name], "deterministic", False)


def fit_pool(name: str, splits: list[Split]) -> Pool:
    rho, means = [], []
    for copy in range(1 + is_stochastic(name)):
        for split in splits:
            problem, truth = split.problem, select_scorable(split.truth)
            mean = METHODS[name].predict(replace(problem, seed=problem.seed ^ copy)).mean
            resampled = resample_rho(align_prediction(mean, truth), truth, split.samples["subject"])
            rho.append(pd.Series(resampled[0], truth.columns))
            means.append(resampled.mean(axis=1, dtype=float))
    arrays = pd.DataFrame(rho).to_numpy(float), np.array(means)
    rho_pool, means_pool = (x.reshape(-1, len(splits), x.shape[1]) for x in arrays)
    return rho_pool, means_pool


def compute_previous_p(value: float, means: np.ndarray, subject_count: int) -> float:
    """The test of metbench 0.1.0."""
    count, subjects, seeds = len(means), means[:, 1:].mean(axis=0).var(ddof=1), 0.0
    if count > 1:
        noise = (means[:, 1:] - means[:, :1]).var(axis=0, ddof=1).mean()
        inefficiency = np.pi / 2 * count / (count + (np.pi / 2 - 1) * (2 - count % 2))
        seeds = (max(means[:, 0].var(ddof=1), noise) * inefficiency - noise) / count
    spread = subjects**2 / (subject_count - 1) + seeds**2 / max(count - 1, 1)
    variance = subjects + seeds
    return 2 * stats.t.sf(abs(value) / np.sqrt(variance), variance**2 / spread)


def run_trials(
    a: Pool, b: Pool, stochastic: bool, subject_count: int, repeats: int, trials: int
) -> pd.Series:
    """Return the percentage of trials with p < 0.05, by advantage and test."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trials):
        drawn, copies = rng.choice(POOL_SIZE, repeats, replace=False), rng.integers(2, size=repeats)
        rho_a, means_a = (x[copies % len(x), drawn] for x in a)
        rho_b, means_b = (x[(1 - copies) % len(x), drawn] for x in b)
        scored = ~np.isnan(rho_a).all(axis=0)
        value = np.mean(np.nanmedian(rho_a[:, scored], 0) - np.nanmedian(rho_b[:, scored], 0))
        row = {}
        for shift in (0, ADVANTAGE) if a is b else (0,):
            arguments = value + shift, means_a - means_b + shift, subject_count
            estimate = Estimate.from_repeats(*arguments, stochastic)
            row[shift, "before"] = compute_previous_p(*arguments) < 0.05
            row[shift, "now"] = estimate.is_testable and estimate.test()[2] < 0.05
        rows.append(row)
    return 100 * pd.DataFrame(rows).mean()


@threadpool_limits.wrap(1)
def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--study", default="ccle")
    parser.add_argument("--target", default="lung")
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    study, results = load_study(options.study), {}
    for splitter, pairs in PAIRS.items():
        splitters = {splitter: SPLITTERS[splitter]}
        splits, _ = make_splits(
            study, splitters, targets=[options.target], seed=1, repeats=POOL_SIZE
        )
        pools = {name: fit_pool(name, splits) for name in {name for pair in pairs for name in pair}}
        subject_count = splits[0].samples["subject"].nunique()
        for a, b in pairs:
            arguments = pools[a], pools[b], is_stochastic(a) or is_stochastic(b), subject_count
            for repeats in (1, 2, 3, 5):
                for (shift, test), rate in run_trials(*arguments, repeats, options.trials).items():
                    kind = "false winners" if a == b and not shift else "power"
                    pair = f"{a}{f' + {shift}' if shift else ''}, {b}"
                    results.setdefault((kind, splitter, pair), {})[repeats, test] = rate
    table = pd.DataFrame.from_dict(results, "index").rename_axis(columns=["repeats", "test"])
    print(table.sort_index().round(1).to_string())


if __name__ == "__main__":
    main()
