"""`check` and `reconcile`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesreg.api.posterior import Posterior
from bayesreg.api.verbs import pose_for_sampling
from bayesreg.data.dataset import Model
from bayesreg.data.rows import Rows
from bayesreg.errors import ConvergenceError, InputError, brief, listing
from bayesreg.reconciliation.report import Comparison, Report, conclude
from bayesreg.reconciliation.statistical import (
    Statistic,
    dependence_statistics,
    judge,
    marginal_statistics,
    normal_scores,
)
from bayesreg.results.diagnostics import Diagnostics, diagnose
from bayesreg.results.route import Route
from bayesreg.results.variables import variables
from bayesreg.twin.draws import Sampled

_ROWS_PREDICTED = 4


def _by_name(route: Route, source: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays by their names in a summary, from those names or from PyMC's."""
    names = route.model.parameter_names
    found = {name: source[name] for name in names if name in source and np.ndim(source[name]) < 3}
    for variable in variables(route.model):
        if variable.name not in source:
            continue
        array = source[variable.name]
        if isinstance(variable.at, int):
            found.setdefault(names[variable.at], array)
        elif np.ndim(array) == 3:
            own = [str(label) for label in array[array.dims[2]].values] if hasattr(array, "dims") else []
            if array.shape[2] != len(variable.labels):
                raise InputError(
                    f"{variable.name} has {array.shape[2]} entries, and the fit has {len(variable.labels)}."
                )
            position = {
                label: at for at, label in enumerate(own if set(own) == set(variable.labels) else variable.labels)
            }
            found |= {
                name: np.asarray(array)[:, :, position[label]]
                for name, label in zip(names[variable.at], variable.labels)
            }
    return found


def _read_draws(route: Route, draws: Any) -> tuple[dict[str, np.ndarray], int]:
    """The draws by name, and the count of divergences."""
    divergences = 0
    if hasattr(draws, "children") and "posterior" in draws.children:
        if "sample_stats" in draws.children and "diverging" in draws["sample_stats"]:
            divergences = int(draws["sample_stats"]["diverging"].sum())
        draws = {name: array.transpose("chain", "draw", ...) for name, array in draws["posterior"].data_vars.items()}
    if not hasattr(draws, "keys"):
        raise InputError(f"draws must be a DataTree, or a dict of (chain, draw) arrays, but got {brief(draws, 60)}.")
    found = _by_name(
        route, {name: array if hasattr(array, "dims") else np.asarray(array) for name, array in draws.items()}
    )
    needed = [name for name in route.model.parameter_names if route.model.scales.get(name) != "evidence"]
    if absent := [name for name in needed if name not in found]:
        raise InputError(
            f"The draws lack {listing(absent)}. They have {listing(draws.keys())}; name them as in summary()."
        )
    arrays = {name: np.atleast_2d(found[name]) for name in needed}
    shape = arrays[needed[0]].shape
    for name, array in arrays.items():
        if array.shape != shape or array.ndim != 2 or array.dtype.kind not in "fiu" or not array.size:
            raise InputError(
                f"Each parameter needs numbers of one shape, (chain, draw), but {name!r} has {array.shape}."
            )
        if not np.isfinite(array).all():
            raise InputError(f"The draws of {name!r} are not all finite.")
    return arrays, divergences


def _some_rows(rows: Rows) -> tuple[np.ndarray, Rows]:
    chosen = np.unique(np.linspace(0, len(rows) - 1, _ROWS_PREDICTED).astype(int))
    some = rows.take(chosen)
    some.weights = np.ones(len(chosen)) if some.weights is None else some.weights
    return chosen, some


def _prediction_statistics(route: Route, chosen: np.ndarray, rows: Rows, draws: list[Any]) -> Iterator[Statistic]:
    """`draws` holds those of the mean, then of a new observation, each None or (row, chain, draw)."""
    parts = list(route.predictions(rows, rows.weights))
    for at, (kind, values) in enumerate(zip(("mean", "observation"), draws)):
        if values is not None:
            scores = normal_scores([pair[at] for pair in parts], values)  # type: ignore[misc]
            varies = (
                np.ptp(values, axis=(1, 2)) > 1e-11 * np.abs(values).max(axis=(1, 2)) if kind == "mean" else slice(None)
            )
            names = [f"{kind} at row {row}" for row in chosen[varies]]
            for statistic in marginal_statistics(names, scores[varies], route.error):
                yield statistic._replace(
                    comparison="predictions", quantity=f"{statistic.quantity} ({statistic.comparison})"
                )


