"""Fingerprints: hashes that are equal only if a fit would give the same result."""

import hashlib
import io
import os
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from metbench.datasets.schema.study import Study
from metbench.harness.execution.inputs import NATIVE_READERS, Stamp, get_stamp
from metbench.harness.execution.sources import Sources
from metbench.harness.outputs import hash_file
from metbench.harness.splitting.masking import View
from metbench.harness.splitting.split import Split

MAX_FILE_COUNT = 1000
"""A setting that names a directory with more files than this leaves a method without a hash."""
_KNOWN_PACKAGES = {"metbench", "numpy", "pandas", "pydantic", "sklearn", *sys.stdlib_module_names}


def hash_values(*values: object) -> str:
    """Return the SHA-256 of DataFrames, bytes and plain values, in hexadecimal."""
    return _update(hashlib.sha256(), *values).hexdigest()


def _update(sha: Any, *values: object) -> Any:
    for value in values:
        if not isinstance(value, pd.DataFrame):
            sha.update(value if isinstance(value, bytes) else repr(value).encode())
            continue
        sha.update(repr((value.index.tolist(), value.columns.tolist())).encode())
        array = value.to_numpy()
        is_text = array.dtype == object
        sha.update(
            repr(array.tolist()).encode() if is_text else np.ascontiguousarray(array).ravel()
        )
    return sha


def hash_study(study: Study) -> str:
    """Return the hash of a study's values, units and sample annotations."""
    cohorts = (
        hash_values(name, c.rna_units, c.metabolite_units, c.expression, c.metabolites, c.samples)
        for name, c in study.cohorts.items()
    )
    # The default adds nothing, so that the hash equals the one that format 1 stored.
    normalizations = [c.metabolite_normalization for c in study.cohorts.values()]
    extra = [] if set(normalizations) == {"tic"} else normalizations
    return hash_values(*cohorts, study.isotope_reference, study.min_fraction, *extra)


class SplitHasher:
    """Hashes the splits of one study, reading each distinct RNA matrix once."""

    def __init__(self) -> None:
        self._rna_states: dict[object, Any] = {}
        self._view_states: dict[View, Any] = {}

    def hash_split(self, split: Split, with_seed: bool = True) -> str:
        """Return the hash of the problem and the truth of `split`, optionally without its seed."""
        hashes = []
        for fold in split.folds:
            sha = self._hash_view(fold.view).copy()
            hashes.append(
                _update(sha, fold.method_seed if with_seed else None, fold.truth).hexdigest()
            )
        return hashes[0] if len(hashes) == 1 else hash_values(hashes)

    def _hash_view(self, view: View) -> Any:
        if view not in self._view_states:
            key = hash_values(view.samples[["source"]], "\0".join(view.genes.tolist()).encode())
            if key not in self._rna_states:
                self._rna_states[key] = _update(hashlib.sha256(), view.create_problem(0).rna)
            block = view.target_samples.tolist(), view.target_metabolites.tolist()
            tables = view.metabolites, view.problem_samples
            self._view_states[view] = _update(self._rna_states[key].copy(), *tables, block)
        return self._view_states[view]


@dataclass(frozen=True)
class CodeHash:
    """The hash of a method's state, source files and library versions."""

    value: str
    stamps: dict[Path, Stamp]
    method_packages: set[str]
    is_builtin: bool
    """It runs only metbench's code, which reads nothing but what its settings name."""
    named_files: set[str]
    """Paths in its source, which compiled code may open unobserved."""
    native_readers: set[str]
    libraries: set[str]

    def is_current(self) -> bool:
        """Return False once one of its files was edited, as happens during a long run."""
        return all(get_stamp(file) == stamp for file, stamp in self.stamps.items())


def hash_code(*objects: object) -> CodeHash | None:
    """Hash the state of `objects`, the files that it names, their source and their libraries.

    Returns
    -------
    None if any of that cannot be read, as for a class that is defined in a notebook.
    """
    state = io.BytesIO()
    pickler = _StablePickler(state)
    sources = Sources({type(value).__module__.partition(".")[0] for value in objects})
    try:
        pickler.dump(objects)
        for module in sorted(pickler.modules):
            sources.add_module(module)
        named = {str(file): file for text in pickler.strings for file in _find_named_files(text)}
        for file in named.values():
            if file.suffix == ".py":
                sources.add_script(file)
        files = sources.files | named
        stamps = {file: get_stamp(file) for file in files.values()}
        contents = [(name, hash_file(files[name])) for name in sorted(files)]
    except Exception:  # Pickling a user's object can raise any exception.
        return None
    return CodeHash(
        hash_values(state.getvalue(), contents, sources.get_versions()),
        stamps,
        sources.method_packages,
        all(module.partition(".")[0] in _KNOWN_PACKAGES for module in pickler.modules),
        sources.named_files,
        sources.user_libraries & NATIVE_READERS,
        sources.libraries,
    )


def find_modules(value: object) -> set[str]:
    """Return the modules that define `value` and its parts."""
    pickler = _StablePickler(io.BytesIO())
    pickler.dump(value)
    return pickler.modules


class _StablePickler(cloudpickle.Pickler):
    """Gives the same bytes in every process, and collects the modules and strings it visits."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.strings: set[str] = set()
        self._classes: set[type] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, dict | list | tuple | set | frozenset):
            # A dictionary's keys are mostly the names of attributes, not of files.
            items = value.values() if isinstance(value, dict) else value
            self.strings.update(str(item) for item in items if isinstance(item, str | PurePath))
        if isinstance(value, str | PurePath):
            return repr(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, FunctionType) and value.__module__:
            self.modules.add(value.__module__)
        elif isinstance(value, type):
            self.modules.update(cls.__module__ for cls in value.__mro__)
            return self._describe_class(value)
        return None

    def _describe_class(self, cls: type) -> Any:
        name = f"{cls.__module__}.{cls.__qualname__}"
        if cls in self._classes or not (cls.__module__ == "__main__" or "<locals>" in name):
            return name
        # Its source does not show what it captured from a script's or a function's variables.
        self._classes.add(cls)
        members = {
            key: member
            for key, member in vars(cls).items()
            if isinstance(member, FunctionType) or not key.startswith(("__", "_abc_"))
        }
        return name, cls.__bases__, members


def _find_named_files(setting: str) -> list[Path]:
    """Return the file that `setting` or its `--option=` value names, or that directory's files."""
    files = []
    for text in {setting, setting.partition("=")[2]}:
        path = os.path.expanduser(text)  # noqa: PTH111 (unlike Path's, these three never raise)
        if os.path.isfile(path):  # noqa: PTH113
            files.append(Path(path))
        elif os.path.isdir(path) and text.strip(".~"):  # noqa: PTH112
            entries = list(islice(Path(path).rglob("*"), MAX_FILE_COUNT + 1))
            if len(entries) > MAX_FILE_COUNT:
                raise OSError(f"{path} holds more than {MAX_FILE_COUNT} files")
            files += [
                file for file in entries if file.is_file() and "__pycache__" not in file.parts
            ]
    return files
