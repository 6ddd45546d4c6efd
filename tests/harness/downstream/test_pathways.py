from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import enet_path
from sklearn.metrics import roc_auc_score

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.pathways import Pathways, comparators, elastic_net
from metbench.harness.downstream.pathways.simulation import simulate_pathways


def create_analysis(pathways, **settings):
    return Pathways(pathways, **{"permutations": 0, "comparators": False, **settings})


def compute_auc(table):
    return roc_auc_score(table["pathway"].str.startswith("active"), table["score"])


def create_inputs(metabolites, pathways, samples=60):
    """Genes up0 to up4 and their copies differ between the groups; flat0 to flat4 do not."""
    rng = np.random.default_rng(0)
    index = [f"s{i:02}" for i in range(samples)]
    treated = np.arange(samples) % 2
    up, flat = rng.normal(size=(2, 5, samples))
    flat -= np.array([flat[:, treated == side].mean(axis=1) for side in treated]).T
    parts = {"up": up + 2 * treated, "copy": up + 2 * treated, "flat": flat}
    rna = pd.DataFrame({f"{kind}{k}": x[k] for kind, x in parts.items() for k in range(5)}, index)
    levels = {
        name: rna.filter(regex=genes).sum(axis=1) + rng.normal(size=samples)
        for name, genes in metabolites.items()
    }
    rows = [
        (pathway, kind, name)
        for pathway, members in pathways.items()
        for kind, names in (
            ("gene", rna.filter(regex=members)),
            ("metabolite", pd.DataFrame(levels).filter(regex=members)),
        )
        for name in names
    ]
    inputs = Inputs(pd.DataFrame(levels), rna, samples=pd.DataFrame({"group": treated}, index))
    return inputs, pd.DataFrame(rows, columns=["pathway", "kind", "name"])


@pytest.mark.parametrize("seed", range(5))
def test_active_genes_are_those_of_the_slope_with_the_lowest_summed_bic(seed):
    rng = np.random.default_rng(seed)
    group = np.arange(24) % 2
    genes = stats.zscore(rng.normal(size=(24, 30)) + np.outer(group, rng.random(30)))
    rss = np.array([(genes**2).sum(axis=0), np.linalg.lstsq(np.c_[group, 1 - group], genes)[1]])
    parameters = np.array([[1], [2]])
    bic = 24 * np.log(rss / 24) + parameters * np.log(24)
    models = [(rss + slope * parameters).argmin(axis=0) for slope in np.linspace(0, 24, 5000)]
    best = min(models, key=lambda model: bic[model, range(30)].sum())
    rna = pd.DataFrame(genes).add_prefix("g")
    members = pd.DataFrame({"pathway": "all", "kind": "gene", "name": rna.columns})
    tables = create_analysis(members).run(Inputs(rna=rna, samples=pd.DataFrame({"group": group})))
    assert set(tables["active_genes"]["gene"]) == set(rna.columns[best == 1])


def test_regress_metabolites_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=(40, 8)))
    y = stats.zscore(x[:, :3] + x[:, 3:6] * [1, 0.3, 0] + rng.normal(size=(40, 3)))
    folds = np.arange(40) % 5

    def compute_residuals(train, test, column):
        a, b = x - x[train].mean(axis=0), column - column[train].mean()
        alphas = np.abs(a[train].T @ b[train]).max() / train.sum() / 0.95 * elastic_net.PENALTIES
        path = enet_path(a[train], b[train], l1_ratio=0.95, alphas=alphas, tol=1e-10)[1]
        errors = b[:, None] - a @ path
        costs = (errors[train] ** 2).mean(axis=0) + np.outer(
            elastic_net.SLOPES, (np.abs(path) > 1e-12).sum(axis=0)
        )
        return errors[test][:, costs.argmin(axis=1)]

    error = sum(
        (compute_residuals(folds != k, folds == k, column) ** 2).sum(axis=0)
        for k in range(5)
        for column in y.T
    )
    expected = np.transpose(
        [compute_residuals(folds >= 0, folds >= 0, column)[:, error.argmin()] for column in y.T]
    )
    assert 0.2 < (expected**2).mean() < 0.7
    assert elastic_net.regress_metabolites(x, y, folds, 0.95) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("form", [{}, {"stepwise": True}, {"mixed": True}, {"weight": "counts"}])
