"""Pinned files, downloaded once into a cache that parallel jobs can share."""

import hashlib
import json
import logging
import os
import shutil
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock

from metbench.datasets.schema.errors import InputError

GITHUB_URL = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30
RETRY_COUNT = 2


@dataclass(frozen=True)
class RemoteFile:
    """A file to download.

    Parameters
    ----------
    url
        An HTTP address, or the path of the file in a mirror directory.
    path
        Its location in the cache.
    checksum
        `sha256:<hex>`, `md5:<hex>`, `git:<blob hash>`, or `json:` for any valid JSON.
    """

    url: str
    path: Path
    checksum: str

    def matches(self, path: Path) -> bool:
        """Check whether `path` is a file with the expected content."""
        if not path.is_file():
            return False
        content, (algorithm, _, expected) = path.read_bytes(), self.checksum.partition(":")
        if algorithm == "json":
            try:
                return isinstance(json.loads(content), dict)
            except ValueError:
                return False
        if algorithm == "git":
            algorithm, content = "sha1", b"blob %d\0" % len(content) + content
        return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == expected


def get_cache_directory() -> Path:
    """Return METBENCH_CACHE, or else metbench's directory in the user's cache."""
    directory = os.environ.get("METBENCH_CACHE") or pooch.os_cache("metbench")
    return Path(directory).expanduser().absolute()


def locate_file(relative_path: str, checksum: str, url: str | None = None) -> RemoteFile:
    """Resolve where a file comes from and where it is cached.

    Parameters
    ----------
    relative_path
        Its path in the cache and in METBENCH_MIRROR: `<owner>/<repository>/<commit>/<path>`.
    checksum
        As in `RemoteFile`.
    url
        Its public address, if that is not on GitHub.

    Returns
    -------
    The file, with its address in the mirror if one is set.
    """
    if mirror := os.environ.get("METBENCH_MIRROR"):
        url = f"{mirror.rstrip('/')}/{relative_path}"
    path = get_cache_directory() / relative_path
    return RemoteFile(url or f"{GITHUB_URL}/{relative_path}", path, checksum)


def locate_files(repository: str, checksums: Mapping[str, str]) -> dict[str, RemoteFile]:
    """Resolve the files of `<owner>/<repository>/<commit>`, keyed by their names."""
    return {
        Path(path).name: locate_file(f"{repository}/{path}", checksum)
        for path, checksum in checksums.items()
    }


def download_files(files: Collection[RemoteFile], dependents: Collection[RemoteFile] = ()) -> None:
    """Download the files that the cache lacks or holds damaged.

    Parameters
    ----------
    files
        The files to verify and download.
    dependents
        Files that can be verified only after these. The error lists those that are absent too.

    Raises
    ------
    InputError
        If a download fails. The message lists every missing file, its address and its cache path.
    """
    missing = [file for file in files if not file.matches(file.path)]
    for index, file in enumerate(missing):
        try:
            _download_file(file, f"[{index + 1}/{len(missing)}] {file.path.name}")
        except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
            remaining = [*missing[index:], *(f for f in dependents if not f.path.exists())]
            listing = "".join(
                f"\n  {f.url}\n    -> {f.path}{' (the copy there is damaged)' * f.path.exists()}"
                for f in remaining
            )
            raise InputError(
                f"{file.path.name} could not be downloaded ({_get_root_cause(error)}). Try again, "
                "or run `metbench fetch` on a machine with internet access and point "
                "METBENCH_CACHE to a copy of its cache, or save each of these files at the path "
                f"shown:{listing}"
            ) from error


def _download_file(file: RemoteFile, label: str) -> None:
    is_local = not file.url.lower().startswith(("http://", "https://"))

    def download(url: str, output_file: str, _: object) -> None:
        output = Path(output_file)
        output.unlink()  # pooch creates it readable by its owner alone, unfit for a shared cache.
        if is_local:
            source = Path.from_uri(url) if url.startswith("file:") else Path(url).expanduser()
            shutil.copyfile(source, output)
        else:
            _download_http(url, output, label)
        # pooch has no git blob hash. It retries after a ValueError.
        if not file.matches(output):
            raise ValueError("it is corrupt: its checksum differs from the expected one")

    name = file.path.name
    file.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.path.with_name(f".{name}.lock")):
        if file.matches(file.path):  # Another job downloaded it while this one waited.
            return
        # A damaged copy is replaced only once its replacement is verified.
        staging_name = f".{name}.download"
        file.path.with_name(staging_name).unlink(missing_ok=True)
        pooch.get_logger().setLevel(logging.WARNING)  # The progress bar names the file.
        fetcher = pooch.Pooch(
            file.path.parent,
            base_url="",
            registry={staging_name: None},
            urls={staging_name: file.url},
            retry_if_failed=0 if is_local else RETRY_COUNT,
        )
        Path(fetcher.fetch(staging_name, downloader=download)).replace(file.path)


def _download_http(url: str, output: Path, label: str) -> None:
    from tqdm import tqdm

    # The delay keeps a refused connection from drawing an empty bar.
    with tqdm(desc=label, unit="B", unit_scale=True, file=sys.stderr, total=1, delay=1e-9) as bar:
        downloader = pooch.HTTPDownloader(bar, chunk_size=1 << 16, timeout=TIMEOUT_SECONDS)
        downloader(url, str(output), None)


def _get_root_cause(error: BaseException) -> str:
    """Describe the innermost error, which is shorter than the wrappers that requests adds."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(error) or type(error).__name__
