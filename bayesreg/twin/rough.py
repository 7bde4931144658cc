"""Rough fits of a linear model with no groups, from which a climb starts."""

import numpy as np
from scipy import linalg

from bayesreg.data.rows import Rows
from bayesreg.model.layout import LinearLayout
from bayesreg.twin.working import Working, robust_spread, robust_weights


def weighted_rows(model: LinearLayout, rows: Rows, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column for each coefficient, and y less any offset."""
    roots, X = np.sqrt(weights), np.column_stack([np.ones((len(rows), int(model.intercept))), rows.X])
    return X * roots[:, None], roots * (y if rows.offset is None else y - rows.offset)


def _prior_rows(model: LinearLayout) -> np.ndarray:
    """In a family with no σ, the priors of known size, as more rows of the design and of y."""
    found = [np.empty((0, len(model.names) + 1))]
    if prior := model.scaled_prior:
        found.append(np.column_stack([prior.loads, prior.mean]) / prior.sd[:, None])
    for block in () if model.family.has_sigma else model.blocks:
        if block.scale is None:
            found.append(np.column_stack([np.eye(len(model.names))[block.columns], block.mean]) / block.sd[:, None])
    return np.vstack(found)


def least_squares(
    model: LinearLayout, rows: Rows, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, a root of their covariance, and the spread of the weighted residuals."""
    X, y = weighted_rows(model, rows, y, weights)
    ridge = np.diag(np.append(1e-11 * np.linalg.norm(X, axis=0) + 1e-150, 0))
    upper = np.linalg.qr(np.vstack([np.column_stack([X, y]), ridge, _prior_rows(model)]), mode="r")
    axes = linalg.solve_triangular(upper[:-1, :-1], np.eye(len(model.names)))
    spread = max(abs(upper[-1, -1]), 1e-3 * np.linalg.norm(y - y.mean())) / len(y) ** 0.5 or 1.0
    return axes @ upper[:-1, -1], axes * spread, spread


def robust_working(model: LinearLayout, rows: Rows) -> Working:
    """Least squares that is reweighted as for a Student-t, starting from the median of y."""
    own = np.ones(len(rows)) if rows.weights is None else rows.weights
    X, y = weighted_rows(model, rows, rows.y, own)
    errors = y - np.sqrt(own) * np.median(y / np.sqrt(own))
    for _ in range(20):
        weights = robust_weights(errors / robust_spread(errors))
        errors = y - X @ least_squares(model, rows, rows.y, own * weights)[0]
    return Working(rows.y, weights)
