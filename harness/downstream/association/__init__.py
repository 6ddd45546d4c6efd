"""Each metabolite against groups, stage, mutations and survival, as in the UnitedMet paper."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream import examples
from metbench.harness.downstream.association import contrasts
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Fraction,
    Name,
    Names,
    Tables,
    TableSource,
    stack_tables,
)
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.clinical import parse_categories
from metbench.harness.downstream.inputs.mutations import read_mutations
from metbench.harness.downstream.inputs.pathway_members import match_members, read_pathways
from metbench.harness.downstream.inputs.scaling import log_with_feature_floor
from metbench.harness.downstream.statistics.group_tests import compare_two_groups
from metbench.harness.statistics import compute_q_values, compute_spearman
from metbench.methods.validation import Count
from metbench.reports.document import Document
from metbench.reports.downstream.association import build_association_document

MIN_CHANGED_COUNT = 3  # The significant metabolites that a pathway needs for a DA score.


@dataclass(frozen=True, eq=False, config=SETTINGS_CONFIG)
class Association:
    """Tests each metabolite against groups, mutations and survival.

    Parameters
    ----------
    group
        One or several columns of groups. With nothing else to test, the default is `group`.
    reference
        The group that the others are compared with; by default a control, else the first by name.
    within
        `auto` uses only tumors for stage, mutations and survival; `all` uses every sample;
        `COLUMN:VALUE` uses the samples with that annotation.
    maf, genes, max_genes
        A MAF file, and the genes to test; by default the `max_genes` most often mutated.
    pathways
        A table of pathway members, for differential abundance (DA) scores.
    time, event, covariates, arm
        The columns of follow-up times, of events, to adjust for, and of treatment arms.
    min_group
        The minimum number of subjects in a group.
    fdr
        The q-value below which a result is significant.
    """

    name: ClassVar[str] = "association"
    table_names: ClassVar[str] = (
        "association contrasts levels hazards curves da_scores mutated_genes"
    )

    group: Names = ()
    reference: Name | None = None
    within: Name = "auto"
    maf: TableSource | None = None
    genes: Names = ()
    max_genes: Count = 10
    pathways: TableSource | None = None
    time: Name | None = None
    event: Name | None = None
    covariates: Names = ()
    arm: Name | None = None
    min_group: Count = 3
    fdr: Fraction = 0.1

    def __post_init__(self) -> None:
        if self.within not in ("auto", "all") and ":" not in self.within:
            raise ValueError(f"within must be auto, all or COLUMN:VALUE, not {self.within!r}.")
        if self.genes and self.maf is None:
            raise ValueError("genes needs a MAF file. Give it with analysis.maf=FILE.")

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        index = inputs.get_shared_samples(["metabolites"])
        if ":" in self.within:
            name, value = self.within.split(":", 1)
            column = inputs.get_column(name, index, "within")
            index = column.index[column.map(str.casefold) == value.strip().casefold()]
            if index.empty:
                raise InputError(
                    f"analysis.within: {value!r} is not in {sorted(set(column))[:10]}."
                )
        values = log_with_feature_floor(inputs.get_table("metabolites").loc[index])
        if values.empty:
            raise InputError("No metabolite varies among these samples. Check metabolites=FILE.")
        members = {}
        if self.pathways is not None:
            members = match_members(read_pathways(self.pathways), values.columns, "metabolite")

        parts: dict[str, Tables] = defaultdict(dict)
        for contrast in self._run_contrasts(inputs, values):
            tests = contrast.results.sort_values("p", kind="stable").rename_axis("metabolite")
            summary: dict[str, object] = {"kind": contrast.kind, "test": contrast.test}
            summary |= {"samples": contrast.samples, "metabolites": len(tests)}
            summary["significant"] = (tests["q"] < self.fdr).sum()
            parts["contrasts"][contrast.name] = pd.DataFrame([summary])
            if len(tests):
                parts["association"][contrast.name] = tests.reset_index().assign(kind=contrast.kind)
            for name, table in contrast.details.items():
                parts[name][contrast.name] = table
        tables = {name: stack_tables(parts[name], "contrast") for name in sorted(parts)}
        if self.maf is not None:
            # A gene's smallest q is Simes' p for any difference, and is corrected over genes.
            p = (
                tables["association"]
                .query("kind == 'mutation'")
                .groupby("contrast", sort=False)["q"]
                .min()
            )
            tables["mutated_genes"] = p.reset_index(name="p").assign(q=compute_q_values(p))
        if members:
            tables["da_scores"] = _compute_da_scores(tables["association"], members, self.fdr)
        return tables

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_association_document(tables, self.fdr)

    def create_example(self) -> tuple[Inputs, Association]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, maf, pathways = examples.simulate_cancer_cohort()
        return inputs, replace(
            self,
            group=self.group or ["group", "stage"],
            maf=maf if self.maf is None else self.maf,
            pathways=pathways if self.pathways is None else self.pathways,
            time=self.time or "months",
            event=self.event or "status",
            covariates=self.covariates or ["age"],
        )

    def compute_agreement(
        self,
        measured: pd.DataFrame,
        predicted: pd.DataFrame | None,
        samples: pd.DataFrame,
        rna: pd.DataFrame | None = None,
    ) -> dict[str, float]:
        """Score whether a prediction shows the measured differences from the first group.

        Parameters
        ----------
        measured, predicted
            Samples × metabolites. RNA alone implies no effect, so `None` gives no score.
        samples, rna
            The samples' annotations, and their RNA, which is not used.

        Returns
        -------
        dict[str, float]
            `effect_rho`, `false_discoveries` and `missed_discoveries`, if there are two groups. A
            discovery counts only with the measured sign.
        """
        inputs = Inputs(measured, samples=samples)
        groups = parse_categories(inputs.get_column((*self.group, "group")[0], measured.index))
        groups = contrasts.drop_small_groups(groups, inputs.subjects, self.min_group)
        levels = groups.cat.categories
        if predicted is None or len(levels) < 2 or measured.shape[1] < 3:
            return {}

        def run_tests(values: pd.DataFrame) -> pd.DataFrame:
            # The paired test takes differences, and a prediction has any scale, so use ranks.
            ranks = values.reindex_like(measured).where(measured.notna()).rank()
            pairs = (groups[groups.isin([levels[0], other])] for other in levels[1:])
            tests = [compare_two_groups(ranks, pair, inputs.subjects) for pair in pairs]
            return pd.concat(tests, ignore_index=True)

        a, b = run_tests(measured), run_tests(predicted)
        true, claimed = (np.sign(tests["effect"]) * (tests["q"] < self.fdr) for tests in (a, b))
        return {
            "effect_rho": float(compute_spearman(a[["effect"]], b[["effect"]]).iloc[0]),
            "false_discoveries": float(((claimed != 0) & (claimed != true)).sum()),
            "missed_discoveries": float(((true != 0) & (claimed != true)).sum()),
        }

    def _run_contrasts(self, inputs: Inputs, values: pd.DataFrame) -> Iterator[contrasts.Contrast]:
        """Choose each contrast's samples. The slow Cox models come after all other validation."""
        index, subjects = values.index, inputs.subjects
        tumors = inputs.select_tumors(index) if self.within == "auto" else index
        patients = inputs.select_one_per_subject(tumors)
        full_scope = self.within if ":" in self.within else "all samples"
        tumor_scope = "tumours" if len(tumors) < len(index) else full_scope
        scope = tumor_scope + ", one per subject" * (len(patients) < len(tumors))
        has_survival = any([self.time, self.event, self.covariates, self.arm])
        columns = self.group or ([] if has_survival or self.maf is not None else ["group"])

        groupings = [inputs.get_groups(column, index) for column in columns]
        names = [name for groups in groupings for name in groups.cat.categories]
        reference = self.reference and self.reference.casefold()
        if reference is not None and reference not in map(str.casefold, names):
            raise InputError(f"analysis.reference: {self.reference!r} is not in {names}.")
        for groups in groupings:
            order = sorted(groups.cat.categories, key=lambda name: name.casefold() != reference)
            # A group with both tumors and normals is an attribute of the patient, such as stage.
            is_tumor = pd.Series(groups.index.isin(tumors), groups.index)
            is_mixed = is_tumor.groupby(groups, observed=True).nunique().max() > 1
            pool, label = (tumors, tumor_scope) if is_mixed else (index, full_scope)
            kept = groups[groups.index.isin(pool)].cat.reorder_categories(order)
            if len(kept) < len(pool):
                label += f", less {len(pool) - len(kept)} without a value"
            yield from contrasts.contrast_groups(values, kept, subjects, self.min_group, label)
        if self.maf is not None:
            mutated = read_mutations(self.maf, subjects.loc[patients])
            genes = self.genes or self.max_genes
            yield from contrasts.contrast_mutations(values, mutated, genes, self.min_group, scope)
        if has_survival:
            yield from self._run_survival(inputs, values.loc[patients], scope)

    def _run_survival(
        self, inputs: Inputs, values: pd.DataFrame, scope: str
    ) -> list[contrasts.Contrast]:
        survival = inputs.get_survival(self.time, self.event, values.index)
        covariates = inputs.get_covariates(self.covariates, survival.index)
        parts = {"": survival}
        if self.arm:
            arms = inputs.get_groups(self.arm, survival.index, "arm")
            parts = {
                f", {arms.name} {k}": rows for k, rows in survival.groupby(arms, observed=True)
            }
        results = [
            contrasts.contrast_survival(
                f"survival: {self.time}{k}", values, rows, covariates, scope
            )
            for k, rows in parts.items()
        ]
        if all(contrast.results.empty for contrast in results):
            raise InputError(
                f"A Cox model needs {contrasts.MIN_EVENT_COUNT} events and one more per covariate "
                f"({results[-1].samples}). Use fewer analysis.covariates, or no analysis.arm."
            )
        return results


def _compute_da_scores(
    tests: pd.DataFrame, members: Mapping[str, Sequence[str]], fdr: float
) -> pd.DataFrame:
    """Return (up − down) ÷ tested members for each signed contrast and pathway."""
    pairs = pd.Series(members, name="metabolite").explode().rename_axis("pathway").reset_index()
    tests = tests[tests["kind"].isin(["two groups", "pairwise", "mutation"])].merge(pairs)
    sign = np.sign(tests["effect"]) * (tests["q"] < fdr)
    counts = tests[["contrast", "pathway"]].assign(members=1, up=sign > 0, down=sign < 0)
    counts = counts.groupby(["contrast", "pathway"], as_index=False).sum()
    scores = counts.assign(da_score=(counts["up"] - counts["down"]) / counts["members"])
    scores = scores[scores["up"] + scores["down"] >= MIN_CHANGED_COUNT]
    return scores.sort_values(["contrast", "da_score"], ascending=[True, False], ignore_index=True)
