"""Each export format, written from its specification, reads back as the table that it holds."""

from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest

from metbench.datasets.loaders.tables import read_matrix
from metbench.datasets.preprocessing.normalization import compute_fractions, normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import load_study

SAMPLES = ["S1", "S2", "S3", "S4"]
SUBJECTS = ["P1", "P1", "P2", "P3"]


def draw_table(seed):
    rng = np.random.default_rng(seed)
    names = ["alanine", "2,3-DPG", "PC aa C34:1", "5'-AMP", "µ-acid"]
    names = rng.permutation(names)[: rng.integers(2, 6)].tolist()
    table = pd.DataFrame(rng.lognormal(8, 2, (4, len(names))).round(2), SAMPLES, names)
    table.iloc[rng.integers(4), 1] = np.nan
    return table


def list_rows(table):
    return [
        [label, *row]
        for label, row in zip(table.index, table.astype(object).fillna("").to_numpy(), strict=True)
    ]


def create_mwtab(table):
    return [
        ["#METABOLOMICS WORKBENCH STUDY_ID:ST1 ANALYSIS_ID:AN1"],
        ["PR:PROJECT_SUMMARY   ", '"An unbalanced, quoted'],
        *(
            ["SUBJECT_SAMPLE_FACTORS   ", p, s, "Diet:A | Sex:F", "a=1; b=2"]
            for p, s in zip(SUBJECTS, SAMPLES, strict=True)
        ),
        ["NMR_METABOLITE_DATA_START"],
        ["Samples", *SAMPLES],
        ["Factors", *["Diet:A | Sex:F"] * 4],
        *list_rows(table.T),
        ["NMR_METABOLITE_DATA_END"],
        ["METABOLITES_START"],
        ["metabolite_name", "ri"],
        ["alanine", 5],
    ]


def create_geo(table):
    accessions = ["GSM1", "GSM2", "GSM3", "GSM4"]
    return [
        ["!Series_title", '"A "quoted" series""'],
        ["!Sample_title", *(f'"{sample}"' for sample in SAMPLES)],
        ["!Sample_characteristics_ch1", *(f'"patient id: {subject}"' for subject in SUBJECTS)],
        ["!series_matrix_table_begin"],
        ['"ID_REF"', *accessions],
        *list_rows(table.T),
        ["!series_matrix_table_end"],
    ]


def create_gct(table):
    return [
        ["#1.3"],
        [table.shape[1], 4, 2, 2],
        ["id", "pr_is_lm", "v2", *SAMPLES],
        ["subject", "na", "na", *SUBJECTS],
        ["cc_q75", "na", "na", 0.1, 0.2, 0.3, 0.4],
        *([name, 1, 0.5, *values] for name, *values in list_rows(table.T)),
    ]


def create_maf(table):
    header = ["database_identifier", "metabolite_identification", "v2", "mass_to_charge", "taxid"]
    return [
        [*header, "smallmolecule_abundance_sub", *SAMPLES],
        *(["CHEBI:1", name, 7, 90.5, 9606, "", *values] for name, *values in list_rows(table.T)),
    ]


def create_msdial(table):
    header = ["Alignment ID", "Average Rt(min)", "Average Mz", "Metabolite name", "MS/MS spectrum"]
    return [
        [*[""] * 4, "Class", *"aabb", "qc", "NA", "NA"],
        [*[""] * 4, "File type", *["Sample"] * 4, "QC", "NA", "NA"],
        [*[""] * 4, "Batch ID", *[1] * 5, "Average", "Stdev"],
        [*header, *SAMPLES, "mix", "a", "a"],
        *(
            [i, 1.5, 90.5, name, "5:1", *row, 1, 2, 3]
            for i, (name, *row) in enumerate(list_rows(table.T))
        ),
    ]


def create_mzmine(table, header=None, template="{}.mzML Peak {}"):
    header = header or ["row ID", "row m/z", "row retention time", "row identity (main ID)"]
    columns = [template.format(s, quantity) for quantity in ("height", "area") for s in SAMPLES]
    rows = enumerate(list_rows(table.T))
    return [
        [*header, *columns, ""],
        *([i, 90.5, 1.5, name, 1, 2, 3, 4, *row, ""] for i, (name, *row) in rows),
    ]


def create_modular_mzmine(table):
    header = ["id", "mz", "area", "compound_db_identity:compound_name"]
    return create_mzmine(table, header, "datafile:{}.raw:{}")


