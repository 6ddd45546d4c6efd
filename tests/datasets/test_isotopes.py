import numpy as np
import pandas as pd
import pytest
from numpy import nan

from metbench.datasets.preprocessing.normalization import (
    get_families,
    normalize_metabolites,
)
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import split_isotopologue
from metbench.datasets.study import Cohort, Study

COUNTS = {
    "citrate M+0": [70, 40, 10, 0],
    "Citrate m+1": [5, 0, 10, 0],
    "citrate_m2": [25, 60, 80, 0],
    "pyruvate M+0": [50, 20, 9, 30],
    "pyruvate M+3": [50, 80, 0, 70],
}


def make_study(columns=COUNTS, units="isotopologues", **settings):
    table = pd.DataFrame(columns)
    cohort = Cohort("c", pd.DataFrame({"G": range(len(table))}), table, metabolite_units=units)
    return Study("s", {"c": cohort}, **settings)


@pytest.mark.parametrize("name", ["a-KG M+2", "a-KG m+2", "a-KG_m2", "a-KG.M.2", "a-KG [M+2]"])
def test_split_isotopologue_parses_each_spelling(name):
    assert split_isotopologue(name) == ("a-KG", 2)


def test_normalize_converts_ion_counts_and_drops_rare_isotopologues():
    levels = normalize_metabolites(make_study())["c"]
    np.testing.assert_array_equal(levels["citrate M+2"], [0.25, 0.6, 0.8, nan])
    np.testing.assert_array_equal(levels["pyruvate M+3"], [0.5, 0.8, 0.25, 0.7])
    assert "Citrate M+1" not in levels
    assert "Citrate M+1" in normalize_metabolites(make_study(), filtered=False)["c"]
    assert "Citrate M+1" in normalize_metabolites(make_study(min_fraction=0.04))["c"]


def test_normalize_marks_a_sample_without_the_reference_unknown():
    levels = normalize_metabolites(make_study(isotope_reference="Pyruvate_m3", min_fraction=0.51))[
        "c"
    ]
    assert levels.columns.tolist() == ["citrate M+2"]
    np.testing.assert_allclose(levels["citrate M+2"], [0.5, 0.75, nan, nan])


def test_min_fraction_uses_only_visible_fractions():
    study = make_study(min_fraction=0.5)
    hidden = study.cohorts["c"].hide(["2"], study.metabolites)
    assert "citrate M+2" in normalize_metabolites(study)["c"]
    assert (
        "citrate M+2" not in normalize_metabolites(Study("s", {"c": hidden}, min_fraction=0.5))["c"]
    )


def test_normalize_keeps_given_fractions():
    levels = normalize_metabolites(make_study({"a M+2": [0.4, 0.6, -0.01, nan]}, "fractions"))["c"]
    np.testing.assert_array_equal(levels["a M+2"], [0.4, 0.6, 0.2, nan])


def test_get_families_excludes_the_reference_family():
    study = make_study(isotope_reference="pyruvate M+3")
    assert get_families(study, study.metabolites).to_dict() == dict.fromkeys(
        ["citrate M+0", "Citrate M+1", "citrate M+2"], "citrate"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": {"citrate": [1]}}, "does not name an isotopologue"),
        ({"columns": {"a M+2": [1], "b M+3": [1]}}, "metabolite_units: fractions"),
        ({"columns": {"a M+2": [1], "a_m2": [1]}}, "are one metabolite"),
        ({"columns": {"a M+2": [40]}, "units": "fractions"}, "divide percentages by 100"),
        ({"columns": {"a M+2": [40]}, "units": "intensity"}, "holds isotopologues"),
        ({"isotope_reference": "glucose M+6"}, "not an isotopologue of cohort 'c'"),
    ],
)
def test_tracing_study_rejects_contradictions(arguments, message):
    with pytest.raises(InputError, match=message):
        make_study(**arguments)
