"""Under some links the mean can leave its range, and the posterior then ends at flat walls, at which NUTS diverges.

So all of space is drawn in, along rays from an inner point, to the inside of the walls.
"""

from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.layout import LinearLayout
from bayesreg.twin.compiled import Gradient
from bayesreg.twin.links import LINKS
from bayesreg.twin.target import Target

# A wall further off than so many sds is never met.
_FURTHEST = 10


class Walls(NamedTuple):
    """A point t is inside if normals @ t < room."""

    normals: np.ndarray
    room: np.ndarray

    def seen_from(self, centre: np.ndarray, root: np.ndarray) -> "Walls":
        """For t, where the point is centre + root·t."""
        return Walls(self.normals @ root, self.room - self.normals @ centre)


def walls_of(model: LinearLayout, rows: Rows, start: int, size: int) -> Walls | None:
    """Of a model with no groups, for points of this `size` whose coefficients begin at `start`."""
    if model.family.has_sigma:
        return None
    with np.errstate(divide="ignore"):
        edges = LINKS[model.link].predictor(np.array([0, 1 if model.family.mean_is_a_probability else np.inf]))
    sides = [(sign, edge) for sign, edge in zip((-1, 1), edges) if np.isfinite(edge)]
    if not sides:
        return None
    design, offset = np.zeros((len(rows), size)), np.zeros(len(rows)) if rows.offset is None else rows.offset
    design[:, start : start + len(model.names)] = np.column_stack([np.ones((len(rows), int(model.intercept))), rows.X])
    # No coefficient moves a row of zeros, which may well lie on an edge.
    if not (moves := design.any(axis=1)).any():
        return None
    normals = np.vstack([sign * design[moves] for sign, _ in sides])
    return Walls(normals, np.concatenate([sign * (edge - offset[moves]) for sign, edge in sides]))


def repelled(density: Gradient, walls: Walls) -> Gradient:
    """The density times about the room to the nearest wall, which has its peak inside even if the density does not."""

    def pushed(t: np.ndarray) -> tuple[float, np.ndarray]:
        (logp, gradient), room = density(t), walls.room - walls.normals @ t
        if not (room > 0).all():
            return -np.inf, gradient
        nearness = np.sum(1 / room)
        return logp - np.log(nearness), gradient - room**-2 @ walls.normals / nearness

    return pushed


def drawn_in(target: Target, walls: Walls) -> Target:
    """A point that is g times as far out as the wall on its ray moves to tanh(g) times as far."""
    scaled = walls.normals / walls.room[:, None]
    scaled = np.unique(scaled[np.linalg.norm(scaled, axis=1) > 1 / _FURTHEST], axis=0)
    if not len(scaled):
        return target

    def wall_and_reach(t: np.ndarray) -> tuple[np.ndarray, float]:
        wall = scaled[np.argmax(scaled @ t)]
        return wall, max(wall @ t, 1e-8)

    def density(t: np.ndarray) -> tuple[float, np.ndarray]:
        wall, g = wall_and_reach(t)
        shrinkage, log_slope = np.tanh(g) / g, 2 * (np.log(2) - np.logaddexp(g, -g))
        logp, gradient = target.density(shrinkage * t)
        change = (np.exp(log_slope) - shrinkage) / g
        along = change * (gradient @ t + (len(t) - 1) / shrinkage) - 2 * np.tanh(g)
        return logp + (len(t) - 1) * np.log(shrinkage) + log_slope, shrinkage * gradient + along * wall

    def parameters(points: np.ndarray) -> np.ndarray:
        reaches = np.array([[wall_and_reach(t)[1]] for t in points])
        return target.parameters(points * np.tanh(reaches) / reaches)

    return target._replace(density=density, parameters=parameters, is_simple=False)
