"""`check_method` and `run_method`, on methods that each break one rule."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from metbench.methods import Prediction
from metbench.methods.testing import check_method
from metbench.methods.validation import BadPredictionError, run_method


@dataclass
class FunctionMethod:
    predict: Callable
    deterministic: bool = False


def predict_linear(problem):
    known = problem.metabolites[problem.target_metabolites].drop(index=problem.target_samples)
    genes = problem.rna - problem.rna.mean()
    covariance = genes.loc[known.index].T @ (known - known.mean()).fillna(0) / len(known)
    return Prediction(genes.loc[problem.target_samples] @ covariance)


def add_noise(problem, seed, sd=1.0):
    mean = predict_linear(problem).mean
    return Prediction(mean + np.random.default_rng(seed).normal(0, sd, mean.shape))


def relabel_rows(problem):
    in_row_order = problem.rna.index[problem.rna.index.isin(problem.target_samples)]
    mean = add_noise(replace(problem, target_samples=in_row_order), problem.seed).mean
    return Prediction(mean.set_axis(problem.target_samples))


def relabel_columns(problem):
    mean = predict_linear(problem).mean.sort_index(axis=1)
    return Prediction(mean.set_axis(problem.target_metabolites, axis=1))


def modify_rna(problem):
    problem.rna.iloc[0, 0] = 0
    return predict_linear(problem)


def save_checkpoint(problem):
    (problem.output_directory / "checkpoint").touch(exist_ok=False)
    return predict_linear(problem)


def predict_unseeded_sd(problem):
    return replace(predict_linear(problem), sd=add_noise(problem, None).mean.abs())


@pytest.mark.parametrize(
    "method",
    [
        FunctionMethod(predict_linear, deterministic=True),
        FunctionMethod(save_checkpoint),
        FunctionMethod(lambda problem: Prediction(predict_linear(problem).mean.iloc[::-1, ::-1])),
        FunctionMethod(lambda problem: Prediction(0 * predict_linear(problem).mean)),
        *(
            FunctionMethod(lambda problem, sd=sd: add_noise(problem, problem.seed, sd))
            for sd in (1, 30, 100, 300, 1e6)
        ),
    ],
)
def test_check_method_accepts_a_valid_method(method):
    assert check_method(method) is None


@pytest.mark.parametrize(
    ("rule", "predict"),
    [
        ("pickle", lambda problem, lock=threading.Lock(): predict_linear(problem)),  # noqa: B008
        ("predict", lambda problem: problem.rna["no such gene"]),
        ("prediction", lambda p: Prediction(predict_linear(p).mean.reset_index(drop=True))),
        ("prediction", lambda p: Prediction(predict_linear(p).mean.where(lambda m: m > 0))),
        ("prediction", lambda p: Prediction(predict_linear(p).mean * np.nan)),
        ("read-only", modify_rna),
        ("seed", lambda problem: add_noise(problem, None)),
        ("seed", predict_unseeded_sd),
        ("labels", relabel_rows),
        ("labels", relabel_columns),
    ],
)
def test_check_method_names_the_broken_rule(rule, predict):
    with pytest.raises(AssertionError, match=f"^{rule}: "):
        check_method(FunctionMethod(predict))


def test_check_method_rejects_a_false_deterministic_claim():
    method = FunctionMethod(lambda problem: add_noise(problem, problem.seed), deterministic=True)
    with pytest.raises(AssertionError, match=r"^deterministic: "):
        check_method(method)


def test_check_method_uses_the_given_problem(three_cohorts):
    method = FunctionMethod(lambda p: predict_linear(replace(p, rna=p.rna[["G1", "G2"]])))
    check_method(method, three_cohorts)
    with pytest.raises(AssertionError, match="G1"):
        check_method(method)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda block: block, "return Prediction"),
        (lambda block: Prediction(block.to_numpy()), "make it a DataFrame"),
        (lambda block: Prediction(block.iloc[1:]), "lacks the sample '007'"),
        (lambda block: Prediction(block.iloc[:, 1:]), "lacks the metabolite"),
        (lambda block: Prediction(pd.concat([block, block])), "twice"),
        (lambda block: Prediction(block * np.inf), "mean is infinite"),
        (lambda block: Prediction(block.map(lambda _: "high")), "mean must hold numbers"),
        (lambda block: Prediction(block.mask(np.eye(*block.shape) > 0)), "whole metabolite"),
        (lambda block: Prediction(block, sd=-block), "sd is negative"),
        (lambda block: Prediction(block, extras={"loss": [1]}), "must be a DataFrame"),
        (lambda block: Prediction(block, importance=block.to_numpy()), "importance is a ndarray"),
        (lambda block: Prediction(block, importance=block.T[["007"]]), "importance has no column"),
        (lambda block: Prediction(block, importance=block * np.inf), "importance is infinite"),
        (lambda block: Prediction(block, importance=block[["NA", "NA"]]), "'NA' twice"),
    ],
)
def test_run_method_rejects_an_invalid_prediction(three_cohorts, convert, message):
    block = pd.DataFrame(1.0, three_cohorts.target_samples, three_cohorts.target_metabolites)
    with pytest.raises(BadPredictionError, match=message):
        run_method(FunctionMethod(lambda _: convert(block)), three_cohorts)


def test_run_method_keeps_the_importance_of_target_metabolites_only(three_cohorts):
    importance = pd.DataFrame({"rare": [1, -2], "other": [3, 4]}, ["G0", "G1"])
    method = FunctionMethod(lambda p: replace(predict_linear(p), importance=importance))
    assert run_method(method, three_cohorts).importance.equals(importance[["rare"]].astype(float))
