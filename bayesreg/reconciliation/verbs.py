"""`check` and `reconcile`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesreg.api.curve_problem import CurveProblem
from bayesreg.api.posterior import Posterior
from bayesreg.api.verbs import pose_for_sampling, sampled_posterior
from bayesreg.data.dataset import Model
from bayesreg.data.rows import Rows
from bayesreg.errors import ConvergenceError, InputError, brief
from bayesreg.reconciliation.comparison import Comparison
from bayesreg.reconciliation.given import Arrangement, find_arrangement, read_draws, seems_shuffled
from bayesreg.reconciliation.quantities import predicted_marginals, some_rows
from bayesreg.reconciliation.report import Report, conclude
from bayesreg.reconciliation.statistical import (
    Statistic,
    censored_scores,
    compare_draws,
    count_scores,
    normal_scores,
    statistics_of,
)
from bayesreg.results.diagnostics import diagnose
from bayesreg.results.route import Route
from bayesreg.twin.backend import pytensor_in_double

# Fixed, so that a report can be repeated, and unlike any seed that is likely to have made the draws.
_SCORES_SEED = 0x5C0_2E5
_SHUFFLED = (
    "Many draws repeat ones that are not next to them, so they seem to have been shuffled or resampled, and their "
    "error cannot be judged. Pass each chain in the order in which it was drawn."
)


def _observation_scores(route: Route, rows: Rows, y: np.ndarray) -> np.ndarray:
    marginals, rng = predicted_marginals(route, rows, of_observations=True), np.random.default_rng(_SCORES_SEED)
    if route.model.family.is_discrete:
        return count_scores(marginals, y, rng)
    if rows.limits:
        return censored_scores(marginals, y, rows.limits.lower[:, None, None], rows.limits.upper[:, None, None], rng)
    return normal_scores(marginals, y)


def _predictive_statistics(
    posterior: Posterior, draws: Any, data: Any, arrangement: Arrangement
) -> Iterable[Statistic]:
    """Those of a DataTree's posterior predictive `y`, if it has one for the fit's rows and they are at hand."""
    route, origin = posterior._route, posterior._origin
    has_y = "posterior_predictive" in getattr(draws, "children", ()) and "y" in draws["posterior_predictive"]
    if not has_y or (data is None and origin.held is None):
        return []
    y = draws["posterior_predictive"]["y"].transpose(..., "chain", "draw").to_numpy()
    if y.shape != (posterior.n, draws["posterior"].sizes["chain"], draws["posterior"].sizes["draw"]):
        return []
    chosen, rows = some_rows(origin.dataset(data, "check").rows)
    scores = _observation_scores(route, rows, arrangement.arranged(y[chosen]))
    return statistics_of("predictions", [f"an observation at row {row}" for row in chosen], scores, route.error)


def check(posterior: Posterior, draws: Any, data: Any = None) -> Report:
    """Whether anyone's draws follow a posterior, in location, spread, tails and dependence.

    Each comparison is |observed − expected| / its Monte Carlo error. A correct sampler is called wrong in
    at most 1 report in 10,000.

    Parameters
    ----------
    posterior : Posterior
    draws : DataTree, dict or Posterior
        A dict holds a (chain, draw) array for each name in `posterior.summary()`. A DataTree's posterior
        predictive `y` is checked too, if the fit holds its rows or `data` gives them. Draws that seem to be laid out as
        (draw, chain), or flattened from that, are read so, and the report says it.

    Returns
    -------
    Report
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"check needs a Posterior first, such as br.fit returns, but got {brief(posterior, 60)}.")
    draws = draws.to_arviz(seed=0) if isinstance(draws, Posterior) else draws
    named, divergences = read_draws(posterior._route, draws)
    values = np.array(list(named.values()), dtype=float)
    arrangement = find_arrangement(values)
    values = arrangement.arranged(values)
    named, diagnostics = dict(zip(named, values)), diagnose(values, list(named), divergences)
    if not posterior.converged:
        comparisons = [
            Comparison(2, "draws", "").unresolved("The posterior is itself a sample that has not converged.")
        ]
    elif seems_shuffled(values):
        comparisons = [Comparison(2, "draws", "").unresolved(_SHUFFLED)]
    else:
        predictive = _predictive_statistics(posterior, draws, data, arrangement)
        comparisons = compare_draws(posterior._route, named, diagnostics, predictive)
    notes = [arrangement.note, f"Draws: {diagnostics}."]
    return conclude(posterior, named, comparisons, diagnostics.problems, filter(None, notes))


def reconcile(
    model: Model,
    data: Any,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    *,
    progress: bool | None = None,
) -> Report:
    """Solve a model directly and in PyMC, and say whether the two agree.

    The two log densities, MLEs and MAPs must match, the twin's own search of a curve must find no better mode, and
    NUTS's draws and predictions must pass `check`. What `summary()`, `cov` and `predict()` print must follow from the
    CDFs that those draws vouch for. `log_evidence` must match bridge sampling, `loo()` must match PSIS, and any
    "evidence" values must maximise the evidence. The arguments are those of `sample`.

    Returns
    -------
    Report
        With the direct answer as `posterior`, and PyMC's as `sampled`.
    """
    problem, notes = pose_for_sampling(model, data, draws, chains, seed), []
    try:
        route = problem.posterior()
    except ConvergenceError as error:
        if not isinstance(problem, CurveProblem) or problem.model.has_noise_shape:
            raise
        route, notes = problem.posterior(correct=False), [str(error)]
    posterior, chosen = Posterior(problem.origin, route), route.model.printed_evidence_names
    with pytensor_in_double():
        from bayesreg.reconciliation.both_sides import compare_sides

        target = problem.sampling_target()
        run = problem.sample(target, draws, chains, seed, progress)
        named = {
            name: run.sampled.values[:, :, at]
            for at, name in enumerate(route.model.parameter_names)
            if name not in chosen
        }
        comparisons = list(compare_sides(problem, posterior, target, run, named, np.random.default_rng(seed)))
    if chosen:
        values = ", ".join(f"{name} = {value:.6g}" for name, value in problem.description().printed_chosen.items())
        notes.append(f"The PyMC side is conditioned on the values that maximise the evidence: {values}.")
    notes.append(f"NUTS: {run.sampled.diagnostics}.")
    report = conclude(posterior, named, comparisons, run.sampled.diagnostics.problems, notes)
    report.sampled = sampled_posterior(problem, run)
    return report
