"""The Cancer Atlas of Metabolic Profiles: all of it (`camp`), or four small cohorts (`tumours`)."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from metbench.datasets.builtin.download import RemoteFile, locate_file, locate_files
from metbench.datasets.builtin.tables import (
    Paths,
    make_annotations,
    read_r_object,
    transpose_matrix,
)
from metbench.datasets.preprocessing.genes import merge_genes
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import get_name_key, unify_spellings
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.units import check_choice

type _Part = tuple[str, str]
"""A data set of the atlas and a tissue, which together name one RNA and one metabolite file."""

_REPOSITORY = "reznik-lab/CAMP-shiny-app/d9460db31d2c679833764f3adccd7b4f334b7136"
_ANNOTATION_FILES = {
    "data/selection_options/pancancer_metabolite_annotations.rds": (
        "sha256:ee7d2991cc5cc77316afd3f0fc120501fbc0555321a735c41b335f82d3c632c1"
    ),
}
_MAPPING = "MasterMapping_MetImmune_03_16_2022.csv"
_MAPPING_HASH = "616ade5325f0abf545b70f45593fa0f2ed7738ae"
_ANNOTATION_CSV = "pancancer_metabolite_annotations.csv"
_ANNOTATION_CSV_HASH = "7e05357abab5c093f9011f64f755bd95044f2b64"
_RNA_HASHES = {
    ("BRCA_Tang", "tumor"): "0b9c9f0f9cfa4c75ea2c51b5146c40cf81579b29",
    ("BRCA_Terunuma", "normal"): "511b78959b93e274605954ad0e62c979da609756",
    ("BRCA_Terunuma", "tumor"): "9132fe93a29e43e493f384c18d6a8ffd9f708710",
    ("COAD", "normal"): "ac1c0f006643b47cd00c53fe096986c24a32b349",
    ("COAD", "tumor"): "7a6e01f98f564b81d147272973eaf9debcfdfd4f",
    ("DLBCL", "tumor"): "58d0d3cb357feea3a4b8c5fd856e44d2b87c4c45",
    ("GBM", "normal"): "ca8b7f3cf3cb155511cd114f6155e120cb9892e9",
    ("GBM", "tumor"): "33440241225801dd1d7ad8f015556d2378efffa3",
    ("HCC", "normal"): "69325b43684acdadcfb5b85a9d9b138de6a89c8a",
    ("HCC", "tumor"): "0f9bf24ae15a6450c875396ca34d87d599a2ef12",
    ("LiCa1", "tumor"): "5f81c890600d89dd622755304c4d89e081f9c10c",
    ("LiCa2", "tumor"): "1ed6b3d0840de69f8698238fa857121bb0c221b3",
    ("OV", "tumor"): "7b866578c588f5ae3d084408063a0d12bffed447",
    ("PDAC", "normal"): "3005c809ae63ea5e1a2d8dd76e2b13b682d1c27a",
    ("PDAC", "tumor"): "6734b57fb86a366fb530b92eabea317b1733b1a4",
    ("PRAD", "normal"): "28d116110d78fc44ba42f9293beaa2bdc8973abb",
    ("PRAD", "tumor"): "c1b134bf345ff819f2c6b940335f14eaa0100a46",
    ("RC12", "tumor"): "3aec480b0cb2094041a69d0dd92c3ce515392d49",
    ("RC18Flow", "tumor"): "1062ee37d7e0f2cf8a73d029b5dddff410473556",
    ("RC18MR", "normal"): "9876539bc83b743e47952377fe224a2ca393c0c6",
    ("RC18MR", "tumor"): "00438221ed2d55084c10b7a1e486f91ae60ad59b",
    ("RC20", "normal"): "b6ca72f6cdc455a5513771c8d986992a4329bc8a",
    ("RC20", "tumor"): "6b6432669f0ea10780223c3595e3c1a05903da9a",
}

_METABOLITE_HASHES = {
    ("BRCA_Tang", "tumor"): "e142c345499be5f71b208fd3aa6d749ec0c67351",
    ("BRCA_Terunuma", "normal"): "91c4afad81b665257d46e4b5608ce48b97ef4d86",
    ("BRCA_Terunuma", "tumor"): "0ad3b3110036df0881f9535450c0e4ac4a25b719",
    ("COAD", "normal"): "ba2932776ad5623ca6e475958999b0f38bce0758",
    ("COAD", "tumor"): "6022d5dc72d8f8869983bb3f61697b8cadca40b9",
    ("DLBCL", "tumor"): "6aee28bc1c8f1c4a69e1daaedc7e394595229665",
    ("GBM", "normal"): "13204099a26f924bad51c5eb7f8b09e54b187169",
    ("GBM", "tumor"): "63aa3610e7da8961dbc690f82fdf0783b5313b40",
    ("HCC", "normal"): "d72d574bb071cc08d51cb5cb2ae33c1809e3b1c2",
    ("HCC", "tumor"): "180abd22ba8d887a97df9875e7e3139d385e7cda",
    ("LiCa1", "tumor"): "b8f2eb37cf38727566e6c9d1ab8cb2e6bb703c74",
    ("LiCa2", "tumor"): "cc5f6cd4cd8069fd30c89595e22e83c8b0c5db51",
    ("OV", "tumor"): "22fc54d14fc9a85ca2ce3bc0477e8e67120a5835",
    ("PDAC", "normal"): "ab6a2465d3cd03470e2cdaca47befee0fb9a96a5",
    ("PDAC", "tumor"): "a822073fc3e32cc179f9ba3d9eff6a24657de347",
    ("PRAD", "normal"): "2c68f186b0530ca69031d18603bc4297049b279e",
    ("PRAD", "tumor"): "9d1fd8847c2ce73747d7ba41fdb4c9b90ceee7b2",
    ("RC12", "tumor"): "e0ef35e8dc85a9bda03d2b5e4d24a6b9615051f4",
    ("RC18Flow", "tumor"): "9c2ba292d8f60dbe458246573e52c44c16bc3a9a",
    ("RC18MR", "normal"): "5ae1c5ec882901143e2457f44463cd36f9c3d525",
    ("RC18MR", "tumor"): "859c091c0b59e7b7dd46e57ab0eb701eef10de07",
    ("RC20", "normal"): "a657c47033dcf0f395594dbd01a0d58007607764",
    ("RC20", "tumor"): "a11c395e80c98fd8813d52b83000510036743b6e",
}

_TISSUES = ("tumor", "normal")
# One metabolomics data set, which the atlas splits by the batch of its RNA-seq.
_RC18_BATCHES = ("RC18Flow", "RC18MR")
_TUMOURS_COHORTS = {
    "BrCa2": [("BRCA_Tang", "tumor")],
    "PDAC": [("PDAC", "tumor"), ("PDAC", "normal")],
    "RC18": [("RC18Flow", "tumor")],
    "RC20": [("RC20", "normal")],
}
# The atlas lists no patients, but in these data sets a column of IDs contains them.
_PATIENT_PATTERNS = {
    "COAD": ("MetabID", r"^(\d+)[NT]$"),
    "HCC": ("RNAID", r"^(H[A-Z]+_\d+)"),
    "PRAD": ("RNAID", r"(CAPT\d+)"),
}


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Camp:
    """The settings under `camp` in the configuration.

    Parameters
    ----------
    cohorts
        The cohorts to download and use; None for all. `RC18` is `RC18Flow` and `RC18MR`.
    tissues
        The tissues to download and use.
    cache
        A directory laid out like the repository, such as a clone; None for metbench's cache.
    url
        A mirror of the repository; None for METBENCH_MIRROR or GitHub.
    """

    cohorts: Sequence[str] | str | None = None
    tissues: Sequence[str] | str = _TISSUES
    cache: Path | None = None
    url: str | None = None


def locate_camp(settings: Camp) -> dict[str, RemoteFile]:
    """Resolve the files of the cohorts and tissues that `settings` selects."""
    choices = tuple(sorted({name for name, _ in _RNA_HASHES} | {"RC18"}))
    names = _validate_selection("cohorts", settings.cohorts, choices)
    tissues = _validate_selection("tissues", settings.tissues, _TISSUES)
    names += _RC18_BATCHES if "RC18" in names else ()
    parts = [part for part in _RNA_HASHES if part[0] in names and part[1] in tissues]
    if not parts:
        raise InputError(
            "camp: those cohorts have no such tissue. Widen camp.cohorts or camp.tissues."
        )
    if settings.cache is None and settings.url is None:
        return locate_files(_REPOSITORY, _list_checksums(parts)) | locate_annotations()
    # Partial copies of the repository made for these two keys hold the annotations as CSV.
    checksums = _list_checksums(parts) | {f"data/{_ANNOTATION_CSV}": f"git:{_ANNOTATION_CSV_HASH}"}
    files = {}
    for path, checksum in checksums.items():
        file = locate_file(f"{_REPOSITORY}/{path}", checksum)
        files[file.path.name] = replace(
            file,
            url=f"{settings.url.rstrip('/')}/{path}" if settings.url else file.url,
            path=settings.cache.expanduser() / path if settings.cache else file.path,
        )
    return files


def locate_tumours() -> dict[str, RemoteFile]:
    """Resolve the files of `tumours`."""
    parts = [part for parts in _TUMOURS_COHORTS.values() for part in parts]
    return locate_files(_REPOSITORY, _list_checksums(parts)) | locate_annotations()


def locate_annotations() -> dict[str, RemoteFile]:
    """Resolve the atlas's table of metabolite classes."""
    return locate_files(_REPOSITORY, _ANNOTATION_FILES)


