import numpy as np
import pandas as pd
import pytest

from metbench.datasets.loaders.directory import read_rna_cohort
from metbench.datasets.overview import describe_study
from metbench.datasets.preprocessing.genes import find_shared_genes
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import load_study

UNITS = "rna_units: tpm\nmetabolite_units: intensity\n"
RENAMED = "sample,citrate,malate\nM3,500,60\nM1,100,20\nM2,300,\n"
SYNONYM = "sample,Citric acid,lactate\nT1,150,25\nT2,350,45\n"

SAME_STUDY = {
    "transposed, no samples table": {
        "a/rna.csv": ",S3,S1,S2\nG1,700,100,400\nG2,8,2,5\nG3,1,3,6\n",
        "a/metabolites.csv": ",S1,S2,S3\nmalate,20,0,60\ncitrate,100,300,500\n",
    },
    "case and spaces": {"b/metabolites.csv": "sample, CITRATE ,lactate\nT1,150,25\nT2,350,45\n"},
    "synonyms": {
        "b/metabolites.csv": SYNONYM,
        "metabolite_names.csv": "name,synonym\ncitrate,cit\ncit,citric ACID\n",
    },
    "synonyms without a header": {
        "b/metabolites.csv": SYNONYM,
        "metabolite_names.csv": "citric acid,citrate\n",
    },
    "repeated genes": {"b/rna.csv": "sample,G1,G2,G1,G3\nT1,800,1,100,3\nT2,200,7,,2\n"},
    "pairing columns": {
        "a/metabolites.csv": RENAMED,
        "a/samples.csv": "metabolite_id,rna_id\nM1,S1\nM2,S2\nM3,S3\nM9,NA\nM8,NA\n",
    },
    "pairing columns beside sample": {
        "a/rna.csv": "sample,G1,G2,G3\nS2,100,2,3\nS1,400,5,6\nS3,700,8,1\n",
        "a/metabolites.csv": RENAMED,
        "a/samples.csv": "sample,RNA_ID,metabolite_id\nS1,S2,M1\nS2,S1,M2\nS3,,M3\n",
    },
    "an annotation copied beside the values, and one that only shares a name": {
        "b/metabolites.csv": "sample,size,citrate,lactate\nT1,4,150,25\nT2,5,350,45\n",
        "b/samples.csv": "sample,size,lactate\nT1,4,1.5\nT2,5,2.5\n",
    },
    "numeric annotations in a transposed table": {
        "a/metabolites.csv": "Sample,S1,S2,S3\nLabel,0,1,1\nmalate,20,0,60\ncitrate,100,300,500\n"
    },
    "summary rows, and genes that Excel made dates": {
        "b/metabolites.csv": "sample,citrate,lactate\nT1,150,25\nT2,350,45\nMean,250,35\n",
        "b/rna.csv": "gene,T1,T2\nG1,900,200\n1-Mar,5,6\nG2,1,7\n1-Mar,8,9\nG3,3,2\n",
    },
    "unrelated files": {
        "a/.DS_Store": "x",
        "a/~$rna.xlsx": "x",
        "outputs/scores.csv": "x",
        "notes.md": "",
    },
    "results in the study": {"out/samples.csv": "x", "out/.metbench-outputs.json": "{}"},
    "declared ID column": {
        "study.yaml": UNITS + "cohorts: {b: {metabolite_id_column: tube}}",
        "b/metabolites.csv": "previous,tube,citrate,lactate\nT2,T1,150,25\nT1,T2,350,45\n",
    },
    "ignored column": {
        "study.yaml": UNITS + "ignore_columns: thaw cycles",
        "b/metabolites.csv": "sample,citrate,lactate,thaw cycles\nT1,150,25,1\nT2,350,45,two\n",
    },
    "repeated sample without RNA": {
        "b/metabolites.csv": "sample,citrate,lactate\nmix,1,2\nT1,150,25\nT2,350,45\nmix,3,4\n"
    },
    "gene names": {
        "b/rna.csv": "gene,T1,T2\nENSG00000000001.2,800,150\n77,100,50\nG2,1,7\nG3,3,2\n",
        "gene_names.csv": "Gene stable ID,Gene name\nENSG00000000001,G1\n77,G1\nG2,\n",
    },
    "declared gene ID column": {
        "study.yaml": UNITS + "cohorts: {b: {rna_id_column: symbol}}",
        "b/rna.csv": "gene_id,symbol,T1,T2\ne1,G1,900,200\ne2,G2,1,7\ne3,G3,3,2\n",
    },
    "spelling of keys": {"study.yaml": "\ufeffrna_units: TPM\r\nmetabolite_units: Intensity"},
}


