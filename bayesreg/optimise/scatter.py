"""Guesses at a curve's parameters, on the scales of its data.

A parameter matters where it is comparable with whatever the expression combines it with. So one that is added to a
term in x is drawn to cancel that term at some row, and one that multiplies it is drawn to make the product near 1.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.functions import BY_LEVEL
from bayesreg.model.layout import CurveLayout
from bayesreg.optimise.waves import Spectrum, waves_in

# No user's name has a space at its end.
_PART = "part "
_POWERS_OF_TEN = np.geomspace(1e-15, 1e15, 601)
_LADDER = np.union1d(np.append(_POWERS_OF_TEN, -_POWERS_OF_TEN), np.linspace(-35, 35, 280))
_SHARE_BY_ROLE = 0.8


class _Role(NamedTuple):
    """The argument at `position` of the `meeting` has the parameter `name` and no input, and another one has inputs."""

    name: str
    meeting: Node
    position: int

    @property
    def part(self) -> Node:
        return self.meeting.args[self.position]

    def value(self, values: dict[str, np.ndarray], part: float) -> np.ndarray:
        """Of the meeting, with a number in place of the parameter's part."""
        args = [*self.meeting.args]
        args[self.position] = expression.name(_PART)
        return expression.evaluate(self.meeting._replace(args=tuple(args)), values | {_PART: part})


def _without_levels(node: Node) -> Node:
    """Each parameter that has levels stands for all of them by its first."""
    if node.op == BY_LEVEL:
        return node.args[1]
    return node if node.is_leaf else node._replace(args=tuple(map(_without_levels, node.args)))


def _signs(n: int, rng: np.random.Generator, positive: float = 0.75) -> np.ndarray:
    return np.where(rng.random(n) < positive, 1.0, -1.0)


