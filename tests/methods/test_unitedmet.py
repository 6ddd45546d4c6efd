import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.distributions import Normal
from pyro.infer import SVI, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy.special import expit
from scipy.stats import rankdata

from metbench.methods import Problem
from metbench.methods.devices import use_device
from metbench.methods.unitedmet import UnitedMet
from metbench.methods.unitedmet.likelihood import (
    TorchLikelihood,
    compute_feature_weights,
    order_cohorts,
)
from metbench.methods.unitedmet.model import (
    PUBLISHED,
    build_factorization,
    fit_posteriors,
    select_schedule,
)
from metbench.methods.unitedmet.posterior import compute_rank_moments, sum_ranks_in_batches

QUICK = UnitedMet(dimensions=3, steps=10, draws=20, device="cpu")
requires_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no GPU")
BACKENDS = [
    pytest.param({"device": "cpu", "cuda_graph": True}, id="cpu"),
    pytest.param({"device": "cuda", "cuda_graph": False}, id="cuda", marks=requires_gpu),
    pytest.param({"device": "cuda", "cuda_graph": True}, id="cuda_graph", marks=requires_gpu),
]
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])


def make_planted_problem(cohorts=("a",) * 30 + ("b",) * 30 + ("target",) * 30, seed=0):
    """Plant three factors behind 80 genes and 10 metabolites, the last of which is noise."""
    rng = np.random.default_rng(seed)
    index = pd.Index([f"s{number}" for number in range(len(cohorts))])
    samples = pd.DataFrame({"cohort": cohorts}, index)
    factors = rng.normal(size=(len(index), 3))
    rna = factors @ rng.normal(size=(3, 80)) + rng.normal(size=(len(index), 80))
    levels = factors @ rng.normal(size=(3, 10)) + 0.3 * rng.normal(size=(len(index), 10))
    levels[:, -1] = rng.normal(size=len(index))
    levels = pd.DataFrame(levels, index).add_prefix("m")
    target = index[samples["cohort"] == "target"]
    visible = levels.drop(target).reindex(index)
    rna = pd.DataFrame(rna, index).add_prefix("g")
    return Problem(rna, visible, samples, target, levels.columns, seed), levels.loc[target]


@pytest.fixture(scope="module", params=BACKENDS)
def fitted(request):
    problem, truth = make_planted_problem()
    return problem, truth, UnitedMet(**request.param).predict(problem)


def test_unitedmet_recovers_planted_factors(fitted):
    _, truth, prediction = fitted
    assert prediction.mean.corrwith(truth, method="spearman").iloc[:-1].median() > 0.85


def test_unitedmet_gives_noise_the_largest_sd(fitted):
    assert fitted[2].sd.mean().idxmax() == "m9"


def test_unitedmet_returns_an_embedding_and_a_decreasing_loss(fitted):
    problem, _, prediction = fitted
    embedding, loss = prediction.extras["embedding"], prediction.extras["loss"]["loss"]
    assert embedding.index.equals(problem.rna.index)
    assert embedding.shape[1] == 30
    assert len(loss) == 300
    assert loss.iloc[-10:].max() < loss.iloc[:10].min()


def test_unitedmet_depends_only_on_ranks_within_cohorts():
    problem, _ = make_planted_problem()
    shift = 10 * (problem.samples["cohort"] == "b")
    rescaled = replace(
        problem,
        rna=np.exp(problem.rna).add(shift, axis=0),
        metabolites=problem.metabolites.mul(1 + shift, axis=0),
    )
    pd.testing.assert_frame_equal(QUICK.predict(rescaled).mean, QUICK.predict(problem).mean)


def test_feature_weights_differ_only_with_visible_target_metabolites():
    problem, truth = make_planted_problem()
    assert (compute_feature_weights(problem) == 1).all()
    with_visible = replace(problem, metabolites=problem.metabolites.fillna(truth[["m0"]]))
    assert compute_feature_weights(with_visible).tolist() == [10 / 80] * 80 + [1] * 10


def test_schedule_has_default_steps_that_the_setting_overrides():
    problem, truth = make_planted_problem()
    with_visible = replace(problem, metabolites=problem.metabolites.fillna(truth[["m0"]]))
    assert select_schedule(with_visible, "fast").steps == 500
    assert select_schedule(with_visible, "published").steps == 4000
    assert len(QUICK.predict(with_visible).extras["loss"]) == 10


@each_backend
def test_unitedmet_omits_unordered_metabolites_and_accepts_tiny_cohorts(backend):
    problem, _ = make_planted_problem(("one",) + ("two",) * 2 + ("a",) * 9 + ("target",) * 6)
    metabolites = problem.metabolites.assign(m0=np.nan, m1=problem.metabolites["m1"] * 0)
    problem = replace(problem, metabolites=metabolites, rna=problem.rna.assign(g0=1.0))
    prediction = replace(QUICK, **backend, steps=1).predict(problem)
    for table in (prediction.mean, prediction.sd):
        assert table[["m0", "m1"]].isna().all(axis=None)
        assert np.isfinite(table.drop(columns=["m0", "m1"])).all(axis=None)


@each_backend
def test_unitedmet_depends_on_the_seed_and_restores_global_state(backend):
    (problem, _), method = make_planted_problem(), replace(QUICK, **backend)
    first = method.predict(problem).mean
    with pyro.get_param_store().scope():
        pyro.param("W_loc", torch.ones(2))
        torch.rand(3, device=method.device)
        state = torch.get_rng_state()
        with torch.no_grad():
            second = method.predict(problem).mean
        assert torch.equal(torch.get_rng_state(), state)
        assert {name: p.tolist() for name, p in pyro.get_param_store().items()} == {"W_loc": [1, 1]}
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert not first.equals(method.predict(replace(problem, seed=1)).mean)