@pytest.mark.parametrize("form", SAME_STUDY)
def test_load_study_gives_the_same_study_for_each_form(create_study, assert_same_study, form):
    assert_same_study(
        load_study(create_study(SAME_STUDY[form], "other")), load_study(create_study())
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study.yaml": None}, "has no study.yaml"),
        ({"study.yaml": "rna_units: tpm"}, "does not declare the metabolite_units of cohort 'a'"),
        ({"study.yaml": "rna_units: fpkm"}, "study.yaml: rna_units must be .*'fpkm'"),
        ({"study.yaml": "rna_units: [tpm"}, "study.yaml is not valid YAML"),
        ({"study.yaml": "rna_units:tpm"}, "a space after the colon"),
        ({"study.yaml": UNITS + "min_fractoin: 0.2"}, "unknown key 'min_fractoin'"),
        ({"study.yaml": UNITS + "cohorts: {c: {rna_units: log}}"}, "unknown cohort 'c'.*a, b"),
        ({"study.yaml": UNITS + "isotope_reference: citrate"}, "not an isotopologue"),
        ({"b/samples.csv": "sample;days\nT1;1.158\nT2;320"}, "'1.158' could separate"),
        ({"b/metabolites.csv": "Compound,C_Label,N_Label,T1,T2\nser,0,0,1,2"}, "two tracers"),
        ({"study.yaml": UNITS + "ignore_columns: [tic]"}, "lists 'tic', which heads no column"),
        ({"study.yaml": UNITS + "rna_id_column: id"}, "has no column 'id'.*sample, G1"),
        ({"study.yaml": UNITS + "covariates: [age]"}, "covariates is 'age'"),
        ({"study.yaml": UNITS + "subject_ids: both"}, "subject_ids must be 'study' or 'cohort'"),
        ({"a/rna.csv": None}, "has no rna.csv"),
        ({"a/rna.tsv": "x"}, "both rna.csv and rna.tsv"),
        ({"a/metabolites.csv": None, "a/metabolomics.csv": "x"}, "metabolomics.csv is not read"),
        ({"a/samples.ods": "x"}, "samples.ods is not read"),
        ({"b/rna.csv": "s,G1,G2\nT1,-1,2\nT2,1,1"}, "rna.csv: 'G1' is -1 in sample 'T1'.*`log`"),
        ({"b/metabolites.csv": "s,m\nT1,-1\nT2,1"}, "metabolites.csv: 'm' is -1.*`log`"),
        ({"b/metabolites.csv": "s,m,M\nT1,1,2\nT2,1,3"}, "'m' and 'M' are one metabolite"),
        ({"b/metabolites.csv": "s,m\nT1,0\nT2,ND"}, "nothing but empty cells and zeros"),
        ({"a/metabolites.csv": RENAMED}, "no sample in common.*'S1'.*'M1'.*rna_id"),
        ({"b/metabolites.csv": "s,m\nT1,1\nt2,2"}, "'T2' where .*metabolites.csv has 't2'"),
        ({"b/samples.csv": "sample,subject\nP1,x\n"}, "samples.csv have no sample in common"),
        ({"b/samples.csv": "s,rna_id,metabolite_id\nx,T1,T1\ny,T2,T1"}, "'T1' is repeated"),
        ({"a/samples.csv": "rna_id,metabolite_id\nS1,S2\nS2,S1"}, "no row for 'S3'"),
        (
            {"b/rna.csv": "s,ENSG1,ENSG2\nT1,1,2\nT2,2,1"},
            "a/rna.csv has 'G2'.*b/rna.csv has 'ENSG2'",
        ),
        ({"metabolite_names.csv": "synonym,name\na,b\nA,c\n"}, "line 3: 'A' stands for both"),
        ({"metabolite_names.csv": "synonym,name\na,b\nb,a\n"}, "form a cycle"),
    ],
)
def test_load_study_refuses_an_invalid_study(create_study, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(create_study(changes))


TRANSPOSED = "metabolite,S1,S2,S3\n{}\nmalate,20,0,60\ncitrate,100,300,500\n"
TCGA = "TCGA-A3-0001-01A", "TCGA-A3-0001-11A", "TCGA-A3-0002-01A"
SUBJECTS = {
    "another heading": {"a/samples.csv": "PATIENT_ID,SAMPLE_ID\nP1,S1\nP1,S2\nP2,S3"},
    "another case": {"a/samples.csv": "sample,subject\nS1,P1\nS2,p1\nS3,P2"},
    "another spacing": {"a/samples.csv": "sample,animal_id\nS1,P\u00a01\nS2,p-1.\nS3,P11"},
    "a stepped header": {
        "a/metabolites.csv": ",,key,S1,S2,S3\n,,Patient ID,7,7,8\nname,class,hmdb,,,\n"
        "malate,x,h,20,0,60\ncitrate,x,h,100,300,500\n"
    },
    "a stepped header with more annotations than samples": {
        "a/metabolites.csv": ",,,,PARAM_SUBJECT_ID,7,7,8\nname,a,b,c,hmdb,S1,S2,S3\n"
        "malate,x,x,x,h,20,0,60\ncitrate,x,x,x,h,100,300,500\n"
    },
    "a long table": {
        "a/metabolites.csv": "sample,subject,metabolite,area\nS1,P1,a,10\nS1,P1,b,200\n"
        "S2,P1,a,30\nS2,P1,b,400\nS3,P2,a,50\nS3,P2,b,600\n"
    },
    "a row of words": {"a/metabolites.csv": TRANSPOSED.format("subject,P1,P1,P2")},
    "a row of numbers": {"a/metabolites.csv": TRANSPOSED.format("subject,7,7,8")},
    "barcodes": {
        "a/rna.csv": "s,G1,G2\n{},1,2\n{},2,3\n{},4,1".format(*TCGA),
        "a/metabolites.csv": None,
    },
    "numbered samples": {
        "a/rna.csv": ",G1,G2\n1,1,2\n2,2,3\n3,4,1",
        "a/metabolites.csv": None,
        "a/samples.csv": ",run_order,subject\n1,3,P1\n2,1,P1\n3,2,P2",
    },
    "IDs that look like comments": {
        "a/rna.csv": "sample,G1,G2\n#1,1,2\n#2,2,3\n#3,4,1",
        "a/metabolites.csv": None,
        "a/samples.csv": "sample,subject,group\n#1,P1,x\n#3,P2,y\n#2,P1",
    },
}


@pytest.mark.parametrize("form", SUBJECTS)
def test_load_study_keeps_a_subjects_samples_together(create_study, form):
    first, second, third = load_study(create_study(SUBJECTS[form])).cohorts["a"].samples["subject"]
    assert first == second != third


def test_load_study_fills_merged_cells(create_study):
    study = create_study()
    samples = pd.DataFrame({"subject": ["P1", "P1", "P2"], "sample": ["S1", "S2", "S3"], "n": 1})
    samples.set_index(["subject", "sample"]).to_excel(study / "a/samples.xlsx", merge_cells=True)
    assert load_study(study).cohorts["a"].samples["subject"].tolist() == ["P1", "P1", "P2"]


def test_load_study_refuses_a_missing_directory(tmp_path):
    with pytest.raises(InputError, match="absent"):
        load_study(tmp_path / "absent")


def test_load_study_orients_a_lone_table_by_known_genes_or_config(create_study):
    lone = {"c/rna.csv": ",U1,U2\nG1,1,2\nG2,3,4\nG3,5,7\n"}
    assert load_study(create_study(lone)).cohorts["c"].rna["G3"].tolist() == [5, 7]
    alone = dict.fromkeys(["a/rna.csv", "a/metabolites.csv", "b/rna.csv", "b/metabolites.csv"])
    config = {"study.yaml": "rna_units: log\ngenes_in_rows: true"}
    assert load_study(create_study(lone | alone | config, "x")).cohorts["c"].rna["G3"].tolist() == [
        5,
        7,
    ]


def test_load_study_averages_logged_repeats_and_converts_counts_to_tpm(create_study):
    changes = {
        "study.yaml": UNITS + "cohorts: {a: {rna_units: counts}, b: {rna_units: log}}",
        "b/rna.csv": "sample,G1,G2,G1,G3\nT1,8,1,2,3\nT2,2,7,,2\n",
        "gene_lengths.csv": "gene,length\nG1,100\nG2,1\nG3,3\n",
    }
    study = load_study(create_study(changes))
    assert study.cohorts["b"].expression["G1"].tolist() == [5, 2]
    np.testing.assert_allclose(study.cohorts["a"].expression.loc["S1"], [2.5e5, 5e5, 2.5e5])
    with pytest.raises(InputError, match="gene_lengths has 0 of its 3 genes"):
        load_study(create_study(changes | {"gene_lengths.csv": "gene,length\nENSG1,100\n"}))


def test_load_study_reads_subjects_and_groups_from_anndata(create_study, anndata):
    path = create_study(
        {"a/samples.csv": "sample,group\nS1,Tumor\nS2,Tumor\nS3,Normal", "b/rna.csv": None}
    )
    obs = pd.DataFrame({"Subject": ["p", "p"], "group": "TUMOR", "depth": 9}, ["T1", "T2"])
    data = anndata.AnnData(np.array([[9.0, 1], [2, 7]]), obs, pd.DataFrame(index=["G1", "G2"]))
    data.write_h5ad(path / "b" / "rna.h5ad")
    cohort = load_study(path).cohorts["b"]
    assert cohort.samples.to_dict("list") == {"subject": ["p", "p"], "group": ["Tumor", "Tumor"]}
    assert cohort.rna.columns.tolist() == ["G1", "G2"]


@pytest.mark.parametrize(
    ("shift", "zeros", "is_ambiguous"), [(0, 1, False), (0, 6, True), (20, 1, True)]
)
def test_load_study_needs_the_key_zeros_if_they_resemble_markers(
    create_study, shift, zeros, is_ambiguous
):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["m", "n"])
    table["m"] = (table["m"] + shift).mask(table.index < zeros, 0)
    files = {"b/rna.csv": table.abs().set_axis(["G1", "G2"], axis=1).to_csv()}
    files["b/metabolites.csv"] = table.to_csv()

    def load_first_cell(setting):
        config = {"study.yaml": f"rna_units: tpm\nmetabolite_units: log\n{setting}"}
        return load_study(create_study(files | config)).cohorts["b"].metabolites.loc["0", "m"]

    assert load_first_cell("zeros: values") == 0
    assert np.isnan(load_first_cell("zeros: not_detected"))
    if is_ambiguous:
        with pytest.raises(InputError, match="in 'm' it looks like a mark"):
            load_first_cell("")
    else:
        assert load_first_cell("") == 0


