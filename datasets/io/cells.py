"""The meaning of a cell: a label, a number or a missing-value marker."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from metbench.datasets.schema.errors import InputError

NULL_LABELS = frozenset({"NA", "NaN", "nan", "N/A", "n/a", "#N/A", "NULL", "<NA>"})

_MISSING = re.compile(
    r"|[-–—.]|--|#?n[./]?[adfq]\.?|nan|null|none|missing|not[ _](detected|found)"
    r"|(<|b|below[ _]?)?\s*(l?lo[dq]|[dq]l|lq)|<\s*[\d.,]+(e-?\d+)?|<na>",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
_DIGIT_SPACING = re.compile(r"(?<=\d)[ \u00a0\u2009\u202f'’](?=\d{3}(?!\d))")
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED_BY = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_INVISIBLE = str.maketrans("", "", "\u00ad\u200b\u2060\ufeff")
_SPACES = str.maketrans("\u00a0\u2007\u2009\u202f", "    ")


def clean_text(cell: str) -> str:
    """Remove a cell's padding, invisible characters and spreadsheet formula escapes."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_INVISIBLE)
    cell = cell.strip()
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def normalize_spaces(label: str) -> str:
    """Replace no-break and thin spaces by ordinary ones."""
    return label if label.isascii() else label.translate(_SPACES)


def format_cell(value: object) -> str:
    """Convert a typed cell to text, without loss: 7.0 becomes `7`, and a null becomes empty."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if pd.isna(value) is True:
        return ""
    is_date = isinstance(value, datetime) and value.time() == time()
    return str(value).split(" ")[0] if is_date else str(value)


def is_number(cell: str) -> bool:
    """Return whether a cell is a number in some notation."""
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_DIGIT_SPACING.sub("", cell)))


def is_word(cell: str) -> bool:
    """Return whether a cell is neither a number nor a missing-value marker."""
    return not is_number(cell) and not _MISSING.fullmatch(cell)


def is_text_column(cells: list[str]) -> bool:
    """Return whether some cell is a word and none is a number."""
    return not any(map(is_number, cells)) and any(map(is_word, cells))


def is_counter(cells: list[str]) -> bool:
    """Return whether the cells are the consecutive integers from 0 or 1."""
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


@dataclass(frozen=True)
class NumberFormat:
    """How a table writes numbers: its decimal mark, and whether the other mark groups digits."""

    decimal_mark: str = "."
    is_grouped: bool = False

    @classmethod
    def infer(
        cls, cells: Iterable[str], delimiter: str | None, declared: str | None, source: str
    ) -> Self:
        """Infer the format from numbers that prove it, such as 0.25 or 1.234,5.

        Parameters
        ----------
        cells
            A sample of the table's values.
        delimiter
            The file's delimiter; None if its numbers are typed.
        declared
            The `decimal_mark` of study.yaml, which applies if no number proves one.
        source
            The file to name in the error, if a mark could separate decimals or thousands.
        """
        cells = list(dict.fromkeys(cells))
        marked = [cell for cell in cells if "." in cell or "," in cell]
        if votes := list(islice(filter(None, map(_find_proven_mark, marked)), 500)):
            mark = max(_OTHER_MARK, key=votes.count)
            grouped = (_find_proven_mark(n) == mark for n in marked if _OTHER_MARK[mark] in n)
            return cls(mark, mark == declared or any(grouped))
        marked = sorted(filter(is_number, marked))
        if declared or not marked:
            return cls(declared or ".", True)
        # Three decimals in every cell are rounding, but beside 98, 12.345 could be 12345.
        mark = "." if "." in marked[0] else ","
        digits = max((len(cell.lstrip("0")) for cell in cells if cell.isdecimal()), default=0)
        is_usual = mark == ("," if delimiter == ";" else ".")
        is_decimal = not digits or (is_usual and (digits > 3 or delimiter is None))
        if not is_decimal or any(mark not in number for number in marked):
            raise InputError(
                f"{source}: the mark in {marked[0]!r} could separate decimals or thousands. Set "
                'decimal_mark to "." or "," in study.yaml, or save the numbers without grouping '
                "and with four decimals."
            )
        return cls(mark)

    def parse_cell(self, cell: str) -> float:
        """Parse one cell: NaN for a missing-value marker, ValueError for any other word."""
        cell = _DIGIT_SPACING.sub("", clean_text(cell)).replace("−", "-")
        if _MISSING.fullmatch(cell):
            return np.nan
        other = _OTHER_MARK[self.decimal_mark]
        if self.is_grouped and _GROUPED_BY[other].fullmatch(cell):
            cell = cell.replace(other, "")
        if other in cell or not is_number(cell):
            raise ValueError(cell)
        return float(cell.replace(",", "."))

    def parse_array(self, cells: pa.Array) -> np.ndarray:
        """Apply `parse_cell` to an array of strings, in Arrow for all but the irregular cells."""
        if self.decimal_mark == ".":
            regular = cells
            if pc.min(pc.binary_length(cells)).as_py() <= len("NA"):
                regular = pc.if_else(pc.is_in(cells, pa.array(["", "NA"], cells.type)), None, cells)
            with suppress(pa.ArrowInvalid):
                return regular.cast(pa.float64()).to_numpy(zero_copy_only=False)
        pattern = rf"^-?\d+(\{self.decimal_mark}\d+)?([eE][-+]?\d+)?$"
        is_regular = pc.match_substring_regex(cells, pattern)
        regular = pc.if_else(is_regular, pc.replace_substring(cells, ",", "."), None)
        values = regular.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        irregular = cells.filter(pc.invert(is_regular)).dictionary_encode()
        parsed = np.array([self.parse_cell(cell) for cell in irregular.dictionary.to_pylist()])
        values[np.isnan(values)] = parsed[irregular.indices.to_numpy()]
        return values


def _find_proven_mark(cell: str) -> str | None:
    number, last = _DIGIT_SPACING.sub("", cell), max(".,", key=cell.rfind)
    if _GROUPED_BY[last].fullmatch(number):
        return _OTHER_MARK[last] if number.count(last) > 1 else None
    return last if number.count(last) == 1 and is_number(number) else None
