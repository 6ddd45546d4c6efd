import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation.metrics import (
    COVERAGE_LEVELS,
    compute_coverage,
    compute_user_metrics,
    score_metabolites,
    score_prediction,
)
from metbench.harness.evaluation.resampling import draw_subject_counts, resample_rho
from metbench.harness.splitters import HeldOut
from metbench.harness.splitting.split import make_splits
from metbench.methods.ridge import Ridge


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(30, 12))).clip(lower=-0.7)
    prediction = (truth * np.linspace(-0.5, 1.5, 12) + rng.normal(size=truth.shape)).round(1)
    truth.iloc[:4, 3] = np.nan
    return prediction, truth


def test_score_metabolites_equals_scipy_and_statsmodels(tables):
    prediction, truth = tables
    scores = score_metabolites(prediction.sample(frac=1, random_state=0), truth)
    rho, p = np.transpose(
        [stats.spearmanr(prediction[m], truth[m], nan_policy="omit") for m in truth]
    )
    q = multipletests(p, method="fdr_bh")[1]
    np.testing.assert_allclose(scores[["rho", "p", "q"]].T, [rho, p, q], atol=1e-12)
    assert scores["well_predicted"].tolist() == list((rho > 0) & (q < 0.1))
    assert scores["samples"].tolist() == truth.count().tolist()


def test_score_metabolites_gives_zero_to_constant_or_absent_predictions(tables):
    prediction, truth = tables
    prediction[0], prediction[1] = 0.3, np.nan
    assert (
        score_metabolites(prediction, truth).loc[[0, 1], ["rho", "p"]].to_numpy().tolist()
        == [[0, 1]] * 2
    )


def test_user_metric_may_be_undefined_for_a_constant_prediction():
    truth = pd.DataFrame({"a": np.arange(8.0), "b": np.arange(8.0)})
    slope = {"slope": lambda prediction, truth: stats.linregress(prediction, truth).slope}
    scores = compute_user_metrics(truth.assign(b=1.0), truth, slope)["slope"]
    assert scores == pytest.approx({"a": 1, "b": np.nan}, nan_ok=True)


def test_score_metabolites_needs_five_values_above_the_minimum(tables):
    prediction, truth = tables
    truth[0], truth[1] = [1, 2, 3, 4] + [0] * 26, [1, 2, 3, 4, 5] + [0] * 25
    assert score_metabolites(prediction, truth).index.tolist() == list(range(1, 12))


def test_rho_within_is_zero_for_a_prediction_of_the_group():
    rng = np.random.default_rng(1)
    groups = pd.Series(["tumor", "normal"] * 30)
    shift = np.outer(groups == "tumor", np.full(8, 4.0))
    truth = pd.DataFrame(shift + rng.normal(size=shift.shape))
    scores = score_metabolites(pd.DataFrame(shift), truth, groups)
    assert scores["well_predicted"].all()
    assert (scores["rho_within"] == 0).all()
    noisy = truth + rng.normal(size=shift.shape)
    halves = [stats.spearmanr(noisy[0][groups == g], truth[0][groups == g])[0] for g in set(groups)]
    assert score_metabolites(noisy, truth, groups).loc[0, "rho_within"] == pytest.approx(
        np.mean(halves)
    )


def test_resample_rho_equals_spearman_on_the_repeated_rows(tables):
    prediction, truth = tables
    subjects = pd.Series([f"patient {i // 2}" for i in range(30)])
    rho = resample_rho(prediction.where(truth.notna()), truth, subjects)
    for resample in (0, 1, 77):
        rows = np.repeat(truth.index, [int(draw_subject_counts(s)[resample]) for s in subjects])
        expected = (
            prediction.loc[rows]
            .reset_index(drop=True)
            .corrwith(truth.loc[rows].reset_index(drop=True), method="spearman")
        )
        np.testing.assert_allclose(rho[resample], expected, atol=1e-5)


def test_well_predicted_controls_the_false_discovery_rate(simulated):
    fractions = []
    for seed in range(20):
        study = simulated(
            metabolite_units="normalized", metabolites=40, samples=[50, 50], noise=0.5, seed=seed
        )
        [split], _ = make_splits(study, {"held_out": HeldOut()}, targets=["cohort_a"])
        flags = score_metabolites(Ridge().predict(split.problem).mean, split.truth)[
            "well_predicted"
        ]
        fractions.append((study.annotations.loc[flags.index[flags], "class"] == "noise").mean())
    assert np.isfinite(fractions).sum() > 15
    assert np.nanmean(fractions) <= 0.1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table: table.to_numpy(), "is a ndarray"),
        (lambda table: table.iloc[1:], "lacks the sample"),
        (lambda table: table.iloc[:, 1:], "lacks the metabolite"),
        (lambda table: table.mask(table > 1), "NaN in some samples"),
    ],
)
def test_score_prediction_rejects_what_a_run_rejects(tables, damage, message):
    prediction, truth = tables
    with pytest.raises(InputError, match=message):
        score_prediction(damage(prediction), truth)


@pytest.mark.parametrize("factor", [0.3, 1, 5])
@pytest.mark.parametrize(
    ("scale", "center", "spread"), [("value", 20, 3), ("value", 0, 0.2), ("normal_score", 0, 1)]
)
def test_compute_coverage_equals_that_of_the_normal_distribution(scale, center, spread, factor):
    rng = np.random.default_rng(0)
    mean = pd.DataFrame(center + 0.6 * spread * rng.normal(size=(300, 40)))
    truth = mean + 0.8 * spread * rng.normal(size=mean.shape)
    truth = np.exp(truth + 5) if scale == "normal_score" else truth
    if spread < 1 < factor:
        factor = (
            1.5  # With one center, a far larger spread is indistinguishable from normal scores.
        )
    coverage, found = compute_coverage(mean, mean * 0 + 0.8 * spread * factor, truth)
    expected = 2 * stats.norm.cdf(factor * stats.norm.interval(COVERAGE_LEVELS)[1]) - 1
    assert found == scale
    np.testing.assert_allclose(coverage, expected, atol=0.015)


@pytest.mark.parametrize(("sd", "expected"), [(0.1, 0.39), (3, 1)])
def test_compute_coverage_compares_predicted_ranks_with_true_ranks(sd, expected):
    truth = pd.DataFrame(np.random.default_rng(0).lognormal(8, 1, (100, 5)))
    mean = (truth * 0 + 0.5).assign(absent=np.nan)
    coverage, scale = compute_coverage(mean, mean * 0 + sd, truth.assign(absent=truth[0]))
    assert (scale, coverage[-1]) == ("rank", pytest.approx(expected))
