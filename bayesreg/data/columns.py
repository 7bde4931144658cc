"""The columns of one chunk as checked arrays: numbers, dates as days, and categories."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, listing, locate
from bayesreg.model.groups import level_text
from bayesreg.names import normal_text, quote
from bayesreg.reading.cells import is_missing, label_number
from bayesreg.reading.column import Column, Conventions, as_categories

NUMBER, DATE, TEXT, TRUTH = "number", "date", "text", "truth"


class Labels(NamedTuple):
    """Categories: `codes` index `levels`, with −1 for missing. `declared` levels keep their order."""

    codes: np.ndarray
    levels: list[Any]
    declared: bool = False

    def take(self, rows: np.ndarray) -> "Labels":
        return self._replace(codes=self.codes[rows])

    def in_use(self) -> "Labels":
        """Without the levels that no row has."""
        used = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        codes = np.append(np.cumsum(used) - 1, -1)[self.codes]
        return Labels(codes, [level for level, keep in zip(self.levels, used) if keep], self.declared)

    def codes_among(self, levels: Sequence[Any]) -> np.ndarray:
        """Each row's position in `levels`, or −1. A level that is a number matches any spelling of it."""
        if levels is self.levels:
            return self.codes
        position = {level_key(level): at for at, level in enumerate(levels)}
        return np.array([position.get(level_key(own), -1) for own in as_fitted(self.levels, levels)] + [-1])[self.codes]


def combined(parts: Sequence[Labels]) -> Labels:
    """The combinations of some categories that occur, as tuples. No row may be missing."""
    if len(parts) == 1:
        return parts[0].in_use()
    codes = parts[0].codes
    for part in parts[1:]:
        codes = pd.factorize(codes * len(part.levels) + part.codes)[0]
    first_rows = np.unique(codes, return_index=True)[1]
    return Labels(codes, list(zip(*([part.levels[code] for code in part.codes[first_rows]] for part in parts))))


