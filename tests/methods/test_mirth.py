from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, minimize

from metbench.datasets.study import load_study
from metbench.harness.splitters import FeatureMask, HeldOut
from metbench.harness.splitting.split import make_splits
from metbench.methods._solvers.nmf import factorize, initialize_factors
from metbench.methods.mirth import Mirth, rank_features


def compute_rho(method, problem, truth):
    return method.predict(problem).mean.corrwith(truth, method="spearman").mean()


@pytest.mark.parametrize(("unknown_fraction", "penalty"), [(0, 0), (0.1, 0), (0, 0.5)])
def test_factorize_reaches_the_loss_of_l_bfgs_b(three_cohorts, unknown_fraction, penalty):
    ranks = rank_features(three_cohorts)
    ranks[np.random.default_rng(0).random(ranks.shape) < unknown_fraction] = np.nan

    def compute_loss_and_gradient(factors):
        w, h = factors[:180].reshape(60, 3), factors[180:].reshape(3, -1)
        error = np.nan_to_num(w @ h - ranks)
        gradient = 2 * np.append(error @ h.T, w.T @ error) + 2 * penalty * factors
        return np.sum(error**2) + penalty * factors @ factors, gradient

    start = np.append(*initialize_factors(ranks.shape, 3, seed=0))
    peer = minimize(compute_loss_and_gradient, start, jac=True, bounds=Bounds(0, np.inf))
    w, h, losses = factorize(ranks, 3, penalty, seed=0, iterations=2000, tolerance=1e-7)
    loss, _ = compute_loss_and_gradient(np.append(w, h))
    assert loss <= peer.fun * (1 + 1e-4)
    assert losses[-1] == pytest.approx(loss, rel=1e-4)
    assert min(w.min(), h.min()) >= 0


def test_factorize_recovers_a_hidden_block_of_a_low_rank_matrix():
    rng = np.random.default_rng(0)
    expected = rng.random((40, 3)) @ rng.random((3, 600)) / 2
    values = expected.copy()
    values[::3, ::4] = np.nan
    w, h, _ = factorize(values, 3, 0, seed=0, iterations=2000, tolerance=1e-7)
    assert np.abs(w @ h - expected).max() < 0.01


def test_mirth_depends_only_on_ranks_within_cohorts_and_returns_ranks(three_cohorts):
    scale = np.where(three_cohorts.samples["cohort"] == "a", 100, 1)[:, None]
    rescaled = replace(
        three_cohorts,
        rna=np.exp(three_cohorts.rna) * scale,
        metabolites=three_cohorts.metabolites * scale,
    )
    mean = Mirth().predict(three_cohorts).mean
    assert mean.equals(Mirth().predict(rescaled).mean)
    assert sorted(mean["5'-AMP"]) == pytest.approx(np.arange(15) / 15)
    assert mean.columns[mean.isna().any()].tolist() == ["absent"]


@pytest.mark.parametrize("penalty", [0, 1, 1e6])
def test_mirth_stays_finite_with_more_dimensions_than_features(three_cohorts, penalty):
    extras = Mirth(100, penalty=penalty).predict(three_cohorts).extras
    assert np.isfinite(extras["loss"]).all(axis=None)
    assert extras["settings"].iloc[0].tolist() == [100, penalty, 1]


def test_mirth_selects_few_dimensions_for_low_rank_data_without_a_penalty(three_cohorts):
    assert Mirth(penalty=0).predict(three_cohorts).extras["settings"]["dimensions"].item() == 5


def test_mirth_gene_weight_lets_visible_metabolites_determine_the_factors(plant_signal):
    rng = np.random.default_rng(1)
    levels = rng.normal(size=(160, 2)) @ rng.normal(size=(2, 20))
    problem, truth = plant_signal(lambda rna: levels[:, :10], gene_count=1500)
    visible = pd.DataFrame(levels[:, 10:], problem.rna.index).add_prefix("visible")
    problem = replace(problem, metabolites=problem.metabolites.join(visible))
    unweighted_rho = compute_rho(Mirth(10, weight_genes=False), problem, truth)
    assert compute_rho(Mirth(10), problem, truth) > max(unweighted_rho + 0.1, 0.8)


@pytest.mark.parametrize(
    ("study", "splitter", "min_rho"), [("ccle", HeldOut(), 0.09), ("ccle_raw", FeatureMask(), 0.49)]
)
def test_mirth_does_not_diverge_on_cell_lines(real_data, study, splitter, min_rho):
    splits, _ = make_splits(load_study(real_data / "studies" / study), {"splitter": splitter})
    assert np.mean([compute_rho(Mirth(), s.problem, s.truth) for s in splits]) > min_rho


@pytest.mark.parametrize(
    ("name", "value"),
    [("dimensions", 0), ("iterations", 1.5), ("tolerance", -1), ("penalty", True)],
)
def test_mirth_rejects_an_invalid_setting(name, value):
    with pytest.raises(ValueError, match=name):
        Mirth(**{name: value})
