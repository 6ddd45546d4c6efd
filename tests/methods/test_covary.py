from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from metbench.datasets.study import load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import FeatureMask, HeldOut, SampleMask
from metbench.harness.splitting.split import make_splits
from metbench.methods import Problem, unit_ranks
from metbench.methods.covary import Covary, gaussian_process, kernels
from metbench.methods.covary.method import compute_rank_moments
from metbench.methods.ridge import Ridge

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_problem(rna, levels, sizes, hidden_count=None):
    """The last cohort is the target, and the first `hidden_count` metabolites are hidden in it."""
    samples = pd.DataFrame({"cohort": np.repeat(range(len(sizes)), sizes), "rna_units": "log"})
    levels = pd.DataFrame(levels, copy=True)
    truth = levels.iloc[-sizes[-1] :, :hidden_count].copy()
    levels.loc[truth.index, truth.columns] = np.nan
    return Problem(pd.DataFrame(rna), levels, samples, truth.index, truth.columns, 0), truth


def compute_rho(method, problem, truth):
    return score_metabolites(method.predict(problem).mean, truth)["rho"].mean()


def compute_errors_by_third(method, cases):
    predictions = [(method.predict(problem), truth) for problem, truth in cases]
    sd = np.concatenate([np.ravel(p.sd[t.columns]) for p, t in predictions])
    error = np.concatenate([np.ravel(unit_ranks(t) - p.mean[t.columns]) for p, t in predictions])
    return [np.sqrt(np.mean(z**2)) for z in np.array_split((error / sd)[sd.argsort()], 3)]


@pytest.mark.parametrize(("gene_count", "max_exact_samples"), [(30, 16), (5, 8)])
def test_gaussian_process_matches_the_textbook_formulas(gene_count, max_exact_samples, rng):
    """The second case is low-rank, with landmarks that span the genes."""
    cohorts, reference, target = np.repeat([0, 1, 2], 8), np.arange(16), np.arange(16, 24)
    kernel, y = (
        kernels.compute_linear_kernel(rng.normal(size=(24, gene_count)), cohorts),
        rng.normal(size=(16, 1)),
    )
    candidate = gaussian_process.build_candidate(
        kernel, reference, target, cohorts, max_exact_samples
    )
    fit = gaussian_process.fit_gaussian_process([candidate], y)

    contrasts = linalg.null_space(pd.get_dummies(cohorts[:16]).to_numpy(float).T)
    z, cross = contrasts.T @ y[:, 0], kernel[16:, :16] @ contrasts
    mean, variance, evidence = 0, 0, []
    for ratio, weight in zip(gaussian_process.NOISE_RATIOS, fit.weights.ravel(), strict=True):
        covariance = contrasts.T @ kernel[:16, :16] @ contrasts + ratio * np.eye(14)
        inverse = np.linalg.inv(covariance)
        scale = z @ inverse @ z / 14
        evidence.append(stats.multivariate_normal(cov=scale * covariance).logpdf(z))
        mean += weight * cross @ inverse @ z
        variance += weight * scale * (np.diag(kernel[16:, 16:] - cross @ inverse @ cross.T) + ratio)
    np.testing.assert_allclose(fit.mean[:, 0], mean)
    np.testing.assert_allclose(fit.variance[:, 0], variance)
    np.testing.assert_array_equal(fit.weights.ravel().argsort(), np.argsort(evidence))


def test_conservation_is_the_cosine_of_gene_covariances(rng):
    loadings = rng.normal(size=(2, 9))
    tables = [rng.normal(size=(n, 2)) @ loadings + rng.normal(size=(n, 9)) for n in (20, 15)]
    a, b = (x.T @ x * (1 - np.eye(9)) for x in tables)
    cosine = (a * b).sum(axis=0) / np.linalg.norm(a, axis=0) / np.linalg.norm(b, axis=0)
    expected = cosine.clip(kernels.MIN_CONSERVATION)
    np.testing.assert_allclose(kernels.compute_conservation(*tables) ** 2, expected, rtol=1e-4)


