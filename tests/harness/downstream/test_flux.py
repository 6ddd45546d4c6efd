from dataclasses import replace
from importlib.resources import files
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.analyze import analyze
from metbench.harness.downstream.classify import Classify
from metbench.harness.downstream.examples import simulate_glucose_metabolism, simulate_tissues
from metbench.harness.downstream.flux import Flux, scale_expression
from metbench.harness.downstream.flux.network import (
    build_network,
    compute_reaction_expression,
    read_model,
)
from metbench.harness.downstream.flux.solver import compute_fluxes
from metbench.harness.downstream.inputs import Inputs, read_inputs

cobra = pytest.importorskip("cobra", reason="the extra `flux` is not installed")


def create_model():
    return simulate_glucose_metabolism()[1]


def create_sample(**levels):
    """PKM is 110 and the lowest gene 10, so a gene at 10 + x has a capacity of x / 100."""
    genes = {gene.id: 510 for gene in create_model().genes} | {"PKM": 110, "ALB": 10}
    return Inputs(rna=pd.DataFrame([genes | levels], ["s"], dtype=float))


def run_flux(model, inputs, **settings):
    return Flux(model, **settings).run(inputs)["flux"].set_index("sample")


def add_reaction(model, name, equation, rule=""):
    model.add_reactions([reaction := cobra.Reaction(name)])
    reaction.build_reaction_from_string(equation, verbose=False)
    reaction.gene_reaction_rule = rule


def solve_with_cobrapy(model, network, expression):
    """Return the optimum, the least total flux, and the bounds."""
    capacity = expression.reindex(network.reactions.index).fillna(np.inf)
    lower = np.maximum(network.reactions["lower"], -capacity)
    upper = np.minimum(network.reactions["upper"], capacity)
    for reaction in model.reactions:
        reaction.bounds = lower[reaction.id], upper[reaction.id]
    solution = cobra.flux_analysis.pfba(model)
    return solution.fluxes @ network.reactions["objective"], solution.objective_value, lower, upper


def test_flux_matches_a_hand_calculation():
    # Transport is 0.2 + 0.1 and PDH min(0.4, 0.25). Of 0.6 pyruvate, 0.25 is oxidized and 0.35
    # fermented, for 2 × 0.3 + 15 × 0.25 = 4.35 ATP.
    flux = run_flux(create_model(), create_sample(SLC2A1=30, SLC2A3=20, PDHA1=50, PDHB=35)).loc["s"]
    expected = {"EX_glc_D[e]": -0.3, "EX_o2[e]": -0.75, "EX_lac_L[e]": 0.35}
    expected |= dict.fromkeys(["GLCt", "HEX", "PYK"], 0.3) | dict.fromkeys(["LDH", "LACt"], 0.35)
    expected |= dict.fromkeys(["MPC", "PDH", "OXPHOS"], 0.25) | {"biomass_reaction": 0.435}
    assert flux.to_dict() == pytest.approx(expected)


def test_flux_maximizes_another_objective():
    flux = run_flux(
        create_model(), create_sample(SLC2A1=30, SLC2A3=20), objective="EX_lac_L[e]"
    ).loc["s"]
    assert flux[["EX_lac_L[e]", "PDH"]].tolist() == pytest.approx([0.6, 0], abs=1e-8)


def test_flux_takes_up_lactate_only_if_the_medium_has_it():
    inputs, medium = create_sample(SLC2A1=10, SLC2A3=20), ["EX_glc_D[e]", "EX_o2[e]", "EX_lac_L[e]"]
    assert run_flux(create_model(), inputs).loc["s", "EX_lac_L[e]"] == 0
    assert run_flux(create_model(), inputs, medium=medium).loc["s", "EX_lac_L[e]"] == pytest.approx(
        -4.8
    )


def test_flux_keeps_the_medium_and_objective_of_a_model_with_other_ids():
    model = cobra.Model()
    add_reaction(model, "supply", "--> a")
    add_reaction(model, "convert", "a --> b", "SLC2A1")
    add_reaction(model, "drain", "b -->")
    model.objective = "drain"
    assert run_flux(model, create_sample(SLC2A1=30)).loc["s"].tolist() == pytest.approx([0.2] * 3)


