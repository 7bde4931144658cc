"""The twin's own ordering of the rows of each series."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.rows import SeriesRows


class Adjacent(NamedTuple):
    """For each row, the position of the next one on one side in its series, and the gap in time to that.

    A row with none has its own position, and an infinite gap.
    """

    positions: np.ndarray
    gaps: np.ndarray


def adjacent(series: SeriesRows, side: int = -1) -> Adjacent:
    """The row before, or with `side` = 1 the row after."""
    frame = pd.DataFrame({"time": series.times, "series": series.labels.codes, "row": np.arange(len(series.times))})
    other = frame.sort_values("time", kind="stable").groupby("series").shift(-side).sort_index()
    gaps = (other.time - frame.time).abs().fillna(np.inf)
    return Adjacent(other.row.where(gaps < np.inf, frame.row).to_numpy(int), gaps.to_numpy())


def steps_between(gaps: np.ndarray, step: float | None = None) -> np.ndarray:
    """In units of the median gap, unless a `step` is given. Whole numbers are freed of the times' rounding."""
    steps = gaps / (step or np.median(gaps[gaps < np.inf]))
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(steps - steps.round()) <= 1e-6 * steps.round(), steps.round(), steps)


def correlation(rho: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Rows by draws: rho^steps, or where that is complex its real part."""
    is_linked = steps < np.inf
    finite = np.where(is_linked, steps, 0)[:, None]
    return np.abs(rho) ** finite * np.where(rho < 0, np.cos(np.pi * finite), 1) * is_linked[:, None]
