import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

from metbench.methods import Problem
from metbench.methods.factor_model import FactorModel
from metbench.methods.mlp import MLP
from metbench.methods.ridge import Ridge

QUICK_METHODS = [MLP(max_epochs=5, ensemble_size=2), FactorModel(steps=3)]
each_quick_method = pytest.mark.parametrize("method", QUICK_METHODS, ids=["mlp", "factor_model"])
each_class = pytest.mark.parametrize("method_class", [MLP, FactorModel])
requires_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU")


def make_problem(rna, levels, target_size=40, visible_count=0):
    """Hide the last rows, except for the first `visible_count` metabolites."""
    index = pd.Index([f"s{number}" for number in range(len(rna))])
    cohorts = np.where(np.arange(len(rna)) < len(rna) - target_size, "reference", "target")
    samples = pd.DataFrame({"cohort": cohorts, "subject": index}, index)
    levels = pd.DataFrame(levels, index).add_prefix("m")
    block = index[-target_size:], levels.columns[visible_count:]
    visible = levels.copy()
    visible.loc[block] = np.nan
    rna = pd.DataFrame(rna, index).add_prefix("g")
    return Problem(rna, visible, samples, *block, seed=0), levels.loc[block]


def simulate_view(factors, feature_count, noise_sd, rng):
    signal = factors @ rng.normal(size=(factors.shape[1], feature_count))
    return signal + noise_sd * rng.normal(size=signal.shape)


def make_linear_problem(sample_count=100, target_size=40):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(sample_count, 4))
    rna, levels = simulate_view(factors, 200, 3, rng), simulate_view(factors, 12, 1, rng)
    return make_problem(rna, levels, target_size)


def compute_mean_rho(method, problem, truth):
    return method.predict(problem).mean.corrwith(truth, method="spearman").mean()


@each_class
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_method_is_as_accurate_as_ridge_on_linear_data(method_class, device):
    problem, truth = make_linear_problem()
    expected = compute_mean_rho(Ridge(), problem, truth)
    assert compute_mean_rho(method_class(device=device), problem, truth) > 0.95 * expected > 0.6


@each_class
def test_method_uses_visible_metabolites_among_many_uninformative_genes(method_class):
    rng = np.random.default_rng(0)
    levels = simulate_view(rng.normal(size=(100, 3)), 30, 0.5, rng)
    problem, truth = make_problem(rng.normal(size=(100, 3000)), levels, visible_count=15)
    assert compute_mean_rho(method_class(), problem, truth) > 0.8


@each_class
def test_method_ignores_unknown_cells(method_class):
    problem, truth = make_linear_problem(sample_count=160)
    problem.metabolites.iloc[:60, :6] = problem.metabolites.iloc[60:, 6:] = np.nan
    expected = compute_mean_rho(Ridge(), problem, truth)
    assert compute_mean_rho(method_class(), problem, truth) > 0.95 * expected > 0.6


@each_quick_method
def test_method_omits_metabolites_known_in_too_few_samples(method):
    problem, _ = make_linear_problem(sample_count=6, target_size=1)
    problem.metabolites.iloc[0, 1] = problem.metabolites["m4"] = np.nan
    mean = method.predict(problem).mean
    assert mean.columns[~np.isfinite(mean).all()].tolist() == ["m1", "m4"]
    problem.metabolites.iloc[0] = np.nan
    assert method.predict(problem).mean.isna().all(axis=None)


@each_quick_method
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_method_depends_on_the_seed_and_restores_global_state(method, device):
    (problem, _), method = make_linear_problem(), replace(method, device=device)
    first = method.predict(problem).mean
    torch.rand(3, device=device)
    state = torch.get_rng_state()
    with torch.no_grad():
        assert method.predict(problem).mean.equals(first)
    assert torch.equal(torch.get_rng_state(), state)
    assert not pyro.get_param_store().keys()
    assert not method.predict(replace(problem, seed=1)).mean.equals(first)


@each_class
@pytest.mark.parametrize("setting", [{"learning_rate": 0}, {"device": "tpu"}, {"layers": 2}])
def test_method_names_an_invalid_setting(method_class, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        method_class(**setting)


def test_constructing_a_method_does_not_import_torch():
    script = (
        "import sys; from metbench.methods import mlp, factor_model, unitedmet;"
        "mlp.MLP(), factor_model.FactorModel(), unitedmet.UnitedMet();"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_mlp_learns_a_nonlinear_effect_that_ridge_misses():
    rna = np.random.default_rng(0).normal(size=(400, 2))
    problem, truth = make_problem(rna, rna[:, :1] * rna[:, 1:], target_size=100)
    method = MLP(learning_rate=0.03, early_stopping_epochs=100, ensemble_size=1)
    assert compute_mean_rho(method, problem, truth) > 0.7
    assert compute_mean_rho(Ridge(), problem, truth) < 0.3


def test_mlp_stops_early_and_predicts_from_its_best_epoch():
    problem, _ = make_linear_problem()
    method = MLP(ensemble_size=1, early_stopping_epochs=7)
    prediction = method.predict(problem)
    losses = prediction.extras["loss"]["validation_loss_1"]
    assert len(losses) == losses.idxmin() + 7 < method.max_epochs
    truncated = replace(method, max_epochs=losses.idxmin()).predict(problem)
    pd.testing.assert_frame_equal(truncated.mean, prediction.mean)


def test_mlp_logs_its_curves_to_the_run_in_mlflow_run_id(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    import mlflow

    client = mlflow.MlflowClient()
    run_id = client.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    curves = MLP(ensemble_size=2).predict(make_linear_problem()[0]).extras["loss"]
    assert set(client.get_run(run_id).data.metrics) == set(curves)
    for name, curve in curves.items():
        history = {metric.step: metric.value for metric in client.get_metric_history(run_id, name)}
        assert history == pytest.approx(curve.dropna().to_dict())


def test_factor_model_gives_shared_factors_the_highest_relevance_for_metabolites():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(140, 2))
    rna = simulate_view(factors * [3, 1], 100, 0.5, rng)
    problem, _ = make_problem(rna, simulate_view(factors[:, 1:], 40, 0.3, rng))
    extras = FactorModel(factors=2).predict(problem).extras
    shared = extras["embedding"].corrwith(pd.Series(factors[-40:, 1], problem.target_samples)).abs()
    assert shared.max() > 0.9
    assert extras["relevance"]["metabolites"].idxmax() == shared.idxmax()
    assert extras["relevance"]["genes"].idxmin() == shared.idxmax()
