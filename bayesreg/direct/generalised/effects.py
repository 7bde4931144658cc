"""Draws of the largest factor's effects, one at each weighted point of the other parameters."""

import numpy as np

from bayesreg.direct.generalised.density import Density
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.direct.terms.groups import printed_effects
from bayesreg.threads import map_in_threads


@np.errstate(all="ignore")
def drawn_effects(density: Density, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row of printed effects for each column of `points`.

    Each level takes the same evenly spread uniforms, in an order of its own. Its draws are then moved a little, so that
    they have the mean and the variance that the quadrature gives.
    """
    frame, levels, count = density.frame, density.frame.joint.design.levels, len(weights)
    assert levels
    grouping, n_levels = levels.grouping, len(levels.sizes)
    uniforms = sobol_points(1 << (count - 1).bit_length(), grouping.n_columns + 1, seed=3)[:count].T
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(count, dtype=np.int32), (n_levels, 1)), axis=1).T
    draws = np.empty((count, grouping.n_columns, n_levels))
    sds = np.empty(draws.shape)

    def fill(part: slice) -> np.ndarray:
        """Returns these points' shares of the first two moments."""
        start, totals = part.start, np.zeros((2, *draws.shape[1:]))
        for integrand in density.integrands(frame.place(points[:, part])):
            own = slice(start, start := start + len(integrand.known))
            to_printed = np.moveaxis(printed_effects(grouping, np.moveaxis(integrand.root, -1, 0)), 0, -1)
            found = integrand.drawn(density.nodes, uniforms[:, orders[own]], to_printed)
            draws[own], sds[own] = found.draws.swapaxes(0, 1), np.sqrt(np.abs(found.variances)).swapaxes(0, 1)
            totals += weights[own] @ found.means, weights[own] @ (found.means**2 + found.variances)
        return totals

    mean, square = np.sum(map_in_threads(fill, frame.parts(count)), axis=0)
    # Each draw moves in proportion to its own sd, which keeps any spike at zero.
    sds *= (mean - np.tensordot(weights, draws, 1)) / (np.tensordot(weights, sds, 1) + 1e-300)
    draws += sds
    draws -= mean
    draws *= np.sqrt((square - mean**2) / np.tensordot(weights, np.square(draws, out=sds), 1))
    draws += mean
    return draws.reshape(count, -1)
