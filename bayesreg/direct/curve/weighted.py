"""A non-linear posterior held as weighted draws."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import curve_at
from bayesreg.direct.curve.lines import as_curve
from bayesreg.direct.integrators.points import resampled
from bayesreg.direct.marginals import NormalMixture, WeightedMarginals
from bayesreg.direct.terms.noise import NoiseValues, carried, relative_sds, scale_of, with_sigma
from bayesreg.errors import InputError
from bayesreg.model.layout import CurveLayout, Layout
from bayesreg.model.noise import RHO
from bayesreg.results.route import Marginals, Route, blocks, mask_covariance

# A draw with less weight is not kept.
LEAST_WEIGHT = 1e-12


def held_as_draws(weights: np.ndarray, error: float) -> str:
    count = f"{len(weights):,} weighted draws"
    return f"The posterior is held as {count}, which leaves an error of up to {error:.2g} sd in a mean."


class CurveRoute(Route):
    @cached_property
    def curve_model(self) -> CurveLayout:
        return as_curve(self.model)

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        with np.errstate(all="ignore"):
            return curve_at(self.curve_model, rows).values(draws[:, : len(self.model.names)])

    def log_evidence(self) -> float:
        self.require_proper_priors()
        return self.log_normaliser


class WeightedDraws(CurveRoute):
    """`df` bounds the moments of σ and of the parameters whose priors are improper."""

    method = "importance"

    def __init__(
        self,
        model: Layout,
        values: np.ndarray,
        weights: np.ndarray,
        log_normaliser: float,
        df: float,
        error: float,
        notes: Sequence[str],
    ) -> None:
        self.model, self.values, self.weights = model, values, weights
        self.log_normaliser, self.df, self.error, self.notes = log_normaliser, df, error, notes

    @cached_property
    def orders(self) -> np.ndarray:
        """For each parameter but θ's, the order below which it has moments."""
        return np.array([math.inf if prior.proper else self.df for prior in self.curve_model.priors])

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        for part in blocks(len(self.orders if with_effects else self.model.names), len(self.weights), 1 << 21):
            yield WeightedMarginals(np.ascontiguousarray(self.values.T[part]), self.weights, self.orders[part])
        for name, values in zip(self.model.printed_theta_names, self.values.T[len(self.orders) :]):
            yield WeightedMarginals(values[None], self.weights, self.df if name == "sigma" else math.inf)

    @cached_property
    def _noise(self) -> NoiseValues:
        return with_sigma(self.model, self.model.printed_theta(self.values))

    def _sds(self, rows: Rows, fitted: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Like `fitted`, with a row for each draw."""
        sds = relative_sds(self.model, self._noise, rows, fitted)
        sds = np.expand_dims(scale_of(self.model, self._noise), -1) * (np.ones(len(rows)) if sds is None else sds)
        return sds if weights is None else sds / np.sqrt(weights)

    def _defined(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        """`values` has a row for each draw. A negligible few that leave the curve undefined are given its median."""
        if (undefined := ~np.isfinite(values)).any():
            if (shares := self.weights @ undefined).max() > 1e-3:
                raise InputError(
                    f"At {dict(zip(self.curve_model.inputs, rows.X[shares.argmax()].tolist()))} the curve is undefined "
                    f"or infinite for {shares.max():.1%} of the posterior, so it has no band there."
                )
            values = np.where(undefined, np.median(np.nan_to_num(values), axis=0), values)
        return values

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        for part in blocks(len(rows), len(self.weights)):
            piece, own = rows.take(part), None if weights is None else weights[part]
            fitted = self._defined(piece, self.function_draws(piece, self.values))
            variances = self._sds(piece, fitted, own) ** 2
            if piece.preceding:
                last, (share, fresh) = piece.preceding.rows, carried(self._noise[RHO], piece.preceding.steps)
                at_last = self._defined(last, self.function_draws(last, self.values))
                pull = (
                    share
                    * self._sds(piece, fitted, piece.weights_or(last.weights))
                    / self._sds(last, at_last, last.weights)
                )
                fitted, variances = fitted + pull * (last.y - at_last), variances * fresh
            values, observation = np.ascontiguousarray(fitted.T), None
            if weights is not None:
                observation = NormalMixture(values, np.ascontiguousarray(variances.T), self.weights, self.df)
            yield WeightedMarginals(values, self.weights, self.orders.min()), observation

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals]:
        values = offsets[:, None] + weights @ self.values.T[: len(self.orders)]
        yield WeightedMarginals(values, self.weights, np.where(weights != 0, self.orders, math.inf).min(axis=1))

    def _coefficients(self) -> WeightedMarginals:
        size = len(self.model.names)
        return WeightedMarginals(self.values.T[:size], self.weights, self.orders[:size])

    def coef_mean(self) -> np.ndarray:
        return self._coefficients().moments()[0]

    def coef_cov(self) -> np.ndarray:
        coef = self._coefficients()
        cov = np.cov(coef.values, aweights=self.weights, bias=True).reshape(len(coef), len(coef))
        return mask_covariance(cov, coef.moments()[1])

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.values[resampled(self.weights, n, rng)]
