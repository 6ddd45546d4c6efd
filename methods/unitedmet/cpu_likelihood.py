"""The log likelihood of `likelihood.py` and its gradient, compiled for the CPU.

Features are processed in tiles, one feature per SIMD lane. A tile stays in the CPU cache from
Z = WH to the gradients of W and H, so Z is never stored whole.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

from metbench.methods._solvers.compilation import compile_kernel
from metbench.methods.unitedmet.lanes import (
    LANES,
    exp2,
    extract_exponent,
    fill,
    load,
    maximum,
    minimum,
    store,
    truncate,
)
from metbench.methods.unitedmet.likelihood import MASKED_LOG_UTILITY, Orderings, PrecomputedGradient

BLOCK_ROW_COUNT = 6  # Their sums fill 12 of the 16 registers that AVX2 has.
# Above this sum of reciprocals, some S has lost digits to underflow.
MAX_RECIPROCAL_SUM = 1e25
# The coefficients of 2ˣ on [−1, 0], to a relative error of 2e-7.
EXP2_COEFFICIENTS = tuple(Chebyshev.interpolate(np.exp2, 5, [-1, 0]).convert(kind=Polynomial).coef)


class CpuLikelihood:
    """The value and gradient of `TorchLikelihood`, on the CPU in single precision.

    Parameters
    ----------
    cohorts
        The observed orderings.
    weights
        The weight of each feature.
    """

    def __init__(self, cohorts: Sequence[Orderings], weights: np.ndarray) -> None:
        bounds = np.cumsum([0] + [len(cohort.rows) for cohort in cohorts])
        order = [
            np.where(
                np.arange(len(cohort.rows)) < cohort.known_counts[:, None],
                cohort.rows.astype(np.uint16)[cohort.order],
                np.uint16(bounds[-1]),
            )
            for cohort in cohorts
        ]
        drawn_counts = np.column_stack([cohort.drawn_counts for cohort in cohorts])
        arrays = np.hstack(order), drawn_counts.astype(np.float32), weights.astype(np.float32)
        self.data = bounds, *map(_split_into_tiles, arrays)

    def __call__(self, w: Tensor, h: Tensor) -> Tensor:
        """Return the weighted sum of log P over cohorts and features, under Z = WH."""
        return PrecomputedGradient.apply(self._evaluate, w, h)

    def _evaluate(self, w: Tensor, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h_gradient = torch.empty_like(h)
        value, w_gradient = _evaluate_tiles(w.numpy(), h.numpy(), *self.data, h_gradient.numpy())
        return torch.tensor(value, dtype=torch.float32), torch.from_numpy(w_gradient), h_gradient


def _split_into_tiles(array: np.ndarray) -> np.ndarray:
    """Reshape features × … to tiles × … × LANES, padding with zeros."""
    padded = np.pad(array, [(0, -len(array) % LANES)] + [(0, 0)] * (array.ndim - 1))
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, LANES, *array.shape[1:]), 1, -1))


@njit(forceinline=True)
def _exp(z: Any) -> Any:
    """exp(z) for z ≤ 0, clamped at 2⁻¹¹⁵ so that its reciprocal stays finite."""
    power = maximum(z * np.log2(np.e), -115)
    integer_part = truncate(power)
    x = power - integer_part
    c0, c1, c2, c3, c4, c5 = EXP2_COEFFICIENTS
    fraction = c0 + x * (c1 + x * (c2 + x * (c3 + x * (c4 + x * c5))))
    return fraction * exp2(integer_part)


@njit
def _allocate_zeros(row_count: int) -> np.ndarray:
    """Allocate rows × LANES zeros, aligned to a cache line."""
    memory = np.zeros((row_count + 1) * LANES, np.float32)
    start = -np.intp(memory.ctypes.data) % 64 // 4
    return memory[start : start + row_count * LANES].reshape(row_count, LANES)


@njit
def _add_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out += a @ b, with the sums of BLOCK_ROW_COUNT rows held in registers."""
    for i in range(0, len(a), BLOCK_ROW_COUNT):
        a0, a1, a2, a3, a4, a5 = a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5]
        s0, s1, s2 = load(out, i), load(out, i + 1), load(out, i + 2)
        s3, s4, s5 = load(out, i + 3), load(out, i + 4), load(out, i + 5)
        for k in range(len(b)):
            row = load(b, k)
            s0, s1, s2 = s0 + a0[k] * row, s1 + a1[k] * row, s2 + a2[k] * row
            s3, s4, s5 = s3 + a3[k] * row, s4 + a4[k] * row, s5 + a5[k] * row
        for offset, total in enumerate((s0, s1, s2, s3, s4, s5)):
            store(out, i + offset, total)


@njit
def _evaluate_in_log_space(
    z: np.ndarray, drawn_count: float, weight: float, gradient: np.ndarray
) -> float:
    """Compute one feature's log P and weighted gradient slowly, where exp(z) would underflow."""
    log_sums = z.astype(np.float64)
    for position in range(len(z) - 2, -1, -1):
        log_sums[position] = np.logaddexp(log_sums[position], log_sums[position + 1])
    log_p, log_reciprocals = 0.0, -np.inf
    for position in range(len(z)):
        if position < drawn_count:
            log_p += z[position] - log_sums[position]
            log_reciprocals = np.logaddexp(log_reciprocals, -log_sums[position])
        gradient[position] = weight * (
            (position < drawn_count) - np.exp(z[position] + log_reciprocals)
        )
    return log_p


