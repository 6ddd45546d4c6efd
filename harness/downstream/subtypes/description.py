"""What distinguishes the subtypes: known groups, survival, mutations, markers and modules."""

import contextlib
import io
import warnings
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from metbench.datasets.schema.errors import import_extra
from metbench.harness.downstream.base import Tables, stack_tables
from metbench.harness.downstream.inputs.pathway_members import match_members
from metbench.harness.downstream.statistics import time_to_event
from metbench.harness.downstream.statistics.enrichment import run_hypergeometric_test
from metbench.harness.downstream.statistics.group_tests import compare_two_groups
from metbench.harness.statistics import compute_correlation_p, compute_q_values
from metbench.methods.ranks import standardize

MAX_GENE_COUNT = 15  # The most often mutated genes are tested.
MAX_LOG_VALUE = 50  # 2 ** 50 exceeds any count or ion intensity.


def compare_partitions(
    subtypes: pd.Series,
    layer_labels: pd.DataFrame,
    groups: Mapping[str, pd.Series],
    survival: pd.DataFrame | None,
) -> Tables:
    """Compare the subtypes with each layer's own clusters and with known groups.

    Parameters
    ----------
    subtypes, layer_labels, groups
        The subtypes as a categorical, samples × layers of clusters, and groupings by column name.
    survival
        The patients' `time` and `event`, if known.

    Returns
    -------
    `partitions`, with adjusted Rand indices and log-rank tests; and `groups`, with χ² tests.
    """
    known = {f"column {name}": labels for name, labels in groups.items()}
    partitions = {"subtypes": subtypes, **layer_labels.add_suffix(" alone"), **known}
    rows, counts = [], {}
    for name, labels in partitions.items():
        row = {"partition": name, "samples": len(labels), "clusters": labels.nunique()}
        for key, other in ({"subtypes": subtypes} | known).items():
            pair = (x.factorize()[0] for x in labels.align(other, join="inner"))
            row[f"ari with {key}"] = adjusted_rand_score(*pair)
        if survival is not None:
            row["log_rank_p"] = time_to_event.run_log_rank_test(survival, labels)
        rows.append(row)
    for name, labels in groups.items():
        table = pd.crosstab(labels.rename("group"), subtypes.loc[labels.index])
        p = stats.chi2_contingency(table).pvalue
        table = table.reindex(columns=list(subtypes.cat.categories), fill_value=0).assign(p=p)
        counts[name] = table.rename_axis(columns=None).reset_index().astype({"group": str})
    tables = {"partitions": pd.DataFrame(rows)}
    return tables | {"groups": stack_tables(counts, "column")} if counts else tables


def compare_survival(
    subtypes: pd.Series, survival: pd.DataFrame, covariates: pd.DataFrame
) -> Tables:
    """Estimate each subtype's survival curve, and its hazard against the first subtype.

    Parameters
    ----------
    subtypes, survival, covariates
        The subtypes as a categorical, the patients' `time` and `event`, and numeric covariates.

    Returns
    -------
    `survival_curves`, and `hazards` from Cox models without and with the covariates.
    """
    present = subtypes.loc[survival.index].cat.remove_unused_categories()
    indicators = pd.get_dummies(present, drop_first=True, dtype=float)
    models = {"subtypes alone": indicators.add_suffix(f" against {present.cat.categories[0]}")}
    if covariates.shape[1]:
        models["with covariates"] = models["subtypes alone"].join(covariates)
    fits = {
        k: time_to_event.fit_cox(survival, x).reset_index(names="term") for k, x in models.items()
    }
    curves = time_to_event.estimate_survival_curves(survival, subtypes)
    return {
        "survival_curves": curves,
        "hazards": stack_tables(fits, "model").drop(columns="effect"),
    }


def compare_mutations(subtypes: pd.Series, mutated: pd.DataFrame) -> pd.DataFrame:
    """Test each subtype against the rest for the most often mutated genes, by Fisher's exact test.

    Parameters
    ----------
    subtypes, mutated
        The subtypes as a categorical, and a table from `read_mutations`.

    Returns
    -------
    One row per gene and subtype.
    """
    rows, calls = [], mutated.iloc[:, :MAX_GENE_COUNT].dropna().astype(bool)
    for gene, subtype in product(calls, subtypes.cat.categories):
        is_member = subtypes.loc[calls.index] == subtype
        members, rest = calls.loc[is_member, gene], calls.loc[~is_member, gene]
        p = stats.fisher_exact([[part.sum(), (~part).sum()] for part in (members, rest)]).pvalue
        rows.append((gene, subtype, members.sum(), len(members), members.mean(), rest.mean(), p))
    columns = ["gene", "subtype", "mutants", "sequenced", "share", "share_in_rest", "p"]
    return pd.DataFrame(rows, columns=columns).assign(q=lambda table: compute_q_values(table["p"]))


def find_markers(
    subtypes: pd.Series, layers: Tables, subjects: pd.Series, fold_change: float, fdr: float
) -> pd.DataFrame:
    """Find the features that are higher in one subtype than in the rest, by the moderated t-test.

    Parameters
    ----------
    subtypes, layers, subjects
        The subtypes as a categorical, the logged tables, and each sample's subject.
    fold_change, fdr
        The thresholds for a marker.

    Returns
    -------
    `subtype, layer, feature, fold_change, p, q`.
    """
    markers = {}
    for subtype, (layer, table) in product(subtypes.cat.categories, layers.items()):
        is_member, values = subtypes == subtype, table.to_numpy()
        tests = compare_two_groups(table, is_member, subjects, "moderated_t")
        mean, rest = table[is_member].mean(), table[~is_member].mean()
        # Ranks and other fractions are not logarithms, nor are abundances with negative values.
        is_linear = values.max() > MAX_LOG_VALUE or np.mean((values >= 0) & (values <= 1)) > 0.95
        ratio = (mean / rest).where(rest > 0) if is_linear else 2 ** (mean - rest)
        is_marker = (tests.pop("effect") > 0) & (ratio > fold_change) & (tests["q"] < fdr)
        tests.insert(0, "fold_change", ratio)
        tests = tests[is_marker].sort_values("p", kind="stable")
        markers[subtype, layer] = tests.reset_index(names="feature")
    return stack_tables(markers, "subtype", "layer")


