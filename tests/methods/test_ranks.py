import numpy as np
import pandas as pd
import pytest
from scipy import stats

from metbench.methods import cohort_ranks, rank_gaussian, unit_ranks
from metbench.methods.ranks import standardize


@pytest.mark.parametrize("seed", range(10))
def test_cohort_ranks_match_pandas(seed):
    rng = np.random.default_rng(seed)
    shape = (300, 500) if seed == 9 else rng.integers(1, 30, size=2)  # Several blocks, or one.
    choices = [
        np.nan if seed % 3 == 1 else 2,
        -np.inf,
        np.inf,
        -0.0,
        0,
        1,
        *rng.normal(size=seed**2),
    ]
    values = pd.DataFrame(rng.choice(choices, shape), rng.permutation(shape[0]))
    cohorts = pd.Series(rng.choice(list("abc"), shape[0]))  # in another order than the values
    groups = values.groupby(cohorts)
    expected = groups.rank() / (groups.transform("count") + 1)
    pd.testing.assert_frame_equal(cohort_ranks(values, cohorts), expected)
    np.testing.assert_allclose(rank_gaussian(values, cohorts), stats.norm.ppf(expected))


def test_rank_gaussian_accepts_a_table_without_columns():
    assert rank_gaussian(pd.DataFrame(index=[0, 1]), pd.Series(["a", "a"])).shape == (2, 0)


def test_unit_ranks_start_at_zero_and_average_ties():
    values = pd.DataFrame({"m": [5, 1, np.nan, 7, 5]})
    np.testing.assert_array_equal(unit_ranks(values)["m"], [0.375, 0, np.nan, 0.75, 0.375])


def test_standardize_uses_the_reference_and_zeroes_its_constant_columns():
    values = pd.DataFrame({"varying": [1.0, 2, 6, 9], "constant": [0.1, 0.1, 0.1, 5]})
    scores = standardize(values, reference=values[:3])
    np.testing.assert_allclose(scores["varying"], stats.zmap(values["varying"], [1, 2, 6]))
    assert (scores["constant"] == 0).all()
    assert standardize(values.to_numpy(np.float32)).dtype == np.float32


@pytest.mark.parametrize("convert", [list, np.array, pd.Categorical])
def test_cohort_ranks_take_unlabeled_cohorts_by_position(convert):
    values = pd.DataFrame({"x": [3.0, 1.0, 2.0, 0.0]}, list("dcba"))
    expected = cohort_ranks(values, pd.Series(list("uuvv"), values.index)[::-1])
    pd.testing.assert_frame_equal(cohort_ranks(values, convert(list("uuvv"))), expected)
