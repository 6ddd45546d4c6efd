"""A stored fit is reused exactly when fitting again would give the same result."""

import json
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def count_fits(run_small):
    """A function that runs a small benchmark, and returns how many fits it had to run."""
    return lambda *overrides: int(re.search(r"(\d+) fits to run", run_small(*overrides).out)[1])


def test_run_fits_only_what_is_new(count_fits, metbench_cli, write_method, read_table):
    _, mine = write_method("gene = choice.GENE", header="import choice")
    Path("choice.py").write_text("GENE = 0")
    assert count_fits() == 1
    assert count_fits(mine) == 1
    first = read_table("scores")
    assert count_fits("methods=[mine,random]", mine) == 0
    Path("choice.py").write_text("GENE = 1 + 1")
    assert count_fits(mine) == 1
    assert not read_table("scores").equals(first)
    Path("choice.py").write_text("GENE = 0")
    assert count_fits(mine) == 0
    metbench_cli("report", "out=merged", "figures=false")
    assert read_table("scores", "merged").equals(first)
    assert count_fits("repeats=2") == 1
    assert count_fits("refit=true") == 1


def test_deterministic_method_is_fitted_once_per_distinct_split(count_fits, read_table):
    options = "methods=[group_mean]", "splitters=[held_out,sample_mask]"
    assert count_fits(*options, "repeats=3") == 1 + 3
    assert read_table("summary")["repeats"].tolist() == [3, 3]
    assert count_fits(*options, "seed=1") == 1


def test_subclass_does_not_inherit_the_claim_to_be_deterministic(count_fits):
    source = "from metbench.methods.controls import GroupMean\nclass Child(GroupMean): pass"
    Path("child.py").write_text(source)
    assert count_fits("methods=[]", "+methods.child._target_=child.Child", "repeats=2") == 2


def test_files_that_several_threads_read_are_all_recorded(run_small, write_method):
    Path("parts").mkdir()
    for index in range(200):
        Path("parts", str(index)).write_text("a")
    body = "list(ThreadPoolExecutor(8).map(lambda i: open(f'parts/{i}').read(), range(200)))"
    run_small(*write_method(body, "from concurrent.futures import ThreadPoolExecutor"))
    inputs = json.loads(next(Path("mlflow-artifacts").rglob("inputs.json")).read_text())
    assert sum(key.startswith("file:parts/") for key in inputs) == 200


def test_changed_data_is_fitted_again_and_never_paired_with_old_fits(
    count_fits, metbench_cli, read_table
):
    count_fits("methods=[random,group_mean]", "repeats=2")
    file = next(Path("tiny/cohort_a").glob("metabolites.*"))
    levels = pd.read_csv(file, index_col=0)
    levels.iloc[0] *= np.arange(1, levels.shape[1] + 1)
    levels.to_csv(file)
    assert count_fits() == 1
    assert "group_mean on an earlier version" in metbench_cli("report", "figures=false").out
    assert read_table("comparisons").empty
    assert read_table("summary")["repeats"].tolist() == [1]


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("", "gene = len(open('pri' + 'or').read())"),
        ("GENE = len(pathlib.Path('pri' + 'or').read_text())", "gene = GENE"),
        ("", "gene = len(pd.read_csv(os.path.join('.', 'prior')).columns[0])"),
        ("", "gene = len(os.listdir('entries'))"),
        ("", "gene = len(os.environ.get('MY_TOKEN', ''))"),
        ("GENE = len(os.getenv('MY_TOKEN', ''))", "gene = GENE"),
        ("", "gene = len(os.environ.copy().get('MY_TOKEN', ''))"),
        ("import importlib", "gene = importlib.import_module('plug' + 'in').GENE"),
        ("", "gene = int(pathlib.Path('fl' + 'ag.' + 'txt').exists())"),
        ("import numpy", "gene = len(numpy.fromfile('prior', 'u1'))"),
    ],
)
def test_fit_is_repeated_after_a_change_to_what_it_read(
    count_fits, write_method, monkeypatch, header, body
):
    mine = write_method(body, header)
    Path("prior").write_text("a")
    Path("plugin.py").write_text("GENE = 0")
    Path("entries").mkdir()
    assert (count_fits(*mine), count_fits(*mine)) == (1, 0)
    Path("prior").write_text("ab")
    Path("plugin.py").write_text("GENE = 10")
    Path("entries/new").touch()
    Path("flag.txt").touch()
    monkeypatch.setenv("MY_TOKEN", "s3cr3t")
    assert count_fits(*mine) == 1
    assert not any(b"s3cr3t" in f.read_bytes() for f in Path().rglob("*") if f.is_file())