def find_enriched_pathways(
    features: pd.DataFrame, key: str, layers: Tables, pathways: pd.DataFrame
) -> pd.DataFrame:
    """Test sets of features for pathways, layer by layer.

    Parameters
    ----------
    features, key
        A table with `layer` and `feature`, and its column that defines the sets.
    layers
        The tables whose columns could have been in a set.
    pathways
        A table from `read_pathways`.

    Returns
    -------
    The hypergeometric tests of the pathways with a hit.
    """
    match_members(pathways, [name for table in layers.values() for name in table], required=True)
    members = {k: match_members(pathways, table, required=False) for k, table in layers.items()}
    tests = {
        (name, layer): run_hypergeometric_test(rows["feature"], layers[layer], members[layer])
        for (name, layer), rows in features.groupby([key, "layer"], sort=False)
        if members[layer]
    }
    table = stack_tables(tests or {("", ""): run_hypergeometric_test([], [], {})}, key, "layer")
    return table[table["hits"] > 0].reset_index(drop=True)


def compute_topological_overlap(values: np.ndarray, power: float) -> np.ndarray:
    """Compute (Σᵤ aᵢᵤ aᵤⱼ + aᵢⱼ) / (min(kᵢ, kⱼ) + 1 − aᵢⱼ), where a = ((1 + r) / 2)^power.

    Parameters
    ----------
    values, power
        Samples × features, and the exponent of the signed adjacency.

    Returns
    -------
    Features × features.
    """
    adjacency = ((1 + np.corrcoef(values, rowvar=False)) / 2) ** power
    np.fill_diagonal(adjacency, 0)
    degree, overlap = adjacency.sum(axis=0), adjacency @ adjacency.T
    overlap += adjacency
    overlap /= np.minimum.outer(degree + 1, degree + 1) - adjacency
    np.fill_diagonal(overlap, 1)
    return overlap


def describe_modules(
    levels: pd.DataFrame,
    subtypes: pd.Series,
    survival: pd.DataFrame | None,
    power: float,
    min_size: int,
) -> Tables:
    """Find signed co-expression modules as WGCNA does (Langfelder and Horvath 2008).

    Parameters
    ----------
    levels
        Samples × (layer, feature).
    subtypes, survival
        The subtype of one sample per subject, and the patients' `time` and `event` if known.
    power, min_size
        The exponent of the adjacency, and the minimum number of features in a module.

    Returns
    -------
    `modules`; and if there is any, `eigengenes`, `module_subtypes` and `module_hazards`.
    """
    numbers = pd.Series(_cut_modules(levels.to_numpy(), power, min_size), levels.columns)
    members = numbers[numbers > 0].sort_values(kind="stable").map("M{}".format).rename("module")
    tables, eigengenes = {"modules": members.reset_index()}, pd.DataFrame(index=levels.index)
    if members.empty:
        return tables
    for module in members.unique():
        # The first principal component, with unit variance, rising with the features' mean.
        x = standardize(levels[members.index[members == module]].to_numpy())
        component = np.linalg.svd(x, full_matrices=False)[0][:, 0]
        eigengenes[module] = component / np.copysign(
            component.std(ddof=1), component @ x.sum(axis=1)
        )
    tables["eigengenes"] = eigengenes.reset_index(names="sample")
    indicators = pd.get_dummies(subtypes.cat.remove_unused_categories(), dtype=float)
    rows = [(m, s, eigengenes[m].corr(indicators[s])) for m, s in product(eigengenes, indicators)]
    table = pd.DataFrame(rows, columns=["module", "subtype", "r"])
    p = compute_correlation_p(table["r"].to_numpy(float), np.array(len(subtypes) - 2))
    tables["module_subtypes"] = table.assign(p=p, q=compute_q_values(p))
    if survival is not None:
        fits = pd.concat([time_to_event.fit_cox(survival, eigengenes[[m]]) for m in eigengenes])
        fits = fits.reset_index(names="module").drop(columns="effect")
        tables["module_hazards"] = fits.assign(q=compute_q_values(fits["p"]))
    return tables


def _cut_modules(values: np.ndarray, power: float, min_size: int) -> Any:
    """Return each feature's module, from 1 for the largest; 0 for a feature in none."""
    if values.shape[1] <= min_size:
        return 0
    library: Any = import_extra("dynamicTreeCut.dynamicTreeCut", "analyses")
    # dynamicTreeCut 0.1 indexes with ordinal ranks, which SciPy 1.18 returns as floats.
    library.rankdata = lambda x, method: stats.rankdata(x, method).astype(int)
    distance = (1 - compute_topological_overlap(values, power)).clip(0)
    tree = linkage(squareform(distance, checks=False), "average")
    with (
        contextlib.redirect_stdout(io.StringIO()),  # It prints regardless of `verbose`.
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
    ):
        # The PAM stage, which assigns the remaining features, calls a function that NumPy removed.
        result = library.cutreeHybrid(
            tree, distance, minClusterSize=min_size, deepSplit=2, pamStage=False
        )
    return result["labels"] if isinstance(result, dict) else 0
