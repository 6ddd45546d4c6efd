"""A study's optional tables: metabolite synonyms and annotations, gene names and lengths."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from metbench.datasets.io.cells import normalize_spaces
from metbench.datasets.io.headings import normalize_heading
from metbench.datasets.io.records import read_cells, read_records
from metbench.datasets.preprocessing.genes import ENSEMBL, strip_gene_version
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import get_name_key

# Beside `synonym`, the column `name` holds the study's names; beside `canonical`, the synonyms.
_NAME_HEADINGS = (
    "canonical",
    "canonicalname",
    "standard",
    "standardname",
    "preferred",
    "to",
    "new",
)
_SYNONYM_HEADINGS = ("synonym", "synonyms", "alias", "original", "from", "old")
_SYMBOL_HEADINGS = ("symbol", "genesymbol", "hgncsymbol", "approvedsymbol", "genename", "name")


def read_synonyms(path: Path | None, metabolites: Collection[str]) -> dict[str, str]:
    """Read metabolite_names.csv, and join the names that differ only in their kind of space.

    Parameters
    ----------
    path
        The file, if the study has one.
    metabolites
        The names in the study's tables, which show whether the file has a header.

    Returns
    -------
    From the `get_name_key` of each synonym to the study's name.
    """
    panel = set(map(get_name_key, metabolites))
    spaced = {
        get_name_key(n): normalize_spaces(n)
        for n in sorted(metabolites)
        if normalize_spaces(n) != n
    }
    spaced = {key: name for key, name in spaced.items() if get_name_key(name) in panel}
    if path is None:
        return spaced
    table = read_cells(path, [*_NAME_HEADINGS, *_SYNONYM_HEADINGS])
    keys = list(map(normalize_heading, table.columns))
    source, target = (_find_index(keys, names) for names in (_SYNONYM_HEADINGS, _NAME_HEADINGS))
    if len(keys) < 2 or (len(keys) > 2 and source is None and target is None):
        raise InputError(f"{path} needs the two columns `synonym` and `name`.")
    if target is None and source is not None:
        target = _find_index(keys, ("name", "metabolite"))
    target = int(source != 1) if target is None else target
    source = int(target == 0) if source is None else source
    pairs = list(table.iloc[:, [source, target]].itertuples(name=None))
    if any(get_name_key(name) in panel for name in table.columns):
        pairs.insert(0, (1, table.columns[source], table.columns[target]))
    names: dict[str, str] = {}
    for line, synonym, name in filter(all, pairs):
        if get_name_key(first := names.setdefault(get_name_key(synonym), name)) != get_name_key(
            name
        ):
            raise InputError(
                f"{path}, line {line}: {synonym!r} stands for both {first!r} and {name!r}. "
                "Keep one, and head the columns `synonym` and `name`."
            )
    names = spaced | names
    return {key: _follow_synonyms(key, names, path) for key in names}


def read_gene_names(path: Path) -> dict[str, str]:
    """Read gene_names.csv as a mapping from gene IDs, without Ensembl versions, to symbols."""
    table = read_cells(path)
    keys = list(map(normalize_heading, table.columns))
    target = next((keys.index(key) for key in _SYMBOL_HEADINGS if key in keys), None)
    if len(keys) < 2 or (target is None and len(keys) > 2):
        raise InputError(f"{path} needs a column of gene IDs and a column `symbol`.")
    pairs = list(table.iloc[:, [int(target == 0), 1 if target is None else target]].to_numpy())
    if ENSEMBL.match(table.columns[0]) or table.columns[0].isdecimal():  # There is no header.
        pairs.insert(0, table.columns[:2].to_numpy())
    symbols: dict[str, str] = {}
    for gene, symbol in pairs:
        if gene and symbol not in ("", "NA", "-"):
            # BioMart lists several symbols for some IDs. The order of rows must not choose.
            key = strip_gene_version(gene)
            symbols[key] = min(symbols.get(key, symbol), symbol)
    return symbols


def read_gene_lengths(path: Path, gene_names: Mapping[str, str]) -> pd.Series:
    """Read gene_lengths.csv as each gene's median length, under its symbol in `gene_names`."""
    table = read_cells(path)
    named = [name for name in table.columns[1:] if "length" in normalize_heading(name)]
    if not named and table.shape[1] != 2:
        raise InputError(f"{path} needs gene IDs in its first column, and a column `length`.")
    column = (named or table.columns[1:])[0]
    table = table[~table[column].isin(["", "NA"])]
    lengths = pd.to_numeric(table[column], errors="coerce").astype(float)
    if not (lengths > 0).all():
        line = (lengths > 0).idxmin()
        raise InputError(
            f"{path}, line {line}, column {column!r}: {table[column][line]!r} is not a number "
            "above 0. Correct it."
        )
    genes = table.iloc[:, 0].map(strip_gene_version).map(lambda gene: gene_names.get(gene, gene))
    return lengths.groupby(genes.to_numpy()).median()


def read_annotations(path: Path, synonyms: Mapping[str, str]) -> pd.DataFrame:
    """Read metabolite_annotations.csv, indexed by the study's names, with numbers as numbers."""
    table = read_records(path, required=["metabolite", "class"]).set_index("metabolite")
    table = table.drop(columns="", errors="ignore")
    for name in table.columns.drop("class"):
        cells, numbers = table[name].dropna(), pd.to_numeric(table[name], errors="coerce")
        # An accession such as 00042 stays text.
        if numbers.count() == len(cells) and not cells.str.match(r"0\d").any():
            table[name] = numbers
    return table.rename(index=lambda name: synonyms.get(get_name_key(name), name))


def _find_index(keys: list[str], names: Collection[str]) -> int | None:
    return next((index for index, key in enumerate(keys) if key in names), None)


def _follow_synonyms(key: str, names: dict[str, str], path: Path) -> str:
    visited = {key}
    while (following := get_name_key(names[key])) in names and following != key:
        if following in visited:
            raise InputError(f"{path}: the synonyms of {names[key]!r} form a cycle. Remove one.")
        visited.add(key := following)
    return names[key]
