"""A column of cells as numbers, dates or labels. It never guesses between two readings.

Its kind is settled by its first rows, and its decimal mark or its order of day and month by the first cell that
shows them. So the end of a chunk changes nothing.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from bayesreg.errors import InputError, brief, locate
from bayesreg.names import quote
from bayesreg.reading import cells
from bayesreg.reading.cells import MISSING_LABELS, YEAR_LAST, decimal_marks, is_date, is_missing, tidy

type Kind = Literal["number", "date", "truth", "text"]

_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|fecha)(?![a-z]))|[a-z]Date")
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = pa.array(MISSING_LABELS)
_CELLS_EXAMINED, _CELLS_TRIED = 1000, 20


class Conventions(NamedTuple):
    """How a file writes numbers and dates. Without a `decimal`, `points_are_usual` says that 1.234 is near 1."""

    decimal: str | None = None
    points_are_usual: bool = True
    day_first: bool | None = None
    serial_dates: bool | None = False
    epoch: str = "1899-12-30"


def _distinct(chunk: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's code, and the cells in the order in which they first appear."""
    try:
        codes, distinct = pd.factorize(chunk)
    except TypeError:
        raise InputError(f"Column {chunk.name!r} holds lists or other objects, not single values.") from None
    return codes, [tidy(cell) for cell in distinct.tolist()]


def _trimmed(text: pa.Array) -> pa.Array:
    """Without spaces around each cell, and with nulls for the missing ones."""
    text = compute.utf8_trim_whitespace(text)
    return compute.if_else(compute.is_in(text, _MISSING), None, text)


def _cast(chunk: pd.Series, target: pa.DataType, decimal: str | None = ".") -> np.ndarray | None:
    """The values at Arrow's speed, if every cell is plain."""
    if not isinstance(chunk.dtype, pd.StringDtype):
        return None
    text = pa.array(chunk)
    if decimal != ".":
        # All the cells lie in one buffer, which is far quicker to search than they are one by one.
        text = pa.concat_arrays(getattr(text, "chunks", [text]) or [pa.array([], text.type)])
        nulls, offsets, characters = text.buffers()
        if b"." in (characters := characters.to_pybytes()):
            return None
        characters = pa.py_buffer(characters.replace(b",", b".") if decimal else characters)
        text = pa.Array.from_buffers(text.type, len(text), [nulls, offsets, characters])
    for clean in (lambda own: own, _trimmed):
        with contextlib.suppress(pa.ArrowException):
            # Arrow goes on past a cell that fails, and slowly, so a few cells are tried first.
            clean(text[:_CELLS_TRIED]).cast(target)
            return clean(text).cast(target).to_numpy(zero_copy_only=False)
    return None


def marked_sides(chunk: pd.Series) -> np.ndarray | None:
    """−1 for a cell such as <0.05, 1 for one such as >200 and 0 for the rest; or None if no cell has a mark."""
    if chunk.dtype.kind not in "OU":
        return None
    text = chunk.astype("str")
    is_marked = text.str.fullmatch(cells.MARKED_NUMBER).to_numpy()
    if not is_marked.any():
        return None
    return np.where(text.str.match(cells.BELOW_MARK).to_numpy(), -1, 1) * is_marked


def as_categories(chunk: pd.Series, missing: Iterable[str] = MISSING_LABELS) -> pd.Categorical:
    """The cells as they are spelt, in order as numbers if they all are."""
    codes, distinct = _distinct(chunk)
    recoded, levels = pd.factorize(
        np.fromiter([*(None if cell in missing else cell for cell in distinct), None], object)
    )
    categories = pd.Categorical.from_codes(recoded[codes], pd.Index(levels, dtype=object), validate=False)
    numbers = list(map(cells.label_number, levels))
    keys: list[Any] = list(map(str, levels)) if None in numbers else numbers
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return categories.reorder_categories(categories.categories[order])


