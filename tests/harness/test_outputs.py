"""No command loses a file of the user's, and an output directory never mixes two runs."""

import hashlib
import shutil
from pathlib import Path

import pandas as pd
import pytest

from metbench.datasets.writing import write_study
from metbench.harness import InputError
from metbench.harness.outputs import OutputDirectory

OUT = Path("outputs/metbench")
IMPUTE = (
    "impute",
    "study=tiny",
    "methods=[random]",
    "repeats=1",
    "figures=false",
    "target_units=tpm",
)


def read_files(directory):
    files = (file for file in Path(directory).rglob("[!.]*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def write_target(workdir, tiny):
    def write_rna(path, first_row=0):
        Path(path).parent.mkdir(exist_ok=True)
        tiny.cohorts["cohort_a"].expression.iloc[first_row:].add_prefix("new ", axis=0).to_csv(path)
        return f"target={path}"

    return write_rna


def test_run_refuses_to_write_into_a_cohort(run_small):
    before = read_files("tiny")
    assert "metabolites.csv was not written by" in run_small("out=tiny/cohort_a", status=2).err
    assert read_files("tiny") == before
    assert not Path("mlflow-artifacts").exists()


def test_impute_refuses_to_overwrite_a_sample_sheet(metbench_cli, write_target):
    target = write_target("d/rna.csv")
    ids = pd.read_csv("d/rna.csv").iloc[:, 0]
    pd.DataFrame({"sample": [*ids, "unsequenced"], "group": "Tumor"}).to_csv(
        "d/samples.csv", index=False
    )
    before = read_files("d")
    error = metbench_cli(*IMPUTE, target, "samples=d/samples.csv", "out=d", status=2).err
    assert "samples.csv was not written by" in error
    assert read_files("d") == before
    assert not Path("mlflow-artifacts").exists()


@pytest.mark.parametrize(
    "files", [("TCGA.KIRC.csv", "TCGA.KICH.csv"), ("b1/tpm.csv", "b2/tpm.csv")]
)
def test_impute_gives_each_target_its_own_default_directory(metbench_cli, write_target, files):
    targets = [write_target(file, first_row) for first_row, file in enumerate(files)]
    for target in [*targets, targets[1]]:
        metbench_cli(*IMPUTE, target)
    row_counts = [
        len(pd.read_csv(file)) for file in Path("outputs/impute").glob("*/imputed/random.csv")
    ]
    assert sorted(row_counts) == sorted(len(pd.read_csv(file)) for file in files)


def test_run_replaces_all_its_outputs_and_leaves_other_files(run_small, metbench_cli, tiny):
    run_small("targets=null", "methods=[random,group_mean]")
    for name in ("notes.txt", "tables/my_table.tex"):
        (OUT / name).write_text("mine")
    write_study(tiny.select(["cohort_b", "cohort_c"]), "other")
    run_small("study=other", "targets=[cohort_b]")
    assert list(read_files(OUT / "predictions")) == ["held_out/cohort_b/0/random.csv"]
    assert not (OUT / "predictions/held_out/cohort_a").exists()
    assert (OUT / "notes.txt").read_text() == (OUT / "tables/my_table.tex").read_text() == "mine"
    metbench_cli("report", "figures=false")
    assert (OUT / "predictions").exists()
    run_small("name=another")
    metbench_cli("report", "figures=false", "name=another", f"out={OUT}")
    assert not (OUT / "predictions").exists()


def test_report_of_an_unchanged_rerun_keeps_the_predictions(run_small, metbench_cli, search_runs):
    run_small()
    run_small()
    metbench_cli("report", "figures=false", f"run={search_runs('run')[0].info.run_id}")
    assert list(read_files(OUT / "predictions")) == ["held_out/cohort_a/0/random.csv"]


def test_analyze_keeps_the_results_that_other_settings_replace(metbench_cli):
    def analyze_groups(column):
        files = "metabolites=tiny/cohort_a/metabolites.csv", "samples=sheet.csv"
        metbench_cli("analyze", "analysis=association", *files, f"analysis.group={column}")
        return read_files("outputs/association")

    sheet = pd.read_csv("tiny/cohort_a/samples.csv")
    sheet.assign(arm=(sheet.index < 15).astype(int)).to_csv("sheet.csv", index=False)
    first = analyze_groups("group")
    assert analyze_groups("arm") != first
    analyze_groups("arm")
    [backup] = Path("outputs").glob("association-*")
    assert read_files(backup) == first


def test_run_refuses_to_overwrite_an_edited_output_and_restores_a_deleted_one(run_small):
    run_small()
    original = read_files(OUT)
    (OUT / "tables/leaderboard.tex").write_text("edited")
    assert "was edited" in run_small(status=2).err
    (OUT / "tables/leaderboard.tex").unlink()
    run_small()
    assert read_files(OUT) == original


def test_outputs_of_another_command_are_not_replaced(run_small, metbench_cli, write_target):
    metbench_cli(*IMPUTE, write_target("new.csv"), "out=new")
    assert "another kind" in run_small("out=new", status=2).err
    assert Path("new/imputed/random.csv").exists()


def test_output_directory_of_version_0_1_is_recognized(run_small):
    run_small()
    shutil.copytree(OUT, "old", ignore=shutil.ignore_patterns(".*"))
    report_files = {n: c for n, c in read_files("old").items() if not n.endswith(".csv")}
    lines = (
        f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in report_files.items()
    )
    Path("old/.report-files").write_text("".join(lines))
    for name in ("main_table", "ranking", "win_rates", "calibration", "classes", "importance"):
        Path("old", f"{name}.csv").unlink()  # 0.1.0 wrote none of these, nor studies.csv.
    Path("old/predictions/my_ensemble.csv").write_text("sample,mine")
    assert "studies.csv was not written by" in run_small("out=old", status=2).err
    Path("old/studies.csv").unlink()
    run_small("out=old", "targets=[cohort_b]")
    assert set(read_files("old/predictions")) == {
        "held_out/cohort_b/0/random.csv",
        "my_ensemble.csv",
    }


@pytest.mark.parametrize("move_count", range(4))
def test_interrupted_replacement_never_mixes_old_and_new(tmp_path, monkeypatch, move_count):
    def write_outputs(content):
        with OutputDirectory(tmp_path, "test", ["*.csv", "report.html"]).replace() as staging:
            for name in ("a.csv", "b.csv", "c.csv", "report.html"):
                (staging / name).write_text(content)

    def move_or_interrupt(source, destination):
        if len(read_files(tmp_path).keys() & {"a.csv", "b.csv", "c.csv"}) == move_count:
            raise KeyboardInterrupt
        Path(source).replace(destination)

    write_outputs("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_or_interrupt)
        write_outputs("new")
    assert set(read_files(tmp_path).values()) <= {b"new"}
    assert not (tmp_path / "report.html").exists()
    write_outputs("newer")
    assert list(read_files(tmp_path).values()) == [b"newer"] * 4


def test_file_that_appears_during_the_work_is_not_overwritten(tmp_path):
    outputs = OutputDirectory(tmp_path, "test", ["*.csv"])
    with pytest.raises(InputError, match="was not written by"), outputs.replace() as staging:
        (staging / "a.csv").write_text("ours")
        (tmp_path / "a.csv").write_text("theirs")
    assert read_files(tmp_path) == {"a.csv": b"theirs"}
