"""Active pathways from genes and metabolites together, by a joint regression model."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass
from scipy import stats

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Fraction,
    Name,
    Names,
    Tables,
    TableSource,
)
from metbench.harness.downstream.inputs import Inputs, pathway_members
from metbench.harness.downstream.inputs.clinical import parse_categories
from metbench.harness.downstream.inputs.scaling import log_with_feature_floor, to_normal_scores
from metbench.harness.downstream.pathways.comparators import run_comparators
from metbench.harness.downstream.pathways.model import Layer, PathwayModel
from metbench.harness.downstream.pathways.simulation import simulate_pathways
from metbench.harness.downstream.statistics.group_tests import compute_permutation_p, permute_labels
from metbench.harness.parallel import map_parallel
from metbench.harness.statistics import compute_pearson, compute_q_values
from metbench.methods.ranks import standardize
from metbench.methods.validation import Count, FoldCount, NonNegativeCount
from metbench.reports.document import Document
from metbench.reports.downstream.pathways import build_pathways_document

ALPHA = 0.05  # The family-wise error rate of the cutoff.
MIN_SUBJECT_COUNT = 3
MIN_PATHWAY_COUNT, MODULE_COUNT, MODULE_SIZE = 10, 200, 20  # Of the agreement score.


@dataclass(frozen=True, eq=False, config=SETTINGS_CONFIG)
class Pathways:
    """Ranks pathways by how well two groups explain their genes, and those their metabolites.

    Parameters
    ----------
    pathways
        A table of pathway members, or a GMT file of genes.
    group, compare
        The column of groups, and which two of them to compare if it has more.
    weight
        The weight of the genes' R² in the score; `counts` is their fraction of the members.
    stepwise, rounds
        Select the best pathway, remove what it explains and rank again, `rounds` times.
    mixed
        Add a pathway's inactive genes as random effects.
    permutations
        The number of label permutations, for the p-values and the cutoff.
    comparators
        Also run GSEA, maxmean and the correlation analysis.
    min_genes
        The minimum number of measured genes in a pathway.
    l1_ratio, folds
        Of the elastic net, and of the cross-validation that chooses its models.
    seed
        Seeds the folds and the permutations.
    """

    name: ClassVar[str] = "pathways"
    table_names: ClassVar[str] = "pathways active_genes permutations groups comparators"

    pathways: TableSource | None = None
    group: Name = "group"
    compare: Names = ()
    weight: float | str = 0.5
    stepwise: bool = False
    rounds: Count = 10
    mixed: bool = False
    permutations: NonNegativeCount = 1000
    comparators: bool = True
    min_genes: Count = 5
    l1_ratio: Fraction = 0.95
    folds: FoldCount = 5
    seed: NonNegativeCount = 0

    def __post_init__(self) -> None:
        if not (self.weight == "counts" if isinstance(self.weight, str) else 0 <= self.weight <= 1):
            raise ValueError(f"weight must be from 0 to 1, or counts, not {self.weight!r}.")
        if len(self.compare) not in (0, 2):
            raise ValueError(f"compare must be two groups, not {list(self.compare)}.")

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        names = ["rna"] if inputs.metabolites is None else ["rna", "metabolites"]
        all_groups = inputs.get_groups(self.group, inputs.get_shared_samples(names))
        groups = self._select_groups(all_groups)
        sizes = inputs.subjects.groupby(groups, observed=False).nunique()
        if len(sizes) != 2 or sizes.min() < MIN_SUBJECT_COUNT:
            counts = inputs.subjects.groupby(all_groups, observed=False).nunique().head(10)
            raise InputError(
                f"pathways needs two groups of {MIN_SUBJECT_COUNT} subjects or more, but column "
                f"{self.group!r} has {counts.to_dict()}. Choose two of them with "
                "'analysis.compare=[FIRST,SECOND]', or another column with analysis.group=COLUMN."
            )
        rna, *rest = (log_with_feature_floor(inputs.tables[k].loc[groups.index]) for k in names)
        metabolites = rest[0] if rest else rna.iloc[:, :0]
        if rest and (self._members["kind"] == "metabolite").any():
            pathway_members.match_members(self._members, metabolites, "metabolite", required=True)
        model = self._create_model(rna, metabolites, self._members, inputs.subjects)
        labels = groups.cat.codes.to_numpy()
        permuted = permute_labels(groups.cat.codes, inputs.subjects, self.permutations, self.seed)
        tables = self._rank_pathways(model, labels, permuted, rna.columns)
        counts = {"samples": np.bincount(labels), "subjects": sizes.to_numpy()}
        tables["groups"] = pd.DataFrame({"group": sizes.index.astype(str), **counts})
        if self.comparators:
            tables["comparators"] = run_comparators(model, labels, permuted)
        return tables

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_pathways_document(tables, self.mixed)

    def create_example(self) -> tuple[Inputs, Pathways]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, pathways = simulate_pathways(seed=self.seed)
        return inputs, replace(self, pathways=pathways if self.pathways is None else self.pathways)

    def compute_agreement(
        self,
        measured: pd.DataFrame,
        predicted: pd.DataFrame | None,
        samples: pd.DataFrame,
        rna: pd.DataFrame,
    ) -> dict[str, float]:
        """Score whether a prediction follows the active genes in the same pathways.

        The score is Spearman's ρ between the pathways' R²(metabolites), measured and predicted,
        for the two largest groups. More genes fit noise better too, so the numbers of active genes
        and of metabolites are partialled out.

        Parameters
        ----------
        measured, predicted
            Samples × metabolites. With `None`, R²(genes) stands for the prediction's R².
        samples, rna
            The samples' annotations and RNA.

        Returns
        -------
        dict[str, float]
            `pathway_rho`, or `module_rho` without `pathways`; nothing if too few have a model.
        """
        inputs = Inputs(measured, samples=samples)
        groups = parse_categories(inputs.get_column(self.group, measured.index.sort_values()))
        sizes = inputs.subjects.groupby(self._select_groups(groups), observed=True).nunique()
        if len(sizes := sizes.nlargest(2)) < 2 or sizes.min() < MIN_SUBJECT_COUNT:
            return {}
        labels = groups[groups.isin(sizes.index)] == sizes.index[0]
        measured = measured.loc[labels.index].sort_index(axis=1)
        truth, genes = to_normal_scores(measured), to_normal_scores(rna.loc[labels.index])
        members = (
            _create_modules(genes, truth, self.seed) if self.pathways is None else self._members
        )
        model = self._create_model(genes, truth, members, inputs.subjects)
        fits = model.fit(labels.to_numpy())[0]
        table = np.array(
            [[f.r2_metabolites, f.r2_genes, len(f.active), f.residuals.shape[1]] for f in fits]
        )
        has_model = table[:, 2:].all(axis=1)
        if has_model.sum() < MIN_PATHWAY_COUNT or not np.ptp(table[has_model, 0]):
            return {}
        if predicted is not None:
            scores = to_normal_scores(predicted.reindex_like(measured).where(measured.notna()))
            layer = Layer(standardize(scores.to_numpy()), model.metabolites.members)
            fits = replace(model, metabolites=layer).fit(labels.to_numpy())[0]
            table[:, 1] = [fit.r2_metabolites for fit in fits]
        ranks = stats.rankdata(table[has_model], axis=0)
        y, x = np.hsplit(ranks - ranks.mean(axis=0), 2)
        rho = compute_pearson(*np.hsplit((y - x @ np.linalg.lstsq(x, y)[0]).round(9), 2))
        return {"module_rho" if self.pathways is None else "pathway_rho": float(rho[0])}

    @cached_property
    def _members(self) -> pd.DataFrame:
        if self.pathways is None:
            raise InputError(
                "Give a table of pathway members or a GMT file: analysis.pathways=FILE."
            )
        return pathway_members.read_pathways(self.pathways)

    def _select_groups(self, groups: pd.Series) -> pd.Series:
        """Keep the groups in `compare`, in that order."""
        spellings = {name.casefold(): name for name in groups.cat.categories}
        names = [spellings.get(name.casefold(), name) for name in self.compare or spellings]
        return groups.cat.set_categories(list(dict.fromkeys(names))).dropna()

    def _create_model(
        self, rna: pd.DataFrame, metabolites: pd.DataFrame, table: pd.DataFrame, subjects: pd.Series
    ) -> PathwayModel:
        genes = pathway_members.match_members(table, rna, "gene")
        names = [name for name, members in genes.items() if len(members) >= self.min_genes]
        if not names:
            raise InputError(
                f"No pathway of analysis.pathways has {self.min_genes} genes that vary in the RNA "
                "table. Check that both use the same gene names, or lower analysis.min_genes."
            )
        members = pathway_members.match_members(table, metabolites, "metabolite", required=False)
        layers = Layer.from_table(rna, genes, names), Layer.from_table(metabolites, members, names)
        # The folds are not stratified, since every permutation of the labels must share them.
        codes, unique = pd.factorize(subjects.loc[rna.index], sort=True)
        folds = np.random.default_rng(self.seed).permutation(len(unique))[codes] % self.folds
        return PathwayModel(names, *layers, folds, self.weight, self.l1_ratio, self.mixed)

    def _rank_pathways(
        self, model: PathwayModel, labels: np.ndarray, permuted: np.ndarray, genes: pd.Index
    ) -> Tables:
        """Fit the labels and every permutation, each with its own genes, slopes and rounds."""
        round_count = self.rounds if self.stepwise else 0
        fits, selected = model.fit(labels, round_count)
        observed = np.array([fit.statistic for fit in fits])
        rows = map_parallel(
            lambda permutation: [fit.statistic for fit in model.fit(permutation, round_count)[0]],
            list(permuted),
            "Permutations",
        )
        null = np.reshape(rows, (len(permuted), len(fits)))
        maxima, tail_count = null.max(axis=1).clip(min=0), int(ALPHA * (len(null) + 1))
        p = compute_permutation_p(observed, null) if len(null) else np.full(len(fits), np.nan)
        columns = {
            "pathway": model.pathways,
            "score": [fit.score for fit in fits],
            "p": p,
            "q": compute_q_values(p),
            "cutoff": np.sort(maxima)[-tail_count] if tail_count else np.nan,
            "r2_genes": [fit.r2_genes for fit in fits],
            "r2_metabolites": [fit.r2_metabolites for fit in fits],
            "genes": [len(members) for members in model.genes.members],
            "active_genes": [len(fit.active) for fit in fits],
            "metabolites": [len(members) for members in model.metabolites.members],
        }
        table, r = pd.DataFrame(columns), model.genes.correlate(labels)
        if self.stepwise:
            table["round"] = pd.Series(range(1, len(selected) + 1), selected, dtype="Int64")
        order = list(dict.fromkeys([*selected, *np.argsort(-observed, kind="stable")]))
        active = [(model.pathways[k], genes[g], r[g]) for k in order for g in fits[k].active]
        numbers = range(1, len(null) + 1)
        return {
            "pathways": table.iloc[order].reset_index(drop=True),
            "active_genes": pd.DataFrame(active, columns=["pathway", "gene", "correlation"]),
            "permutations": pd.DataFrame({"permutation": numbers, "highest_score": maxima}),
        }


def _create_modules(rna: pd.DataFrame, metabolites: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return surrogate pathways: a metabolite with the genes that correlate with it most."""
    names = np.random.default_rng(seed).permutation(metabolites.columns)[:MODULE_COUNT]
    similarity = np.abs(standardize(metabolites[names].to_numpy()).T @ standardize(rna.to_numpy()))
    rows = [(name, "metabolite", name) for name in names]
    for name, row in zip(names, similarity, strict=True):
        rows += [(name, "gene", gene) for gene in rna.columns[np.argsort(-row)[:MODULE_SIZE]]]
    return pd.DataFrame(rows, columns=pathway_members.PATHWAY_COLUMNS)
