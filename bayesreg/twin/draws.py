"""Summaries and predictions from NUTS's draws, by the twin's own code. A saved sample needs no PyMC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.data.rows import GroupRows, Rows
from bayesreg.model.expression import evaluate
from bayesreg.model.families import NORMAL
from bayesreg.model.layout import CurveLayout, Layout, LinearLayout
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.route import Marginals, Route, blocks
from bayesreg.twin import noise_draws
from bayesreg.twin.description import covariance_matrix
from bayesreg.twin.links import LINKS
from bayesreg.twin.observations import Observations, bracket
from bayesreg.twin.terms.smooths import draws_beyond, sds_beyond


def _even_noise(n: int) -> np.ndarray:
    """Standard normal quantiles, in an order that is random but always the same."""
    return np.random.default_rng(0).permutation(special.ndtri((np.arange(n) + 0.5) / n))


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
        low, found, high = np.quantile(self.values + self.noise_sd * _even_noise(n), bracket(wanted, n), axis=1)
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


def fitted_function(model: Layout, rows: Rows, draws: np.ndarray) -> np.ndarray:
    """Rows by draws: the predictor, without new groups' effects or a smooth's growth past its knots."""
    if isinstance(model, CurveLayout):
        values = dict(zip(model.parameters, draws.T)) | dict(zip(model.inputs, rows.X.T[:, :, None]))
        with np.errstate(all="ignore"):
            return evaluate(model.tree, values) + np.zeros((len(rows), len(draws)))
    assert isinstance(model, LinearLayout)
    design = np.column_stack([np.ones((len(rows), int(model.intercept))), rows.X])
    mu = design @ draws[:, : len(model.names)].T
    for name, (labels, Z, _) in rows.groups.items():
        codes, effects = labels.codes_among(model.levels[name]), draws.T[model.effect_spans[name]]
        for column, own in zip(Z.T, np.split(effects, Z.shape[1])):
            mu[codes >= 0] += column[codes >= 0, None] * own[codes[codes >= 0]]
    return mu if rows.offset is None else mu + rows.offset[:, None]


class Sampled(Route):
    """`values` has the shape (chain, draw, parameter)."""

    method = "nuts"

    def __init__(
        self, model: Layout, values: np.ndarray, statistics: dict[str, np.ndarray], diagnostics: Diagnostics
    ) -> None:
        self.model, self.values, self.statistics, self.diagnostics = model, values, statistics, diagnostics
        self.flat = values.reshape(-1, values.shape[2])
        self.error = max(diagnostics.ess, 1) ** -0.5
        self.notes = [f"{values.shape[0]} chains of {values.shape[1]:,} draws: {diagnostics}."]
        if diagnostics.problems:
            self.notes.append(f"NOT CONVERGED: {' '.join(diagnostics.problems)} Do not rely on these numbers.")

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        count = self.model.theta_start if with_effects else len(self.model.names)
        yield from (Empirical(self.flat.T[part]) for part in blocks(count, len(self.flat)))
        yield from (Empirical(column[None]) for column in self.flat.T[self.model.theta_start :])

    def coef_mean(self) -> np.ndarray:
        return self.flat[:, : len(self.model.names)].mean(axis=0)

    def coef_cov(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self.flat[:, : len(self.model.names)].T))

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.flat, n, replace=n > len(self.flat))

    def many_draws(self, most: int = 0) -> np.ndarray:
        return self.flat

    def _new_levels(self, rows: Rows, draws: np.ndarray) -> Iterator[tuple[np.ndarray, GroupRows, np.ndarray]]:
        """For each covariance: the rows whose level the fit has not seen, their groups, and its matrix in each draw."""
        theta = self.model.printed_theta(draws)
        for grouping in self.model.pooled:
            own = rows.groups.get(grouping.name)
            if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
                for covariance in grouping.design.covariances:
                    new = own._replace(Z=own.Z[:, covariance.span]).take(is_new)
                    yield is_new, new, covariance_matrix(covariance, theta)

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mu = fitted_function(self.model, rows, draws)
        for is_new, (labels, Z, _), matrices in self._new_levels(rows, draws):
            variances, axes = np.linalg.eigh(matrices)
            white = rng.standard_normal((len(labels.levels), *variances.shape)) * np.sqrt(np.maximum(variances, 0))
            mu[is_new] += np.einsum("ia,dab,idb->id", Z, axes, white[labels.codes])
        for name, beyond in rows.smooths.items():
            if beyond:
                mu += self.theta_draws(name, draws) * draws_beyond(beyond, len(draws), rng)
        with np.errstate(over="ignore"):
            return LINKS[self.model.link].mean(mu.T)

    def _function(self, rows: Rows) -> np.ndarray:
        return fitted_function(self.model, rows, self.flat)

    def log_likelihood(self, rows: Rows, chosen: np.ndarray | slice) -> np.ndarray:
        """log p(y | draw, the other rows) for the `chosen` ones of the fitted rows, with a column for each draw."""
        return noise_draws.log_likelihood(self.model, rows, chosen, self.flat, self._function)

    def unseen_variances(self, rows: Rows) -> np.ndarray:
        """What new groups, and smooths past their knots, add to each row."""
        variances = np.zeros((len(rows), len(self.flat) if rows.groups or rows.smooths else 1))
        for is_new, (_, Z, _), matrices in self._new_levels(rows, self.flat):
            variances[is_new] += np.maximum(np.einsum("ia,dab,ib->id", Z, matrices, Z), 0)
        for name, beyond in rows.smooths.items():
            if beyond:
                variances += np.outer(sds_beyond(beyond), self.theta_draws(name, self.flat)) ** 2
        return variances

    def predictors(self, rows: Rows) -> Iterator[Empirical]:
        return (mean for mean, _ in self._normal_predictions(rows, None))

    def predictions(
        self, rows: Rows, weights: np.ndarray | None
    ) -> Iterator[tuple[Empirical, Empirical | Observations | None]]:
        if self.model.family == NORMAL:
            return self._normal_predictions(rows, weights)
        return self._family_predictions(rows, weights)

    def _family_predictions(
        self, rows: Rows, weights: np.ndarray | None
    ) -> Iterator[tuple[Empirical, Observations | None]]:
        """What is unseen of the predictor is simulated, since it is no longer normal on the response's scale."""
        rows, noise = rows.coded_by(self.model.levels), _even_noise(len(self.flat))
        for part in blocks(len(rows), len(self.flat)):
            piece, observation = rows.take(part), None
            with np.errstate(over="ignore"):
                mean = LINKS[self.model.link].mean(self._function(piece) + self.unseen_variances(piece) ** 0.5 * noise)
            if weights is not None:
                given = noise_draws.given_by_row(self.model, piece, self.flat, weights[part], mean)
                observation = Observations(self.model.family, given)
            yield Empirical(mean), observation

    def _normal_predictions(
        self, rows: Rows, weights: np.ndarray | None
    ) -> Iterator[tuple[Empirical, Empirical | None]]:
        rows = rows.coded_by(self.model.levels)
        for part in blocks(len(rows), len(self.flat)):
            piece, observation = rows.take(part), None
            carried, still_open = noise_draws.carried_over(self.model, piece, self.flat, self._function)
            trend, unseen = self._function(piece), np.sqrt(self.unseen_variances(piece))
            mu = trend + carried
            if weights is not None:
                # Where the noise follows the mean, it follows what is unseen of that too.
                sds = still_open * noise_draws.noise_sds(
                    self.model, piece, self.flat, weights[part], np.hypot(trend, unseen)
                )
                observation = Empirical(mu, np.hypot(unseen, sds))
            yield Empirical(mu, unseen if unseen.any() else None), observation
