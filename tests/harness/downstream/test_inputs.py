import gzip

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.inputs import Inputs, read_inputs
from metbench.harness.downstream.inputs.mutations import read_mutations
from metbench.harness.downstream.inputs.pathway_members import match_members, read_pathways
from metbench.harness.downstream.inputs.scaling import log_with_feature_floor, log_with_table_floor

ALIQUOTS = [
    "TCGA-A3-0001-01A-01R-1541-07",
    "TCGA-A3-0001-11A-01R-1541-07",
    "TCGA-A3-0002-06A-01R-1541-07",
    "TCGA-A3-0002-01B-01R-1541-07",
    "TCGA-A3-0003-11A-01R-1541-07",
]


def create_table(ids, columns=("a", "b", "c")):
    values = np.random.default_rng(0).random((len(ids), len(columns)))
    return pd.DataFrame(values, pd.Index(ids, name="sample"), list(columns))


def create_inputs(**columns):
    ids = [f"s{i}" for i in range(len(next(iter(columns.values()))))]
    return Inputs(create_table(ids), samples=pd.DataFrame(columns, ids)), pd.Index(ids)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_read_inputs_joins_patients_on_the_barcode(tmp_path):
    patients = write_file(tmp_path / "cdr.csv", "barcode,stage\nTCGA.A3.0002,II\ntcga-a3-0001,I\n")
    inputs = read_inputs(create_table(ALIQUOTS), samples=patients)
    assert inputs.samples["stage"].fillna("").tolist() == ["I", "I", "II", "II", ""]
    assert inputs.select_patients(pd.Index(ALIQUOTS)).tolist() == [ALIQUOTS[0], ALIQUOTS[3]]
    assert inputs.notes == ["cdr.csv has a row for 4 of the 5 samples."]


@pytest.mark.parametrize("order", [1, -1])
def test_read_inputs_joins_patients_on_another_tables_subject(tmp_path, order):
    sheets = [
        write_file(
            tmp_path / "s.csv", "sample,subject,TN\n1a,p1,Normal\n1b,p1,Tumour\n2,p2,tumour\n"
        ),
        write_file(tmp_path / "p.csv", "record,age,subject\nr8,70,p2\nr9,50,p1\n"),
    ]
    inputs = read_inputs(create_table(["1a", "1b", "2"]), samples=sheets[::order])
    assert inputs.samples["age"].tolist() == ["50", "50", "70"]
    assert inputs.select_patients(inputs.samples.index).tolist() == ["1b", "2"]


def test_read_inputs_renames_short_barcodes_to_the_first_tables_ids(tmp_path):
    short = create_table(["TCGA-A3-0002-01", "TCGA-A3-0001-01", "TCGA-A3-0009-01"])
    short.to_csv(tmp_path / "mirna.csv.gz")
    inputs = read_inputs(rna=create_table(ALIQUOTS), layers=[tmp_path / "mirna.csv.gz"])
    assert inputs.get_shared_samples(["rna", "mirna"]).tolist() == [ALIQUOTS[0], ALIQUOTS[3]]
    assert inputs.layers["mirna"].loc[ALIQUOTS[3]].tolist() == pytest.approx(short.iloc[0].tolist())


def test_read_inputs_reads_a_cohort_directory(tmp_path):
    write_file(tmp_path / "samples.csv", "sample,rna_id,group\nm1,r2,x\nm2,r1,y\n")
    rna = write_file(tmp_path / "rna.csv", "gene,r1,r2\nA,3000,100\nB,1000,100\n")
    metabolites = write_file(tmp_path / "metabolites.csv", "sample,a,b\nm1,,64\nm2,256,0\n")
    inputs = read_inputs(metabolites, rna)
    assert inputs.rna.loc[["m1", "m2"], "A"].tolist() == [500_000, 750_000]
    assert inputs.samples.loc[["m1", "m2"], "group"].tolist() == ["x", "y"]
    assert log_with_feature_floor(inputs.metabolites).to_numpy().tolist() == [[7, 6], [8, 5]]


def test_read_inputs_applies_the_units_of_study_yaml(tmp_path):
    write_file(tmp_path / "study.yaml", "rna_units: counts\nzeros: not_detected")
    rna = write_file(tmp_path / "c/rna.csv", "sample,A,B\ns1,1.5,0.5\ns2,1,1\n")
    metabolites = write_file(tmp_path / "c/metabolites.csv", "sample,a,b\ns1,0,-1\ns2,2,1\n")
    inputs = read_inputs(metabolites, rna)
    assert inputs.rna["A"].tolist() == [750_000, 500_000]
    assert inputs.metabolites["a"].isna().tolist() == [True, False]


def test_read_inputs_excludes_annotations_from_the_features(tmp_path):
    text = "sample,subject,months,a\ns1,p,3.5,100\ns2,P,7,200\ns3,q,1,300\n"
    layer = write_file(tmp_path / "protein.csv", "sample,group,x\ns1,0,5\ns2,1,6\ns3,1,7\n")
    samples = write_file(tmp_path / "s.csv", "sample,months\ns1,3.5\ns2,7\ns3,1\n")
    inputs = read_inputs(write_file(tmp_path / "m.csv", text), layers=[layer], samples=samples)
    assert (list(inputs.metabolites), list(inputs.layers["protein"])) == (["a"], ["x"])
    assert inputs.samples["subject"].tolist() == ["p", "p", "q"]
    assert inputs.samples["group"].tolist() == ["0", "1", "1"]
    assert "months" in inputs.notes[0]


