"""Point estimates: the MLE and the MAP, by each route."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.api.prediction import Groups, prediction_table, rows_to_predict
from bayesreg.api.problem import CurveProblem, LinearProblem
from bayesreg.data.dataset import Basis, Model
from bayesreg.data.rows import Rows
from bayesreg.direct.curve import modes as curve_modes
from bayesreg.direct.curve.density import curve_at
from bayesreg.direct.linear.modes import fitted_values, standard_errors
from bayesreg.direct.linear.posterior import linear_values
from bayesreg.direct.losses import curve_objective, linear_objective
from bayesreg.direct.marginals import StudentT
from bayesreg.direct.terms.groups import as_printed, printed_root
from bayesreg.direct.terms.smooths import growth
from bayesreg.errors import InputError, brief
from bayesreg.model.layout import LinearLayout
from bayesreg.optimise.descent import minimise
from bayesreg.optimise.methods import Method
from bayesreg.results.route import Marginals, Mode
from bayesreg.results.tables import Page, effects_note, name_index, rows_used, shortened, to_precision
from bayesreg.results.trace import Trace
from bayesreg.twin.backend import pytensor_in_double
from bayesreg.twin.noise_draws import carried_over, noise_sds


@dataclass(repr=False, eq=False)
class Estimate(Page):
    """The parameters at an optimum.

    Attributes
    ----------
    coef : Series
        The coefficients by name, followed by any group effects.
    sigma : float or None
        For the MLE √(RSS/n), unless σ was given. None under `noise_sd`, or a formula for sigma.
    rss : float
        Σ wᵢ(yᵢ − ŷᵢ)².
    se : Series or None
        For the MLE, s·√diag((XᵀX)⁻¹) with s² = RSS/(n − p), or with σ if that is known.
    scales : dict
        Every sd, correlation and coefficient of log σ at the optimum.
    trace : Trace or None
        From a descent.
    minima : DataFrame
        The distinct optima that several `starts` found, best first.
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
        return {name: value for name, value in printed.items() if name != "sigma" or self.model.sigma is not None}

    @property
    def sigma(self) -> float | None:
        return self.scales.get("sigma")

    @property
    def rss(self) -> float:
        return self._modes[0].rss

    @property
    def minima(self) -> pd.DataFrame:
        rows = [[*mode.values[: len(self._names)], mode.rss] for mode in self._modes]
        return pd.DataFrame(rows, columns=[*self._names, "rss"])

    def _predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        mean, sd = self._function(rows), np.zeros(len(rows))
        for grouping in self._modes[0].model.pooled:
            if own := rows.groups.get(grouping.name):
                spread = np.linalg.norm(own.Z @ printed_root(grouping, self.scales), axis=1)
                sd = np.hypot(sd, np.where(own.labels.codes_among(grouping.levels) < 0, spread, 0))
        for name, beyond in rows.smooths.items():
            if beyond:
                sd = np.hypot(sd, self.scales[name] * np.sqrt(growth(beyond)))
        layout, draw = self._modes[0].model, self._modes[0].values[None]
        carried, still_open = carried_over(layout, rows, draw, lambda last: self._function(last)[:, None])
        mean, noise = mean + carried[:, 0], (still_open * noise_sds(layout, rows, draw, weights))[:, 0]
        yield StudentT(mean, sd), None if weights is None else StudentT(mean, np.hypot(sd, noise))

    def predict(
        self,
        new: Any,
        prob: float = 0.95,
        *,
        groups: Groups = True,
        weights: Any = None,
        noise_sd: Any = None,
    ) -> pd.DataFrame:
        """The columns of `Posterior.predict`, treating the estimate as certain: ŷ ± z·σ."""
        layout = self._modes[0].model
        rows, index = rows_to_predict(self.model, self._basis, layout, self._last, new, weights, noise_sd, groups)
        return prediction_table(self._predictions, rows, index, prob)

    def page(self) -> tuple[str, list[str], list[list[str]], list[str]]:
        layout = self._modes[0].model
        if self.se is None:
            shown = self.coef.iloc[: len(layout.names)] if layout.pooled else self.coef
            shown = shown[~shown.index.isin(layout.basis_names)]
            cells = [["", "estimate"], *([name, f"{value:.6g}"] for name, value in shown.items())]
        else:
            rows = zip(self._names, self.coef, self.se)
            cells = [["", "estimate", "se"], *([name, *to_precision(pair, pair[1])] for name, *pair in rows)]
        notes = [
            ", ".join([*(f"{name} = {value:.6g}" for name, value in self.scales.items()), f"RSS = {self.rss:.6g}"])
        ]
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
        lines = self.model.describe() if self.se is None else []
        return (
            title,
            lines,
            shortened(cells),
            [*notes, *self._basis.notes, *self._set_aside, *([repr(self.trace)] if self.trace else [])],
        )


