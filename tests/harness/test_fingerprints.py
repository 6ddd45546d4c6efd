import importlib
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from metbench.harness.execution.fingerprint import hash_code
from metbench.harness.execution.sources import Sources
from metbench.methods import Command
from metbench.methods.mirth import Mirth


@pytest.fixture
def package(workdir):
    files = {
        "lab/__init__.py": "",
        "lab/model.py": "from . import loss\nclass Model:\n    def predict(self): import late",
        "lab/loss.py": "from lab.deep import x",
        "lab/deep.py": "x = 1",
        "lab/other.py": "",
        "late.py": "",
    }
    for name, text in files.items():
        (workdir / name).parent.mkdir(exist_ok=True)
        (workdir / name).write_text(text)
    sys.path.insert(0, str(workdir))
    return importlib.import_module("lab.model").Model()


@pytest.mark.parametrize(
    ("file", "is_dependency"),
    [
        ("lab/model.py", True),
        ("lab/deep.py", True),
        ("late.py", True),
        ("lab/__init__.py", True),
        ("lab/other.py", False),
    ],
)
def test_code_hash_covers_the_modules_that_a_method_imports(package, workdir, file, is_dependency):
    before = hash_code(package)
    (workdir / file).write_text((workdir / file).read_text() + "\nedited = True")
    assert (hash_code(package).value != before.value) == is_dependency
    assert before.is_current() != is_dependency


def test_code_hash_covers_settings_and_the_files_that_they_name(workdir):
    assert (
        hash_code(Mirth()).value == hash_code(Mirth()).value != hash_code(Mirth(iterations=2)).value
    )
    (workdir / "fit.py").write_text("import helper")
    (workdir / "model-v2").mkdir()
    for method, file in [
        (SimpleNamespace(file="genes.txt"), "genes.txt"),
        (SimpleNamespace(file="model-v2"), "model-v2/layer"),
        (Command([sys.executable, "fit.py"]), "helper.py"),
    ]:
        (workdir / file).write_text("a")
        before = hash_code(method).value
        (workdir / file).write_text("b")
        assert hash_code(method).value != before


def test_code_hash_is_none_if_predict_extends_sys_path(package, workdir):
    (workdir / "late.py").write_text("import sys\nsys.path.append('clone')\nimport cloned")
    assert hash_code(package) is None


def test_code_hash_covers_the_versions_of_libraries(monkeypatch):
    before = hash_code(Mirth()).value
    monkeypatch.setattr(metadata, "version", lambda name: "99")
    assert hash_code(Mirth()).value != before


def test_builtin_method_does_not_depend_on_its_other_methods():
    sources = Sources({"metbench"})
    sources.add_module(Mirth.__module__)
    assert "metbench.methods.ranks" in sources.files
    assert not any("lasso" in name or "harness" in name for name in sources.files)


def test_code_hash_covers_the_variables_of_a_script_and_is_none_in_a_notebook(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\nfrom metbench.harness.execution.fingerprint import hash_code\n"
        "class Mine:\n    def predict(self, problem):\n        return [ALPHA for _ in problem]\n"
        "for ALPHA in (1, 1, 2):\n    print(getattr(hash_code(Mine()), 'value', None))"
    )
    runs = [[script], [script], ["-c", script.read_text()]]
    one, two, interactive = (
        subprocess.check_output([sys.executable, *a], text=True).split() for a in runs
    )
    assert one == two
    assert one[0] == one[1] != one[2]
    assert interactive == ["None"] * 3
