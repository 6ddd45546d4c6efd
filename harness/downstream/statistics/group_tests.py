"""Tests of every feature between groups of samples.

A subject's samples in one group are averaged. Subjects in both of two groups are tested as pairs,
and the rest as independent if both groups have some; Stouffer's method combines the two tests.
A feature that cannot be tested, such as a constant one, has p = q = 1 and does not count towards
the other features' q.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from metbench.datasets.schema.errors import InputError
from metbench.harness.statistics import compute_q_values

MIN_PAIR_COUNT = 6  # With fewer, the signed-rank test cannot reach p < 0.05.

type SignedResult = tuple[np.ndarray, np.ndarray]
"""For each feature, a statistic that is positive if the second group is higher, and its p."""


@contextmanager
def _ignore_untestable_features() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


@_ignore_untestable_features()
def compare_two_groups(
    values: pd.DataFrame,
    groups: pd.Series,
    subjects: pd.Series | None = None,
    test: Literal["rank_sum", "welch", "moderated_t"] = "rank_sum",
) -> pd.DataFrame:
    """Test each feature between two groups.

    Parameters
    ----------
    values
        Samples × features. NaN cells are omitted.
    groups
        The group of each sample to use. The first category is the reference.
    subjects
        The subject of each sample. By default all samples are independent.
    test
        Wilcoxon's rank-sum test (signed-rank for pairs), Welch's t-test (paired for pairs), or
        Smyth's (2004) t-test with variances shrunk to a common prior.

    Returns
    -------
    `effect`, `p` and `q` by feature. The effect of the rank-sum test is the rank-biserial
    correlation, P(second > first) − P(second < first); that of a t-test is the difference of means.
    """
    parts = _average_by_subject(values, groups, subjects)
    if len(parts) > 2:
        raise InputError(f"This test needs two groups, but {groups.name!r} has {len(parts)}.")
    (a, b), run_test = parts, _TESTS[test]
    pairs, unpaired_a, unpaired_b = split_subjects(a.index, b.index)
    # A test's weight is the inverse standard error of its difference, were pairs uncorrelated.
    results, weights = [], []
    if len(pairs):
        results.append(run_test((b.loc[pairs] - a.loc[pairs]).to_numpy()))
        weights.append(np.sqrt(len(pairs) / 2))
    if len(unpaired_a):
        results.append(run_test(a.loc[unpaired_a].to_numpy(), b.loc[unpaired_b].to_numpy()))
        weights.append((1 / len(unpaired_a) + 1 / len(unpaired_b)) ** -0.5)
    p = results[0][1]
    if len(results) > 1:
        z = np.nan_to_num([np.sign(s) * stats.norm.isf(p.clip(1e-300) / 2) for s, p in results])
        p = 2 * stats.norm.sf(np.abs(weights @ z) / np.linalg.norm(weights))
    effect = run_test(a.to_numpy(), b.to_numpy())[0] if test == "rank_sum" else b.mean() - a.mean()
    both = pd.concat(parts)
    return _tabulate(values, np.asarray(effect), np.where(both.max() > both.min(), p, np.nan))


@_ignore_untestable_features()
def compare_all_groups(
    values: pd.DataFrame, groups: pd.Series, subjects: pd.Series | None = None
) -> pd.DataFrame:
    """Test each feature for any difference among groups, by the Kruskal–Wallis test.

    If every subject is in every one of three or more groups, this is Friedman's test. Otherwise a
    subject counts in the smallest of its groups only.

    Parameters
    ----------
    values, groups, subjects
        As for `compare_two_groups`.

    Returns
    -------
    `effect` (the fraction of rank variance that the groups explain), `p` and `q` by feature.
    """
    parts = sorted(_average_by_subject(values, groups, subjects), key=len)
    if len(parts) > 2 and all(part.index.equals(parts[0].index) for part in parts):
        test = stats.friedmanchisquare(*(part.to_numpy() for part in parts), nan_policy="omit")
        return _tabulate(values, test.statistic / (len(parts[0]) * (len(parts) - 1)), test.pvalue)
    unique = pd.concat(parts, keys=range(len(parts)))
    unique = unique[~unique.index.get_level_values(1).duplicated()]
    varying = (unique.max() > unique.min()).to_numpy()
    h, p = np.full((2, len(varying)), np.nan)
    arrays = [part.to_numpy()[:, varying] for _, part in unique.groupby(level=0)]
    if varying.any() and len(arrays) > 1:
        h[varying], p[varying] = stats.kruskal(*arrays, nan_policy="omit")
    return _tabulate(values, h / (unique.count().to_numpy() - 1), p)


def compare_pairs(
    values: pd.DataFrame, groups: pd.Series, subjects: pd.Series | None = None
) -> dict[tuple[str, str], pd.DataFrame]:
    """Run the rank-sum test for each pair of groups.

    Parameters
    ----------
    values, groups, subjects
        As for `compare_two_groups`.

    Returns
    -------
    The table of each (first, second) pair, with q computed over all pairs and features.
    """
    levels = groups.astype("category").cat.remove_unused_categories().cat.categories
    pairs = list(combinations(levels, 2))
    tables = [compare_two_groups(values, groups[groups.isin(pair)], subjects) for pair in pairs]
    varying = (values.loc[groups.index].nunique() > 1).to_numpy()
    q = np.nan_to_num(compute_q_values(np.where(varying, [t["p"] for t in tables], np.nan)), nan=1)
    return {pair: table.assign(q=row) for pair, table, row in zip(pairs, tables, q, strict=True)}


def split_subjects(a: pd.Index, b: pd.Index) -> tuple[pd.Index, pd.Index, pd.Index]:
    """Divide the subjects of two groups between the paired and the unpaired test.

    A few pairs among many unpaired subjects are broken up, and count in the smaller group only.

    Parameters
    ----------
    a, b
        The subjects of each group.

    Returns
    -------
    The paired subjects, then the unpaired subjects of `a` and of `b`.
    """
    pairs = a.intersection(b)
    only_a, only_b = a.difference(pairs), b.difference(pairs)
    if len(pairs) < MIN_PAIR_COUNT and max(len(only_a), len(only_b)) >= len(pairs):
        return (pairs[:0], a, only_b) if len(a) <= len(b) else (pairs[:0], only_a, b)
    return (pairs, only_a, only_b) if min(len(only_a), len(only_b)) > 1 else (pairs, a[:0], b[:0])


def permute_labels(labels: pd.Series, subjects: pd.Series, count: int, seed: int = 0) -> np.ndarray:
    """Permute labels under the study's design.

    A subject with several labels (a tumor and its normal) has them shuffled among its own samples.
    Subjects with one label exchange it with each other, for all their samples together.

    Parameters
    ----------
    labels, subjects
        Each sample's label and subject.
    count, seed
        The number of permutations, and their seed.

    Returns
    -------
    `count` × samples, in the order of `labels`.
    """
    rng, values = np.random.default_rng(seed), labels.to_numpy()
    blocks = list(labels.groupby(subjects.loc[labels.index].to_numpy()).indices.values())
    uniform = [rows for rows in blocks if len(set(values[rows])) == 1]
    source = np.empty((count, len(values)), dtype=int)
    for rows in blocks:
        source[:, rows] = rng.permuted(np.tile(rows, (count, 1)), axis=1)
    donors = rng.permuted(np.tile([rows[0] for rows in uniform], (count, 1)), axis=1)
    for rows, donor in zip(uniform, donors.T, strict=True):
        source[:, rows] = donor[:, None]
    return values[source]


def compute_permutation_p(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Compute one-sided permutation p-values.

    Parameters
    ----------
    observed
        The observed statistics.
    null
        One row of statistics per permutation.

    Returns
    -------
    The fraction of permutations, the observed labeling included, that are at least as large.
    """
    # The tolerance keeps rounding from breaking a tie with a permutation that repeats the labels.
    return (1 + (null >= observed - 1e-9).sum(axis=0)) / (1 + len(null))


