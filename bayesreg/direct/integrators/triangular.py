"""A smooth, triangular map from the unit cube, as a proposal for a posterior that is not far from normal.

Each coordinate of the cube becomes a variable with slightly heavier tails than a normal's. That is then shifted and
scaled by functions of the coordinates before it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.sobol import sobol_points

_STRETCH = 0.5


def _features(scores: np.ndarray, is_curved: bool) -> np.ndarray:
    """What a score's mean may depend on, in an order such that those made of the earlier scores come first."""
    tame, rows = np.clip(scores, -3, 3), [np.ones((1, scores.shape[1]))]
    for at in range(len(scores)):
        rows.append(scores[at : at + 1])
        if is_curved:
            rows.append(tame[at] * tame[: at + 1])
    return np.vstack(rows)


class _Link(NamedTuple):
    """One score given the earlier ones: the weights of the features in its mean, and of the scores in its log sd."""

    mean: np.ndarray
    log_sd: np.ndarray


def _log_sd_features(scores: np.ndarray) -> np.ndarray:
    return np.vstack([np.ones(scores.shape[1]), np.clip(scores, -2.5, 2.5)])


@dataclass(frozen=True)
class Triangular:
    links: list[_Link]
    is_curved: bool = False

    @classmethod
    def normal(cls, correlations: np.ndarray) -> "Triangular":
        inverse = np.linalg.inv(np.linalg.cholesky(correlations))
        return cls(
            [
                _Link(np.append(0, -row[:at] / row[at]), np.append(-math.log(row[at]), np.zeros(at)))
                for at, row in enumerate(inverse)
            ]
        )

    @classmethod
    def fitted(cls, scores: np.ndarray, weights: np.ndarray) -> "Triangular":
        """By regressing each row of scores on those before it."""
        size, effective = len(scores), 1 / (weights @ weights)
        is_curved = effective > 8 * size * (size + 1)
        features, links = _features(scores, is_curved), []
        gram = (features * weights) @ features.T + np.eye(len(features)) / effective
        for at in range(size):
            used = 1 + at + (at * (at + 1) // 2 if is_curved else 0)
            mean = np.linalg.solve(gram[:used, :used], features[:used] @ (weights * scores[at]))
            squares, causes = (scores[at] - mean @ features[:used]) ** 2, _log_sd_features(scores[:at])
            log_sd = np.append(math.log(weights @ squares) / 2, np.zeros(at))
            information = 2 * (causes * weights) @ causes.T + 20 * np.eye(at + 1) / effective
            for _ in range(3):
                excess = np.minimum(squares * np.exp(-2 * log_sd @ causes), 30) - 1
                log_sd += np.linalg.solve(
                    information, causes @ (weights * excess) - 20 * np.append(0, log_sd[1:]) / effective
                )
            links.append(_Link(mean, log_sd))
        return cls(links, is_curved)

    def points(self, start: int, stop: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The images of a run of one Sobol sequence, as columns, and the log density at each.

        Last come the log weights that would undo the heavier tails, and the variables that those make standard normal.
        """
        normal = special.ndtri(sobol_points(stop, len(self.links), seed)[start:].T.copy())
        base = np.sinh(_STRETCH * normal) / _STRETCH / (1 + _STRETCH**2 / 2)
        log_slopes = np.log(np.cosh(_STRETCH * normal) / (1 + _STRETCH**2 / 2))
        log_density = -(normal**2 / 2 + log_slopes + math.log(2 * math.pi) / 2).sum(axis=0)
        scores, log_thinning = np.empty(base.shape), (log_slopes + (normal**2 - base**2) / 2).sum(axis=0)
        for at, link in enumerate(self.links):
            log_sd = link.log_sd @ _log_sd_features(scores[:at])
            scores[at] = link.mean @ _features(scores[:at], self.is_curved) + np.exp(log_sd) * base[at]
            log_density -= log_sd
        return scores, log_density, log_thinning, base