class Column:
    """`head` is the column's first rows, and `chunks()` goes through all of it from the top."""

    def __init__(self, head: pd.Series, chunks: Callable[[], Iterable[pd.Series]], conventions: Conventions) -> None:
        self.name, self.head, self.chunks, self.conventions = str(head.name), head, chunks, conventions

    def _filled(self) -> Iterator[Any]:
        """The cells that are not missing, from the top. The file is read again only if the head is not enough."""
        yield from (cell for cell in _distinct(self.head)[1] if not is_missing(cell))
        yield from (cell for chunk in self.chunks() for cell in _distinct(chunk)[1] if not is_missing(cell))

    @cached_property
    def kind(self) -> Kind:
        """That of most of the first cells. Reading then refuses any cell that is not of it."""
        if (plain := _cast(self.head, pa.float64())) is not None and not np.isnan(plain).all():
            return "number"
        codes, distinct = _distinct(self.head)
        counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:].tolist()
        sample = [pair for pair in zip(distinct, counts) if not is_missing(pair[0])]
        if not sample:
            rest = (tidy(cell) for chunk in self.chunks() for cell in chunk.dropna())
            sample = [(cell, 1) for cell in itertools.islice(itertools.filterfalse(is_missing, rest), _CELLS_EXAMINED)]

        def are_most(test: Callable[[Any], Any]) -> bool:
            return sum(count if test(cell) else -count for cell, count in sample) >= 0

        if are_most(decimal_marks):
            return "number"
        # However many readings are beyond a limit. With no plain number, such cells may be classes, as <65 and ≥65 are.
        others = [cell for cell, _ in sample if not cells.is_marked(cell) and not cells.is_not_detected(cell)]
        if others and all(map(decimal_marks, others)):
            return "number"
        if are_most(is_date):
            return "date"
        if all(str(cell).casefold() in _TRUTH for cell, _ in sample):
            return "truth"
        # A few values such as "5 mg" and "10 mg" are categories, and many are numbers with a unit.
        decorated = {cell for cell, _ in sample if cells.DECORATED_NUMBER.fullmatch(str(cell))}
        is_many = len(decorated) > min(20, max(3, len(self.head) / 2))
        return "number" if is_many and are_most(decorated.__contains__) else "text"

    def _error(self, chunk: pd.Series, cell: Any, template: str) -> InputError:
        codes, distinct = _distinct(chunk)
        where = locate(chunk.index, [int(np.argmax(codes == distinct.index(cell)))])
        return InputError(f"Column {self.name!r} " + template.replace("{}", f"{brief(cell, 40)} in {where}", 1))

    def _not_a(self, kind: str, chunk: pd.Series, cell: Any) -> InputError:
        advice = "Correct the cell, or leave it empty if it is missing. "
        if_categories = f"If the column holds categories, write C({quote(self.name)})."
        advice += if_categories
        if kind == "number" and cells.is_marked(cell):
            advice = (
                "Only the one measured column on a formula's left side can be censored. Elsewhere put a number in the "
                f'cell, or leave it empty and pass missing="drop" (--missing drop). {if_categories}'
            )
        elif kind == "number" and cells.is_not_detected(cell):
            advice = (
                "If it is a response beyond a limit of detection, write that limit in the cell, as in <0.05. Otherwise "
                f'put a number there, or leave it empty and pass missing="drop" (--missing drop). {if_categories}'
            )
        elif str(cell)[:1] + str(cell)[-1:] == "()" and decimal_marks(cell[1:-1]):
            advice = "Its brackets could mark a negative number or an uncertain one, so write a minus or remove them."
        elif chunk.index.name == "line":
            advice += " If the line is not a row of the table, leave it out with skip_rows and names, or n_rows."
        return self._error(chunk, cell, f"has {{}}, which is not a plain {kind}. {advice}")

    def _each(self, chunk: pd.Series, convert: Callable[[Any], Any], missing: Any) -> tuple[np.ndarray, list[Any]]:
        codes, distinct = _distinct(chunk)
        return codes, [missing if is_missing(cell) else convert(cell) for cell in distinct] + [missing]

    @cached_property
    def _decimal(self) -> str | None:
        shown = (marks for marks in map(decimal_marks, map(cells.unmarked, self._filled())) if len(marks) == 1)
        return self.conventions.decimal or next(shown, None)

    def _plain_numbers(self, chunk: pd.Series) -> np.ndarray | None:
        # Whole numbers need no mark, and it could take the whole file to find that there is none.
        plain = _cast(chunk, pa.float64(), self.conventions.decimal)
        if plain is None and not self.conventions.decimal:
            plain = _cast(chunk, pa.float64(), self._decimal or ("." if self.conventions.points_are_usual else None))
        return plain

    def numbers(self, chunk: pd.Series) -> np.ndarray:
        def convert(cell: Any) -> float:
            if not (marks := decimal_marks(cell)):
                raise self._not_a("number", chunk, cell)
            if not isinstance(cell, str) or not re.search("[.,．，]", cell):
                return cells.as_number(cell, ".")
            mark = self._decimal or ("." if self.conventions.points_are_usual and "." in cell else None)
            option = "State the decimal mark: --decimal, or DataFile(path, decimal=…)."
            if mark is None:
                raise self._error(
                    chunk, cell, f"has {{}}, where the mark could be decimal or could separate thousands. {option}"
                )
            if mark not in marks:
                raise self._error(
                    chunk, cell, f"mixes decimal points and commas: {{}}, where the mark should be {mark!r}."
                )
            return cells.as_number(cell, mark)

        if (plain := self._plain_numbers(chunk)) is not None:
            return plain
        codes, values = self._each(chunk, convert, np.nan)
        return np.array(values)[codes]

    def limits_and_numbers(self, chunk: pd.Series, sides: np.ndarray) -> np.ndarray:
        """The numbers, with its limit for each cell that `marked_sides` found."""
        if not isinstance(chunk.dtype, pd.StringDtype):
            chunk = chunk.astype(object)
        limits = chunk.astype("str").str.replace(cells.MARK, "", regex=True)
        return self.numbers(chunk.where(sides == 0, limits.array))

    def readings(self, chunk: pd.Series) -> Any:
        """As `values`; but if any cell is such as "< 0,05", text that needs no conventions, such as "<0.05"."""
        if self.kind == "number" and (plain := self._plain_numbers(chunk)) is not None:
            return self._as_any_serial_dates(plain)
        if (sides := marked_sides(chunk)) is None:
            return self.values(chunk)
        numbers = pa.array(self.limits_and_numbers(chunk, sides), from_pandas=True).cast(pa.string())
        marks = pa.array(["<", "", ">"]).take(sides + 1)
        return pd.array(compute.binary_join_element_wise(marks, numbers, ""), dtype="str")

    @cached_property
    def _day_first(self) -> bool | None:
        if self.conventions.day_first is not None:
            return self.conventions.day_first
        has_dots = False
        for match in filter(None, map(YEAR_LAST.fullmatch, map(str, self._filled()))):
            if max(int(match[1]), int(match[3])) > 12:
                return int(match[1]) > 12
            has_dots = has_dots or match[2] == "."
        return has_dots or None

    def dates(self, chunk: pd.Series) -> Any:
        def year_first(cell: Any) -> str:
            if not is_date(cell):
                raise self._not_a("date", chunk, cell)
            if not (match := YEAR_LAST.fullmatch(text := str(cell))):
                return text
            if self._day_first is None:
                option = "State which: --day-first or --month-first, or DataFile(path, day_first=…)."
                raise self._error(chunk, cell, f"has {{}}, where the day or the month could come first. {option}")
            day, month = (match[1], match[3]) if self._day_first else (match[3], match[1])
            year = int(match[4]) if len(match[4]) == 4 else 1969 + (int(match[4]) - 69) % 100
            if int(month) > 12:
                raise self._not_a("date", chunk, cell)
            return f"{year}-{month:0>2}-{day:0>2}{text[match.end(4) :]}"

        if (plain := _cast(chunk, pa.timestamp("us"))) is not None:
            return plain
        codes, texts = self._each(chunk, year_first, None)
        is_iso = all(re.match(r"\d{4}-\d\d-\d\d(?![ T].*[Mm])", text) for text in filter(None, texts))
        stamps = pd.to_datetime(texts, format="ISO8601" if is_iso else "mixed", utc=True, errors="coerce")
        if failed := [at for at in np.flatnonzero(stamps.isna()) if texts[at]]:
            raise self._not_a("date", chunk, _distinct(chunk)[1][failed[0]])
        return stamps.tz_localize(None)[codes]

    @cached_property
    def _holds_serial_dates(self) -> bool:
        """A spreadsheet that loses a date's format leaves its count of days."""
        if self.conventions.serial_dates is False or not _DATE_NAME.search(self.name):
            return False
        values = self.numbers(self.head)
        if ((values < 25_000) | (values > 60_000)).any() or np.isnan(values).all():
            return False
        if self.conventions.serial_dates is None:
            raise InputError(
                f"Column {self.name!r} has numbers such as {np.nanmin(values):g}, which look like a spreadsheet's "
                "dates. State which they are: --serial-dates or --no-serial-dates, or DataFile(path, serial_dates=…)."
            )
        return True

    def _as_any_serial_dates(self, numbers: np.ndarray) -> Any:
        if self._holds_serial_dates:
            return pd.Timestamp(self.conventions.epoch) + pd.to_timedelta(numbers, "D")
        return numbers

    def _truth(self, chunk: pd.Series, cell: Any) -> float:
        if str(cell).casefold() not in _TRUTH:
            raise self._not_a("truth value", chunk, cell)
        return _TRUTH[str(cell).casefold()]

    def values(self, chunk: pd.Series) -> Any:
        """Floats, timestamps, or a Categorical."""
        if self.kind == "text":
            return as_categories(chunk)
        if self.kind == "date":
            return self.dates(chunk)
        if self.kind == "truth":
            codes, values = self._each(chunk, lambda cell: self._truth(chunk, cell), np.nan)
            return np.array(values)[codes]
        return self._as_any_serial_dates(self.numbers(chunk))
