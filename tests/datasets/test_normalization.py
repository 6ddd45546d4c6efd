import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy import nan

from metbench.datasets.preprocessing.genes import find_shared_genes
from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.units import METABOLITE_UNITS
from metbench.datasets.study import Cohort, Study, load_study


def make_cohort(columns, units, **options):
    table = pd.DataFrame(columns)
    rna = pd.DataFrame({"G": np.arange(len(table))})
    return Cohort("c", rna, table, metabolite_units=units, **options)


def compute_levels(cohort):
    return normalize_metabolites(Study("s", {cohort.name: cohort}))[cohort.name]


def test_tic_counts_half_the_minimum_for_each_cell_below_detection():
    levels = compute_levels(
        make_cohort({"a": [10, 30, 8], "b": [nan, 20, 0], "c": [4, 50, 90]}, "intensity")
    )
    assert levels["a"].tolist() == [10 / 16, 30 / 100, 8 / 100]
    assert levels["b"].tolist() == [0.1, 0.2, 0.1]


def test_pqn_removes_dilution_despite_one_dominant_metabolite():
    profile, dilutions = np.array([100.0, 200, 300, 400, 1e4]), np.array([[1], [2], [4]])
    table = pd.DataFrame(profile * dilutions, columns=list("abcde"))
    table.loc[2, "e"] *= 50
    levels = compute_levels(make_cohort(table, "intensity", metabolite_normalization="pqn"))
    np.testing.assert_allclose(levels[list("abcd")], np.tile(2 * profile[:4], (3, 1)))
    np.testing.assert_allclose(levels["e"], [2e4, 2e4, 1e6])


def test_pqn_uses_detected_cells_only():
    columns = {"a": [100, 400, nan], "b": [nan, 800, nan], "c": [nan, nan, nan]}
    cohort = make_cohort(columns, "intensity", metabolite_normalization="pqn")
    expected = [[250, 800 / 2.6, nan], [400 / 1.3, 800 / 1.3, nan], [125, 800 / 2.6, nan]]
    np.testing.assert_allclose(compute_levels(cohort), expected)
    assert compute_levels(cohort.hide(["0", "1", "2"], columns)).isna().all(axis=None)


def test_load_study_overrides_the_normalization_of_intensities():
    study = load_study("simulated", censored=0, metabolite_normalization="none")
    assert normalize_metabolites(study)["cohort_a"].equals(study.cohorts["cohort_a"].metabolites)
    with pytest.raises(InputError, match="applies to metabolite_units `intensity`"):
        load_study("simulated", metabolite_units="log", metabolite_normalization="pqn")


def test_cache_is_shared_only_by_copies_with_the_same_metabolites():
    cohort = make_cohort({"m": [1.5, 2, 3.12345]}, "normalized")
    compute_levels(cohort)
    assert cohort.metabolite_cache
    assert cohort.with_genes(cohort.rna.columns).metabolite_cache is cohort.metabolite_cache
    assert cohort.with_samples(cohort.samples).metabolite_cache is cohort.metabolite_cache
    hidden = cohort.hide(["2"], ["m"])
    assert not hidden.metabolite_cache
    assert not cohort.subset(["0"]).metabolite_cache
    assert np.float64(3.12345).tobytes() not in pickle.dumps(hidden)


def test_cache_is_safe_against_edits_in_place():
    cohort = make_cohort({"m": [1.5, 2, 3]}, "normalized")
    levels = compute_levels(cohort)
    levels.iloc[0, 0] = 99
    assert compute_levels(cohort)["m"].tolist() == [1.5, 2, 3]
    cohort.metabolites["m"] = [1.5, 2, 7]
    assert compute_levels(cohort)["m"].tolist() == [1.5, 2, 7]


