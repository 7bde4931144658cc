"""Linear and quadratic forms of vectors that are sums of a few rows of one sparse matrix."""

import numpy as np
from scipy import sparse

from bayesreg.results.route import blocks

_MOST_PRODUCTS = 20_000_000


def _outer_products(matrix: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> sparse.csr_array:
    """Row i is the outer product of rows left[i] and right[i], flattened."""
    one, other, width = matrix[left], matrix[right], matrix.shape[1]
    one_counts, other_counts = np.diff(one.indptr), np.diff(other.indptr)
    repeats = np.repeat(other_counts, one_counts)
    starts = np.repeat(other.indptr[:-1], one_counts) - (np.cumsum(repeats) - repeats)
    partners = np.repeat(starts, repeats) + np.arange(repeats.sum())
    values = np.repeat(one.data, repeats) * other.data[partners]
    columns = np.repeat(one.indices * width, repeats) + other.indices[partners]
    pointers = np.concatenate([[0], np.cumsum(one_counts * other_counts)])
    return sparse.csr_array((values, columns, pointers), (len(left), width * width))


class QuadraticForms:
    """Vector i is zᵢ = Σₖ amounts[i, k]·matrix[rows[i, k]]. The amounts come later, in a stack, with the matrices."""

    def __init__(self, matrix: sparse.csr_array, rows: np.ndarray) -> None:
        used, positions = np.unique(rows, return_inverse=True)
        self.matrix, self.rows = matrix[used], positions.reshape(rows.shape)
        self.first, self.second = np.triu_indices(rows.shape[1])
        pairs, positions = np.unique(
            self.rows[:, self.first] * len(used) + self.rows[:, self.second], return_inverse=True
        )
        self.pair_positions = positions.reshape(len(rows), -1)
        left, right = pairs // len(used), pairs % len(used)
        counts = np.diff(self.matrix.indptr).astype(float)
        is_sparse = counts[left] @ counts[right] <= _MOST_PRODUCTS
        self.products = _outer_products(self.matrix, left, right) if is_sparse else None

    def linear(self, amounts: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """zᵢᵀH for each matrix H, with the shape (matrix, column of H, i)."""
        count, size, width = matrices.shape
        by_row = (self.matrix @ matrices.swapaxes(0, 1).reshape(size, -1)).T.reshape(count, width, -1)
        return np.einsum("vik,vcik->vci", amounts, by_row[:, :, self.rows])

    def quadratic(self, amounts: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """zᵢᵀCzᵢ for each symmetric matrix C, with the shape (matrix, i)."""
        if self.products is None:
            return np.array(list(map(self._by_dense_vectors, amounts, matrices)))
        by_pair = np.array([self.products @ matrix.ravel() for matrix in matrices])
        weights = amounts[:, :, self.first] * amounts[:, :, self.second] * np.where(self.first == self.second, 1, 2)
        return np.einsum("vik,vik->vi", weights, by_pair[:, self.pair_positions])

    def _by_dense_vectors(self, amounts: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        count, depth = len(self.rows), self.rows[0].size
        pointers = depth * np.arange(count + 1)
        mixing = sparse.csr_array((amounts.ravel(), self.rows.ravel(), pointers), (count, self.matrix.shape[0]))
        result = np.empty(count)
        for part in blocks(count, len(matrix), 1 << 22):
            vectors = (mixing[part] @ self.matrix).toarray()
            result[part] = np.vecdot(vectors @ matrix, vectors)
        return result