def test_describe_study_counts_what_was_read_paired_censored_and_dropped(create_study):
    rna = "s,note,G1,G2,G3,G3,G4\nS1,x,100,2,3,1,\nS2,x,400,,6,1,\nS3,x,700,8,1,1,5\n"
    changes = {
        "a/rna.csv": rna + "S4,x,1,1,1,1,1\nS5,x,2,2,2,2,2\nS6,x,,,,,\n",
        "a/metabolites.csv": "s,citrate,malate,urea\nS1,100,20,\nS2,300,,\nS3,500,60,\nS9,1,2,\n",
    }
    tables = describe_study(load_study(create_study(changes)))
    first = {title: table.iloc[0].tolist() for title, table in tables.items()}
    assert first["Samples"] == ["a", 3, 2, 1, 5, "all 5"]
    assert first["Genes"] == ["a", "tpm", 5, 1, 1, 1, 0, 3]
    assert first["Metabolites"] == ["a", "intensity (tic)", 3, 1, 2, "4 (44.4%)"]
    assert first["Metabolites in common"] == ["a", 3, 1, 1, 1]
    assert first["Notes"] == ["a: rna.csv: plain table; not read as values: note"]
    assert first["Warnings"] == ["a: 1 samples have no RNA value and were dropped"]


def test_read_rna_cohort_orients_by_the_studys_genes(create_study, write):
    study, target = (
        load_study(create_study()),
        write("t.tsv", "x\ty\nG1\t1\t2\nG2\t3\t2\nG2\t6\t6\n"),
    )
    samples = write("s.csv", "sample,Group\ny,Normal\nx,Tumor\n")
    cohort = read_rna_cohort(target, "counts", "new", study, samples)
    np.testing.assert_allclose(cohort.expression, [[1e5, 9e5], [2e5, 8e5]])
    assert cohort.samples["group"].tolist() == ["Tumor", "Normal"]
    with pytest.raises(InputError, match=r"t\.csv has 'ENSG1'.*cohort a has 'G2'"):
        read_rna_cohort(write("t.csv", "s,ENSG1\nx,1\n"), "tpm", "new", study)


