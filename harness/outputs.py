"""Output directories: replaced as one unit, and never at the cost of a file of the user's.

A manifest lists the hash of each file that metbench wrote. Only a file that matches its entry is
ever overwritten or deleted.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath

from filelock import FileLock

from metbench.datasets.schema.errors import InputError

MANIFEST = ".metbench-outputs.json"
_LOCK = ".metbench-outputs.lock"
_FORMAT_1_MANIFEST = ".report-files"
_STAGING_PREFIX = ".metbench-staging-"
_FORMAT_1_TABLES = (
    *("leaderboard", "summary", "scores", "comparisons", "overall", "metabolites"),
    *("reproducible", "agreement", "examples", "sweeps", "tuning", "downstream"),
)
_FORMAT_1_HEADERS = {
    "benchmark": {f"{name}.csv": "study," for name in _FORMAT_1_TABLES}
    | {"predictions/*/*/[0-9]*/*.csv": "sample,"},
    "imputation": {
        "reliability.csv": "method,metabolite,",
        "likeness.csv": "cohort,sample,",
        "samples.csv": "sample,subject,group",
        **dict.fromkeys(["imputed/*.csv", "uncertainty/*.csv"], "sample,"),
        **dict.fromkeys(["embedding/*.csv", "logs/*/output.txt", "logs/*/tuning.json"], ""),
    },
}
"""By kind, the files that version 0.1.0 wrote without listing them, and how each starts."""


@dataclass
class Manifest:
    """The record of the outputs in a directory."""

    kind: str
    files: dict[str, list[str]] = field(default_factory=dict)
    """By relative path, the SHA-256 of the content: two of them during a replacement."""
    labels: dict[str, str] = field(default_factory=dict)
    """What the command wants to know about these outputs when it runs again."""


class OutputDirectory:
    """The directory that a command writes to. Create it before the work starts.

    Parameters
    ----------
    path
        The directory, which is created if it is absent.
    kind
        The kind of outputs. A directory that holds another kind is refused.
    patterns
        Relative glob patterns of every file that the command may write.

    Raises
    ------
    InputError
        If the directory is not writable, or a file that metbench did not write matches a pattern.
    """

    def __init__(self, path: str | Path, kind: str, patterns: Sequence[str]) -> None:
        self.path, self._kind, self._patterns = Path(path).expanduser(), kind, patterns
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise InputError(
                f"out: cannot write to {self.path} ({error.strerror}). Name another directory."
            ) from error
        with self._lock():
            manifest = self._read_manifest()
            owned_files = self._find_owned_files(manifest)
            self._refuse_foreign_files(self._glob(patterns), owned_files, manifest)
        self.labels = manifest.labels
        """The labels of the previous outputs."""
        self.is_format_1 = (self.path / _FORMAT_1_MANIFEST).exists()
        """Whether version 0.1.0 wrote the previous outputs, which then have no labels."""

    def list_unchanged_files(self, **labels: str) -> list[str]:
        """Return the current outputs, if they have these `labels` and are all intact."""
        with self._lock():
            manifest = self._read_manifest()
            has_labels = labels.items() <= manifest.labels.items()
            if has_labels and self._find_owned_files(manifest) == manifest.files.keys():
                return list(manifest.files)
        return []

    @contextmanager
    def replace(self, keep: Sequence[str] = (), **labels: str) -> Iterator[Path]:
        """Yield an empty directory, whose files then replace the previous outputs.

        Parameters
        ----------
        keep
            Glob patterns of previous outputs that stay.
        **labels
            Stored with the outputs, for `labels`.
        """
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=self.path))
        try:
            with FileLock(staging / ".lock"):
                (staging / "files").mkdir()
                yield staging / "files"
                with self._lock():
                    self._commit(staging / "files", keep, labels)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _commit(self, staging: Path, keep: Sequence[str], labels: dict[str, str]) -> None:
        """Remove all old files before adding any new one, so that a kill never mixes them."""
        new = {name: [hash_file(staging / name)] for name in list_files(staging)}
        manifest = self._read_manifest()
        old = {name: manifest.files[name] for name in self._find_owned_files(manifest)}
        self._refuse_foreign_files(new, old.keys(), manifest)
        kept = {name: old[name] for name in old if any(map(PurePosixPath(name).full_match, keep))}
        both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
        _write_manifest(self.path, Manifest(self._kind, both, manifest.labels | {"key": ""}))
        # The report goes first and comes last, so that it stands only beside complete outputs.
        for name in sorted(old.keys() - kept, key=lambda name: name != "report.html"):
            (self.path / name).unlink()
        for parent in sorted({p for name in old for p in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # It is not empty.
                (self.path / parent).rmdir()
        for name in sorted(new, key=lambda name: name == "report.html"):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, self.path / name)
        _write_manifest(self.path, Manifest(self._kind, kept | new, labels))
        (self.path / _FORMAT_1_MANIFEST).unlink(missing_ok=True)
        for abandoned in self.path.glob(f"{_STAGING_PREFIX}*"):
            if abandoned != staging.parent and (abandoned / "files").exists():
                with suppress(OSError), FileLock(abandoned / ".lock", blocking=False):
                    shutil.rmtree(abandoned)

    def _refuse_foreign_files(
        self, names: Iterable[str], owned_files: Iterable[str], manifest: Manifest
    ) -> None:
        owned_files = set(owned_files)
        if owned_files and manifest.kind != self._kind:
            raise InputError(
                f"out: {self.path} holds outputs of another kind ({manifest.kind}), which "
                f"{self._kind} outputs would replace. Name another directory."
            )
        for name in sorted(set(names) - owned_files):
            if (file := self.path / name).exists(follow_symlinks=False):
                origin = "was edited after metbench wrote it" if name in manifest.files else ""
                raise InputError(
                    f"out: {file} {origin or 'was not written by metbench'}, and would be "
                    "overwritten. Name another directory, or move that file."
                )

    def _find_owned_files(self, manifest: Manifest) -> set[str]:
        return {
            name
            for name, hashes in manifest.files.items()
            if not (Path(name).is_absolute() or ".." in Path(name).parts)
            and (self.path / name).is_file(follow_symlinks=False)
            and hash_file(self.path / name) in hashes
        }

    def _glob(self, patterns: Iterable[str]) -> set[str]:
        files = (file for pattern in patterns for file in self.path.glob(pattern))
        return {file.relative_to(self.path).as_posix() for file in files if not file.is_dir()}

    def _lock(self) -> FileLock:
        return FileLock(self.path / _LOCK)

    def _read_manifest(self) -> Manifest:
        if (self.path / _FORMAT_1_MANIFEST).is_file() and not (self.path / MANIFEST).exists():
            return self._read_format_1()
        return read_manifest(self.path) or Manifest(self._kind)

    def _read_format_1(self) -> Manifest:
        """Version 0.1.0 listed the report's files, but not the tables that it wrote with them."""
        markers = {"leaderboard.csv": "benchmark", "likeness.csv": "imputation"}
        kind = next((kind for name, kind in markers.items() if (self.path / name).exists()), None)
        if kind is None:
            kind = "analysis" if self._kind in markers.values() else self._kind
        headers = _FORMAT_1_HEADERS.get(kind) or {
            p: "" for p in self._patterns if p.endswith(".csv")
        }
        files = _list_format_1_files(self.path, headers)
        if (
            kind == "imputation"
            and (listing := self.path / "benchmark" / _FORMAT_1_MANIFEST).exists()
        ):
            inner = _list_format_1_files(listing.parent, _FORMAT_1_HEADERS["benchmark"])
            inner[listing.name] = [hash_file(listing)]
            files |= {f"benchmark/{name}": hashes for name, hashes in inner.items()}
        return Manifest(kind, files)


