"""The contract between the harness and a method."""

import atexit
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

import pandas as pd


class _TemporaryByDefault:
    """A field that becomes a new temporary directory if it is read before it is given a path."""

    def __get__(self, problem: object, _: type | None = None) -> Path:
        if problem is None:
            return None  # type: ignore[return-value]  # dataclass reads the default like this.
        if vars(problem)["_output_directory"] is None:
            directory = vars(problem)["_output_directory"] = Path(mkdtemp(prefix="metbench-"))
            atexit.register(shutil.rmtree, directory, ignore_errors=True)
        return vars(problem)["_output_directory"]

    def __set__(self, problem: object, directory: Path | None) -> None:
        vars(problem)["_output_directory"] = directory


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """All that a method may know about one split.

    Attributes
    ----------
    rna
        Samples × genes, normalized, without NaN.
    metabolites
        Samples × metabolites, normalized, with the index of `rna`. NaN is unknown; cells below
        detection are tied at a floor.
    samples
        The columns `cohort`, `subject`, `group` and `rna_units`, and the covariates that
        `study.yaml` lists, with the index of `rna`.
    target_samples, target_metabolites
        The labels of the block to predict.
    seed
        The only source of randomness, in [0, 2³¹).
    metabolite_annotations
        Indexed by metabolite: `class` and any other columns of the study's annotation table.
    output_directory
        An empty directory for this fit; its files become the fit's MLflow artifacts. Outside a
        benchmark it is a temporary directory, which is deleted when Python exits.
    """

    rna: pd.DataFrame
    metabolites: pd.DataFrame
    samples: pd.DataFrame
    target_samples: pd.Index
    target_metabolites: pd.Index
    seed: int
    metabolite_annotations: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["class"])
    )
    output_directory: _TemporaryByDefault = _TemporaryByDefault()

    def __repr__(self) -> str:
        return (
            f"Problem: predict {len(self.target_samples)} samples × "
            f"{len(self.target_metabolites)} metabolites from {self.rna.shape[1]} genes, "
            f"seed {self.seed}"
        )

    def _repr_html_(self) -> str:
        known = self.metabolites.notna()
        cohorts = self.samples["cohort"]
        table = pd.DataFrame(
            {
                "samples": cohorts.groupby(cohorts).size(),
                "target samples": cohorts.loc[self.target_samples].value_counts(),
                "samples with visible metabolites": known.any(axis=1).groupby(cohorts).sum(),
                "visible metabolites": known.groupby(cohorts).any().sum(axis=1),
            }
        )
        return f"<p>{self!r}</p>{table.fillna(0).astype(int).to_html()}"


@dataclass(frozen=True, eq=False)
class Prediction:
    """A method's answer to a `Problem`.

    Attributes
    ----------
    mean
        Target samples × target metabolites, matched by label. Higher means more abundant.
    sd
        The uncertainty of each cell of `mean`, if the method estimates it.
    extras
        Named tables to store with the fit, such as an `embedding`.
    importance
        Predictors × metabolites: the weight of each gene or visible metabolite in each
        prediction. The entries of largest magnitude are stored.
    """

    mean: pd.DataFrame
    sd: pd.DataFrame | None = None
    extras: dict[str, pd.DataFrame] = field(default_factory=dict)
    importance: pd.DataFrame | None = None


class Method(Protocol):
    """A predictor of metabolites. Its constructor's arguments are its settings.

    These class attributes are optional:

    - `deterministic = True`: it ignores `problem.seed`, so one fit serves all repeats of an
      identical split.
    - `uses_gpu = True`: its fits use the GPU one at a time.
    - `preload = ("torch",)`: modules that `predict` imports, to import once for all its fits.
    - `declares_inputs = True`: its settings name every file that its subprocesses and compiled
      libraries read, so its fits can be reused.
    """

    def predict(self, problem: Problem) -> Prediction:
        """Predict `problem.target_samples` × `problem.target_metabolites`."""
