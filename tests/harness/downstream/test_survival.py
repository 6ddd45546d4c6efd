from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.examples import simulate_patients
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.survival import LEARNERS, Survival
from metbench.harness.downstream.survival.ensemble import BinaryForest

FAST = Survival(
    time="months",
    event="status",
    repeats=1,
    folds=3,
    sizes=[2, 5],
    learners=["svm_linear", "naive_bayes"],
)
SIGNATURE = [f"marker {i}" for i in range(1, 6)]
CHOICES = ["model", "kept", "features", "settings", "cv_kappa", "cv_auroc"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    inputs, analysis = Survival(repeats=1, folds=3, sizes=[4, 30]).create_example()
    out = tmp_path_factory.mktemp("survival")
    return inputs, analyze(analysis, inputs, out), out


@pytest.fixture
def inputs():
    return simulate_patients(60, 20)[0]


def test_survival_finds_a_planted_signature_and_beats_the_nomogram(planted):
    _, tables, _ = planted
    models = tables["survival"].set_index("model")
    assert list(models.index) == [*LEARNERS, "stack", "nomogram"]
    assert models.loc["stack", "auroc_low"] > max(0.6, models.loc["nomogram", "auroc"])
    assert set(tables["metabolites"]["metabolite"][:5]) == set(SIGNATURE)
    assert list(tables["enrichment"].query("q < 0.05")["pathway"]) == ["planted"]
    effects = tables["metabolites"].set_index("metabolite")["effect"]
    assert list(np.sign(effects[SIGNATURE])) == [1, 1, 1, -1, -1]


def test_survival_auroc_is_that_of_the_held_back_third(planted):
    _, tables, out = planted
    predictions, patients = tables["predictions"], tables["patients"]
    assert list(predictions["sample"]) == list(patients.query("part == 'held back'")["sample"])
    assert abs(len(predictions) - patients["label"].count() / 3) < 1
    for row in pd.read_csv(out / "survival.csv").itertuples():
        expected = roc_auc_score(predictions["label"] == "short", predictions[row.model])
        assert row.auroc == pytest.approx(expected)
    assert set(tables) <= set(Survival.table_names.split())
    assert "The stack has an AUROC of" in (out / "report.html").read_text(encoding="utf-8")


def test_nomogram_points_reproduce_its_predictions(planted):
    inputs, tables, _ = planted
    predictions, scale = tables["predictions"].set_index("sample"), tables["nomogram_scale"]
    terms = tables["nomogram"].set_index("covariate")
    position = (inputs.get_covariates(["age", "stage"], predictions.index) - terms["low"]) / (
        terms["high"] - terms["low"]
    )
    total = (position * terms["points_at_high"] + (1 - position) * terms["points_at_low"]).sum(
        axis=1
    )
    log_odds = np.interp(total, scale["total_points"], special.logit(scale["probability"]))
    np.testing.assert_allclose(log_odds, predictions["nomogram"], atol=1e-9)


def test_survival_auroc_centers_on_one_half_for_shuffled_labels():
    inputs, runs = simulate_patients(60, 40)[0], []
    for seed in range(16):
        shuffled = inputs.samples.sample(frac=1, random_state=seed).set_axis(inputs.samples.index)
        analysis = replace(FAST, min_auroc=0.5, sizes=[3], seed=seed)
        runs.append(analysis.run(replace(inputs, samples=shuffled))["survival"])
    models = pd.concat(runs).groupby("model")
    assert models.size()["stack"] >= 6
    assert (abs(models["auroc"].mean() - 0.5) < 3 * models["auroc"].sem()).all()
    # Ranking the features outside the folds would lift this far higher.
    assert models["cv_auroc"].mean()["svm_linear"] < 0.62


def test_survival_chooses_nothing_by_held_back_patients(inputs):
    analysis = replace(FAST, covariates=["age"])
    before = analysis.run(inputs)
    first, *others = before["predictions"]["sample"]
    metabolites, samples = inputs.metabolites.copy(), inputs.samples.copy()
    metabolites.loc[others] = metabolites.loc[others].to_numpy()[:, ::-1] * 100
    samples.loc[others, "age"] = np.nan
    after = analysis.run(replace(inputs, metabolites=metabolites, samples=samples))
    assert "stack" in list(before["survival"]["model"])
    assert not before["survival"]["auroc"].equals(after["survival"]["auroc"])
    for table, columns in {"survival": CHOICES, "metabolites": ["metabolite", "rank_sum"]}.items():
        pd.testing.assert_frame_equal(before[table][columns], after[table][columns])
    pd.testing.assert_frame_equal(before["predictions"][:1], after["predictions"][:1])
    pls = [run["patients"].set_index("sample").loc[first, "pls_1"] for run in (before, after)]
    assert pls[0] == pytest.approx(pls[1])


def test_survival_ignores_order_and_normal_tissue(inputs):
    ids = inputs.samples.index
    normals = ids.map("a normal of {}".format)
    metabolites = pd.concat([inputs.metabolites, inputs.metabolites[::-1].set_axis(normals)])
    samples = pd.concat(
        [
            inputs.samples.assign(group="Tumor"),
            inputs.samples.assign(group="Normal").set_axis(normals),
        ]
    )
    mixed = replace(inputs, metabolites=metabolites.iloc[::-1, ::-1], samples=samples)
    pd.testing.assert_frame_equal(FAST.run(mixed)["survival"], FAST.run(inputs)["survival"])


def test_survival_does_not_label_a_patient_censored_before_the_cut(inputs):
    samples = inputs.samples.copy()
    samples.loc[samples.index[:4], "months"] = [29.9, 29.9, 30, 30]
    samples.loc[samples.index[:4], "status"] = ["dead", "alive", "dead", "alive"]
    patients = replace(FAST, cut=30).run(replace(inputs, samples=samples))["patients"]
    assert list(patients["label"][:4].fillna("none")) == ["short", "none", "long", "long"]
    assert patients["part"].isna().equals(patients["label"].isna())


def test_survival_drops_an_empty_row(inputs):
    metabolites = inputs.metabolites.copy()
    metabolites.iloc[0] = np.nan
    patients = FAST.run(replace(inputs, metabolites=metabolites))["patients"]
    assert list(patients["sample"]) == list(metabolites.index[1:])


def test_survival_reports_that_no_learner_is_kept(inputs):
    noise = replace(inputs, metabolites=inputs.metabolites.drop(columns=SIGNATURE))
    analysis = replace(FAST, min_auroc=0.95)
    tables = analysis.run(noise)
    assert list(tables["survival"]["model"]) == list(FAST.learners)
    assert not tables["survival"]["kept"].any() and tables["metabolites"]["rank"].isna().all()
    assert analysis.build_document(tables).lead[0].startswith("No learner reached")


def test_survival_runs_the_same_procedure_on_rna(inputs):
    logs = np.log2(inputs.metabolites)
    models = FAST.run(replace(inputs, rna=logs))["survival"].set_index("model")
    assert models.loc["rna_alone", "auroc"] == models.loc["stack", "auroc"]
    noise = replace(inputs, rna=logs.drop(columns=SIGNATURE))
    assert FAST.run(noise)["survival"].set_index("model").loc["rna_alone", "auroc"] < 0.7


def test_survival_chooses_each_metabolites_test_by_normality():
    labels = pd.Series(["long"] * 30 + ["short"] * 30)
    quantiles = np.tile(stats.norm.ppf(np.linspace(0.02, 0.98, 30)), 2) + 0.5 * (labels == "short")
    levels = pd.DataFrame({"bell": quantiles, "skewed": np.exp(2 * quantiles)})
    samples = pd.DataFrame({"months": np.where(labels == "short", 1, 9), "status": "dead"})
    tables = FAST.run(Inputs(levels - 100, samples=samples))
    tests = tables["metabolites"].set_index("metabolite").sort_index()
    long, short = levels[:30], levels[30:]
    assert list(tests["test"]) == ["t", "rank-sum"]
    assert tests["p"]["bell"] == pytest.approx(stats.ttest_ind(long, short).pvalue[0])
    assert tests["p"]["skewed"] == pytest.approx(stats.mannwhitneyu(long, short).pvalue[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": "days"}, "no column 'days' for analysis.time"),
        ({"covariates": ["grade"]}, "no column 'grade' for analysis.covariates"),
        ({"cut": 1000}, "0 were followed for that long"),
        ({"cut": "mean"}, "cut\n.*valid number"),
        ({"learners": ["svm"]}, "learners must be some of"),
        ({"sizes": 5}, "sizes\n"),
        ({"held_back": 33}, "held_back\n.*less than or equal to"),
        ({"folds": 1}, "folds\n.*greater than or equal to 2"),
        ({"repeats": True}, "expected a number"),
        ({"covariates": ["sex"]}, "the same for all these 56 samples"),
    ],
)
def test_survival_rejects_invalid_settings(inputs, settings, message):
    with pytest.raises(ValueError, match=message):
        replace(FAST, **settings).run(replace(inputs, samples=inputs.samples.assign(sex="F")))


def test_survival_keeps_duplicated_patients_on_one_side(inputs):
    rna = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 200)), inputs.samples.index)
    tables = inputs.metabolites, rna, inputs.samples.drop(columns="subject")
    metabolites, rna, samples = (pd.concat([x, x.add_suffix(" copy", axis=0)]) for x in tables)
    patients = FAST.run(Inputs(metabolites, rna, samples=samples))["patients"]
    assert patients.groupby(patients["sample"].str[:11])["part"].nunique().max() == 1


def test_binary_forest_matches_scikit_learns_forest_within_seed_noise():
    rng, y = np.random.default_rng(0), (np.arange(160) % 4 == 0).astype(int)
    x = rng.normal(size=(160, 6)) + np.outer(y, [2, 1, 0, 0, 0, 0])
    actual = BinaryForest(300).fit(x[:60], y[:60])
    expected = RandomForestClassifier(300, class_weight="balanced", random_state=0).fit(
        x[:60], y[:60]
    )
    assert np.abs(actual.predict_proba(x[60:]) - expected.predict_proba(x[60:])).mean() < 0.03
    np.testing.assert_allclose(
        actual.feature_importances_, expected.feature_importances_, atol=0.06
    )
