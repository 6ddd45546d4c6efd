"""Cancer cell lines: CCLE metabolomics (Li et al. 2019) with DepMap expression."""

import re

import pandas as pd

from metbench.datasets.builtin.download import RemoteFile, locate_files
from metbench.datasets.builtin.refmet import locate_refmet, read_refmet
from metbench.datasets.builtin.tables import Paths, make_annotations, read_r_object
from metbench.datasets.preprocessing.name_matching import get_spelling_key
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.study import Study

_RNA_REPOSITORY = "fhdsl/Intermediate_R/6d293c8a2e1d9d2a53e8ab8e9b3b0e1f0a75568f"
_RNA_FILES = {
    "classroom_data/CCLE.RData": (
        "sha256:fb0f06d724391cb6302a4c649f21c595adddd71e2f4f11af4adf12cd0c2293b1"
    ),
}
_METABOLITE_DIRECTORY = (
    "jannikfranken/Data_Exploration/767e243c13f2aab48c7f691540d4774a0d963f60/CCLE_Data/CCLE1_large"
)
_METABOLITE_FILES = {
    "CCLE_DepMap/CCLE_metabolomics_20190502.csv": (
        "sha256:a219f86f7f48ecd1b8cbc27eaa462007884d07f28e3754dda02f5e013078ac9e"
    ),
}
_INTENSITY_FILES = {
    "CCLE_Metabolomics_Workbench/CCLE_hilic_negative_ion_mode.tsv": (
        "sha256:293dec2b9306d2fdb41a9e5c110960734b0270a62cb0cfb9aae2a1c77e546711"
    ),
    "CCLE_Metabolomics_Workbench/CCLE_hilic_positive_ion_mode.tsv": (
        "sha256:9a1ad07fc302deabb38fb43367e1df26a2562fe368cbdb0229f3eedf4b78d703"
    ),
    "CCLE_Metabolomics_Workbench/CCLE_reversedPhase.tsv": (
        "sha256:fcd0df22664938d18651fd427d15109e5e79ce04453c9fef4f53a494e271c341"
    ),
}

# The other lineages are left unused, so that they can confirm a result independently.
_LINEAGES = {
    "lung": ["LUNG"],
    "blood": ["HAEMATOPOIETIC_AND_LYMPHOID_TISSUE"],
    "breast_gynae": ["BREAST", "OVARY", "ENDOMETRIUM"],
    "digestive": ["LARGE_INTESTINE", "STOMACH", "OESOPHAGUS", "PANCREAS", "LIVER", "BILIARY_TRACT"],
}
# RefMet's super classes, for the lipids whose name states their class.
_LIPID_CLASSES = {
    r" (LPC|LPE|PC)\b": "Glycerophospholipids",
    r" [DT]AG$": "Glycerolipids",
    r" SM$": "Sphingolipids",
    r" CE$": "Sterol Lipids",
    r"yl_?carnitine$": "Fatty Acyls",
}


def locate_ccle() -> dict[str, RemoteFile]:
    """Resolve the files of `ccle`."""
    rna = locate_files(_RNA_REPOSITORY, _RNA_FILES)
    return rna | locate_files(_METABOLITE_DIRECTORY, _METABOLITE_FILES) | locate_refmet()


def locate_ccle_raw() -> dict[str, RemoteFile]:
    """Resolve the files of `ccle_raw`."""
    return locate_ccle() | locate_files(_METABOLITE_DIRECTORY, _INTENSITY_FILES)


def parse_ccle(paths: Paths) -> Study:
    """Build `ccle`: four cohorts with the published log levels."""
    return _build_study(paths, list(_LINEAGES))


def parse_ccle_raw(paths: Paths) -> Study:
    """Build `ccle_raw`: two cohorts with the intensities from the Metabolomics Workbench."""
    platforms = [
        pd.read_csv(path, sep="\t", index_col=0, skiprows=[1]).drop(columns="RefMet_name")
        for name, path in paths.items()
        if name.endswith(".tsv")
    ]
    return _build_study(paths, ["lung", "blood"], pd.concat(platforms).T)


def _build_study(paths: Paths, names: list[str], intensities: pd.DataFrame | None = None) -> Study:
    depmap = read_r_object(paths["CCLE.RData"])
    expression = depmap["expression"].set_index("ModelID")
    expression = expression.rename(columns=lambda gene: gene.removesuffix("_Exp"))
    levels = pd.read_csv(paths["CCLE_metabolomics_20190502.csv"], index_col=0)
    models = levels.pop("DepMap_ID")
    models = models[models.isin(expression.index)]
    subjects = models.map(depmap["metadata"].set_index("ModelID")["PatientID"])
    samples = pd.DataFrame({"subject": subjects, "group": models.index.str.split("_", n=1).str[1]})
    levels, units = (levels, "log") if intensities is None else (intensities, "intensity")
    cohorts = {}
    for name in names:
        ids = samples.index[samples["group"].isin(_LINEAGES[name])]
        rna = expression.loc[models[ids]].set_axis(ids)
        cohorts[name] = Cohort(name, rna, levels.loc[ids], samples.loc[ids], "log", units)
    return Study("ccle", cohorts, _classify_metabolites(levels.columns, read_refmet(paths)))


def _classify_metabolites(names: pd.Index, refmet: pd.DataFrame) -> pd.DataFrame:
    classes = {
        get_spelling_key(name): super_class
        for column in ("refmet_name", "metabolite_name")
        for name, super_class in refmet[[column, "super_class"]].dropna().to_numpy()
    }

    def find_class(name: str) -> str | None:
        for pattern, lipid_class in _LIPID_CLASSES.items():
            if re.search(pattern, name):
                return lipid_class
        # A peak of several compounds has a class if those that RefMet lists agree on it.
        found = {classes.get(get_spelling_key(part)) for part in name.split("/")} - {None}
        return found.pop() if len(found) == 1 else None

    return make_annotations(names, map(find_class, names))
