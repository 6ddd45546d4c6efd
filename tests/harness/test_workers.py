"""Each fit runs in a clean process of its own, with its own log, files and MLflow run."""

import ctypes
import itertools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from threadpoolctl import threadpool_info

from metbench.harness import benchmark
from metbench.harness.splitters import HeldOut
from metbench.methods import Prediction


@dataclass
class Caller:
    """Calls a function, and stores what it returned."""

    action: object
    uses_gpu: bool = False

    def predict(self, problem):
        result = pd.DataFrame({"result": self.action()})
        block = pd.DataFrame(0.0, problem.target_samples, problem.target_metabolites)
        return Prediction(block, extras={"result": result})


@pytest.fixture
def run_methods(workdir):
    def run_each(methods, **options):
        options |= {"splitters": {"h": HeldOut()}, "targets": "cohort_a", "repeats": 1}
        named = {f"method_{index}": method for index, method in enumerate(methods)}
        return benchmark("tiny", named, figures=False, **options).runs[0].fits

    return run_each


def find_artifact(run_id, name):
    return next(Path("mlflow-artifacts").glob(f"*/{run_id}/artifacts")) / name


def read_result(fit):
    assert not fit.error
    return pd.read_csv(find_artifact(fit.run_id, "extras/result.csv"))["result"].tolist()


def test_fit_that_raises_crashes_or_hangs_fails_alone(run_methods):
    def hang():
        print(subprocess.Popen(["sleep", "60"]).pid, flush=True)
        time.sleep(60)

    actions = [
        lambda: 1 / 0,
        lambda: os.kill(os.getpid(), signal.SIGSEGV),
        hang,
        sys.exit,
        lambda: [1],
    ]
    raised, crashed, hung, exited, succeeded = run_methods(
        map(Caller, actions), workers=2, timeout=2
    )
    assert "ZeroDivisionError" in raised.error
    assert "Traceback" in find_artifact(raised.run_id, "output.txt").read_text()
    assert "crashed (SIGSEGV)" in crashed.error
    assert "exceeded timeout=2 s" in hung.error
    child = int(find_artifact(hung.run_id, "output.txt").read_text().split()[0])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    assert "SystemExit" in exited.error
    assert read_result(succeeded) == [1]


def test_peak_memory_is_measured_for_each_fit(run_methods):
    methods = Caller(lambda: [np.ones(40_000_000)[0]]), Caller(lambda: [0])
    large, small = run_methods(methods, workers=1)
    assert large.peak_mb - small.peak_mb == pytest.approx(320, abs=40)


