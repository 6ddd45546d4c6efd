"""Non-silent mutations by sample and gene, from a MAF file."""

import pandas as pd

from metbench.datasets.io.records import read_records
from metbench.datasets.schema import barcodes
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import unify_spellings
from metbench.harness.downstream.base import TableSource

MAF_COLUMNS = ["Hugo_Symbol", "Variant_Classification", "Tumor_Sample_Barcode"]
NON_SILENT = (  # The classes that the UnitedMet paper lists.
    r"(frame_shift|in_frame)_(del|ins)|(missense|nonsense|nonstop)_mutation|splice_(region|site)"
    r"|translation_start_site"
)
CODING = r"missense|nonsense|non.?synonymous|frame.?shift|in.?frame|splic|stop.?(gain|los)"
"""The prefixes of those classes in other annotators' vocabularies."""


def read_mutations(maf: TableSource, subjects: pd.Series, min_mutants: int = 1) -> pd.DataFrame:
    """Read which samples carry a non-silent mutation in which genes.

    A sample was sequenced if the file has any row for it, silent or not: under its ID, its TCGA
    patient and sample type, or its subject.

    Parameters
    ----------
    maf
        A table in Mutation Annotation Format.
    subjects
        The subject of each sample of interest.
    min_mutants
        Genes with fewer mutant samples are dropped.

    Returns
    -------
    Samples × genes, the most often mutated first: 1 mutant, 0 wild type, NaN not sequenced.
    """
    if isinstance(maf, pd.DataFrame):
        source, records = "The MAF table", maf
    else:
        source, records = str(maf), read_records(maf, required=MAF_COLUMNS)
    if not set(MAF_COLUMNS) <= set(records):
        raise InputError(f"{source} needs the columns {', '.join(MAF_COLUMNS)}.")
    records = records.dropna(subset=MAF_COLUMNS[2:])
    gene, kind, barcode = (records[column] for column in MAF_COLUMNS)
    gene, kind = gene.map(unify_spellings(gene.dropna())), kind.astype(str).str.strip()
    non_silent = kind.str.fullmatch(f"(?:{NON_SILENT})", case=False, na=False)
    unlisted = kind[~non_silent & kind.str.match(f"(?:{CODING})", case=False, na=False)]
    non_silent &= gene.ne("Unknown")
    if len(unlisted) or not non_silent.any():
        problem = "names no non-silent mutation"
        if len(unlisted):
            problem = f"holds {unlisted.iloc[0]!r}, which would count as silent"
        raise InputError(
            f"{source}: column Variant_Classification {problem}. "
            "Use the MAF format's classes, such as Missense_Mutation."
        )
    specimen = barcode.map({name: barcodes.get_specimen(name) for name in barcode.unique()})
    rows = barcodes.match_rows(subjects.index, specimen.unique(), subjects)
    if rows.empty:
        raise InputError(
            f"{source}: no Tumor_Sample_Barcode (such as {barcode.iloc[0]!r}) matches a sample "
            f"(such as {subjects.index[0]!r}) or its subject. Give them the same IDs."
        )
    hits = pd.DataFrame({"specimen": specimen, "gene": gene, "hit": 1.0})
    hits = hits[non_silent & specimen.isin(rows)].drop_duplicates()
    mutated = hits.pivot(index="specimen", columns="gene", values="hit")
    mutated = mutated.reindex(rows).fillna(0.0).set_axis(rows.index).rename_axis(columns=None)
    counts = mutated.sum().sort_values(ascending=False, kind="stable")
    return mutated[counts.index[counts >= min_mutants]].reindex(subjects.index)
