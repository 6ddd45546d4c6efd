import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import permutations

import numpy as np
import pytest
import torch

from metbench.methods.unitedmet.cpu_likelihood import CpuLikelihood
from metbench.methods.unitedmet.likelihood import TorchLikelihood, order_cohort

HAS_GPU = torch.cuda.device_count() > 0
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
NO_TRITON = "Triton is not installed: torch brings it on Linux only"
each_likelihood = pytest.mark.parametrize("likelihood", [TorchLikelihood, CpuLikelihood])


def order_values(values, seed=0):
    values = np.asarray(values, float)
    return order_cohort(np.arange(len(values)), values, np.random.default_rng(seed))


def compute_probability(likelihood, z, values):
    """Compute P of one feature's values, with W = z and H = 1."""
    function = likelihood([order_values(np.c_[list(values)])], np.ones(1))
    return function(torch.tensor(z)[:, None], torch.ones(1, 1)).exp().item()


def differentiate(function, w, h):
    w, h = w.clone().requires_grad_(), h.clone().requires_grad_()
    value = function(w, h)
    return value, *torch.autograd.grad(-2 * value, (w, h))


def make_random_case(seed, sizes, features, dimensions):
    """Make interleaved cohorts with ties, censored and unknown cells, and unmeasured features."""
    rng = np.random.default_rng(seed)
    cohorts = []
    for rows in np.split(rng.permutation(sum(sizes)), np.cumsum(sizes)[:-1]):
        values = rng.normal(size=(len(rows), features)).round(1).clip(rng.normal(-1, 1, features))
        values[rng.random(values.shape) < rng.choice([0, 0, 0.3, 1], features)] = np.nan
        cohorts.append(order_cohort(rows, values, rng))
    w = torch.tensor(rng.normal(size=(sum(sizes), dimensions)), dtype=torch.float32)
    h = torch.tensor(rng.normal(size=(dimensions, features)), dtype=torch.float32)
    return cohorts, rng.uniform(0.1, 2, features), w, h / dimensions**0.5


@each_likelihood
def test_likelihood_is_the_product_of_choices(likelihood):
    z = [0.3, -1.2, 2.0, 0.7, -0.4, 1.1]
    a, b, c, _, e, f = np.exp(z)
    # The second and the last are below detection, and the fourth is unknown.
    values = [5, 1, 2, np.nan, 9, 1]
    expected = e / (a + b + c + e + f) * a / (a + b + c + f) * c / (b + c + f)
    assert compute_probability(likelihood, z, values) == pytest.approx(expected, rel=1e-5)


@each_likelihood
@pytest.mark.parametrize("levels", [(1, 2, 3, 4, 5), (0, 0, 1, 2, 3), (0, 0, 0, 0, 1)])
def test_likelihood_sums_to_one_over_all_orderings(likelihood, levels):
    z = [0.5, -1.0, 1.5, 0.0, -2.0]
    total = sum(compute_probability(likelihood, z, values) for values in set(permutations(levels)))
    assert total == pytest.approx(1, rel=1e-5)


@each_likelihood
@pytest.mark.parametrize("values", [[2, 2, 2], [np.nan] * 3, [np.nan, 4, np.nan]])
def test_likelihood_is_one_for_an_unordered_feature(likelihood, values):
    assert compute_probability(likelihood, [0.1, 2.0, -1.0], values) == 1


@pytest.mark.parametrize("w_scale", [0, 1, 12, 300])
@pytest.mark.parametrize(
    ("sizes", "features", "dimensions"),
    [([7], 5, 1), ([1, 2, 13], 32, 4), ([20, 31, 9], 97, 30), ([300, 4], 70, 33), ([8, 8], 40, 70)],
)
def test_kernel_matches_plain_value_and_gradients(sizes, features, dimensions, w_scale):
    cohorts, weights, w, h = make_random_case(features, sizes, features, dimensions)
    w = w * w_scale
    fast = differentiate(CpuLikelihood(cohorts, weights), w, h)
    plain = differentiate(TorchLikelihood(cohorts, weights), w.double(), h.double())
    for actual, expected in zip(fast, plain, strict=True):
        assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max()


