"""Laplace's posterior: the exact posterior of the model linearised at its mode, σ's uncertainty included."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import CurveFit, curve_at
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.curve.weighted import CurveRoute, WeightedDraws
from bayesreg.direct.integrators.importance import PROMISED_ERROR
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.priors import density
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import Summary, reduce_rows
from bayesreg.model.layout import CurveLayout, LinearLayout, NormalBlock
from bayesreg.results.route import Marginals, blocks, cdf_of

_EVEN_DRAWS = 4096
_FEW_ROWS = 2000


def linearise(fit: CurveFit, theta: np.ndarray) -> Summary:
    with np.errstate(all="ignore"):
        fitted, jacobian = fit.curve.slopes(theta)
    return reduce_rows(Rows(jacobian.T, fit.rows.y - fitted + theta @ jacobian, fit.rows.weights))


def _normal_priors(model: CurveLayout, theta: np.ndarray, widths: np.ndarray) -> Iterator[NormalBlock]:
    for at, prior in enumerate(model.priors):
        residual, slope = density(prior).residual(theta[at])
        if slope or np.isfinite(widths[at]):
            mean, sd = (theta[at] - residual / slope, 1 / slope) if slope else (theta[at], widths[at])
            yield NormalBlock(np.array([at]), np.array([mean]), np.array([sd]), None, False, None)


class _EvenGenerator(np.random.Generator):
    """Sobol points for the coefficients and a conjugate σ, which find a quantile with far fewer draws."""

    def __init__(self, size: int) -> None:
        super().__init__(np.random.PCG64(0))
        self.points = sobol_points(_EVEN_DRAWS, size + 1, seed=0)

    def standard_normal(self, *_: Any) -> Any:  # type: ignore[override]
        return special.ndtri(self.points[:, 1:])

    def gamma(self, shape: float, **_: Any) -> Any:  # type: ignore[override]
        return special.gammaincinv(shape, self.points[:, 0])


@dataclass
class Interleaved:
    """The marginals `first` where `is_first` holds, and `second` elsewhere."""

    is_first: np.ndarray
    first: list[Marginals]
    second: list[Marginals]

    def __len__(self) -> int:
        return len(self.is_first)

    def _gathered(self, ask: Callable[[Marginals], np.ndarray]) -> np.ndarray:
        answers = np.concatenate([ask(part) for part in (*self.first, *self.second)])
        return answers[np.argsort(np.argsort(~self.is_first, kind="stable"))]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = self._gathered(lambda part: np.column_stack(part.moments())).T
        return mean, sd

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        return self._gathered(lambda part: part.quantiles(probs))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        result = np.empty(values.shape)
        for rows, parts in ((self.is_first, self.first), (~self.is_first, self.second)):
            result[rows] = cdf_of(parts, values[rows])
        return result


class Laplace(CurveRoute):
    """`widths` stands a normal of that sd in for a uniform prior, where the data say less than its bounds."""

    method = "laplace"
    model: CurveLayout
    is_confirmed = False

    def __init__(self, model: CurveLayout, theta: np.ndarray, summary: Summary, widths: np.ndarray) -> None:
        self.model, self.theta, self.widths = model, theta, widths
        normals = tuple(_normal_priors(model, theta, widths))
        self.linear = LinearPosterior(Solver(summary, LinearLayout(model.names, model.scales, False, normals)))
        self.log_normaliser = math.nan

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        return self.linear.parameters()

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals]:
        return self.linear.combinations(weights, offsets)

    def coef_mean(self) -> np.ndarray:
        return self.linear.coef_mean()

    def coef_cov(self) -> np.ndarray:
        return self.linear.coef_cov()

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Within the bounds."""
        lower, upper = np.array(self.model.bounds).T
        found = np.empty((0, len(self.model.parameter_names)))
        while len(found) < n:
            fresh = self.linear.draws(max(n, 100), rng)
            theta = fresh[:, : len(lower)]
            found = np.concatenate([found, fresh[((lower <= theta) & (theta <= upper)).all(axis=1)]])
        return found[:n]

    @cached_property
    def _by_draws(self) -> WeightedDraws:
        values = self.draws(_EVEN_DRAWS, _EvenGenerator(len(self.theta)))
        return WeightedDraws(
            self.model, values, np.full(len(values), 1 / len(values)), math.nan, self.linear.df, 0.0, []
        )

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        """From the tangent where the curve is straight across the posterior, and from draws where it bends."""
        probes = self.draws(24, np.random.default_rng(0))[:, : len(self.theta)]
        for part in blocks(len(rows), len(probes)):
            piece = rows.take(part)
            curve = curve_at(self.model, piece)
            with np.errstate(all="ignore"):
                fitted, jacobian = curve.slopes(self.theta)
                tangent = (probes - self.theta) @ jacobian
                bend = np.abs(curve.values(probes) - fitted - tangent).max(axis=0)
                straight = bend <= 0.05 * np.abs(tangent).mean(axis=0) + 1e-13 * np.abs(fitted)
                offsets = (fitted - self.theta @ jacobian)[straight]
            own = [None if weights is None else weights[part][chosen] for chosen in (straight, ~straight)]
            first: Any = list(self.linear.predictions(Rows(jacobian.T[straight], offsets, offset=offsets), own[0]))
            if straight.all():
                yield from first
                continue
            second: Any = list(self._by_draws.predictions(piece.take(~straight), own[1]))
            mean, observation = (
                Interleaved(straight, *([pair[k] for pair in pairs] for pairs in (first, second))) for k in (0, 1)
            )
            yield mean, None if weights is None else observation


def plain_laplace(mode: CurveMode) -> Laplace:
    """Laplace's posterior, with the `error` that importance weights find in it."""
    fit, widths = mode.fit, mode.fit.upper - mode.fit.lower
    widths[mode.sds < 0.1 * widths] = np.inf
    laplace = Laplace(fit.model, mode.theta, linearise(fit, mode.theta), widths)
    # A few draws are enough to reject most poor approximations.
    for count in (64, 2048) if len(fit.rows) < _FEW_ROWS else (256,):
        draws = laplace.linear.draws(count, np.random.default_rng(0))
        log_ratios = fit.log_joint(draws) - laplace.linear.log_density(draws)
        # The weights' coefficient of variation bounds the error of any mean, in posterior sds.
        variation = float(np.std(special.softmax(log_ratios)) * count) if np.isfinite(log_ratios).all() else math.inf
        if variation > 5 * PROMISED_ERROR:
            break
    laplace.log_normaliser = float(special.logsumexp(log_ratios) - math.log(len(draws)))
    if variation <= PROMISED_ERROR:
        laplace.error, laplace.is_confirmed = variation, True
        laplace.notes = [
            f"Approximate: Laplace's posterior, which importance weights confirm to {max(variation, 1e-4):.1g} sd."
        ]
    else:
        laplace.notes = ["Uncorrected: Laplace's approximation is poor here, so these intervals are not reliable."]
    return laplace
