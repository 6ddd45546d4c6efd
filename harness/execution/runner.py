"""Giving each fit a stored result: an earlier one with its fingerprint, or a new one."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from datetime import timedelta
from itertools import groupby

from joblib import cpu_count

from metbench.harness.config import FitConfig
from metbench.harness.evaluation.aggregation import compute_tuning_curve
from metbench.harness.evaluation.scoring import write_scores
from metbench.harness.execution.fit import FitError, FitExecution
from metbench.harness.execution.inputs import hash_input
from metbench.harness.execution.plan import FitSpec, MethodSpec
from metbench.harness.execution.worker_pool import DebugPool, WorkerPool
from metbench.harness.progress import track_progress
from metbench.harness.splitting.split import Split
from metbench.harness.tracking.mlflow_store import ActiveRun, MlflowStore
from metbench.harness.tracking.schema import LOG_FILE, FitResult, Settings, write_fit
from metbench.methods import Prediction
from metbench.reports.renderers.filenames import to_safe_filename
from metbench.reports.renderers.spreadsheet import write_csv
from metbench.reports.renderers.terminal import print_lines

type StoredFits = dict[tuple[str, str], FitResult]
"""By `FitSpec.key`."""
_SPLIT_FIELDS = (
    *("study", "study_settings", "data_hash", "splitter", "splitter_settings"),
    *("target", "seed", "repeat", "split_hash"),
)


def find_cached_fits(specs: Sequence[FitSpec], store: MlflowStore, parent: ActiveRun) -> StoredFits:
    """Find the stored fits whose fingerprints and inputs are unchanged.

    A fit of another experiment is copied under `parent`, so that each experiment is complete.
    """
    fits: StoredFits = {}
    for spec in specs:
        if spec.record.fingerprint is None:
            continue
        for fit in store.find_fits(spec.record):
            if all(hash_input(key) == value for key, value in fit.inputs.items()):
                fits[spec.key] = fit if store.has_fit(fit.run_id) else store.copy_fit(fit, parent)
                break
    return fits


def complete_record(spec: FitSpec, stored: FitResult) -> FitResult:
    """Return the result of `spec`, given the stored fit that has its key."""
    return replace(stored, **{name: getattr(spec.record, name) for name in _SPLIT_FIELDS})


class FitRunner:
    """Runs fits concurrently under one MLflow run. It is a context manager.

    Parameters
    ----------
    parent
        The run of the command.
    config
        The limits `workers`, `threads` and `timeout`.
    debug
        Whether to fit sequentially in this process, and let an exception propagate.
    """

    def __init__(self, parent: ActiveRun, config: FitConfig, debug: bool = False) -> None:
        self._parent, self._config, self._debug = parent, config, debug
        self._worker_count = config.workers or max(1, cpu_count() // config.threads)
        self._slots = threading.Semaphore(self._worker_count)
        self._printed: set[object] = set()

    def __enter__(self) -> FitRunner:
        self._pool = DebugPool() if self._debug else WorkerPool(self._config.threads)
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.__exit__(*exception)

    def run_fits(self, specs: Sequence[FitSpec]) -> StoredFits:
        """Run and store each fit. An interrupted run keeps those that have ended."""
        return {spec.key: fit for spec, fit in self.map(self._run_fit, specs, "Fitting")}

    def map[T, R](
        self, function: Callable[[T], R], items: Sequence[T], description: str
    ) -> Iterator[tuple[T, R]]:
        """Call `function` on the `items` concurrently, and yield each with its result."""
        if self._debug:
            yield from ((item, function(item)) for item in items)
            return
        # One thread more than there are slots stores a result while the next fit runs.
        with ThreadPoolExecutor(self._worker_count + 1) as executor:
            futures = {executor.submit(function, item): item for item in items}
            try:
                for future in track_progress(as_completed(futures), description, len(items)):
                    yield futures[future], future.result()
            except BaseException:
                self._pool.cancel()
                executor.shutdown(cancel_futures=True)
                raise

    def execute(
        self,
        method: MethodSpec,
        start_run: Callable[[], ActiveRun],
        predict: Callable[[FitExecution], Prediction],
    ) -> tuple[FitExecution, Prediction | None, str]:
        """Wait for a free worker, then start a run and call `predict`.

        Returns
        -------
        The execution, whose run the caller must finish; the prediction; and the error, if any.
        """
        with self._slots:
            self._pool.raise_if_cancelled()
            execution = FitExecution(method, self._pool, start_run(), self._config.timeout)
            try:
                with execution:
                    prediction = predict(execution)
                execution.run.end_time = time.time()
            except FitError as error:
                self._report_failure(execution, error)
                return execution, None, str(error)
            except BaseException as error:
                execution.run.__exit__(type(error), error, None)
                raise
        return execution, prediction, ""

    def print_tuning_time(
        self, method: MethodSpec, inner_splits: Sequence[Sequence[Split]]
    ) -> None:
        """Time one trial, and print an estimate for fits with these `inner_splits`."""
        assert method.tuner
        examples, candidate_count = method.tuner.build_examples(), method.tuner.candidate_count
        trial_count = candidate_count * sum(map(len, inner_splits))
        execution, _, error = self.execute(
            method,
            lambda: self._parent.start_child("trial", "timing trial", {}),
            lambda e: e.run_trial(examples[len(examples) // 2], inner_splits[0][0], e.run),
        )
        execution.run.finish(error=error)
        seconds = execution.seconds * (trial_count + len(inner_splits))
        duration = timedelta(
            seconds=max(1, round(seconds / min(self._worker_count, len(inner_splits))))
        )
        trials = f"{trial_count:,} trials of {candidate_count} settings"
        estimate = "time unknown, as a first trial failed" if error else f"about {duration}"
        print_lines([f"Tuning {method.name}: {trials}, {estimate}."])

    def print_tuning_times(self, specs: Sequence[FitSpec]) -> None:
        """Print an estimate for each tuned method. Raises if one of its fits cannot be tuned."""
        for method, group in groupby(specs, key=lambda spec: spec.method):
            if tuner := method.tuner:
                inner_splits = [
                    tuner.make_inner_splits(fold.view, s.splitter, fold.method_seed, s.by_subject)
                    for s in group
                    for fold in s.split.folds
                ]
                self.print_tuning_time(method, inner_splits)

    def _run_fit(self, spec: FitSpec) -> FitResult:
        execution, prediction, error = self.execute(
            spec.method,
            lambda: self._parent.start_fit(spec.record),
            lambda execution: execution.predict_split(spec.split, spec.splitter, spec.by_subject),
        )
        with execution.run as run:
            fit = replace(
                spec.record,
                run_id=run.id,
                error=error,
                seconds=execution.seconds,
                peak_mb=execution.peak_mb,
                inputs=execution.hash_inputs(),
            )
            if not error and (obstacle := execution.find_reuse_obstacle()):
                self._print_once(obstacle, f"Fits of {fit.method} will not be reused: {obstacle}.")
                fit = replace(fit, fingerprint=None, method_hash=None)
            if spec.method.code and not spec.method.code.is_current():
                # It is not known which version was fitted.
                fit = replace(fit, method_hash=f"edited during {self._parent.id}")
            metrics: dict[str, float | list[float]] = {}
            if prediction is not None:
                truth, samples = spec.split.truth, spec.split.samples
                write_fit(run.directory, prediction, truth, samples)
                for name, table in prediction.extras.items():
                    file = run.directory / "extras" / f"{to_safe_filename(name)}.csv"
                    write_csv(table, file, index=True)
                scores = write_scores(run.directory, prediction, truth, samples)
                metrics = {
                    "mean_rho": scores["rho"].mean(),
                    "median_rho": scores["rho"].median(),
                    "well_predicted": scores["well_predicted"].sum(),
                }
            curve = compute_tuning_curve(execution.trials)
            metrics["tuning_score"] = [point["score"] for point in curve]
            chosen: Settings = next(
                (trial["settings"] for trial in execution.trials if trial["chosen"]), {}
            )
            run.finish_fit(fit, metrics, {f"chosen.{key}": value for key, value in chosen.items()})
        return fit

    def _report_failure(self, execution: FitExecution, error: FitError) -> None:
        """Complete the log, and print the traceback unless an equal one was printed."""
        name, run = execution.method.name, execution.run
        with (run.directory / LOG_FILE).open("a", encoding="utf-8") as log:
            log.write(f"{error}\n")
        # Messages at one line of code often differ only in a shape or a label.
        key = name, error.frames, str(error).partition(":" if error.frames else "'")[0]
        heading = f"Fit of {name} failed:"
        self._print_once(
            key, heading, f"{error.frames}{error}", f"Full log: {run.locate(LOG_FILE)}"
        )

    def _print_once(self, key: object, *lines: str) -> None:
        if key not in self._printed:
            self._printed.add(key)
            print_lines(lines)
