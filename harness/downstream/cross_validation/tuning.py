"""Stratified splits by subject, and the tuning of a classifier on them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pydantic
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid, StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study
from metbench.harness.downstream.base import SETTINGS_CONFIG, Fraction, Tables
from metbench.harness.downstream.cross_validation.metrics import compute_aurocs, compute_kappa
from metbench.harness.downstream.cross_validation.preprocessing import Fold, Preprocessor
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.scaling import log_with_table_floor
from metbench.harness.parallel import map_parallel
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.methods.validation import Count, FoldCount, NonNegativeCount, NonNegativeNumber

MIN_SUBJECT_COUNT = 5  # Per class: enough to hold one back and cross-validate on the rest.

TestFraction = Annotated[Fraction, pydantic.Field(ge=0.05, le=0.8)]
type Learner = tuple[BaseEstimator, Any]
"""An estimator, and its settings as `ParameterGrid` takes them."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One setting of a learner.

    Parameters
    ----------
    estimator, settings
        The unfitted estimator, and its tuned settings as text.
    kappa, auroc
        Its mean scores over the folds.
    """

    estimator: BaseEstimator
    settings: str
    kappa: float
    auroc: float

    def get_sort_key(self) -> tuple[float, float]:
        """Return kappa, then AUROC to break its ties."""
        return round(self.kappa, 9), round(self.auroc, 9)

    def fit(self, fold: Fold) -> BaseEstimator:
        """Return a copy of the estimator, fitted to the training part of `fold`."""
        return clone(self.estimator).fit(fold.train, fold.labels)

    def predict(self, fold: Fold) -> np.ndarray:
        """Fit to the training part of `fold`, and return the class scores of its test part."""
        return predict_scores(self.fit(fold), fold.test)


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """The held-back samples, and the folds of the others. It holds no held-back label.

    Parameters
    ----------
    is_test
        The mask of the held-back samples.
    labels
        The integer classes of the training samples.
    fold_masks
        Repeats × folds × training samples: whether the fold validates on the sample.
    """

    is_test: np.ndarray
    labels: np.ndarray
    fold_masks: np.ndarray

    def create_folds(self, table: pd.DataFrame, preprocessor: Preprocessor) -> list[Fold]:
        """Return the folds of `table`, and last the one whose test part is the held-back set."""
        final = preprocessor.create_fold(table, self.labels, self.is_test)
        train, masks = table[~self.is_test], np.concatenate(self.fold_masks)
        return [*(preprocessor.create_fold(train, self.labels[~m], m) for m in masks), final]

    def tune(self, learner: Learner, folds: Sequence[Fold], use_threads: bool = False) -> Trial:
        """Return the best setting of `learner` on `folds`; of equal ones, the first.

        `use_threads` is not for liblinear's models, which share one random generator.
        """
        grid, masks = list(ParameterGrid(learner[1])), np.concatenate(self.fold_masks)
        models = [clone(learner[0]).set_params(**settings) for settings in grid]

        def score_fold(job: tuple[BaseEstimator, tuple[Fold, np.ndarray]]) -> list[float]:
            model, (fold, mask) = job
            scores = predict_scores(clone(model).fit(fold.train, fold.labels), fold.test)
            pair = self.labels[mask], scores
            return [compute_kappa(*pair), compute_aurocs(*pair).mean()]

        jobs = list(product(models, zip(folds, masks, strict=True)))
        results = map_parallel(score_fold, jobs) if use_threads else list(map(score_fold, jobs))
        means = np.reshape(results, (len(grid), len(folds), 2)).mean(axis=1)
        trials = [
            Trial(model, ", ".join(f"{name}={value}" for name, value in settings.items()), *scores)
            for model, settings, scores in zip(models, grid, means, strict=True)
        ]
        return max(trials, key=Trial.get_sort_key)


@pydantic.dataclasses.dataclass(frozen=True, eq=False, kw_only=True, config=SETTINGS_CONFIG)
class CrossValidation:
    """The settings that `Survival` and `Classify` share.

    Parameters
    ----------
    held_back
        The fraction of subjects in the test set.
    repeats, folds
        Of the cross-validation. There are fewer folds if a class cannot fill them.
    max_missing
        A feature with a larger fraction of missing values is dropped.
    components
        The rank of the probabilistic PCA that imputes the other missing values.
    find_related
        Keep samples that their RNA shows to be duplicated or related on one side of every split.
    seed
        Seeds the splits and the learners.
    """

    held_back: TestFraction
    repeats: Count
    folds: FoldCount = 5
    max_missing: Annotated[NonNegativeNumber, pydantic.Field(le=1)] = 0.5
    components: Count = 3
    find_related: bool = True
    seed: NonNegativeCount = 0

    def merge_subjects(self, inputs: Inputs, labels: pd.Series) -> tuple[pd.Series, Tables]:
        """Return the subjects of `labels`, related ones merged, and a table of those merged."""
        listed = inputs.subjects.loc[labels.index]
        if inputs.rna is None or not self.find_related:
            return listed, {}
        rna = log_with_table_floor(inputs.rna.loc[labels.index])
        samples = pd.DataFrame({"subject": listed, "group": labels.astype(str)})
        # The search uses ranks only, which are valid TPM whatever the table's own unit is.
        study = Study("analysis", {"all": Cohort("all", rna.rank(), samples=samples)})
        subjects = resolve_subjects(study)[0].cohorts["all"].samples["subject"]
        subjects = subjects.loc[labels.index.astype(str)].set_axis(labels.index)
        merged = subjects[listed.groupby(subjects).transform("nunique") > 1]
        table = merged.rename_axis("sample").reset_index()
        return subjects, {"related_samples": table} if len(table) else {}

    def create_plan(self, labels: pd.Series, subjects: pd.Series) -> SplitPlan:
        """Split `labels` by class, with all samples of one of `subjects` on one side."""
        rng, subjects = np.random.default_rng(self.seed), subjects.loc[labels.index]
        is_test = self._draw_test_set(labels, subjects, rng)
        labels, subjects = labels[~is_test], subjects[~is_test]
        codes = pd.factorize(labels, sort=True)[0]
        max_count = min(self.folds, subjects.groupby(codes).nunique().min())
        for count in range(max_count, 1, -1):
            masks = np.zeros((self.repeats, count, len(codes)), bool)
            for repeat in masks:
                splitter = StratifiedGroupKFold(
                    count, shuffle=True, random_state=rng.integers(2**31)
                )
                for mask, (_, rows) in zip(
                    repeat, splitter.split(codes, codes, subjects), strict=True
                ):
                    mask[rows] = True
            if all(set(codes[mask]) == set(codes) for mask in np.concatenate(masks)):
                return SplitPlan(is_test, codes, masks)
        raise InputError(
            f"The subjects cannot be split into folds that each hold every class of {labels.name}. "
            "Merge the rare classes or remove their samples."
        )

    def _draw_test_set(
        self, labels: pd.Series, subjects: pd.Series, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample subjects systematically, which unlike k-fold splitters allows any fraction."""
        for label, count in subjects.groupby(labels, observed=True).nunique().items():
            if count < MIN_SUBJECT_COUNT:
                raise InputError(
                    f"Only {count} subject(s) have {labels.name} = {label!r}. Training and testing "
                    f"need {MIN_SUBJECT_COUNT} per class: merge that class or remove its samples."
                )
        for _ in range(100):  # Only a class that is spread over several strata needs a redraw.
            # A stratum is a subject's set of classes, so tumor–normal pairs form their own.
            has_class = (pd.crosstab(subjects, labels) > 0).sample(frac=1, random_state=rng)
            order = has_class.index[np.lexsort(has_class.to_numpy().T)]
            start = order.get_indexer(subjects) * self.held_back + rng.random()
            is_test = np.floor(start + self.held_back) > np.floor(start)
            train_counts = subjects[~is_test].groupby(labels, observed=True).nunique()
            if labels[is_test].nunique() == (train_counts >= 3).sum() == labels.nunique():
                return is_test
        raise InputError(
            f"analysis.held_back={self.held_back} cannot leave every class of {labels.name} with "
            "one subject to test on and three to train on. Use a value closer to 0.3."
        )


def predict_scores(model: BaseEstimator, x: np.ndarray) -> np.ndarray:
    """Score samples with a fitted classifier.

    Parameters
    ----------
    model, x
        The classifier, and samples × features.

    Returns
    -------
    np.ndarray
        Samples × classes: margins if the model has them, otherwise probabilities.
    """
    if not hasattr(model, "decision_function"):
        return model.predict_proba(x)
    margins = model.decision_function(x)
    return margins if margins.ndim == 2 else np.column_stack([-margins, margins])


@contextmanager
def reduce_fit_overhead() -> Iterator[None]:
    """Disable the validation and thread pools that take longer than a fit on few samples."""
    with (
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        threadpool_limits(1),
        # A fit that stops early is judged like any other, by its cross-validated score.
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        yield
