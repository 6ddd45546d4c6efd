from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.study import Cohort, Study
from metbench.harness import InputError, benchmark
from metbench.harness.splitters import HeldOut
from metbench.methods import Prediction

RANK = 4
pytestmark = pytest.mark.usefixtures("workdir")


@dataclass
class Components:
    """Regression on the first principal components of the RNA."""

    rank: int = 1

    def predict(self, problem):
        rna = problem.rna - problem.rna.mean()
        scores = np.linalg.svd(rna, full_matrices=False)[0][:, : self.rank]
        columns = {}
        for name in problem.target_metabolites:
            known = problem.metabolites[name].notna().to_numpy()
            levels = problem.metabolites.loc[known, name]
            columns[name] = scores @ np.linalg.lstsq(scores[known], levels - levels.mean())[0]
        return Prediction(pd.DataFrame(columns, problem.rna.index).loc[problem.target_samples])


@dataclass
class Wrapper:
    inner: Components

    def predict(self, problem):
        return self.inner.predict(problem)


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    to_genes, to_metabolites = rng.normal(size=(RANK, 40)), rng.normal(size=(RANK, 20))

    def simulate_cohort(name):
        factors, index = rng.normal(size=(30, RANK)), [f"{name}{i}" for i in range(30)]
        rna = factors @ to_genes + 0.3 * rng.normal(size=(30, 40))
        levels = factors @ to_metabolites + rng.normal(size=(30, 20))
        tables = pd.DataFrame(rna, index), pd.DataFrame(levels, index)
        return Cohort(name, *tables, rna_units="log", metabolite_units="log")

    return Study("planted", {name: simulate_cohort(name) for name in "abc"})


def run_tuned(study, rule, space, method=None, **options):
    options |= {"splitters": {"held_out": HeldOut()}, "targets": "a", "repeats": 1}
    methods, tune = {"mine": method or Components()}, {"mine": space}
    return benchmark(study, methods, tune=tune, tuning=rule, figures=False, **options)


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("nested", [1, 2, 4, 16]),
        ("paper", [1, 4, 20]),
        ("optuna", {"low": 1, "high": 16, "step": 3}),
    ],
)
def test_tuning_finds_a_planted_rank_whatever_the_hidden_values(planted, rule, values):
    curve = run_tuned(planted, rule, {"rank": values}, tuning_trials=10).tuning
    assert curve.query("chosen")["value"].tolist() == [RANK]
    target = planted.cohorts["a"]
    changed = replace(
        planted, cohorts={**planted.cohorts, "a": replace(target, metabolites=-target.metabolites)}
    )
    again = run_tuned(changed, rule, {"rank": values}, tuning_trials=10)
    assert not again.runs[0].fits[0].reused
    pd.testing.assert_frame_equal(again.tuning, curve, check_exact=True)


def test_one_reference_cohort_is_split_by_sample(planted, capsys):
    pair = planted.select(["a", "b"])
    run_tuned(pair, "nested", {"rank": [1, 4]})
    assert "6 trials of 2 settings" in capsys.readouterr().out
    with pytest.raises(InputError, match="use tuning=nested"):
        run_tuned(pair, "paper", {"rank": [1, 4]})


def test_failed_trial_fails_its_fit(planted):
    [error] = run_tuned(planted, "nested", {"rank": [2, "many"]}).failed["error"]
    assert "trial {'rank': 'many'} failed" in error


def test_nested_settings_are_reached_by_dots(planted):
    curve = run_tuned(planted, "nested", {"inner.rank": [1, 4]}, Wrapper(Components(2))).tuning
    assert curve.query("chosen")["settings"].tolist() == ["inner.rank=4"]


def test_optuna_takes_ranges_from_the_command_line_and_stores_every_trial(
    run_small, write_method, read_table, search_runs
):
    options = "+tune.mine.shift={low:1e-1,high:9.0,log:true}", "tuning=optuna", "tuning.trials=4"
    run_small(*write_method(), *options)
    curve = read_table("tuning")
    assert len(curve) == 4
    assert curve["value"].between(0.1, 9).all()
    [fit] = search_runs("fit")
    trials = [
        t for t in search_runs("trial") if t.data.tags["mlflow.parentRunId"] == fit.info.run_id
    ]
    assert sorted(t.data.metrics["tuning_score"] for t in trials) == pytest.approx(
        sorted(curve["score"])
    )
    assert float(fit.data.params["chosen.shift"]) == pytest.approx(
        curve.query("chosen")["value"].item()
    )