def test_rank_moments_match_sampled_ranks(rng):
    mean, variance = rng.normal(3, 2, (300, 1)), rng.uniform(0.5, 2, (300, 1))
    draws = rng.normal(mean, np.sqrt(variance), (300, 3000))
    ranks = unit_ranks(pd.DataFrame(draws)).to_numpy()
    ranks = np.where(rng.random(ranks.shape) < 0.2, rng.random(ranks.shape), ranks)
    expected = np.c_[ranks.mean(axis=1), ranks.std(axis=1)]
    np.testing.assert_allclose(
        np.hstack(compute_rank_moments(mean, variance, 0.2)), expected, atol=0.04
    )


def test_drivers_find_one_gene_among_thousands(rng):
    rna = rng.normal(size=(120, 3000))
    case = build_problem(rna, rna[:, :10] + 0.5 * rng.normal(size=(120, 10)), [80, 40])
    assert compute_rho(Covary(), *case) > 0.8
    assert compute_rho(Covary(drivers=0), *case) < 0.6


def test_covary_predicts_from_a_shift_of_all_genes(rng):
    shift = rng.normal(size=(100, 1))
    rna, levels = (shift + 0.5 * rng.normal(size=(100, count)) for count in (50, 3))
    assert compute_rho(Covary(), *build_problem(rna, levels, [60, 40])) > 0.8


def test_covary_uses_visible_metabolites(rng):
    levels = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 30)) + rng.normal(0, 0.3, (100, 30))
    case = build_problem(rng.normal(size=(100, 2000)), levels, [60, 40], hidden_count=10)
    assert compute_rho(Covary(), *case) > 0.8
    assert compute_rho(Covary(visible=False), *case) < 0.3


def test_neighbors_improve_prediction_within_small_classes(rng):
    levels = np.tile(rng.normal(size=(100, 40)), 7) + 1.2 * rng.normal(size=(100, 280))
    case = build_problem(rng.normal(size=(100, 20)), levels, [30, 70], hidden_count=40)
    assert compute_rho(Covary(), *case) > compute_rho(Covary(neighbors=False), *case) + 0.05


def test_importance_ranks_the_planted_predictors_first(rng):
    rna, levels = rng.normal(size=(120, 500)), rng.normal(size=(120, 8))
    levels[:, :2] = np.c_[-rna[:, 77], levels[:, 5]] + 0.4 * rng.normal(size=(120, 2))
    problem, _ = build_problem(rna, levels, [80, 40], hidden_count=2)
    importance = Covary().predict(replace(problem, rna=problem.rna.add_prefix("G"))).importance
    assert importance.shape == (506, 2)
    assert importance.abs().idxmax().tolist() == ["G77", 5]
    assert importance.loc["G77", 0] < -0.5 < 0.5 < importance.loc[5, 1]


def test_importance_reproduces_the_ranks_of_a_linear_model(rng):
    rna = rng.normal(size=(90, 60))
    levels = rna @ rng.normal(size=(60, 3)) + 4 * rng.normal(size=(90, 3))
    problem, _ = build_problem(rna, levels, [60, 30])
    prediction = Covary(local=False, sharing=False, drivers=0).predict(problem)
    genes = stats.zscore(rna[60:])
    linear = pd.DataFrame(genes - genes.mean(axis=1, keepdims=True), problem.target_samples)
    assert (linear @ prediction.importance).corrwith(prediction.mean).min() > 0.98


def test_low_rank_keeps_accuracy_and_calibration(rng):
    factors = rng.normal(size=(400, 5))
    rna = factors @ rng.normal(size=(5, 300)) + 2 * rng.normal(size=(400, 300))
    levels = factors @ rng.normal(size=(5, 20)) + rna[:, :20] + 2 * rng.normal(size=(400, 20))
    case, low_rank = build_problem(rna, levels, [150, 150, 100]), Covary(max_exact_samples=60)
    assert compute_rho(low_rank, *case) == pytest.approx(compute_rho(Covary(), *case), abs=0.02)
    assert compute_errors_by_third(low_rank, [case]) == pytest.approx(
        compute_errors_by_third(Covary(), [case]), abs=0.07
    )


def test_sharing_borrows_from_another_panel(rng):
    rna = rng.normal(size=(280, 60))
    levels = rna @ rng.normal(size=(60, 1)) + 3 * rng.normal(size=(280, 30))
    levels[20:220, :5] = np.nan
    problem, truth = build_problem(rna, levels, [20, 200, 60])
    case = replace(problem, target_metabolites=truth.columns[:5]), truth.iloc[:, :5]
    assert compute_rho(Covary(), *case) > compute_rho(Covary(sharing=False), *case) + 0.2


