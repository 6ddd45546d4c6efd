from pathlib import Path

import pandas as pd
import pytest
import yaml

from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.simulation import Simulation

CONF = Path(__file__).parents[2] / "conf" / "simulation"

CLEAN = {
    "study.yaml": "rna_units: tpm\nmetabolite_units: intensity\n",
    "a/rna.csv": "sample,G1,G2,G3\nS1,100,2,3\nS2,400,5,6\nS3,700,8,1\n",
    "a/metabolites.csv": "sample,citrate,malate\nS1,100,20\nS2,300,\nS3,500,60\n",
    "b/rna.csv": "sample,G1,G2,G3\nT1,900,1,3\nT2,200,7,2\n",
    "b/metabolites.csv": "sample,citrate,lactate\nT1,150,25\nT2,350,45\n",
}


@pytest.fixture
def anndata():
    reason = "the extra `anndata` is not installed: h5py has no build for Python 3.15"
    module = pytest.importorskip("anndata", reason=reason)
    module.settings.allow_write_nullable_strings = True  # The text of pandas 3.
    return module


@pytest.fixture(scope="session")
def preset_keys():
    return lambda name: yaml.safe_load((CONF / f"{name}.yaml").read_text())


@pytest.fixture(scope="session")
def preset(preset_keys):
    return lambda name, **changes: Simulation(**preset_keys(name) | changes)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def create_study(write, tmp_path):
    """A small study with some files added, replaced or, for None, left out."""

    def create(changes=None, name="study"):
        for file, content in (CLEAN | (changes or {})).items():
            if content is not None:
                write(f"{name}/{file}", content)
        return tmp_path / name

    return create


@pytest.fixture(scope="session")
def assert_same_study():
    """All that reaches a method or the scorer is equal, bit for bit."""

    def check(first, other):
        assert list(first.cohorts) == list(other.cohorts)
        levels, other_levels = normalize_metabolites(first), normalize_metabolites(other)
        for name, cohort in first.cohorts.items():
            expected, design = other.cohorts[name], ["subject", "group"]
            pd.testing.assert_frame_equal(cohort.expression, expected.expression, check_exact=True)
            pd.testing.assert_frame_equal(levels[name], other_levels[name], check_exact=True)
            pd.testing.assert_frame_equal(cohort.samples[design], expected.samples[design])

    return check


@pytest.fixture(scope="session")
def corrupt_bytes():
    """Truncate data, or delete, repeat or overwrite a random part of it."""

    def corrupt(data, rng):
        start = int(rng.integers(len(data)))
        stop = start + int(rng.choice([1, 1, 5, 40, len(data)]))
        insertions = [b"", data[start:stop] * 2, rng.bytes(3), b"\n", b"\t", b",", b'"', b"9"]
        return data[:start] + insertions[rng.integers(len(insertions))] + data[stop:]

    return corrupt
