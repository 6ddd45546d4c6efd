from dataclasses import replace

import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study, load_study
from metbench.datasets.writing import write_study


def simulate_small(**options):
    return load_study("simulated", **{"samples": [8, 9, 10], "genes": 12} | options)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_refused_without_changes(directory, message):
    before = read_files(directory)
    with pytest.raises(InputError, match=message):
        write_study(simulate_small(seed=1), directory)
    assert read_files(directory) == before


@pytest.mark.parametrize(
    ("rna_units", "units"),
    [("counts", "normalized"), ("log", "log"), ("tpm", "isotopologues"), ("tpm", "fractions")],
)
def test_write_study_round_trips_a_simulation(tmp_path, assert_same_study, rna_units, units):
    study = simulate_small(rna_units=rna_units, metabolite_units=units)
    write_study(study, tmp_path)
    loaded = load_study(tmp_path)
    assert_same_study(loaded, study)
    assert loaded.annotations.to_dict() == study.annotations.to_dict()
    assert loaded.isotope_reference == study.isotope_reference


def test_write_study_round_trips_every_setting(tmp_path, assert_same_study):
    study = simulate_small(metabolite_normalization="pqn")
    cohorts = {n: c.with_samples(c.samples.assign(age=50)) for n, c in study.cohorts.items()}
    cohorts["cohort_b"] = replace(cohorts["cohort_b"], metabolite_normalization="tic")
    settings = {
        "source": "no",
        "citation": "Doe J: A title. 2020",
        "terms": "CC0",
        "by_subject": False,
        "subject_ids": "cohort",
        "covariates": ("age",),
        "reference_cohorts": ("cohort_c",),
        "synonyms": {"first": "m01"},
        "gene_names": {"7157": "G01"},
    }
    study = replace(study, cohorts=cohorts, **settings)
    write_study(study, tmp_path)
    loaded = load_study(tmp_path)
    assert {key: getattr(loaded, key) for key in settings} == settings
    assert [c.metabolite_normalization for c in loaded.cohorts.values()] == ["pqn", "tic", "pqn"]
    assert_same_study(loaded, study)


def test_write_study_quotes_labels_and_escapes_formulas(tmp_path, assert_same_study):
    ids, values = ["=1+1", 'a,"b"'], [[1e-7, 0.1 + 0.2], [1e22, 100]]
    levels = pd.DataFrame(values, ids, ["@x", "1,2-diol"])
    study = Study("s", {"c": Cohort("c", pd.DataFrame(values, ids, ["G1", "G2"]), levels)})
    write_study(study, tmp_path)
    assert (tmp_path / "c/rna.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert_same_study(load_study(tmp_path), study)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_write_study_replaces_a_simulation_and_keeps_other_files(tmp_path, has_manifest):
    write_study(simulate_small(rna_units="counts"), tmp_path)
    if not has_manifest:  # As version 0.1 wrote it.
        (tmp_path / ".metbench-simulation").unlink()
    (tmp_path / "cohort_a/notes.md").write_text("mine")
    write_study(simulate_small(samples=[5, 6]), tmp_path)
    assert [len(cohort.rna) for cohort in load_study(tmp_path).cohorts.values()] == [5, 6]
    assert (tmp_path / "cohort_a/notes.md").read_text() == "mine"
    assert not (tmp_path / "gene_lengths.csv").exists()


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    "name", ["cohort_a/metabolites.csv", "study.yaml", "liver/rna.tsv", "gene_lengths.csv"]
)
def test_write_study_refuses_a_users_file_in_a_simulation(tmp_path, name, has_manifest):
    write_study(simulate_small(), tmp_path)
    if not has_manifest:
        (tmp_path / ".metbench-simulation").unlink()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("patient 7,1\n")
    assert_refused_without_changes(tmp_path, "already holds")


def test_write_study_refuses_a_study_that_is_not_a_simulation(tmp_path):
    write_study(replace(simulate_small(), source="my laboratory"), tmp_path)
    assert_refused_without_changes(tmp_path, "already holds cohort_a")


def test_write_study_deletes_nothing_through_a_symbolic_link(tmp_path):
    write_study(simulate_small(), tmp_path / "out")
    (tmp_path / "out/cohort_a").rename(tmp_path / "kept")
    (tmp_path / "out/cohort_a").symlink_to(tmp_path / "kept")
    with pytest.raises(InputError, match="already holds cohort_a"):
        write_study(simulate_small(seed=1), tmp_path / "out")
    assert len(read_files(tmp_path / "kept")) == 3


def test_write_study_refuses_hidden_cells(tmp_path):
    study = simulate_small()
    cohort = study.cohorts["cohort_a"]
    hidden = cohort.hide(cohort.rna.index[:1], study.metabolites)
    with pytest.raises(InputError, match="has unknown cells"):
        write_study(study.with_cohorts({"cohort_a": hidden}), tmp_path)
