import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LassoCV, lars_path
from sklearn.model_selection import KFold

from metbench.methods.lasso_path import GRID, MAX_ACTIVE_FEATURES, PathSolver, lasso_cv

WIDE = 1700
"""A number of features whose Gram matrices are not stored."""


def simulate_regression(samples, features, outputs, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(samples, 3)) @ rng.normal(size=(3, features)) / 2
    x = (3 + x + rng.normal(size=x.shape)) * rng.lognormal(0, 0.4, features)
    return x, x[:, :4] @ rng.normal(size=(4, outputs)) + rng.normal(size=(samples, outputs))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("samples", "features", "folds"), [(63, 20, 5), (32, 150, 5), (40, 39, 3)])
def test_lasso_cv_matches_the_penalty_and_predictions_of_scikit_learn(samples, features, folds):
    x, y = simulate_regression(samples + 20, features, 3)
    fit = lasso_cv(x[20:], y[20:], folds)
    for j in range(3):
        # At its default tolerance, LassoCV's own noise decides between penalties that all but tie.
        default_errors = (
            LassoCV(cv=folds, max_iter=1000).fit(x[20:], y[20:, j]).mse_path_.mean(axis=1)
        )
        assert fit.errors[j, default_errors.argmin()] == pytest.approx(
            fit.errors[j].min(), rel=0.005
        )
        peer = LassoCV(cv=folds, tol=1e-9, max_iter=3000).fit(x[20:], y[20:, j])
        assert fit.alpha[j] == pytest.approx(peer.alpha_)
        predicted = x[:20] @ fit.coef[:, j] + fit.intercept[j]
        assert predicted == pytest.approx(peer.predict(x[:20]), abs=1e-5)


@pytest.mark.parametrize(("samples", "features"), [(41, WIDE), (70, 50)])
def test_lasso_cv_error_curve_matches_exact_lars_paths(samples, features):
    x, y = simulate_regression(samples, features, 1)
    alphas = GRID * np.abs((x - x.mean(axis=0)).T @ y).max() / samples
    errors = []
    for train, test in KFold(5).split(x):
        centered, level = x - x[train].mean(axis=0), y[:, 0] - y[train].mean()
        knots, _, coefs = lars_path(centered[train], level[train], method="lasso")
        residuals = level[test, None] - centered[test] @ coefs
        errors.append(np.mean([np.interp(-alphas, -knots, r) ** 2 for r in residuals], axis=0))
    assert lasso_cv(x, y, stop_early=False).errors[0] == pytest.approx(np.mean(errors, 0), rel=1e-6)


