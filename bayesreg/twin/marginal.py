"""The twin's own marginal likelihood of θ, which tests the values that "evidence" chooses.

A point of θ is the logs of all the model's scales, and then a number for each correlation: the asinh of an entry of
the Cholesky factor over the diagonal entry of its row. Last come the slopes of log σ, per sd of their columns, and the
logit of rho between its bounds. Results are up to a constant.

Data and priors are all rows with a target and an sd. With R the QR factor of [rows target]/sd, the integral over the
coefficients is exp(−R[-1, -1]²/2) / (∏ sd · ∏ |R[j, j]|).
"""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import splu

from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import RHO
from bayesreg.results.route import blocks
from bayesreg.twin.description import Description, covariance_matrix
from bayesreg.twin.series import adjacent, correlation, steps_between
from bayesreg.twin.whitened import Whitened, prior_rows, scale_powers


def as_points(model: LinearLayout, theta: Mapping[str, float | np.ndarray]) -> np.ndarray:
    """From every member of θ as its prior sees it, along the last axis."""
    found = {name: np.log(theta[name]) for name in model.scales}
    for covariance in (own for grouping in model.pooled for own in grouping.design.covariances):
        root = np.linalg.cholesky(covariance_matrix(covariance, {**theta, **dict.fromkeys(covariance.sds, 1.0)}))
        for name, j, i in zip(covariance.pairs, *np.triu_indices(len(covariance.sds), 1)):
            found[name] = np.arcsinh(root[..., i, j] / root[..., i, i])
    if formula := model.noise_formula:
        found |= {name: theta[name] * sd for name, sd in zip(formula.slopes, formula.sds)}
    if model.serial:
        lower, upper = model.serial.bounds
        with np.errstate(divide="ignore"):
            found[RHO] = np.log((theta[RHO] - lower) / (upper - theta[RHO]))
    return np.stack(np.broadcast_arrays(*(found[name] for name in model.theta)), axis=-1)


def _log_integral(rows: np.ndarray, size: int) -> np.ndarray:
    diagonal = np.linalg.qr(rows, mode="r").diagonal(axis1=-2, axis2=-1)
    return -np.log(np.abs(diagonal[..., :size])).sum(axis=-1) - (diagonal[..., size:] ** 2).sum(axis=-1) / 2


def from_compression(whitened: Whitened, points: np.ndarray) -> np.ndarray:
    """A group's mean is one more row, with an sd of its own, unless a fixed effect takes it up."""
    sets, groups = whitened.sets, whitened.groups
    rows, result = np.column_stack([sets.rows, sets.targets]), -points @ sets.counts
    if groups:
        result += len(groups.weights) * points[:, 0]
    if groups and whitened.model.pooled:
        rows = np.vstack([rows, np.column_stack([groups.rows, groups.targets])])
    for part in blocks(len(points), rows.size):
        logs = points[part]
        sd = np.exp(logs @ sets.row_powers.T)
        if groups and whitened.model.pooled:
            mean_sd = np.sqrt(np.exp(2 * logs[:, -1:]) + np.exp(2 * logs[:, :1]) / groups.weights)
            sd = np.hstack([sd, mean_sd])
            result[part] -= np.log(mean_sd).sum(axis=1)
        result[part] += _log_integral(rows / sd[:, :, None], whitened.size)
    return result


def _effect_columns(description: Description, model: LinearLayout, at: Mapping[str, float]) -> sparse.csc_array:
    """ZΛ, with a column for each effect, where ΛΛᵀ is the effects' covariance over σ²."""
    n = len(description.rows)
    parts = [sparse.csr_array((n, 1))]
    for grouping in model.groupings:
        (labels, Z, _), size, roots, centres = description.rows.groups[grouping.name], grouping.n_columns, [], []
        for covariance in grouping.design.covariances:
            root = np.eye(len(covariance.sds))
            root.T[np.triu_indices(len(root), 1)] = [np.sinh(at[name]) for name in covariance.pairs]
            # A fixed effect is one whose sd is vast.
            vast = np.log(1e7 * description.rows.y.std() + 1e-100)
            sds = np.exp([at.get(name, vast) - at["sigma"] for name in covariance.sds])
            roots.append(root * (sds / np.linalg.norm(root, axis=1))[:, None])
            centres.append(description.centres(grouping.design, covariance))
        values = (Z - np.concatenate(centres)) @ linalg.block_diag(*roots)
        columns = size * labels.codes_among(grouping.levels)[:, None] + np.arange(size)
        parts.append(
            sparse.csr_array((values.ravel(), columns.ravel(), size * np.arange(n + 1)), (n, grouping.n_effects))
        )
    return sparse.hstack(parts, format="csc")


def _whitening(description: Description, model: LinearLayout, at: Mapping[str, float]) -> sparse.csr_array:
    """The map that gives the errors of the rows the covariance σ²I. It is triangular once they are in order."""
    rows = description.rows
    roots = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    if (formula := model.noise_formula) and rows.noise_columns is not None:
        slopes = np.array([at[name] for name in formula.slopes]) / formula.sds
        roots = roots * np.exp((formula.centres - rows.noise_columns) @ slopes)
    if not model.serial or not rows.series:
        return sparse.diags_array(roots).tocsr()
    (lower, upper), (before, gaps) = model.serial.bounds, adjacent(rows.series)
    carried = correlation(np.array([lower + (upper - lower) * special.expit(at[RHO])]), steps_between(gaps))[:, 0]
    links = sparse.csr_array((carried, (np.arange(len(rows)), before)), (len(rows), len(rows)))
    return (
        sparse.diags_array((1 - carried**2) ** -0.5) @ (sparse.eye_array(len(rows)) - links) @ sparse.diags_array(roots)
    )


def from_rows(description: Description, model: LinearLayout, points: np.ndarray) -> np.ndarray:
    """For any groups and any noise. Each column of [X y] is first fitted by the effects, in a ridge regression."""
    rows, priors, result = description.rows, prior_rows(model), []
    data = np.column_stack([rows.X, rows.y if rows.offset is None else rows.y - rows.offset])
    if model.has_flat_level:
        data = data - data.mean(axis=0)
    plain = np.pad(data, ((0, 0), (int(model.intercept), 0)), constant_values=1)
    for point in points:
        at = dict(zip(model.theta, point))
        whitening = _whitening(description, model, at)
        Z, data = whitening @ _effect_columns(description, model, at), whitening @ plain
        lu = splu((Z.T @ Z + sparse.eye_array(Z.shape[1])).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        effects = lu.solve(Z.T @ data)
        log_sds = scale_powers(model) @ point[: len(model.scales)]
        sets = [np.vstack([data - Z @ effects, effects]), *priors]
        stacked = np.vstack([own / np.exp(log_sd) for own, log_sd in zip(sets, log_sds)])
        constant = log_sds @ [len(rows), *map(len, priors)] + np.log(np.abs(lu.U.diagonal())).sum() / 2
        result.append(_log_integral(stacked, len(model.names)) - constant + np.log(whitening.diagonal()).sum())
    return np.array(result)
