"""From a study whose hidden cells are erased to the `Problem` that a method is given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from metbench.datasets.preprocessing.genes import find_shared_genes
from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.methods import Problem

MIN_VISIBLE_COUNT = 5
"""The number of visible samples that a metabolite needs to be a target."""


@dataclass(frozen=True, eq=False)
class View:
    """What is visible in a split. It holds no RNA table of its own, so many fit in memory.

    Attributes
    ----------
    study
        The study with the hidden cells erased.
    samples
        Indexed by the problem's labels. The columns `source` and `id` locate each in `study`.
    genes
        The genes that vary in every cohort of the split.
    metabolites
        Samples × metabolites, normalized from the visible cells.
    target_samples, target_metabolites
        The labels of the block to predict.
    """

    study: Study
    samples: pd.DataFrame
    genes: pd.Index
    metabolites: pd.DataFrame
    target_samples: pd.Index
    target_metabolites: pd.Index

    @cached_property
    def target(self) -> Cohort:
        """The cohort of the target samples."""
        return self.study.cohorts[self.samples.at[self.target_samples[0], "source"]]

    @cached_property
    def target_ids(self) -> pd.Index:
        """The IDs of the target samples in their cohort's files."""
        rows = self.samples.index.get_indexer(self.target_samples)
        return pd.Index(self.samples["id"].array.take(rows), name="sample")

    @cached_property
    def problem_samples(self) -> pd.DataFrame:
        """`Problem.samples`. Annotations can carry the truth, so it has only the covariates."""
        samples = self.samples[["cohort", "subject", "group", "rna_units"]]
        names = [name for name in self.study.covariates if name not in samples]
        if not names:
            return samples
        covariates = pd.concat(
            self.study.cohorts[name].samples.filter(names).loc[rows["id"]].set_axis(rows.index)
            for name, rows in self.samples.groupby("source", sort=False)
        )
        return samples.join(covariates.reindex(columns=names))

    @cached_property
    def metabolite_annotations(self) -> pd.DataFrame:
        """`Problem.metabolite_annotations`: one row for each column of `metabolites`."""
        table = self.study.annotations
        table = pd.DataFrame(columns=["class"]) if table is None else table
        return table.reindex(self.metabolites.columns.rename("metabolite"))

    def create_problem(self, seed: int) -> Problem:
        """Return a problem with this `seed`, which shares no table with any other."""
        blocks, sources, ids = [], self.samples["source"].to_numpy(), self.samples["id"].array
        for name in pd.unique(sources):
            expression = self.study.cohorts[name].expression
            blocks.append(expression.reindex(ids[sources == name], columns=self.genes))
        rna = np.concatenate([block.to_numpy(float) for block in blocks])
        return Problem(
            rna=pd.DataFrame(rna, self.samples.index.copy(), self.genes.copy(), copy=False),
            metabolites=self.metabolites.copy(),
            samples=self.problem_samples.copy(),
            target_samples=self.target_samples.copy(),
            target_metabolites=self.target_metabolites.copy(),
            seed=seed,
            metabolite_annotations=self.metabolite_annotations.copy(),
        )

    def restore_file_labels(self, block: pd.DataFrame) -> pd.DataFrame:
        """Relabel a predicted `block` with the IDs and metabolite names of the target's files."""
        names = [self.target.spellings.get(name, name) for name in block.columns.tolist()]
        return pd.DataFrame(block.to_numpy(), self.target_ids, names)

    def drop_samples(self, labels: pd.Index) -> View:
        """Return a view of the same genes and target block, without the reference `labels`."""
        study = self.study
        for name, rows in self.samples.loc[labels].groupby("source"):
            study = erase_cells(study, str(name), pd.Index(rows["id"]))
        samples = self.samples.drop(labels)
        levels = _stack_levels(study, filtered=False).set_axis(self.samples.index)
        levels = levels.loc[samples.index, self.metabolites.columns]
        return replace(self, study=study, samples=samples, metabolites=levels)