def test_pathways_ranks_the_planted_pathways_first(form):
    studies = [simulate_pathways(seed=seed) for seed in range(5)]
    assert (
        np.mean(
            [
                compute_auc(create_analysis(table, **form).run(inputs)["pathways"])
                for inputs, table in studies
            ]
        )
        >= 0.9
    )


def test_pathways_example_passes_its_cutoff_and_has_comparators(tmp_path):
    inputs, analysis = Pathways(permutations=99).create_example()
    tables = analyze(analysis, inputs, tmp_path)
    table = pd.read_csv(tmp_path / "pathways.csv")
    passed = table[table["score"] > table["cutoff"]]
    assert sorted(passed["pathway"]) == [f"active 0{k}" for k in range(1, 6)]
    assert (passed["p"] == 0.01).all()
    fifth = tables["permutations"]["highest_score"].nlargest(5).min()
    assert table["cutoff"][0] == pytest.approx(fifth)
    aucs = {name: compute_auc(rows) for name, rows in tables["comparators"].groupby("comparator")}
    assert set(aucs) == {"gsea", "maxmean", "correlation"}
    assert min(aucs.values()) > 0.8
    assert set(tables) == set(Pathways.table_names.split())
    assert "maxmean" in (tmp_path / "report.html").read_text()


def test_pathways_p_values_are_uniform_under_the_null():
    studies = [simulate_pathways(strength=0, seed=seed) for seed in range(8)]
    runs = [Pathways(table, permutations=49).run(inputs) for inputs, table in studies]
    p = pd.concat(
        [
            t
            for run in runs
            for t in (run["pathways"].assign(comparator="model"), run["comparators"])
        ]
    )
    for name in ("model", "gsea", "maxmean"):
        assert stats.kstest(p.loc[p["comparator"] == name, "p"] - 0.01, "uniform").pvalue > 0.01


def test_pathways_prefers_genes_that_the_metabolites_follow():
    inputs, table = create_inputs(
        {"own": "up", "idle": "^$"}, {"a": "copy|idle", "b": "up|own", "c": "flat|own"}
    )
    ranked = create_analysis(table).run(inputs)["pathways"].set_index("pathway")
    assert ranked.index.tolist() == ["b", "a", "c"]
    r2 = (inputs.rna.filter(like="up").corrwith(inputs.samples["group"]) ** 2).mean()
    assert ranked["r2_genes"].tolist() == pytest.approx([r2, r2, 0])
    assert ranked.loc["b", "score"] == pytest.approx((r2 + ranked.loc["b", "r2_metabolites"]) / 2)
    assert ranked.loc["c", "score"] == 0  # No active gene, no model.
    counts = create_analysis(table, weight="counts").run(inputs)["pathways"]["score"][0]
    assert counts == pytest.approx((5 * r2 + ranked.loc["b", "r2_metabolites"]) / 6)


def test_stepwise_removes_the_genes_and_what_they_explain():
    inputs, table = create_inputs(
        {"own": "up"}, {"first": "up|own", "same": "up|flat|own", "twin": "copy|flat|own"}
    )
    one_round, stepwise = (
        create_analysis(table, stepwise=s).run(inputs)["pathways"].set_index("pathway")
        for s in (False, True)
    )
    assert (one_round["r2_metabolites"] > 0.8).all()
    assert stepwise["round"].dropna().to_dict() == {"first": 1, "twin": 2}
    assert stepwise.loc["same", "score"] == 0
    assert stepwise.loc["twin", "r2_metabolites"] < 0.05


