"""A curve's noise: its density, the map that makes its errors independent and alike, and its best parameters.

Values of the noise go by name, as their priors see them. At many points, each is a column.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.rows import Rows
from bayesreg.data.series import Order, in_steps
from bayesreg.direct.integrators.lattice import highest_node
from bayesreg.direct.integrators.peak import LogDensity, climb, climb_from_each
from bayesreg.direct.priors import scale_density
from bayesreg.direct.terms import noise as shape
from bayesreg.direct.terms.noise import NoiseValues, relative_sds, scale_of
from bayesreg.direct.theta import Values
from bayesreg.model.layout import Layout
from bayesreg.model.noise import CV, RHO


def at_points(values: NoiseValues, part: slice) -> NoiseValues:
    """Those of some of the points, as columns."""
    return {name: own if isinstance(own, float) else own[part, None] for name, own in values.items()}


class Whitening(NamedTuple):
    """Multiplies each row by its `roots`. Under serial errors it then takes away what is `carried` from the row
    `before`, and divides by the sd of what is `fresh`."""

    roots: np.ndarray | None
    before: np.ndarray | None = None
    carried: np.ndarray | float = 0.0
    fresh: np.ndarray | float = 1.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values if self.roots is None else values * self.roots
        return values if self.before is None else (values - self.carried * values[..., self.before]) / self.fresh

    @property
    def log_det(self) -> Values:
        total = 0.0 if self.roots is None else np.log(self.roots).sum(axis=-1)
        return total if self.before is None else total - np.log(self.fresh).sum(axis=-1)


class Noise:
    def __init__(self, model: Layout, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self.plain = Whitening(None if rows.weights is None else np.sqrt(rows.weights))
        self.given = {name: own for name, own in model.theta.items() if isinstance(own, float)}
        self.densities = {name: scale_density(prior) for name, prior in model.unknown_scales.items()}
        formula = model.noise_formula
        self.slope_units = dict(zip(formula.slopes, formula.sds)) if formula else {}

    @cached_property
    def _series(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row, the one before it, and the position of the gap among the distinct steps; and those steps."""
        assert self.rows.series and self.model.serial
        order = Order.of(self.rows.series)
        place = np.argsort(order.rows)
        positions, steps = pd.factorize(in_steps(order.gaps, self.model.serial.step)[place])
        return np.roll(order.rows, 1)[place], positions, steps

    def whitening(self, values: NoiseValues, fitted: np.ndarray) -> Whitening:
        roots, sds = self.plain.roots, relative_sds(self.model, values, self.rows, fitted)
        if sds is not None:
            roots = (1.0 if roots is None else roots) / sds
        if not self.model.serial:
            return Whitening(roots)
        before, positions, steps = self._series
        carried, fresh = shape.carried(values[RHO], steps)
        return Whitening(roots, before, carried[..., positions], np.sqrt(fresh)[..., positions])

    def tilt(self, values: NoiseValues, fitted: np.ndarray) -> np.ndarray | None:
        """What to add to the whitened y, so that least squares feels how the curve also sets the noise.

        With u the errors over their sds and Q their precision, that part of the score is (u·Qu − 1)·d log sd/d mean.
        """
        if not self.model.is_proportional:
            return None
        from scipy.sparse.linalg import spsolve

        roots, before, carried, fresh = self.whitening(values, fitted)
        assert roots is not None
        errors, rise = (self.rows.y - fitted) * roots, fitted / ((values["sigma"] / values[CV]) ** 2 + fitted**2)
        if before is None:
            return (errors**2 - 1) * rise / roots
        rows = np.arange(len(errors))
        step = sparse.diags_array(1 / fresh) - sparse.csr_array((carried / fresh, (rows, before)), (len(rows),) * 2)
        return spsolve(sparse.csc_array(step.T), (errors * (step.T @ (step @ errors)) - 1) * rise / roots)

    def log_density(self, values: NoiseValues, squares: Values, log_det: Values) -> Values:
        """The log likelihood, given the whitened errors' sum of squares, plus the log prior of the printed members."""
        scale = self.scale(values)
        total = log_det - len(self.rows) * np.log(scale * math.sqrt(2 * math.pi)) - squares / scale**2 / 2
        return total + self.log_prior(values)

    def scale(self, values: NoiseValues) -> Values:
        """The sd of the errors that least squares is given."""
        return scale_of(self.model, values)

    def log_prior(self, values: NoiseValues) -> Values:
        """Of the printed members."""
        model = self.model
        total: Values = sum(own.log_density(np.asarray(values[name])) for name, own in self.densities.items())
        if model.noise_formula and "sigma" in self.densities:
            total = total + np.log(values["sigma"])
        return total + shape.log_prior(model, values)

    def log_density_at(self, values: NoiseValues, fitted: np.ndarray) -> Values:
        """The same for curves of the shape (point, 1, row), or for one curve."""
        whitening = self.whitening(values, fitted)
        errors = whitening(fitted - self.rows.y)
        return self.log_density(values, np.vecdot(errors, errors), whitening.log_det)

    def _floor(self, name: str) -> float:
        return self.model.unknown_scales[name].support[0]

    def at(self, coordinates: Sequence[Values]) -> tuple[dict[str, Values], Values]:
        """The values at unbounded coordinates, and the log Jacobian of the printed members."""
        model, values = self.model, dict[str, Values](self.given)
        log_jacobian: Values = 0.0
        for name, own in zip(model.theta_names, coordinates):
            if name in model.scales:
                values[name], change = self._floor(name) + np.exp(own), own if model.printed_name(name) == name else 0.0
            elif name == RHO and model.serial:
                values[name], change = shape.rho_at(model.serial, own), shape.log_jacobian_of_rho(model.serial, own)
            else:
                values[name], change = own / self.slope_units[name], -math.log(self.slope_units[name])
            log_jacobian = log_jacobian + change
        return values, log_jacobian

    def at_one_point(self, point: np.ndarray) -> dict[str, float]:
        return {name: float(value) for name, value in self.at(list(point))[0].items()}

    def coordinates_of(self, values: NoiseValues) -> np.ndarray:
        """For a start."""
        found = []
        for name in self.model.theta_names:
            if name in self.model.scales:
                found.append(math.log(max(float(values[name]) - self._floor(name), 1e-300)))
            elif name == RHO and self.model.serial:
                found.append(shape.coordinate_of_rho(self.model.serial, float(values[name])))
            else:
                found.append(float(values[name] * self.slope_units[name]))
        return np.array(found)

    def printed(self, values: NoiseValues) -> list[Values]:
        """In the order of the parameters."""
        by_name = shape.with_log_sigma(self.model, values)
        return [by_name[name] for name in self.model.printed_theta_names]

    def best_sigma(self, squares: float) -> float:
        """The mode of σ given the sum of squares, where the noise has no shape."""
        n, density = len(self.rows), self.densities.get("sigma")
        if density is None:
            return self.given["sigma"]
        if conjugate := density.conjugate:
            return math.sqrt((squares + 2 * conjugate[1]) / (n + 2 * conjugate[0] + 1))
        marks = [math.log(max(squares, 1e-300) / n) / 2, math.log(density.typical or 1)]

        def log_density(at: Sequence[np.ndarray]) -> Values:
            return self.log_density({"sigma": np.exp(at[0])}, squares, 0.0)

        start = highest_node(log_density, [(min(marks) - 3, max(marks) + 3)])
        return math.exp(climb(log_density, start, rounding=1e-14 * n).point[0])

    def best(self, fitted: np.ndarray, squares: float) -> dict[str, float]:
        """The mode given the curve, whose errors have these weighted `squares`."""
        model, n = self.model, len(self.rows)
        if not model.has_noise_shape:
            return {"sigma": self.best_sigma(squares)}
        if not model.theta_names:
            return self.given
        spread, sizes = math.sqrt(squares / n), np.abs(self.plain(fitted))
        guesses = [{"sigma": spread}]
        if model.is_proportional:
            # Either part of the noise may be nearly all of it, and each case can be a peak.
            size, least = math.sqrt(np.mean(sizes**2)) or 1.0, np.quantile(sizes, 0.1) or np.mean(sizes) / 100 or 1.0
            guesses = [
                {"sigma": spread, CV: spread / size / 3},
                {"sigma": spread / size * least / 3, CV: spread / size},
            ]

        def log_density(coordinates: Sequence[np.ndarray]) -> Values:
            return np.ravel(self.log_density_at(self.at([own[:, None] for own in coordinates])[0], fitted))

        return self._highest(log_density, guesses, rounding=1e-14 * n)

    def _highest(self, log_density: LogDensity, guesses: Sequence[NoiseValues], rounding: float) -> dict[str, float]:
        """The best peak that any guess leads to. The noise starts with no shape."""
        starts = [self.coordinates_of({**dict.fromkeys(self.model.noise_shape, 0.0), **own}) for own in guesses]
        return self.at_one_point(climb_from_each(log_density, starts, rounding=rounding, tolerance=1e-11)[0].point)
