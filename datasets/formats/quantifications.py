"""Directories of one-sample files, as the GDC, salmon, RSEM, kallisto, STAR and HTSeq write."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from metbench.datasets.formats import plain
from metbench.datasets.formats.exports import select_sample_ids
from metbench.datasets.formats.matrix import Matrix, ReadOptions, count_known, find_id_column
from metbench.datasets.io.files import TEXT_SUFFIXES, open_file
from metbench.datasets.io.headings import normalize_heading
from metbench.datasets.io.limits import check_size
from metbench.datasets.io.records import read_records
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.io.table import SEPARATOR
from metbench.datasets.preprocessing.genes import strip_gene_version
from metbench.datasets.schema.errors import InputError


@dataclass(frozen=True)
class _Layout:
    """A tool's normalized headings: of the gene IDs, and of the values in each unit."""

    name: str
    ids: tuple[str, ...]
    values: dict[str, str]


_LAYOUTS = (
    _Layout("GDC", ("geneid", "genename"), {"counts": "unstranded", "tpm": "tpmunstranded"}),
    _Layout("salmon", ("name",), {"counts": "numreads", "tpm": "tpm"}),
    _Layout("RSEM", ("geneid",), {"counts": "expectedcount", "tpm": "tpm"}),
    _Layout("kallisto", ("targetid",), {"counts": "estcounts", "tpm": "tpm"}),
    _Layout("StringTie", ("geneid", "genename"), {"coverage": "coverage", "tpm": "tpm"}),
)
_STAR, _HTSEQ = (_Layout(name, ("gene",), {"counts": "count"}) for name in ("STAR", "HTSeq"))
_SUFFIXES = (
    *TEXT_SUFFIXES,
    *(f".{s}{z}" for s in ("sf", "results", "counts") for z in ("", ".gz")),
)
_AUXILIARY = re.compile(
    r"(^|/)(\.|__|(logs|aux_info|libParams)/|(MANIFEST|annotations|README)\.txt|gdc_|SJ\.out)"
)
_FILE_SUFFIX = re.compile(
    r"([._]?ReadsPerGene)?((^|[._])(rna_seq|augmented_star_gene_counts|genes?|isoforms|results|htseq"
    r"|counts?|quant|salmon|rsem|kallisto|sf|abundance|out|tab|tsv|txt|csv|gz))+$"
)
_UNIT = re.compile(
    "(tpm|[fr]pkm|cpm)(uq)?(unstranded|conflo|confhi)?|unstranded|stranded(first|second)"
    "|(raw|read|norm[a-z]*|expected|est)?counts?|numreads|scaledestimate"
)


def check_samples_are_not_units(matrix: Matrix) -> None:
    """Refuse an unknown tool's or an edited one-sample file, once read as a plain table."""
    samples = matrix.values.index.tolist()
    units = [name for name in dict.fromkeys(samples) if _UNIT.fullmatch(normalize_heading(name))]
    if len(units) > 1 and 2 * len(units) >= len(samples):
        raise InputError(
            f"{matrix.source} holds one sample: {', '.join(units)} are units, not sample IDs. Join "
            "the samples in one table, with a column for each."
        )


def check_is_not_single_sample(sheet: Sheet) -> None:
    """Refuse a one-sample file as a table: its columns are quantities, not samples."""
    if layout := _find_layout(sheet):
        raise InputError(
            f"{sheet.source} is a {layout.name} file, which holds one sample. Put the files of all "
            "samples in one directory (in a cohort, name it rna), and use that as the table."
        )


def read_directory(directory: Path, options: ReadOptions) -> Matrix:
    """Read each file under a directory as one sample, named after the file or its directory."""
    paths = _list_files(directory)
    has_layout = any(_find_layout(_open_sheet(path)) for path in paths)
    columns: dict[Path, np.ndarray] = {}
    genes, format_name = pd.Index([]), "one-sample files"
    for path in paths:
        sheet = _open_sheet(path)
        if (layout := _find_layout(sheet)) is None and has_layout:
            continue
        column = _read_sample(sheet, layout, options)
        if not columns:
            genes, format_name = column.index, f"{layout.name} files" if layout else format_name
            check_size(directory, len(paths), len(genes))
        elif not column.index.equals(genes):
            if not (genes.is_unique and column.index.sort_values().equals(genes.sort_values())):
                raise InputError(
                    f"{path} lists other genes than {next(iter(columns))}. Check that neither is "
                    "truncated, and quantify all samples against one annotation."
                )
            column = column.reindex(genes)
        columns[path] = column.to_numpy()
    if len(columns) < 2:
        raise InputError(
            f"{directory} holds {'one sample' if columns else 'no sample'}. It needs one file for "
            "each sample of the cohort, with gene IDs and values."
        )
    annotations = _describe_files(directory, list(columns))
    values = pd.DataFrame(np.array(list(columns.values())), annotations.index, genes, copy=False)
    ignored = tuple(path.name for path in paths if path not in columns)
    matrix = Matrix(str(directory), values, annotations, ignored=ignored, format_name=format_name)
    return select_sample_ids(matrix, replace(options, id_column=None))


