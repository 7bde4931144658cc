"""A point estimate, as users see it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.api.prediction import (
    Groups,
    Scale,
    is_on_the_links_scale,
    link_table,
    prediction_table,
    require_possible_means,
    rows_to_predict,
)
from bayesreg.arguments import interval_ends
from bayesreg.data.dataset import Basis, Model
from bayesreg.data.rows import Rows
from bayesreg.direct.curve.determinacy import profile_intervals
from bayesreg.direct.curve.finder import Finder
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.curve.survey import mirror_notes
from bayesreg.direct.families.draws import predictions_at_a_mode, unseen_variances
from bayesreg.direct.marginals import StudentT
from bayesreg.direct.terms.groups import as_printed
from bayesreg.errors import InputError
from bayesreg.model.layout import CurveLayout
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.results.route import Marginals, Mode
from bayesreg.results.tables import Page, effects_note, name_index, rows_used, shortened, to_precision, with_prob
from bayesreg.results.trace import Trace
from bayesreg.twin.noise_draws import carried_over, noise_sds


class Profiler:
    """What only a curve's rows can say of its estimate, found when it is first asked for."""

    def __init__(self, mode: CurveMode) -> None:
        self.mode: CurveMode | None = mode
        self.known: dict[float, np.ndarray] = {}

    @np.errstate(all="ignore")
    def intervals(self, prob: float) -> np.ndarray:
        if prob not in self.known:
            if self.mode is None:
                raise InputError("A pickled estimate has no rows, so it keeps only its 95% intervals. Fit it again.")
            self.known[prob] = profile_intervals(self.mode, prob)
        return self.known[prob]

    @cached_property
    @np.errstate(all="ignore")
    def notes(self) -> list[str]:
        assert self.mode
        return mirror_notes(self.mode, Finder(self.mode.fit).images(self.mode.theta))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled estimate must not carry the training rows away."""
        self.intervals(0.95)
        return {"mode": None, "known": self.known, "notes": self.notes}


@dataclass(repr=False, eq=False)
class Estimate(Page):
    """The parameters at an optimum.

    Attributes
    ----------
    coef : Series
        The coefficients by name, followed by any group effects.
    sigma : float or None
        For the normal MLE √(RSS/n), unless σ was given. None under `noise_sd`, under a formula for sigma, or in a
        family that has none.
    rss : float
        Σ wᵢ(yᵢ − ŷᵢ)².
    log_likelihood : float or None
        Its value at the estimate, in any family but the uncensored normal.
    df : int
        The degrees of freedom of the residuals, n − p.
    residual_sd : float or None
        s = √(RSS/df). None where the noise changes or correlates.
    se : Series or None
        For the MLE, s·√diag((XᵀX)⁻¹) with s² = RSS/(n − p), or with σ if that is known. In other families, and
        with censoring, it is from the observed information.
    scales : dict
        Every sd, correlation and coefficient of log σ at the optimum, and a family's own nu, shape or precision.
    trace : Trace or None
        From a descent.
    minima : DataFrame
        The distinct optima that a search found, best first.
    """

    model: Model
    n: int
    dropped: int
    _basis: Basis
    _set_aside: list[str]
    _modes: list[Mode]
    _function: Callable[[Rows], np.ndarray]
    _errors: np.ndarray | None
    trace: Trace | None = field(default=None)
    _last: Rows | None = None
    _profiler: Profiler | None = None
    log_likelihood: float | None = None

    @cached_property
    def _names(self) -> pd.Index:
        resolved = self._modes[0].model
        return name_index((*resolved.names, *resolved.effect_names))

    @cached_property
    def coef(self) -> pd.Series:
        return pd.Series(self._modes[0].values[: len(self._names)], self._names, name="coef")

    @cached_property
    def se(self) -> pd.Series | None:
        return None if self._errors is None else pd.Series(self._errors, self._names, name="se")

    @property
    def scales(self) -> dict[str, float]:
        layout, values, _ = self._modes[0]
        given = as_printed(layout, {name: own for name, own in layout.theta.items() if isinstance(own, float)})
        found = given | dict(zip(layout.printed_theta_names, values[layout.theta_start :]))
        printed = {name: float(found[name]) for name in map(layout.printed_name, layout.theta)}
        if self._is_at_a_limit:
            printed[str(self.model.likelihood.parameter)] = math.inf
        return {name: value for name, value in printed.items() if name != "sigma" or self.model.sigma is not None}

    @property
    def _is_at_a_limit(self) -> bool:
        """Whether the family's own parameter is infinite, which makes it another family."""
        return self._modes[0].model.family.name != self.model.family

    @property
    def sigma(self) -> float | None:
        return self.scales.get("sigma")

    @property
    def rss(self) -> float:
        return self._modes[0].rss

    @property
    def df(self) -> int:
        return self.n - len(self._names) + len(self._modes[0].model.held_at_zero)

    @property
    def residual_sd(self) -> float | None:
        if self._modes[0].model.has_noise_shape:
            return None
        return math.sqrt(self.rss / self.df) if self.df > 0 else math.nan

    def intervals(self, prob: float = 0.95) -> pd.DataFrame:
        """The MLE's profile intervals: the values at which the others' best fit has RSS ≤ RSS₀ + (t·s)².

        For a linear model they are the t intervals. An end that the data do not set is infinite. With a known σ, z·σ
        takes the place of t·s. Any shape of the noise is held at its estimate. For a linear model in another family, or
        with censoring, they are Wald's intervals: the estimate ± z·se.
        """
        upper = interval_ends(prob)[1]
        if self._errors is None:
            raise InputError("Profile intervals are for the MLE. For intervals under priors, use br.fit.")
        if self._profiler:
            ends = self._profiler.intervals(prob)
        else:
            has_t = self._modes[0].model.unknown_scales and self.model.is_gaussian
            t = special.stdtrit(self.df if has_t else math.inf, upper)
            ends = self.coef.to_numpy()[:, None] + np.outer(self._errors, [-t, t])
        return with_prob(pd.DataFrame(ends, self._names, ["lower", "upper"]), prob)

    @property
    def minima(self) -> pd.DataFrame:
        rows = [[*mode.values[: len(self._names)], mode.rss] for mode in self._modes]
        return pd.DataFrame(rows, columns=[*self._names, "rss"])

    def _predictor(self, rows: Rows) -> StudentT:
        """Only new groups, and smooths past their knots, leave it uncertain."""
        layout = self._modes[0].model
        variances = unseen_variances(layout, rows, {name: np.array([own]) for name, own in self.scales.items()})
        return StudentT(self._function(rows), np.zeros(len(rows)) if variances is None else np.sqrt(variances[0]))

    def _predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        predictor = self._predictor(rows)
        if not self.model.is_gaussian:
            yield from predictions_at_a_mode(self._modes[0], rows, predictor, weights)
            return
        mean, sd = predictor.centre, predictor.scale
        layout, draw = self._modes[0].model, self._modes[0].values[None]
        carried, still_open = carried_over(layout, rows, draw, lambda last: self._function(last)[:, None])
        mean, noise = mean + carried[:, 0], (still_open * noise_sds(layout, rows, draw, weights, mean[:, None]))[:, 0]
        yield StudentT(mean, sd), None if weights is None else StudentT(mean, np.hypot(sd, noise))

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
        """The columns of `Posterior.predict`, treating the estimate as certain. For the normal they are ŷ ± z·σ."""
        layout, basis = self._modes[0].model, self._basis
        rows, index = rows_to_predict(self.model, basis, layout, self._last, new, weights, noise_sd, groups, trials)
        of_predictors = partial(link_table, lambda own: [self._predictor(own)], rows, index, prob)
        if is_on_the_links_scale(self.model, basis, scale):
            return of_predictors()
        table = prediction_table(self._predictions, rows, index, prob)
        require_possible_means(self.model, table, of_predictors)
        return table

    def page(self) -> tuple[str, list[str], list[list[str]], list[str]]:
        layout = self._modes[0].model
        if self.se is None:
            shown = self.coef.iloc[: len(layout.names)] if layout.pooled else self.coef
            shown = shown[~shown.index.isin(layout.basis_names)]
            cells = [["", "estimate"], *([name, f"{value:.6g}"] for name, value in shown.items())]
        else:
            cells = [["", "estimate", "se", "95% lower", "95% upper"]]
            for name, *row in zip(self._names, self.coef, self.se, *self.intervals().to_numpy().T):
                cells.append([name, *to_precision(row, row[1])])
        misfit = f"RSS = {self.rss:.6g}" if self.model.is_gaussian else f"log likelihood = {self.log_likelihood:.6g}"
        notes = [", ".join([*(f"{name} = {value:.6g}" for name, value in self.scales.items()), misfit])]
        if self._is_at_a_limit:
            notes.append(
                f"The data have no more spread than the {layout.family.name} family gives, so this is its fit."
            )
        if self.se is not None and self.model.is_gaussian:
            spread = "" if self.residual_sd is None else f"The residual sd is {self.residual_sd:.6g}, on "
            notes.append(f"{spread or 'The residuals have '}{self.df:,} degree{'s' * (self.df != 1)} of freedom.")
        notes += self._profiler.notes if self._profiler else []
        notes += [effects_note(grouping, "coef") for grouping in layout.pooled]
        notes += [f"{self._names[at]} is the baseline of its factor." for at in layout.held_at_zero]
        if self.se is not None:
            notes += [
                f"{name} is not determined by the data: its 95% interval has no end."
                for name in self.se.index[self.se == math.inf]
            ]
        if len(self._modes) > 1:
            notes.append(f"This is the best of {len(self._modes)} distinct optima; see .minima.")
        used = rows_used(self.n, self.dropped, self.model.reason_for_dropping)
        title = f"{'MAP' if self.se is None else 'MLE'} of {self.model.title}: {used}"
        lines = self.model.describe() if self.se is None else self.model.family_lines()
        if self.se is None and isinstance(self.model, Nonlinear) and isinstance(layout, CurveLayout):
            lines = self.model.describe(layout.prior_lines(self.model))
        return (
            title,
            lines,
            shortened(cells),
            [*notes, *self._basis.notes, *self._set_aside, *([repr(self.trace)] if self.trace else [])],
        )
