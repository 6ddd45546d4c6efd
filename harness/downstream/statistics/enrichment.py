"""Tests of pathways: over-representation, and quantitative enrichment."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from metbench.harness.downstream.statistics.group_tests import compute_permutation_p, permute_labels
from metbench.harness.statistics import compute_q_values
from metbench.methods.ranks import standardize


def run_hypergeometric_test(
    selected: Iterable[str],
    universe: Iterable[str],
    pathways: Mapping[str, Collection[str]],
    min_members: int = 2,
) -> pd.DataFrame:
    """Test each pathway for over-representation of the selected features.

    Parameters
    ----------
    selected
        The selected features.
    universe
        The features that could have been selected. Members outside it do not count.
    pathways
        The members of each pathway.
    min_members
        Smaller pathways are not tested.

    Returns
    -------
    `pathway, members, hits, expected, p, q, features` (the hits' names), by ascending p.
    """
    universe = set(universe)
    selected = universe.intersection(selected)
    rows = []
    for pathway, names in pathways.items():
        if len(members := universe.intersection(names)) >= min_members:
            hits, expected = (
                sorted(members & selected),
                len(members) * len(selected) / len(universe),
            )
            rows.append((pathway, len(members), len(hits), expected, "; ".join(hits)))
    table = pd.DataFrame(rows, columns=["pathway", "members", "hits", "expected", "features"])
    table = table.astype({"members": int, "hits": int, "expected": float})
    p = stats.hypergeom.sf(table["hits"] - 1, len(universe), table["members"], len(selected))
    features = table.pop("features")
    table = table.assign(p=p, q=compute_q_values(p), features=features)
    return table.sort_values(["p", "pathway"], ignore_index=True)


def run_global_test(
    values: pd.DataFrame,
    labels: pd.Series,
    pathways: Mapping[str, Sequence[str]],
    permutation_count: int,
    seed: int,
) -> pd.DataFrame:
    """Run Goeman's global test, whose statistic is the members' mean r² with the label.

    Parameters
    ----------
    values
        Samples × features without NaN, one sample per subject.
    labels
        Each sample's Boolean label.
    pathways
        The members of each pathway. Those with one member are not tested.
    permutation_count, seed
        Of the label permutations that give p.

    Returns
    -------
    `pathway, members, ratio, p, q`. `ratio` is the statistic over its null mean, 1 / (n − 1).
    """
    permuted = permute_labels(labels, labels.index.to_series(), permutation_count, seed)
    outcomes = standardize(np.column_stack([labels, *permuted]).astype(float))
    r2 = (outcomes.T @ standardize(values.to_numpy()) / len(labels)) ** 2
    rows = []
    for pathway, members in pathways.items():
        if len(members) > 1:
            mean = r2[:, values.columns.get_indexer(members)].mean(axis=1)
            p = compute_permutation_p(mean[0], mean[1:])
            rows.append((pathway, len(members), mean[0] * (len(labels) - 1), p))
    table = pd.DataFrame(rows, columns=["pathway", "members", "ratio", "p"])
    table["q"] = compute_q_values(table["p"])
    return table.sort_values(["p", "ratio"], ascending=[True, False], ignore_index=True)