def _list_files(directory: Path) -> list[Path]:
    paths = [
        path
        for path in sorted(directory.rglob("*", recurse_symlinks=True))
        if path.name.lower().endswith(_SUFFIXES)
        and not _AUXILIARY.search(path.relative_to(directory).as_posix())
    ]
    # salmon and RSEM write a file of transcripts beside the file of genes.
    by_gene = [path for path in paths if re.search(r"genes\.(sf|results)", path.name)]
    return by_gene or paths


def _open_sheet(path: Path) -> Sheet:
    sheet = open_file(path)
    assert isinstance(sheet, Sheet), "Only Parquet and AnnData files are tables."
    return sheet


def _find_layout(sheet: Sheet) -> _Layout | None:
    for layout in _LAYOUTS:
        index = sheet.find_row(layout.ids[0], *layout.values.values())
        if index is not None and not any(key.startswith("sample") for key in sheet.headings[index]):
            return layout
    first = sheet.preview[0]
    if first[0] == "N_unmapped" and len(first) == 4:
        return _STAR
    is_headerless = len(first) == 2 and first[1].isdecimal()
    return _HTSEQ if is_headerless and sheet.rows[-1].startswith("__") else None


def _read_sample(sheet: Sheet, layout: _Layout | None, options: ReadOptions) -> pd.Series:
    if layout is None:
        table = sheet.to_table()
        options = replace(options, features_in_rows=True, keep_columns=table.header[-1:])
        values = plain.read_table(table, options).values
        if len(values) != 1 or sheet.preview[0][-1].replace(".", "").isdecimal():
            raise InputError(
                f"{sheet.source} is in a directory of one-sample files, so it needs a header, gene "
                "IDs and one column of values. Correct it, or move it."
            )
        return values.iloc[0]
    if layout in (_STAR, _HTSEQ):
        header = SEPARATOR.join(["gene", "count", "forward", "reverse"][: len(sheet.preview[0])])
        sheet = replace(sheet, rows=[header, *sheet.rows], line_numbers=[0, *sheet.line_numbers])
    table = sheet.to_table(sheet.find_row(layout.ids[0], *layout.values.values()), pad=True)
    units = options.units or ("tpm" if "tpm" in layout.values else "counts")
    if units not in layout.values:
        choices = " or ".join(key for key in ("counts", "tpm") if key in layout.values)
        raise InputError(f"{sheet.source} has no values in {units}. Set the units to {choices}.")
    indices = [index for index in map(table.find_column, layout.ids) if index is not None]
    if options.id_column:
        indices = [find_id_column(table.header, options.id_column, table.source)]
    labels = ([strip_gene_version(row[index]) for row in table.preview] for index in indices)
    counts = [count_known(column, options.genes) for column in labels]
    genes = pd.Index(table.get_column(indices[counts.index(max(counts))]), dtype=str)
    column = table.headings.index(layout.values[units])
    return pd.Series(table.read_numbers([column], options.decimal_mark or ".")[:, 0], genes)


def _describe_files(directory: Path, paths: list[Path]) -> pd.DataFrame:
    """List the samples' possible IDs, and index them by the first kind that is unique."""
    parts = [path.relative_to(directory).parts for path in paths]
    fields = {
        key: [_FILE_SUFFIX.sub("", names[index]) for names in parts]
        for key, index in (("file", -1), ("directory", 0))
    }
    sheets = [
        path for root in (directory, directory.parent) for path in root.glob("gdc_sample_sheet*")
    ]
    if sheets:
        records = pd.concat(read_records(path, ["File Name", "Sample ID"]) for path in sheets)
        records = records.drop_duplicates("File Name").set_index("File Name")
        records = records.reindex([path.name for path in paths]).fillna("")
        if (records["Sample ID"] == "").any():
            name = records.index[records["Sample ID"] == ""][0]
            raise InputError(f"{sheets[0]} has no row for {name}. Download the sample sheet again.")
        records["group"] = records.get("Sample Type", records.get("Tissue Type", ""))
        fields = records.filter(["Sample ID", "Case ID", "group"]).to_dict("list") | fields
    unique = (ids for ids in fields.values() if len(set(ids)) == len(ids))
    ids = fields["Sample ID"] if sheets else next(unique, fields["file"])
    return pd.DataFrame(fields, pd.Index(ids, dtype=str), dtype=object)