def test_flux_avoids_longer_routes_and_loops():
    model = create_model()
    add_reaction(model, "out", "pyr <=> detour")
    add_reaction(model, "back", "detour <=> lac")
    flux = run_flux(model, create_sample(PDHB=35)).loc["s"]
    assert flux[["LDH", "out", "back"]].tolist() == pytest.approx([1.75, 0, 0])


def test_flux_breaks_ties_alike_in_any_order_and_subset():
    inputs, analysis = Flux().create_example()
    add_reaction(analysis.model, "LDH2", "pyr <=> lac")
    expected = run_flux(analysis.model, inputs)
    shuffled = inputs.rna.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert run_flux(analysis.model, Inputs(rna=shuffled)).loc[expected.index].equals(expected)
    subset = run_flux(analysis.model, Inputs(rna=inputs.rna.iloc[1:6:2]))
    np.testing.assert_allclose(subset, expected.loc[subset.index], atol=1e-9)
    assert (expected[["LDH", "LDH2"]] != 0).any().sum() == 1


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("(a and b) or c", 1 + 4),
        ("(a or b) and c", 3),
        ("a.1 or a.2 or b", 1 + 2),  # two transcripts of one gene
        ("(a.1 and b) or (a.2 and b)", 1),
        ("c and unmeasured", 4),
        ("c or unmeasured", None),
    ],
)
def test_reaction_expression_follows_the_gene_rule(rule, expected):
    model = cobra.Model()
    add_reaction(model, "tested", "x --> y", rule)
    add_reaction(model, "other", "x --> y", "a")
    scaled = pd.DataFrame({"A": [1.0], "B": [2.0], "C": [4.0]})
    expression, _ = compute_reaction_expression(model, scaled, {"a.1": "A", "a.2": "A"})
    assert expression.iloc[0].get("tested") == expected


@pytest.mark.parametrize("seed", range(3))
def test_fluxes_match_cobrapy_on_the_e_coli_core(seed):
    model = read_model(files("cobra") / "data" / "textbook.xml.gz")
    model.reactions.ATPM.lower_bound = 0
    genes = [gene.id for gene in model.genes]
    rna = pd.DataFrame(np.random.default_rng(seed).lognormal(0, 1, (4, len(genes))), columns=genes)
    network, expression = build_network(model), compute_reaction_expression(model, rna, {})[0]
    for sample, flux in compute_fluxes(network, expression).iterrows():
        optimum, total, lower, upper = solve_with_cobrapy(model, network, expression.loc[sample])
        assert optimum > 0
        assert flux["Biomass_Ecoli_core"] == pytest.approx(optimum)
        assert flux.abs().sum() == pytest.approx(total, rel=1e-4)
        assert np.abs(network.stoichiometry @ flux.to_numpy()).max() < 1e-8
        assert flux.between(lower - 1e-12, upper + 1e-12).all()


def test_fluxes_match_cobrapy_on_recon3d(real_data):
    model = read_model(real_data / "flux" / "Recon3DModel_301.mat")
    rna = read_inputs(rna=real_data / "kidney_targets" / "KICH_rna.csv.gz").rna.iloc[::42]
    analysis = Flux(model, real_data / "flux" / "recon3d_gene_symbols.tsv")
    tables = {k: t.set_index(t.columns[0]) for k, t in analysis.run(Inputs(rna=rna)).items()}
    network, flux = build_network(model), tables["flux"].iloc[0]
    model.objective = "biomass_reaction"
    expression = tables["reaction_expression"].iloc[0]
    optimum, total, lower, upper = solve_with_cobrapy(model, network, expression)
    assert optimum > 0
    assert tables["reaction_expression"]["CYOOm3i"].min() > 0.001  # Complex IV.
    assert flux["biomass_reaction"] == pytest.approx(optimum)
    assert flux.abs().sum() == pytest.approx(total, rel=1e-4)
    assert flux.between(lower - 1e-12, upper + 1e-12).all()
    assert np.abs(network.stoichiometry @ tables["flux"].to_numpy().T).max() < 1e-8


