"""Non-negative matrix factorization of a matrix whose unknown cells form blocks.

W and H are updated alternately. Columns that are known in the same rows share one small Gram
matrix, and so do rows known in the same columns, so an update is one matrix product and a few
sweeps of coordinate descent. Each factor is then extrapolated along its last change, with a
momentum that adapts to the loss.
"""

from typing import NamedTuple

import numpy as np

from metbench.methods._solvers.compilation import compile_kernel
from metbench.methods.panels import group_equal_rows

CONVERGENCE_WINDOW = 20
"""The number of iterations over which the decrease of the loss is averaged."""


class Factorization(NamedTuple):
    """W (rows × dimensions), H (dimensions × columns), and the lowest loss at each iteration."""

    w: np.ndarray
    h: np.ndarray
    losses: list[float]


def initialize_factors(shape: tuple[int, ...], dimensions: int, seed: int) -> list[np.ndarray]:
    """Draw uniform W and H, scaled so that WH averages ½, as ranks do."""
    rng, high = np.random.default_rng(seed), np.sqrt(2 / dimensions)
    return [rng.uniform(0, high, size) for size in [(shape[0], dimensions), (dimensions, shape[1])]]


def factorize(
    values: np.ndarray,
    dimensions: int,
    penalty: float,
    seed: int,
    iterations: int,
    tolerance: float,
) -> Factorization:
    """Minimize ‖X − WH‖² + `penalty` (‖W‖² + ‖H‖²) over the known cells, with W, H ≥ 0.

    Parameters
    ----------
    values
        The matrix X; NaN is unknown.
    dimensions
        The number of columns of W.
    penalty
        The weight of the L2 penalty.
    seed
        The seed of `initialize_factors`.
    iterations, tolerance
        It stops after `iterations` updates, or when the mean relative decrease of the loss per
        iteration is below `tolerance`.
    """
    known = ~np.isnan(values)
    rows, row_bounds = _find_blocks(known)
    columns, column_bounds = _find_blocks(known.T)
    pattern = known[np.ix_(rows[row_bounds[:-1]], columns[column_bounds[:-1]])].astype(float)
    x = np.nan_to_num(values[np.ix_(rows, columns)].astype(np.float32, copy=False), copy=False)
    squared_norm, ridge = np.einsum("ij,ij", x, x, dtype=float), penalty * np.eye(dimensions)

    # Both factors are stored as dimensions × items.
    w, h = initialize_factors(values.shape, dimensions, seed)
    w, h = (np.ascontiguousarray(a, np.float32) for a in (w[rows].T, h[:, columns]))
    w_ahead, h_ahead, best = w, h, (w, h)
    momentum, max_momentum, previous_loss = 0.5, 1.0, np.inf
    losses: list[float] = []
    for _ in range(iterations):
        if penalty:
            scales = _compute_balancing_scales(w, h)
            w, w_ahead, h, h_ahead = w * scales, w_ahead * scales, h / scales, h_ahead / scales
        grams = np.tensordot(pattern.T, _compute_grams(w_ahead, row_bounds), 1) + ridge
        h_new = _descend_coordinates(h_ahead, grams, w_ahead @ x, column_bounds, 2)
        h_ahead = np.maximum(h_new + momentum * (h_new - h), 0)

        h_grams = _compute_grams(h_ahead, column_bounds)
        grams, products = np.tensordot(pattern, h_grams, 1) + ridge, h_ahead @ x.T
        w_new = _descend_coordinates(w_ahead, grams, products, row_bounds, 5)
        w_ahead = np.maximum(w_new + momentum * (w_new - w), 0)
        w, h = w_new, h_new

        # ‖X − WH‖² = ‖X‖² − 2⟨W, XHᵀ⟩ + ⟨WᵀW, HHᵀ⟩, block by block. `grams` adds W's penalty.
        quadratic = np.vdot(_compute_grams(w, row_bounds), grams) + np.sum(h_grams * ridge)
        loss = float(squared_norm - 2 * np.vdot(w.astype(float), products) + quadratic)
        if not losses or loss < losses[-1]:
            best = w, h_ahead
        if loss > previous_loss:
            w_ahead, h_ahead, momentum, max_momentum = w, h, momentum / 1.5, momentum
        else:
            momentum, max_momentum = min(1.05 * momentum, max_momentum), min(1.01 * max_momentum, 1)
        previous_loss = loss
        losses.append(min([loss, *losses[-1:]]))
        if len(losses) > CONVERGENCE_WINDOW:
            decrease = losses[-1 - CONVERGENCE_WINDOW] - losses[-1]
            if decrease <= CONVERGENCE_WINDOW * tolerance * loss:
                break
    w, h = (factor.astype(float) for factor in best)
    return Factorization(w.T[rows.argsort()], h[:, columns.argsort()], losses)


def _find_blocks(known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order that makes equal rows adjacent, and the bounds of their blocks."""
    groups = group_equal_rows(known)
    return np.concatenate(groups), np.cumsum([0, *map(len, groups)])


def _compute_grams(factor: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.array([block @ block.T for block in np.hsplit(factor.astype(float), bounds[1:-1])])


def _compute_balancing_scales(w: np.ndarray, h: np.ndarray) -> np.ndarray:
    """For a fixed WH, the penalty is least when each dimension has equal norms in W and H."""
    w_squares, h_squares = (np.vecdot(factor, factor)[:, None] + 1e-12 for factor in (w, h))
    return (h_squares / w_squares) ** 0.25


@compile_kernel("f4[:, ::1](f4[:, ::1], f8[:, :, ::1], f4[:, ::1], i8[::1], i8)", fastmath=True)
def _descend_coordinates(
    start: np.ndarray, grams: np.ndarray, products: np.ndarray, bounds: np.ndarray, sweeps: int
) -> np.ndarray:
    """Minimize ½ fᵀGf − pᵀf, f ≥ 0, for each column f, in tiles that fit the cache."""
    factor, tile_size = start.copy(), 256
    descent = np.empty(tile_size, np.float32)
    for block, gram in enumerate(grams):
        for left in range(bounds[block], bounds[block + 1], tile_size):
            right = min(left + tile_size, bounds[block + 1])
            for update in range(sweeps * len(gram)):
                d = update % len(gram)
                if gram[d, d] < 1e-12:
                    continue
                row = products[d, left:right]
                for j in range(len(row)):
                    descent[j] = row[j]
                for other in range(len(gram)):
                    weight, row = np.float32(gram[d, other]), factor[other, left:right]
                    for j in range(len(row)):
                        descent[j] -= weight * row[j]
                weight, row = np.float32(1 / gram[d, d]), factor[d, left:right]
                for j in range(len(row)):
                    row[j] = max(row[j] + weight * descent[j], np.float32(0))
    return factor
