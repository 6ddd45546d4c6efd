import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation.metrics import score_prediction
from metbench.harness.evaluation.scoring import SCORER_VERSION, SCORES_FILE, read_fit, write_scores
from metbench.harness.tracking.schema import StudyRecord
from metbench.methods import Prediction, unit_ranks

GROUPS = ["Tumor", "Normal"] * 20


def predict_with_sd(truth):
    ranks = unit_ranks(truth + truth.iloc[::-1].to_numpy())
    return Prediction(ranks, 0.1 + ranks / 4)


def assert_same_tables(a, b):
    for name, table in a.tables.items():
        pd.testing.assert_frame_equal(b.tables[name], table, check_exact=True, obj=name)


def test_score_prediction_equals_the_scores_table(experiment):
    fit = experiment.fit("m", predict=predict_with_sd, groups=GROUPS)
    stored = experiment.add_run(fit).compute().scores.set_index("metabolite")
    prediction, truth, samples = read_fit(experiment.get_fit_directory(fit.run_id))
    scores = score_prediction(prediction, truth, samples["group"])
    pd.testing.assert_frame_equal(scores, stored[scores.columns], check_exact=True)
    shuffled = prediction.mean.iloc[::-1, ::-1]
    assert score_prediction(shuffled, truth)["rho"].equals(scores["rho"])


def test_scorer_version_covers_the_cached_numbers(experiment):
    """If these numbers change, stored caches are outdated: increment `SCORER_VERSION` too."""
    results = experiment.add_run(
        experiment.fit("m", predict=predict_with_sd, groups=GROUPS)
    ).compute()
    numbers = [
        results.scores.select_dtypes("number").sum().sum(),
        results.summary.filter(like="sd_error").sum().sum(),
        results.calibration["coverage"].sum(),
        results.leaderboard.at[0, "low"],
    ]
    assert (SCORER_VERSION, numbers) == (
        1,
        pytest.approx([501.2156, -0.0337, 5.5, 0.6348], abs=1e-4),
    )


def test_each_fit_is_scored_once(experiment):
    experiment.add_run(
        experiment.fit("best", 2), fit := experiment.fit("m", predict=predict_with_sd)
    )
    first = experiment.compute()
    (experiment.get_fit_directory(fit.run_id) / "prediction.parquet").unlink()
    assert_same_tables(first, experiment.compute())
    assert len(experiment.saved_files) == 2
    with pytest.raises(InputError, match="missing or damaged"):
        experiment.compute(metrics={"zero": lambda prediction, truth: 0})


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-20],
        lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:],
        lambda b: b"text",
    ],
)
def test_damaged_cache_is_recomputed(experiment, damage):
    fit = experiment.fit("m")
    expected = experiment.add_run(fit).compute()
    file = experiment.get_fit_directory(fit.run_id) / SCORES_FILE
    content = file.read_bytes()
    file.write_bytes(damage(content))
    assert_same_tables(expected, experiment.compute())
    assert file.read_bytes() == content


def test_write_scores_writes_the_cache(experiment):
    fit = experiment.fit("m")
    directory = experiment.get_fit_directory(fit.run_id)
    scores = write_scores(directory, *read_fit(directory))
    assert experiment.add_run(fit).compute().scores["rho"].tolist() == scores["rho"].tolist()
    assert not experiment.saved_files


def test_results_module_imports_no_slow_library():
    code = "import sys, metbench.harness.evaluation.results; print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numba", "scipy.stats", "statsmodels"} & set(output.stdout.split())


def test_results_have_all_columns_when_every_fit_failed(experiment):
    failed = experiment.add_run(experiment.fit("m", error="<b>boom</b>")).compute(baseline="m")
    assert failed.failed["error"].tolist() == ["<b>boom</b>"]
    assert failed.main_table["rank"].isna().all()
    assert "&lt;b&gt;boom" in failed._repr_html_()
    scored = experiment.add_run(experiment.fit("n")).compute()
    assert all(list(table) == list(scored.tables[name]) for name, table in failed.tables.items())
    experiment.deleted |= {"fit0", "fit1"}
    assert all(table.empty for table in experiment.compute().tables.values())


def test_baseline_q_is_corrected_over_its_comparisons_only(experiment):
    signals = {"a": 3, "base": 1, "c": 1.05, "d": 0.3}
    experiment.add_run(*(experiment.fit(name, signal) for name, signal in signals.items()))
    results = experiment.compute(baseline="base")
    table = results.main_table.set_index("method").loc[list(signals)]
    assert table["versus_baseline"].tolist() == ["better", "", "", "worse"]
    assert table["baseline"].tolist() == [False, True, False, False]
    others = table.drop("base")
    np.testing.assert_allclose(
        others["baseline_q"], multipletests(others["baseline_p"], method="holm")[1]
    )
    np.testing.assert_allclose(
        others["baseline_difference"], others["mean_rho"] - table.at["base", "mean_rho"]
    )
    assert set(others["baseline_p"]) < set(results.overall["sample_p"])


