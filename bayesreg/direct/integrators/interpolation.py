"""Weights for many points from a polynomial that is fitted to the log weights of a few.

Where the density is costly the data are many, so that the weights are nearly even, and change smoothly.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from bayesreg.direct.integrators.points import STANDARD_ERRORS, Error, Watched, WeightedPoints
from bayesreg.direct.integrators.proposal import Proposed

_POINTS_FOR_A_TERM = 3


def _polynomials(scores: np.ndarray, most_terms: int) -> Iterator[np.ndarray]:
    """The terms of a quadratic and of a cubic, each also with every score's own powers up to the fifth."""
    factors = np.vstack([np.ones(scores.shape[1]), np.clip(scores, -4, 4)])
    for degree in (2, 3):
        products = list(itertools.combinations_with_replacement(range(len(factors)), degree))
        if len(products) + (5 - degree) * len(scores) <= most_terms:
            terms = np.array([factors[list(own)].prod(axis=0) for own in products])
            yield terms
            yield np.vstack([terms, *(factors[1:] ** power for power in range(degree + 1, 6))])


def can_interpolate(size: int, count: int) -> bool:
    return any(True for _ in _polynomials(np.zeros((size, 1)), count // _POINTS_FOR_A_TERM))


def interpolated(exact: WeightedPoints, many: Proposed, watched: Watched) -> tuple[WeightedPoints, Error]:
    """`many` must begin with the `exact` points.

    A relative error r in the weights moves the mean of a term t by E[r·t]. Each exact point's r is found by leaving it
    out of the fit, and the polynomial that predicts those points best is used.
    """
    count, roots = len(exact), np.sqrt(exact.weights + 0.05 / len(exact))
    target = (exact.log_ratios - exact.log_integral - many.log_thinning[:count]) * roots
    fits = []
    for terms in _polynomials(many.scores, count // _POINTS_FOR_A_TERM):
        basis, upper = np.linalg.qr((terms[:, :count] * roots).T)
        misses = (target - basis @ (target @ basis)) / roots / np.maximum(1 - np.vecdot(basis, basis), 1e-6)
        fits.append((misses, np.linalg.solve(upper, target @ basis) @ terms))
    misses, fitted = min(fits, key=lambda fit: fit[0] ** 2 @ exact.weights)
    sample = WeightedPoints.with_ratios(many, fitted + many.log_thinning + exact.log_integral)
    watched_terms, errors = sample.terms(watched(sample)), []
    for own, of_the_rule in zip(watched_terms, sample.error(watched_terms)):
        moves = own[:, :count] * misses * exact.weights
        biases = np.abs(moves.sum(axis=1)) + STANDARD_ERRORS * np.linalg.norm(moves, axis=1)
        errors.append(float(np.hypot(biases.max(initial=0), of_the_rule)))
    return sample, Error(*errors)
