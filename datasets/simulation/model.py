"""The simulator's generative model: true levels of genes and metabolites, and their measurement."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

MECHANISMS = ("programme", "enzyme", "saturating", "programme", "metabolic", "interaction")
"""Assigned in turn to the metabolites that are not pure noise."""
METABOLIC_FACTOR_COUNT = 3
READS_PER_GENE = 500
MASS_SHIFTS = (0, 1, 2, 3)
ISOTOPE_REFERENCE = "glucose M+6"


@dataclass(frozen=True, eq=False)
class Biology:
    """The parameters that all cohorts share.

    Samples differ in the activity of a few programmes, which drive many genes. A metabolite follows
    the programmes (`programme`), levels off with them (`saturating`), needs two of them at once
    (`interaction`), follows one gene (`enzyme`), follows only factors that leave no trace in RNA
    (`metabolic`), or follows nothing (`noise`).
    """

    tumor_shift: np.ndarray
    gene_means: np.ndarray
    gene_loadings: np.ndarray
    mechanisms: np.ndarray
    loadings: np.ndarray
    """Two sets of programmes × metabolites; the second is for interactions."""
    enzymes: np.ndarray
    enzyme_signs: np.ndarray
    factor_loadings: np.ndarray
    explained: np.ndarray
    """The fraction of each metabolite's variance that its mechanism explains."""
    log_mean: np.ndarray
    log_sd: np.ndarray
    """Mean and sd of each metabolite's natural logarithm."""

    @classmethod
    def draw(
        cls, rng: np.random.Generator, genes: int, metabolites: int, programmes: int, noise: float
    ) -> Self:
        """Draw the parameters. The arguments are those of `Simulation`."""
        mechanisms = np.resize(np.array(MECHANISMS, dtype=object), metabolites)
        mechanisms[metabolites - round(noise * metabolites) :] = "noise"
        mechanisms = rng.permutation(mechanisms)
        gene_means = rng.normal(0, 1.5, genes)
        expressed = np.flatnonzero(gene_means >= np.median(gene_means))
        return cls(
            tumor_shift=rng.normal(0, 0.7, programmes),
            gene_means=gene_means,
            gene_loadings=_draw_loadings(rng, programmes, genes) * rng.uniform(0, 0.6, genes),
            mechanisms=mechanisms,
            loadings=np.stack([_draw_loadings(rng, programmes, metabolites) for _ in range(2)]),
            enzymes=rng.choice(expressed, metabolites),
            enzyme_signs=rng.choice([-1, 1], metabolites),
            factor_loadings=_draw_loadings(rng, METABOLIC_FACTOR_COUNT, metabolites),
            explained=np.where(
                np.isin(mechanisms, ["noise", "metabolic"]), 0, rng.uniform(0.2, 0.9, metabolites)
            ),
            log_mean=rng.normal(12, 0.8, metabolites),
            log_sd=rng.uniform(0.4, 0.8, metabolites),
        )

    def draw_cohort(
        self, rng: np.random.Generator, samples: pd.DataFrame, batch: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw one cohort's log expression, and its metabolites in standard deviations."""
        size, (programmes, genes) = len(samples), self.gene_loadings.shape
        subjects = pd.factorize(samples["subject"])[0]
        is_tumor = (samples["group"] == "Tumor").to_numpy()
        # Right-skewed: a few tumors have a much higher activity than the rest.
        sample_effects = (rng.gamma(6, size=(size, programmes)) - 6) / np.sqrt(6)
        activity = 0.5 * rng.normal(size=(size, programmes))[subjects] + 0.8 * sample_effects
        activity += np.outer(is_tumor - 0.5, self.tumor_shift)
        regulation = activity @ self.gene_loadings + rng.normal(0, 0.3, (size, genes))

        first, second = activity @ self.loadings
        enzyme_sd = np.hypot(np.linalg.norm(self.gene_loadings[:, self.enzymes], axis=0), 0.3)
        # Each is scaled to a variance near 1.
        driven = np.select(
            [self.mechanisms == mechanism for mechanism in ("enzyme", "saturating", "interaction")],
            [
                self.enzyme_signs * regulation[:, self.enzymes] / enzyme_sd,
                np.tanh(1.5 * first - 0.5) / 0.72,
                np.minimum(first, second) / 0.83,
            ],
            default=first,
        )
        factors = rng.normal(size=(size, METABOLIC_FACTOR_COUNT)) @ self.factor_loadings
        shared = np.select(
            [self.mechanisms == "noise", self.mechanisms == "metabolic"], [0, 0.8], 0.4
        )
        residual = np.sqrt(shared) * factors + np.sqrt(1 - shared) * rng.normal(size=factors.shape)
        levels = np.sqrt(self.explained) * driven + np.sqrt(1 - self.explained) * residual
        return (
            self.gene_means + _add_batch_effect(rng, regulation, batch / 2),
            _add_batch_effect(rng, levels, batch),
        )


def _draw_loadings(rng: np.random.Generator, factors: int, features: int) -> np.ndarray:
    """Draw columns of unit norm, each dominated by one or two factors."""
    weights = rng.normal(size=(factors, features)) ** 3
    return weights / np.linalg.norm(weights, axis=0)


def _add_batch_effect(rng: np.random.Generator, values: np.ndarray, batch: float) -> np.ndarray:
    """Apply a random shift and scale to every feature."""
    shift, log_scale = rng.normal(0, batch, (2, values.shape[1]))
    return shift + np.exp(log_scale / 2) * values


def measure_rna(
    rng: np.random.Generator, log_rna: pd.DataFrame, lengths: pd.Series, units: str
) -> pd.DataFrame:
    """Draw Poisson reads in proportion to expression and length, at unequal library sizes."""
    depth = READS_PER_GENE * log_rna.shape[1] * rng.lognormal(0, 0.3, (len(log_rna), 1))
    values = rng.poisson(depth * softmax(log_rna.to_numpy() + np.log(lengths.to_numpy()), axis=1))
    if units != "counts":
        rates = values / lengths.to_numpy()
        tpm = 1e6 * rates / rates.sum(axis=1, keepdims=True)
        values = (np.log2(tpm + 1) if units == "log" else tpm).round(4)
    return pd.DataFrame(values, log_rna.index, log_rna.columns)


def measure_levels(
    rng: np.random.Generator, log_levels: pd.DataFrame, units: str, censored: float
) -> pd.DataFrame:
    """Apply detection limits. Only raw intensities depend on the amount of sample injected."""
    injected = rng.normal(0, 0.3, (len(log_levels), 1))
    values = log_levels.to_numpy() + (injected if units == "intensity" else 0)
    # Half of the metabolites are uncensored; the others up to four times the mean fraction.
    censored_fractions = np.clip(rng.uniform(-4, 4, values.shape[1]) * censored, 0, 0.9)
    below = values.argsort(axis=0).argsort(axis=0) < np.floor(censored_fractions * len(values))
    if units == "intensity":
        values = np.exp(values).round(1)
    elif units == "normalized":
        values = np.exp(values - np.median(values, axis=0)).round(6)
    else:
        values = (values / np.log(2)).round(6)
    return pd.DataFrame(np.where(below, np.nan, values), log_levels.index, log_levels.columns)


def measure_isotopologues(
    rng: np.random.Generator, signal: pd.DataFrame, units: str
) -> pd.DataFrame:
    """Simulate [U-13C]glucose tracing, in which `signal` sets each metabolite's labeling.

    All labeling scales with the sample's fraction of labeled glucose, which dividing by the
    reference removes. M+1 stays under the default `min_fraction`.
    """
    size = len(signal)
    enrichment = rng.uniform(0.4, 0.8, size)
    fractions = {"glucose": {0: 1 - enrichment, 6: enrichment}}
    for name in signal:
        labeled = enrichment * expit(0.5 + 0.8 * signal[name].to_numpy())
        routes = rng.dirichlet([4, 110, 86], size).T
        fractions[name] = dict(zip(MASS_SHIFTS, [1 - labeled, *(labeled * routes)], strict=True))
    columns = {}
    for name, family in fractions.items():
        pool = rng.lognormal(13, 0.6, size)
        for mass_shift, fraction in family.items():
            counts = np.where(pool * fraction < 1000, 0, pool * fraction).round(1)
            columns[f"{name} M+{mass_shift}"] = (
                counts if units == "isotopologues" else fraction.round(6)
            )
    return pd.DataFrame(columns, signal.index)