def _by_column(read: Callable[..., Sequence[Any]], *tuples: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Apply a rule for one column's labels to each column of a factor such as a:b."""
    return list(zip(*(read(*columns) for columns in zip(*(zip(*own) for own in tuples)))))


def as_fitted(labels: Sequence[Any], fitted: Sequence[Any]) -> Sequence[Any]:
    """New labels, read as the fitted ones were: as numbers if those were numbers, and otherwise as they are spelt."""
    if all(isinstance(level, str) for level in fitted):
        return labels
    if isinstance(fitted[0], tuple):
        return _by_column(as_fitted, labels, fitted)
    spelt = {level for level in fitted if isinstance(level, str)}
    numbers = (label_number(label) if isinstance(label, str) and label not in spelt else None for label in labels)
    return [label if number is None else number for label, number in zip(labels, numbers)]


def settled(labels: Iterable[Any]) -> list[Any]:
    """A file's labels as numbers, unless a word or two spellings of one number show that they are text."""
    labels = list(labels)
    if labels and isinstance(labels[0], tuple):
        return _by_column(settled, labels)
    numbers = list(map(label_number, labels))
    is_text = None in numbers or len(set(numbers)) < len(set(labels))
    return list(map(level_key, labels)) if is_text else numbers


def level_key(level: Any) -> str:
    """One key for 1, 1.0 and "1", which is how a level differs between a frame and a file."""
    if isinstance(level, tuple):
        return repr(tuple(map(level_key, level)))
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _rank(level: Any) -> tuple[Any, ...]:
    """Numbers come before text."""
    return tuple(map(_rank, level)) if isinstance(level, tuple) else (isinstance(level, str), level)


def level_order(levels: Sequence[Any]) -> list[int]:
    """The positions of distinct levels, from the first in sorted order to the last."""
    is_alike = set(map(type, levels)) in ({int}, {str})
    ranks = levels if is_alike else list(map(_rank, levels))
    return sorted(range(len(levels)), key=ranks.__getitem__)


def sorted_levels(levels: Iterable[Any]) -> list[Any]:
    distinct = list({level_key(level): level for level in levels}.values())
    return [distinct[at] for at in level_order(distinct)]


def _loose_spelling(level: object) -> str:
    if isinstance(level, tuple):
        return repr(tuple(map(_loose_spelling, level)))
    text = "".join(str(level).casefold().split())
    number = label_number(text.lstrip("0") if text.isdigit() else text)
    return text if number is None else str(number)


def require_no_misspelt_group(group: str, given: Sequence[Any], known: Sequence[Any]) -> None:
    """Refuse a new group that is a known one but for case, spaces or zeros, unless those already set such apart."""
    keys = set(map(level_key, known))
    if not (new := [level for level in as_fitted(given, known) if level_key(level) not in keys]):
        return
    alike: dict[str, list[Any]] = {}
    for level in known:
        alike.setdefault(_loose_spelling(level), []).append(level)
    for level in new:
        if len(near := alike.get(_loose_spelling(level), [])) == 1:
            given_as, meant = (level_text(own) if isinstance(own, tuple) else own for own in (level, near[0]))
            raise InputError(
                f"{group!r} has the level {given_as!r}, which the fit does not know. Did you mean {meant!r}? "
                "Spell it as it was fitted or, if it is a new group, give it a name that differs by more."
            )


def _plain(level: Any) -> Any:
    """A level that JSON can hold."""
    if isinstance(level, np.generic):
        level = level.item()
    if isinstance(level, int) or (isinstance(level, float) and math.isfinite(level)):
        return level
    return normal_text(level).removesuffix(" 00:00:00")


def _labels_of(values: pd.Categorical, declared: bool) -> Labels:
    return Labels(values.codes.astype(np.intp), [_plain(level) for level in values.categories.tolist()], declared)


def as_labels(column: Any, name: str) -> Labels:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _labels_of(column.array, declared=True)
    if column.dtype.kind in "OSUT":
        return _labels_of(as_categories(pd.Series(column, name=name), missing=[""]), declared=False)
    codes, distinct = pd.factorize(column)
    return Labels(codes, distinct.tolist() if column.dtype.kind in "iu" else list(map(_plain, distinct.tolist())))


def _days(values: Any) -> np.ndarray:
    if values.dtype.kind == "M":
        stamps = pd.DatetimeIndex(values)
        values = (stamps.tz_convert(None) if stamps.tz else stamps).to_numpy() - np.datetime64(0, "s")
    return np.asarray(values) / np.timedelta64(1, "D")


def as_dates(days: Any) -> Any:
    """Days since 1970 as timestamps, to the millisecond."""
    return pd.to_datetime(np.rint(days * 86_400e3), unit="ms")


def _truth_values(column: pd.Series, name: str) -> np.ndarray:
    values = as_values(column, name, NUMBER)[1]
    if (odd := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))).size:
        raise InputError(
            f"&, | and ~ need truth values, and column {name!r} has {values[odd[0]]:g} in "
            f"{locate(getattr(column, 'index', pd.RangeIndex(len(values))), odd[:1])}. "
            f"Write a comparison, such as ({quote(name)} > 0)."
        )
    return values


def _from_text(column: pd.Series, expected: str | None) -> Any:
    """A frame's column of strings or other objects, as floats, timestamps or a Categorical."""
    reader = Column(column, list, Conventions())
    if expected == NUMBER and reader.kind != "date":
        return reader.numbers(column)
    if reader.kind == "date":
        return reader.dates(column)
    cells = [cell for cell in column.dropna().unique() if not is_missing(cell)] if reader.kind == "number" else []
    is_digits = bool(cells) and all(isinstance(cell, str) and cell.strip().isdigit() for cell in cells)
    # In a frame, a few strings such as "1" and "2" were made strings on purpose.
    if is_digits and len(cells) > 20:
        name = quote(str(column.name))
        raise InputError(
            f"Column {column.name!r} holds digits as text, with {len(cells):,} distinct values. Convert it to "
            f"numbers or, if they are labels, write (1|{name}) or C({name})."
        )
    return reader.numbers(column) if reader.kind == "number" and not is_digits else as_categories(column, missing=[""])


