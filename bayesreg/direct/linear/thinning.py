"""A mixture of a few of a quadrature's components that predicts as all of them do.

Across the components, the CDFs of all predictions lie in a space of few dimensions. Non-negative least squares
finds as few components, and weights, that integrate that space; other rows then test the result.
"""

import numpy as np
from scipy import optimize, special

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.components import Components

_MOST_NODES = 20_000
_TOLERANCE = 1e-9
_MOST_COMPONENTS = 150


def _integrands(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each quantity, by component: its first two moments, and its CDF across the range of its quantiles."""
    gaps = mean - (mean @ weights)[:, None]
    spread = np.maximum((variance + gaps**2) @ weights, 1e-300)[:, None]
    gaps, variance = gaps / np.sqrt(spread), np.maximum(variance / spread, 1e-100)
    places = np.arange(-4, 4)[:, None, None] + np.random.default_rng(0).random((8, len(mean), 1))
    cdfs = [special.ndtr((z - gaps) / np.sqrt(variance)) for z in places]
    return np.vstack([np.ones((1, len(weights))), gaps, variance + gaps**2, *cdfs])


def _sparse_weights(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights that are mostly zero, fitted on the even rows and good to 1e-9 on all; or else those given."""
    every, fitted = _integrands(mean, variance, weights), _integrands(mean[::2], variance[::2], weights)
    roots = np.sqrt(weights)
    # Random mixtures of the integrands span the same few dimensions, and are quicker to decompose.
    sketch = np.random.default_rng(0).standard_normal((_MOST_COMPONENTS, len(fitted))) @ fitted
    _, singular, modes = np.linalg.svd(sketch * roots, full_matrices=False)
    for size in range(1, min(len(singular), len(weights) // 2)):
        if singular[size] > 1e-4 * singular[0]:
            continue
        try:
            amounts = optimize.nnls(modes[:size], modes[:size] @ roots, maxiter=50 * size)[0] * roots
        except RuntimeError:
            break
        if np.abs(every @ (amounts - weights)).max() < _TOLERANCE:
            return amounts / amounts.sum()
        if singular[size] < 1e-13 * singular[0]:
            break
    return weights


def _probes(components: Components, weights: np.ndarray, nodes: list[np.ndarray], rows: Rows) -> np.ndarray:
    """Rows at random; and, twice over, those whose mean and spread change most and least along each axis."""
    in_bulk = [np.where(weights > 1e-4 * weights.max(), axis, np.nan) for axis in nodes]
    ends = components.subset(np.array([pick(axis) for axis in in_bulk for pick in (np.nanargmin, np.nanargmax)]))
    changes = np.empty((ends.count, len(rows)))
    for part in ends.row_blocks(len(rows)):
        mean, variance = (moment.T for moment in ends.moments(ends.form.at_rows(rows.take(part))))
        changes[::2, part] = (mean[1::2] - mean[::2]) / np.sqrt(variance[::2] + 1e-300)
        changes[1::2, part] = variance[1::2] / (variance[::2] + 1e-300)
    extremes = np.repeat([changes.argmin(axis=1), changes.argmax(axis=1)], 2)
    return np.concatenate([np.random.default_rng(0).integers(len(rows), size=80), extremes])


def thinned(
    components: Components,
    weights: np.ndarray,
    nodes: list[np.ndarray],
    rows: Rows,
    row_weights: np.ndarray | None,
) -> tuple[Components, np.ndarray]:
    """The components that these rows need, and their weights."""
    if len(weights) > _MOST_NODES:
        return components, weights
    probes = _probes(components, weights, nodes, rows)
    mean, variance = components.moments(components.form.at_rows(rows.take(probes)))
    noise = np.outer(1 if row_weights is None else 1 / row_weights[probes], components.noise_variance)
    sparse = _sparse_weights(np.vstack([mean, mean]), np.vstack([variance, variance + noise]), weights)
    return components.subset(sparse.nonzero()[0]), sparse[sparse > 0]
