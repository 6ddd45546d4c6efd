"""What a fit reads besides its `Problem`: files, directories and environment variables.

An input is a key such as `file:prior.csv` or `variable:ALPHA`. The worker records the keys, through
Python's audit hooks, and the main process hashes their values.
"""

import hashlib
import os
import re
import stat
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from metbench.harness.outputs import hash_file

type Stamp = tuple[int, int, int] | None

NATIVE_READERS = frozenset(
    [
        "anndata",
        "cffi",
        "ctypes",
        "duckdb",
        "h5py",
        "netCDF4",
        "onnxruntime",
        "polars",
        "pyarrow",
        "rpy2",
        "safetensors",
        "scanpy",
        "tables",
        "tensorflow",
    ]
)
"""Libraries that open files in compiled code, which raises no audit event."""

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_FORK_EVENTS = {"os.fork", "os.forkpty", "_posixsubprocess.fork_exec"}
_SYSTEM_PROGRAMS = re.compile(
    r"\b(lscpu|sysctl|ldconfig|uname|nvidia-smi|ptxas|gcc|g\+\+|fc-list)\b"
)
_MACHINE_VARIABLES = re.compile(
    r"_|HOME|PATH|(OLD)?PWD|SHELL|SHLVL|USER|LOGNAME|HOSTNAME|TE?MP(DIR)?|TERM.*|COLUMNS|LINES|"
    r"LANG|DISPLAY|CUDA_VISIBLE_DEVICES|.*_THREADS|(LC|XDG|SSH|SLURM|MLFLOW|PYTEST|LOKY)_.*"
)
"""Variables that describe the machine or the shell. They count only if the method names them."""


def is_library_file(path: str) -> bool:
    """Return whether `path` is in the standard library or in an installed distribution."""
    return (
        "/site-packages/" in path or "/dist-packages/" in path or path.startswith(_STANDARD_LIBRARY)
    )


