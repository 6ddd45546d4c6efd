"""The rows of a text file or worksheet, and the table among their titles, comments and margins."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from metbench.datasets.io.cells import is_number
from metbench.datasets.io.headings import FEATURE_IDS, SAMPLE_IDS, normalize_heading
from metbench.datasets.io.table import SEPARATOR, Table, read_preview, split_row
from metbench.datasets.schema.errors import InputError

_FOOTNOTE = re.compile(rf"[^{SEPARATOR} ]+( [^{SEPARATOR} ]+){{2,}}\s*")


@dataclass(frozen=True, eq=False)
class Sheet:
    """The non-blank rows of a text file or worksheet.

    Parameters
    ----------
    source, rows, line_numbers, delimiter
        As in `Table`, except that rows may differ in length.
    workbook
        From the normalized name of each sheet in the same workbook to a function that reads it.
    """

    source: str
    rows: list[str]
    line_numbers: list[int]
    delimiter: str | None = None
    workbook: Mapping[str, Callable[[], Sheet]] = field(default_factory=dict)

    @cached_property
    def preview(self) -> list[list[str]]:
        """The first rows."""
        return read_preview(self.get_row, len(self.rows))

    @cached_property
    def headings(self) -> list[list[str]]:
        """The normalized cells of the top left corner, in which formats find their signature."""
        corner = (row.split(SEPARATOR, 60)[:60] for row in self.rows[:80])
        return [list(map(normalize_heading, cells)) for cells in corner]

    def get_row(self, index: int) -> list[str]:
        """Return the cells of a row."""
        return split_row(self.rows[index])

    def find_row(self, *patterns: str) -> int | None:
        """Return the index of the first top row with a normalized heading for each pattern."""
        expressions = [re.compile(pattern).fullmatch for pattern in patterns]
        matches = (all(any(map(match, row)) for match in expressions) for row in self.headings)
        return next((index for index, is_match in enumerate(matches) if is_match), None)

    def find_header(self, names: Collection[str] = ()) -> int:
        """Return the index of the header: the row with most `names`, else the first full row."""
        rows, keys = self.preview, set(map(normalize_heading, names))
        if keys:
            counts = [len(keys.intersection(map(normalize_heading, row))) for row in rows[:50]]
            if max(counts) > 1 or (1 in counts and _count_filled(rows[counts.index(1)]) > 1):
                return counts.index(max(counts))
        length = _find_common_length(rows)
        body = [cells for cells in rows if len(cells) == length] or rows
        end = max(map(_get_extent, body))
        width = end - min(map(get_indent, body[len(body) // 2 :]))
        candidates = [
            index
            for index, cells in enumerate(rows)
            if (_get_extent(cells) == end or not cells[0].startswith(("# ", "##")))
            and (2 * _count_filled(cells) > width or (width == 2 and _get_extent(cells) == end))
        ]
        for index, following in pairwise(candidates):
            # A title that contains delimiters resembles a header, but a better one follows it.
            is_doubtful = _get_extent(rows[index]) != end or rows[index][0].startswith("#")
            if not (is_doubtful and _is_header(rows[following], width)):
                return index
        return candidates[-1] if candidates else 0

    def to_table(
        self, start: int | None = None, stop: int | None = None, pad: bool = False
    ) -> Table:
        """Extract a table, without its margins, comments, footnotes and repeated headers.

        Parameters
        ----------
        start
            The index of the header. By default, the result of `find_header`.
        stop
            The index of the first row after the table.
        pad
            Whether to complete short rows with empty cells, instead of refusing them.
        """
        start = self.find_header() if start is None else start
        indices = range(len(self.rows))[start + 1 : stop]
        header = self.get_row(start)
        preview = read_preview(lambda index: self.get_row(indices[index]), len(indices))
        longer = len(header) + 1
        if longer in map(_get_extent, preview) and _find_common_length(preview) == longer:
            header = ["", *header]  # R's write.table has no heading for the row names.
        margin = min(map(get_indent, [header, *preview]))
        end = max([_get_extent(header), *(min(_get_extent(row), len(header)) for row in preview)])
        # Lone cells and sentences at the end are footnotes.
        while end > 1 and indices and _is_footnote(self.rows[indices[-1]], pad):
            indices = indices[:-1]

        rows, line_numbers, has_numbered_ids = [], [], False
        for index in indices:
            row, line = self.rows[index], self.line_numbers[index]
            length = row.count(SEPARATOR) + 1
            if row.startswith("#"):
                # Where complete rows have IDs like #1, a short row #3 is no comment.
                has_numbered_ids |= length == end and row[1:2].isdigit()
                min_count = 2 if length == end else end / 2 + 1
                if not has_numbered_ids and _count_filled(split_row(row)) < min_count:
                    continue
            if row == self.rows[start]:
                continue
            if margin or length != end:
                cells = split_row(row)
                if any(cells[end:]) or any(cells[:margin]) or (length < end and not pad):
                    raise InputError(
                        f"{self.source}, line {line}: it has {length - margin} cells and the "
                        f"header has {end - margin}. Give every line one cell per heading, and "
                        "quote text that contains the delimiter."
                    )
                row = SEPARATOR.join((cells + [""] * end)[margin:end])
            rows.append(row)
            line_numbers.append(line)
        above = [(self.get_row(index) + [""] * end)[margin:end] for index in range(start)]
        return Table(self.source, header[margin:end], rows, line_numbers, self.delimiter, above)


def get_indent(cells: list[str]) -> int:
    """Return the number of empty cells that a row starts with."""
    return next((index for index, cell in enumerate(cells) if cell), len(cells))


def _get_extent(cells: list[str]) -> int:
    return len(cells) - get_indent(cells[::-1])


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _find_common_length(rows: list[list[str]]) -> int:
    lengths = Counter(len(cells) for cells in rows if not cells[0].startswith("#"))
    # Lone cells are titles and notes, however many there are.
    return max(lengths, key=lambda n: (n > 1, lengths[n], n), default=len(rows[-1]))


def _is_header(cells: list[str], width: int) -> bool:
    has_corner = normalize_heading(cells[0]) in (*SAMPLE_IDS, *FEATURE_IDS, "id", "")
    return _count_filled(cells) >= width - 1 and (has_corner or not any(map(is_number, cells)))


def _is_footnote(row: str, pad: bool) -> bool:
    return (SEPARATOR not in row and not pad) or bool(_FOOTNOTE.fullmatch(row))
