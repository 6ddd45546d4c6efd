"""The contract test that every method must pass, built-in or not."""

import pickle
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import numpy as np
import pandas as pd

from metbench.methods.problem import Method, Prediction, Problem
from metbench.methods.validation import BadPredictionError, run_method


def check_method(method: Method, problem: Problem | None = None) -> None:
    """Fit copies of a method to small problems, and check that it follows these rules.

    - `pickle`: it can be sent to a worker process.
    - `predict`: it runs without an exception.
    - `prediction`: it returns a `Prediction` with the target's labels. No value is infinite, only
      whole metabolites are NaN, and not all of them are.
    - `read-only`: it does not modify the problem.
    - `seed`: the same `problem.seed` gives the same prediction.
    - `deterministic`: if it sets `deterministic = True`, every seed gives the same prediction.
    - `labels`: its predictions follow the labels when samples and metabolites are reordered.

    Parameters
    ----------
    method
        An instance with a `predict` method.
    problem
        The problem to fit, for a method that needs particular genes or annotations. The default is
        two simulated problems, one with and one without visible metabolites in the target.

    Raises
    ------
    AssertionError
        The message starts with the name of the first rule that is broken.
    """
    try:
        pickled = cloudpickle.dumps(method)
        pickle.loads(pickled)
    except Exception as error:  # Objects can refuse to be pickled with any exception.
        raise AssertionError(
            f"pickle: the method cannot be pickled ({error}). Keep only settings in attributes, "
            "and create models, files and locks inside predict."
        ) from error

    for case in [problem] if problem else _simulate_problems():
        prediction = _predict_copy(pickled, case)
        if not _are_equal(prediction, _predict_copy(pickled, case)):
            raise AssertionError(
                "seed: two fits with the same problem.seed gave different predictions. Seed every "
                "random generator from problem.seed, and keep no state between fits."
            )
        reseeded = _predict_copy(pickled, replace(case, seed=case.seed ^ 1))
        if getattr(method, "deterministic", False) and not _are_equal(prediction, reseeded):
            raise AssertionError(
                "deterministic: the method sets deterministic = True, but its prediction depends "
                "on problem.seed. Remove the attribute."
            )
        # Reordering may change a method's folds and random draws, so the reference for how well
        # two fits can agree is the fit with another seed.
        expected = _correlate_means(prediction, reseeded)
        actual = _correlate_means(prediction, _predict_copy(pickled, _shuffle_problem(case)))
        if expected > 0.5 and not actual > 0.6 * expected:
            raise AssertionError(
                "labels: after samples and metabolites were reordered, the prediction correlated "
                f"{actual:.2f} with the original ({expected:.2f} after a change of seed). Select "
                "by label, as in problem.rna.loc[problem.target_samples], not by position."
            )


def _predict_copy(pickled_method: bytes, problem: Problem) -> Prediction:
    """Fit a new copy of the method to a copy of the problem, as a worker process does."""
    with TemporaryDirectory(prefix="metbench-") as directory:
        copy = replace(deepcopy(problem), output_directory=Path(directory))
        try:
            prediction = run_method(pickle.loads(pickled_method), copy)
        except BadPredictionError as error:
            raise AssertionError(f"prediction: {error}") from error
        except Exception as error:
            raise AssertionError(f"predict: it raised {error!r} on {problem!r}.") from error
    if prediction.mean.isna().all(axis=None):
        raise AssertionError("prediction: mean is NaN for every metabolite.")
    for name in "rna", "metabolites", "samples", "metabolite_annotations":
        if not getattr(copy, name).equals(getattr(problem, name)):
            raise AssertionError(f"read-only: predict modified problem.{name}. Work on a copy.")
    return prediction


def _are_equal(first: Prediction, second: Prediction) -> bool:
    return all(
        a is b if a is None or b is None else np.allclose(a, b, 1e-6, 1e-12, equal_nan=True)
        for a, b in ((first.mean, second.mean), (first.sd, second.sd))
    )


def _correlate_means(first: Prediction, second: Prediction) -> float:
    """Return the mean Spearman correlation of the metabolites that vary in both, or NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return first.mean.rank().corrwith(second.mean.rank()).mean()


def _shuffle_problem(problem: Problem) -> Problem:
    """Permute the tables' samples and metabolites, and independently the target's labels."""
    rng = np.random.default_rng(0)

    def shuffle(labels: pd.Index) -> pd.Index:
        return labels[rng.permutation(len(labels))]

    samples, metabolites = shuffle(problem.rna.index), shuffle(problem.metabolites.columns)
    return replace(
        problem,
        rna=problem.rna.loc[samples],
        metabolites=problem.metabolites.loc[samples, metabolites],
        samples=problem.samples.loc[samples],
        target_samples=shuffle(problem.target_samples),
        target_metabolites=shuffle(problem.target_metabolites),
    )


def _simulate_problems() -> list[Problem]:
    """Simulate a `held_out` and a `feature_mask` split of three cohorts with a strong signal."""
    rng = np.random.default_rng(0)
    index = pd.Index([f"sample_{i:02}" for i in range(90)], name="sample")
    cohorts = np.repeat(["cohort_a", "cohort_b", "cohort_c"], 30)
    factors = rng.normal(size=(len(index), 4))
    groups = np.where(factors[:, 0] > 0, "Tumor", "Normal")
    samples = pd.DataFrame(
        {"cohort": cohorts, "subject": index, "group": groups, "rna_units": "log"}, index
    )

    def simulate_table(prefix: str, count: int) -> pd.DataFrame:
        signal = factors @ rng.normal(size=(factors.shape[1], count))
        values = 10 + signal + 0.3 * rng.normal(size=signal.shape)
        return pd.DataFrame(values, index, [f"{prefix}_{j:02}" for j in range(count)])

    rna, levels = simulate_table("gene", 40), simulate_table("metabolite", 12)
    names, is_target = levels.columns, cohorts == "cohort_b"
    levels[names[0]] = levels[names[0]].clip(lower=levels[names[0]].quantile(0.2))  # A floor.
    levels.loc[cohorts == "cohort_c", names[2]] = np.nan  # A metabolite that a cohort lacks.
    annotations = pd.DataFrame({"class": ["Amino acid", "Lipid"] * 6}, names)

    def hide_block(hidden: pd.Index) -> Problem:
        metabolites = levels.mask(np.outer(is_target, names.isin(hidden)))
        return Problem(rna, metabolites, samples, index[is_target], hidden, 0, annotations)

    return [hide_block(names), hide_block(names[:8])]