def test_read_inputs_drops_empty_rows(tmp_path):
    inputs = read_inputs(
        write_file(tmp_path / "m.csv", "sample,a,b\ns1,,\ns2,0,0\ns3,,70\ns4,5,6\n")
    )
    assert inputs.metabolites.index.tolist() == ["s3", "s4"]
    assert "2 of the 4 rows" in inputs.notes[0]


def test_read_inputs_distinguishes_patient_numbers_from_sample_numbers(tmp_path):
    sheets = [
        write_file(tmp_path / "s.csv", "sample,subject\n1,1\n2,1\n3,2\n"),
        write_file(tmp_path / "p.csv", "patient_id,months\n1,10\n2,99\n"),
    ]
    samples = read_inputs(create_table(["1", "2", "3"]), samples=sheets).samples
    assert samples.to_dict("list") == {"subject": ["1", "1", "2"], "months": ["10", "10", "99"]}


def test_read_inputs_rejects_two_spellings_of_a_sample():
    with pytest.raises(InputError, match="rna has the sample 's1' where metabolites has 'S1'"):
        read_inputs(create_table(["S1", "S2"]), create_table(["s1", "S2"]))


def test_select_tumors_uses_the_column_that_names_most_tumors():
    inputs, index = create_inputs(
        type=["carcinoma", None, "normal"], tn=["tumor", "tumor", "normal"]
    )
    assert inputs.select_tumors(index).tolist() == ["s0", "s1"]


def test_read_inputs_rejects_unmatched_ids(tmp_path):
    with pytest.raises(InputError, match=r"other.csv.*'x1'.*'s1'"):
        read_inputs(
            create_table(["s1"]), samples=write_file(tmp_path / "other.csv", "sample,group\nx1,a\n")
        )
    with pytest.raises(InputError, match="rna has 'r1'; metabolites has 's1'"):
        Inputs(create_table(["s1"]), create_table(["r1"])).get_shared_samples(
            ["rna", "metabolites"]
        )


def test_read_inputs_keeps_the_reliable_metabolites_of_an_imputed_table(tmp_path):
    rows = ["ridge,a,0.5,True", "ridge,b,0,False", "knn,b,0.5,True", "random,a,0,False"]
    write_file(tmp_path / "reliability.csv", "\n".join(["method,metabolite,rho,reliable", *rows]))
    write_file(tmp_path / "samples.csv", "sample,group\ns1,x\ns2,y\n")
    ridge, random = (
        write_file(tmp_path / "imputed" / f"{name}.csv", create_table(["s1", "s2"]).to_csv())
        for name in ("ridge", "random")
    )
    inputs = read_inputs(ridge)
    assert list(inputs.metabolites) == ["a"]
    assert "1 of 3" in inputs.notes[0]
    assert inputs.samples["group"].tolist() == ["x", "y"]
    with pytest.raises(InputError, match=r"None of the 3 .* reliable_only=false"):
        read_inputs(random)
    assert read_inputs(random, reliable_only=False).metabolites.shape == (2, 3)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["IIIa", "IIIA", " IIIA", "[Not Available]", "IV", "I", None], ["I", "IIIA", "IV"]),
        (["+", "-", "--"], ["+", "-"]),
        (["Case", "Control"], ["Control", "Case"]),
        (["day 10", "day 2"], ["day 2", "day 10"]),
    ],
)
def test_get_groups_ignores_case_and_puts_the_reference_first(cells, expected):
    inputs, index = create_inputs(Stage=cells)
    assert inputs.get_groups("stage", index).cat.categories.tolist() == expected


@pytest.mark.parametrize(
    ("tissue", "expected"),
    [
        (["adjacent normal", "ccRCC", "pRCC"], ["s1", "s2"]),
        (["Non-tumour", "Clear cell carcinoma", "Chromophobe"], ["s1", "s2"]),
        (["Benign", "Tumor", "Tumor"], ["s1", "s2"]),
        (["Control", "Drug", "Drug"], ["s0", "s1", "s2"]),
        (["Normal-like", "Ductal carcinoma", "Basal"], ["s0", "s1", "s2"]),
        (["N", "T", "T"], ["s1", "s2"]),
        (["N", "Y", "Y"], ["s0", "s1", "s2"]),
        (["obese", "obese", "normal"], ["s0", "s1", "s2"]),
    ],
)
def test_select_tumors_recognizes_normals_by_name_or_pairing(tissue, expected):
    inputs, index = create_inputs(subject=["p", "p", "q"], tissue=tissue)
    assert inputs.select_tumors(index).tolist() == expected


