"""The log likelihood of `likelihood.py` and its gradient, as a Triton kernel for the GPU.

cuBLAS computes Z = WH and the two gradient products. In between, each Triton program takes one
cohort and a block of features through two cumulative sums. A sum is kept as exp(shift) × total,
where `shift` is its largest term's logarithm, so that it neither overflows nor underflows.
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.cache import triton_key

from metbench.methods.unitedmet.likelihood import MASKED_LOG_UTILITY, Orderings, PrecomputedGradient

# The block does not depend on the data, so one compilation serves all studies.
BLOCK_FEATURES, BLOCK_POSITIONS = 8, 32
LAUNCH_OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}
MASKED = tl.constexpr(MASKED_LOG_UTILITY)

triton_key()  # Hashes Triton's library once, here, and not in each fit that is forked from here.


class GpuLikelihood:
    """The value and gradient of `TorchLikelihood`, on a GPU in single precision.

    Parameters
    ----------
    cohorts
        The observed orderings.
    weights
        The weight of each feature.
    device
        The device of W and H: a GPU, or the CPU under `TRITON_INTERPRET=1`.
    """

    def __init__(
        self, cohorts: Sequence[Orderings], weights: np.ndarray, device: torch.device | str
    ) -> None:
        arrays = (
            np.hstack([cohort.rows.astype(np.uint16).take(cohort.order) for cohort in cohorts]),
            np.cumsum([0] + [len(cohort.rows) for cohort in cohorts], dtype=np.int32),
            np.stack([cohort.known_counts for cohort in cohorts]),
            np.stack([cohort.drawn_counts for cohort in cohorts]),
            weights.astype(np.float32),
        )
        self.data = [torch.from_numpy(array).to(device) for array in arrays]
        self.cohort_count = len(cohorts)

    def __call__(self, w: Tensor, h: Tensor) -> Tensor:
        """Return the weighted sum of log P over cohorts and features, under Z = WH."""
        return PrecomputedGradient.apply(self._evaluate, w, h)

    def _evaluate(self, w: Tensor, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z = h.T @ w.T
        log_sums, z_gradient = torch.empty_like(z), torch.empty_like(z)
        log_p = z.new_empty(self.cohort_count, len(z))
        grid = triton.cdiv(len(z), BLOCK_FEATURES), self.cohort_count
        evaluate_block[grid](
            z,
            *self.data,
            log_sums,
            z_gradient,
            log_p,
            *z.shape,
            BLOCK_FEATURES,
            BLOCK_POSITIONS,
            **LAUNCH_OPTIONS,
        )
        return log_p.sum(), z_gradient.T @ h.T, w.T @ z_gradient.T


@triton.jit
def _add_scaled(
    shift_a: tl.tensor, total_a: tl.tensor, shift_b: tl.tensor, total_b: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Add exp(shift_a) × total_a and exp(shift_b) × total_b, in the same representation."""
    ratio = tl.exp(-tl.abs(shift_a - shift_b))
    total = tl.where(shift_a > shift_b, total_a + ratio * total_b, ratio * total_a + total_b)
    return tl.maximum(shift_a, shift_b), total


@triton.jit
def _accumulate_logs(terms: tl.tensor, previous: tl.tensor) -> tl.tensor:
    """Compute each row's cumulative log-sum-exp, starting from the column `previous`."""
    shift, total = tl.associative_scan((terms, tl.full(terms.shape, 1, tl.float32)), 1, _add_scaled)
    shift, total = _add_scaled(shift, total, previous, tl.full(previous.shape, 1, tl.float32))
    return shift + tl.log(total)


@triton.jit(do_not_specialize=["feature_count", "sample_count"])
def evaluate_block(  # type: ignore[no-untyped-def]
    z_pointer,  # features × samples
    order_pointer,  # features × positions: rows of W
    bounds_pointer,  # cohort c has the positions from bounds[c] to bounds[c + 1]
    known_counts_pointer,  # cohorts × features
    drawn_counts_pointer,  # cohorts × features
    weights_pointer,  # features
    log_sums_pointer,  # temporary, features × positions: log S
    gradient_pointer,  # output, features × samples
    log_p_pointer,  # output, cohorts × features
    feature_count,
    sample_count,
    block_features: tl.constexpr,
    block_positions: tl.constexpr,
):
    """Write the weighted log P and gradient of one cohort and one block of features."""
    cohort = tl.program_id(1)
    features = tl.program_id(0) * block_features + tl.arange(0, block_features)[:, None]
    is_feature = features < feature_count
    start = tl.load(bounds_pointer + cohort)
    cohort_size = tl.load(bounds_pointer + cohort + 1) - start
    known_counts = tl.load(known_counts_pointer + cohort * feature_count + features, is_feature, 0)
    drawn_counts = tl.load(drawn_counts_pointer + cohort * feature_count + features, is_feature, 0)
    weights = tl.load(weights_pointer + features, is_feature, 0)
    row_offsets = features.to(tl.int64) * sample_count
    offsets = tl.arange(0, block_positions)[None, :]

    # From the last position to the first: log S and log P.
    previous = tl.full((block_features, 1), MASKED, tl.float32)
    log_p = tl.zeros((block_features, block_positions), tl.float32)
    for done_count in range(0, cohort_size, block_positions):
        positions = cohort_size - 1 - done_count - offsets
        is_known = (positions >= 0) & (positions < known_counts)
        is_drawn = is_known & (positions < drawn_counts)
        samples = tl.load(order_pointer + row_offsets + start + positions, is_known, 0)
        z = tl.load(z_pointer + row_offsets + samples, is_known, MASKED)
        log_sums = _accumulate_logs(z, previous)
        previous = tl.max(log_sums, 1, keep_dims=True)  # the last column, as the sums increase
        log_p += tl.where(is_drawn, z - log_sums, 0)
        tl.store(log_sums_pointer + row_offsets + start + positions, log_sums, is_drawn)
    weighted_log_p = weights * tl.sum(log_p, 1, keep_dims=True)
    tl.store(log_p_pointer + cohort * feature_count + features, weighted_log_p, is_feature)
    tl.debug_barrier()  # A thread reads log S that other threads wrote.

    # From the first position to the last: log ∑ 1 / S and the gradient.
    previous = tl.full((block_features, 1), MASKED, tl.float32)
    for done_count in range(0, cohort_size, block_positions):
        positions = done_count + offsets
        is_cell, is_drawn = is_feature & (positions < cohort_size), positions < drawn_counts
        samples = tl.load(order_pointer + row_offsets + start + positions, is_cell, 0)
        z = tl.load(z_pointer + row_offsets + samples, positions < known_counts, MASKED)
        log_sums = tl.load(log_sums_pointer + row_offsets + start + positions, is_drawn, -MASKED)
        log_reciprocals = _accumulate_logs(-log_sums, previous)
        previous = tl.max(log_reciprocals, 1, keep_dims=True)
        gradient = is_drawn.to(tl.float32) - tl.exp(z + log_reciprocals)
        tl.store(gradient_pointer + row_offsets + samples, weights * gradient, is_cell)
