"""Rows that form series in time: their order, their step, and what a new row follows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.data.columns import Labels, require_no_misspelt_group, settled
from bayesreg.data.rows import Preceding, Rows, SeriesRows
from bayesreg.errors import InputError, locate
from bayesreg.model.resolution import TimeUnits

# A gap this near to a whole number of steps differs from it only by the rounding of the times.
_WHOLE = 1e-6


# In days: the length of a calendar's unit, and how far from even its real dates can lie. Clocks change by an hour.
_CALENDAR_UNITS = ((365.2425 / 12, 4.0), (1.0, 1.001 / 24))


class Calendar(NamedTuple):
    """Dates that fall whole months or days after the `origin`, although those differ in length by up to the `slack`."""

    origin: float
    unit: float
    slack: float

    @classmethod
    def of(cls, days: np.ndarray) -> "Calendar | None":
        distinct = np.unique(days)
        for unit, slack in _CALENDAR_UNITS:
            counts = np.rint((distinct - distinct[0]) / unit)
            misses = distinct - distinct[0] - unit * counts
            if np.diff(counts).all() and 0 < np.ptp(misses) <= slack:
                # A few weekly or four-weekly dates also lie near whole months, and they are even already.
                gaps = np.diff(distinct)
                return cls(float(distinct[0]), unit, slack) if (in_steps(gaps, gaps.min()) % 1).any() else None
        return None

    def evened(self, days: np.ndarray) -> np.ndarray:
        even = self.origin + self.unit * np.rint((days - self.origin) / self.unit)
        return np.where(np.abs(even - days) <= self.slack, even, days)


class Order(NamedTuple):
    """`rows` lists the rows by series and then by time. `gaps` are from the row before, or else infinite."""

    rows: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, series: SeriesRows) -> "Order":
        rows = np.lexsort((series.times, series.labels.codes))
        gaps = np.diff(series.times[rows], prepend=np.inf)
        gaps[np.diff(series.labels.codes[rows], prepend=-1) != 0] = np.inf
        return cls(rows, gaps)


def in_steps(gaps: np.ndarray, step: float) -> np.ndarray:
    steps = gaps / step
    whole = np.rint(steps)
    return np.where(np.isclose(steps, whole, rtol=_WHOLE, atol=0), whole, steps)


def time_units(rows: Rows, time: str, has_by: bool) -> TimeUnits:
    assert rows.series
    order = Order.of(rows.series)
    if len(repeats := np.flatnonzero(order.gaps == 0)):
        where = locate(rows.labels, np.sort(order.rows[repeats[0] - 1 : repeats[0] + 1]))
        cure = "add to by= the column that tells them apart" if has_by else "name the column of series as by=…"
        raise InputError(
            f"{time!r} repeats within a series, in {where}, and AR(1) errors would then have to be equal. Average the "
            f"repeats or, if they belong to different series, {cure}."
        )
    gaps = order.gaps[np.isfinite(order.gaps)]
    if not len(gaps):
        raise InputError("Every series has only one row, so nothing shows how errors correlate. Check AR1's by.")
    step = float(np.median(gaps))
    steps = in_steps(gaps, step)
    return TimeUnits(step, bool((steps == np.rint(steps)).all()))


def last_rows(rows: Rows, spells_labels: bool) -> Rows:
    """The last row of each series. Labels that a file has spelt are read as numbers if they all are."""
    assert rows.series
    order = Order.of(rows.series)
    last = rows.take(order.rows[np.isinf(np.append(order.gaps[1:], np.inf))])
    assert last.series
    times, labels = last.series
    levels = [labels.levels[code] for code in labels.codes]
    series = SeriesRows(times, Labels(np.arange(len(levels)), settled(levels) if spells_labels else levels))
    return Rows(
        last.X, last.y, last.weights, last.groups, offset=last.offset, noise_columns=last.noise_columns, series=series
    )


def following(rows: Rows, last: Rows, step: float, by: str) -> Rows:
    """The rows, with the last fitted row of its series for each one that comes after that."""
    assert last.series
    if rows.series is None:
        return rows
    labels, known = rows.series.labels, last.series.labels
    require_no_misspelt_group(by, labels.in_use().levels, known.levels)
    positions = labels.codes_among(known.levels)
    gaps = rows.series.times - last.series.times[positions]
    steps = np.where((positions >= 0) & (gaps > _WHOLE * step), in_steps(gaps, step), np.inf)
    return replace(rows, preceding=Preceding(last, positions, steps)) if np.isfinite(steps).any() else rows
