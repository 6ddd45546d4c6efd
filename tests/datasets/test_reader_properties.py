"""Seeded properties of the readers: round trips, corrupt files and size limits."""

import gzip
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

from metbench.datasets.io.records import read_samples
from metbench.datasets.loaders.tables import read_matrix
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study, load_study
from metbench.datasets.writing import write_study

SAMPLES = [
    "007",
    "7b",
    "1e5",
    "NA",
    "nan",
    "12",
    "1.50",
    "a b",
    "x,y",
    "é;1",
    "#3",
    "-4",
    'q"t',
    "TRUE",
]
GENES = ["TP53", "NAN", "SEPT2", "7SK", "1234", "HLA-A", "AC004556.1", "ENSG00000000003", "ND1"]
METABOLITES = ["ATP", "2,3-DPG", "β-alanine", "5'-AMP", "PC(34:1); iso", "X - 11", "+ion", "181.07"]
FORMATS = ["csv", "tsv", "csv.gz", "semicolons", "xlsx", "parquet", "h5ad"]


@pytest.fixture(params=FORMATS)
def form(request):
    if request.param == "h5ad":
        request.getfixturevalue("anndata")
    return request.param


def draw_study(rng):
    def draw_subset(names, min_count):
        return rng.permutation(names)[: rng.integers(min_count, len(names) + 1)].tolist()

    cohorts, genes = {}, draw_subset(GENES, 3)
    for name in draw_subset(["007", "no", "liver"], 1):
        ids, panel = draw_subset(SAMPLES, 4), draw_subset(METABOLITES, 2)
        rna_units = str(rng.choice(["counts", "tpm", "log"]))
        units = str(rng.choice(["intensity", "normalized", "log"]))
        rna = rng.lognormal(4, 3, (len(ids), len(genes)))
        rna = np.ceil(rna) if rna_units == "counts" else (rna + 1).round(6)
        levels = rng.lognormal(8, 3, (len(ids), len(panel))).round(5)
        levels[:, 1:][rng.random((len(ids), len(panel) - 1)) < 0.2] = np.nan
        rna = np.log2(rna).round(6) if rna_units == "log" else rna
        levels = np.log2(levels + 2).round(5) if units == "log" else levels
        design = {"subject": rng.choice(["01", "1", "p"], len(ids)), "group": "Tumor"}
        tables = pd.DataFrame(rna, ids, genes), pd.DataFrame(levels, ids, panel)
        cohorts[name] = Cohort(name, *tables, pd.DataFrame(design, ids), rna_units, units)
    return Study("drawn", cohorts)


def save_table(table, stem, form, rng, marker=""):
    """Write a table shuffled, perhaps transposed, with the noise that its format allows."""
    is_numeric = stem.name != "samples"
    table = table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]
    table = table.rename_axis("sample")
    if is_numeric and rng.random() < 0.5:
        table = table.T.rename_axis(rng.choice(["gene", "id", ""]))
    if form == "h5ad" and is_numeric:
        import anndata

        values = sparse.csr_matrix(table) if rng.random() < 0.5 else table.to_numpy()
        obs, var = (pd.DataFrame(index=pd.Index(axis.tolist(), object)) for axis in table.axes)
        anndata.AnnData(values, obs, var).write_h5ad(stem.with_suffix(".h5ad"))
    elif form in ("parquet", "h5ad"):
        table = table.reset_index() if rng.random() < 0.5 else table
        table.to_parquet(stem.with_suffix(".parquet"))
    elif form == "xlsx":
        table.to_excel(stem.with_suffix(".xlsx"), na_rep=marker, startrow=rng.integers(3))
    else:
        separator = {"tsv": "\t", "semicolons": ";"}.get(form, ",")
        lines = table.to_csv(
            sep=separator,
            decimal="," if form == "semicolons" else ".",
            na_rep=marker,
            index_label=False if rng.random() < 0.3 else None,
        ).splitlines()
        lines.insert(rng.integers(1, len(lines)), rng.choice(["", separator * table.shape[1]]))
        titles = [[], ["Table S1"], ["# made on 2024-01-02, by us", ""]][rng.integers(3)]
        text = rng.choice(["\n", "\r\n"]).join([*titles, *lines, ""])
        data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        path = stem.with_suffix(f".{form.replace('semicolons', 'csv')}")
        path.write_bytes(gzip.compress(data) if form.endswith(".gz") else data)


