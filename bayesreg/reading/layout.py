"""What a header and the first rows show: the columns' names, which hold numbers, and any row of units."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from bayesreg.errors import InputError, brief
from bayesreg.names import normal_text
from bayesreg.reading.cells import DECORATED_NUMBER, decimal_marks, is_marked, is_missing, is_value, unmarked
from bayesreg.reading.header import COMMENT, Header, Line, without_mark
from bayesreg.reading.options import DataFile, Purpose

_NAMES_HINT = 'Name the columns: --names x,y,…, or DataFile(path, names=["x", "y", …]).'
# What people write for a value that they do not have. A row of these is data, and not units.
_NO_VALUE = re.compile(r"[-–—.…:*/ ]*|n\.?[admr]\.?|<?(bdl|lod|loq)", re.IGNORECASE)
_NAME_OF_LABELS = re.compile(r"(.*[_. ])?(id|name|sample|label|gene)", re.IGNORECASE)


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
    folded, asked = Counter(map(str.casefold, names)), Counter(map(str.casefold, wanted))
    spelling = {name.casefold(): name for name in wanted if folded[name.casefold()] == asked[name.casefold()] == 1}
    return [spelling.get(name.casefold(), name) for name in names]


def _require_no_doubt(header: Header, file: DataFile, separator: str | None) -> None:
    line = header.line
    if header.rival:
        raise InputError(
            f"Line {header.rival.first} or line {line.first} of {file.path} could be the header. State the number of "
            "lines above it: --skip-rows, or DataFile(path, skip_rows=…)."
        )
    if file.skip_rows is None and not header.matches and header.looks_like_a_row:
        raise InputError(
            f"The first row of {file.path}, line {line.first}, looks like data and not like a header: "
            f"{brief(line.cells, 60)}. {_NAMES_HINT} If it is the header, state skip_rows={line.first - 1}."
        )
    if separator == " " and file.names is None and header.rows and re.fullmatch(COMMENT, header.names[0]):
        raise InputError(
            f"The header in line {line.first} has {len(line.cells) - 1} names after its {line.cells[0]}, and the rows "
            f"have {header.width} cells. {_NAMES_HINT}"
        )


def _has_row_names(names: list[str], rows: list[Line], separator: str | None) -> bool:
    """R writes no name over its row names. Unless they are quoted or are words, any column could be the unnamed one."""
    if len({row.cells[0] for row in rows}) < len(rows):
        return False
    if separator != "," and not any(is_value(row.cells[0]) for row in rows):
        return not _NAME_OF_LABELS.fullmatch(names[0]) or not any(is_value(row.cells[1]) for row in rows)
    return all(row.starts_with_a_quote for row in rows) and not _NAME_OF_LABELS.fullmatch(names[0])


def _names(header: Header, wanted: Collection[str], file: DataFile, separator: str | None) -> list[str]:
    """A name for each cell of a row, which is empty where the header gives none."""
    first, *rest = header.names
    bare = without_mark(str(first))
    if str(first).startswith(("#", "%")) and first not in wanted and (bare in wanted or re.fullmatch(r"\S+", bare)):
        first = bare if first.startswith("#") or bare in wanted else first
    names, width = spelt_as_wanted([first, *rest], wanted), header.width
    rows = [own for own in header.rows if len(own.cells) == width]
    extra = width - len(names)
    if extra > 0 and all(set(row.cells[-extra:]) == {""} for row in rows):
        return names + [""] * extra
    if extra == 1 and file.names is None and _has_row_names(names, rows, separator):
        return ["", *names]
    if separator is None and extra:
        raise InputError(f"names has {len(names)} entries, and the sheet has {width} columns.")
    return names


def _are_units(first: Line, rows: list[Line], number_columns: list[int], purpose: Purpose) -> bool:
    """No number in any column of numbers, and nothing that makes it a row with gaps or with a faulty cell."""
    texts = [str(cell) for at, cell in enumerate(first.cells) if at in number_columns and not is_missing(cell)]
    is_ruled = all(re.fullmatch(r"(:?[-=]{3,}:?)?", str(cell)) for cell in first.cells)
    if any(map(is_value, texts)) or not (is_ruled or any(map(_could_be_a_unit, texts))):
        return False
    labels = {(at, cell) for at, cell in enumerate(first.cells) if at not in number_columns and not is_missing(cell)}
    if labels and purpose.keeps_empty_rows and not is_ruled:
        return False
    return not any(labels & set(enumerate(row.cells)) for row in rows)


def _could_be_a_unit(text: str) -> bool:
    return not _NO_VALUE.fullmatch(text) and not DECORATED_NUMBER.fullmatch(text) and not is_marked(text)


def _least_width(names: list[str], rows: list[Line], number_columns: list[int], separator: str | None) -> int:
    """One short row is a fault. Several that lack only a remark at the end are how the file was written."""
    named = max((at + 1 for at, name in enumerate(names) if name), default=1)
    if separator == " " or not number_columns:
        return named
    n_short = sum(number_columns[-1] < len(row.cells) < named for row in rows)
    return number_columns[-1] + 1 if n_short > 2 else named


def find_layout(header: Header, purpose: Purpose, file: DataFile, separator: str | None) -> Layout:
    """A sheet has no `separator`."""
    _require_no_doubt(header, file, separator)
    names, notes = _names(header, purpose.wanted, file, separator), []
    if len(names) > len(header.names) and names[-1]:
        notes.append("The header is one name short, so each row's first cell is taken as its name.")
    rows = header.rows if file.n_rows is None else header.rows[: file.n_rows + 1]
    by_column = itertools.zip_longest(*(row.cells[: len(names)] for row in rows[1:] or rows), fillvalue="")
    columns = [[unmarked(cell) for cell in column if not is_missing(cell)] for column in by_column]
    number_columns = [
        at
        for at, own in enumerate(columns)
        if own and names[at] not in purpose.labels and 2 * sum(map(is_value, own[:9])) >= len(own[:9])
    ]
    units_line = None
    if len(rows) > 1 and _are_units(rows[0], rows[1:], number_columns, purpose):
        units_line = rows[0].first
        notes.append(f"Line {units_line} has no numbers, and is left out as units: {brief(rows[0].cells, 60)}.")
    texts = {cell for at in number_columns[:100] for cell in columns[at] if isinstance(cell, str)}
    marks = set(map(decimal_marks, texts)) & {".", ","}
    decimal = file.decimal or (marks.pop() if len(marks) == 1 else None)
    least_width = _least_width(names, rows, number_columns, separator)
    return Layout(names, header.line.last + 1, least_width, number_columns, units_line, decimal, notes)
