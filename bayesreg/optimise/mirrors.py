"""Mirror images: other values of the parameters that give the very same curve.

They come from reversing a sign, from swapping two like terms, or from turning a phase by half a cycle.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.model import expression
from bayesreg.optimise.batch import Separable, descend_together
from bayesreg.optimise.scatter import Scatter
from bayesreg.optimise.waves import waves_in

_MOST_MOVES = 400
# An image is passed over if the priors make it this much less likely, in logs, than another.
_UNLIKELY = 5.0


class Image(NamedTuple):
    """`plane`·θ = 0 is the mirror between the image and its original. A turn of a phase has none."""

    point: np.ndarray
    plane: np.ndarray | None


def half_cycles_of(scatter: Scatter, point: np.ndarray, nonlinear: list[int]) -> dict[int, float]:
    """For each parameter that only moves the phase of a wave: the change in it that turns the wave by π."""
    found, rows = {}, np.unique(np.linspace(0, len(scatter.y) - 1, 200).astype(int))
    for angle, _ in waves_in(scatter.layout.tree, scatter.inputs):
        for at in (at for at in nonlinear if scatter.layout.parameters[at] in expression.names_in(angle)):
            steps = np.outer([0, 1, 2], np.eye(len(point))[at]) * (unit := abs(point[at]) + 1)
            turns = np.diff(scatter.angles(angle, point + steps, rows), axis=0)
            # A parameter of one level turns only that level's rows.
            turns = np.abs(turns[turns != 0])
            if len(turns) and np.ptp(turns) < 1e-6 * turns[0]:
                found[at] = np.pi * unit / turns[0]
    return found


class Mirrors:
    def __init__(self, problem: Separable, scatter: Scatter) -> None:
        self.problem, self.scatter, members = problem, scatter, scatter.layout.members
        self._known: dict[bytes, list[Image]] = {}
        self.starts = np.array([np.nan if own.start is None else own.start for own in members])
        alone = [[at] for at in problem.nonlinear]
        families = [[at for at in problem.nonlinear if scatter.families[at] == first] for (first,) in alone]
        self.groups = alone + [own for own in families if len(own) > 1]
        self.swaps = [
            (one, other)
            for one, other in itertools.combinations(self.groups, 2)
            if [members[at].level for at in one] == [members[at].level for at in other]
        ]

    def _moves(self, point: np.ndarray) -> Iterator[Image]:
        units = np.eye(len(point))
        for group in self.groups:
            yield Image(point * (1 - 2 * units[group].sum(axis=0)), units[group[0]])
        for at, step in half_cycles_of(self.scatter, point, self.problem.nonlinear).items():
            home = round((np.nan_to_num(self.starts[at]) - point[at]) / step)
            for count in {-2, -1, 1, 2, home - 1, home, home + 1} - {0}:
                yield Image(point + count * step * units[at], None)
        for one, other in self.swaps:
            swapped = point.copy()
            swapped[one + other] = point[other + one]
            yield Image(swapped, units[one[0]] - units[other[0]])

    def of(self, point: np.ndarray) -> list[Image]:
        """The images that are one move away, and within the bounds."""
        if (key := point.tobytes()) not in self._known:
            self._known[key] = self._find(point)
        return self._known[key]

    def _find(self, point: np.ndarray) -> list[Image]:
        problem, nonlinear = self.problem.solved_at(point), self.problem.nonlinear
        moves = list(itertools.islice(self._moves(point), _MOST_MOVES))
        if not moves:
            return []
        starts = np.array([own.point for own in moves])
        # What a move has changed is held, or the descent would only undo it.
        is_free = starts == point
        found = descend_together(problem, starts, 30, 0.02, is_free)
        is_inside = ((problem.lower <= starts) & (starts <= problem.upper)).all(axis=1)
        is_moved = (np.abs(starts - point) > 1e-6 * np.abs(point))[:, nonlinear].any(axis=1)
        # A point that lies on a plane, as a parameter at zero does, says nothing of whether that plane is a mirror.
        on_planes = np.square(problem.residuals((starts + point) / 2)).sum(axis=1)
        is_moved &= ~(on_planes <= 1e20 * problem.rounding) | [own.plane is None for own in moves]
        is_image = is_inside & is_moved & (found.costs <= 1e14 * problem.rounding)
        return [Image(found.values[at], moves[at].plane) for at in np.flatnonzero(is_image)]

    def _unsuitability(self, point: np.ndarray) -> tuple[float, ...]:
        """Nearest the start comes first; then positive; and then rising in the order of the parameters."""
        nonlinear, units = self.problem.nonlinear, np.where(self.starts == 0, 1, np.abs(self.starts))
        is_reversed = point * self.starts < 0
        # A size is judged by its ratio to the start, and a phase by its distance in half cycles.
        gaps, is_negative = np.arcsinh(1e6 * point / units) - np.arcsinh(1e6 * self.starts / units), point < 0
        for at, step in half_cycles_of(self.scatter, point, nonlinear).items():
            gaps[at], is_negative[at], is_reversed[at] = (point[at] - self.starts[at]) / step, False, False
        squares = np.nan_to_num(gaps) ** 2
        # Users guess the non-linear parameters with more care, so those count first.
        totals = [is_reversed[nonlinear], squares[nonlinear], is_reversed, squares, is_negative[nonlinear], is_negative]
        sizes = (float(f"{abs(value):.5g}") for value in point[nonlinear])
        return *(round(float(own.sum()), 3) for own in totals), *sizes

    def preferred(self, point: np.ndarray, log_prior: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The image to report, which is the very point given if no other is better."""
        for _ in range(4 * len(point)):
            points = np.array([point, *(own.point for own in self.of(point))])
            logs = log_prior(points)
            likely = np.flatnonzero(~(logs < logs.max() - _UNLIKELY))
            if not (best := min(likely, key=lambda at: self._unsuitability(points[at]))):
                break
            point = points[best]
        return point