def test_probes_widen_sd_under_distribution_shift(rng):
    factors = rng.normal(size=(160, 3))
    levels = factors @ rng.normal(size=(3, 80)) + rng.normal(0, 0.3, (160, 80))
    levels[100:] += factors[100:, ::-1] @ rng.normal(size=(3, 80))
    cases = [build_problem(rng.normal(size=(160, 20)), levels, [100, 60], hidden_count=30)]
    assert compute_errors_by_third(Covary(), cases) == pytest.approx([1] * 3, abs=0.25)
    assert max(compute_errors_by_third(Covary(probes=False), cases)) > 1.5


@pytest.mark.parametrize("splitter", [HeldOut(), FeatureMask(), SampleMask()], ids=repr)
def test_covary_beats_ridge_with_calibrated_sd_on_simulated_data(splitter):
    splits, _ = make_splits(load_study("simulated"), {"any": splitter}, repeats=2)
    cases = [(split.problem, split.truth) for split in splits]
    assert (
        np.mean([compute_rho(Covary(), *case) - compute_rho(Ridge(), *case) for case in cases])
        > 0.01
    )
    assert compute_errors_by_third(Covary(), cases) == pytest.approx([1] * 3, abs=0.1)


@pytest.mark.parametrize(
    "part",
    [part for part in fields(Covary) if part.name not in ("probes", "max_exact_samples")],
    ids=lambda part: part.name,
)
def test_each_part_changes_the_prediction(part, rng):
    rna = rng.normal(size=(50, 20))
    problem, _ = build_problem(
        rna, rna[:, :8] + rng.normal(size=(50, 8)), [20, 15, 15], hidden_count=4
    )
    without = Covary(**{part.name: type(part.default)(0)}).predict(problem).mean
    assert np.isfinite(without).all(axis=None)
    assert not np.allclose(without, Covary().predict(problem).mean)


def test_covary_returns_nan_only_for_rarely_known_metabolites(three_cohorts):
    prediction = Covary().predict(three_cohorts)
    for table in (prediction.mean, prediction.sd):
        assert table[["rare", "absent"]].isna().all(axis=None)
        rest = table.drop(columns=["rare", "absent"])
        assert ((rest > 0) & (rest < 1)).all(axis=None)


@pytest.mark.parametrize("sizes", [[5, 1], [5, 2], [1, 6, 4], [3, 2, 9]], ids=str)
@pytest.mark.parametrize(("gene_count", "constant"), [(1, ""), (9, "rna"), (9, "levels")])
def test_covary_accepts_tiny_and_constant_tables(sizes, gene_count, constant, rng):
    rna = rng.normal(size=(sum(sizes), gene_count)) * (constant != "rna") + 0.1
    levels = rng.normal(size=(sum(sizes), 12)) * (constant != "levels")
    prediction = Covary().predict(build_problem(rna, levels, sizes, hidden_count=3)[0])
    assert np.isfinite(prediction.mean).all(axis=None)
    assert (prediction.sd > 0).all(axis=None)


def test_covary_accepts_mixed_rna_units(rng):
    factor = rng.normal(size=(90, 1))
    rna = 6 + factor * rng.normal(size=40) + rng.normal(size=(90, 40))
    rna[60:] = 2 ** rna[60:]
    problem, truth = build_problem(rna, factor + rng.normal(0, 0.3, (90, 4)), [30, 30, 30])
    problem.samples.loc[60:, "rna_units"] = "tpm"
    assert compute_rho(Covary(), problem, truth) > 0.85


@pytest.mark.parametrize(("setting", "value"), [("drivers", -1), ("sharing", "no")])
def test_covary_names_an_invalid_setting(setting, value):
    with pytest.raises(ValueError, match=setting):
        Covary(**{setting: value})


def test_covary_matches_the_expected_scores_on_ccle(real_data):
    splits, _ = make_splits(load_study(real_data / "studies" / "ccle"), {"held_out": HeldOut()})
    scores = [
        score_metabolites(Covary().predict(split.problem).mean, split.truth) for split in splits
    ]
    assert np.mean([table["rho"].median() for table in scores]) > 0.18
    assert sum(table["well_predicted"].sum() for table in scores) >= 500