@each_likelihood
def test_likelihood_is_exact_where_exp_underflows(likelihood):
    z = torch.tensor([[2000.0], [-500.0], [-500.0], [-3000.0]])
    function = likelihood([order_values(np.c_[[4, 3, 2, 1]])], np.ones(1))
    value, gradient, _ = differentiate(function, z, torch.ones(1, 1))
    assert value.item() == pytest.approx(np.log(0.5), abs=1e-4)
    np.testing.assert_allclose(gradient.flatten() / -2, [0, 0.5, -0.5, 0], atol=1e-4)


def test_order_cohort_sorts_descending_with_unknown_values_last():
    orderings = order_values(np.c_[[np.nan, -3, 7, 0], [0, 0, 5, 0]])
    assert orderings.order[0].tolist() == [2, 3, 1, 0]
    assert orderings.known_counts.tolist() == [3, 4]
    assert orderings.drawn_counts.tolist() == [2, 1]


def test_order_cohort_breaks_ties_by_seed_independently_per_feature():
    values = np.tile(np.c_[[3, 3, 3, 0]], 3000)
    first = order_values(values).order[:, 0]
    np.testing.assert_allclose(np.bincount(first, minlength=4), [1000, 1000, 1000, 0], rtol=0.1)
    assert (first == order_values(values).order[:, 0]).all()
    assert (first != order_values(values, seed=1).order[:, 0]).any()


@pytest.mark.skipif(not (HAS_GPU or IS_INTERPRETED), reason="there is no GPU")
@pytest.mark.parametrize(
    ("sizes", "feature_count", "dimensions", "w_scale"),
    [([1, 2, 37], 11, 4, 1), ([70], 7, 3, 12), ([5, 34], 3, 2, 300)]
    + HAS_GPU * [([50, 71, 144, 76], 5003, 30, 1), ([5000, 4], 70, 351, 3), ([1], 1, 1, 0)],
)
def test_triton_kernel_matches_plain_value_and_gradients(sizes, feature_count, dimensions, w_scale):
    pytest.importorskip("triton", reason=NO_TRITON)
    from metbench.methods.unitedmet.gpu_likelihood import GpuLikelihood

    cohorts, weights, w, h = make_random_case(feature_count, sizes, feature_count, dimensions)
    w, device = w * w_scale, "cpu" if IS_INTERPRETED else "cuda"
    results = differentiate(GpuLikelihood(cohorts, weights, device), w.to(device), h.to(device))
    plain = differentiate(TorchLikelihood(cohorts, weights), w.double(), h.double())
    for actual, expected in zip(results, plain, strict=True):
        assert (actual.cpu() - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_triton_kernel_passes_under_the_interpreter():
    if find_spec("triton") is None:
        pytest.skip(NO_TRITON)
    # Triton reads TRITON_INTERPRET when it is imported, which another test may have done.
    test = f"{__file__}::{test_triton_kernel_matches_plain_value_and_gradients.__name__}"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test],
        env=os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "3 passed" in result.stdout


def test_triton_kernel_compiles_for_a_gpu(tmp_path, monkeypatch):
    # The interpreter accepts Python that the compiler rejects. Compiling needs no GPU.
    triton = pytest.importorskip("triton", reason=NO_TRITON)
    from metbench.methods.unitedmet import gpu_likelihood

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = gpu_likelihood.evaluate_block
    types = ["*fp32", "*u16", *["*i32"] * 3, *["*fp32"] * 4, *["i32"] * 2, *["constexpr"] * 2]
    block = gpu_likelihood.BLOCK_FEATURES, gpu_likelihood.BLOCK_POSITIONS
    source = triton.compiler.ASTSource(
        kernel,
        dict(zip(kernel.arg_names, types, strict=True)),
        dict(zip(kernel.arg_names[-2:], block, strict=True)),
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    assert triton.compile(source, target, gpu_likelihood.LAUNCH_OPTIONS).asm["cubin"]