def create_metabolon(table):
    return [
        ["Client data"],
        ["", "", "", "SAMPLE_NAME", "LAB-1", "LAB-2", "LAB-3", "LAB-4"],
        ["", "", "", "CLIENT_IDENTIFIER", *SAMPLES],
        ["", "", "", "SUBJECT_OR_ANIMAL_ID", *SUBJECTS],
        ["", "", "", "P53_STATE", 1, 0, "", 1],
        ["PATHWAY_SORTORDER", "BIOCHEMICAL", "MASS", "Group  HMDB_ID", *"aabb"],
        *([1, name, 90.5, "", *values] for name, *values in list_rows(table.T)),
    ]


def create_biocrates(table):
    header = ["Plate Bar Code", "Sample Bar Code", "Sample Type", "Sample Identification", "OP"]
    names = [label for name in table for label in (name, f"{name} Status")]
    rows = [
        ["1-1", 100 + index, "Sample", sample, 7, "2020.01.01 10:10"]
        + [cell for value in values for cell in ((value, "Valid") if value else (0.5, "< LOD"))]
        for index, (sample, *values) in enumerate(list_rows(table))
    ]
    return [
        ["MetIDQ-6.0.0 Concentration [µM]"],
        [*header, "Measurement Time", *names],
        [*[""] * 5, "Class", *["lipids"] * len(names)],
        [*[""] * 5, "LOD (calc.) 1/1 [µM]", *[0.6, ""] * table.shape[1]],
        *[["1-1", 99, "QC Level 2", "MetaDis 2", 7, "", *[1, "Valid"] * table.shape[1]]] * 2,
        *rows,
        ["MetIDQ-6.0.0 Analyte Intensity [cps]"],
        *rows,
    ]


def create_nightingale(table):
    return [
        ["Nightingale Health"],
        ["High lactate", "", *["A long name"] * table.shape[1]],
        ["", "sampleid", *table.columns],
        ["", "", *["mmol/l"] * table.shape[1]],
        ["", "success %", *[100] * table.shape[1]],
        *(["X", *row] for row in list_rows(table)),
    ]


# Each format's writer, its name in `metbench check`, and whether it lists subjects.
EXPORTS = {
    "mwtab": (create_mwtab, "mwTab", True),
    "geo": (create_geo, "GEO series matrix", True),
    "gct": (create_gct, "GCT", True),
    "maf": (create_maf, "MetaboLights MAF", False),
    "msdial": (create_msdial, "MS-DIAL", False),
    "mzmine": (create_mzmine, "MZmine", False),
    "modular mzmine": (create_modular_mzmine, "MZmine", False),
    "metabolon": (create_metabolon, "Metabolon", True),
    "biocrates": (create_biocrates, "Biocrates", False),
    "nightingale": (create_nightingale, "Nightingale", False),
}


def join_rows(rows):
    return "".join("\t".join(map(str, row)) + "\r\n" for row in rows)


@pytest.fixture
def load_export(write, tmp_path):
    """Load a study whose metabolites are a text, or a workbook given as rows by sheet."""

    def load(content, units="intensity", samples=SAMPLES, keys="", name="metabolites.txt"):
        write("s/c/rna.csv", "s,G\n" + "".join(f'"{s}",{i + 1}\n' for i, s in enumerate(samples)))
        write("s/study.yaml", f"rna_units: tpm\nmetabolite_units: {units}\n{keys}")
        if isinstance(content, dict):
            book = openpyxl.Workbook(write_only=True)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append([None if cell == "" else cell for cell in row])
            book.save(tmp_path / "s/c/metabolites.xlsx")
        else:
            write(f"s/c/{name}", content)
        return load_study(tmp_path / "s")

    return load


