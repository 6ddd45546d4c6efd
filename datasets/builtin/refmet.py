"""MoTrPAC's dictionary of reported metabolite names, with their RefMet names and classes."""

import re

import pandas as pd

from metbench.datasets.builtin.download import RemoteFile, download_files, locate_files
from metbench.datasets.builtin.tables import Paths, read_r_object

_REPOSITORY = "MoTrPAC/MotrpacBicQC/d418cbd22b809ce04b5aa4b6d96bfe98faabad5c"
_FILES = {
    "data/metabolomics_data_dictionary.rda": (
        "sha256:db68e408b80c2568b5ded2e5a42d27114c32bdd4ce3f8caf86b6fcdb693e2a89"
    ),
}
# The dictionary files each of these under the name of an isomer, or of one isomer among several.
_EXCLUDED_NAMES = {
    "AICAR",
    "cellobiose",
    "hexose phosphate",
    "N-acetyllysine",
    "N-methylaspartate",
    "N-acetyltryptophan",
}
_CHAINS = re.compile(r"\d+:\d+")


def locate_refmet() -> dict[str, RemoteFile]:
    """Resolve the dictionary's file."""
    return locate_files(_REPOSITORY, _FILES)


def read_refmet(paths: Paths) -> pd.DataFrame:
    """Read `metabolite_name`, `refmet_name` and `super_class`, without internal standards."""
    table = read_r_object(paths["metabolomics_data_dictionary.rda"])["metabolomics_data_dictionary"]
    table = table[table["is_standard"] == 0].dropna(subset=["metabolite_name", "refmet_name"])
    return table[["metabolite_name", "refmet_name", "super_class"]]


def load_refmet_names() -> list[tuple[str, str]]:
    """Download the dictionary if needed, and list the names that denote exactly one compound.

    Returns
    -------
    Pairs of a reported name and its RefMet name. Left out are the entries that would merge isomers,
    such as a lipid whose RefMet name gives only the sum of its chains.
    """
    files = locate_refmet()
    download_files(files.values())
    table = read_refmet({name: file.path for name, file in files.items()})
    return [
        (reported, standard)
        for reported, standard in zip(table["metabolite_name"], table["refmet_name"], strict=True)
        if reported not in _EXCLUDED_NAMES
        and _CHAINS.findall(reported) == _CHAINS.findall(standard)
    ]
