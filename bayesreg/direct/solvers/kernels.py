"""Dense factorisations. Small ones call LAPACK directly, for less overhead.

Large ones go through NumPy, because SciPy brings a second BLAS whose threads would contend with NumPy's.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

_SMALL = 64
_NARROW = 8
# Past this many columns, better kernels save more than a loop in Python costs.
ONE_AT_A_TIME = 30


def triangular(matrix: np.ndarray) -> np.ndarray:
    """The R of a QR decomposition."""
    size = min(matrix.shape)
    return np.triu(lapack.dgeqrt(min(size, 32), matrix)[0][:size]) if size else matrix


def cholesky(symmetric: np.ndarray) -> np.ndarray | None:
    """The upper factor, if the matrix is positive definite."""
    if 0 < len(symmetric) <= _SMALL:
        factor, failed = lapack.dpotrf(symmetric)
        return None if failed else factor
    try:
        return np.linalg.cholesky(symmetric, upper=True)
    except np.linalg.LinAlgError:
        return None


def inverse_triangle(upper: np.ndarray) -> np.ndarray:
    if len(upper) <= _SMALL:
        return lapack.dtrtri(upper)[0] if len(upper) else upper
    half, inverse = len(upper) // 2, np.zeros(upper.shape)
    inverse[:half, :half], inverse[half:, half:] = (
        inverse_triangle(upper[:half, :half]),
        inverse_triangle(upper[half:, half:]),
    )
    inverse[:half, half:] = -inverse[:half, :half] @ upper[:half, half:] @ inverse[half:, half:]
    return inverse


def eigen(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues in rising order, and their vectors."""
    if len(symmetric) <= _SMALL:
        values, vectors, failed = lapack.dsyevd(symmetric)
        if not failed:
            return values, vectors
    values, vectors = np.linalg.eigh(symmetric)
    return values, vectors


def tall_triangular(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """The R of some pieces of rows, one above the other. Each is used before the next is asked for."""
    factors: list[np.ndarray] = []
    for piece in pieces:
        factors.append(triangular(piece))
        if len(factors) == 16:
            factors = [triangular(np.concatenate(factors))]
    return factors[0] if len(factors) == 1 else triangular(np.concatenate(factors))


def triangles(stack: np.ndarray) -> np.ndarray:
    """The R of each of a stack of matrices, which may be overwritten."""
    count, height, width = stack.shape
    if width > ONE_AT_A_TIME or (count == 1 and (height < 500 or width > _NARROW)):
        return np.array([triangular(matrix) for matrix in stack])
    if width > _NARROW or height < width:
        return np.linalg.qr(stack, mode="r")
    # Modified Gram-Schmidt gives as accurate an R as Householder's method, and works on the whole stack at once.
    columns, upper = stack.mT, np.zeros((count, width, width))
    for at in range(width):
        column = columns[:, at : at + 1]
        products = np.vecdot(column, columns[:, at:])
        slopes = products / np.where(products[:, :1] > 0, products[:, :1], np.inf)
        upper[:, at, at:] = slopes * np.sqrt(products[:, :1])
        columns[:, at + 1 :] -= slopes[:, 1:, None] * column
    return upper


def orthonormal_basis(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A map that makes the columns orthonormal, less any that only repeat the others; and a triangular map back."""
    lengths = np.linalg.norm(rows, axis=0)
    lengths[lengths == 0] = 1
    _, singular, right = np.linalg.svd(rows / lengths, full_matrices=False)
    kept = singular > 1e-15 * singular[0]
    rotation, back = np.linalg.qr(singular[kept, None] * right[kept])
    return (right[kept] / lengths).T / singular[kept] @ rotation, back * lengths


def root_of_identity_plus(S: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of I + S, written over S's lower triangle.

    The first two axes are those of each of many small matrices.
    """
    for j in range(len(S)):
        for i in range(j, len(S)):
            entry = S[i, j]
            for k in range(j):
                entry -= S[i, k] * S[j, k]
            if i == j:
                np.sqrt(np.maximum(entry, 0) + 1, out=entry)
            else:
                entry /= S[j, j]
    return S


def root_of_identity_plus_gram(A: np.ndarray) -> np.ndarray:
    """The same for I + AAᵀ."""
    gram = np.zeros(A.shape)
    for i in range(len(A)):
        for j in range(i + 1):
            np.einsum("k...,k...->...", A[i], A[j], out=gram[i, j])
    return root_of_identity_plus(gram)


def solve_lower(lower: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """L⁻¹b. The first two axes of `lower`, and the first of `right`, are those of each of many small systems."""
    if out is None:
        out = np.empty((len(right), *np.broadcast_shapes(lower.shape[2:], right.shape[1:])))
    for i in range(len(right)):
        rest = right[i]
        for k in range(i):
            rest = rest - lower[i, k] * out[k]
        np.divide(rest, lower[i, i], out=out[i])
    return out


def solve_transposed(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    """L⁻ᵀb, with the axes of `solve_lower`."""
    return solve_lower(lower.swapaxes(0, 1)[::-1, ::-1], right[::-1])[::-1]
