"""The stored format: the record of a run, and the files of a fit.

A change to anything that this module writes needs a new `FORMAT`, a migration in `Run.read` and a
stored test case.
"""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from metbench.datasets.schema.errors import InputError
from metbench.methods import Prediction

FORMAT = 2
OPEN = "_open_"
"""A key in the settings of a class that accepts any keyword argument."""
LOG_FILE = "output.txt"
IMPORTANCE_COLUMNS = ["metabolite", "predictor", "importance"]
MAX_PREDICTOR_COUNT = 20
"""The number of most important predictors that are stored for each metabolite."""

_RESERVED_NAME = re.compile(
    r"(prediction|truth|samples|importance)\.parquet|(tuning|inputs)\.json|output\.txt|"
    r"extras|files|scores\W.*",
    re.IGNORECASE,
)

type Settings = dict[str, Any]
type Trial = dict[str, Any]


@dataclass(frozen=True)
class FitResult:
    """The record of one method on one split."""

    study: str
    study_settings: Settings
    data_hash: str
    splitter: str
    splitter_settings: Settings
    target: str
    seed: int
    repeat: int
    split_hash: str
    method: str
    method_settings: Settings
    method_hash: str | None
    """The version of the method's code and inputs; None if it cannot be determined."""
    fingerprint: str | None
    run_id: str = ""
    """The MLflow run with the files. Repeats of a deterministic method can share one."""
    reused: bool = False
    error: str = ""
    seconds: float | None = None
    peak_mb: float | None = None
    deterministic: bool = False
    """The method declares that it ignores `problem.seed`, and is not tuned."""
    version: str = ""
    """The version of metbench that made the fit."""
    inputs: dict[str, str | None] = field(default_factory=dict)
    """The hash of each file and environment variable that the fit read; None if it was absent."""
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    """Users' metrics by metabolite, stored because a later report may lack their code."""
    downstream: list[dict[str, Any]] = field(default_factory=list)
    """Downstream agreement, stored because it needs the study's RNA."""


@dataclass(frozen=True)
class StudyRecord:
    """What a report needs to know about a study, without its files."""

    skipped: list[dict[str, str]] = field(default_factory=list)
    """The `splitter`, `target` and `reason` of each split that had nothing to score."""
    classes: dict[str, str] = field(default_factory=dict)
    """The class of each annotated metabolite."""
    notes: list[str] = field(default_factory=list)
    """Warnings about the data, and the related samples that were kept together."""
    citation: str = ""
    terms: str = ""
    by_subject: bool | None = None
    """The study's own default, if it has one."""


@dataclass(frozen=True)
class Run:
    """One `metbench run`, with all its fits: new, reused and failed."""

    id: str
    studies: dict[str, StudyRecord]
    fits: list[FitResult]
    config: Settings
    versions: dict[str, str]

    def write(self, directory: Path) -> None:
        """Write `run.json` into `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        studies = {name: asdict(study) for name, study in self.studies.items()}
        fields = vars(self) | {"studies": studies, "fits": [vars(fit) for fit in self.fits]}
        (directory / "run.json").write_text(json.dumps({"format": FORMAT} | fields, default=str))

    @classmethod
    def read(cls, directory: Path) -> Run:
        """Read the `run.json` in `directory`, in this format or an earlier one."""
        record = json.loads((directory / "run.json").read_bytes())
        stored_format = record.pop("format")
        if stored_format == 1:
            _migrate_format_1(record)
        elif stored_format != FORMAT:
            raise InputError(
                f"Run {record.get('id')} is stored in format {stored_format}, and this metbench "
                f"reads formats up to {FORMAT}. Upgrade metbench."
            )
        studies = {name: StudyRecord(**study) for name, study in record["studies"].items()}
        fits = [FitResult(**fit) for fit in record["fits"]]
        return cls(**record | {"studies": studies, "fits": fits})


def _migrate_format_1(record: dict[str, Any]) -> None:
    """Format 1 has one study in a run, and no version in a fit."""
    study = {key: record.pop(key) for key in ("skipped", "classes")}
    record["studies"] = {record.pop("study"): study}
    for fit in record["fits"]:
        fit["version"] = record["versions"].get("metbench", "")


class FitArchive(Protocol):
    """A source of stored runs: MLflow, or an export."""

    def list_runs(self, run_id: str | None = None) -> list[Run]:
        """Return all runs, newest first, or only the one with `run_id`."""

    def has_fit(self, run_id: str) -> bool:
        """Return whether the fit is stored and not deleted."""

    def get_fit_directory(self, run_id: str) -> Path:
        """Return a local directory with the files of the fit."""

    def save_fit_file(self, run_id: str, name: str, content: bytes) -> None:
        """Add a derived file to a fit, atomically. A read-only archive ignores the call."""


def write_fit(
    directory: Path, prediction: Prediction, truth: pd.DataFrame, samples: pd.DataFrame
) -> None:
    """Write a prediction, its truth and the `subject` and `group` of each sample."""
    blocks = {"mean": prediction.mean} | ({} if prediction.sd is None else {"sd": prediction.sd})
    _write_cells(directory / "prediction.parquet", blocks)
    _write_cells(directory / "truth.parquet", {"truth": truth})
    columns = {"sample": samples.index, **dict(samples.items())}
    table = pa.table({name: values.tolist() for name, values in columns.items()})
    pq.write_table(table, directory / "samples.parquet")
    if prediction.importance is not None:
        _select_top_predictors(prediction.importance).to_parquet(directory / "importance.parquet")


def read_prediction(directory: Path) -> Prediction:
    """Read the `mean` and `sd` of the fit in `directory`."""
    cells = _read_cells(directory / "prediction.parquet")
    return Prediction(cells["mean"], cells.get("sd"))


def read_truth(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read the truth and the sample table of the fit in `directory`."""
    columns = pq.ParquetFile(directory / "samples.parquet").read(use_threads=False).to_pydict()
    samples = pd.DataFrame(columns).set_index("sample")
    return _read_cells(directory / "truth.parquet")["truth"], samples


