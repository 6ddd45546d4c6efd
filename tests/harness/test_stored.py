"""What a release stored opens whole in this one.

Each archive in stored/ is a working directory as that format's first release left it: a study, its
MLflow store, an export, and the tables of its report. Never write one again.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
from mlflow.db import upgrade

from metbench.harness.tracking.schema import FORMAT

# Format 1's tables came from an earlier test of differences, which called false winners.
REVISED_COLUMNS = ["low", "high", "sample_p", "sample_q", "winner", "behind_best"]


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, workdir):
    with tarfile.open(Path(__file__).with_name("stored") / f"format_{request.param}.tar.gz") as tar:
        tar.extractall(filter="data")
    upgrade.callback(f"sqlite:///{workdir}/mlflow.db")  # for a newer MLflow's schema
    return request.param


@pytest.mark.parametrize("source", [[], ["from=export"]])
def test_stored_runs_give_the_tables_that_they_gave(stored, metbench_cli, source):
    metbench_cli("report", "out=today", "figures=false", *source)
    files = list(Path("tables").glob("*.csv"))
    assert len(files) >= 12
    for file in files:
        stored_table = pd.read_csv(file)
        table = pd.read_csv(Path("today", file.name))[stored_table.columns]
        columns = stored_table.columns.difference(REVISED_COLUMNS if stored == 1 else [])
        pd.testing.assert_frame_equal(
            table[columns], stored_table[columns], atol=1e-4, obj=file.name
        )


def test_report_names_the_version_that_made_the_stored_fits(stored, metbench_cli):
    assert ("0.1.0" in metbench_cli("report", "figures=false").out) == (stored == 1)


def test_stored_study_is_read(stored, metbench_cli):
    assert "sample_mask" in metbench_cli("check", "study=study").out


def test_later_format_is_refused_with_the_remedy(stored, metbench_cli):
    for file in Path("export").rglob("run.json"):
        file.write_text(file.read_text().replace('"format": ', '"format": 10'))
    assert "Upgrade metbench" in metbench_cli("report", "from=export", status=2).err
