from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metbench.harness.evaluation.results import compute_results
from metbench.harness.seeds import derive_seed
from metbench.harness.tracking.schema import FitResult, Run, StudyRecord, write_fit
from metbench.methods import Prediction

SAMPLES = pd.Index([f"s{i:02}" for i in range(40)])
METABOLITES = pd.Index([f"m{i:02}" for i in range(12)])


def draw_table(*seed):
    values = np.random.default_rng(derive_seed(*seed)).normal(size=(40, 12))
    return pd.DataFrame(values, SAMPLES, METABOLITES)


@dataclass
class Experiment:
    """A `FitArchive` of synthetic fits, whose accuracy the test chooses."""

    path: Path
    runs: list[Run] = field(default_factory=list)
    saved_files: list[str] = field(default_factory=list)
    deleted: set[str] = field(default_factory=set)

    def has_fit(self, run_id):
        return run_id not in self.deleted

    def get_fit_directory(self, run_id):
        return self.path / run_id

    def save_fit_file(self, run_id, name, content):
        self.saved_files.append(run_id)
        (self.path / run_id / name).write_bytes(content)

    def fit(
        self,
        method,
        signal=1.0,
        study="s",
        target="a",
        repeat=0,
        *,
        predict=None,
        groups="all",
        **fields,
    ):
        """Store `signal` × the truth plus noise, or `predict(truth)`."""
        truth = draw_table(study, target)
        noise = draw_table(study, target, method, repeat)
        prediction = predict(truth) if predict else Prediction(signal * truth + noise)
        run_id = f"fit{len(list(self.path.iterdir()))}"
        (self.path / run_id).mkdir()
        samples = pd.DataFrame({"subject": study + target + SAMPLES, "group": groups}, SAMPLES)
        write_fit(self.path / run_id, prediction, truth, samples)
        split = study, {}, "data", "held_out", {"by_subject": True}, target, 0, repeat
        fit = FitResult(
            *split, f"{study}{target}{repeat}", method, {}, "code", "fingerprint", run_id
        )
        fit = replace(
            fit, **{"deterministic": True, "version": metadata.version("metbench")} | fields
        )
        return replace(fit, method_settings={"_target_": method} | fit.method_settings)

    def add_run(self, *fits, **records):
        studies = {fit.study: StudyRecord() for fit in fits} | records
        self.runs.insert(0, Run(f"run{len(self.runs)}", studies, list(fits), {}, {}))
        return self

    def compute(self, **options):
        return compute_results(self.runs, self, **options)


@pytest.fixture
def experiment(tmp_path):
    return Experiment(tmp_path)
