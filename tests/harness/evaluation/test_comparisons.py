from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from metbench.harness.evaluation.bootstrap import Estimate
from metbench.harness.evaluation.comparisons import adjust_holm, compute_wilcoxon_p
from metbench.harness.statistics import compute_q_values
from metbench.methods import Prediction

TESTS = ["difference", "low", "high", "sample_p", "sample_q"]


@pytest.mark.parametrize("count", [1, 2, 8, 14, 50, 51, 200])
@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("shift", [0, 1.5])
def test_compute_wilcoxon_p_equals_scipy(count, decimals, shift):
    differences = np.random.default_rng(count).normal(shift, size=count).round(decimals)
    for values in (differences, np.r_[differences, 0]):
        assert compute_wilcoxon_p(values) == pytest.approx(stats.wilcoxon(values).pvalue, rel=1e-9)
    assert compute_wilcoxon_p(0 * differences) == 1


@pytest.mark.parametrize(
    ("adjust", "method"), [(adjust_holm, "holm"), (compute_q_values, "fdr_bh")]
)
def test_adjusted_p_values_equal_statsmodels(adjust, method):
    p = np.random.default_rng(0).random(30).round(2) ** 3
    expected = np.r_[np.nan, multipletests(p, method=method)[1]]
    np.testing.assert_allclose(adjust(np.r_[np.nan, p]), expected)


def simulate_p(rng, repeats, seed_sd, noise_sd, subject_sd, advantage=0.0):
    """Test a difference with an effect of each seed, of each subject, and of each pair of them."""
    cells = rng.normal(0, noise_sd, (repeats, 40)) + rng.normal(advantage, subject_sd, 40)
    cells += rng.normal(0, seed_sd, (repeats, 1))
    weights = np.c_[np.ones(40), rng.poisson(size=(40, 100))]
    means = cells @ weights / weights.sum(axis=0)
    return Estimate.from_repeats(np.median(means[:, 0]), means, 40, True).test()[2]


@pytest.mark.parametrize("repeats", [2, 3, 5, 10])
@pytest.mark.parametrize("sds", [(1, 0, 0), (1, 3, 0), (1, 2, 2), (0, 5, 2)])
def test_estimate_calls_at_most_one_false_winner_in_twenty(repeats, sds):
    rng = np.random.default_rng(0)
    assert np.mean([simulate_p(rng, repeats, *sds) < 0.05 for _ in range(1500)]) < 0.06


def test_estimate_finds_a_true_difference():
    rng = np.random.default_rng(0)
    assert np.mean([simulate_p(rng, 5, 1, 2, 2, advantage=2.5) < 0.05 for _ in range(300)]) > 0.8


@pytest.mark.parametrize(
    ("deterministic", "repeats", "winner"), [(True, 1, "good"), (False, 1, ""), (False, 2, "good")]
)
def test_winner_needs_measured_seed_noise(experiment, deterministic, repeats, winner):
    for repeat in range(repeats):
        good = experiment.fit("good", predict=Prediction, repeat=repeat)
        weak = experiment.fit(
            "weak", predict=lambda t: Prediction(t * 0), repeat=repeat, deterministic=deterministic
        )
        experiment.add_run(good, weak)
    results = experiment.compute(baseline="weak")
    assert results.comparisons["winner"].tolist() == results.overall["winner"].tolist() == [winner]
    assert results.overall["sample_p"].notna().all() == bool(winner)
    assert results.leaderboard["behind_best"].tolist() == [False, bool(winner)]
    assert results.leaderboard["tested"].tolist() == [True, bool(winner)]
    assert results.main_table["versus_baseline"].any() == bool(winner)
    assert any("seed noise of weak is unmeasured" in note for note in results.notes) != bool(winner)


def test_repeats_of_one_deterministic_fit_add_no_evidence(experiment):
    fits = experiment.fit("a", 1), experiment.fit("b", 0.8)
    once = experiment.add_run(*fits).compute()
    copies = (replace(fit, repeat=i, split_hash=str(i)) for fit in fits for i in range(1, 5))
    five = experiment.add_run(*copies).compute()
    assert five.summary["repeats"].tolist() == [5, 5]
    np.testing.assert_allclose(five.overall[TESTS], once.overall[TESTS])
    assert not five.notes


@pytest.mark.parametrize("repeats", [1, 2, 5])
def test_identical_copies_do_not_differ(experiment, repeats):
    fits = [experiment.fit("a", repeat=repeat) for repeat in range(repeats)]
    [row] = (
        experiment.add_run(*fits, *(replace(f, method="b") for f in fits))
        .compute()
        .overall.itertuples()
    )
    assert (row.difference, row.sample_p, row.wilcoxon_p, row.winner) == (0, 1, 1, "")


def test_adding_a_method_never_lowers_the_q_of_another_pair(experiment):
    signals = {"a": 1.0, "b": 0.8, "c": 0.7, "weak": 0}
    experiment.add_run(*(experiment.fit(name, signal) for name, signal in signals.items()))
    before, after = experiment.compute(methods=["a", "b", "c"]), experiment.compute()
    for table in ("comparisons", "overall", "win_rates"):
        pairs = before.tables[table].merge(after.tables[table], on=["method_a", "method_b"])
        assert (pairs["sample_q_y"] >= pairs["sample_q_x"]).all()
        # Benjamini-Hochberg fails on these fits.
        lowered = compute_q_values(after.overall["sample_p"])[after.overall["method_b"] != "weak"]
        assert (lowered < compute_q_values(before.overall["sample_p"])).any()


def test_comparison_uses_only_the_repeats_that_both_solved(experiment):
    fits = experiment.fit("a", 1), experiment.fit("b", 0.5)
    expected = experiment.add_run(*fits).compute().overall
    results = experiment.add_run(experiment.fit("a", -3, repeat=1)).compute()
    assert results.overall.equals(expected)
    assert "not all run on the same seeds" in results.notes[-1]
