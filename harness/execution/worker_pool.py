"""Runs each call of a method in a new process, which may crash, hang or fill memory on its own."""

import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from metbench.harness.execution.fingerprint import find_modules
from metbench.harness.execution.sources import find_module
from metbench.harness.execution.worker import (
    Channel,
    WorkerResult,
    kill_process_group,
    run_seeded_method,
)
from metbench.harness.tracking.mlflow_store import resume_run_in_process
from metbench.methods import Method, Problem

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_ROOT_PROGRAM = (
    "import json, sys; sys.path[:], descriptor = json.loads(sys.argv.pop()); "
    "from metbench.harness.execution.worker import Worker, trigger_lazy_imports; "
    "trigger_lazy_imports(); Worker(descriptor).serve()"
)
_POLL_SECONDS = 0.2
_IMPORT_SECONDS = 120
"""The time that importing a method may take, in addition to `timeout`."""
_CHANNEL_ERRORS = (EOFError, ConnectionError, pickle.UnpicklingError)
_pickling_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class WorkerRequest:
    """One call of a method's `predict`."""

    name: str
    """Requests of one name are forked from one template process."""
    method: Method
    problem: Problem
    log: Path
    """The file to which the method's output is appended."""
    environment: Mapping[str, str]
    method_packages: set[str] | None = None
    """The packages of a user's method, whose inputs are recorded; None records nothing."""
    timeout: float | None = None


class _Process:
    """The main process's handle on a worker."""

    def __init__(
        self, connection: socket.socket, pid: int, parent: _Process | None, stop: threading.Event
    ) -> None:
        self.pid, self.peak_mb = pid, 0.0
        self.channel, self._parent, self._stop = Channel(connection), parent, stop
        self._lock = threading.RLock()
        self._killed_pids: list[int] = []

    def call(self, name: str, *arguments: object, timeout: float | None = None) -> Any:
        with self._lock:
            self.channel.send((name, arguments))
            deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
            while not select.select([self.channel.socket], [], [], _POLL_SECONDS)[0]:
                if self._stop.is_set():
                    raise CancelledError
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._sample_memory()
            return self.channel.receive()

    def fork(self, is_fit: bool) -> _Process:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self.call("fork", is_fit, self._killed_pids)
            self._killed_pids.clear()
            socket.send_fds(self.channel.socket, [b"\0"], [theirs.fileno()])
            return _Process(ours, self.channel.receive(), self, self._stop)

    def kill(self) -> None:
        """Kill it with its process group. Its parent reaps it later, so that no fit waits."""
        if self._terminate() and self._parent:
            with self._parent._lock:
                self._parent._killed_pids.append(self.pid)

    def shut_down(self) -> None:
        """Kill an idle template or root, once it has reaped its forks."""
        with suppress(*_CHANNEL_ERRORS, CancelledError):
            self.call("reap", self._killed_pids)
        self.kill()

    def collect_exit_code(self) -> int | None:
        """Kill what remains of a process that crashed, and return its exit code."""
        self._terminate()
        with suppress(*_CHANNEL_ERRORS, CancelledError, ValueError):
            return self._parent.call("wait", self.pid) if self._parent else None
        return None

    def _terminate(self) -> bool:
        """Return False if it was terminated already: its process ID may be another's by now."""
        if is_running := self.channel.socket.fileno() >= 0:
            kill_process_group(self.pid)
            self.channel.close()
        return is_running

    def _sample_memory(self) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:  # Its children hold the socket open.
                raise EOFError
            tree = [process, *process.children(recursive=True)]
            self.peak_mb = max(self.peak_mb, sum(p.memory_info().rss for p in tree) / 1e6)


