"""The factorisation behind the normal posterior of w given the scales, and the marginal likelihood."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bayesreg.direct.linear.form import Form, Point
from bayesreg.direct.linear.kernels import eigen, inverse_triangle, triangular
from bayesreg.results.route import blocks

_BATCH_CELLS = 1 << 21
# Past this many columns, better kernels save more than a loop in Python costs.
_ONE_AT_A_TIME = 30


@dataclass
class Factors:
    """S factorisations, one for each value of the group sd and the outer λs.

    Each has w = axes·c with independent coordinates c. Those of the flat and outer columns have the means
    `head[:, -1]` and variance σ². Those of the inner block have means d·g/(d² + λ) and variances
    σ²/(d² + λ), where d is `singular` and g is `signal`.
    """

    head: np.ndarray
    singular: np.ndarray
    rotation: np.ndarray
    signal: np.ndarray
    residual: np.ndarray
    log_det: np.ndarray

    @cached_property
    def axes(self) -> np.ndarray:
        count, outer, size = len(self.head), self.head.shape[1], self.head.shape[2] - 1
        axes = np.zeros((count, size, size))
        if outer:
            square = self.head[:, :, :outer]
            axes[:, :outer, :outer] = (
                list(map(inverse_triangle, square)) if count == 1 or outer > _ONE_AT_A_TIME else np.linalg.inv(square)
            )
        if outer < size:
            axes[:, :outer, outer:] = -axes[:, :outer, :outer] @ (self.head[:, :, outer:-1] @ self.rotation)
            axes[:, outer:, outer:] = self.rotation
        return axes

    def coordinates(self, which: Any, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means of c, and their variances over σ²: a row for each inner λ, in factorisation `which`."""
        outer = self.head.shape[1]
        mean, variance = np.ones((2, len(penalty), self.head.shape[2] - 1))
        singular = self.singular[which]
        variance[:, outer:] = 1 / (singular**2 + penalty[:, None])
        mean[:, :outer] = self.head[which, :, -1]
        mean[:, outer:] = singular * self.signal[which] * variance[:, outer:]
        return mean, variance


