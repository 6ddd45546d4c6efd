from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.preprocessing.joining import join_studies
from metbench.datasets.preprocessing.name_matching import NameMatcher
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study, join_reference_studies

REFMET = [
    ("butyrobetaine", "3-Dehydroxycarnitine"),
    ("hexitol", "Sorbitol"),
    ("hexitol", "Mannitol"),
]


def match_names(names, candidates, synonyms=None):
    matches = NameMatcher(synonyms or {}, lambda: REFMET).match(names, candidates)
    return {name: (match.name, match.rule) for name, match in matches.items()}


def make_study(name, metabolites=("citrate",), ids=("S1", "S2"), genes=("TP53", "VHL"), **options):
    rng, ids = np.random.default_rng(0), list(ids)
    rna = pd.DataFrame(rng.uniform(100, 900, (len(ids), len(genes))), ids, list(genes))
    levels = pd.DataFrame(rng.random((len(ids), len(metabolites))), ids, list(metabolites))
    samples = pd.DataFrame(options.pop("samples", {}), ids)
    return Study(name, {"c": Cohort("c", rna, levels, samples)}, **options)


def join(study, *references):
    return join_studies(study, references, lambda: REFMET)


def get_subjects(joined):
    return [cohort.samples["subject"].tolist() for cohort in joined.study.cohorts.values()]


@pytest.mark.parametrize(
    ("one", "other", "rule"),
    [
        ("Citrate", "citrate", "case"),
        ("Citric acid*", "citrate", "spelling"),
        ("L-Alanine", "alanine", "spelling"),
        ("α-ketoglutarate", "2-oxoglutaric acid", "spelling"),
        ("reduced glutathione", "glutathione (reduced)", "spelling"),
        ("C34:1 DAG", "DG(34:1)", "spelling"),
        ("gaba", "gamma-aminobutyrate (gaba)", "alias"),
        ("glutathione reduced", "glutathione, reduced (gsh)", "alias"),
        ("CMP", "cytidine 5'-monophosphate (5'-CMP)", "alias"),
        ("palmitic acid", "palmitate (16:0)", "alias"),
        ("butyrobetaine", "3-dehydroxycarnitine", "RefMet"),
    ],
)
def test_name_matcher_matches_variants_in_both_directions(one, other, rule):
    assert match_names([one], [other]) == {one: (other, rule)}
    assert match_names([other], [one]) == {other: (one, rule)}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("citrate", "isocitrate"),
        ("alanine", "beta-alanine"),
        ("alanine", "D-alanine"),
        ("L-lactate", "D-lactate"),
        ("L-2-hydroxyglutarate", "2-hydroxyglutarate"),
        ("alpha-hydroxybutyrate", "3-hydroxybutyrate (BHBA)"),
        ("AMP", "adenosine 3'-monophosphate (3'-AMP)"),
        ("2'-O-methylguanosine", "2-O-methylguanosine"),
        ("1,2-diol", "12-diol"),
        ("NAD+", "NADH"),
        ("glutathione", "glutathione (oxidized)"),
        ("aconitate", "aconitate (trans)"),
        ("bilirubin", "bilirubin (E,E)"),
        ("carotene diol", "carotene diol (1)"),
        ("alanine", "alanine (13C3)"),
        ("docosapentaenoate (22:5n3)", "docosapentaenoate (22:5n6)"),
        ("sphingomyelin", "sphingomyelin (d18:1/16:0)"),
        ("PC(16:0/18:1)", "PC(18:1/16:0)"),
        ("C36:4 PC-A", "PC(36:4)"),
        ("succinate", "succinate/methylmalonate"),
        ("dimethylarginine", "dimethylarginine (SDMA + ADMA)"),
        ("UDP-glucose", "UDP-glucose (isobar with UDP-galactose)"),
        ("hexitol", "sorbitol"),
    ],
)
def test_name_matcher_keeps_isomers_and_mixtures_apart(one, other):
    assert match_names([one], [other]) == match_names([other], [one]) == {}


def test_name_matcher_leaves_an_ambiguous_name_unmatched():
    isomers = ["docosapentaenoate (22:5n3)", "docosapentaenoate (22:5n6)"]
    assert match_names(isomers, ["docosapentaenoate"]) == {}
    assert match_names(["docosapentaenoate"], isomers) == {}
    assert len(match_names(isomers[:1], ["docosapentaenoate"])) == 1