def as_values(column: pd.Series, name: str, expected: str | None = None) -> tuple[str, Any]:
    """A column's kind, and its floats or its labels."""
    if expected == TRUTH:
        return TRUTH, _truth_values(column, name)
    code = column.dtype.kind
    values: Any = column
    if expected == TEXT or (expected is None and isinstance(column.dtype, pd.CategoricalDtype)):
        return TEXT, as_labels(column, name)
    if code == "c":
        raise InputError(f"Column {name!r} holds complex numbers. Fit the real and imaginary parts apart.")
    if isinstance(column.dtype, pd.PeriodDtype):
        values = column.dt.to_timestamp()
    elif code not in "fiubMm":
        values = _from_text(column.rename(name), expected)
        if isinstance(values, pd.Categorical) and expected is None:
            return TEXT, _labels_of(values, declared=False)
    if values.dtype.kind in "Mm":
        kind, floats = (DATE if values.dtype.kind == "M" else NUMBER), _days(values)
    elif values.dtype.kind in "fiub":
        plain = isinstance(values.dtype, np.dtype)
        floats = (
            np.asarray(getattr(values, "values", values), float) if plain else values.to_numpy(float, na_value=np.nan)
        )
        kind = NUMBER
    else:
        kind, floats = TEXT, np.zeros(1)
    if expected not in (None, kind) and not np.isnan(floats).all():
        raise InputError(f"Column {name!r} must hold {expected}s here, but it holds {kind} values.")
    return expected or kind, floats


class Columns(NamedTuple):
    """The rows of a chunk. `kept` marks them among all its rows, if any were left out.

    In the columns of `limits`, a gap is no limit and not a missing value. `sides` is −1 where the response was marked
    as below its number and 1 where above, if any was.
    """

    values: dict[str, Any]
    labels: dict[str, Labels]
    kinds: dict[str, str]
    index: pd.Index
    kept: np.ndarray | None = None
    limits: Mapping[str, np.ndarray] = {}
    sides: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "Columns":
        """The rows that a mask marks."""
        kept = chosen
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = chosen
        return Columns(
            {name: c.take(chosen) if isinstance(c, Labels) else c[chosen] for name, c in self.values.items()},
            {name: labels.take(chosen) for name, labels in self.labels.items()},
            self.kinds,
            self.index[chosen],
            kept,
            {name: limits[chosen] for name, limits in self.limits.items()},
            None if self.sides is None else self.sides[chosen],
        )


def read_columns(frame: pd.DataFrame, kinds: Mapping[str, str | None], labelled: Iterable[str]) -> Columns:
    """Read columns as values of the given kinds (None finds out), and the `labelled` ones as categories."""
    values, found = {}, {}
    for name, expected in kinds.items():
        found[name], values[name] = as_values(frame[name], name, expected)
    labels = {name: as_labels(frame[name], name) for name in labelled}
    labels |= {name: column for name, column in values.items() if isinstance(column, Labels)}
    return Columns(values, labels, found, frame.index)


def rows_in_use(columns: Columns, drop_missing: bool, weights: str | None = None) -> Columns:
    """Leave out the rows whose `weights` are zero. In the rest, refuse infinities, and refuse or drop gaps."""
    if weights is not None and not columns.values[weights].all():
        columns = columns.take(columns.values[weights] != 0)
    gaps = {name: labels.codes < 0 for name, labels in columns.labels.items() if labels.codes.min(initial=0) < 0}
    for name, column in columns.values.items():
        if not isinstance(column, Labels) and not np.isfinite(column).all():
            if np.isinf(column).any():
                where = locate(columns.index, np.flatnonzero(np.isinf(column)))
                raise InputError(f"Column {name!r} is infinite in {where}. Correct or remove those values.")
            gaps[name] = np.isnan(column)
    if not gaps:
        return columns
    if not drop_missing:
        places = [f"{name!r} in {locate(columns.index, np.flatnonzero(gap))}" for name, gap in gaps.items()]
        more = f"; and in {listing(list(gaps)[8:])}" if len(gaps) > 8 else ""
        raise InputError(
            f"Values are missing: {'; '.join(places[:8])}{more}. Fill them in, or leave those rows out with "
            'missing="drop" (--missing drop).'
        )
    return columns.take(~np.logical_or.reduce(list(gaps.values())))