def _linear_values(mode: Mode, rows: Rows) -> np.ndarray:
    assert isinstance(mode.model, LinearLayout)
    return linear_values(mode.model, rows, mode.values[None])[0]


def _curve_values(mode: Mode, rows: Rows) -> np.ndarray:
    with np.errstate(all="ignore"):
        return curve_at(mode.model, rows.X).values(mode.values[: len(mode.model.names)])  # type: ignore[arg-type]


def _by_pymc(problem: LinearProblem | CurveProblem, priors: bool) -> Mode:
    problem.require_twin_mode(priors)
    with pytensor_in_double():
        return problem.twin_mode(priors)


def _linear_estimate(problem: LinearProblem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    mode, given = problem.conditional_mode(priors)
    errors = None if priors else standard_errors(mode, given)
    function, trace, summary = partial(fitted_values, given), None, problem.origin.summary
    if via == "pymc":
        mode = _by_pymc(problem, priors)
    elif via is not None:
        names = list(mode.model.names)
        trace = minimise(
            linear_objective(given, problem.dataset.rows, mode), np.zeros(len(names)), via, max_steps, names
        )
        mode = mode._replace(values=np.append(trace.x, mode.values[len(names) :]))
    if trace or mode.model.has_noise_shape:
        rows = problem.dataset.rows
        squares = (rows.y - _linear_values(mode, rows)) ** 2
        mode = mode._replace(rss=float(np.sum(squares if rows.weights is None else squares * rows.weights)))
    if via is not None or mode.model.has_noise_shape:
        function = partial(_linear_values, mode)
    return Estimate(
        problem.model,
        summary.n,
        summary.dropped,
        problem.dataset.basis,
        problem.dataset.notes,
        [mode],
        function,
        errors,
        trace,
        problem.origin.last,
    )


def _curve_estimate(problem: CurveProblem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    fit, traces = problem.curve_fit(priors), []
    if via is None:
        found = curve_modes.find_modes(fit, problem.starts)
    elif problem.starts > 1:
        raise InputError("Several starts need via=None.")
    elif via == "pymc":
        found = [curve_modes.examine(fit, _by_pymc(problem, priors).values[: len(fit.start)])]
    else:

        def descend(sigma: float, theta: np.ndarray) -> np.ndarray:
            traces.append(minimise(curve_objective(fit, sigma), fit.start, via, max_steps, list(fit.model.names)))
            return traces[-1].x

        curve_modes.require_start(fit)
        sigma = curve_modes.find_modes(fit)[0].sigma if fit.penalised else fit.best_sigma(1.0)
        curve_modes.alternate(fit, fit.start, sigma, descend, tolerance=0.02)
        found = [curve_modes.examine(fit, traces[-1].x)]
    modes = [mode.as_mode(fit) for mode in found]
    errors = None if priors else curve_modes.standard_errors(fit, found[0])
    function, trace = partial(_curve_values, modes[0]), traces[-1] if traces else None
    return Estimate(
        problem.model,
        len(fit.rows),
        fit.rows.dropped,
        problem.dataset.basis,
        problem.dataset.notes,
        modes,
        function,
        errors,
        trace,
    )


def estimate(problem: LinearProblem | CurveProblem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    if isinstance(problem, LinearProblem):
        return _linear_estimate(problem, priors, via, max_steps)
    return _curve_estimate(problem, priors, via, max_steps)


def check_via(via: Any) -> None:
    if not (via is None or isinstance(via, Method) or (isinstance(via, str) and via == "pymc")):
        raise InputError(f'via must be None, "pymc" or a method such as br.GradientDescent(), but got {brief(via)}.')
