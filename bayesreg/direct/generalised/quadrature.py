"""Integrates out the largest factor's effects, level by level, by adaptive Gauss-Hermite quadrature.

Each level's nodes are placed by a normal approximation of its effects given all else. That comes from the closed form
and, where many nodes are needed, is improved by Newton's method at each point.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.design import Levels
from bayesreg.direct.solvers.kernels import root_of_identity_plus, solve_lower, solve_transposed
from bayesreg.direct.terms.noise import NoiseValues

_MOST_WITHOUT_NEWTON = 5
_NEWTON_STEPS = 12


class Rule(NamedTuple):
    """Rows of `nodes`, with the log weights that integrate a function over them, times (2π)^(−columns/2)."""

    nodes: np.ndarray
    log_weights: np.ndarray


def _product(axis: np.ndarray, size: int) -> np.ndarray:
    return np.array(list(itertools.product(axis, repeat=size)))


@cache
def hermite_rule(count: int, size: int) -> Rule:
    """Without the nodes in the corners, which have next to no weight."""
    axis, weights = special.roots_hermitenorm(count)
    nodes, logs = _product(axis, size), _product(np.log(weights / weights.sum()), size).sum(axis=1)
    used = logs > -20 - count / 2 / size**2
    return Rule(nodes[used], logs[used] + np.square(nodes[used]).sum(axis=1) / 2)


def _lattice(count: int, size: int) -> tuple[np.ndarray, float]:
    """Even steps for draws, and that step. It can be coarser than `count` nodes, since its errors do not add up."""
    step, reach = min(4.4 / math.sqrt(count), 1.95), max(3.9, 1.3 * math.sqrt(count))
    half = math.ceil(reach / step)
    nodes = step * _product(np.arange(-half, half) + 0.5, size)
    return nodes[np.linalg.norm(nodes, axis=1) < reach + step * math.sqrt(size) / 2], step


class DrawnEffects(NamedTuple):
    """A draw of the effects at each point, and their mean and variance given that point."""

    draws: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@dataclass
class Integrand:
    """For some points. `known` is the predictor without the effects, which are `root` times standard normals v.

    v is near normal with the mean `centre`, of the shape (column, point, level), and the precision lower·lowerᵀ.
    """

    likelihood: Likelihood
    levels: Levels
    noise: NoiseValues
    known: np.ndarray
    root: np.ndarray
    centre: np.ndarray
    lower: np.ndarray

    def _term(self, v: np.ndarray) -> np.ndarray:
        return self.levels.term(np.einsum("abp,bpj->apj", self.root, v))

    def _offsets(self, white: np.ndarray) -> np.ndarray:
        return solve_transposed(self.lower, white)

    def _newton_terms(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each level's height, the Cholesky factor of its curvature, and its gradient over that."""
        levels, working = self.levels, self.likelihood.working(self.known + self._term(v), self.noise, is_rough=True)
        loads, weights = np.einsum("abp,an->bpn", self.root, levels.Z), np.maximum(working.weights, 0)
        lower = root_of_identity_plus(levels.sums(loads[:, None] * (loads * weights)))
        heights = levels.sums(working.heights) - np.square(v).sum(axis=0) / 2
        return (
            np.where(np.isnan(heights), -np.inf, heights),
            lower,
            solve_lower(lower, levels.sums(loads * working.slopes) - v),
        )

    def adapt(self, count: int) -> None:
        """Move each level to its own peak, if so many nodes show that it needs that. A step that falls is halved."""
        if count <= _MOST_WITHOUT_NEWTON:
            return
        best, step = np.full(self.centre.shape[1:], -np.inf), np.zeros(self.centre.shape)
        lengths = np.zeros(best.shape)
        for _ in range(_NEWTON_STEPS):
            heights, lower, white = self._newton_terms(self.centre + step)
            is_better = (heights > best) & np.isfinite(white).all(axis=0)
            best, self.lower = np.where(is_better, heights, best), np.where(is_better, lower, self.lower)
            self.centre = np.where(is_better, self.centre + step, self.centre)
            step = np.where(is_better, self._offsets(white), step / 2)
            lengths = np.where(is_better, np.abs(white).max(axis=0), lengths / 2)
            if not (lengths > 0.3).any():
                break
        self.centre = self.centre + np.where(lengths < 1, step, 0)

    def _axes(self) -> list[np.ndarray]:
        """The change in v for a unit step along each of the nodes' axes."""
        return [self._offsets(unit[:, None, None]) for unit in np.eye(len(self.centre))]

    def _heights(self, centre: np.ndarray, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """The log of each level's integrand at each node in turn."""
        axes, middle = self._axes(), self.known + self._term(centre)
        terms = [self._term(axis) for axis in axes]
        for node in nodes:
            predictor, v = middle, centre
            for distance, axis, term in zip(node, axes, terms):
                if distance:
                    predictor, v = predictor + distance * term, v + distance * axis
            heights = (
                self.levels.sums(self.likelihood.log_kernels(predictor, self.noise)) - np.square(v).sum(axis=0) / 2
            )
            yield np.fmax(heights, -1e300)

    def log_integral(self, count: int) -> np.ndarray:
        """Of all the levels, at each point, with `count` nodes along each axis."""
        self.adapt(count)
        nodes, log_weights = hermite_rule(count, len(self.centre))
        logs = np.array(list(self._heights(self.centre, nodes))) + log_weights[:, None, None]
        peaks = logs.max(axis=0)
        integrals = np.exp(logs - peaks).sum(axis=0) / self.lower.diagonal().prod(axis=-1)
        return (peaks + np.log(integrals)).sum(axis=1)

    def drawn(self, count: int, uniforms: np.ndarray, to_effects: np.ndarray) -> DrawnEffects:
        """The effects are `to_effects` @ v. `uniforms` has one more row than v has.

        A lattice is shifted at random, and one of its nodes is chosen by its density. That is an exact draw, as far as
        the lattice can integrate.
        """
        self.adapt(count)
        nodes, step = _lattice(count, len(self.centre))
        centre = self.centre + self._offsets(step * (uniforms[1:] - 0.5))
        shares = special.softmax(np.array(list(self._heights(centre, nodes))), axis=0)
        chosen = np.minimum((np.cumsum(shares, axis=0) < uniforms[0]).sum(axis=0), len(nodes) - 1)

        def effects(v: np.ndarray) -> np.ndarray:
            return np.einsum("abp,bpj->apj", to_effects, v)

        middle, axes = effects(centre), np.array([effects(axis) for axis in self._axes()])
        first = np.tensordot(nodes.T, shares, 1)
        cov = np.tensordot(nodes.T[:, None] * nodes.T, shares, 1) - first[:, None] * first
        return DrawnEffects(
            middle + np.einsum("kapj,kpj->apj", axes, nodes.T[:, chosen]),
            middle + np.einsum("kapj,kpj->apj", axes, first),
            np.einsum("kapj,klpj,lapj->apj", axes, cov, axes),
        )
