"""The learners, forward selection for each, a joint ranking of the features, and the stack.

Every fold ranks the features from its own training part. With one ranking for all folds, as in the
paper, pure noise passes cross-validation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

from metbench.harness.downstream.cross_validation.preprocessing import Fold
from metbench.harness.downstream.cross_validation.tuning import Learner, SplitPlan, Trial
from metbench.harness.progress import track_progress
from metbench.methods.ranks import standardize

META_LEARNERS: dict[str, Learner] = {
    "logistic": (LogisticRegression(class_weight="balanced"), {"alpha": [100, 10]}),
    "naive_bayes": (GaussianNB(priors=[0.5, 0.5]), {"var_smoothing": [1, 0.01]}),
    "svm_linear": (SVC(kernel="linear", class_weight="balanced"), {"C": [0.01, 0.1]}),
}
"""Strongly regularized: the members' scores are nearly collinear, and a flexible meta-learner
overfits their differences and does worse than the members."""


class BinaryForest(ClassifierMixin, BaseEstimator):
    """A class-balanced random forest for the labels 0 and 1.

    Forward selection fits over a thousand forests to a few dozen samples. On so few,
    `RandomForestClassifier` spends most of its time cloning, seeding and validating its trees.

    Parameters
    ----------
    tree_count, seed
        The number of trees, and the seed of their bootstrap samples and features.
    """

    def __init__(self, tree_count: int = 50, seed: int = 0) -> None:
        self.tree_count, self.seed = tree_count, seed

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        """Fit each tree to a bootstrap sample of `x` in which both classes of `y` are as likely."""
        rng, x = np.random.RandomState(self.seed), x.astype(np.float32)
        counts = rng.multinomial(len(y), 0.5 / np.bincount(y)[y], self.tree_count).astype(float)
        # On 0/1 labels, squared error is half the Gini impurity, so these are the same trees.
        tree = DecisionTreeRegressor(max_features="sqrt", random_state=rng)
        self.trees_ = [tree.fit(x, y, weights, check_input=False).tree_ for weights in counts]
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        """Return the trees' mean probability of each class, for the samples `x`."""
        x = np.ascontiguousarray(x, np.float32)
        p = np.mean([tree.predict(x).ravel() for tree in self.trees_], axis=0)
        return np.column_stack([1 - p, p])

    @property
    def feature_importances_(self) -> np.ndarray:
        """The mean decrease in impurity by each feature."""
        return np.mean([tree.compute_feature_importances() for tree in self.trees_], axis=0)


