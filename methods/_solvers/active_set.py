"""An exact active-set solver for regularization paths of the Lasso and the elastic net.

β minimizes ½‖r‖² + λ‖β‖₁, r = y − Xβ, exactly when xⱼ·r = λ sign βⱼ for the active features and
|xⱼ·r| ≤ λ for all others. Every update preserves the first condition, and features that violate the
second are activated one at a time: Goldfarb and Idnani's method, applied to the Lasso's dual.
An L2 penalty ½μ‖β‖² adds μβⱼ to the first condition, and μ to the diagonal of the Gram matrix.

With the dual point θ = r ÷ λ, a feature stays inactive while its score |xⱼ·θ| ≤ 1. Since

    |xⱼ·θ| ≤ |xⱼ·θ₀| + ‖xⱼ‖ ‖θ − θ₀‖,

only the working set of features whose score at θ₀ exceeds 1 − ‖xⱼ‖ × radius is checked while θ is
within that radius of θ₀. Within the working set, the same bound tells when to rescore each feature.
"""

import inspect
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int64, types

from metbench.methods._solvers import cholesky
from metbench.methods._solvers.cholesky import (
    delete_column,
    dot,
    dot_four,
    jitable,
    solve_lower,
    solve_upper,
    subtract_four,
)
from metbench.methods._solvers.compilation import compile_kernel

TOLERANCE = 1e-8
CANDIDATE_SCORE = 0.99
"""A feature whose float32 score exceeds this is tested in float64."""


class Design(NamedTuple):
    """The data that all paths share."""

    x: np.ndarray  # features × samples
    x_float32: np.ndarray
    training: np.ndarray  # folds × samples
    grams: np.ndarray  # folds × features × features, or folds × 0 × 0
    norms: np.ndarray  # ‖xⱼ‖
    thresholds: np.ndarray  # of the working set: CANDIDATE_SCORE − ‖xⱼ‖ × radius
    radius: float


class Batch(NamedTuple):
    """The state of many paths, one per row of each array. See `Path` for the shared fields."""

    y: np.ndarray
    residual: np.ndarray
    beta: np.ndarray
    signs: np.ndarray
    penalties: np.ndarray  # λ = α × training samples
    errors: np.ndarray  # the held-out mean squared error at each penalty
    factor: np.ndarray
    l2_penalty: np.ndarray
    active: np.ndarray
    active_count: np.ndarray
    fold: np.ndarray
    step: np.ndarray  # the index of the penalty being solved
    last_step: np.ndarray
    max_active_count: int  # a larger model ends its path, and serves all the remaining steps


class Path(NamedTuple):
    """One output on one fold. The arrays are views of a `Batch`, updated in place."""

    x: np.ndarray  # features × samples
    gram: np.ndarray  # of the fold's centered features; empty when they are too many
    y: np.ndarray  # centered on the training samples
    training: np.ndarray  # 1 for a training sample, 0 for a held-out one
    l2_penalty: float  # μ
    residual: np.ndarray  # of the held-out samples too
    active: np.ndarray
    beta: np.ndarray  # of the active features
    signs: np.ndarray
    factor: np.ndarray  # the upper Cholesky factor of their Gram matrix
    active_count: np.ndarray  # of length 1


class WorkingSet(NamedTuple):
    """The features that may become active, and when each must next be scored."""

    features: np.ndarray
    safe_until: np.ndarray  # the value of `distance` up to which each score is below the threshold
    theta: np.ndarray  # the latest dual point
    distance: np.ndarray  # of length 1: the length of θ's trajectory so far


@jitable
def _advance_path(design: Design, batch: Batch, p: int, scores: np.ndarray) -> None:
    """Given all scores, solve path p until its last step or until θ leaves the radius."""
    fold, penalties = batch.fold[p], batch.penalties[p]
    training, residual, count = design.training[fold], batch.residual[p], batch.active_count
    state = batch.active[p], batch.beta[p], batch.signs[p], batch.factor[p], count[p : p + 1]
    l2_penalty = batch.l2_penalty[p]
    path = Path(design.x, design.grams[fold], batch.y[p], training, l2_penalty, residual, *state)
    features = _find_above(scores, design.thresholds)
    working_set = WorkingSet(
        features,
        np.empty(len(features), np.float32),
        np.zeros(len(residual), np.float32),
        np.zeros(1),
    )
    _update_dual_point(path, penalties[batch.step[p]], working_set.theta)
    center = working_set.theta.copy()
    for i, feature in enumerate(features):
        working_set.safe_until[i] = (CANDIDATE_SCORE - abs(scores[feature])) / design.norms[feature]
    while True:
        step = batch.step[p]
        _solve_working_set(design, path, penalties[step], working_set, scores)
        squared_distance, error = 0.0, 0.0
        for s in range(len(center)):
            squared_distance += (working_set.theta[s] - center[s]) ** 2
            error += (1 - training[s]) * residual[s] ** 2
        if squared_distance > design.radius**2:
            return
        batch.errors[p, step] = error / max(len(training) - dot(training, training), 1.0)
        batch.step[p] += 1
        if count[p] > batch.max_active_count:
            for later_step in range(step + 1, len(penalties)):
                batch.errors[p, later_step] = batch.errors[p, step]
            batch.last_step[p] = step
        if step == batch.last_step[p]:
            return
        _lower_penalty(path, penalties[step + 1])


