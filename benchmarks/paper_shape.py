"""The problem on which speed is measured."""

from importlib.resources import files

import yaml

from metbench.datasets.study import load_study
from metbench.harness import get_split
from metbench.methods import Problem


def build_paper_problem(target: str = "cohort_d") -> Problem:
    """Return `simulation=paper` under `held_out`. The default target has 718 metabolites."""
    settings = yaml.safe_load((files("metbench.conf") / "simulation" / "paper.yaml").read_text())
    return get_split(load_study("simulated", **settings), "held_out", target).problem