def test_load_study_finds_the_documented_overlap_of_the_real_tumors(real_data):
    study = load_study(real_data / "studies" / "tumours")
    assert study.cohorts["PDAC"].rna_units == "log"
    assert len(study.metabolites) == 1153
    assert set(describe_study(study)["Metabolites in common"]["in all"]) == {186}
    assert 18_000 < len(find_shared_genes(c.expression for c in study.cohorts.values())) <= 19_110


def test_load_study_keeps_the_zeros_of_the_real_rats(real_data):
    fat = load_study(real_data / "studies" / "rat").cohorts["fat"]
    assert (fat.metabolites["fa(22:0)"] == 0).sum() == 8


def test_load_study_passes_on_the_keys_of_study_yaml(create_study):
    keys = (
        "by_subject: no\nsubject_ids: Cohort\ncovariates: age\ncitation: Ames 2020\nterms: CC0\n"
        "reference_cohorts: [b]\nmetabolite_normalization: pqn\n"
        "cohorts: {b: {metabolite_normalization: none, citation: Bell 2021}}\n"
    )
    metabolites = "sample,age,citrate,lactate\nT1,50,150,25\nT2,60,350,45\n"
    study = load_study(create_study({"study.yaml": UNITS + keys, "b/metabolites.csv": metabolites}))
    assert (study.by_subject, study.subject_ids, study.covariates) == (False, "cohort", ("age",))
    assert (study.citation, study.terms) == ("Ames 2020; Bell 2021", "CC0")
    assert study.reference_cohorts == ("b",)
    assert [c.metabolite_normalization for c in study.cohorts.values()] == ["pqn", "none"]
    assert study.cohorts["b"].samples["age"].tolist() == ["50", "60"]


