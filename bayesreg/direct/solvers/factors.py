"""The factorisation behind the normal posterior of the coefficients given θ, once the effects are integrated out."""

import contextlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayesreg.direct.solvers.form import Form
from bayesreg.direct.solvers.kernels import ONE_AT_A_TIME, eigen, inverse_triangle, triangles

# The share of a diagonal entry that its pivot must keep.
_LEAST_PIVOT = 1e-3


@dataclass(frozen=True)
class Factors:
    """Several factorisations, one for each value of the groups' covariances and the outer λs.

    Each has w = axes·c with independent coordinates c. Those of the flat and outer columns have the means
    `head[:, -1]` and variance σ². Those of the inner block have means d·g/(d² + λ) and variances
    σ²/(d² + λ), where d is `singular` and g is `signal`. No coordinate explains the squared length `residual` of y.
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
                list(map(inverse_triangle, square)) if count == 1 or outer > ONE_AT_A_TIME else np.linalg.inv(square)
            )
        if outer < size:
            axes[:, :outer, outer:] = -axes[:, :outer, :outer] @ (self.head[:, :, outer:-1] @ self.rotation)
            axes[:, outer:, outer:] = self.rotation
        return axes

    def coordinates(self, which: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    if count > 1 and width > ONE_AT_A_TIME:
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


def _with_priors_by_qr(stack: np.ndarray, n_flat: int, precisions: np.ndarray) -> np.ndarray:
    diagonal, prior_rows = np.arange(precisions.shape[1]), np.zeros((*precisions.shape, stack.shape[2]))
    prior_rows[:, diagonal, n_flat + diagonal] = np.sqrt(precisions)
    return triangles(np.concatenate([stack, prior_rows], axis=1))


def _with_priors(rows: np.ndarray, which: np.ndarray | slice, n_flat: int, precisions: np.ndarray) -> np.ndarray:
    """The R factor of each of rows[which], with a row for the prior of each column after the flat ones.

    For many matrices, Cholesky's method is four times quicker than QR. It is used where no pivot has lost digits.
    """
    count, width = len(precisions), rows.shape[2]
    if count == 1 or n_flat + precisions.shape[1] < width - 1 or np.tril(rows[:, :, :n_flat], -1).any():
        return _with_priors_by_qr(rows[which], n_flat, precisions)
    gram = (rows[:, n_flat:, n_flat:].mT @ rows[:, n_flat:, n_flat:])[which]
    diagonal = np.einsum("kii->ki", gram)
    diagonal[:, :-1] += precisions
    stack = np.zeros((count, width, width))
    stack[:, :n_flat] = rows[:, :n_flat][which]
    with contextlib.suppress(np.linalg.LinAlgError):
        stack[:, n_flat:, n_flat:] = np.linalg.cholesky(gram, upper=True)
    is_lost = ~(stack.diagonal(axis1=1, axis2=2)[:, n_flat:] ** 2 > _LEAST_PIVOT * diagonal).all(axis=1)
    if is_lost.any():
        exact = _with_priors_by_qr(rows[np.arange(len(rows))[which][is_lost]], n_flat, precisions[is_lost])
        stack[is_lost] = np.pad(exact, ((0, 0), (0, width - exact.shape[1]), (0, 0)))
    return stack


def factorise(
    form: Form, rows: np.ndarray, which: np.ndarray | slice, log_det: np.ndarray, penalties: np.ndarray
) -> Factors:
    """For each matrix of rows[which], with the log determinant so far and the λ of each outer block."""
    outer = form.inner.span.start if form.inner else form.size
    if form.outer:
        sizes = [block.span.stop - block.span.start for block in form.outer]
        stack = _with_priors(rows, which, len(form.flat), np.repeat(penalties.T, sizes, axis=1))
        log_det = log_det - sizes @ np.log(penalties)
    else:
        stack = rows[which]
        if any(stack[:, at + 1 :, at].any() for at in range(outer)):
            stack = triangles(stack.copy())
    # An integrator may try sds so large that the rows overflow. Such a point has no density.
    if form.inner and (is_lost := ~np.isfinite(stack).all(axis=(1, 2))).any():
        stack, log_det = (
            np.where(is_lost[:, None, None], np.eye(*stack.shape[1:]), stack),
            np.where(is_lost, np.inf, log_det),
        )
    head = stack[:, :outer]
    log_det = log_det + 2 * np.log(np.abs(head.diagonal(axis1=1, axis2=2))).sum(axis=1)
    singular, rotation, signal, residual = _spectrum(stack[:, outer:, outer:-1], stack[:, outer:, -1])
    return Factors(head, singular, rotation, signal, residual, log_det)
