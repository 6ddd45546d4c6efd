"""The genes and metabolites of each pathway."""

import gzip
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from metbench.datasets.io.records import read_records
from metbench.datasets.schema.cohort import check_unique
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import unify_spellings
from metbench.harness.downstream.base import TableSource

PATHWAY_COLUMNS = ["pathway", "kind", "name"]


def read_pathways(source: TableSource) -> pd.DataFrame:
    """Read a table of pathway members.

    Parameters
    ----------
    source
        A GMT file of gene sets, or a table with the columns `pathway` (or `subsystem`), `kind` and
        `name`. A column `pathway_id` distinguishes pathways that share a title.

    Returns
    -------
    One row per member: `pathway`, `kind` (`gene` or `metabolite`) and `name`.
    """
    if isinstance(source, pd.DataFrame):
        table, label = source, "The table of pathways"
    elif ".gmt" in Path(source).name.lower():
        table, label = _read_gmt(Path(source).expanduser()), str(source)
    else:
        table, label = read_records(source, required=["kind", "name"]), str(source)
    table = table.rename(columns=lambda column: str(column).strip().lower())
    check_unique(table.columns, "column", label)
    if "pathway" not in table:
        title_column = "subsystem" if "subsystem" in table else "pathway_id"
        table = table.rename(columns={title_column: "pathway"})
    if not set(PATHWAY_COLUMNS) <= set(table):
        raise InputError(f"{label} needs the columns {PATHWAY_COLUMNS}, but has {list(table)}.")
    table = table.dropna(subset=["pathway", "name"]).fillna("nan").astype(str)
    table["kind"] = table["kind"].str.strip().str.lower().str.removesuffix("s")
    if invalid := sorted(set(table["kind"]) - {"gene", "metabolite"}):
        raise InputError(f"{label}: column kind holds {invalid[0]!r}. Write gene or metabolite.")
    table["pathway"] = table["pathway"].map(unify_spellings(table["pathway"]))
    if "pathway_id" in table:
        repeated = table.groupby("pathway")["pathway_id"].transform("nunique") > 1
        table.loc[repeated, "pathway"] += " (" + table.loc[repeated, "pathway_id"] + ")"
    return table[PATHWAY_COLUMNS].drop_duplicates(ignore_index=True)


def match_members(
    pathways: pd.DataFrame, features: Iterable[str], kind: str | None = None, required: bool = True
) -> dict[str, list[str]]:
    """Match the members of each pathway to the features of a table, ignoring case.

    Parameters
    ----------
    pathways
        A table from `read_pathways`.
    features
        The names in the data.
    kind
        `gene` or `metabolite`; `None` matches both.
    required
        Raise `InputError` if no feature is in any pathway.

    Returns
    -------
    The matched features of each pathway that has any.
    """
    spellings = defaultdict(list)
    for feature in features:
        spellings[str(feature).strip().casefold()].append(feature)
    rows = pathways if kind is None else pathways[pathways["kind"] == kind]
    members: dict[str, set[str]] = defaultdict(set)
    for pathway, name in zip(rows["pathway"].tolist(), rows["name"].tolist(), strict=True):
        members[pathway].update(spellings.get(name.strip().casefold(), ()))
    if required and not any(members.values()):
        example = next(iter(spellings.values()), [""])[0]
        listed = f"names such as {rows['name'].iloc[0]!r}" if len(rows) else "none"
        raise InputError(
            f"No {kind or 'feature'} of the data (such as {example!r}) is in a pathway of "
            f"analysis.pathways, which lists {listed}. Give a table with the data's names."
        )
    return {pathway: sorted(names) for pathway, names in sorted(members.items()) if names}


def _read_gmt(path: Path) -> pd.DataFrame:
    """Parse tab-separated lines of a set's name, a description and its genes."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            lines = [line.rstrip("\n").split("\t") for line in file]
    except (OSError, EOFError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a GMT file in UTF-8.") from error
    rows = [(cells[0], "gene", gene) for cells in lines for gene in cells[2:] if gene.strip()]
    if not rows:
        raise InputError(f"{path} has no gene set. Write name, description and genes between tabs.")
    return pd.DataFrame(rows, columns=PATHWAY_COLUMNS)
