"""`lasso_ranked`, `elastic_net` and `boosting`, on planted effects."""

from dataclasses import replace

import numpy as np
import pytest

from metbench.methods.boosting import Boosting
from metbench.methods.elastic_net import ElasticNet
from metbench.methods.lasso_ranked import LassoRanked


def compute_rho(method, problem, truth):
    return method.predict(problem).mean.corrwith(truth, method="spearman").mean()


@pytest.mark.parametrize("method", [LassoRanked(), ElasticNet()], ids=type)
def test_importance_has_the_planted_genes_and_their_signs(plant_signal, method):
    problem, _ = plant_signal(lambda rna: {"up": rna["G3"], "down": -rna["G200"]})
    importance = method.predict(problem).importance
    assert importance.abs().idxmax().tolist() == ["G3", "G200"]
    assert importance.loc["G3", "up"] > 0 > importance.loc["G200", "down"]


@pytest.mark.parametrize("method", [LassoRanked(), ElasticNet(), Boosting()], ids=type)
def test_method_finds_a_visible_metabolite_among_many_genes(plant_signal, method):
    latent = np.random.default_rng(1).normal(size=160)
    problem, truth = plant_signal(lambda rna: {"hidden": latent}, gene_count=1000)
    problem = replace(problem, metabolites=problem.metabolites.assign(visible=latent))
    assert compute_rho(method, problem, truth) > 0.85


def test_elastic_net_beats_the_lasso_on_a_module_of_correlated_genes(plant_signal):
    latent = np.random.default_rng(1).normal(size=160)
    problem, truth = plant_signal(lambda rna: dict.fromkeys(range(9), latent), noise=1)
    problem.rna.iloc[:, :150] += 0.3 * latent[:, None]
    lasso_rho = compute_rho(LassoRanked(), problem, truth)
    assert compute_rho(ElasticNet(), problem, truth) > lasso_rho + 0.03


def test_boosting_beats_the_lasso_on_a_non_monotonic_effect(plant_signal):
    problem, truth = plant_signal(lambda rna: {"m": 2 * rna["G0"].abs()}, gene_count=5)
    assert compute_rho(Boosting(), problem, truth) > 0.7
    assert abs(np.nan_to_num(compute_rho(LassoRanked(), problem, truth))) < 0.4


def test_boosting_selects_the_fewest_trees_for_noise(plant_signal):
    # Genes screened on all samples would fit the held-out noise too, and more trees would win.
    problem, _ = plant_signal(lambda rna: dict.fromkeys(range(16), 0.0), gene_count=3000)
    noise = Boosting().predict(problem).extras["settings"]
    assert (noise["trees"] == 20).all()
    problem, _ = plant_signal(lambda rna: {"m": rna.iloc[:, :4].sum(axis=1)}, noise=0)
    assert Boosting().predict(problem).extras["settings"]["trees"].tolist() == [60]


@pytest.mark.parametrize("method", [LassoRanked(), ElasticNet(), Boosting()], ids=type)
def test_method_predicts_a_constant_without_variation(plant_signal, method):
    problem, _ = plant_signal(lambda rna: {"constant": 1.0, "m": rna["G0"]}, gene_count=5, noise=0)
    assert method.predict(problem).mean.nunique().gt(1).tolist() == [False, True]
    assert method.predict(replace(problem, rna=0 * problem.rna)).mean.nunique().eq(1).all()


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        (ElasticNet, "l2_penalties", []),
        (ElasticNet, "l2_penalties", [-1]),
        (Boosting, "predictors", [0]),
        (Boosting, "leaves", 1),
        (Boosting, "trees", True),
    ],
)
def test_method_rejects_an_invalid_setting(method, name, value):
    with pytest.raises(ValueError, match=name):
        method(**{name: value})
