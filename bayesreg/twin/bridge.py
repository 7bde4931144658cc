"""The integral of a target's density from its draws, by Meng and Wong's (1996) optimal bridge."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.results.diagnostics import effective_draws
from bayesreg.twin.target import Target

_MOST_FITTED = 50
_MOST_PROPOSED = 4000


class _Proposal(NamedTuple):
    """A normal with this `mean` and Cholesky `root` in the coordinates `fitted`, and standard in the rest."""

    fitted: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def like(cls, points: np.ndarray) -> "_Proposal":
        """The target is near standard normal already, so only the coordinates that are least so are fitted."""
        oddness = points.mean(axis=0) ** 2 + np.log(points.var(axis=0)) ** 2 / 2
        fitted = np.argsort(-oddness)[: min(_MOST_FITTED, len(points) // 20)]
        own = points[:, fitted]
        return cls(fitted, own.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(own.T))))

    def draws(self, n: int, size: int, rng: np.random.Generator) -> np.ndarray:
        points = rng.standard_normal((n, size))
        points[:, self.fitted] = self.mean + points[:, self.fitted] @ self.root.T
        return points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        white = points.copy()
        white[:, self.fitted] = np.linalg.solve(self.root, (points[:, self.fitted] - self.mean).T).T
        constant = points.shape[1] * math.log(2 * math.pi) / 2 + np.log(self.root.diagonal()).sum()
        return -(white**2).sum(axis=1) / 2 - constant


class Bridged(NamedTuple):
    log_integral: float
    standard_error: float
    effective: float


def bridge(target: Target, points: np.ndarray, logp: np.ndarray, rng: np.random.Generator) -> Bridged:
    """log ∫ p(y, t) dt. The first half of each chain shapes a proposal q, and the second half makes the estimate.

    With r = p(y, t)/(Z·q(t)), Z is the value at which the mean of r/(1 + r) under q equals that of 1/(1 + r) under
    the posterior. The error is Frühwirth-Schnatter's (2004), from the variances of those two means.
    """
    half = points.shape[1] // 2
    early, late = (own.reshape(-1, target.size) for own in (points[:, :half], points[:, half:]))
    proposal = _Proposal.like(early)
    proposed = proposal.draws(min(len(late), _MOST_PROPOSED), target.size, rng)
    heights = np.array([target.density(point)[0] for point in proposed])
    at_proposed = np.where(np.isfinite(heights), heights, -np.inf) - proposal.log_density(proposed)
    at_draws = logp[:, half:].ravel() - proposal.log_density(late)
    log_integral = float(np.median(at_draws))
    for _ in range(1000):
        under_proposal, under_posterior = (
            special.expit(at_proposed - log_integral),
            special.expit(log_integral - at_draws),
        )
        if not under_proposal.any():
            return Bridged(math.nan, math.inf, 1.0)
        step = math.log(under_proposal.mean() / under_posterior.mean())
        log_integral += step
        if abs(step) < 1e-9:
            break
    effective = float(effective_draws(under_posterior.reshape(1, len(points), -1))[0])
    variance = under_proposal.var() / under_proposal.mean() ** 2 / len(proposed)
    variance += under_posterior.var() / under_posterior.mean() ** 2 / effective
    return Bridged(log_integral + target.log_constant, math.sqrt(variance), effective)
