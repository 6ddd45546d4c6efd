"""Short against long survival from metabolites, by a stacked ensemble."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from pydantic.dataclasses import dataclass
from scipy import special, stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream import examples
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Fraction,
    Name,
    Names,
    Tables,
    TableSource,
    stack_tables,
)
from metbench.harness.downstream.cross_validation import metrics, tuning
from metbench.harness.downstream.cross_validation.preprocessing import Fold, Preprocessor
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.pathway_members import match_members, read_pathways
from metbench.harness.downstream.inputs.scaling import log_without_floor
from metbench.harness.downstream.statistics.enrichment import run_global_test
from metbench.harness.downstream.statistics.group_tests import compare_two_groups
from metbench.harness.downstream.survival.ensemble import Ensemble, SelectedModel, create_learners
from metbench.harness.parallel import map_parallel
from metbench.harness.statistics import compute_q_values
from metbench.methods.validation import Count, NonNegativeNumber
from metbench.reports.document import Document
from metbench.reports.downstream.survival import build_survival_document

LEARNERS = tuple(create_learners(seed=0, sample_count=2))
NOMOGRAM_PROBABILITIES = [0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
MIN_PARALLEL_TUNING_COUNT = 1000  # Learners × sizes × folds; fewer end before processes start.


@dataclass(frozen=True, eq=False, kw_only=True, config=SETTINGS_CONFIG)
class Survival(tuning.CrossValidation):
    """Classifies patients into short and long survival, and scores that on a held-back set.

    Parameters
    ----------
    time, event
        The columns of follow-up times and of events.
    cut
        Survival is short if the event precedes this time; by default the mean time.
    covariates
        The columns for the clinical nomogram.
    pathways, permutations
        A table of pathway members for quantitative enrichment, and its number of permutations.
    held_back, repeats
        As in `CrossValidation`, whose other settings also apply.
    learners, sizes
        The learners, and the numbers of features that forward selection tries.
    min_auroc
        The cross-validated AUROC that admits a learner to the stack.
    most_features
        Of a wider table, each fold uses this many of its most variable features.
    """

    name: ClassVar[str] = "survival"
    table_names: ClassVar[str] = (
        "survival selection predictions roc metabolites levels patients enrichment nomogram "
        "nomogram_scale related_samples"
    )

    time: Name | None = None
    event: Name | None = None
    cut: NonNegativeNumber | None = None
    covariates: Names = ()
    pathways: TableSource | None = None
    held_back: tuning.TestFraction = 0.3333
    repeats: Count = 10
    learners: Names = LEARNERS
    sizes: Annotated[Sequence[Count], Field(min_length=1)] = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100)
    min_auroc: Annotated[Fraction, Field(ge=0.5)] = 0.7
    most_features: Count = 2000
    permutations: Count = 10000

    def __post_init__(self) -> None:
        if not self.learners or not set(self.learners) <= set(LEARNERS):
            raise ValueError(f"learners must be some of {LEARNERS}, not {list(self.learners)}.")

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        names = ["metabolites"] if inputs.rna is None else ["metabolites", "rna"]
        patients = self._label_patients(inputs, inputs.get_shared_samples(names, skip_empty=True))
        labels = patients["label"].dropna()
        subjects, related = self.merge_subjects(inputs, labels)
        plan = self.create_plan(labels, subjects)
        levels = log_without_floor(inputs.get_table("metabolites").loc[labels.index], plan.is_test)
        covariates = inputs.get_covariates(self.covariates, labels.index)
        with tuning.reduce_fit_overhead():
            # The fast steps come first, so that an invalid file or column is reported at once.
            folds, comparators = self._create_folds(plan, levels, "metabolites"), {}
            tables, features = self._describe(folds[-1], patients, plan.is_test), folds[-1].features
            if self.covariates:
                comparators["nomogram"], nomogram_tables = _fit_nomogram(covariates, plan)
                tables |= nomogram_tables
            models = self._fit_models(plan, folds, "metabolites")
            if inputs.rna is not None:
                rna = log_without_floor(inputs.rna.loc[labels.index], plan.is_test, offset=1)
                on_rna = self._fit_models(plan, self._create_folds(plan, rna, "RNA"), "RNA")
                best = max(on_rna.values(), key=lambda model: model.trial.auroc)
                comparators["rna_alone"] = on_rna.get("stack", best)
        stack = models.get("stack")
        rank_sum = pd.Series(stack.ranks[-1] if stack else np.nan, features)
        ranking = pd.DataFrame({"rank": rank_sum.rank(method="first"), "rank_sum": rank_sum})
        ranking["in_stack"] = ranking["rank"] <= (stack.size if stack else 0)
        ranking = ranking.join(_compare_levels(levels[features], labels)).sort_values(["rank", "p"])
        points = levels[ranking.index[:6]].melt(ignore_index=False, var_name="metabolite")
        return {
            **self._evaluate_models(
                models | comparators, labels[plan.is_test], subjects[plan.is_test]
            ),
            "metabolites": ranking.reset_index(names="metabolite"),
            "levels": points.dropna().join(labels).reset_index(names="sample"),
            **tables,
            **related,
        }

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_survival_document(tables, self.min_auroc, self.repeats)

    def create_example(self) -> tuple[Inputs, Survival]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, pathways = examples.simulate_patients()
        analysis = replace(self, time="months", event="status", covariates=("age", "stage"))
        return inputs, replace(analysis, pathways=pathways, repeats=min(self.repeats, 2))

    def _label_patients(self, inputs: Inputs, index: pd.Index) -> pd.DataFrame:
        """Add `label`, which is missing for a patient who was censored before the cut."""
        patients = inputs.get_survival(self.time, self.event, inputs.select_patients(index))
        cut = patients["time"].mean() if self.cut is None else self.cut
        is_early = patients["time"] < cut
        label = is_early.map({True: "short", False: "long"}).where(~is_early | patients["event"])
        short_count, long_count = (label == "short").sum(), (label == "long").sum()
        if min(short_count, long_count) < tuning.MIN_SUBJECT_COUNT:
            raise InputError(
                f"Of {len(patients)} patients with a time in {self.time!r}, {short_count} had the "
                f"event before {cut:g} and {long_count} were followed for that long. Each class "
                f"needs {tuning.MIN_SUBJECT_COUNT}: set another analysis.cut, or add patients."
            )
        return patients.assign(cut=cut, label=label).sort_index()

    def _create_folds(self, plan: tuning.SplitPlan, table: pd.DataFrame, name: str) -> list[Fold]:
        settings = self.max_missing, self.components, self.most_features
        return plan.create_folds(table, Preprocessor(*settings, f"the {name}"))

    def _fit_models(
        self, plan: tuning.SplitPlan, folds: list[Fold], title: str
    ) -> dict[str, SelectedModel]:
        """Fit every learner, and `stack` if any reaches `min_auroc`."""
        width = min(len(fold.features) for fold in folds)
        ensemble = Ensemble(plan, folds, sorted({min(size, width) for size in self.sizes}))
        learners = create_learners(self.seed, min(len(fold.labels) for fold in folds))
        use_processes = (
            len(self.learners) * len(ensemble.sizes) * len(folds) >= MIN_PARALLEL_TUNING_COUNT
        )
        selected = map_parallel(
            ensemble.select_features,
            [learners[name] for name in self.learners],
            f"Tuning learners on {title}",
            "loky" if use_processes else "sequential",
        )
        models = dict(zip(self.learners, selected, strict=True))
        if kept := [model for model in models.values() if model.trial.auroc >= self.min_auroc]:
            models["stack"] = ensemble.stack_models(kept)
        return models

    def _describe(self, final: Fold, patients: pd.DataFrame, is_test: np.ndarray) -> Tables:
        """Return the PLS-DA scores and the pathway tests. No model uses them."""
        is_short = patients["label"].dropna() == "short"
        values = pd.DataFrame(np.nan, is_short.index, final.features)
        values.loc[~is_test], values.loc[is_test] = final.train, final.test
        # PLS-DA separates the samples that it is fitted on even in noise, so it skips the test set.
        rank = min(2, np.linalg.matrix_rank(final.train))
        pls = PLSRegression(rank, scale=False).fit(values[~is_test], is_short[~is_test])
        scores = pd.DataFrame({"part": np.where(is_test, "held back", "training")}, values.index)
        scores[["pls_1", "pls_2"]] = np.pad(pls.transform(values), [(0, 0), (0, 2 - rank)])
        tables = {"patients": patients.join(scores).reset_index(names="sample")}
        if self.pathways is not None:
            sets = match_members(read_pathways(self.pathways), final.features, "metabolite")
            tables["enrichment"] = run_global_test(
                values, is_short, sets, self.permutations, self.seed
            )
        return tables

    def _evaluate_models(
        self, models: dict[str, SelectedModel], labels: pd.Series, subjects: pd.Series
    ) -> Tables:
        """Score each model. No step that chooses a model has used these held-back `labels`."""
        is_short, rows, paths = (labels == "short").to_numpy(), [], []
        for name, model in models.items():
            kept = name == "stack" or (name in LEARNERS and model.trial.auroc >= self.min_auroc)
            summary = metrics.summarize_auroc(is_short, model.scores, subjects)
            rows.append({"model": name, **summary, "kept": kept})
            for size, trial in model.path.items():
                paths.append(
                    (name, size, trial.settings, trial.kappa, trial.auroc, size == model.size)
                )
        columns = ["model", "features", "settings", "cv_kappa", "cv_auroc"]
        selection = pd.DataFrame(paths, columns=[*columns, "chosen"])
        scores = pd.DataFrame({name: m.scores[:, 1] for name, m in models.items()}, labels.index)
        curves = {name: metrics.compute_roc_curve(is_short, x) for name, x in scores.items()}
        return {
            "survival": pd.DataFrame(rows).merge(selection.loc[selection["chosen"], columns]),
            "selection": selection,
            "predictions": scores.assign(label=labels).reset_index(names="sample"),
            "roc": stack_tables(curves, "model"),
        }


def _compare_levels(levels: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Use Welch's t-test where Shapiro–Wilk finds both groups normal, else the rank-sum test."""
    with warnings.catch_warnings(action="ignore"):  # A small or constant group is not normal.
        p = [stats.shapiro(x, axis=0, nan_policy="omit")[1] for _, x in levels.groupby(labels)]
    is_normal, welch = (
        (np.array(p) > 0.05).all(axis=0),
        compare_two_groups(levels, labels, test="welch"),
    )
    p = welch["p"].where(is_normal, compare_two_groups(levels, labels)["p"])
    test = np.where(is_normal, "t", "rank-sum")
    return welch[["effect"]].assign(test=test, p=p, q=compute_q_values(p))


