"""Splitters. Each only names the cells to hide, and never sees a measured value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
import pandas as pd
import pydantic

from metbench.methods.validation import SETTINGS_CONFIG, FoldCount

Fraction = Annotated[float, pydantic.Field(gt=0, lt=1)]


@dataclass(frozen=True, eq=False)
class Target:
    """What a splitter may know about the target cohort.

    Attributes
    ----------
    samples
        The annotations of its measured samples. With `by_subject=false`, each sample is its own
        `subject`.
    metabolites
        Its panel.
    shared
        Indexed by the metabolites that another cohort measures too: the family that each is hidden
        with. That is its own name or, for an isotopologue, that of its metabolite.
    """

    samples: pd.DataFrame
    metabolites: pd.Index
    shared: pd.Series


@dataclass(frozen=True, eq=False)
class Mask:
    """The block of the target to hide and predict.

    Attributes
    ----------
    samples, metabolites
        Labels from `Target.samples.index` and `Target.metabolites`.
    own_cohort
        Whether the method sees `samples` as a cohort of their own.
    other_cohorts
        Whether the method sees the study's other cohorts.
    """

    samples: pd.Index
    metabolites: pd.Index
    own_cohort: bool = False
    other_cohorts: bool = True


class Splitter(Protocol):
    """A rule for hiding cells. Its constructor's arguments are its settings."""

    def mask(self, target: Target, rng: np.random.Generator) -> Mask | Sequence[Mask]:
        """Choose the cells to hide.

        Parameters
        ----------
        target
            The annotations and the panel of the target cohort.
        rng
            The only source of randomness, seeded for this target and repeat.

        Returns
        -------
        Mask | Sequence[Mask]
            The block to hide. Or one block for each fold of a cross-validation, with disjoint
            samples: each is fitted separately, and their predictions are scored together.
        """


@pydantic.dataclasses.dataclass(frozen=True, config=SETTINGS_CONFIG)
class HeldOut:
    """Hide all the target's metabolites."""

    def mask(self, target: Target, rng: np.random.Generator) -> Mask:
        return Mask(target.samples.index, target.metabolites)


@pydantic.dataclasses.dataclass(frozen=True, config=SETTINGS_CONFIG)
class FeatureMask:
    """Hide a random subset of the target's metabolites that another cohort measures.

    Parameters
    ----------
    fraction
        The fraction of those metabolites to hide.
    """

    fraction: Fraction = 0.5

    def mask(self, target: Target, rng: np.random.Generator) -> Mask:
        return Mask(target.samples.index, _draw_units(target.shared, self.fraction, rng))


@pydantic.dataclasses.dataclass(frozen=True, config=SETTINGS_CONFIG)
class SampleMask:
    """Hide all metabolites of a random subset of the target's subjects.

    Parameters
    ----------
    fraction
        The fraction of the subjects to hide.
    other_cohorts
        Whether methods may learn from the study's other cohorts too.
    """

    fraction: Fraction = 0.5
    other_cohorts: pydantic.StrictBool = False

    def mask(self, target: Target, rng: np.random.Generator) -> Mask:
        samples = _draw_units(target.samples["subject"], self.fraction, rng)
        return Mask(samples, target.metabolites, own_cohort=True, other_cohorts=self.other_cohorts)


@pydantic.dataclasses.dataclass(frozen=True, config=SETTINGS_CONFIG)
class KFold:
    """Cross-validate over the target's subjects: hide all metabolites of each fold in turn.

    Parameters
    ----------
    folds
        The number of folds.
    other_cohorts
        Whether methods may learn from the study's other cohorts too.
    """

    folds: FoldCount = 5
    other_cohorts: pydantic.StrictBool = False

    def mask(self, target: Target, rng: np.random.Generator) -> list[Mask]:
        subjects = target.samples["subject"]
        shuffled = _shuffle_units(subjects, rng)
        return [
            Mask(
                subjects.index[subjects.isin(shuffled[fold :: self.folds])],
                target.metabolites,
                own_cohort=True,
                other_cohorts=self.other_cohorts,
            )
            for fold in range(self.folds)
        ]


@dataclass(frozen=True)
class FeatureFold:
    """Hide one fold of the shared metabolites. Folds with the same seed partition them.

    Parameters
    ----------
    fold
        The index of the fold, from 0.
    folds
        The number of folds.
    """

    fold: int
    folds: int

    def mask(self, target: Target, rng: np.random.Generator) -> Mask:
        families = _shuffle_units(target.shared, rng)[self.fold :: self.folds]
        return Mask(target.samples.index, target.shared.index[target.shared.isin(families)])


def _draw_units(units: pd.Series, fraction: float, rng: np.random.Generator) -> pd.Index:
    """Return all labels of a random `fraction` of the distinct values of `units`."""
    shuffled = _shuffle_units(units, rng)
    return units.index[units.isin(shuffled[: max(1, round(fraction * len(shuffled)))])]


def _shuffle_units(units: pd.Series, rng: np.random.Generator) -> np.ndarray:
    # The letter case of a name must not change the split.
    ordered = sorted(set(units.tolist()), key=lambda unit: (unit.casefold(), unit))
    return rng.permutation(np.array(ordered, dtype=object))


SPLITTERS: Mapping[str, Splitter] = {
    "held_out": HeldOut(),
    "feature_mask": FeatureMask(),
    "sample_mask": SampleMask(),
}
