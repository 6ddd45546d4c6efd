import gzip
import re
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from numpy import nan

from metbench.datasets.io.records import read_records, read_samples
from metbench.datasets.loaders.tables import read_matrix
from metbench.datasets.schema.errors import InputError

IDS = ["007", "1e5", "NA"]
EXPECTED = pd.DataFrame({"A": [1.5, 3, 5], "B": [2, nan, 1234.25]}, index=IDS)

SAME_TABLE = {
    "clean": "sample,A,B\n007,1.5,2\n1e5,3,\nNA,5,1234.25\n",
    "byte-order mark and CRLF": "\ufeffsample,A,B\r\n007,1.5,2\r\n1e5,3,NA\r\nNA,5,1234.25",
    "decimal commas": "sample;A;B\n007;1,5;2\n1e5;3;n.d.\nNA;5;1234,25\n",
    "grouped, German": "sample;A;B\n007;1,5;2\n1e5;3;<0,5\nNA;5;1.234,25\n",
    "grouped, English": 'sample,A,B\n007,1.5,2\n1e5,3,<LOD\nNA,5,"1,234.25"\n',
    "spaces": "sample , A, B \n 007 , 1.5, 2\n1e5, 3, ND \nNA, 5, 1 234.25\n",
    "titles": "Study 4, final\n# by x, y, z\n\nsample,A,B\n007,1.5,2\n,,\n1e5,3,\nNA,5,1234.25\n",
    "padded title": "Results,,\n,,\n,A,B\n007,1.5,2\n1e5,3,\nNA,5,1234.25\n",
    "commented header": "# note\n#sample\tA\tB\n007\t1.5\t2\n1e5\t3\t\nNA\t5\t1234.25\n",
    "footer": "sample,A,B\n007,1.5,2\n1e5,3,\nNA,5,1234.25\nTotal,9.5,1236.25\nExported today\n",
    "margins": ",,,,\n,sample,A,B,\n,007,1.5,2,\n,1e5,3,,\n,NA,5,1234.25,\n",
    "trailing commas": "sample,A,B\n007,1.5,2,\n1e5,3,,\nNA,5,1234.25,\n",
    "R's short header": "A\tB\n007\t1.5\t2\n1e5\t3\tNA\nNA\t5\t1234.25\n",
    "R's write.table": '"A" "B"\n"007" 1.5 2\n"1e5" 3 NA\n"NA" 5 1234.25\n',
    "row numbers": ",sample,A,B\n0,007,1.5,2\n1,1e5,3,\n2,NA,5,1234.25\n",
    "IDs last": "A,B,sample\n1.5,2,007\n3,,1e5\n5,1234.25,NA\n",
    "annotations": "sample,site,age,A,B\n007,x,50,1.5,2\n1e5,y,60,3,\nNA,y,70,5,1234.25\n",
    "units row": "sample,A,B\n,uM,uM\n007,1.5,2\n1e5,3,\nNA,5,1234.25\n",
    "transposed": "id,007,1e5,NA\nA,1.5,3,5\nB,2,,1234.25\n",
    "transposed, short header": "007,1e5,NA\nA,1.5,3,5\nB,2,,1234.25\n",
    "transposed, with groups": "x,007,1e5,NA\nLabel,T,T,N\nA,1.5,3,5\nB,2,,1234.25\n",
    "transposed, unknown numbers": "x,gc,type,007,1e5,NA\nA,0.4,pc,1.5,3,5\nB,0.6,pc,2,,1234.25\n",
    "stepped header, many annotations": ",,,,key,007,1e5,NA\nname,a,b,c,hmdb,x,x,y\n"
    "A,p,p,p,h,1.5,3,5\nB,p,p,p,h,2,,1234.25\n",
    "a title above Metabolon's heading": ",Date,today,\nBIOCHEMICAL,007,1e5,NA\nA,1.5,3,5\n"
    "B,2,,1234.25\n",
    "a cell that is one of Nightingale's labels": "sample_id,A,B,run\n007,1.5,2,success\n"
    "1e5,3,,success\nNA,5,1234.25,failure\n",
    "GCT without descriptions": "#1.2\n2\t3\nName\t007\t1e5\tNA\nA\t1.5\t3\t5\nB\t2\t\t1234.25\n",
    "statuses without names": "sample,A,Status,B,Status\n007,1.5,Valid,2,Valid\n"
    "1e5,3,Valid,9,< LOD\nNA,5,Valid,1234.25,Valid\n",
    "a status of samples": "sample,A,B,status\n007,1.5,2,invalid\n1e5,3,,valid\nNA,5,1234.25,\n",
    "statuses, transposed": "name,007,1e5,NA,1e5_flag\nA,1.5,3,5,\nB,2,9,1234.25,<LOD\n",
    "long, with statuses": "sample,feature,value,unit,status\n007,A,1.5,uM,Valid\n"
    "007,B,2,uM,Valid\n1e5,A,3,uM,Valid\n1e5,B,9,uM,< LOD\n"
    "NA,A,5,uM,Valid\nNA,B,1234.25,uM,Valid\n",
    "stepped header": ",,key,007,1e5,NA\n,,age,5,6,7\nname,pathway,hmdb,,,\nA,x,h,1.5,3,5\n"
    "B,y,h,2,,1234.25\n",
    "limits": "sample,type,A,B\n,LOD plate 1,0.1,0.1\n007,s,1.5,2\n1e5,s,3,\nNA,s,5,1234.25\n",
    "no-break spaces": "sample\u00a0,A,B\n\u200b007,1.5,2\n1e5,3,\nNA,5,1\u00a0234.25\n",
    "decorated IDs": "name,Area: 007.raw (F1),1e5.mzML (Area),NA_TPM\nA,1.5,3,5\nB,2,,1234.25\n",
    "long": "sample,feature,value\n007,A,1.5\n007,B,2\n1e5,A,3\nNA,A,5\nNA,B,1234.25\n",
    "long, with a total": "sample,feature,value\n007,A,1.5\n007,B,2\n1e5,A,3\n1e5,TIC,9\n"
    "NA,A,5\nNA,B,1234.25\nTotal,,7\n",
    "long, other headings": "Analyte,unit,Animal,Conc\nA,uM,007,1.5\nA,uM,1e5,3\nA,uM,NA,5\n"
    "B,uM,007,2\nB,uM,1e5,<LOD\nB,uM,NA,1234.25\n",
    "long, with row numbers": ",Sample Name,Component Name,uM\n0,007,A,1.5\n1,007,B,2\n2,1e5,A,3\n"
    "3,NA,A,5\n4,NA,B,1234.25\n",
    "GCT": "#1.2\n2\t3\nName\tDescription\t007\t1e5\tNA\nA\tna\t1.5\t3\t5\nB\tna\t2\t\t1234.25\n",
    "featureCounts": '# Program:featureCounts v2; Command:"featureCounts" "-a" "x.gtf"\n'
    "Geneid\tChr\tStart\tEnd\tStrand\tLength\tbam/007.bam\tbam/1e5.sorted.bam\tNA.bam\n"
    "A\t1;1\t10;90\t50;99\t+;+\t51\t1.5\t3\t5\nB\t2\t5\t9\t-\t5\t2\t\t1234.25\n",
}


