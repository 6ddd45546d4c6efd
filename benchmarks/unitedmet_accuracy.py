"""Median ρ of UnitedMet's default schedule beside the published one at 700 and 4,000 steps.

    python benchmarks/unitedmet_accuracy.py ccle
    python benchmarks/unitedmet_accuracy.py --ignore-subjects rat

Each figure is a mean over targets and seeds. The seeds change the fit and leave the split alone.
"""

from argparse import ArgumentParser
from dataclasses import replace
from itertools import product

import pandas as pd
from threadpoolctl import threadpool_limits

from metbench.datasets.study import load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import SPLITTERS
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import Split, make_splits
from metbench.methods.unitedmet import UnitedMet

SCHEDULES = {
    "fast": UnitedMet(),
    "published, 700": UnitedMet(schedule="published", steps=700),
    "published, 4000": UnitedMet(schedule="published"),
}


def compute_median_rho(method: UnitedMet, split: Split, seed: int) -> float:
    prediction = method.predict(replace(split.problem, seed=seed))
    return score_metabolites(prediction.mean, split.truth)["rho"].median()


@threadpool_limits.wrap(1)
def score_seeds(splits: list[Split], seeds: int) -> pd.DataFrame:
    """Seeds × schedules, with their mean as the last row."""
    rows = [
        {"seed": seed} | {name: compute_median_rho(m, split, seed) for name, m in SCHEDULES.items()}
        for seed, split in product(range(seeds), splits)
    ]
    table = pd.DataFrame(rows).groupby("seed").mean()
    table.loc["mean"] = table.mean()
    return table


if __name__ == "__main__":
    parser = ArgumentParser(description="Compare UnitedMet's schedules by median ρ.")
    parser.add_argument("studies", nargs="+", help="names or directories")
    parser.add_argument("--splitter", choices=SPLITTERS, default="held_out")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ignore-subjects", action="store_true", help="as by_subject=false")
    arguments = parser.parse_args()
    for study in arguments.studies:
        splits, skipped = make_splits(
            resolve_subjects(load_study(study), not arguments.ignore_subjects)[0],
            {arguments.splitter: SPLITTERS[arguments.splitter]},
            by_subject=not arguments.ignore_subjects,
        )
        print(study, *skipped, sep="\n")
        if splits:
            print(score_seeds(splits, arguments.seeds).round(3), flush=True)
