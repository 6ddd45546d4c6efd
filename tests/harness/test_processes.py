"""What needs real processes: interruptions, launchers and servers."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

from metbench.harness.tracking.mlflow_store import MlflowStore

SMALL = ["study=tiny", "splitters=[held_out]", "workers=1", "repeats=1", "figures=false"]
STALLING = """
import os, pathlib, time
from metbench.methods.controls import Random

class Stalling(Random):
    def predict(self, problem):
        if problem.samples.loc[problem.target_samples[0], "cohort"] == "cohort_c":
            pathlib.Path("stalled").write_text(str(os.getpid()))
            while pathlib.Path("stall").exists():
                time.sleep(0.1)
        return super().predict(problem)
"""
RETURN_VALUE_RECORDER = """
import pathlib
from hydra.experimental.callback import Callback

class Recorder(Callback):
    def on_job_end(self, config, job_return, **_):
        pathlib.Path("returned").write_text(repr(job_return.return_value))
"""


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes_and_its_killed_fit_is_not_finished(
    metbench_cli, executable, search_runs, signal_number
):
    def list_statuses():
        return sorted(fit.info.status for fit in search_runs("fit"))

    Path("stalling.py").write_text(STALLING)
    Path("stall").touch()
    arguments = ["run", *SMALL, "methods=[]", "+methods.mine._target_=stalling.Stalling"]
    with subprocess.Popen(
        [executable, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        wait_until(lambda: Path("stalled").exists() and list_statuses().count("FINISHED") == 2)
        run.send_signal(signal_number)
        assert b"Traceback" not in run.communicate(timeout=60)[1]
    wait_until(lambda: not is_alive(int(Path("stalled").read_text())))
    Path("stall").unlink()
    assert "1 fits to run, 2 reused" in metbench_cli(*arguments).out
    assert list_statuses() == ["FINISHED"] * 3 + ["KILLED"]


def test_full_disk_leaves_no_partial_fit(metbench_cli, monkeypatch):
    paths, write_table = [], pq.write_table

    def write_until_full(table, path, **options):
        paths.append(Path(path))
        if paths[-1].name == "truth.parquet" and paths[-1].parent != paths[0].parent:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_table(table, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pq, "write_table", write_until_full)
        assert "No space left" in metbench_cli("run", *SMALL, "methods=[random]", status=1).err
    assert "2 fits to run, 1 reused" in metbench_cli("run", *SMALL, "methods=[random]").out


def test_launcher_of_a_swept_experiment_is_refused(metbench_cli):
    Path("mine/experiment").mkdir(parents=True)
    preset = "# @package _global_\ndefaults:\n  - override /hydra/launcher: joblib\nseed: "
    for seed in "12":
        Path(f"mine/experiment/seed_{seed}.yaml").write_text(preset + seed)
    sweep = "-m", "--config-dir", "mine", "experiment=seed_1,seed_2", "methods=[random]"
    assert "hydra/launcher=joblib" in metbench_cli("run", *sweep, *SMALL, status=2).err


def test_sweep_job_returns_its_mean_rho(metbench_cli, read_table):
    Path("recorder.py").write_text(RETURN_VALUE_RECORDER)
    sys.path.insert(0, str(Path.cwd()))
    callback = "+hydra.callbacks.recorder._target_=recorder.Recorder"
    metbench_cli("run", "-m", *SMALL, "methods=[ridge]", callback)
    expected = read_table("leaderboard", "outputs/metbench/0")["mean_rho"].item()
    assert float(Path("returned").read_text()) == pytest.approx(expected)


@pytest.mark.parametrize("launcher", ["joblib", "local"])
def test_launcher_runs_every_job_though_one_has_bad_input(metbench_cli, executable, launcher):
    Path("stalling.py").write_text(STALLING)
    sweep = [
        "-m",
        f"hydra/launcher={launcher}",
        "study=nowhere,tiny",
        "targets=[cohort_a]",
        "repeats=1",
    ]
    mine = [
        "methods=[]",
        "+methods.mine._target_=stalling.Stalling",
        "splitters=[held_out]",
        "figures=false",
    ]
    done = subprocess.run([executable, "run", *sweep, *mine], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    metbench_cli("report", "figures=false")
    assert pd.read_csv("outputs/metbench/summary.csv")["status"].tolist() == ["ok"]
    assert Path("outputs/metbench/1/report.html").exists()


def test_eight_jobs_that_start_at_once_on_a_new_store_are_all_logged(tmp_path):
    program = """
import multiprocessing, sys
from metbench.harness.tracking.mlflow_store import MlflowStore

def run_job(number):
    barrier.wait()
    with MlflowStore(sys.argv[1], "race", create=True).start_run("job", {}, {}) as parent:
        for _ in range(3):
            parent.start_child("fit", "fit", {"job": number}).finish({"rho": 0.5})
        parent.finish()

context = multiprocessing.get_context("fork")
barrier = context.Barrier(8)
with context.Pool(8) as pool:
    pool.map(run_job, range(8), 1)
"""
    uri = f"sqlite:///{tmp_path}/new/mlflow.db"
    subprocess.run([sys.executable, "-c", program, uri], check=True)
    store = MlflowStore(uri, "race")
    assert [run.info.status for run in store.client.search_runs([store.experiment_id])] == [
        "FINISHED"
    ] * 32


@contextmanager
def start_server(command):
    """Run a server on a free port of loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_healthy():
        assert server.poll() is None
        try:
            return opener.open(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = [argument.format(port=port) for argument in command]
    with subprocess.Popen(arguments, start_new_session=True, env=environment) as server:
        try:
            wait_until(is_healthy)
            yield f"http://127.0.0.1:{port}", psutil.Process(server.pid)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_server_works_as_the_store(metbench_cli):
    options = "--backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {port} --workers 1"
    with start_server([sys.executable, "-m", "mlflow", "server", *options.split()]) as (address, _):
        arguments = "run", *SMALL, "methods=[random]", f"tracking_uri={address}"
        metbench_cli(*arguments, "out=first")
        assert "0 fits to run" in metbench_cli(*arguments).out
        metbench_cli("report", f"tracking_uri={address}", "out=again", "figures=false")
    assert Path("again/summary.csv").read_bytes() == Path("first/summary.csv").read_bytes()
    assert list(Path("mlartifacts").rglob("truth.parquet"))


def test_ui_listens_on_loopback_only(workdir, executable):
    with start_server([executable, "ui", "port={port}"]) as (_, server):
        sockets = [c for p in [server, *server.children(True)] for c in p.net_connections()]
        assert {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