@njit
def _evaluate_sorted(
    z: np.ndarray,
    drawn_counts: np.ndarray,
    weights: np.ndarray,
    u: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the weighted log P of one cohort's sorted tile, and write its `gradient`."""
    count, weight, z_max = load(drawn_counts, 0), load(weights, 0), fill(MASKED_LOG_UTILITY)
    for position in range(len(z)):
        z_max = maximum(z_max, load(z, position))

    # ∏ S is kept as mantissa × 2^power, which leaves one logarithm for each feature.
    total, numerator, mantissa, power = fill(0), fill(0), fill(1), fill(0)
    for position in range(len(z) - 1, -1, -1):
        is_drawn = minimum(maximum(count - position, 0), 1)
        shifted = load(z, position) - z_max
        utility = _exp(shifted)
        total += utility
        store(u, position, utility)
        store(gradient, position, is_drawn / total)
        numerator += is_drawn * shifted
        mantissa *= maximum(is_drawn * total, 1 - is_drawn)
        carry = extract_exponent(mantissa)
        mantissa, power = mantissa * exp2(0 - carry), power + carry

    reciprocals = fill(0)
    for position in range(len(z)):
        is_drawn = minimum(maximum(count - position, 0), 1)
        reciprocals += load(gradient, position)
        store(gradient, position, weight * (is_drawn - load(u, position) * reciprocals))

    value, totals = 0.0, np.empty((3, LANES), np.float32)
    store(totals, 0, reciprocals)
    store(totals, 1, numerator - np.log(2) * power)
    store(totals, 2, mantissa)
    for lane in range(LANES):
        if totals[0, lane] < MAX_RECIPROCAL_SUM:
            log_p = totals[1, lane] - np.log(totals[2, lane])
        else:
            log_p = _evaluate_in_log_space(
                z[:, lane], drawn_counts[lane], weights[lane], gradient[:, lane]
            )
        value += weights[lane] * log_p
    return value


@compile_kernel("(f4[:,::1], f4[:,::1], i8[::1], u2[:,:,::1], f4[:,:,::1], f4[:,::1], f4[:,::1])")
def _evaluate_tiles(
    w: np.ndarray,
    h: np.ndarray,
    bounds: np.ndarray,
    order: np.ndarray,
    drawn_counts: np.ndarray,
    weights: np.ndarray,
    h_gradient: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the weighted log likelihood and W's gradient, and write H's to `h_gradient`."""
    # `order` is tiles × positions × LANES and holds rows of W, or len(w) for an unknown value.
    # Cohort c has the positions from bounds[c] to bounds[c + 1].
    sample_count, dimensions = w.shape
    row_count = sample_count + 1 + -(sample_count + 1) % BLOCK_ROW_COUNT
    block_count = -(-dimensions // LANES)
    w_padded = np.zeros((row_count, dimensions + -dimensions % BLOCK_ROW_COUNT), np.float32)
    w_padded[:sample_count, :dimensions] = w
    w_transposed = w_padded.T.copy()
    h_tile, h_tile_gradient = _allocate_zeros(dimensions), _allocate_zeros(len(w_transposed))
    # W's gradient and the tile of Hᵀ are split into blocks of LANES dimensions.
    h_transposed = _allocate_zeros(block_count * LANES).reshape(block_count, LANES, LANES)
    w_block_gradient = _allocate_zeros(block_count * row_count).reshape(
        block_count, row_count, LANES
    )
    z, z_gradient, z_sorted, u, gradient = [_allocate_zeros(row_count) for _ in range(5)]
    value = 0.0
    for tile in range(len(order)):
        start, width = tile * LANES, min(LANES, h.shape[1] - tile * LANES)
        for k in range(dimensions):
            source, h_column = h[k, start:], h_transposed[k // LANES, :, k % LANES]
            for lane in range(width):
                h_tile[k, lane] = h_column[lane] = source[lane]
        z[:], z_gradient[:], h_tile_gradient[:] = 0, 0, 0
        _add_product(w_padded, h_tile, z)
        z[sample_count] = MASKED_LOG_UTILITY
        for cohort in range(len(bounds) - 1):
            indices = order[tile, bounds[cohort] : bounds[cohort + 1]]
            for position in range(len(indices)):
                for lane in range(LANES):
                    z_sorted[position, lane] = z[indices[position, lane], lane]
            value += _evaluate_sorted(
                z_sorted[: len(indices)], drawn_counts[tile, cohort], weights[tile], u, gradient
            )
            for position in range(len(indices)):
                for lane in range(LANES):
                    z_gradient[indices[position, lane], lane] = gradient[position, lane]
        _add_product(w_transposed, z_gradient, h_tile_gradient)
        for block in range(block_count):
            _add_product(z_gradient, h_transposed[block], w_block_gradient[block])
        for k in range(dimensions):
            target = h_gradient[k, start:]
            for lane in range(width):
                target[lane] = h_tile_gradient[k, lane]
    w_gradient = w_block_gradient.transpose(1, 0, 2).copy().reshape(row_count, -1)
    return value, w_gradient[:sample_count, :dimensions]