def _level_two(route: Route, draws: dict[str, np.ndarray], diagnostics: Diagnostics, extra: Any) -> list[Comparison]:
    names = route.model.parameter_names
    if not diagnostics.ess:
        return [Comparison(2, "draws", "", note="There are too few to compare.")]
    used = [at for at, name in enumerate(names) if name in draws]
    every = np.array([draws.get(name, next(iter(draws.values()))) for name in names], dtype=float)
    scores = normal_scores(route.parameters(), every)[used]
    marginal = marginal_statistics(draws, scores, route.error)
    return judge([*marginal, *dependence_statistics(route, used, every[used], scores), *extra])


def _sampled_predictions(route: Route, sampled: Sampled, rows: Rows, rng: np.random.Generator) -> Iterator[Statistic]:
    chosen, some = _some_rows(rows)
    pairs: Any = list(sampled.predictions(some, some.weights))
    shape = (len(chosen), *sampled.values.shape[:2])
    draws = [np.concatenate([pair[at].simulate(rng) for pair in pairs]).reshape(shape) for at in (0, 1)]
    return _prediction_statistics(route, chosen, some, draws)


def check(posterior: Posterior, draws: Any, data: Any = None) -> Report:
    """Whether anyone's draws follow a posterior, in location, spread, tails and dependence.

    Each comparison is |observed − expected| / its Monte Carlo error. A correct sampler is called wrong in
    at most 1 report in 1,000.

    Parameters
    ----------
    posterior : Posterior
    draws : DataTree, dict or Posterior
        A dict holds a (chain, draw) array for each name in `posterior.summary()`. A DataTree's posterior
        predictive `y` is checked too, if the fit holds its rows or `data` gives them.

    Returns
    -------
    Report
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"check needs a Posterior first, such as br.fit returns, but got {brief(posterior, 60)}.")
    route, origin = posterior._route, posterior._origin
    draws = draws.to_arviz(seed=0) if isinstance(draws, Posterior) else draws
    named, divergences = _read_draws(route, draws)
    diagnostics, extra = diagnose(np.array(list(named.values()), dtype=float), list(named), divergences), []
    has_y = "posterior_predictive" in getattr(draws, "children", ()) and "y" in draws["posterior_predictive"]
    if has_y and (data is not None or origin.held is not None):
        y = draws["posterior_predictive"]["y"].transpose(..., "chain", "draw").to_numpy()
        if y.shape == (posterior.n, *next(iter(named.values())).shape):
            chosen, some = _some_rows(origin.dataset(data, "check").rows)
            extra = list(_prediction_statistics(route, chosen, some, [None, y[chosen]]))
    problems = diagnostics.problems + ["The posterior is itself a sample that has not converged."] * (
        not posterior.converged
    )
    return conclude(
        posterior, named, _level_two(route, named, diagnostics, extra), problems, [f"Draws: {diagnostics}."]
    )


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

    Without sampling, log p_PyMC(y, θ) − log p_direct(θ | y) must be the log evidence at every θ, and the two
    MLEs and MAPs must match. Then NUTS's draws and predictions must pass `check`. The arguments are those of
    `sample`.

    Returns
    -------
    Report
        With the direct answer as `posterior`, and PyMC's as `sampled`.
    """
    problem, notes = pose_for_sampling(model, data, draws, chains, seed), []
    try:
        route = problem.posterior()
    except ConvergenceError as error:
        if not hasattr(problem, "curve_fit"):
            raise
        route, notes = problem.posterior(correct=False), [str(error)]
    from bayesreg.reconciliation.exact import ExactChecks

    rng, target = np.random.default_rng(seed), problem.sampling_target()
    exact = ExactChecks(problem, route, rng)
    comparisons = [
        *exact.densities(target),
        *exact.optimum("MLE", priors=False),
        *exact.optimum("MAP", priors=True),
    ]
    sampled = problem.sample(target, draws, chains, seed, progress)
    named, _ = _read_draws(route, dict(zip(route.model.parameter_names, np.moveaxis(sampled.values, 2, 0))))
    comparisons += _level_two(
        route, named, sampled.diagnostics, _sampled_predictions(route, sampled, problem.dataset.rows, rng)
    )
    if chosen := problem.chosen_scales():
        values = ", ".join(f"{name} = {value:.6g}" for name, value in chosen.items())
        notes.append(f"The PyMC side is conditioned on the values that maximise the evidence: {values}.")
    notes.append(f"NUTS: {sampled.diagnostics}.")
    report = conclude(Posterior(problem.origin, route), named, comparisons, sampled.diagnostics.problems, notes)
    report.sampled = Posterior(problem.origin, sampled)
    return report
