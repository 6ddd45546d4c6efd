from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.metrics import roc_auc_score
from statsmodels.tools.numdiff import approx_hess

from metbench.harness.downstream.statistics.enrichment import (
    run_global_test,
    run_hypergeometric_test,
)
from metbench.harness.downstream.statistics.group_tests import (
    compare_all_groups,
    compare_pairs,
    compare_two_groups,
    compute_permutation_p,
    permute_labels,
)
from metbench.harness.downstream.statistics.time_to_event import (
    estimate_survival_curves,
    fit_cox,
    run_log_rank_test,
)

TWO_GROUP_TESTS = [
    partial(compare_two_groups, test=k) for k in ("rank_sum", "welch", "moderated_t")
]


def draw_noise(samples, features=6, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(samples, features)))


def test_two_group_tests_match_scipy_with_ties_and_missing_values():
    values, groups = draw_noise(30).round(1), pd.Series(["a"] * 12 + ["b"] * 18)
    values.iloc[3, 0] = np.nan
    ranked, welch = (
        compare_two_groups(values, groups),
        compare_two_groups(values, groups, test="welch"),
    )
    for feature, column in values.items():
        a, b = column[:12].dropna(), column[12:]
        auc = roc_auc_score([0] * len(a) + [1] * len(b), [*a, *b])
        expected = [2 * auc - 1, stats.mannwhitneyu(a, b, method="asymptotic").pvalue]
        assert ranked.loc[feature, ["effect", "p"]].tolist() == pytest.approx(expected)
        assert welch.loc[feature, "p"] == pytest.approx(stats.ttest_ind(a, b, equal_var=False)[1])
    assert ranked["q"].to_numpy() == pytest.approx(stats.false_discovery_control(ranked["p"]))


def test_two_group_tests_pair_samples_by_subject():
    values, groups = draw_noise(40), pd.Series(["a"] * 20 + ["b"] * 20)
    subjects = pd.Series([*range(20), *reversed(range(20))])
    a, b = values[:20].to_numpy(), values[20:].to_numpy()[::-1]
    signed_rank = stats.wilcoxon(a, b, method="asymptotic", correction=True).pvalue
    assert compare_two_groups(values, groups, subjects)["p"].tolist() == pytest.approx(signed_rank)
    assert compare_two_groups(values, groups, subjects, "welch")["p"].tolist() == pytest.approx(
        stats.ttest_rel(a, b).pvalue
    )


@pytest.mark.parametrize("test", TWO_GROUP_TESTS)
@pytest.mark.parametrize("pairs", [0, 3, 15])
def test_two_group_tests_hold_their_level_with_repeated_subjects(test, pairs):
    subject_ids = np.repeat([*range(25), *range(25 - pairs, 55 - pairs)], 2)
    groups = pd.Series(["a"] * 50 + ["b"] * 60)
    values = 2 * draw_noise(55, 2000, seed=1).iloc[subject_ids].reset_index(drop=True) + draw_noise(
        110, 2000
    )
    assert 0.03 < (test(values, groups, pd.Series(subject_ids))["p"] < 0.05).mean() < 0.065


def test_rank_sum_test_breaks_up_a_few_pairs():
    groups, subjects = pd.Series(["a"] * 4 + ["b"] * 40), pd.Series([*range(4), *range(40)])
    values = draw_noise(44).add(10 * (groups == "b"), axis=0)
    assert (compare_two_groups(values, groups, subjects)["p"] < 0.01).all()


@pytest.mark.parametrize("test", [*TWO_GROUP_TESTS, compare_all_groups])
def test_group_tests_skip_constant_and_empty_features(test):
    values, groups = draw_noise(20), pd.Series(["a", "b"] * 10)
    padded = test(values.assign(flat=0.1, empty=np.nan), groups)
    assert padded[-2:].to_numpy().ravel() == pytest.approx([0, 1, 1] * 2)
    assert padded["q"][:-2].tolist() == pytest.approx(
        stats.false_discovery_control(padded["p"][:-2])
    )


