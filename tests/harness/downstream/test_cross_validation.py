import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import cohen_kappa_score, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.cross_validation import metrics
from metbench.harness.downstream.cross_validation.preprocessing import Preprocessor, fit_ppca
from metbench.harness.downstream.cross_validation.tuning import CrossValidation


def draw_low_rank(rng, samples=60, features=30):
    factors = rng.normal(size=(samples, 3)) @ rng.normal(size=(3, features))
    return 5 + factors + 0.3 * rng.normal(size=factors.shape)


@pytest.mark.parametrize("seed", range(10))
def test_plan_keeps_subjects_whole_and_every_class_in_every_fold(seed):
    rng = np.random.default_rng(seed)
    subjects = pd.Series(rng.integers(30, size=70)).astype(str)
    labels = pd.Series(rng.choice(["a", "b", "c"], 70, p=[0.5, 0.3, 0.2]))
    settings = CrossValidation(held_back=0.25, repeats=3, folds=4, seed=seed)
    plan = settings.create_plan(labels, subjects)
    test, train = subjects[plan.is_test], subjects[~plan.is_test]
    assert not set(test) & set(train)
    assert abs(test.nunique() - subjects.nunique() / 4) < 1
    assert labels[plan.is_test].nunique() == 3
    assert (plan.fold_masks.sum(axis=1) == 1).all()
    for mask in np.concatenate(plan.fold_masks):
        assert not set(train[mask]) & set(train[~mask])
        assert set(plan.labels[mask]) == {0, 1, 2}


def test_plan_is_stratified_and_follows_the_seed():
    labels, subjects = pd.Series(["a"] * 30 + ["b"] * 12), pd.Series(range(42))
    plans = [
        CrossValidation(held_back=1 / 3, repeats=2, seed=s).create_plan(labels, subjects)
        for s in (0, 0, 1)
    ]
    assert all(labels[p.is_test].value_counts().to_dict() == {"a": 10, "b": 4} for p in plans)
    assert np.array_equal(plans[0].fold_masks, plans[1].fold_masks)
    assert not np.array_equal(plans[0].is_test, plans[2].is_test)
    assert not np.array_equal(*plans[0].fold_masks)


def test_plan_gives_a_rare_class_fewer_folds_and_rejects_a_rarer_one():
    labels, subjects = pd.Series(["a"] * 20 + ["b"] * 5, name="stage"), pd.Series(range(25))
    settings = CrossValidation(held_back=0.2, repeats=2)
    assert settings.create_plan(labels, subjects).fold_masks.shape == (2, 4, 20)
    with pytest.raises(InputError, match=r"Only 3 subject.* stage = 'b'"):
        settings.create_plan(labels[:23], subjects)


@pytest.mark.parametrize("classes", [2, 4])
def test_kappa_and_auroc_match_scikit_learn_with_ties(classes):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=50)
    scores = rng.integers(1, 4, size=(50, classes)) + np.eye(classes)[truth]
    scores /= scores.sum(axis=1, keepdims=True)
    expected = roc_auc_score(truth, scores[:, 1] if classes == 2 else scores, multi_class="ovr")
    assert metrics.compute_aurocs(truth, scores).mean() == pytest.approx(expected)
    assert metrics.compute_kappa(truth, scores) == pytest.approx(
        cohen_kappa_score(truth, scores.argmax(1))
    )


@pytest.mark.parametrize(("shift", "true_area"), [(0, 0.5), (1, 0.7602), (2.5, 0.9615)])
def test_auroc_interval_covers_95_percent_with_few_samples(shift, true_area):
    rng, truth = np.random.default_rng(0), np.arange(18) < 8
    draws = rng.normal(size=(600, 18, 2)) + shift * truth[:, None]
    table = pd.DataFrame(metrics.summarize_auroc(truth, x, np.arange(18)) for x in draws)
    covered = (table["auroc_low"] <= true_area) & (true_area <= table["auroc_high"])
    assert 0.93 < covered.mean() < 0.99


