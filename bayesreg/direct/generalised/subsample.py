"""The likelihood of very many rows, from a sample of them.

The sample's log likelihood is given the value, the gradient and the curvature that all the rows have at the centre of
the posterior. So it stands in only for what is left, which is small. See Quiroz, Kohn, Villani and Tran (2019).
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.design import Design
from bayesreg.direct.generalised.newton import Local


def _expansion(local: Local) -> tuple[float, np.ndarray, np.ndarray]:
    """The height, the gradient and the curvature in w and the moving coordinates, apart from the prior's own in w."""
    slopes, curvature, cross = local.noise_terms
    matrix = np.block([[local.information.within_w[0], -cross.w.T], [-cross.w, curvature]])
    return local.height, np.append(local.gradient.w, slopes), matrix


def _chances(centre: Local, variances: np.ndarray, count: int) -> np.ndarray:
    """What a parabola misses of a row grows as the cube of its predictor's sd. Half of the sample goes by that."""
    weights = np.abs(centre.working.weights)
    sizes = (variances / centre.joint.likelihood.units(centre.predictor, centre.noise) ** 2) ** 0.5 * variances
    sizes = np.nan_to_num(sizes * (weights + 0.1 * weights.mean()), posinf=0) + 1e-300
    return np.minimum(count / 2 * (sizes / sizes.sum() + 1 / len(sizes)), 1)


class Subsample(NamedTuple):
    design: Design
    likelihood: Likelihood
    centre: Local
    height: float
    gradient: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, centre: Local, variances: np.ndarray, count: int) -> "Subsample":
        """About `count` rows. `variances` are those of all the rows' predictors."""
        joint, chances = centre.joint, _chances(centre, variances, count)
        chosen = np.flatnonzero(np.random.default_rng(count).random(len(chances)) < chances)
        design = copy.copy(joint.design)
        design.rows, design.columns = design.rows.take(chosen), design.columns[:, chosen]
        likelihood = Likelihood(design.model, design.rows, 1 / chances[chosen])
        own = replace(joint, design=design, likelihood=likelihood).at(centre.point)
        (height, *rest), (own_height, *own_rest) = _expansion(centre), _expansion(own)
        return cls(design, likelihood, centre, height - own_height, *map(np.subtract, rest, own_rest))

    def correction(self, w: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """What to add to the sample's log likelihood, at rows of w and columns of θ's coordinates."""
        point, moving = self.centre.point, list(self.centre.joint.moving)
        gaps = np.hstack([w - point.w, (theta.T - point.theta)[:, moving]])
        return self.height + gaps @ self.gradient - np.vecdot(gaps @ self.curvature, gaps) / 2