def test_load_study_keeps_every_column_of_the_metabolite_annotations(create_study):
    changes = {
        "metabolite_annotations.csv": "Metabolite,Class,mass,key\ncit,TCA,192.5,007\nmalate,,,1\n",
        "metabolite_names.csv": "synonym,name\nCit,citrate\n",
    }
    study = load_study(create_study(changes))
    assert study.annotations.loc["citrate"].to_dict() == {
        "class": "TCA",
        "mass": 192.5,
        "key": "007",
    }
    assert study.synonyms == {"cit": "citrate"}


@pytest.mark.parametrize(("mark", "expected"), [(",", 12345), (".", 12.345)])
def test_load_study_applies_the_declared_decimal_mark(create_study, mark, expected):
    changes = {
        "study.yaml": f"{UNITS}decimal_mark: '{mark}'",
        "b/metabolites.csv": "sample,citrate\nT1,12.345\nT2,98\n",
    }
    assert load_study(create_study(changes)).cohorts["b"].metabolites["citrate"].tolist() == [
        expected,
        98,
    ]


def test_load_study_reads_the_kept_columns_and_the_declared_sheet(create_study):
    path = create_study({"b/metabolites.csv": None})
    with pd.ExcelWriter(path / "b/metabolites.xlsx") as book:
        for name, scale in [("first", 1), ("second", 100)]:
            table = pd.DataFrame({"citrate": [1, 2], "protein": [3, 4]}, ["T1", "T2"])
            (table * scale).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match=r"first, second.*metabolite_sheet"):
        load_study(path)
    (path / "study.yaml").write_text(UNITS + "metabolite_sheet: second\nkeep_columns: [protein]")
    assert load_study(path).cohorts["b"].metabolites["protein"].tolist() == [300, 400]


def test_load_study_unifies_groups_but_not_their_signs(create_study):
    changes = {
        "a/samples.csv": "sample,group\nS1,Tumor.\nS2,Tumor\nS3,ER",
        "b/samples.csv": "sample,group\nT1,ER-\nT2,ER+",
    }
    groups = pd.concat(
        c.samples["group"] for c in load_study(create_study(changes)).cohorts.values()
    )
    assert groups.tolist() == ["Tumor", "Tumor", "ER", "ER-", "ER+"]


def test_read_rna_cohort_applies_the_studys_gene_names(create_study, write):
    study = load_study(create_study({"gene_names.csv": "gene,symbol\ne1,G1\ne2,G2\n"}))
    cohort = read_rna_cohort(write("t.csv", ",x,y\ne1,100,200\ne2,3,4\n"), "tpm", "new", study)
    assert cohort.rna.to_dict("list") == {"G1": [100, 200], "G2": [3, 4]}


def test_load_study_joins_ids_and_names_that_differ_in_a_no_break_space(create_study):
    changes = {
        "a/metabolites.csv": "sample,citric acid\nS1,100\nS2,300\nS3,500\n",
        "b/rna.csv": "sample,G1,G2,G3\nT 1,900,1,3\nT 2,200,7,2\n",
        "b/metabolites.csv": "name,T\u00a01,T 2\ncitric\u00a0acid,150,350\n",
    }
    cohort = load_study(create_study(changes)).cohorts["b"]
    assert cohort.metabolites.to_dict() == {"citric acid": {"T 1": 150, "T 2": 350}}
