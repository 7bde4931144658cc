"""Finds the MLE and the MAP, by each route."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg.api.curve_problem import CurveProblem, SearchedProblem
from bayesreg.api.estimate import Estimate, Profiler
from bayesreg.api.generalised_problem import GeneralisedProblem
from bayesreg.api.problem import LinearProblem, Problem
from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import CurveFit, curve_at
from bayesreg.direct.curve.determinacy import NoOptimum, exact_optimum, find_modes, local_mode, require_optimum
from bayesreg.direct.curve.determinacy import standard_errors as curve_standard_errors
from bayesreg.direct.curve.lines import as_curve
from bayesreg.direct.curve.modes import CurveMode, first_sigma, require_start, settle
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.estimates import squared_error
from bayesreg.direct.linear.modes import fitted_values, standard_errors
from bayesreg.direct.linear.posterior import linear_values
from bayesreg.direct.losses import curve_objective, family_curve_objective, generalised_objective, linear_objective
from bayesreg.direct.terms.noise import with_sigma
from bayesreg.errors import InputError, brief
from bayesreg.model.layout import LinearLayout
from bayesreg.optimise.descent import minimise
from bayesreg.optimise.least_squares import Solution
from bayesreg.optimise.methods import Method
from bayesreg.results.route import Mode
from bayesreg.results.trace import Trace
from bayesreg.twin.backend import pytensor_in_double


def _linear_values(mode: Mode, rows: Rows) -> np.ndarray:
    assert isinstance(mode.model, LinearLayout)
    return linear_values(mode.model, rows, mode.values[None])[0]


def _curve_values(mode: Mode, rows: Rows) -> np.ndarray:
    with np.errstate(all="ignore"):
        return curve_at(as_curve(mode.model), rows).values(mode.values[: len(mode.model.names)])


def _by_pymc(problem: Problem, priors: bool) -> Mode:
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


@np.errstate(all="ignore")
def _generalised_estimate(problem: GeneralisedProblem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    optimum, rows, trace = problem.optimum(priors), problem.dataset.rows, None
    modes, best = optimum.modes, optimum.modes[0]
    if via == "pymc":
        modes = [_by_pymc(problem, priors)]
    elif via is not None:
        names = list(best.model.names)
        trace = minimise(generalised_objective(optimum.local, rows), optimum.descent_start, via, max_steps, names)
        modes = [best._replace(values=np.append(trace.x, best.values[len(names) :]))]
    likelihood, predictor = Likelihood(best.model, rows), _linear_values(modes[0], rows)
    modes[0] = modes[0]._replace(rss=squared_error(likelihood, predictor))
    return Estimate(
        problem.model,
        len(rows),
        rows.dropped,
        problem.dataset.basis,
        problem.dataset.notes,
        modes,
        partial(_linear_values, modes[0]),
        None if priors else optimum.standard_errors,
        trace,
        log_likelihood=_log_likelihood(modes[0], likelihood, predictor),
    )


def _log_likelihood(mode: Mode, likelihood: Likelihood, predictor: np.ndarray) -> float:
    noise = with_sigma(mode.model, mode.model.printed_theta(mode.values[None]))
    return float(np.ravel(likelihood.total(predictor[None], noise))[0])


def _by_descent(fit: CurveFit, via: Method, max_steps: int | None) -> tuple[CurveMode, Trace]:
    traces = []

    def descend(_: CurveFit, sigma: float, __: np.ndarray) -> Solution:
        traces.append(minimise(curve_objective(fit, sigma), fit.start, via, max_steps, list(fit.model.names)))
        return Solution(traces[-1].x, fit.rss(fit.curve.values(traces[-1].x)), True)

    require_start(fit)
    sigma = local_mode(fit).sigma if fit.penalised else first_sigma(fit)
    # With σ held at its mode, one descent is enough unless that ends at another optimum.
    mode = CurveMode.at(fit, descend(fit, sigma, fit.start).x)
    if fit.penalised and abs(mode.sigma / sigma - 1) > 0.02:
        mode = settle(fit, fit.start, mode.sigma, descend, tolerance=0.2)
    return mode, traces[-1]


def _by_family_descent(best: CurveMode, via: Method, max_steps: int | None) -> tuple[CurveMode, Trace]:
    """From the user's start, with the noise held at the `best` mode's."""
    fit = best.fit
    trace = minimise(family_curve_objective(fit, best.noise), fit.start, via, max_steps, list(fit.model.names))
    return replace(best, theta=trace.x, rss=fit.rss(fit.curve.values(trace.x))), trace


def _curve_modes(problem: SearchedProblem, priors: bool) -> list[CurveMode]:
    try:
        return find_modes(problem.curve_fit(priors), problem.starts)
    except NoOptimum:
        if not priors or not problem.survey.fit.model.weak_priors:
            raise
    return [exact_optimum(problem.survey.best)]


@np.errstate(all="ignore")
def _curve_estimate(problem: SearchedProblem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    trace = None
    if via is None:
        found = _curve_modes(problem, priors)
    elif via == "pymc":
        fit = problem.curve_fit(priors)
        found = [require_optimum(CurveMode.at(fit, _by_pymc(problem, priors).values[: len(fit.start)]))]
    elif (problem.starts or 1) > 1:
        raise InputError("A descent follows one start. Leave starts out, or via.")
    elif not problem.model.is_gaussian:
        mode, trace = _by_family_descent(find_modes(problem.curve_fit(priors), starts=1)[0], via, max_steps)
        found = [mode]
    else:
        mode, trace = _by_descent(problem.curve_fit(priors), via, max_steps)
        found = [require_optimum(mode)]
    best, rows, dataset = found[0], problem.dataset.rows, problem.dataset
    layout = best.fit.model if isinstance(problem, CurveProblem) else problem.for_twin(priors)
    modes, log_likelihood = [Mode(layout, own.values, own.rss) for own in found], None
    if not problem.model.is_gaussian:
        likelihood, fitted = Likelihood(layout, rows), _curve_values(modes[0], rows)
        modes[0] = modes[0]._replace(rss=squared_error(likelihood, fitted))
        log_likelihood = _log_likelihood(modes[0], likelihood, fitted)
    return Estimate(
        problem.model,
        len(rows),
        rows.dropped,
        dataset.basis,
        [*(problem.survey.notes if layout.weak_priors else []), *dataset.notes],
        modes,
        partial(_curve_values, modes[0]),
        None if priors else curve_standard_errors(best),
        trace,
        problem.origin.last if layout.serial else None,
        Profiler(best),
        log_likelihood,
    )


def estimate(problem: Problem, priors: bool, via: Any, max_steps: int | None) -> Estimate:
    if isinstance(problem, SearchedProblem):
        return _curve_estimate(problem, priors, via, max_steps)
    if isinstance(problem, GeneralisedProblem):
        return _generalised_estimate(problem, priors, via, max_steps)
    assert isinstance(problem, LinearProblem)
    return _linear_estimate(problem, priors, via, max_steps)


def check_via(via: Any) -> None:
    if not (via is None or isinstance(via, Method) or (isinstance(via, str) and via == "pymc")):
        raise InputError(f'via must be None, "pymc" or a method such as br.GradientDescent(), but got {brief(via)}.')
