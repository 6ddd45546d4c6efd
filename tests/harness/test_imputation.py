from pathlib import Path

import numpy as np
import pandas as pd

from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.study import Cohort, Study, load_study
from metbench.harness import impute
from metbench.methods import Prediction
from metbench.methods.controls import Random
from metbench.methods.ridge import Ridge


def test_impute_predicts_a_new_cohort_and_its_reliable_metabolites_hold(metbench_cli):
    study = load_study("simulated", metabolite_units="normalized")
    target = study.cohorts["cohort_c"]
    target.rna.iloc[:, :250].T.to_csv("new.tsv", sep="\t")
    reference = "simulation.metabolite_units=normalized", "cohorts=[cohort_a,cohort_b]"
    printed = metbench_cli(
        "impute", *reference, "target=new.tsv", "target_units=tpm", "out=new", "figures=false"
    ).out
    assert "can be trusted" in printed
    assert "shares 250 of" in printed
    imputed, sd = (
        pd.read_csv(f"new/{kind}/covary.csv", index_col=0) for kind in ("imputed", "uncertainty")
    )
    assert imputed.index.tolist() == target.rna.index.tolist()
    assert ((imputed >= 0) & (imputed < 1) & (sd > 0)).all(axis=None)
    reliable = pd.read_csv("new/reliability.csv").query("reliable")["metabolite"]
    rho = (
        imputed[reliable]
        .corrwith(normalize_metabolites(study)["cohort_c"], method="spearman")
        .dropna()
    )
    assert len(rho) >= 5
    assert rho.median() > 0.4
    assert (study.annotations.loc[reliable, "class"] == "noise").mean() <= 0.1


class Embedding(Random):
    def predict(self, problem):
        return Prediction(
            super().predict(problem).mean, extras={"embedding": problem.rna.iloc[:, :3]}
        )


def test_impute_completes_a_panel_from_a_single_reference(workdir, tiny):
    result = impute(
        tiny, {"ridge": Ridge(), "noise": Embedding()}, "cohort_a", cohorts=["cohort_c"], repeats=2
    )
    missing = tiny.cohorts["cohort_c"].metabolites.columns.difference(
        tiny.cohorts["cohort_a"].metabolites.columns
    )
    assert result.imputed["ridge"].columns.tolist() == missing.tolist()
    assert set(pd.read_csv("outputs/impute/cohort_a/benchmark/summary.csv")["splitter"]) == {
        "sample_mask"
    }
    noise = result.reliability.query("method == 'noise'")
    assert not noise["reliable"].any()
    np.testing.assert_allclose(
        result.uncertainty["noise"].iloc[0], np.sqrt((1 - noise["rho"].clip(0)) / 6)
    )
    assert Path("outputs/impute/cohort_a/embedding/noise.csv").exists()
    assert list(Path("outputs/impute/cohort_a/figures").glob("*map*.png"))


class Fractions:
    def __init__(self, gene=0):
        self.gene = gene

    def predict(self, problem):
        gene = problem.rna.loc[problem.target_samples].iloc[:, self.gene]
        mean = pd.DataFrame(dict.fromkeys(problem.target_metabolites, gene / gene.sum()))
        return Prediction(mean, mean / 100, {"embedding": problem.samples})


def test_impute_converts_levels_to_ranks_and_keeps_the_tuning(workdir, tiny, capsys):
    result = impute(
        tiny,
        {"mine": Fractions()},
        "cohort_a",
        tune={"mine": {"gene": [0, 1]}},
        out="a",
        repeats=1,
        figures=False,
    )
    assert result.imputed["mine"].max().min() > 0.9
    assert result.uncertainty["mine"].min().min() > 0.1
    assert "Tuning mine chose gene=" in capsys.readouterr().out
    assert Path("a/logs/mine/tuning.json").exists()


def test_reliable_ignores_what_only_separates_the_groups(workdir):
    rng = np.random.default_rng(0)
    gene_effects, factor_effects = rng.normal(size=(2, 100))

    def simulate_cohort(name, is_tumor):
        """The first 40 metabolites follow only the group, and the last 5 a factor within it."""
        index, factor = [f"{name}{i}" for i in range(len(is_tumor))], rng.normal(size=len(is_tumor))
        rna = np.outer(2 * is_tumor, gene_effects) + np.outer(factor, factor_effects)
        levels = np.column_stack([*[3 * is_tumor] * 40, *[2 * factor] * 5])
        tables = (pd.DataFrame(t + rng.normal(size=t.shape), index) for t in (rna, levels))
        samples = pd.DataFrame({"group": np.where(is_tumor, "Tumor", "Normal")}, index)
        return Cohort(name, *tables, samples, rna_units="log", metabolite_units="log")

    study = Study("groups", {name: simulate_cohort(name, np.arange(60) % 2) for name in "abc"})
    target = Cohort("new", simulate_cohort("new", np.ones(30)).rna, rna_units="log")
    table = impute(study, {"ridge": Ridge()}, target, figures=False).reliability
    follows_group = table["metabolite"].astype(int) < 40
    assert table.loc[follows_group, "rho_overall"].mean() > 0.5
    assert abs(table.loc[follows_group, "rho"].mean()) < 0.1
    assert table["reliable"].tolist() == (~follows_group).tolist()