def test_moderated_t_test_recovers_the_prior():
    df, variance = 4, 0.25
    rng = np.random.default_rng(1)
    values = draw_noise(6, 20_000) * np.sqrt(df * variance / rng.chisquare(df, 20_000))
    a, b = values[:3], values[3:]
    posterior = (df * variance + 2 * (a.var() + b.var())) / (df + 4)
    expected = 2 * stats.t.sf((b.mean() - a.mean()).abs() / np.sqrt(posterior * 2 / 3), df + 4)
    actual = compare_two_groups(values, pd.Series([*"aaabbb"]), test="moderated_t")["p"]
    assert np.abs(actual - expected).max() < 0.01


def test_multi_group_tests_match_scipy():
    values, groups = draw_noise(30), pd.Series([*"abc"] * 10)
    parts = [values[groups == name].to_numpy() for name in "abc"]
    assert compare_all_groups(values, groups)["p"].tolist() == pytest.approx(
        stats.kruskal(*parts).pvalue
    )
    blocks = compare_all_groups(values, groups, pd.Series(np.repeat(range(10), 3)))
    assert blocks["p"].tolist() == pytest.approx(stats.friedmanchisquare(*parts).pvalue)
    pairs = pd.concat(compare_pairs(values, groups))
    assert pairs.loc["a", "c"]["p"].tolist() == pytest.approx(
        stats.mannwhitneyu(parts[0], parts[2]).pvalue
    )
    assert pairs["q"].tolist() == pytest.approx(stats.false_discovery_control(pairs["p"]))


def test_permute_labels_respects_subjects():
    labels = pd.Series([0, 1, 0, 0, 1, 1, 1])
    permuted = permute_labels(labels, pd.Series([*"ppqqrrs"]), 200)
    expected = {
        (p, 1 - p, q, q, r, r, 2 - q - r) for p in (0, 1) for q, r in [(0, 1), (1, 0), (1, 1)]
    }
    assert set(map(tuple, permuted)) == expected
    assert compute_permutation_p(np.array([2, 9]), np.array([[1, 1], [2, 2], [3, 3]])).tolist() == [
        0.75,
        0.25,
    ]


def test_hypergeometric_test_matches_fishers_test():
    table = run_hypergeometric_test(
        [*"abcz"], [*"abcdefghij"], {"set": [*"abdyz"], "outside": [*"xyz"]}
    )
    assert table[["pathway", "members", "hits", "features"]].to_numpy().tolist() == [
        ["set", 3, 2, "a; b"]
    ]
    assert table["p"][0] == pytest.approx(stats.fisher_exact([[2, 1], [1, 6]], "greater").pvalue)


def test_global_test_is_uniform_on_correlated_noise():
    rng, labels = np.random.default_rng(0), pd.Series([False] * 25 + [True] * 15)
    levels = pd.DataFrame(rng.normal(size=(40, 900)) + rng.normal(size=(40, 300)).repeat(3, axis=1))
    pathways = {f"pathway {i}": [i, i + 1, i + 2] for i in range(0, 900, 3)}
    tests = run_global_test(levels, labels, pathways, 999, seed=0)
    assert stats.kstest(tests["p"], "uniform").pvalue > 0.01
    assert tests["ratio"].mean() == pytest.approx(1, abs=0.15)


