"""Where the table is among a file's first lines: its header, its width, and which columns hold numbers."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from bayesreg.errors import InputError, brief
from bayesreg.names import normal_text
from bayesreg.reading.cells import DECORATED_NUMBER, decimal_marks, is_missing, is_value, label_number, tidy
from bayesreg.reading.options import DataFile

# The header is looked for among this many lines, comments aside, and is judged by this many rows below it.
LINES_EXAMINED, ROWS_EXAMINED = 300, 30
_NAMES_HINT = 'Name the columns: --names x,y,…, or DataFile(path, names=["x", "y", …]).'


def is_comment(cells: Sequence[Any]) -> bool:
    """A row can start with # too, as in #N/A or a colour, but then it is followed by a word and has a number."""
    first = str(cells[0]).strip()
    if not first.startswith("#") or "\n" in "".join(map(str, cells)):
        return False
    return first[1:2] in ("", " ", "#") or not (is_missing(first) or any(is_value(tidy(cell)) for cell in cells))


class Line(NamedTuple):
    """A line that is not blank, with the numbers of its `first` and `last` lines in the file."""

    first: int
    last: int
    cells: list[Any]
    starts_with_a_quote: bool = False

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Header(NamedTuple):
    """A line that may be the header, with the first `rows` below it and how many of the wanted names it `matches`."""

    line: Line
    rows: list[Line]
    matches: int

    @property
    def width(self) -> int:
        """The number of cells that most rows have."""
        return Counter(len(line.cells) for line in self.rows or [self.line]).most_common(1)[0][0]

    @property
    def regularity(self) -> float:
        """The share of the rows that have the usual width."""
        return sum(len(line.cells) == self.width for line in self.rows) / len(self.rows) if self.rows else 1.0


class Layout(NamedTuple):
    """The rows begin at `first_line`. They may stop short after `least_width` cells."""

    names: list[str]
    first_line: int
    least_width: int
    number_columns: list[int]
    units_line: int | None
    decimal: str | None
    notes: list[str]


def spelt_as_wanted(cells: Sequence[Any], wanted: Collection[str]) -> list[str]:
    """The names in a header, where one that differs from a wanted name only in case takes its spelling."""
    names = [normal_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells]
    if (bare := names[0].lstrip("# ")) in wanted or (names[0] not in wanted and bare and " " not in bare):
        names[0] = bare
    folded, asked = Counter(map(str.casefold, names)), Counter(map(str.casefold, wanted))
    spelling = {name.casefold(): name for name in wanted if folded[name.casefold()] == asked[name.casefold()] == 1}
    return [spelling.get(name.casefold(), name) for name in names]


def _count_among(cells: list[Any], folded: set[str]) -> int:
    names = {str(cell).casefold().removesuffix(".0") for cell in cells}
    return len(folded & {*names, str(cells[0]).lstrip("# ").casefold()})


def find_header(lines: list[Line], wanted: Collection[str], file: DataFile) -> Header:
    """The first line with the most wanted names that rows follow; or with no such name, the first as wide as a row."""

    def header(at: int, matches: int) -> Header:
        rows = itertools.islice((line for line in lines[at + 1 :] if not is_comment(line.cells)), ROWS_EXAMINED)
        return Header(lines[at], list(rows), matches)

    if file.names is not None:
        given = Line(0, file.skip_rows or 0, list(file.names))
        return header(-1, len(wanted))._replace(line=given)
    folded = {name.casefold() for name in wanted}
    counts = [_count_among(line.cells, folded) for line in (lines if file.skip_rows is None else lines[:1])]
    if (most := max(counts)) or file.skip_rows is not None:
        # A title may mention the names too, just above the header or with another number of cells.
        candidates = [at for at, pair in enumerate(itertools.pairwise([*counts, -1])) if pair[0] == most != pair[1]]
        return max((header(at, most) for at in candidates), key=lambda own: len(own.line.cells) >= own.width)
    rows = [line for line in lines if not is_comment(line.cells)] or lines
    usual = Counter(line.filled for line in rows).most_common(1)[0][0]
    wide = [at for at, line in enumerate(lines) if line.filled >= max(usual - 1, min(usual, 2))]
    first = header(next((at for at in wide if not is_comment(lines[at].cells)), wide[0]), 0)
    at = lines.index(first.line)
    if _looks_like_a_row(first):
        return header(at - 1, 0) if at - 1 in wide else first
    is_title = first.rows and len(first.line.cells) != first.width and not any(map(is_value, first.rows[0].cells))
    return header(lines.index(first.rows[0]), 0) if is_title else first


