"""Gene labels as portals decorate them and as Excel corrupts them."""

import re
from collections.abc import Collection, Mapping
from datetime import date, timedelta

from metbench.datasets.preprocessing.genes import strip_gene_version

_WITH_ACCESSION = re.compile(r"(\S+) \((?:\d+|ENS[\w.]+)\)|([^|\s]+)\|\d+")
_MONTHS = {"mar": 3, "mär": 3, "mrz": 3, "sep": 9, "dec": 12, "dez": 12}
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_DATES = (
    re.compile(rf"(?P<day>\d\d?)(-|\. ?){_MONTH}t?\.?(-\d\d|-\d{{4}})?", re.IGNORECASE),
    re.compile(rf"{_MONTH}-(?P<day>\d\d)", re.IGNORECASE),
    re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)"),
)
_EXCEL_EPOCH = date(1899, 12, 30)
# By month and day: the genes that become this date, each with its symbol before and since 2020.
_GENES_BY_DATE = {
    **{
        (3, n): [(f"MARCH{n}", f"MARCHF{n}")] + [(f"MARC{n}", f"MTARC{n}")] * (n < 3)
        for n in range(1, 12)
    },
    **{(9, n): [(f"SEPT{n}", f"SEPTIN{n}")] for n in range(1, 15)},
    (9, 15): [("SEP15", "SELENOF")],
    (12, 1): [("DEC1", "DELEC1")],
}


def clean_gene_labels(labels: list[str], gene_names: Mapping[str, str]) -> list[str]:
    """Reduce `TP53 (7157)` to `TP53`, restore the genes that became dates, and map IDs to symbols.

    Parameters
    ----------
    labels
        A table's gene labels.
    gene_names
        From gene IDs, without Ensembl versions, to symbols.

    Returns
    -------
    One label for each; it is empty for a date that several genes could have become.
    """
    matches = list(map(_WITH_ACCESSION.fullmatch, labels))
    if 2 * sum(map(bool, matches)) > len(labels):
        symbols = (m[1] or m[2] if m else label for m, label in zip(matches, labels, strict=True))
        labels = [symbol.strip("?") for symbol in symbols]
    # Among symbols, a five-digit number is a date that Excel shows as its serial number.
    has_serials = 20 * sum(map(str.isdecimal, labels)) < len(labels)
    dates = {i: day for i, label in enumerate(labels) if (day := _parse_date(label, has_serials))}
    if dates:
        present = set(map(str.upper, labels))
        is_upper = 2 * sum(map(str.isupper, labels)) >= len(labels) - len(dates)  # Else a rodent's.
        labels, days = list(labels), list(dates.values())
        for index, day in dates.items():
            symbol = _restore_symbol(day, present) if days.count(day) == 1 or day > (3, 2) else ""
            labels[index] = symbol if is_upper else symbol.capitalize()
    if not gene_names:
        return labels
    return [gene_names.get(strip_gene_version(label), label) for label in labels]


def _parse_date(label: str, has_serials: bool) -> tuple[int, int] | None:
    """Return the month and day of a label that is a date; (0, 0) if they are in doubt."""
    if has_serials and len(label) == 5 and label.isdecimal() and 36_000 < int(label) < 50_000:
        day = _EXCEL_EPOCH + timedelta(int(label))
        if (day.month, day.day) not in _GENES_BY_DATE:
            return None
        label = day.isoformat()
    if not (label[:1].isdigit() or label[3:4] == "-"):
        return None
    match = next(filter(None, (pattern.fullmatch(label) for pattern in _DATES)), None)
    if match is None:
        return None
    # Some locales read SEPT7 as September 2007, which is stored as the month's first day.
    if match["day"] == "01" and "2001" < match.groupdict().get("year", "") <= "2015":
        return 0, 0
    return _MONTHS.get(match["month"].lower()) or int(match["month"]), int(match["day"])


def _restore_symbol(day: tuple[int, int], present: Collection[str]) -> str:
    """Return the one gene of this date that the table lacks, or an empty label."""
    absent = [
        old for old, new in _GENES_BY_DATE.get(day, ()) if old not in present and new not in present
    ]
    return absent[0] if len(absent) == 1 else ""