def build_view(
    study: Study,
    target: str,
    samples: pd.Index,
    metabolites: pd.Index,
    own_cohort: bool = False,
    template: View | None = None,
) -> View:
    """Normalize the visible cells of a study, and define the block to predict.

    Parameters
    ----------
    study
        The study, with the hidden cells already erased.
    target
        The name of the target cohort.
    samples, metabolites
        The block of the target to predict. A metabolite that is visible in fewer than
        `MIN_VISIBLE_COUNT` samples is left out.
    own_cohort
        Whether the method sees `samples` as a cohort of their own.
    template
        A view of the same cohorts without `own_cohort`, whose samples and genes are reused.

    Returns
    -------
    The view.
    """
    if template is None:
        table = _build_sample_table(study)
        genes = find_shared_genes(cohort.expression for cohort in study.cohorts.values())
    else:
        table, genes = template.samples, template.genes
    cohort = study.cohorts[target]
    is_masked = flag_members(cohort.samples.index, samples)
    is_target = table["source"].to_numpy() == target
    is_target[is_target] = is_masked
    if own_cohort:
        name = f"{target} (masked)"
        while name in study.cohorts:
            name += "'"
        table = table.assign(cohort=np.where(is_target, name, table["cohort"]))
        for rows in (is_masked, ~is_masked):
            genes = _drop_constant_genes(genes, cohort, np.flatnonzero(rows))
    levels = _stack_levels(study)
    is_learnable = (~np.isnan(levels.to_numpy())).sum(axis=0) >= MIN_VISIBLE_COUNT
    requested = [name for name in metabolites.tolist() if name != study.isotope_reference]
    targets = levels.columns[is_learnable & flag_members(levels.columns, requested)]
    return View(study, table, genes, levels.set_axis(table.index), table.index[is_target], targets)


def flag_members(labels: pd.Index | pd.Series, values: pd.Index | pd.Series | list) -> np.ndarray:
    """Return `labels.isin(values)`, which pandas computes many times more slowly for strings."""
    members = set(values if isinstance(values, list) else values.tolist())
    return np.array([label in members for label in labels.tolist()], dtype=bool)


def get_visible_cells(cohort: Cohort) -> pd.DataFrame:
    """Flag the visible cells of `cohort`, in the samples and metabolites that have any."""
    visible = ~cohort.unknown_mask
    table = pd.DataFrame(visible, cohort.metabolites.index, cohort.metabolites.columns)
    return table.loc[visible.any(axis=1), visible.any(axis=0)]


def get_metabolite_classes(study: Study) -> dict[str, str]:
    """Return the class of each annotated metabolite of `study`."""
    return {} if study.annotations is None else study.annotations["class"].dropna().to_dict()


def erase_cells(
    study: Study, name: str, samples: pd.Index, metabolites: pd.Index | None = None
) -> Study:
    """Return `study` without a block of cohort `name`; by default, all cells of `samples`."""
    cohort = study.cohorts[name]
    if not flag_members(cohort.metabolites.index, samples).any():
        return study
    hidden = cohort.hide(
        samples, cohort.metabolites.columns if metabolites is None else metabolites
    )
    return study.with_cohorts({name: hidden})


def _drop_constant_genes(genes: pd.Index, cohort: Cohort, rows: np.ndarray) -> pd.Index:
    if len(rows) < 2:
        return genes
    values = cohort.expression.to_numpy()
    # Two rows rule out most genes, which saves a pass over the whole table in each split.
    candidates = np.flatnonzero(values[rows[0]] == values[rows[1]])
    constant = candidates[np.ptp(values[np.ix_(rows, candidates)], axis=0) == 0]
    if not len(constant):
        return genes
    varying = genes[~flag_members(genes, cohort.expression.columns[constant])]
    if varying.empty:
        raise InputError(
            f"No gene varies on both sides of a split of cohort {cohort.name!r}. Check that its "
            "RNA table does not repeat one sample."
        )
    return varying


def _build_sample_table(study: Study) -> pd.DataFrame:
    """Stack the cohorts' samples. An ID that repeats gets its cohort as a prefix."""
    table = pd.concat(
        cohort.samples[["subject", "group"]].assign(
            cohort=name, rna_units=cohort.rna_units, source=name, id=cohort.samples.index
        )
        for name, cohort in study.cohorts.items()
    ).reset_index(drop=True)
    labels = table["id"]
    while (repeated := labels.duplicated(keep=False)).any():
        labels = labels.mask(repeated, table["source"] + ":" + labels)
    return table.set_axis(pd.Index(labels, name="sample"))


def _stack_levels(study: Study, filtered: bool = True) -> pd.DataFrame:
    """Return all samples, in the order of `_build_sample_table`, × the union of the panels."""
    levels = normalize_metabolites(study, filtered)
    names = {name for table in levels.values() for name in table.columns.tolist()}
    columns = {name: index for index, name in enumerate(sorted(names, key=str.casefold))}
    blocks = []
    for name, cohort in study.cohorts.items():
        blocks.append(np.full((len(cohort.samples), len(columns)), np.nan))
        if name in levels:
            rows = cohort.samples.index.get_indexer(levels[name].index)
            indices = [columns[metabolite] for metabolite in levels[name].columns.tolist()]
            blocks[-1][np.ix_(rows, indices)] = levels[name].to_numpy(float)
    return pd.DataFrame(np.concatenate(blocks), columns=list(columns))
