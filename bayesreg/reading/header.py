"""Which of a file's first lines is the header."""

import itertools
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from bayesreg.reading.cells import is_value
from bayesreg.reading.options import DataFile

# The header is looked for among this many lines, comments aside, and is judged by this many rows below it.
LINES_EXAMINED, ROWS_EXAMINED = 300, 30
# A mark that stands alone. One against a word may begin a row, as in #N/A or a colour.
# The spaces are listed, since pandas matches \s in Python, a cell at a time.
COMMENT = "[ \t\n\u00a0\u3000]*(?:#+|%)(?:[ \t\n\u00a0\u3000]|$)"


class Line(NamedTuple):
    """A line that is not blank, with the numbers of its `first` and `last` lines in the file."""

    first: int
    last: int
    cells: list[Any]
    starts_with_a_quote: bool = False

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        return bool(re.match(COMMENT, str(self.cells[0])))

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


class Header(NamedTuple):
    """A line that may be the header, with the first `rows` below it and how many of the wanted names it `matches`.

    A `rival` is another line that would do as well, and would name the columns differently.
    """

    line: Line
    rows: list[Line]
    matches: int = 0
    rival: Line | None = None

    @property
    def width(self) -> int:
        """The number of cells that most rows have."""
        return Counter(len(line.cells) for line in self.rows or [self.line]).most_common(1)[0][0]

    @property
    def names(self) -> list[Any]:
        """Its cells, without a mark of comment that stands before them."""
        first, *rest = self.line.cells
        if re.fullmatch(COMMENT, str(first)) and len(rest) >= max(self.width, 1):
            return rest
        return self.line.cells

    @property
    def fits(self) -> bool:
        return len(self.names) == self.width

    @property
    def regularity(self) -> float:
        """The share of the rows that have the usual width."""
        width = self.width
        return sum(len(line.cells) == width for line in self.rows) / len(self.rows) if self.rows else 1.0

    @property
    def looks_like_a_row(self) -> bool:
        """Its numbers are where the rows have theirs, and are not years or a numbering of the columns."""
        own, numbers = list(map(is_value, self.line.cells)), [str(cell) for cell in self.line.cells if is_value(cell)]
        are_years = not own[0] and all(re.fullmatch(r"(19|20)\d\d(\.0)?", number) for number in numbers)
        if len(numbers) > 1 and (are_years or numbers == list(map(str, range(len(numbers))))):
            return False
        return any(own) and (not self.rows or any(own == list(map(is_value, row.cells)) for row in self.rows))


def _rows(lines: list[Line]) -> list[Line]:
    return list(itertools.islice((line for line in lines if not line.is_comment), ROWS_EXAMINED))


def without_mark(name: str) -> str:
    """A header's cell, without any mark of comment in front."""
    return name.lstrip("#% ")


def _folded(cell: Any) -> str:
    return str(cell).casefold().removesuffix(".0")


def _by_names(candidates: list[Header], wanted: set[str]) -> Header:
    """A title or a comment may mention the names too. The header fits the rows, and is the last before they begin."""

    def merit(header: Header) -> tuple[bool, bool]:
        return header.fits, not header.line.is_comment

    def places(header: Header) -> list[int]:
        names = [without_mark(_folded(name)) for name in header.names]
        return [names.index(name) for name in sorted(wanted) if name in names]

    first = max(candidates, key=merit)
    first_row = next((row.first for row in first.rows if row.has_values), first.line.first + 1)
    tied = [own for own in candidates if merit(own) == merit(first) and own.line.first < first_row]
    rivals = [own.line for own in tied if own.line.is_comment and places(own) != places(tied[-1])]
    return tied[-1]._replace(rival=rivals[0] if rivals else None)


def _by_shape(lines: list[Line]) -> Header:
    """The first line that is about as full as a row; or, if that is a row, the comment above it that fits."""
    body = [at for at, line in enumerate(lines) if not line.is_comment] or [0]
    usual = Counter(lines[at].filled for at in body).most_common(1)[0][0]
    # An index column has no name, so its header may have just one.
    at = next(at for at in body if lines[at].filled >= max(usual - 1, min(usual, 2 if lines[at].cells[0] else 1)))
    header = Header(lines[at], _rows(lines[at + 1 :]))
    if header.looks_like_a_row:
        above = (Header(line, _rows(lines[at:])) for line in reversed(lines[:at]) if line.is_comment)
        return next((own for own in above if own.fits and not own.line.has_values), header)
    if header.rows and not header.fits and not header.rows[0].has_values:
        return Header(header.rows[0], header.rows[1:])
    return header


def find_header(lines: list[Line], wanted: Collection[str], file: DataFile) -> Header:
    if file.names is not None:
        return Header(Line(0, file.skip_rows or 0, list(file.names)), _rows(lines), len(wanted))
    folded = set(map(_folded, wanted))
    counts = [
        len(folded & {*map(_folded, line.cells), without_mark(_folded(line.cells[0]))})
        for line in (lines if file.skip_rows is None else lines[:1])
    ]
    if not (most := max(counts)) and file.skip_rows is None:
        return _by_shape(lines)
    return _by_names(
        [Header(lines[at], _rows(lines[at + 1 :]), most) for at, n in enumerate(counts) if n == most], folded
    )
