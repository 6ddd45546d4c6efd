import os
from pathlib import Path

import pytest

# The tests run in parallel, one per core.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Tests import MLflow before metbench does.

REPOSITORY = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("METBENCH_DATA", REPOSITORY.parent / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def local_downloads(tmp_path_factory):
    """No test contacts a real address, or writes to the user's cache."""
    mirror = DATA_DIRECTORY / "mirror"
    os.environ["METBENCH_MIRROR"] = str(
        mirror if mirror.is_dir() else tmp_path_factory.mktemp("mirror")
    )
    os.environ["METBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data, which is not part of the repository."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the real data is absent: set METBENCH_DATA to its directory")
    return DATA_DIRECTORY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """LightGBM links to the system's OpenMP library, which a minimal installation lacks."""
    try:
        return (yield)
    except Exception as error:
        if "libgomp.so" in str(error) or "libomp.dylib" in str(error):
            pytest.skip("LightGBM needs the system's OpenMP library: install libgomp1 or libomp")
        raise
