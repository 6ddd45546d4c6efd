from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hydra.utils import instantiate
from sklearn import linear_model
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline

from metbench.datasets.study import load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import HeldOut
from metbench.harness.splitting.split import make_splits
from metbench.methods import Problem, rank_gaussian
from metbench.methods.controls import MetabolitesOnly
from metbench.methods.forest import Forest
from metbench.methods.knn import KNN
from metbench.methods.lasso_ranked import LassoRanked
from metbench.methods.pls import PLS
from metbench.methods.ranked_regression import PENALTIES_PER_PREDICTOR, build_inputs
from metbench.methods.regressor import Regressor
from metbench.methods.ridge import Ridge

parametrize_baselines = pytest.mark.parametrize(
    "method",
    [Ridge(), LassoRanked(), PLS(), KNN(), Forest(trees=30), Regressor(linear_model.Ridge(10))],
    ids=lambda method: type(method).__name__,
)


def simulate_problem(genes=12, visible=0):
    """m0 follows the genes; m1 follows only the visible metabolites. Returns the truth too."""
    rng = np.random.default_rng(0)
    cohort = np.repeat(["a", "b", "target"], 40)
    samples = pd.DataFrame({"cohort": cohort, "subject": np.arange(120) // 2, "rna_units": "log"})
    factor, hidden = rng.normal(size=(2, 120, 1))
    rna = factor * rng.normal(size=genes) + rng.normal(size=(120, genes))
    levels = np.hstack([factor, *[hidden] * (1 + visible)])
    levels = pd.DataFrame(levels + 0.3 * rng.normal(size=levels.shape)).add_prefix("m")
    target, hidden_columns = samples.index[80:], levels.columns[:2]
    truth = levels.loc[target, hidden_columns]
    levels.loc[target, hidden_columns] = np.nan
    return Problem(pd.DataFrame(rna), levels, samples, target, hidden_columns, seed=1), truth


@parametrize_baselines
def test_baseline_uses_genes_and_visible_metabolites(method):
    problem, truth = simulate_problem(visible=8)
    assert score_metabolites(method.predict(problem).mean, truth)["rho"].min() > 0.7


@parametrize_baselines
def test_baseline_ignores_monotone_rescaling_of_a_cohort(method):
    problem, _ = simulate_problem(visible=1)
    rna, levels = problem.rna.copy(), problem.metabolites.copy()
    rna[:40], levels[:40] = np.exp(rna[:40]), 100 + 9 * levels[:40]
    rescaled = replace(problem, rna=rna, metabolites=levels)
    pd.testing.assert_frame_equal(method.predict(rescaled).mean, method.predict(problem).mean)


@parametrize_baselines
def test_baseline_returns_nan_only_for_rarely_known_metabolites(method, three_cohorts):
    mean = method.predict(three_cohorts).mean
    assert mean[["rare", "absent"]].isna().all(axis=None)
    assert np.isfinite(mean.drop(columns=["rare", "absent"])).all(axis=None)


@parametrize_baselines
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("constant", ["rna", "metabolites"])
def test_baseline_accepts_five_constant_samples(method, constant):
    problem, _ = simulate_problem()
    problem.metabolites.iloc[5:] = np.nan
    problem = replace(problem, **{constant: getattr(problem, constant) * 0})
    assert np.isfinite(method.predict(problem).mean).all(axis=None)


def test_ridge_matches_brute_force_leave_one_out():
    problem, _ = simulate_problem(genes=300)
    x, y = (rank_gaussian(t, problem.samples["cohort"]) for t in (problem.rna, problem.metabolites))
    x, y, in_a = x.to_numpy(), y.to_numpy()[:80], np.arange(80) < 40

    def fit_slopes(rows, penalty):
        same_cohort = in_a[rows, None] == in_a[rows]
        a, b = (t[rows] - same_cohort @ t[rows] / same_cohort.sum(axis=1)[:, None] for t in (x, y))
        return a.T @ np.linalg.solve(a @ a.T + penalty * np.eye(len(a)), b)

    def compute_error(i, penalty):
        rows = np.delete(np.arange(80), i)
        residuals = y - x[:80] @ fit_slopes(rows, penalty)
        return (residuals[i] - residuals[rows[in_a[rows] == in_a[i]]].mean(axis=0)) ** 2

    penalties = 300 * PENALTIES_PER_PREDICTOR
    best = np.argmin([sum(compute_error(i, p) for i in range(80)) for p in penalties], axis=0)
    expected = [x[80:] @ fit_slopes(np.arange(80), penalties[k])[:, m] for m, k in enumerate(best)]
    np.testing.assert_allclose(Ridge().predict(problem).mean.T, expected, atol=1e-4)


def test_build_inputs_keeps_subjects_adjacent_and_mixes_cohorts():
    problem, _ = simulate_problem()
    problem.rna[0] = problem.samples["subject"]
    inputs = build_inputs(problem)
    np.testing.assert_array_equal(inputs.x[::2, 0], inputs.x[1::2, 0])
    assert set(inputs.cohorts[:16]) == {0, 1}


def test_build_inputs_weights_the_block_that_predicts():
    problem, truth = simulate_problem(genes=500, visible=4)

    def compute_visible_share(column):
        single = replace(
            problem,
            metabolites=problem.metabolites.drop(columns=truth.columns.drop(column)),
            target_metabolites=pd.Index([column]),
        )
        inputs, unweighted = build_inputs(single), build_inputs(single, weighted=False)
        np.testing.assert_allclose(inputs.x, unweighted.x * inputs.scales)
        assert np.mean(inputs.scales**2) == pytest.approx(1, rel=1e-4)
        return np.sum(inputs.scales[500:] ** 2) / 504

    assert compute_visible_share("m0") < 0.3 < 0.7 < compute_visible_share("m1")


@pytest.mark.parametrize("method", [Ridge(), PLS(), KNN(), Forest(trees=30)], ids=repr)
def test_baseline_finds_few_visible_metabolites_among_many_genes(method):
    problem, truth = simulate_problem(genes=4000, visible=3)
    problem = replace(
        problem,
        metabolites=problem.metabolites.drop(columns="m0"),
        target_metabolites=pd.Index(["m1"]),
    )
    assert score_metabolites(method.predict(problem).mean, truth[["m1"]])["rho"].item() > 0.8


def test_metabolites_only_ignores_rna():
    problem, truth = simulate_problem(visible=4)
    mean = MetabolitesOnly().predict(problem).mean
    assert mean.equals(MetabolitesOnly().predict(replace(problem, rna=-problem.rna)).mean)
    rho = score_metabolites(mean, truth)["rho"]
    assert abs(rho["m0"]) < 0.4 < 0.8 < rho["m1"]


def test_metabolites_only_is_constant_without_visible_metabolites():
    assert (MetabolitesOnly().predict(simulate_problem()[0]).mean == 0).all(axis=None)


def test_ridge_importance_reproduces_the_prediction():
    problem, _ = simulate_problem(genes=100, visible=3)
    prediction = Ridge().predict(problem)
    table = pd.concat([problem.rna, problem.metabolites], axis=1)[prediction.importance.index]
    x = rank_gaussian(table, problem.samples["cohort"]).loc[problem.target_samples]
    np.testing.assert_allclose(x @ prediction.importance, prediction.mean, atol=1e-4)


def test_ridge_low_rank_is_exact_when_the_landmarks_span_the_predictors():
    problem, _ = simulate_problem(visible=3)
    low_rank = Ridge(max_exact_samples=30).predict(problem).mean
    np.testing.assert_allclose(low_rank, Ridge().predict(problem).mean, atol=1e-3)


def test_ridge_low_rank_approximates_the_exact_fit():
    problem, _ = simulate_problem(genes=300)
    low_rank = Ridge(max_exact_samples=20).predict(problem).mean["m0"]
    assert 0.99 < low_rank.corr(Ridge().predict(problem).mean["m0"]) < 1 - 1e-6


@pytest.mark.parametrize("multi_output", [False, True])
def test_regressor_from_yaml_matches_its_estimator(multi_output):
    method = instantiate(
        {
            "_target_": "metbench.methods.regressor.Regressor",
            "estimator": {"_target_": "sklearn.linear_model.Ridge", "alpha": 7},
            "multi_output": multi_output,
        }
    )
    problem, _ = simulate_problem()
    x, y = (rank_gaussian(t, problem.samples["cohort"]) for t in (problem.rna, problem.metabolites))
    expected = linear_model.Ridge(7).fit(x[:80], y[:80]).predict(x[80:])
    np.testing.assert_allclose(method.predict(problem).mean, expected, atol=1e-5)


def test_regressor_seeds_the_steps_of_a_pipeline():
    method, (problem, _) = Regressor(make_pipeline(ExtraTreesRegressor(3))), simulate_problem()
    assert method.predict(problem).mean.equals(method.predict(problem).mean)
    assert not method.predict(problem).mean.equals(method.predict(replace(problem, seed=2)).mean)
    assert method.estimator[0].random_state is None


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [
        (LassoRanked, "folds", 1),
        (PLS, "most_components", 2.5),
        (KNN, "most_neighbours", 0),
        (Forest, "trees", "many"),
        (Regressor, "estimator", "sklearn.svm.SVR"),
    ],
)
def test_baseline_names_an_invalid_setting(method, setting, value):
    with pytest.raises(ValueError, match=setting):
        method(**{setting: value})


def test_ridge_matches_the_expected_scores_on_ccle(real_data):
    splits, _ = make_splits(load_study(real_data / "studies" / "ccle"), {"held_out": HeldOut()})
    scores = [
        score_metabolites(Ridge().predict(split.problem).mean, split.truth) for split in splits
    ]
    assert np.mean([table["rho"].median() for table in scores]) == pytest.approx(0.171, abs=0.005)
    assert sum(table["well_predicted"].sum() for table in scores) >= 460
