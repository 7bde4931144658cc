"""What a fit takes from the columns that shape its noise."""

from collections.abc import Sequence

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.data.series import Order
from bayesreg.errors import InputError, listing
from bayesreg.model.resolution import NoiseUnits


def noise_units(columns: np.ndarray, names: Sequence[str]) -> NoiseUnits:
    """Refuses columns of a formula for σ that the data cannot tell apart."""
    units = NoiseUnits(columns.mean(axis=0), columns.std(axis=0), np.ptp(columns, axis=0))
    if len(constant := np.flatnonzero(units.ranges <= 1e-14 * np.abs(units.means))):
        raise InputError(f"In the formula for sigma, {names[constant[0]]!r} is the same in every row. Remove it.")
    standard = (columns - units.means) / units.sds
    values, vectors = np.linalg.eigh(standard.T @ standard / len(columns))
    if len(values) and values[0] < 1e-13:
        aliased = [name for name, share in zip(names, vectors[:, 0]) if abs(share) > 1e-6]
        raise InputError(
            f"In the formula for sigma, the columns {listing(aliased)} are aliased: one is a combination of the others "
            'and the intercept. Remove one or, for cr(…), add constraints="center".'
        )
    return units


def noise_digest(rows: Rows) -> list[float]:
    """A few averages that change with the columns of a formula for σ, the series, the trials or the limits."""
    if rows.noise_columns is None and rows.series is None and rows.trials is None and rows.limits is None:
        return []
    y, found = (rows.y - rows.y.mean()) / (rows.y.std() or 1), list[float]()
    if rows.noise_columns is not None:
        columns = rows.noise_columns - rows.noise_columns.mean(axis=0)
        found += (y @ columns / len(y) / (columns.std(axis=0) + 1e-300)).tolist()
    if rows.trials is not None:
        found += [float(np.log1p(rows.trials).mean()), float(y @ np.log1p(rows.trials)) / len(y)]
    found += [float(np.mean(rows.y == side)) for side in rows.limits or ()]
    if rows.series:
        order = Order.of(rows.series)
        within = np.isfinite(order.gaps)
        changes, logs = np.diff(y[order.rows], prepend=0)[within], np.log(order.gaps[within] + 1e-300)
        found += [float(within.mean()), float(changes**2 @ (1 + logs)) / len(y), float(changes @ changes) / len(y)]
    return found


def typical_size(y: np.ndarray) -> float:
    """The geometric mean of |y|, where that is not zero."""
    if not y.any():
        raise InputError("The response is zero in every row, so there is no mean for the noise to follow.")
    return float(np.exp(np.log(np.abs(y[y != 0])).mean()))