def test_flux_finds_and_reports_the_planted_fermentation(tmp_path):
    inputs, analysis = Flux().create_example()
    bounds = [reaction.bounds for reaction in analysis.model.reactions]
    tables = analyze(analysis, inputs, tmp_path)
    assert set(tables) == set(Flux.table_names.split())
    tests = tables["reaction_tests"].set_index(["layer", "reaction"])
    assert tests.loc[[("flux", "LACt"), ("flux", "OXPHOS")], "effect"].tolist() == [1, -1]
    assert tests.loc[("flux", "LACt"), "q"] < 0.001 < 0.05 < tests.loc[("expression", "LACt"), "q"]
    assert pd.read_csv(tmp_path / "flux.csv").shape == (40, 1 + len(bounds))
    assert "Tumour against Normal" in (tmp_path / "report.html").read_text()
    assert [reaction.bounds for reaction in analysis.model.reactions] == bounds


def test_flux_does_not_test_a_constant_reaction():
    inputs, analysis = Flux().create_example()
    inputs.rna["SLC2A1"] *= 100
    inputs.rna[["HK1", "SLC16A1", "LDHA"]] *= 10  # Only PKM now limits glycolysis.
    tested = set(analysis.run(inputs)["reaction_tests"].query("layer == 'flux'")["reaction"])
    assert "OXPHOS" in tested
    assert not tested & {"EX_glc_D[e]", "GLCt", "HEX", "PYK"}


def test_flux_compares_three_groups():
    inputs, analysis = Flux().create_example()
    stage = np.where(inputs.samples["group"] == "Normal", "0", ["I", "I", "II", "II"] * 10)
    inputs = Inputs(rna=inputs.rna, samples=pd.DataFrame({"stage": stage}, inputs.rna.index))
    tests = replace(analysis, group="stage").run(inputs)["reaction_tests"]
    assert tests.query("layer == 'flux'")["q"].max() < 0.001


def test_flux_reports_a_sample_without_a_steady_state():
    inputs, analysis = Flux().create_example()
    analysis.model.reactions.biomass_reaction.lower_bound = 0.01
    inputs.rna.loc["P01-T", ["HK1", "HK2"]] = 0
    tables = analysis.run(inputs)
    empty = tables["flux"].set_index("sample").isna().any(axis=1)
    assert empty.index[empty].tolist() == ["P01-T"]
    assert any("No steady state" in line for line in analysis.build_document(tables).lead)


@pytest.mark.parametrize(
    ("name", "writer"), [("m.json", "save_json_model"), ("m.XML", "write_sbml_model")]
)
def test_flux_reads_model_files(tmp_path, name, writer):
    getattr(cobra.io, writer)(create_model(), str(tmp_path / name))
    inputs = create_sample(PDHB=35)
    pd.testing.assert_frame_equal(
        run_flux(tmp_path / name, inputs), run_flux(create_model(), inputs)
    )


def test_scale_expression_ignores_sequencing_depth():
    rna = create_sample(PDHB=35).rna
    pd.testing.assert_frame_equal(scale_expression(7 * rna, "pkm"), scale_expression(rna, "PKM"))
    assert scale_expression(rna, None).loc["s", "PKM"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": None}, "analysis.model=FILE"),
        ({"model": "absent.mat"}, "absent.mat: no such file"),
        ({"anchor": "GAPDH"}, "no gene 'GAPDH'.*analysis.anchor"),
        ({"anchor": "ALB"}, "sample 'P01-N': ALB"),
        ({"objective": "growth"}, "no reaction 'growth'"),
        ({"medium": ["EX_milk"]}, "no exchange reaction 'EX_milk'"),
        ({"medium": ["EX_o2[e]"]}, "objective is zero"),
        ({"group": "stage"}, "no column 'stage'"),
    ],
)
def test_flux_rejects_invalid_settings(settings, message):
    inputs, analysis = Flux().create_example()
    with pytest.raises(InputError, match=message):
        replace(analysis, **settings).run(inputs)


def test_flux_rejects_unknown_genes_and_a_corrupt_model(tmp_path):
    with pytest.raises(InputError, match="gene_id and symbol"):
        run_flux(create_model(), Inputs(rna=pd.DataFrame({"X": [1.0], "Y": [2.0]})), anchor=None)
    (tmp_path / "broken.json").write_text("{")
    with pytest.raises(InputError, match=r"broken\.json: cobrapy cannot read"):
        read_model(tmp_path / "broken.json")


