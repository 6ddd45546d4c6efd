from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.association import Association
from metbench.harness.downstream.inputs import Inputs, read_inputs
from metbench.harness.downstream.inputs.mutations import MAF_COLUMNS


@pytest.fixture(scope="module")
def example():
    return Association().create_example()


@pytest.fixture(scope="module")
def written(example, tmp_path_factory):
    inputs, analysis = example
    out = tmp_path_factory.mktemp("association")
    return analyze(analysis, replace(inputs, notes=["A note <on> reading."]), out), out


@pytest.mark.parametrize(
    ("contrast", "planted", "count", "sign"),
    [
        ("group: Tumor vs Normal", "tumour", 6, 1),
        ("stage", "stage", 4, 1),
        ("stage: IV vs I", "stage", 4, 1),
        ("BAP1: mutant vs wild type", "BAP1", 4, -1),
        ("survival: months", "survival", 2, 1),
    ],
)
def test_association_ranks_the_planted_metabolites_first(written, contrast, planted, count, sign):
    table = written[0]["association"]
    best = table[table["contrast"] == contrast].head(count)
    assert best["metabolite"].str.startswith(planted).all()
    assert (best["q"] < 0.01).all()
    assert (np.sign(best["effect"]) == sign).all()


def test_analyze_writes_the_tables_and_the_report(written):
    tables, out = written
    assert pd.read_csv(out / "association.csv")["p"].tolist() == pytest.approx(
        tables["association"]["p"].tolist()
    )
    report = (out / "report.html").read_text()
    assert "A note &lt;on&gt; reading." in report
    assert "Kaplan" in report
    assert "differ: BAP1 (" in report
    assert set(tables) == set(Association.table_names.split())


def test_association_excludes_normals_from_stage_mutations_and_survival(example):
    inputs, analysis = example
    subset = inputs.metabolites[["stage_1", "BAP1_1", "survival_1"]]
    analysis = replace(analysis, group="stage")
    expected = analysis.run(replace(inputs, metabolites=subset))["association"]
    tumours = Inputs(subset[inputs.samples["group"] == "Tumor"][::-1], samples=inputs.samples)
    pd.testing.assert_frame_equal(analysis.run(tumours)["association"], expected)


def test_within_and_reference_choose_the_samples_and_the_sign(example):
    inputs, _ = example
    tables = Association("treatment", reference="b", within="group:normal").run(inputs)
    normals = inputs.samples.query("group == 'Normal'")
    a, b = (
        inputs.metabolites.loc[normals.index[normals["treatment"] == arm], "noise_1"]
        for arm in "AB"
    )
    row = tables["association"].set_index("metabolite").loc["noise_1"]
    expected = stats.mannwhitneyu(a, b, method="asymptotic")
    assert row["contrast"] == "treatment: A vs B"
    assert [row["effect"], row["p"]] == pytest.approx(
        [2 * expected.statistic / len(a) / len(b) - 1, expected.pvalue]
    )


def test_association_fits_each_arm_separately(example):
    inputs, _ = example
    inputs = replace(inputs, metabolites=inputs.metabolites[["survival_1"]])
    analysis = Association(time="months", event="status")
    by_arm = replace(analysis, arm="treatment").run(inputs)["hazards"].set_index("contrast")
    single_arm = replace(analysis, within="treatment:B").run(
        Inputs(inputs.metabolites.filter(like="-T", axis=0), samples=inputs.samples)
    )
    assert by_arm.loc["survival: months, treatment B", "hazard_ratio"] == pytest.approx(
        single_arm["hazards"]["hazard_ratio"][0]
    )


def test_association_treats_an_empty_cell_as_low():
    values = pd.DataFrame(
        {"m": [np.nan] * 8 + [100.0 * k for k in range(1, 9)]}, [*"abcdefghijklmnop"]
    )
    samples = pd.DataFrame({"group": ["x"] * 8 + ["y"] * 8}, values.index)
    assert Association().run(Inputs(values, samples=samples))["association"]["effect"][0] == 1


def test_association_lists_a_gene_without_mutants_as_untested(example):
    genes = ["bap1", "SDHB"]
    inputs, analysis = example
    tables = Association(maf=analysis.maf, genes=genes).run(inputs)
    tested = tables["contrasts"].set_index("contrast")["metabolites"]
    assert tested.to_dict() == {"BAP1: mutant vs wild type": 30, "SDHB: mutant vs wild type": 0}


