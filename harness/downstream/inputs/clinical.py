"""Sample annotations: joining sample and patient tables, and parsing their clinical columns."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from metbench.datasets.schema import barcodes
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import unify_spellings

type Sheets = list[tuple[str, pd.DataFrame]]
"""Annotation tables, each with the name that messages use for it."""

MISSING = re.compile(
    r"|na|n/a|#n/a|nan|null|unknown|not (available|reported|applicable)|'?--+|[.?]|\[[a-z ]+\]",
    re.I,
)
CONTROL = re.compile(
    r"(.*\b)?normal\b.*|control|ctrl|healthy|benign|untreated|placebo|vehicle|wild.?type|wt", re.I
)
NORMAL = re.compile(r"\bnormal(?!.?like)|adjacent|non.?(tumou?r|cancer|malignant)|^(nat|n)$", re.I)
HEALTHY = re.compile(r"^(control|ctrl|healthy|benign)\b", re.I)
"""These also denote normal tissue, but only in a column that names tumors."""
TUMOR = re.compile(r"tumou?r|cancer|carcinoma|metasta|^t$", re.I)
EVENT = re.compile(r"1(\.0*)?(:.*)?|true|yes|d|dead|deceased|died|event|progressed|recurred", re.I)
CENSORED = re.compile(r"0(\.0*)?(:.*)?|false|no|a|alive|living|censored", re.I)


def join_sheets(sheets: Sheets, tables: Iterable[pd.DataFrame], notes: list[str]) -> pd.DataFrame:
    """Join annotation tables. Where two fill the same cell, the later one takes precedence.

    Parameters
    ----------
    sheets
        Tables with one row per sample or one row per patient.
    tables
        The samples × features tables whose samples are annotated.
    notes
        Receives a message for each incomplete or conflicting sheet.

    Returns
    -------
    One row per sample of `tables`.
    """
    index = pd.Index(list(dict.fromkeys(sample for table in tables for sample in table.index)))
    if index.empty:
        raise InputError("There is no table to analyse. Give metabolites=FILE, rna=FILE or layers.")
    subjects = pd.Series(index=index, dtype=object)
    for _, sheet in sheets:
        if "subject" in sheet and not _is_patient_table(sheet):
            rows = barcodes.match_rows(index, sheet.index)
            subjects = rows.map(parse_text(sheet["subject"])).dropna().combine_first(subjects)
    joined = pd.DataFrame({"subject": subjects}, index)
    for source, sheet in sheets:
        if _is_patient_table(sheet):
            rows = _match_patients(index, sheet, subjects)
        else:
            rows = barcodes.match_rows(index, sheet.index, subjects)
        if rows.empty and "subject" in sheet and sheet["subject"].is_unique:
            sheet = sheet.set_axis(sheet["subject"].astype(str).tolist())
            rows = _match_patients(index, sheet, subjects)
        if rows.empty:
            raise InputError(
                f"{source}: none of its IDs (such as {next(iter(sheet.index), '')!r}) matches a "
                f"sample (such as {index[0]!r}) or its subject. Give them the same IDs."
            )
        name = Path(source).name
        if len(rows) < len(index):
            notes.append(f"{name} has a row for {len(rows)} of the {len(index)} samples.")
        for column, cells in sheet.loc[rows].set_axis(rows.index).reindex(index).items():
            previous = joined.get(column, pd.Series(index=index, dtype=object)).astype(object)
            if (cells.notna() & previous.notna() & (cells != previous)).any():
                notes.append(f"The samples tables disagree on {column!r}: {name} is used.")
            joined[column] = cells.astype(object).where(cells.notna(), previous)
    return joined


def _is_patient_table(sheet: pd.DataFrame) -> bool:
    return "subject" in sheet and sheet["subject"].tolist() == sheet.index.tolist()


def _match_patients(index: pd.Index, sheet: pd.DataFrame, subjects: pd.Series) -> pd.Series:
    """Match by subject first, since a sample's ID may equal that of another subject."""
    keys = subjects.reindex(index).fillna(index.to_series())
    return keys.map(barcodes.match_rows(pd.Index(keys.unique()), sheet.index, pd.Series())).dropna()


