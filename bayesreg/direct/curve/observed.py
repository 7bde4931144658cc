"""The observed information of a curve in any family but the plain normal, and Newton's last digits of its mode.

Least squares nears such a mode only step by step, since it leaves out part of the curvature.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesreg.direct.curve.family_noise import FamilyNoise
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.families.likelihood import DIFFERENCE
from bayesreg.optimise.objective import differenced_hessian, inverse_root


class _Score:
    """The gradient of the log density in the curve's parameters, and then in the coordinates of the noise."""

    def __init__(self, mode: CurveMode) -> None:
        assert isinstance(mode.fit.noise, FamilyNoise)
        self.fit, self.noise, self.size = mode.fit, mode.fit.noise, len(mode.theta)
        self.start = np.append(mode.theta, self.noise.coordinates_of(mode.noise))
        self.is_free = (mode.fit.lower < mode.theta) & (mode.theta < mode.fit.upper)
        of_noise = np.eye(len(self.start) - self.size) / np.sqrt(len(mode.fit.rows))
        self.axes = linalg.block_diag(mode.root * self.is_free[:, None], of_noise).T

    def __call__(self, point: np.ndarray) -> np.ndarray:
        theta, coordinates = point[: self.size], point[self.size :]
        (fitted, jacobian), (residuals, slopes) = self.fit.curve.slopes(theta), self.fit.prior_rows(theta, 1.0)
        scores = self.noise.likelihood.working(fitted, self.noise.at(list(coordinates))[0]).slopes
        of_noise = []
        for unit in np.eye(len(coordinates)):
            moved = coordinates + DIFFERENCE * np.outer([1, -1, 2, -2], unit)
            values = self.noise.at(list(moved.T))[0]
            up, down, far_up, far_down = np.ravel(self.noise.log_density_at(values, np.tile(fitted, (4, 1))))
            of_noise.append((8 * (up - down) - (far_up - far_down)) / 12 / DIFFERENCE)
        return np.append(jacobian @ scores - slopes @ residuals, of_noise)

    def covariance_root(self, point: np.ndarray) -> np.ndarray:
        hessian = -differenced_hessian(self, point, 1e-3 * self.axes) / 1e-6
        return self.axes.T @ inverse_root(np.nan_to_num(hessian) + 1e-9 * np.eye(len(hessian)))[0]


def sharpened(mode: CurveMode) -> CurveMode:
    """It is left as it is on a bound or a kink, where the gradient does not vanish."""
    score = _Score(mode)
    point, root = score.start, score.covariance_root(score.start)
    white = score(point) @ root
    for _ in range(10):
        moved = point + root @ white
        theta, left = moved[: score.size], score(moved) @ root
        is_inside = ((mode.fit.lower <= theta) & (theta <= mode.fit.upper)).all()
        if not (is_inside and np.linalg.norm(left) < np.linalg.norm(white) / 2 < 0.05):
            break
        point, white = moved, left
    noise = score.noise.at_one_point(point[score.size :])
    fitted = mode.fit.curve.values(point[: score.size])
    is_level = bool(np.linalg.norm(white) < 1e-4)
    fit, rss = mode.fit.at(noise, fitted), mode.fit.rss(fitted)
    return replace(mode, fit=fit, theta=point[: score.size], noise=noise, rss=rss, converged=mode.converged or is_level)


def observed_sds(mode: CurveMode) -> np.ndarray:
    """With the noise's parameters unknown. One that is on a bound keeps the sd that least squares gives it."""
    score = _Score(mode)
    return np.where(score.is_free, np.linalg.norm(score.covariance_root(score.start)[: score.size], axis=1), mode.sds)