@pytest.mark.parametrize("form", SAME_TABLE)
@pytest.mark.parametrize("kind", ["rna", "metabolites"])
def test_read_matrix_gives_the_same_table_for_each_form(write, form, kind):
    table = read_matrix(write("t.csv", SAME_TABLE[form]), IDS, kind)
    pd.testing.assert_frame_equal(table, EXPECTED, check_exact=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("s,A,B\nx,1,2\ny,3,high\n", r"line 3, column 'B': 'high' is not a number"),
        ("s,A\n" + "".join(f"x{i},low\n" for i in range(300)) + "y,na\n", "no column of numbers"),
        (
            "s,A,B\n" + "".join(f"x{i},low,1\n" for i in range(300)) + "y,3,1\n",
            "line 2, column 'A'",
        ),
        ("s,A,B\nx,1,2\ny,3,4\nx,5,6\n", "'x' is repeated, in line 2 and line 4"),
        ("s,A,A\nx,1,2\n", "'A' appears more than once"),
        ("s,A,B\nx,1,2\ny,3\nz,5,6\n", "line 3: it has 2 cells"),
        ("s,A,B\nx,1,2\ny,3,4\nz,5,6,7\n", "line 4: it has 4 cells"),
        ("s,2,3-DPG,B\nx,1,2\ny,3,4\n", "line 2: it has 3 cells and the header has 4"),
        ("s,A,B\nx,1,2\n,3,4\n", "line 3: values without a sample ID"),
        ("s,A,,B\nx,1,2,3\n", "has values but no name"),
        ('s,A,B\nx,"1,234",987\n', "'1,234' could separate decimals or thousands"),
        ("s;A;B\nx;1.234;987\n", "'1.234' could separate decimals or thousands"),
        ("s;A;B\nx;1,5;2,5\ny;3.5;4,5\n", "line 3, column 'A'"),
        ('s,A\nx,1\n"y,2\nz,3\n', "line 3: .* quotation mark"),
        ("s,A\nx,inf\n", "'A' is inf in sample 'x'"),
        ("s,A\n", "only a header"),
        ("", "is empty"),
        ("s,A,B\nx,12.345,98\n", "'12.345' could separate.*decimal_mark"),
        ("s;A;B\nx;12,345;98\n", "'12,345' could separate.*decimal_mark"),
        (bytes(range(256)), "is not text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_matrix_refuses_an_invalid_table_with_its_location(write, content, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read_matrix(write("t.csv", content))


def test_read_matrix_refuses_a_table_without_a_header(write):
    with pytest.raises(InputError, match="starts with sample 'x'"):
        read_matrix(write("t.csv", "x,1.5,2\ny,3,4\n"), ["x", "y"])


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet", "t.h5ad", "t.xls"])
def test_read_matrix_refuses_a_corrupt_file(write, name, request):
    if name == "t.h5ad":
        request.getfixturevalue("anndata")
    with pytest.raises(InputError, match=name):
        read_matrix(write(name, gzip.compress(SAME_TABLE["clean"].encode())[:30]))


def test_read_matrix_needs_a_sheet_name_among_several_tables(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    for title, value in [("raw", 1), ("scaled", 2)]:
        sheet = book.create_sheet(title)
        sheet["B2"], sheet["B4"], sheet["C4"], sheet["B5"], sheet["C5"] = (
            "Title",
            "s",
            "A",
            7,
            value,
        )
        book.save(tmp_path / f"{title}_last.xlsx")
    assert read_matrix(tmp_path / "raw_last.xlsx").to_dict() == {"A": {"7": 1}}
    assert read_matrix(tmp_path / "scaled_last.xlsx#scaled").to_dict() == {"A": {"7": 2}}
    with pytest.raises(InputError, match="Sheet, raw, scaled"):
        read_matrix(tmp_path / "scaled_last.xlsx")


def test_read_matrix_keeps_zeros_and_removes_formula_escapes(write):
    table = read_matrix(write("t.csv", "sample,'-A,'B\n'=x,0.0,0.5\n"), kind="metabolites")
    assert table.to_dict() == {"-A": {"=x": 0}, "'B": {"=x": 0.5}}


def test_read_matrix_strips_gene_versions_and_merges_repeats(write):
    rows = (
        "ENSG00000000003.4,100\nENSG00000000003.5_PAR_Y,20\nAC1.1,5\nAC1.2,6\n__no_feature,9\n,4\n"
    )
    table = read_matrix(write("t.csv", f"gene,x\n{rows}"), kind="rna")
    assert table.loc["x"].to_dict() == {"ENSG00000000003": 120, "AC1.1": 5, "AC1.2": 6}


def test_read_matrix_tells_numbered_samples_from_chromosomes(write):
    content = "Geneid,Chr,1,2,3\nA,1,10,11,12\nB,2,20,21,22\nC,2,30,31,32\nD,X,40,41,42\n"
    table = read_matrix(write("t.csv", content), ["1", "2", "3"], "rna")
    assert table.loc["2"].to_dict() == {"A": 11, "B": 21, "C": 31, "D": 41}


def test_read_matrix_needs_an_orientation_for_many_unknown_rows(write):
    rows = "".join(f"G{i},1,2\n" for i in range(2001))
    assert read_matrix(write("t.csv", f"gene,x,y\n{rows}")).shape == (2, 2001)
    assert read_matrix(write("t.csv", f"sample,x,y\n{rows}")).shape == (2001, 2)
    with pytest.raises(InputError, match="could be samples or genes"):
        read_matrix(write("t.csv", f",x,y\n{rows}"))


@pytest.mark.parametrize(
    "content",
    [
        "sample,subject,group,age\n007,01,T,51.5\nNA,,N,\n",
        "Cohort 3\nSubject ID;Sample ID;GROUP;age\n01;007;T;51,5\n\nNA;NA;N;NA\n",
        '"","sample","subject","group","age"\n"1","007","01","T",51.5\n"2","NA",NA,"N",NA\n',
        "subject\tgroup\tage\n007\t01\tT\t51.5\nNA\tNA\tN\tNA\n",
        "id,subject,group,age\n007,01,T,51.5\nNA,,N\n",
    ],
)
def test_read_samples_keeps_cells_as_text(write, content):
    assert read_samples(write("s.csv", content)).fillna("gap").to_dict("index") == {
        "007": {"subject": "01", "group": "T", "age": "51.5"},
        "NA": {"subject": "gap", "group": "N", "age": "gap"},
    }


def test_read_samples_names_the_lines_of_a_repeated_sample(write):
    with pytest.raises(InputError, match="'a' is repeated, in lines 2 and 4"):
        read_samples(write("s.csv", "sample,group\na,T\nb,T\na,N\n"))


def test_read_records_finds_columns_in_any_case(write):
    path = write("m.maf", "#version 2.4\nHUGO_SYMBOL\tid\nNA\t8639.10\n")
    assert read_records(path, ["Hugo_Symbol"]).to_dict("list") == {
        "Hugo_Symbol": ["NA"],
        "id": ["8639.10"],
    }
    with pytest.raises(InputError, match=r"no column 'kind'\. It has: HUGO_SYMBOL, id"):
        read_records(path, ["kind"])


def test_read_samples_converts_decimal_commas_and_leaves_dates(write):
    path = write("s.csv", "sample;weight;seen\na;1,5;01.02.2024\nb;1.200,25;02.03.2024\n")
    assert read_samples(path).loc["b"].tolist() == ["1200.25", "02.03.2024"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["ß-alanine (µM)", "5’-AMP", "café"])
def test_read_matrix_decodes_what_excel_saves(write, encoding, name):
    # The first character that is not ASCII lies beyond any prefix that might be sampled.
    rows = "".join(f"{'m' * 200}{i}\t1\t2\r\n" for i in range(1500))
    path = write("t.txt", f"metabolite\tx\ty\r\n{rows}{name}\t3\t4\r\n".encode(encoding))
    assert read_matrix(path)[name].tolist() == [3, 4]


def test_read_matrix_reads_xls_and_text_that_is_named_xls(tmp_path, write):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for row, cells in enumerate([["sample", "A"], [7, 1.234], ["x", 98]]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(tmp_path / "t.xls")
    assert read_matrix(tmp_path / "t.xls").to_dict() == {"A": {"7": 1.234, "x": 98}}
    assert read_matrix(write("u.xls", "sample\tA\nx\t2\n")).to_dict() == {"A": {"x": 2}}


def test_read_matrix_refuses_an_excel_error_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [["sample", "A"], ["x", 1], ["y", "#N/A"], ["z", "#DIV/0!"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="line 4, column 'A': '#DIV/0!'"):
        read_matrix(tmp_path / "t.xlsx")


def test_read_samples_fills_merged_cells_in_a_large_workbook(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    sheet.write(0, 0, "sample")
    sheet.write(0, 1, "subject")
    for row in range(1, 6001, 2):
        sheet.write_merge(row, row + 1, 1, 1, f"P{row}")
        sheet.write(row, 0, f"S{row}")
        sheet.write(row + 1, 0, f"S{row + 1}")
    book.save(tmp_path / "s.xls")
    assert read_samples(tmp_path / "s.xls").loc["S6000", "subject"] == "P5999"


def test_read_matrix_finds_the_decimal_mark_far_down(write):
    rows = "".join(f"G{i};1;2\n" for i in range(25_000))
    table = read_matrix(write("t.csv", f"gene;x;y\n{rows}A;1,25;12,345\n"))
    assert table["A"].tolist() == [1.25, 12.345]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("12.345,98.000", [12.345, 98]), ("12.345,0", [12.345, 0]), ("12.345,4567", [12.345, 4567])],
)
def test_read_matrix_accepts_three_decimals_that_cannot_be_thousands(write, cells, expected):
    assert read_matrix(write("t.csv", f"s,A,B\nx,{cells}\n")).loc["x"].tolist() == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("2-Sep 05-Mar Sep-09 2020-09-11 15-Sep 1-Dec", "SEPT2 MARCH5 SEPT9 SEPT11 SEP15 DEC1"),
        ("1-Mar 2-Mar 2-Mar 4-Oct 2007-09-01", ""),
        ("1-Mar MTARC1 2-Sep SEPTIN2", "MARCH1 MTARC1 SEPTIN2"),
        ("44076", "SEPT2"),
    ],
)
def test_read_matrix_restores_unambiguous_genes_from_dates(write, labels, expected):
    genes = [f"G{i}" for i in range(30)]
    rows = "".join(f"{gene},1,2\n" for gene in genes + labels.split())
    table = read_matrix(write("t.csv", f"gene,x,y\n{rows}"), kind="rna")
    assert table.columns.tolist() == genes + expected.split()


def test_read_matrix_restores_a_mouse_gene_from_a_date_cell(tmp_path):
    table = pd.DataFrame({"x": [1, 2, 3]}, ["Actb", "Gapdh", datetime(2021, 9, 7)])
    table.rename_axis("gene").to_excel(tmp_path / "t.xlsx")
    assert read_matrix(tmp_path / "t.xlsx", kind="rna").columns[-1] == "Sept7"


@pytest.mark.parametrize("header", ["TP53 (7157),CS (1431)", "TP53|7157,CS|1431"])
def test_read_matrix_removes_accessions_from_gene_symbols(write, header):
    table = read_matrix(write("t.csv", f",{header}\nx,1,2\n"), kind="rna")
    assert table.columns.tolist() == ["TP53", "CS"]


@pytest.mark.parametrize(
    ("content", "sample_ids"),
    [
        ("S1,S2,S3\n1.5,2,3\n4.25,5,6\n", ["S1", "S2", "S3"]),
        ("S1,S2,S3\n10,2,3\n40,5,6\n", []),
        (",S1,S2\n0,1.5,2\n1,4.25,5\n", ["S1", "S2"]),
        ("baseMean,S1,S2\n1.75,1.5,2\n4.5,4.25,5\n", ["S1", "S2"]),
        ("liver,heart,lung\n1.5,2,3\n4.25,5,6\n", []),
    ],
)
def test_read_matrix_refuses_rna_without_gene_names(write, content, sample_ids):
    with pytest.raises(InputError, match="no gene names"):
        read_matrix(write("t.csv", content), sample_ids, "rna")


def create_table(row_count, names, seed=0):
    """Correlated columns of positive fractions, as the samples of an RNA table are."""
    rng = np.random.default_rng(seed)
    values = rng.lognormal(3, 2, (row_count, 1)) * rng.lognormal(0, 0.2, (row_count, len(names)))
    return pd.DataFrame(values, columns=names).round(4)


SAMPLES = [f"S{i}" for i in range(9)]
PANEL = ["citrate", "alanine (µM)", "Total cholesterol", "GSH/GSSG ratio", "HDL size", "ID 12"]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "name",
    ["Sample Volume", "Well Position", "TIC", "Age (years)", "purity", "tissue_weight_mg", "RIN"],
)
def test_read_matrix_sets_aside_sample_annotations(write, name, transposed):
    table = create_table(9, [name, *PANEL]).set_axis(SAMPLES)
    path = write("t.csv", (table.T if transposed else table).to_csv())
    pd.testing.assert_frame_equal(read_matrix(path, SAMPLES, "metabolites"), table[PANEL])


@pytest.mark.parametrize("sample_ids", [SAMPLES, []])
@pytest.mark.parametrize(
    "name", ["baseMean", "tx_length", "log2FoldChange", "p.value", "GC content"]
)
def test_read_matrix_sets_aside_gene_annotations(write, name, sample_ids):
    table = create_table(12, [*SAMPLES, name]).add_prefix("G", axis=0).rename_axis("gene")
    assert read_matrix(write("t.csv", table.to_csv()), sample_ids, "rna").index.tolist() == SAMPLES


@pytest.mark.parametrize(
    ("name", "create_column", "reason"),
    [
        ("freeze thaw cycles", lambda t: t["citrate"], "name or unit of a quantity"),
        ("StromalScore", lambda t: t["citrate"], "name or unit of a quantity"),
        ("tumor_content", lambda t: t["citrate"], "name or unit of a quantity"),
        ("urine pH", lambda t: t["citrate"], "name or unit of a quantity"),
        ("liver (mg)", lambda t: t["citrate"], "name or unit of a quantity"),
        ("xq", lambda t: np.arange(9) % 4, "only integers"),
        ("xq", lambda t: t.sum(axis=1), "summarizes the others"),
    ],
)
def test_read_matrix_refuses_a_metabolite_unlike_the_others(write, name, create_column, reason):
    table = create_table(9, PANEL).set_axis(SAMPLES)
    path = write("t.csv", table.assign(**{name: create_column}).to_csv())
    with pytest.raises(InputError, match=f"{re.escape(name)}.*{reason}.*ignore_columns"):
        read_matrix(path, SAMPLES, "metabolites")


def test_read_matrix_accepts_a_logarithm_near_zero(write):
    rng = np.random.default_rng(0)
    means = np.r_[rng.normal(1.7, 0.6, 59), 0]
    table = pd.DataFrame(rng.normal(means, 0.05, (9, 60)), SAMPLES).add_prefix("peak ")
    assert read_matrix(write("t.csv", table.to_csv()), SAMPLES, "metabolites").shape == (9, 60)


@pytest.mark.parametrize(
    ("transform", "low", "high"),
    [(np.asarray, 0, 1), (np.log2, 0, 1), (lambda table: table / table.median(), 30, 80)],
)
def test_read_matrix_refuses_a_column_on_another_scale(write, transform, low, high):
    rng = np.random.default_rng(0)
    intensities = pd.DataFrame(10 ** (rng.normal(6, 0.8, 60) + rng.normal(0, 0.2, (9, 60))))
    table = pd.DataFrame(transform(intensities)).set_axis(SAMPLES).add_prefix("peak ")
    assert read_matrix(write("t.csv", table.to_csv()), SAMPLES, "metabolites").shape == (9, 60)
    path = write("t.csv", table.assign(necrosis=rng.uniform(low, high, 9)).to_csv())
    with pytest.raises(InputError, match=r"necrosis.*another scale.*ignore_columns"):
        read_matrix(path, SAMPLES, "metabolites")


@pytest.mark.parametrize(
    ("name", "create_column", "reason"),
    [
        ("druggability", lambda t: t["S0"], "not numbered like the others"),
        ("hg38", lambda t: np.arange(60) + 500, "only integers"),
        ("hg38", lambda t: np.random.default_rng(1).random(60), "does not correlate"),
        ("all9", lambda t: t.mean(axis=1), "summarizes the others"),
    ],
)
def test_read_matrix_refuses_a_sample_unlike_the_others(write, name, create_column, reason):
    table = create_table(60, SAMPLES).add_prefix("G", axis=0).rename_axis("gene")
    path = write("t.csv", table.assign(**{name: create_column}).to_csv())
    with pytest.raises(InputError, match=f"{name}.*{reason}"):
        read_matrix(path, kind="rna")
    assert name in read_matrix(path, [*SAMPLES, name], "rna").index


def test_read_matrix_drops_only_repeated_controls_from_a_plain_table(write):
    content = "sample,type,A\nPooledQC,,1\nTCGA-QC-01,s,2\nPooledQC,,3\n,Blank,4\n,Blank,6\n"
    table = read_matrix(write("t.csv", content), kind="metabolites")
    assert table.to_dict() == {"A": {"TCGA-QC-01": 2}}


def test_read_matrix_applies_the_status_columns_of_a_parquet_file(tmp_path):
    table = EXPECTED.fillna(9).assign(B_status=["Valid", "< LOD", "Valid"])
    table.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_matrix(tmp_path / "t.parquet", IDS, "metabolites"), EXPECTED)


