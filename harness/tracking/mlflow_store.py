"""One MLflow experiment: a parent run for each command, and a child run for each new fit."""

import json
import os
import re
import shutil
import socket
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import mlflow
import psutil
from mlflow.entities import Experiment, Metric, RunData, RunInfo
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from metbench.datasets.schema.errors import InputError
from metbench.harness.seeds import derive_seed
from metbench.harness.tracking.location import Location, redact_password
from metbench.harness.tracking.run_writers import ClientRunWriter, RunEnd, SqliteRunWriter
from metbench.harness.tracking.schema import FORMAT, FitResult, Run, Settings, has_valid_files

_KIND = "metbench.kind"
_FINGERPRINT = "metbench.fingerprint"
"""Set last on a fit, and only if it succeeded and may be reused."""
_METHOD_HASH = "metbench.method_hash"
_VERSION = "metbench.version"
_LISTED = "metbench.listed"
"""The time at which a parent run stored its list of fits."""
_PROCESS = "metbench.process"
_SOURCE = "metbench.source"
"""The ID of the run that this one is a copy of."""
_INPUTS_FILE = "inputs.json"

type Metrics = Mapping[str, float | list[float]]


class StoreError(OSError):
    """MLflow could not be written to or read, for example because the disk is full."""


class MlflowStore:
    """An experiment of an MLflow store. It implements `FitArchive`.

    Parameters
    ----------
    tracking_uri
        The store. None is `$MLFLOW_TRACKING_URI`, else `sqlite:///mlflow.db`.
    name
        The experiment.
    create
        Whether to create the store and the experiment if they are absent.
    """

    def __init__(self, tracking_uri: str | None, name: str, create: bool = False) -> None:
        self.location, self.name = Location.from_uri(tracking_uri), name
        if not name.strip():
            raise InputError("name: the MLflow experiment needs a name, such as name=metbench.")
        with self.location.open(create) as client:
            self.client = client
            experiment = self._find_experiment(create)
        self.experiment_id = experiment.experiment_id
        self.writer = (
            SqliteRunWriter(database, experiment)
            if (database := self.location.database)
            else ClientRunWriter(client, self.experiment_id)
        )
        self._downloads = tempfile.TemporaryDirectory(prefix="metbench-")
        self._foreign_fits: dict[str, MlflowRun] = {}
        self._searched_methods: set[str | None] = set()

    def list_runs(self, run_id: str | None = None) -> list[Run]:
        """Return the undeleted runs that stored their list of fits, newest first."""
        listed = [run for run in self._search("run") if _LISTED in run.data.tags]
        listed.sort(key=lambda run: int(run.data.tags[_LISTED]), reverse=True)
        return [self._read_run(run.info) for run in listed if run_id in (None, run.info.run_id)]

    def has_fit(self, run_id: str) -> bool:
        """Return whether the fit is in this experiment, and not deleted."""
        return run_id in self._fits

    def get_fit_directory(self, run_id: str) -> Path:
        """Return a local directory with the files of the fit."""
        return self._download(self._fits[run_id].info)

    def save_fit_file(self, run_id: str, name: str, content: bytes) -> None:
        """Add a derived file to a fit, unless the store is read-only."""
        info, directory = self._fits[run_id].info, self.get_fit_directory(run_id)
        with suppress(OSError, MlflowException):
            temporary = directory / f".{name}.{os.getpid()}"
            temporary.write_bytes(content)
            temporary.replace(directory / name)
            if not is_local_uri(info.artifact_uri):
                self.client.log_artifact(run_id, str(directory / name))

    def find_fits(self, record: FitResult) -> Iterator[FitResult]:
        """Yield `record` completed by each stored fit of its fingerprint that has valid files.

        Fits of this experiment come first, newest first, and then those of the store's others.
        """
        yield from self._complete_records(record, self._fingerprints[record.fingerprint])
        if record.method_hash not in self._searched_methods:
            self._searched_methods.add(record.method_hash)
            condition = f" and tags.`{_METHOD_HASH}` = '{record.method_hash}'"
            runs = list(self._search("fit", condition, self._other_experiments))
            self._foreign_fits |= {run.info.run_id: run for run in runs}
            self._index_fingerprints(runs, self._foreign_fingerprints)
        yield from self._complete_records(record, self._foreign_fingerprints[record.fingerprint])

    def copy_fit(self, fit: FitResult, parent: ActiveRun) -> FitResult:
        """Copy a fit of another experiment under `parent`, with its files and curves."""
        source = self._foreign_fits[fit.run_id]
        with parent.start_fit(fit, source.info.start_time / 1000, fit.run_id) as run:
            shutil.copytree(self._download(source.info), run.directory, dirs_exist_ok=True)
            with self.translate_errors():
                names = source.data.metrics.keys() - {"seconds", "peak_mb"}
                history = [m for n in names for m in self.client.get_metric_history(fit.run_id, n)]
                self.client.log_batch(
                    run.id, [Metric(m.key, m.value, m.timestamp, m.step) for m in history]
                )
            run.end_time = source.info.end_time / 1000
            chosen = {k: v for k, v in source.data.params.items() if k.startswith("chosen.")}
            run.finish_fit(fit, {}, chosen)
        return replace(fit, run_id=run.id)

    def find_copies(self) -> dict[str, str]:
        """Return this experiment's complete runs, by their own ID and by that of their source."""
        parents = [run for run in self._search("run") if _LISTED in run.data.tags]
        fits = [run for run in self._fits.values() if run.info.status in ("FINISHED", "FAILED")]
        return {
            key: run.info.run_id
            for run in [*parents, *fits]
            for key in (run.info.run_id, run.data.tags.get(_SOURCE, run.info.run_id))
        }

    def start_run(
        self, name: str, parameters: Settings, versions: Mapping[str, str], source_id: str = ""
    ) -> ActiveRun:
        """Start the parent run of a command."""
        self._close_abandoned_runs()
        tags = dict(versions) | ({_SOURCE: source_id} if source_id else {})
        if "git_commit" in versions:
            tags["mlflow.source.git.commit"] = versions["git_commit"]
        return ActiveRun(self, "run", name, parameters, tags)

    def register_fit(self, info: RunInfo) -> None:
        """Make a fit that was just stored known to `has_fit`."""
        self._fits[info.run_id] = MlflowRun(info, RunData())

    def create_directory(self, info: RunInfo) -> Path:
        """Return the directory of a new run's files: a local copy, if the store is a server."""
        directory = self._get_local_directory(info)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise MLflow's errors as `StoreError`."""
        try:
            yield
        except (MlflowException, sqlite3.Error) as error:
            cause = redact_password(str(error).partition("\n")[0])
            raise StoreError(f"MLflow at {self.location} failed: {cause}") from error

    @cached_property
    def _fits(self) -> dict[str, MlflowRun]:
        return {run.info.run_id: run for run in self._search("fit")}

    @cached_property
    def _fingerprints(self) -> dict[str | None, list[MlflowRun]]:
        return self._index_fingerprints(list(self._fits.values()), defaultdict(list))

    @cached_property
    def _foreign_fingerprints(self) -> dict[str | None, list[MlflowRun]]:
        return defaultdict(list)

    @cached_property
    def _other_experiments(self) -> list[str]:
        with self.translate_errors():
            experiments = self.client.search_experiments(max_results=50_000)
        return [e.experiment_id for e in experiments if e.experiment_id != self.experiment_id]

    def _index_fingerprints[T: dict](self, runs: list[MlflowRun], index: T) -> T:
        for run in runs:
            if run.info.status == "FINISHED" and _FINGERPRINT in run.data.tags:
                index[run.data.tags[_FINGERPRINT]].append(run)
        return index

    def _complete_records(self, record: FitResult, runs: list[MlflowRun]) -> Iterator[FitResult]:
        for run in runs:
            try:
                directory = self._download(run.info)
                inputs = json.loads((directory / _INPUTS_FILE).read_bytes())
            except OSError, ValueError:
                continue
            if has_valid_files(directory):
                yield replace(
                    record,
                    run_id=run.info.run_id,
                    reused=True,
                    seconds=run.data.metrics["seconds"],
                    peak_mb=run.data.metrics["peak_mb"],
                    version=run.data.tags[_VERSION],
                    inputs=inputs,
                )

    def _close_abandoned_runs(self) -> None:
        """Mark as killed the runs whose process on this machine no longer exists."""
        for run in list(self._search(None, "attributes.status = 'RUNNING'")):
            host, _, pid = run.data.tags.get(_PROCESS, "").rpartition(":")
            if host == socket.gethostname() and not psutil.pid_exists(int(pid)):
                with suppress(MlflowException):
                    self.client.set_terminated(run.info.run_id, "KILLED")

    def _find_experiment(self, create: bool) -> Experiment:
        experiment = self.client.get_experiment_by_name(self.name)
        if experiment is None and create:
            try:
                # With this tag, MLflow's interface opens on the runs and not on traces.
                tags = {"mlflow.experimentKind": "custom_model_development"}
                self.client.create_experiment(
                    self.name, self.location.create_artifact_location(), tags
                )
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another job created it.
                    raise
            experiment = self.client.get_experiment_by_name(self.name)
        if experiment is None:
            names = [e.name for e in self.client.search_experiments() if e.name != "Default"]
            raise InputError(
                f"name: {self.location} has no experiment {self.name!r}. "
                + (f"Choose from: {', '.join(names)}." if names else "Run `metbench run` first.")
            )
        if experiment.lifecycle_stage == "deleted":
            restore = ("experiments", "restore", "--experiment-id", experiment.experiment_id)
            raise InputError(
                f"name: the experiment {self.name!r} was deleted, which blocks its name. Choose "
                f"another name=, or restore it: {self.location.format_command(*restore)}"
            )
        return experiment

    def _search(
        self, kind: str | None, condition: str = "", experiments: list[str] | None = None
    ) -> Iterator[MlflowRun]:
        """Yield the matching runs of every page, newest first."""
        condition = f"tags.`{_KIND}` = '{kind}'{condition}" if kind else condition
        experiments, token = [self.experiment_id] if experiments is None else experiments, None
        while experiments:
            with self.translate_errors():
                page = self.client.search_runs(experiments, condition, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _read_run(self, info: RunInfo) -> Run:
        directory = self._download(info, "run.json")
        try:
            return Run.read(directory)
        except (OSError, json.JSONDecodeError) as error:
            delete = self.location.format_command("runs", "delete", "--run-id", info.run_id)
            raise InputError(
                f"{directory}: this run's list of fits is missing or damaged. If the store was "
                f"moved, move its mlflow-artifacts directory with it. If it is lost, run: {delete}"
            ) from error

    def _get_local_directory(self, info: RunInfo) -> Path:
        if is_local_uri(info.artifact_uri):
            return Path(local_file_uri_to_path(info.artifact_uri))
        return Path(self._downloads.name, info.run_id)

    def _download(self, info: RunInfo, only: str = "") -> Path:
        directory = self._get_local_directory(info)
        if not is_local_uri(info.artifact_uri) and not directory.exists():
            directory.mkdir()
            with self.translate_errors():
                self.client.download_artifacts(info.run_id, only, str(directory))
        return directory


class ActiveRun:
    """An MLflow run in progress. As a context manager, it ends as failed or killed on an error.

    Attributes
    ----------
    id
        The run's ID.
    directory
        The files in here become its artifacts.
    end_time
        When its work ended, in seconds since the epoch. None is when it is finished.
    """

    def __init__(
        self,
        store: MlflowStore,
        kind: str,
        name: str,
        parameters: Settings,
        tags: Mapping[str, str],
        start_time: float | None = None,
    ) -> None:
        self._store, self._client, self._parameters = store, store.client, parameters
        process = f"{socket.gethostname()}:{os.getpid()}"
        tags = {**tags, _KIND: kind, "metbench.format": str(FORMAT), _PROCESS: process}
        with store.translate_errors():
            self._info = store.writer.create_run(name[:250], _to_milliseconds(start_time), tags)
        self.id: str = self._info.run_id
        self.directory = store.create_directory(self._info)
        self.end_time: float | None = None

    def __enter__(self) -> ActiveRun:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            is_killed = issubclass(error_type, KeyboardInterrupt | CancelledError)
            with suppress(MlflowException):
                self._client.set_terminated(self.id, "KILLED" if is_killed else "FAILED")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make MLflow's fluent API log to this run."""
        return {
            "MLFLOW_TRACKING_URI": self._store.location.uri,
            "MLFLOW_EXPERIMENT_ID": self._store.experiment_id,
            "MLFLOW_RUN_ID": self.id,
        }

    def locate(self, name: str) -> str:
        """Return the path of the artifact `name`, or on a server the address of the artifacts."""
        if is_local_uri(self._info.artifact_uri):
            return str(self.directory / name)
        experiment = f"{self._store.location}/#/experiments/{self._store.experiment_id}"
        return f"{name} at {experiment}/runs/{self.id}/artifacts"

    def start_child(
        self,
        kind: str,
        name: str,
        parameters: Settings,
        tags: Mapping[str, str] | None = None,
        start_time: float | None = None,
    ) -> ActiveRun:
        """Start a run that is nested in this one."""
        tags = {**(tags or {}), "mlflow.parentRunId": self.id}
        return ActiveRun(self._store, kind, name, parameters, tags, start_time)

    def start_fit(
        self, fit: FitResult, start_time: float | None = None, source_id: str = ""
    ) -> ActiveRun:
        """Start the child run of `fit`."""
        keys = (
            "study",
            "splitter",
            "target",
            "seed",
            "repeat",
            "method",
            "data_hash",
            "split_hash",
        )
        settings = {"splitter": fit.splitter_settings, "method": fit.method_settings}
        parameters = {key: getattr(fit, key) for key in keys} | flatten_settings(settings)
        tags = {_VERSION: fit.version} | ({_SOURCE: source_id} if source_id else {})
        name = f"{fit.method} · {fit.splitter} · {fit.target} · {fit.repeat}"
        return self.start_child("fit", name, parameters, tags, start_time)

    def finish_fit(self, fit: FitResult, metrics: Metrics, parameters: Settings) -> None:
        """Finish the run of `fit`. It can be reused only once all of it is stored."""
        (self.directory / _INPUTS_FILE).write_text(json.dumps(fit.inputs, indent=1))
        tags = {}
        if fit.fingerprint and fit.method_hash and not fit.error:
            tags = {_FINGERPRINT: fit.fingerprint, _METHOD_HASH: fit.method_hash}
        costs = {"seconds": fit.seconds or 0, "peak_mb": fit.peak_mb or 0}
        self.finish({**metrics, **costs}, fit.error, tags, parameters)
        self._store.register_fit(self._info)

    def save_list(self, run: Run, is_imported: bool = False) -> None:
        """Store the list of fits, from which reports are computed."""
        run.write(self.directory)
        with self._store.translate_errors():
            if not is_local_uri(self._info.artifact_uri):
                self._client.log_artifact(self.id, str(self.directory / "run.json"))
            # An import counts as older than every local run, so that it supersedes none.
            self._client.set_tag(self.id, _LISTED, time.time_ns() - is_imported * 2**62)

    def finish(
        self,
        metrics: Metrics | None = None,
        error: str = "",
        tags: Mapping[str, str] | None = None,
        parameters: Settings | None = None,
    ) -> None:
        """Store the files and `metrics`, then end the run: as failed if there is an `error`."""
        now = _to_milliseconds(None)
        points = [
            Metric(_to_key(name), float(value), now, step)
            for name, series in (metrics or {}).items()
            for step, value in enumerate(series if isinstance(series, list) else [series])
        ]
        tags = {**(tags or {}), **({"metbench.error": error[:4000]} if error else {})}
        status = "FAILED" if error else "FINISHED"
        logged = _to_parameters(self._parameters | (parameters or {}))
        end = RunEnd(status, _to_milliseconds(self.end_time), points, logged, tags)
        with self._store.translate_errors():
            if not is_local_uri(self._info.artifact_uri):
                self._client.log_artifacts(self.id, str(self.directory))
            self._store.writer.end_run(self.id, end)


@contextmanager
def resume_run_in_process(environment: Mapping[str, str]) -> Iterator[None]:
    """Point this process's fluent API at the run of an `ActiveRun.environment`."""
    previous_environment, previous_uri = dict(os.environ), mlflow.get_tracking_uri()
    was_set = mlflow.is_tracking_uri_set()
    mlflow.set_tracking_uri(environment["MLFLOW_TRACKING_URI"])
    try:
        with mlflow.start_run(environment["MLFLOW_RUN_ID"], nested=True):
            os.environ.update(environment)
            yield
    finally:
        mlflow.set_tracking_uri(previous_uri if was_set else None)  # type: ignore[arg-type]
        for name in environment:
            os.environ.pop(name, None)
        os.environ.update(previous_environment)


def flatten_settings(settings: Settings) -> Settings:
    """Join the keys of nested dictionaries by dots."""
    flat: Settings = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= {f"{key}.{name}": inner for name, inner in flatten_settings(value).items()}
        else:
            flat[key] = value
    return flat


def _to_milliseconds(seconds: float | None) -> int:
    return int((time.time() if seconds is None else seconds) * 1000)


def _to_parameters(parameters: Settings) -> dict[str, str]:
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
        for key, value in parameters.items()
    }
    return {_to_key(key): text[:6000] for key, text in texts.items()}


def _to_key(name: str) -> str:
    """Return a name that MLflow accepts. Distinct names stay distinct."""
    key = re.sub(r"[^\w\-./ ]|(?<![^/])\.+|/(?=/|$)|^/", "_", name)
    return key if key == name and len(key) <= 250 else f"{key[:240]} {derive_seed(name):x}"
