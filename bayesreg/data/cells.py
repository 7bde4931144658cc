"""What a column of text holds: numbers, dates or labels. It never guesses between two readings."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from bayesreg.errors import InputError, brief
from bayesreg.model.expression import normal_text, quote

MISSING_LABELS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "\\N")
_MISSING_NUMBERS = {text.casefold() for text in MISSING_LABELS} | {"none", "missing", ".", "?"}
_PLAIN_SIGNS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    ord(sign): plain for sign, plain in {"−": "-", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "}.items()
}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_DECORATED_NUMBER = re.compile(r"(?:[A-Z]{3} )?\W{0,3}\d[\d.,: ]*(?:\D{1,12}\d?)?")
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_NAME = re.compile(rf"(?:\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}{_TIME}", re.IGNORECASE)
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|fecha)(?![a-z]))|[a-z]Date")
_TRUTH = {"true": 1.0, "false": 0.0}


class Conventions(NamedTuple):
    """How a file writes numbers and dates. `decimal` is stated; `likely_decimal` only breaks ties."""

    decimal: str | None = None
    likely_decimal: str | None = None
    day_first: bool | None = None
    comma_separated: bool = True
    serial_dates: bool | None = None


def locate(index: pd.Index, positions: Iterable[int], most: int = 6) -> str:
    """Rows as the user knows them: a file's lines, or a frame's labels."""
    chosen = np.fromiter(positions, int)
    shown = ", ".join(map(str, index[chosen[:most]]))
    more = f" and {len(chosen) - most:,} more" if len(chosen) > most else ""
    return f"{'line' if index.name == 'line' else 'row'}{'s' * (len(chosen) > 1)} {shown}{more}"


def _plain(cell: str) -> str:
    """With ASCII signs, and a ledger's trailing minus in front. That needs decimals: 2- is a grade, 12,- a price."""
    plain = cell.translate(_PLAIN_SIGNS)
    return "-" + plain[:-1] if plain.endswith("-") and re.search(r"[.,]\d+-$", plain) else plain


def decimal_marks(cell: str) -> str:
    """The decimal marks under which the cell is a number."""
    if cell[:1].isalpha() and cell[0] not in "iI":
        return ""
    plain = _plain(cell)
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(plain))


def plain_values(cells: pd.Series, conventions: Conventions) -> np.ndarray | None:
    """Numbers or ISO dates at Arrow's speed, where every cell is one and has a single reading."""
    mark = conventions.decimal or conventions.likely_decimal
    with contextlib.suppress(pa.ArrowException):
        text = pa.array(cells)
        if pa.types.is_string(text.type) or pa.types.is_large_string(text.type):
            first = str(next((cell for cell in text if cell.is_valid), ""))
            text = text if first == first.strip() else compute.utf8_trim_whitespace(text)
            if _YEAR_FIRST.fullmatch(first.strip()):
                return text.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
            if mark == "," or (mark is None and not conventions.comma_separated):
                if compute.any(compute.match_substring(text, ".")).as_py():
                    return None
                text = compute.replace_substring(text, ",", ".") if mark else text
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def serial_dates(name: str, values: Any, conventions: Conventions) -> Any:
    """A spreadsheet that loses a date's format leaves its count of days since 1899."""
    if conventions.serial_dates is False or values.dtype != float or not _DATE_NAME.search(name):
        return values
    if ((values < 25_000) | (values > 60_000)).any() or np.isnan(values).all():
        return values
    if conventions.serial_dates is None:
        raise InputError(
            f"Column {name!r} has numbers such as {np.nanmin(values):g}, which look like a spreadsheet's dates. "
            "State which they are: --serial-dates or --no-serial-dates, or DataFile(path, serial_dates=…)."
        )
    return pd.Timestamp("1899-12-30") + pd.to_timedelta(values, "D")


def _as_float(cell: str, mark: str) -> float:
    thousands = "," if mark == "." else "."
    return float(_plain(cell).replace(" ", "").replace(thousands, "").replace(mark, "."))


