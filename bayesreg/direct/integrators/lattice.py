"""Integrates a smooth log density of one to three variables, or searches it, on an even grid.

On such a grid the trapezoid rule's error falls exponentially with the step, and the grid's own Fourier
transform shows how large that error is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.direct.integrators.peak import LogDensity
from bayesreg.errors import ConvergenceError

type Range = tuple[float, float]

CUTOFF = 25.0
REACH = 170.0
MAX_NODES = 20_000_000
# The spectrum near the highest frequency that the grid holds. The integral's error is about its square,
# and that of a scale's own CDF about a hundredth of it. It is by the number of variables.
_MAX_ALIASING = {1: 1e-8, 2: 1e-6, 3: 3e-5}
_ROUNDS = 100


def _evaluate(log_density: LogDensity, axes: Sequence[np.ndarray]) -> np.ndarray:
    shape = tuple(map(len, axes))
    if math.prod(shape) > MAX_NODES:
        raise ConvergenceError(
            f"The scales need a grid of {math.prod(shape):,} points, and the limit is {MAX_NODES:,}. "
            "Give a tightly constrained scale as a number, or use br.sample."
        )
    with np.errstate(all="ignore"):
        values = np.broadcast_to(log_density(np.ix_(*axes)), shape)
    return np.where(values > -1e200, values, -1e200)


def _with_neighbours(marked: np.ndarray, outside: bool) -> np.ndarray:
    """The marked nodes and those next to one. `outside` says whether the nodes past the grid count as marked."""
    padded, result = np.pad(marked, 1, constant_values=outside), marked.copy()
    middle = (slice(1, -1),) * marked.ndim
    for axis in range(marked.ndim):
        result |= np.roll(padded, 1, axis)[middle] | np.roll(padded, -1, axis)[middle]
    return result


@dataclass
class Lattice:
    """The log density at each node. `kept` marks the nodes that matter to the mass or to a moment."""

    axes: list[np.ndarray]
    values: np.ndarray
    kept: np.ndarray

    @property
    def steps(self) -> list[float]:
        return [(axis[-1] - axis[0]) / (len(axis) - 1) for axis in self.axes]

    @cached_property
    def _mass(self) -> tuple[np.ndarray, float]:
        peak = self.values.max()
        mass = np.exp(self.values - peak)
        return mass / mass.sum(), float(peak + np.log(mass.sum() * math.prod(self.steps)))

    @property
    def weights(self) -> np.ndarray:
        return self._mass[0]

    @property
    def log_integral(self) -> float:
        return self._mass[1]

    def nodes(self) -> list[np.ndarray]:
        """The coordinates of the kept nodes."""
        return [axis[at] for axis, at in zip(self.axes, self.kept.nonzero())]

    @cached_property
    def rim(self) -> np.ndarray:
        """For each kept node, whether it has a neighbour that is not kept."""
        return _with_neighbours(~self.kept, outside=True)[self.kept]

    def aliasing(self, axis: int) -> float:
        angles = 0.9 * math.pi * np.arange(len(self.axes[axis]))
        lines = np.moveaxis(self.weights, axis, -1)
        return float(np.hypot(lines @ np.cos(angles), lines @ np.sin(angles)).sum())

    def draw(self, log_density: LogDensity, n: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Exact draws, by rejection under an envelope that is level over each cell."""
        ceiling = self.values + 0.03
        for axis in range(len(self.axes)):
            slope = np.gradient(self.values, axis=axis)
            ceiling += np.minimum(np.abs(slope) / 2 + np.maximum(np.gradient(slope, axis=axis), 0) / 4, 5)
        ceiling, nodes = ceiling[self.kept], np.array(self.nodes())
        chances = np.exp(ceiling - self.values.max())
        rate = np.exp(self.values - self.values.max()).sum() / chances.sum()
        found = nodes[:, :0]
        while found.shape[1] < n:
            cells = rng.choice(len(chances), int((n - found.shape[1]) / rate) + 16, p=chances / chances.sum())
            proposed = nodes[:, cells] + (rng.random((len(nodes), len(cells))) - 0.5) * np.c_[self.steps]
            accepted = -rng.exponential(size=len(cells)) < log_density(list(proposed)) - ceiling[cells]
            found = np.concatenate([found, proposed[:, accepted]], axis=1)
        return list(found[:, :n])


def _headroom(values: np.ndarray) -> np.ndarray:
    """How much higher the function may be near each node: a narrow peak can hide between two of them.

    A parabola hides at most an eighth of the second difference. More than a sixth would also let in the
    hopeless saddles between two exponential walls.
    """
    room = np.zeros(values.shape)
    for axis in range(values.ndim):
        lines = values.swapaxes(axis, 0)
        rise, fall = lines[1:-1] - lines[:-2], lines[1:-1] - lines[2:]
        room.swapaxes(axis, 0)[1:-1] += np.where((rise >= 0) & (fall >= 0), (rise + fall) / 6, 0)
    return room