def test_auroc_interval_ignores_repeated_samples():
    truth, subjects = np.arange(12) % 2, np.arange(12)
    scores = np.random.default_rng(0).normal(size=(12, 2))
    repeated = (np.repeat(x, 3, axis=0) for x in (truth, scores, subjects))
    assert metrics.summarize_auroc(*repeated) == pytest.approx(
        metrics.summarize_auroc(truth, scores, subjects)
    )


def test_ppca_matches_the_closed_form_on_complete_data():
    x = draw_low_rank(np.random.default_rng(0))
    model, pca = fit_ppca(x, 3, tolerance=1e-9), PCA(3).fit(x)
    covariance = model.loadings @ model.loadings.T + model.noise_variance * np.eye(30)
    np.testing.assert_allclose(covariance, pca.get_covariance() * 59 / 60, atol=0.02)
    assert model.noise_variance == pytest.approx(pca.noise_variance_ * 59 / 60, rel=1e-3)


def test_ppca_imputes_the_conditional_mean():
    rng = np.random.default_rng(1)
    x = draw_low_rank(rng)
    missing = rng.random(x.shape) < 0.3
    incomplete = np.where(missing, np.nan, x)
    model = fit_ppca(incomplete, 3)
    filled = model.impute(incomplete)
    assert np.std((filled - x)[missing]) < 0.4
    assert (filled[~missing] == x[~missing]).all()
    covariance, row_missing = (
        model.loadings @ model.loadings.T + model.noise_variance * np.eye(30),
        missing[0],
    )
    weights = np.linalg.solve(
        covariance[~row_missing][:, ~row_missing], (x[0] - model.mean)[~row_missing]
    )
    np.testing.assert_allclose(
        filled[0, row_missing], (model.mean + covariance[:, ~row_missing] @ weights)[row_missing]
    )


def test_preprocessor_ignores_the_test_part():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(draw_low_rank(rng)).mask(rng.random((60, 30)) < 0.1)
    table.loc[:20, 0], table.loc[:39, 1] = np.nan, 0.1  # Sparse and constant, in training only.
    test, labels = np.arange(60) >= 40, np.arange(40) % 2
    changed = table.copy()
    changed.loc[41:] = rng.normal(size=(19, 30))
    before, after = (
        Preprocessor(max_feature_count=20).create_fold(x, labels, test) for x in (table, changed)
    )
    assert before.features.equals(after.features) and not {0, 1} & set(before.features)
    assert set(before.features) == set(table.loc[:39, 2:].var(ddof=0).nlargest(20).index)
    np.testing.assert_array_equal(before.train, after.train)
    np.testing.assert_array_equal(before.test[0], after.test[0])


def test_tune_matches_a_grid_search():
    rng = np.random.default_rng(3)
    labels = pd.Series(np.arange(60) % 2)
    table = pd.DataFrame(rng.normal(size=(60, 5)) + 0.6 * labels.to_numpy()[:, None])
    plan = CrossValidation(held_back=0.1, repeats=2, folds=4).create_plan(
        labels, pd.Series(range(60))
    )
    gammas = [10, 0.05, 1]
    learner, folds = (SVC(), {"gamma": gammas}), plan.create_folds(table, Preprocessor())[:-1]
    trial, threaded = plan.tune(learner, folds), plan.tune(learner, folds, use_threads=True)
    assert (threaded.settings, threaded.auroc) == (trial.settings, trial.auroc)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SVC()),
        {"svc__gamma": gammas},
        scoring=make_scorer(cohen_kappa_score),
        cv=[(np.flatnonzero(~m), np.flatnonzero(m)) for m in np.concatenate(plan.fold_masks)],
    ).fit(table[~plan.is_test], plan.labels)
    assert trial.estimator.gamma == search.best_params_["svc__gamma"]
    assert trial.kappa == pytest.approx(search.best_score_)
