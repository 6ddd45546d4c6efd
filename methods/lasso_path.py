"""scikit-learn's `LassoCV` for many outputs at once, solved exactly.

Each fold of each output is one path along a grid of penalties. One float32 matrix product scores
all features for a batch of paths; `_solvers.active_set` then advances each path on a small working
set of features, until it needs new scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metbench.methods._solvers.active_set import CANDIDATE_SCORE, Batch, Design, advance_paths

GRID = np.geomspace(1, 1e-3, 100)
"""`LassoCV`'s penalties, as fractions of the smallest one that leaves the model empty."""
MAX_ACTIVE_FEATURES = 200
"""With an L2 penalty, a path ends at its first model with more features than this."""
MAX_BATCH_PATHS = 200
MAX_BATCH_BYTES = 2**28
MAX_GRAM_BYTES = 2**27
RESCORE_DISTANCE = 0.2
"""How far a typical score may move before all are recomputed. It affects only the speed."""


@dataclass(frozen=True, eq=False)
class LassoFit:
    """The models of all outputs.

    Attributes
    ----------
    coef
        Features × outputs.
    intercept
        One per output.
    alpha
        Each output's penalty, on scikit-learn's scale.
    errors
        Outputs × `GRID`: the cross-validated mean squared error; ∞ at the penalties that
        were skipped, and 0 for an output that is uncorrelated with every feature.
    """

    coef: np.ndarray
    intercept: np.ndarray
    alpha: np.ndarray
    errors: np.ndarray


def lasso_cv(x: np.ndarray, y: np.ndarray, folds: int = 5, *, stop_early: bool = True) -> LassoFit:
    """Fit the model of `LassoCV(cv=folds)` to each column of `y`.

    Parameters
    ----------
    x
        Samples × features.
    y
        Samples × outputs.
    folds
        The number of consecutive, unshuffled folds that select each output's penalty.
    stop_early
        Whether to skip the remaining penalties once the cross-validated error exceeds its
        minimum so far by the fraction 0.05 + 10 ÷ samples.

    Returns
    -------
    The models, refitted on all samples at their selected penalties.
    """
    solver = PathSolver(x, folds)
    alphas = np.outer(solver.compute_max_alpha(y), GRID)
    errors = solver.cross_validate(y, alphas, stop_early=stop_early)
    steps = errors.argmin(axis=1)
    coef, intercept = solver.fit(y, alphas, steps)
    return LassoFit(coef, intercept, alphas[np.arange(len(steps)), steps], errors)


