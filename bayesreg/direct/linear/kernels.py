"""Dense factorisations. Small ones call LAPACK directly, for less overhead.

Large ones go through NumPy, because SciPy brings a second BLAS whose threads would contend with NumPy's.
"""

import numpy as np
from scipy.linalg import lapack

_SMALL = 64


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