def _average_by_subject(
    values: pd.DataFrame, groups: pd.Series, subjects: pd.Series | None
) -> list[pd.DataFrame]:
    """Return each group's subjects × features."""
    parts = []
    for _, labels in groups.groupby(groups, observed=True):
        keys = labels.index if subjects is None else subjects.loc[labels.index].to_numpy()
        parts.append(values.loc[labels.index].astype(float).groupby(keys).mean())
    if len(parts) < 2:
        raise InputError(f"A test needs two groups or more, but {groups.name!r} has {len(parts)}.")
    return parts


# Each test takes one array of paired differences, or the arrays of two independent groups.
def _run_rank_test(a: np.ndarray, b: np.ndarray | None = None) -> SignedResult:
    if b is None:
        test = stats.wilcoxon(a, method="asymptotic", correction=True, nan_policy="omit")
        ranks = stats.rankdata(np.where(a == 0, np.nan, np.abs(a)), axis=0, nan_policy="omit")
        return np.nansum(np.sign(a) * ranks, axis=0), test.pvalue
    test = stats.mannwhitneyu(b, a, method="asymptotic", nan_policy="omit")
    return 2 * test.statistic / (_count_known(a) * _count_known(b)) - 1, test.pvalue


def _run_t_test(a: np.ndarray, b: np.ndarray | None = None) -> SignedResult:
    if b is None:
        return stats.ttest_1samp(a, 0, nan_policy="omit")[:2]
    return stats.ttest_ind(b, a, equal_var=False, nan_policy="omit")[:2]


def _run_moderated_t_test(*parts: np.ndarray) -> SignedResult:
    means = [np.nanmean(part, axis=0) for part in parts]
    df = np.sum([_count_known(part) - 1 for part in parts], axis=0)
    variance = sum(np.nanvar(part, axis=0) * _count_known(part) for part in parts) / df
    if (usable := (df > 0) & (variance > 0)).sum() >= 3:
        # The prior, with 2 × `shape` degrees of freedom, is fitted to the moments of log s².
        half = df[usable] / 2
        logs = np.log(variance[usable]) - special.digamma(half) + np.log(half)
        excess = max(logs.var(ddof=1) - special.polygamma(1, half).mean(), 1e-6)
        shape = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-4, 1e7)
        prior_variance = np.exp(logs.mean() + special.digamma(shape) - np.log(shape))
        variance = (2 * shape * prior_variance + df * variance) / (2 * shape + df)
        df = np.minimum(2 * shape + df, 2 * half.sum())
    difference = means[0] if len(parts) == 1 else means[1] - means[0]
    t = difference / np.sqrt(variance * sum(1 / _count_known(part) for part in parts))
    return t, 2 * stats.t.sf(np.abs(t), df)


_TESTS: dict[str, Callable[..., SignedResult]] = {
    "rank_sum": _run_rank_test,
    "welch": _run_t_test,
    "moderated_t": _run_moderated_t_test,
}


def _count_known(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(axis=0)


def _tabulate(values: pd.DataFrame, effect: np.ndarray, p: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({"effect": effect, "p": p, "q": compute_q_values(p)}, values.columns)
    return table.fillna({"effect": 0.0, "p": 1.0, "q": 1.0})