@pytest.mark.parametrize("seed", range(4))
def test_load_study_reads_back_a_study_in_any_form(tmp_path, assert_same_study, form, seed):
    rng = np.random.default_rng([seed, FORMATS.index(form)])
    study = draw_study(rng)
    write_study(study, tmp_path)
    assert_same_study(load_study(tmp_path), study)
    for path in tmp_path.glob("*/*.csv"):
        path.unlink()
    for name, cohort in study.cohorts.items():
        marker = str(rng.choice(["", "NA", "NaN", "ND", "<LOD", "0"]))
        save_table(cohort.rna, tmp_path / name / "rna", form, rng)
        save_table(cohort.metabolites, tmp_path / name / "metabolites", form, rng, marker)
        save_table(cohort.samples, tmp_path / name / "samples", form, rng)
    assert_same_study(load_study(tmp_path), study)


def test_readers_give_a_table_or_an_input_error_for_corrupt_bytes(tmp_path, corrupt_bytes, form):
    rng = np.random.default_rng(FORMATS.index(form))
    save_table(next(iter(draw_study(rng).cohorts.values())).rna, tmp_path / "rna", form, rng)
    path = next(tmp_path.iterdir())
    original = path.read_bytes()
    for _ in range(25):
        path.write_bytes(corrupt_bytes(original, rng))
        with suppress(InputError):
            assert read_matrix(path, kind=rng.choice(["rna", "metabolites"])).index.is_unique
        with suppress(InputError):
            assert read_samples(path).index.is_unique


def create_csv(row_count, column_count):
    values = np.random.default_rng(0).integers(1000, size=(row_count, column_count))
    return pd.DataFrame(values).add_prefix("G").add_prefix("S", axis=0).to_csv()


def test_read_matrix_needs_memory_near_the_size_of_the_table(write):
    path = write("t.csv", create_csv(2000, 1000))
    read_matrix(write("small.csv", create_csv(2, 2)))
    tracemalloc.start()
    table = read_matrix(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * table.to_numpy().nbytes


@pytest.mark.parametrize(
    "start", [b"", b"#1.2\n", b"#METABOLOMICS WORKBENCH\n", b"!Series_title\n"]
)
def test_read_matrix_refuses_a_line_with_too_many_columns(write, start):
    with pytest.raises(InputError, match="too large"):
        read_matrix(write("t.txt.gz", gzip.compress(start + b"x\t" * 600_000)))


def test_read_matrix_refuses_a_sparse_matrix_by_its_shape(tmp_path, anndata):
    anndata.AnnData(sparse.csr_matrix((30_000, 60_000))).write_h5ad(tmp_path / "t.h5ad")
    with pytest.raises(InputError, match="30,000 rows × 60,000 columns"):
        read_matrix(tmp_path / "t.h5ad")


def test_read_matrix_refuses_a_compressed_file_before_reading_it_all(write):
    member = gzip.compress((b"0," * 59_999 + b"0\n") * 100, compresslevel=1)
    with pytest.raises(InputError, match=r"too large: about [\d,]+ rows"):
        read_matrix(write("t.csv.gz", member * 1000))


def test_read_matrix_refuses_a_long_table_whose_pivot_is_too_large(write):
    rows = "".join(f"s{i // 2},m{(i + 1) // 2},1\n" for i in range(80_000))
    with pytest.raises(InputError, match="40,000 rows × 40,001 columns"):
        read_matrix(write("t.csv", f"sample,feature,value\n{rows}"))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "excel"])
def test_read_matrix_refuses_a_table_beyond_the_available_memory(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"t.{suffix.replace('excel', 'xlsx')}"
    getattr(pd.DataFrame(np.ones((100, 10))).add_prefix("G"), f"to_{suffix}")(path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(InputError, match="GB of memory"):
        read_matrix(path)