def test_get_groups_rejects_a_missing_column_and_a_single_group():
    inputs, index = create_inputs(kind=["a", "A"])
    with pytest.raises(InputError, match=r"no column 'stage'.*kind"):
        inputs.get_groups("stage", index)
    with pytest.raises(InputError, match="one group only"):
        inputs.get_groups("kind", index)


@pytest.mark.parametrize(
    "codes",
    [("D", "a"), ("1.0", "0"), ("Dead", "Alive"), ("1:DECEASED", "0:LIVING"), (True, False)],
)
def test_get_survival_keeps_zero_times_and_drops_empty_ones(codes):
    inputs, index = create_inputs(t=["0", "2,5", None, "7"], e=[*codes, codes[0], "[Unknown]"])
    survival = inputs.get_survival("t", "e", index)
    assert survival.to_dict("list") == {"time": [0, 2.5], "event": [True, False]}


@pytest.mark.parametrize(
    ("time", "event", "invalid"),
    [("3", "2", "2"), ("3", "lost", "lost"), ("-3", "1", "-3"), ("1,158", "1", "1,158")],
)
def test_get_survival_rejects_an_ambiguous_time_or_event(time, event, invalid):
    inputs, index = create_inputs(t=["5", time], e=["1", event])
    with pytest.raises(InputError, match=f"holds '{invalid}' for sample 's1'"):
        inputs.get_survival("t", "e", index)


def test_get_covariates_encodes_numbers_or_indicators():
    inputs, index = create_inputs(
        age=["50", None, "60"], er=["NEG", "neg", "POS"], old=["1", "2", ">89"], none=[None] * 3
    )
    table = inputs.get_covariates(["age", "er"], index)
    assert table.fillna(-1).to_dict("list") == {"age": [50, -1, 60], "er: POS": [0, 0, 1]}
    with pytest.raises(InputError, match="'>89'"):
        inputs.get_covariates(["old"], index)
    with pytest.raises(InputError, match="'none' is empty"):
        inputs.get_covariates(["none"], index)


def test_match_members_ignores_case_and_separates_repeated_titles(tmp_path):
    rows = ["1,TCA,Gene,CS", "2,tca,gene,camp", "2,TCA,metabolite,Citrate", "3,Other,metabolite,CS"]
    (tmp_path / "p.csv").write_text("\n".join(["Pathway_ID,Pathway,Kind,Name", *rows]))
    table = read_pathways(tmp_path / "p.csv")
    assert match_members(table, ["Cs", "CAMP"], "gene") == {
        "TCA (1)": ["Cs"],
        "TCA (2)": ["CAMP"],
    }
    assert match_members(table, ["cAMP", "citrate"], "metabolite") == {"TCA (2)": ["citrate"]}
    with pytest.raises(InputError, match=r"'ENSG01'.*'CS'"):
        match_members(table, ["ENSG01"], "gene")


def test_read_pathways_reads_gmt(tmp_path):
    (tmp_path / "sets.gmt.gz").write_bytes(gzip.compress(b"one\turl\tA\tB\t\r\n\r\ntwo\t\tB\r\n"))
    rows = read_pathways(tmp_path / "sets.gmt.gz").to_numpy().tolist()
    assert rows == [["one", "gene", "A"], ["one", "gene", "B"], ["two", "gene", "B"]]


def test_read_mutations_distinguishes_mutant_wild_type_and_unsequenced(tmp_path):
    lines = [
        "#version 2.4",
        "Hugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode",
        "VHL\tNonsense_Mutation\tTCGA-AA-0001-01A-11D-A36X-10",
        "vhl\tSplice_Region\tTCGA-AA-0001-01B-11D-A36X-10",
        "VHL\tSilent\tTCGA-AA-0002-01A-11D-A36X-10",
        "VHL\tMissense_Mutation\tTCGA-AA-0003-05A-11D-A36X-10",
    ]
    (tmp_path / "a.maf").write_text("\n".join(lines))
    ids = ["TCGA-AA-0001-01A-01R-1541-07", "TCGA-AA-0001-11", "TCGA-AA-0002", "TCGA-AA-0003-01"]
    mutated = read_mutations(tmp_path / "a.maf", pd.Series([i[:12] for i in ids], ids))
    assert mutated.fillna(-1).to_dict("list") == {"VHL": [1, -1, 0, -1]}
    with pytest.raises(InputError, match="no Tumor_Sample_Barcode"):
        read_mutations(tmp_path / "a.maf", pd.Series({"s1": "p1"}))
    (tmp_path / "a.maf").write_text("\n".join(lines).replace("Silent", "missense_variant"))
    with pytest.raises(InputError, match="'missense_variant', which would count as silent"):
        read_mutations(tmp_path / "a.maf", pd.Series(ids, ids))


def test_log_with_table_floor_logs_only_a_linear_table():
    linear = pd.DataFrame({"a": [0, np.nan, 64], "b": [2.0, 4, 8], "flat": 5.0})
    assert log_with_table_floor(linear).to_dict("list") == {"a": [1, 1, 6], "b": [1, 2, 3]}
    assert log_with_table_floor(linear - 3).to_dict("list") == {"a": [-3, -3, 61], "b": [-1, 1, 5]}
