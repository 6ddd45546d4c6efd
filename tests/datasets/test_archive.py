import numpy as np
import pandas as pd
import pytest

from metbench.datasets.loaders.archive import read_unitedmet_tables
from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import load_study

MAPPING = pd.DataFrame(
    {
        "MetabID": ["C3L-1-T", "C3L-2-T", "C3L-3-T", "C3L-3-A", "M1", "M2"],
        "RNAID": ["C3L-1-T", "C3L-2-T", "C3L-3-T", "C3L-3-A", "R2", "R1"],
        "TN": ["Tumor", "Tumor", "Tumor", "Normal", "Tumor", "Normal"],
        "sub_dir": ["CPTAC", "CPTAC", "CPTAC_val", "CPTAC_val", "RC18", "RC18"],
    }
)


@pytest.fixture
def create_archive(write, tmp_path):
    """Each sample's row number in the mapping is its gene G and its citrate."""

    def create(mapping):
        write("data/MasterMapping_ccRCC.csv", mapping.to_csv(index=False))
        write("data/RNA_matched_imputation/matched_tpm_TCGA.csv", "x")
        for name, rows in mapping.groupby("sub_dir"):
            numbers = rows.index + 1.0
            rna = pd.DataFrame({"G": numbers, "zero": 0}, rows["RNAID"].tolist())
            levels = {"citrate": numbers, "malate": 1000 - numbers, "absent": np.nan}
            levels = pd.DataFrame(levels, rows["MetabID"].tolist()).iloc[::-1]
            write(f"data/RNA_matched_ccRCC/matched_tpm_{name}.csv", rna.to_csv())
            write(f"data/MET_matched_ccRCC/matched_Harmonized_Met_{name}.csv", levels.to_csv())
        return tmp_path

    return create


def assert_paired(study):
    for name, levels in normalize_metabolites(study).items():
        assert levels.columns.tolist() == ["citrate", "malate"]
        np.testing.assert_allclose(levels["citrate"] * 1000, study.cohorts[name].rna["G"])


@pytest.mark.parametrize("inner", ["", "data", "data/MET_matched_ccRCC"])
def test_archive_pairs_samples_through_the_mapping(create_archive, inner):
    study = load_study(create_archive(MAPPING) / inner)
    assert list(study.cohorts) == ["CPTAC", "CPTAC_val", "RC18"]
    assert_paired(study)
    assert study.cohorts["CPTAC_val"].samples["subject"].tolist() == ["C3L-3", "C3L-3"]
    assert study.cohorts["RC18"].samples["group"].to_dict() == {"R1": "Normal", "R2": "Tumor"}


def test_archive_reads_the_loose_files_of_the_record(create_archive):
    directory = create_archive(MAPPING)
    loose = directory / "loose"
    loose.mkdir()
    for path in [*directory.glob("data/*_ccRCC/*"), *directory.glob("data/*.csv")]:
        path.rename(loose / path.name.replace("Met_RC", "RawData_RC"))
    files = sorted(loose.glob("matched_*"))
    for study in load_study(loose), read_unitedmet_tables(files, loose / "MasterMapping_ccRCC.csv"):
        assert list(study.cohorts) == ["CPTAC", "CPTAC_val", "RC18"]
        assert_paired(study)


def test_archive_pairs_the_samples_of_the_real_mapping(real_data, create_archive):
    mapping = pd.read_csv(real_data / "unitedmet_layout" / "MasterMapping_ccRCC.csv")
    study = load_study(create_archive(mapping))
    assert [len(cohort.metabolites) for cohort in study.cohorts.values()] == [50, 71, 144, 76]
    assert_paired(study)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("MasterMapping_ccRCC.csv", "It pairs the samples"),
        ("RNA_matched_ccRCC/matched_tpm_RC18.csv", "RC18.csv has no RNA table"),
    ],
)
def test_archive_names_a_missing_file(create_archive, file, message):
    directory = create_archive(MAPPING)
    (directory / "data" / file).unlink()
    with pytest.raises(InputError, match=message):
        load_study(directory)


def test_archive_sets_the_isotope_reference_and_never_pairs_by_position(write, tmp_path):
    write("RNA_matched_MITO/matched_tpm_MITO1.csv", ",G\nx,1\ny,2\n")
    header = ",Citrate m+2,Pyruvate m+3\n"
    write("MET_matched_MITO/matched_isotope_MITO1.csv", header + "x,0.2,0.4\ny,0.3,0.5\n")
    levels = normalize_metabolites(load_study(tmp_path))["MITO1"]
    assert levels.to_dict("list") == {"Citrate M+2": [0.5, 0.6]}
    write("MET_matched_MITO/matched_isotope_MITO1.csv", header + "a,0.2,0.4\nb,0.3,0.5\n")
    with pytest.raises(InputError, match="never pairs by position"):
        load_study(tmp_path)
