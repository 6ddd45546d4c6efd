"""The mean and standard deviation of each sample's rank under the posterior."""

import numpy as np
import torch
from torch import Tensor

from metbench.methods._solvers.compilation import compile_kernel

BATCH_CELL_COUNT = 2**25


def compute_rank_moments(
    w: Tensor, h: Tensor, draw_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw orderings of the samples from the posterior, and summarize each sample's rank.

    Sorting Z = WH plus Gumbel noise draws an ordering from the Plackett–Luce distribution. Over
    the draws, a sample's noise takes all the Gumbel quantiles in a random order (a Latin
    hypercube). That has less error than independent noise, so all features share one table.

    Parameters
    ----------
    w, h
        The stacked posterior mean and standard deviation of the rows of W and the columns of H.
    draw_count
        The number of draws.
    rng
        The source of the noise. On a GPU, W and H are drawn from torch's global generator.

    Returns
    -------
    The mean and the standard deviation of the ranks on [0, 1), each samples × features.
    """
    sample_count = w.shape[1]
    quantiles = -np.log(-np.log((np.arange(draw_count) + 0.5) / draw_count)).astype(np.float32)
    gumbel = rng.permuted(np.tile(quantiles, (sample_count, 1)), axis=1).T.copy()
    if w.is_cuda:
        sums = sum_ranks_in_batches(w, h, torch.from_numpy(gumbel).to(w.device)).cpu().numpy()
    else:
        sums = _sum_ranks_on_cpu(w.numpy(), h.mT.contiguous().numpy(), gumbel, rng)
    mean, mean_square = sums.T / draw_count
    return mean / sample_count, np.sqrt(np.maximum(mean_square - mean**2, 0)) / sample_count


def sum_ranks_in_batches(w: Tensor, h: Tensor, gumbel: Tensor) -> Tensor:
    """Sum the samples' ranks and their squares over posterior draws, on the tensors' device.

    Parameters
    ----------
    w, h
        The stacked posterior mean and standard deviation of the rows of W and the columns of H.
    gumbel
        Draws × samples of noise.

    Returns
    -------
    Features × samples × 2.
    """
    (_, sample_count, dimensions), feature_count = w.shape, h.shape[2]
    cells_per_draw = (sample_count + dimensions) * (feature_count + dimensions)
    sums = w.new_zeros((2, feature_count, sample_count), dtype=torch.int64)
    positions = torch.arange(sample_count, device=w.device)
    for noise in gumbel.split(max(1, BATCH_CELL_COUNT // cells_per_draw)):
        w_draws, h_draws = (m + s * m.new_empty(len(noise), *m.shape).normal_() for m, s in (w, h))
        order = (h_draws.mT @ w_draws.mT + noise[:, None]).argsort(dim=2, stable=True)
        ranks = torch.empty_like(order).scatter_(2, order, positions.expand_as(order))
        sums[0] += ranks.sum(0)
        sums[1] += (ranks * ranks).sum(0)
    return sums.movedim(0, 2)


def _sum_ranks_on_cpu(
    w: np.ndarray, h_transposed: np.ndarray, gumbel: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sum the ranks and their squares over the draws, as features × samples × 2."""
    sums = np.zeros((h_transposed.shape[1], w.shape[1], 2))
    index_bits = (w.shape[1] - 1).bit_length()
    for noise in gumbel:
        z = _draw_normal(h_transposed, rng) @ _draw_normal(w, rng).T
        keys = _encode_sort_keys(z, noise, index_bits)
        keys.sort(axis=1)
        _accumulate_ranks(keys, index_bits, sums)
    return sums


def _draw_normal(moments: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mean, sd = moments
    return mean + sd * rng.standard_normal(mean.shape, np.float32)


# NumPy sorts these keys several times faster than it computes the argsort of the values.
@compile_kernel("i4[:,::1](f4[:,::1], f4[::1], i8)")
def _encode_sort_keys(z: np.ndarray, noise: np.ndarray, index_bits: int) -> np.ndarray:
    """Overwrite z with integers that sort as z + noise, with the sample in the lowest bits."""
    keys = z.view(np.int32)
    for feature in range(z.shape[0]):
        for sample in range(z.shape[1]):
            key = np.float32(z[feature, sample] + noise[sample]).view(np.int32)
            key ^= (key >> 31) & 0x7FFFFFFF  # reverses the order of negative floats' bit patterns
            keys[feature, sample] = key >> index_bits << index_bits | sample
    return keys


@compile_kernel("void(i4[:,::1], i8, f8[:,:,::1])")
def _accumulate_ranks(keys: np.ndarray, index_bits: int, sums: np.ndarray) -> None:
    for feature in range(keys.shape[0]):
        for rank in range(keys.shape[1]):
            sample = np.uint32(keys[feature, rank] & ((1 << index_bits) - 1))
            sums[feature, sample, 0] += rank
            sums[feature, sample, 1] += rank * rank
