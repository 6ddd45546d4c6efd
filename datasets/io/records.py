"""Tables of text: sample annotations, and records such as mutations or pathway members."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from metbench.datasets.io.cells import (
    NULL_LABELS,
    NumberFormat,
    is_counter,
    is_number,
    normalize_spaces,
)
from metbench.datasets.io.files import open_file
from metbench.datasets.io.headings import (
    CONTROL_ID,
    ROW_NUMBERS,
    SAMPLE_IDS,
    find_subject_heading,
    normalize_heading,
)
from metbench.datasets.io.sheet import Sheet
from metbench.datasets.io.table import Table
from metbench.datasets.schema.errors import InputError

PAIRING_COLUMNS = ("rna_id", "metabolite_id")
_RESERVED_COLUMNS = ("subject", "group", *PAIRING_COLUMNS)
_ID_COLUMNS = ("sampleid", "samplename", "sample", "samples")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")


def read_records(path: str | Path, required: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table of text.

    Parameters
    ----------
    path
        A file in any supported format.
    required
        Columns that must be present, in any case or punctuation. In them, `NA` is text.

    Returns
    -------
    One row per record, with the required columns spelled as given, and NaN in empty cells.
    """
    records = read_cells(Path(path).expanduser(), required)
    records = _rename_columns(records, {normalize_heading(name): name for name in required}, path)
    for name in required:
        if name not in records:
            raise InputError(
                f"{path} has no column {name!r}. It has: {', '.join(records.columns[:20])}."
            )
    return mask_null_labels(records, verbatim=required).reset_index(drop=True)


def read_samples(path: str | Path, decimal_mark: str | None = None) -> pd.DataFrame:
    """Read a table of sample annotations.

    Parameters
    ----------
    path
        A file whose sample IDs are the column `sample`, else `rna_id`, else the first column.
    decimal_mark
        The mark to assume in a semicolon-separated column whose numbers do not prove one.

    Returns
    -------
    The annotations as text, indexed by sample ID, with NaN in empty cells.
    """
    records = read_cells(Path(path).expanduser(), [*_ID_COLUMNS, *_RESERVED_COLUMNS], decimal_mark)
    records = rename_reserved_columns(records.map(normalize_spaces).astype(object), path)
    ids = _find_sample_ids(records)
    is_control = ids.duplicated(keep=False) & ids.map(CONTROL_ID.search).notna()
    records, ids = records[~is_control], ids[~is_control]
    if (ids == "").any():
        raise InputError(f"{path}, line {ids.index[ids == ''][0]}: no sample ID. Add it.")
    if not ids.is_unique:
        sample = ids[ids.duplicated()].iloc[0]
        lines = " and ".join(map(str, ids.index[ids == sample][:2]))
        raise InputError(
            f"{path}: the sample {sample!r} is repeated, in lines {lines}. "
            "Keep one, or give each an ID of its own."
        )
    records = records.loc[:, ~records.columns.isin({"", ids.name} - set(_RESERVED_COLUMNS))]
    return mask_null_labels(records, PAIRING_COLUMNS).set_axis(pd.Index(ids.tolist(), dtype=str))


def read_cells(path: Path, names: Collection[str] = (), mark: str | None = None) -> pd.DataFrame:
    """Read the cells of a file as text, indexed by line. The header is the row with `names`."""
    table = open_file(path)
    if isinstance(table, Sheet):
        table = table.to_table(table.find_header(names), pad=True)
    indices = [index for index, name in enumerate(table.header) if name or not index]
    header = pd.Index([table.header[index] for index in indices], dtype=str)
    if not header.is_unique:
        name = header[header.duplicated()][0]
        raise InputError(f"{path}: two columns are headed {name!r}. Keep one, or rename it.")
    columns = {table.header[index]: _read_text_column(table, index, mark) for index in indices}
    return pd.DataFrame(columns, list(table.line_numbers), dtype=object)


def rename_reserved_columns(records: pd.DataFrame, source: object) -> pd.DataFrame:
    """Rename the columns that mean `subject`, `group`, `rna_id` or `metabolite_id` to these."""
    names = {normalize_heading(name): name for name in _RESERVED_COLUMNS}
    subject = find_subject_heading(map(str, records.columns)) or "subject"
    return _rename_columns(records, names | {normalize_heading(subject): "subject"}, source)


def mask_null_labels(records: pd.DataFrame, verbatim: Collection[str] = ()) -> pd.DataFrame:
    """Replace empty cells by NaN, and R's `NA` too, except in the columns of IDs `verbatim`."""
    is_null = records.eq("") | (records.isin(NULL_LABELS) & ~records.columns.isin(verbatim))
    return records.astype(str).mask(is_null)


def _read_text_column(table: Table, index: int, declared: str | None) -> list[str]:
    """Read a column; in a semicolon-separated file, with its numbers in the usual notation."""
    cells = table.get_column(index)
    numbers = set(cells) - NULL_LABELS - {""}
    if table.delimiter != ";" or not index or not all(map(_DECIMAL_COMMA.fullmatch, numbers)):
        return cells
    source = f"{table.source}, column {table.header[index]!r}"
    mark = NumberFormat.infer(sorted(numbers), ";", declared, source).decimal_mark
    return [cell.replace("," if mark == "." else ".", "").replace(",", ".") for cell in cells]


def _find_sample_ids(records: pd.DataFrame) -> pd.Series:
    columns = {normalize_heading(name): name for name in records.columns}
    if named := [records[columns[key]] for key in _ID_COLUMNS if key in columns]:
        # Beside `sample_name`, a repeating `sample` is a sample type.
        return next((ids for ids in named if ids.is_unique), named[0])
    first, second = records.iloc[:, 0], records.iloc[:, min(1, records.shape[1] - 1)]
    is_row_number = normalize_heading(first.name) in ROW_NUMBERS and is_counter(first.tolist())
    pairing = [records[name] for name in PAIRING_COLUMNS if name in records]
    if pairing and (is_row_number or normalize_heading(first.name) not in ("", "id")):
        ids = pairing[0]
        return ids.mask(ids.eq("") | (ids.isin(NULL_LABELS) & ids.duplicated(False)), pairing[-1])
    # Other numbers, such as a run order, are no IDs: the samples may well be called 1, 2, 3.
    is_label = normalize_heading(second.name) in ("id", *SAMPLE_IDS) or not all(
        map(is_number, second)
    )
    is_id = is_label and second.is_unique and second.name not in _RESERVED_COLUMNS
    return second if is_row_number and is_id else first


def _rename_columns(
    records: pd.DataFrame, names: Mapping[str, str], source: object
) -> pd.DataFrame:
    """Rename by normalized heading. A column with the exact name wins over those resembling it."""
    absent = {key: name for key, name in names.items() if name not in records}
    renamed = records.rename(columns=lambda name: absent.get(normalize_heading(str(name)), name))
    if not renamed.columns.is_unique:
        name = renamed.columns[renamed.columns.duplicated()][0]
        raise InputError(f"{source}: two columns could be {name!r}. Keep one, or rename it.")
    return renamed