@each_device
def test_published_schedule_matches_pyro_svi(device):
    problem, _ = make_planted_problem()
    cohorts = order_cohorts(problem, np.random.default_rng(0))
    with use_device(device, seed=5) as torch_device:
        factorization = build_factorization(cohorts, np.ones(90), 3, torch_device, cuda_graph=True)
        *moments, losses = fit_posteriors(factorization, replace(PUBLISHED, steps=30))
    plain = replace(factorization, log_likelihood=TorchLikelihood(cohorts, np.ones(90), device))

    def sample_plain_guide():
        for name, posterior in plain.get_posteriors().items():
            pyro.sample(name, Normal(posterior.mean, posterior.base_dist.scale).to_event(2))

    with pyro.get_param_store().scope(), use_device(device, seed=0):
        auto_guide = AutoNormal(plain.model)
        auto_guide()
        torch.testing.assert_close(auto_guide.locs.H, plain.get_posteriors()["H"].mean)
        torch.testing.assert_close(auto_guide.scales.H, plain.get_posteriors()["H"].stddev)
        torch.manual_seed(5)
        adam = pyro.optim.Adam({"lr": 0.001, "betas": (0.95, 0.999)})
        svi = SVI(plain.model, sample_plain_guide, adam, TraceMeanField_ELBO())
        np.testing.assert_allclose(losses, [svi.step() for _ in range(30)], rtol=1e-5)
        for (mean, sd), expected in zip(moments, plain.get_posteriors().values(), strict=True):
            torch.testing.assert_close(mean, expected.mean, rtol=0, atol=1e-4)
            torch.testing.assert_close(sd, expected.stddev, rtol=1e-4, atol=0)


@each_device
def test_rank_moments_match_independent_sampling(device):
    rng = np.random.default_rng(0)
    w = np.stack([rng.normal(size=(9, 2)), rng.uniform(0.1, 1, (9, 2))]).astype(np.float32)
    h = np.stack([rng.normal(size=(2, 4)), rng.uniform(0.1, 1, (2, 4))]).astype(np.float32)
    z = rng.normal(*w, (40_000, 9, 2)) @ rng.normal(*h, (40_000, 2, 4))
    ranks = (rankdata(z + rng.gumbel(size=z.shape), axis=1) - 1) / 9
    with use_device(device, seed=0):
        w, h = torch.tensor(w, device=device), torch.tensor(h, device=device)
        mean, sd = compute_rank_moments(w, h, 10_000, rng)
        # The GPU's routine runs on any device.
        sums = sum_ranks_in_batches(w, h, w.new_tensor(rng.gumbel(size=(20_000, 9))))
    expected = np.stack([ranks.mean(axis=0).T, (ranks**2).mean(axis=0).T], axis=2)
    np.testing.assert_allclose(sums.cpu().numpy() / 20_000 / [9, 81], expected, atol=0.012)
    np.testing.assert_allclose(mean, ranks.mean(axis=0), atol=0.012)
    np.testing.assert_allclose(sd, ranks.std(axis=0), atol=0.008)


def test_rank_moments_have_less_error_than_independent_draws():
    z = np.linspace(-2, 2, 100, dtype=np.float32)[:, None]
    w, h = np.stack([z, 0 * z]), np.float32([[[1]], [[0]]])
    mean, sd = compute_rank_moments(
        torch.tensor(w), torch.tensor(h), 1000, np.random.default_rng(0)
    )
    # One sample ranks above another with the probability expit(z_i − z_k).
    exact = (expit(z - z.T).sum(axis=1) - 0.5) / 100
    assert np.sqrt(np.mean((mean[:, 0] - exact) ** 2)) < 0.3 * sd.mean() / np.sqrt(1000)


def test_unitedmet_rejects_too_many_samples():
    table = pd.DataFrame({"cohort": np.zeros(2**16)})
    with pytest.raises(ValueError, match="up to 65,535 samples"):
        QUICK.predict(Problem(table, table, table, table.index[:9], table.columns, 0))


@pytest.mark.parametrize(
    "setting",
    [
        {"dimensions": 0},
        {"dimensions": 2.5},
        {"steps": 0},
        {"draws": "many"},
        {"schedule": "slow"},
        {"device": "tpu"},
    ],
)
def test_unitedmet_names_an_invalid_setting(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        UnitedMet(**setting)


def test_uses_gpu_requires_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert [UnitedMet(device=d).uses_gpu for d in ("auto", "cuda", "cpu")] == [True, True, False]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert not UnitedMet().uses_gpu
    with pytest.raises(ValueError, match="no GPU"):
        UnitedMet(device="cuda")


@requires_gpu
def test_uses_gpu_leaves_cuda_usable_in_a_forked_process():
    script = (
        "import os, torch; from metbench.methods.unitedmet import UnitedMet, model;"
        "assert UnitedMet(device='cuda').uses_gpu\n"
        "if os.fork(): assert os.wait()[1] == 0\n"
        "else: torch.ones(1, device='cuda').item()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_kernels_load_from_the_cache_in_a_second_process():
    log = subprocess.run(
        [sys.executable, "-c", "from metbench.methods.unitedmet import model, posterior"],
        env=os.environ | {"NUMBA_DEBUG_CACHE": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert "data loaded" in log
    assert "data saved" not in log
