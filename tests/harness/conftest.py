import shutil
import sys
import textwrap
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from mlflow import MlflowClient

from metbench.datasets.study import load_study
from metbench.datasets.writing import write_study
from metbench.harness.cli import main

TINY = yaml.safe_load((files("metbench.conf") / "simulation" / "tiny.yaml").read_text())
METHOD_TEMPLATE = """\
import os, pathlib
import pandas as pd
from metbench.methods import Prediction
{header}

class Mine:
    def __init__(self, shift=0):
        self.shift = shift

    def predict(self, problem):
        gene = 0
{body}
        values = problem.rna.loc[problem.target_samples].iloc[:, int(gene + self.shift)]
        return Prediction(pd.DataFrame(dict.fromkeys(problem.target_metabolites, values)))
"""


@pytest.fixture(scope="session")
def simulated():
    """A function that returns the tiny simulation with some of its settings changed."""
    return lambda **changes: load_study("simulated", **TINY | changes)


@pytest.fixture(scope="session")
def tiny(simulated):
    return simulated()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{database}").search_experiments()
    return database


@pytest.fixture
def workdir(tmp_path, monkeypatch, empty_store, tiny):
    """A user's working directory, with the study `tiny` and an empty store."""
    directory = tmp_path / "work"
    write_study(tiny, directory / "tiny")
    shutil.copy(empty_store, directory)
    monkeypatch.chdir(directory)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield directory
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(directory)):
            del sys.modules[name]


@pytest.fixture
def metbench_cli(workdir, monkeypatch, capsys):
    """A function that runs a command in this process, and checks its exit status."""

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["metbench", *map(str, arguments)])
        try:
            code = main()
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert code == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run_command


@pytest.fixture
def run_small(metbench_cli):
    """`metbench run` of `random` on one split and without figures, unless overridden."""
    defaults = {
        "study": "tiny",
        "methods": "[random]",
        "splitters": "[held_out]",
        "targets": "[cohort_a]",
        "repeats": 1,
        "workers": 1,
        "figures": "false",
    }

    def run_benchmark(*overrides, status=0):
        given = {override.partition("=")[0] for override in overrides}
        others = (f"{key}={value}" for key, value in defaults.items() if key not in given)
        return metbench_cli("run", *others, *overrides, status=status)

    return run_benchmark


@pytest.fixture
def write_method(workdir):
    """A function that writes mine.py, whose `body` may set `gene`, and returns its overrides."""

    def write_module(body="", header=""):
        body = textwrap.indent(textwrap.dedent(body), " " * 8)
        (workdir / "mine.py").write_text(METHOD_TEMPLATE.format(header=header, body=body))
        sys.modules.pop("mine", None)
        return "methods=[]", "+methods.mine._target_=mine.Mine"

    return write_module


@pytest.fixture
def read_table():
    return lambda name, directory="outputs/metbench": pd.read_csv(Path(directory, f"{name}.csv"))


@pytest.fixture
def client(workdir):
    return MlflowClient(f"sqlite:///{workdir}/mlflow.db")


@pytest.fixture
def search_runs(client):
    """A function that returns the MLflow runs of one kind, newest first."""

    def search(kind, name="metbench"):
        experiment = client.get_experiment_by_name(name).experiment_id
        return client.search_runs([experiment], f"tags.`metbench.kind` = '{kind}'")

    return search


@pytest.fixture(scope="session")
def executable():
    return str(Path(sys.executable).with_name("metbench"))
