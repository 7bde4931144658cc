"""The lines below a header. Each is a row, or is set aside with a note, or is an error that names it."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, brief
from bayesreg.reading.cells import DECORATED_NUMBER, as_number, decimal_marks, is_missing, is_value, tidy, unmarked
from bayesreg.reading.column import Column, Conventions
from bayesreg.reading.header import COMMENT
from bayesreg.reading.layout import Layout
from bayesreg.reading.options import Purpose

# The column of a block that counts each line's cells. A blank line has none, and a line of empty cells is EMPTY.
WIDTH, BLANK, EMPTY = "width", 0, -1
# A footer is looked for among this many last lines, and totals among the last few above it.
_TAIL, _MOST_TOTALS = 100, 6
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
# These may as well begin a row, so they mark a total only if it adds up.
_PERHAPS_TOTAL = re.compile(
    r".*(\b(sub)?total|\bsum\b|gesamt|\baverage|\bavg\b|\bmean\b|\boverall|\ball\b).*", re.IGNORECASE
)
_NO_LABEL = re.compile("")
_STATE_THE_END = "state how many rows to read: --n-rows, or DataFile(path, n_rows=…)."


class _Last(NamedTuple):
    """One of the last lines."""

    line: int
    cells: list[Any]
    width: int
    follows_a_gap: bool


def _false_total(last: _Last) -> InputError:
    return InputError(
        f"Line {last.line} is labelled as a total, but is not the sum or the mean of the rows above. "
        f"To leave it out, or to keep it as a row, {_STATE_THE_END}"
    )


def _is_comment(cells: list[str]) -> bool:
    """For a line that is marked as a comment or is not shaped like a row. Ruled lines and fences count too."""
    text = "".join(cells)
    if "\n" in text:  # An open quote has swallowed other lines.
        return False
    is_marked = re.match(COMMENT, cells[0]) or (text.startswith("#") and not any(is_value(tidy(own)) for own in cells))
    return bool(is_marked) or not any(map(str.isalnum, text))


class Body:
    """`blocks()` gives frames of cells, indexed by line, from the top each time."""

    def __init__(
        self,
        layout: Layout,
        blocks: Callable[[], Iterator[pd.DataFrame]],
        conventions: Conventions,
        n_rows: int | None,
        purpose: Purpose,
    ) -> None:
        self.layout, self.blocks, self.conventions = layout, blocks, conventions
        self.n_rows, self.purpose = n_rows, purpose
        self.notes: dict[str, str] = {}
        self._last_line: int | None = None

    def _is_ragged(self, widths: Any) -> Any:
        return (widths > len(self.layout.names)) | ((widths > 0) & (widths < self.layout.least_width))

    def _lines(self) -> Iterator[pd.DataFrame]:
        """The blocks with their empty rows marked, and without the units, comments and ruled lines."""
        for block in self.blocks():
            widths = block[WIDTH].to_numpy(copy=True)
            empty = np.flatnonzero(widths > 0)
            for at in range(len(self.layout.names)):
                if len(empty):
                    empty = empty[(block[at].iloc[empty].astype("str").str.strip() == "").to_numpy()]
            widths[empty] = EMPTY
            is_aside = block.index.to_numpy() == self.layout.units_line
            first = block[0].astype("str")
            for position in np.flatnonzero(self._is_ragged(widths) | first.str.match(COMMENT).to_numpy()):
                if not is_aside[position] and _is_comment(list(map(str, block.iloc[position, :-1]))):
                    is_aside[position] = True
                    self.notes.setdefault("comments", f"Comments are left out, from line {block.index[position]} on.")
            block[WIDTH] = widths
            yield block[~is_aside] if is_aside.any() else block

    def _as_rows(self, lines: pd.DataFrame) -> pd.DataFrame:
        widths = lines[WIDTH].to_numpy()
        if (ragged := np.flatnonzero(self._is_ragged(widths))).size:
            raise InputError(
                f"Line {lines.index[ragged[0]]} has {widths[ragged[0]]} cells, and the header has "
                f"{len(self.layout.names)}. Give each row every cell, and quote any that holds the separator. If the "
                "separator is wrong, state it. If the header lacks a name, give them all as names, with skip_rows. "
                f"If the table ends above that line, {_STATE_THE_END}"
            )
        if not self.purpose.keeps_empty_rows and (widths == EMPTY).any():
            self.notes.setdefault("empty", f"Empty rows are left out, from line {lines.index[widths == EMPTY][0]} on.")
        # In a file of one column, a missing value is a blank line.
        is_row = (widths != BLANK) | (len(self.layout.names) == 1) if self.purpose.keeps_empty_rows else widths > 0
        return lines if is_row.all() else lines[is_row]

    def _above(self, line: int, column: int) -> Iterator[pd.Series]:
        for lines in self._lines():
            yield lines[column][(lines.index < line) & (lines[WIDTH] > 0)]

    def _adds_up(self, total: _Last, above: int) -> bool:
        """Whether each used number in a line is the sum or the mean of its column, to the digits that it shows."""
        stated_columns = [at for at in self.layout.number_columns if decimal_marks(total.cells[at])]
        used = [at for at in stated_columns if self.layout.names[at] in self.purpose.wanted]
        for at in used if used and not self.purpose.uses_every_column else stated_columns:
            marks = decimal_marks(total.cells[at])
            column = Column(pd.Series([total.cells[at]]), partial(self._above, above, at), self.conventions)
            with contextlib.suppress(InputError):  # A faulty cell is reported when its column is read.
                stated = as_number(total.cells[at], marks) if len(marks) == 1 else column.numbers(column.head)[0]
                parts = [(np.nansum(own), np.isfinite(own).sum()) for own in map(column.numbers, column.chunks())]
                column_sum, count = np.sum(parts, axis=0)
                half_digit = 0.5 * 10.0 ** -len(np.format_float_positional(stated).partition(".")[2])
                leeway = max(1e-3 * abs(stated), min(half_digit, abs(stated) / 20 or half_digit))
                if min(abs(column_sum - stated), abs(column_sum / max(count, 1) - stated)) > leeway:
                    return False
        return True

    def _has_new_label(self, last: _Last, pattern: re.Pattern[str]) -> bool:
        """A label that also occurs above is a category, and so is one in a table with nothing to add up."""
        labels = [(at, cell) for at, cell in enumerate(last.cells) if pattern.fullmatch(str(cell))]
        return bool(self.layout.number_columns) and any(
            all(cell not in map(tidy, own.unique()) for own in self._above(last.line, at)) for at, cell in labels
        )

    def _is_like_a_row(self, last: _Last) -> bool:
        own = [unmarked(last.cells[at]) for at in self.layout.number_columns if last.cells[at] != ""]
        if last.width > len(self.layout.names):
            return any(map(is_value, last.cells))
        if self._is_ragged(last.width):
            return bool(own) and all(map(is_value, own))
        is_prose = any(re.search(r"\w\W*\s\W*\w|:$", str(cell)) for cell in last.cells)
        has_values = any(is_value(cell) or is_missing(cell) or DECORATED_NUMBER.fullmatch(str(cell)) for cell in own)
        return has_values or not self.layout.number_columns or (last.follows_a_gap and not is_prose)

    def _above_the_footer(self, lines: list[_Last]) -> list[_Last]:
        """A footer follows a blank line, and none of its lines is like a row."""
        end = len(lines)
        for at in reversed(range(len(lines))):
            if self._is_like_a_row(lines[at]):
                break
            if lines[at].follows_a_gap:
                end = at
        if end < len(lines):
            start = brief(next(filter(None, lines[end].cells), ""), 40)
            self.notes["footer"] = f"A footer is left out, from line {lines[end].line} on: {start}."
        return lines[:end]

    def _above_the_totals(self, lines: list[_Last]) -> list[_Last]:
        rows = [last for last in lines[2:] if self._is_like_a_row(last)][-_MOST_TOTALS:]
        near_the_end = [last for last in lines[2:] if not rows or last.line >= rows[0].line]
        labelled = [
            last
            for last in near_the_end
            if self._has_new_label(last, _PERHAPS_TOTAL) or self._has_new_label(last, _TOTAL)
        ]
        for first in labelled:
            below = [last for last in rows if last.line > first.line]
            others = [last for last in below if last not in labelled]
            is_plainly_labelled = any(_TOTAL.fullmatch(str(cell)) for cell in first.cells)
            has_numbers = any(decimal_marks(first.cells[at]) for at in self.layout.number_columns)
            if not (self._adds_up(first, first.line) and (has_numbers or is_plainly_labelled)):
                if is_plainly_labelled and not others:
                    raise _false_total(first)
                continue  # It is a row, such as one for the company Total.
            if others:
                raise InputError(f"Line {others[0].line} follows a total. To leave both out, {_STATE_THE_END}")
            if false := [last for last in below if not self._adds_up(last, first.line)]:
                raise _false_total(false[0])
            self.notes["total"] = f"The table ends above line {first.line}, which is a total of its rows."
            return lines[: lines.index(first)]
        if rows and self._is_a_total_with_no_label(rows[-1]):
            raise InputError(
                f"Line {rows[-1].line} has no label, and may be a total of the rows above. "
                f"To leave it out, or to keep it as a row, {_STATE_THE_END}"
            )
        return lines

    def _is_a_total_with_no_label(self, last: _Last) -> bool:
        has_numbers = sum(bool(decimal_marks(last.cells[at])) for at in self.layout.number_columns) > 1
        return has_numbers and self._has_new_label(last, _NO_LABEL) and self._adds_up(last, last.line)

    def _find_last_line(self, tail: pd.DataFrame) -> int:
        widths = tail[WIDTH].tolist()
        lines: list[_Last] = []
        for line, cells, own, above in reversed(
            [*zip(tail.index, tail.to_numpy(object)[:, :-1], widths, [1, *widths])]
        ):
            if own > 0:
                lines.insert(0, _Last(int(line), [*map(tidy, cells)], own, above <= 0))
                if len(lines) > _MOST_TOTALS + 2 and all(map(self._is_like_a_row, lines[: _MOST_TOTALS + 2])):
                    break
        rows = self._above_the_totals(self._above_the_footer(lines))
        if len(rows) == len(lines):  # Nothing is set aside, so any empty rows at the end are the table's.
            return int(max(tail.index[tail[WIDTH] != BLANK], default=0))
        return rows[-1].line if rows else 0

    def rows(self) -> Iterator[pd.DataFrame]:
        """The table's rows, in frames whose columns are numbered. The notes are complete once they have all come."""
        held, n_filled = None, 0
        for lines in self._lines():
            held = lines if held is None else pd.concat([held, lines])
            filled = np.flatnonzero(held[WIDTH].to_numpy() > 0)
            if self.n_rows is not None and n_filled + len(filled) >= self.n_rows:
                self._last_line = int(held.index[filled[self.n_rows - n_filled - 1]])
                self.notes["n_rows"] = f"As n_rows asks, the table ends at line {self._last_line}."
                break
            # The last lines wait, since only the end of the file shows whether they are rows.
            if len(filled) > _TAIL:
                yield self._as_rows(held.iloc[: filled[-_TAIL]])
                held, n_filled = held.iloc[filled[-_TAIL] :], n_filled + len(filled) - _TAIL
        if held is not None:
            if self._last_line is None:
                self._last_line = self._find_last_line(held)
            yield self._as_rows(held[held.index <= self._last_line])