class TextColumn:
    """The distinct cells of a column, each examined once."""

    def __init__(self, column: pd.Series, name: str, conventions: Conventions | None = None) -> None:
        self.name, self.index = name, column.index
        self.from_file = conventions is not None
        self.conventions = conventions or Conventions()
        try:
            self.codes, distinct = pd.factorize(column)
        except TypeError:
            raise InputError(f"Column {name!r} holds lists or other objects, not single values.") from None
        self.cells = [normal_text(cell) if isinstance(cell, str) else cell for cell in distinct.tolist()]
        self.counts = np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]
        self.present = [i for i, cell in enumerate(self.cells) if str(cell).casefold() not in _MISSING_NUMBERS]

    def values(self, must_be_numbers: bool = False) -> Any:
        """Floats, timestamps, or a Categorical."""
        cells = self.cells
        if self.from_file and self.present and all(str(cells[i]).casefold() in _TRUTH for i in self.present):
            return self._spread({i: _TRUTH[str(cells[i]).casefold()] for i in self.present})
        marks = {i: self._marks(cells[i]) for i in self.present}
        numbers = [i for i in self.present if marks[i]]
        if len(numbers) == len(self.present):
            is_digits = all(isinstance(cells[i], str) and cells[i].isdigit() for i in self.present)
            if self.from_file or must_be_numbers or not (is_digits and self.present):
                return self._numbers(marks)
            # In a frame, a few strings such as "1" and "2" were made strings on purpose.
            if len(self.present) <= 20:
                return self.labels()
            raise InputError(
                f"Column {self.name!r} holds digits as text, with {len(self.present):,} distinct values. Convert "
                f"it to numbers or, if they are labels, write (1|{quote(self.name)}) or C({quote(self.name)})."
            )
        dates = [i for i in self.present if self._is_date(cells[i])]
        if len(dates) == len(self.present):
            return self._dates()
        for kind, good in (("date", dates), ("number", numbers)):
            if self._are_most(good):
                raise self._not_a(kind, min(set(self.present) - set(good)))
        decorated = [i for i in self.present if _DECORATED_NUMBER.fullmatch(str(cells[i]))]
        many = len(decorated) > min(20, max(3, len(self.codes) / 2))
        if must_be_numbers or (many and self._are_most(decorated)):
            raise self._not_a("number", min(set(self.present) - set(numbers)), hint=not must_be_numbers)
        if self.from_file:
            self._check_spellings()
        return self.labels()

    def labels(self) -> pd.Categorical:
        """The cells as categories, where nothing is an error."""
        missing = MISSING_LABELS if self.from_file else ("",)
        kept: dict[int, Any] = {i: cell for i, cell in enumerate(self.cells) if cell not in missing}
        if self.from_file:
            # As numbers, 007 would become 7 and 1.10 would become 1.1.
            numbers = {i: _label_number(cell) for i, cell in kept.items()}
            if None not in numbers.values() and len(set(numbers.values())) == len(set(kept.values())):
                kept = numbers
        codes, levels = pd.factorize(np.array([kept.get(i) for i in range(len(self.cells))] + [None], object))
        return pd.Categorical.from_codes(codes[self.codes], pd.Index(levels, dtype=object), validate=False)

    def _are_most(self, chosen: list[int]) -> bool:
        return bool(2 * self.counts[chosen].sum() >= self.counts[self.present].sum())

    def _spread(self, by_cell: dict[int, float]) -> np.ndarray:
        return np.array([by_cell.get(i, np.nan) for i in range(len(self.cells) + 1)])[self.codes]

    def _where(self, i: int) -> str:
        return f"{brief(self.cells[i], 40)} in {locate(self.index, [int(np.argmax(self.codes == i))])}"

    def _not_a(self, kind: str, i: int, hint: bool = True) -> InputError:
        if (cell := str(self.cells[i]))[:1] + cell[-1:] == "()" and decimal_marks(cell[1:-1]):
            return InputError(
                f"Column {self.name!r} has {self._where(i)}, where brackets could mark a negative number or an "
                "uncertain one. Write negatives with a minus, and other numbers without brackets."
            )
        category = f" If the column holds categories, write C({quote(self.name)})." if hint else ""
        return InputError(
            f"Column {self.name!r} has {self._where(i)}, which is not a plain {kind}. "
            f"Correct the cell, or leave it empty if it is missing.{category}"
        )

    def _marks(self, cell: Any) -> str:
        if isinstance(cell, str):
            marks = decimal_marks(cell)
            stated = self.conventions.decimal
            return marks if stated is None else stated * (stated in marks)
        return ".," if hasattr(cell, "__float__") else ""

    def _numbers(self, marks: dict[int, str]) -> np.ndarray:
        texts = {i: self.cells[i] for i in marks if isinstance(self.cells[i], str)}
        votes = Counter(marks[i] for i in texts if len(marks[i]) == 1)
        marked = next((i for i, text in texts.items() if re.search("[.,．，]", text)), None)
        mark = votes.most_common(1)[0][0] if votes else self.conventions.likely_decimal
        if len(votes) > 1:
            odd = next(i for i in texts if mark not in marks[i])  # type: ignore[operator]
            raise InputError(f"Column {self.name!r} mixes decimal points and commas: {self._where(odd)}.")
        if mark is None and marked is not None and not ("." in texts[marked] and self.conventions.comma_separated):
            raise InputError(
                f"Column {self.name!r} has {self._where(marked)}, where the mark could be decimal or could "
                "separate thousands. State the decimal mark: --decimal, or DataFile(path, decimal=…)."
            )
        return self._spread(
            {i: _as_float(texts[i], mark or ".") if i in texts else float(self.cells[i]) for i in marks}
        )

    @staticmethod
    def _is_date(cell: Any) -> bool:
        if not isinstance(cell, str):
            return hasattr(cell, "toordinal")
        return bool(_YEAR_FIRST.fullmatch(cell) or _YEAR_LAST.fullmatch(cell) or _MONTH_NAME.fullmatch(cell))

    def _day_first(self, matches: dict[int, re.Match[str]]) -> bool:
        if self.conventions.day_first is not None:
            return self.conventions.day_first
        if any(int(match[3]) > 12 for match in matches.values()):
            return False
        if any(int(match[1]) > 12 or match[2] == "." for match in matches.values()):
            return True
        raise InputError(
            f"Column {self.name!r} has {self._where(min(matches))}, where the day or the month could come "
            "first. State which: --day-first or --month-first, or DataFile(path, day_first=…)."
        )

    def _dates(self) -> pd.DatetimeIndex:
        texts = {i: str(self.cells[i]) for i in self.present}
        if matches := {i: match for i, text in texts.items() if (match := _YEAR_LAST.fullmatch(text))}:
            day, month = (1, 3) if self._day_first(matches) else (3, 1)
            for i, match in matches.items():
                year = int(match[4]) + (len(match[4]) == 2) * (1900 if int(match[4]) >= 69 else 2000)
                if int(match[month]) > 12:
                    raise self._not_a("date", i)
                texts[i] = f"{year}-{match[month]}-{match[day]}{texts[i][match.end(4) :]}"
        ordered = [texts.get(i) for i in range(len(self.cells) + 1)]
        is_iso = all(re.match(r"\d{4}-\d\d-\d\d(?![ T].*[Mm])", text) for text in texts.values())
        stamps = pd.to_datetime(ordered, format="ISO8601" if is_iso else "mixed", utc=True, errors="coerce")
        if failed := [i for i in texts if stamps[i] is pd.NaT]:
            raise self._not_a("date", failed[0])
        return stamps.tz_localize(None)[self.codes]

    def _check_spellings(self) -> None:
        """Refuse a label typed once in another case or with a full stop: it would be a level of its own."""
        totals: Counter[str] = Counter()
        for i in self.present:
            totals[str(self.cells[i])] += int(self.counts[i])
        usual: dict[str, str] = {}
        for text, rows in totals.most_common():
            common = usual.setdefault(text.translate(_PLAIN_SIGNS).casefold().rstrip("."), text)
            if common != text and (rows == 1 or 10 * rows < totals[common]):
                raise InputError(
                    f"Column {self.name!r} has {self._where(list(map(str, self.cells)).index(text))}, and "
                    f"{common!r} elsewhere. Spell them alike or, if they differ, write C({quote(self.name)})."
                )


def _label_number(cell: Any) -> int | float | None:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.0+)?", str(cell)):
        return int(str(cell).partition(".")[0])
    return float(cell.replace(",", ".")) if re.fullmatch(r"-?[0-9]+[.,][0-9]+", str(cell)) else None