def _looks_like_a_row(header: Header) -> bool:
    """Its numbers are in the same places as the next row's, and are not a rising run of years or the like."""
    own = [is_value(cell) for cell in header.line.cells]
    run = [label_number(cell) for cell in header.line.cells if is_value(cell)]
    is_run = len(run) > 1 and all(
        isinstance(a, int) and isinstance(b, int) and a < b for a, b in itertools.pairwise(run)
    )
    below = [[is_value(cell) for cell in row.cells] for row in header.rows]
    return any(own) and not is_run and (own in below or not below)


def _names(
    header: Header, wanted: Collection[str], file: DataFile, separator: str | None
) -> tuple[list[str], list[str]]:
    """A name for each cell of a row, which is empty where the header gives none; and any note on that."""
    cells, rows = header.line.cells, [row for row in header.rows if len(row.cells) == header.width]
    if file.names is None and file.skip_rows is None and not header.matches and _looks_like_a_row(header):
        raise InputError(
            f"The first row of {file.path}, line {header.line.first}, looks like data and not like a header: "
            f"{brief(cells, 60)}. {_NAMES_HINT} If it is the header, state skip_rows={header.line.first - 1}."
        )
    if cells[0] == "#" and len(cells) > max(header.width, 1):
        cells = cells[1:]
    names, extra = spelt_as_wanted(cells, wanted), header.width - len(cells)
    if extra > 0 and all(set(row.cells[-extra:]) == {""} for row in rows):
        return names + [""] * extra, []
    # R writes no name over its row names. Unless they are quoted or are words, any column could be the unnamed one.
    is_named = [row.starts_with_a_quote or (separator != "," and not is_value(row.cells[0])) for row in rows]
    if extra == 1 and file.names is None and all(is_named) and len({row.cells[0] for row in rows}) == len(rows):
        return ["", *names], ["The header is one name short, so each row's first cell is taken as its name."]
    if separator is None and extra:
        raise InputError(f"names has {len(names)} entries, and the sheet has {header.width} columns.")
    return names, []


def _are_units(first: Line, rows: list[Line], number_columns: list[int]) -> bool:
    """No number in any column of numbers, and nothing that makes it a row with gaps or with a faulty cell."""
    texts = [first.cells[at] for at in number_columns if at < len(first.cells) and not is_missing(first.cells[at])]
    if any(map(is_value, texts)) or all(DECORATED_NUMBER.fullmatch(str(text)) for text in texts):
        return False
    labels = {(at, cell) for at, cell in enumerate(first.cells) if at not in number_columns and not is_missing(cell)}
    return not any(labels & set(enumerate(row.cells)) for row in rows)


def find_layout(header: Header, wanted: Collection[str], file: DataFile, separator: str | None) -> Layout:
    """A sheet has no `separator`."""
    names, notes = _names(header, wanted, file, separator)
    rows = header.rows if file.n_rows is None else header.rows[: file.n_rows + 1]
    by_column = itertools.zip_longest(*(row.cells[: len(names)] for row in rows[1:] or rows), fillvalue="")
    columns = [[cell for cell in column if not is_missing(cell)] for column in by_column]
    number_columns = [at for at, own in enumerate(columns) if own and 2 * sum(map(is_value, own[:9])) >= len(own[:9])]
    least_width = max((at + 1 for at, name in enumerate(names) if name), default=1)
    # One short row is a fault. Several that lack only a remark at the end are how the file was written.
    if (
        separator != " "
        and number_columns
        and sum(number_columns[-1] < len(row.cells) < least_width for row in rows) > 2
    ):
        least_width = number_columns[-1] + 1
    units_line = None
    if len(rows) > 1 and _are_units(rows[0], rows[1:], number_columns):
        units_line = rows[0].first
        notes.append(
            f"Line {units_line} has no numbers, and is left out as a row of units: {brief(rows[0].cells, 60)}."
        )
    marked = {
        cell for at in number_columns[:100] for cell in columns[at] if isinstance(cell, str) and re.search("[.,]", cell)
    }
    marks = set(map(decimal_marks, marked)) & {".", ","}
    decimal = file.decimal or (marks.pop() if len(marks) == 1 else None)
    return Layout(names, header.line.last + 1, least_width, number_columns, units_line, decimal, notes)