def test_da_scores_match_a_hand_calculation():
    values = pd.DataFrame(np.outer(range(16), [1, 1, 1, -1, 0]), columns=[*"abcde"])
    values["e"] = [0, 1] * 8
    members = [("scored", name) for name in "abcdez"] + [("two changed", name) for name in "abe"]
    pathways = pd.DataFrame(members, columns=["pathway", "name"]).assign(kind="metabolite")
    inputs = Inputs(values, samples=pd.DataFrame({"group": ["x"] * 8 + ["y"] * 8}))
    scores = Association(pathways=pathways).run(inputs)["da_scores"]
    assert scores.to_numpy().tolist() == [["group: y vs x", "scored", 5, 3, 1, 0.4]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "grade"}, "no column 'grade'"),
        ({"group": "age"}, "It needs 2 to 12"),
        ({"within": "group:Tumor"}, "one group only"),
        ({"within": "tumours"}, "COLUMN:VALUE"),
        ({"time": "months"}, "analysis.event"),
        ({"reference": "healthy"}, "Normal"),
        ({"genes": ["VHL"]}, "analysis.maf"),
    ],
)
def test_association_rejects_invalid_settings(example, settings, message):
    with pytest.raises(ValueError, match=message):
        Association(**settings).run(example[0])


def test_agreement_is_perfect_for_the_truth_and_at_chance_for_noise(example):
    truth, samples = example[0].metabolites.copy(), example[0].samples
    complete = np.exp(truth)
    truth.iloc[::7, 0] = np.nan

    def score(predicted):
        return Association().compute_agreement(truth, predicted, samples, None)

    assert score(complete.iloc[::-1, ::-1]) == pytest.approx(
        {"effect_rho": 1, "false_discoveries": 0, "missed_discoveries": 0}
    )
    discovery_count = score(truth * np.nan)["missed_discoveries"]
    assert discovery_count >= 6
    assert score(-truth) == pytest.approx(
        {
            "effect_rho": -1,
            "false_discoveries": discovery_count,
            "missed_discoveries": discovery_count,
        }
    )
    rng = np.random.default_rng(0)
    assert (
        abs(
            np.mean(
                [score(complete * 0 + rng.random(complete.shape))["effect_rho"] for _ in range(10)]
            )
        )
        < 0.17
    )
    assert score(None) == {}
    assert Association().compute_agreement(truth, truth, samples.assign(group="all"), None) == {}


def test_association_joins_the_published_tcga_tables(real_data):
    directory = real_data / "kidney_targets"
    genes = pd.read_csv(directory / "KIRC_rna.csv.gz", index_col=0, usecols=range(4))
    inputs = read_inputs(
        genes, samples=[directory / "KIRC_samples.csv", directory / "tcga_cdr.csv"]
    )
    analysis = Association(
        ["group", "stage"], maf=directory / "KIRC_mc3.maf.gz", time="OS.time", event="OS"
    )
    contrasts = analysis.run(inputs)["contrasts"].set_index("contrast")
    assert contrasts.loc["group: Tumor vs Normal", "test"] == "signed-rank of 72 pairs"
    assert "less 4 not sequenced" in contrasts.loc["VHL: mutant vs wild type", "samples"]
    assert contrasts.loc["survival: OS.time", "samples"] == "tumours: 72 patients, 27 events"


def test_association_corrects_its_verdict_over_the_mutated_genes():
    rng, ids = np.random.default_rng(1), [f"s{i}" for i in range(60)]
    rows = [
        (f"G{gene}", "Missense_Mutation", sample)
        for gene in range(40)
        for sample in rng.choice(ids, 20)
    ]
    analysis = Association(maf=pd.DataFrame(rows, columns=MAF_COLUMNS), max_genes=40)
    tables = analysis.run(Inputs(pd.DataFrame(rng.normal(size=(60, 5)), ids)))
    simes = (
        tables["association"]
        .groupby("contrast", sort=False)["p"]
        .agg(lambda p: (p * 5 / p.rank(method="max")).min())
    )
    assert tables["mutated_genes"]["q"].tolist() == pytest.approx(
        stats.false_discovery_control(simes)
    )
    assert tables["contrasts"]["significant"].any()  # Within a gene, noise passes.
    assert analysis.build_document(tables).lead[0].endswith(": none.")
