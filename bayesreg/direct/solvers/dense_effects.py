"""The effects b of the smaller grouping factors, which one Cholesky factorisation takes out of G.

G holds the cross-products of [b, w, y], with w and y made orthonormal, once the largest factor has been taken out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack


def _times_root(
    spans: Mapping[str, slice], roots: Mapping[str, np.ndarray], matrices: np.ndarray, transposed: bool
) -> None:
    """Multiply the rows of b in each matrix, in place, by its Λ or by Λᵀ."""
    for name, span in spans.items():
        root = roots[name].mT if transposed else roots[name]
        size = root.shape[1]
        parts = np.split(matrices[:, span], size, axis=1)
        for at in range(size) if transposed else reversed(range(size)):
            parts[at] *= root[:, at, at, None, None]
            for other in range(at + 1, size) if transposed else range(at):
                if root[:, at, other].any():
                    parts[at] += root[:, at, other, None, None] * parts[other]


@dataclass(frozen=True)
class DenseEffects:
    """For each value of the `roots`, `lower` is the Cholesky factor of G with b's part made I + ΛᵀGΛ.

    `spans` says where each factor lies in b, and `log_det` is that of b's part.
    """

    spans: Mapping[str, slice]
    roots: Mapping[str, np.ndarray]
    size: int
    lower: np.ndarray
    log_det: np.ndarray

    @classmethod
    def of(
        cls, G: np.ndarray, spans: Mapping[str, slice], roots: Mapping[str, np.ndarray], prior_precisions: np.ndarray
    ) -> "DenseEffects":
        """G is overwritten. The `prior_precisions` stand in for I."""
        size, log_det = len(prior_precisions), np.zeros(len(G))
        _times_root(spans, roots, G, transposed=True)
        _times_root(spans, roots, G.mT, transposed=True)
        G[:, range(size), range(size)] += prior_precisions
        for at, matrix in enumerate(G):
            _, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
            # Rounding has then swamped the noise, which takes sds that are millions of times σ.
            if failed or not np.isfinite(matrix[-1, -1]):
                matrix[:], log_det[at] = np.eye(len(matrix)), np.inf
        return cls(spans, roots, size, G, log_det + 2 * np.log(G.diagonal(axis1=1, axis2=2)[:, :size]).sum(axis=1))

    @property
    def rows_left(self) -> np.ndarray:
        """Rows of the orthonormal columns of w and y."""
        return self.lower[:, self.size :, self.size :].mT

    def _solved(self, at: int, right: np.ndarray) -> np.ndarray:
        """L⁻ᵀ·right, for b's part L of one factor."""
        return lapack.dtrtrs(self.lower[at, : self.size].T, right)[0]

    @cached_property
    def pull(self) -> np.ndarray:
        """The mean of b for each of the orthonormal columns of w and y."""
        pull = np.array([self._solved(at, lower[self.size :, : self.size].T) for at, lower in enumerate(self.lower)])
        _times_root(self.spans, self.roots, pull, transposed=False)
        return pull

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of b given w, over σ²."""
        size = self.size
        halves = np.array([lapack.dpotri(lower[:size, :size].T)[0].T for lower in self.lower])
        halves[:, range(size), range(size)] /= 2
        covariance = halves + halves.mT
        _times_root(self.spans, self.roots, covariance, transposed=False)
        _times_root(self.spans, self.roots, covariance.mT, transposed=False)
        return covariance

    def draw(self, which: np.ndarray, white: np.ndarray, noise: Mapping[str, np.ndarray]) -> np.ndarray:
        """b at each value in `which` and each row of (−w, 1) made orthonormal, from `noise` whose sd is σ."""
        if not self.size:
            return np.empty((len(white), 0))
        dense = np.hstack([noise[name].reshape(len(white), -1) for name in self.spans])
        for at in np.unique(which):
            own = which == at
            dense[own] = self._solved(at, (dense[own] + white[own] @ self.lower[at, self.size :, : self.size]).T).T
        roots = {name: self.roots[name][which] for name in self.spans}
        _times_root(self.spans, roots, dense[:, :, None], transposed=False)
        return dense