def parse_camp(paths: Paths) -> Study:
    """Build `camp` from the data sets and tissues whose files are in `paths`."""
    parts = [part for part in _RNA_HASHES if _get_file_names(part)[0] in paths]
    merges_rc18 = set(_RC18_BATCHES) <= {name for name, _ in parts}
    cohort_parts: dict[str, list[_Part]] = {}
    for part in parts:
        name = "RC18" if merges_rc18 and part[0] in _RC18_BATCHES else part[0]
        cohort_parts.setdefault(name, []).append(part)
    # The atlas drops a metabolite from a tissue's file when it is constant or over 80% below
    # detection there. So the cells that an outer join leaves empty are below detection.
    cohorts = {
        name: _read_cohort(name, cohort_parts[name], paths, "outer") for name in cohort_parts
    }
    return Study("camp", cohorts, read_annotations(paths))


def parse_tumours(paths: Paths) -> Study:
    """Build `tumours`. `PDAC` keeps the features that both of its tissues have."""
    cohorts = {
        name: _read_cohort(name, parts, paths, "inner") for name, parts in _TUMOURS_COHORTS.items()
    }
    return Study("tumours", cohorts, read_annotations(paths))


def read_annotations(paths: Paths) -> pd.DataFrame:
    """Read the class of each metabolite, from the form of the atlas's table that `paths` has."""
    if _ANNOTATION_CSV in paths:
        # Unquoted commas in names make the file invalid CSV, but each line starts name#class#.
        text = paths[_ANNOTATION_CSV].read_text(encoding="utf-8", errors="replace")
        names, classes = zip(*re.findall(r"\n([^#\n]+)#([A-Z][^#,\n]+)#", text), strict=True)
        return make_annotations(names, classes)
    table = read_r_object(paths["pancancer_metabolite_annotations.rds"])
    return make_annotations(table["H_name"], table["H_SUPER_PATHWAY"])


