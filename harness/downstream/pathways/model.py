"""The pathway model: the group explains the genes, and the active genes explain the metabolites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from metbench.harness.downstream.pathways import elastic_net
from metbench.methods.ranks import standardize

VARIANCE_FRACTIONS = np.linspace(0, 0.95, 20)  # The mixed model's grid.


@dataclass(frozen=True, eq=False)
class Layer:
    """The genes, or the metabolites.

    Parameters
    ----------
    values
        Standardized samples × features.
    members
        For each pathway, the indices of its features.
    """

    values: np.ndarray
    members: Sequence[np.ndarray]

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, members: Mapping[str, Sequence[str]], pathways: Sequence[str]
    ) -> Self:
        """Standardize `table`, and look up the `members` of each of `pathways` in its columns."""
        indices = [table.columns.get_indexer(members.get(name, [])) for name in pathways]
        return cls(standardize(table.to_numpy(float)), indices)

    def correlate(self, labels: np.ndarray) -> np.ndarray:
        """Return each feature's correlation with the 0/1 `labels`, or with each row of them."""
        return standardize(labels.T.astype(float)).T @ self.values / len(self.values)


class PathwayFit(NamedTuple):
    """The fit of one pathway under one labeling of the samples."""

    score: float
    r2_genes: float
    r2_metabolites: float
    active: np.ndarray
    """The indices of its active genes."""
    residuals: np.ndarray
    """Samples × its metabolites."""
    statistic: float
    """The score, except that pathways that score 0 are ordered below 0 by their best gene.

    A third of small pathways have no active gene by chance. Left tied, they would all have p = 1.
    """


@dataclass(frozen=True, eq=False)
class PathwayModel:
    """The data and settings that all labelings share.

    Parameters
    ----------
    pathways, genes, metabolites
        The pathways' names, and the two layers.
    folds
        Each sample's cross-validation fold.
    weight, l1_ratio, mixed
        As in `Pathways`.
    """

    pathways: Sequence[str]
    genes: Layer
    metabolites: Layer
    folds: np.ndarray
    weight: float | str
    l1_ratio: float
    mixed: bool

    def fit(self, labels: np.ndarray, round_count: int = 0) -> tuple[list[PathwayFit], list[int]]:
        """Return each pathway's fit to `labels`, and those selected in `round_count` steps."""
        r2 = self.genes.correlate(labels) ** 2
        genes, metabolites = list(self.genes.members), self.metabolites.members
        levels = self.metabolites.values.copy()
        weight = self.weight if any(map(len, metabolites)) else 1.0
        remaining, selected = list(range(len(genes))), list[int]()
        fits = [
            self._fit_pathway(r2, genes[k], levels[:, metabolites[k]], weight) for k in remaining
        ]
        while remaining and len(selected) < round_count:
            best = max(remaining, key=lambda k: fits[k].score)
            if fits[best].score == 0:
                break
            selected.append(best)
            remaining.remove(best)
            dropped, changed = np.zeros(len(r2), bool), np.zeros(levels.shape[1], bool)
            dropped[fits[best].active], columns = True, metabolites[best]
            changed[columns] = ~np.isclose(levels[:, columns], fits[best].residuals).all(axis=0)
            levels[:, columns] = fits[best].residuals
            for k in remaining:
                if dropped[genes[k]].any() or changed[metabolites[k]].any():
                    genes[k] = genes[k][~dropped[genes[k]]]
                    fits[k] = self._fit_pathway(r2, genes[k], levels[:, metabolites[k]], weight)
        return fits, selected

    def _fit_pathway(
        self, all_r2: np.ndarray, genes: np.ndarray, levels: np.ndarray, weight: float | str
    ) -> PathwayFit:
        # A group effect takes n r² off a standardized gene's RSS and adds n log(1 − r²) + log n to
        # its BIC. Both are monotone in r², so the rate-distortion slope with the lowest summed BIC
        # admits exactly the genes whose own BIC decreases.
        r2, n = all_r2[genes], len(levels)
        is_active = r2 > 1 - n ** (-1 / n)
        if not len(active := genes[is_active]):
            return PathwayFit(0.0, 0.0, 0.0, active, levels, r2.max(initial=0) - 1)
        r2_genes, r2_metabolites, residuals = r2[is_active].sum() / len(genes), 0.0, levels
        if levels.any():
            x, y = np.ascontiguousarray(self.genes.values[:, active]), np.ascontiguousarray(levels)
            residuals = elastic_net.regress_metabolites(x, y, self.folds, self.l1_ratio)
            if self.mixed and not is_active.all():
                residuals = _remove_random_effects(
                    residuals, self.genes.values[:, genes[~is_active]]
                )
            # Rounded so that the empty model gives exactly 0.
            r2_metabolites = round(1 - (residuals**2).sum() / (levels**2).sum(), 10) + 0.0
        w = len(genes) / (len(genes) + levels.shape[1]) if weight == "counts" else float(weight)
        score = w * r2_genes + (1 - w) * r2_metabolites
        return PathwayFit(score, r2_genes, r2_metabolites, active, residuals, score or r2.max() - 1)


def _remove_random_effects(residuals: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Subtract the genes' best linear unbiased prediction from each centered column."""
    # A column is N(0, σ² (h GG' / genes + (1 − h) I)). The fraction h is fitted by restricted
    # maximum likelihood, and stays 0 unless that lowers BIC.
    df, h = len(genes) - 1, VARIANCE_FRACTIONS
    axes, singular, _ = np.linalg.svd(genes, full_matrices=False)
    axes, eigenvalues = axes[:, :df], singular[:df] ** 2 / genes.shape[1]
    projections, total = axes.T @ residuals, (residuals**2).sum(axis=0) + 1e-12
    inflation = 1 + np.outer(h / (1 - h), eigenvalues)  # Fractions × axes, relative to the noise.
    weighted = total - (1 - 1 / inflation) @ projections**2
    bic = df * np.log(weighted) + np.log(inflation).sum(axis=1, keepdims=True)
    bic[1:] += np.log(len(genes))
    best = bic.argmin(axis=0)
    remainder = residuals - axes @ ((1 - 1 / inflation[best].T) * projections)
    # Rescale to 1 − h of the sum of squares: with more genes than samples it would vanish.
    return remainder * np.sqrt((1 - h[best]) * total / ((remainder**2).sum(axis=0) + 1e-12))