def assert_same_table(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_like=True, check_exact=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("export", EXPORTS)
def test_load_study_reads_back_each_export(load_export, export, seed):
    (create_rows, format_name, has_subjects), table = EXPORTS[export], draw_table(seed)
    content = join_rows(create_rows(table)).encode(["utf-8", "cp1252", "utf-16"][seed])
    if seed == 2 and export not in ("mwtab", "geo"):
        content = {"data": create_rows(table)}
    study = load_export(content)
    assert_same_table(study.cohorts["c"].metabolites, table)
    assert f": {format_name}" in study.notes[1]
    assert (study.cohorts["c"].samples["subject"].tolist() == SUBJECTS) == has_subjects


@pytest.mark.parametrize("export", EXPORTS)
def test_read_matrix_gives_a_table_or_an_input_error_for_a_corrupt_export(
    write, corrupt_bytes, export
):
    rng = np.random.default_rng(list(EXPORTS).index(export))
    original = join_rows(EXPORTS[export][0](draw_table(0))).encode()
    for _ in range(60):
        with suppress(InputError):
            table = read_matrix(
                write("t.txt", corrupt_bytes(original, rng)), SAMPLES, "metabolites"
            )
            assert table.index.is_unique
            assert table.columns.is_unique


@pytest.mark.parametrize(
    ("export", "end", "message"),
    [("mwtab", -4, "no values before"), ("mwtab", 3, "0 data blocks"), ("geo", -1, "incomplete")],
)
def test_load_study_refuses_a_truncated_export(load_export, export, end, message):
    with pytest.raises(InputError, match=message):
        load_export(join_rows(EXPORTS[export][0](draw_table(0))[:end]))


def test_load_study_warns_of_a_truncated_gct_file(load_export):
    study = load_export(join_rows(create_gct(draw_table(0))[:-1]))
    assert any("edited or truncated" in warning for warning in study.warnings)


@pytest.mark.parametrize("export", ["metabolon", "msdial"])
def test_load_study_reads_the_groups_in_a_stepped_header(load_export, export):
    study = load_export(join_rows(EXPORTS[export][0](draw_table(0))))
    assert study.cohorts["c"].samples["group"].tolist() == list("aabb")


@pytest.mark.parametrize("seed", range(5))
def test_read_matrix_reads_msdial_columns_in_any_order(write, seed):
    table = draw_table(seed)
    rows = np.array(create_msdial(table), dtype=object)
    rows = rows[:, np.random.default_rng(seed).permutation(rows.shape[1])]
    assert_same_table(read_matrix(write("t.txt", join_rows(rows)), kind="metabolites"), table)


def test_read_matrix_sets_aside_the_controls_of_biocrates(write):
    table = draw_table(0)
    path = write("t.txt", join_rows(create_biocrates(table)))
    assert_same_table(read_matrix(path, kind="metabolites"), table)


def test_read_matrix_names_unidentified_and_repeated_peaks(write):
    table = pd.DataFrame(1.5, SAMPLES, ["urea", "Unknown", "Urea"])
    actual = read_matrix(write("t.txt", join_rows(create_msdial(table))), kind="metabolites")
    assert actual.columns.tolist() == ["urea", "m/z 90.5 RT 1.5", "Urea (peak 2)"]


@pytest.mark.parametrize(("units", "scale"), [("intensity", 1), ("normalized", 2)])
def test_load_study_joins_the_sheets_of_metabolons_data_tables(load_export, units, scale):
    table, names = draw_table(0), ["LAB-1", "LAB-2", "LAB-3", "LAB-4"]
    ids = list(range(100, 100 + table.shape[1]))
    samples = list(zip(names, SAMPLES, SUBJECTS, strict=True))[::-1]
    sheets = {
        "Data Key & Explanation": [["Tab", "Meaning"], ["a", "b"]],
        "Chemical Annotation": [["CHEM_ID", "CHEMICAL_NAME"], *zip(ids, table, strict=True)],
        "Sample Meta Data": [["PARENT_SAMPLE_NAME", "CLIENT_SAMPLE_ID", "SUBJECT_ID"], *samples],
    }
    for title, values in [("Peak Area Data", table), ("Batch-normalized Data", table * 2)]:
        sheets[title] = [["PARENT_SAMPLE_NAME", *ids], *list_rows(values.set_axis(names))]
    cohort = load_export(sheets, units).cohorts["c"]
    assert_same_table(cohort.metabolites, table * scale)
    assert cohort.samples["subject"].tolist() == SUBJECTS


def test_load_study_marks_nightingales_rejected_values_as_unknown(load_export):
    labels = ["Biomarker name", "Unit", "Group", "Subgroup"]
    results = [["Sample id", "Ala", "HDL size"], *([label, "a", "b"] for label in labels)]
    results += [["S1", 0.5, "TAG"], ["S2", 0, 9.5], ["S3", 0.25, 9.75]]
    sheets = {"Results": results, "Tags per biomarker": [["Sample id", "Ala"], ["S1", "x"]]}
    cohort = load_export(sheets, "normalized").cohorts["c"]
    assert cohort.metabolites["Ala"].tolist() == [0.5, 0, 0.25]
    assert cohort.unknown.to_dict("list") == {"Ala": [False] * 3, "HDL size": [True, False, False]}


def test_load_study_joins_biocrates_plates_and_marks_failures_as_unknown(load_export):
    content = (
        "Plate Bar Code,Sample Identification,Measurement Time,Ala,C0\n"
        "1-1,S1,x,300,NA\n1-1,S2,x,> ULOQ,NA\n2-1,S1,x,NA,< LOD\n2-1,S2,x,NA,40\n"
    )
    cohort = load_export(content, "normalized").cohorts["c"]
    assert cohort.metabolites.fillna(0).to_dict("list") == {"Ala": [300, 0], "C0": [0, 40]}
    assert cohort.unknown.to_dict("list") == {"Ala": [False, True], "C0": [False, False]}


def test_read_matrix_reads_the_real_metabolon_workbook(real_data):
    directory = real_data / "breast_survival"
    export = read_matrix(directory / "JCI71180sd2.xlsx", kind="metabolites")
    table = pd.read_csv(directory / "metabolites.csv", dtype={"sample": str}, index_col=0)
    assert export.shape == (132, 536)
    np.testing.assert_allclose(export.loc[table.index, table.columns], table, rtol=1e-6)


# Each tool's file name, its header, and a row with the gene, its count and its TPM.
QUANTIFICATIONS = {
    "GDC": (
        "u-{0}/{0}.rna_seq.augmented_star_gene_counts.tsv",
        "# gene-model: v36\ngene_id\tgene_name\tunstranded\tstranded_first\ttpm_unstranded\n"
        "N_unmapped\t\t9\t9\n",
        "{0}\tname-{0}\t{1}\t7\t{2}\n",
    ),
    "salmon": (
        "{0}_quant/quant.sf",
        "Name\tLength\tEffectiveLength\tTPM\tNumReads\n",
        "{0}\t9\t8.000\t{2}\t{1}\n",
    ),
    "RSEM": (
        "{0}.genes.results",
        "gene_id\ttranscript_id(s)\tlength\texpected_count\tTPM\tFPKM\n",
        "{0}\tt1,t2\t9\t{1}\t{2}\t7\n",
    ),
    "kallisto": ("{0}/abundance.tsv", "target_id\tlength\test_counts\ttpm\n", "{0}\t9\t{1}\t{2}\n"),
    "STAR": ("{0}ReadsPerGene.out.tab", "N_unmapped\t9\t9\t9\n", "{0}\t{1}\t7\t7\n"),
    "two columns": ("{0}.txt", "gene\treads\n", "{0}\t{1}\n"),
}


@pytest.fixture
def write_quantifications(write, tmp_path):
    """Write a study whose RNA is a directory, in which sample i has 100 × i reads of gene G1."""

    def create(tool, units):
        name, header, row = QUANTIFICATIONS[tool]
        for index, sample in enumerate(SAMPLES, 1):
            rows = row.format("G1", 100 * index, 50.5 * index) + row.format("G2", 3, 0.25)
            write(f"s/c/rna/{name.format(sample)}", header + rows)
        write("s/c/rna/MANIFEST.txt", "id\tfilename\n")
        write("s/study.yaml", f"rna_units: {units}")
        return tmp_path / "s"

    return create


@pytest.mark.parametrize(
    ("tool", "units"),
    [*((tool, "counts") for tool in QUANTIFICATIONS), ("GDC", "tpm"), ("salmon", "tpm")],
)
def test_load_study_reads_a_directory_of_one_sample_files(write_quantifications, tool, units):
    rna = load_study(write_quantifications(tool, units)).cohorts["c"].rna
    step, other = (100, 3) if units == "counts" else (50.5, 0.25)
    expected = pd.DataFrame({"G1": step * np.arange(1, 5), "G2": other}, SAMPLES, dtype=float)
    assert_same_table(rna, expected)


def test_load_study_names_gdc_files_by_their_sample_sheet(write_quantifications, write):
    rows = [
        [f"{s}.rna_seq.augmented_star_gene_counts.tsv", p, f"T-{s}", "Tumor"]
        for s, p in zip(SAMPLES, SUBJECTS, strict=True)
    ]
    header = ["File Name", "Case ID", "Sample ID", "Tissue Type"]
    write("s/c/gdc_sample_sheet.2024-01-02.tsv", join_rows([header, *rows]))
    samples = load_study(write_quantifications("GDC", "tpm")).cohorts["c"].samples
    assert samples.loc["T-S2"].to_dict() == {"subject": "P1", "group": "Tumor"}


@pytest.mark.parametrize("tool", ["GDC", "salmon", "RSEM", "kallisto", "STAR"])
def test_read_matrix_refuses_a_one_sample_file(write_quantifications, tool):
    path = write_quantifications(tool, "counts") / "c/rna" / QUANTIFICATIONS[tool][0].format("S1")
    with pytest.raises(InputError, match=f"{tool} file, which holds one sample"):
        read_matrix(path, kind="rna")


def test_load_study_refuses_a_truncated_one_sample_file(write_quantifications, write):
    directory = write_quantifications("RSEM", "tpm")
    write("s/c/rna/S3.genes.results", QUANTIFICATIONS["RSEM"][1] + "G1\tt\t9\t1\t2\t3\n")
    with pytest.raises(InputError, match=r"S3\.genes\.results lists other genes"):
        load_study(directory)


@pytest.mark.parametrize(
    "content",
    [
        "sample,cit m+0,cit_M2\nx,0.25,0.75\ny,0.5,0.5\n",
        "Compound,C_Label,x,y\ncit,0,0.25,0.5\ncit,2.0,0.75,0.5\n",
        "feature,sample,value\ncit_M0,x,0.25\ncit_M2,x,0.75\ncit_M0,y,0.5\ncit_M2,y,0.5\n",
        "sample\tmetabolite\tisotopologue\tarea\tisotopologue_fraction\n"
        "x\tcit \t0\t9\t0.25\nx\tcit \t2\t9\t0.75\ny\tcit \t0\t9\t0.5\ny\tcit \t2\t9\t0.5\n",
    ],
)
def test_load_study_gives_the_same_fractions_for_each_isotope_layout(load_export, write, content):
    write("s/metabolite_names.csv", "synonym,name\ncit,citrate\n")
    study = load_export(content, "fractions", "xy")
    assert study.cohorts["c"].metabolites.to_dict("list") == {
        "citrate M+0": [0.25, 0.5],
        "citrate M+2": [0.75, 0.5],
    }


def test_read_matrix_refuses_two_values_for_a_cell_of_a_long_table(write):
    with pytest.raises(InputError, match="line 3: a second value of 'a_M2' for sample 'x'"):
        read_matrix(write("t.csv", "sample,feature,value\nx,a_M2,1\nx,a_M2,0"), kind="metabolites")


@pytest.mark.parametrize(
    "content",
    [
        "isotopeLabel,compound,x\nC12 PARENT,citrate,5\nC13-label-2,citrate,3\n",
        "sample\tmetabolite\tderivative\tisotopologue\tarea\nx\tFum\t\t0\t5\n",
    ],
)
def test_load_study_refuses_uncorrected_isotope_exports(load_export, content):
    with pytest.raises(InputError, match="Correct them for natural abundance first"):
        load_export(content, "isotopologues", "x")


@pytest.mark.parametrize("name", ["elmaven_v0.11_export.csv", "Data_example.tsv"])
def test_read_matrix_refuses_the_real_uncorrected_exports(real_data, name):
    with pytest.raises(InputError, match="natural abundance"):
        read_matrix(real_data / "isotopes" / name, kind="metabolites")


@pytest.mark.parametrize("units", ["isotopologues", "fractions"])
def test_load_study_gives_accucors_own_fractions(real_data, load_export, units):
    book = real_data / "isotopes" / "elmaven_v0.11_export_corrected.xlsx"
    reference = pd.read_excel(book, sheet_name="Normalized", index_col=[0, 1], engine="openpyxl")
    cohort = load_export(
        book.read_bytes(), units, reference.columns, name="metabolites.xlsx"
    ).cohorts["c"]
    actual = compute_fractions(cohort)
    assert actual.shape == (37, 135)
    for compound, label in [("glutamate", 5), ("UTP", 3), ("inosine", 0)]:
        expected = reference.loc[reference.index == (compound, label), actual.index].iloc[0]
        np.testing.assert_allclose(actual[f"{compound} M+{label}"], expected, atol=1e-12)


def test_load_study_reads_the_real_long_isotope_table(real_data, load_export):
    path = real_data / "isotopes" / "S1_input.csv"
    long = pd.read_csv(path).pivot(index="sample_name", columns="feature", values="value")
    study = load_export(
        path.read_bytes(),
        "fractions",
        long.index,
        "isotope_reference: glucose M+6",
    )
    ratio = (long["LACTATE_M3"] / long["GLUCOSE_M6"]).dropna()
    np.testing.assert_allclose(
        normalize_metabolites(study)["c"].loc[ratio.index, "LACTATE M+3"], ratio
    )
