"""The normal predictive distribution of each metabolite, fitted one panel at a time."""

from dataclasses import dataclass

import numpy as np

from metbench.methods.covary.gaussian_process import (
    Candidate,
    Posterior,
    build_candidate,
    fit_gaussian_process,
)
from metbench.methods.covary.kernels import compute_linear_kernel
from metbench.methods.covary.sparse_effects import fit_drivers, fit_neighbors
from metbench.methods.panels import group_equal_rows

VISIBLE_SHARES = np.array([0.97, 0.7, 0.1])
"""The weight of the visible metabolites in each candidate kernel."""
MAX_NEIGHBOR_SHARE = 0.7
MIN_DEGREES_OF_FREEDOM = 3
SHARING_PENALTY = 1


@dataclass(frozen=True, eq=False)
class Model:
    """A problem as arrays over all samples, with the settings of the fit."""

    cohorts: np.ndarray
    target: np.ndarray
    """The row indices of the target samples."""
    genes: np.ndarray
    """Z-scores, followed by one column for the shift of all of a sample's genes."""
    gene_weights: np.ndarray
    """Each gene's share of `rna_kernel`."""
    rna_kernel: np.ndarray
    levels: np.ndarray
    """Rank-Gaussian metabolites, NaN where unknown."""
    visible: np.ndarray
    """For each metabolite, whether its values in the target are a predictor."""
    drivers: int
    neighbors: bool
    sharing: bool
    max_exact_samples: int


@dataclass(frozen=True, eq=False)
class _PanelFit:
    """The fit of metabolites that are known in the same reference samples."""

    candidates: list[Candidate]
    process: Posterior
    residuals: np.ndarray
    """The reference values minus the drivers' effects, which `process` is fitted to."""
    process_share: np.ndarray
    """The weight of the process in each metabolite's prediction."""
    sparse_mean: np.ndarray
    """The rest of the prediction, from drivers and neighbors."""
    variance: np.ndarray
    coefficients: np.ndarray
    """Genes and then visible metabolites × metabolites, with the kernels taken as linear."""