@jitable
def _solve_working_set(
    design: Design, path: Path, penalty: float, working_set: WorkingSet, scores: np.ndarray
) -> None:
    """Activate violating features, highest score first, until none is left."""
    features, safe_until, theta, distance = working_set
    candidates = np.empty(len(features), np.int64)
    for _ in range(10_000):
        distance[0] += _update_dual_point(path, penalty, theta)
        for i in range(path.active_count[0]):
            scores[path.active[i]] = np.inf  # Marks the active features during the next loop.
        count, changed, current_distance = 0, False, distance[0]
        for j in range(len(features)):
            if safe_until[j] > current_distance or scores[features[j]] == np.inf:
                continue
            feature = features[j]
            score = scores[feature] = abs(dot(design.x_float32[feature], theta))
            safe_until[j] = current_distance + (CANDIDATE_SCORE - score) / design.norms[feature]
            if score > CANDIDATE_SCORE:
                i = count
                while i > 0 and scores[candidates[i - 1]] < score:
                    candidates[i] = candidates[i - 1]
                    i -= 1
                candidates[i] = feature
                count += 1
        for i in range(path.active_count[0]):
            scores[path.active[i]] = 1
        for i in range(count):
            changed |= _activate_feature(path, candidates[i], penalty)
        if not changed:
            return
        if len(path.gram):
            _update_residual(path)
    raise ArithmeticError("the Lasso does not converge: its features are too nearly collinear")


@jitable
def _lower_penalty(path: Path, penalty: float) -> None:
    """Solve the active features at a new λ, from the exact xⱼ·r so that no error accumulates."""
    gradient = _multiply_active(path, _center_training(path, path.residual, 0.0))
    for i in range(len(gradient)):
        gradient[i] -= penalty * path.signs[i] + path.l2_penalty * path.beta[i]
    remaining = 1.0
    while remaining > 0:
        column = solve_lower(path.factor, gradient[: path.active_count[0]])
        remaining -= _move_beta(path, solve_upper(path.factor, column), remaining, gradient)
    _update_residual(path)


@jitable
def _activate_feature(path: Path, feature: int, penalty: float) -> bool:
    """If |xⱼ·r| > λ, grow βⱼ until they are equal. With a Gram matrix, r is not read or updated."""
    if path.active_count[0] == len(path.active):
        return False
    row, sample_count = path.x[feature], dot(path.training, path.training)
    centered = _center_training(path, row, dot(row, path.training) / sample_count)
    squared_norm, gram = dot(centered, centered), np.empty(path.active_count[0])
    has_gram = len(path.gram) > 0
    if has_gram:
        for i in range(len(gram)):
            gram[i] = path.gram[feature, path.active[i]]
        product = dot(centered, path.y) - dot(gram, path.beta)
    else:
        product = dot(centered, path.residual)
    sign, violation, coefficient = np.sign(product), abs(product) - penalty, 0.0
    if violation <= TOLERANCE * penalty + 1e-13 * np.sqrt(squared_norm * dot(path.y, path.y)):
        return False
    if not has_gram:
        gram = _multiply_active(path, centered)
    while True:
        k = path.active_count[0]
        column = solve_lower(path.factor, gram[:k])
        direction = solve_upper(path.factor, column)
        for i in range(k):
            direction[i] *= -sign
        schur_complement = squared_norm + path.l2_penalty - dot(column, column)
        has_full_rank = path.l2_penalty > 0 or k < sample_count - 1
        if has_full_rank and schur_complement > 1e-11 * squared_norm:
            max_length = violation / schur_complement
        elif dot(direction, path.signs) < -1 - TOLERANCE:
            # It lies in the span of the active features, and ‖β‖₁ falls as it replaces one.
            max_length, schur_complement = 1e300, 0.0
        else:
            return False
        length = _move_beta(path, direction, max_length, gram)
        coefficient += sign * length
        violation -= schur_complement * length
        if path.active_count[0] == k:
            break
    for i in range(k):
        path.factor[i, k] = column[i]
    path.factor[k, k] = np.sqrt(schur_complement)
    path.active[k], path.beta[k], path.signs[k] = feature, coefficient, sign
    path.active_count[0] = k + 1
    if not has_gram:
        _update_residual(path)
    return True