def create_learners(seed: int, sample_count: int) -> dict[str, Learner]:
    """Create the learners of the ensemble.

    Parameters
    ----------
    seed, sample_count
        The learners' seed, and the size of the smallest training set.

    Returns
    -------
    The learners by name. Each grid starts at its simplest model, which wins a tie. One tree costs
    as much as a linear model, so the tree ensembles have one setting.
    """
    shared = {"class_weight": "balanced", "random_state": seed}
    neighbor_counts = sorted({min(k, sample_count // 2) for k in (3, 7, 11)}, reverse=True)
    network = MLPClassifier((3,), "tanh", solver="lbfgs", max_iter=25, random_state=seed)
    stumps = {"n_estimators": 25, "learning_rate": 0.2, "max_depth": 1, "max_features": 0.3}
    return {
        "logistic": (LogisticRegression(**shared), {"alpha": [100, 10, 1, 0.1]}),
        "naive_bayes": META_LEARNERS["naive_bayes"],
        "knn": (KNeighborsClassifier(algorithm="kd_tree"), {"n_neighbors": neighbor_counts}),
        "svm_sparse": (LinearSVC(penalty="l1", tol=0.01, **shared), {"C": [0.05, 0.2, 1]}),
        "svm_linear": (SVC(kernel="linear", **shared), {"C": [0.01, 0.1, 1]}),
        "svm_radial": (SVC(**shared), {"C": [0.3, 1, 3, 10]}),
        "svm_polynomial": (SVC(kernel="poly", coef0=1, **shared), {"degree": [2, 3]}),
        "neural_network": (network, {"alpha": [3, 0.3]}),
        "forest": (BinaryForest(seed=seed), {}),
        "boosting": (GradientBoostingClassifier(**stumps, random_state=seed), {}),
    }


@dataclass(frozen=True, eq=False)
class SelectedModel:
    """A learner, or the stack, after forward selection.

    Parameters
    ----------
    path
        The best trial for each number of features.
    size
        The chosen number of features.
    ranks
        The features' ranks, or weighted sums of ranks, in each fold.
    scores
        The class scores of the held-back samples.
    """

    path: Mapping[int, Trial]
    size: int
    ranks: Sequence[np.ndarray]
    scores: np.ndarray

    @property
    def trial(self) -> Trial:
        """The trial with the chosen number of features."""
        return self.path[self.size]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Forward selection and stacking on one table.

    Parameters
    ----------
    plan, folds
        The splits, and the table's folds from `SplitPlan.create_folds`.
    sizes
        The numbers of features to try, ascending.
    """

    plan: SplitPlan
    folds: Sequence[Fold]
    sizes: Sequence[int]

    def select_features(self, learner: Learner) -> SelectedModel:
        """Tune `learner` on all features, rank them, and tune it on each number of the best."""
        ranker = self.plan.tune(learner, self.folds[:-1])
        ranks = [_rank_features(ranker.fit(fold), fold) for fold in self.folds]
        path, finals = {}, {}
        for size in self.sizes:
            *folds, finals[size] = self._select_top(ranks, size)
            path[size] = self.plan.tune(learner, folds)
        return _choose_size(path, ranks, finals)

    def stack_models(self, members: Sequence[SelectedModel]) -> SelectedModel:
        """Tune a meta-learner on `members` for each number of features of their joint ranking."""
        weights = [max(0.0, 2 * member.trial.auroc - 1) for member in members]
        ranks = [
            np.sum([w * m.ranks[i] for w, m in zip(weights, members, strict=True)], axis=0)
            for i in range(len(self.folds))
        ]
        path, finals = {}, {}
        for size in track_progress(self.sizes, "Stacking"):
            *folds, finals[size] = self._create_meta_folds(members, self._select_top(ranks, size))
            trials = {name: self.plan.tune(meta, folds) for name, meta in META_LEARNERS.items()}
            name, trial = max(trials.items(), key=lambda item: item[1].get_sort_key())
            path[size] = replace(trial, settings=f"{name}: {trial.settings}")
        return _choose_size(path, ranks, finals)

    def _select_top(self, ranks: Sequence[np.ndarray], size: int) -> list[Fold]:
        orders = (np.argsort(rank, kind="stable") for rank in ranks)
        return [f.select_columns(order[:size]) for f, order in zip(self.folds, orders, strict=True)]

    def _create_meta_folds(self, members: Sequence[SelectedModel], folds: list[Fold]) -> list[Fold]:
        """Replace the features by the members' out-of-fold scores."""
        # Each repeat scores every training sample once. Its folds use those scores, and the final
        # fold uses their mean over the repeats.
        *blocks, test = (np.transpose([m.trial.predict(f)[:, 1] for m in members]) for f in folds)
        masks, labels, names = self.plan.fold_masks, self.plan.labels, pd.RangeIndex(len(members))
        scores = np.empty((len(masks), len(labels), len(members)))
        repeats, _, samples = masks.nonzero()
        scores[repeats, samples] = np.vstack(blocks)
        scores, test = (standardize(x, scores.reshape(-1, len(members))) for x in (scores, test))
        pairs = zip(scores, masks, strict=True)
        folds = [Fold(x[~m], labels[~m], x[m], names) for x, repeat in pairs for m in repeat]
        return [*folds, Fold(scores.mean(axis=0), labels, test, names)]


def _choose_size(
    path: Mapping[int, Trial], ranks: Sequence[np.ndarray], finals: Mapping[int, Fold]
) -> SelectedModel:
    """Take the highest cross-validated AUROC; of equal ones, the fewest features."""
    size = max(path, key=lambda size: round(path[size].auroc, 9))
    return SelectedModel(path, size, ranks, path[size].predict(finals[size]))


def _rank_features(model: BaseEstimator, fold: Fold) -> np.ndarray:
    """Rank from 1 by importance; ties, and models without one, go by the feature's own AUROC."""
    ranks = stats.rankdata(fold.train, axis=0)
    univariate = np.abs(ranks[fold.labels == 1].mean(axis=0) - ranks.mean(axis=0))
    if hasattr(model, "coef_"):
        importance = np.abs(model.coef_[0])
    elif hasattr(model, "coefs_"):  # The sum over hidden units of input weight × output weight.
        importance = np.abs(model.coefs_[0] @ model.coefs_[1])[:, 0]
    else:
        importance = getattr(model, "feature_importances_", univariate)
    return np.argsort(np.lexsort((-univariate, -importance))) + 1
