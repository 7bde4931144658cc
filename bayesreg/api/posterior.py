"""The one face of every posterior."""

import math
import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.api import inversion, saving
from bayesreg.api.comparison import exact_loo, loo_by_blocks, psis_loo
from bayesreg.api.derived import SUMMARY_COLUMNS, derive
from bayesreg.api.origin import Origin
from bayesreg.api.prediction import (
    Groups,
    Scale,
    given_noise,
    is_on_the_links_scale,
    link_table,
    prediction_table,
    require_possible_means,
    rows_to_predict,
)
from bayesreg.arguments import count, interval_ends, seed_or_none
from bayesreg.data.dataset import Model
from bayesreg.data.new_rows import new_frame
from bayesreg.data.sources import is_frame
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.propriety import require_proper
from bayesreg.direct.prior_draws import prior_draws
from bayesreg.direct.solvers.products import FromTable
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.terms.groups import as_priors_see_them
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.linear import Linear
from bayesreg.results.route import Route, mask_covariance, summarise
from bayesreg.results.tables import Page, effects_note, name_index, rows_used, shortened, summary_cells, with_prob
from bayesreg.twin.draws import Sampled


class Posterior(Page):
    """p(parameters | data), from `fit`, `sample`, `update` or `load`.

    Attributes
    ----------
    model : Linear or Nonlinear
    method : str
        "closed form", "quadrature", "evidence", "laplace", "importance" or "nuts".
    n, dropped : int
        The rows used, and those left out for missing values or a weight of zero.
    """

    def __init__(self, origin: Origin, route: Route) -> None:
        self._origin, self._route = origin, route
        self.model: Model = origin.model
        self.method, self.n, self.dropped = route.method, origin.summary.n, origin.summary.dropped

    @cached_property
    def _heavy_tailed(self) -> "Posterior | None":
        """For draws, the exact posterior if it lacks some moments: a sample's are always finite."""
        if not isinstance(self._route, Sampled) or not isinstance(self.model, Linear):
            return None
        if self.model.is_proportional or not self.model.is_gaussian:
            return None
        layout = self._origin.resolve()
        orders = require_proper(Solver(self._origin.summary, layout)).orders
        # An sd can grow as the square of a ray's step, if it is in units of σ.
        if min(orders, default=math.inf) > (4 if any(own.relative for own in layout.blocks) else 2):
            return None
        try:
            return from_summary(self._origin)
        except (ConvergenceError, InputError):  # The model is past the reach of the direct side.
            return None

    @property
    def coef(self) -> pd.Series:
        """The posterior means of the coefficients."""
        mean = self._route.coef_mean()
        if self._heavy_tailed:
            mean = mean + 0 * self._heavy_tailed._route.coef_mean()
        return pd.Series(mean, name_index(self._route.model.names), name="coef", copy=False)

    @property
    def cov(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        cov, names = self._route.coef_cov(), list(self._route.model.names)
        if self._heavy_tailed:
            cov = mask_covariance(cov, self._heavy_tailed._route.coef_cov().diagonal())
        return pd.DataFrame(cov, names, names)

    @property
    def error(self) -> float:
        """The route's own error in a mean, in posterior sds: a bound for weighted points, and zero where it is exact.

        For NUTS it is the Monte Carlo standard error of the least well sampled parameter.
        """
        return self._route.error

    @property
    def converged(self) -> bool:
        """False for draws that are too few, or too unlike between chains, to rely on."""
        return not (isinstance(self._route, Sampled) and self._route.diagnostics.problems)

    @property
    def notes(self) -> list[str]:
        """What a reader should know besides the numbers: approximations, diagnostics, units, lines set aside."""
        return [*self._origin.notes, *self._route.notes, *self._origin.basis.notes, *self._origin.set_aside]

    @property
    def log_evidence(self) -> float:
        """log p(y) = log ∫ p(y | θ)·p(θ) dθ; under "evidence", its maximum.

        A flat intercept and the default σ count as the densities 1 and 1/σ, so it compares only models
        that share them. Any other improper prior is an error, and so is one that was chosen from the data.
        """
        return self._route.log_evidence()

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean, sd, median and equal-tailed interval of each coefficient, effect, sd and correlation."""
        return self._summary(prob, with_effects=True)

    def _summary(self, prob: float, with_effects: bool) -> pd.DataFrame:
        (lower, upper), model = interval_ends(prob), self._route.model
        table = summarise(self._route.parameters(with_effects), [lower, 0.5, upper])
        names = model.parameter_names if with_effects else [*model.names, *model.printed_theta_names]
        frame = with_prob(pd.DataFrame(table, names, SUMMARY_COLUMNS, copy=False), prob)
        return _masked(frame, self._heavy_tailed._summary(prob, with_effects)) if self._heavy_tailed else frame

    def predict(
        self,
        new: Any,
        prob: float = 0.95,
        *,
        groups: Groups = True,
        weights: Any = None,
        noise_sd: Any = None,
        trials: Any = None,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """Both bands at each row of `new`, on the scale of the formula's left side.

        Parameters
        ----------
        new : table, or X
            A row with a missing predictor gets NaN. Under `AR1`, a row whose time comes after the last of its series is
            a forecast: it starts from that row's residual. Any other row gets the errors' whole sd.
        prob : float
        groups : bool, or the names of some grouping factors
            The factors whose effects to include. The rest are at zero, as for a typical group, and `new` need not have
            their columns. A level that the fit has not seen is a new group, whose effects widen both bands.
        weights, noise_sd, trials : number, array, column name or expression, optional
            By default the model's, if `new` has the columns. Without them, such a model gives no `obs_` columns.
        scale : "response" or "link", optional
            Under a link, the mean is by default that of y, or for a binomial the probability. "link" gives the linear
            predictor, and no `obs_` columns.

        Returns
        -------
        DataFrame
            `mean`; `mean_sd`, `mean_lower` and `mean_upper` for the regression function, whose variance is
            xᵀΣx; `obs_sd`, `obs_lower` and `obs_upper` for a new observation, which adds σ². The ends for a count
            are whole numbers. Under censoring, the observation is the underlying value, even beyond a limit.
        """
        origin, layout = self._origin, self._route.model
        rows, index = rows_to_predict(
            self.model, origin.basis, layout, origin.last, new, weights, noise_sd, groups, trials
        )
        of_predictors = partial(link_table, self._route.predictors, rows, index, prob)
        if is_on_the_links_scale(self.model, origin.basis, scale):
            return of_predictors()
        table = prediction_table(self._route.predictions, rows, index, prob, self._route.rows_for_a_thread)
        require_possible_means(self.model, table, of_predictors)
        if self._heavy_tailed:
            return _masked(table, prediction_table(self._heavy_tailed._route.predictions, rows, index, prob))
        return table

    def derive(self, expression: str, prob: float = 0.95) -> pd.Series:
        """The summary of an expression of the parameters, and P(> 0): exact if it is linear, else from draws."""
        return derive(self._route, expression, prob)

    def invert(
        self,
        y: Any,
        x: str | None = None,
        within: tuple[float, float] | None = None,
        replicates: int = 1,
        prob: float = 0.95,
        *,
        at: Mapping[str, Any] | None = None,
        weights: float | None = None,
        noise_sd: float | None = None,
        samples: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Calibration: the x that gave an observed y, as {x : y lies inside the predictive interval at x}.

        Parameters
        ----------
        y : float, or a list, array or Series
            One reading, or one for each of several unknowns, on the scale of the formula's left side.
        x : str, optional
            The predictor to solve for. `at` gives the values of any others.
        within : (float, float), optional
            The range to search; by default the data's.
        replicates : int
            The number of measurements of which each reading is the mean.
        weights, noise_sd : float, optional
            Those of one measurement, for a model that has them.
        samples : list, array or Series, optional
            A label for each reading. Those that share a label are replicates of one unknown, and are averaged.

        Returns
        -------
        Series or DataFrame
            `lower`, `median`, `upper`, and a `flag` that is empty unless there are "several solutions", none,
            or the interval is "unbounded": an end that passes `within` is infinite. `solutions` and
            `intervals` list every piece. For several readings it is a frame with a row for each unknown, which
            also has its mean `reading` and its number of `replicates`.
        """
        band = inversion.band_to_invert(
            self._origin, self._route, x, at or {}, weights=weights, noise_sd=noise_sd, prob=prob
        )
        return inversion.invert(band, y, within, replicates, samples)

    def draws(self, n: int = 4000, seed: int | None = None) -> pd.DataFrame:
        """`n` joint draws, with the names of `summary`."""
        values = self._route.draws(count(n, "n"), np.random.default_rng(seed_or_none(seed)))
        return pd.DataFrame(values, columns=self._route.model.parameter_names, copy=False)

    def prior_draws(self, n: int = 4000, seed: int | None = None) -> pd.DataFrame:
        """`n` draws from the prior, which must be proper for all that the regression function depends on."""
        rng, model = np.random.default_rng(seed_or_none(seed)), self._origin.resolve()
        medians = self._summary(0.5, with_effects=False)["median"] if model.evidence_names else {}
        seen = as_priors_see_them(model, {name: medians[name] for name in model.printed_evidence_names})
        chosen = {name: float(value) for name, value in seen.items()}
        return pd.DataFrame(prior_draws(model, chosen, count(n, "n"), rng), columns=model.parameter_names)

    def to_arviz(
        self, new: Any = None, draws: int = 1000, chains: int = 4, seed: int | None = None, data: Any = None
    ) -> Any:
        """A DataTree with PyMC's variable names. From NUTS, it holds the sampler's own draws.

        Where the fit holds its rows, or `data` gives them, it also has the observed data, the posterior
        predictive and the log likelihood. With `new`, it has `predictions` of `mu` and `y`.
        """
        from bayesreg.api.datatree import data_tree

        route, origin, rng = self._route, self._origin, np.random.default_rng(seed_or_none(seed))
        if isinstance(route, Sampled):
            values = route.values.copy()
        else:
            values = route.draws(count(chains, "chains") * count(draws, "draws"), rng).reshape(chains, draws, -1)
        dataset = None if data is None and origin.held is None else origin.dataset(data, "to_arviz")
        if new is not None:
            new = (
                rows_to_predict(self.model, origin.basis, route.model, origin.last, new)[0],
                new_frame(origin.basis, new)[origin.basis.predictors],
            )
        return data_tree(route, values, dataset, new, rng)

    def loo(self, data: Any = None) -> Any:
        """elpd = Σᵢ log p(yᵢ | the other rows), as ArviZ's `ELPDData`.

        For a direct linear fit it is as exact as the fit itself, with the basis, default priors and "evidence" values
        held fixed. Otherwise it is ArviZ's PSIS estimate. Under `AR1` the other rows include both neighbours in time,
        so it scores the filling of a gap, and not a forecast.
        """
        rows = self._origin.dataset(data, "loo").rows
        if isinstance(self._route, LinearPosterior):
            route = self._route
            if isinstance(route.solver.products, FromTable):
                route = LinearPosterior(Solver(self._origin.summary, route.model, rows=rows))
            return exact_loo(route, rows)
        if isinstance(self._route, FamilyDraws):
            return loo_by_blocks(self._route, rows)
        tree = self.to_arviz(seed=0, data=data)
        if "log_likelihood" not in tree.children:
            raise InputError(f"PSIS needs an array of draws by {len(rows):,} rows, which is too large. Use br.fit.")
        return psis_loo(tree)

    def update(self, more: Any, *, weights: Any = None, noise_sd: Any = None) -> "Posterior":
        """A new posterior, equal to a fit of all the rows under this fit's basis and priors.

        Its cost does not grow with the rows already seen. `weights` or `noise_sd` are for a model that
        was given them as an array. The new rows must lie within the knots of any smooth, and a model with a formula for
        sigma or with `AR1` cannot be updated.
        """
        if not isinstance(self._route, LinearPosterior):
            raise InputError(
                f"update is exact only for br.fit of a linear model in the normal family, and this is {self.method}. "
                "Fit all the rows."
            )
        if is_frame(more) and getattr(more, "shape", [1])[0] == 0:
            return self
        noise = given_noise(self.model, weights, noise_sd)
        if noise and self.model.row_noise is None:
            raise InputError("This model has no weights, so its new rows cannot have any.")
        return from_summary(self._origin.extended(more, noise and noise[1]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with no pickle and no training rows, for `load`. A failure leaves any old file whole.

        A Python function is saved as the expression that it computes, so loading needs nothing else. Under `AR1`
        the file does keep the last row of each series, from which forecasts start.
        """
        saving.write_fit(path, self._origin, self._route)

    def priors_in_force(self) -> list[str]:
        """One line for each prior, with any default resolved."""
        if isinstance(self.model, Linear):
            layout = self._origin.resolve()
            return self.model.describe(layout.theta_lines(self.model), layout.scaled_lines())
        return self.model.describe(self._origin.resolve().prior_lines(self.model))

    def page(self, prob: float = 0.95) -> tuple[str, list[str], list[list[str]], list[str]]:
        layout = self._route.model
        notes = [*map(effects_note, layout.pooled), *self.notes]
        if self.method != "nuts" and layout.has_evidence and math.isfinite(self.log_evidence):
            notes.append(f"log evidence{' (at its maximum)' * (self.method == 'evidence')}: {self.log_evidence:.2f}")
        rows = rows_used(self.n, self.dropped, self.model.reason_for_dropping)
        title = f"Posterior of {self.model.title} by {self.method}: {rows}"
        summary = self._summary(prob, layout.fixed_effects)
        return (
            title,
            self.priors_in_force(),
            shortened(summary_cells(summary[~summary.index.isin(layout.basis_names)], prob)),
            notes,
        )


def from_summary(origin: Origin) -> Posterior:
    """A linear model's exact posterior, from the summary of its rows alone."""
    return Posterior(origin, LinearPosterior(Solver(origin.summary, origin.resolve())))


def _masked(table: pd.DataFrame, exact: pd.DataFrame) -> pd.DataFrame:
    return table.where(np.isfinite(exact.to_numpy()), exact.to_numpy())


def load(path: str | os.PathLike[str]) -> Posterior:
    """Read a posterior that `Posterior.save` wrote. Nothing in the file is run."""
    return Posterior(*saving.read_fit(path))
