"""A mixture of a few of a quadrature's components that predicts as all of them do.

Across the components, the CDFs of all predictions lie in a space of few dimensions. Non-negative least squares
finds as few components, and weights, that integrate that space; other rows then test the result.
"""

import numpy as np
from scipy import optimize, special

_TOLERANCE = 1e-9


def _integrands(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each quantity, by component: its first two moments, and its CDF across the range of its quantiles."""
    gaps = mean - (mean @ weights)[:, None]
    spread = np.maximum((variance + gaps**2) @ weights, 1e-300)[:, None]
    gaps, variance = gaps / np.sqrt(spread), np.maximum(variance / spread, 1e-100)
    cdfs = [special.ndtr((z - gaps) / np.sqrt(variance)) for z in np.linspace(-4.5, 4.5, 8)]
    return np.vstack([np.ones((1, len(weights))), gaps, variance + gaps**2, *cdfs])


def thin(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Components and weights, fitted on the even rows and good to 1e-9 on all; or None if that saves little."""
    every, fitted = _integrands(mean, variance, weights), _integrands(mean[::2], variance[::2], weights)
    roots = np.sqrt(weights)
    _, singular, modes = np.linalg.svd(np.linalg.qr(fitted * roots, mode="r"), full_matrices=False)
    for size in range(1, min(len(singular), len(weights) // 2)):
        if singular[size] > 1e-4 * singular[0]:
            continue
        try:
            amounts = optimize.nnls(modes[:size], modes[:size] @ roots, maxiter=50 * size)[0] * roots
        except RuntimeError:
            return None
        if np.abs(every @ (amounts - weights)).max() < _TOLERANCE:
            return amounts.nonzero()[0], amounts[amounts > 0] / amounts.sum()
        if singular[size] < 1e-13 * singular[0]:
            break
    return None