def get_stamp(path: str | Path) -> Stamp:
    """Return values that change when the file is modified; None if it is absent."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_mode


def hash_input(key: str) -> str | None:
    """Return the hash of the current value of the input `key`; None if it has no value."""
    kind, _, name = key.partition(":")
    if kind == "variable":
        value: object = os.environ.get(name)
    elif kind == "exists":
        value = get_stamp(name) and True
    elif kind == "environment":
        value = sorted(
            item for item in os.environ.items() if not _MACHINE_VARIABLES.fullmatch(item[0])
        )
    else:
        return _hash_path(os.path.abspath(name), get_stamp(name))  # noqa: PTH100
    return None if value is None else hashlib.sha256(repr((key, value)).encode()).hexdigest()


@lru_cache(4096)
def _hash_path(path: str, stamp: Stamp) -> str | None:
    try:
        if stamp and stat.S_ISDIR(stamp[2]):
            names = sorted(entry.name for entry in Path(path).iterdir())
            return hashlib.sha256(repr(names).encode()).hexdigest()
        return hash_file(Path(path)) if stamp and stat.S_ISREG(stamp[2]) else None
    except OSError:
        return None


@dataclass
class RecordedInputs:
    """The inputs of one or more calls of a method."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    """By key; for a file or directory, its stamp when it was first read."""
    unknown_reason: str = ""
    """Why the fit may have read something else, if it may."""

    def add(self, other: RecordedInputs) -> None:
        """Add the inputs of a later call."""
        self.stamps = other.stamps | self.stamps
        self.unknown_reason = self.unknown_reason or other.unknown_reason

    def find_modified_file(self) -> str | None:
        """Return a file that changed after it was read, if there is one."""
        files = (
            (key.removeprefix("file:"), s) for key, s in self.stamps.items() if key[:5] == "file:"
        )
        return next((path for path, stamp in files if get_stamp(path) != stamp), None)


class InputRecorder:
    """Records the inputs of this process. It cannot be uninstalled, so only workers create one.

    Parameters
    ----------
    method_packages
        The top-level packages of the method, which count as its own code even if installed.
    """

    def __init__(self, method_packages: Iterable[str]) -> None:
        self._method_packages, self._directory = set(method_packages), Path.cwd()
        self._inputs, self._written = RecordedInputs(), set[str]()
        self._is_active, self._thread_state = False, threading.local()
        self._initial_modules = set(sys.modules)
        sys.addaudithook(self._handle_event)
        environ: Any = type(os.environ)
        get_item, iterate = environ.__getitem__, environ.__iter__

        def record_item(mapping: Any, name: str) -> str:
            self._handle_event("metbench.variable", (name,))
            return get_item(mapping, name)

        def record_iteration(mapping: Any) -> Iterator[str]:
            self._handle_event("metbench.environment", ())
            return iterate(mapping)

        environ.__getitem__, environ.__iter__ = record_item, record_iteration
        for name in ("exists", "isfile", "isdir"):  # pathlib calls these too.
            setattr(os.path, name, partial(self._check_path, getattr(os.path, name)))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Record within this block."""
        self._is_active = True
        try:
            yield
        finally:
            self._is_active = False

    def collect(self, output_directory: Path) -> RecordedInputs:
        """Return the inputs so far, without the files that the fit wrote for itself."""
        for name in sys.modules.keys() - self._initial_modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and not name.startswith("metbench.") and Path(file).is_file():
                self._add_path("file", file)
        stamps, temporary = {}, Path(tempfile.gettempdir())
        for key, stamp in self._inputs.stamps.copy().items():
            kind, _, name = key.partition(":")
            path = self._directory / name
            if kind in ("file", "directory", "exists") and (
                path.is_relative_to(output_directory)
                or (stamp and path.is_relative_to(temporary) and not path.exists())
            ):
                continue
            stamps[key] = stamp
        return RecordedInputs(stamps, self._inputs.unknown_reason)

    def _check_path(self, check: Callable[[Any], bool], path: Any) -> bool:
        self._handle_event("metbench.exists", (path,))
        return check(path)

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_active or getattr(self._thread_state, "is_handling", False):
            return
        self._thread_state.is_handling = True  # The handler raises audit events of its own.
        try:
            self._record(event, arguments)
        finally:
            self._thread_state.is_handling = False

    def _record(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._find_caller():
            path, _, flags = arguments
            if flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_ACCMODE == os.O_WRONLY:
                self._written.add(str(path))
            elif str(path) not in self._written:
                self._add_path("file", path)
        elif event == "sqlite3.connect" and self._find_caller():
            self._add_path("file", str(arguments[0]).removeprefix("file:").partition("?")[0])
        elif event in ("os.listdir", "os.scandir") and self._find_caller():
            self._add_path("directory", arguments[0] or ".")
        elif event == "metbench.exists" and self._find_caller() == "direct":
            self._add_path("exists", arguments[0])
        elif event == "metbench.variable" and (caller := self._find_caller()):
            name = os.fsdecode(arguments[0])
            # After an iteration, one hash covers all variables, and no name needs to be stored.
            is_covered = "environment:" in self._inputs.stamps or _MACHINE_VARIABLES.fullmatch(name)
            if (caller == "direct" or not is_covered) and not name.startswith("MLFLOW_"):
                self._inputs.stamps[f"variable:{name}"] = None
        elif event == "metbench.environment" and self._find_caller():
            self._inputs.stamps["environment:"] = None
        elif event in _PROCESS_EVENTS | _FORK_EVENTS and (caller := self._find_caller()):
            if caller == "direct" or not _SYSTEM_PROGRAMS.search(str(arguments[:2])):
                self._inputs.unknown_reason = "it starts another process"
        elif event == "socket.connect" and self._find_caller():
            self._inputs.unknown_reason = "it opens a network connection"

    def _add_path(self, kind: str, path: Any) -> None:
        if isinstance(path, int):
            return
        absolute = Path(os.fsdecode(path)).absolute()
        text = f"{absolute}/"
        if is_library_file(text) or text.startswith(_SYSTEM_DIRECTORIES) or "/__pycache__/" in text:
            return
        if absolute.is_relative_to(self._directory):
            absolute = absolute.relative_to(self._directory)
        stamp = get_stamp(self._directory / absolute)
        self._inputs.stamps.setdefault(f"{kind}:{absolute}", stamp)

    def _find_caller(self) -> str | None:
        """Return `direct` or `library` for the method's own reads, and None for any other."""
        frame: FrameType | None = sys._getframe()
        caller, is_importing = "direct", False
        while frame := frame and frame.f_back:
            module = str(frame.f_globals.get("__name__"))
            package = module.partition(".")[0]
            if module == __name__ or package in ("os", "collections", "pathlib", "subprocess"):
                if frame.f_code.co_name in ("copy", "__iter__"):
                    caller = "library"  # An iteration reads every variable, and names none.
                continue
            if package in self._method_packages - {"metbench"} or not (
                package in sys.stdlib_module_names or is_library_file(frame.f_code.co_filename)
            ):
                return None if is_importing else caller
            if package in ("mlflow", "linecache"):
                return None
            is_importing |= module.startswith(("importlib._bootstrap", "_frozen_importlib"))
            caller = "library"
        return None if is_importing else caller
