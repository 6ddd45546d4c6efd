"""Creating and ending MLflow runs: through its client, or in one transaction each on SQLite."""

import sqlite3
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException

BUSY_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class RunEnd:
    """What is stored when a run ends. `time` is in milliseconds since the epoch."""

    status: str
    time: int
    metrics: Sequence[Metric]
    parameters: Mapping[str, str]
    tags: Mapping[str, str]

    def list_parameters(self, logged: Mapping[str, str]) -> list[tuple[str, str]]:
        """Return those to add. A parameter is immutable, so another value gets a prefixed key."""
        return [
            (f"metbench.{key}" if key in logged else key, value)
            for key, value in self.parameters.items()
            if logged.get(key) != value
        ]


@dataclass(frozen=True)
class ClientRunWriter:
    """Writes the runs of one experiment through MLflow's client."""

    client: MlflowClient
    experiment_id: str

    def create_run(self, name: str, start_time: int, tags: Mapping[str, str]) -> RunInfo:
        """Create a run with the status RUNNING."""
        return self.client.create_run(self.experiment_id, start_time, dict(tags), name).info

    def end_run(self, run_id: str, end: RunEnd) -> None:
        """Log the values of `end`, and then its status."""

        def log_values(logged: Mapping[str, str]) -> None:
            parameters = [Param(*item) for item in end.list_parameters(logged)]
            tags = [RunTag(*item) for item in end.tags.items()]
            self.client.log_batch(run_id, end.metrics, parameters, tags)

        try:
            log_values({})
        except MlflowException:
            log_values(self.client.get_run(run_id).data.params)
        self.client.set_terminated(run_id, end.status, end.time)


class SqliteRunWriter:
    """Writes the same rows as `ClientRunWriter` does, to the tables of a SQLite store.

    The client needs five transactions and 35 ms for a run, which is longer than a small fit takes.
    """

    def __init__(self, database: Path, experiment: Experiment) -> None:
        self._experiment, self._lock = experiment, threading.Lock()
        self._connection = connect_database(database)
        weakref.finalize(self, self._connection.close)

    def create_run(self, name: str, start_time: int, tags: Mapping[str, str]) -> RunInfo:
        """Create a run with the status RUNNING."""
        run_id, experiment_id = uuid.uuid4().hex, self._experiment.experiment_id
        uri = f"{self._experiment.artifact_location.rstrip('/')}/{run_id}/artifacts"
        with self._begin_transaction() as connection:
            connection.execute(
                "INSERT INTO runs (run_uuid, experiment_id, name, start_time, artifact_uri, status,"
                " lifecycle_stage, user_id, source_type, source_name, source_version,"
                " entry_point_name)"
                " VALUES (?, ?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')",
                (run_id, experiment_id, name, start_time, uri),
            )
            _set_tags(connection, run_id, {**tags, "mlflow.runName": name})
        return RunInfo(
            run_id, experiment_id, "unknown", "RUNNING", start_time, None, "active", uri, name
        )

    def end_run(self, run_id: str, end: RunEnd) -> None:
        """Log the values of `end` and its status, atomically."""
        # MLflow stores NaN as a flagged 0, and an infinity as the largest float.
        values = np.array([metric.value for metric in end.metrics], float)
        columns = zip(end.metrics, np.nan_to_num(values), np.isnan(values).tolist(), strict=True)
        rows = [(run_id, m.key, m.step, m.timestamp, value, flag) for m, value, flag in columns]
        metric_row = "(run_uuid, key, step, timestamp, value, is_nan) VALUES (?, ?, ?, ?, ?, ?)"
        with self._begin_transaction() as connection:
            logged = connection.execute(
                "SELECT key, value FROM params WHERE run_uuid = ?", (run_id,)
            )
            connection.executemany(
                "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?)",
                [(run_id, *item) for item in end.list_parameters(dict(logged))],
            )
            connection.executemany(f"INSERT OR IGNORE INTO metrics {metric_row}", rows)
            connection.executemany(
                f"INSERT INTO latest_metrics {metric_row} ON CONFLICT (key, run_uuid) DO UPDATE SET"
                " step = excluded.step, timestamp = excluded.timestamp, value = excluded.value,"
                " is_nan = excluded.is_nan WHERE"
                " (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
                rows,
            )
            _set_tags(connection, run_id, end.tags)
            connection.execute(
                "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?",
                (end.status, end.time, run_id),
            )

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            query = (
                "SELECT 1 FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'active'"
            )
            if not self._connection.execute(query, (self._experiment.experiment_id,)).fetchall():
                raise MlflowException(f"The experiment {self._experiment.name!r} was deleted.")
            yield self._connection


def connect_database(database: Path) -> sqlite3.Connection:
    """Connect to `database`, which must exist."""
    uri = f"{database.as_uri()}?mode=rw"
    return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False, uri=True)


def _set_tags(connection: sqlite3.Connection, run_id: str, tags: Mapping[str, str]) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)",
        [(run_id, *item) for item in tags.items()],
    )
