"""A non-linear posterior held as weighted draws."""

import math
from collections.abc import Iterator

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import curve_at
from bayesreg.direct.integrators.points import resampled
from bayesreg.direct.marginals import NormalMixture, WeightedMarginals
from bayesreg.errors import InputError
from bayesreg.model.layout import CurveLayout
from bayesreg.results.route import Marginals, Route, blocks, mask_covariance


class CurveRoute(Route):
    model: CurveLayout

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        with np.errstate(all="ignore"):
            return curve_at(self.model, rows.X).values(draws[:, : len(self.model.names)])

    def log_evidence(self) -> float:
        self.require_proper_priors()
        return self.log_normaliser


class WeightedDraws(CurveRoute):
    """`df` bounds the moments of σ and of the parameters whose priors are improper."""

    method = "importance"

    def __init__(
        self, model: CurveLayout, values: np.ndarray, weights: np.ndarray, log_normaliser: float, df: float
    ) -> None:
        self.model, self.values, self.weights = model, values, weights
        self.log_normaliser, self.df = log_normaliser, df
        self.orders = np.array([math.inf if prior.proper else df for prior in model.priors])
        self.error = math.sqrt(weights @ weights)
        self.notes = [
            "Approximate: Laplace's posterior, corrected by importance sampling "
            f"({self.error**-2:,.0f} effective draws). br.reconcile checks it against NUTS."
        ]

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        yield WeightedMarginals(self.values.T[: len(self.orders)], self.weights, self.orders)
        if self.model.theta_names:
            yield WeightedMarginals(self.values.T[-1:], self.weights, self.df)

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        noise = self.theta_draws("sigma", self.values) ** 2
        for part in blocks(len(rows), len(self.weights)):
            piece = rows.take(part)
            values = np.ascontiguousarray(self.function_draws(piece, self.values).T)
            undefined = ~np.isfinite(values)
            if (undefined @ self.weights).max() > 1e-3:
                at = int(np.argmax(undefined @ self.weights))
                raise InputError(
                    f"At {dict(zip(self.model.inputs, piece.X[at].tolist()))} the curve is undefined or infinite "
                    f"for {undefined[at] @ self.weights:.1%} of the posterior, so it has no band there."
                )
            if undefined.any():
                values = np.where(undefined, np.median(np.nan_to_num(values), axis=1, keepdims=True), values)
            observation = None
            if weights is not None:
                observation = NormalMixture(values, noise / weights[part, None], self.weights, self.df)
            yield WeightedMarginals(values, self.weights, self.orders.min()), observation

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals]:
        values = offsets[:, None] + weights @ self.values.T[: len(self.orders)]
        yield WeightedMarginals(values, self.weights, np.where(weights != 0, self.orders, math.inf).min(axis=1))

    def coef_mean(self) -> np.ndarray:
        return next(self.parameters()).moments()[0]

    def coef_cov(self) -> np.ndarray:
        cov = np.atleast_2d(np.cov(self.values.T[: len(self.orders)], aweights=self.weights, bias=True))
        return mask_covariance(cov, next(self.parameters()).moments()[1])

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.values[resampled(self.weights, n, rng)]
