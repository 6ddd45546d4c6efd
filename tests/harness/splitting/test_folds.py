from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import KFold, Mask
from metbench.harness.splitting.split import make_splits
from metbench.methods import Prediction
from metbench.methods.controls import GroupMean, Random


def make_split(study, splitter=None, **options):
    return make_splits(study, {"kfold": splitter or KFold()}, targets=["cohort_c"], **options)[0][0]


def predict_reference_mean(problem):
    means = problem.metabolites[problem.target_metabolites].mean()
    return Prediction(pd.DataFrame(means.to_dict(), problem.target_samples))


def test_kfold_partitions_the_subjects(tiny):
    split = make_split(tiny)
    subjects = [set(fold.samples["subject"]) for fold in split.folds]
    assert sum(map(len, subjects)) == tiny.cohorts["cohort_c"].samples["subject"].nunique()
    assert sorted(s for fold in split.folds for s in fold.truth.index) == list(split.truth.index)
    assert len(split.truth) == 32
    assert len({fold.problem.seed for fold in split.folds}) == 5


def test_kfold_problem_is_independent_of_the_hidden_fold(tiny):
    fold, cohort = make_split(tiny).folds[2], tiny.cohorts["cohort_c"]
    values = cohort.metabolites.copy()
    values.loc[fold.view.target_ids] = values.loc[fold.view.target_ids] ** 0.5
    study = replace(tiny, cohorts={"cohort_c": replace(cohort, metabolites=values)})
    other = make_split(study).folds[2]
    assert other.problem.metabolites.equals(fold.problem.metabolites)
    assert not other.truth.equals(fold.truth)


def test_kfold_scores_the_reference_mean_zero(tiny):
    split = make_split(tiny)
    predictions = [predict_reference_mean(fold.problem) for fold in split.folds]
    pooled = pd.concat(prediction.mean for prediction in predictions)
    assert score_metabolites(pooled, split.truth)["rho"].mean() < -0.15
    combined = split.combine_predictions(predictions).mean
    assert (score_metabolites(combined, split.truth)["rho"] == 0).all()


def score_method(method, split):
    combined = split.combine_predictions([method.predict(fold.problem) for fold in split.folds])
    return score_metabolites(
        combined.mean, split.truth, split.samples["group"], split.samples["fold"]
    )


def test_kfold_scores_the_controls_zero(simulated):
    study = simulated(samples=[8, 8, 80], metabolites=200)
    split = make_split(study)
    assert score_method(Random(), split)["rho"].mean() == pytest.approx(0, abs=0.025)
    assert score_method(GroupMean(), split)["rho_within"].abs().max() < 1e-12
    assert score_method(GroupMean(), split)["rho"].mean() > 0.05


def test_combine_predictions_ranks_within_folds_and_keeps_the_units(tiny):
    split = make_split(tiny, KFold(2))
    weights = pd.DataFrame(1.0, ["gene"], split.truth.columns)

    def combine(shift):
        first, second = (fold.truth for fold in split.folds)
        return split.combine_predictions(
            [
                Prediction(first, first, {}, weights),
                Prediction(second + shift, second, {}, 3 * weights),
            ]
        )

    combined = combine(0)
    assert combined.mean.rank().equals(combine(100).mean.rank())
    assert score_metabolites(combined.mean, split.truth)["rho"].mean() > 0.9
    np.testing.assert_allclose(combined.mean.mean(), split.truth.mean())
    np.testing.assert_allclose(combined.mean.std(), split.truth.std(), rtol=0.2)
    assert combined.sd.equals(split.truth)
    assert combined.importance.equals(2 * weights)


def test_kfold_subsamples_the_reference_of_each_fold(tiny):
    whole, half = (make_split(tiny, reference_fractions=[fraction]) for fraction in (1, 0.5))
    assert half.truth.equals(whole.truth)
    assert half.reference_size < 0.7 * whole.reference_size


def test_kfold_skips_folds_that_are_too_small_to_rank(tiny):
    splits, [skip] = make_splits(tiny, {"kfold": KFold(20)}, targets=["cohort_a"])
    assert not splits
    assert "Use fewer folds" in skip.reason


def test_kfold_split_has_no_single_problem(tiny):
    with pytest.raises(InputError, match=r"split\.folds"):
        _ = make_split(tiny).problem
    with pytest.raises(InputError, match="expected 5"):
        make_split(tiny).combine_predictions([])


def test_make_splits_rejects_overlapping_folds(tiny):
    class Overlapping:
        def mask(self, target, rng):
            return [Mask(target.samples.index[i : i + 8], target.metabolites) for i in (0, 4)]

    with pytest.raises(InputError, match="several of its masks"):
        make_split(tiny, Overlapping())
