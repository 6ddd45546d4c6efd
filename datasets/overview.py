"""What `metbench check` shows: what was read, paired, censored and dropped."""

import numpy as np
import pandas as pd

from metbench.datasets.preprocessing.genes import find_shared_genes
from metbench.datasets.preprocessing.normalization import get_detected_values, normalize_metabolites
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.study import Study


def describe_study(study: Study) -> dict[str, pd.DataFrame]:
    """Summarize a study's samples, genes and metabolites, with its notes and warnings.

    Parameters
    ----------
    study
        The study.

    Returns
    -------
    Tables by title, each to be shown without its index.
    """
    cohorts, levels = list(study.cohorts.values()), normalize_metabolites(study)
    shared_count = len(find_shared_genes(cohort.expression for cohort in cohorts))
    tables = {
        "Samples": pd.DataFrame(map(_describe_samples, cohorts)),
        "Genes": pd.DataFrame(map(_describe_genes, cohorts)).assign(shared=shared_count),
    }
    if measured := [cohort for cohort in cohorts if not cohort.metabolites.empty]:
        rows = [_describe_metabolites(cohort, levels[cohort.name]) for cohort in measured]
        tables["Metabolites"] = pd.DataFrame(rows)
    if len(measured) > 1:
        tables["Metabolites in common"] = _count_shared_metabolites(measured)
    for column, texts in (("note", study.notes), ("warning", study.warnings)):
        if texts:
            tables[f"{column.title()}s"] = pd.DataFrame({column: texts})
    return tables


def _describe_samples(cohort: Cohort) -> dict[str, object]:
    groups = cohort.samples["group"].value_counts().sort_index()
    summary = ", ".join(f"{group} {count}" for group, count in groups.items())
    return {
        "cohort": cohort.name,
        "paired": len(cohort.metabolites),
        "RNA only": len(cohort.rna) - len(cohort.metabolites),
        "metabolites only (dropped)": cohort.notes.get("metabolites only", 0),
        "subjects": cohort.samples["subject"].nunique(),
        "groups": summary if len(groups) <= 3 and len(summary) <= 40 else str(len(groups)),
    }


def _describe_genes(cohort: Cohort) -> dict[str, object]:
    merged_count, retained = cohort.notes.get("genes merged or unnamed", 0), cohort.expression
    conversion = " as CPM" if cohort.gene_lengths is None else " as TPM"
    missing_counts = np.isnan(cohort.rna.to_numpy()).sum(axis=0)
    return {
        "cohort": cohort.name,
        "units": cohort.rna_units + conversion * (cohort.rna_units == "counts"),
        "read": cohort.rna.shape[1] + merged_count,
        "merged": merged_count,
        "dropped": cohort.rna.shape[1] - retained.shape[1],
        "gaps filled": int(missing_counts[cohort.rna.columns.isin(retained.columns)].sum()),
        "constant": int((np.ptp(retained.to_numpy(), axis=0) == 0).sum()),
    }


def _describe_metabolites(cohort: Cohort, levels: pd.DataFrame) -> dict[str, object]:
    is_detected = ~np.isnan(get_detected_values(cohort))
    is_censored = ~is_detected & ~cohort.unknown_mask
    normalization = f" ({cohort.metabolite_normalization})"
    return {
        "cohort": cohort.name,
        "units": cohort.metabolite_units + normalization * (cohort.metabolite_units == "intensity"),
        "read": cohort.metabolites.shape[1],
        "never detected": int((~is_detected.any(axis=0)).sum()),
        "usable": int(levels.notna().any().sum()),
        "cells below detection": f"{is_censored.sum():,} ({is_censored.mean():.1%})",
    }


def _count_shared_metabolites(cohorts: list[Cohort]) -> pd.DataFrame:
    panels = {index: pd.Series(1, c.metabolites.columns) for index, c in enumerate(cohorts)}
    on_panel, names = pd.DataFrame(panels).notna().astype(int), [c.name for c in cohorts]
    panel_counts = on_panel.sum(axis=1)
    table = (on_panel.T @ on_panel).set_axis(names, axis=1)
    table.insert(0, "cohort", names, allow_duplicates=True)
    table["in any other"] = on_panel[panel_counts > 1].sum()
    table["in all"] = (panel_counts == len(names)).sum()
    return table
