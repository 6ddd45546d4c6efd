"""Gene IDs: one column for each gene, and the genes that cohorts share."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
import pandas as pd

from metbench.datasets.schema.errors import InputError

MIN_SHARED_GENE_COUNT = 10
MIN_SHARED_GENE_FRACTION = 0.02

ENSEMBL = re.compile(r"(ENS[A-Z]*[GT]\d{6,})(\.\d+)?(_\d+)?(_PAR_Y)?$")
# HTSeq and STAR list unassigned reads among the genes. Excel turns MARC1 and MARCH1 into 1-Mar.
_NON_GENE = re.compile(
    r"\d\d?-(Feb|Mar|Apr|Sep|Oct|Nov|Dec)|\d{4}-\d\d-\d\d|"
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)|"
)


def strip_gene_version(name: str) -> str:
    """Remove the version from an Ensembl ID. Other names stay: AC004556.1 is not AC004556.3."""
    match = ENSEMBL.match(name)
    return match[1] if match else name


def merge_genes(rna: pd.DataFrame, logged: bool) -> pd.DataFrame:
    """Drop the columns that are not genes, and merge repeated genes.

    Parameters
    ----------
    rna
        Samples × gene IDs, which may repeat or carry Ensembl versions.
    logged
        Whether to average the repeated columns instead of summing them.

    Returns
    -------
    Samples × unique genes.
    """
    ids = pd.Index([strip_gene_version(name) for name in rna.columns.tolist()], dtype=str)
    is_gene = np.array([not _NON_GENE.fullmatch(name) for name in ids.tolist()], dtype=bool)
    values, is_first = rna.to_numpy(), is_gene & ~ids.duplicated()
    if is_first.all():
        return pd.DataFrame(values, rna.index, ids, copy=False)
    merged, genes = values[:, is_first], ids[is_first]
    repeated = pd.Series(np.flatnonzero(is_gene & ids.duplicated(keep=False)))
    for gene, indices in repeated.groupby(ids[repeated].to_numpy()):
        # Sorted, so that the order in the file cannot change the last bit of the sum.
        copies = np.sort(np.ascontiguousarray(values[:, indices]), axis=1)
        value_count = (~np.isnan(copies)).sum(axis=1)
        divisor = np.where(value_count == 0, np.nan, value_count if logged else 1)
        merged[:, genes.get_loc(gene)] = np.nansum(copies, axis=1) / divisor
    return pd.DataFrame(merged, rna.index, genes, copy=False)


def find_shared_genes(tables: Iterable[pd.DataFrame]) -> pd.Index:
    """Find the genes that are in every table and vary in each.

    Parameters
    ----------
    tables
        Each cohort's samples × genes.

    Returns
    -------
    The genes, sorted.
    """
    tables = list(tables)
    check_gene_overlap({f"cohort {i + 1}": table.columns for i, table in enumerate(tables)})
    # Nothing can vary in a single sample, which would otherwise leave no gene at all.
    varying = [
        table.columns[np.ptp(table.to_numpy(), axis=0) > 0] if len(table) > 1 else table.columns
        for table in tables
    ]
    genes = reduce(pd.Index.intersection, varying).sort_values()
    if genes.empty:
        raise InputError("No gene varies in every cohort. Leave out the cohort with constant RNA.")
    return genes


def check_gene_overlap(genes: Mapping[str, pd.Index]) -> None:
    """Refuse tables with almost no genes in common, which indicates two kinds of gene ID.

    Parameters
    ----------
    genes
        From the file or cohort to name in the error to its gene IDs.
    """
    shared, min_size = reduce(pd.Index.intersection, genes.values()), min(map(len, genes.values()))
    required = max(1, min(MIN_SHARED_GENE_COUNT, min_size / 2), MIN_SHARED_GENE_FRACTION * min_size)
    if len(shared) >= required:
        return
    examples = []
    for location, ids in genes.items():
        unshared = ids.difference(shared)
        candidates = unshared if len(unshared) else ids
        example = repr(candidates[len(candidates) // 2]) if len(ids) else "none"
        examples.append(f"{location} has {example}")
    raise InputError(
        f"The cohorts have {len(shared)} genes in common: {'; '.join(examples)}. "
        "Use one kind of gene ID, of one species, in every RNA table."
    )