def test_fit_gets_its_thread_limit_and_may_start_processes(run_methods, monkeypatch):
    def use_pools():
        sums = []
        for start_method in (None, "spawn"):
            with multiprocessing.get_context(start_method).Pool(1) as pool:
                sums += pool.map(sum, [[1, 2]])
        return sums

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    methods = Caller(lambda: [pool["num_threads"] for pool in threadpool_info()]), Caller(use_pools)
    threads, sums = run_methods(methods, workers=1)
    assert set(read_result(threads)) == {1}
    assert read_result(sums) == [3, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
def test_workers_leave_no_zombie_where_init_does_not_reap(run_methods):
    prctl, set_child_subreaper = ctypes.CDLL(None).prctl, 36
    prctl(set_child_subreaper, 1)
    try:
        fits = run_methods([Caller(lambda: [os.getpid(), os.getppid()])] * 3, workers=1)
    finally:
        prctl(set_child_subreaper, 0)
    assert not [pid for fit in fits for pid in read_result(fit) if psutil.pid_exists(pid)]


def test_gpu_fits_do_not_overlap(run_methods):
    def measure_span():
        start = time.time()
        time.sleep(0.7)
        return [start, time.time()]

    spans = sorted(map(read_result, run_methods([Caller(measure_span, True)] * 2, workers=2)))
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_long_output_is_stored_as_its_head_and_tail(run_methods):
    [fit] = run_methods([Caller(lambda: [print("head", "x" * 20_000_000, "tail")])])
    log = find_artifact(fit.run_id, "output.txt").read_text()
    assert re.fullmatch(r"head x+\n\[19,000,011 bytes omitted\]\nx+ tail\n", log)


@pytest.mark.parametrize(
    "header",
    [
        "",
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    ],
    ids=["forked", "imported_anew"],
)
def test_no_state_passes_between_fits_folds_or_trials(run_small, write_method, header):
    body = """
        assert not SEEN, "state survived"
        SEEN.append(problem)
        assert not THREADED or threading.active_count() == 2, "a fork lost the module's thread"
    """
    mine = write_method(body, f"{header}\nSEEN, THREADED = [], {bool(header)}")
    splitters = "splitters=[held_out,kfold]", "splitters.kfold.folds=2"
    run_small(*mine, *splitters, "repeats=2")
    run_small(*mine, "+tune.mine.shift=[0,1]")


def test_global_generators_differ_between_repeats_and_follow_the_seed(
    run_small, write_method, read_table
):
    mine = write_method("gene = np.random.randint(20)", header="import numpy as np")
    run_small(*mine, "repeats=4")
    first = read_table("scores")
    assert first.groupby("repeat")["rho"].mean().nunique() > 1
    run_small(*mine, "repeats=4", "refit=true")
    assert read_table("scores").equals(first)


def test_failure_prints_the_users_frames_once_and_the_path_of_the_log(run_small, write_method):
    printed = run_small(*write_method("problem.rna @ problem.rna"), "targets=null", status=1).out
    assert (
        len(re.findall(r'mine\.py", line 12, in predict\n +problem.rna @ problem.rna', printed))
        == 1
    )
    assert "site-packages" not in printed
    assert "pandas" in Path(re.search(r"Full log: (.*)", printed)[1]).read_text()


def test_breakpoint_without_debug_names_the_option(run_small, write_method):
    assert "debug=true" in run_small(*write_method("breakpoint()"), status=1).out


def test_debug_enters_pdb_shows_the_traceback_and_stores_nothing(write_method, executable):
    body = """
        mlflow.log_metric("loss", 1)
        breakpoint()
        assert problem.samples.loc[problem.target_samples[0], "cohort"] == "cohort_a"
    """
    mine = write_method(body, header="import mlflow")
    Path("mlflow.db").unlink()
    command = [
        executable,
        "run",
        "study=tiny",
        "splitters=[held_out]",
        "repeats=1",
        "debug=true",
        *mine,
    ]
    commands = "p ('genes', problem.rna.shape[1])\nc\nc\n"
    done = subprocess.run(command, input=commands, capture_output=True, text=True)
    assert "('genes', " in done.stdout
    assert done.returncode == 1
    assert re.search(r'mine\.py", line \d+, in predict\n.*\n.*\nAssertionError\n$', done.stderr)
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {"mine.py", "tiny"}


def test_metrics_and_files_land_on_the_run_of_the_fit(run_small, write_method, client, search_runs):
    body = """
        for step in range(3):
            mlflow.log_metric("loss", 1 / (step + 1), step=step)
        assert mlflow.get_run(mlflow.active_run().info.run_id).info.status == "RUNNING"
        assert not list(problem.output_directory.iterdir())
        (problem.output_directory / "checkpoint.txt").write_text(str(problem.seed))
        (problem.output_directory / "truth.parquet").write_text("mine")
        (problem.output_directory / "checkpoint.txt").read_text()
        best = problem.output_directory / "best.txt"
        best.symlink_to(best.with_name("checkpoint.txt"))
        mlflow.log_param("seed", problem.seed)
        time.sleep(0.5)
    """
    mine = write_method(body, header="import mlflow, time")
    run_small(*mine, "repeats=2")
    assert "0 fits to run" in run_small(*mine, "repeats=2", "name=copy").out
    assert client.search_runs([client.get_experiment_by_name("Default").experiment_id]) == []
    for name in ("metbench", "copy"):
        fits = search_runs("fit", name)
        seeds = {find_artifact(fit.info.run_id, "best.txt").read_text() for fit in fits}
        assert len(seeds) == 2
        for fit in fits:
            assert [m.step for m in client.get_metric_history(fit.info.run_id, "loss")] == [0, 1, 2]
            assert fit.info.status == "FINISHED"
            assert (
                fit.info.end_time - fit.info.start_time >= 1000 * fit.data.metrics["seconds"] > 500
            )
            assert find_artifact(fit.info.run_id, "files/truth.parquet").read_text() == "mine"


def test_each_fold_logs_to_a_run_of_its_own(run_small, write_method, search_runs):
    mine = write_method("mlflow.log_param('first', problem.target_samples[0])", "import mlflow")
    run_small(*mine, "splitters=[kfold]", "splitters.kfold.folds=2")
    assert len({run.data.params["first"] for run in search_runs("call")}) == 2
