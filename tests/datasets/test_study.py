import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study, load_study

RNA = pd.DataFrame({"B": [1, 2, np.nan, 4, 9], "A": [5, 6, 7, 8, 9]}, index=list("edcba"))


def test_cohort_sorts_its_tables_and_aligns_them_by_label():
    metabolites = pd.DataFrame({"Urea": [1, 2], "alanine": [3, 4]}, index=["e", "a"])
    samples = pd.DataFrame({"subject": [7, 7], "age": [50, 50]}, index=["e", "b"])
    cohort = Cohort("c", RNA, metabolites, samples)
    assert cohort.rna.loc["e"].to_dict() == {"A": 5, "B": 1}
    assert cohort.rna.index.tolist() == list("abcde")
    assert cohort.metabolites.to_dict("split") == {
        "index": ["a", "e"],
        "columns": ["alanine", "Urea"],
        "data": [[4, 2], [3, 1]],
    }
    assert cohort.samples["subject"].tolist() == ["c/a", "7", "c/c", "c/d", "7"]
    assert set(cohort.samples["group"]) == {"all"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rna": RNA.iloc[[0, 0]]}, "sample 'e' appears more than once"),
        ({"rna": -RNA}, "cannot be negative"),
        ({"rna": RNA * np.inf}, "is inf"),
        ({"rna": RNA.assign(A="high")}, "numbers only"),
        ({"rna": RNA, "rna_units": "fpkm"}, "counts, tpm, log"),
        ({"rna": RNA, "metabolite_normalization": "sum"}, "tic, pqn, none"),
        ({"rna": RNA, "metabolites": pd.DataFrame({"m": [1]}, ["z"])}, "'z' has metabolites but"),
    ],
)
def test_cohort_rejects_invalid_tables(arguments, message):
    with pytest.raises(InputError, match=message):
        Cohort("c", **arguments)


def test_subset_keeps_the_whole_cohorts_imputed_medians_and_subjects():
    subset = Cohort("c", RNA).subset(["c", "a"], name="half")
    assert subset.name == "half"
    assert subset.expression["B"].to_dict() == {"a": 9, "c": 3}
    assert subset.samples["subject"].tolist() == ["c/a", "c/c"]


def test_hide_erases_values_cumulatively():
    cohort = Cohort("c", RNA, RNA.fillna(3) + 0.12345)
    hidden = cohort.hide(["a"], ["A"]).hide(["b", "absent"], ["B"])
    assert hidden.unknown.stack().loc[lambda s: s].index.tolist() == [("a", "A"), ("b", "B")]
    assert hidden.metabolites.isna().equals(hidden.unknown)
    assert np.float64(4.12345).tobytes() in pickle.dumps(cohort)
    assert np.float64(4.12345).tobytes() not in pickle.dumps(hidden)


def test_study_unifies_spellings_and_records_the_originals():
    spellings = {"z": "ATP", "y": " atp", "x": "ATP"}
    cohorts = {n: Cohort(n, RNA, RNA[["A"]].set_axis([s], axis=1)) for n, s in spellings.items()}
    study = Study("s", cohorts, pd.DataFrame({"class": ["Energy", "Other"]}, ["Atp", "absent"]))
    assert list(study.cohorts) == ["x", "y", "z"]
    assert study.metabolites.tolist() == ["ATP"]
    assert study.cohorts["y"].spellings == {"ATP": " atp"}
    assert study.annotations["class"].to_dict() == {"ATP": "Energy"}


def test_select_keeps_the_named_cohorts():
    study = load_study("simulated", genes=10)
    assert list(study.select(["cohort_c", "cohort_a"]).cohorts) == ["cohort_a", "cohort_c"]
    with pytest.raises(InputError, match=r"no cohort 'liver'. Choose from: cohort_a"):
        study.select(["liver"])


def test_select_drops_the_warnings_and_reference_flags_of_other_cohorts():
    study = Study("s", {name: Cohort(name, RNA) for name in "ab"}, reference_cohorts=("b",))
    assert [text[:2] for text in study.warnings] == ["a:", "b:"]
    selected = study.select(["a"])
    assert (selected.warnings, selected.reference_cohorts) == (study.warnings[:1], ())


@pytest.mark.parametrize(
    ("field", "actual", "declared", "message"),
    [
        ("metabolite_units", "intensity", "log", "too large.*Set metabolite_units to intensity"),
        ("metabolite_units", "log", "intensity", "as a logarithm. Set metabolite_units to log"),
        ("rna_units", "tpm", "log", "too large.*Set rna_units to counts or tpm"),
        ("rna_units", "counts", "log", "too large"),
        ("rna_units", "log", "tpm", "Set rna_units to log"),
        ("rna_units", "log", "counts", "Set rna_units to log"),
        ("rna_units", "counts", "tpm", "like raw counts. Set rna_units to counts"),
    ],
)
def test_cohort_rejects_units_that_the_values_contradict(field, actual, declared, message):
    study = load_study("simulated", samples=[20], genes=5000, **{field: actual})
    assert study.warnings == ()
    with pytest.raises(InputError, match=message):
        replace(study.cohorts["cohort_a"], **{field: declared})


@pytest.mark.parametrize("declared", ["log", "intensity"])
def test_study_warns_about_units_that_are_only_doubtful(declared):
    cohort = load_study("simulated", metabolite_units="normalized").cohorts["cohort_a"]
    study = Study("s", {"cohort_a": replace(cohort, metabolite_units=declared)})
    (warning,) = study.warnings
    assert warning.startswith(f"cohort_a: metabolite_units is {declared}, but")
    assert replace(study, name="copy").warnings == study.warnings


@pytest.mark.parametrize(
    ("file", "units", "contradicted"),
    [
        ("kidney_targets/KICH_rna.csv.gz", "tpm", "log"),
        ("kidney_targets/KIRC_rna.csv.gz", "log", "tpm"),
        ("kirc_multiomics/mrna.csv.gz", "tpm", "log"),
        ("studies/ccle/lung/rna.csv.gz", "log", "tpm"),
        ("studies/tumours/PDAC/rna.csv.gz", "log", "counts"),
        ("studies/rat/vastus/rna.csv.gz", "counts", "tpm"),
        ("studies/ccle/lung/metabolites.csv", "log", "intensity"),
        ("studies/tumours/RC18/metabolites.csv", "log", "intensity"),
        ("studies/ccle_raw/lung/metabolites.csv", "intensity", "log"),
        ("breast_survival/metabolites.csv", "intensity", "log"),
    ],
)
def test_cohort_accepts_real_data_in_its_own_units_only(real_data, file, units, contradicted):
    table = pd.read_csv(real_data / file, index_col=0)

    def build_cohort(units):
        if "rna" in file:
            return Cohort("c", table, rna_units=units)
        return Cohort("c", pd.DataFrame({"G": 100.0}, table.index), table, metabolite_units=units)

    assert build_cohort(units).warnings == ()
    with pytest.raises(InputError):
        build_cohort(contradicted)


def test_study_has_a_short_repr_and_escapes_its_html():
    study = Study("<s>", {"<b>": Cohort("<b>", RNA, RNA)}, citation="<i>")
    assert repr(study) == "<Study '<s>': 5 samples, 2 metabolites, cohorts <b>>"
    page = study._repr_html_()
    assert all(text in page for text in ("Study &lt;s&gt;", "<td>&lt;b&gt;</td>", "&lt;i&gt;"))