@pytest.mark.parametrize("owner", [0, 1])
def test_join_uses_the_synonyms_of_either_study(owner):
    names = ["niacinamide", "nicotinamide"]
    studies = [make_study(label, [name]) for label, name in zip("ab", names, strict=True)]
    studies[owner] = replace(studies[owner], synonyms={names[1 - owner]: names[owner]})
    joined = join(*studies)
    assert joined.study.metabolites.tolist() == ["niacinamide"]
    assert joined.matches["rule"].tolist() == ["metabolite_names.csv"]


def test_join_adds_reference_only_cohorts_under_the_studys_names():
    study = make_study("a", ["citrate", "4-pyridoxate"])
    reference = make_study("b", ["Citric acid", "pyridoxate"], genes=["Tp53", "Vhl"])
    joined = join(study, replace(reference, warnings=("c: odd",)))
    assert (joined.study.target_cohorts, joined.study.reference_cohorts) == (("c",), ("b:c",))
    added, original = joined.study.cohorts["b:c"], reference.cohorts["c"]
    assert added.metabolites["citrate"].equals(original.metabolites["Citric acid"])
    assert added.expression["VHL"].equals(original.expression["Vhl"])
    assert joined.matches.to_numpy().tolist() == [
        ["b", "Citric acid", "citrate", "spelling", "citrate"]
    ]
    assert joined.near_misses.iloc[:, :3].to_numpy().tolist() == [
        ["b", "pyridoxate", "4-pyridoxate"]
    ]
    assert "4-pyridoxate" not in added.metabolites
    assert joined.study.warnings == ("b:c: odd",)


def test_join_matches_reference_studies_to_each_other():
    references = make_study("b", ["citrate", "malate"]), make_study("d", ["citrate", "malic acid"])
    assert join(make_study("a"), *references).study.metabolites.tolist() == ["citrate", "malate"]


def test_join_maps_gene_ids_through_gene_names():
    study = make_study("a", gene_names={"7157": "TP53", "7428": "VHL"})
    joined = join(study, make_study("b", genes=["7157", "7428"]))
    assert joined.study.cohorts["b:c"].rna.columns.tolist() == ["TP53", "VHL"]


def test_join_keeps_the_lengths_of_renamed_genes():
    reference = make_study("b", genes=["Tp53", "Vhl"])
    lengths = pd.Series({"Tp53": 1.0, "Vhl": 3.0})
    cohort = replace(reference.cohorts["c"], rna_units="counts", gene_lengths=lengths)
    joined = join(make_study("a"), Study("b", {"c": cohort}))
    np.testing.assert_array_equal(joined.study.cohorts["b:c"].expression, cohort.expression)


def test_join_keeps_generic_sample_and_subject_ids_apart():
    studies = [make_study(name, samples={"subject": ["P1", "patient 2"]}) for name in "ab"]
    assert get_subjects(join(*studies)) == [["b:P1", "b:patient 2"], ["P1", "patient 2"]]


@pytest.mark.parametrize("subject_ids", [None, "cohort"])
def test_join_gives_a_shared_sample_and_its_siblings_one_subject(subject_ids):
    study = make_study("a", ids=["RC20.MSKC.00573", "X"], subject_ids=subject_ids)
    reference = make_study("b", ids=["RC20:MSKC-00573", "Y", "Z"], samples={"subject": [1, 1, 2]})
    joined = join(study, reference)
    added, own = get_subjects(joined)
    assert added[:2] == [own[0], own[0]]
    assert added[2] not in own
    assert joined.study.subject_ids != "cohort"


def test_join_links_by_alias_and_by_tcga_patient():
    study = make_study(
        "a", ids=["MSK1", "TCGA-A3-3358-01A"], samples={"alias": ["MSKC-00573", None]}
    )
    added, own = get_subjects(join(study, make_study("b", ids=["MSKC.00573", "TCGA.A3.3358.11"])))
    assert added == own


def test_join_needs_no_refmet_table_when_every_name_matches(tmp_path, monkeypatch):
    monkeypatch.setenv("METBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("METBENCH_MIRROR", str(tmp_path / "absent"))
    assert len(join_reference_studies(make_study("a"), [make_study("b")]).matches) == 1


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"name": "a"}, "given twice"),
        ({"name": "b", "metabolites": ["urea"]}, "has no metabolite of 'a'"),
        ({"name": "b", "genes": ["ENSG00000141510"]}, "0 genes in common"),
    ],
)
def test_join_rejects_an_unusable_reference(reference, message):
    with pytest.raises(InputError, match=message):
        join(make_study("a"), make_study(**reference))