class PathSolver:
    """Regularization paths of ‖y − Xβ‖² ÷ 2n + α‖β‖₁ + ½ `l2_penalty` ‖β‖², with an intercept.

    In every method, `y` is samples × outputs, and `alphas` is outputs × steps, decreasing along
    each row. An output whose `alphas` are 0 gets the empty model.

    Parameters
    ----------
    x
        Samples × features.
    folds
        The number of consecutive, unshuffled folds of `cross_validate`.
    """

    def __init__(self, x: np.ndarray, folds: int) -> None:
        if not 2 <= folds <= len(x):
            raise ValueError(f"{len(x)} samples cannot be split into folds={folds}")
        features, self._x_mean = _transpose_and_center(x)
        self._design, self._folds = _build_design(features, folds), folds

    def compute_max_alpha(self, y: np.ndarray) -> np.ndarray:
        """Return each output's smallest α that leaves the model empty."""
        outputs, _ = _transpose_and_center(y)
        products = np.abs(outputs @ self._design.x.T).max(axis=1, initial=0)
        rounding_error = 1e-12 * np.linalg.norm(outputs, axis=1) * self._design.norms.mean()
        return np.where(products > rounding_error, products / len(y), 0)

    def cross_validate(
        self, y: np.ndarray, alphas: np.ndarray, l2_penalty: float = 0, stop_early: bool = True
    ) -> np.ndarray:
        """Return the held-out mean squared error at each of `alphas`; ∞ where it was skipped."""
        outputs, _ = _transpose_and_center(y)
        errors, folds = np.zeros(alphas.shape), np.arange(self._folds)
        # Sampling noise alone raises the error curve by a multiple of 1 ÷ samples.
        max_ratio = 1.05 + 10 / len(y)
        for indices, paths in self._create_batches(outputs, alphas, folds, l2_penalty):
            while _advance_batch(self._design, paths):
                curves = paths.errors.reshape(len(indices), len(folds), -1).mean(axis=1)
                is_worse = curves > max_ratio * np.minimum.accumulate(curves, axis=1)
                is_final = stop_early & is_worse & np.isfinite(curves)
                is_skipped = np.logical_or.accumulate(is_final, axis=1)
                paths.last_step[is_skipped[:, -1].repeat(len(folds))] = -1
                errors[indices] = np.where(is_skipped, np.inf, curves)
        return errors

    def fit(
        self, y: np.ndarray, alphas: np.ndarray, steps: np.ndarray, l2_penalty: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (features × outputs) and intercepts at each output's step."""
        outputs, y_mean = _transpose_and_center(y)
        coef, folds = np.zeros((len(self._design.x), len(outputs))), np.array([self._folds])
        for indices, paths in self._create_batches(outputs, alphas, folds, l2_penalty):
            paths.last_step[:] = steps[indices]
            while _advance_batch(self._design, paths):
                pass
            for p, count in enumerate(paths.active_count):
                coef[paths.active[p, :count], indices[p]] = paths.beta[p, :count]
        return coef, y_mean - self._x_mean @ coef

    def _create_batches(
        self, outputs: np.ndarray, alphas: np.ndarray, folds: np.ndarray, l2_penalty: float
    ) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield the indices of some outputs, and an empty path for each on each of `folds`."""
        feature_count, sample_count = self._design.x.shape
        max_active_count = MAX_ACTIVE_FEATURES if l2_penalty else sample_count
        # The step that exceeds MAX_ACTIVE_FEATURES is still solved, which takes more room.
        capacity = min(feature_count, 3 * max_active_count if l2_penalty else max_active_count)
        max_paths = min(MAX_BATCH_PATHS, MAX_BATCH_BYTES // (8 * (capacity**2 + feature_count)))
        batch_size, nonempty = max(max_paths // len(folds), 1), np.flatnonzero(alphas[:, 0])
        factors = np.empty((min(batch_size, len(nonempty)) * len(folds), capacity, capacity))
        for start in range(0, len(nonempty), batch_size):
            indices = nonempty[start : start + batch_size]
            rows, fold = indices.repeat(len(folds)), np.tile(folds, len(indices))
            training, path_count = self._design.training[fold], len(rows)
            sample_counts = training.sum(axis=1, keepdims=True)
            y = outputs[rows]
            y -= (y * training).sum(axis=1, keepdims=True) / sample_counts
            paths = Batch(
                y=y,
                residual=y.copy(),
                beta=np.zeros((path_count, capacity)),
                signs=np.zeros((path_count, capacity)),
                penalties=alphas[rows] * sample_counts,
                errors=np.full((path_count, alphas.shape[1]), np.inf),
                factor=factors[:path_count],
                l2_penalty=l2_penalty * sample_counts[:, 0],
                active=np.zeros((path_count, capacity), np.int64),
                active_count=np.zeros(path_count, np.int64),
                fold=fold,
                step=np.zeros(path_count, np.int64),
                last_step=np.full(path_count, alphas.shape[1] - 1),
                max_active_count=max_active_count,
            )
            yield indices, paths


def _transpose_and_center(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns as centered rows, and their means. A constant one becomes exactly 0."""
    if not np.isfinite(columns).all():
        raise ValueError("x and y must be finite")
    rows = np.subtract(columns.T, columns[0, :, None], dtype=float, order="C")
    shift = rows.mean(axis=1)
    rows -= shift[:, None]
    return rows, columns[0] + shift


def _build_design(x: np.ndarray, fold_count: int) -> Design:
    """Add one more fold that holds out no samples, for the final fit."""
    feature_count, sample_count = x.shape
    training = np.ones((fold_count + 1, sample_count))
    for fold, held_out in enumerate(np.array_split(np.arange(sample_count), fold_count)):
        training[fold, held_out] = 0
    gram_size = feature_count if 8 * len(training) * feature_count**2 <= MAX_GRAM_BYTES else 0
    grams = np.empty((len(training), gram_size, gram_size))
    for gram, is_training in zip(grams, training > 0, strict=True):
        centered, _ = _transpose_and_center(x[:gram_size, is_training].T)
        gram[:] = centered @ centered.T
    norms = np.sqrt(np.einsum("ij,ij->i", x, x)).astype(np.float32)
    radius = RESCORE_DISTANCE / (np.median(norms[norms > 0]) if norms.any() else 1.0)
    thresholds = (CANDIDATE_SCORE - radius * norms).astype(np.float32)
    return Design(x, x.astype(np.float32), training, grams, norms, thresholds, float(radius))


def _advance_batch(design: Design, paths: Batch) -> bool:
    """Rescore all features and advance the unfinished paths. Return whether there were any."""
    running = np.flatnonzero(paths.step <= paths.last_step)
    penalties = paths.penalties[running, paths.step[running], None]
    theta = paths.residual[running] * design.training[paths.fold[running]] / penalties
    advance_paths(design, paths, running, theta.astype(np.float32) @ design.x_float32.T)
    return len(running) > 0