def test_read_samples_drops_repeated_quality_controls(write):
    path = write("s.csv", "sample,group\nQC,qc\na,T\nQC,qc\n")
    assert read_samples(path).index.tolist() == ["a"]


def test_read_matrix_accepts_cell_lines_without_a_number(write):
    names = ["HeLa", "A549", "MCF7", "HCT116", "NCIH23", "K562", "Jurkat"]
    table = create_table(60, names).add_prefix("G", axis=0).rename_axis("gene")
    assert read_matrix(write("t.csv", table.to_csv()), kind="rna").index.tolist() == names


@pytest.mark.parametrize(
    "header", ["count,TPM,FPKM", "unstranded,stranded_first,stranded_second", "coverage,FPKM,tpm"]
)
def test_read_matrix_refuses_units_as_sample_ids(write, header):
    with pytest.raises(InputError, match=r"holds one sample: .* are units"):
        read_matrix(write("t.csv", f"gene,{header}\nA,1,2,3\nB,4,5,6\n"), kind="rna")


@pytest.mark.parametrize("header", ["TPM", "FPKM_a,FPKM_b", "Day (1),Day (2)"])
def test_read_matrix_accepts_sample_ids_that_resemble_quantities(write, header):
    samples = header.split(",")
    path = write("t.csv", f"gene,{header}\nA{',1' * len(samples)}\nB{',2' * len(samples)}\n")
    assert read_matrix(path, kind="rna").index.tolist() == samples


