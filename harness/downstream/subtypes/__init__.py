"""Subtypes by integrated consensus clustering, and what distinguishes them."""

import math
import re
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from pydantic.dataclasses import dataclass
from sklearn.metrics import adjusted_rand_score

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream import examples
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Fraction,
    Name,
    Names,
    Tables,
    TableSource,
)
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.mutations import read_mutations
from metbench.harness.downstream.inputs.pathway_members import read_pathways
from metbench.harness.downstream.inputs.scaling import log_with_table_floor
from metbench.harness.downstream.subtypes import description
from metbench.harness.downstream.subtypes.consensus import cluster_layers
from metbench.methods.validation import Count, NonNegativeCount, PositiveNumber
from metbench.reports.document import Document
from metbench.reports.downstream.subtypes import build_subtypes_document

MIN_SUBJECT_COUNT, MAX_SAMPLE_COUNT = 8, 3000
MAX_NETWORK_SIZE = 8000  # Each matrix of the co-expression network then takes half a gigabyte.
# A benchmark scores every fit, so the score resamples less and stops at a smaller k.
SCORE_RESAMPLE_COUNT, SCORE_MAX_K = 100, 6
SCORE_MIN_SUBJECT_COUNT, SCORE_MIN_FEATURE_COUNT, SCORE_MIN_CLUSTER_SIZE = 12, 5, 5
MIRNA = re.compile(r"([a-z]{3}[-_.])?(mir[-_.]?\d|let[-_.]7)", re.I)

ClusterCount = Annotated[Count, Field(ge=2, le=50)]
FeatureCount = Annotated[Count, Field(ge=3)]