@pytest.mark.parametrize("reader", ["open('prior')", "os.popen('cat prior')"])
def test_report_never_averages_fits_that_read_different_data(
    run_small, metbench_cli, write_method, read_table, reader
):
    mine = write_method(f"gene = len({reader}.read())")
    Path("prior").write_text("a")
    run_small(*mine, "targets=null")
    Path("prior").write_text("ab")
    run_small(*mine)
    metbench_cli("report", "figures=false")
    assert read_table("summary")["target"].tolist() == ["cohort_a"]


def test_fit_that_starts_a_process_is_reused_only_if_it_declares_its_inputs(
    run_small, count_fits, write_method
):
    mine = write_method("os.system('true')")
    assert "will not be reused: it starts another process" in run_small(*mine).out
    assert count_fits(*mine) == 1
    write_method("os.system('true')")
    with Path("mine.py").open("a") as file:
        file.write("    declares_inputs = True\n")
    assert (count_fits(*mine), count_fits(*mine)) == (1, 0)


def test_script_behind_a_command_wrapper_is_never_stale(count_fits, read_table):
    Path("wrapper.sh").write_text(f'exec {sys.executable} "fit.py" "$1"')
    source = """
import sys, pandas as pd
rna = pd.read_csv(sys.argv[1] + "/rna.csv", index_col=0)
names = pd.read_csv(sys.argv[1] + "/target_metabolites.csv")["metabolite"]
pd.DataFrame(dict.fromkeys(names, SIGN * rna.iloc[:, 0])).to_csv(sys.argv[1] + "/mean.csv")
"""
    mine = (
        "methods=[]",
        "+methods.mine._target_=metbench.methods.Command",
        "+methods.mine.command=[sh,wrapper.sh]",
    )
    scores = []
    for sign in ("1", "-1"):
        Path("fit.py").write_text(source.replace("SIGN", sign))
        assert count_fits(*mine) == 1
        scores.append(read_table("scores")["rho"])
    np.testing.assert_allclose(scores[0], -scores[1])


def test_failed_fit_is_reported_and_tried_again(
    run_small, count_fits, write_method, read_table, search_runs
):
    _, mine = write_method("gene = int(open('gene').read())")
    assert "FileNotFoundError" in run_small(mine, status=1).out
    statuses = read_table("summary").set_index("method")["status"]
    assert statuses.to_dict() == {"mine": "failed", "random": "ok"}
    [fit] = [fit for fit in search_runs("fit") if fit.info.status == "FAILED"]
    assert "FileNotFoundError" in fit.data.tags["metbench.error"]
    Path("gene").write_text("0")
    assert count_fits(mine) == 1


def test_damaged_or_deleted_fit_is_not_reused(count_fits, metbench_cli, client, search_runs):
    count_fits()
    next(Path("mlflow-artifacts").rglob("prediction.parquet")).write_bytes(b"")
    assert count_fits() == 1
    client.delete_run(search_runs("fit")[0].info.run_id)
    assert "deleted" in metbench_cli("report", "figures=false").out
    assert count_fits() == 1


def test_method_edited_during_its_fit_is_not_reused(count_fits, write_method):
    mine = write_method("open('mine.py', 'a').write('#')")
    original = Path("mine.py").read_text()
    count_fits(*mine)
    Path("mine.py").write_text(original)
    assert count_fits(*mine) == 1


