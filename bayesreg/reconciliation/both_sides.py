"""Every comparison that `reconcile` makes, in order from causes to their effects."""

from collections.abc import Iterator

import numpy as np

from bayesreg.api.posterior import Posterior
from bayesreg.api.problem import LinearProblem, Problem
from bayesreg.reconciliation import quantities
from bayesreg.reconciliation.bridge import gross_error_in_evidence, log_evidence
from bayesreg.reconciliation.chosen import chosen_scales
from bayesreg.reconciliation.comparison import Comparison
from bayesreg.reconciliation.counts import whole_quantiles
from bayesreg.reconciliation.exact import ExactChecks
from bayesreg.reconciliation.loo import leave_one_out
from bayesreg.reconciliation.printed import coefficient_moments, printed_numbers
from bayesreg.reconciliation.quantities import Quantities
from bayesreg.reconciliation.statistical import (
    Statistic,
    censored_scores,
    compare_draws,
    count_scores,
    normal_scores,
    statistics_of,
)
from bayesreg.twin.nuts import Run
from bayesreg.twin.target import Target

# Beyond these, probabilities round to the same few numbers, as they do under separation.
_RESOLVED_PROBABILITIES = (1e-100, 1 - 1e-12)


def _statistics(
    comparison: str, every: list[Quantities], route_error: float, rng: np.random.Generator
) -> Iterator[Statistic]:
    for own in every:
        if own.is_discrete:
            scores = count_scores(own.marginals(), own.draws, rng)
        elif own.is_probability:
            scores = censored_scores(own.marginals(), own.draws, *_RESOLVED_PROBABILITIES, rng)
        else:
            scores = normal_scores(own.marginals(), own.draws)
        names = [name for name, varies in zip(own.names, own.varies) if varies]
        yield from statistics_of(comparison, names, scores[own.varies], route_error)


def compare_sides(
    problem: Problem,
    posterior: Posterior,
    target: Target,
    run: Run,
    draws: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> Iterator[Comparison]:
    """`draws` are those of the `run` by name, without the "evidence" scales."""
    route, sampled = posterior._route, run.sampled
    exact = ExactChecks(problem, route, rng)
    yield from exact.densities(target)
    yield from exact.best_mode()
    yield from exact.optimum("MLE", priors=False)
    yield from exact.optimum("MAP", priors=True)

    parameters = quantities.parameters(posterior, sampled)
    coef, cov = quantities.coef_and_cov(posterior, sampled)
    sums = list(quantities.combinations(route, coef, cov, sampled, rng))
    bands = list(quantities.predictions(posterior, problem.dataset, sampled, rng))
    others = [
        *_statistics("combinations", sums, route.error, rng),
        *_statistics("predictions", bands, route.error, rng),
    ]
    yield from compare_draws(route, draws, sampled.diagnostics, others)

    yield from printed_numbers(parameters, route.error)
    yield from coefficient_moments(coef, cov, parameters)
    for printed in (*sums, *bands):
        yield from printed_numbers(printed, route.error)

    if sampled.diagnostics.problems:
        yield gross_error_in_evidence(posterior, target, run, rng)
        return
    for band in bands:
        yield from whole_quantiles(band, sampled.diagnostics.ess, route.error)
    if isinstance(problem, LinearProblem) and problem.chosen_scales():
        yield from chosen_scales(problem, sampled, exact.log_rounding)
    yield log_evidence(posterior, target, run, exact.log_rounding, rng)
    yield from leave_one_out(posterior, sampled, problem.dataset.rows, exact.log_rounding)