class WorkerPool:
    """Forks a clean process for each request. It is a context manager, and thread-safe.

    Parameters
    ----------
    threads
        The thread limit of each process.
    """

    def __init__(self, threads: int = 1) -> None:
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._templates: dict[str, _Process] = {}
        self._request_counts = Counter[str]()
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        # With this, `torch.cuda.is_available()` at import creates no CUDA context.
        environment.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        ours, theirs = socket.socketpair()
        with theirs:
            self._root_process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    _ROOT_PROGRAM,
                    json.dumps([sys.path, theirs.fileno()], default=str),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the main process.
            )
        self._root = _Process(ours, self._root_process.pid, None, self._stop)

    def __enter__(self) -> WorkerPool:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        for template in set(self._templates.values()) - {self._root}:
            template.shut_down()
        self._root.shut_down()
        self._root_process.wait()

    def cancel(self) -> None:
        """Make every running and later request raise `CancelledError`."""
        self._stop.set()

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` after `cancel`."""
        if self._stop.is_set():
            raise CancelledError

    def run(self, request: WorkerRequest) -> WorkerResult:
        """Run one request to its end. A failure is returned; only a timeout is raised."""
        self.raise_if_cancelled()
        try:
            method = _pickle_method(request.method)
        except Exception as error:  # Pickling a user's object can raise any exception.
            return WorkerResult(error=f"It cannot be pickled for its worker process: {error!r}")
        import_timeout = None if request.timeout is None else request.timeout + _IMPORT_SECONDS
        with self._acquire_template(request, method, import_timeout) as template:
            process = template.fork(is_fit=True)
            try:
                arguments = method, request.method_packages, request.log, request.environment
                if not (result := process.call("load", *arguments, timeout=import_timeout)):
                    process.call("acquire_gpu_lock")
                    result = process.call("predict", request.problem, timeout=request.timeout)
            except _CHANNEL_ERRORS:
                cause = _describe_exit(process.collect_exit_code())
                result = WorkerResult(error=f"Its process crashed ({cause}).")
            finally:
                process.kill()
        result.peak_mb = max(result.peak_mb, process.peak_mb)
        return result

    @contextmanager
    def _acquire_template(
        self, request: WorkerRequest, method: bytes, timeout: float | None
    ) -> Iterator[_Process]:
        with self._lock:
            if request.name not in self._templates:
                for name in [name for name in self._templates if not self._request_counts[name]]:
                    if (idle := self._templates.pop(name)) is not self._root:
                        idle.shut_down()
                self._templates[request.name] = self._start_template(request, method, timeout)
            self._request_counts[request.name] += 1
        try:
            yield self._templates[request.name]
        finally:
            with self._lock:
                self._request_counts[request.name] -= 1

    def _start_template(
        self, request: WorkerRequest, method: bytes, timeout: float | None
    ) -> _Process:
        """Return the root if the import fails or starts a thread: each fit then imports anew."""
        template, is_safe = self._root.fork(is_fit=False), False
        try:
            with suppress(*_CHANNEL_ERRORS, TimeoutError):
                is_safe = template.call("preload", method, request.method_packages, timeout=timeout)
        finally:
            if not is_safe:
                template.kill()
        return template if is_safe else self._root


class DebugPool(WorkerPool):
    """Runs requests in this process, where a debugger works and an exception propagates."""

    def __init__(self) -> None:
        self._stop = threading.Event()

    def __exit__(self, *_: object) -> None:
        pass

    def run(self, request: WorkerRequest) -> WorkerResult:
        """Run one request on a copy of its method."""
        start = time.perf_counter()
        with resume_run_in_process(request.environment):
            prediction = run_seeded_method(deepcopy(request.method), request.problem)
        return WorkerResult(prediction, seconds=time.perf_counter() - start)


def _pickle_method(method: Method) -> bytes:
    """Code that a new process could not import, such as a test's, is pickled by value."""
    names = find_modules(method) - {"__main__"}
    modules = [sys.modules[name] for name in names if name in sys.modules]
    unimportable = [m for m in modules if hasattr(m, "__file__") and not find_module(m.__name__)]
    with _pickling_lock:
        for module in unimportable:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(method)
        finally:
            for module in unimportable:
                cloudpickle.unregister_pickle_by_value(module)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "SIGKILL, most likely because memory ran out"
    return signal.Signals(-exit_code).name if exit_code and exit_code < 0 else f"status {exit_code}"
