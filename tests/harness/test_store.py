"""The direct writes to a SQLite store, against those of the installed MLflow."""

import math
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric

from metbench.harness.tracking.mlflow_store import MlflowStore, StoreError
from metbench.harness.tracking.run_writers import ClientRunWriter, RunEnd, SqliteRunWriter

END = RunEnd(
    "FINISHED",
    2000,
    [
        *(Metric("curve", value, 1500, step) for step, value in [(0, 3), (2, 1), (1, 2), (1, 2)]),
        *(Metric(str(value), value, 1500, 0) for value in (math.nan, math.inf, -math.inf)),
        *(Metric(name, 0.5, 1500, 1) for name in ("earlier", "later")),
    ],
    {"seed": "0", "repeat": "1", "method": 'it\'s "ρ"; --'},
    {"metbench.kind": "replaced", "metbench.error": "a\nb"},
)


def dump_tables(database, run_id=None):
    """Return the rows of every table, or only the rows that mention a run, without its ID."""
    with closing(sqlite3.connect(database)) as connection:
        lines = list(connection.iterdump())
    if run_id is None:  # MLflow creates indexes and constraints in no fixed order.
        statements = (line for line in lines if not line.startswith('INSERT INTO "experiments"'))
        return sorted(part.strip(", ") for line in statements for part in line.splitlines())
    return sorted(line.replace(run_id, "ID") for line in lines if run_id in line)


def test_sqlite_writer_writes_the_rows_of_mlflows_client(workdir):
    store, dumps = MlflowStore(None, "metbench", create=True), []
    assert isinstance(store.writer, SqliteRunWriter)
    for writer in (ClientRunWriter(store.client, store.experiment_id), store.writer):
        info = writer.create_run("ridge · a", 1000, {"metbench.kind": "fit"})
        assert info == store.client.get_run(info.run_id).info
        started = dump_tables("mlflow.db", info.run_id)
        store.client.log_param(info.run_id, "seed", "logged by the method")
        store.client.log_param(info.run_id, "repeat", "1")
        for name, step in (("earlier", 0), ("later", 2)):
            store.client.log_metric(info.run_id, name, 0.25, 1200, step)
        writer.end_run(info.run_id, END)
        dumps.append((started, dump_tables("mlflow.db", info.run_id)))
        parameters = store.client.get_run(info.run_id).data.params
        assert parameters.keys() == {"seed", "metbench.seed", "repeat", "method"}
    assert dumps[0] == dumps[1]


def test_sqlite_writer_stores_nothing_of_a_failed_transaction(workdir):
    store = MlflowStore(None, "metbench", create=True)
    info = store.writer.create_run("a", 1000, {})
    before = dump_tables("mlflow.db", info.run_id)
    with pytest.raises(sqlite3.IntegrityError):
        store.writer.end_run(info.run_id, replace(END, status="INVALID"))
    assert dump_tables("mlflow.db", info.run_id) == before


def test_run_is_not_added_to_a_deleted_experiment(workdir):
    store = MlflowStore(None, "metbench", create=True)
    store.client.delete_experiment(store.experiment_id)
    with pytest.raises(StoreError, match="'metbench' was deleted"):
        store.start_run("a", {}, {})


@pytest.mark.parametrize("cache", ["valid", "damaged", "unwritable"])
def test_new_store_equals_one_that_mlflow_creates(cache, tmp_path, monkeypatch, empty_store):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METBENCH_CACHE", str(tmp_path / "cache"))
    if cache == "unwritable":
        Path("cache").touch()
    else:
        MlflowStore("sqlite:///first/mlflow.db", "metbench", create=True)
        [cached] = Path("cache").iterdir()
        assert str(tmp_path).encode() not in cached.read_bytes()
        if cache == "damaged":
            with closing(sqlite3.connect(cached)) as connection:
                query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size"
                page, size = connection.execute(f"{query} WHERE name = 'tags'").fetchone()
            content = bytearray(cached.read_bytes())
            content[(page - 1) * size : page * size] = bytes(size)
            cached.write_bytes(content)
    MlflowStore("sqlite:///second/mlflow.db", "Default", create=True)
    assert dump_tables("second/mlflow.db") == dump_tables(empty_store)
    [experiment] = MlflowClient(f"sqlite:///{tmp_path}/second/mlflow.db").search_experiments()
    assert experiment.artifact_location == str(tmp_path / "mlruns" / "0")
