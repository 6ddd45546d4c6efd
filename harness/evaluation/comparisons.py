"""Comparing methods: the Wilcoxon test over metabolites, and the bootstrap over subjects."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from metbench.harness.evaluation.bootstrap import Estimate
from metbench.harness.statistics import compute_q_values

ALPHA = 0.05
COLUMN = ["study", "splitter"]
"""The labels of one leaderboard, which is a column of the main table."""
_PAIR_COLUMNS = ["method_a", "method_b", "metabolites", "wilcoxon_p", "estimate"]


def compare_methods(
    fits: pd.DataFrame, scores: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Estimate each method's mean ρ, and test each pair on the splits that both solved.

    Parameters
    ----------
    fits, scores
        The tables of `score_fits`.

    Returns
    -------
    The `estimate` of each study, splitter and method over its targets; the table `comparisons`;
    and the table `overall`. The last two have the `estimate` of each difference too.
    """
    methods, by_target, overall = [], [], []
    for column, column_fits in fits.groupby(COLUMN, sort=False):
        column_scores = scores.loc[column_fits.index[0] : column_fits.index[-1]]
        codes, names = pd.factorize(column_scores["metabolite"], sort=True)
        rho = np.full((len(column_fits), len(names)), np.nan)
        rho[column_fits.index.get_indexer(column_scores.index), codes] = column_scores["rho"]
        estimates, pairs = _estimate_column(column_fits, rho)
        methods += [(*column, name, Estimate.average(parts)) for name, parts in estimates.items()]
        by_pair = defaultdict(list)
        for target, a, b, differences, estimate in pairs:
            by_target.append((*column, target, a, b, *_test_metabolites([differences]), estimate))
            by_pair[a, b].append((differences, estimate))
        for pair, parts in by_pair.items():
            vectors, estimated = zip(*parts, strict=True)
            overall.append(
                (*column, *pair, *_test_metabolites(vectors), Estimate.average(estimated))
            )
    swept = set(fits.loc[fits["swept"], [*COLUMN, "method"]].itertuples(index=False, name=None))
    return (
        pd.DataFrame(methods, columns=[*COLUMN, "method", "estimate"]),
        _tabulate_pairs(by_target, [*COLUMN, "target"], swept),
        _tabulate_pairs(overall, COLUMN, swept),
    )


def evaluate_differences(pairs: pd.DataFrame, family: list[str]) -> pd.DataFrame:
    """Test the `estimate` of each pair of methods.

    Parameters
    ----------
    pairs
        One row per pair.
    family
        The columns whose labels define a family of tests.

    Returns
    -------
    `pairs` with `difference`, `low`, `high`, `sample_p` and Holm's `sample_q`. The last four are
    NaN where seed noise is unmeasured.
    """
    rows = [(e.value, *(e.test() if e.is_testable else [np.nan] * 3)) for e in pairs["estimate"]]
    columns = ["difference", "low", "high", "sample_p"]
    pairs = pairs.join(pd.DataFrame(rows, pairs.index, columns, float))
    return pairs.assign(sample_q=pairs.groupby(family)["sample_p"].transform(adjust_holm))


def adjust_holm(p: ArrayLike) -> np.ndarray:
    """Adjust `p` by Holm's method, under which a further test never lowers another's result.

    A NaN stays NaN, and does not count as a test.
    """
    adjusted = np.array(p, dtype=float)
    order = adjusted.argsort()[: (~np.isnan(adjusted)).sum()]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def compute_wilcoxon_p(differences: np.ndarray) -> float:
    """Return the two-sided p of `scipy.stats.wilcoxon`, which takes a second to import.

    It is 1 if all `differences` are 0.
    """
    nonzero = differences[differences != 0]
    if not (count := len(nonzero)):
        return 1.0
    _, codes, ties = np.unique(np.abs(nonzero), return_inverse=True, return_counts=True)
    doubled_ranks = (2 * ties.cumsum() - ties + 1)[codes]
    statistic = min(doubled_ranks[nonzero > 0].sum(), doubled_ranks[nonzero < 0].sum())
    if len(differences) > (50 if len(ties) == len(differences) else 13):  # SciPy's limits
        z = (statistic - doubled_ranks.sum() / 2) / np.sqrt((doubled_ranks**2).sum() / 4)
        return float(2 * special.ndtr(z))
    subset_counts = np.zeros(statistic + 1)  # of the ranks, by their sum
    subset_counts[0] = 1
    for rank in doubled_ranks:
        subset_counts[rank:] += subset_counts[:-rank].copy()
    return min(1.0, float(2 * subset_counts.sum() / 2**count))


def _estimate_column(
    fits: pd.DataFrame, rho: np.ndarray
) -> tuple[dict[str, list[Estimate]], list[tuple[str, str, str, np.ndarray, Estimate]]]:
    """Estimate each method and pair on each target, from `rho`: fits × metabolites."""
    means, subject_counts = np.stack(fits["means"].tolist()), fits["subject_count"].to_numpy()
    is_stochastic = np.array([not fit.deterministic for fit in fits["fit"]])
    # Another seed counts as another repeat.
    positions: dict[str, dict[str, dict[tuple, int]]] = defaultdict(lambda: defaultdict(dict))
    keys = fits[["target", "method", "seed", "repeat"]].to_numpy()
    for position, (target, method, *repeat) in enumerate(keys):
        positions[target][method][tuple(repeat)] = position
    median = cache(lambda *rows: _compute_median(rho[list(rows)]))

    def estimate(a: list[int], b: Sequence[int] = ()) -> tuple[np.ndarray, Estimate]:
        values = median(*a) - median(*b) if b else median(*a)
        repeats = means[a] - means[b] if b else means[a]
        value = float(values[~np.isnan(values)].mean())
        return values, Estimate.from_repeats(
            value, repeats, subject_counts[a].max(), bool(is_stochastic[[*a, *b]].any())
        )

    estimates, pairs = defaultdict(list), []
    for target, methods in positions.items():
        for method, rows in methods.items():
            estimates[method].append(estimate(list(rows.values()))[1])
        for (a, rows_a), (b, rows_b) in combinations(methods.items(), 2):
            if shared := [repeat for repeat in rows_a if repeat in rows_b]:
                paired = [rows_a[r] for r in shared], [rows_b[r] for r in shared]
                pairs.append((target, a, b, *estimate(*paired)))
    return estimates, pairs


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Like `np.nanmedian` over rows, which is slower and warns about columns of NaN."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    middle = np.stack([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(ordered, middle, axis=0).mean(axis=0)


def _test_metabolites(targets: Sequence[np.ndarray]) -> tuple[int, float]:
    """Return the metabolite count and Wilcoxon p of the differences, averaged over targets."""
    counts = (~np.isnan(targets)).sum(axis=0)
    differences = np.nansum(targets, axis=0)[counts > 0] / counts[counts > 0]
    return len(differences), compute_wilcoxon_p(differences)


def _tabulate_pairs(rows: list[tuple], family: list[str], swept: set[tuple]) -> pd.DataFrame:
    """Test each pair, and correct over the pairs that have the same labels `family`."""
    table = evaluate_differences(pd.DataFrame(rows, columns=[*family, *_PAIR_COLUMNS]), family)
    table["wilcoxon_q"] = table.groupby(family)["wilcoxon_p"].transform(compute_q_values)
    leaders = table["method_a"].where(table["difference"] > 0, table["method_b"])
    is_swept = [
        key in swept for key in zip(table["study"], table["splitter"], leaders, strict=True)
    ]
    return table.assign(
        winner=leaders.where((table["sample_q"] < ALPHA) & ~np.array(is_swept, bool), "")
    )
