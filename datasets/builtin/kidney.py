"""The UnitedMet paper's kidney cancer data: all four cohorts (`ccrcc`), or RC20 alone (`rc20`)."""

import json
from dataclasses import replace

import pandas as pd

from metbench.datasets.builtin.camp import locate_annotations, read_annotations
from metbench.datasets.builtin.download import RemoteFile, download_files, locate_file, locate_files
from metbench.datasets.builtin.tables import (
    Paths,
    make_annotations,
    read_r_object,
    transpose_matrix,
)
from metbench.datasets.loaders import archive
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study

_RC20_DIRECTORY = (
    "biodatalab/iModMix/9598c493f8f5c59610908903ab9bb076050c89a8/inst/Example_data/ccRCC4_Data"
)
_RC20_FILES = {
    "RNA_exp.rds": ("sha256:98fa995e988f0bd0a0d2b2110672256c387de81d49183c6a28d5587d755ff24b"),
    "Metab_exp.rds": ("sha256:f4a725e945303d811e5e9c361481fb64c91056d47ee1c6d490be66cd2dbe7fe0"),
    "Metab_annot.rds": ("sha256:3e1f3e1db536f594434274f5f822b435a021989cf3c6455f0710dd7c699266a5"),
    "Metadata.rds": ("sha256:8aae28a78f2858aa4187271f8e10cb5a6004fe6f55a0e072b30e7d8fceca56d1"),
}
_MAPPING_REPOSITORY = "reznik-lab/UnitedMet/a9a5a5c3d8980eab90843d47d3e7d32948e319fc"
_MAPPING_FILES = {
    "data/MasterMapping_ccRCC.csv": (
        "sha256:89d332e20d85b266b1d7a9c0170de1b2015ceb349a911d961b1a603425662b4c"
    ),
}
_ZENODO_URL = "https://zenodo.org/api/records/11286535"
_ZENODO_DIRECTORY = "zenodo/11286535"
_ZENODO_FILES = (
    *(f"matched_tpm_{cohort}.csv" for cohort in ("CPTAC", "CPTAC_val", "RC18", "RC20")),
    *(f"matched_Harmonized_Met_{cohort}.csv" for cohort in ("CPTAC", "CPTAC_val")),
    *(f"matched_Harmonized_RawData_{cohort}.csv" for cohort in ("RC18", "RC20")),
)


def locate_rc20() -> dict[str, RemoteFile]:
    """Resolve the files of `rc20`."""
    return locate_files(_RC20_DIRECTORY, _RC20_FILES)


def parse_rc20(paths: Paths) -> Study:
    """Build `rc20`: one cohort of counts and log2 levels."""
    counts, levels = (
        transpose_matrix(read_r_object(paths[name]).set_index("Feature_ID"))
        for name in ("RNA_exp.rds", "Metab_exp.rds")
    )
    features = read_r_object(paths["Metab_annot.rds"]).set_index("Feature_ID")
    levels = levels.rename(columns=features["Metabolite"].to_dict())
    samples = read_r_object(paths["Metadata.rds"]).set_index("Sample")
    samples = samples.rename(columns={"TN": "group", "Histology": "histology"})
    cohort = Cohort("RC20", counts, levels, samples, "counts", "log")
    annotations = make_annotations(features["Metabolite"], features["H_SUPER_PATHWAY"])
    return Study("rc20", {"RC20": cohort}, annotations)


def locate_ccrcc() -> dict[str, RemoteFile]:
    """Resolve the files of `ccrcc`. This downloads the Zenodo record's list of checksums."""

    def locate_table(name: str, checksum: str) -> RemoteFile:
        url = f"{_ZENODO_URL}/files/{name}/content"
        return locate_file(f"{_ZENODO_DIRECTORY}/{name}", checksum, url)

    files = locate_files(_MAPPING_REPOSITORY, _MAPPING_FILES) | locate_annotations()
    record = locate_file(f"{_ZENODO_DIRECTORY}/record.json", "json:", _ZENODO_URL)
    download_files([record, *files.values()], [locate_table(name, "") for name in _ZENODO_FILES])
    try:
        entries = json.loads(record.path.read_bytes())["files"]
        checksums = {entry["key"]: entry["checksum"].removeprefix("md5:") for entry in entries}
        return files | {
            name: locate_table(name, f"md5:{checksums[name]}") for name in _ZENODO_FILES
        }
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{record.path} does not list the checksums of the record's eight tables ({error!r}). "
            "Delete it to download it again, or save the tables and MasterMapping_ccRCC.csv in one "
            "directory and pass that as study."
        ) from error


def parse_ccrcc(paths: Paths) -> Study:
    """Build `ccrcc` as the authors' archive is read, and add the atlas's classes and IDs."""
    mapping_file = paths["MasterMapping_ccRCC.csv"]
    study = archive.read_unitedmet_tables([paths[name] for name in _ZENODO_FILES], mapping_file)
    # The atlas's ID shows which samples `rc20`, `tumours` and `camp` hold too.
    aliases = pd.read_csv(mapping_file, index_col="RNAID", dtype=str)["CommonID"]
    cohorts = {
        name: cohort.with_samples(cohort.samples.assign(alias=aliases))
        for name, cohort in study.cohorts.items()
    }
    return replace(study, cohorts=cohorts, annotations=read_annotations(paths))