def _list_format_1_files(directory: Path, headers: dict[str, str]) -> dict[str, list[str]]:
    listing = directory / _FORMAT_1_MANIFEST
    entries = (line.partition("  ") for line in listing.read_text("utf-8").splitlines())
    files = {name: [digest] for digest, _, name in entries}
    # A table that is much newer than the report was put there, or edited, by the user.
    latest_time = listing.stat().st_mtime + 60
    for pattern, header in headers.items():
        for file in filter(Path.is_file, directory.glob(pattern)):
            with file.open("rb") as content:
                has_header = content.read(len(header)) == header.encode()
            if has_header and file.stat().st_mtime <= latest_time:
                files[file.relative_to(directory).as_posix()] = [hash_file(file)]
    return files


def reserve_directory(directory: Path, kind: str, **labels: str) -> bool:
    """Label `directory` unless it has a manifest, and return whether it has these `labels`."""
    with suppress(OSError):  # `OutputDirectory` reports a directory that is not writable.
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / _LOCK):
            if manifest := read_manifest(directory):
                return labels.items() <= manifest.labels.items()
            if not (directory / _FORMAT_1_MANIFEST).exists():
                _write_manifest(directory, Manifest(kind, {}, labels))
    return True


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    temporary = directory / f"{MANIFEST}.tmp"
    temporary.write_text(json.dumps(asdict(manifest), indent=1, sort_keys=True))
    temporary.replace(directory / MANIFEST)


def list_files(directory: Path) -> list[str]:
    """Return the relative path of every file under `directory`."""
    files = (file for file in directory.rglob("*") if file.is_file())
    return [file.relative_to(directory).as_posix() for file in files]


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if it has no readable one."""
    try:
        return Manifest(**json.loads((directory / MANIFEST).read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def hash_file(file: Path) -> str:
    """Return the SHA-256 of the content of `file`, in hexadecimal."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