def test_fit_is_found_behind_a_full_page_of_newer_runs(count_fits, search_runs):
    count_fits()
    [fit] = search_runs("fit")
    newer = [(str(n), fit.info.experiment_id, fit.info.start_time + 1) for n in range(1000)]
    with sqlite3.connect("mlflow.db") as connection:  # MLflow's client would take half a minute.
        connection.executemany(
            "INSERT INTO runs (run_uuid, experiment_id, start_time, user_id, status, "
            "lifecycle_stage) VALUES (?, ?, ?, '', 'FAILED', 'active')",
            newer,
        )
        tags = [run[:1] for run in newer]
        connection.executemany("INSERT INTO tags VALUES ('metbench.kind', 'fit', ?)", tags)
    assert fit.info.run_id not in {run.info.run_id for run in search_runs("fit")}
    assert count_fits("methods=[random,group_mean]") == 1


def test_fits_are_reused_across_experiments_and_survive_their_deletion(
    count_fits, metbench_cli, client, read_table
):
    count_fits("name=first")
    assert count_fits("name=second") == 0
    first = client.get_experiment_by_name("first")
    client.delete_experiment(first.experiment_id)
    shutil.rmtree(first.artifact_location.removeprefix("file://"))
    metbench_cli("report", "name=second", "out=again", "figures=false")
    assert read_table("scores", "again").equals(read_table("scores", "outputs/first"))
    assert count_fits("name=second") == 0


class TestImport:
    THEIRS = "tracking_uri=sqlite:///theirs/mlflow.db"

    @pytest.fixture
    def export(self, run_small, metbench_cli, empty_store):
        Path("theirs").mkdir()
        Path("theirs/mlflow.db").write_bytes(empty_store.read_bytes())
        run_small(self.THEIRS, "methods=[random,group_mean]", "repeats=2", "out=theirs/out")
        metbench_cli("export", self.THEIRS, "out=export")
        return Path("export")

    def test_import_is_idempotent_and_its_fits_are_reported_and_reused(
        self, export, metbench_cli, count_fits, search_runs, read_table
    ):
        assert "new runs 1, fits 3" in metbench_cli("import", "from=export").out
        assert "new runs 0" in metbench_cli("import", "from=export").out
        assert len(search_runs("fit")) == 3
        metbench_cli("report", "figures=false")
        assert read_table("summary").equals(read_table("summary", "theirs/out"))
        assert count_fits("methods=[random,group_mean,knn]", "repeats=2") == 1

    def test_import_does_not_supersede_local_fits(
        self, export, metbench_cli, run_small, read_table
    ):
        file = next(Path("tiny/cohort_a").glob("metabolites.*"))
        pd.read_csv(file, index_col=0).iloc[:, 1:].to_csv(file)
        run_small()
        local = read_table("scores")
        metbench_cli("import", "from=export")
        metbench_cli("report", "figures=false")
        assert read_table("scores").equals(local)

    def test_import_refuses_paths_that_leave_the_export(self, export, metbench_cli):
        Path("private.txt").write_text("private")
        link = next(export.glob("fits/*")) / "link.txt"
        link.symlink_to(Path("private.txt").absolute())
        assert "symbolic link" in metbench_cli("import", "from=export", status=2).err
        link.unlink()
        index = json.loads((export / "runs.json").read_text())
        (export / "runs.json").write_text(json.dumps(index | {"fits": ["../../tiny"]}))
        assert "not the ID of a run" in metbench_cli("import", "from=export", status=2).err
        assert not Path("mlflow-artifacts").exists()

    def test_import_runs_no_code_that_the_export_names(self, export, metbench_cli):
        Path("named.py").write_text("open('executed', 'w')")
        for file in export.rglob("run.json"):
            file.write_text(
                file.read_text().replace("metbench.methods.controls.GroupMean", "named.X")
            )
        metbench_cli("import", "from=export")
        metbench_cli("report", "figures=false")
        assert not Path("executed").exists()
