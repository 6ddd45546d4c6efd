"""Wall-clock seconds of each function of the Python API, on a small and a large study.

    python benchmarks/api_speed.py

The imports are done, and the kernels compiled, by an untimed pass over the small study.
"""

import contextlib
import io
from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import pandas as pd

from metbench import harness
from metbench.datasets.loaders.tables import read_matrix
from metbench.datasets.study import join_reference_studies, load_study
from metbench.datasets.writing import write_study
from metbench.harness.splitters import HeldOut
from metbench.methods import rank_gaussian
from metbench.methods.ridge import Ridge
from metbench.methods.testing import check_method
from metbench.reports.document import Table
from metbench.reports.renderers.markdown import render_markdown_table

SHAPES = {
    "small": {"samples": [70, 55, 45], "genes": 1500, "metabolites": 90},
    "large": {"samples": [200, 400, 400], "genes": 20_000, "metabolites": 1000},
}


def measure_functions(shape: dict[str, Any]) -> dict[str, float]:
    seconds = {}

    def time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = perf_counter()
        result = function(*arguments, **options)
        seconds[function.__name__] = perf_counter() - start
        return result

    time_call(write_study, load_study("simulated", seed=7, **shape), "study")
    study, methods = time_call(load_study, "study"), {"ridge": Ridge()}
    time_call(read_matrix, "study/cohort_a/rna.csv")
    reference = replace(study.select(["cohort_c"]), name="reference")
    time_call(join_reference_studies, study.select(["cohort_a", "cohort_b"]), [reference])
    split = time_call(harness.get_split, study, "held_out", "cohort_a")
    problem = split.problem
    time_call(rank_gaussian, problem.rna, problem.samples["cohort"])
    prediction = time_call(Ridge().predict, problem)
    time_call(harness.score_prediction, prediction, split.truth, split.samples["group"])
    time_call(check_method, Ridge())
    options = {"splitters": {"held_out": HeldOut()}, "targets": ["cohort_a"]}
    time_call(harness.benchmark, study, methods, **options)
    time_call(harness.report, out="report")
    time_call(harness.export, "export")
    time_call(harness.import_results, "export", name="imported")
    time_call(harness.impute, study, methods, "cohort_a")
    return seconds


if __name__ == "__main__":
    columns = {}
    for name in ("small", *SHAPES):
        with (
            TemporaryDirectory() as directory,
            contextlib.chdir(directory),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            columns[name] = measure_functions(SHAPES[name])
    table = pd.DataFrame(columns).reset_index(names="function")
    print(render_markdown_table(Table("api", table, "Wall-clock seconds.")))