def _spectrum_from_gram(block: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """A symmetric eigenproblem is three times quicker than an SVD, and as good if well conditioned."""
    squares, rotation = eigen(block.T @ block)
    null = max(0, block.shape[1] - len(block))
    if not len(block) or not squares[null] > 1e-4 * squares[-1]:
        return None
    squares[:null] = np.inf
    solution = (y @ block) @ rotation / squares
    squares[:null] = 0
    singular, leftover = np.sqrt(squares), y - block @ (rotation @ solution)
    residual = leftover @ leftover if len(block) > block.shape[1] else 0.0
    return singular[None], rotation[None], (singular * solution)[None], np.array([residual])


def _spectrum(block: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Singular values, right vectors, y along the left vectors, and the squared length of the rest of y."""
    count, height, width = block.shape
    if not width:
        return np.empty((count, 0)), np.empty((count, 0, 0)), np.empty((count, 0)), (y * y).sum(axis=1)
    if count > 1 and width > _ONE_AT_A_TIME:
        return tuple(map(np.concatenate, zip(*map(_spectrum, block[:, None], y[:, None]))))
    if count == 1 and (quick := _spectrum_from_gram(block[0], y[0])):
        return quick
    padded = np.zeros((count, max(height, width), width + 1))
    padded[:, :height, :-1], padded[:, :height, -1] = block, y
    left, singular, right = np.linalg.svd(padded[:, :, :-1], full_matrices=False)
    rotation, rank = right.transpose(0, 2, 1), min(height, width)
    lengths = np.linalg.norm(block, axis=1)
    graded = (lengths.min(axis=1) < 1e-3 * lengths.max(axis=1)) | (width <= 100)
    for at in np.flatnonzero(graded & (singular[:, rank - 1] < 1e-5 * singular[:, 0]) & (rank > 0)):
        # Jacobi's method finds small singular values of badly scaled columns to full relative accuracy.
        values, u, v, work, _, failed = lapack.dgejsv(padded[at, :, :-1], joba=2, jobu=0, jobv=0, jobp=0)
        if not failed:
            left[at], singular[at], rotation[at] = u, values * (work[0] / work[1]), v
    singular[:, rank:] = 0
    signal = np.einsum("sij,si->sj", left, padded[:, :, -1]) * (singular > 0)
    leftover = padded[:, :, -1] - np.einsum("sij,sj->si", left, signal)
    return singular, rotation, signal, (leftover**2).sum(axis=1)


def _triangles(stack: np.ndarray) -> np.ndarray:
    if len(stack) == 1 or stack.shape[2] > _ONE_AT_A_TIME:
        return np.array([triangular(matrix) for matrix in stack])
    return np.linalg.qr(stack, mode="r")


def _data_rows(form: Form, variance_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data with the group effects integrated out, and what that adds to the log determinant."""
    totals = form.summary.totals
    if form.model.fixed_effects:
        return form.within[None], np.log(totals).sum(keepdims=True)
    if form.model.group is None:
        return np.concatenate([math.sqrt(totals[0]) * form.between, form.within])[None], np.zeros(1)
    inflation = np.multiply.outer(variance_ratio, totals)
    stack = np.empty((len(inflation), len(totals) + len(form.within), form.size + 1))
    np.multiply(np.sqrt(totals / (1 + inflation))[:, :, None], form.between, out=stack[:, : len(totals)])
    stack[:, len(totals) :] = form.within
    return _triangles(stack), np.log1p(inflation).sum(axis=1)


def factorise(form: Form, keys: np.ndarray) -> Factors:
    """Factorise for each row of `keys`, which holds τ²/σ² and then the λ of each outer block."""
    single = keys.tobytes() if len(keys) == 1 else None
    if single and form.cache.get("key") == single:
        return form.cache["factors"]
    ratios, which = np.unique(keys[:, 0], return_inverse=True) if len(keys) > 1 else (keys[:, 0], slice(None))
    stack, log_det = _data_rows(form, ratios)
    stack, log_det = stack[which], log_det[which]
    n_flat, outer = len(form.flat), form.inner.span.start if form.inner else form.size
    if form.outer:
        prior_rows = np.zeros((len(keys), outer - n_flat, form.size + 1))
        for block, penalty in zip(form.outer, keys.T[1:]):
            diagonal = np.arange(block.span.start, block.span.stop)
            prior_rows[:, diagonal - n_flat, diagonal] = np.sqrt(penalty)[:, None]
            log_det = log_det - len(diagonal) * np.log(penalty)
        stack = np.concatenate([stack, prior_rows], axis=1)
    is_triangular = not stack[:, 1:, 0].any() if outer == 1 else not np.tril(stack[:, :, :outer], -1).any()
    if not is_triangular:
        stack = _triangles(stack)
    head = stack[:, :outer]
    log_det = log_det + 2 * np.log(np.abs(head.diagonal(axis1=1, axis2=2))).sum(axis=1)
    factors = Factors(head, *_spectrum(stack[:, outer:, outer:-1], stack[:, outer:, -1]), log_det)  # type: ignore[call-arg]
    if single:
        form.cache.update(key=single, factors=factors)
    return factors


def variance_ratio(form: Form, point: Point) -> Any:
    """τ²/σ²: zero without groups, and infinite for fixed effects."""
    scale = form.model.group_scale
    return np.exp(2 * point[scale]) if scale else math.inf if form.model.fixed_effects else 0.0


def outer_keys(form: Form, point: Point) -> np.ndarray:
    """The values that need a factorisation of their own, along the last axis."""
    parts = [variance_ratio(form, point), *(block.penalty(point) for block in form.outer)]
    if all(isinstance(part, float) for part in parts):
        return np.array(parts)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def in_batches(form: Form, keys: np.ndarray) -> Iterator[tuple[slice, Factors]]:
    height = len(form.within) + len(form.between) + form.size
    for part in blocks(len(keys), height * (form.size + 1), _BATCH_CELLS):
        yield part, factorise(form, keys[part])


def misfit(form: Form, point: Point) -> tuple[Any, Any]:
    """Q, the least penalised RSS, and the log determinant that goes with it, at points that broadcast."""
    keys = outer_keys(form, point)
    shape = keys.shape[:-1]
    parts = [
        (f.residual, f.log_det, f.singular, f.signal) for _, f in in_batches(form, keys.reshape(-1, keys.shape[-1]))
    ]
    quadratic, log_det, singular, signal = (
        np.concatenate(part).reshape(shape + part[0].shape[1:]) for part in zip(*parts)
    )
    if form.inner:
        penalty = np.asarray(form.inner.penalty(point))[..., None]
        for part in blocks(singular.shape[-1], np.broadcast(quadratic, penalty[..., 0]).size):
            gain = singular[..., part] ** 2 / penalty
            quadratic = quadratic + (signal[..., part] ** 2 / (1 + gain)).sum(axis=-1)
            log_det = log_det + np.log1p(gain).sum(axis=-1)
    return quadratic, log_det


def log_likelihood(form: Form, point: Point) -> Any:
    """log p(y | scales), with the coefficients and effects integrated out and flat priors as density 1."""
    quadratic, log_det = misfit(form, point)
    spread = form.free_rows * (math.log(2 * math.pi) + 2 * point["sigma"])
    return (form.summary.log_weight_sum - spread - log_det - quadratic * np.exp(-2 * point["sigma"])) / 2