DESIGNS = {
    "binary": lambda x, rng: (x > 0) * 1.0,
    "mostly zero": lambda x, rng: (x > 1.4) * 1.0,
    "duplicates": lambda x, rng: np.hstack([x, -x, x]),
    "near duplicates": lambda x, rng: np.hstack([x, x + 1e-8 * rng.normal(size=x.shape)]),
    "constants": lambda x, rng: np.hstack([np.full(x.shape, 0.1), x]),
    "low rank": lambda x, rng: x[:, :3] @ rng.normal(size=(min(3, x.shape[1]), 30)),
    "heavy tails": lambda x, rng: np.exp(3 * x) * 10.0 ** rng.integers(-3, 4, x.shape[1]),
    "repeated samples": lambda x, rng: x[np.arange(len(x)) // 2],
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("shape", [(5, 1), (6, 40), (25, 8), (30, 200), (12, WIDE)])
def test_lasso_cv_is_optimal_on_degenerate_designs(design, shape):
    rng = np.random.default_rng(1)
    x = DESIGNS[design](rng.normal(size=shape), rng)
    signal = x[:, -1] / (np.abs(x[:, -1]).max() or 1) + 0.2 * rng.normal(size=len(x))
    y = np.column_stack([1e-9 * signal, 1e9 * np.exp(signal), signal > np.median(signal)])
    fit = lasso_cv(x, y)
    residual = y - x @ fit.coef - fit.intercept
    slopes, slack = (x - x.mean(axis=0)).T @ residual / len(x), 1e-5 * fit.alpha
    assert (np.abs(slopes) <= fit.alpha + slack).all()
    active = np.abs(fit.coef) * x.std(axis=0)[:, None] > 1e-9 * y.std(axis=0)
    assert (np.abs(slopes - fit.alpha * np.sign(fit.coef)) <= slack)[active].all()
    assert (np.abs(residual.mean(axis=0)) <= 1e-9 * np.abs(y).max(axis=0)).all()


def test_lasso_cv_predicts_the_mean_without_variation():
    x, y = simulate_regression(12, 6, 1)
    for fit, mean in (lasso_cv(x, 0 * y + 0.1), 0.1), (lasso_cv(0 * x + 0.1, y), y.mean()):
        assert not fit.coef.any()
        assert fit.intercept == pytest.approx([mean])


def test_lasso_cv_fits_each_output_independently_of_its_batch():
    x, y = simulate_regression(30, 100, 45)
    y[:, 2] = 1
    together = lasso_cv(x, y)
    for j in 0, 2, 44:
        alone = lasso_cv(x, y[:, [j]])
        assert alone.coef[:, 0] == pytest.approx(together.coef[:, j], abs=1e-9)
        assert alone.errors[0] == pytest.approx(together.errors[j])


def test_lasso_cv_stops_early_without_changing_the_models():
    x, y = simulate_regression(120, 150, 6)
    early, full = lasso_cv(x, y), lasso_cv(x, y, stop_early=False)
    is_solved = np.isfinite(early.errors)
    assert is_solved.mean() < 0.7
    assert early.errors[is_solved] == pytest.approx(full.errors[is_solved])
    assert early.coef == pytest.approx(full.coef, abs=1e-9)


def fit_elastic_net(x, y, alpha, l2_penalty):
    total = alpha + l2_penalty
    return ElasticNet(total, l1_ratio=alpha / total, tol=1e-12, max_iter=100_000).fit(x, y)


@pytest.mark.parametrize(("samples", "features"), [(60, 20), (20, 150), (15, WIDE)])
def test_path_solver_with_l2_penalty_matches_scikit_learn(samples, features):
    x, y = simulate_regression(samples, features, 1)
    solver = PathSolver(x, folds=3)
    alphas = np.outer(solver.compute_max_alpha(y), [0.8, 0.3, 0.04])
    coef, intercept = solver.fit(y, alphas, np.array([2]), l2_penalty=2.0)
    expected = fit_elastic_net(x, y[:, 0], alphas[0, 2], 2.0)
    assert coef[:, 0] == pytest.approx(expected.coef_, abs=1e-6)
    assert intercept[0] == pytest.approx(expected.intercept_, abs=1e-5)
    assert features == 20 or np.count_nonzero(coef) > samples
    residuals = [
        fit_elastic_net(x[train], y[train, 0], alphas[0, 1], 2.0).predict(x[test]) - y[test, 0]
        for train, test in KFold(3).split(x)
    ]
    errors = solver.cross_validate(y, alphas, l2_penalty=2.0, stop_early=False)
    assert errors[0, 1] == pytest.approx(np.mean([np.mean(r**2) for r in residuals]), rel=1e-6)


def test_path_solver_with_l2_penalty_ends_at_the_first_model_over_the_size_limit():
    x, y = simulate_regression(15, 700, 1)
    solver = PathSolver(x, folds=3)
    alphas = np.outer(solver.compute_max_alpha(y), np.geomspace(1, 1e-3, 30))
    models = [solver.fit(y, alphas, np.array([step]), 10.0)[0] for step in range(30)]
    last = next(i for i, coef in enumerate(models) if np.count_nonzero(coef) > MAX_ACTIVE_FEATURES)
    assert last < 29
    expected = fit_elastic_net(x, y[:, 0], alphas[0, last], 10.0)
    assert models[-1][:, 0] == pytest.approx(expected.coef_, abs=1e-6)
    assert np.isfinite(solver.cross_validate(y, alphas, 10.0, stop_early=False)).all()


def test_lasso_cv_rejects_nan_and_too_few_samples():
    x, y = simulate_regression(8, 5, 1)
    with pytest.raises(ValueError, match="4 samples cannot be split into folds=5"):
        lasso_cv(x[:4], y[:4])
    with pytest.raises(ValueError, match="finite"):
        lasso_cv(x, y * np.nan)
