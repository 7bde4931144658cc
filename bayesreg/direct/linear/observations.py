"""An observation given θ and the coefficients: its mean, its noise, and what the errors beside it in a series tell."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.components import Components


class Predicted(NamedTuple):
    """Rows by points of θ: the mean and variance of an observation's expected value, and the variance about that."""

    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray


class Neighbour(NamedTuple):
    """For each of some rows, a fitted row of its series that lies `steps` away. Endless steps stand for none."""

    rows: Rows
    steps: np.ndarray


def _relative_sds(components: Components, rows: Rows, weights: np.ndarray | None) -> np.ndarray:
    sds = components.relative_sds(rows)
    return sds if weights is None else sds / np.sqrt(weights)[:, None]


def _weighted_sum(
    components: Components, parts: Sequence[Rows], amounts: Sequence[np.ndarray | float]
) -> tuple[np.ndarray, np.ndarray]:
    """The moments of Σ aⱼfⱼ, for the regression function f at each part's rows. The amounts a depend on θ.

    Its variance is (Σ aⱼ)·Σ aⱼ·var(fⱼ) − Σ aⱼaₖ·var(fⱼ − fₖ), with the last sum over the pairs.
    """
    form = components.form
    means, variances = zip(*(components.moments(form.at_rows(rows)) for rows in parts))
    variance = sum(amounts) * sum(amount * own for amount, own in zip(amounts, variances))
    for j, k in itertools.combinations(range(len(parts)), 2):
        variance -= amounts[j] * amounts[k] * components.moments(form.between(parts[j], parts[k]))[1]
    return np.sum([amount * own for amount, own in zip(amounts, means)], axis=0), np.maximum(variance, 0)


def predicted(
    components: Components, rows: Rows, weights: np.ndarray | None, neighbours: Sequence[Neighbour] = ()
) -> Predicted:
    """Of observations with these `weights`, given the neighbour before each, or the neighbours on both sides.

    In units of their own sds, an error has the precision 1 + Σ φ²/(1 − φ²) given its neighbours' errors e, and the mean
    Σ e·φ/(1 − φ²) over that precision.
    """
    noise = components.noise_variance[None]
    if weights is not None:
        noise = np.multiply.outer(components.noise_variance, 1 / weights).T
    if components.form.model.noise_formula:
        noise = noise * components.relative_sds(rows) ** 2
    if not neighbours:
        return Predicted(*components.moments(components.form.at_rows(rows)), noise)
    carried = [components.carried(own.steps) for own in neighbours]
    precision = 1 + sum(share**2 / fresh for share, fresh in carried)
    # A row whose own weight is unknown is taken to be as noisy as its neighbour.
    sds = _relative_sds(components, rows, rows.weights_or(neighbours[0].rows.weights))
    pulls = [
        share / fresh / precision * sds / _relative_sds(components, own.rows, own.rows.weights)
        for (share, fresh), own in zip(carried, neighbours)
    ]
    mean, variance = _weighted_sum(
        components, [rows, *(own.rows for own in neighbours)], [1.0, *(-own for own in pulls)]
    )
    mean += sum(pull * own.rows.y[:, None] for pull, own in zip(pulls, neighbours))
    return Predicted(mean, variance, noise / precision)


def forecast(components: Components, rows: Rows, weights: np.ndarray | None) -> Predicted:
    """Of new rows, each given the last fitted row of its series if it comes after that."""
    before = [Neighbour(rows.preceding.rows, rows.preceding.steps)] if rows.preceding else []
    return predicted(components, rows, weights, before)
