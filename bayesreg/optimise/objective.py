"""A function to descend, and the measure of how far its minimum still is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MOST_DIFFERENCED = 500


@dataclass
class Objective:
    """`gradient(x, rows)` sums over the given rows, or over all of them for None.

    A model also supplies `curvature_root`, a matrix J with JᵀJ near the Hessian, and `noise_sd`, which turns
    a loss into the unit of distance that a posterior sd is measured in.
    """

    loss: Callable[[np.ndarray], float]
    gradient: Callable[[np.ndarray, np.ndarray | None], np.ndarray]
    n_rows: int | None = None
    curvature_root: Callable[[np.ndarray], np.ndarray] | None = None
    noise_sd: Callable[[float], float] | None = None
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    def inside(self, x: np.ndarray) -> np.ndarray:
        return x if self.bounds is None else np.clip(x, *self.bounds)

    def free(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return np.ones(len(x), bool) if self.bounds is None else free_to_move(x, gradient, *self.bounds)


def free_to_move(x: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The coordinates that are not being pushed against a bound."""
    return ~(((x <= lower) & (gradient >= 0)) | ((x >= upper) & (gradient <= 0)))


def differenced_hessian(gradient: Callable[[np.ndarray], np.ndarray], x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The Hessian in the basis of the rows of `steps`, by central differences along them."""
    hessian = np.array([gradient(x + step) - gradient(x - step) for step in steps]) @ steps.T / 2
    return (hessian + hessian.T) / 2


def inverse_root(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """S with SSᵀ = |H|⁻¹, kept finite where H is singular; and whether H curves downwards anywhere."""
    units = np.sqrt(np.abs(hessian.diagonal()))
    units[units == 0] = 1
    values, axes = np.linalg.eigh(np.nan_to_num(hessian / np.outer(units, units)))
    largest = np.abs(values).max(initial=0)
    floored = np.maximum(np.abs(values), 1e-12 * largest if largest else 1)
    return axes / np.sqrt(floored) / units[:, None], bool(values.min(initial=0) < -1e-5 * largest)


class Metric:
    """The change of coordinates that gives the loss unit curvature at a point."""

    def __init__(self, objective: Objective, x: np.ndarray, gradient: np.ndarray) -> None:
        self.free, self.is_saddle = objective.free(x, gradient), False
        sizes = 1e-5 * np.where(x == 0, 1, np.maximum(np.abs(x), 1e-3))
        if objective.curvature_root:
            root = np.nan_to_num(objective.curvature_root(x)[:, self.free])
            units = np.linalg.norm(root, axis=0)
            units[units == 0] = 1
            padded = np.vstack([root / units, 1e-13 * np.eye(len(units))])
            self.root = np.linalg.inv(np.linalg.qr(padded, mode="r")) / units[:, None]
        elif len(x) <= _MOST_DIFFERENCED:
            hessian = differenced_hessian(lambda at: objective.gradient(at, None), x, np.diag(sizes))
            self.root, self.is_saddle = inverse_root(hessian / np.outer(sizes, sizes))
        else:
            step = gradient * (sizes.max() / (np.linalg.norm(gradient) or 1))
            along = differenced_hessian(lambda at: objective.gradient(at, None), x, step[None])
            self.root = inverse_root(along / (step @ step or 1))[0][0, 0]

    def whitened(self, gradient: np.ndarray) -> np.ndarray:
        return np.dot(gradient[self.free], self.root)

    def scaled(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the new coordinates, as a direction in the old."""
        direction = np.zeros(len(gradient))
        direction[self.free] = np.dot(self.root, self.whitened(gradient))
        return direction