def test_mixed_model_credits_inactive_genes_only_if_they_explain_the_metabolite():
    inputs, table = create_inputs(
        {"weak": "flat", "idle": "^$"}, {"a": "up|flat|weak", "b": "up|flat|idle"}
    )
    linear, mixed = (
        create_analysis(table, mixed=m)
        .run(inputs)["pathways"]
        .set_index("pathway")["r2_metabolites"]
        for m in (False, True)
    )
    assert linear["a"] < 0.2
    assert mixed["a"] == pytest.approx(5 / 6, abs=0.12)
    assert mixed["b"] == pytest.approx(linear["b"])


def test_set_statistics_match_their_definitions():
    z = np.random.default_rng(0).normal(size=(20, 50))
    members = np.array([3, 7, 11, 30])
    for row, actual in zip(z, comparators.compute_gsea(z, [members])[:, 0], strict=True):
        order = np.argsort(-row)
        steps = np.where(
            np.isin(order, members), np.abs(row[order]) / np.abs(row[members]).sum(), -1 / 46
        )
        assert actual == pytest.approx(np.abs(steps.cumsum()).max())
    expected = max(stats.zscore(part.clip(0))[members].mean() for part in (z[0], -z[0]))
    assert comparators.compute_maxmean(z, [members])[0, 0] == pytest.approx(expected)


def test_pathways_ignores_order_and_scale():
    inputs, table = simulate_pathways()
    other = Inputs(
        2 ** (inputs.metabolites.iloc[::-1, ::-1] + 20),
        inputs.rna.iloc[::-1, ::-1],
        samples=inputs.samples,
    )
    results = (
        create_analysis(t, permutations=5).run(i)["pathways"]
        for i, t in [(inputs, table), (other, table[::-1])]
    )
    pd.testing.assert_frame_equal(*results, atol=1e-4)


def test_pathways_scores_genes_alone_by_their_r2():
    inputs, table = simulate_pathways()
    tables = Pathways(table, permutations=19).run(replace(inputs, metabolites=None))
    assert tables["pathways"]["score"].equals(tables["pathways"]["r2_genes"])
    assert tables["comparators"].notna().all(axis=None)


def test_pathways_rejects_invalid_input():
    inputs, table = simulate_pathways()
    three = replace(inputs, samples=inputs.samples.assign(group=[*"abcc"] * 10))
    assert create_analysis(table, compare=["C", "a"]).run(three)["groups"]["group"].tolist() == [
        "c",
        "a",
    ]
    for analysis, given, message in [
        (create_analysis(None), inputs, "analysis.pathways"),
        (create_analysis(table), three, "analysis.compare"),
        (create_analysis(table), replace(inputs, rna=None), "rna=FILE"),
        (
            create_analysis(table),
            replace(inputs, metabolites=inputs.metabolites.add_prefix("x")),
            "'xM01'",
        ),
        (create_analysis(table, min_genes=21), inputs, "analysis.min_genes"),
    ]:
        with pytest.raises(InputError, match=message):
            analysis.run(given)


@pytest.mark.parametrize(("given", "measure"), [(True, "pathway_rho"), (False, "module_rho")])
def test_agreement_is_perfect_for_the_truth_and_at_chance_for_noise(given, measure):
    inputs, table = simulate_pathways(per_group=30)
    truth, rng = inputs.metabolites.copy(), np.random.default_rng(0)
    truth.iloc[::9, 0] = np.nan
    analysis = Pathways(table if given else None)

    def score(predicted, samples=inputs.samples):
        return analysis.compute_agreement(truth, predicted, samples, inputs.rna)

    assert score(np.exp(inputs.metabolites)[::-1]) == {measure: pytest.approx(1)}
    assert score(truth + rng.normal(size=truth.shape))[measure] > 0.4
    assert (
        abs(np.mean([score(truth * 0 + rng.random(truth.shape))[measure] for _ in range(8)])) < 0.19
    )
    assert score(truth * np.nan) == {measure: 0}
    assert abs(score(None)[measure]) < 0.9
    assert score(truth, inputs.samples.assign(group="all")) == {}