@jitable
def _move_beta(path: Path, direction: np.ndarray, length: float, aligned: np.ndarray) -> float:
    """Move β by at most `length`; a βⱼ that reaches 0 leaves the active set and `aligned`."""
    k, beta, signs, active, blocking = path.active_count[0], path.beta, path.signs, path.active, -1
    for i in range(k):
        if (direction[i] * signs[i] < 0) & (abs(beta[i]) < length * abs(direction[i])):
            blocking, length = i, abs(beta[i] / direction[i])
    for i in range(k):
        beta[i] += length * direction[i]
    if blocking >= 0:
        delete_column(path.factor, k, blocking)
        for i in range(blocking, k - 1):
            beta[i], signs[i], active[i] = beta[i + 1], signs[i + 1], active[i + 1]
            aligned[i] = aligned[i + 1]
        path.active_count[0] = k - 1
    return length


@jitable
def _update_residual(path: Path) -> None:
    k, j, b, residual = path.active_count[0], path.active, path.beta, path.residual
    for s in range(len(residual)):
        residual[s] = path.y[s]
    for i in range(0, k - 3, 4):
        weights = b[i], b[i + 1], b[i + 2], b[i + 3]
        subtract_four(path.x, (j[i], j[i + 1], j[i + 2], j[i + 3]), weights, residual, 0)
    for i in range(k - k % 4, k):
        row, weight = path.x[j[i]], b[i]
        for s in range(len(residual)):
            residual[s] -= weight * row[s]
    intercept = dot(residual, path.training) / dot(path.training, path.training)
    for s in range(len(residual)):
        residual[s] -= intercept


@jitable
def _multiply_active(path: Path, vector: np.ndarray) -> np.ndarray:
    k, j, p = path.active_count[0], path.active, np.empty(path.active_count[0])
    for i in range(0, k - 3, 4):
        rows = j[i], j[i + 1], j[i + 2], j[i + 3]
        p[i], p[i + 1], p[i + 2], p[i + 3] = dot_four(path.x, rows, vector, 0)
    for i in range(k - k % 4, k):
        p[i] = dot(path.x[j[i]], vector)
    return p


@jitable
def _center_training(path: Path, values: np.ndarray, mean: float) -> np.ndarray:
    """Subtract `mean` from the training samples' values, and set the others to 0."""
    centered = np.empty(len(values))
    for s in range(len(values)):
        centered[s] = (values[s] - mean) * path.training[s]
    return centered


@jitable
def _update_dual_point(path: Path, penalty: float, theta: np.ndarray) -> float:
    """Overwrite `theta` with r ÷ λ, and return how far it moved."""
    squared_distance = 0.0
    for s in range(len(theta)):
        value = path.residual[s] * path.training[s] / penalty
        squared_distance += (value - theta[s]) ** 2
        theta[s] = value
    return np.sqrt(squared_distance)


@jitable
def _find_above(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Find |score| > threshold. Few are, so a vectorized count lets most chunks be skipped."""
    indices, count = np.empty(len(scores), np.int64), 0
    for start in range(0, len(scores), 64):
        chunk, hit_count = range(np.uint64(start), np.uint64(min(start + 64, len(scores)))), 0
        for j in chunk:
            hit_count += abs(scores[j]) > thresholds[j]
        if hit_count:
            for j in chunk:
                indices[count] = j
                count += abs(scores[j]) > thresholds[j]
    return indices[:count]


def _compile_solver(checksum: int) -> Callable[[Design, Batch, np.ndarray, np.ndarray], int]:
    """Capture `checksum`: numba's cache key covers this file and a closure, not other files."""
    f2, f3, i1, s2 = float64[:, ::1], float64[:, :, ::1], int64[::1], float32[:, ::1]
    design_type = types.NamedTuple([f2, s2, f2, f3, float32[::1], float32[::1], float64], Design)
    batch_type = types.NamedTuple(
        [*[f2] * 6, f3, float64[::1], int64[:, ::1], *[i1] * 4, int64], Batch
    )

    @compile_kernel(int64(design_type, batch_type, i1, s2))
    def advance_paths(design: Design, batch: Batch, running: np.ndarray, scores: np.ndarray) -> int:
        for i in range(len(running)):
            _advance_path(design, batch, running[i], scores[i])
        return checksum

    return advance_paths


advance_paths = _compile_solver(zlib.crc32(inspect.getsource(cholesky).encode()))
