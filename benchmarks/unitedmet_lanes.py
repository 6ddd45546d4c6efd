"""UnitedMet's CPU likelihood, which uses `lanes.py`, beside two versions in plain numba.

    python benchmarks/unitedmet_lanes.py

Both peers take Z = WH and the two gradient products from BLAS, in blocks that fit in the cache,
exp and log from NumPy's vectorized loops, and the rest from numba with `fastmath`. One loops
over features; the other has the features in its inner loops, which LLVM can vectorize. They omit
the fallback for utilities that underflow, which favors them.
"""

from collections.abc import Callable
from functools import partial
from time import process_time

import numpy as np
import torch
from numba import njit
from paper_shape import build_paper_problem
from threadpoolctl import threadpool_limits

from metbench.methods.unitedmet.cpu_likelihood import CpuLikelihood
from metbench.methods.unitedmet.likelihood import Orderings, order_cohorts

DIMENSIONS, BLOCK_WIDTH, REPEAT_COUNT = 30, 256, 15


@njit(fastmath=True, error_model="numpy")
def scan_by_feature(z, u, order, known_counts, drawn_counts, sums):
    """Replace `u` with the gradient and write the drawn samples' S; all features × samples."""
    numerator = 0.0
    for feature in range(len(u)):
        indices, total, reciprocals = order[feature], np.float32(0), np.float32(0)
        for position in range(known_counts[feature] - 1, -1, -1):
            total += u[feature, indices[position]]
            sums[feature, position] = total
        sums[feature, drawn_counts[feature] :] = 1
        for position in range(known_counts[feature]):
            is_drawn, sample = np.float32(position < drawn_counts[feature]), indices[position]
            numerator += is_drawn * z[feature, sample]
            reciprocals += is_drawn / sums[feature, position]
            u[feature, sample] = is_drawn - u[feature, sample] * reciprocals
        for position in range(known_counts[feature], len(indices)):
            u[feature, indices[position]] = 0
    return numerator


@njit(fastmath=True, error_model="numpy")
def scan_by_position(z, u, order, known_counts, drawn_counts, sums):
    """The same as `scan_by_feature`, with all arrays samples × features."""
    sample_count, width = u.shape
    sorted_u, numerator = np.empty_like(u), 0.0
    totals, reciprocals = np.zeros((2, width), np.float32)
    for position in range(sample_count - 1, -1, -1):
        row, partial_sum = sorted_u[position], np.float32(0)
        for feature in range(width):
            sample = order[position, feature]
            row[feature] = u[sample, feature] * np.float32(position < known_counts[feature])
            partial_sum += z[sample, feature] * np.float32(position < drawn_counts[feature])
        numerator += partial_sum
        for feature in range(width):
            totals[feature] += row[feature]
            is_drawn = position < drawn_counts[feature]
            sums[position, feature] = totals[feature] if is_drawn else np.float32(1)
    for position in range(sample_count):
        row = sorted_u[position]
        for feature in range(width):
            is_drawn = np.float32(position < drawn_counts[feature])
            reciprocals[feature] += is_drawn / sums[position, feature]
            row[feature] = is_drawn - row[feature] * reciprocals[feature]
        for feature in range(width):
            u[order[position, feature], feature] = row[feature]
    return numerator


def build_peer(cohorts: list[Orderings], by_feature: bool) -> Callable:
    """Return a function of W and H that gives the log likelihood and both gradients."""
    blocks = []
    for start in range(0, len(cohorts[0].order), BLOCK_WIDTH):
        block = slice(start, start + BLOCK_WIDTH)
        for cohort in cohorts:
            order = cohort.order[block] if by_feature else cohort.order[block].T.copy()
            counts = cohort.known_counts[block], cohort.drawn_counts[block]
            blocks.append((block, cohort.rows, order, *counts))

    def evaluate(w: np.ndarray, h: np.ndarray) -> tuple:
        value, w_gradient, h_gradient = 0.0, np.zeros_like(w), np.zeros_like(h)
        for block, rows, *orderings in blocks:
            w_rows, h_block = w[rows], h[:, block]
            z = h_block.T @ w_rows.T if by_feature else w_rows @ h_block
            z -= z.max(axis=int(by_feature), keepdims=True)
            u, sums = np.exp(z), np.empty_like(z)
            value += (scan_by_feature if by_feature else scan_by_position)(z, u, *orderings, sums)
            value -= float(np.log(sums, out=sums).sum())
            z_gradient = u.T if by_feature else u
            w_gradient[rows] += z_gradient @ h_block.T
            h_gradient[:, block] += w_rows.T @ z_gradient
        return value, w_gradient, h_gradient

    return evaluate


def evaluate_ours(likelihood: CpuLikelihood, w: np.ndarray, h: np.ndarray) -> tuple:
    inputs = [torch.from_numpy(array).requires_grad_() for array in (w, h)]
    value = likelihood(*inputs)
    return value.item(), *(gradient.numpy() for gradient in torch.autograd.grad(value, inputs))


@threadpool_limits.wrap(1)
def main() -> None:
    rng = np.random.default_rng(0)
    cohorts = order_cohorts(build_paper_problem(), rng)
    feature_count, sample_count = len(cohorts[0].order), sum(len(c.rows) for c in cohorts)
    w = 0.4 * rng.standard_normal((sample_count, DIMENSIONS), np.float32)
    h = 0.4 * rng.standard_normal((DIMENSIONS, feature_count), np.float32)
    versions = {
        "lanes.py": partial(evaluate_ours, CpuLikelihood(cohorts, np.ones(feature_count))),
        "plain numba, by feature": build_peer(cohorts, by_feature=True),
        "plain numba, by position": build_peer(cohorts, by_feature=False),
    }
    expected, *results = (evaluate(w, h) for evaluate in versions.values())
    for result in results:
        for actual, reference in zip(result, expected, strict=True):
            assert np.linalg.norm(actual - reference) < 1e-4 * np.linalg.norm(reference)
    seconds = np.empty((REPEAT_COUNT, len(versions)))
    for repeat in range(REPEAT_COUNT):
        for index, evaluate in enumerate(versions.values()):
            start = process_time()
            evaluate(w, h)
            seconds[repeat, index] = process_time() - start
    medians = np.median(seconds, axis=0)
    for name, median in zip(versions, medians, strict=True):
        print(f"{name}: {1000 * median:.1f} ms, {median / medians[0]:.2f}×")


if __name__ == "__main__":
    main()
