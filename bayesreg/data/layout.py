"""Where the table is in a file: its separator, its header row and its decimal mark."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from bayesreg.data.cells import decimal_marks
from bayesreg.errors import InputError
from bayesreg.model.expression import normal_text

_SEPARATORS = ("\t", ";", ",", "|", " ")
_ROWS_EXAMINED = 200


class Line(NamedTuple):
    """A row that is not empty, and the number of its last line in the file."""

    number: int
    cells: list[Any]


def is_blank(text: str) -> bool:
    """Whether a line holds only separators, or a Markdown fence."""
    return re.fullmatch(r"[\s,;|\"\x1a]*|```\w*", text) is not None


def split_lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if not is_blank("".join(cells)):
                yield Line(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} cannot be read ({error}). Is a quote left open?") from None


def header_names(cells: list[Any], wanted: Collection[str]) -> list[str]:
    """The names in a header, where one that differs from a wanted name only in case takes its spelling."""
    names = [normal_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells]
    names[0] = names[0].lstrip("# ") if names[0].lstrip("# ") in wanted else names[0]
    folded = Counter(name.casefold() for name in names)
    asked = Counter(name.casefold() for name in wanted)
    spelling = {name.casefold(): name for name in wanted if folded[name.casefold()] == asked[name.casefold()] == 1}
    return [spelling.get(name.casefold(), name) for name in names]


def _filled(line: Line) -> int:
    return sum(cell != "" for cell in line.cells)


def find_header(lines: list[Line], wanted: Collection[str]) -> tuple[int, int]:
    """Which line is the header, below any title, and how many of the wanted names it has."""
    lines, wanted = lines[:_ROWS_EXAMINED], set(wanted)
    # Rows below one that has every name cannot do better.
    scores = []
    for line in lines:
        scores.append((len(wanted.intersection(header_names(line.cells, wanted))), _filled(line)))
        if scores[-1][0] == len(wanted) and scores[-1][1] > 1:
            break
    if max(scores)[0]:
        return scores.index(max(scores)), max(scores)[0]
    usual = Counter(map(_filled, lines)).most_common(1)[0][0]
    needed = max(usual - 1, min(usual, 2))
    return next(at for at, line in enumerate(lines) if _filled(line) >= needed), 0


def find_separator(text: str, wanted: Collection[str]) -> str:
    def merit(separator: str) -> tuple[int, bool, float]:
        lines = list(itertools.islice(split_lines(text, separator), _ROWS_EXAMINED))
        if not lines:
            return 0, False, 0
        at, matches = find_header(lines, wanted)
        width = len(lines[at].cells)
        regular = sum(len(line.cells) == width for line in lines[at:]) / len(lines[at:])
        return matches, width > 1 and regular > 0.5 and separator != " ", regular

    return max([mark for mark in _SEPARATORS if mark in text or mark == ";"], key=merit)


def likely_decimal(lines: list[Line]) -> str | None:
    """The decimal mark that the file's unambiguous numbers share, if they do."""
    cells = (cell for line in lines[:_ROWS_EXAMINED] for cell in line.cells[:100] if isinstance(cell, str))
    seen = {decimal_marks(cell.strip()) for cell in cells} & {".", ","}
    return seen.pop() if len(seen) == 1 else None