def test_classify_tests_reactions_in_the_models_subsystems():
    pytest.importorskip("shap", reason="the extra `analyses` is not installed")
    inputs, model = simulate_tissues(20, 12)[0], cobra.Model()
    flux = inputs.rna.rename(columns=lambda name: name.replace("gene ", "R"))
    subsystems = ["planted"] * 4 + ["rest"] * 8
    model.add_reactions(
        [cobra.Reaction(r, subsystem=s) for r, s in zip(flux, subsystems, strict=True)]
    )
    inputs = Inputs(layers={"flux": flux}, samples=inputs.samples)
    tables = Classify(trees=10, folds=2, model=model).run(inputs)
    assert tables["enrichment"].set_index("pathway")["hits"].to_dict() == {"planted": 2, "rest": 0}


@pytest.mark.parametrize(
    ("rule", "expected", "by_the_paper"),
    [
        ("a and b and silent", [1, 1, 0], [0, 0, 0]),
        ("b and silent and trace", [2, 2, 2], [0, 0, 0.001]),
        ("b and (silent or trace)", [2, 2, 2], [0.001, 0.001, 2]),
        ("(b and silent) or (b and trace)", [2, 2, 2], [0.001, 0.001, 2.001]),
        ("a and b", [1, 1, 0], [1, 1, 0]),  # Lost in a minority, so still limiting there.
        ("(b and silent) or a", [1, 1, 2], [1, 1, 2]),  # An isozyme keeps the reaction open.
        ("silent", [0, 0, 3], [0, 0, 3]),
        ("silent and unmeasured", [0, 0, 3], [0, 0, 3]),
    ],
)
def test_reaction_expression_ignores_a_mostly_silent_subunit(rule, expected, by_the_paper):
    model = cobra.Model()
    add_reaction(model, "tested", "x --> y", rule)
    scaled = pd.DataFrame({"a": [1.0, 1, 0], "b": 2.0, "silent": [0.0, 0, 3], "trace": 0.001})
    table, reopened = compute_reaction_expression(model, scaled, {})
    assert table["tested"].tolist() == pytest.approx(expected)
    assert reopened == ["tested"] * (expected != by_the_paper)
    table, _ = compute_reaction_expression(model, scaled, {}, ignore_silent=False)
    assert table["tested"].tolist() == pytest.approx(by_the_paper)


def test_flux_respires_despite_a_silent_isoform_unless_the_papers_rule_is_chosen():
    inputs, analysis = Flux().create_example()
    expected = run_flux(analysis.model, inputs)
    analysis.model.reactions.OXPHOS.gene_reaction_rule = "CS and ALB"
    pd.testing.assert_frame_equal(run_flux(analysis.model, inputs), expected)
    assert not run_flux(analysis.model, inputs, ignore_silent_subunits=False)["OXPHOS"].any()
    assert "silent" in analysis.build_document(analysis.run(inputs)).lead[1]


def test_flux_does_not_call_a_subsystem_enriched_for_one_chain():
    rng, model = np.random.default_rng(0), cobra.Model()
    add_reaction(model, "biomass_reaction", "x -->")
    for route in range(20):
        steps = [f"m{route}_{step}" for step in range(10 if route == 0 else 1)]
        add_reaction(model, f"in{route}", f"--> {steps[0]}", f"g{route}")
        for source, product in pairwise([*steps, "x"]):
            add_reaction(model, f"from_{source}", f"{source} --> {product}")
            model.reactions[-1].subsystem = "long" if route < 4 else "short"
    rna = pd.DataFrame(rng.uniform(1, 2, (30, 20))).add_prefix("g").assign(PKM=10.0, ALB=0.0)
    rna.loc[15:, "g0"] += 1
    inputs = Inputs(rna=rna, samples=pd.DataFrame({"group": ["a"] * 15 + ["b"] * 15}))
    row = Flux(model).run(inputs)["subsystems"].query("layer == 'flux'").iloc[0]
    assert (row["members"], row["hits"], row["reactions"].count("from_m0_")) == (4, 1, 10)
    assert row["p"] > 0.1
