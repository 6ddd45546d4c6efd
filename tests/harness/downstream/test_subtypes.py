from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.subtypes import (
    Subtypes,
    consensus,
    description,
    select_variable_features,
)

pytest.importorskip("dynamicTreeCut", reason="the extra `analyses` is not installed")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    inputs, analysis = Subtypes(resamples=60, max_k=7).create_example()
    out = tmp_path_factory.mktemp("subtypes")
    tables = analyze(analysis, inputs, out)
    subtype = tables["subtypes"].set_index("sample")["subtype"]
    return tables, subtype.groupby(inputs.samples["planted"]).first(), out


def simulate_clusters(clusters, per_cluster=15, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(clusters), per_cluster)
    values = spread * rng.normal(size=(clusters, 80))[labels] + rng.normal(size=(len(labels), 80))
    return pd.DataFrame(values).rename(index="s{:03}".format, columns="f{}".format), labels


def compute_expected_consensus(distances, draws, k):
    together, drawn = np.zeros((2, draws.shape[1], draws.shape[1]))
    for distance, samples in zip(distances, draws, strict=True):
        labels = fcluster(linkage(np.sqrt(distance), "ward"), k, "maxclust")
        together[np.ix_(samples, samples)] += labels[:, None] == labels
        drawn[np.ix_(samples, samples)] += 1
    return together / drawn


def test_layer_consensus_matches_a_plain_loop():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(25, 30))
    samples, features = (consensus.draw_resamples(np.arange(n), 0.8, 30, rng) for n in values.shape)
    draws = list(zip(samples, features, strict=True))
    distances = [pdist(values[np.ix_(*draw)], "correlation") for draw in draws]
    for k, matrix in enumerate(
        consensus.compute_layer_consensus(values, draws, range(2, 6)), start=2
    ):
        np.testing.assert_allclose(matrix, compute_expected_consensus(distances, samples, k))