def _fit_nomogram(covariates: pd.DataFrame, plan: tuning.SplitPlan) -> tuple[SelectedModel, Tables]:
    """Fit a logistic regression, and convert its log odds to points from 0 to 100 per covariate."""
    covariates = covariates.loc[:, ~covariates.columns.duplicated()]
    preprocessor = Preprocessor(component_count=1, source="analysis.covariates")
    *folds, final = plan.create_folds(covariates, preprocessor)
    # The default ridge penalty keeps the coefficient finite for a stage whose patients all died.
    trial = plan.tune((LogisticRegression(max_iter=1000), {}), folds)
    fit, train = trial.fit(final), covariates.loc[~plan.is_test, final.features]

    slope = fit.coef_[0] / train.std(ddof=0)
    limits = pd.DataFrame({"low": train.min(), "high": train.max()})
    log_odds = limits.sub(train.mean(), axis=0).mul(slope, axis=0)
    offsets = log_odds.min(axis=1)
    unit = max((log_odds.max(axis=1) - offsets).max(), 1e-12) / 100
    points = (log_odds.sub(offsets, axis=0) / unit).add_prefix("points_at_")
    totals = (special.logit(NOMOGRAM_PROBABILITIES) - fit.intercept_[0] - offsets.sum()) / unit
    terms = limits.join(points).assign(odds_ratio=np.exp(slope)).reset_index(names="covariate")
    scale = pd.DataFrame({"total_points": totals, "probability": NOMOGRAM_PROBABILITIES})
    model = SelectedModel({len(terms): trial}, len(terms), [], trial.predict(final))
    return model, {"nomogram": terms, "nomogram_scale": scale}
