"""Intervals and tests for mean ρ that count both the sampling of subjects and seed noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

RECOMMENDED_REPEAT_COUNT = 5
_QUANTILE = 0.975


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mean ρ, or the difference between two, with the components of its variance.

    Attributes
    ----------
    value
        The reported value, from each metabolite's median over repeats.
    means
        The mean over repeats: as observed, then in each bootstrap resample of subjects.
    subject_count
        The number of subjects that were resampled.
    repeat_variance, repeat_degrees_of_freedom
        The variance of the mean over repeats, estimated from their spread.
    extra_variance
        The part of `repeat_variance` that the resamples do not contain.
    is_stochastic
        Whether a method depends on the seed.
    is_testable
        False if a method depends on the seed, and a single repeat leaves that noise unmeasured.
    """

    value: float
    means: np.ndarray
    subject_count: int
    repeat_variance: float
    repeat_degrees_of_freedom: float
    extra_variance: float
    is_stochastic: bool
    is_testable: bool

    @classmethod
    def from_repeats(
        cls, value: float, means: np.ndarray, subject_count: int, is_stochastic: bool
    ) -> Estimate:
        """Estimate the variance components on one target.

        Parameters
        ----------
        value, subject_count, is_stochastic
            As the attributes.
        means
            One row per repeat: mean ρ as observed, then in each resample of subjects. Repeats that
            share one fit have equal rows, which give the same estimate as one.
        """
        count, between, noise = len(means), 0.0, 0.0
        if count > 1:
            between = float(means[:, 0].var(ddof=1))
            # Repeats differ partly by noise on single samples, which the resamples contain already.
            noise = float((means[:, 1:] - means[:, :1]).var(axis=0, ddof=1).mean())
        return cls(
            value,
            means.mean(axis=0),
            subject_count,
            between / count,
            max(count - 1, 1),
            max(between - noise, 0) / count,
            is_stochastic,
            count > 1 or not is_stochastic,
        )

    @classmethod
    def average(cls, parts: Sequence[Estimate]) -> Estimate:
        """Average equally weighted `parts`, which share their resamples but not their seeds."""
        count, variances = len(parts), [part.repeat_variance for part in parts]
        return cls(
            sum(part.value for part in parts) / count,
            np.mean([part.means for part in parts], axis=0),
            max(part.subject_count for part in parts),
            sum(variances) / count**2,
            _pool_degrees_of_freedom(variances, [part.repeat_degrees_of_freedom for part in parts]),
            sum(part.extra_variance for part in parts) / count**2,
            any(part.is_stochastic for part in parts),
            all(part.is_testable for part in parts),
        )

    def test(self) -> tuple[float, float, float]:
        """Return the bounds of the 95% interval, and the two-sided p of a true value of 0."""
        # The variance is that of the mean over repeats, and `value` is made of medians: cover both.
        low, high = sorted((self.value, float(self.means[0])))
        distance = max(low, -high, 0)
        variance = max(self.means[1:].var(ddof=1) + self.extra_variance, self.repeat_variance)
        if variance < 1e-24:
            return low, high, float(distance < 1e-6)
        # A variance from few repeats is often far too small, and Satterthwaite's formula would then
        # ignore its few degrees of freedom. So it is weighted by its squared t quantile.
        weight, repeats = 1.0, self.repeat_degrees_of_freedom
        if self.is_stochastic and repeats < RECOMMENDED_REPEAT_COUNT - 1:
            few, enough = special.stdtrit([repeats, RECOMMENDED_REPEAT_COUNT - 1], _QUANTILE)
            weight = (few / enough) ** 2
        degrees_of_freedom = _pool_degrees_of_freedom(
            [variance - self.repeat_variance, weight * self.repeat_variance],
            [max(self.subject_count - 1, 1), repeats],
        )
        margin = special.stdtrit(degrees_of_freedom, _QUANTILE) * np.sqrt(variance)
        p = 2 * special.stdtr(degrees_of_freedom, -distance / np.sqrt(variance))
        return low - margin, high + margin, float(p)


def _pool_degrees_of_freedom(variances: Sequence[float], counts: Sequence[float]) -> float:
    """Return Satterthwaite's degrees of freedom for a sum of independent variance estimates."""
    spread = sum(variance**2 / count for variance, count in zip(variances, counts, strict=True))
    return sum(variances) ** 2 / spread if spread else sum(counts)