def _spaced(low: float, high: float, step: float) -> np.ndarray:
    return np.linspace(low, high, math.ceil((high - low) / step - 1e-9) + 1)


def _coarse_axes(ranges: Sequence[Range]) -> list[np.ndarray]:
    return [_spaced(low, high, 1.0) for low, high in ranges]


def survey(log_density: LogDensity, ranges: Sequence[Range]) -> tuple[list[np.ndarray], np.ndarray]:
    """The coordinates of each node of the coarse grid on which a search begins, and the log density there."""
    axes = _coarse_axes(ranges)
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")], _evaluate(log_density, axes)


def may_hold_mass(values: np.ndarray, peak: float) -> np.ndarray:
    """The nodes of a coarse grid near which the log density could come within the cutoff of `peak`."""
    return _with_neighbours(values + _headroom(values) >= peak - CUTOFF, outside=False)


def _next_axis(axis: np.ndarray, used: np.ndarray, limits: Range) -> tuple[np.ndarray, bool]:
    """The axis trimmed to the nodes in use, then widened or magnified if need be; and whether it was."""
    first, last = used.nonzero()[0][[0, -1]]
    step, trimmed = axis[1] - axis[0], axis[max(first - 1, 0) : last + 2]
    low, high, growth = trimmed[0], trimmed[-1], max(16, last - first) * step
    if first == 0:
        low = max(low - growth, limits[0])
    if last == len(axis) - 1:
        high = min(high + growth, limits[1])
    if high - low > trimmed[-1] - trimmed[0] + step / 2:
        return _spaced(low, high, step), True
    if last - first < 12 and step > 1e-9:
        return np.linspace(low, high, 37), True
    return trimmed, False


def _search(
    log_density: LogDensity,
    ranges: Sequence[Range],
    limits: Sequence[Range],
    tilts: Sequence[LogDensity] | None,
) -> Lattice:
    """Close in on the mass. With `tilts`, also cover each tilted density and resolve the integral."""
    axes = _coarse_axes(ranges)
    for _ in range(_ROUNDS):
        values = _evaluate(log_density, axes)
        tilted = [values, *(values + tilt(np.ix_(*axes)) for tilt in tilts or ())]
        clearance = np.max([own - (own.max() - CUTOFF) for own in tilted], axis=0)
        kept = clearance + _headroom(values) >= 0
        lattice, every = Lattice(axes, values, kept), range(len(axes))
        used = [kept.any(axis=tuple(k for k in every if k != at)) for at in every]
        axes, changed = map(list, zip(*map(_next_axis, axes, used, limits)))
        if not any(changed) and tilts is not None:
            # Without the headroom, which on a coarse grid can make a tail seem to go on until it is refined.
            if any((clearance.take([0, -1], axis=at) >= 0).any() for at in every):
                raise ConvergenceError("A scale's posterior has a tail too long to integrate. Give it a firmer prior.")
            for at in every:
                if (aliasing := lattice.aliasing(at)) > _MAX_ALIASING[len(axes)]:
                    shrink = min(max(math.log(aliasing) / math.log(_MAX_ALIASING[len(axes)]), 0.2) ** 0.75, 0.85)
                    axes[at], changed[at] = (
                        _spaced(axes[at][0], axes[at][-1], shrink * lattice.steps[at]),
                        True,
                    )
        if not any(changed):
            return lattice
    raise ConvergenceError("The grid over the scales did not settle. Use br.sample, or firmer priors on them.")


def integrate(log_density: LogDensity, ranges: Sequence[Range], tilts: Sequence[LogDensity] = ()) -> Lattice:
    """A grid that integrates the density, and its product with the exp of each tilt, to about 1e-9."""
    # Whole numbers, so that data that differ only by rounding get the same grid.
    ranges = [(math.floor(low), math.ceil(high)) for low, high in ranges]
    limits = [(min(low, (low + high) / 2 - REACH), max(high, (low + high) / 2 + REACH)) for low, high in ranges]
    return _search(log_density, ranges, limits, tilts)


def highest_node(log_density: LogDensity, ranges: Sequence[Range], bounded: Sequence[bool] | None = None) -> np.ndarray:
    """A point near the highest of all the peaks. A variable that is not `bounded` may leave its range."""
    reaches = [0.0 if is_bounded else REACH for is_bounded in bounded or [False] * len(ranges)]
    limits = [(low - reach, high + reach) for (low, high), reach in zip(ranges, reaches)]
    lattice = _search(log_density, ranges, limits, None)
    best = np.unravel_index(lattice.values.argmax(), lattice.values.shape)
    return np.array([axis[at] for axis, at in zip(lattice.axes, best)])