@dataclass(frozen=True, eq=False, config=SETTINGS_CONFIG)
class Subtypes:
    """Clusters the samples by all tables together, and describes the clusters.

    Parameters
    ----------
    k, max_k
        The number of subtypes; by default it is chosen from 2 to `max_k`.
    resamples, fraction
        The number of resamples, and their fraction of the subjects and of the features.
    features, mirnas
        How many of its most variable features a layer keeps, and a layer of miRNAs.
    group, other_groups
        Columns of known groups to compare the subtypes with.
    time, event, covariates
        The columns of follow-up times, of events, and to adjust for.
    maf, pathways
        A MAF file, and a table of pathway members for the markers and modules.
    fold_change, fdr
        The thresholds for a marker.
    power, min_module_size
        The exponent of the co-expression network's adjacency, and the size of its smallest module.
    seed
        Seeds the resamples.
    """

    name: ClassVar[str] = "subtypes"
    table_names: ClassVar[str] = (
        "subtypes layers stability consensus consensus_distribution partitions groups mutations "
        "survival_curves hazards markers modules eigengenes module_subtypes module_hazards "
        "marker_pathways module_pathways"
    )

    k: ClusterCount | None = None
    max_k: ClusterCount = 12
    resamples: Annotated[Count, Field(ge=10)] = 1000
    fraction: Fraction = 0.8
    features: FeatureCount = 2500
    mirnas: FeatureCount = 300
    group: Name | None = None
    other_groups: Names = ()
    time: Name | None = None
    event: Name | None = None
    covariates: Names = ()
    maf: TableSource | None = None
    pathways: TableSource | None = None
    fold_change: Annotated[PositiveNumber, Field(le=1000)] = 1.5
    fdr: Fraction = 0.05
    power: Annotated[PositiveNumber, Field(le=30)] = 6
    min_module_size: FeatureCount = 20
    seed: NonNegativeCount = 0

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        index = inputs.get_shared_samples(list(inputs.tables))
        subjects, patients = inputs.subjects.loc[index], inputs.select_patients(index)
        ks, levels = self._list_ks(subjects), _log_layers(inputs.tables, index)
        # Validate all other inputs before the clustering, which is slow.
        groups = {} if self.group is None else {self.group: inputs.get_groups(self.group, index)}
        groups |= {c: inputs.get_groups(c, index, "other_groups") for c in self.other_groups}
        has_survival = self.time or self.event or self.covariates
        survival = inputs.get_survival(self.time, self.event, patients) if has_survival else None
        covariates = inputs.get_covariates(self.covariates, patients)
        mutated = None if self.maf is None else read_mutations(self.maf, subjects.loc[patients], 3)
        pathways = None if self.pathways is None else read_pathways(self.pathways)

        variable, signed = {}, {}
        for name, table in levels.items():
            named_count = sum(bool(MIRNA.match(str(feature))) for feature in table)
            is_mirna = "mirna" in name.casefold() or named_count > table.shape[1] / 2
            variable[name] = select_variable_features(
                table, self.mirnas if is_mirna else self.features
            )
            # A miRNA represses its targets, so it shares their module once negated.
            signed[name] = (
                variable[name].iloc[:, : MAX_NETWORK_SIZE // len(levels)] * (-1) ** is_mirna
            )
        result = cluster_layers(variable, subjects, ks, self.resamples, self.fraction, self.seed)
        subtypes = result.samples["cluster"].astype("category").cat.rename_categories("S{}".format)
        if subtypes.nunique() < 2:
            raise InputError("All samples have the same profile in every table. Check the tables.")

        samples = result.samples.assign(subtype=subtypes.astype(str))[["subtype", "silhouette"]]
        sizes = [(k, *table.shape, variable[k].shape[1]) for k, table in inputs.tables.items()]
        tables = {
            "subtypes": samples.reset_index(names="sample"),
            "layers": pd.DataFrame(sizes, columns=["layer", "samples", "features", "clustered"]),
            "stability": result.stability,
            "consensus_distribution": result.distribution,
            "consensus": result.consensus.reset_index(names="sample", allow_duplicates=True),
            **description.compare_partitions(subtypes, result.layer_labels, groups, survival),
        }
        if survival is not None:
            tables |= description.compare_survival(subtypes, survival, covariates)
        if mutated is not None:
            tables["mutations"] = description.compare_mutations(subtypes, mutated)
        thresholds, shape = (self.fold_change, self.fdr), (self.power, self.min_module_size)
        tables["markers"] = description.find_markers(subtypes, levels, subjects, *thresholds)
        network = pd.concat(signed, axis=1, names=["layer", "feature"]).sort_index(axis=1)
        independent = subtypes.loc[inputs.select_one_per_subject(index)]
        tables |= description.describe_modules(network, independent, survival, *shape)
        if pathways is not None:
            find = description.find_enriched_pathways
            tables["marker_pathways"] = find(tables["markers"], "subtype", levels, pathways)
            tables["module_pathways"] = find(tables["modules"], "module", variable, pathways)
        return tables

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_subtypes_document(tables, self.fdr, self.fold_change, self.time or "time")

    def create_example(self) -> tuple[Inputs, Subtypes]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, maf, pathways = examples.simulate_subtypes(self.seed)
        analysis = replace(self, group="planted", time="months", event="status")
        return inputs, replace(analysis, pathways=pathways, maf=maf)

    def compute_agreement(
        self,
        measured: pd.DataFrame,
        predicted: pd.DataFrame | None,
        samples: pd.DataFrame,
        rna: pd.DataFrame,
    ) -> dict[str, float]:
        """Score whether a prediction falls into the same subtypes as the measurements.

        Parameters
        ----------
        measured, predicted
            Samples × metabolites. `measured` alone sets the number of subtypes. With `None` for
            `predicted`, the RNA is clustered.
        samples, rna
            The samples' annotations and RNA.

        Returns
        -------
        dict[str, float]
            `ari`, the adjusted Rand index; nothing if `measured` is too small.
        """
        measured = measured.dropna(how="all").sort_index().sort_index(axis=1)
        subjects = Inputs(measured, samples=samples).subjects
        truth, max_k = _center_ranks(measured), subjects.nunique() // SCORE_MIN_CLUSTER_SIZE
        is_small = subjects.nunique() < SCORE_MIN_SUBJECT_COUNT or (self.k or 2) > max_k
        if is_small or truth.shape[1] < SCORE_MIN_FEATURE_COUNT:
            return {}
        if predicted is None:
            other = select_variable_features(
                log_with_table_floor(rna.loc[truth.index]), self.features
            )
        else:
            other = predicted.reindex_like(measured).where(measured.notna())
        if (other := _center_ranks(other)).shape[1] < 2:
            return {"ari": 0.0}
        settings = SCORE_RESAMPLE_COUNT, self.fraction, self.seed
        ks = [self.k] if self.k else range(2, min(SCORE_MAX_K, max_k) + 1)
        a = cluster_layers({"measured": truth}, subjects, ks, *settings)
        ks = a.stability.query("chosen")["k"].tolist()
        b = cluster_layers({"predicted": other}, subjects, ks, *settings)
        return {"ari": float(adjusted_rand_score(a.samples["cluster"], b.samples["cluster"]))}

    def _list_ks(self, subjects: pd.Series) -> list[int]:
        count, min_k = subjects.nunique(), self.k or 2
        if len(subjects) > MAX_SAMPLE_COUNT:
            raise InputError(
                f"The tables share {len(subjects)} samples, and subtypes takes {MAX_SAMPLE_COUNT} "
                "at most, since its time is cubic in their number. Give it a subset."
            )
        if count < (min_count := max(MIN_SUBJECT_COUNT, math.ceil(2 * min_k / self.fraction))):
            raise InputError(
                f"The tables share {count} subjects, and k = {min_k} needs {min_count}. "
                "Give more samples, or a smaller analysis.k."
            )
        max_k = self.k or max(min(self.max_k, int(self.fraction * count) // 3), 2)
        return list(range(min_k, max_k + 1))


def select_variable_features(levels: pd.DataFrame, count: int) -> pd.DataFrame:
    """Select the features with the largest median absolute deviation.

    Parameters
    ----------
    levels, count
        Samples × features, and how many features to keep.

    Returns
    -------
    DataFrame
        Those features, the most variable first, centered on their medians.
    """
    centered = levels - np.median(levels, axis=0)
    return centered.iloc[:, np.argsort(-np.median(centered.abs(), axis=0), kind="stable")[:count]]


def _log_layers(tables: Tables, index: pd.Index) -> Tables:
    levels = {name: log_with_table_floor(table.loc[index]) for name, table in tables.items()}
    for name, table in levels.items():
        if table.shape[1] < 3:
            raise InputError(
                f"In the table {name!r}, {table.shape[1]} features vary among the {len(index)} "
                "samples that all tables share. A correlation needs 3: omit the table."
            )
    return levels


def _center_ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Return the centered ranks of the features that vary, with 0 for an empty cell."""
    varying = table.loc[:, table.max() > table.min()]
    return ((varying.rank() - 0.5) / varying.count() - 0.5).fillna(0)
