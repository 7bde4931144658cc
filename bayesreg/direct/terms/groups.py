"""The prior of a grouping factor's effects, u ~ Normal(0, Σ) for each level, where Σ = σ²ΛΛᵀ.

The solvers work with the columns less the grouping's `centres`. Its printed effects are those of the columns as they
are: the slopes are the same, and the intercept is less by centres·slopes.
"""

from collections.abc import Mapping

import numpy as np

from bayesreg.direct.solvers.kernels import solve_lower
from bayesreg.direct.terms import correlations, noise
from bayesreg.direct.theta import Theta, Values
from bayesreg.model.groups import Covariance
from bayesreg.model.layout import Grouping, Layout


def covariance_root(covariance: Covariance, log_sds: Mapping[str, Values], theta: Theta) -> np.ndarray:
    """The lower Cholesky factor for these sds and θ's correlations."""
    sds = np.exp(np.stack(np.broadcast_arrays(*(log_sds[name] for name in covariance.sds)), axis=-1))[..., None]
    return sds * theta.correlation_roots[covariance.pairs[0]] if covariance.pairs else sds


def _block_diagonal(grouping: Grouping, blocks: list[np.ndarray]) -> np.ndarray:
    size = grouping.n_columns
    matrix = np.zeros((*np.broadcast_shapes(*(block.shape[:-2] for block in blocks)), size, size))
    for covariance, block in zip(grouping.design.covariances, blocks):
        matrix[..., covariance.span, covariance.span] = block
    return matrix


def relative_root(grouping: Grouping, theta: Theta) -> np.ndarray:
    """Λ, which is lower triangular, on the last two axes."""
    return _block_diagonal(
        grouping, [covariance_root(own, theta.log_ratios, theta) for own in grouping.design.covariances]
    )


def centred_columns(grouping: Grouping, Z: np.ndarray) -> np.ndarray:
    """Loads on the printed effects, along the last axis, as loads on the solvers' effects."""
    return Z - Z[..., :1] * grouping.centres if grouping.centres.any() else Z


def printed_effects(grouping: Grouping, effects: np.ndarray) -> np.ndarray:
    """From the solvers' effects, with the columns on the last axis but one."""
    printed = effects.copy()
    printed[..., 0, :] -= grouping.centres @ effects
    return printed


def centred_effects(grouping: Grouping, printed: np.ndarray) -> np.ndarray:
    effects = printed.copy()
    effects[..., 0, :] += grouping.centres @ printed
    return effects


def _sds_and_correlations(covariance: Covariance, root: np.ndarray) -> dict[str, Values]:
    """By name, for the matrix root·rootᵀ."""
    sds = np.linalg.norm(root, axis=-1)
    unit_rows = root / sds[..., None]
    found: dict[str, Values] = {name: sds[..., at] for at, name in enumerate(covariance.sds)}
    for name, (j, i) in zip(covariance.pairs, correlations.pairs_of(len(covariance.sds))):
        found[name] = np.clip(np.vecdot(unit_rows[..., i, :], unit_rows[..., j, :]), -1, 1)
    return found


def absolute_root(grouping: Grouping, theta: Theta) -> np.ndarray:
    return _block_diagonal(
        grouping, [covariance_root(own, theta.log_sds, theta) for own in grouping.design.covariances]
    )


def theta_values(layout: Layout, theta: Theta, printed: bool) -> dict[str, Values]:
    """Every member of θ by name: as `printed`, or else as the layout's priors see them."""
    values: dict[str, Values] = {name: np.exp(log_sd) for name, log_sd in theta.log_sds.items()}
    for grouping in layout.pooled:
        for covariance in grouping.design.covariances:
            if covariance.pairs:
                root = covariance_root(covariance, theta.log_sds, theta)
                if printed:
                    root[..., 0, :] -= grouping.centres[covariance.span] @ root
                values |= _sds_and_correlations(covariance, root)
    values |= theta.noise_shape
    return noise.with_log_sigma(layout, values) if printed else values


def _root_from_values(covariance: Covariance, values: Mapping[str, Values]) -> np.ndarray:
    sds = np.stack(np.broadcast_arrays(*(values[name] for name in covariance.sds)), axis=-1)[..., None]
    return sds * correlations.root_of([values[name] for name in covariance.pairs], len(covariance.sds))


def printed_root(grouping: Grouping, printed: Mapping[str, Values]) -> np.ndarray:
    """A Cholesky factor of the covariance of the printed effects, from the printed sds and correlations."""
    return _block_diagonal(grouping, [_root_from_values(own, printed) for own in grouping.design.covariances])


def _moved(layout: Layout, values: Mapping[str, Values], sign: int) -> dict[str, Values]:
    moved = dict(values)
    for grouping in layout.pooled:
        covariance = grouping.design.covariances[0]
        # A centred covariance has one kind of setting throughout, so it is either all here or all absent.
        if grouping.centres.any() and covariance.sds[0] in values:
            root = _root_from_values(covariance, values)
            root[..., 0, :] += sign * grouping.centres[covariance.span] @ root
            moved |= _sds_and_correlations(covariance, root)
    return moved


def as_priors_see_them(layout: Layout, printed: Mapping[str, Values]) -> dict[str, Values]:
    """The printed members of θ, with each centred covariance, and σ, moved to its centres."""
    return _moved(layout, noise.with_sigma(layout, printed), 1)


def as_printed(layout: Layout, values: Mapping[str, Values]) -> dict[str, Values]:
    """The inverse of `as_priors_see_them`."""
    return noise.with_log_sigma(layout, _moved(layout, values, -1))


def prior_effects(grouping: Grouping, theta: Theta, n: int, rng: np.random.Generator) -> np.ndarray:
    """Printed effects from their prior at n points of θ, with the shape (point, column, level)."""
    white = rng.standard_normal((n, grouping.n_columns, len(grouping.levels)))
    return printed_effects(grouping, absolute_root(grouping, theta) @ white)


def log_det_of_prior(grouping: Grouping, theta: Theta) -> Values:
    """log det Λ, summed over the levels."""
    diagonal = relative_root(grouping, theta).diagonal(axis1=-2, axis2=-1)
    return len(grouping.levels) * np.log(diagonal).sum(axis=-1)


def inverse_root(grouping: Grouping, theta: Theta) -> np.ndarray:
    """The inverse of Σ's lower Cholesky factor, on the last two axes."""
    root, size = absolute_root(grouping, theta), grouping.n_columns
    inverse = solve_lower(np.moveaxis(root.reshape(-1, size, size), 0, -1), np.eye(size)[:, :, None])
    return np.moveaxis(inverse, -1, 0)


def log_density_of_effects(grouping: Grouping, theta: Theta, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the solvers' effects, with the shape (point, column, level), and its gradient."""
    inverse = inverse_root(grouping, theta)
    white, log_det = inverse @ effects, np.log(inverse.diagonal(axis1=1, axis2=2)).sum(axis=1)
    constant = len(grouping.levels) * log_det - grouping.n_effects * np.log(2 * np.pi) / 2
    return constant - np.square(white).sum(axis=(1, 2)) / 2, -inverse.mT @ white