def test_read_matrix_accepts_integers_from_rounding_to_significant_digits(write):
    table = create_table(9, PANEL).clip(upper=99).assign(hexose=np.arange(4100, 5000, 100))
    path = write("t.csv", table.set_axis(SAMPLES).to_csv(float_format="%.3g"))
    assert read_matrix(path, SAMPLES, "metabolites").columns.tolist() == [*PANEL, "hexose"]


def test_read_matrix_tells_annotations_from_genes_in_the_middle_of_a_table(write):
    genes = [f"G{index}" for index in range(120)]
    table = create_table(3, [*genes[:60], "age", "run", *genes[60:]]).set_axis(IDS)
    actual = read_matrix(write("t.csv", table.to_csv()), IDS, "rna")
    pd.testing.assert_frame_equal(actual, table.drop(columns="age"))


def test_read_matrix_finds_numeric_sample_ids_under_merged_groups(tmp_path):
    book = openpyxl.Workbook()
    for row in [["group", "T", None, "N", None], ["name", 11, 12, 13, 14], ["urea", 1, 2, 3, 4]]:
        book.active.append(row)
    book.active.merge_cells("B1:C1")
    book.active.merge_cells("D1:E1")
    book.save(tmp_path / "t.xlsx")
    table = read_matrix(tmp_path / "t.xlsx", ["11", "12", "13", "14"], "metabolites")
    assert table.to_dict() == {"urea": {"11": 1, "12": 2, "13": 3, "14": 4}}


def test_read_samples_keeps_the_digits_of_numbers_with_a_decimal_comma(write):
    path = write("s.csv", "sample;subject\na;1,1\nb;1,10\n")
    assert read_samples(path)["subject"].tolist() == ["1.1", "1.10"]
