"""Downstream analyses as scores: does a prediction lead to the biology that the truth does?"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import pandas as pd

from metbench.datasets.schema.errors import InputError
from metbench.harness.splitting.split import Split
from metbench.harness.statistics import select_scorable


class Scorer(Protocol):
    """An analysis that can compare its result on predicted and on measured metabolites."""

    def compute_agreement(
        self,
        measured: pd.DataFrame,
        predicted: pd.DataFrame | None,
        samples: pd.DataFrame,
        rna: pd.DataFrame,
    ) -> dict[str, float]:
        """Return the measures by name. If `predicted` is None, those that RNA alone reaches."""


class Agreement:
    """Scores predictions by downstream analyses.

    Parameters
    ----------
    scorers
        The analyses by name.
    splits
        The splits of the run. RNA alone is scored on each at once, so that a scorer can refuse its
        settings before any fit.
    """

    def __init__(self, scorers: Mapping[str, Scorer], splits: Sequence[Split]) -> None:
        for name, scorer in scorers.items():
            if not hasattr(scorer, "compute_agreement"):
                raise InputError(
                    f"downstream: {name} is not a score. Use association, pathways or subtypes."
                )
        self.scorers = scorers
        distinct = {split.view: split for split in splits if scorers}
        self._rna_alone = {view: self._score(None, split) for view, split in distinct.items()}

    def compute(self, predicted: pd.DataFrame, split: Split) -> list[dict[str, Any]]:
        """Return the records of `FitResult.downstream`: for `predicted`, then for RNA alone."""
        return self._score(predicted, split) + self._rna_alone[split.view] if self.scorers else []

    def _score(self, predicted: pd.DataFrame | None, split: Split) -> list[dict[str, Any]]:
        cohort, ids = split.view.target, split.view.target_ids
        measured = select_scorable(split.truth).set_axis(ids)
        block = None if predicted is None else predicted[measured.columns].set_axis(ids)
        context = cohort.samples.loc[ids], cohort.expression.loc[ids, split.view.genes]
        return [
            {"analysis": name, "measure": key, "value": float(value), "rna_alone": block is None}
            for name, scorer in self.scorers.items()
            for key, value in scorer.compute_agreement(measured, block, *context).items()
        ]
