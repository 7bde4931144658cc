"""Summaries and predictions from NUTS's draws, by the twin's own code. A saved sample needs no PyMC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.expression import evaluate
from bayesreg.model.resolved import Resolved, ResolvedCurve, ResolvedLinear
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.route import Marginals, Route, blocks


@dataclass
class Empirical:
    """One row of `values` for each quantity, and optionally the sd of normal noise to add to each draw."""

    values: np.ndarray
    noise_sd: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        noise = 0 if self.noise_sd is None else (self.noise_sd**2).mean(axis=1)
        return self.values.mean(axis=1), np.sqrt(self.values.var(axis=1, ddof=1) + noise)

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        if self.noise_sd is None:
            return np.quantile(self.values, probs, axis=1).T
        n, wanted = self.values.shape[1], np.array(probs)
        noise = np.random.default_rng(0).permutation(special.ndtri((np.arange(n) + 0.5) / n))
        margin = 5 * np.sqrt(wanted * (1 - wanted) / n) + 1 / n
        levels = np.clip([wanted - margin, wanted, wanted + margin], 0, 1)
        low, found, high = np.quantile(self.values + self.noise_sd * noise, levels, axis=1)
        # Newton steps on the average of the draws' normal CDFs take out the error of simulating the noise.
        sd = np.maximum(self.noise_sd, 1e-100)
        for at in list(range(len(wanted))) * 2:
            z = (found[at, :, None] - self.values) / sd
            density = (np.exp(-z * z / 2) / sd).mean(axis=1) / np.sqrt(2 * np.pi)
            step = (special.ndtr(z).mean(axis=1) - wanted[at]) / np.maximum(density, 1e-100)
            found[at] = np.clip(found[at] - step * self.noise_sd.any(axis=1), low[at], high[at])
        return found.T

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        """The draws with their noise."""
        return self.values if self.noise_sd is None else rng.normal(self.values, self.noise_sd)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        sd = 1e-100 if self.noise_sd is None else np.maximum(self.noise_sd, 1e-100)
        return np.column_stack([special.ndtr((x[:, None] - self.values) / sd).mean(axis=1) for x in values.T])


class Sampled(Route):
    """`values` has the shape (chain, draw, parameter)."""

    method = "nuts"

    def __init__(
        self, model: Resolved, values: np.ndarray, statistics: dict[str, np.ndarray], diagnostics: Diagnostics
    ) -> None:
        self.model, self.values, self.statistics, self.diagnostics = model, values, statistics, diagnostics
        self.flat = values.reshape(-1, values.shape[2])
        self.error = max(diagnostics.ess, 1) ** -0.5
        self.notes = [f"{values.shape[0]} chains of {values.shape[1]:,} draws: {diagnostics}."]
        if diagnostics.problems:
            self.notes.append(f"NOT CONVERGED: {' '.join(diagnostics.problems)} Do not rely on these numbers.")

    def parameters(self) -> Iterator[Marginals]:
        first_scale = self.flat.shape[1] - len(self.model.reported_scales)
        yield from (Empirical(self.flat.T[part]) for part in blocks(first_scale, len(self.flat)))
        yield from (Empirical(column[None]) for column in self.flat.T[first_scale:])

    def coef_mean(self) -> np.ndarray:
        return self.flat[:, : len(self.model.names)].mean(axis=0)

    def coef_cov(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self.flat[:, : len(self.model.names)].T))

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.flat, n, replace=n > len(self.flat))

    def many_draws(self, most: int = 0) -> np.ndarray:
        return self.flat

    def _function(self, rows: Rows, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows by draws: the function without the effects of new groups, and the sd of those effects."""
        model = self.model
        unseen = np.zeros((len(rows), 1))
        if isinstance(model, ResolvedCurve):
            values = dict(zip(model.parameters, draws.T)) | dict(zip(model.inputs, rows.X.T[:, :, None]))
            with np.errstate(all="ignore"):
                return evaluate(model.tree, values) + np.zeros((len(rows), len(draws))), unseen
        assert isinstance(model, ResolvedLinear)
        design = np.column_stack([np.ones((len(rows), int(model.intercept))), rows.X])
        mu = design @ draws[:, : len(model.names)].T
        if rows.groups is not None:
            codes = rows.groups.codes_among(model.levels)
            mu[codes >= 0] += draws.T[len(model.names) + codes[codes >= 0]]
            if model.group_scale:
                unseen = np.outer(codes < 0, self.scale_draws(model.group_scale, draws))
        return mu, unseen

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mu, unseen = self._function(rows, draws)
        if rows.groups is not None and unseen.any():
            mu += unseen * rng.standard_normal((len(rows.groups.levels), len(draws)))[rows.groups.codes]
        return mu.T

    def log_likelihood(self, rows: Rows) -> np.ndarray:
        """log p(y | draw) for fitted rows, with a column for each draw."""
        sd = self.scale_draws("sigma", self.flat) / np.sqrt(1.0 if rows.weights is None else rows.weights[:, None])
        errors = (rows.y[:, None] - self._function(rows, self.flat)[0]) / sd
        return -(errors**2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Empirical, Empirical | None]]:
        sigma, rows = self.scale_draws("sigma", self.flat), rows.coded_by(getattr(self.model, "levels", ()))
        for part in blocks(len(rows), len(self.flat)):
            mu, unseen = self._function(rows.take(part), self.flat)
            observation = (
                None if weights is None else Empirical(mu, np.hypot(unseen, sigma / np.sqrt(weights[part, None])))
            )
            yield Empirical(mu, unseen if unseen.any() else None), observation