def read_importance(directory: Path) -> pd.DataFrame | None:
    """Read each metabolite's top predictors, as `IMPORTANCE_COLUMNS`; None if there are none."""
    file = directory / "importance.parquet"
    return pd.read_parquet(file) if file.exists() else None


def write_trials(directory: Path, trials: list[Trial]) -> None:
    """Write the tuning trials of a fit."""
    (directory / "tuning.json").write_text(json.dumps(trials, indent=1, default=str))


def read_trials(directory: Path) -> list[Trial]:
    """Read the tuning trials of a fit; none if it was not tuned."""
    file = directory / "tuning.json"
    return json.loads(file.read_text()) if file.exists() else []


def has_valid_files(directory: Path) -> bool:
    """Return whether a fit's tables are complete: a power failure can leave them truncated."""
    try:
        for name in ("prediction", "truth", "samples"):
            with (directory / f"{name}.parquet").open("rb") as file:
                file.seek(-4, os.SEEK_END)
                if file.read() != b"PAR1":
                    return False
        read_trials(directory)
    except OSError, ValueError:
        return False
    return True


def is_reserved(name: str) -> bool:
    """Return whether metbench may use this name in the directory of a fit."""
    return _RESERVED_NAME.fullmatch(name) is not None


def _select_top_predictors(importance: pd.DataFrame) -> pd.DataFrame:
    values = np.nan_to_num(importance.to_numpy(float)).T
    count = min(MAX_PREDICTOR_COUNT, values.shape[1])
    top = np.argpartition(-np.abs(values), count - 1, axis=1)[:, :count]
    table = pd.DataFrame(
        {
            "metabolite": importance.columns.repeat(count),
            "predictor": importance.index[top.ravel()].astype(str),
            "importance": np.take_along_axis(values, top, axis=1).ravel(),
        }
    )
    order = np.lexsort((-table["importance"].abs(), np.arange(len(values)).repeat(count)))
    return table.iloc[order].query("importance != 0").reset_index(drop=True)


def _write_cells(path: Path, blocks: dict[str, pd.DataFrame]) -> None:
    """Write one row per cell, in row-major order: Parquet is slow with a thousand columns."""
    first = next(iter(blocks.values()))
    rows, columns = np.indices(first.shape, dtype=np.int32).reshape(2, -1)
    cells = {
        "sample": pa.DictionaryArray.from_arrays(rows, first.index.tolist()),
        "metabolite": pa.DictionaryArray.from_arrays(columns, first.columns.tolist()),
    }
    values = {name: block.to_numpy(float).ravel() for name, block in blocks.items()}
    pq.write_table(pa.table(cells | values), path, use_dictionary=list(cells))


def _read_cells(path: Path) -> dict[str, pd.DataFrame]:
    cells = pq.ParquetFile(path).read(use_threads=False)
    rows, columns = (pd.Index(cells[name].unique().to_pylist()) for name in cells.column_names[:2])
    return {
        name: pd.DataFrame(cells[name].to_numpy().reshape(len(rows), -1), rows, columns)
        for name in cells.column_names[2:]
    }
