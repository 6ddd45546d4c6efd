"""A gene expression signature, the usual proxy for a pathway's activity."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import BeforeValidator
from pydantic.dataclasses import dataclass

from metbench.methods.problem import Prediction, Problem
from metbench.methods.validation import SETTINGS_CONFIG


def _parse_genes(genes: object) -> list[str] | None:
    if genes is None:
        return None
    if isinstance(genes, str) or not isinstance(genes, Collection) or not len(genes):
        raise ValueError(f"genes must be a list such as [LDHA,PKM], not {genes!r}")
    return [str(gene) for gene in genes]


@dataclass(frozen=True, config=SETTINGS_CONFIG)
class Signature:
    """The mean expression of a gene set, as the prediction of every metabolite.

    Parameters
    ----------
    genes
        The gene set, matched ignoring case. With neither `genes` nor `gmt`, it is all genes.
    gmt
        The path of a GMT file to read the gene set from.
    gene_set
        The name of a set in `gmt`; optional if the file has only one.
    """

    deterministic: ClassVar[bool] = True

    genes: Annotated[Any, BeforeValidator(_parse_genes)] = None
    gmt: str | Path | None = None
    gene_set: str | int | None = None

    def __post_init__(self) -> None:
        if self.genes is not None and (self.gmt is not None or self.gene_set is not None):
            raise ValueError("give either genes, or gmt and gene_set, not both")
        if self.gene_set is not None and self.gmt is None:
            raise ValueError(f"gene_set is {self.gene_set}: set gmt to the file that holds it")
        self._load_genes()

    def predict(self, problem: Problem) -> Prediction:
        """Predict the target block of `problem`."""
        rna, extras = problem.rna.loc[problem.target_samples], {}
        if (members := self._load_genes()) is not None:
            requested, present = members.str.casefold(), rna.columns.astype(str).str.casefold()
            if not requested.isin(present).any():
                raise ValueError(
                    f"None of the signature's genes ({members[0]}, ...) is among the study's "
                    f"({rna.columns[0]}, ...). Name them as the RNA tables do."
                )
            rna = rna.loc[:, present.isin(requested)]
            extras["genes"] = pd.DataFrame({"found": requested.isin(present)}, members)
        mean = pd.DataFrame(dict.fromkeys(problem.target_metabolites, rna.mean(axis=1)))
        return Prediction(mean, extras=extras)

    def _load_genes(self) -> pd.Index | None:
        genes = self.genes if self.gmt is None else _read_gene_set(Path(self.gmt), self.gene_set)
        return None if genes is None else pd.Index([g.strip() for g in genes], name="gene")


def _read_gene_set(path: Path, name: str | int | None) -> list[str]:
    """Read one set of a GMT file, whose tab-separated lines hold a name, description and genes."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"gmt must name a plain UTF-8 GMT file. {path}: {error}") from error
    rows = [line.strip().split("\t") for line in lines]
    sets = {row[0].strip().upper(): [gene for gene in row[2:] if gene] for row in rows if row[2:]}
    if not sets:
        raise ValueError(f"{path} has no line with a name, a description and genes between tabs")
    if name is None and len(sets) == 1:
        return next(iter(sets.values()))
    if name is None or str(name).upper() not in sets:
        close = ", ".join(get_close_matches(str(name).upper(), sets, cutoff=0))
        raise ValueError(f"gene_set must name a set in {path}, such as {close}; it is {name!r}")
    return sets[str(name).upper()]
