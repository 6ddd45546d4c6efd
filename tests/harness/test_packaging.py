"""metbench as it is installed outside its checkout."""

import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PACKAGES = ("conf", "datasets", "harness", "methods", "reports")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / package, copy / package, ignore=ignored)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", out, source]
    subprocess.run(build, check=True, capture_output=True)
    return next(out.glob("*.whl"))


def test_wheel_holds_every_module_setting_and_template(source, wheel):
    files = (
        file.relative_to(source)
        for package in PACKAGES
        for file in source.glob(f"{package}/**/*.*")
    )
    expected = {f"metbench/{file}" for file in files if not file.is_relative_to("reports/results")}
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in n} == expected


def test_command_finds_its_configuration_in_the_wheel(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    # Without `site`, the libraries are found but the editable install of the checkout is not.
    program = (
        f"import sys; sys.path += {[str(tmp_path / 'installed'), *site.getsitepackages()]}; "
        "from metbench.harness.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-S", "-c", program, "check", "simulation=tiny"]
    assert "held_out" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_numba_method_runs_without_a_writable_cache_directory(wheel, tmp_path):
    installed = tmp_path / "installed"
    zipfile.ZipFile(wheel).extractall(installed)
    # A file in the place of each cache directory blocks root too, which ignores permissions.
    for directory in [path for path in installed.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    program = (
        f"import sys; sys.path += {[str(installed), *site.getsitepackages()]}; "
        "from metbench.harness import get_split; from metbench.methods.mirth import Mirth; "
        "print(Mirth(iterations=2).predict(get_split('simulated').problem).mean.notna().all(axis=None))"
    )
    environment = {"HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-S", "-c", program]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "True\n"
