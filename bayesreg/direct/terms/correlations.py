"""Matrices of correlations: coordinates that range over all of them, and the LKJ prior.

Coordinate (j, i), for j < i, is the atanh of the partial correlation of columns i and j given the columns before j.
The pairs come in the order (0, 1), (0, 2), …, (1, 2), … See Lewandowski, Kurowicka and Joe (2009).
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesreg.direct.theta import Values


def pairs_of(size: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(size), 2))


def root_at(coordinates: Sequence[Values], size: int) -> np.ndarray:
    """The lower Cholesky factor, on the last two axes."""
    root = np.zeros((*np.broadcast_shapes(*map(np.shape, coordinates)), size, size))
    root[..., range(size), range(size)] = 1
    for (j, i), coordinate in zip(pairs_of(size), coordinates):
        root[..., i, j] = root[..., i, i] * np.tanh(coordinate)
        root[..., i, i] /= np.cosh(coordinate)
    return root


def _with_positive_diagonal(root: np.ndarray) -> np.ndarray:
    """A column's sign makes no difference to root·rootᵀ."""
    return root * np.where(root.diagonal(axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def coordinates_of(root: np.ndarray) -> list[np.ndarray]:
    """The inverse of `root_at`. The rows of `root` may have any lengths, and its diagonal any signs."""
    root = _with_positive_diagonal(root)
    return [
        np.arcsinh(root[..., i, j] / (np.linalg.norm(root[..., i, j + 1 :], axis=-1) + 1e-150))
        for j, i in pairs_of(root.shape[-1])
    ]


def root_of(correlations: Sequence[Values], size: int) -> np.ndarray:
    """The lower Cholesky factor of the matrix with these entries."""
    matrix = np.ones((*np.broadcast_shapes(*map(np.shape, correlations)), size, size))
    for (j, i), correlation in zip(pairs_of(size), correlations):
        matrix[..., i, j] = matrix[..., j, i] = correlation
    # A matrix that is singular to rounding must still have a factor.
    values, vectors = np.linalg.eigh(matrix)
    upper = np.linalg.qr((vectors * np.sqrt(np.maximum(values, 0))[..., None, :]).mT, mode="r")
    return _with_positive_diagonal(upper.mT)


def log_jacobian(coordinates: Sequence[Values], size: int) -> Values:
    """log |∂ correlations/∂ coordinates| = Σ ½(size − j)·log(1 − tanh²), over the pairs (j, i)."""
    total: Values = 0.0
    for (j, _), coordinate in zip(pairs_of(size), coordinates):
        total = total - (size - j) * (np.logaddexp(coordinate, -coordinate) - math.log(2))
    return total


def _beta_shape(eta: float, size: int, j: int) -> float:
    """Under LKJ, the partial correlations are independent, each a symmetric beta on (−1, 1) with this shape."""
    return eta + (size - 2 - j) / 2


def lkj_log_density(eta: float, root: np.ndarray) -> Values:
    """log p(R) = (eta − 1)·log det R − log c, as a density of the correlations."""
    size = root.shape[-1]
    shapes = [_beta_shape(eta, size, j) for j, _ in pairs_of(size)]
    log_constant = sum((2 * shape - 1) * math.log(2) + special.betaln(shape, shape) for shape in shapes)
    return 2 * special.xlogy(eta - 1, root.diagonal(axis1=-2, axis2=-1)).sum(axis=-1) - log_constant


def lkj_draws(eta: float, size: int, n: int, rng: np.random.Generator) -> list[np.ndarray]:
    """As coordinates."""
    shapes = [_beta_shape(eta, size, j) for j, _ in pairs_of(size)]
    return [np.clip(special.logit(rng.beta(shape, shape, n)) / 2, -300, 300) for shape in shapes]
