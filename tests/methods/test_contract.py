"""What every method in conf/methods must do."""

import subprocess
import sys
from importlib.resources import files

import pytest
import yaml
from hydra.utils import instantiate

from metbench.datasets.study import load_study
from metbench.harness.evaluation.metrics import score_metabolites
from metbench.harness.splitters import HeldOut, SampleMask
from metbench.harness.splitting.split import make_splits
from metbench.methods.testing import check_method
from metbench.methods.validation import run_method

CONF = files("metbench.conf")
CONFIGS = {
    name: config
    for file in sorted((CONF / "methods").glob("*.yaml"))
    for name, config in yaml.safe_load(file.read_text()).items()
}
CONTROLS = {"random", "group_mean", "metabolites_only", "signature"}


def create_method(name):
    return instantiate(CONFIGS[name], _convert_="all")


@pytest.fixture(scope="module")
def edge_cases():
    """A reference of a few samples, and isotope tracing within one cohort."""
    tiny = yaml.safe_load((CONF / "simulation" / "tiny.yaml").read_text()) | {"metabolites": 5}
    study = load_study("simulated", **tiny)
    tracing = load_study("simulated", **tiny | {"metabolite_units": "isotopologues"})
    (scarce,), _ = make_splits(
        study, {"held_out": HeldOut()}, targets=["cohort_c"], reference_fractions=[0.1]
    )
    (single,), _ = make_splits(tracing, {"sample_mask": SampleMask()}, targets=["cohort_c"])
    return scarce.problem, single.problem


@pytest.fixture(scope="module")
def simulated_split():
    (split,), _ = make_splits(
        load_study("simulated"), {"held_out": HeldOut()}, targets=["cohort_b"]
    )
    return split


@pytest.mark.parametrize("name", CONFIGS)
def test_method_passes_check_method(name):
    check_method(create_method(name))


@pytest.mark.parametrize("name", CONFIGS)
def test_method_config_has_the_defaults_of_its_class(name):
    method = create_method(name)
    assert method == type(method)()


@pytest.mark.parametrize("name", CONFIGS)
def test_method_predicts_edge_cases(name, edge_cases):
    scarce, single = edge_cases
    run_method(create_method(name), scarce)
    assert run_method(create_method(name), single).mean.notna().all(axis=None)


@pytest.mark.parametrize("name", sorted(CONFIGS.keys() - CONTROLS))
def test_method_beats_random_on_the_simulated_study(name, simulated_split):
    def compute_rho(name):
        prediction = run_method(create_method(name), simulated_split.problem)
        return score_metabolites(prediction.mean, simulated_split.truth)["rho"].mean()

    assert compute_rho(name) > max(compute_rho("random"), 0) + 0.1


def test_method_modules_import_no_heavy_library():
    modules = {config["_target_"].rpartition(".")[0] for config in CONFIGS.values()}
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lightgbm", "mlflow", "numba", "sklearn", "torch"}.intersection(imported)