def simulate_survival(effect=1.0, count=60):
    """Return times with ties and zeros, and predictors of which one is itself called `time`."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"time": rng.normal(size=count), "age": rng.normal(6e4, 1e4, count)})
    time = rng.exponential(np.exp(-effect * x["time"])).round(1)
    return pd.DataFrame({"time": time, "event": rng.random(count) < 0.7}), x


def to_censored_data(survival):
    return stats.CensoredData.right_censored(survival["time"], ~survival["event"])


def test_survival_curves_match_scipy():
    survival, x = simulate_survival()
    curve = estimate_survival_curves(survival, x["time"] > 0).query("group")
    patients = survival[x["time"] > 0]
    expected = stats.ecdf(to_censored_data(patients)).sf.evaluate(curve["time"])
    assert curve["survival"].tolist() == pytest.approx(expected)
    assert curve["at_risk"].tolist() == [(patients["time"] >= t).sum() for t in curve["time"]]
    assert curve["censored"].sum() == (~patients["event"]).sum()


@pytest.mark.parametrize(("effect", "count"), [(1, 60), (3, 400)])
def test_log_rank_test_matches_scipy(effect, count):
    survival, x = simulate_survival(effect, count)
    groups = x["time"] > 0
    expected = stats.logrank(*(to_censored_data(rows) for _, rows in survival.groupby(groups)))
    assert run_log_rank_test(survival, groups) == pytest.approx(expected.pvalue, rel=1e-9, abs=0)


def test_log_rank_test_handles_groups_that_are_never_at_risk():
    survival = pd.DataFrame({"time": [0, 1, 2, 3, 4], "event": [False, True, True, True, False]})
    statistic = stats.logrank(to_censored_data(survival[1:3]), to_censored_data(survival[3:]))
    expected = stats.chi2.sf(statistic.statistic**2, 2)
    assert run_log_rank_test(survival, pd.Series([*"abbcc"])) == pytest.approx(expected)
    assert run_log_rank_test(survival, pd.Series([*"abbbb"])) == 1
    assert np.isnan(run_log_rank_test(survival, pd.Series([*"aaaaa"])))


@pytest.mark.parametrize("effect", [1, 4])
def test_fit_cox_maximizes_efrons_partial_likelihood(effect):
    survival, x = simulate_survival(effect)
    time, event = survival["time"].to_numpy(), survival["event"].to_numpy()
    z = stats.zscore(x.to_numpy())

    def compute_efron_loss(beta):
        risk, loss = np.exp(z @ beta), 0
        for t in np.unique(time[event]):
            tied = risk[event & (time == t)]
            removed = np.arange(len(tied)) / len(tied) * tied.sum()
            loss += np.log(risk[time >= t].sum() - removed).sum() - np.log(tied).sum()
        return loss

    beta = optimize.minimize(compute_efron_loss, [0, 0]).x
    error = np.sqrt(np.diag(np.linalg.inv(approx_hess(beta, compute_efron_loss))))
    table, scale = fit_cox(survival, x.assign(constant=1.0)), x.std(ddof=0).to_numpy()
    np.testing.assert_allclose(table["effect"][:2] * scale, beta, atol=1e-4)
    np.testing.assert_allclose(table["p"][:2], 2 * stats.norm.sf(np.abs(beta) / error), 0.01)
    np.testing.assert_allclose(np.log(table["low"][:2]) * scale, beta - 1.96 * error, atol=1e-3)
    assert table.loc["constant"].isna().all()


def test_fit_cox_ignores_an_outlier_that_is_never_at_risk():
    survival, x = simulate_survival()
    survival["time"] += 1
    expected = fit_cox(survival, x)
    survival.loc[-1], x.loc[-1] = (0, False), 1e5
    pd.testing.assert_frame_equal(fit_cox(survival, x), expected, rtol=1e-3)


def test_fit_cox_handles_collinearity_and_a_category_without_events():
    survival, x = simulate_survival()
    assert fit_cox(survival, x.assign(copy=2 * x["age"])).isna().all(axis=None)
    # As its coefficient diverges, the category without events leaves every risk set.
    is_spared = ~survival["event"] & (x.index < 30)
    table = fit_cox(survival, x.assign(spared=is_spared))
    pd.testing.assert_frame_equal(table[:2], fit_cox(survival[~is_spared], x), rtol=1e-3)
    assert table.loc["spared", "p"] > 0.9