def compute_posterior(
    model: Model, requested: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Predict metabolites in the target samples.

    Parameters
    ----------
    model
        The data and the settings.
    requested
        The column indices of the metabolites to predict.

    Returns
    -------
    The mean and the variance, as target samples × requested metabolites, NaN for a metabolite
    known in too few samples; and the coefficients of the genes and the visible metabolites.
    """
    known = ~np.isnan(model.levels)
    support = known.sum(axis=0)
    fitted = requested
    if model.sharing:
        fitted = np.flatnonzero(
            ~model.visible & (support >= support[requested].min(initial=len(known)))
        )
    panels = [fitted[columns] for columns in group_equal_rows(known[:, fitted].T)]

    residuals = np.nan_to_num(model.levels)
    visible = residuals[:, model.visible].astype(np.float32)
    process_mean, mean, variance = np.full((3, len(model.target), len(support)), np.nan)
    coefficients = np.zeros((len(support), model.genes.shape[1] + visible.shape[1]), np.float32)
    # The panels with the most samples come first, so that the others can borrow from them.
    for panel in sorted(panels, key=lambda panel: -support[panel[0]]):
        reference = np.flatnonzero(known[:, panel[0]])
        if len(reference) - len(set(model.cohorts[reference])) < MIN_DEGREES_OF_FREEDOM:
            continue
        overlapping = known[reference].any(axis=0)
        cells = np.ix_(reference, panel)
        fit = _fit_panel(model, reference, residuals[cells], visible * overlapping[model.visible])
        residuals[cells], process_mean[:, panel] = fit.residuals, fit.process.mean
        if model.sharing:
            partners = np.flatnonzero(overlapping & ~np.isnan(process_mean[0]))
            levels = residuals[np.ix_(reference, partners)]
            slopes = _fit_partner_slopes(levels, support[partners], fit.residuals)
            remainder = fit_gaussian_process(fit.candidates, fit.residuals - levels @ slopes).mean
            process_mean[:, panel] = process_mean[:, partners] @ slopes + remainder
        mean[:, panel] = fit.process_share * process_mean[:, panel] + fit.sparse_mean
        variance[:, panel], coefficients[panel] = fit.variance, fit.coefficients.T
    return mean[:, requested], variance[:, requested], coefficients[requested].T


def _fit_panel(
    model: Model, reference: np.ndarray, y: np.ndarray, visible: np.ndarray
) -> _PanelFit:
    """Fit the Gaussian process, then the drivers, then the neighbors."""
    kernels, shares = [model.rna_kernel], np.zeros(1)
    blocks = [model.genes]
    if has_visible := visible.any():
        visible_kernel, shares = compute_linear_kernel(visible, model.cohorts), VISIBLE_SHARES
        kernels = [s * visible_kernel + (1 - s) * model.rna_kernel for s in shares.tolist()]
        blocks.append(visible)
    candidates = [
        build_candidate(kernel, reference, model.target, model.cohorts, model.max_exact_samples)
        for kernel in kernels
    ]
    residuals, process = y.copy(), fit_gaussian_process(candidates, y)

    gene_count = model.genes.shape[1]
    coefficients = np.zeros((y.shape[1], gene_count + visible.shape[1]), np.float32).T
    block_slopes = np.vsplit(coefficients, [gene_count])[: len(blocks)]
    sparse_mean, selection_variance = np.zeros_like(process.mean), np.zeros(y.shape[1])
    for x, slopes in zip(blocks, block_slopes, strict=True) if model.drivers else ():
        spectrum = candidates[process.weights.sum(axis=(1, 2)).argmax()].spectrum
        noise_weights = process.weights.sum(axis=0)
        drivers = fit_drivers(x[reference], residuals, spectrum, noise_weights, model.drivers)
        slopes += drivers.slopes
        residuals -= drivers.fitted
        sparse_mean += x[model.target] @ drivers.slopes
        selection_variance += drivers.selection_variance
        process = fit_gaussian_process(candidates, residuals)

    duals = [c.spectrum.unrotate(d) for c, d in zip(candidates, process.duals, strict=True)]
    gene_dual, visible_dual = np.tensordot([1 - shares, shares], duals, axes=1).astype(np.float32)
    products = gene_dual.T @ model.genes[reference, :-1]
    products -= products.mean(axis=1, keepdims=True)  # The kernel ignores the shift.
    coefficients[: gene_count - 1] += (products * model.gene_weights).T
    if has_visible:
        weight = len(visible) / np.vdot(visible, visible)
        coefficients[gene_count:] += weight * visible[reference].T @ visible_dual

    process_share = np.ones(y.shape[1])
    if model.neighbors and has_visible:
        # The neighbors ignore RNA, so they count only where the visible kernel has most weight.
        share = MAX_NEIGHBOR_SHARE * (shares @ process.weights.sum(axis=1)) ** 2
        slopes = share * fit_neighbors(visible[reference].astype(float), y)
        process_share -= share
        sparse_mean = process_share * sparse_mean + visible[model.target] @ slopes
        coefficients *= process_share
        coefficients[gene_count:] += slopes
    variance = process.variance + selection_variance
    return _PanelFit(
        candidates, process, residuals, process_share, sparse_mean, variance, coefficients
    )


def _fit_partner_slopes(partners: np.ndarray, support: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Regress y on its partners, itself included; a partner with more `support` is shrunk less."""
    sample_count, partner_count = partners.shape
    weights = support / sample_count
    weighted, penalty = partners * weights, SHARING_PENALTY * (sample_count + weights.sum())
    if partner_count < sample_count:
        gram = weighted.T @ partners + penalty * np.eye(partner_count)
        return np.linalg.solve(gram, weighted.T @ y)
    return weighted.T @ np.linalg.solve(weighted @ partners.T + penalty * np.eye(sample_count), y)