class Scatter:
    """`families` holds, for each parameter, the position of the first level of the same one."""

    def __init__(self, layout: CurveLayout, X: np.ndarray, y: np.ndarray, linear: list[int]) -> None:
        self.layout, self.y, self.linear, self.tree = layout, y, linear, _without_levels(layout.tree)
        self.columns = dict(zip(layout.inputs, X.T))
        shared = [own.shared_name for own in layout.members]
        self.families = np.array([shared.index(name) for name in shared])
        # A column of 0s and 1s only switches terms on, and sets no scale.
        self.inputs = {
            name: x
            for name, x in self.columns.items()
            if name in expression.names_in(self.tree) and ((x != 0) & (x != 1)).any() and np.ptp(x) > 0
        }
        self.waves = list(waves_in(self.tree, self.inputs))
        self.spectra = {along: Spectrum(self.inputs[along], y) for along in {wave.along for wave in self.waves}}
        self.roles = sorted(self._roles(), key=lambda role: len(list(expression.walk(role.meeting))))

    def _has_inputs(self, node: Node) -> bool:
        return any(name in self.inputs for name in expression.names_in(node))

    def _roles(self) -> Iterator[_Role]:
        """One for each non-linear parameter that has any: that with the fewest others beside it."""
        wanted = {self.layout.parameters[at] for at in self.families if at not in self.linear}
        found: dict[str, _Role] = {}
        for node in expression.walk(self.tree):
            has_inputs = [] if node.is_leaf else list(map(self._has_inputs, node.args))
            for position in (at for at, own in enumerate(has_inputs) if not own and any(has_inputs)):
                names = expression.names_in(node.args[position])
                for name in (name for name in names if name in wanted):
                    if name not in found or _rank(_Role(name, node, position)) < _rank(found[name]):
                        found[name] = _Role(name, node, position)
        return iter(found.values())

    @cached_property
    def _prominence(self) -> np.ndarray:
        """Cumulative shares of the rows. Half goes to those far from the usual y, as a peak's are."""
        gaps = (self.y - np.median(self.y)) ** 4
        shares = np.cumsum(1 + gaps / (gaps.mean() or 1))
        return shares / shares[-1]

    def _at_rows(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The columns at random rows, with each input moved a little toward that of another row."""
        rows, others = np.searchsorted(self._prominence, rng.random(n)), rng.integers(len(self.y), size=n)
        found, share = {name: column[rows] for name, column in self.columns.items()}, rng.random(n) ** 6
        return found | {name: x[rows] + share * (x[others] - x[rows]) for name, x in self.inputs.items()}

    def _generic(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Near 1, or a wide power of ten, or the size of y or of an input, or the reciprocal of that."""
        columns = [self.y, *self.inputs.values()]
        sizes = np.choose(rng.integers(min(len(columns), 32), size=n), [rng.choice(own, n) for own in columns[:32]])
        sizes = np.where(sizes == 0, 1, np.abs(sizes))
        found = np.choose(rng.integers(5, size=n), [1.0, 1.0, 10 ** rng.uniform(-9, 9, n), sizes, 1 / sizes])
        return found * rng.lognormal(0, 1, n) * _signs(n, rng)

    def _for_part(self, role: _Role, drawn: dict[str, np.ndarray], n: int, rng: np.random.Generator) -> np.ndarray:
        """Values for the part of the expression that holds the parameter."""
        here, there, op = drawn | self._at_rows(n, rng), drawn | self._at_rows(n, rng), role.meeting.last_operation
        spread = np.exp(1.2 * np.clip(rng.standard_t(3, n), -8, 8))
        if op in ("multiply", "divide"):
            first, second = role.value(here, 1.0), role.value(there, 1.0)
            size = np.abs(first - second * (rng.random(n) < 0.5)) * spread
            for wave in self.waves:
                if role.meeting in expression.walk(wave.angle):
                    size = self._slope(wave.angle, wave.along, role, here, there)
                    size /= self.spectra[wave.along].draws(n, rng)
            return np.where(np.abs(role.value(here, 2.0)) > np.abs(first), 1 / size, size)
        if op == "power" and role.position == 1:
            return rng.lognormal(0, 0.9, n)
        if op == "power":
            return np.exp(_signs(n, rng, 0.5) * spread / expression.evaluate(role.meeting.args[1], here))
        if op in ("add", "subtract"):
            rest = role.value(here, 0.0)
            cancelling = -rest * np.sign(role.value(here, 1.0) - rest)
        else:
            cancelling = expression.evaluate(next(filter(self._has_inputs, role.meeting.args)), here)
        return cancelling * np.choose(rng.integers(8, size=n), [1, 1, 1, 1, 1, spread, -spread, -spread])

    @staticmethod
    def _slope(angle: Node, along: str, role: _Role, here: dict, there: dict) -> np.ndarray:
        """Of a wave's angle along its input, if the parameter's part were 1."""
        part = expression.evaluate(role.part, here)
        is_rate = np.abs(role.value(here, 2.0)) > np.abs(role.value(here, 1.0))
        rise = expression.evaluate(angle, here | {along: there[along]}) - expression.evaluate(angle, here)
        return np.abs(rise / (there[along] - here[along]) * np.where(is_rate, 1 / part, part))

    def _from_part(self, role: _Role, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The parameter for which its part, such as 2·w² or exp(k), has the wanted values."""
        neutral = 0.0 if role.part.last_operation in ("add", "subtract") else 1.0
        others = {name: 1.0 if name in self.columns else neutral for name in expression.names_in(role.part)}
        parts, mirrored = (expression.evaluate(role.part, others | {role.name: own}) for own in (_LADDER, -_LADDER))
        is_usable = np.isfinite(parts) & ((_LADDER > 0) | (parts != mirrored))
        if not is_usable.any():
            return wanted
        parts, ladder = parts[is_usable], _LADDER[is_usable]
        if parts.min() >= 0 or parts.max() <= 0:
            return np.interp(np.abs(wanted), np.sort(np.abs(parts)), ladder[np.argsort(np.abs(parts))])
        found = np.interp(wanted, np.sort(parts), ladder[np.argsort(parts)])
        is_a_size = role.meeting.last_operation in ("multiply", "divide", "power") and (ladder < 0).any()
        return np.abs(found) * _signs(len(found), rng) if is_a_size else found

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of parameters, within their bounds. The levels of one are alike, and the linear ones are zero."""
        names = self.layout.parameters
        drawn = {names[at]: np.ones(n) if at in self.linear else self._generic(n, rng) for at in set(self.families)}
        for role in self.roles:
            found = self._from_part(role, self._for_part(role, drawn, n, rng), rng)
            is_used = (rng.random(n) < _SHARE_BY_ROLE) & np.isfinite(found) & (found != 0)
            drawn[role.name] = np.where(is_used, found, drawn[role.name])
        points = np.column_stack([drawn[names[at]] for at in self.families])
        points[:, self.linear] = 0
        for at, (lower, upper) in enumerate(self.layout.bounds):
            if upper < np.inf:
                is_kept = (lower < points[:, at]) & (points[:, at] < upper) & (rng.random(n) < 0.7)
                points[:, at] = np.where(is_kept, points[:, at], rng.uniform(lower, upper, n))
            elif lower > -np.inf:
                points[:, at] = np.abs(points[:, at])
        return points

    @cached_property
    def _widest_angles(self) -> list[tuple[Node, np.ndarray, float]]:
        """For each wave: its angle, the rows at the ends of its input, and how far it may turn between them."""
        found = []
        for angle, along in waves_in(self.layout.tree, self.inputs):
            x, highest = self.inputs[along], self.spectra[along].highest
            found.append((angle, np.array([x.argmin(), x.argmax()]), highest * np.ptp(x) * (1 + 1e-9)))
        return found

    def angles(self, angle: Node, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """With a row for each point."""
        values = {name: column[rows] for name, column in self.columns.items()}
        return expression.evaluate(angle, values | dict(zip(self.layout.parameters, points.T[:, :, None])))

    def is_aliased(self, points: np.ndarray) -> np.ndarray:
        """Whether some wave is quicker than the rows resolve, so that a slower one would fit them as well."""
        found = np.zeros(len(points), bool)
        for angle, ends, widest in self._widest_angles:
            if set(expression.names_in(angle)) - self.columns.keys():
                found |= np.ptp(self.angles(angle, points, ends), axis=-1) > widest
        return found


def _rank(role: _Role) -> tuple[int, int]:
    return len(expression.names_in(role.part)), len(expression.names_in(role.meeting))