def test_fused_consensus_matches_a_plain_loop_with_ties():
    rng = np.random.default_rng(1)
    similarity = squareform(rng.integers(0, 8, 30 * 29 // 2) / 8) + np.eye(30)
    draws = consensus.draw_resamples(np.arange(30), 0.8, 30, rng)
    distances = [
        squareform(1 - stats.spearmanr(similarity[np.ix_(drawn, drawn)])[0], checks=False)
        for drawn in draws
    ]
    expected = compute_expected_consensus(distances, draws, 3)
    np.testing.assert_allclose(consensus.compute_fused_consensus(similarity, draws, 3), expected)


def test_consensus_tree_is_ward_d():
    # Lance–Williams on the distances themselves: {0, 1} is (2 × 0.5 + 2 × 0.8 − 0.1) / 3 from 2.
    tree = consensus.cut_consensus(1 - squareform([0.1, 0.5, 0.8]), 2)[1]
    assert tree[:, 2] ** 2 == pytest.approx([0.1, 2.5 / 3])


def test_resamples_keep_a_subjects_samples_together():
    draws = consensus.draw_resamples(np.repeat(range(10), 2), 0.8, 50, np.random.default_rng(0))
    assert (draws[:, ::2] == draws[:, 1::2]).all()
    assert (draws.sum(axis=1) == 16).all()


def test_variable_features_are_selected_by_mad():
    levels = pd.DataFrame({"outlier": [1.0, 1, 6], "spread": [1.0, 2, 3]})
    assert select_variable_features(levels, 1).to_dict("list") == {"spread": [-1, 0, 1]}


def test_subtypes_recovers_clusters_that_no_single_layer_separates(planted):
    tables, _, out = planted
    ari = tables["partitions"].set_index("partition")["ari with column planted"]
    assert tables["stability"].query("chosen")["k"].item() == 4
    assert ari["subtypes"] == 1
    assert ari[["rna alone", "metabolites alone", "mirna alone"]].max() < 0.5
    assert pd.read_csv(out / "subtypes.csv").columns[:2].tolist() == ["sample", "subtype"]
    assert set(tables) == set(Subtypes.table_names.split())
    assert "fall into 4 subtypes" in (out / "report.html").read_text()


def test_subtypes_finds_the_planted_survival_mutation_markers_and_pathways(planted):
    tables, subtype, _ = planted
    assert tables["partitions"]["log_rank_p"].iloc[0] < 0.001
    mutation = tables["mutations"].nsmallest(1, "p").iloc[0]
    assert (mutation["gene"], mutation["subtype"]) == ("DRIVER", subtype["D"])
    assert tables["mutations"].query("gene == 'PASSENGER'")["q"].min() > 0.05
    genes = tables["markers"].query(f"subtype == '{subtype['D']}' and layer == 'rna'")["feature"]
    assert len(genes) >= 25
    assert (genes.str.removeprefix("GENE").astype(int) <= 30).mean() > 0.9
    pathways = tables["marker_pathways"].query(f"subtype == '{subtype['D']}' and q < 0.05")
    assert set(pathways["pathway"]) == {"pathway 1", "pathway 2", "pathway 3"}


@pytest.mark.parametrize("clusters", [2, 3, 5, 7])
def test_cluster_layers_chooses_the_planted_k(clusters):
    table, labels = simulate_clusters(clusters)
    both = {"a": table, "b": simulate_clusters(clusters, seed=1)[0]}
    result = consensus.cluster_layers(both, table.index.to_series(), range(2, 9), 40, 0.8, 0)
    assert adjusted_rand_score(labels, result.samples["cluster"]) == 1


def test_subtypes_reports_noise_as_unstable():
    analysis = Subtypes(resamples=60, max_k=4)
    noise = Inputs(*(simulate_clusters(4, spread=0, seed=seed)[0] for seed in (0, 1)))
    assert "unstable" in analysis.build_document(analysis.run(noise)).lead[1]


def test_subtypes_ignores_row_column_and_layer_order():
    a, b = (simulate_clusters(3, spread=0.2, seed=seed)[0] for seed in (0, 1))
    analysis = Subtypes(k=3, resamples=20)
    tables = analysis.run(Inputs(layers={"a": a, "b": b}))
    reordered = analysis.run(Inputs(layers={"b": b.iloc[::-1], "a": a.iloc[::-1, ::-1]}))
    for name in ("subtypes", "consensus", "modules"):
        pd.testing.assert_frame_equal(tables[name], reordered[name])


@pytest.mark.parametrize("seed", range(4))
def test_subtypes_handles_tiny_tables_with_duplicates_and_missing_values(seed):
    rng = np.random.default_rng(seed)
    table = simulate_clusters(2, 8 + seed, seed=seed)[0].iloc[:, : 3 + 10 * seed]
    table.iloc[1] = table.iloc[0]
    samples = pd.DataFrame(
        {"subject": np.arange(len(table)) % (8 + seed), "t": rng.random(len(table)), "e": 1},
        table.index,
    )
    inputs = Inputs(table.mask(rng.random(table.shape) < 0.1), samples=samples)
    analysis = Subtypes(resamples=10, time="t", event="e", min_module_size=3)
    tables = analysis.run(inputs)
    assert tables["subtypes"]["sample"].tolist() == table.index.tolist()
    assert analysis.build_document(tables).sections[0].title == "Subtypes"


def test_topological_overlap_matches_its_formula():
    values = np.random.default_rng(0).normal(size=(20, 6))
    a = ((1 + np.corrcoef(values.T)) / 2) ** 6
    shared = sum(a[0, u] * a[u, 1] for u in range(2, 6))
    expected = (shared + a[0, 1]) / (min(a[0].sum(), a[1].sum()) - a[0, 1])
    assert description.compute_topological_overlap(values, 6)[0, 1] == pytest.approx(expected)


def test_modules_join_mirnas_to_their_targets_and_follow_the_factors():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(80, 2))

    def create_layer(prefix, size, sign):
        values = sign * np.repeat(factors, size, axis=1) + rng.normal(0, 0.6, (80, sum(size)))
        return pd.DataFrame(values).rename(index="s{:02}".format, columns=f"{prefix}{{}}".format)

    samples = pd.DataFrame({"t": rng.exponential(np.exp(-factors[:, 0])), "e": 1})
    rna, small = create_layer("g", [250, 30], 1), create_layer("hsa-miR-", [5, 5], -1)
    inputs = Inputs(None, rna, {"small": small}, samples.set_axis(rna.index))
    tables = Subtypes(k=2, resamples=10, time="t", event="e").run(inputs)
    module = tables["modules"].set_index("feature")["module"]
    assert module[["g0", "hsa-miR-0", "g279", "hsa-miR-9"]].tolist() == ["M1", "M1", "M2", "M2"]
    assert np.corrcoef(tables["eigengenes"]["M1"], factors[:, 0])[0, 1] > 0.99
    assert (tables["module_hazards"]["q"] < 0.001).tolist() == [True, False]


def test_compare_mutations_excludes_unsequenced_samples():
    subtypes = pd.Series(list("aaaaabbbbb"), dtype="category")
    mutated = pd.DataFrame({"G": [1, 1, 1, 0, np.nan, 0, 0, 0, 0, np.nan]})
    test = description.compare_mutations(subtypes, mutated).iloc[0]
    assert test["sequenced"] == 4
    assert test["p"] == pytest.approx(stats.fisher_exact([[3, 1], [0, 4]]).pvalue)


def test_agreement_is_perfect_for_the_truth_and_at_chance_for_noise():
    truth, _ = simulate_clusters(3, spread=0.5)
    rng, samples = np.random.default_rng(1), pd.DataFrame(index=truth.index)
    measured = truth.mask(rng.random(truth.shape) < 0.1)

    def score(predicted, rna=truth):
        return Subtypes().compute_agreement(measured, predicted, samples, rna)["ari"]

    assert score(measured) == score(np.exp(truth).iloc[::-1, ::-1]) == 1
    assert score(truth.assign(f0=np.nan, f1=0.0)) > 0.9
    assert abs(np.mean([score(truth * 0 + rng.random(truth.shape)) for _ in range(5)])) < 0.03
    assert score(truth * np.nan) == score(truth * 0) == 0
    assert score(None) > 0.9 > 0.1 > score(None, simulate_clusters(3, spread=0, seed=5)[0])
    assert Subtypes().compute_agreement(measured[:8], truth[:8], samples, truth) == {}


def test_agreement_does_not_separate_identical_predictions():
    truth, labels = simulate_clusters(4)
    halves = truth.groupby(labels // 2).transform("mean")
    score = Subtypes(k=4).compute_agreement(truth, halves, pd.DataFrame(index=truth.index), truth)
    assert score["ari"] == pytest.approx(adjusted_rand_score(labels, labels // 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 1}, "k\n.*greater than or equal to 2"),
        ({"k": 49}, "k = 49 needs"),
        ({"resamples": 2.5}, "resamples\n.*valid integer"),
        ({"fraction": 80}, "fraction\n.*less than or equal to 1"),
        ({"group": "stage"}, "no column 'stage'"),
        ({"event": None}, "analysis.event"),
    ],
)
def test_subtypes_rejects_invalid_settings(settings, message):
    inputs, analysis = Subtypes().create_example()
    with pytest.raises(ValueError, match=message):
        replace(analysis, **settings).run(inputs)


def test_subtypes_rejects_invalid_tables():
    table = simulate_clusters(2)[0]
    invalid = {
        "share no sample": Inputs(table, table.rename(index=str.upper)),
        "2 features vary": Inputs(table.iloc[:, :2]),
        "share 5 subjects": Inputs(table[:5]),
        "3000 at most": Inputs(simulate_clusters(2, 1501)[0].rename(index=str)),
    }
    for message, inputs in invalid.items():
        with pytest.raises(InputError, match=message):
            Subtypes().run(inputs)
