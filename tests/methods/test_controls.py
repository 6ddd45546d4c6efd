from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

from metbench.methods.controls import GroupMean, Random


def test_random_depends_only_on_the_seed(three_cohorts):
    noise = Random().predict(three_cohorts).mean
    assert noise.equals(Random().predict(replace(three_cohorts, rna=-three_cohorts.rna)).mean)
    assert (noise != Random().predict(replace(three_cohorts, seed=8)).mean).all(axis=None)


def test_group_mean_averages_ranks_within_cohorts(three_cohorts):
    values = three_cohorts.metabolites["5'-AMP"].to_numpy()
    ranks = np.append(rankdata(values[15:40]) / 26, rankdata(values[40:]) / 21)
    three_cohorts.samples.loc["1e5", "group"] = "unseen"
    mean = GroupMean().predict(three_cohorts).mean
    expected = [ranks[1::2].mean(), ranks[::2].mean(), 0.5]
    assert mean["5'-AMP"].iloc[:3].tolist() == pytest.approx(expected)
    assert (mean["absent"] == 0.5).all()


def test_group_mean_is_constant_for_a_reference_of_one_group(three_cohorts):
    three_cohorts.samples.loc[three_cohorts.samples["cohort"] != "c", "group"] = "T"
    assert (GroupMean().predict(three_cohorts).mean == 0.5).all(axis=None)
