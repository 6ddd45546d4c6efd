"""Each cohort's orderings of its samples, and their censored Plackett–Luce likelihood.

With u = exp(z) sorted by one ordering, and S_i = u_i + u_{i+1} + … over the known positions,

    log P = ∑_{i < drawn} (z_i − log S_i)
    ∂ log P / ∂z_k = [k < drawn] − u_k ∑_{i ≤ k, i < drawn} 1 / S_i
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metbench.methods.problem import Problem

MAX_SAMPLE_COUNT = np.iinfo(np.uint16).max
BLOCK_CELL_COUNT = 2**18
# Its exp() is zero; with −∞ itself the gradient of logcumsumexp would be NaN.
MASKED_LOG_UTILITY = -1e30


@dataclass(frozen=True, eq=False)
class Orderings:
    """One cohort's censored ordering of every feature.

    Attributes
    ----------
    rows
        The cohort's samples, as rows of W.
    order
        Features × positions: indices into `rows`, largest value first, unknown values last.
    known_counts
        For each feature, the number of positions with a known value.
    drawn_counts
        For each feature, the number of positions above the tie at the minimum.
    """

    rows: np.ndarray
    order: np.ndarray
    known_counts: np.ndarray
    drawn_counts: np.ndarray


def order_cohorts(problem: Problem, rng: np.random.Generator) -> list[Orderings]:
    """Order each cohort's samples by each gene, then by each metabolite.

    Parameters
    ----------
    problem
        The visible data.
    rng
        The generator that breaks ties.

    Returns
    -------
    The orderings of each cohort.
    """
    index = problem.rna.index
    if len(index) > MAX_SAMPLE_COUNT:
        raise ValueError(f"UnitedMet takes up to {MAX_SAMPLE_COUNT:,} samples, not {len(index):,}")
    tables = problem.rna.to_numpy(float), problem.metabolites.reindex(index).to_numpy(float)
    return [
        order_cohort(rows, np.hstack([table[rows] for table in tables]), rng)
        for rows in problem.samples.reindex(index).groupby("cohort").indices.values()
    ]


def order_cohort(rows: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> Orderings:
    """Order one cohort's samples by each feature.

    Parameters
    ----------
    rows
        The cohort's samples, as rows of W.
    values
        Samples × features; NaN is unknown.
    rng
        The generator that breaks ties.

    Returns
    -------
    The cohort's orderings.
    """
    sample_count, feature_count = values.shape
    order = np.empty((feature_count, sample_count), np.uint16)
    known_counts, drawn_counts = np.empty((2, feature_count), np.int32)
    block_width = BLOCK_CELL_COUNT // sample_count
    for start in range(0, feature_count, block_width):
        block = slice(start, start + block_width)
        order[block], known_counts[block], drawn_counts[block] = _sort_rows(values[:, block].T, rng)
    return Orderings(rows, order, known_counts, drawn_counts)


def _sort_rows(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    is_unknown = np.isnan(values)
    keys = np.ascontiguousarray(np.where(is_unknown, np.inf, -values))
    drawn_counts = (values > np.fmin.reduce(values, axis=1, keepdims=True)).sum(axis=1)
    order = keys.argsort(axis=1)
    # Only the features with ties among their drawn samples need the slow two-key sort.
    equals_next = np.diff(np.sort(np.where(is_unknown, np.nan, keys), axis=1), axis=1) == 0
    is_tied = (equals_next & (np.arange(values.shape[1] - 1) < drawn_counts[:, None])).any(axis=1)
    order[is_tied] = np.lexsort((rng.random((is_tied.sum(), values.shape[1])), keys[is_tied]))
    return order, (~is_unknown).sum(axis=1), drawn_counts


def compute_feature_weights(problem: Problem) -> np.ndarray:
    """Weight the genes by metabolites ÷ genes if the target has visible metabolites.

    Parameters
    ----------
    problem
        The visible data.

    Returns
    -------
    The weights of the genes, then of the metabolites. All other weights are 1.
    """
    gene_count, metabolite_count = problem.rna.shape[1], problem.metabolites.shape[1]
    weights = np.ones(gene_count + metabolite_count)
    if gene_count and has_visible_metabolites(problem):
        weights[:gene_count] = metabolite_count / gene_count
    return weights


def has_visible_metabolites(problem: Problem) -> bool:
    """Return whether any target sample of `problem` has a known metabolite."""
    return bool(problem.metabolites.loc[problem.target_samples].notna().any(axis=None))


class TorchLikelihood:
    """The log likelihood in plain torch: the reference for the compiled kernels.

    Parameters
    ----------
    cohorts
        The observed orderings.
    weights
        The weight of each feature.
    device
        The device of W and H.
    """

    def __init__(
        self, cohorts: Sequence[Orderings], weights: np.ndarray, device: torch.device | str = "cpu"
    ) -> None:
        self.weights = torch.as_tensor(weights, dtype=torch.float32, device=device)
        self.cohorts = [
            [
                torch.as_tensor(array.astype(np.int64), device=device)
                for array in (cohort.rows, cohort.order, cohort.known_counts, cohort.drawn_counts)
            ]
            for cohort in cohorts
        ]

    def __call__(self, w: Tensor, h: Tensor) -> Tensor:
        """Return the weighted sum of log P over cohorts and features, under Z = WH."""
        terms = [_compute_log_p(h.T @ w[rows].T, *rest) for rows, *rest in self.cohorts]
        return (self.weights * torch.stack(terms)).sum()


def _compute_log_p(z: Tensor, order: Tensor, known_counts: Tensor, drawn_counts: Tensor) -> Tensor:
    """Compute log P of each feature's ordering from the features × samples log utilities."""
    position = torch.arange(z.shape[1], device=z.device)
    z = z.gather(1, order).where(position < known_counts[:, None], MASKED_LOG_UTILITY)
    log_sums = z.flip(1).logcumsumexp(1).flip(1)
    return (z - log_sums).where(position < drawn_counts[:, None], 0.0).sum(1)


class PrecomputedGradient(torch.autograd.Function):
    """Connects to autograd a function of W and H that returns its value and both gradients."""

    @staticmethod
    def forward(context: Any, evaluate: Any, w: Tensor, h: Tensor) -> Tensor:
        value, *gradients = evaluate(w.contiguous(), h.contiguous())
        context.save_for_backward(*gradients)
        return value

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(gradient * upstream for gradient in context.saved_tensors)
