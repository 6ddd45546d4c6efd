from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import kstest, spearmanr
from sklearn.linear_model import RidgeCV

from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.simulation import Simulation, simulate
from metbench.datasets.study import load_study

CONF = Path(__file__).parents[2] / "conf" / "simulation"


def read_preset(name):
    return yaml.safe_load((CONF / f"{name}.yaml").read_text())


def make_preset(name, **changes):
    return Simulation(**read_preset(name) | changes)


def test_default_preset_equals_the_class_defaults():
    assert make_preset("default") == Simulation()


@pytest.mark.parametrize("name", ["default", "paper", "tiny", "tracing"])
def test_preset_lists_every_setting(name):
    assert list(read_preset(name)) == [field.name for field in fields(Simulation)]


def test_paper_preset_has_the_papers_panels():
    assert make_preset("paper").genes == 20_171
    study = simulate(make_preset("paper", genes=20))
    shapes = [cohort.metabolites.shape for cohort in study.cohorts.values()]
    assert shapes == [(50, 183), (71, 130), (144, 783), (76, 1012)]
    assert len(study.metabolites) == 1148
    measured = np.array(
        [study.metabolites.isin(list(c.metabolites)) for c in study.cohorts.values()]
    )
    assert measured[:, measured.sum(axis=0) > 1].sum(axis=1).tolist() == [156, 129, 709, 718]
    assert measured.all(axis=0).sum() == 86


def test_simulate_is_determined_by_the_seed(assert_same_study):
    assert_same_study(simulate(make_preset("tiny")), simulate(make_preset("tiny")))
    with pytest.raises(AssertionError):
        assert_same_study(simulate(make_preset("tiny")), simulate(make_preset("tiny", seed=1)))


def test_simulate_pairs_samples_and_censors_cells():
    cohort = simulate(Simulation(metabolites=600)).cohorts["cohort_a"]
    groups = cohort.samples.groupby("subject")["group"].agg(tuple)
    assert groups.value_counts().to_dict() == {("Tumor",): 24, ("Normal", "Tumor"): 12}
    assert cohort.metabolites.isna().mean(axis=None) == pytest.approx(0.08, abs=0.025)


def test_simulate_plants_predictable_metabolites_and_unpredictable_noise():
    study = simulate(Simulation(samples=[150, 150], metabolites=600, metabolite_units="log"))
    x, new_x = (np.log1p(cohort.expression) for cohort in study.cohorts.values())
    y, new_y = normalize_metabolites(study).values()
    shared = y.columns.intersection(new_y.columns)
    predicted = RidgeCV([1, 10, 100]).fit(x, y[shared]).predict(new_x)
    results = [spearmanr(predicted[:, i], new_y[name]) for i, name in enumerate(shared)]
    scores = pd.DataFrame(results, shared, ["rho", "p"]).join(study.annotations)
    rho = scores.groupby("class")["rho"].mean()
    assert (rho[["programme", "enzyme", "saturating", "interaction"]] > 0.3).all()
    assert (rho[["metabolic", "noise"]].abs() < 0.06).all()
    assert kstest(scores.loc[scores["class"] == "noise", "p"], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"genes": 0},
        {"seed": True},
        {"gnes": 9},
        {"genes": "many"},
        {"samples": 40},
        {"noise": 2},
        {"panels": {"abc": 5}},
    ],
)
def test_simulation_names_an_invalid_setting(settings):
    with pytest.raises(InputError, match=f"simulation.{next(iter(settings))}"):
        load_study("simulated", **settings)


def test_simulation_accepts_numpy_numbers():
    settings = Simulation(samples=np.array([5, 6]), genes=np.int64(9), noise=np.float32(0.5))
    assert settings == Simulation(samples=(5, 6), genes=9, noise=0.5)