def _validate_selection(
    key: str, names: Sequence[str] | None, choices: tuple[str, ...]
) -> list[str]:
    selection = [names] if isinstance(names, str) else list(choices if names is None else names)
    for name in selection:
        check_choice(f"one of camp.{key}", name, choices, "camp")
    return selection


def _get_file_names(part: _Part) -> tuple[str, str]:
    name, tissue = part
    return f"{name}_gene_expression_{tissue}.rds", f"{name}_log2_metabolite_abundance_{tissue}.rds"


def _list_checksums(parts: Iterable[_Part]) -> dict[str, str]:
    hashes = {f"data/{_MAPPING}": _MAPPING_HASH}
    for part in parts:
        rna_name, metabolite_name = _get_file_names(part)
        hashes[f"data/gene_expression/{rna_name}"] = _RNA_HASHES[part]
        hashes[f"data/metabolite/{metabolite_name}"] = _METABOLITE_HASHES[part]
    return {path: f"git:{blob_hash}" for path, blob_hash in hashes.items()}


def _read_cohort(name: str, parts: list[_Part], paths: Paths, join: str) -> Cohort:
    mapping = pd.read_csv(paths[_MAPPING], index_col="CommonID", dtype=str)
    file_names = [f"{data_set}_MetabImmune_{tissue}.csv" for data_set, tissue in parts]
    rows = mapping[mapping["MetabFile"].isin(file_names)]
    samples = pd.DataFrame({"group": rows["TN"], "histology": rows["Histology"]})
    if name in _PATIENT_PATTERNS:
        column, pattern = _PATIENT_PATTERNS[name]
        samples["subject"] = f"{name}:" + rows[column].str.extract(pattern, expand=False)
    # The mapping names each source file: RNA-seq is TPM, and the rest are logged microarrays.
    units = "tpm" if rows["RNAFile"].str.contains(".tpm.", regex=False).all() else "log"
    rna_tables, panels = [], []
    for part in parts:
        rna, panel = (transpose_matrix(read_r_object(paths[f])) for f in _get_file_names(part))
        rna_tables.append(merge_genes(rna, logged=units == "log"))
        panels.append(panel.loc[:, ~panel.columns.map(get_name_key).duplicated()])
    spellings = unify_spellings(metabolite for panel in panels for metabolite in panel.columns)
    levels = pd.concat([panel.rename(columns=spellings) for panel in panels], join=join)
    rna = pd.concat(rna_tables, join=join)
    return Cohort(name, rna, levels[levels.index.isin(rna.index)], samples, units, "log")