def parse_text(column: pd.Series) -> pd.Series:
    """Convert a column to strings.

    Parameters
    ----------
    column
        An annotation of any type.

    Returns
    -------
    The cells that hold a value, which placeholders such as `[Not Available]` do not.
    """
    cells = column.dropna().map(lambda cell: " ".join(str(cell).split())).astype(object)
    return cells[~cells.isin(list(filter(MISSING.fullmatch, cells)))]


def parse_categories(column: pd.Series) -> pd.Series:
    """Convert a column to groups, ignoring case.

    Parameters
    ----------
    column
        An annotation of any type.

    Returns
    -------
    A categorical in natural order, except that a control comes first, as the reference.
    """

    def get_sort_key(name: str) -> tuple[bool, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())
        return not CONTROL.fullmatch(name), padded

    cells = parse_text(column)
    cells = cells.map(unify_spellings(cells))
    return cells.astype(pd.CategoricalDtype(sorted(set(cells), key=get_sort_key)))


def parse_survival(time: pd.Series, event: pd.Series) -> pd.DataFrame:
    """Convert follow-up times and event codes. R's coding by 1 and 2 is rejected as ambiguous.

    Parameters
    ----------
    time, event
        Two columns from `parse_text`. A time of 0 is valid.

    Returns
    -------
    The columns `time` and `event` (False if censored), for the samples that have both.
    """
    times = _parse_numbers(time)
    _reject_cells(time, times.isna(), "a plain number")
    _reject_cells(time, times < 0, "a time of 0 or more")
    events, censored = (event.isin(list(filter(r.fullmatch, event))) for r in (EVENT, CENSORED))
    _reject_cells(event, ~events & ~censored, "1 or dead for an event and 0 or alive for censoring")
    return pd.concat({"time": times, "event": events}, axis=1, join="inner")


def encode_covariate(column: pd.Series) -> pd.DataFrame:
    """Convert a covariate to numeric columns.

    Parameters
    ----------
    column
        A column from `parse_text`.

    Returns
    -------
    The numbers if most cells are numeric, else an indicator for each category but the first.
    """
    numbers = _parse_numbers(column)
    if numbers.notna().mean() > 0.5:
        _reject_cells(column, numbers.isna(), "a plain number")
        return numbers.to_frame()
    indicators = pd.get_dummies(parse_categories(column), drop_first=True, dtype=float)
    return indicators.add_prefix(f"{column.name}: ")


def find_tumors(samples: pd.DataFrame) -> pd.Index:
    """Find the samples that are not normal tissue.

    A column qualifies if, beside its normals, it names tumors or has other samples of the same
    subjects. The one that names most tumors is used.

    Parameters
    ----------
    samples
        The annotations, with the column `subject`.

    Returns
    -------
    The sample IDs; none if no column qualifies.
    """
    candidates = []
    for _, column in samples.drop(columns="subject").items():
        cells = parse_text(column)
        normal, healthy, tumor = (
            cells.isin(list(filter(r.search, cells.unique()))) for r in (NORMAL, HEALTHY, TUMOR)
        )
        if tumor_count := (tumor & ~normal & ~healthy).sum():
            normal |= healthy
        if 0 < normal.sum() < len(cells):
            paired = (normal.groupby(samples["subject"]).nunique() > 1).any()
            if tumor_count or (paired and cells[normal].str.len().max() > 1):  # N may mean "no".
                candidates.append((tumor_count, len(cells), cells.index[~normal]))
    return max(candidates, key=lambda item: item[:2], default=(0, 0, samples.index[:0]))[2]


def _parse_numbers(cells: pd.Series) -> pd.Series:
    # 2,5 has a decimal comma. In 1,158 the comma is ambiguous, so that cell becomes NaN.
    normalized = cells.map(lambda cell: re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", cell))
    values = pd.to_numeric(normalized, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _reject_cells(cells: pd.Series, invalid: pd.Series, expected: str) -> None:
    if invalid.any():
        raise InputError(
            f"In the samples table, column {cells.name!r} holds {cells[invalid].iloc[0]!r} for "
            f"sample {cells[invalid].index[0]!r}. Write {expected}, or leave the cell empty."
        )