def test_ranking_compares_the_methods_that_cover_every_study(experiment):
    signals = {
        "a": [3, 3, 3],
        "b": [1.0, 0.4, 0.85],
        "c": [0.6, 1.5, 0.55],
        "d": [0, 0, 0],
        "partial": [9],
    }
    fits = [
        experiment.fit(m, s, f"s{i}") for m, values in signals.items() for i, s in enumerate(values)
    ]
    results = experiment.add_run(*fits).compute()
    ranking = results.ranking.set_index("method")
    assert ranking.index.tolist() == list(signals)
    np.testing.assert_allclose(ranking["mean_rank"], [1, 7 / 3, 8 / 3, 4, np.nan])
    np.testing.assert_allclose(ranking["win_rate"], [1, 5 / 9, 4 / 9, 0, np.nan])
    wins = results.win_rates.set_index(["method_a", "method_b"])
    assert wins.loc[[("b", "c"), ("c", "b")], "win_rate"].tolist() == pytest.approx([2 / 3, 1 / 3])
    np.testing.assert_allclose(
        wins["win_rate"].groupby("method_a").mean(), ranking["win_rate"].dropna()
    )
    assert wins.at[("c", "b"), "difference"] == pytest.approx(ranking["mean_rho"].diff()["c"])
    assert wins.index[wins["sample_q"] >= 0.05].tolist() == [("b", "c"), ("c", "b")]
    assert ranking["group_end"].dropna().to_dict() == {"b": pytest.approx(8 / 3)}
    first = results.main_table[results.main_table["study"] == "s0"]
    assert first["rank"].tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(first["mean_rank"], ranking.loc[first["method"], "mean_rank"])


@pytest.mark.parametrize(("rule", "count", "flagged"), [("mean", 5.7, 6), ("paper", 4, 4)])
def test_well_predicted_follows_the_rule(experiment, rule, count, flagged):
    successes = np.array([10, 10, 10, 9, 8, 6, 4, 0, 0, 0, 0, 0])
    fits = [
        experiment.fit(
            "m", repeat=i, groups=GROUPS, predict=lambda t, i=i: Prediction(t * (i < successes))
        )
        for i in range(10)
    ]
    results = experiment.add_run(*fits).compute(well_predicted=rule)
    for table in (results.summary, results.leaderboard, results.main_table):
        counts = table.loc[0, ["well_predicted", "well_predicted_mean", "well_predicted_paper"]]
        assert counts.tolist() == pytest.approx([count, 5.7, 4])
    assert results.leaderboard.at[0, "well_predicted_within"] == pytest.approx(count)
    assert results.metabolites["well_predicted"].sum() == flagged


def test_reproducible_counts_within_groups_where_there_are_groups(experiment):
    def predict_group(truth):
        return Prediction(truth * 0 + (truth[["m00"]].to_numpy() > 0))

    first = experiment.fit("m", predict=predict_group)
    truth = read_fit(experiment.get_fit_directory(first.run_id))[1]
    grouped = experiment.fit("m", predict=predict_group, groups=(truth["m00"] > 0).astype(str))
    results = experiment.add_run(
        grouped, experiment.fit("m", target="b", predict=Prediction)
    ).compute()
    row = results.reproducible.set_index("metabolite").loc["m00"]
    assert (row["well_predicted_in"], row["well_predicted_within_in"]) == (2, 1)
    assert row["rho_within"] == pytest.approx(0.5)


def test_classes_average_the_annotated_metabolites(experiment):
    classes = {"m00": "lipid", "m01": "lipid", "m02": "sugar"}
    fits = (experiment.fit("m", signal, target=t) for t, signal in (("a", 1), ("b", 0.1)))
    results = experiment.add_run(*fits, s=StudyRecord(classes=classes)).compute()
    expected = results.scores.groupby(results.scores["metabolite"].map(classes))["rho"].mean()
    table = results.classes.set_index("class")
    assert table["metabolites"].to_dict() == {"lipid": 2, "sugar": 1}
    np.testing.assert_allclose(table["mean_rho"], expected)


def test_calibration_has_only_the_methods_with_sd(experiment):
    def predict_median(truth):
        return Prediction(truth * 0 + 0.5, truth * 0 + 0.1)

    experiment.add_run(experiment.fit("m", predict=predict_median), experiment.fit("no_sd"))
    table = experiment.compute().calibration.set_index("level")
    assert set(table["method"]) == {"m"}
    # 15 of the ranks 0/40, ..., 39/40 lie within 0.196 of 0.5.
    assert table.loc[0.95, ["coverage", "scale"]].tolist() == [15 / 40, "rank"]


def test_importance_averages_over_fits_and_keeps_the_top_predictors(experiment):
    def fit(weights, **options):
        importance = pd.DataFrame({"m03": weights, "m01": {"g0": 1.0}})
        return experiment.fit(
            "m", predict=lambda t: Prediction(t, importance=importance), **options
        )

    many = {f"g{i}": -float(i) for i in range(1, 16)}
    experiment.add_run(fit(many), fit({"g15": -5.0, "x": 30.0}, target="b"), experiment.fit("n"))
    table = experiment.compute().importance
    assert table["metabolite"].tolist() == ["m01"] + ["m03"] * 10
    assert table[["rank", "predictor", "importance", "frequency"]].to_numpy()[:4].tolist() == [
        [1, "g0", 1, 1],
        [1, "x", 15, 0.5],
        [2, "g15", -10, 1],
        [3, "g14", -7, 0.5],
    ]
    np.testing.assert_allclose(table["rho"], 1)


def test_results_cite_the_studies_that_were_used(experiment):
    experiment.add_run(
        experiment.fit("m", study_settings={"reference_studies": ["atlas"]}),
        s=StudyRecord(notes=["A doubt."], citation="Li 2019.", terms="CC BY."),
        atlas=StudyRecord(citation="Tang 2023."),
        unused=StudyRecord(citation="Unused."),
    )
    # A study's record as a reference has no notes, and must not replace its own.
    experiment.add_run(experiment.fit("m", study="t"), s=StudyRecord())
    results = experiment.compute()
    assert results.citations == ["atlas: Tang 2023.", "s: Li 2019. CC BY."]
    assert results.notes == ["s: A doubt."]
    assert "<li>s: A doubt.</li>" in results._repr_html_()
