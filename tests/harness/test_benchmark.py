"""Running and reporting, through the command line."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from metbench.datasets.writing import write_study
from metbench.harness import InputError, benchmark, get_split, score_prediction
from metbench.harness.splitters import HeldOut
from metbench.methods.controls import Random
from metbench.methods.ridge import Ridge

OUT = Path("outputs/metbench")


def read_report_files(directory):
    files = (
        p for p in Path(directory).rglob("[!.]*") if p.is_file() and "predictions" not in p.parts
    )
    return {file.relative_to(directory): file.read_bytes() for file in files}


def test_run_is_logged_and_reported_again_byte_for_byte(
    metbench_cli, read_table, search_runs, workdir, monkeypatch, tiny
):
    printed = metbench_cli("run", "study=tiny", "methods=[ridge,random]", "repeats=3").out
    assert "winner" in printed
    scores, summary, comparisons = map(read_table, ("scores", "summary", "comparisons"))
    assert len(summary) == 3 * 3 * 2

    selection = "splitter == 'held_out' and target == 'cohort_b'"
    rho = scores.query(selection).groupby(["metabolite", "method"])["rho"].median().unstack()
    pair = comparisons.query(selection).iloc[0]
    assert pair["wilcoxon_p"] == pytest.approx(stats.wilcoxon(rho["random"], rho["ridge"]).pvalue)
    difference = (rho[pair["method_a"]] - rho[pair["method_b"]]).mean()
    assert pair["difference"] == pytest.approx(difference)
    assert pair["low"] < pair["difference"] < pair["high"]
    board = read_table("leaderboard").query("splitter == 'held_out'").set_index("method")
    means = summary.query("splitter == 'held_out'").groupby("method")["mean_rho"].mean()
    np.testing.assert_allclose(board["mean_rho"], means[board.index])
    assert board["behind_best"].to_dict() == {"ridge": False, "random": True}
    prediction = pd.read_csv(OUT / "predictions/held_out/cohort_b/1/ridge.csv", index_col=0)
    assert prediction.index.tolist() == tiny.cohorts["cohort_b"].rna.index.tolist()

    [parent], fits = search_runs("run"), search_runs("fit")
    assert len(fits) == 27 + 21  # ridge is deterministic, and held_out's repeats are identical.
    assert {fit.data.tags["mlflow.parentRunId"] for fit in fits} == {parent.info.run_id}
    assert {run.data.tags["metbench.format"] for run in [parent, *fits]} == {"2"}
    assert {"median_rho", "well_predicted", "seconds", "peak_mb"} <= fits[0].data.metrics.keys()
    key = "wilcoxon_p/held_out/cohort_b/random vs ridge"
    assert parent.data.metrics[key] == pytest.approx(pair["wilcoxon_p"])

    original = read_report_files(OUT)
    shutil.rmtree("tiny")
    monkeypatch.chdir(workdir.rename(workdir.with_name("moved é 100%")))
    metbench_cli("report", "out=again")
    assert read_report_files("again") == original
    metbench_cli("export", "out=export")
    Path("export/runs/of_another_store").mkdir()
    assert "other runs" in metbench_cli("export", "out=export", status=2).err
    shutil.rmtree("mlflow-artifacts")
    metbench_cli("report", "from=export")
    assert read_report_files(OUT) == original
    assert "mlflow-artifacts" in metbench_cli("report", status=2).err


def test_scores_depend_on_neither_file_order_nor_worker_count(run_small):
    common = "methods=[mirth,random]", "splitters=[held_out,feature_mask,sample_mask]"
    run_small(*common, "workers=1", "out=one")
    for file in Path("tiny").glob("*/*.csv*"):
        content = pd.read_csv(file, index_col=0, dtype=str)
        content.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1).to_csv(file)
    run_small(*common, "workers=2", "refit=true", "out=two")
    assert Path("one/scores.csv").read_bytes() == Path("two/scores.csv").read_bytes()


def test_rho_within_covers_the_same_targets_as_rho(run_small, read_table):
    next(Path("tiny/cohort_b").glob("samples.*")).unlink()
    run_small("targets=null")
    a, b, c = read_table("summary").itertuples()
    expected = np.mean([a.mean_rho_within, b.mean_rho, c.mean_rho_within])
    assert read_table("leaderboard")["mean_rho_within"].tolist() == pytest.approx([expected])


def test_swept_rows_are_labeled_and_can_be_renamed_or_chosen(
    metbench_cli, run_small, write_method, read_table, search_runs
):
    def report(*overrides):
        metbench_cli("report", "figures=false", *overrides)
        return read_table("leaderboard").set_index("method")

    run_small("methods=[random]", write_method()[1], "+methods.mine.shift=2,10", "-m")
    assert (OUT / "1" / "scores.csv").exists()
    assert search_runs("run")[0].info.run_name.startswith("#1 shift=10")
    assert search_runs("run")[0].data.params["methods.mine.shift"] == "10"
    board = report()
    assert board["swept"].to_dict() == {
        "mine(shift=2)": True,
        "mine(shift=10)": True,
        "random": False,
    }
    assert not board.loc[board["swept"], "best"].any()
    assert sorted(read_table("sweeps")["value"]) == [2, 10]
    chosen = report("chosen=[mine(shift=2)]").loc["mine(shift=2)"]
    assert (chosen["swept"], chosen["settings_tried"]) == (False, 2)
    renamed = report("methods=[mine(shift=2),random]", "labels={mine(shift=2):Mine (α=2)}")
    assert set(renamed.index) == {"Mine (α=2)", "random"}
    assert set(report(f"run={search_runs('run')[-1].info.run_id}").index) == {"mine", "random"}
    assert "Choose from" in metbench_cli("report", "methods=[lasso]", status=2).err


def test_tuning_learning_curves_and_downstream_scores_reach_the_report(
    run_small, write_method, read_table
):
    options = "+tune.mine.shift=[0,1,2]", "reference_fraction=[0.7,1]", "downstream=[association]"
    printed = run_small(*write_method(), *options, "figures=true").out
    assert "Tuning mine: 12 trials of 3 settings, about" in printed
    assert read_table("tuning").groupby("splitter")["chosen"].sum().tolist() == [1, 1]
    assert read_table("sweeps")["value"].tolist() == [0.7, 1]
    assert "effect_rho" in set(read_table("downstream")["measure"])
    assert len(json.loads(next(Path("mlflow-artifacts").rglob("tuning.json")).read_text())) == 6
    assert (OUT / "predictions/held_out(reference_fraction=0.7)/cohort_a/0/mine.csv").exists()
    report = (OUT / "report.md").read_text()
    assert "reference_fraction" in report
    assert "shift" in report


def test_several_studies_share_one_run_and_keep_their_own_by_subject(
    run_small, read_table, search_runs, simulated
):
    write_study(simulated(seed=1), "other")
    with Path("other/study.yaml").open("a") as file:
        file.write("by_subject: false\ncitation: Other et al.\n")
    run_small("study=[tiny,other]", "methods=[ridge,random]", "baseline=random", "repeats=5")
    main = read_table("main_table")
    assert set(zip(main["study"], main["splitter"], strict=True)) == {
        ("tiny", "held_out"),
        ("other", "held_out"),
    }
    assert main.query("method == 'ridge'")["versus_baseline"].tolist() == ["better"] * 2
    assert read_table("ranking").set_index("method").at["ridge", "win_rate"] == 1
    assert len(search_runs("run")) == 1
    by_subject = {
        (f.data.params["study"], f.data.params["splitter.by_subject"]) for f in search_runs("fit")
    }
    assert by_subject == {("tiny", "true"), ("other", "false")}
    assert "Other et al." in (OUT / "report.md").read_text()
    assert (OUT / "predictions/other/held_out/cohort_a/4/ridge.csv").exists()


def test_reference_studies_join_the_reference_and_list_their_matches(run_small, read_table, tiny):
    write_study(tiny.select(["cohort_a"]), "own")
    write_study(tiny.select(["cohort_b", "cohort_c"]), "theirs")
    run_small("study=own", "reference_studies=[theirs]", "methods=[ridge]", "targets=null")
    joined = read_table("scores")
    assert set(joined["target"]) == {"cohort_a"}
    assert set(joined["metabolite"]) <= set(read_table("metabolite_matches")["metabolite"])
    run_small("methods=[ridge]", "out=whole")
    np.testing.assert_allclose(joined["rho"], read_table("scores", "whole")["rho"], atol=0.02)


def test_partial_run_says_that_the_experiment_holds_more(run_small, metbench_cli):
    assert "this run only" not in run_small("targets=null").out
    complete = (OUT / "tables/main_table.tex").read_text()
    assert "this run only" in run_small().out
    assert "partial" in (OUT / "tables/main_table.tex").read_text().lower()
    metbench_cli("report", "figures=false")
    assert (OUT / "tables/main_table.tex").read_text() == complete


def test_run_repeats_the_doubts_of_check_in_its_output_and_report(run_small, metbench_cli):
    Path("tiny/cohort_b/samples.csv").unlink()
    doubt = "no subjects are listed"
    assert doubt in metbench_cli("check", "study=tiny").out
    assert doubt in run_small().out
    assert doubt in (OUT / "report.md").read_text()


@pytest.mark.parametrize("splitter", ["feature_mask", "kfold"])
def test_get_split_and_score_prediction_equal_the_command_line(run_small, read_table, splitter):
    run_small("methods=[ridge,random]", f"splitters=[{splitter}]", "repeats=2", "seed=3")
    split = get_split("tiny", splitter, target="cohort_a", repeat=1, seed=3)
    for name, method in {"ridge": Ridge(), "random": Random()}.items():
        prediction = split.combine_predictions(
            [method.predict(fold.problem) for fold in split.folds]
        )
        expected = (
            read_table("scores")
            .query(f"method == '{name}' and repeat == 1")
            .set_index("metabolite")
        )
        columns = ["rho", "p", "q", "well_predicted"]
        pd.testing.assert_frame_equal(
            score_prediction(prediction, split.truth)[columns], expected[columns]
        )


def test_problem_has_a_usable_output_directory_and_displays_as_html(tiny):
    problem = get_split(tiny).problem
    assert list(problem.output_directory.iterdir()) == []
    assert "cohort_b" in problem._repr_html_()
    assert problem.metabolite_annotations["class"].notna().any()


def test_benchmark_refuses_an_unknown_keyword(workdir):
    with pytest.raises(InputError, match="repeat:"):
        benchmark("tiny", {"random": Random()}, repeat=3)


def test_python_api_and_command_line_share_their_fits(run_small):
    run_small()
    options = {"targets": "cohort_a", "repeats": 1, "figures": False, "out": "api"}
    results = benchmark("tiny", {"random": Random()}, splitters={"held_out": HeldOut()}, **options)
    assert results.runs[0].fits[0].reused
    assert read_report_files("api") == read_report_files(OUT)


def test_store_that_needs_repair_names_the_command(run_small, metbench_cli, client, search_runs):
    run_small()
    client.delete_experiment(search_runs("run")[0].info.experiment_id)
    assert "mlflow experiments restore" in run_small(status=2).err
    shutil.copy("mlflow.db", "old.db")
    with sqlite3.connect("old.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    assert (
        "mlflow db upgrade" in metbench_cli("report", "tracking_uri=sqlite:///old.db", status=2).err
    )


def test_paper_experiment_on_ccrcc_prints_its_counts_beside_the_papers(run_small, read_table):
    Path("tiny").rename("ccrcc")  # A directory of that name takes the place of the download.
    Path("ccrcc/cohort_a").rename("ccrcc/RC18")
    printed = run_small("experiment=paper", "study=ccrcc", "targets=[RC18]", "methods=[ridge]").out
    [row] = read_table("summary").itertuples()
    assert re.search(
        rf"RC18 +ridge +{row.metabolites} +709 +{row.well_predicted_paper:.0f}\b", printed
    )
    assert "67%" in printed


def test_fetch_makes_a_public_study_available_offline(metbench_cli, real_data, monkeypatch):
    monkeypatch.setenv("METBENCH_CACHE", "cache")
    metbench_cli("fetch", "study=[ccle]")
    Path("empty").mkdir()
    monkeypatch.setenv("METBENCH_MIRROR", "empty")
    assert "lung" in metbench_cli("check", "study=ccle").out
    assert "cache" in metbench_cli("check", "study=rat", status=2).err
