"""Two muscles and the white fat of MoTrPAC's endurance-trained, 6-month-old rats."""

from pathlib import Path

import pandas as pd

from metbench.datasets.builtin.download import RemoteFile, locate_files
from metbench.datasets.builtin.tables import (
    Paths,
    make_annotations,
    read_r_object,
    transpose_matrix,
)
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.study import Study

_MUSCLE_REPOSITORY = (
    "MoTrPAC/MotrpacRatTraining6moMuscleData/9ac3ae581cda2517d96c8cf3542b6e950f857bd0"
)
_MUSCLE_FILES = {
    "data/TRNSCRPT_GN.rda": (
        "sha256:19bd3495adf266d5ba552a2a82ec1078a6333a3e7f87069f96fc6ab0c8c3867f"
    ),
    "data/TRNSCRPT_VL.rda": (
        "sha256:613ad202fd1d7b47f7cee7eee9f3671090ef488389f8105772bf5bcefa977ded"
    ),
    "data/METAB_GN.rda": (
        "sha256:ace78d1a1778a89a5e91f62161cdc7e0e9dfeb150e21cc9bdc49f01f00714a57"
    ),
    "data/METAB_VL.rda": (
        "sha256:21018b53dfbfc3d8704cec9b63c33d64ef9b9ad91d21d194639d50f5f8176bde"
    ),
}
_FAT_REPOSITORY = "MoTrPAC/MotrpacRatTraining6moWATData/997c0085825dc61a4d84e884787d421169100514"
_FAT_FILES = {
    "data/TRNSCRPT_EXP.rda": (
        "sha256:f8938c0a91da537111b5368315b6111f092f7291ef4a83a3da561c1fa465c8d9"
    ),
    "data/METAB_EXP.rda": (
        "sha256:ccb55596a74d6bfd0a43d2b8c45af6a0488177775629d8f1c1fe2ee0c86c14cd"
    ),
}
_FILE_SUFFIXES = {"gastrocnemius": "GN", "vastus": "VL", "fat": "EXP"}


def locate_rat() -> dict[str, RemoteFile]:
    """Resolve the files of `rat`."""
    muscle = locate_files(_MUSCLE_REPOSITORY, _MUSCLE_FILES)
    return muscle | locate_files(_FAT_REPOSITORY, _FAT_FILES)


def parse_rat(paths: Paths) -> Study:
    """Build `rat`: one cohort for each tissue, with the animal as the subject."""
    cohorts, annotations = {}, []
    for name, suffix in _FILE_SUFFIXES.items():
        counts, animals, genes = _read_expression_set(paths[f"TRNSCRPT_{suffix}.rda"])
        levels, _, features = _read_expression_set(paths[f"METAB_{suffix}.rda"])
        counts = counts.T.groupby(genes["gene_symbol"].array).sum().T
        names = features.get("standardized_name", pd.Series(dtype="string")).reindex(features.index)
        names = names.fillna(features.index.to_series()).str.lower()
        is_retained = ~names.duplicated().to_numpy() & levels.notna().all().to_numpy()
        levels = levels.set_axis(names, axis=1).loc[:, is_retained]
        samples = animals[["pid", "sex", "timepoint"]].astype(str)
        samples.columns = ["subject", "group", "training"]
        paired = counts.index.intersection(levels.index)
        tables = (t.loc[paired].add_prefix(f"{name}_", axis=0) for t in (counts, levels, samples))
        rna, metabolites, samples = tables
        cohorts[name] = Cohort(name, rna, metabolites, samples, "counts", "log")
        annotations.append(make_annotations(names, features.filter(like="super_class").iloc[:, 0]))
    return Study("rat", cohorts, pd.concat(annotations))


def _read_expression_set(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Read an ExpressionSet or a DGEList as values and samples, by animal, and features."""
    data = read_r_object(path)[path.stem]
    if isinstance(data, dict):
        matrix, samples, features = data["counts"], data["samples"], data["genes"]
    else:
        matrix = data.assayData["exprs"]
        samples, features = data.phenoData.data, data.featureData.data
    values, animals = transpose_matrix(matrix), samples["pid"].astype(str).tolist()
    return values.set_axis(animals), samples.set_axis(animals), features.set_axis(values.columns)
