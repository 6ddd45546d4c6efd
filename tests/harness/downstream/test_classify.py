from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score, roc_auc_score

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.classify import Classify
from metbench.harness.downstream.examples import simulate_tissues
from metbench.harness.downstream.inputs import Inputs

pytest.importorskip("shap", reason="the extra `analyses` is not installed")

MARKER_COUNT = 4
FAST = Classify(trees=10, folds=2)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    inputs, analysis = Classify(folds=2).create_example()
    out = tmp_path_factory.mktemp("classify")
    return analyze(analysis, inputs, out), out


@pytest.fixture
def inputs():
    """Two classes and one layer."""
    simulated = simulate_tissues(20, 12)[0]
    group = simulated.samples["group"].replace({"type A": "cancer", "type B": "cancer"})
    return Inputs(rna=simulated.rna, samples=simulated.samples.assign(group=group))


def get_scores(predictions):
    return predictions.set_index("sample").filter(like="score: ")


def test_vote_beats_each_layer_when_each_marks_one_class(planted):
    tables, out = planted
    layers = pd.read_csv(out / "classify.csv", index_col="layer")
    assert list(layers.index) == ["rna", "metabolites", "flux", "vote"]
    assert list(layers[["accuracy", "f1", "auroc"]].idxmax()) == ["vote"] * 3
    assert layers["auroc"].min() > 0.65 and layers.loc["vote", "auroc"] > 0.95
    assert list(tables["models"]["model"]) == ["forest", "svm"] * 3
    assert set(tables) <= set(Classify.table_names.split())
    assert "The vote of the layers" in (out / "report.html").read_text(encoding="utf-8")


def test_vote_is_the_mean_of_the_forests(planted):
    forests = planted[0]["predictions"].query("model == 'forest'")
    mean = get_scores(forests.query("layer != 'vote'")).groupby("sample").mean()
    pd.testing.assert_frame_equal(get_scores(forests.query("layer == 'vote'")), mean)


def test_classify_metrics_match_scikit_learn(planted):
    tables, _ = planted
    for row in tables["classify"].itertuples():
        query = f"layer == {row.layer!r} and model == 'forest'"
        calls, classes = tables["predictions"].query(query), tables["classes"].query(query)
        pair = calls["class"].astype(str), calls["called"].astype(str)
        assert row.accuracy == pytest.approx(accuracy_score(*pair))
        assert row.f1 == pytest.approx(f1_score(*pair, average="macro"))
        assert row.auroc == pytest.approx(
            roc_auc_score(pair[0], get_scores(calls), multi_class="ovr")
        )
        for column, score in {"precision": precision_score, "recall": recall_score}.items():
            np.testing.assert_allclose(classes[column], score(*pair, average=None, zero_division=0))


def test_shap_finds_the_planted_features_and_their_pathway(planted):
    tables, _ = planted
    for _, features in tables["shap"].groupby("layer"):
        numbers = features["feature"].str.split().str[1].astype(int)
        assert set(numbers[:MARKER_COUNT]) == set(range(1, MARKER_COUNT + 1))
    enriched = tables["enrichment"].query("q < 0.1")
    assert enriched[["layer", "pathway"]].to_numpy().tolist() == [
        ["rna", "planted"],
        ["metabolites", "planted"],
    ]


def test_classify_keeps_replicates_on_one_side_even_if_no_subject_is_listed():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    ids = [f"s{i:03}" for i in range(len(subject))]
    values = rng.normal(size=(60, 200))[subject] + rng.normal(0, 0.3, (180, 200))
    samples = pd.DataFrame({"subject": subject, "group": subject % 2}, ids).astype(str)
    listed = Inputs(rna=pd.DataFrame(values, ids).add_prefix("gene "), samples=samples)
    unlisted = replace(listed, samples=samples.drop(columns="subject"))
    analysis = replace(FAST, held_back=0.4, folds=3)
    for inputs in (listed, unlisted):
        tables = analysis.run(inputs)
        assert tables["split"].groupby(subject)["part"].nunique().max() == 1
        assert tables["models"][["auroc", "cv_auroc"]].max(axis=None) < 0.8
    assert "180 samples are duplicated or related" in analysis.build_document(tables).lead[-1]
    assert replace(analysis, find_related=False).run(unlisted)["models"]["auroc"].min() > 0.8


def test_classify_chooses_nothing_by_held_back_samples(inputs):
    before = FAST.run(inputs)
    rna = inputs.rna.copy()
    others = before["split"].query("part == 'held back'")["sample"].iloc[1:]
    rna.loc[others] = rna.loc[others].to_numpy()[:, ::-1] / 100
    after = FAST.run(replace(inputs, rna=rna))
    choices = ["features", "settings", "cv_kappa", "cv_auroc"]
    pd.testing.assert_frame_equal(before["models"][choices], after["models"][choices])
    pd.testing.assert_frame_equal(before["shap"], after["shap"])
    same = (get_scores(before["predictions"]) == get_scores(after["predictions"])).all(axis=1)
    assert same.drop(others).all() and not same.all()


def test_classify_ignores_row_and_column_order(inputs):
    tables = FAST.run(inputs)
    reordered = FAST.run(Inputs(rna=inputs.rna.iloc[::-1, ::-1], samples=inputs.samples[::-1]))
    for name, table in tables.items():
        pd.testing.assert_frame_equal(reordered[name], table)
    # The reference class comes first though it sorts last: scores and labels must agree on that.
    assert list(tables["classes"]["class"][:2]) == ["normal", "cancer"]
    assert tables["models"]["auroc"].min() > 0.6


def test_classify_rejects_invalid_input(inputs):
    unmatched = {"flux": inputs.rna.rename(index=str.upper)}
    unknown = pd.DataFrame({"pathway": ["p"], "kind": "gene", "name": "TP53"})
    for analysis, given, message in [
        (replace(FAST, group="tissue"), inputs, "no column 'tissue'"),
        (FAST, replace(inputs, samples=inputs.samples.assign(group="x")), "one group only"),
        (replace(FAST, group="subject"), inputs, "Only 1 subject"),
        (FAST, replace(inputs, layers=unmatched), "share no sample ID"),
        (FAST, replace(inputs, layers={"vote": inputs.rna}), "'vote' is reserved"),
        (replace(FAST, pathways=unknown), inputs, "puts no feature of any layer in a pathway"),
    ]:
        with pytest.raises(InputError, match=message):
            analysis.run(given)
