"""How similar the target of an imputation is to its reference."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from metbench.datasets.preprocessing.genes import find_shared_genes
from metbench.datasets.schema.study import Study
from metbench.harness.splitting.masking import View
from metbench.methods import cohort_ranks


def build_target_tables(
    view: View,
    study: Study,
    embeddings: Mapping[str, pd.DataFrame],
    uncertainty: Mapping[str, pd.DataFrame],
    rule: str,
) -> dict[str, pd.DataFrame]:
    """Return the tables that the report of an imputation shows beside the reliability."""
    samples = view.samples[["cohort", "group"]].assign(
        sample=view.samples["id"], is_target=view.samples.index.isin(view.target_samples)
    )
    reference = [
        study.cohorts[name] for name in samples.loc[~samples["is_target"], "cohort"].unique()
    ]
    target = {
        "name": view.target.name,
        "samples": len(view.target_samples),
        "genes": len(view.genes),
        "reference_genes": len(find_shared_genes(cohort.expression for cohort in reference)),
        "reference_samples": int((~samples["is_target"]).sum()),
        "rule": rule,
    }
    numbers = {m: table.select_dtypes("number").dropna() for m, table in embeddings.items()}
    maps = [
        samples.join(_project_to_plane(table), how="inner").assign(method=method)
        for method, table in numbers.items()
        if not table.empty
    ]
    mean_sds = [
        (m, name, sd) for m, table in uncertainty.items() for name, sd in table.mean().items()
    ]
    return {
        "target": pd.DataFrame([target]),
        "likeness": samples.drop(columns="group").assign(likeness=_compute_similarity(view)),
        "map": pd.concat(maps) if maps else pd.DataFrame(columns=[*samples, "x", "y", "method"]),
        "uncertainty": pd.DataFrame(mean_sds, columns=["method", "metabolite", "sd"]),
    }


def _compute_similarity(view: View) -> np.ndarray:
    """Return each sample's highest Spearman correlation with an unrelated reference sample.

    Unrelated means of another cohort or, where the reference has only one, of another subject.
    """
    by_gene = view.create_problem(seed=0).rna.T
    ranks = cohort_ranks(by_gene, pd.Series(0, by_gene.index)).to_numpy(np.float32, copy=True).T
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-9)
    reference = ~view.samples.index.isin(view.target_samples)
    unit_column = "cohort" if view.samples.loc[reference, "cohort"].nunique() > 1 else "subject"
    unit = pd.factorize(view.samples[unit_column])[0]
    correlations = ranks @ ranks[reference].T
    return np.where(unit[:, None] == unit[reference], -1, correlations).max(axis=1)


def _project_to_plane(embedding: pd.DataFrame) -> pd.DataFrame:
    """Return the first two principal components."""
    left, singular_values, _ = np.linalg.svd(embedding - embedding.mean(), full_matrices=False)
    components = np.pad(left * singular_values, ((0, 0), (0, 1)))[:, :2]
    return pd.DataFrame(components, embedding.index, ["x", "y"])
