"""Finding and opening a store: a SQLite file with its artifacts beside it, or a server."""

import os
import re
import shlex
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from metbench.datasets.schema.errors import InputError
from metbench.harness.tracking.run_writers import connect_database

SQLITE = "sqlite:///"
ARTIFACTS = "mlflow-artifacts"


@dataclass(frozen=True)
class Location:
    """The URI of a store, and its database file if it is SQLite."""

    uri: str
    database: Path | None

    @classmethod
    def from_uri(cls, tracking_uri: str | None) -> Location:
        """Resolve the `tracking_uri` setting, and refuse a store that metbench cannot use."""
        uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        if uri.startswith(SQLITE):
            database = Path(uri.removeprefix(SQLITE)).expanduser().resolve()
            if make_url(_to_sqlite_uri(database)).database != str(database):
                raise InputError(
                    f"tracking_uri: MLflow would misread the ? or % in {database}. "
                    "Name a store whose path has neither."
                )
            return cls(_to_sqlite_uri(database), database)
        if urlsplit(uri).scheme not in ("http", "https", "databricks") and uri != "databricks":
            raise InputError(
                f"tracking_uri: {redact_password(uri)!r} is not a store that metbench can use. "
                "Give sqlite:///path/to/mlflow.db, or the http:// address of an MLflow server."
            )
        return cls(uri, None)

    def __str__(self) -> str:
        return redact_password(self.uri)

    @contextmanager
    def open(self, create: bool) -> Iterator[MlflowClient]:
        """Yield a client. On SQLite the block holds a lock, since concurrent creation fails."""
        if self.database is None:
            with self._translate_errors():
                yield MlflowClient(self.uri)
            return
        if not create and not self.database.is_file():
            raise InputError(
                f"There is no store at {self.database}. Go to the directory where you ran "
                "`metbench run`, or name its store with tracking_uri=sqlite:///path/to/mlflow.db."
            )
        with self._translate_errors():
            self.database.parent.mkdir(parents=True, exist_ok=True)
            writable = create or os.access(self.database.parent, os.W_OK)
            with FileLock(f"{self.database}.lock") if writable else nullcontext():
                if not self.database.exists():
                    _create_database(self.database)
                client = _connect(self.database)
                _update_artifact_paths(self.database)
                yield client

    def create_artifact_location(self) -> str | None:
        """Return the URI for a new experiment's files; None lets a server choose."""
        if self.database is None:
            return None
        return (self.database.parent / ARTIFACTS / uuid.uuid4().hex[:12]).as_uri()

    def format_command(self, *arguments: str) -> str:
        """Return a shell command line that runs `mlflow` on this store."""
        return f"MLFLOW_TRACKING_URI={shlex.quote(str(self))} mlflow {shlex.join(arguments)}"

    def serve_ui(self, port: int) -> NoReturn:
        """Replace this process by MLflow's server on this store, which listens on loopback only."""
        if self.database is None:
            raise InputError(f"This store is a server, with its own interface: open {self}.")
        with self.open(create=False):
            print(f"Open http://127.0.0.1:{port} (Ctrl-C stops the server)", flush=True)
        command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", self.uri]
        command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        # Its job runner starts several more processes, for features that metbench does not use.
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        os.execve(sys.executable, [*command, "--no-serve-artifacts"], environment)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, OSError, sqlite3.Error, SQLAlchemyError) as error:
            if "out-of-date database schema" in str(error):
                raise InputError(
                    f"{self.database} was written by another version of MLflow. Keep a copy of "
                    f"it, then run: mlflow db upgrade {shlex.quote(self.uri)}"
                ) from error
            cause = redact_password(str(error).partition("\n")[0])
            raise InputError(
                f"tracking_uri: cannot open {self} ({cause}). Check the address, and that the "
                "server is running or the file is an MLflow database that you can write to."
            ) from error


def redact_password(text: str) -> str:
    """Replace the password of each URL in `text`."""
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:***@", text)


def _to_sqlite_uri(database: Path) -> str:
    return SQLITE + str(database)


def _connect(database: Path) -> MlflowClient:
    client = MlflowClient(_to_sqlite_uri(database))
    client.search_experiments(max_results=1)
    return client


def _create_database(database: Path) -> None:
    """Build it in a temporary directory, so that a killed job leaves no partial schema.

    MLflow builds a schema by running all its migrations, so the empty database is cached.
    """
    from metbench.datasets.builtin.download import get_cache_directory

    cached_database = get_cache_directory() / f"empty-store-mlflow-{mlflow.__version__}.db"
    with tempfile.TemporaryDirectory(dir=database.parent, prefix=".mlflow-") as directory:
        new_database = Path(directory, database.name)
        if not _copy_database(cached_database, new_database):
            _connect(new_database)
            _set_default_location(new_database, "")
            _copy_database(new_database, cached_database)
        _set_default_location(new_database, str(Path("mlruns", "0").absolute()))
        new_database.replace(database)


def _copy_database(source: Path, destination: Path) -> bool:
    """Return False if `source` is absent or damaged, or `destination` is not writable."""
    with suppress(OSError, sqlite3.Error), closing(connect_database(source)) as connection:
        if connection.execute("PRAGMA quick_check").fetchone() != ("ok",):
            return False
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent) as directory:
            with closing(sqlite3.connect(copy := Path(directory, "copy.db"))) as target:
                connection.backup(target)
            copy.replace(destination)
        return True
    return False


def _set_default_location(database: Path, location: str) -> None:
    """MLflow points the experiment `Default` at `mlruns` in its creator's working directory."""
    with closing(connect_database(database)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = ?", (location,))


def _update_artifact_paths(database: Path) -> None:
    """MLflow records absolute artifact paths. Point them at the files now beside the database."""
    with closing(connect_database(database)) as connection, connection:
        rows = connection.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, old in rows.fetchall():
            recorded = Path(local_file_uri_to_path(old or ""))
            current = database.parent / ARTIFACTS / recorded.name
            if recorded.parent.name != ARTIFACTS or current == recorded or not current.is_dir():
                continue
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                (current.as_uri(), experiment),
            )
            connection.execute(
                "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = ?",
                (current.as_uri(), experiment),
            )
