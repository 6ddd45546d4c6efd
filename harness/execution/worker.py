"""The code that runs in worker processes.

    root ──fork──▶ template ──fork──▶ fit

The root has imported pandas, and a template has also imported one method. Neither ever receives
data. Each fit is a new fork that ends with its prediction, so no state passes between fits.
"""

import bdb
import faulthandler
import gc
import importlib
import os
import pickle
import random
import resource
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import psutil
from filelock import FileLock

from metbench.harness.execution.inputs import InputRecorder, RecordedInputs, is_library_file
from metbench.harness.seeds import derive_seed
from metbench.methods import Method, Prediction, Problem
from metbench.methods.validation import BadPredictionError, run_method


@dataclass
class WorkerResult:
    """What one call of a method's `predict` gave."""

    prediction: Prediction | None = None
    error: str = ""
    frames: str = ""
    """The lines of the traceback that are in the user's code."""
    seconds: float = 0.0
    peak_mb: float = 0.0
    inputs: RecordedInputs = field(default_factory=RecordedInputs)


class Channel:
    """Pickled messages over a socket. Arrays are streamed, without a copy in memory."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._file = connection, connection.makefile("rwb")

    def send(self, message: object) -> None:
        """Send one message."""
        pickle.dump(message, self._file, protocol=5)
        self._file.flush()

    def receive(self) -> Any:
        """Wait for one message."""
        return pickle.load(self._file)

    def close(self) -> None:
        """Close this end."""
        with suppress(OSError):
            self._file.close()
        self.socket.close()


class Worker:
    """Executes the main process's requests: the name of a method here, and its arguments."""

    def __init__(self, descriptor: int) -> None:
        self._channel = Channel(socket.socket(fileno=descriptor))
        self._fit_processes: set[int] = set()
        self._killed_pids: set[int] = set()
        self._recorder: InputRecorder | None = None

    def serve(self) -> NoReturn:
        """Answer requests until the main process closes the channel or dies."""
        try:
            with suppress(EOFError, ConnectionError):
                while True:
                    name, arguments = self._channel.receive()
                    self._channel.send(getattr(self, name)(*arguments))
        except BaseException:
            traceback.print_exc()
        finally:
            for pid in self._fit_processes:
                kill_process_group(pid)
            os._exit(1)

    def fork(self, is_fit: bool, killed_pids: Iterable[int]) -> int:
        """Fork a worker that serves the socket that is sent next, and return its process ID."""
        self.reap(killed_pids, os.WNOHANG)
        self._channel.send(None)
        _, [descriptor], _, _ = socket.recv_fds(self._channel.socket, 1, 1)
        if (pid := os.fork()) == 0:
            os.setsid()  # The method's own processes join this group, and are killed with it.
            os.set_inheritable(descriptor, False)
            self._channel.close()
            self._channel = Channel(socket.socket(fileno=descriptor))
            self._fit_processes, self._killed_pids = set(), set()
            self.serve()
        os.close(descriptor)
        if is_fit:
            self._fit_processes.add(pid)
        return pid

    def reap(self, killed_pids: Iterable[int], options: int = 0) -> None:
        """Reap the forks that were killed; with `os.WNOHANG`, only those that have ended."""
        pids = self._killed_pids.union(killed_pids)
        self._fit_processes -= pids
        self._killed_pids = {pid for pid in pids if not os.waitpid(pid, options)[0]}

    def wait(self, pid: int) -> int:
        """Wait for a forked worker to end, and return its exit code."""
        self._fit_processes.discard(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def preload(self, pickled_method: bytes, method_packages: set[str] | None) -> bool:
        """Import a method, and return whether this process is still safe to fork."""
        _redirect_output(os.devnull)
        try:
            method = self._unpickle(pickled_method, method_packages)
            with self._record_inputs():
                for module in getattr(method, "preload", ()):
                    importlib.import_module(module)
            if "mlflow" in sys.modules:
                importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
        except BaseException:  # The fit reports the error, when it repeats the import.
            return False
        gc.freeze()  # A collection in a fork would copy every page that it visits.
        # OpenBLAS stops its threads at a fork. Any thread that remains, such as CUDA's, is lost.
        if (pid := os.fork()) == 0:
            os._exit(0)
        self.wait(pid)
        return psutil.Process().num_threads() == 1

    def load(
        self,
        pickled_method: bytes,
        method_packages: set[str] | None,
        log: Path,
        environment: Mapping[str, str],
    ) -> WorkerResult | None:
        """Prepare this process for one fit, and return the failure if that is impossible."""
        _redirect_output(log)
        faulthandler.enable()
        sys.breakpointhook = _refuse_breakpoint
        os.environ.update(environment)
        try:
            self._method = self._unpickle(pickled_method, method_packages)
            self._uses_gpu = bool(getattr(self._method, "uses_gpu", False))
        except BaseException as error:
            return _describe_failure(error)
        return None

    def acquire_gpu_lock(self) -> None:
        """Wait until no other fit of this user runs on the visible GPUs, if this one uses them."""
        if self._uses_gpu:
            devices = derive_seed(os.environ.get("CUDA_VISIBLE_DEVICES"))
            name = f"metbench-{os.getuid()}-gpu-{devices}.lock"
            self._gpu_lock = FileLock(Path(tempfile.gettempdir(), name))
            self._gpu_lock.acquire()  # It is released when this process ends.

    def predict(self, problem: Problem) -> WorkerResult:
        """Run the loaded method."""
        start = time.perf_counter()
        try:
            with self._record_inputs():
                result = WorkerResult(run_seeded_method(self._method, problem))
        except BaseException as error:  # A method may even call sys.exit.
            result = _describe_failure(error)
        result.seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result.peak_mb = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
        if self._recorder:
            result.inputs = self._recorder.collect(problem.output_directory)
        if flush_logging := getattr(sys.modules.get("mlflow"), "flush_async_logging", None):
            with suppress(Exception):
                flush_logging()
        sys.stdout.flush()
        sys.stderr.flush()
        return result

    def _unpickle(self, pickled_method: bytes, method_packages: set[str] | None) -> Method:
        if method_packages is not None and self._recorder is None:
            self._recorder = InputRecorder(method_packages)
        with self._record_inputs():
            return pickle.loads(pickled_method)

    def _record_inputs(self) -> AbstractContextManager[None]:
        return self._recorder.activate() if self._recorder else nullcontext()


def trigger_lazy_imports() -> None:
    """Trigger the lazy imports of pandas and Arrow, which each fit would otherwise repeat."""
    table = pd.DataFrame({"group": ["a", "b"], "value": [0.0, 1.0]}, ["x", "y"])
    table = pickle.loads(pickle.dumps(table, protocol=5))
    table.loc[table.index[table.index.isin(table.index)], ["value"]].groupby(table["group"]).mean()
    np.random.default_rng(0)


def run_seeded_method(method: Method, problem: Problem) -> Prediction:
    """Run `method` with the global generators seeded: forks would otherwise share their state."""
    random.seed(problem.seed)
    np.random.seed(problem.seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(problem.seed)
    return run_method(method, problem)


def kill_process_group(pid: int) -> None:
    """Kill a worker and the processes that it started."""
    for kill in (os.killpg, os.kill):  # It may not lead its group yet.
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _redirect_output(file: str | Path) -> None:
    with Path(file).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _refuse_breakpoint(*_: object, **__: object) -> NoReturn:
    raise bdb.BdbQuit


def _describe_failure(error: BaseException) -> WorkerResult:
    traceback.print_exception(error)
    if isinstance(error, bdb.BdbQuit):
        message = "It reached a breakpoint. Run with debug=true to enter the debugger."
    elif isinstance(error, BadPredictionError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    frames = _select_user_frames(traceback.extract_tb(error.__traceback__))
    return WorkerResult(error=message[:4000], frames="".join(traceback.format_list(frames)))


def _select_user_frames(frames: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Drop the frames of the harness, and those of libraries unless nothing else remains."""
    harness_files = {__file__, run_method.__code__.co_filename}
    frames = [frame for frame in frames if frame.filename not in harness_files]
    user_frames = [
        f for f in frames if not (is_library_file(f.filename) or f.filename.startswith("<frozen"))
    ]
    return user_frames or frames