@pytest.mark.parametrize(
    ("units", "values", "expected"),
    [
        ("normalized", [nan, 0, 4, 6], [2, 2, 4, 6]),
        ("normalized", [1, 1, 4, 6], [2, 2, 4, 6]),
        ("normalized", [1, 3, 3, 6], [1, 3, 3, 6]),
        ("normalized", [nan, -2, 0, 6], [-3, -2, 0, 6]),
        ("log", [nan, 0, 14, 16], [13, 13, 14, 16]),
        ("log", [nan, -1.5, 0, 2], [-2.5, -1.5, 0, 2]),
        ("log", [-3, -3, 0, 2], [-1, -1, 0, 2]),
        ("log", [nan, nan, nan, nan], [nan, nan, nan, nan]),
    ],
)
def test_normalize_ties_cells_below_detection_at_a_floor(units, values, expected):
    np.testing.assert_array_equal(compute_levels(make_cohort({"m": values}, units))["m"], expected)


def test_normalize_ignores_hidden_cells_in_ties_and_floors():
    cohort = make_cohort({"m": [1, 1, 4, nan], "n": [2, 8, 9, nan]}, "normalized")
    levels = compute_levels(cohort.hide(["0"], ["m", "n"]))
    np.testing.assert_array_equal(levels.T, [[nan, 1, 4, 0.5], [nan, 8, 9, 4]])


@pytest.mark.parametrize(
    ("units", "normalization"),
    [*((units, "tic") for units in METABOLITE_UNITS), ("intensity", "pqn"), ("intensity", "none")],
)
@pytest.mark.parametrize("seed", range(3))
def test_normalize_is_independent_of_hidden_values(units, normalization, seed):
    study = load_study("simulated", genes=20, metabolites=15, metabolite_units=units)
    cohort = replace(study.cohorts["cohort_a"], metabolite_normalization=normalization)
    rng = np.random.default_rng(seed)
    table = cohort.metabolites.copy()
    samples, names = (axis[rng.random(len(axis)) < 0.5] for axis in table.axes)
    choices = [nan, 0, 1e-9, 0.9, -0.05 if units in ("log", "normalized", "fractions") else 1e12]
    table.loc[samples, names] = rng.choice(choices, (len(samples), len(names)))
    altered = replace(cohort, metabolites=table)

    def normalize_visible(target):
        compute_levels(target)  # Fills the cache, which the hidden copy must not inherit.
        cohorts = {**study.cohorts, target.name: target.hide(samples, names)}
        return normalize_metabolites(Study("s", cohorts, None, study.isotope_reference))

    for one, other in zip(
        normalize_visible(cohort).values(), normalize_visible(altered).values(), strict=True
    ):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def test_expression_is_tpm_with_lengths_and_cpm_without():
    counts = pd.DataFrame({"A": [10, 30], "B": [30, 10], "C": [60, 10]})
    cpm = Cohort("c", counts, rna_units="counts").expression
    np.testing.assert_allclose(cpm, [[1e5, 3e5, 6e5], [6e5, 2e5, 2e5]])
    tpm = Cohort("c", counts, rna_units="counts", gene_lengths=pd.Series({"A": 1, "B": 3}))
    np.testing.assert_allclose(tpm.expression, [[5e5, 5e5], [9e5, 1e5]])


def test_expression_drops_or_imputes_genes_with_missing_values():
    rna = pd.DataFrame({"few": [1, 2, nan, 4, 9], "many": [1, nan, nan, 4, 5]})
    assert Cohort("c", rna).expression.to_dict("list") == {"few": [1, 2, 3, 4, 9]}


def test_find_shared_genes_requires_variation_in_every_table():
    one = pd.DataFrame({"C": [1, 2], "A": [1, 2], "B": [1, 2], "D": [1, 2]})
    other = pd.DataFrame({"A": [3, 4], "B": [5, 5], "C": [0, 1]})
    assert find_shared_genes([one, other]).tolist() == ["A", "C"]


def test_find_shared_genes_shows_example_ids_when_few_are_shared():
    symbols = pd.DataFrame(np.eye(50), columns=["X", *(f"SYM{i}" for i in range(49))])
    ensembl = pd.DataFrame(np.eye(50), columns=["X", *(f"ENSG{i}" for i in range(49))])
    with pytest.raises(InputError, match=r"SYM\d+.*ENSG\d+"):
        find_shared_genes([symbols, ensembl])
