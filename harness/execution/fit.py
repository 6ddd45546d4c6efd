"""One fit: its tuning trials, and its final call of the method."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from metbench.harness.execution.inputs import RecordedInputs, get_stamp, hash_input
from metbench.harness.execution.object_spec import to_json_value
from metbench.harness.execution.plan import MethodSpec
from metbench.harness.execution.tuning import Tuner
from metbench.harness.execution.worker_pool import WorkerPool, WorkerRequest
from metbench.harness.splitters import Splitter
from metbench.harness.splitting.masking import View
from metbench.harness.splitting.split import Split
from metbench.harness.tracking.mlflow_store import ActiveRun
from metbench.harness.tracking.schema import LOG_FILE, Settings, Trial, is_reserved, write_trials
from metbench.methods import Method, Prediction, Problem

MAX_LOG_BYTES = 1_000_000
"""Longer output is stored as its head and its tail."""


class FitError(Exception):
    """The method raised an exception, crashed or exceeded its timeout."""

    def __init__(self, message: str, frames: str = "") -> None:
        super().__init__(message)
        self.frames = frames


@dataclass
class FitExecution:
    """Calls a method for one fit, and accumulates the cost and the inputs of those calls.

    As a context manager it gives the calls their directories, and finally moves the log, the
    trials and the method's own files to `run`.
    """

    method: MethodSpec
    pool: WorkerPool
    run: ActiveRun
    timeout: float | None
    seconds: float = 0.0
    peak_mb: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    _inputs: RecordedInputs = field(default_factory=RecordedInputs)

    def __enter__(self) -> FitExecution:
        self._directory = Path(tempfile.mkdtemp(prefix="metbench-"))
        self._start_time = time.time_ns()
        (self._directory / "files").mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._save_files()
        finally:
            shutil.rmtree(self._directory, ignore_errors=True)

    def predict_split(self, split: Split, splitter: Splitter, by_subject: bool) -> Prediction:
        """Predict each fold of `split`, and combine them."""
        if len(split.folds) == 1:
            return self.predict(split.view, split.method_seed, splitter, by_subject)
        predictions = [
            self.predict(fold.view, fold.method_seed, splitter, by_subject, f"fold_{index}")
            for index, fold in enumerate(split.folds, start=1)
        ]
        return split.combine_predictions(predictions)

    def predict(
        self, view: View, seed: int, splitter: Splitter, by_subject: bool, subdirectory: str = ""
    ) -> Prediction:
        """Predict the target block of `view`, after tuning if the method is tuned."""
        method = self.method.instance
        if tuner := self.method.tuner:
            splits = tuner.make_inner_splits(view, splitter, seed, by_subject)
            method = tuner.build_method(self._tune(tuner, splits, seed))
        directory = self._directory / "files" / subdirectory
        with self._nest_run(self.run, subdirectory) as run:
            return self._call(method, view.create_problem(seed), directory, run)

    def run_trial(self, method: Method, split: Split, run: ActiveRun) -> Prediction:
        """Predict an inner split. The files that the method writes are discarded."""
        predictions = []
        for fold in split.folds:
            with (
                tempfile.TemporaryDirectory(dir=self._directory) as directory,
                self._nest_run(
                    run, f"{split.splitter} · {split.target} · {split.repeat}"
                ) as nested,
            ):
                predictions.append(self._call(method, fold.problem, Path(directory), nested))
        return split.combine_predictions(predictions)

    def hash_inputs(self) -> dict[str, str | None]:
        """Return the hash of everything that the calls read besides their problems."""
        named_files = self.method.code.named_files if self.method.code else ()
        # A file in the source that is newer than the fit is one of its outputs.
        keys = {f"file:{f}" for f in named_files if (get_stamp(f) or [0])[0] < self._start_time}
        return {key: hash_input(key) for key in sorted(keys | self._inputs.stamps.keys())}

    def find_reuse_obstacle(self) -> str:
        """Return why this fit must not be reused; an empty string if it may be."""
        code = self.method.code
        if code is None:
            return "its source or a directory in its settings cannot be hashed"
        if modified := self._inputs.find_modified_file() or (not code.is_current() and "its code"):
            return f"{modified} changed during the run"
        declares_inputs = getattr(self.method.instance, "declares_inputs", None)
        if declares_inputs is False:
            return "it does not declare what its program reads"
        if declares_inputs or not (self._inputs.unknown_reason or code.native_readers):
            return ""
        reason = self._inputs.unknown_reason or f"{min(code.native_readers)} can read any file"
        return f"{reason}. If its settings name all that it reads, set declares_inputs = True on it"

    @contextmanager
    def _nest_run(self, run: ActiveRun, name: str) -> Iterator[ActiveRun]:
        """Give one of several calls a run of its own, unless it has no name or logs nothing."""
        code = self.method.code
        if not name or (code and code.is_builtin and "mlflow" not in code.libraries):
            yield run
            return
        with run.start_child("call", name, {}) as nested:
            yield nested
            nested.finish()

    def _tune(self, tuner: Tuner, splits: list[Split], seed: int) -> Settings:
        scores: dict[str, float] = {}
        first_index = len(self.trials)

        def evaluate(settings: Settings) -> float:
            values = to_json_value(settings)
            if (key := json.dumps(values)) not in scores:  # Optuna may repeat a candidate.
                name = ", ".join(f"{setting}={value}" for setting, value in values.items())
                with self.run.start_child("trial", f"trial · {name}", values) as run:
                    scores[key] = np.mean([self._score(tuner, settings, s, run) for s in splits])
                    run.finish({"tuning_score": scores[key]})
            return scores[key]

        best = tuner.search(evaluate, seed)
        for trial in self.trials[first_index:]:
            trial["chosen"] = trial["settings"] == to_json_value(best)
        return best

    def _score(self, tuner: Tuner, settings: Settings, split: Split, run: ActiveRun) -> float:
        previous_seconds = self.seconds
        try:
            prediction = self.run_trial(tuner.build_method(settings), split, run)
        except FitError as error:
            raise FitError(f"The tuning trial {settings} failed: {error}", error.frames) from None
        score = tuner.score_trial(prediction.mean, split.truth)
        self.trials.append(
            {
                "rule": tuner.rule,
                "settings": to_json_value(settings),
                "split": f"{split.splitter}, {split.target}, repeat {split.repeat}",
                "score": score,
                "seconds": self.seconds - previous_seconds,
                "chosen": False,
            }
        )
        return score

    def _call(
        self, method: Method, problem: Problem, directory: Path, run: ActiveRun
    ) -> Prediction:
        directory.mkdir(exist_ok=True)
        code = self.method.code
        request = WorkerRequest(
            self.method.name,
            method,
            replace(problem, output_directory=directory),
            self._directory / LOG_FILE,
            run.environment,
            code.method_packages if code and not code.is_builtin else None,
            None if self.timeout is None else self.timeout - self.seconds,
        )
        try:
            result = self.pool.run(request)
        except TimeoutError:
            self.seconds = self.timeout or 0
            raise FitError(f"Fit of {request.name} exceeded timeout={self.timeout:g} s.") from None
        self.seconds += result.seconds
        self.peak_mb = max(self.peak_mb, result.peak_mb)
        self._inputs.add(result.inputs)
        if result.prediction is None:
            raise FitError(result.error, result.frames)
        return result.prediction

    def _save_files(self) -> None:
        for link in list(filter(Path.is_symlink, (self._directory / "files").rglob("*"))):
            source = link.resolve()
            link.unlink()  # It would dangle after the move.
            if (
                source.exists()
                and source.is_relative_to(self._directory.resolve())
                and not link.resolve().is_relative_to(source)
            ):
                source.copy(link)
        for entry in (self._directory / "files").iterdir():
            destination = self.run.directory / ("files" if is_reserved(entry.name) else "")
            destination.mkdir(exist_ok=True)
            shutil.move(entry, destination / entry.name)
        log = self._directory / LOG_FILE
        if size := log.exists() and log.stat().st_size:
            with log.open("rb") as file:
                text = file.read(MAX_LOG_BYTES // 2)
                if size > MAX_LOG_BYTES:
                    text += f"\n[{size - MAX_LOG_BYTES:,} bytes omitted]\n".encode()
                    file.seek(size - MAX_LOG_BYTES // 2)
                text += file.read(MAX_LOG_BYTES // 2)
            (self.run.directory / LOG_FILE).write_text(text.decode(errors="replace"), "utf-8")
        if self.trials:
            write_trials(self.run.directory, self.trials)
