"""Ridge's `held_out` ρ on `ccle_raw` under each `metabolite_normalization`.

    python benchmarks/normalization_accuracy.py

The normalization applies to the truth too, so each row is scored against its own truth. The last
column shows what a truth can mean: its mean ρ with the levels that the CCLE authors published.
"""

import pandas as pd

from metbench.datasets.schema.units import METABOLITE_NORMALIZATIONS
from metbench.datasets.study import load_study
from metbench.harness.splitters import HeldOut
from metbench.harness.splitting.split import make_splits
from metbench.methods.ridge import Ridge


def compute_mean_rho(one: pd.DataFrame, other: pd.DataFrame) -> float:
    return one.corrwith(other, method="spearman").loc[one.columns].fillna(0).mean()


if __name__ == "__main__":
    published, rows = load_study("ccle").cohorts, {}
    for normalization in METABOLITE_NORMALIZATIONS:
        study = load_study("ccle_raw", metabolite_normalization=normalization)
        splits, _ = make_splits(study, {"held_out": HeldOut()})
        rho = {s.target: compute_mean_rho(s.truth, Ridge().predict(s.problem).mean) for s in splits}
        agreement = [compute_mean_rho(s.truth, published[s.target].metabolites) for s in splits]
        rows[normalization] = rho | {
            "mean": pd.Series(rho).mean(),
            "truth against ccle": pd.Series(agreement).mean(),
        }
    print(pd.DataFrame(rows).T.round(3))
