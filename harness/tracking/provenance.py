"""The software that a run was made with."""

import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

_LIBRARIES = "metbench mlflow numba numpy pandas pyro-ppl scikit-learn scipy statsmodels torch"


@cache
def get_version() -> str:
    """Return the version of metbench."""
    return metadata.version("metbench")


def get_source_time() -> int:
    """Return the latest modification time of metbench's code, which a reinstallation changes."""
    root = Path(__file__).parents[2]
    files = (file for package in ("harness", "reports") for file in (root / package).rglob("*.py"))
    return max(file.stat().st_mtime_ns for file in files)


def collect_versions() -> dict[str, str]:
    """Return the versions of Python and the main libraries, and the working directory's commit."""
    versions = {name: metadata.version(name) for name in _LIBRARIES.split()}
    versions |= {"python": platform.python_version(), "platform": platform.platform()}
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    if shutil.which("git"):
        commit = subprocess.run(describe, capture_output=True, text=True, check=False).stdout
        versions |= {"git_commit": commit.strip()} if commit else {}
    return versions
